"""Reports on several days, and their sign-offs."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("reports", sa.Column("last_day", sa.Date(), nullable=True))
    op.execute("UPDATE reports SET last_day = day")
    with op.batch_alter_table("reports") as reports:
        reports.drop_constraint(op.f("reports_day_revision_uq"), type_="unique")
        reports.alter_column("last_day", nullable=False)
        reports.alter_column("day", new_column_name="first_day")
    with op.batch_alter_table("reports") as reports:
        name = op.f("reports_first_day_last_day_revision_uq")
        reports.create_unique_constraint(name, ["first_day", "last_day", "revision"])
    op.create_table(
        "sign_offs",
        sa.Column("id", ID, nullable=False),
        sa.Column("first_day", sa.Date(), nullable=False),
        sa.Column("last_day", sa.Date(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("signed_by", sa.Text(), nullable=False),
        sa.Column("signed_at", sa.BigInteger(), nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.Column("still_open", sa.Text(), nullable=False),
        sa.Column("baseline", NAME, nullable=False),
        sa.Column("baseline_rows", sa.BigInteger(), nullable=False),
        sa.Column("taken_back_by", sa.Text(), nullable=True),
        sa.Column("taken_back_at", sa.BigInteger(), nullable=True),
        sa.Column("taken_back_for", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("sign_offs_pk")),
    )

"""The payments that a shop records when it is told of one, and the details of each failed delivery."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("delivery_log", sa.Column("cause_params", sa.Text()))
    op.create_table(
        "source_echoes",
        sa.Column("order_no", NAME, nullable=False),
        sa.Column("earlier_ids", sa.Text(), nullable=False),
        sa.Column("payment_id", NAME),
        sa.PrimaryKeyConstraint("order_no", name=op.f("source_echoes_pk")),
    )

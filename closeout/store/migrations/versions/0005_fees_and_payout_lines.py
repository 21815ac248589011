"""The fees and payouts that statements list. Those of earlier statements are read later, from the kept copies."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("statements", sa.Column("fees_read", sa.Text()))
    op.create_table(
        "balance_lines",
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("statement_id", "position", "line_no", "at")),
        *(sa.Column(name, NAME, nullable=False) for name in ("kind", "reference")),
        sa.Column("currency", sa.Text(), nullable=False),
        sa.Column("gross_minor", sa.BigInteger(), nullable=False),
        sa.Column("fee_minor", sa.BigInteger()),
        sa.Column("payout_id", NAME),
        sa.Column("due_at", sa.BigInteger()),
        sa.Column("is_excerpt", sa.Boolean()),
        *(sa.Column(name, NAME) for name in ("identity", "order_no", "related_id")),
        sa.Column("type", sa.Text()),
        sa.PrimaryKeyConstraint("statement_id", "position", name=op.f("balance_lines_pk")),
        sqlite_with_rowid=False,
    )
    for name, columns, needed in (
        ("payout", ["payout_id"], "payout_id"),
        ("identity", ["identity"], "identity"),
        ("time", ["kind", "at"], "identity"),
    ):
        where = sa.text(f"{needed} IS NOT NULL")
        op.create_index(
            f"balance_lines_by_{name}", "balance_lines", columns, sqlite_where=where, postgresql_where=where
        )

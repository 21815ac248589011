"""The terms that search finds orders by, and the orders that were saved from a wrong close."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "search_terms",
        sa.Column("term", NAME, nullable=False),
        sa.Column("order_id", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("term", "order_id", name=op.f("search_terms_pk")),
        sqlite_with_rowid=False,
    )
    op.add_column("orders", sa.Column("saved_at", sa.BigInteger()))
    is_set = sa.text("saved_at IS NOT NULL")
    op.create_index("orders_saved", "orders", ["id"], sqlite_where=is_set, postgresql_where=is_set)

"""Instalments, payment on delivery, and early queries of payment attempts."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    for table in ("orders", "events"):
        op.add_column(table, sa.Column("instalments", sa.Text()))
        op.add_column(table, _sum("covered_minor"))
        op.add_column(table, _sum("kept_minor"))
        op.add_column(table, sa.Column("collect_by", sa.BigInteger()))
    op.add_column("orders", _sum("forfeit_minor"))
    op.add_column("orders", sa.Column("pay_on_delivery", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.add_column("orders", sa.Column("collection_ms", sa.BigInteger(), server_default="1209600000", nullable=False))
    op.add_column("orders", sa.Column("collection_missed", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.add_column("attempts", sa.Column("early_at", sa.BigInteger()))
    op.add_column("attempts", sa.Column("early_since", sa.BigInteger()))
    where = sa.text("early_at IS NOT NULL")
    op.create_index("attempts_early", "attempts", ["account", "early_at"], sqlite_where=where, postgresql_where=where)


def _sum(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger(), server_default=sa.text("0"), nullable=False)

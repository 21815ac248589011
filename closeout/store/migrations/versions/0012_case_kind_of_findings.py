"""The kind of a finding's case, where it is not the finding's own."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("findings", sa.Column("case_kind", sa.Text().with_variant(sa.Text(collation="C"), "postgresql")))
    op.execute(
        "UPDATE findings SET case_kind = 'refund_due' WHERE action = 'case'"
        " AND case_id IN (SELECT id FROM cases WHERE kind = 'refund_due')"
    )
    where = sa.text("case_kind IS NOT NULL")
    op.create_index("findings_renamed", "findings", ["run_id"], sqlite_where=where, postgresql_where=where)

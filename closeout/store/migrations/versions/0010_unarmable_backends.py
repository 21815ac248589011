"""Whether a backend keeps refusing timers."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("backend_signs", sa.Column("unarmable", sa.Boolean()))

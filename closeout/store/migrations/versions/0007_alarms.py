"""Reminders and named timers."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    for name in ("alarm_terms", "timers"):
        op.add_column("orders", sa.Column(name, sa.Text()))
    for name in ("remind_at", "alarm_at", "alarm_parked_at"):
        op.add_column("orders", sa.Column(name, sa.BigInteger()))
    for name in ("timers", "details"):
        op.add_column("events", sa.Column(name, sa.Text()))
    for index, column in (("orders_by_alarm", "alarm_at"), ("orders_parked_alarms", "alarm_parked_at")):
        is_set = sa.text(f"{column} IS NOT NULL")
        op.create_index(index, "orders", [column, "id"], sqlite_where=is_set, postgresql_where=is_set)

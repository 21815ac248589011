"""PostgreSQL keeps a statement's plan. One that suits an empty table must not be used while a table fills."""

import pytest
from sqlalchemy import text

from closeout.orders.model import orders_by_number
from tests.support.world import SHOP


@pytest.fixture
def database():
    return "postgresql"


def whole_scans(tx):
    return tx.conn.scalar(text("SELECT pg_stat_get_xact_numscans(CAST('orders' AS regclass))"))


def test_writes_and_reads_by_key_do_not_scan_a_table_because_earlier_reads_found_it_empty(world):
    numbers = [f"A{n}" for n in range(1000)]
    for _ in range(20):
        with world.store.read() as tx:
            orders_by_number(tx, numbers)
    for transaction in (world.store.write(SHOP), world.store.read_by_key()):
        with transaction as tx:
            before = whole_scans(tx)
            orders_by_number(tx, numbers)
            assert whole_scans(tx) == before

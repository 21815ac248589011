"""PostgreSQL keeps a statement's plan. One that suits an empty table must not be used while a table fills."""

import pytest
from sqlalchemy import text

from closeout.movements import Kind, Movement
from closeout.orders.intake import report_all
from closeout.orders.model import orders_by_number
from closeout.reconcile import posting
from closeout.store.tables.orders import State
from tests.support.books import Books, march, paid
from tests.support.world import SHOP


@pytest.fixture
def database():
    return "postgresql"


def scans(tx, relation):
    return tx.conn.scalar(text("SELECT pg_stat_get_xact_numscans(CAST(:name AS regclass))"), {"name": relation})


def test_writes_and_reads_by_key_do_not_scan_a_table_because_earlier_reads_found_it_empty(world):
    numbers = [f"A{n}" for n in range(1000)]
    for _ in range(20):
        with world.store.read() as tx:
            orders_by_number(tx, numbers)
    for transaction in (world.store.write(SHOP), world.store.read_by_key()):
        with transaction as tx:
            before = scans(tx, "orders")
            orders_by_number(tx, numbers)
            assert scans(tx, "orders") == before


def test_a_change_of_state_looks_up_its_orders_and_does_not_walk_all_of_that_state(world):
    for n in range(30):
        world.place(f"A{n}")
    for n in range(30):
        with world.store.write(SHOP) as tx:
            before = scans(tx, "orders_by_state")
            report_all(tx, [Movement(Kind.PAYMENT, (f"P{n}",), 1000, "CNY", f"A{n}")])
            assert scans(tx, "orders_by_state") == before
    assert world.state("A29") == "paid"


def test_a_large_day_of_new_lines_leaves_most_orders_on_their_pages(world, tmp_path, monkeypatch):
    monkeypatch.setattr(posting, "NEW_STEP_LINES", 50)
    books = Books(world, tmp_path)
    numbers = books.place_many(800, state=State.PAID, created_at=march(1))

    def pages():
        with world.store.read() as tx:
            return tx.conn.scalar(text("SELECT pg_relation_size('orders') / 8192"))

    before = pages()
    books.reconcile(*map(paid, numbers))

    assert (books.count("ledger"), pages() < 1.5 * before) == (800, True)

"""Statements that were imported without their fees and payouts gain them from the kept copies."""

import pytest

from closeout.reconcile.backfill import backfill_now
from closeout.reconcile.queue import run_queued
from closeout.reconcile.statements import get_statement, kept_path
from closeout.statements import ReadingOptions
from closeout.store.tables.balances import balance_lines
from closeout.store.tables.ledger import records
from closeout.store.tables.payouts import payouts
from closeout.store.tables.reconcile import runs, statements
from tests.support import provider_files as files
from tests.support.books import FINANCE, march
from tests.support.fees import changes, row, saved, table

ROWS = [row("A1", "P1", "10.00", fee="0.30", payout_id="po_1"), row("", "", "9.70", "payout", payout_id="po_1")]


@pytest.fixture
def database():
    return "sqlite"


def as_the_release_left_it(books):
    with books.store.write(FINANCE) as tx:
        tx.conn.execute(balance_lines.delete())
        tx.conn.execute(payouts.delete())
        tx.conn.execute(statements.update().values(fees_read=None, mapping=None, reading=""))
        lines = records.update().where(records.c.statement_id > 0)
        tx.conn.execute(lines.values(position=-records.c.position))


def fees_read(books):
    with books.store.read() as tx:
        return get_statement(tx, 1).fees_read


@pytest.mark.parametrize(
    "content",
    [files.STRIPE_BALANCE, files.WECHAT_FUNDS, files.ADYEN_SETTLEMENT, files.PAYPAL],
    ids=["stripe", "wechat", "adyen", "paypal"],
)
def test_a_statement_gains_what_an_import_would_keep_and_no_money_changes(books, content):
    books.place("A1")
    books.reconcile(saved(books, content), approve=True)
    expected = changes(books, end=march(1).replace(month=5)), books.count("balance_lines"), books.count("payouts")
    as_the_release_left_it(books)
    before = books.snapshot()
    run_queued(books.store)
    assert (
        changes(books, end=march(1).replace(month=5)),
        books.count("balance_lines"),
        books.count("payouts"),
    ) == expected
    after = books.snapshot()
    assert [name for name in before if before[name] != after[name]] == ["statements", "balance_lines"]


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def test_overlapping_statements_and_the_same_file_given_again_count_once(books):
    path = table(books, *ROWS)
    books.reconcile(path, table(books, *reversed(ROWS)))
    as_the_release_left_it(books)
    books.reconcile(path)
    assert changes(books) == [("payment", "CNY", 1000, 30), ("payout", "CNY", -970, 0)]
    assert (fees_read(books), books.count("ledger"), books.count("payouts")) == ("done", 1, 1)


def test_it_is_read_with_the_options_of_its_run_and_not_at_all_if_those_are_lost(books):
    books.reconcile(table(books, row("A1", "P1", "1000", fee="30")), options=ReadingOptions(amount_unit="minor"))
    as_the_release_left_it(books)
    backfill_now(books.store, seconds=60)
    assert changes(books) == [("payment", "CNY", 1000, 30)]

    as_the_release_left_it(books)
    with books.store.write(FINANCE) as tx:
        tx.conn.execute(runs.delete())
    backfill_now(books.store, seconds=60)
    assert (fees_read(books), books.count("balance_lines")) == ("failed", 0)


def test_a_copy_on_another_host_is_waited_for_and_a_damaged_one_stops_no_run(books):
    run = books.reconcile(table(books, *ROWS))
    as_the_release_left_it(books)
    (copy := kept_path(books.store.settings, run.files[0]["sha256"])).unlink()
    assert (books.reconcile().status, fees_read(books)) == ("done", None)
    copy.write_bytes(b"\x1f\x8b not gzip")
    assert (books.reconcile().status, fees_read(books)) == ("done", "failed")


def test_each_turn_reads_at_least_one_statement(books):
    books.reconcile(table(books, *ROWS), table(books, *reversed(ROWS)))
    as_the_release_left_it(books)
    assert [backfill_now(books.store, seconds=0) for _ in range(2)] == [1, 0]

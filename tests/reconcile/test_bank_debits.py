"""A bank's debits are no order's money, unless they pair with a recorded refund or a person says so."""

import pytest

from closeout.errors import Invalid
from closeout.reconcile.outgoings import list_debits, mark_as_refund, unmark_refund
from closeout.reconcile.statements import get_statement
from closeout.reconcile.withdrawals import withdraw
from tests.support.bank import bank_file, give, transfer
from tests.support.books import FINANCE, march


@pytest.fixture
def sold(books):
    books.place("1001")
    give(books, transfer("1001"))
    return books


def refunds_in(books, run):
    """For each debit of a run's file, the order whose refund it is."""
    with books.store.read() as tx:
        debits = list_debits(tx, get_statement(tx, run.files[0]["statement_id"]), limit=10)
    return [debit.refund and debit.refund.order_no for debit in debits]


def say(books, action, run, *arguments):
    with books.store.write(FINANCE) as tx:
        action(tx, run.files[0]["statement_id"], 1, *arguments, "checked with the bank")


def test_a_suppliers_invoice_and_the_rent_are_no_refunds(sold):
    run = give(sold, transfer("1001", "-10.00", "Box Supplier Ltd", 2), transfer("Rent March", "-900.00", day=2))
    money = run.files[0]["money"]["CNY"]
    assert (refunds_in(sold, run), sold.order("1001").refunded_minor, sold.owed()) == ([None, None], 0, [])
    assert (money["total_minor"], money["other_minor"]) == (0, 91000)


@pytest.mark.parametrize("text", ["Refund of order 1001", "Sorry"])
def test_a_debit_lists_the_refund_that_was_recorded_however_often_it_is_given(sold, text):
    sold.refund("1001", 400, at=march(1))
    rows = [transfer(text, "-4.00", day=2), transfer("Fees", "-1.00", day=2)]
    file, before = bank_file(sold, *rows), sold.snapshot()
    dry = give(sold, file, dry_run=True)
    assert sold.snapshot() == before
    run = give(sold, file)
    assert dry.files[0]["money"] == run.files[0]["money"]
    assert (run.files[0]["money"]["CNY"]["matched_minor"], run.files[0]["other_lines"]) == (-400, 1)
    before = sold.snapshot()
    give(sold, file)
    assert sold.snapshot() == before
    assert refunds_in(sold, give(sold, *reversed(rows))) == [None, "1001"]
    assert (sold.order("1001").refunded_minor, sold.count("ledger")) == (400, 2)


def test_a_debit_lists_its_refund_in_either_shard(books, two_shards):
    for order_no in ("1001", "1002", "1003"):
        give(books, transfer(books.place(order_no)))
        books.refund(order_no, 400, f"R-{order_no}", at=march(1))

    run = give(
        books, *(transfer(f"Refund {no}", "-4.00", day=2) for no in ("1001", "1002", "1003")), transfer("Rent", "-9.00")
    )

    assert refunds_in(books, run) == ["1001", "1002", "1003", None]
    assert (books.count("ledger"), books.case_kinds()) == (6, [])


def test_one_recorded_refund_pairs_with_one_debit_at_most(sold):
    sold.refund("1001", 400, at=march(1))
    assert refunds_in(sold, give(sold, transfer("Paper", "-4.00"), transfer("Ink", "-4.00"))) == [None, None]
    assert refunds_in(sold, give(sold, *[transfer("1001", "-4.00")] * 2)) == ["1001", None]
    assert sold.order("1001").refunded_minor == 400


def test_a_person_can_say_that_a_debit_is_a_refund_and_take_it_back(sold):
    run = give(sold, transfer("Sorry", "-4.00"))
    before = sold.snapshot()["ledger"]
    for _ in range(2):
        say(sold, mark_as_refund, run, "1001")
    assert (refunds_in(sold, run), sold.order("1001").refunded_minor) == (["1001"], 400)
    say(sold, unmark_refund, run)
    assert (sold.snapshot()["ledger"], sold.order("1001").refunded_minor) == (before, 0)
    assert [row.action for row in sold.audit() if "debit" in row.action] == ["debit.marked", "debit.unmarked"]


def test_a_pairing_that_was_taken_back_is_not_made_again(sold):
    sold.refund("1001", 400, at=march(1))
    file = bank_file(sold, transfer("1001", "-4.00"))
    say(sold, unmark_refund, give(sold, file))
    assert (refunds_in(sold, give(sold, file)), sold.order("1001").refunded_minor) == ([None], 400)


def test_a_debit_counts_once_with_the_shops_later_report_and_leaves_with_its_statement(sold):
    run = give(sold, transfer("Sorry", "-4.00"))
    say(sold, mark_as_refund, run, "1001")
    sold.refund("1001", 400, at=march(1))
    assert sold.order("1001").refunded_minor == 400
    withdraw(sold.store, run.files[0]["statement_id"], "wrong file", FINANCE)
    assert (sold.count("statement_debits"), sold.count("ledger_records")) == (0, 2)


def test_a_debit_cannot_take_an_orders_refunds_beyond_what_it_was_paid(sold):
    sold.refund("1001", 700, at=march(1))
    with pytest.raises(Invalid, match="is refunded"):
        say(sold, mark_as_refund, give(sold, transfer("Rent", "-4.00")), "1001")
    assert sold.order("1001").refunded_minor == 700

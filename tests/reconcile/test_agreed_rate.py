"""A fee that does not fit the account's agreed rate is a finding."""

import pytest
from pydantic import ValidationError

from closeout.reconcile import fee_check
from closeout.reconcile.withdrawals import withdraw
from closeout.settings.accounts import Account
from tests.support import provider_files as files
from tests.support.bills import Entry, write_wechat
from tests.support.books import FINANCE
from tests.support.fees import row, saved, table

RATE = "2.9% + 0.30"
on_both_databases = pytest.mark.parametrize("database", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def books(make_books):
    return make_books(accounts={"default": {"agreed_rate": RATE}})


def set_rate(books, rate):
    books.store.settings.accounts["default"] = Account(agreed_rate=rate)


def charged(*fees, **fields):
    return [row(f"A{n}", f"P{n}", "100.00", fee=fee, **fields) for n, fee in enumerate(fees)]


def wrong(books, run):
    found = (one for one in books.findings(run) if one.kind == "fee_mismatch")
    return [(one.order_no, one.params["cause"], one.amount_minor) for one in found]


def fee_cases(books):
    return [case for case in books.open_cases() if case.kind == "fee_mismatch"]


def test_only_a_payments_fee_that_is_off_by_more_than_rounding_is_found(books):
    others = [row("A0", "R0", "100.00", "refund", "9.00"), row("", "", "9.00", "fee")]
    run = books.reconcile(table(books, *charged("3.20", "3.21", "3.19", "", "3.22", "0.00"), *others))
    assert wrong(books, run) == [("A4", "fee_too_high", 2), ("A5", "fee_too_low", 320)]
    assert [(case.params["payment_id"], case.amount_minor) for case in fee_cases(books)] == [("P4", 2), ("P5", 320)]


def test_the_order_is_paid_all_the_same_and_has_the_case(books):
    books.place("A0", amount_minor=10000)
    run = books.reconcile(table(books, *charged("4.20")))
    assert [(one.order_no, one.kind) for one in books.findings(run)] == [
        ("A0", "paid_but_pending"),
        ("A0", "fee_mismatch"),
    ]
    assert (books.order("A0").state, books.case_kinds("A0")) == ("paid", ["fee_mismatch"])
    assert books.findings(run)[1].case_id == fee_cases(books)[0].id
    assert run.files[0]["money"]["CNY"]["fixed_minor"] == 10000


def test_a_dry_run_finds_it_and_opens_no_case(books):
    run = books.reconcile(table(books, *charged("4.20")), dry_run=True)
    assert (wrong(books, run), books.open_cases()) == ([("A0", "fee_too_high", 100)], [])


@on_both_databases
def test_a_fee_may_fit_any_rate_of_its_currency_and_other_currencies_are_not_checked(books):
    set_rate(books, ["1.5% + 0.25 EUR", "2.5% + 0.25 eur", "3.6% + 10 JPY"])
    others = [
        row(f"B{n}", f"Q{n}", "1000", fee=fee, currency=code)
        for n, (fee, code) in enumerate([(46, "JPY"), (49, "JPY"), (9, "USD")])
    ]
    run = books.reconcile(table(books, *charged("1.75", "2.75", "2.50", currency="EUR"), *others))
    assert wrong(books, run) == [("A2", "fee_too_low", 25), ("B1", "fee_too_high", 3)]


def test_the_rate_is_applied_to_the_converted_amount(books):
    run = books.reconcile(saved(books, files.STRIPE_ITEMIZED))
    (finding,) = (one for one in books.findings(run) if one.kind == "fee_mismatch")
    assert (finding.amount_minor, finding.currency, finding.money_side[0]["fee"]["agreed_minor"]) == (11, "USD", 61)


def test_a_fee_in_two_kinds_of_file_has_one_case_which_stays_accepted(books, tmp_path):
    set_rate(books, "0.38%")
    funds = saved(books, files.WECHAT_FUNDS)
    trades = write_wechat(tmp_path / "bill.csv", [Entry("A1", "4201", 1250, fee_minor=8)])
    for bill in (funds, trades):
        assert wrong(books, books.reconcile(bill)) == [("A1", "fee_too_high", 3)]
    assert len(fee_cases(books)) == 1
    books.accept_cases()
    assert (wrong(books, books.reconcile(trades)), fee_cases(books)) == ([], [])


@on_both_databases
def test_the_case_ends_with_the_last_statement_that_lists_the_fee(books):
    runs = [books.reconcile(table(books, *charged(*fees))) for fees in (["4.20"], ["4.20", "3.20"])]
    for run, left in zip(runs, (1, 0), strict=True):
        withdraw(books.store, run.files[0]["statement_id"], "The wrong file", FINANCE)
        assert len(fee_cases(books)) == left


def test_the_case_ends_at_the_next_run_once_the_rate_fits(books):
    books.reconcile(table(books, *charged("4.20", "5.00")))
    set_rate(books, [RATE, "3.9% + 0.30"])
    books.reconcile()
    assert [case.params["payment_id"] for case in fee_cases(books)] == ["P1"]


@on_both_databases
def test_many_wrong_fees_in_a_file_share_one_case_until_the_rate_is_corrected(books, monkeypatch):
    monkeypatch.setattr(fee_check, "MOST_CASES", 2)
    monkeypatch.setattr(fee_check, "MOST_FINDINGS", 3)
    path = table(books, *charged("0.60", "0.60", "0.60", "0.90"))
    run = books.reconcile(path)
    (case,) = fee_cases(books)
    assert (case.params["count"], [one.case_id for one in books.findings(run) if one.kind == case.kind]) == (
        4,
        [case.id] * 3,
    )

    set_rate(books, "0.6%")
    books.reconcile()
    assert [case.params["count"] for case in fee_cases(books)] == [1]
    books.reconcile(path)
    assert [case.params["payment_id"] for case in fee_cases(books)] == ["P3"]


@pytest.mark.parametrize(
    ("rate", "advice"),
    [
        (0.6, "write it like"),
        ("0.6", "write it like"),
        ("2,9%", "write it like"),
        ("100%", "below 100"),
        ("1% + 1 XYZ", "XYZ"),
    ],
)
def test_a_rate_that_could_mean_something_else_is_refused(rate, advice):
    with pytest.raises(ValidationError, match=advice):
        Account(agreed_rate=rate)

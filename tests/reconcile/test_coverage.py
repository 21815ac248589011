from datetime import date

import pytest

from closeout.backoffice.periods import Period
from closeout.backoffice.reports.generation import make_report
from closeout.reconcile.coverage import Cover, coverage_calendar, covered, missing_statements
from closeout.store.tables.orders import State
from tests.support.bills import write_wechat
from tests.support.books import FINANCE, march, paid

WAITING, CASE = {"A1": ("missing_payment", "waiting")}, {"A1": ("missing_payment", "case")}


def quiet_days(books, *days, **request):
    """An empty statement for each of these days of March. Returns the last run."""
    return [books.reconcile(books.file(), day=date(2026, 3, day), **request) for day in days][-1]


def test_a_payment_that_no_statement_lists_waits_three_days_and_is_then_a_case(books, clock):
    books.pay(books.place(), at=march(1))
    assert books.found(quiet_days(books, 1)) == WAITING
    clock.now = march(4, 11, 59)
    assert (books.found(books.reconcile()), books.owed()) == (WAITING, [])
    clock.now = march(4, 12)
    for _ in range(2):
        assert (books.found(books.reconcile()), books.owed()) == (CASE, [("missing_payment", 1000)])
    assert books.state() == "paid"


def test_a_payment_across_the_day_cut_waits_for_the_next_statement_however_late_that_is(books, clock):
    books.pay(books.place(), id="P-A1", at=march(1, 23, 59))
    clock.now = march(9)
    assert books.found(quiet_days(books, 1)) == WAITING
    assert books.found(books.reconcile(paid("A1", at=march(2, 0)))) == {}
    assert books.count("cases") == 0


@pytest.mark.parametrize("recorded", [True, False])
def test_the_case_ends_when_the_line_turns_up(books, clock, recorded):
    if recorded:
        books.pay(books.place(), id="P-A1", at=march(1))
    else:
        books.place(state=State.PAID, imported=True, created_at=march(1))
    clock.now = march(6)
    assert books.found(quiet_days(books, 1)) == CASE
    assert (books.found(books.reconcile(paid("A1", at=march(2)))), books.owed()) == ({}, [])


def test_a_missing_payment_that_a_person_accepted_is_not_raised_again(books, clock):
    books.pay(books.place(), at=march(1))
    clock.now = march(6)
    quiet_days(books, 1)
    books.accept_cases()
    assert (books.found(quiet_days(books, 1, 2)), books.owed()) == ({}, [])


def test_nothing_is_missing_from_a_day_that_is_not_covered_or_lies_near_a_gap(books, clock):
    books.pay(books.place(), at=march(3))
    clock.now = march(20)
    assert books.found(quiet_days(books, 1)) == {}
    assert books.found(quiet_days(books, 3, 4)) == {}
    assert books.found(quiet_days(books, 2)) == CASE


def test_a_payment_recorded_long_after_its_day_was_reconciled_is_still_looked_for(books, clock):
    clock.now = march(20)
    quiet_days(books, 1)
    books.reconcile()
    books.pay(books.place(), at=march(1))
    assert books.found(books.reconcile()) == CASE


def test_a_payment_is_sought_in_its_own_account_or_else_in_all(make_books):
    books = make_books(accounts={"wechat": {}, "alipay": {}})
    books.pay(books.place("WECHAT"), at=march(1), account="wechat")
    books.pay(books.place("ALIPAY", account="alipay"), at=march(1))
    books.pay(books.place("EITHER"), at=march(1))
    assert set(books.found(quiet_days(books, 1, account="wechat"))) == {"WECHAT"}
    assert set(books.found(quiet_days(books, 1, account="alipay"))) == {"WECHAT", "ALIPAY", "EITHER"}


def test_a_gap_is_one_case_that_shrinks_and_ends_as_statements_arrive(books):
    quiet_days(books, 1, 5, 5)
    (gap,) = books.open_cases()
    assert (gap.kind, gap.params["from"][:10], gap.params["until"][:10]) == (
        "statement_gap",
        "2026-03-02",
        "2026-03-05",
    )
    quiet_days(books, 2)
    assert [(case.id, case.params["from"][:10]) for case in books.open_cases()] == [(gap.id, "2026-03-03")]
    quiet_days(books, 3, 4)
    assert books.owed() == []


def test_a_gap_that_a_person_accepted_stays_accepted_as_it_shrinks(books):
    quiet_days(books, 1, 5)
    books.accept_cases()
    quiet_days(books, 3)
    assert books.owed() == []


def test_the_calendar_shows_what_is_covered_and_what_is_missing(books, clock):
    quiet_days(books, 2, 4)
    clock.now = march(7, 9)
    with books.store.read() as tx:
        days = coverage_calendar(tx, date(2026, 3, 1), date(2026, 3, 6))["default"]
        missing = [(one.start.day, one.end.day, one.is_gap) for one in missing_statements(tx)]
    before, covered, gap = Cover.BEFORE_FIRST, Cover.COVERED, Cover.GAP
    assert list(days.values()) == [before, covered, gap, covered, Cover.MISSING, Cover.NOT_DUE]
    assert missing == [(3, 4, True), (5, 6, False)]


def missing_by_each(books, day):
    """Whether the calendar, the list of missing statements and the report say that this day of March lacks one."""
    with books.store.read() as tx:
        covers = [
            days[date(2026, 3, day)] for days in coverage_calendar(tx, march(day).date(), march(day).date()).values()
        ]
        listed = any(one.start < march(day + 1, 0) and march(day, 0) < one.end for one in missing_statements(tx))
    report = make_report(books.store, FINANCE, Period.of_day(date(2026, 3, day)))
    return {Cover.GAP in covers or Cover.MISSING in covers, listed, bool(report.headline.missing)}


def test_coverage_and_reports_agree_about_an_account_with_no_statement_yet(make_books):
    books = make_books(accounts={"bank": {}})
    assert missing_by_each(books, 1) == {False}
    books.pay(books.place(), at=march(1))
    assert missing_by_each(books, 1) == {True}
    quiet_days(books, 2, account="bank")
    assert missing_by_each(books, 1) == {False}


def test_coverage_and_reports_agree_about_a_gap_that_was_accepted(books, clock):
    clock.now = march(4, 9)
    quiet_days(books, 1, 3)
    assert missing_by_each(books, 2) == {True}
    books.accept_cases()
    assert missing_by_each(books, 2) == {False}


def test_coverage_and_reports_agree_about_a_beijing_day_under_utc(books, clock):
    books.reconcile(write_wechat(books.folder / "bill.csv", [paid(books.place(), at=march(1, 2))]))
    assert missing_by_each(books, 1) == {False}
    assert not make_report(books.store, FINANCE, Period.of_day(date(2026, 3, 1))).headline.is_clean
    clock.now = march(3, 6)
    assert missing_by_each(books, 1) == {True}


@pytest.mark.parametrize("day", [None, date(2026, 3, 1)])
def test_a_file_of_which_no_row_was_understood_covers_nothing(books, day):
    run = books.reconcile(paid("A1", type="booked in"), day=day)
    with books.store.read() as tx:
        assert (run.files[0]["unknown_types"], covered(tx)) == ({"booked in": 1}, {})

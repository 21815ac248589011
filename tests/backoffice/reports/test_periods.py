from datetime import UTC, date, datetime

import pytest
from openpyxl import load_workbook

from closeout.backoffice.reports import sections
from closeout.backoffice.reports.document import summary_lines
from closeout.backoffice.reports.files import report_file
from closeout.backoffice.reports.issuing import revise_issued
from closeout.orders import actions
from closeout.services.chores import due_times, run_chore
from closeout.services.notify.sending import send_due
from closeout.store.tables.reconcile import statements
from jobs.schedule import CHORES
from tests.backoffice.reports.conftest import ANN, DAY, at
from tests.support.bills import Entry
from tests.support.console import sign_in
from tests.support.listeners import Hook
from tests.support.payouts import PayoutDesk, line

on_sqlite = pytest.mark.parametrize("database", ["sqlite"])
LAST = date(2026, 3, 31)


def table(document, section):
    return [tuple(row) for row in document.stored(section)]


@on_sqlite
def test_what_midnight_moved_is_no_difference_within_a_period(eventful, report_of):
    report = report_of(eventful, last=date(2026, 3, 2))
    assert table(report, sections.BALANCE)[0] == ("default", "CNY", 5700, 4650, 1050, 1050, 0)
    assert [(row[2], row[4], row[-1]) for row in table(report, sections.DIFFERENCES)] == [
        ("amount_differs", "DIFFERS", 1000),
        ("not_listed", "UNLISTED", 0),
    ]
    assert [row[1:] for row in table(report, sections.HOURS)] == [(8, 5, 2), (0, 2, 0)]
    assert (report.report.revision, report_of(eventful).report.revision) == (1, 1)


def test_a_month_shows_its_fees_and_payouts_and_a_payout_is_no_sale_of_the_bank(month, report_of):
    report = report_of(month, last=LAST)
    assert table(report, sections.BALANCE) == [
        ("cards", "CNY", 27_500, 27_500, 0, 0, 0),
        ("default", "CNY", 700, 0, 700, 700, 0),
    ]
    assert table(report, sections.SETTLEMENT) == [("cards", "CNY", 35_000, -5_500, -2_000, -1_628, 0, -23_047, 2_825)]
    assert [row[3:] for row in table(report, sections.PAYOUTS)] == [("po_1", "differs", 23_047, 23_047, 22_047, -1_000)]
    assert summary_lines(report)[-3:] == [
        "Fees: 16.28 CNY.",
        "Paid out: 230.47 CNY.",
        "Payouts that differ or are missing: 1.",
    ]


@on_sqlite
def test_the_report_and_the_money_page_say_so_while_an_older_statements_fees_are_unread(desk, report_of):
    desk.sell_and_pay_out()
    desk.act(lambda tx: tx.conn.execute(statements.update().values(fees_read="failed")))
    warning = "The fees and payouts of some older statements have not been read, and are left out: cards."
    assert warning in summary_lines(report_of(desk, last=LAST))
    assert warning in sign_in(desk, "viewer").get("/money").words


@on_sqlite
def test_a_wrong_fee_stays_in_its_periods_report_once_it_is_accepted(make_world, tmp_path, report_of):
    desk = PayoutDesk(make_world(accounts={"cards": {"agreed_rate": "3%"}}), tmp_path)
    desk.from_gateway(line("payment", "10.00", "ch_1", desk.place(), "0.50", payout_id=""))
    desk.accept_cases()
    assert table(report_of(desk, last=LAST), sections.WRONG_FEES) == [
        ("cards", "CNY", 1, "A1", "ch_1", 1, "3%", 30, 50, 20, "accepted")
    ]
    assert table(report_of(desk, date(2026, 2, 1), last=date(2026, 2, 28)), sections.WRONG_FEES) == []


@on_sqlite
def test_a_period_names_the_days_that_lack_a_statement(world, clock, bring, report_of):
    clock.now = at(20, day=7)
    bring(world, Entry(world.place("A1"), "P1", 1000, at(9)), Entry(world.place("A2"), "P2", 1000, at(9, day=2)))
    bring(world, Entry(world.place("A5"), "P5", 1000, at(9, day=5)))
    report = report_of(world, last=date(2026, 3, 5))
    assert table(report, sections.COVERAGE) == [
        ("default", "2026-03-01", "2026-03-02", "covered", "bill-1.csv"),
        ("default", "2026-03-03", "2026-03-04", "missing", ""),
        ("default", "2026-03-05", "2026-03-05", "covered", "bill-2.csv"),
    ]
    sheet = load_workbook(report_file(world.store, report.report, "xlsx", "en"))["Statements"]
    assert [sheet["B6"].value.date(), sheet["D6"].value] == [date(2026, 3, 3), "Statement missing"]


@on_sqlite
def test_a_period_of_years_is_covered_to_its_end(world, bring, report_of):
    bring(world, Entry(world.place(), "P1", 1000, at(9)))
    report = report_of(world, date(2024, 1, 1), last=DAY)
    assert [row[1:4] for row in table(report, sections.COVERAGE)] == [
        ("2024-01-01", "2026-02-28", "before_first"),
        ("2026-03-01", "2026-03-01", "covered"),
    ]


def test_cases_and_write_offs_are_under_the_account_whose_statement_lists_their_money(desk, report_of):
    desk.place("OVER"), desk.place("SHORT")
    desk.pay("STRAY", 300, "ch_stray", at=at(10))
    desk.from_gateway(
        line("payment", "3.00", "ch_stray", "STRAY"),
        line("payment", "4.00", "ch_nobody", "NOBODY"),
        line("payment", "12.00", "ch_over", "OVER"),
        line("payment", "9.00", "ch_short", "SHORT"),
    )
    desk.do(actions.write_off, "SHORT", "Agreed", actor=ANN)
    report = report_of(desk, last=LAST)
    assert [row[:5] for row in table(report, sections.CASE_TOTALS)] == [
        ("cards", "CNY", "amount_mismatch", 1, 200),
        ("cards", "CNY", "unknown_order", 2, 700),
    ]
    assert [(row[0], row[-1]) for row in table(report, sections.WRITE_OFFS)] == [("cards", 100)]


@on_sqlite
def test_weekly_and_monthly_reports_are_off_until_scheduled_and_then_sent_and_revised(make_world, clock, bring):
    chores = [chore for chore in CHORES if chore.name in ("weekly_report", "monthly_report")]
    assert due_times(make_world().store, chores) == {}
    with Hook() as hook:
        schedules = {"weekly_schedule": "0 11 * * 1", "monthly_schedule": "0 11 2 * *"}
        world = make_world(reports={"notify_url": hook.url, "formats": ["csv"], **schedules})
        assert set(due_times(world.store, chores).values()) == {datetime(2026, 3, 2, 11, tzinfo=UTC)}
        clock.advance(hours=3)
        assert all(run_chore(world.store, chore, "test") for chore in chores)
        bring(world, Entry(world.place(), "P1", 1000, at(9)))
        revise_issued(world.store)
        send_due(world.store)
    assert [(post.json["type"], *map(post.json["data"].get, ("from", "to", "revision"))) for post in hook.received] == [
        ("period_report.ready", "2026-02-23", "2026-03-01", 1),
        ("period_report.ready", "2026-02-01", "2026-02-28", 1),
        ("period_report.ready", "2026-02-23", "2026-03-01", 2),
    ]

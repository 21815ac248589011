import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from closeout.backoffice.reports import archive, sections
from closeout.backoffice.reports import money as report_money
from closeout.backoffice.reports.document import summary_lines
from closeout.money import MAX_MINOR
from closeout.orders.attempts import NewAttempt
from closeout.store.tables.orders import State
from tests.support.bills import Entry

DAY = date(2026, 3, 1)
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


def table(document, section):
    return [tuple(row) for row in document.stored(section)]


def test_the_difference_is_explained_line_by_line_down_to_zero(eventful, report_of):
    report = report_of(eventful)
    assert table(report, sections.BALANCE) == [
        ("default", "CNY", 4700, 3650, 1050, 1050, 0),
        ("default", "JPY", 500, 500, 0, 0, 0),
    ]
    assert [(row[2], row[4], *row[7:]) for row in table(report, sections.DIFFERENCES)] == [
        ("amount_differs", "DIFFERS", 1000, 950, 50, 1000),
        ("booked_other_day", "SLOW", None, 1000, -1000, 2000),
        ("listed_other_day", "CUT", 1000, None, 1000, 1000),
        ("not_listed", "UNLISTED", 1000, None, 1000, 0),
    ]
    assert table(report, sections.MONEY)[:2] == [
        ("default", "CNY", "payment", 5, 5000, 4, 3950),
        ("default", "CNY", "refund", 1, -300, 1, -300),
    ]


def test_what_the_day_cut_moved_comes_back_in_the_next_report(eventful, report_of):
    lines = table(report_of(eventful, DAY + timedelta(days=1)), sections.DIFFERENCES)
    assert [(row[2], row[4], row[9]) for row in lines] == [
        ("booked_other_day", "CUT", -1000),
        ("listed_other_day", "SLOW", 1000),
    ]


def test_orders_count_on_the_day_of_each_step_and_fixes_on_the_day_they_are_for(eventful, report_of):
    first, second = report_of(eventful), report_of(eventful, DAY + timedelta(days=1))
    assert table(first, sections.ORDERS) == [("default", "CNY", 7, 4, 2, 0), ("default", "JPY", 1, 1, 0, 0)]
    assert table(second, sections.ORDERS) == [("default", "CNY", 0, 2, 0, 1)]
    assert table(first, sections.HOURS)[9][1:] == (8, 4, 0)
    assert [row[4:] for row in table(first, sections.FIXES)] == [("LATE", "paid_but_closed", "reopened", 1000)]


def test_open_cases_are_listed_with_their_age(eventful, report_of, clock):
    clock.advance(days=2, hours=12)
    report = report_of(eventful)
    assert ["default", "CNY", "Amount mismatch", 1, Decimal("0.50"), 2.5] in list(report.rows(sections.CASE_TOTALS))
    assert report.report.headline.case_ages == {"week": len(eventful.open_cases())}


def test_imported_history_counts_on_its_own_day(world, report_of):
    history = {"imported": True, "created_at": NOON, "deadline": NOON + timedelta(minutes=30)}
    world.place("C", state=State.CLOSED, **history)
    world.place("P", state=State.PAID, **history)
    assert table(report_of(world), sections.ORDERS) == [("default", "CNY", 2, 1, 1, 0)]


def test_a_missing_statement_is_named_and_its_late_arrival_makes_a_revision(make_world, bring, report_of):
    world = make_world(accounts={"wx": {}})
    world.place(account="wx")
    world.pay(id="P1", at=NOON)
    first = report_of(world)
    assert "Statements missing: wx." in summary_lines(first)
    assert table(first, sections.CAUSES) == [("wx", "CNY", "no_statement", 1, 1000)]
    assert report_of(world).report == first.report

    bring(world, Entry("A1", "P1", 1000, NOON), account="wx")
    second = report_of(world)
    assert (second.report.revision, second.report.headline.is_clean) == (2, True)
    assert table(second, sections.STATEMENTS) == [("wx", "covered", "bill-1.csv")]
    assert len(table(first, sections.DIFFERENCES)) == 1


def test_overlapping_statements_count_a_movement_once_and_a_dry_run_not_at_all(world, bring, report_of):
    entries = [Entry(world.place(f"A{n}"), f"P{n}", 1000, NOON) for n in range(3)]
    bring(world, *entries[:1])
    bring(world, *entries[:2])
    bring(world, *entries, dry_run=True)
    report = report_of(world)
    assert table(report, sections.BALANCE) == [("default", "CNY", 2000, 2000, 0, 0, 0)]
    assert [row[4] for row in table(report, sections.FIXES)] == ["A0", "A1"]


def test_the_day_is_the_business_time_zones_even_when_it_has_23_hours(make_world, report_of, clock):
    world = make_world(timezone="Europe/Berlin")
    start = datetime(2026, 3, 28, 23, tzinfo=UTC)
    clock.now = start + timedelta(days=2)
    for n, hours in enumerate((-0.001, 0, 22.999, 23)):
        world.pay(world.place(f"A{n}"), at=start + timedelta(hours=hours))
    report = report_of(world, date(2026, 3, 29))
    assert [row[4] for row in table(report, sections.DIFFERENCES)] == ["A1", "A2"]
    assert len(table(report, sections.HOURS)) == 23


def test_sums_past_64_bits_are_exact(world, report_of):
    for n in range(3):
        world.pay(world.place(f"A{n}", MAX_MINOR), MAX_MINOR, at=NOON)
    assert report_of(world).report.headline.balances[0].ledger_minor == 3 * MAX_MINOR


def test_two_hosts_make_one_revision(eventful, report_of):
    with ThreadPoolExecutor(3) as pool:
        assert {made.report.id for made in pool.map(report_of, [eventful] * 3)} == {1}


def test_money_that_moves_meanwhile_makes_it_start_again(world, report_of, monkeypatch):
    differing = report_money.PeriodMoney.differing

    def after_a_payment(money):
        monkeypatch.undo()
        world.pay(world.place(), at=NOON)
        return differing(money)

    monkeypatch.setattr(report_money.PeriodMoney, "differing", after_a_payment)
    assert table(report_of(world), sections.BALANCE) == [("default", "CNY", 1000, 0, 1000, 1000, 0)]


@pytest.mark.parametrize("seed", [1, 2])
def test_both_sides_of_a_random_day_add_up_to_what_was_put_in(world, bring, report_of, monkeypatch, seed):
    monkeypatch.setattr(report_money, "ROWS_PER_READ", 3)
    monkeypatch.setattr(archive, "ROWS_PER_PART", 4)
    dice, booked, listed, entries = random.Random(seed), Counter(), Counter(), []
    for n in range(40):
        ours = (
            dice.randint(1, 9999),
            dice.choice(["CNY", "USD"]),
            NOON + timedelta(hours=dice.choice([-13, 0, 0, 13])),
        )
        other = (dice.randint(1, 9999), dice.choice(["CNY", "USD"]), NOON + timedelta(hours=dice.choice([-13, 1, 13])))
        amount, currency, when = (
            theirs if dice.random() < 0.3 else same for same, theirs in zip(ours, other, strict=True)
        )
        world.pay(world.place(f"A{n}", *ours[:2]), ours[0], f"P{n}", currency=ours[1], at=ours[2])
        booked[ours[1]] += ours[0] * (ours[2].date() == DAY)
        if dice.random() < 0.8:
            entries.append(Entry(f"A{n}", f"P{n}", amount, when, currency=currency))
            listed[currency] += amount * (when.date() == DAY)
    bring(world, *entries)
    report = report_of(world)
    sides = {row[1]: (row[2], row[3], row[6]) for row in table(report, sections.BALANCE)}
    assert sides == {currency: (booked[currency], listed[currency], 0) for currency in ("CNY", "USD")}
    assert {row[1]: row[-1] for row in table(report, sections.DIFFERENCES)} == {"CNY": 0, "USD": 0}


@pytest.mark.parametrize("database", ["sqlite"])
def test_a_fix_shows_the_money_that_paid_the_order_and_not_the_surplus(world, bring, report_of):
    for order_no in ("OVER", "TWICE", "YEN-TOO"):
        world.place(order_no)
    lines = [("OVER", 1200), ("TWICE", 1000), ("TWICE", 1000), ("YEN-TOO", 1000)]
    entries = [Entry(order_no, f"P{n}", amount_minor, NOON) for n, (order_no, amount_minor) in enumerate(lines)]
    bring(world, *entries, Entry("YEN-TOO", "P-YEN", 500, NOON, currency="JPY"))
    assert [(row[1], *row[4:]) for row in table(report_of(world), sections.FIXES)] == [
        ("CNY", "OVER", "amount_mismatch", "marked_paid", 1200),
        ("CNY", "TWICE", "duplicate_payment", "marked_paid", 2000),
        ("CNY", "YEN-TOO", "amount_mismatch", "marked_paid", 1000),
    ]


def test_an_order_that_names_its_account_only_in_an_attempt_is_under_that_account(make_world, clock, report_of):
    world = make_world(accounts={"cards": {}})
    clock.now = NOON
    world.place("A1", attempts=[NewAttempt("cards", "pi_1")])
    world.pay("A1", 2000)
    report = report_of(world)
    assert [table(report, one)[0][0] for one in (sections.ORDERS, sections.BALANCE, sections.CASES)] == ["cards"] * 3


def test_a_fix_to_an_order_that_the_runs_file_does_not_name_is_under_the_orders_own_account(
    make_world, clock, bring, report_of
):
    world = make_world(accounts={"bank": {}, "cards": {}})
    clock.now = nine = datetime(2026, 3, 1, 9, tzinfo=UTC)
    world.place("OVERDUE", account="cards")
    world.place("LISTED", seconds=200_000)
    clock.advance(hours=23)
    bring(world, Entry("LISTED", "P1", 1000, nine), account="bank")
    assert {row[4]: row[0] for row in report_of(world).rows(sections.FIXES)} == {"LISTED": "bank", "OVERDUE": "cards"}

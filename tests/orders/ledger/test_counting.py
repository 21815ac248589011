"""Different money counts twice, and the same money once."""

from datetime import timedelta
from itertools import permutations

import pytest

from closeout.movements import Route
from closeout.statements import ReadingOptions
from tests.support.books import march, paid, refunded

BANK = ReadingOptions(columns={"order_no": "Text", "amount": "Amount", "paid_at": "Date"}, currency="CNY")


def test_two_alike_rows_of_one_file_are_two_payments(desk):
    desk.place("A1001", 8000), desk.place("A1002", 8000)
    rows = "2026-03-02,A1001,80.00\n" * 2 + "2026-03-02,A1002,40.00\n" * 2
    for name, header in (("day.csv", "Date,Text,Amount\n"), ("week.csv", "Date,Text,Amount\r\n")):
        desk.reconcile(desk.table(header + rows, name), options=BANK)
        assert (desk.order("A1001").paid_minor, desk.state("A1002")) == (16000, "paid")
        assert desk.owed() == [("duplicate_payment", 8000)]


@pytest.mark.parametrize("second_minor", [200, 300])
def test_two_refunds_that_carry_their_payments_id_both_count(desk, second_minor):
    desk.place()
    lines = [paid("A1", id="P"), refunded("A1", 200, "P", march(2)), refunded("A1", second_minor, "P", march(3))]
    for given in (lines[:2], lines[2:], lines):
        desk.reconcile(*given)
    assert desk.order().refunded_minor == 200 + second_minor


def test_a_deposit_and_the_other_half_four_weeks_later_pay_the_order(desk, clock):
    desk.place(seconds=40 * 86400)
    desk.pay("A1", 500, "deposit")
    clock.advance(days=29)
    desk.reconcile(paid("A1", 500, at=march(30)))
    assert (desk.state(), desk.order().paid_minor) == ("paid", 1000)


def test_a_report_with_no_time_fits_a_line_of_any_earlier_day(desk, clock):
    clock.advance(days=20)
    desk.pay(desk.place(), id="shop-1")
    desk.reconcile(paid("A1"))
    assert (desk.order().paid_minor, desk.owed()) == (1000, [])


def test_two_ids_of_one_kind_are_two_payments_even_by_two_routes(desk):
    desk.pay(desk.place(), id="pi_3AAAAAAAAAAAAAAAAAAAAAAA")
    desk.pay(id="pi_3BBBBBBBBBBBBBBBBBBBBBBB", route=Route.NOTIFICATION)
    assert desk.owed() == [("duplicate_payment", 1000)]


def test_lines_of_two_files_that_are_seconds_apart_are_two_payments(desk):
    desk.place()
    for n, seconds in enumerate((5, 35)):
        desk.reconcile(paid("A1", id=f"P{n}", at=march(1) + timedelta(seconds=seconds)))
    assert desk.owed() == [("duplicate_payment", 1000)]


@pytest.mark.parametrize("in_one_run", [True, False])
@pytest.mark.parametrize("owners", [("A1", "A2"), ("A1", "A1"), (None, None)])
@pytest.mark.parametrize("are_named", [True, False])
def test_alike_refunds_of_two_payments_in_two_files_both_count(desk, in_one_run, owners, are_named):
    desk.place("A1"), desk.place("A2")
    payments = [paid(no or "", id=f"P{n}", at=march(1, n)) for n, no in enumerate(owners)]
    refunds = [refunded((are_named and no) or "", 100, f"P{n}") for n, no in enumerate(owners)]
    files = [desk.file(payments[0], refunds[0]), desk.file(*payments, refunds[1])]

    for given in [files] if in_one_run else ([file] for file in files):
        desk.reconcile(*given)

    assert desk.count("ledger") == 4
    assert [desk.order(no).refunded_minor for no in ("A1", "A2")] == [100 * owners.count(no) for no in ("A1", "A2")]


def test_a_payment_with_no_order_counts_once_in_an_export_with_other_ids(desk):
    for payment_id in ("P", "Q"):
        desk.reconcile(paid("", id=payment_id))
    assert desk.owed() == [("unknown_order", 1000)]


@pytest.mark.parametrize("in_one_run", [True, False])
def test_alike_lines_of_two_files_whose_ids_lead_to_two_orders_list_a_payment_each(desk, in_one_run):
    for order_no in ("A1", "A2"):
        desk.pay(desk.place(order_no), id=f"P-{order_no}", at=march(1))
    files = [desk.file(paid("", id=f"P-{order_no}")) for order_no in ("A1", "A2")]

    runs = [desk.reconcile(*given) for given in ([files] if in_one_run else ([file] for file in files))]

    assert (desk.found(runs[-1]), desk.count("ledger")) == ({}, 2)
    assert [desk.order(order_no).paid_minor for order_no in ("A1", "A2")] == [1000, 1000]


@pytest.mark.parametrize("in_one_run", [True, False])
def test_a_refund_of_a_payment_with_no_order_counts_once_in_two_files(desk, in_one_run):
    listed = [paid("", id="P"), refunded("", 100, "P")]
    files = [desk.file(*listed), desk.file(*reversed(listed))]

    for given in [files] if in_one_run else ([file] for file in files):
        desk.reconcile(*given)

    assert (desk.count("ledger"), desk.owed()) == (2, [("unknown_order", 900)])


def test_a_refund_that_carries_its_payments_id_counts_once_in_an_export_with_other_ids(desk):
    desk.place()
    for payment_id in ("P", "Q"):
        desk.reconcile(paid("A1", id=payment_id), refunded("", 100, payment_id))
    assert (desk.order().paid_minor, desk.order().refunded_minor, desk.owed()) == (1000, 100, [])


def test_a_file_that_leaves_the_seconds_out_lists_the_same_payment(desk):
    desk.place()
    for n, seconds in enumerate((35, 0)):
        desk.reconcile(paid("A1", id=f"P{n}", at=march(1) + timedelta(seconds=seconds)))
    assert (desk.order().paid_minor, desk.owed()) == (1000, [])


@pytest.mark.parametrize(("day", "case"), [("2026-03-02", "paid_but_closed"), ("2026-03-03", "refund_due")])
def test_a_line_with_only_a_date_does_not_pass_as_in_time(desk, clock, day, case):
    desk.place(policy="strict")
    clock.advance(hours=1)
    desk.sweep()
    clock.advance(days=2)
    desk.reconcile(desk.table(f"Date,Text,Amount\n{day},A1,10.00\n"), options=BANK)
    assert (desk.state(), desk.owed()) == ("closed", [(case, 1000)])


def test_an_unknown_orders_case_is_net_of_refunds_and_remembers_what_was_paid(desk):
    desk.reconcile(paid("U1", 10000), paid("U2", 7500), refunded("U1", 4000))
    assert (desk.owed(), desk.only_case().params["paid"]) == ([("unknown_order", 13500)], {"CNY": 17500})


@pytest.mark.parametrize("line_first", [False, True])
def test_an_order_number_with_a_space_at_its_end_matches_its_line(desk, line_first):
    steps = [lambda: desk.place("A1 "), lambda: desk.reconcile(paid("A1 "))]
    for step in reversed(steps) if line_first else steps:
        step()
    assert (desk.state("A1 "), desk.owed()) == ("paid", [])


def test_the_sums_do_not_depend_on_the_order_of_arrival(desk):
    def steps(no):
        return [
            lambda: desk.pay(no, id=f"shop-{no}", at=march(1)),
            lambda: desk.refund(no, 300, id=f"back-{no}", at=march(1, 15)),
            lambda: desk.reconcile(paid(no), refunded(no, 300), refunded(no, 300, f"R2-{no}", march(1, 18))),
        ]

    for n, turns in enumerate(permutations(range(3))):
        desk.place(no := f"A{n}")
        for turn in turns:
            steps(no)[turn]()
        assert (desk.order(no).paid_minor, desk.order(no).refunded_minor) == (1000, 600)


def test_a_finding_that_still_stands_is_stored_once(desk):
    first = desk.reconcile(paid("U1"), paid(desk.place(), 900))
    nights = [desk.reconcile() for _ in range(2)]
    assert [desk.found(run) for run in nights] == [desk.found(first)] * 2
    assert desk.count("findings") == 2


def test_a_files_money_adds_up(desk):
    desk.pay(desk.place("MATCHED"), id="P-MATCHED")
    lines = [paid("MATCHED"), paid(desk.place("FIXED", 2000), 2000), paid("UNKNOWN", 400), refunded("MATCHED", 30)]
    money = desk.reconcile(*lines).files[0]["money"]["CNY"]
    assert {name: minor for name, minor in money.items() if minor} == {
        "total_minor": 3370,
        "matched_minor": 970,
        "fixed_minor": 2000,
        "in_cases_minor": 400,
    }

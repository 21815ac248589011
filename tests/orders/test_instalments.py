from datetime import timedelta

import pytest

from closeout.clock import rfc3339
from closeout.orders import actions
from closeout.orders.instalments import NewInstalment
from tests.support.bank import give, transfer
from tests.support.books import paid
from tests.support.desk import Desk

POLICIES = {"presale": {"deposit": "keep"}, "strict": {"deposit": "keep", "late_payment": "refund_due"}}


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def database(request):
    return request.param


@pytest.fixture
def world(make_world, tmp_path):
    return Desk(make_world(policies=POLICIES), tmp_path)


@pytest.fixture
def day(clock):
    start = clock.now
    return lambda days: start + timedelta(days=days)


@pytest.fixture
def place(world, day):
    """Places an order for 10.00, whose instalments are due a day, ten days and twenty days later."""

    def place(order_no="A1", amounts=(300, 700), **fields):
        instalments = [NewInstalment(minor, day(days)) for minor, days in zip(amounts, (1, 10, 20), strict=False)]
        world.place(order_no, instalments=instalments, **fields)

    return place


def document(world):
    return world.api.get("/api/v1/orders/A1").json


def test_each_instalment_that_is_paid_moves_the_deadline_on_and_the_last_pays_the_order(world, place, day, clock):
    place(amounts=(300, 300, 400))
    assert world.order().deadline == day(1)
    world.pay(amount_minor=300)
    assert (world.state(), world.order().deadline, world.owed()) == ("pending", day(10), [])
    clock.advance(days=9)
    assert world.sweep().closed == 0
    world.pay(amount_minor=300)
    assert [one["paid"] for one in document(world)["instalments"]] == [True, True, False]
    world.pay(amount_minor=400)
    assert world.events() == ["order.instalment_paid", "order.instalment_paid", "order.paid"]
    first = world.api.get("/api/v1/events").json["events"][0]["data"]
    assert (first["deadline"], [one["paid"] for one in first["instalments"]]) == (
        rfc3339(day(10)),
        [True, False, False],
    )


def test_part_of_a_deposit_moves_nothing_and_the_whole_amount_skips_the_instalments(world, place, day):
    place()
    world.pay(amount_minor=299)
    assert (world.order().deadline, world.events()) == (day(1), [])
    world.pay(amount_minor=701)
    assert world.events() == ["order.paid"]


@pytest.mark.parametrize(
    ("policy", "payments", "kept", "owed"),
    [
        (None, [300], 0, [("refund_due", 300)]),
        ("presale", [300], 300, []),
        ("presale", [300, 250], 300, [("refund_due", 250)]),
        ("presale", [200], 0, [("refund_due", 200)]),
    ],
)
def test_a_missed_instalment_closes_the_order_and_all_but_a_kept_deposit_is_owed_back(
    world, place, clock, policy, payments, kept, owed
):
    place(policy=policy)
    for amount_minor in payments:
        world.pay(amount_minor=amount_minor)
    clock.advance(days=10)
    world.sweep()
    assert (world.order().close_reason, world.order().kept_minor, world.owed()) == ("unpaid", kept, owed)
    events = {event["type"]: event["data"] for event in world.api.get("/api/v1/events").json["events"]}
    assert events["order.closed"]["kept_minor"] == kept
    assert events.get("order.refund_due", {}).get("refund_due_minor") == dict(owed).get("refund_due")
    assert [row.action for row in world.audit("A1")].count("order.deposit_kept") == bool(kept)


def test_a_deposit_is_not_kept_when_the_shop_cancels(world, place):
    place(policy="presale")
    world.pay(amount_minor=300)
    world.do(actions.cancel)
    assert (world.order().kept_minor, world.owed()) == (0, [("refund_due", 300)])


def test_a_kept_deposit_can_be_refunded_and_is_then_due_again_on_reopening(world, place, clock, day):
    place(policy="presale")
    world.pay(amount_minor=300)
    clock.advance(days=10)
    world.sweep()
    world.refund(amount_minor=300)
    assert (world.order().kept_minor, world.owed()) == (0, [])
    world.do(actions.reopen, "A1", "the buyer called", day(12))
    assert [(one["paid"], one["deadline"]) for one in document(world)["instalments"]] == [(False, rfc3339(day(12)))] * 2


def test_a_late_balance_is_owed_back_without_the_kept_deposit(world, place, clock):
    place(policy="strict")
    world.pay(amount_minor=300)
    clock.advance(days=11)
    world.sweep()
    world.pay(amount_minor=700, at=clock.now)
    assert (world.state(), world.order().kept_minor, world.owed()) == ("closed", 300, [("refund_due", 700)])


def test_a_buyer_who_paid_the_balance_in_time_loses_no_deposit_even_if_the_order_stays_closed(world, place, clock, day):
    place(policy="strict")
    world.pay(amount_minor=300)
    clock.advance(days=10)
    world.sweep()
    clock.advance(days=8)  # past the limit for reopening
    world.pay(amount_minor=700, at=day(9))
    assert (world.state(), world.order().kept_minor, world.owed()) == ("closed", 0, [("refund_due", 1000)])


@pytest.mark.parametrize("shop_listens", [False, True])
def test_a_deposit_that_was_paid_in_time_and_reported_late_reopens_the_order_for_its_balance(
    make_world, receiver, clock, day, shop_listens
):
    world = make_world(policies=POLICIES, **(receiver.settings if shop_listens else {}))
    world.place(policy="strict", instalments=[NewInstalment(300, day(1)), NewInstalment(700, day(10))])
    clock.advance(days=2)
    world.sweep()
    world.pay(amount_minor=300, at=day(0.5))
    world.sweep()
    assert (world.state(), world.order().deadline, world.owed()) == ("pending", day(10), [])
    assert world.events()[-2:] == ["order.reopened", "order.instalment_paid"]


def test_a_deposit_that_comes_after_the_balance_was_due_is_owed_back(world, place, clock):
    place(policy="presale")
    clock.advance(days=9)
    world.sweep()
    clock.advance(days=2)
    world.pay(amount_minor=300)
    assert (world.state(), world.owed()) == ("closed", [("refund_due", 300)])


def test_an_extension_moves_the_instalment_that_is_due_and_no_later_one_falls_due_before_it(world, place, day):
    place(amounts=(300, 300, 400))
    world.do(actions.extend, "A1", day(15))
    assert [one["deadline"] for one in document(world)["instalments"]] == [rfc3339(day(n)) for n in (15, 15, 20)]
    world.pay(amount_minor=300)
    assert world.order().deadline == day(15)


def test_a_hold_outlasts_an_instalment(world, place, day):
    place()
    world.do(actions.hold)
    world.pay(amount_minor=300)
    assert (world.order().wait, world.order().deadline, world.order().due_at) == ("held", day(10), None)


@pytest.mark.parametrize(("amount_minor", "amounts"), [(1200, [300, 900]), (500, [300, 200]), (250, [250])])
def test_a_new_amount_falls_on_the_last_instalments(world, place, amount_minor, amounts):
    place()
    world.do(actions.amend, "A1", amount_minor)
    assert [one["amount_minor"] for one in document(world)["instalments"]] == amounts


def test_reminders_start_again_for_each_instalment(make_world, clock, day):
    world = make_world(policies={"default": {"remind_before": ["1h"]}})
    world.place(instalments=[NewInstalment(300, day(1)), NewInstalment(700, day(10))])
    world.pay(amount_minor=300)
    assert world.order().remind_at == day(10) - timedelta(hours=1)


@pytest.mark.parametrize(
    ("instalments", "more", "field", "words"),
    [
        ([(300, 1), (600, 10)], {}, "instalments", "add up to 900, but the order's amount is 1000"),
        ([(300, 10), (700, 1)], {}, "instalments", "instalment 2 must be later"),
        ([(300, 1), (700, 1)], {}, "instalments", "instalment 2 must be later"),
        ([(0, 1), (1000, 10)], {}, "instalments[0].amount_minor", "1"),
        ([(300, 1), (700, 10)], {"timeout_seconds": 60}, "instalments", "leave out timeout_seconds"),
        ([], {}, "instalments", "at least 1"),
    ],
)
@pytest.mark.parametrize("database", ["sqlite"])
def test_wrong_instalments_are_refused_by_name(world, day, instalments, more, field, words):
    listed = [{"amount_minor": minor, "deadline": rfc3339(day(days))} for minor, days in instalments]
    order = {"order_no": "A1", "amount_minor": 1000, "currency": "CNY", "instalments": listed} | more
    response = world.api.post("/api/v1/orders", json=order)
    assert (response.status_code, response.json["error"]["field"]) == (422, field)
    assert words in response.json["error"]["message"]


def test_a_repeated_creation_must_have_the_same_instalments(world, day):
    def create(deposit_minor):
        amounts = {1: deposit_minor, 10: 1000 - deposit_minor}
        listed = [{"amount_minor": minor, "deadline": rfc3339(day(days))} for days, minor in amounts.items()]
        order = {"order_no": "A1", "amount_minor": 1000, "currency": "CNY", "instalments": listed}
        return world.api.post("/api/v1/orders", json=order).status_code

    assert [create(300), create(300), create(400)] == [201, 200, 409]


def test_deposits_on_a_statement_are_no_findings_and_no_wrong_unit_even_when_they_are_kept(world, place, clock):
    numbers = [f"A{n}" for n in range(25)]
    for order_no in numbers:
        place(order_no, (100, 900), policy="presale")
    run = world.reconcile(*(paid(order_no, 100, at=clock.now) for order_no in numbers))
    assert (run.status, world.found(run), world.events("A7")) == ("done", {}, ["order.instalment_paid"])
    clock.advance(days=10)
    assert world.sweep().closed == 25
    assert (world.found(world.reconcile()), world.owed()) == ({}, [])


def test_a_short_deposit_is_a_finding_for_what_the_deposit_lacks(world, place, clock):
    place()
    run = world.reconcile(paid("A1", 250, at=clock.now))
    assert (world.found(run), world.owed()) == ({"A1": ("amount_mismatch", "case")}, [("amount_mismatch", 50)])
    world.pay(amount_minor=50)
    assert world.owed() == []


def test_a_bank_transfer_that_names_the_order_pays_its_deposit_and_then_its_balance(world, place):
    place("ORD-1001")
    assert world.found(give(world, transfer("Anzahlung ORD-1001", "3.00", day=2))) == {}
    assert world.events("ORD-1001") == ["order.instalment_paid"]
    give(world, transfer("Rest ORD-1001", "7.00", day=1))
    assert (world.state("ORD-1001"), world.owed()) == ("paid", [])


def test_a_deposit_that_is_taken_back_holds_the_order_until_it_comes_again(world, place, clock, day):
    place()
    run = world.reconcile(paid("A1", 300, at=clock.now))
    world.withdraw(run)
    assert (world.order().wait, world.owed()) == ("held", [("taken_back", 300)])
    world.pay(amount_minor=300)
    assert (world.order().wait, world.order().deadline, world.owed()) == (None, day(10), [])
    assert world.events() == ["order.instalment_paid"]

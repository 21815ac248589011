from datetime import timedelta

import pytest

from closeout.orders import actions
from closeout.orders.pauses import EVERYTHING, pause, resume
from tests.support.books import FINANCE, Books, paid

POLICIES = {"cash": {"pay_on_delivery": True, "collection": "5d", "receipt": "2d"}}


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def database(request):
    return request.param


@pytest.fixture
def world(make_world, tmp_path):
    return Books(make_world(policies=POLICIES), tmp_path)


@pytest.fixture
def shipped(world):
    world.place(policy="cash")
    world.do(actions.ship)


def sweep_after(world, clock, **span):
    clock.advance(**span)
    world.sweep()


@pytest.mark.parametrize(
    ("terms", "status"),
    [
        ({}, 409),
        ({"pay_on_delivery": True}, 200),
        ({"policy": "cash"}, 200),
        ({"policy": "cash", "pay_on_delivery": False}, 409),
    ],
)
def test_an_unpaid_order_ships_if_it_or_else_its_policy_says_so(world, terms, status):
    world.api.post("/api/v1/orders", json={"order_no": "A1", "amount_minor": 1000, "currency": "CNY"} | terms)
    assert [world.post("A1", "ship").status_code for _ in range(2)] == [status, status]


def test_an_order_that_is_neither_shipped_nor_paid_closes_at_its_deadline(world, clock):
    world.place(policy="cash")
    sweep_after(world, clock, seconds=900)
    assert world.order().close_reason == "unpaid"


def test_money_that_misses_its_limit_is_one_case_and_a_payment_ends_it(world, clock, shipped):
    sweep_after(world, clock, days=5, milliseconds=-1)
    assert (world.state(), world.owed()) == ("shipped", [])
    sweep_after(world, clock, milliseconds=1)
    sweep_after(world, clock, days=30)
    assert (world.state(), world.owed()) == ("shipped", [("uncollected", 1000)])
    assert [row.action for row in world.audit("A1")].count("order.uncollected") == 1
    world.pay(amount_minor=600)
    assert world.owed() == [("uncollected", 400)]
    world.pay(amount_minor=400)
    assert (world.state(), world.owed(), world.events()) == ("shipped", [], ["order.paid"])


def test_the_time_to_confirm_receipt_starts_with_the_payment(world, clock, shipped):
    sweep_after(world, clock, days=3)
    world.pay()
    order = world.order()
    assert (order.state, order.deadline, order.alarm_at) == ("shipped", clock.now + timedelta(days=2), None)
    sweep_after(world, clock, days=2)
    assert (world.state(), world.owed()) == ("completed", [])


def test_the_money_of_an_order_whose_receipt_is_confirmed_is_still_awaited(world, clock, shipped):
    world.do(actions.confirm)
    sweep_after(world, clock, days=5)
    assert world.owed() == [("uncollected", 1000)]
    world.pay()
    assert (world.state(), world.owed(), world.events()) == ("completed", [], ["order.completed", "order.paid"])


def test_an_extension_moves_the_limit_and_ends_its_case(world, clock, shipped):
    sweep_after(world, clock, days=5)
    assert world.post("A1", "extend", timeout_seconds=3600).status_code == 200
    assert world.owed() == []
    sweep_after(world, clock, hours=1)
    assert world.owed() == [("uncollected", 1000)]


def test_the_limit_waits_for_a_pause(world, clock, shipped):
    with world.store.write(FINANCE) as tx:
        pause(tx, EVERYTHING, "person")
    sweep_after(world, clock, days=6)
    assert world.owed() == []
    with world.store.write(FINANCE) as tx:
        resume(tx, EVERYTHING)
    sweep_after(world, clock, minutes=1)
    assert world.owed() == [("uncollected", 1000)]


def test_a_refused_parcel_is_cancelled_with_nothing_owed_but_a_paid_one_cannot_be(world, clock, shipped):
    world.do(actions.cancel)
    sweep_after(world, clock, days=6)
    assert (world.order().close_reason, world.owed()) == ("cancelled", [])
    world.place("A2", policy="cash")
    world.do(actions.ship, "A2")
    world.pay("A2")
    assert world.post("A2", "cancel").status_code == 409


def test_a_shortfall_that_is_written_off_counts_as_collected(world, shipped):
    world.pay(amount_minor=950)
    world.do(actions.write_off, "A1", "the carrier's fee")
    assert (world.order().collect_by, world.events()) == (None, ["order.paid"])


def test_a_shipped_unpaid_order_is_no_finding_and_neither_is_the_line_that_pays_it(world, clock, shipped):
    world.place("A2")
    world.pay("A2", id="P-A2", at=clock.now)
    line = paid("A2", at=clock.now)
    sweep_after(world, clock, days=3)
    assert world.found(world.reconcile(line)) == {}
    assert world.found(world.reconcile(line, paid("A1", at=clock.now))) == {}
    assert (world.state(), world.order().paid_at, world.events()) == ("shipped", clock.now, ["order.paid"])

"""Real parallel connections, let go at the same moment."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from closeout.errors import Conflict
from closeout.movements import Kind, Movement, Route
from closeout.orders import actions
from closeout.orders.events import read_feed
from closeout.orders.intake import report_all
from closeout.orders.model import order_to_change
from closeout.store import Actor
from tests.support.world import SHOP

ROUNDS = [f"A{n}" for n in range(15)]


def at_once(*calls):
    start = threading.Barrier(len(calls))

    def run(call):
        start.wait()
        try:
            return call()
        except Conflict as refusal:
            return refusal

    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(run, calls))


def test_a_payment_racing_two_closes_always_ends_paid(world, clock):
    for order_no in ROUNDS:
        world.place(order_no, seconds=1)
        clock.advance(seconds=1)
        at_once(lambda no=order_no: world.pay(no), world.sweep, world.sweep)
        assert world.events(order_no) in (["order.paid"], ["order.closed", "order.reopened"])
    assert world.owed() == []


def test_a_plain_payment_racing_a_close_its_repeat_and_its_notification_counts_once(world, clock):
    def report(order_no):
        with world.store.write(SHOP) as tx:
            report_all(tx, [Movement(Kind.PAYMENT, (f"shop-{order_no}",), 1000, "CNY", order_no)])

    for order_no in ROUNDS[:8]:
        world.place(order_no, seconds=1)
        clock.advance(seconds=1)
        reports = [lambda no=order_no: report(no)] * 2
        at_once(*reports, lambda no=order_no: world.pay(no, id=f"pi_{no}", route=Route.NOTIFICATION), world.sweep)
        assert world.order(order_no).paid_minor == 1000
        assert world.events(order_no) in (["order.paid"], ["order.closed", "order.reopened"])
    assert world.owed() == []


def test_a_payment_racing_its_orders_creation_is_never_left_unclaimed(world):
    for order_no in ROUNDS:
        at_once(
            lambda no=order_no: world.place(no),
            lambda no=order_no: world.place(no),
            lambda no=order_no: world.pay(no, id=f"shop-{no}"),
            lambda no=order_no: world.pay(no, id=f"pi_{no}", route=Route.NOTIFICATION),
        )
        assert (world.order(order_no).paid_minor, world.events(order_no)) == (1000, ["order.paid"])
    assert world.owed() == []


def test_of_two_operators_who_saw_the_same_version_one_is_told_it_changed(world):
    def act(action, order_no):
        with world.store.write(Actor.person("ops")) as tx:
            action(tx, order_to_change(tx, order_no, version=1), "why")

    for order_no in ROUNDS:
        world.place(order_no)
        results = at_once(lambda no=order_no: act(actions.hold, no), lambda no=order_no: act(actions.force_close, no))
        assert [result.code for result in results if result] == ["stale_version"]


@pytest.mark.parametrize("database", ["postgresql"])
def test_the_feed_does_not_pass_an_event_that_commits_late(world):
    for order_no in ("slow", "quick"):
        world.place(order_no)
    with world.store.write(Actor.token("shop")) as slow:
        actions.cancel(slow, order_to_change(slow, "slow"))
        world.do(actions.cancel, "quick")
        with world.store.read() as tx:
            early, cursor = read_feed(tx, after=0, limit=10)
    with world.store.read() as tx:
        later, _ = read_feed(tx, after=cursor, limit=10)
    assert [event["data"]["order_no"] for event in early + later] == ["slow", "quick"]


def test_calls_that_share_a_commit_each_get_their_own_answer(world):
    world.place("taken", 1)
    api = world.api

    def create(order_no):
        return lambda: api.post("/api/v1/orders", json={"order_no": order_no, "amount_minor": 5, "currency": "CNY"})

    answers = at_once(*map(create, [*ROUNDS, *ROUNDS, "taken"]))
    assert sorted(answer.status_code for answer in answers) == [200] * 15 + [201] * 15 + [409]
    assert [answer.json.get("order_no") for answer in answers] == [*ROUNDS, *ROUNDS, None]

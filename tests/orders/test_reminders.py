from datetime import timedelta

import pytest

from closeout.errors import Invalid
from closeout.orders import actions
from closeout.orders.instalments import NewInstalment
from closeout.orders.pauses import EVERYTHING, pause, resume
from closeout.settings import settings_from
from closeout.store import Actor
from closeout.timers.arming import ALARM_KEYS

OPS = Actor.person("ops")
POLICIES = {"default": {"remind_before": ["2m", "10m"], "grace": "30s"}, "plain": {}}


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def world(make_world):
    world = make_world(policies=POLICIES)
    world.place(seconds=1800)
    return world


@pytest.fixture
def after(world, clock):
    """Moves the clock, sweeps, and returns which reminders the order has had, in minutes before its deadline."""

    def move(order_no="A1", **span):
        clock.advance(**span)
        world.sweep()
        sent = [event for event in world.event_documents(order_no) if event["type"] == "order.reminder"]
        return [event["data"]["remind_before_seconds"] / 60 for event in sent]

    return move


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_each_reminder_goes_out_once_at_its_time_and_changes_nothing(world, after):
    assert after(minutes=20, milliseconds=-1) == []
    assert after(milliseconds=1) == [10]
    assert after(minutes=7) == [10]
    assert after(minutes=1) == [10, 2]
    assert (world.state(), world.order().version, world.order().alarm_at) == ("pending", 1, None)
    assert after(minutes=3) == [10, 2]
    assert [row.action for row in world.audit()] == ["order.created", *["reminder.fired"] * 2, "order.closed"]


def test_after_an_outage_only_the_latest_goes_out(world, after):
    assert after(minutes=29) == [2]
    assert world.audit()[-1].detail["skipped"] == 1


@pytest.mark.parametrize(("seconds", "events"), [(0, []), (29, []), (30, ["order.closed"])])
def test_none_goes_out_once_the_deadline_has_passed_even_within_the_grace(world, after, seconds, events):
    after(minutes=30, seconds=seconds)
    assert (world.events(), world.order().alarm_at) == (events, None)


@pytest.mark.parametrize("end", [lambda world: world.pay(), lambda world: world.do(actions.cancel)])
def test_an_order_that_is_paid_or_cancelled_is_not_reminded(world, after, clock, end):
    clock.advance(minutes=21)  # its reminder is due, and no backend has fired yet
    end(world)
    assert world.order().alarm_at is None
    assert after(minutes=8) == []


def test_an_order_that_is_partly_paid_is_reminded(world, after):
    world.pay(amount_minor=400)
    assert after(minutes=20) == [10]


def test_a_buyer_who_pays_on_delivery_is_not_reminded(world, after):
    world.place("COD", seconds=1800, pay_on_delivery=True)
    assert after("COD", minutes=20) == []


def test_a_buyer_who_pays_the_balance_on_delivery_is_reminded_of_the_deposit_alone(world, after, clock):
    due = [NewInstalment(minor, clock.now + timedelta(minutes=n)) for minor, n in ((300, 30), (700, 60))]
    world.place("COD", amount_minor=1000, pay_on_delivery=True, instalments=due)
    assert after("COD", minutes=20) == [10]
    world.pay("COD", amount_minor=300)
    assert after("COD", minutes=30) == [10]


def test_reminders_follow_an_extension(world, after, clock):
    assert after(minutes=28) == [2]
    world.do(actions.extend, "A1", clock.now + timedelta(minutes=15))
    assert after(minutes=4) == [2]
    assert after(minutes=1) == [2, 10]
    assert after(minutes=8) == [2, 10, 2]


def test_a_reminder_whose_time_is_past_when_the_deadline_is_set_is_skipped(world, after, clock):
    world.place("short", seconds=300)
    world.do(actions.extend, "A1", clock.now + timedelta(minutes=5))
    assert after("short", minutes=1) == after() == []
    assert after("short", minutes=2) == after() == [2]


def test_a_held_order_is_reminded_only_after_its_release(world, after):
    world.do(actions.hold)
    assert after(minutes=25) == []
    world.do(actions.release)
    assert after(minutes=1) == []
    assert after(minutes=2) == [2]


def test_a_reopened_order_is_reminded_of_its_new_deadline(world, after, clock):
    assert after(hours=1) == []
    world.do(actions.reopen, "A1", "the buyer called", clock.now + timedelta(minutes=20), actor=OPS)
    assert after(minutes=10) == [10]


def test_a_pause_keeps_reminders_back_and_the_latest_goes_out_afterwards(world, after):
    with world.store.write(OPS) as tx:
        pause(tx, EVERYTHING, "person")
    assert after(minutes=21) == after(minutes=8) == []
    with world.store.write(OPS) as tx:
        resume(tx, EVERYTHING)
    assert after(seconds=1) == [2]


def test_a_later_change_to_the_policy_does_not_affect_an_order(world, make_world, clock):
    clock.advance(minutes=20)
    make_world().sweep()
    assert world.events() == ["order.reminder"]


def test_an_order_with_no_alarms_costs_no_statement_for_them(world, clock):
    statements = []
    with world.store.read() as tx:
        tx.conn.connection.driver_connection.set_trace_callback(statements.append)
    world.place("paid", policy="plain")
    world.pay("paid")
    world.place("cancelled", policy="plain")
    world.do(actions.cancel, "cancelled")
    assert any("INSERT INTO events" in sql for sql in statements)
    assert not [sql for sql in statements if "alarm_at=" in sql or f"+ {ALARM_KEYS}" in sql]
    world.pay("A1")
    assert [sql for sql in statements if "alarm_at=" in sql]


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ({"remind_before": ["0"]}, "remind_before.*whole seconds"),
        ({"remind_before": [600]}, "remind_before.*unit"),
        ({"remind_before": [f"{n}m" for n in range(1, 12)]}, "remind_before.*at most 10"),
        ({"timers": {"review": {"on": "delivered", "after": "7d"}}}, r"timers\.review\.on"),
        ({"timers": {"review": {"on": "paid"}}}, r"timers\.review\.after"),
        ({"timers": {"a/b": {"on": "paid", "after": "7d"}}}, "no slash"),
    ],
)
def test_a_wrong_policy_is_refused_with_its_key(tmp_path, policy, cause):
    with pytest.raises(Invalid, match=cause):
        settings_from({"policies": {"flash": policy}}, tmp_path)


def test_closing_orders_that_have_no_alarms_does_not_load_them_to_look_for_any(make_world, clock, monkeypatch):
    world, followed = make_world(), []
    monkeypatch.setattr("closeout.orders.transition.follow_change", lambda tx, ids, *_, **__: followed.extend(ids))
    world.place("plain")
    world.place("timed")
    world.set_timer("review", 5000, "timed")
    clock.advance(seconds=901)
    world.sweep()
    assert (world.state("plain"), followed) == ("closed", [world.order("timed").id])

"""Delivering reminders and timers to a shop that is down, refuses them, or is kept waiting by a restore."""

from datetime import timedelta

import pytest

from closeout.operations.backups import mark_restored
from closeout.orders import actions
from closeout.orders.alarms import remove_timer
from closeout.orders.pauses import EVERYTHING
from closeout.shop.delivery.held_events import every_held_event, resume
from closeout.store import Actor

OPS = Actor.person("ops")
WIN_BACK = {"win_back": {"on": "closed", "after": "1h"}}


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def world(make_world, receiver):
    world = make_world(**receiver.settings, policies={"default": {"remind_before": ["10m", "2m"], "timers": WIN_BACK}})
    world.place(seconds=900)
    return world


@pytest.fixture
def heard(world, receiver, clock):
    """Moves the clock, sweeps, and returns the types of the events that the shop was sent in that sweep."""

    def move(answer=200, **span):
        receiver.received.clear()
        receiver.answer = answer if callable(answer) else lambda event: answer
        clock.advance(**span)
        world.sweep()
        return receiver.types()

    return move


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_shop_that_was_down_gets_only_the_latest_reminder(world, heard, receiver):
    assert heard(503, minutes=5) == ["order.reminder"]
    assert heard(minutes=8) == ["order.reminder"]
    assert receiver.received[0]["data"]["remind_before_seconds"] == 120
    assert [row.action for row in world.audit()].count("reminder.dropped") == 1
    assert world.events() == ["order.reminder"] * 2


def test_a_shop_that_comes_back_after_the_close_gets_no_reminder(heard):
    heard(503, minutes=5)
    assert heard(minutes=10) == ["order.closed"]


def test_a_failing_reminder_does_not_hold_up_the_payment(world, heard):
    heard(500, minutes=5)
    world.pay()
    assert heard() == ["order.paid"]


def test_a_reminder_of_a_deadline_that_has_moved_is_not_delivered(world, heard, clock):
    heard(503, minutes=5)
    world.do(actions.extend, "A1", clock.now + timedelta(hours=1))
    assert heard(minutes=1) == []


def test_a_timers_event_is_retried_until_the_shop_takes_it(world, heard):
    world.set_timer("t", 60)
    assert heard(503, minutes=1) == ["order.timer"]
    assert heard(minutes=14) == ["order.timer", "order.closed"]


def test_refusing_a_reminder_or_a_timer_changes_nothing(world, heard):
    world.set_timer("t", 300)
    assert heard(409, minutes=5) == ["order.reminder", "order.timer"]
    assert (world.order().wait, world.open_cases()) == (None, [])
    assert heard(minutes=10) == ["order.closed"]


def test_undoing_a_close_keeps_a_fired_timers_event_and_removes_the_timer_that_the_close_started(world, heard):
    world.set_timer("t", 900)
    sent = heard(lambda event: 409 if event["type"] == "order.closed" else 200, minutes=15)
    assert (sent, world.state()) == (["order.closed", "order.timer"], "pending")
    assert [timer["name"] for timer in world.order().timers] == ["t"]


def test_after_a_restore_only_the_reminders_and_timers_that_still_hold_go_out(world, heard, receiver):
    for name, seconds in (("first", 10), ("second", 20), ("removed", 30), ("not yet", 330), ("replayed away", 330)):
        world.set_timer(name, seconds)
    heard(503, minutes=5)
    with world.store.write(OPS) as tx:
        mark_restored(tx)
    assert heard(minutes=1) == []
    world.pay()
    for name in ("removed", "replayed away"):
        world.do(remove_timer, "A1", name)
    stale = [one.stale for one in every_held_event(world.store)]
    assert stale == ["event_not_awaited", None, None, "event_timer_changed", None]
    resume(world.store, OPS, EVERYTHING)
    heard(seconds=1)
    assert [event["data"].get("timer") for event in receiver.received] == ["first", "second", None, "not yet"]

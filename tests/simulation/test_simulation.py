"""`make simulate` runs many more seeds. SEEDS=17 repeats one, and SEEDS=100-200 a range."""

import functools
import inspect
import os
import random
import textwrap

import pytest
from sqlalchemy import select

from closeout.operations.backups import mark_restored
from closeout.orders.actions import repeat_close
from closeout.orders.alarms import Alarms
from closeout.orders.ledger import matching
from closeout.orders.pauses import EVERYTHING
from closeout.shop.delivery import held_events
from closeout.shop.delivery.queue import load_deliveries
from closeout.store.tables.orders import deliveries
from closeout.timeouts import closing, ringing
from tests.support.invariants import Invariants
from tests.support.simulation import OPS, Simulation

FIRST, _, LAST = os.environ.get("SEEDS", "1-3").partition("-")
STEPS = int(os.environ.get("STEPS", "300"))


def simulate(make_world, clock, seed, steps=STEPS):
    random.seed(seed)  # the jitter of retries
    simulation = Simulation(make_world, clock, seed)
    invariants, step = Invariants(simulation), 0
    try:
        while (step := step + 1) <= steps:
            simulation.step()
            invariants.check()
        simulation.come_to_rest()
        invariants.check_at_rest()
    except Exception as failure:
        failure.add_note(f"At step {step} of seed {seed}. Repeat it with: make simulate SEEDS={seed} STEPS={steps}")
        raise
    return simulation


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_the_invariants_hold_whatever_happens(make_world, clock, request, seed):
    if seed % 2:
        request.getfixturevalue("two_shards")
    actions = {row.action for row in simulate(make_world, clock, seed).world.audit()}
    assert {"order.closed", "order.paid", "case.opened", "timer.fired"} <= actions


@pytest.mark.parametrize("database", ["sqlite"])
@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_after_a_restore_the_shop_hears_only_what_holds_and_its_stock_adds_up(make_world, clock, seed):
    random.seed(seed)
    simulation = Simulation(make_world, clock, seed)
    world, invariants = simulation.world, Invariants(simulation)
    simulation.pause_or_resume = lambda: None
    for step in range(STEPS // 2):
        if step == STEPS // 6:
            with world.store.write(OPS) as tx:
                mark_restored(tx)
            heard = set(simulation.shop.answered)
        simulation.step()
        invariants.check()
    assert set(simulation.shop.answered) == heard
    held_events.resume(world.store, OPS, EVERYTHING)
    with world.store.read() as tx:
        queued = load_deliveries(tx, tx.conn.scalars(select(deliveries.c.event_id)).all())
    assert queued
    for event in (parcel.document for parcel in queued):
        order = world.order(event["data"]["order_no"])
        assert event["type"] != "order.paid" or order.state == "paid" or event["data"]["state"] != "paid"
        assert event["type"] != "order.closed" or order.state == "closed"
        if event["type"] == "order.refund_due":
            assert ("refund_due", event["data"]["refund_due_minor"]) in world.owed(order.order_no)
    simulation.come_to_rest()
    invariants.check_at_rest()


# Each guard as (function, the text that guards, what is left without it).
GUARDS = {
    "ended early": [
        (closing._lock_due, "now=tx.now_ms", "now=2**60"),
        (closing._ending.__wrapped__, "_HAS_RUN_OUT", "DEADLINE > 0"),
    ],
    "during an outage": [(closing.time_out_in, "reports_may_be_missing(tx)", "False")],
    "unaccounted for": [(closing._close_or_complete, "!= plain", "is None")],
    "stock of .* is wrong": [(repeat_close, "event=EventType.CLOSED", "event=None")],
    "a timer of .* fired early": [
        (ringing._lock_due, "now=tx.now_ms", "now=2**60"),
        (Alarms._due_timers, " and timer.deadline_ms <= self._tx.now_ms", ""),
    ],
    "counted twice": [(matching._are_two_routes_reports, "ours.isdisjoint(theirs)", "False")],
}


@pytest.mark.parametrize("database", ["sqlite"])
@pytest.mark.parametrize("symptom", GUARDS)
def test_the_simulation_notices_when_a_guard_is_taken_out(make_world, clock, monkeypatch, symptom):
    monkeypatch.setattr(closing, "_ending", functools.cache(closing._ending.__wrapped__))  # with nothing kept yet
    for function, guard, without in GUARDS[symptom]:
        source = textwrap.dedent(inspect.getsource(function)).removeprefix("@cache\n")
        scope = dict(function.__globals__)
        assert guard in source
        exec(source.replace(guard, without), scope)
        monkeypatch.setattr(function, "__code__", scope[function.__name__].__code__)
    with pytest.raises(AssertionError, match=symptom):
        # Any seed will do in the end; these are quick.
        simulate(make_world, clock, seed=11 if "stock" in symptom else 3, steps=3000)

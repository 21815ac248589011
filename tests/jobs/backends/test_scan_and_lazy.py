from datetime import timedelta

import pytest

from closeout.clock import to_ms
from closeout.orders.creation import NewOrder, create_orders
from closeout.orders.pauses import pauses_in_force, resume
from closeout.timeouts import clock_jumps, sweep
from closeout.timeouts.clock_jumps import ClockWatch
from closeout.timeouts.firing import Firing
from closeout.timeouts.sweep import Scan, due_timers
from closeout.timers.arming import ALARM_KEYS, Timer
from closeout.timers.backends import LagCounter, backend_statuses
from tests.support.world import SHOP


def statuses(world, tally=None):
    if tally:
        tally.flush(world.store)
    with world.store.read() as tx:
        return {status.name: status for status in backend_statuses(tx)}


def test_scan_leaves_an_order_to_the_others_for_three_seconds_and_then_rescues_it(make_world, clock):
    world, tally = make_world(backends="heap"), LagCounter()
    world.place(seconds=10)
    scan = Scan(world.store, tally)
    clock.advance(seconds=12.9)
    scan.step()
    assert world.state() == "pending"
    clock.advance(seconds=0.1)
    scan.step()
    assert world.order().closed_by == "scan"
    found = statuses(world, tally)
    assert (found["scan"].rescued, found["heap"].rescued, found["scan"].lag.worst_ms) == (1, 1, 3000)


@pytest.mark.parametrize("backends", ["scan", "lazy", "rq,zset"])
def test_scan_does_not_wait_when_it_is_alone(make_world, clock, monkeypatch, backends):
    monkeypatch.setenv("PATH", "")  # and so no Redis
    world, tally = make_world(backends=backends), LagCounter()
    world.place(seconds=10)
    clock.advance(seconds=10)
    Scan(world.store, tally).step()
    assert world.state() == "closed"
    found = statuses(world, tally)
    assert found["scan"].rescued == 0
    assert not any(status.is_red for status in found.values())


def test_scan_keeps_out_of_a_burst_while_a_backend_is_working_it_off_and_steps_in_when_that_stops(make_world, clock):
    world, tally = make_world(backends="heap"), LagCounter()
    with world.store.write(SHOP) as tx:
        create_orders(tx, [NewOrder(f"B{n}", 1, "CNY", timedelta(seconds=1)) for n in range(2100)])
    clock.advance(seconds=5)
    scan = Scan(world.store, tally)
    scan.step()
    with world.store.read() as tx:
        first_batch = due_timers(tx, tx.now_ms)
    Firing(world.store, "heap", tally).fire(first_batch)
    scan.step()
    assert statuses(world, tally)["scan"].won == 0
    for _ in range(3):
        scan.step()
    assert statuses(world, tally)["scan"].rescued == 1100


def test_a_single_sweep_records_its_lag(make_world, clock):
    world = make_world(backends="scan")
    world.place(seconds=10)
    clock.advance(seconds=14)
    world.sweep()
    scan = statuses(world)["scan"]
    assert (scan.won, scan.lag.p50_ms, scan.healthy) == (1, 4000, False)


def test_lazy_closes_an_overdue_order_when_the_api_reads_it_and_not_when_it_lists_it(make_world, clock):
    world = make_world(backends="lazy")
    world.place(seconds=10)
    clock.advance(seconds=9.999)
    assert world.api.get("/api/v1/orders/A1").json["state"] == "pending"
    clock.advance(seconds=1)
    assert world.api.get("/api/v1/orders").json["orders"][0]["state"] == "pending"
    assert world.api.get("/api/v1/orders/A1").json["closed_by"] == "lazy"
    assert (statuses(world)["lazy"].won, statuses(world)["lazy"].lag.worst_ms) == (1, 999)


def test_a_read_closes_nothing_unless_lazy_is_on(world, clock):
    world.place(seconds=10)
    clock.advance(seconds=60)
    assert world.api.get("/api/v1/orders/A1").json["state"] == "pending"


@pytest.mark.parametrize("hours", [2, -2])
def test_a_jump_of_the_clock_pauses_closing(world, clock, hours):
    watch = ClockWatch(world.store)
    watch.check()
    clock.advance(hours=hours)
    watch.check()
    with world.store.read() as tx:
        (pause,) = pauses_in_force(tx)
    assert (pause.scope, pause.reason) == ("all", "clock_jump")
    assert pause.params["seconds"] == pytest.approx(hours * 3600, abs=60)


def test_a_timer_that_a_jump_has_made_due_closes_nothing(world, clock):
    order, watch = world.order(world.place(seconds=900)), ClockWatch(world.store)
    watch.check()
    clock.advance(hours=1)
    Firing(world.store, "heap", LagCounter(), watch).fire([Timer(order.id, to_ms(order.due_at))])
    assert (world.state(), world.order().wait) == ("pending", "paused")


def test_an_order_that_arrived_overdue_does_not_wait_out_a_clock_that_is_set_back(world, clock):
    world.place("overdue", seconds=-7200)
    later, watch = world.order(world.place("later", seconds=60)), ClockWatch(world.store)
    watch.check()
    clock.advance(hours=-1)
    watch.check()
    assert world.order("overdue").due_at == clock.now
    assert world.order("later") == later


def test_a_frozen_process_and_a_slow_database_are_no_jump(world, clock, monkeypatch):
    steady_ms = iter([0, 1, 3_600_000, 3_600_001, 3_600_002, 7_200_000, 7_200_001, 7_200_002])
    monkeypatch.setattr(clock_jumps, "steady_ms", lambda: next(steady_ms))
    watch = ClockWatch(world.store)
    for minutes in (0, 60, 30, 30):  # the third reading is made in the middle of a call that takes an hour
        clock.advance(minutes=minutes)
        watch.check()
    with world.store.read() as tx:
        assert pauses_in_force(tx) == []


def test_scan_rescues_an_alarm_and_counts_its_lag(make_world, clock):
    world, tally = make_world(backends="heap"), LagCounter()
    world.set_timer("t", 10, world.place())
    clock.advance(seconds=13)
    Scan(world.store, tally).step()
    found = statuses(world, tally)
    assert (world.fired_timers(), found["heap"].rescued, found["scan"].lag.worst_ms) == (["t"], 1, 3000)


def test_lazy_fires_the_timer_of_an_order_that_is_read(make_world, clock):
    world = make_world(backends="lazy")
    world.set_timer("t", 10, world.place())
    clock.advance(seconds=10)
    assert world.api.get("/api/v1/orders/A1").json["timers"][0]["status"] == "fired"


def test_a_named_timer_that_a_jump_has_made_due_waits_for_its_real_time(world, clock):
    world.set_timer("t", 60, world.place(seconds=7200))
    order, watch = world.order(), ClockWatch(world.store)
    watch.check()
    clock.advance(hours=1)
    Firing(world.store, "heap", LagCounter(), watch).fire([Timer(ALARM_KEYS + order.id, to_ms(order.alarm_at))])
    clock.advance(hours=-1)
    with world.store.write(SHOP) as tx:
        resume(tx, "all")
    clock.advance(seconds=1)
    world.sweep()
    assert (world.fired_timers(), world.order().alarm_at) == ([], order.alarm_at)


def test_timeouts_and_alarms_that_are_due_together_are_each_found_once(world, clock, monkeypatch):
    monkeypatch.setattr(sweep, "BATCH", 2)
    for order_no, seconds in (("A", 5), ("B", 5), ("C", 4)):
        world.set_timer("t", 5, world.place(order_no, seconds=seconds))
    found = []
    with world.store.read() as tx:
        while batch := due_timers(tx, tx.now_ms + 5000, after=found[-1] if found else None):
            found += batch
    assert [timer.key for timer in found] == [3, 1, 2, ALARM_KEYS + 1, ALARM_KEYS + 2, ALARM_KEYS + 3]

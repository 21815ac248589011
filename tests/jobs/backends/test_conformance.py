"""The sentences that every timer backend is held to, each on its real server."""

import time
from contextlib import suppress
from datetime import datetime, timedelta

import pytest

from closeout.clock import to_ms
from closeout.errors import Unavailable
from closeout.orders.actions import extend, ship
from closeout.orders.alarms import remove_timer
from closeout.orders.creation import NewOrder, create_orders
from closeout.orders.instalments import NewInstalment
from closeout.timeouts import firing
from closeout.timeouts.sweep import Scan
from closeout.timers.arming import Timer
from closeout.timers.backends import recent_losses
from tests.support.rig import Killed, every_backend
from tests.support.servers import free_port
from tests.support.world import SHOP

SOON = 0.1
OWN_CLOCK = ("keyspace", "rabbitmq", "rocketmq", "rocketmq4")


def timer_of(order):
    return Timer(order.id, to_ms(order.due_at))


def extend_to(world, seconds, order_no="A1"):
    world.do(extend, order_no, world.store.now() + timedelta(seconds=seconds))
    return world.order(order_no)


@every_backend()
def test_it_fires_and_not_before_the_deadline(rig, name):
    placed = rig.world.order(rig.world.place(seconds=0.3))
    closed = rig.run_until_closed()
    assert closed.closed_by == name
    assert closed.closed_at >= placed.deadline
    status = rig.status()
    assert (status.won, status.rescued, status.early) == (1, 0, 0)
    assert status.armed >= 1
    assert status.lag.count == status.fired >= 1


@every_backend()
def test_a_firing_that_comes_early_closes_nothing_and_is_armed_again(rig, monkeypatch):
    monkeypatch.setattr(firing, "HOLD_MS", 0)
    world = rig.world
    placed = world.order(world.place(seconds=240))
    rig.arm()
    armed = rig.status().armed
    monkeypatch.setattr(firing, "LONGEST_BACK_OFF_MS", 50)
    rig.loops.fire([timer_of(placed)])
    rig.run_until(lambda: rig.status().armed > armed)
    assert world.state() == "pending"
    assert (rig.status().early, rig.status().fired) == (1, 0)


@every_backend()
def test_a_short_delay_does_not_wait_behind_a_long_one(rig):
    rig.world.place("long", seconds=240)
    rig.arm()
    rig.world.place("short", seconds=SOON)
    rig.run_until_closed("short")
    assert rig.world.state("long") == "pending"


@every_backend()
def test_payment_disarms_or_the_firing_does_nothing(rig):
    rig.world.place("paid", seconds=0.3)
    rig.arm()
    rig.world.pay("paid")
    rig.world.place("unpaid", seconds=0.3)
    rig.run_until_closed("unpaid")
    assert rig.world.events("paid") == ["order.paid"]
    assert rig.status().won == 1


@every_backend()
def test_an_extension_moves_it(rig, name):
    rig.world.place(seconds=0.2)
    rig.arm()
    extended = extend_to(rig.world, 0.6)
    closed = rig.run_until_closed()
    assert closed.closed_at >= extended.deadline
    assert closed.closed_by == name


@every_backend()
def test_it_fires_an_orders_reminder_and_named_timers_once_each_and_not_early(make_rig, name, server):
    policies = {"default": {"remind_before": ["4m"]}}
    rig = make_rig(name, policies=policies, **(server.settings() if server else {})).start()
    world = rig.world
    world.place(seconds=240.3)
    world.set_timer("moved", 100)
    world.set_timer("removed", 200)
    rig.arm()
    world.set_timer("moved", 0.4)
    world.do(remove_timer, "A1", "removed")
    rig.run_until(lambda: world.order().alarm_at is None)
    assert (sorted(world.events()), world.state()) == (["order.reminder", "order.timer"], "pending")
    for row in (row for row in world.audit() if row.action.endswith(".fired")):
        assert (row.actor, row.at >= datetime.fromisoformat(row.detail["due"])) == (name, True)
    status = rig.status()
    assert (status.rescued, status.early) == (0, 0)
    assert status.lag.count == status.fired >= status.won >= 1


@every_backend()
def test_an_orders_alarm_and_its_timeout_do_not_displace_each_other(rig, name):
    rig.world.place(seconds=0.2)
    rig.world.set_timer("after the close", 0.3)
    rig.run_until(lambda: len(rig.world.events()) == 2)
    assert {row.actor for row in rig.world.audit() if row.action in ("order.closed", "timer.fired")} == {name}


@every_backend()
def test_it_runs_the_deadline_of_a_balance_and_the_limit_for_uncollected_money(rig, name):
    world, now = rig.world, rig.world.store.now()
    due = [NewInstalment(300, now + timedelta(seconds=200)), NewInstalment(700, now + timedelta(seconds=240))]
    world.place(instalments=due)
    world.place("cash", pay_on_delivery=True)
    rig.arm()
    world.pay(amount_minor=300)
    world.do(ship, "cash")
    for order_no in ("A1", "cash"):
        world.do(extend, order_no, world.store.now() + timedelta(seconds=SOON))
    rig.run_until(lambda: sorted(world.owed()) == [("refund_due", 300), ("uncollected", 1000)])
    assert {row.actor for row in world.audit() if row.action in ("order.closed", "order.uncollected")} == {name}


@every_backend()
def test_a_repeated_firing_changes_nothing(rig):
    timer = timer_of(rig.world.order(rig.world.place(seconds=SOON)))
    closed = rig.run_until_closed()
    heard = len(rig.heard)
    rig.backend.arm([timer])
    rig.run_until(lambda: len(rig.heard) > heard)
    assert rig.world.order() == closed
    assert rig.world.events() == ["order.closed"]
    assert rig.status().won == 1 < rig.status().fired


@every_backend()
def test_a_consumer_killed_mid_claim_loses_nothing(rig, name):
    claimed = []

    def die(timers):
        claimed.extend(timers)
        raise Killed

    rig.before_firing = die
    rig.world.place(seconds=SOON)
    with suppress(Killed):
        rig.run_until(lambda: claimed)
    rig.before_firing = lambda timers: None
    rig.restart()
    assert rig.world.state() == "pending"
    if name == "keyspace":  # its one event is gone for good
        Scan(rig.world.store, rig.process.lag_counter).step()
        assert rig.world.order().closed_by == "scan"
        assert rig.status().rescued == rig.status("scan").rescued == 1
    else:
        assert rig.run_until_closed().closed_by == name


@every_backend()
def test_a_server_that_has_lost_its_timers_is_armed_again_from_the_database(rig, name, server):
    rig.world.place("later", seconds=240)
    rig.world.place(seconds=0.3)
    rig.world.set_timer("t", 0.3, "later")
    rig.arm()
    time.sleep(0.1)
    rig.arm()  # the queue of armings is empty now, so only the orders themselves are left to go by
    server.lose_everything() if server else rig.restart()
    if name == "keyspace":  # it must be listening again before a key expires
        with suppress(Unavailable):
            rig.backend.poll(lambda timers: None, 0.01)
        rig.backend.close()
        rig.backend.poll(lambda timers: None, 0.01)
    assert rig.run_until_closed(seconds=120, through_errors=True).closed_by == name
    rig.run_until(lambda: rig.world.fired_timers("later") == ["t"], through_errors=True)
    assert rig.world.state("later") == "pending"

    def reported():
        with rig.world.store.read() as tx:
            return [loss.backend for loss in recent_losses(tx)]

    # A process that starts again with an empty memory is no fault.
    rig.run_until(lambda: reported() == ([name] if server else []), through_errors=True)


@every_backend(but=OWN_CLOCK)
def test_a_delay_of_30_days_works(rig, name, move_host_clock):
    rig.world.place("A1", seconds=30 * 86400)
    rig.world.place("day 29", seconds=29 * 86400)
    rig.arm()
    move_host_clock(days=30, minutes=-1)
    rig.run_until_closed("day 29")
    assert rig.world.state() == "pending"
    move_host_clock(days=30, seconds=1)
    assert rig.run_until_closed().closed_by == name


@every_backend(but=("rq", "zset", "stream", "heap", "wheel"))
def test_a_delay_of_30_days_is_taken_and_kept_by_a_server_whose_clock_cannot_be_moved(rig):
    """The brokers' hops are run, scaled down, in tests/jobs/brokers."""
    rig.world.place("far", seconds=30 * 86400)
    rig.world.place(seconds=SOON)
    near = rig.run_until_closed()
    assert {timer.key for timer in rig.heard} == {near.id}
    assert rig.status().armed >= 2


@every_backend()
def test_a_burst_is_closed_in_batches_each_order_once(rig):
    count = 4500 if rig.name == "rq" else 1200  # more than one of rq's jobs takes
    with rig.world.store.write(SHOP) as tx:
        deadline = tx.now + timedelta(seconds=SOON)
        create_orders(tx, [NewOrder(f"B{n}", 100, "CNY", deadline=deadline) for n in range(count)])
    sizes = []
    rig.before_firing = lambda timers: sizes.append(len(timers))
    rig.run_until(lambda: rig.status().won == count)
    assert max(sizes) <= 1000
    assert sum(row.action == "order.closed" for row in rig.world.audit()) == count


@every_backend(but=("heap", "wheel"))
def test_a_dead_server_slows_neither_the_api_nor_another_backend(make_rig, name):
    nowhere = f"127.0.0.1:{free_port()}"
    addresses = {"redis_url": f"redis://{nowhere}", "rabbitmq_url": f"amqp://{nowhere}"}
    addresses |= {"rocketmq_endpoint": nowhere, "rocketmq4_name_servers": nowhere}
    dead = make_rig(name, backends=f"{name},heap", **addresses)
    living = make_rig("heap", backends=f"{name},heap", **addresses).start()
    with pytest.raises(Unavailable, match="CLOSEOUT_"):
        dead.step()
    order = {"order_no": "A1", "amount_minor": 1, "currency": "CNY", "deadline": "2020-01-01T00:00:00Z"}
    assert dead.world.api.post("/api/v1/orders", json=order).status_code == 201
    assert living.run_until_closed().closed_by == "heap"
    assert dead.status().is_red
    assert living.status().healthy

"""Reminders and named timers for the orders of a source."""

import pytest

from closeout.shop.sources.acting import take_over
from closeout.shop.sources.checking import check_source
from closeout.shop.sources.shards import ConfiguredSource
from closeout.store import Actor
from tests.support.shop_tables import ORDERS, SHIPPED, orders_with

QUERY = ORDERS.format(table="orders").replace(" FROM", ", expires_at AS Timer_Group_Buy FROM")
POLICY = {"remind_before": ["10m"], "timers": {"after_sale": {"on": "paid", "after": "1h"}}}


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def start(shop, connect):
    shop.run(f"ALTER TABLE orders ADD COLUMN expires_at {shop.time_type}")

    def start(mode):
        world = connect(shop.section(orders=QUERY, mode=mode), policies={"default": POLICY})
        world.read()
        return world

    return start


@pytest.fixture
def place(shop):
    def place(sn="A1", expires_in_minutes=None):
        columns = "sn, status, total, created_at, updated_at, expires_at"
        expires_at = expires_in_minutes and shop.local(-expires_in_minutes)
        shop.run(f"INSERT INTO orders ({columns}) VALUES (?, 0, 10, ?, ?, ?)", sn, *[shop.local()] * 2, expires_at)

    return place


def test_a_timer_follows_its_column_and_fires_once(start, place, shop, clock):
    world = start("act")
    place("moved", 1)
    place("removed", 1)
    world.read()
    for sn, expires_at in (("moved", shop.local(-5)), ("removed", None)):
        shop.run("UPDATE orders SET expires_at = ? WHERE sn = ?", expires_at, sn)
    world.read()
    clock.advance(minutes=4)
    world.sweep()
    assert (world.events("moved"), world.order("removed").timers) == ([], None)
    clock.advance(minutes=1)
    world.sweep()
    shop.set_status(SHIPPED, "moved")
    world.sweep()
    assert world.fired_timers("moved") == ["group_buy"]


def test_a_row_that_skips_a_state_starts_that_states_timer(start, place, shop, clock):
    world = start("act")
    place()
    world.read()
    shop.set_status(SHIPPED)
    world.read()
    clock.advance(hours=1)
    world.sweep()
    assert world.fired_timers() == ["after_sale"]


def test_a_watched_order_is_silent_until_it_is_taken_over_and_then_gets_only_what_lies_ahead(start, place, clock):
    place("past", 5)
    place("ahead", 15)
    start("watch")
    clock.advance(minutes=10)
    world = start("act")
    world.sweep()
    assert take_over(world.store, ConfiguredSource(world.store.settings, "shop"), 2, Actor.person("ops")) == 2
    clock.advance(minutes=10)
    world.sweep()
    assert (world.events("past"), world.events("ahead")) == (["order.reminder"], ["order.reminder", "order.timer"])


def test_handing_orders_back_stops_their_reminders_and_timers(start, place, shop, clock):
    world = start("act")
    place("pending", 5)
    place("shipped", 5)
    shop.set_status(SHIPPED, "shipped")
    world.read()
    world = start("watch")
    clock.advance(minutes=25)
    world.sweep()
    assert [(world.events(one), world.order(one).alarm_at) for one in ("pending", "shipped")] == [([], None)] * 2


def test_a_row_with_an_unreadable_timer_is_set_aside(start, place, shop):
    place()
    shop.run("UPDATE orders SET expires_at = 'soon'")
    world = start("act")
    assert world.api.get("/api/v1/orders/A1").status_code == 404


def test_a_query_may_give_no_more_timers_than_an_order_has_room_for(shop, connect, clock):
    def errors(count):
        query = orders_with(", ".join(f"NULL AS timer_t{n}" for n in range(count)))
        settings = connect(shop.section(orders=query), policies={"default": POLICY}).store.settings
        return str(check_source(settings, ConfiguredSource(settings, "shop"), clock.now).errors)

    assert ["too many timer columns" in errors(count) for count in (19, 20)] == [False, True]

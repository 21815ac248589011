"""The optional columns that say when an order is timed, and who its buyer is."""

from datetime import timedelta

import pytest

from closeout.orders.search_index import index_all_orders
from closeout.shop.sources.shards import FailureCause
from tests.support.shop_tables import CLOSED, PENDING, orders_with

# As WooCommerce does it: only orders from the checkout are timed, and from their last change.
TIMED = orders_with("CASE WHEN status = 0 AND channel IS NULL THEN updated_at END AS timed_from")


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture(autouse=True)
def _columns(shop):
    shop.add_columns("channel", "out_no")


def test_a_change_that_only_the_last_look_finds_starts_the_timeout_again(shop, connect, clock):
    world = connect(shop.section(mode="act", orders=TIMED))
    world.read()
    shop.place()
    world.read()
    clock.advance(minutes=30)
    shop.set_status(PENDING)
    world.close_without_a_poll()
    assert (world.state(), world.order().due_at) == ("pending", clock() + timedelta(minutes=30))
    clock.advance(minutes=30)
    assert world.sweep().closed == 1


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def test_an_order_is_not_closed_while_the_shop_does_not_time_it(shop, connect, clock):
    world = connect(shop.section(mode="act", orders=TIMED))
    world.read()
    for sn in ("invoice", "A1"):
        shop.place(sn)
    shop.set("invoice", channel="admin")
    world.read()
    clock.advance(minutes=30)
    shop.set(channel="cheque")
    world.close_without_a_poll()
    clock.advance(days=400)
    assert (world.sweep().closed, world.source_status().overdue.orders) == (0, 0)
    assert {(world.state(sn), world.order(sn).deadline, world.order(sn).wait) for sn in ("invoice", "A1")} == {
        ("pending", None, None)
    }
    shop.set(channel=None)
    clock.advance(minutes=1)
    assert (world.sweep().closed, world.state()) == (1, "closed")


def test_the_shops_lag_counts_from_the_last_deadline_that_was_seen(shop, connect, clock):
    shop.place("history", CLOSED, minutes_ago=9000, changed_minutes_ago=10)
    shop.place()
    world = connect(shop.section(orders=TIMED))
    world.read()
    clock.advance(minutes=20)
    shop.set_status(PENDING)
    world.read()
    clock.advance(minutes=34)
    shop.set_status(CLOSED)
    world.read()
    lag = world.source_status().shop_timer
    assert (lag.count, lag.worst_ms, world.order().ended_deadline) == (1, 240_000, clock() - timedelta(minutes=4))


def test_the_columns_listed_in_metadata_follow_the_row(shop, connect, clock):
    shop.place()
    section = shop.section(orders=orders_with("phone, channel AS buyer, out_no AS secret"))
    world = connect(section | {"metadata": ["phone", "Buyer"]})
    world.read()
    assert world.order().metadata == {"phone": "13800000000"}
    index_all_orders(world.store)
    shop.set(channel="王\u3000芳\0", out_no="never fetched")
    world.read()
    assert world.order().metadata == {"phone": "13800000000", "Buyer": "王\u3000芳\ufffd"}
    assert world.search("王 芳") == world.search("13800000000") == ["A1"]
    connect(section).read()
    assert (world.order().metadata, world.search("13800000000")) == (None, [])


def test_a_metadata_column_that_the_query_lacks_is_named(shop, connect):
    failure = next(iter(connect(shop.section(metadata=["email"])).read().values()))
    assert (failure.code, failure.params["detail"]) == (FailureCause.COLUMN_MISSING, "email")

"""Watching: the mirror follows the shop, misses no row, and changes nothing."""

import threading
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from closeout.operations.incidents import active_alerts, watch
from closeout.shop.sources.polling import Poller, take_turn
from closeout.shop.sources.reader import ShopReader
from closeout.shop.sources.shards import ConfiguredSource
from closeout.timers.lag import shop_timers
from tests.support.servers import wait_for
from tests.support.shop_tables import CANCELLED, CLOSED, COMPLETED, ORDERS, PAID, PENDING, SHIPPED

only_sqlite = pytest.mark.parametrize("database", ["sqlite"])
# So that nothing but the cursor can find a row.
CURSOR_ONLY = {"recheck": "30d", "full_read": "30d"}


def problems(world):
    return [(group.example.cause, group.example.value, group.rows) for group in world.source_status().problems]


def test_a_watched_order_keeps_the_shops_state_whatever_its_money_and_deadline(shop, connect, receiver):
    shop.place("overdue", minutes_ago=90)
    shop.place("paid", minutes_ago=90)
    shop.place("lost", CLOSED, minutes_ago=90, changed_minutes_ago=55)
    shop.pay("paid")
    shop.pay("lost")
    world = connect(shop.section(), **receiver.settings)
    assert world.sweep().closed == 0
    assert [world.state(sn) for sn in ("overdue", "paid", "lost")] == ["pending", "pending", "closed"]
    assert receiver.received == world.events("overdue") == world.events("paid") == world.events("lost") == []
    standing = world.source_status()
    assert standing.overdue == (1, ["overdue"])
    assert standing.paid_but_pending == (1, ["paid"])
    assert standing.paid_but_closed == (1, ["lost"])


def test_each_move_of_the_shop_has_its_audit_row(shop, connect, clock):
    shop.place()
    world = connect(shop.section())
    for status in (PENDING, CLOSED, PAID, SHIPPED, COMPLETED, COMPLETED):
        clock.advance(seconds=5)
        shop.set_status(status)
        world.read()
    moves = [(row.before, row.after) for row in world.audit("A1")]
    states = [None, "pending", "closed", "paid", "shipped", "completed"]
    assert moves == list(pairwise(states))
    assert world.order().closed_at is None


@only_sqlite
def test_a_row_that_commits_late_or_shares_the_newest_time_is_found_by_the_cursor(shop, connect, clock):
    shop.place("A5")
    world = connect(shop.section(**CURSOR_ONLY))
    world.read()
    shop.place("A1")
    clock.advance(seconds=30)
    world.read()
    shop.place("A0", minutes_ago=1.5)
    world.read()
    assert world.state("A1") == world.state("A0") == "pending"


@only_sqlite
def test_a_time_in_the_future_does_not_push_the_cursor_past_other_rows(shop, connect, clock):
    shop.place("A1")
    shop.place("odd", changed_minutes_ago=-100_000)
    world = connect(shop.section(**CURSOR_ONLY))
    world.read()
    clock.advance(hours=1)
    world.read()
    shop.place("A2")
    world.read()
    assert world.state("A2") == "pending"


@only_sqlite
def test_no_row_is_missed_when_the_clocks_go_back(shop, connect, clock):
    clock.now = datetime(2026, 10, 25, 0, 58, tzinfo=UTC)
    shop.run("INSERT INTO orders VALUES ('A1', 0, 1, '2026-10-25 02:58:00', '2026-10-25 02:58:00', '')")
    world = connect(shop.section(timezone="Europe/Berlin", **CURSOR_ONLY))
    world.read()
    for _ in range(2):
        clock.advance(minutes=5)
        world.read()
    shop.run("INSERT INTO orders VALUES ('A2', 0, 1, '2026-10-25 02:08:00', '2026-10-25 02:08:00', '')")
    world.read()
    assert world.order("A2").created_at == clock()


@only_sqlite
def test_a_poll_of_a_quiet_shop_reads_nothing_once_the_overlap_has_passed(shop, connect, clock, monkeypatch):
    for n in range(20):
        shop.place(f"A{n}", COMPLETED)
    world = connect(shop.section(**CURSOR_ONLY))
    world.read()
    clock.advance(minutes=3)
    world.read()
    read, page = [], ShopReader.page
    monkeypatch.setattr(ShopReader, "page", lambda *arguments: read.append(page(*arguments)) or read[-1])
    shop.place("new")
    world.read()
    assert [record["order_no"] for records, _ in read for record in records] == ["new"]


def test_a_change_that_leaves_updated_at_alone_is_found(shop, connect, clock):
    shop.place("open", minutes_ago=20)
    shop.place("shut", CLOSED, minutes_ago=300, changed_minutes_ago=260)
    shop.place("old", PAID, minutes_ago=9000)
    shop.place("newest", PAID)
    shop.pay("newest")
    world = connect(shop.section())
    world.read()
    shop.set_status(PAID, "open", touch=False)
    shop.set_status(SHIPPED, "old", touch=False)
    shop.pay("shut", minutes_ago=280)  # a callback that came hours late
    world.read()
    assert (world.state("open"), world.order("shut").paid_minor, world.state("old")) == ("paid", 1000, "paid")
    clock.advance(seconds=20)
    world.read()
    assert world.state("old") == "shipped"


def test_what_cannot_be_read_is_counted_and_comes_in_once_it_can(shop, connect):
    for sn in ("A1", "A2"):
        shop.place(sn, status=9)
    shop.pay("A1")
    shop.place("A3", total="10.005")
    shop.place("A4")
    shop.pay("A4", "-3")
    world = connect(shop.section())
    assert world.read() == {}
    assert sorted(problems(world)) == [
        ("source_unmapped", "9", 2),
        ("source_unreadable", "-3", 1),
        ("source_unreadable", "10.005", 1),
    ]
    assert (world.source_status().unmapped_rows, world.source_status().unreadable_rows, world.owed()) == (2, 2, [])

    shop.run("DELETE FROM orders WHERE sn = 'A3'")
    shop.run("UPDATE payments SET amount = 3 WHERE sn = 'A4'")
    world = connect(shop.section(statuses={"0": "pending", "9": "paid"}))
    world.read(whole=True)
    assert (world.state(), world.order().paid_minor, world.order("A4").paid_minor) == ("paid", 1000, 300)
    assert [one for one in problems(world) if one[1] != "10.005"] == []


@only_sqlite
def test_a_problem_ends_with_its_row(shop, connect, clock):
    shop.place(status=9)
    world = connect(shop.section())
    world.read()
    shop.run("DELETE FROM orders")
    clock.advance(minutes=1)
    world.read()
    assert problems(world) == []


def test_putting_the_time_zone_right_moves_the_deadlines(shop, connect, clock):
    shop.place()
    connect(shop.section(timezone="Pacific/Kiritimati")).read()
    world = connect(shop.section())
    world.read()
    assert (world.order().created_at, world.order().deadline) == (clock(), clock() + timedelta(minutes=30))


def test_a_row_never_moves_an_order_back_and_a_lasting_disagreement_is_a_case(shop, connect, clock):
    shop.place(status=PAID)
    world = connect(shop.section())
    world.read()
    shop.set_status(PENDING)
    world.read()
    assert (world.state(), world.owed()) == ("paid", [])
    for _ in range(2):
        clock.advance(minutes=11)
        world.read()
    assert (world.state(), world.owed()) == ("paid", [("source_conflict", 1000)])
    shop.set_status(SHIPPED)
    world.read()
    assert (world.state(), world.owed()) == ("shipped", [])


def test_one_number_in_two_sources_is_a_case_and_the_second_changes_nothing(shop, connect):
    shop.create("other")
    shop.place()
    connect(shop.section(payments=None)).read()
    shop.place(status=PAID, total="7", table="other")
    shop.pay(amount="7")
    world = connect(shop.section(payments=None), others={"second": shop.section("other")})
    world.read()
    world.read()
    (case,) = world.open_cases()
    assert case.params == {"cause": "two_sources", "source": "shop", "other": "second"}
    assert (world.state(), world.order().amount_minor, world.order().paid_minor) == ("pending", 1000, 0)


@only_sqlite
def test_an_order_that_came_by_the_api_is_left_alone(shop, connect):
    world = connect(shop.section())
    world.place()
    shop.place(status=CLOSED)
    shop.pay()
    world.read()
    assert (world.state(), world.events(), problems(world)) == ("pending", [], [("source_taken", "API", 1)])


@only_sqlite
def test_a_renamed_section_keeps_its_orders(shop, connect, make_world):
    shop.place()
    make_world(sources={"before": shop.section()}).sweep()
    world = connect(shop.section())
    shop.set_status(PAID)
    world.read()
    assert (world.order().source, world.state(), world.owed()) == ("shop", "paid", [])


@only_sqlite
def test_a_payment_for_no_order_is_a_case_and_a_refund_is_a_refund(shop, connect):
    shop.place(status=PAID)
    shop.pay()
    shop.pay(amount="-4", type="refund")
    shop.pay("nobody")
    world = connect(shop.section())
    world.read()
    world.read(whole=True)
    assert (world.order().paid_minor, world.order().refunded_minor) == (1000, 400)
    assert world.owed() == [("unknown_order", 1000)]


def test_the_lag_of_the_shops_timer_leaves_out_what_buyers_cancelled(shop, connect):
    shop.place("history", CLOSED, minutes_ago=630, changed_minutes_ago=580)
    shop.place("late", minutes_ago=34)
    shop.place("early", minutes_ago=10)
    shop.place("cancelled", minutes_ago=90)
    world = connect(shop.section())
    world.read()
    for sn, status in (("late", CLOSED), ("early", CLOSED), ("cancelled", CANCELLED)):
        shop.set_status(status, sn)
    world.read()
    world.read(whole=True)
    ever = world.source_status().shop_timer
    assert (ever.count, ever.worst_ms) == (2, 20 * 60_000)
    with world.store.read() as tx:
        hour, day = (shop_timers(tx, window)["shop"] for window in ("hour", "day"))
    assert (hour.count, hour.worst_ms, day.count) == (1, 4 * 60_000, 2)


def test_one_section_names_many_tables_and_a_broken_one_holds_up_no_other(shop, connect):
    for number in ("08", "10"):
        shop.create(f"orders_{number}")
        shop.place(f"N{number}", table=f"orders_{number}")
        shop.pay(f"N{number}")
    world = connect(shop.section("orders_{08..10}"))
    assert [(shard.name, failure.code) for shard, failure in world.read().items()] == [
        ("shop/09", "source_query_failed")
    ]
    assert world.order("N08").paid_minor == world.order("N10").paid_minor == 1000
    assert [(one.shard.label, one.health) for one in world.source_status().shards][:2] == [
        ("09", "failing"),
        ("08", "healthy"),
    ]
    shop.create("orders_09")
    assert world.read() == {}
    assert {one.health for one in world.source_status().shards} == {"healthy"}


@only_sqlite
def test_a_database_that_hangs_holds_up_no_other(shop, connect, tmp_path):
    shop.place()
    shop.run("VACUUM INTO ?", f"{tmp_path}/free.db")
    shop.run("BEGIN EXCLUSIVE")
    free = shop.section(url=f"sqlite:///{tmp_path}/free.db")
    world = connect(shop.section(timeout="2m", connections=1), others={"free": free})
    poller = Poller(world.store)
    wait_for(lambda: poller.step() or {one.health for one in world.source_status("free").shards} == {"healthy"})
    assert world.order().source == "free"
    shop.run("ROLLBACK")
    wait_for(lambda: all(thread.name != "source" for thread in threading.enumerate()))


@only_sqlite
def test_a_first_read_that_is_cut_off_goes_on_where_it_was(shop, connect):
    for n in range(20):
        shop.place(f"A{n}", minutes_ago=60 - n)
    world = connect(shop.section(page_size=4, payments=None))
    take_turn(world.store, ConfiguredSource(world.store.settings, "shop").shards[0])
    (shard,) = world.source_status().shards
    assert (shard.health, shard.progress.whole_rows) == ("first_read", 12)
    world.read()
    (shard,) = world.source_status().shards
    assert (shard.health, shard.progress.whole_rows, world.source_status().overdue.orders) == ("healthy", 20, 20)


@only_sqlite
def test_an_order_that_a_join_gives_twice_with_other_values_is_not_guessed_at(shop, connect):
    shop.place()
    twice = ORDERS.format(table="orders, (SELECT 1 AS n UNION SELECT 2)")
    world = connect(shop.section(orders=twice.replace("total AS", "total * n AS")))
    world.read()
    assert problems(world) == [("source_repeated", "", 1)]
    world = connect(shop.section(orders=twice))
    world.read()
    assert (world.order().amount_minor, problems(world)) == (1000, [])


@only_sqlite
def test_an_order_that_the_rules_refuse_blocks_no_other(shop, connect):
    for sn in ("A1", "A2", "A3"):
        shop.place(sn)
        shop.pay(sn, "1000")
    for trade_no in ("one", "two"):
        shop.pay("A2", 2**62, trade_no)
    world = connect(shop.section(amount_unit="minor"))
    assert world.read() == {}
    assert [world.order(sn).paid_minor for sn in ("A1", "A2", "A3")] == [1000, 0, 1000]
    assert problems(world) == [("source_refused", "amount_too_large", 1)]


@only_sqlite
def test_a_shard_that_keeps_failing_is_an_alert(shop, connect, clock):
    world = connect(shop.section("nowhere"))
    for _ in range(2):
        world.read()
        watch(world.store)
        clock.advance(minutes=5)
    with world.store.read() as tx:
        assert ("source_down", "shop") in [(one.kind, one.subject) for one in active_alerts(tx)]

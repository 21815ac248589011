"""Acting: only new orders by itself, never without a last look at the shop, and safe to turn off."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from closeout.errors import Conflict
from closeout.movements import Route
from closeout.orders.actions import extend, hold
from closeout.shop.delivery.worker import deliver_now
from closeout.shop.sources.acting import take_over
from closeout.shop.sources.shards import ConfiguredSource
from closeout.store import Actor
from closeout.timeouts.closing import time_out
from closeout.timeouts.failures import count_failed, list_failures, retry
from closeout.timeouts.source_check import reread_now
from closeout.timers.outages import note_api_in_use
from tests.support.mysql import MYSQL_KINDS
from tests.support.servers import free_port
from tests.support.shop_tables import CLOSED, ORDERS, PAID, PENDING
from tests.support.standins import ShopStandIn
from tests.support.web_role import WebRole

only_sqlite = pytest.mark.parametrize("database", ["sqlite"])
ANNA = Actor.person("anna")


@pytest.fixture
def acting(shop, connect, receiver, clock):
    """Turns acting on, with this shop."""

    def start(**changes):
        world = connect(shop.section(**{"mode": "act", **changes}), **receiver.settings)
        world.read()
        return world

    return start


@pytest.fixture
def due(acting, shop, clock):
    """A world whose order A1 was placed after acting began, and has just run out."""
    world = acting()
    shop.place()
    world.read()
    clock.advance(minutes=30)
    return world


def close_without_a_poll(world):
    retry(world.store, [world.order().id], ANNA)


def failures(world):
    with world.store.read() as tx:
        return [(one.order_no, one.step, one.cause) for one in list_failures(tx, limit=10)]


def approve(world, orders):
    return take_over(world.store, ConfiguredSource(world.store.settings, "shop"), orders, ANNA)


@pytest.mark.parametrize("kind", ["sqlite", "postgresql", *MYSQL_KINDS])
def test_only_orders_placed_after_it_was_turned_on_are_closed_and_the_shop_is_told(shop, acting, receiver, clock):
    shop.place("old", minutes_ago=500)
    shop.place("recent", minutes_ago=1)
    world = acting()
    shop.place("new")
    clock.advance(minutes=29, seconds=59)
    assert world.sweep().closed == 0
    clock.advance(seconds=1)
    assert world.sweep().closed == 1
    assert [world.state(sn) for sn in ("old", "recent", "new")] == ["pending", "pending", "closed"]
    assert [(event["type"], event["data"]["order_no"]) for event in receiver.received] == [("order.closed", "new")]
    assert world.order("new").closed_by == "scan"
    assert shop.run("SELECT DISTINCT status FROM orders") == [(PENDING,)]


def test_a_payment_that_only_the_last_look_finds_saves_the_order(due, shop, receiver):
    shop.pay(minutes_ago=20)
    close_without_a_poll(due)
    assert (due.state(), receiver.types()) == ("paid", ["order.paid"])


@only_sqlite
def test_a_status_that_only_the_last_look_finds_saves_the_order(due, shop, receiver):
    shop.set_status(PAID, touch=False)
    close_without_a_poll(due)
    assert (due.state(), due.order().wait, receiver.types()) == ("paid", None, [])


def test_an_order_that_the_shop_closed_first_is_not_closed_again(due, shop, receiver):
    shop.set_status(CLOSED)
    close_without_a_poll(due)
    assert (due.state(), due.order().closed_by, receiver.types()) == ("closed", "shop", [])


@only_sqlite
@pytest.mark.parametrize(
    ("spoil", "mend", "cause"),
    [
        ("UPDATE orders SET status = 9", "UPDATE orders SET status = 0", "source_unmapped"),
        ("UPDATE orders SET total = 'ten'", "UPDATE orders SET total = 10", "source_unreadable"),
        ("INSERT INTO payments VALUES ('A1', 'p', 10, NULL, NULL)", "DELETE FROM payments", "source_unreadable"),
        ("UPDATE orders SET sn = 'moved'", "UPDATE orders SET sn = 'A1'", "source_gone"),
        ("ALTER TABLE payments RENAME TO away", "ALTER TABLE away RENAME TO payments", "source_query_failed"),
    ],
)
def test_an_order_waits_visibly_until_its_row_can_be_read(due, shop, clock, spoil, mend, cause):
    shop.run(spoil)
    assert (due.sweep().failed, due.state(), failures(due)) == (1, "pending", [("A1", "reread", cause)])
    shop.run(mend)
    assert due.sweep().closed == 0  # it is backing off
    clock.advance(seconds=5)
    assert (due.sweep().closed, failures(due)) == (1, [])
    assert [row.action for row in due.audit("A1")].count("source.reread_failed") == 1


@only_sqlite
def test_a_wait_ends_when_the_order_is_paid_and_a_retry_does_not_wait(due, shop):
    shop.set_status(9)
    due.sweep()
    shop.set_status(PENDING)
    close_without_a_poll(due)
    with due.store.read() as tx:
        assert (due.state(), count_failed(tx)) == ("closed", 0)


@only_sqlite
def test_the_shops_own_deadline_is_followed_and_a_persons_extension_stands(shop, acting, clock):
    shop.run("ALTER TABLE orders ADD ends datetime")
    world = acting(orders=ORDERS.format(table="orders").replace(" FROM", ", ends AS deadline FROM"))
    shop.run("INSERT INTO orders VALUES ('A1', 0, 10, ?, ?, '', ?)", shop.local(), shop.local(), shop.local(-5))
    world.read()
    clock.advance(minutes=5)
    shop.run("UPDATE orders SET ends = ?", shop.local(-5))
    close_without_a_poll(world)
    assert (world.state(), world.order().due_at) == ("pending", clock() + timedelta(minutes=5))
    world.do(extend, "A1", clock() + timedelta(hours=1), actor=ANNA)
    shop.set_status(PENDING)
    clock.advance(minutes=59)
    assert world.sweep().closed == 0


def test_a_late_payment_reopens_the_order_only_once_the_row_shows_it(due, shop, receiver, clock):
    due.sweep()
    shop.set_status(CLOSED)
    clock.advance(minutes=3)
    shop.pay()
    due.sweep()
    assert (due.state(), receiver.types()) == ("closed", ["order.closed", "order.reopen_requested"])
    assert [(case.kind, case.params["cause"]) for case in due.open_cases()] == [("paid_but_closed", "in_shop")]
    shop.set_status(PAID)
    clock.advance(minutes=1)
    due.sweep()
    assert (due.state(), due.owed(), receiver.types()[2:]) == ("paid", [], ["order.reopened"])


@only_sqlite
def test_a_shop_that_reads_the_feed_must_reopen_its_row_too(shop, connect, clock):
    (world := connect(shop.section(mode="act"))).read()
    shop.place()
    clock.advance(minutes=30)
    world.sweep()
    shop.set_status(CLOSED)
    clock.advance(minutes=3)
    shop.pay()
    world.sweep()
    assert (world.state(), world.events()) == ("closed", ["order.closed", "order.reopen_requested"])
    assert [(case.kind, case.params["cause"]) for case in world.open_cases()] == [("paid_but_closed", "in_shop")]
    shop.set_status(PAID)
    clock.advance(minutes=1)
    world.sweep()
    assert (world.state(), world.owed(), world.events()[2:]) == ("paid", [], ["order.reopened"])


@only_sqlite
@pytest.mark.parametrize(
    ("status", "state", "cases"), [(CLOSED, "closed", []), (PAID, "paid", []), (PENDING, "pending", ["shop_refused"])]
)
def test_a_refused_close_leaves_a_case_only_if_the_row_does_not_explain_it(due, shop, receiver, status, state, cases):
    receiver.refuse("order.closed")
    time_out(due.store, [due.order().id], ANNA)
    reread_now(due.store, seconds=30)
    shop.set_status(status)
    deliver_now(due.store, seconds=30)
    assert (receiver.types(), due.state(), [case.kind for case in due.open_cases()]) == (["order.closed"], state, cases)


@only_sqlite
def test_the_case_of_a_refused_close_ends_when_a_slow_row_shows_the_shops_own_close(due, shop, receiver, clock):
    receiver.refuse("order.closed")
    due.sweep()
    shop.set_status(CLOSED)
    clock.advance(minutes=1)
    due.sweep()
    assert (due.state(), due.owed()) == ("closed", [])


@only_sqlite
def test_the_shops_timer_cannot_close_an_order_whose_payment_it_missed(due, shop, clock):
    due.pay(route=Route.NOTIFICATION)
    shop.set_status(CLOSED)
    due.sweep()
    clock.advance(minutes=11)
    due.sweep()
    assert (due.state(), due.owed()) == ("paid", [("source_conflict", 1000)])


@only_sqlite
def test_a_paid_order_that_the_shop_cancels_is_owed_back(due, shop, clock):
    shop.pay()
    for status in (PAID, CLOSED):
        shop.set_status(status)
        due.read()
    assert (due.order().close_reason, due.owed()) == ("cancelled", [("refund_due", 1000)])


@only_sqlite
def test_changing_the_time_zone_under_armed_orders_pauses_closing(shop, acting):
    world = acting()
    shop.place()
    world.read()
    world = acting(timezone="Pacific/Kiritimati")
    assert (world.sweep().closed, world.order().wait, world.source_status().preview.pause.params["hours"]) == (
        0,
        "paused",
        -6,
    )


@only_sqlite
def test_a_gateway_is_asked_after_the_last_look(shop, connect, clock, receiver):
    account = {"gateway": "shop", "url": f"http://127.0.0.1:{free_port()}/"}
    shop.place("old", minutes_ago=100)
    world = connect(shop.section(mode="act", account="pay"), accounts={"pay": account}, **receiver.settings)
    world.read()
    shop.place()
    approve(world, 1)
    clock.advance(hours=1)
    assert world.sweep().closed == 0
    assert [(order_no, step) for order_no, step, _ in failures(world)] == [("old", "query"), ("A1", "query")]


@only_sqlite
def test_an_open_payment_is_shut_once_the_shops_row_says_that_the_order_is_paid(shop, connect, clock):
    with ShopStandIn() as gateway:
        world = connect(shop.section(mode="act", account="pay"), accounts={"pay": gateway.settings})
        world.read()
        shop.place(gateway.begin("A1"))
        world.read()
        shop.set_status(PAID)
        clock.advance(minutes=1)
        world.read()
        world.sweep()
    assert (world.state(), gateway.trades["A1"].state) == ("paid", "shut")


@only_sqlite
def test_a_shop_that_accepts_a_close_and_keeps_the_order_open_gets_a_case(due, receiver, clock):
    due.sweep()
    for _ in range(2):
        clock.advance(minutes=11)
        due.sweep()
    assert (due.state(), due.owed(), receiver.types()) == ("closed", [("source_conflict", 1000)], ["order.closed"])


@only_sqlite
def test_an_order_whose_number_two_sources_give_is_not_closed(due, shop, connect):
    shop.create("other")
    shop.place(table="other")
    world = connect(shop.section(mode="act"), others={"second": shop.section("other")})
    world.sweep()
    assert (world.state(), failures(world)) == ("pending", [("A1", "reread", "source_taken")])


def test_the_backlog_is_taken_over_only_for_the_number_that_was_approved(shop, acting, connect, receiver):
    shop.place("overdue", total="12.50", minutes_ago=500)
    shop.place("paid", minutes_ago=500)
    shop.place("waiting", minutes_ago=5)
    shop.pay("paid")
    with pytest.raises(Conflict, match="only watched"):
        approve(connect(shop.section()), 3)
    world = acting()
    preview = world.source_status().preview
    assert (preview.overdue, preview.paid, preview.not_yet_due, preview.overdue_minor) == (1, 1, 1, {"CNY": 1250})
    with pytest.raises(Conflict, match="has 3 orders, more than the 2 approved"):
        approve(world, 2)
    assert world.sweep().closed == 0
    assert (approve(world, 3), approve(world, 3)) == (3, 0)
    assert world.sweep().closed == 1
    assert [world.state(sn) for sn in ("overdue", "paid", "waiting")] == ["closed", "paid", "pending"]
    assert ("order.taken_over", "anna") in [(row.action, row.actor) for row in world.audit("overdue")]


@pytest.mark.parametrize("removed", [False, True])
def test_turning_it_off_calls_off_even_a_close_that_is_under_way(due, shop, connect, make_world, receiver, removed):
    time_out(due.store, [due.order().id], Actor.system("rq"))
    assert due.order().wait == "reread"
    world = make_world(**receiver.settings) if removed else connect(shop.section(), **receiver.settings)
    assert world.sweep().closed == 0
    order = world.order()
    assert (order.state, order.watched, order.due_at, order.wait, receiver.received) == (
        "pending",
        True,
        None,
        None,
        [],
    )


@only_sqlite
def test_turning_it_on_again_starts_afresh_and_a_hold_outlives_it_all(due, shop, connect, acting, clock):
    due.do(hold, actor=ANNA)
    connect(shop.section()).read()
    shop.place("meanwhile")
    clock.advance(hours=1)
    world = acting()
    assert (world.sweep().closed, approve(world, 2), world.sweep().closed) == (0, 2, 1)
    assert (world.state(), world.order().wait) == ("pending", "held")


@pytest.mark.parametrize("hours", [8, -8])
def test_it_pauses_itself_when_new_rows_are_hours_off(shop, acting, receiver, clock, hours):
    shop.place("first", minutes_ago=hours * 60)
    world = acting()
    clock.advance(days=1)
    world.read()
    for sn in ("A1", "A2", "A3"):
        shop.place(sn, minutes_ago=hours * 60)
    assert world.sweep().closed == 0
    pause = world.source_status().preview.pause
    assert (pause.reason, pause.params["hours"]) == ("source_skew", -hours)
    with pytest.raises(Conflict, match="times look wrong"):
        approve(world, 100)
    clock.advance(days=1)
    assert (world.sweep().closed, receiver.received) == (0, [])


@only_sqlite
def test_an_odd_row_or_imported_history_is_only_watched_and_pauses_nothing(shop, acting, clock):
    world = acting()
    clock.advance(days=1)
    world.read()
    for n in range(5):
        shop.place(f"history{n}", minutes_ago=9000, changed_minutes_ago=0)
    world.read()
    shop.place("draft", minutes_ago=300, changed_minutes_ago=0)
    shop.place("A1")
    world.read()
    assert (world.order("draft").watched, world.order().watched, world.source_status().preview.pause) == (
        True,
        False,
        None,
    )


@only_sqlite
def test_orders_placed_while_closeout_was_down_are_not_taken_for_a_wrong_zone(shop, acting, clock):
    world = acting()
    for n in range(4):
        clock.advance(hours=2)
        shop.place(f"A{n}")
    clock.advance(hours=2)
    assert world.sweep().closed == 4


@pytest.mark.slow
def test_several_processes_on_many_shards_close_each_unpaid_order_once(shop, connect, receiver, clock, caplog):
    for shard in range(8):
        shop.create(f"t{shard}")
    worlds = [connect(shop.section("t{0..7}", mode="act"), **receiver.settings) for _ in range(3)]
    worlds[0].read()
    for n in range(120):
        shop.place(f"N{n}", table=f"t{n % 8}")
        if n % 3 == 0:
            shop.pay(f"N{n}")
    clock.advance(minutes=30)
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda world: world.sweep(), worlds))
    worlds[0].sweep()
    assert [worlds[0].events(f"N{n}") for n in range(120)] == [["order.paid"], ["order.closed"], ["order.closed"]] * 40
    assert (worlds[0].owed(), [record for record in caplog.records if record.exc_info]) == ([], [])


@only_sqlite
def test_an_outage_of_the_api_does_not_hold_up_an_order_whose_row_can_be_read(due, clock):
    note_api_in_use(due.store)
    WebRole(due.store, clock).stop()
    due.place("through the API", seconds=1)
    clock.advance(minutes=1)
    due.sweep()
    assert (due.state("A1"), due.order("through the API").wait) == ("closed", "outage")

"""Orders whose row or source has gone leave the overdue figure and its alert, and say why."""

import pytest

from closeout.operations.incidents import active_alerts, watch
from closeout.shop.sources.acting import align_modes
from tests.support.books import Books
from tests.support.console import sign_in

only_sqlite = pytest.mark.parametrize("database", ["sqlite"])
ALERTS = {"recovered_after": "0s"}


def figures(world):
    orders = world.api.get("/api/v1/stats").json["orders"]
    return orders["overdue"], orders["untracked"]


def alerted_order(world, clock):
    watch(world.store)
    clock.advance(seconds=30)
    watch(world.store)
    with world.store.read() as tx:
        return next((alert.params["order_no"] for alert in active_alerts(tx) if alert.kind == "overdue"), None)


@pytest.mark.parametrize("mode", ["watch", "act"])
@only_sqlite
def test_a_removed_source_ends_the_overdue_alert_until_it_is_back(shop, connect, make_world, clock, mode):
    trial = connect(shop.section(mode=mode), alerts=ALERTS)
    trial.read()
    shop.place()
    trial.read()
    clock.advance(hours=1)
    assert (figures(trial), alerted_order(trial, clock)) == ((1, 0), "A1")

    after = make_world(alerts=ALERTS)
    align_modes(after.store)
    assert (figures(after), alerted_order(after, clock)) == ((0, 1), None)
    console = sign_in(after, "viewer")
    assert "Untracked 1" in console.get("/").words
    assert console.get("/orders?state=overdue").rows == []
    (row,) = console.get("/orders?state=untracked").rows
    assert "Pending Source removed" in row
    assert "source shop has been removed from Closeout's settings" in console.get("/orders/A1").words

    after.place("LATER", seconds=1)
    clock.advance(minutes=10)
    assert (alerted_order(after, clock), figures(trial)) == ("LATER", (2, 0))


def test_a_deleted_row_leaves_every_overdue_figure_until_it_is_back(shop, connect, clock):
    shop.place("deleted", minutes_ago=200)
    shop.place("kept", minutes_ago=100)
    world = connect(shop.section(), alerts=ALERTS)
    world.read()
    shop.run("DELETE FROM orders WHERE sn = 'deleted'")
    world.read()
    status = world.source_status()
    assert (figures(world), alerted_order(world, clock)) == ((1, 1), "kept")
    assert (status.overdue.examples, status.preview.orders, status.unreadable_rows) == (["kept"], 1, 0)
    for state, order_no in (("overdue", "kept"), ("untracked", "deleted")):
        listed = world.api.get(f"/api/v1/orders?state={state}").json["orders"]
        assert [order["order_no"] for order in listed] == [order_no]
    page = sign_in(world, "viewer").get("/orders/deleted").words
    assert "Pending Gone from the shop The shop's database no longer has this order." in page

    shop.place("deleted", minutes_ago=200)
    world.read()
    assert figures(world) == (2, 0)


@only_sqlite
def test_a_run_does_not_call_an_untracked_order_overdue(shop, connect, tmp_path):
    shop.place("deleted", minutes_ago=200)
    shop.place("kept", minutes_ago=100)
    world = connect(shop.section())
    world.read()
    shop.run("DELETE FROM orders WHERE sn = 'deleted'")
    world.read()
    books = Books(world, tmp_path)
    assert books.found(books.reconcile()) == {"kept": ("overdue_unpaid", "waiting")}


@only_sqlite
def test_an_order_that_is_acted_on_stays_a_failed_close_when_its_row_has_gone(shop, connect, clock):
    world = connect(shop.section(mode="act"))
    world.read()
    shop.place()
    world.read()
    shop.run("DELETE FROM orders")
    clock.advance(hours=1)
    assert (world.sweep().failed, world.state(), figures(world)) == (1, "pending", (0, 1))
    assert "The query no longer gives this order." in sign_in(world, "viewer").get("/failed").words


@only_sqlite
def test_the_orders_of_a_removed_shard_are_untracked(shop, connect):
    for number in range(3):
        shop.create(f"orders_{number}")
        shop.place(f"A{number}", minutes_ago=100, table=f"orders_{number}")
    connect(shop.section("orders_{0..2}")).read()
    assert figures(connect(shop.section("orders_{0..1}"))) == (2, 1)


@only_sqlite
def test_the_overview_gives_no_all_clear_while_a_source_is_not_being_read(shop, connect, clock):
    shop.place()
    world = connect(shop.section())
    world.read()
    console = sign_in(world, "viewer")
    assert "is not being read" not in console.get("/").words
    clock.advance(minutes=2)
    assert "The source shop is not being read" in console.get("/").words

"""Acting through the shop's own routes: a last look before each call, and the row as the only proof."""

from datetime import timedelta

import pytest

from closeout.backoffice.wording.labels import cause_of
from closeout.backoffice.wording.reader import Reader
from closeout.movements import Route
from closeout.orders.actions import force_close, reopen
from closeout.shop.delivery.queue import undelivered
from closeout.shop.delivery.worker import deliver_now
from closeout.store import Actor
from closeout.timeouts.closing import time_out
from closeout.timeouts.failures import list_failures
from closeout.timeouts.source_check import reread_now
from tests.support.books import paid
from tests.support.desk import Desk
from tests.support.shop_routes import ShopRoutes
from tests.support.shop_tables import CANCELLED, CLOSED, COMPLETED, ORDERS, PAID, PENDING, SHIPPED, ZONE

ANNA = Actor.person("anna")
# Closeout's own, and the shop's.
on_each_database = pytest.mark.parametrize(
    ("database", "kind"),
    [("sqlite", "sqlite"), ("postgresql", "mariadb"), pytest.param("sqlite", "mysql", marks=pytest.mark.slow)],
)


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def routes(shop):
    with ShopRoutes(shop) as served:
        yield served


@pytest.fixture
def acting(shop, connect, routes, tmp_path):
    """Gives a world that acts with these actions, or with all four, and has the new order A1."""

    def start(*names, actions=None, section=None, **settings):
        chosen = {"mode": "act", "actions": actions or routes.actions(*names), **(section or {})}
        world = connect(shop.section(**chosen), **settings)
        world.read()
        shop.run(
            "INSERT INTO orders (sn, status, total, created_at, updated_at) VALUES ('A1', 0, 10, ?, ?)",
            *[shop.local()] * 2,
        )
        world.read()
        desk = Desk(world, tmp_path)
        desk.read = world.read
        return desk

    return start


def status(shop):
    return shop.run("SELECT status FROM orders")[0][0]


def failures(world):
    with world.store.read() as tx:
        found = list_failures(tx, limit=10)
    return [(one.step, cause_of(Reader("en", ZONE), one.cause, one.cause_params)) for one in found]


def cases(world):
    return [(case.kind, case.params.get("cause")) for case in world.open_cases()]


def later(world, clock, **span):
    clock.advance(**span)
    world.sweep()


def close_without_a_call(world, clock):
    clock.advance(minutes=30)
    time_out(world.store, [world.order().id], ANNA)
    assert reread_now(world.store, seconds=30).closed


@on_each_database
def test_an_order_that_runs_out_is_closed_by_the_shops_own_route(acting, shop, routes, clock, monkeypatch):
    monkeypatch.setenv("SHOP_AUTH", "Basic c2VjcmV0")
    request = {"method": "PUT", "json": {"status": "cancelled"}, "headers": {"Authorization": "env:SHOP_AUTH"}}
    world = acting(actions={"close": routes.actions()["close"] | request})
    world.place("through the API", seconds=60)
    later(world, clock, minutes=30)
    (call,) = routes.calls
    assert call[:2] == ("PUT", "/orders/A1/close")
    assert (call.headers["Authorization"], call.body) == ("Basic c2VjcmV0", '{"status": "cancelled"}')
    assert (world.state(), status(shop), failures(world), cases(world)) == ("closed", CLOSED, [], [])
    with world.store.read() as tx:
        assert (world.state("through the API"), undelivered(tx).events) == ("closed", 0)


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ((200, {}), "The shop answered with HTTP status 200, but its database does not show the change."),
        ((409, []), "The shop answered with HTTP status 409."),
        (
            (200, {"code": 401, "message": "Token s3cret\nhas expired"}),
            "The shop answered “*** *** has expired” (HTTP status 200), and its database does not show the change.",
        ),
    ],
)
def test_a_call_that_the_row_does_not_show_is_a_failed_close_and_is_retried(acting, shop, routes, clock, answer, said):
    world = acting(actions={"close": routes.actions()["close"] | {"headers": {"X-Shop": "Token s3cret"}}})
    routes.obeys, routes.answer = False, answer
    later(world, clock, minutes=30)
    assert (failures(world), cases(world)) == ([("deliver", said)], [])
    routes.obeys = True
    later(world, clock, seconds=5)
    assert (status(shop), routes.called(), failures(world)) == (CLOSED, ["close", "close"], [])


def test_a_call_that_the_row_shows_is_done_whatever_the_answer(acting, routes, clock):
    world = acting()
    routes.answer = 500, {}
    later(world, clock, minutes=30)
    assert (routes.called(), failures(world)) == (["close"], [])


def test_a_call_is_not_repeated_once_the_row_has_caught_up(acting, shop, routes, clock):
    world = acting()
    routes.obeys = False
    later(world, clock, minutes=30)
    shop.set_status(CLOSED)
    later(world, clock, seconds=5)
    assert (routes.called(), failures(world), cases(world)) == (["close"], [], [])


def test_no_call_is_made_while_the_row_cannot_be_read(acting, shop, routes, clock):
    world = acting()
    close_without_a_call(world, clock)
    shop.set_status(9)
    deliver_now(world.store, seconds=30)
    assert (routes.calls, failures(world)) == (
        [],
        [("deliver", "The status '9' has no mapping. Add it to `statuses`.")],
    )


@pytest.mark.parametrize("polled", [False, True])
@pytest.mark.parametrize("late_payment", ["reopen", "refund_due"])
@pytest.mark.parametrize(("shown_by", "calls"), [("status", []), ("payment", ["mark_paid"])])
def test_an_order_that_is_paid_between_its_close_and_the_call_is_never_cancelled(
    acting, shop, routes, clock, shown_by, calls, late_payment, polled
):
    world = acting(policies={"default": {"late_payment": late_payment}})
    close_without_a_call(world, clock)
    clock.advance(seconds=6)
    shop.set_status(PAID) if shown_by == "status" else shop.pay()
    if polled:
        world.read()
    deliver_now(world.store, seconds=30)
    assert (world.state(), status(shop), routes.called(), cases(world)) == ("paid", PAID, calls, [])


def test_payments_that_cover_the_order_only_before_a_refund_do_not_stop_the_close(acting, shop, routes, clock):
    world = acting()
    shop.pay(amount="5.00", trade_no="first")
    later(world, clock, minutes=1)
    world.refund(amount_minor=500)
    clock.advance(minutes=1)
    shop.pay(amount="5.00", trade_no="second")
    later(world, clock, minutes=30)
    assert (world.state(), routes.called()) == ("closed", ["close"])


def test_an_order_that_the_shop_extends_before_the_call_gets_its_time(acting, shop, routes, clock):
    shop.run("ALTER TABLE orders ADD ends datetime")
    world = acting(section={"orders": ORDERS.format(table="orders").replace(" FROM", ", ends AS deadline FROM")})
    close_without_a_call(world, clock)
    shop.run("UPDATE orders SET ends = ?", shop.local(-10))
    deliver_now(world.store, seconds=30)
    assert (world.state(), world.order().due_at, routes.calls) == ("pending", clock() + timedelta(minutes=10), [])
    later(world, clock, minutes=10)
    assert routes.called() == ["close"]


def test_money_that_a_gateway_reports_before_the_call_spares_the_stock(acting, shop, routes, clock):
    world = acting()
    close_without_a_call(world, clock)
    world.pay(route=Route.NOTIFICATION)
    world.sweep()
    assert (world.state(), status(shop), routes.called(), cases(world)) == ("paid", PAID, ["mark_paid"], [])


def test_a_forced_close_does_not_cancel_a_row_that_has_been_paid(acting, shop, routes, clock):
    world = acting()
    world.do(force_close, "A1", "Fraud", actor=ANNA)
    shop.set_status(PAID)
    world.sweep()
    later(world, clock, minutes=11)
    assert (world.state(), routes.calls, cases(world)) == ("closed", [], [("source_conflict", "disagreement")])


@on_each_database
def test_a_late_payment_reopens_the_row_and_then_marks_it_paid(acting, shop, routes, clock):
    world = acting()
    later(world, clock, minutes=30)
    world.pay(route=Route.NOTIFICATION)
    assert world.state() == "closed"
    world.sweep()
    assert routes.called() == ["close", "reopen", "mark_paid"]
    assert (world.state(), status(shop), cases(world)) == ("paid", PAID, [])


def test_an_order_stays_closed_while_the_shop_does_not_reopen_it_and_a_refund_ends_the_tries(acting, routes, clock):
    world = acting()
    later(world, clock, minutes=30)
    routes.obeys = False
    world.pay(route=Route.NOTIFICATION)
    world.sweep()
    assert (world.state(), len(failures(world)), cases(world)) == ("closed", 1, [("paid_but_closed", "asked")])
    world.refund()
    later(world, clock, seconds=5)
    assert (routes.called(), failures(world), cases(world)) == (["close", "reopen"], [], [])


def test_a_late_payment_does_not_revive_an_order_that_somebody_has_cancelled_in_the_shop(acting, shop, routes, clock):
    world = acting()
    later(world, clock, minutes=30)
    shop.set_status(CANCELLED)
    world.pay(route=Route.NOTIFICATION)
    world.sweep()
    assert (world.state(), routes.called(), cases(world)) == ("closed", ["close"], [("paid_but_closed", "in_shop")])


def test_a_person_reopens_an_unpaid_order_without_marking_it_paid(acting, shop, routes, clock):
    world = acting()
    later(world, clock, minutes=30)
    world.do(reopen, "A1", "The buyer called", clock() + timedelta(hours=2), actor=ANNA)
    world.sweep()
    assert (world.state(), status(shop), routes.called()) == ("pending", PENDING, ["close", "reopen"])
    later(world, clock, hours=2)
    assert (world.state(), status(shop)) == ("closed", CLOSED)


@pytest.mark.parametrize(
    ("row", "names", "calls", "left"),
    [
        (CLOSED, (), ["reopen", "mark_paid"], []),
        (CLOSED, ("mark_paid",), [], [("shop_action", "reopen_and_mark_paid")]),
        (CANCELLED, (), [], [("source_conflict", "disagreement")]),
    ],
)
def test_a_row_that_the_shop_closed_first_is_never_simply_marked_paid(
    acting, shop, routes, clock, row, names, calls, left
):
    world = acting(*names)
    world.pay(route=Route.NOTIFICATION)
    shop.set_status(row)
    world.sweep()
    later(world, clock, minutes=11)
    assert (world.state(), routes.called(), cases(world)) == ("paid", calls, left)


def test_a_shipped_order_is_completed_when_its_time_runs_out(acting, shop, routes, clock):
    world = acting(policies={"default": {"receipt": "1h"}})
    shop.set_status(SHIPPED)
    world.read()
    later(world, clock, hours=1)
    assert (world.state(), status(shop), routes.called()) == ("completed", COMPLETED, ["complete"])


@pytest.mark.parametrize(("unpaid_only", "calls"), [(False, ["close"]), (True, [])])
def test_a_paid_order_is_cancelled_only_by_a_route_that_can(acting, shop, routes, clock, unpaid_only, calls):
    close = routes.actions()["close"] | {"unpaid_only": unpaid_only}
    world = acting(actions={"close": close}, policies={"default": {"shipment": "1h"}})
    shop.pay()
    shop.set_status(PAID)
    world.read()
    later(world, clock, hours=1)
    assert (routes.called(), ("shop_action", "close") in cases(world)) == (calls, unpaid_only)


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_the_payment_that_the_shop_records_when_it_is_told_does_not_count_again(acting, routes, clock):
    world = acting()
    routes.records_payments = True
    run = world.reconcile(paid("A1", 400, "T1", clock()), paid("A1", 600, "T2", clock()))
    world.sweep()
    clock.advance(minutes=1)
    world.read(whole=True)
    assert (routes.called(), world.order().paid_minor, cases(world)) == (["mark_paid"], 1000, [])
    world.withdraw(run)
    assert (world.order().paid_minor, world.case_kinds()) == (0, ["taken_back"])


def test_nor_does_it_count_where_the_shop_had_listed_the_late_payment_itself(acting, shop, routes, clock):
    world = acting()
    routes.records_payments = True
    later(world, clock, minutes=30)
    shop.pay()
    later(world, clock, minutes=1)
    assert (routes.called(), world.order().paid_minor, cases(world)) == (["close", "reopen", "mark_paid"], 1000, [])


def test_a_second_payment_after_the_call_does_count(acting, shop, clock):
    world = acting()
    world.pay(at=clock() - timedelta(days=5), route=Route.NOTIFICATION)
    world.sweep()
    shop.pay()
    later(world, clock, minutes=1)
    assert world.owed() == [("duplicate_payment", 1000)]


def test_the_shop_is_not_told_of_money_that_was_taken_back_before_the_call(acting, routes, clock):
    world = acting()
    world.withdraw(world.reconcile(paid("A1", at=clock())))
    world.sweep()
    assert (routes.calls, world.case_kinds()) == ([], ["taken_back"])


def test_without_an_action_a_person_gets_one_case_which_ends_when_the_row_changes(acting, shop, routes, clock):
    world = acting("close")
    world.pay(route=Route.NOTIFICATION)
    world.sweep()
    later(world, clock, minutes=11)
    assert (cases(world), failures(world), routes.calls) == ([("shop_action", "mark_paid")], [], [])
    shop.set_status(CLOSED)
    later(world, clock, days=5)
    assert cases(world) == [("shop_action", "reopen_and_mark_paid")]
    shop.set_status(PAID)
    shop.pay(trade_no="manual")
    later(world, clock, minutes=1)
    assert (cases(world), world.order().paid_minor) == ([], 1000)


def test_a_payment_counts_once_the_order_is_not_to_be_marked_paid_any_more(acting, shop, clock):
    world = acting("close")
    later(world, clock, minutes=30)
    world.pay(route=Route.NOTIFICATION)
    world.sweep()
    world.refund()
    clock.advance(days=5)
    shop.pay()
    world.sweep()
    assert world.owed() == [("refund_due", 1000)]


def test_work_that_a_person_has_declined_does_not_come_back_as_another_case(acting, clock):
    world = acting("mark_paid")
    later(world, clock, minutes=30)
    assert cases(world) == [("shop_action", "close")]
    world.accept_cases()
    for _ in range(2):
        later(world, clock, minutes=11)
    assert cases(world) == []


def test_without_a_reopen_action_a_late_payment_waits_for_a_person_to_reopen_the_row(acting, shop, routes, clock):
    world = acting("close", "mark_paid")
    later(world, clock, minutes=30)
    world.pay(route=Route.NOTIFICATION)
    world.sweep()
    clock.advance(minutes=11)
    world.read(whole=True)
    assert (world.state(), cases(world)) == ("closed", [("paid_but_closed", "in_shop")])
    shop.set_status(PENDING)
    later(world, clock, minutes=1)
    assert (world.state(), status(shop), cases(world)) == ("paid", PAID, [])


def test_going_back_to_watching_stops_the_calls(acting, shop, connect, routes, clock):
    close_without_a_call(acting(), clock)
    world = connect(shop.section(actions=routes.actions()))
    world.sweep()
    assert (routes.calls, cases(world)) == ([], [("shop_action", "close")])


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_an_action_takes_the_place_of_its_webhook_and_of_no_other(acting, routes, receiver, clock):
    world = acting("close", **receiver.settings)
    world.place("B1", seconds=60)
    later(world, clock, minutes=30)
    world.pay(route=Route.NOTIFICATION)
    world.sweep()
    assert (routes.called(), receiver.types(), receiver.types("B1")) == (
        ["close"],
        ["order.reopen_requested"],
        ["order.closed"],
    )


def test_a_column_is_read_at_the_last_look_and_an_empty_one_stops_the_call(acting, shop, routes, clock):
    world = acting(
        actions={"close": routes.actions()["close"] | {"form": {"phone": "{phone}", "why": "{close_reason}"}}},
        section={"orders": ORDERS.format(table="orders").replace(" FROM", ", phone FROM")},
    )
    later(world, clock, minutes=30)
    assert failures(world) == [("deliver", "The request to the shop needs phone, and this order has none.")]
    shop.run("UPDATE orders SET phone = '+86 138'")
    later(world, clock, seconds=5)
    assert [call.body for call in routes.calls] == ["phone=%2B86%20138&why=unpaid"]

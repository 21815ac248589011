"""The short way for plain payments writes what `record_money` writes, and takes no other payment."""

from datetime import UTC, datetime, timedelta

import pytest

from closeout.movements import Kind, Movement, Route
from closeout.orders import actions
from closeout.orders.attempts import NewAttempt
from closeout.orders.cases import CaseKind, NewCase, open_cases
from closeout.orders.forced import request_forced_close
from closeout.orders.instalments import NewInstalment
from closeout.orders.intake import report_all
from closeout.orders.payments import record_money
from closeout.orders.plain_payments import lock_plain_payments
from closeout.store.tables.orders import State
from closeout.timers.arming import lease_backend
from tests.support.receiver import SECRET
from tests.support.rehearsals import rows_after
from tests.support.world import SHOP

NOWHERE = "http://127.0.0.1:1/"  # nothing here makes a call
TIMED = {"shipment": "2d", "remind_before": ["5m"], "timers": {"review": {"on": "paid", "after": "1d"}}}


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def database(request):
    return request.param


@pytest.fixture
def world(make_world):
    accounts = {"pay": {"gateway": "shop", "url": NOWHERE, "secret": SECRET}}
    world = make_world(shop_url=NOWHERE, shop_secret=SECRET, accounts=accounts, policies={"timed": TIMED})
    with world.store.write(SHOP) as tx:
        lease_backend(tx, "zset", "test", disarms=True)
    return world


def payment(order_no, payment_id=None, amount_minor=1000, currency="CNY", kind=Kind.PAYMENT, **more):
    return Movement(kind, (payment_id or f"P-{order_no}",), amount_minor, currency, order_no, **more)


def plain_among(world, movements):
    with world.store.write(SHOP, rehearsal=True) as tx:
        return [one.order_no for one in lock_plain_payments(tx, movements)]


def plain_payments(world, clock):
    """Place orders of every sort whose payment is plain, and return those payments."""
    orders = {
        "overdue": {"seconds": 1},
        "held": {},
        "with alarms": {"policy": "timed"},
        "at a gateway": {"account": "pay"},
        "in a cart": {"attempts": [NewAttempt("pay", "cart")]},
        "in that cart too": {"attempts": [NewAttempt("pay", "cart")]},
        "on delivery": {"pay_on_delivery": True},
        "watched": {"watched": True, "source": "shop"},
        **{f"imported {state}": {"state": state, "imported": True} for state in (State.PAID, State.COMPLETED)},
    }
    said = {
        '订单 "一" \\': {"payment_id": '支付 "一" \\', "account": "账户"},
        "dated": {"at": clock() - timedelta(hours=1, microseconds=1)},
        "far ahead": {"at": datetime(8999, 1, 1, 0, 0, 0, 1000, UTC)},
        "by a provider's id": {"payment_id": "pi_3MtwBwLkdIwHu7ix28a3tqPa"},
        "own number": {"payment_id": "own number"},
    }
    for order_no in (*orders, *said):
        world.place(order_no, **orders.get(order_no, {}))
    world.do(actions.hold, "held")
    clock.advance(seconds=5)
    return [payment(order_no, **said.get(order_no, {})) for order_no in (*said, *orders)]


def other_payments(world, clock):
    """Place orders whose payment is not plain, each for a reason of its own, and return those payments."""
    deposit = [NewInstalment(300, clock() + timedelta(hours=1)), NewInstalment(700, clock() + timedelta(hours=2))]
    for order_no in ("closed", "part paid", "short", "over", "in dollars", "listed", "named", "has a case", "twice"):
        world.place(order_no)
    for order_no in ("share 1", "share 2", "refunded", "mentioned", "session"):
        world.place(order_no)
    world.place("free", 0)
    world.place("deposit", instalments=deposit)
    world.place("forced", account="pay")
    world.place("shipped unpaid", pay_on_delivery=True)
    for order_no in ("unshared 1", "unshared 2"):
        world.place(order_no, attempts=[NewAttempt("pay", "unshared")])
    world.do(actions.cancel, "closed")
    world.do(actions.ship, "shipped unpaid")
    world.do(request_forced_close, "forced", "No stock")
    world.pay("part paid", 400)
    world.pay("unshared", 1500, route=Route.NOTIFICATION)
    world.pay(None, id="P-listed", route=Route.NOTIFICATION)
    world.pay(None, id="named", route=Route.NOTIFICATION)
    world.pay(None, 700, route=Route.STATEMENT, text="for mentioned")
    with world.store.write(SHOP) as tx:
        open_cases(tx, [NewCase(CaseKind.PAID_BUT_PENDING, "has a case", "has a case", 1000, "CNY")])
    clock.advance(seconds=5)
    whole = ("closed", "part paid", "listed", "named", "has a case", "twice", "mentioned", "refunded", "deposit")
    return [
        *map(payment, (*whole, "forced", "shipped unpaid", "unshared 1", "unknown")),
        payment("short", amount_minor=999),
        payment("over", amount_minor=1001),
        payment("free", amount_minor=0),
        payment("in dollars", currency="USD"),
        payment("twice", "again"),
        payment("share 1", "both"),
        payment("share 2", "both"),
        payment("refunded", "R1", kind=Kind.REFUND),
        payment("session", "cs_test_1"),
    ]


@pytest.mark.parametrize("more", [0, 20])  # a long list is inserted in another way
def test_plain_payments_leave_the_same_rows_as_on_the_general_path(world, clock, more):
    movements = plain_payments(world, clock) + [payment(world.place(f"A{n}")) for n in range(more)]
    assert plain_among(world, movements) == [one.order_no for one in movements]
    short = rows_after(world, lambda tx: report_all(tx, movements))
    assert short == rows_after(world, lambda tx: record_money(tx, movements, Route.API))
    assert len(short["ledger"]) == len(movements)
    assert len(short["deliveries"]) == len(movements) - 3
    assert any(attempt["next_at"] for attempt in short["attempts"])


def test_every_other_payment_of_a_batch_is_left_to_the_general_path(world, clock):
    others = other_payments(world, clock)
    assert plain_among(world, others) == []
    movements = [payment(world.place("A1")), *others]
    assert plain_among(world, movements) == ["A1"]
    # Each path counts the arrivals of its own records.
    mixed = rows_after(world, lambda tx: report_all(tx, movements), ignoring=["arrival"])
    assert mixed == rows_after(world, lambda tx: record_money(tx, movements, Route.API), ignoring=["arrival"])

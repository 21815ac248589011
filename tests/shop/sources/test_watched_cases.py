"""Watch mode's cases: Closeout changes no order and sends no event, but it shows people the money that is wrong."""

import pytest

from closeout.backoffice.casework.decisions import Decision, offered_acts
from closeout.backoffice.casework.resolutions import accept
from closeout.movements import Route
from closeout.reconcile.queue import Request, reconcile
from closeout.reconcile.runs import Trigger
from closeout.store import Actor
from closeout.store.tables.reconcile import findings
from tests.support.shop_tables import CANCELLED, CLOSED, PAID, PAYMENTS, STATUSES

REFUNDED = 6


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def watching(shop, connect, receiver):
    queries = {"payments": f"{PAYMENTS} WHERE type = 'payment'", "refunds": f"{PAYMENTS} WHERE type = 'refund'"}
    world = connect(shop.section(statuses=STATUSES | {str(REFUNDED): "refunded"}, **queries), **receiver.settings)
    yield world
    assert world.events() == []


def run(world):
    done = reconcile(world.store, Request(Trigger.COMMAND), Actor.shell())
    with world.store.read() as tx:
        found = tx.conn.execute(findings.select().where(findings.c.run_id == done.id))
        return [(one.kind, one.action, one.case_id) for one in found]


def test_a_double_payment_is_a_case_until_one_is_refunded(watching, shop):
    shop.place(status=PAID)
    shop.pay(trade_no="first")
    shop.pay(trade_no="second")
    watching.read()
    (case,) = watching.open_cases()
    assert (case.amount_minor, run(watching)) == (1000, [("duplicate_payment", "case", case.id)])
    shop.pay(type="refund")
    watching.read()
    assert (watching.owed(), run(watching)) == ([], [])


@pytest.mark.parametrize("closed", [CLOSED, CANCELLED])
@pytest.mark.parametrize("mended", [PAID, REFUNDED])
def test_a_paid_order_that_the_shop_closed_is_a_case_until_its_row_changes(watching, shop, clock, closed, mended):
    shop.place(status=closed)
    shop.pay()
    watching.read()
    (case,) = watching.open_cases()
    assert (case.amount_minor, run(watching)) == (1000, [("paid_but_closed", "case", case.id)])
    clock.advance(minutes=1)
    shop.set_status(mended)
    watching.read()
    assert (watching.owed(), run(watching), watching.source_status().paid_but_closed.orders) == ([], [], 0)


def test_a_part_payment_of_a_closed_order_is_owed_back(watching, shop):
    shop.place(status=CLOSED)
    shop.pay(amount="4.00")
    watching.read()
    assert watching.owed() == [("refund_due", 400)]


def test_a_row_that_says_refunded_does_not_explain_a_second_payment(watching, shop):
    shop.place(status=REFUNDED)
    shop.pay(trade_no="first")
    shop.pay(trade_no="second")
    watching.read()
    assert watching.owed() == [("paid_but_closed", 1000)]


def test_refunded_history_never_has_a_case(watching, shop):
    shop.place(status=CANCELLED, minutes_ago=9000)
    shop.pay(minutes_ago=9000)
    shop.pay(type="refund", minutes_ago=8000)
    watching.read()
    assert [row.action for row in watching.audit("A1") if row.action.startswith("case.")] == []


@pytest.mark.parametrize(("status", "left"), [(PAID, []), (CLOSED, [("paid_but_closed", 1000)])])
def test_a_payment_that_the_shop_missed_becomes_a_case_in_a_run(watching, shop, clock, status, left):
    shop.place()
    watching.read()
    watching.pay(route=Route.NOTIFICATION)
    found = run(watching)
    (case,) = watching.open_cases()
    assert (found, watching.order().wait) == ([("paid_but_pending", "case", case.id)], None)
    clock.advance(minutes=1)
    shop.set_status(status)
    watching.read()
    assert watching.owed() == left


def test_a_case_that_a_person_accepted_stays_closed(watching, shop):
    shop.place(status=CANCELLED)
    shop.pay()
    watching.read()
    (case,) = watching.open_cases()
    assert offered_acts(case, watching.order()) == ["accept"]
    with watching.store.write(Actor.person("anna")) as tx:
        accept(tx, Decision(case.id, case.version, watching.order().version, "Refunded in cash"))
    shop.set_status(CLOSED)
    watching.read()
    assert (run(watching), watching.owed()) == ([], [])

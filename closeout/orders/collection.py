"""Orders that are shipped before they are paid: paid on delivery, or captured on shipping.

Such an order has `collect_by` until its money comes. Its time to confirm receipt starts only then, so that no timeout
makes an unpaid sale final.
"""

from collections.abc import Collection

from sqlalchemy import exists, select

from closeout.orders import transition
from closeout.orders.attempts import restart_early_queries, shut_other_attempts, unqueue_attempts
from closeout.orders.cases import CaseKind, NewCase, open_cases_once
from closeout.orders.events import EventType
from closeout.orders.model import Order
from closeout.services.audit.log import AuditEntry
from closeout.store import Tx
from closeout.store.tables.orders import AttemptStatus, State, attempts


def start_collection(tx: Tx, shipped: Collection[Order]) -> None:
    """Begin to wait for the money of locked orders that have just been shipped unpaid. Their attempts stay payable."""
    if with_attempts := [order.id for order in shipped if order.has_attempts and not order.watched]:
        unqueue_attempts(tx, with_attempts)
        restart_early_queries(tx, with_attempts)


def mark_collected(tx: Tx, order: Order) -> None:
    """Record that a locked order which was shipped unpaid is paid in full, and tell the shop. Its state stays."""
    values = transition.as_collected(State(order.state))
    why = AuditEntry("order.paid", reason="collected")
    transition.change(tx, [order.id], order.state, values, why, event=None if order.watched else EventType.PAID)
    if order.has_attempts and not order.watched:
        shut_other_attempts(tx, [order.id])


def stop_awaiting_capture(tx: Tx, shut: Collection[Order]) -> None:
    """Make the money of these locked orders due now, if they shipped on an authorisation and have no open attempt."""
    shipped = [one for one in shut if one.awaits_collection and not (one.pay_on_delivery or one.collection_missed)]
    for order in shipped:
        is_open = (attempts.c.order_id == order.id) & (attempts.c.status == AttemptStatus.OPEN.value)
        if not tx.conn.scalar(select(exists().where(is_open))):
            why = AuditEntry("order.authorisation_ended")
            transition.change(tx, [order.id], order.state, transition.collected_by(tx.now), why)


def report_uncollected(tx: Tx, late: Collection[Order]) -> None:
    """Open a case for each of these locked orders, whose money has missed its limit, and ask their gateways again."""
    kind = CaseKind.UNCOLLECTED
    open_cases_once(tx, [NewCase(kind, one.order_no, one.order_no, one.owed_minor, one.currency) for one in late])
    restart_early_queries(tx, [order.id for order in late if order.has_attempts])

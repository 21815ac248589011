"""Updating known orders to match their rows: forward only, and with no event, since the shop made the change itself."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

from sqlalchemy import bindparam, func

from closeout.clock import rfc3339
from closeout.orders import transition
from closeout.orders.attempts import queue_attempts, shut_other_attempts, unqueue_attempts
from closeout.orders.collection import start_collection
from closeout.orders.deposits import note_kept_deposits
from closeout.orders.model import LIVE, Order
from closeout.services.audit.log import AuditEntry
from closeout.shop.sources.admission import pause_for_skew
from closeout.shop.sources.awaited import (
    FORWARD,
)
from closeout.shop.sources.copies import ALWAYS, Copy
from closeout.shop.sources.payment_terms import as_unpaid, follow_payment_terms, leaves_unpaid
from closeout.shop.sources.rows import OrderRow
from closeout.shop.sources.shards import ConfiguredSource
from closeout.store import Tx
from closeout.store.tables.orders import CloseReason, State, orders

MIRRORED = "order.mirrored"

_BY_ID = orders.update().where(orders.c.id == bindparam("order_id"))


def follow(tx: Tx, shop: ConfiguredSource, pairs: Sequence[tuple[Order, OrderRow]], copies: Mapping[str, Copy]) -> None:
    """Update locked orders to match their rows, within the state changes that a row is allowed to make."""
    alike: defaultdict[tuple[str, State, CloseReason | None, bool], list[Order]] = defaultdict(list)
    closing_times = []
    for order, row in pairs:
        if order.deadline and not order.watched and order.created_at - row.created_at > shop.source.max_skew:
            pause_for_skew(tx, shop, row.created_at - order.created_at)  # `timezone` was changed after it was armed
        _follow_terms(tx, order, row, copies[order.order_no])
        follow_payment_terms(tx, order, row, AuditEntry(MIRRORED, reason="terms"))
        if (row.account, row.metadata) != (order.account, order.metadata or {}):
            transition.annotate(tx, [order.id], {"account": row.account, "metadata": row.metadata or None})
        if moves := _may_move(order, row.state, copies[order.order_no].state):
            alike[order.state, row.state, _reason(order, row), leaves_unpaid(order, row)].append(order)
        if row.closed_at and (moves or (order.watched and order.closed_at)):
            closing_times.append({"order_id": order.id, "closed_at": row.closed_at})
    for (before, after, reason, is_unpaid), group in alike.items():
        onward = as_unpaid(before, after) if is_unpaid else _as_paid_or_later(tx, after)
        values = transition.as_closed(reason, shop.name) if reason else onward
        transition.change(tx, [order.id for order in group], before, values, AuditEntry(MIRRORED, reason=reason))
        if reason and (with_a_deposit := [order.id for order in group if order.forfeit_minor]):
            note_kept_deposits(tx, with_a_deposit)
        asked = [order.id for order in group if order.has_attempts and not order.watched]
        # As after a cancel or a payment, an attempt that is still open at the gateway is shut.
        if reason:
            queue_attempts(tx, asked)
        elif is_unpaid:
            start_collection(tx, group)
        elif asked and before == State.PENDING:
            shut_other_attempts(tx, asked)
    if closing_times:
        tx.conn.execute(_BY_ID, closing_times)


def _may_move(order: Order, state: State, row_was: str) -> bool:
    if state == State.CLOSED and order.watched:
        return order.state != State.CLOSED
    if state == State.CLOSED:
        # The row is out of date if it was closed before the order was reopened, or never showed its payment.
        unaware = row_was == State.PENDING and order.state != State.PENDING and order.paid_minor > order.refunded_minor
        return order.state in LIVE and row_was != State.CLOSED and not unaware
    if order.state == State.CLOSED:
        # Once Closeout acts, only money or a person reopens an order: its stock has been released.
        return order.watched and state != State.PENDING
    return FORWARD.index(state) > FORWARD.index(State(order.state))


def _reason(order: Order, row: OrderRow) -> CloseReason | None:
    was_paid = row.reason == CloseReason.UNPAID and order.state != State.PENDING
    return CloseReason.CANCELLED if was_paid else row.reason


def _as_paid_or_later(tx: Tx, state: State) -> transition.Values:
    later = {State.SHIPPED: transition.as_shipped(), State.COMPLETED: transition.as_completed()}.get(state, {})
    return {**transition.as_paid(), **later, "paid_at": func.coalesce(orders.c.paid_at, tx.now_ms)}


def _follow_terms(tx: Tx, order: Order, row: OrderRow, copy: Copy) -> None:
    """Update an order's price, deadline or creation time, after the shop changed it or a setting was corrected."""
    values: dict[str, object] = {}
    detail: dict[str, object] = {}
    is_pending = order.state == State.PENDING
    if row.created_at != order.created_at:
        values["created_at"], detail["created_at"] = row.created_at, rfc3339(row.created_at)
    if row.amount_minor != order.amount_minor and row.currency == order.currency and (is_pending or order.watched):
        values["amount_minor"] = row.amount_minor
        detail |= {"was": order.amount_minor, "amount_minor": row.amount_minor, "currency": order.currency}
    # Compared with the row's last deadline and not the order's, which a person may have extended.
    has_moved = deadline_of(row, copy) != copy.deadline and not order.covered_minor  # a paid deposit's is past
    if has_moved and is_pending:
        values |= transition.on_timer_unless_held(transition.ms(row.deadline))
        unqueue_attempts(tx, [order.id] if order.has_attempts else [])
    elif has_moved and order.watched and order.ended_state == State.PENDING:
        values["ended_deadline"] = row.deadline
    was_refunded = order.close_reason == CloseReason.REFUNDED
    if order.watched and order.closed_at and row.reason and (row.reason == CloseReason.REFUNDED) != was_refunded:
        values["close_reason"] = row.reason.value
    if values:
        transition.change(
            tx, [order.id], order.state, values, AuditEntry(MIRRORED, reason="terms", detail=detail or None)
        )


def deadline_of(row: OrderRow, old: Copy | None) -> datetime:
    """Return the deadline to keep in a row's copy. A row that gives none once it is paid or closed keeps its last."""
    return row.deadline or (old.deadline if old and row.state != State.PENDING else ALWAYS)

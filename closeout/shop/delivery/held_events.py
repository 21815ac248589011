"""Events that are held after a restore: previewing them, and dropping the stale ones when a person resumes.

Replaying the shop's history writes every event again under a new id. A payment, its cancellation and its refund would
tell the shop to fulfil the order and to refund it once more, so each event is compared with the order's final state.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import exists, select, union

from closeout.language import N_
from closeout.orders import pauses
from closeout.orders.actions import repeat_close
from closeout.orders.alarms import can_be_reminded
from closeout.orders.cases import IS_OPEN, CaseKind, find_cases
from closeout.orders.events import EventType, emit, first_held_id
from closeout.orders.model import BATCH, Order, orders_by_id
from closeout.orders.named_timers import read_timers
from closeout.services.audit import log as audit
from closeout.shop.delivery.queue import bring_forward
from closeout.store import Actor, Store, Tx
from closeout.store.sql import among
from closeout.store.tables.cases import cases
from closeout.store.tables.orders import Late, State, deliveries, events


class Stale(StrEnum):
    """The reason why a held event is out of date."""

    SUPERSEDED = "event_superseded"
    ORDER_CLOSED = "event_order_closed"
    ORDER_OPEN = "event_order_open"
    SHIPPED = "event_order_shipped"
    REFUNDED = "event_order_refunded"
    NOT_ASKED = "event_not_asked"
    NOT_OWED = "event_not_owed"
    OTHER_SUM = "event_other_sum"
    NOT_AWAITED = "event_not_awaited"
    TIMER_CHANGED = "event_timer_changed"


STALE_BECAUSE: dict[str, str] = {
    Stale.SUPERSEDED: N_("A later event takes its place."),
    Stale.ORDER_CLOSED: N_("The order is closed."),
    Stale.ORDER_OPEN: N_("The order is open again."),
    Stale.SHIPPED: N_("The order has been shipped already."),
    Stale.REFUNDED: N_("The order has been refunded in full."),
    Stale.NOT_ASKED: N_("The reason to reopen the order has gone."),
    Stale.NOT_OWED: N_("No refund is owed any more."),
    Stale.OTHER_SUM: N_("The sum that is owed has changed."),
    Stale.NOT_AWAITED: N_("The order is not waiting for payment by that deadline any more."),
    Stale.TIMER_CHANGED: N_("The timer has been removed or set again."),
}


class HeldEvent(NamedTuple):
    order: Order
    type: str
    amount_minor: int  # what is owed, for a refund; otherwise the order's amount
    stale: Stale | None = None  # None for one that goes out
    id: int | None = None  # None for one that resuming writes, in place of a stale one
    public_id: str | None = None


def held_page(tx: Tx, after_order_id: int, limit: int) -> tuple[list[HeldEvent], int | None]:
    """Return what resuming would do with the events of `limit` orders, and the cursor for the next page."""
    order_ids = _held_order_ids(tx, after_order_id, limit + 1)
    return _evaluate(tx, orders_by_id(tx, order_ids[:limit])), order_ids[limit - 1] if order_ids[limit:] else None


def every_held_event(store: Store) -> Iterator[HeldEvent]:
    for order_ids in _batches(store):
        with store.read() as tx:
            evaluated = _evaluate(tx, orders_by_id(tx, order_ids))
        yield from evaluated


def resume(
    store: Store, actor: Actor, scope: str, per_second: int = pauses.DEFAULT_DRAIN_PER_SECOND
) -> tuple[bool, int]:
    """End a pause at a person's request. Return whether it was paused, and how many held events were dropped.

    The hold on events is released last, so a call that is interrupted sends nothing and can be repeated.
    """
    pauses.check_rate(per_second)
    dropped = 0
    for order_ids in _batches(store) if scope == pauses.EVERYTHING else ():
        with store.write(actor) as tx:
            dropped += _drop_stale(tx, order_ids)
    with store.write(actor) as tx:
        return pauses.resume(tx, scope, per_second), dropped


def _batches(store: Store) -> Iterator[list[int]]:
    with store.read() as tx:
        order_ids = _held_order_ids(tx)  # in one go, since each page would sort all held events again
    for start in range(0, len(order_ids), BATCH):
        yield order_ids[start : start + BATCH]


def _held_order_ids(tx: Tx, after_order_id: int = 0, limit: int | None = None) -> list[int]:
    if (first_id := first_held_id(tx)) is None:
        return []
    held = union(select(events.c.order_id).where(events.c.id >= first_id), select(deliveries.c.order_id)).subquery()
    # "+ 0" keeps the planner from using the index by order, which also covers all events from before the restore.
    query = select(held.c.order_id).where(held.c.order_id + 0 > after_order_id).order_by(held.c.order_id + 0)
    return list(tx.conn.scalars(query.limit(limit)))


def _evaluate(tx: Tx, orders: Sequence[Order]) -> list[HeldEvent]:
    """Evaluate these orders' held events: those written since the restore, and those undelivered in the backup."""
    if not orders or (first_id := first_held_id(tx)) is None:
        return []
    is_held = (events.c.id >= first_id) | exists().where(deliveries.c.event_id == events.c.id)
    query = select(events).where(among(events.c.order_id, [order.id for order in orders]), is_held)
    by_order = defaultdict(list)
    for event in tx.conn.execute(query.order_by(events.c.id)):
        by_order[event.order_id].append(event)
    owed_minor = Counter[str | None]()
    of_orders = among(cases.c.order_no, [order.order_no for order in orders])
    for case in find_cases(tx, of_orders, cases.c.kind == CaseKind.REFUND_DUE.value, IS_OPEN):
        owed_minor[case.order_no] += case.amount_minor or 0
    return [
        one
        for order in orders
        for one in _evaluate_order(order, by_order[order.id], owed_minor[order.order_no], first_id, tx.now)
    ]


def _evaluate_order(
    order: Order, held: Sequence[Any], owed_minor: int, first_id: int, now: datetime
) -> Iterator[HeldEvent]:
    replacements = []
    for place, event in enumerate(held):
        later_types = {later.type for later in held[place + 1 :]}
        stale = _why_stale(order, event, later_types, owed_minor, now)
        amount_minor = event.refund_due_minor or order.amount_minor
        yield HeldEvent(order, event.type, amount_minor, stale, event.id, event.public_id)
        if stale == Stale.OTHER_SUM:
            replacements.append(HeldEvent(order, EventType.REFUND_DUE, owed_minor))
        # A request from before the backup may have reached the shop, which then holds stock for a closed order.
        lapsed = event.type == EventType.REOPEN_REQUESTED and order.state == State.CLOSED and order.late != Late.ASKED
        if lapsed and event.id < first_id and EventType.CLOSED not in later_types:
            replacements.append(HeldEvent(order, EventType.CLOSED, order.amount_minor))
    yield from replacements


def _why_stale(order: Order, event: Any, later_types: Collection[str], owed_minor: int, now: datetime) -> Stale | None:
    match event.type:
        case EventType.TIMER:
            return None if _timer_stands(order, event) else Stale.TIMER_CHANGED
        case EventType.REMINDER if order.deadline != event.deadline or not can_be_reminded(order, now):
            return Stale.NOT_AWAITED
        case EventType.PAID | EventType.REOPENED:
            if order.state == State.CLOSED:
                return Stale.ORDER_CLOSED
            if order.state in (State.SHIPPED, State.COMPLETED) and event.state in (State.PENDING, State.PAID):
                return Stale.SHIPPED
            if event.state == State.PAID and 0 < order.paid_minor <= order.refunded_minor:
                return Stale.REFUNDED
            if EventType.CLOSED in later_types:
                return Stale.SUPERSEDED
        case EventType.INSTALMENT_PAID if order.state != State.PENDING:
            return Stale.ORDER_CLOSED if order.state == State.CLOSED else Stale.SUPERSEDED
        case EventType.CLOSED if order.state != State.CLOSED:
            return Stale.ORDER_OPEN
        case EventType.REOPEN_REQUESTED if order.late != Late.ASKED and event.type not in later_types:
            return Stale.NOT_ASKED
        case EventType.REFUND_DUE if not owed_minor:
            return Stale.NOT_OWED
        case EventType.REFUND_DUE if event.refund_due_minor != owed_minor and event.type not in later_types:
            return Stale.OTHER_SUM
    return Stale.SUPERSEDED if event.type in later_types else None


def _timer_stands(order: Order, event: Any) -> bool:
    """Return whether the timer that an event announces has been neither removed nor set again since."""
    return any(timer.name == event.details["timer"] and not timer.is_running for timer in read_timers(order.timers))


def _drop_stale(tx: Tx, order_ids: Collection[int]) -> int:
    evaluated = _evaluate(tx, orders_by_id(tx, order_ids, lock=True))
    stale = {one.id: one for one in evaluated if one.id and one.stale}
    tx.conn.execute(deliveries.delete().where(among(deliveries.c.event_id, stale)))
    tx.conn.execute(events.delete().where(among(events.c.id, stale)))
    audit.record_all(tx, [_dropped(one) for one in stale.values()])
    for one in evaluated:
        if one.id is None and one.type == EventType.CLOSED:
            repeat_close(tx, one.order)
        elif one.id is None:
            emit(tx, [one.order.id], EventType.REFUND_DUE, refund_due_minor=one.amount_minor)
    bring_forward(tx, {one.order.id for one in stale.values()})  # later events shared a dropped one's back-off
    return len(stale)


def _dropped(event: HeldEvent) -> audit.AuditEntry:
    detail = {"event": f"evt_{event.public_id}", "type": event.type}
    return audit.AuditEntry("event.dropped", event.order.order_no, event.stale, detail)

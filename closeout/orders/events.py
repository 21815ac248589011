"""Events for the shop: writing them, their JSON form, and the feed from which a shop can poll them.

An event is written in the transaction of the change that it announces. An order has the same JSON form in the API, the
feed and webhooks. After a restore, webhooks and the feed are held back for as long as the restore's pause lasts.
"""

from collections import namedtuple
from collections.abc import Collection, Mapping
from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import BigInteger, Boolean, ColumnElement, Text, bindparam, func, select

from closeout.clock import rfc3339, to_ms
from closeout.orders.instalments import schedule_of
from closeout.orders.named_timers import read_timers
from closeout.orders.pauses import EVERYTHING, pauses_in_force
from closeout.store import Store, Tx
from closeout.store.facts import read_fact, write_fact
from closeout.store.prepared import Prepared
from closeout.store.sql import NOW, RandomId, among_ids, among_param
from closeout.store.tables.orders import SNAPSHOT, State, Wait, deliveries, events, orders
from closeout.store.transaction import Actor


class EventType(StrEnum):
    PAID = "order.paid"
    INSTALMENT_PAID = "order.instalment_paid"
    CLOSED = "order.closed"
    COMPLETED = "order.completed"
    REOPEN_REQUESTED = "order.reopen_requested"
    REOPENED = "order.reopened"
    REFUND_DUE = "order.refund_due"
    REMINDER = "order.reminder"
    TIMER = "order.timer"


# These announce no change of the order, so the shop has nothing to refuse.
ALARM_EVENTS = (EventType.REMINDER, EventType.TIMER)
# These are delivered first, because a buyer is waiting for them. Nobody waits for a close or a completion.
_URGENT = (
    EventType.PAID,
    EventType.INSTALMENT_PAID,
    EventType.REOPEN_REQUESTED,
    EventType.REOPENED,
    EventType.REFUND_DUE,
)
_SHOP_FACT = "shop_listens"


def is_from_sources(order_id: ColumnElement[int]) -> ColumnElement[bool]:
    """Return the condition that an order is from one of the sources in the parameter "sources"."""
    # Selected by its key, so that no planner starts from the sources' orders, which have no index.
    source = select(func.coalesce(orders.c.source, "")).where(orders.c.id == order_id).scalar_subquery()
    return among_param(source, "sources")


_INSERT = events.insert().from_select(
    ["public_id", "type", "at", "refund_due_minor", "details", "order_id", *SNAPSHOT],
    select(
        RandomId(),
        bindparam("event_type", type_=Text),
        NOW,
        bindparam("owed", type_=BigInteger),
        bindparam("particulars", type_=events.c.details.type),
        orders.c.id,
        *(orders.c[name] for name in SNAPSHOT),
    ).where(among_ids(orders.c.id, "ids")),
)
_EMIT, _EMIT_RETURNING = Prepared(_INSERT), Prepared(_INSERT, read=[events.c.id])
_TO_QUEUE = select(events.c.id, events.c.order_id, events.c.at, bindparam("is_urgent", type_=Boolean)).where(
    among_ids(events.c.id, "ids")
)
_QUEUE, _QUEUE_FOR_SOURCES = (
    Prepared(deliveries.insert().from_select(["event_id", "order_id", "next_at", "urgent"], query))
    for query in (_TO_QUEUE, _TO_QUEUE.where(is_from_sources(events.c.order_id)))
)


def emit(
    tx: Tx,
    order_ids: Collection[int],
    event_type: EventType,
    *,
    refund_due_minor: int | None = None,
    details: Mapping[str, object] | None = None,
) -> None:
    """Write an event for each of these locked orders, with a snapshot of the order, and queue its delivery.

    `details` are further fields of the event's `data`.
    """
    values = {
        "ids": order_ids,
        "event_type": event_type.value,
        "now": tx.now_ms,
        "owed": refund_due_minor,
        "particulars": details,
    }
    if shop_listens(tx):
        _QUEUE.run(tx.conn, ids=_EMIT_RETURNING.column(tx.conn, **values), is_urgent=event_type in _URGENT)
    elif sources := tx.settings.sources_with_actions:
        ids = _EMIT_RETURNING.column(tx.conn, **values)
        _QUEUE_FOR_SOURCES.run(tx.conn, ids=ids, is_urgent=event_type in _URGENT, sources=sources)
    else:
        _EMIT.run(tx.conn, **values)


def shop_listens(tx: Tx, source: str | None = None) -> bool:
    """Return whether an order's events are delivered: as webhooks, or by the actions of its `source`.

    The database is consulted too, because a command that cron runs without the servers' environment must still queue
    them.
    """
    settings = tx.settings
    return settings.shop_url is not None or source in settings.sources_with_actions or bool(read_fact(tx, _SHOP_FACT))


def asks_before_reopening(tx: Tx, source: str | None) -> bool:
    """Return whether an order stays closed until the shop agrees: by its answer, or by the row in its `source`."""
    return source is not None or shop_listens(tx)


def publish_shop_setting(store: Store) -> None:
    """Record in the database whether the shop receives webhooks. The role that delivers them calls this at startup."""
    with store.write(Actor.system("settings")) as tx:
        write_fact(tx, _SHOP_FACT, store.settings.shop_url is not None)


Document = dict[str, Any]

_UNCHANGING = ("order_no", "currency", "created_at", "policy", "account", "metadata", "pay_on_delivery", "source")
SELECT_EVENTS = select(events, *(orders.c[name] for name in _UNCHANGING)).join_from(
    events, orders, orders.c.id == events.c.order_id
)
# Its rows as tuples, whose fields are several times quicker to read than a Row's.
EventRow = namedtuple("EventRow", SELECT_EVENTS.selected_columns.keys())  # type: ignore[misc]


def order_document(order: Any, now: datetime) -> Document:
    """Return the JSON form of an order. `order` is an Order, or a row of SELECT_EVENTS."""
    return {
        "order_no": order.order_no,
        "state": order.state,
        "overdue": order.deadline is not None and order.deadline <= now,
        "amount_minor": order.amount_minor,
        "paid_minor": order.paid_minor,
        "refunded_minor": order.refunded_minor,
        "written_off_minor": order.written_off_minor,
        "kept_minor": order.kept_minor,
        "currency": order.currency,
        "instalments": [
            {"amount_minor": one.amount_minor, "deadline": rfc3339(one.deadline), "paid": one.is_paid}
            for one in schedule_of(order)
        ],
        "pay_on_delivery": bool(order.pay_on_delivery),
        "collect_by": rfc3339(order.collect_by) if order.collect_by and order.state != State.CLOSED else None,
        "deadline": order.deadline and rfc3339(order.deadline),
        "created_at": rfc3339(order.created_at),
        "closed_at": order.closed_at and rfc3339(order.closed_at),
        "close_reason": order.close_reason,
        "closed_by": order.closed_by,
        "version": order.version,
        "held": order.wait == Wait.HELD,
        "waiting": order.wait,
        "policy": order.policy,
        "account": order.account,
        "metadata": order.metadata or {},
        "timers": [timer.document() for timer in read_timers(order.timers)],
    }


def event_document(event: Any) -> Document:
    """Return the JSON form of an event. `event` is a row of SELECT_EVENTS."""
    data = order_document(event, event.at) | (event.details or {})
    if event.refund_due_minor is not None:
        data["refund_due_minor"] = event.refund_due_minor
    return {"id": f"evt_{event.public_id}", "type": event.type, "timestamp": rfc3339(event.at), "data": data}


PAUSE_REASON = "restore"


def first_id_after_restore(restored_at_ms: int) -> int:
    """Return an event id above any that can have been issued before a restore, so that no shop's cursor is past it."""
    return restored_at_ms * 1000


def first_held_id(tx: Tx) -> int | None:
    """Return the id from which events are held back after a restore, or None if none are."""
    for pause in pauses_in_force(tx):
        if (pause.scope, pause.reason) == (EVERYTHING, PAUSE_REASON):
            return first_id_after_restore(to_ms(pause.paused_at))
    return None


def events_are_held(tx: Tx) -> bool:
    return first_held_id(tx) is not None


def read_feed(tx: Tx, *, after: int, limit: int) -> tuple[list[Document], int]:
    """Return the next events, oldest first, and the next cursor. The cursor never skips an event that commits late."""
    horizon = None if events_are_held(tx) else tx.horizon(events)
    if horizon is None:
        return [], after
    query = SELECT_EVENTS.where(events.c.id > after, events.c.id <= horizon).order_by(events.c.id).limit(limit)
    rows = tx.conn.execute(query).all()
    return [event_document(row) for row in rows], rows[-1].id if rows else after

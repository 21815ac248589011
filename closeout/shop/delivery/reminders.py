"""Dropping the reminders that went out of date while they waited to be delivered. They stay in the feed."""

from collections.abc import Collection

from sqlalchemy import exists, select

from closeout.orders.alarms import can_be_reminded
from closeout.orders.events import EventType
from closeout.orders.model import orders_by_id
from closeout.services.audit import log as audit
from closeout.store import Tx
from closeout.store.sql import among
from closeout.store.tables.orders import deliveries, events

_later = events.alias("later")
_IS_SUPERSEDED = exists().where(
    _later.c.order_id == events.c.order_id, _later.c.id > events.c.id, _later.c.type == EventType.REMINDER.value
)
_REMINDERS = select(events.c.id, events.c.public_id, events.c.order_id, events.c.deadline, _IS_SUPERSEDED)


def drop_stale_reminders(tx: Tx, event_ids: Collection[int]) -> set[int]:
    """Take those of these reminders off the queue that no longer hold, and return their ids.

    One holds while it is its order's latest, and the order can still be paid by the deadline that it names.
    """
    reminders = tx.conn.execute(_REMINDERS.where(among(events.c.id, event_ids))).all()
    orders = {order.id: order for order in orders_by_id(tx, {reminder.order_id for reminder in reminders})}
    dropped = {}
    for event_id, public_id, order_id, deadline, is_superseded in reminders:
        order = orders[order_id]
        if is_superseded or order.deadline != deadline or not can_be_reminded(order, tx.now):
            detail = {"event": f"evt_{public_id}"}
            dropped[event_id] = audit.AuditEntry("reminder.dropped", order.order_no, detail=detail)
    if dropped:
        tx.conn.execute(deliveries.delete().where(among(deliveries.c.event_id, dropped)))
        audit.record_all(tx, list(dropped.values()))
    return set(dropped)

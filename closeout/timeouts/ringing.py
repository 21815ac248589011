"""Acting on the alarms that are due: sending reminders, firing named timers, and reporting uncollected money.

A pause makes them wait, as it does timeouts. An outage of the API does not: they change no state, and whatever the shop
could not report, it knows itself.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from closeout.orders.alarms import changing_alarms
from closeout.orders.attempts import authorised_among
from closeout.orders.collection import report_uncollected
from closeout.orders.events import EventType, emit
from closeout.orders.model import SELECT_ORDERS, Order
from closeout.orders.transition import annotate
from closeout.retries import split_on_error
from closeout.store import Actor, Store, Tx
from closeout.store.prepared import Prepared
from closeout.store.sql import among_param, has_come
from closeout.store.tables.orders import orders
from closeout.timeouts.backlog import paused_among
from closeout.timeouts.closing import RETRY_AFTER_ERROR_MS
from closeout.timers.arming import queue_alarms

log = logging.getLogger(__name__)

_DUE = SELECT_ORDERS.where(among_param(orders.c.id, "ids"), has_come(orders.c.alarm_at))
# An order that somebody else has locked is skipped. Its alarm is still set, so it will be tried again.
_LOCK_DUE = Prepared(_DUE.with_for_update(skip_locked=True))


@dataclass(slots=True)
class Rung:
    """The ids of the orders whose alarms were acted on, and of those whose alarms were put off."""

    won: list[int] = field(default_factory=list)
    put_off: list[int] = field(default_factory=list)


def ring(store: Store, order_ids: Sequence[int], actor: Actor) -> Rung:
    """Ring the alarms of these orders that are due now. An error in one order does not hold up the others."""

    def act(part: Sequence[int]) -> Rung:
        with store.write(actor) as tx:
            return _ring_due(tx, part)

    def give_up(order_id: int, error: Exception) -> Rung:
        log.error("An order's reminder or timer failed", extra={"order_ids": [order_id]}, exc_info=error)
        with store.write(actor) as tx:
            due = [order.id for order in _lock_due(tx, [order_id])]
            annotate(tx, due, {"alarm_at": tx.now_ms + RETRY_AFTER_ERROR_MS})
            queue_alarms(tx, due)
        return Rung(put_off=due)

    parts = split_on_error(order_ids, act, give_up)
    return Rung([key for part in parts for key in part.won], [key for part in parts for key in part.put_off])


def _lock_due(tx: Tx, order_ids: Sequence[int]) -> list[Order]:
    return list(map(Order._make, _LOCK_DUE.run(tx.conn, ids=order_ids, now=tx.now_ms)))


def _ring_due(tx: Tx, order_ids: Sequence[int]) -> Rung:
    due = _lock_due(tx, order_ids)
    paused = paused_among(tx, [order.id for order in due])
    annotate(tx, paused, {"alarm_at": None, "alarm_parked_at": tx.now_ms})
    due = [order for order in due if order.id not in paused]
    reminded: defaultdict[int, list[int]] = defaultdict(list)
    fired: defaultdict[tuple[int, str], list[int]] = defaultdict(
        list
    )  # by turn and name, to keep each order's sequence
    authorised = authorised_among(tx, [order.id for order in due if order.remind_at and order.has_attempts])
    with changing_alarms(tx, due) as of_orders:
        for alarms in of_orders:
            if seconds := alarms.take_due_reminder(skip=alarms.order.id in authorised):
                reminded[seconds].append(alarms.order.id)
            for turn, name in enumerate(alarms.take_due_timers()):
                fired[turn, name].append(alarms.order.id)
        uncollected = [alarms.order for alarms in of_orders if alarms.take_missed_collection()]
    if uncollected:
        report_uncollected(tx, uncollected)
    for seconds, ids in reminded.items():
        emit(tx, ids, EventType.REMINDER, details={"remind_before_seconds": seconds})
    for (_, name), ids in sorted(fired.items()):
        emit(tx, ids, EventType.TIMER, details={"timer": name})
    return Rung([order.id for order in due], list(paused))

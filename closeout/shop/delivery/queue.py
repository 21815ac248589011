"""The queue of deliveries: claiming them under a lease, and measuring how far behind it is.

Only the oldest of an order's deliveries can be claimed, which keeps them in sequence. An urgent one lends its priority
to those ahead of it, so a request to reopen does not wait for its own order's close to reach the front of a burst.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import bindparam, case, exists, false, func, select, true

from closeout.clock import to_ms
from closeout.orders.events import (
    SELECT_EVENTS,
    Document,
    EventRow,
    EventType,
    event_document,
    events_are_held,
    is_from_sources,
    shop_listens,
)
from closeout.settings import Settings
from closeout.shop.delivery.reminders import drop_stale_reminders
from closeout.store import Tx
from closeout.store.facts import read_fact, write_fact
from closeout.store.leases import Lease
from closeout.store.prepared import Prepared
from closeout.store.sql import NOW, among, among_param, any_row
from closeout.store.tables.orders import deliveries, events

# After this the shop is tried again whatever it asked for, since the trouble may have been with two orders only.
LONGEST_THROTTLE = timedelta(minutes=5)
# `next_at` moves with the lease's end, since that is what the queue is read by. The worker sets the duration.
LEASE = Lease(deliveries.c.leased_until, timedelta())
_MOST_LOOKS = 25  # a claim looks again after dropping reminders, for the events that they held up
_THROTTLED_UNTIL = "deliveries_throttled_until"


class DeliveryLane(Enum):
    URGENT = auto()
    ROUTINE = auto()


_earlier, _urgent = deliveries.alias("earlier"), deliveries.alias("urgent_delivery")
_IS_FIRST = ~exists().where(_earlier.c.order_id == deliveries.c.order_id, _earlier.c.event_id < deliveries.c.event_id)
_DUE = select(deliveries.c.event_id).where(deliveries.c.next_at <= NOW, _IS_FIRST)
_READY = {
    DeliveryLane.URGENT: _DUE.join_from(_urgent, deliveries, _urgent.c.order_id == deliveries.c.order_id)
    .where(_urgent.c.urgent == true(), _urgent.c.next_at <= NOW)
    .order_by(_urgent.c.next_at),
    DeliveryLane.ROUTINE: _DUE.where(deliveries.c.urgent == false()).order_by(deliveries.c.next_at),
}
ANY_DELIVERY = any_row(deliveries.c.event_id)
_EVENTS = Prepared(SELECT_EVENTS.where(among_param(events.c.id, "ids")).order_by(events.c.id))


class Delivery(NamedTuple):
    event_id: int
    order_id: int
    closed_at: datetime | None  # tells which close an order.closed is about
    document: Document
    source: str | None


class Share(NamedTuple):
    """The part of the queue that one worker takes."""

    source: str | None = None  # only this source's orders
    without: tuple[str, ...] = ()  # or else all orders but these sources'
    order_ids: Collection[int] | None = None  # and only these, which somebody has asked to retry

    def ready(self, tx: Tx, lane: DeliveryLane, limit: int, *, lock: bool) -> list[int]:
        """Return the ids of up to `limit` events that can be sent."""
        sources = (self.source,) if self.source else self.without
        query = _ready(lane, bool(self.source) if sources else None, self.order_ids is not None, lock)
        return query.column(tx.conn, now=tx.now_ms, limit=limit, sources=sources, order_ids=self.order_ids)

    @property
    def throttle_fact(self) -> str:
        return f"{_THROTTLED_UNTIL}:{self.source}" if self.source else _THROTTLED_UNTIL


EVERY_DELIVERY = Share()


def shares_of(settings: Settings, order_ids: Collection[int] | None = None) -> list[Share]:
    """Divide the queue. Each source with actions has a share, so that its database or its routes delay no other."""
    sources = settings.sources_with_actions
    others = [Share(None, sources, order_ids)] if settings.shop_url else []
    return [*others, *(Share(name, (), order_ids) for name in sources)]


@cache
def _ready(lane: DeliveryLane, of_sources: bool | None, of_orders: bool, lock: bool) -> Prepared:
    query = _READY[lane].limit(bindparam("limit"))
    if of_sources is not None:
        is_theirs = is_from_sources(deliveries.c.order_id)
        query = query.where(is_theirs if of_sources else ~is_theirs)
    if of_orders:
        query = query.where(among_param(deliveries.c.order_id, "order_ids"))
    return Prepared(query.with_for_update(of=deliveries, skip_locked=True) if lock else query)


class Undelivered(NamedTuple):
    events: int
    oldest: timedelta  # the age of the oldest event; zero if there is none


def undelivered(tx: Tx) -> Undelivered:
    """Count the events that the shop has yet to answer, whether they are queued, on their way, failing or held."""
    if not (shop_listens(tx) or tx.settings.sources_with_actions):
        return Undelivered(0, timedelta())
    count, first_id = tx.conn.execute(select(func.count(), func.min(deliveries.c.event_id))).one()
    since = tx.conn.scalar(select(events.c.at).where(events.c.id == first_id)) if count else None
    return Undelivered(count, max(tx.now - (since or tx.now), timedelta()))


def anything_ready(tx: Tx, share: Share, lanes: Iterable[DeliveryLane] = DeliveryLane) -> bool:
    """Return whether `claim` may find something. This is cheap, and takes no write lock."""
    return any(share.ready(tx, lane, 1, lock=False) for lane in lanes) and _may_send(tx, share)


def claim(
    tx: Tx,
    limit: int,
    duration: timedelta,
    share: Share = EVERY_DELIVERY,
    lanes: Iterable[DeliveryLane] = DeliveryLane,
) -> list[Delivery]:
    """Lease up to `limit` deliveries that are due, the urgent ones first. Drop reminders that are out of date."""
    lease = replace(LEASE, duration=duration)
    claimed: list[Delivery] = []
    for lane in lanes:
        for _ in range(_MOST_LOOKS):
            event_ids = share.ready(tx, lane, limit - len(claimed), lock=True)
            if not event_ids or not _may_send(tx, share):
                break
            lease.extend(tx, among(deliveries.c.event_id, event_ids), next_at=tx.now + duration)
            found = load_deliveries(tx, event_ids)
            reminders = [one.event_id for one in found if one.document["type"] == EventType.REMINDER]
            dropped = drop_stale_reminders(tx, reminders) if reminders else set()
            claimed += [one for one in found if one.event_id not in dropped]
            if not dropped:
                break
    return claimed


def load_deliveries(tx: Tx, event_ids: Collection[int]) -> list[Delivery]:
    rows: Iterable[Any] = map(EventRow._make, _EVENTS.run(tx.conn, ids=event_ids))
    return [Delivery(row.id, row.order_id, row.closed_at, event_document(row), row.source) for row in rows]


def is_queued(tx: Tx, delivery: Delivery) -> bool:
    return tx.conn.scalar(select(deliveries.c.event_id).where(deliveries.c.event_id == delivery.event_id)) is not None


def failing_delivery(tx: Tx, order_id: int) -> Delivery | None:
    failing = (deliveries.c.order_id == order_id) & deliveries.c.failed_since.is_not(None) & _IS_FIRST
    return next(iter(load_deliveries(tx, tx.conn.scalars(select(deliveries.c.event_id).where(failing)).all())), None)


def give_back(tx: Tx, event_ids: Collection[int]) -> None:
    """End the lease of deliveries that were not sent. They keep their place in the queue, so the oldest go first."""
    if event_ids:
        written_at = select(events.c.at).where(events.c.id == deliveries.c.event_id).scalar_subquery()
        place = case((written_at < tx.now_ms, written_at), else_=tx.now_ms)
        LEASE.release(tx, among(deliveries.c.event_id, event_ids), next_at=place, leased_until=None)


def bring_forward(tx: Tx, order_ids: Collection[int]) -> None:
    """End the back-off of these orders' deliveries, except for any that is being sent."""
    waiting = deliveries.update().where(among(deliveries.c.order_id, order_ids), LEASE.is_free(tx))
    tx.conn.execute(waiting.values(next_at=tx.now_ms))


def throttle(tx: Tx, share: Share, wait: timedelta) -> None:
    """Keep every process from sending this share for this long, or for LONGEST_THROTTLE if that is shorter."""
    write_fact(tx, share.throttle_fact, to_ms(tx.now + min(wait, LONGEST_THROTTLE)))


def _may_send(tx: Tx, share: Share) -> bool:
    """Return whether sending is allowed. A retry of named orders ignores a throttle, but not a restore's hold."""
    # Ignore a throttle that ends more than LONGEST_THROTTLE from now: it was set while the clock was wrong.
    throttled = tx.now_ms < (read_fact(tx, share.throttle_fact) or 0) <= to_ms(tx.now + LONGEST_THROTTLE)
    return not (throttled and share.order_ids is None) and not events_are_held(tx)

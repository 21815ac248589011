"""Listing and retrying failed closes: orders stuck on their source, a gateway, a delivery or an internal error.

A step that fails without holding up a close, such as the notice of a payment, is listed and retried in the same way,
but is counted apart. A retry queries the gateway afresh, whereas a delivery sends the same event again.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Integer,
    Select,
    Text,
    distinct,
    func,
    literal,
    literal_column,
    null,
    select,
    true,
    type_coerce,
    union_all,
)

from closeout.orders.events import EventType
from closeout.orders.model import orders_by_id
from closeout.orders.transition import annotate
from closeout.services.audit import log as audit
from closeout.shop.delivery.queue import bring_forward
from closeout.shop.delivery.worker import deliver_now
from closeout.store import Actor, Store, Tx
from closeout.store.columns import Json
from closeout.store.sql import among
from closeout.store.tables.orders import State, Wait, attempts, deliveries, events, orders
from closeout.store.tables.sources import rereads
from closeout.timeouts.closing import time_out
from closeout.timeouts.inquiries.worker import inquire_now
from closeout.timeouts.source_check import bring_rereads_forward, reread_now

# Once an order is paid, its attempts are shut only so that the buyer cannot pay twice.
_state = select(orders.c.state).where(orders.c.id == attempts.c.order_id).scalar_subquery()
_IS_FOR_A_CLOSE = _state.in_([State.PENDING.value, State.CLOSED.value])
# An order's events go out in sequence, so whichever fails holds up a close that is queued behind it.
_queued = deliveries.alias("queued")
_HOLDS_UP_A_CLOSE = (
    select(func.min(_queued.c.event_id))
    .join_from(_queued, events, events.c.id == _queued.c.event_id)
    .where(_queued.c.order_id == deliveries.c.order_id, events.c.type == EventType.CLOSED.value)
    .scalar_subquery()
    .is_not(None)
)
_failures = union_all(
    select(
        attempts.c.order_id,
        attempts.c.step,
        attempts.c.account,
        attempts.c.cause,
        attempts.c.cause_params,
        attempts.c.failures,
        attempts.c.failed_since,
        attempts.c.next_at,
        _IS_FOR_A_CLOSE.label("is_close"),
    ).where(attempts.c.failed_since.is_not(None)),
    select(
        deliveries.c.order_id,
        literal("deliver", Text),
        null(),
        deliveries.c.cause,
        deliveries.c.cause_params,
        deliveries.c.failures,
        deliveries.c.failed_since,
        deliveries.c.next_at,
        _HOLDS_UP_A_CLOSE,
    ).where(deliveries.c.failed_since.is_not(None)),
    select(
        rereads.c.order_id,
        literal("reread", Text),
        null(),
        rereads.c.cause,
        rereads.c.cause_params,
        rereads.c.failures,
        rereads.c.failed_since,
        rereads.c.next_at,
        true(),
    ).where(rereads.c.order_id == orders.c.id, orders.c.wait == Wait.REREAD.value),
    select(
        orders.c.id,
        literal("close", Text),
        null(),
        literal("internal_error", Text),
        type_coerce(null(), Json),
        literal(1, Integer),
        orders.c.deadline,
        orders.c.due_at,
        true(),
    ).where(orders.c.wait == Wait.ERROR.value),
).subquery("failures")
# The text of a cause's parameters, which tells an HTTP 404 from a 500.
_DETAIL = func.coalesce(type_coerce(_failures.c.cause_params, Text), literal_column("'null'"))
_MOST_DETAILS = 8


class Failure(NamedTuple):
    order_id: int
    step: str  # "reread", "query", "shut", "deliver" or "close"
    account: str | None
    cause: str
    cause_params: dict[str, Any] | None
    failures: int
    failed_since: datetime
    next_at: datetime | None
    is_close: bool
    order_no: str
    amount_minor: int
    currency: str
    state: str
    version: int


class FailureGroup(NamedTuple):
    step: str
    account: str | None
    cause: str
    cause_params: dict[str, Any] | None
    orders: int
    failed_since: datetime
    detail: str | None = None  # for `FailureFilter`. None if their parameters differ, and `cause_params` is an example


@dataclass(frozen=True, slots=True)
class FailureFilter:
    step: str | None = None
    account: str | None = None
    cause: str | None = None
    order_id: int | None = None
    detail: str | None = None
    is_close: bool | None = None

    def conditions(self) -> Sequence[ColumnElement[bool]]:
        columns = {**_failures.c, "detail": _DETAIL}
        return [columns[name] == value for name in self.__slots__ if (value := getattr(self, name)) is not None]


ANY, CLOSES, OTHERS = FailureFilter(), FailureFilter(is_close=True), FailureFilter(is_close=False)


def failing_order_ids(which: FailureFilter = ANY) -> Select[int]:
    return select(_failures.c.order_id).where(*which.conditions()).distinct()


def count_failed(tx: Tx, which: FailureFilter = ANY) -> int:
    return tx.conn.execute(select(func.count(distinct(_failures.c.order_id))).where(*which.conditions())).scalar_one()


def longest_failure(tx: Tx, which: FailureFilter) -> timedelta:
    """Return how long the oldest of these failures has been failing, or zero if there is none."""
    since: datetime | None = tx.conn.scalar(select(func.min(_failures.c.failed_since)).where(*which.conditions()))
    return max(tx.now - (since or tx.now), timedelta())


def failures_by_cause(tx: Tx, which: FailureFilter = ANY) -> list[FailureGroup]:
    """Group the failures that read alike, the largest group first.

    A cause that reads differently for nearly every order, as when the shop's answer names the order, is one group.
    """
    cause = (_failures.c.step, _failures.c.account, _failures.c.cause)
    figures = (func.max(_failures.c.cause_params), func.count(distinct(_failures.c.order_id)))
    query = select(*cause, *figures, func.min(_failures.c.failed_since)).where(*which.conditions()).group_by(*cause)
    by_cause = defaultdict(list)
    for row in tx.conn.execute(query.add_columns(_DETAIL).group_by(_DETAIL)):
        by_cause[row[:3]].append(FailureGroup(*row))
    if varied := {key for key, groups in by_cause.items() if len(groups) > _MOST_DETAILS}:
        by_cause |= {row[:3]: [FailureGroup(*row)] for row in tx.conn.execute(query) if row[:3] in varied}
    return sorted(chain(*by_cause.values()), key=lambda group: (-group.orders, group.failed_since))


def list_failures(tx: Tx, which: FailureFilter = ANY, *, after_order_id: int = 0, limit: int) -> list[Failure]:
    query = select(_failures, *(orders.c[name] for name in Failure._fields[-5:]))
    query = query.join_from(_failures, orders, orders.c.id == _failures.c.order_id)
    query = query.where(*which.conditions(), _failures.c.order_id > after_order_id)
    return [Failure(*row) for row in tx.conn.execute(query.order_by(_failures.c.order_id).limit(limit))]


RETRY_SECONDS = 20


def retry(store: Store, order_ids: Collection[int], actor: Actor, *, seconds: float = RETRY_SECONDS) -> None:
    """Retry these orders at once, in this process. Work not done within `seconds` stays first in its queue."""
    with store.write(actor) as tx:
        locked = orders_by_id(tx, order_ids, lock=True)
        audit.record_all(tx, [audit.AuditEntry("order.retried", order.order_no) for order in locked])
        annotate(tx, [order.id for order in locked if order.wait == Wait.ERROR], {"due_at": tx.now_ms})
        backing_off = attempts.c.next_at.is_not(None) & attempts.c.lease.is_(None)
        tx.conn.execute(
            attempts.update().where(among(attempts.c.order_id, order_ids), backing_off).values(next_at=tx.now)
        )
        bring_forward(tx, order_ids)
        bring_rereads_forward(tx, order_ids)
    time_out(store, list(order_ids), actor)
    reread_now(store, order_ids, seconds=seconds)
    inquire_now(store, order_ids, seconds=seconds)
    deliver_now(store, order_ids, seconds=seconds)

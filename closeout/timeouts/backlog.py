"""Parking due orders that may not be closed yet, and putting them back on their timers afterwards.

An order is parked (taken off its timer) for one of three reasons:

- A held reconciliation run would change it. It is released when the brake is lifted.
- A pause covers it. After the pause, the backlog is drained at the rate that was chosen.
- The API is down, and nothing else could report its payment. It is released after the catch-up time.

An alarm that comes due during a pause is parked too, and drained after the pause's orders.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, exists, false, func, literal, or_, select, true

from closeout.clock import to_ms
from closeout.orders.alarms import reset_alarms
from closeout.orders.attempts import unqueue_attempts
from closeout.orders.model import BATCH, find_orders, orders_by_id
from closeout.orders.pauses import EVERYTHING, Pause, all_pauses, pauses_in_force
from closeout.orders.transition import annotate, on_timer
from closeout.services.audit import log as audit
from closeout.store import Actor, Store, Tx
from closeout.store.prepared import Prepared
from closeout.store.sql import among, any_row, join_sum, split_sum
from closeout.store.tables.orders import Wait, attempts, orders, pauses
from closeout.timers.outages import end_wait, reports_may_be_missing


def in_pause_scopes(*scopes: str) -> ColumnElement[bool]:
    """Return the condition that one of these pauses applies to an order. It is never null, so it can be negated."""
    conditions = []
    for scope in scopes:
        kind, _, name = scope.partition(":")
        if scope == EVERYTHING:
            return true()
        if kind == "source":
            conditions.append(orders.c.source.is_not_distinct_from(name))
        else:
            tried = attempts.alias()  # the query around this one may be over `attempts` too
            tried_there = exists().where(tried.c.order_id == orders.c.id, tried.c.account == name)
            conditions.append(orders.c.account.is_not_distinct_from(name) | tried_there)
    return or_(false(), *conditions)


def paused_among(tx: Tx, order_ids: Collection[int]) -> set[int]:
    if not (scopes := [pause.scope for pause in pauses_in_force(tx)]):
        return set()
    return set(tx.conn.scalars(select(orders.c.id).where(among(orders.c.id, order_ids), in_pause_scopes(*scopes))))


def park_blocked(tx: Tx, order_ids: Collection[int], braked_ids: Collection[int] = ()) -> set[int]:
    """Park those of these locked, due orders that are paused or braked, and return their ids."""
    paused = paused_among(tx, order_ids)
    _park(tx, paused, Wait.PAUSED)
    _park(tx, set(braked_ids) - paused, Wait.BRAKED)
    parked = paused | set(braked_ids)
    unqueue_attempts(tx, parked)
    return parked


def _park(tx: Tx, order_ids: Collection[int], wait: Wait) -> None:
    """Take locked orders off their timers. The audit row is what later explains why they timed out so late."""
    if order_ids:
        newly = among(orders.c.id, order_ids), orders.c.wait.is_distinct_from(wait.value)
        rows = select(orders.c.order_no, literal(wait.value).label("reason")).where(*newly)
        audit.record_selected(tx, "order.waited", rows)
        annotate(tx, order_ids, {"due_at": None, "wait": wait.value})


def brake(tx: Tx, order_ids: Collection[int], run_id: int) -> None:
    """Keep a batch of orders from timing out while a run that would change them is held."""
    annotate(
        tx, [order.id for order in find_orders(tx, among(orders.c.id, order_ids), lock=True)], {"braked_by": run_id}
    )


def lift_brake(tx: Tx, run_id: int) -> bool:
    """Release one batch of a run's braked orders. Return True while there may be more."""
    braked = find_orders(tx, orders.c.braked_by == run_id, lock=True)
    annotate(tx, [order.id for order in braked], {"braked_by": None})
    annotate(tx, [order.id for order in braked if order.wait == Wait.BRAKED], on_timer())
    return len(braked) == BATCH


# Caps the allowance that builds up between steps, so that a long gap does not release a burst of orders.
_MOST_CREDIT_MS = 2000
_PARKED = orders.c.wait == Wait.PAUSED.value
ANY_DRAINING = any_row(pauses.c.drained_to)


@dataclass(frozen=True, slots=True)
class Backlog:
    orders: int
    amounts_minor: dict[str, int]  # by currency
    oldest_deadline: datetime | None


def backlog(tx: Tx, scope: str) -> Backlog:
    """Summarise the due orders that this pause covers. Another pause may cover some of them too."""
    return backlog_of(tx, in_backlog(tx, scope))


def in_backlog(tx: Tx, scope: str) -> ColumnElement[bool]:
    """Return the condition for a pause's backlog, which both its summary and its list of orders use."""
    return (orders.c.deadline <= tx.now) & (_PARKED | (orders.c.due_at <= tx.now)) & in_pause_scopes(scope)


@dataclass(frozen=True, slots=True)
class Resumption:
    """What ending one pause does, given the others."""

    waiting: Backlog
    released: Backlog  # those of `waiting` that no other pause covers
    others: list[str]  # the scopes that stay paused

    @property
    def kept(self) -> int:
        return self.waiting.orders - self.released.orders


def resumption_of(tx: Tx, scope: str) -> Resumption:
    waiting, others = backlog(tx, scope), [pause.scope for pause in pauses_in_force(tx) if pause.scope != scope]
    released = backlog_of(tx, in_backlog(tx, scope), ~in_pause_scopes(*others)) if others else waiting
    return Resumption(waiting, released, others)


def backlog_of(tx: Tx, *conditions: ColumnElement[bool]) -> Backlog:
    query = select(orders.c.currency, func.count(), func.min(orders.c.deadline), *split_sum(orders.c.amount_minor))
    rows = tx.conn.execute(query.where(*conditions).group_by(orders.c.currency)).all()
    amounts = {currency: join_sum(billions, rest) for currency, _, _, billions, rest in rows}
    return Backlog(sum(row[1] for row in rows), amounts, min((row[2] for row in rows), default=None))


def drain(store: Store, *, credit_ms: int = _MOST_CREDIT_MS) -> int:
    """Put parked orders back on their timers, at each resumed pause's rate, and return how many.

    Call it a few times a second.
    """
    with store.read() as tx:
        if not any(pause.drained_to for pause in all_pauses(tx)):
            return 0
    with store.write(Actor.system("drain")) as tx:
        tx.lock_names([pauses.name])
        listed = all_pauses(tx)
        free = ~in_pause_scopes(*(pause.scope for pause in listed if pause.drained_to is None))
        return sum(_drain_pause(tx, pause, free, credit_ms) for pause in listed)


def _drain_pause(tx: Tx, pause: Pause, free: ColumnElement[bool], credit_ms: int) -> int:
    if pause.drained_to is None or pause.drain_per_second is None:
        return 0
    since_ms = max(to_ms(pause.drained_to), tx.now_ms - credit_ms)
    allowed = min(BATCH, (tx.now_ms - since_ms) * pause.drain_per_second // 1000)
    if allowed <= 0:
        return 0
    released = _unpark(tx, free & in_pause_scopes(pause.scope), allowed)
    still_resumed = (pauses.c.scope == pause.scope) & pauses.c.drained_to.is_not(None)
    if released < allowed:
        tx.conn.execute(pauses.delete().where(still_resumed))
        _end_back_offs(tx, pause.scope)
    else:
        spent_to_ms = since_ms + allowed * 1000 // pause.drain_per_second
        tx.conn.execute(pauses.update().where(still_resumed).values(drained_to=spent_to_ms))
    return released


def _unpark(tx: Tx, which: ColumnElement[bool], limit: int) -> int:
    """Put up to `limit` parked timeouts and alarms back on their timers, and return how many."""
    parked = find_orders(tx, _PARKED, which, limit=limit, lock=True)
    annotate(tx, [order.id for order in parked], on_timer())
    # In the order of their own index: by id, the planner would walk the whole table.
    with_alarms = select(orders.c.id).where(orders.c.alarm_parked_at.is_not(None), which)
    with_alarms = with_alarms.order_by(orders.c.alarm_parked_at, orders.c.id).limit(limit - len(parked))
    ids = tx.conn.scalars(with_alarms).all()
    reset_alarms(tx, orders_by_id(tx, ids, lock=True))
    return len(parked) + len(ids)


def _end_back_offs(tx: Tx, scope: str) -> None:
    """Retry a resumed scope's failed attempts at once, since whoever resumed believes that the gateway works again."""
    failing = select(attempts.c.id).where(attempts.c.failed_since.is_not(None), attempts.c.lease.is_(None))
    failing = failing.join(orders, orders.c.id == attempts.c.order_id).where(in_pause_scopes(scope))
    ids = tx.conn.scalars(failing.limit(BATCH).with_for_update(of=attempts, skip_locked=True)).all()
    tx.conn.execute(attempts.update().where(among(attempts.c.id, ids)).values(next_at=tx.now))


_WAITS = orders.c.wait == Wait.OUTAGE.value
ANY_WAITING = any_row(orders.c.wait, orders.c.wait >= Wait.OUTAGE.value, orders.c.wait <= Wait.OUTAGE.value)
_ANY_WAITING = Prepared(select(ANY_WAITING.label("waiting")))


def wait_for_reports(tx: Tx, order_ids: Collection[int]) -> None:
    """Take these locked, due orders off their timers until the shop has had time to report."""
    _park(tx, order_ids, Wait.OUTAGE)


def release_waiting(store: Store) -> bool:
    """Put one batch of orders back on its timers once an outage's wait is over. Return True while there may be more.

    It closes nothing, and the close path checks for an outage itself, so a release that comes too early does no harm.
    """
    with store.read() as tx:
        if not _ANY_WAITING.scalar(tx.conn) or reports_may_be_missing(tx):
            return False
    with store.write(Actor.system("catch_up")) as tx:
        waiting = find_orders(tx, _WAITS, lock=True)
        annotate(tx, [order.id for order in waiting], on_timer())
    return len(waiting) == BATCH


def release_all_waiting(store: Store) -> None:
    while release_waiting(store):
        pass


def stop_waiting(store: Store, actor: Actor, note: str | None) -> bool:
    """End an outage's wait at a person's request, and release its orders. Return False if there was no wait."""
    with store.write(actor) as tx:
        ended = end_wait(tx, note)
    release_all_waiting(store)
    return ended


def waiting_backlog(tx: Tx) -> Backlog:
    """Summarise the orders that will time out when an outage's wait ends, unless the shop reports on them first."""
    return backlog_of(tx, _WAITS)

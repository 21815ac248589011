"""Switching a source between watch and act mode.

The setting alone arms only new orders. Taking over the orders that are already pending needs a person's approval.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, case, func, select

from closeout.errors import Conflict
from closeout.orders.alarms import begin_alarms, reset_alarms
from closeout.orders.attempts import unqueue_attempts
from closeout.orders.evaluation import evaluate_orders
from closeout.orders.model import BATCH, Order, find_orders, orders_by_id
from closeout.orders.pauses import Pause, pauses_in_force, source_scope
from closeout.orders.transition import annotate, change, on_timer_unless_held
from closeout.services.audit import log as audit
from closeout.shop.sources.admission import SKEW_REASON
from closeout.shop.sources.attempts import follow_attempts
from closeout.shop.sources.shards import ConfiguredSource
from closeout.shop.sources.untracked import is_untracked
from closeout.store import Actor, Store, Tx
from closeout.store.sql import among, join_sum, split_sum
from closeout.store.tables.orders import State, Wait, orders
from closeout.store.tables.sources import source_modes
from closeout.store.writes import insert_new

HOLDS_ITS_AMOUNT = (orders.c.paid_minor >= orders.c.amount_minor) & (orders.c.paid_minor > orders.c.refunded_minor)
_SETTINGS = Actor.system("settings")


@dataclass(frozen=True, slots=True)
class BacklogPreview:
    """The backlog: pending orders that are only watched, and what taking them over would do."""

    acting_since: datetime | None
    pause: Pause | None
    orders: int
    paid: int  # would be marked paid
    overdue: int  # would go through the close path at once
    overdue_minor: dict[str, int]  # by currency
    oldest_deadline: datetime | None

    @property
    def not_yet_due(self) -> int:
        return self.orders - self.paid - self.overdue


def align_modes(store: Store) -> None:
    """Update the stored modes to match this process's settings. If it is interrupted, the next call finishes it."""
    wanted = {name for name, source in store.settings.sources.items() if source.mode == "act"}
    with store.read() as tx:
        stored = dict(tx.conn.execute(select(source_modes.c.source, source_modes.c.ending)).all())
    ended = {name for name, ending in stored.items() if ending or name not in wanted}
    for name in sorted(ended):
        _stop_acting(store, name)
    for name in sorted(wanted - (stored.keys() - ended)):
        with store.write(_SETTINGS) as tx:
            if insert_new(tx.conn, source_modes, [{"source": name, "acting_since": tx.now, "ending": False}]):
                audit.record(tx, "source.acting", source=name)


def acting_since(tx: Tx, name: str) -> datetime | None:
    since = select(source_modes.c.acting_since).where(source_modes.c.source == name, ~source_modes.c.ending)
    found: datetime | None = tx.conn.scalar(since)
    return found


def unpaid_past_grace(tx: Tx) -> ColumnElement[bool]:
    return ~HOLDS_ITS_AMOUNT & (orders.c.deadline + orders.c.grace_ms <= tx.now_ms)


def preview(tx: Tx, name: str) -> BacklogPreview:
    is_overdue = unpaid_past_grace(tx)
    counts = (func.count(), func.count(case((HOLDS_ITS_AMOUNT, 1))), func.count(case((is_overdue, 1))))
    sums = split_sum(case((is_overdue, orders.c.amount_minor), else_=0))
    query = select(orders.c.currency, *counts, func.min(case((is_overdue, orders.c.deadline))), *sums)
    rows = tx.conn.execute(query.where(_backlog(tx, name)).group_by(orders.c.currency)).all()
    return BacklogPreview(
        acting_since=acting_since(tx, name),
        pause=next((pause for pause in pauses_in_force(tx) if pause.scope == source_scope(name)), None),
        orders=sum(row[1] for row in rows),
        paid=sum(row[2] for row in rows),
        overdue=sum(row[3] for row in rows),
        overdue_minor={row[0]: join_sum(row[5], row[6]) for row in rows if row[3]},
        oldest_deadline=min((row[4] for row in rows if row[4]), default=None),
    )


def take_over(store: Store, shop: ConfiguredSource, approved: int, actor: Actor, note: str | None = None) -> int:
    """Arm the backlog, unless it has grown past the number that was approved. Return how many orders were armed."""
    with store.read() as tx:
        _check_approval(shop, preview(tx, shop.name), approved)
        backlog = _backlog(tx, shop.name)
    with store.write(actor) as tx:
        audit.record(
            tx, "source.backlog_approved", source=shop.name, orders=approved, **({"note": note} if note else {})
        )
    taken = 0
    for ids in _batches(store, backlog):
        if not (allowed := ids[: approved - taken]):
            break
        with store.write(actor) as tx:
            taken += _arm(tx, shop, allowed)
    return taken


def _check_approval(shop: ConfiguredSource, found: BacklogPreview, approved: int) -> None:
    if shop.source.mode != "act" or found.acting_since is None:
        raise Conflict(
            "source_not_acting",
            'Source %(name)s is only watched. Set mode = "act" in its section and restart Closeout first.',
            name=shop.name,
        )
    if found.pause and found.pause.reason == SKEW_REASON:
        raise Conflict(
            "source_paused",
            "Source %(name)s is paused because its times look wrong. Put `timezone` right and resume it first.",
            name=shop.name,
        )
    if found.orders > approved:
        raise Conflict(
            "backlog_grew",
            "The backlog has %(orders)s orders, more than the %(approved)s approved. Look at the preview again.",
            orders=found.orders,
            approved=approved,
        )


def _arm(tx: Tx, shop: ConfiguredSource, ids: list[int]) -> int:
    tx.lock_names([order.order_no for order in find_orders(tx, among(orders.c.id, ids))])
    locked = find_orders(tx, among(orders.c.id, ids), _backlog(tx, shop.name), lock=True)
    still_acting = select(source_modes).where(source_modes.c.source == shop.name, ~source_modes.c.ending)
    if tx.conn.execute(still_acting.with_for_update()).first() is None:
        return 0
    ids = [order.id for order in locked]
    annotate(tx, ids, {"watched": False})
    follow_attempts(tx, shop, [(order._replace(watched=False), ()) for order in locked])
    change(tx, ids, State.PENDING, on_timer_unless_held(), audit.AuditEntry("order.taken_over"))
    begin_alarms(tx, {order.id: () for order in locked if order.alarm_terms or order.timers}, taken_over=True)
    evaluate_orders(tx, ids)
    return len(ids)


def _stop_acting(store: Store, name: str) -> None:
    """Return a source's orders to watch mode. Closes already made stay, and their events are still delivered."""
    own = source_modes.c.source == name
    with store.write(_SETTINGS) as tx:
        if tx.conn.execute(source_modes.update().where(own, ~source_modes.c.ending).values(ending=True)).rowcount:
            audit.record(tx, "source.watching", source=name)
    acted_on = (orders.c.source == name) & ~orders.c.watched
    for ids in _batches(store, acted_on):
        with store.write(_SETTINGS) as tx:
            _disarm(tx, find_orders(tx, among(orders.c.id, ids), acted_on, lock=True))
    with store.write(_SETTINGS) as tx:
        tx.conn.execute(source_modes.delete().where(own, source_modes.c.ending))


def _disarm(tx: Tx, locked: list[Order]) -> None:
    # A hold stays, so that taking the order over again does not overrule the person who set it.
    off = {"watched": True, "due_at": None, "wait": case((orders.c.wait == Wait.HELD.value, orders.c.wait))}
    timed = [order for order in locked if order.deadline]
    for state in {order.state for order in timed}:
        change(
            tx, [order.id for order in timed if order.state == state], state, off, audit.AuditEntry("order.handed_back")
        )
    annotate(tx, [order.id for order in locked if not order.deadline], off)
    reset_alarms(tx, orders_by_id(tx, [order.id for order in locked if order.timers]))
    unqueue_attempts(tx, [order.id for order in timed if order.has_attempts])


def _backlog(tx: Tx, name: str) -> ColumnElement[bool]:
    return (orders.c.state == State.PENDING.value) & (orders.c.source == name) & orders.c.watched & ~is_untracked(tx)


def _batches(store: Store, which: ColumnElement[bool]) -> Iterator[list[int]]:
    """Yield the matching ids in batches. They are read outside any write, since no index covers a source's orders."""
    after = 0
    while True:
        with store.read() as tx:
            query = select(orders.c.id).where(which, orders.c.id > after).order_by(orders.c.id).limit(BATCH)
            ids = list(tx.conn.scalars(query))
        if not ids:
            return
        yield ids
        after = ids[-1]

"""The chore that removes what `[retention]` no longer keeps, a short transaction at a time."""

from collections.abc import Callable
from datetime import timedelta

from sqlalchemy import ColumnElement, Table, exists, select

from closeout.backoffice.reports import files as report_pruning
from closeout.clock import to_ms
from closeout.operations import incidents
from closeout.orders.cases import IS_OPEN
from closeout.orders.ledger.storage import remove_money
from closeout.orders.model import BATCH, Order, find_orders
from closeout.orders.search_index import delete_orders, lock_index
from closeout.reconcile.pruning import prune_runs
from closeout.reconcile.settlements import forgetting_settlements
from closeout.services.audit import exports as audit_pruning
from closeout.services.audit import log as audit
from closeout.store import Actor, Store, Tx
from closeout.store.sql import among
from closeout.store.tables.cases import case_notes, cases
from closeout.store.tables.orders import State, activity, attempts, deliveries, delivery_log, events, orders

_ACTOR = Actor.system("retention")

# An order can be removed once nothing is under way for it and nothing is owed. A source's order is kept, since
# the source's next full read would bring it back.
_AT_REST = (
    (orders.c.state != State.PENDING.value)
    & orders.c.deadline.is_(None)
    & orders.c.wait.is_(None)
    & orders.c.alarm_at.is_(None)
    & orders.c.alarm_parked_at.is_(None)
    & orders.c.source.is_(None)
    & ~exists().where(cases.c.order_no == orders.c.order_no, IS_OPEN)
    & ~exists().where(deliveries.c.order_id == orders.c.id)
    & ~exists().where(attempts.c.order_id == orders.c.id, attempts.c.next_at.is_not(None))
)


def prune(store: Store) -> None:
    keep = store.settings.retention
    undelivered = exists().where(deliveries.c.event_id == events.c.id)
    _walk(store, events, "at", keep.events, lambda tx, old: tx.conn.execute(events.delete().where(old, ~undelivered)))
    _walk(store, delivery_log, "at", keep.events, lambda tx, old: tx.conn.execute(delivery_log.delete().where(old)))
    _walk(store, orders, "updated_at", keep.orders, _remove_orders)
    if keep.activity:
        with store.write(_ACTOR) as tx:
            tx.conn.execute(activity.delete().where(activity.c.minute < to_ms(tx.now - keep.activity) // 60_000))
    while incidents.prune(store, keep.alerts):
        pass
    prune_runs(store, keep.runs)
    report_pruning.prune(store, keep.reports)
    audit_pruning.prune(store, keep.audit)


def _walk(
    store: Store, table: Table, time: str, keep: timedelta | None, remove: Callable[[Tx, ColumnElement[bool]], object]
) -> None:
    """Call `remove` on a table's old rows, a batch at a time in id order.

    Ids rise with time, so the time needs no index: the walk stops at the first batch with no old row.
    """
    after_id = 0
    while keep:
        with store.write(_ACTOR) as tx:
            batch = select(table.c.id, table.c[time]).where(table.c.id > after_id).order_by(table.c.id).limit(BATCH)
            rows = tx.conn.execute(batch).all()
            if not any(at < tx.now - keep for _, at in rows):
                return
            remove(tx, table.c.id.between(after_id + 1, rows[-1].id) & (table.c[time] < tx.now - keep))
        after_id = rows[-1].id


def _remove_orders(tx: Tx, old: ColumnElement[bool]) -> None:
    lock_index(tx)
    at_rest: list[Order] = find_orders(tx, old, _AT_REST, lock=True)
    wanted = {order.order_no for order in at_rest}
    with forgetting_settlements(tx, wanted) as emptied:
        emptied |= remove_money(tx, wanted)
    gone = [order for order in at_rest if order.order_no in emptied]
    ids, numbers = [order.id for order in gone], [order.order_no for order in gone]
    their_cases = select(cases.c.id).where(among(cases.c.order_no, numbers))
    tx.conn.execute(case_notes.delete().where(case_notes.c.case_id.in_(their_cases)))
    tx.conn.execute(cases.delete().where(among(cases.c.order_no, numbers)))
    for table in (attempts, events, delivery_log):
        tx.conn.execute(table.delete().where(among(table.c.order_id, ids)))
    delete_orders(tx, ids)
    audit.record_removals(tx, {order.order_no: order.state for order in gone})

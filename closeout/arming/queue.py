"""The queue itself. It is written in the transaction that changes `due_at`, and read by each backend's armer."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import BigInteger, ColumnElement, bindparam, select, type_coerce

from closeout.store import Tx
from closeout.store.bulk import insert_rows
from closeout.store.prepared import Prepared
from closeout.store.sql import NOW, among_ids, among_param, any_row
from closeout.store.tables.arming import armed_backends, armings
from closeout.store.tables.orders import orders

_QUEUE = Prepared(
    armings.insert().from_select(
        ["backend", "order_id"],
        select(armed_backends.c.name, orders.c.id)
        .join_from(orders, armed_backends, orders.c.due_at.is_not(None) | armed_backends.c.disarms)
        .where(among_ids(orders.c.id, "ids")),
    )
)
_DUE_MS = select(type_coerce(orders.c.due_at, BigInteger)).where(orders.c.id == armings.c.order_id).scalar_subquery()
_NOT_PASSED_ON = (armings.c.backend == bindparam("backend")) & ~among_param(armings.c.id, "except_ids")
_WAITING = Prepared(
    select(armings.c.id, armings.c.order_id, _DUE_MS)
    .where(_NOT_PASSED_ON)
    .where(armings.c.not_before.is_(None) | (armings.c.not_before <= NOW))
    .order_by(armings.c.id)
    .limit(bindparam("limit"))
)
_FORGET = Prepared(armings.delete().where(among_param(armings.c.id, "ids")))


class Arming(NamedTuple):
    id: int
    order_id: int
    due_ms: int | None  # None disarms


def queue_arming(tx: Tx, order_ids: Collection[int]) -> None:
    """Tell every running backend these orders' `due_at`."""
    _QUEUE.run(tx.conn, ids=order_ids)


def queue_again(tx: Tx, backend: str, not_before_ms: dict[int, int]) -> None:
    """Give one backend back the timers of these orders, each once its back-off is over."""
    if tx.conn.scalar(select(armed_backends.c.name).where(armed_backends.c.name == backend)):
        rows = [{"backend": backend, "order_id": key, "not_before": ms} for key, ms in not_before_ms.items()]
        insert_rows(tx.conn, armings, rows)


def any_arming(backend: str) -> ColumnElement[bool]:
    return any_row(armings.c.id, armings.c.backend == backend)


def waiting_armings(tx: Tx, backend: str, except_ids: Collection[int], limit: int) -> list[Arming]:
    rows = _WAITING.run(tx.conn, backend=backend, except_ids=except_ids, now=tx.now_ms, limit=limit)
    return list(map(Arming._make, rows))


def forget_armings(tx: Tx, ids: Collection[int]) -> None:
    if ids:
        _FORGET.run(tx.conn, ids=ids)


def wait_for_writers(tx: Tx) -> None:
    """Before arming a backend in full: those who began before it was listed have queued nothing for it."""
    tx.horizon(orders)

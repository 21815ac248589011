"""The arming queue, the lease on each backend, and which of the configured backends can run.

A row is queued in the transaction that changes an order's `due_at` or `alarm_at`, and each backend's armer reads its
own rows. One process at a time arms a backend: it leases the backend's row, and another takes over when the lease
expires. Without Redis, the backends that need it are off.
"""

import shutil
from collections.abc import Collection
from datetime import timedelta
from typing import NamedTuple, Self

from sqlalchemy import BigInteger, ColumnElement, bindparam, case, select, type_coerce

from closeout.clock import MILLISECOND
from closeout.errors import Unavailable
from closeout.settings import Settings
from closeout.store import Actor, Store, Tx
from closeout.store.bulk import insert_rows
from closeout.store.leases import HeartbeatLease
from closeout.store.prepared import Prepared
from closeout.store.sql import NOW, among_ids, among_param, any_row
from closeout.store.tables.orders import orders
from closeout.store.tables.timers import armed_backends, armings
from closeout.store.writes import delete_batch, insert_new

# Probes are due at the multiples of this, so sending one needs no database write. It is not a whole number of
# seconds, so that they meet a backend of coarse resolution at every phase.
PROBE_EVERY_MS = 2900


# An order has two timers. That of its timeout has the order's id as its key, and that of its alarm has the id plus
# this. Keys stay below the present time in milliseconds, which the backend `rq` relies on.
ALARM_KEYS = 10**12
# The time of each kind of timer, by what its keys add to the order's id.
DUE_MS = {0: type_coerce(orders.c.due_at, BigInteger), ALARM_KEYS: type_coerce(orders.c.alarm_at, BigInteger)}


def order_ids_by_kind(keys: Collection[int]) -> dict[int, list[int]]:
    """Return the ids of the orders that these timers belong to, under the keys of DUE_MS. Probes are left out."""
    return {base: [key - base for key in keys if base < key < base + ALARM_KEYS] for base in DUE_MS}


class Timer(NamedTuple):
    """A request to check an order at `due_ms`, which promises nothing more. A probe has a negative `key`."""

    key: int
    due_ms: int

    @classmethod
    def probe(cls, due_ms: int) -> Self:
        return cls(-due_ms, due_ms)

    @property
    def is_probe(self) -> bool:
        return self.key < 0

    def encode(self) -> str:
        return f"{self.key}:{self.due_ms}"


def next_probe_ms(after_ms: int) -> int:
    return (after_ms // PROBE_EVERY_MS + 1) * PROBE_EVERY_MS


_QUEUE = {
    base: Prepared(
        armings.insert().from_select(
            ["backend", "order_id"],
            select(armed_backends.c.name, orders.c.id + base)
            .join_from(orders, armed_backends, due_ms.is_not(None) | armed_backends.c.disarms)
            .where(among_ids(orders.c.id, "ids")),
        )
    )
    for base, due_ms in DUE_MS.items()
}
_TIMEOUT_MS, _ALARM_MS = (
    select(due_ms).where(orders.c.id == armings.c.order_id - base).scalar_subquery() for base, due_ms in DUE_MS.items()
)
_NOT_PASSED_ON = (armings.c.backend == bindparam("backend")) & ~among_param(armings.c.id, "except_ids")
_WAITING = Prepared(
    select(armings.c.id, armings.c.order_id, case((armings.c.order_id > ALARM_KEYS, _ALARM_MS), else_=_TIMEOUT_MS))
    .where(_NOT_PASSED_ON)
    .where(armings.c.not_before.is_(None) | (armings.c.not_before <= NOW))
    .order_by(armings.c.id)
    .limit(bindparam("limit"))
)
_FORGET = Prepared(armings.delete().where(among_param(armings.c.id, "ids")))


class Arming(NamedTuple):
    id: int
    key: int
    due_ms: int | None  # None disarms


def queue_arming(tx: Tx, order_ids: Collection[int]) -> None:
    """Queue these orders' `due_at` for every running backend."""
    _QUEUE[0].run(tx.conn, ids=order_ids)


def queue_alarms(tx: Tx, order_ids: Collection[int]) -> None:
    """Queue these orders' `alarm_at` for every running backend."""
    _QUEUE[ALARM_KEYS].run(tx.conn, ids=order_ids)


def queue_again(tx: Tx, backend: str, not_before_ms: dict[int, int]) -> None:
    """Queue the timers with these keys for one backend again, each to be armed once its back-off is over."""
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
    """Wait for the open write transactions. Call it before arming a backend in full.

    A transaction that began before the backend was registered has queued nothing for it.
    """
    tx.horizon(orders)


LEASE = HeartbeatLease(armed_backends.c.seen_at, timedelta(seconds=6), armed_backends.c.holder)
# Nothing more is queued for a backend unseen for this long. If it comes back, it is armed in full.
FORGET_AFTER_MS = 600_000
_PRUNE_ROWS = 10_000


class BackendLease(NamedTuple):
    epoch: str | None  # None until the backend has been armed in full


def held_by_another(tx: Tx, backend: str, holder: str) -> bool:
    """Return whether another process holds the backend's lease. This takes no write lock."""
    taken = ~LEASE.is_free(tx) & ~LEASE.held_by(holder)
    query = select(armed_backends.c.name).where(armed_backends.c.name == backend, taken)
    return tx.conn.scalar(query) is not None


def lease_backend(tx: Tx, backend: str, holder: str, *, disarms: bool) -> BackendLease | None:
    """Take or renew the lease. From then on, writers queue armings for this backend."""
    this = armed_backends.c.name == backend
    first = {"name": backend, "disarms": disarms, "holder": holder, "seen_at": tx.now_ms}
    ours = (
        LEASE.extend(tx, _held(backend, holder), disarms=disarms)
        or LEASE.take(tx, this, holder, disarms=disarms)
        or insert_new(tx.conn, armed_backends, [first])
    )
    return BackendLease(tx.conn.scalar(select(armed_backends.c.epoch).where(this))) if ours else None


def record_epoch(tx: Tx, backend: str, holder: str, epoch: str | None) -> None:
    tx.conn.execute(armed_backends.update().where(_held(backend, holder)).values(epoch=epoch))


def not_armed_in_full(tx: Tx) -> set[str]:
    return set(tx.conn.scalars(select(armed_backends.c.name).where(armed_backends.c.epoch.is_(None))))


def release_backend(tx: Tx, backend: str, holder: str) -> None:
    LEASE.release(tx, _held(backend, holder))


def forget_unseen_backends(store: Store) -> None:
    """Drop the backends that have been unseen for ten minutes, and their queued armings.

    This chore bounds the queue of a backend that is down, or that was taken out of the settings.
    """
    actor = Actor.system("arming")
    with store.write(actor) as tx:
        tx.conn.execute(armed_backends.delete().where(armed_backends.c.seen_at < tx.now_ms - FORGET_AFTER_MS))
    orphaned = armings.c.backend.not_in(select(armed_backends.c.name))
    while True:
        with store.write(actor) as tx:
            if delete_batch(tx.conn, armings.c.id, orphaned, limit=_PRUNE_ROWS) < _PRUNE_ROWS:
                return


def _held(backend: str, holder: str) -> ColumnElement[bool]:
    return (armed_backends.c.name == backend) & LEASE.held_by(holder)


SCAN = "scan"
LAZY = "lazy"
NEED_REDIS = ("rq", "zset", "stream", "keyspace")


def redis_program() -> str | None:
    return shutil.which("valkey-server") or shutil.which("redis-server")


def missing_redis(settings: Settings) -> Unavailable | None:
    """Return an error that says how to get Redis, if none is configured and no private one can be started."""
    if settings.redis_url or redis_program():
        return None
    return Unavailable(
        "no_redis",
        "There is no Redis, so the backends that need it are off and scan closes the orders. Install it (apt install"
        " redis-server, dnf install valkey, or brew install valkey) or set CLOSEOUT_REDIS_URL, then start again.",
    )


def backends_off(settings: Settings) -> list[str]:
    return [name for name in settings.backends if name in NEED_REDIS] if missing_redis(settings) else []


def timer_backends(settings: Settings) -> list[str]:
    """Return the backends that are armed: all that run, except `scan` and `lazy`, which find due orders themselves."""
    left_out = {SCAN, LAZY, *backends_off(settings)}
    return [name for name in settings.backends if name not in left_out]


def scan_wait_ms(settings: Settings) -> int:
    return settings.timers.scan_wait // MILLISECOND if timer_backends(settings) else 0

"""The sweep, which finds due orders by their index, with no backend and no Redis.

The backend `scan` repeats that search continually, to catch the orders that the other backends miss.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

from sqlalchemy import BigInteger, bindparam, select, tuple_

from closeout.clock import to_ms
from closeout.orders.model import BATCH
from closeout.shop.delivery.queue import anything_ready, shares_of
from closeout.shop.sources.polling import catch_up
from closeout.shop.sources.shards import configured_sources
from closeout.store import Actor, Store, Tx
from closeout.store.prepared import Prepared
from closeout.store.tables.orders import orders
from closeout.timeouts.backlog import drain, release_all_waiting
from closeout.timeouts.clock_jumps import ClockWatch
from closeout.timeouts.closing import Outcome
from closeout.timeouts.firing import Firing
from closeout.timeouts.inquiries.breaker import probe
from closeout.timeouts.inquiries.worker import inquire_now
from closeout.timeouts.source_check import reread_now
from closeout.timers.arming import DUE_MS, SCAN, Timer, scan_wait_ms
from closeout.timers.backends import LagCounter

PASS_SECONDS = 45
EARLY_SECONDS = 10
# A single pass cannot spread a drain over time, so it releases as many orders as a minute of draining would.
_DRAIN_CREDIT_MS = 60_000
_AFTER = tuple_(*(bindparam(name, type_=BigInteger) for name in ("after_ms", "after_id")))
_DUE = {
    base: Prepared(
        select(orders.c.id + base, due_ms)
        .where(due_ms <= bindparam("until"), orders.c.id % bindparam("total") == bindparam("number"))
        .where(tuple_(due_ms, orders.c.id) > _AFTER)
        .order_by(due_ms, orders.c.id)
        .limit(bindparam("limit"))
    )
    for base, due_ms in DUE_MS.items()
}


class SweepShard(NamedTuple):
    number: int = 0
    total: int = 1


WHOLE = SweepShard()


@dataclass(slots=True)
class SweepResult:
    closed: int = 0
    completed: int = 0
    failed: int = 0


def due_timers(tx: Tx, until_ms: int, *, after: Timer | None = None, shard: SweepShard = WHOLE) -> list[Timer]:
    """Return a batch of the timers due by `until_ms`, soonest first. Pass its last timer as `after` for the next."""
    after_key, after_ms = after or (0, -(2**62))
    given = {"until": until_ms, "after_ms": after_ms, "limit": BATCH, **shard._asdict()}
    rows = [row for base, due in _DUE.items() for row in due.run(tx.conn, after_id=after_key - base, **given)]
    return list(map(Timer._make, sorted(rows, key=itemgetter(1, 0))[:BATCH]))


def sweep(
    store: Store, actor: Actor, shard: SweepShard = WHOLE, *, stopped: Callable[[], bool] = lambda: False
) -> SweepResult:
    """Time out all that is due now, then make a bounded pass over sources, queued inquiries and deliveries.

    `stopped` is called after each batch, and ends the pass there if it returns True.
    """
    while drain(store, credit_ms=_DRAIN_CREDIT_MS) >= BATCH:
        pass
    release_all_waiting(store)
    swept, failed = SweepResult(), set()
    for outcome in chain(_time_out_all(store, actor, shard), _from_sources(store, actor, shard)):
        swept.closed += len(outcome.closed)
        swept.completed += len(outcome.completed)
        failed.update(outcome.failed)
        if stopped():
            return SweepResult(swept.closed, swept.completed, len(failed))
    reread = reread_now(store, seconds=PASS_SECONDS)
    for account in filter(store.settings.has_gateway, store.settings.accounts):
        probe(store, account)
    asked = inquire_now(store, seconds=PASS_SECONDS)
    swept.closed += len(reread.closed) + len(asked.closed)
    swept.completed += len(reread.completed)
    failed.update(reread.failed, asked.failed)
    swept.failed = len(failed | _deliver(store))
    inquire_now(store, seconds=EARLY_SECONDS, asks_early=True)  # last, so that no close or its webhook waits for them
    _deliver(store)
    return swept


def _deliver(store: Store) -> set[int]:
    with store.read() as tx:
        if not any(anything_ready(tx, share) for share in shares_of(store.settings)):
            return set()
    from closeout.shop.delivery.worker import deliver_now  # most passes from cron have no use for an HTTP client

    return deliver_now(store, seconds=PASS_SECONDS)


def _from_sources(store: Store, actor: Actor, shard: SweepShard) -> Iterator[Outcome]:
    """Poll the sources and time out their due orders. This comes last, so that a dead source delays no other order."""
    if shard.number == 0:
        catch_up(store, shops := configured_sources(store.settings), seconds=PASS_SECONDS)
        if shops:
            yield from _time_out_all(store, actor, shard)


def _time_out_all(store: Store, actor: Actor, shard: SweepShard) -> Iterator[Outcome]:
    until_ms, last = to_ms(store.now()), None
    lag_counter = LagCounter()
    firing = Firing(store, SCAN, lag_counter, actor=actor)
    while True:
        with store.read() as tx:
            timers = due_timers(tx, until_ms, after=last, shard=shard)
        if not timers:
            return
        outcome = firing.close_due(timers)
        lag_counter.flush(store)
        yield outcome
        last = timers[-1]


# How long the scan works on a backlog before it checks again whether another backend is draining it.
_STINT_SECONDS = 3


class Scan:
    def __init__(self, store: Store, lag_counter: LagCounter, watch: ClockWatch | None = None) -> None:
        self._store = store
        self._lag_counter = lag_counter
        self._firing = Firing(store, SCAN, lag_counter, watch)
        self._wait_ms = scan_wait_ms(store.settings)
        self._backlog: set[Timer] = set()
        self.every_seconds = 0.5 if self._wait_ms else 0.2

    def step(self) -> bool:
        """Time out the due orders for a few seconds at most. Return True if there is more to do at once."""
        stop_at = time.monotonic() + _STINT_SECONDS
        timers = self._look(None)
        if self._another_backend_is_draining(timers):
            return False
        while timers:
            self._firing.close_due(timers)
            if len(timers) < BATCH:
                break
            timers = self._look(timers[-1])
            if time.monotonic() > stop_at:
                self._backlog = set(timers)
                return not self._wait_ms
        return False

    def _look(self, after: Timer | None) -> list[Timer]:
        with self._store.read() as tx:
            timers = due_timers(tx, tx.now_ms - self._wait_ms, after=after)
        self._lag_counter.alive(
            SCAN, tx.now_ms, Timer.probe(tx.now_ms - self._wait_ms)
        )  # the query serves as its probe
        return timers

    def _another_backend_is_draining(self, timers: list[Timer]) -> bool:
        """Return whether another backend is draining the backlog. The scan then skips it, or both would lock its rows.

        A burst takes longer to drain than `scan_wait`, so age alone does not show that a backend missed these orders.
        """
        earlier, self._backlog = self._backlog, set(timers)
        return bool(self._wait_ms) and len(timers) == BATCH and len(earlier & self._backlog) < BATCH // 2

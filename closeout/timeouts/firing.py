"""Handling a backend's firing: time orders out, ring their alarms, and count its lag whether or not it was first."""

import logging
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from sqlalchemy import bindparam, select

from closeout.errors import Unavailable
from closeout.store import Actor, Store, Tx
from closeout.store.prepared import Prepared
from closeout.store.sql import among_param, has_come
from closeout.store.tables.orders import orders
from closeout.timeouts.clock_jumps import ClockWatch
from closeout.timeouts.closing import RESULTS, Outcome, time_out
from closeout.timeouts.ringing import ring
from closeout.timers.arming import (
    ALARM_KEYS,
    DUE_MS,
    LAZY,
    SCAN,
    Timer,
    order_ids_by_kind,
    queue_again,
    scan_wait_ms,
    timer_backends,
)
from closeout.timers.backends import LagCounter

log = logging.getLogger(__name__)

# Hosts' clocks differ a little. A firing up to this early is held until its time, and not counted as early.
HOLD_MS = 100
LOCKED_BACK_OFF_MS = 500
LONGEST_BACK_OFF_MS = 60_000
_NUMBERS_PER_LINE_CHARACTERS = 2800  # log lines of over 4,096 bytes can interleave between processes

_OF_IDS = {base: select(orders.c.id + base, ms).where(among_param(orders.c.id, "ids")) for base, ms in DUE_MS.items()}
_TIMED = {base: Prepared(_OF_IDS[base].where(ms + 0 > 0)) for base, ms in DUE_MS.items()}
_ONE_DUE = {base: Prepared(_OF_IDS[base].where(has_come(ms)).limit(1)) for base, ms in DUE_MS.items()}
_BY_NUMBER = select(orders.c.id, *DUE_MS.values()).where(orders.c.order_no == bindparam("order_no"))


def _read_timers(tx: Tx, queries: Mapping[int, Prepared], keys: Collection[int]) -> list[Timer]:
    """Run the query of each kind of timer that is among these keys."""
    kinds = order_ids_by_kind(keys).items()
    return [Timer(*row) for base, ids in kinds if ids for row in queries[base].run(tx.conn, ids=ids, now=tx.now_ms)]


class Firing:
    """One backend's entry to the close path. Its lag is counted in memory until the `LagCounter` is flushed."""

    def __init__(
        self,
        store: Store,
        backend: str,
        lag_counter: LagCounter,
        watch: ClockWatch | None = None,
        actor: Actor | None = None,
    ) -> None:
        self._store = store
        self._backend = backend
        self._lag_counter = lag_counter
        self._watch = watch
        self._actor = actor or Actor.system(backend)
        self._won_last_time = False

    def fire(self, timers: Sequence[Timer]) -> None:
        """Act on an armed backend's timers. Re-arm the early or locked ones after a back-off."""
        reached_ms, to_try = self._read_time_and_keys(timers)
        ahead = [timer for timer in timers if timer.due_ms > reached_ms]
        if hold_ms := max((ms for one in ahead if (ms := one.due_ms - reached_ms) <= HOLD_MS), default=0):
            time.sleep(hold_ms / 1000)
            _, to_try = self._read_time_and_keys(timers)
        self._lag_counter.alive(
            self._backend, reached_ms, first if timers and (first := min(timers)).is_probe else None
        )
        if early := [timer for timer in ahead if timer.due_ms > reached_ms + hold_ms]:
            self._lag_counter.fired_early(self._backend, len(early))
        on_time = [timer for timer in timers if timer.due_ms <= reached_ms + hold_ms and not timer.is_probe]
        _, passed_over = self._act(on_time, to_try, reached_ms)
        if in_vain := early + [timer for timer in on_time if timer.key in passed_over]:
            self._arm_again(in_vain)

    def close_due(self, timers: Sequence[Timer]) -> Outcome:
        """Act on the timers that a polling backend found. Nothing is re-armed, since it will find the rest again."""
        reached_ms, to_try = self._read_time_and_keys(timers)
        return self._act(timers, to_try, reached_ms)[0]

    def _read_time_and_keys(self, timers: Sequence[Timer]) -> tuple[int, list[int]]:
        """Return the time and the timers' keys, or no keys if none is due, so that a late backend takes no lock."""
        keys = [timer.key for timer in timers if not timer.is_probe]
        with self._store.read() as tx:
            now_ms = self._watch.read_clock(tx) if self._watch else tx.now_ms
            return now_ms, keys if self._won_last_time or _read_timers(tx, _ONE_DUE, keys) else []

    def _act(self, timers: Sequence[Timer], keys: Sequence[int], reached_ms: int) -> tuple[Outcome, set[int]]:
        """Time out and ring for these keys. Return what became of the timeouts, and the keys that were passed over.

        A key is passed over if another transaction has locked its order, or if it is not due any more.
        """
        ids = order_ids_by_kind(keys)
        outcome = time_out(self._store, ids[0], self._actor)
        rung = ring(self._store, ids[ALARM_KEYS], self._actor)
        won = outcome.won + [ALARM_KEYS + order_id for order_id in rung.won]
        self._won_last_time = bool(won)
        self._lag_counter.fired(self._backend, timers, reached_ms)
        self._lag_counter.count(self._backend, won=len(won))
        if self._backend == SCAN:
            self._count_rescues(timers, won, reached_ms)
        self._log(outcome)
        return outcome, set(keys).difference(outcome.numbers, won, (ALARM_KEYS + one for one in rung.put_off))

    def _arm_again(self, timers: Sequence[Timer]) -> None:
        """Queue these timers to be armed again after a back-off, unless their time has changed."""
        fired = set(timers)
        with self._store.read() as tx:
            again = {
                key: tx.now_ms + min(max(due_ms - tx.now_ms, LOCKED_BACK_OFF_MS), LONGEST_BACK_OFF_MS)
                for key, due_ms in _read_timers(tx, _TIMED, [timer.key for timer in timers])
                if (key, due_ms) in fired
            }
        if again:
            with self._store.write(self._actor) as tx:
                queue_again(tx, self._backend, again)

    def _count_rescues(self, timers: Sequence[Timer], won: Collection[int], reached_ms: int) -> None:
        settings = self._store.settings
        if won and (others := timer_backends(settings)):
            missed_by_ms = reached_ms - scan_wait_ms(settings)
            rescued = len({timer.key for timer in timers if timer.due_ms <= missed_by_ms}.intersection(won))
            for backend in (SCAN, *others):
                self._lag_counter.count(backend, rescued=rescued)

    def _log(self, outcome: Outcome) -> None:
        for result in RESULTS:
            numbers = [outcome.numbers[key] for key in getattr(outcome, result)]
            per_line = _NUMBERS_PER_LINE_CHARACTERS // (max(map(len, numbers), default=0) + 3)
            for start in range(0, len(numbers), per_line):
                listed = numbers[start : start + per_line]
                log.info("Time ran out", extra={"result": result, "by": self._actor.name, "order_no": listed})


def read_lazily(store: Store, order_no: str) -> None:
    """Act on what is due for this order, if the backend `lazy` is on. Call it before the API reads one order."""
    if LAZY not in store.settings.backends:
        return
    with store.read() as tx:
        due = [
            Timer(base + order_id, due_ms)
            for order_id, *times_ms in tx.conn.execute(_BY_NUMBER, {"order_no": order_no}).all()
            for base, due_ms in zip(DUE_MS, times_ms, strict=True)
            if due_ms is not None and due_ms <= tx.now_ms
        ]
    if due:
        lag_counter = LagCounter()
        with suppress(Unavailable):  # the read can still be answered
            Firing(store, LAZY, lag_counter).close_due(due)
            lag_counter.flush(store)

"""Arming a timer backend from the database, and the two loops that run it: one arms it, and one polls for firings.

A backend is given each changed deadline, every deadline after it has lost its timers, and regular probes.
"""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from closeout.clock import MILLISECOND, host_ms
from closeout.orders.model import BATCH
from closeout.store import Actor, Store
from closeout.store.leases import new_holder
from closeout.timeouts.sweep import due_timers
from closeout.timers.arming import (
    NEED_REDIS,
    PROBE_EVERY_MS,
    Timer,
    any_arming,
    forget_armings,
    held_by_another,
    lease_backend,
    next_probe_ms,
    record_epoch,
    release_backend,
    wait_for_writers,
    waiting_armings,
)
from closeout.timers.backends import SILENCE_MS, LagCounter, record_loss
from jobs.backends.protocol import Backend
from jobs.backends.registry import KINDS, BackendKind
from jobs.loops import Loop, Process

log = logging.getLogger(__name__)

CHECK_SECONDS = 2
_NO_LIMIT = 2**62
# A backend that has failed counts as working again once it has gone this long without a failure.
RECOVERY_MS = 5000


class _ArmingHealth:
    """Reports a backend that has been refusing timers for SILENCE_MS.

    Its probes would not show that: a server at the edge of its memory takes one probe, but no batch of orders.
    """

    def __init__(self, name: str, lag_counter: LagCounter) -> None:
        self._report = partial(lag_counter.set_unarmable, name)
        self._first_failure_ms: int | None = None
        self._last_failure_ms = 0

    @contextmanager
    def watch(self) -> Iterator[None]:
        """Count the block's call to the backend as a success or a failure."""
        try:
            yield
        except Exception:
            self._last_failure_ms = host_ms()
            self._first_failure_ms = self._first_failure_ms or self._last_failure_ms
            if self._last_failure_ms - self._first_failure_ms >= SILENCE_MS:
                self._report(True)
            raise
        if abs(host_ms() - self._last_failure_ms) >= RECOVERY_MS:
            self.clear()

    def clear(self) -> None:
        self._first_failure_ms = None
        self._report(False)


class Armer:
    """Keeps one backend's timers in step with the database, while this process holds the backend's lease."""

    def __init__(self, store: Store, name: str, kind: BackendKind, backend: Backend, lag_counter: LagCounter) -> None:
        self._store = store
        self._name = name
        self._kind = kind
        self._backend = backend
        self._lag_counter = lag_counter
        self._health = _ArmingHealth(name, lag_counter)
        self._actor = Actor.system(name)
        self._holder = new_holder()
        self._check_at = 0.0
        self._epoch: str | None = None  # None while another process is arming it
        self._loading = False
        self._in_full = False  # this is a full reload, so the epoch is recorded when it ends
        self._loaded: Timer | None = None  # every timer up to this one has been read from `orders`
        self._done: list[int] = []  # armings already sent to the backend, which the next write deletes
        self._probe_ms = 0

    @property
    def is_holding(self) -> bool:
        return self._epoch is not None

    @property
    def seconds_to_check(self) -> float:
        return self._check_at - time.monotonic()

    def step(self) -> bool:
        """Send the backend one batch of changes and one of the current load. Return True if more is waiting."""
        try:
            if time.monotonic() >= self._check_at:
                self._check()
            return self.is_holding and (self._pass_on_changes() | (self._loading and self._load()))
        except BaseException:
            self._check_at = 0
            raise

    def close(self) -> None:
        if self.is_holding:
            with self._store.write(self._actor) as tx:
                forget_armings(tx, self._done)
                release_backend(tx, self._name, self._holder)

    def _check(self) -> None:
        """Renew the lease, start a full reload if the backend has lost its timers, and send the next probes."""
        self._check_at = time.monotonic() + CHECK_SECONDS
        with self._store.read() as tx:
            if held_by_another(tx, self._name, self._holder):
                self._epoch, self._done, self._check_at = None, [], time.monotonic() + CHECK_SECONDS / 4
                return
        # Read the epoch first, so that a process which cannot reach the server leaves the lease to one that can.
        with self._health.watch():
            epoch = self._backend.epoch()
        if self._epoch not in (None, epoch):
            self._health.clear()  # the server has been restarted or emptied since it failed
        with self._store.write(self._actor) as tx:
            held = lease_backend(tx, self._name, self._holder, disarms=self._kind.disarms)
            forget_armings(tx, self._done if held else ())
            if held and held.epoch not in (None, epoch):
                record_epoch(tx, self._name, self._holder, None)
                if self._epoch not in (None, epoch) or not self._starts_empty():
                    record_loss(tx, self._name)
            now_ms = tx.now_ms
        under_way = self._in_full and epoch == self._epoch
        is_new, self._epoch, self._done = epoch != self._epoch, epoch if held else None, []
        if not held:
            return
        if held.epoch != epoch and not under_way:
            log.info("Arming from the database", extra={"backend": self._name})
            self._loading, self._in_full, self._loaded = True, True, None
            with self._store.read() as tx:
                wait_for_writers(tx)
        self._loading |= self._kind.near_only  # the horizon has moved on
        self._send_probes(now_ms, at_once=is_new)

    def _starts_empty(self) -> bool:
        """Return whether an ordinary restart empties the backend, as it does process memory and the private Redis."""
        return self._kind.near_only or (self._name in NEED_REDIS and not self._store.settings.redis_url)

    def _send_probes(self, now_ms: int, *, at_once: bool) -> None:
        if at_once or abs(self._probe_ms - now_ms) > 3 * PROBE_EVERY_MS:
            self._probe_ms = now_ms
            self._send([Timer.probe(now_ms)])
        while (due_ms := next_probe_ms(self._probe_ms)) < now_ms + CHECK_SECONDS * 1000 + 500:
            self._send([Timer.probe(due_ms)])
            self._probe_ms = due_ms

    def _pass_on_changes(self) -> bool:
        with self._store.read() as tx:
            if not (waiting := waiting_armings(tx, self._name, self._done, BATCH)):
                return False
            until_ms = self._until_ms(tx.now_ms)
        due_ms = {arming.key: arming.due_ms for arming in waiting}
        near = {key: ms for key, ms in due_ms.items() if ms is not None and ms <= until_ms}
        if gone := list(due_ms.keys() - near.keys()):
            self._backend.disarm(gone)  # first, as it may make room in a full server
        self._arm([Timer(*pair) for pair in near.items()])
        self._done += [arming.id for arming in waiting]
        if len(self._done) >= BATCH:
            with self._store.write(self._actor) as tx:
                forget_armings(tx, self._done)
            self._done = []
        return len(waiting) == BATCH

    def _load(self) -> bool:
        """Arm the next batch from `orders`, soonest first, and return True if there may be more.

        Loading in batches keeps a million timers from delaying the deadlines that change meanwhile.
        """
        with self._store.read() as tx:
            until_ms = self._until_ms(tx.now_ms)
            timers = due_timers(tx, until_ms, after=self._loaded)
        self._arm(timers)
        if len(timers) == BATCH:
            self._loaded = timers[-1]
            return True
        if self._in_full:
            with self._store.write(self._actor) as tx:
                record_epoch(tx, self._name, self._holder, self._epoch)
        self._loaded, self._loading, self._in_full = Timer(_NO_LIMIT, until_ms), False, False
        return False

    def _arm(self, timers: Sequence[Timer]) -> None:
        if timers:
            self._send(timers)
            self._lag_counter.count(self._name, armed=len(timers))

    def _send(self, timers: Sequence[Timer]) -> None:
        with self._health.watch():
            self._backend.arm(timers)

    def _until_ms(self, now_ms: int) -> int:
        if not self._kind.near_only:
            return _NO_LIMIT
        # The horizon never moves back, even if the clock does, because timers before it are not loaded again.
        return max(
            now_ms + self._store.settings.timers.horizon // MILLISECOND, self._loaded.due_ms if self._loaded else 0
        )


ARM_SECONDS = 0.2
POLL_SECONDS = 0.5


class BackendLoops:
    """The arming loop and the polling loop of one backend in one process."""

    def __init__(self, process: Process, name: str) -> None:
        self._name = name
        self._kind = KINDS[name]
        self._lag_counter = process.lag_counter
        self._firing = process.firing(name)
        self.backend = self._kind.make(process.store)
        self.armer = Armer(process.store, name, self._kind, self.backend, process.lag_counter)
        self._has_armings = process.work_poller.watch(any_arming(name))
        self._both_ended = threading.Barrier(2, action=self.backend.close)

    def loops(self) -> tuple[Loop, Loop]:
        failed = partial(self._lag_counter.failed, self._name)
        return (
            Loop(
                f"{self._name}.arm",
                self.armer.step,
                ARM_SECONDS,
                self._stop_arming,
                failed,
                wait_while_idle=self._wait_for_armings,
            ),
            Loop(f"{self._name}.poll", self._poll, 0, close=self._both_ended.wait, on_error=failed),
        )

    def fire(self, timers: Sequence[Timer]) -> None:
        if self.armer.is_holding or not self._kind.broadcasts:
            self._firing.fire(timers)

    def _wait_for_armings(self) -> None:
        self._has_armings.wait(self.armer.seconds_to_check)

    def _poll(self) -> None:
        if self._kind.one_consumer and not self.armer.is_holding:
            time.sleep(POLL_SECONDS)
        else:
            self.backend.poll(self.fire, POLL_SECONDS)

    def _stop_arming(self) -> None:
        try:
            self.armer.close()
        finally:
            self._both_ended.wait()

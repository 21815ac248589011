"""Each backend's health, counts and lag, as the pages, the API and /metrics show them.

A process gathers these in memory (`LagCounter`), so that a firing costs no write of its own. A backend that loses its
timers is re-armed automatically, and the loss is shown in the audit log and the console.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import case, select

from closeout.clock import from_ms, to_ms
from closeout.errors import Refusal
from closeout.language import N_
from closeout.services.audit import log as audit
from closeout.services.audit.search import AuditFilter, search
from closeout.store import Actor, Store, Tx
from closeout.store.tables.timers import COUNTERS, backend_signs
from closeout.store.writes import upsert
from closeout.timers.arming import LAZY, Timer, backends_off, missing_redis, next_probe_ms, not_armed_in_full
from closeout.timers.lag import Bucket, Histogram, add_lags, bucket_at, lag_over

# A backend that has not fired for this long is red. It has had three probes by then.
SILENCE_MS = 11_000


@dataclass(slots=True)
class _Seen:
    counts: Counter[str] = field(default_factory=Counter)
    latest: dict[str, object] = field(default_factory=dict)  # columns of `backend_signs`
    lags: dict[Bucket, Histogram] = field(default_factory=lambda: defaultdict(Histogram))
    early_firings: int = 0

    def add_older(self, older: "_Seen") -> None:
        self.counts.update(older.counts)
        self.latest = older.latest | self.latest
        self.early_firings += older.early_firings
        for bucket, histogram in older.lags.items():
            self.lags[bucket].merge(histogram)


class LagCounter:
    """Gathers each backend's counts and lags in memory until `flush`. The threads of a process share one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seen: dict[str, _Seen] = defaultdict(_Seen)
        self._alive_ms: dict[str, int] = {}
        self.has_news = False  # worth flushing now; routine probes can wait for the next heartbeat

    def count(self, backend: str, **counts: int) -> None:
        if any(counts.values()):
            with self._lock:
                self._seen[backend].counts.update(counts)
                self.has_news = True

    def fired(self, backend: str, timers: Iterable[Timer], reached_ms: int) -> None:
        by_due_ms = Counter(timer.due_ms for timer in timers)
        with self._lock:
            seen = self._seen[backend]
            for due_ms, times in by_due_ms.items():
                seen.lags[bucket_at(backend, reached_ms)].add(reached_ms - due_ms, times)
                seen.counts["fired"] += times
                self.has_news = True

    def alive(self, backend: str, now_ms: int, probe: Timer | None = None) -> None:
        with self._lock:
            latest = self._seen[backend].latest
            latest["alive_at"] = now_ms
            if probe:
                latest |= {"probe_due_at": probe.due_ms, "probe_lag_ms": now_ms - probe.due_ms}
            self.has_news |= abs(now_ms - self._alive_ms.get(backend, 0)) > SILENCE_MS // 2
            self._alive_ms[backend] = now_ms

    def fired_early(self, backend: str, timers: int) -> None:
        self.count(backend, early=timers)
        with self._lock:
            self._seen[backend].early_firings += 1

    def failed(self, backend: str, error: Refusal) -> None:
        with self._lock:
            self._seen[backend].latest["error"] = error

    def set_unarmable(self, backend: str, unarmable: bool) -> None:
        with self._lock:
            self._seen[backend].latest["unarmable"] = unarmable

    def flush(self, store: Store, also: Callable[[Tx], None] | None = None) -> None:
        """Write the counts in one transaction, with whatever `also` writes. If that fails, keep them for next time."""
        with self._lock:
            taken, self._seen, self.has_news = self._seen, defaultdict(_Seen), False
        if not taken and not also:
            return
        try:
            with store.write(Actor.system("lag")) as tx:
                for backend in sorted(taken):
                    _write_signs(tx, backend, taken[backend])
                add_lags(tx, {bucket: lag for seen in taken.values() for bucket, lag in seen.lags.items()})
                if also:
                    also(tx)
        except Refusal:
            with self._lock:
                for backend, seen in taken.items():
                    self._seen[backend].add_older(seen)
            raise


def _write_signs(tx: Tx, backend: str, seen: _Seen) -> None:
    first: dict[str, object] = {**seen.counts, **seen.latest}
    if "error" in first:
        first["error_at"] = tx.now_ms
    if seen.early_firings:
        first |= {"early_at": tx.now_ms, "early_run": seen.early_firings}
    if not first:
        return
    later = first | {name: backend_signs.c[name] + count for name, count in seen.counts.items()}
    if seen.early_firings:
        run = case((backend_signs.c.early_at > tx.now_ms - SILENCE_MS, backend_signs.c.early_run), else_=0)
        later["early_run"] = run + seen.early_firings
    upsert(tx.conn, backend_signs, [{"name": backend, **first}], assign=later)


_EARLY_RUN = 3


class Health(StrEnum):
    HEALTHY = "healthy"
    SILENT = "silent"
    EARLY = "early"
    UNARMABLE = "unarmable"  # it still fires, but refuses new timers
    OFF = "off"  # it needs Redis, and there is none


HEALTH_LABELS = {
    Health.HEALTHY: N_("Healthy"),
    Health.SILENT: N_("Not answering"),
    Health.EARLY: N_("Firing early"),
    Health.UNARMABLE: N_("Takes no timers"),
    Health.OFF: N_("Off"),
}


@dataclass(frozen=True, slots=True)
class BackendStatus:
    name: str
    health: Health
    lag: Histogram  # over the window that was asked for
    # Orders, since the installation began.
    armed: int
    fired: int
    won: int
    rescued: int  # those it missed and `scan` caught; for `scan` itself, all its rescues
    early: int
    alive_at: datetime | None
    probe_lag_ms: int | None  # of the last probe that was answered
    unanswered_since: datetime | None  # when the oldest unanswered probe was due
    error: Refusal | None  # the last one, which may be long over
    error_at: datetime | None

    @property
    def healthy(self) -> bool:
        return self.health == Health.HEALTHY

    @property
    def is_red(self) -> bool:
        return self.health in (Health.SILENT, Health.EARLY, Health.UNARMABLE)


def backend_statuses(tx: Tx, window: str | None = "hour") -> list[BackendStatus]:
    """Return the status of each configured backend, and of any other that is running. With no window, skip the lag."""
    rows = {row.name: dict(row._mapping) for row in tx.conn.execute(select(backend_signs))}
    running = (name for name in sorted(rows) if _is_recent(tx, rows[name]["alive_at"]))
    names = list(dict.fromkeys([*tx.settings.backends, *running]))
    lags = lag_over(tx, names, window) if window else {}
    off = backends_off(tx.settings)
    return [_status(tx, name, rows.get(name, {}), lags.get(name, Histogram()), name in off) for name in names]


def _status(tx: Tx, name: str, signs: dict[str, Any], lag: Histogram, off: bool) -> BackendStatus:
    health = _health(tx, name, signs, off)
    unanswered_since = None
    if (answered := signs.get("probe_due_at")) and health != Health.OFF:
        due_ms = next_probe_ms(to_ms(answered))
        # An answer takes up to a heartbeat to be written down.
        unanswered_since = from_ms(due_ms) if tx.now_ms - due_ms > SILENCE_MS // 2 else None
    return BackendStatus(
        name,
        health,
        lag,
        **{counter: signs.get(counter, 0) for counter in COUNTERS},
        alive_at=signs.get("alive_at"),
        probe_lag_ms=signs.get("probe_lag_ms"),
        unanswered_since=unanswered_since,
        error=missing_redis(tx.settings) if health == Health.OFF else signs.get("error"),
        error_at=None if health == Health.OFF else signs.get("error_at"),
    )


def _health(tx: Tx, name: str, signs: dict[str, Any], off: bool) -> Health:
    if _is_recent(tx, signs.get("early_at")) and signs["early_run"] >= _EARLY_RUN:
        return Health.EARLY
    if name == LAZY or _is_recent(tx, signs.get("alive_at")):
        return Health.UNARMABLE if signs.get("unarmable") else Health.HEALTHY
    return Health.OFF if off else Health.SILENT


def _is_recent(tx: Tx, instant: datetime | None) -> bool:
    return instant is not None and abs(tx.now_ms - to_ms(instant)) <= SILENCE_MS


SHOWN_FOR = timedelta(minutes=15)
_ACTION = "backend.lost_timers"
_LOOK_BACK = timedelta(days=1)
_MOST_ROWS = 100


class Loss(NamedTuple):
    backend: str
    noticed_at: datetime
    is_rearmed: bool


def record_loss(tx: Tx, backend: str) -> None:
    audit.record(tx, _ACTION, backend=backend)


def recent_losses(tx: Tx) -> list[Loss]:
    """Return each backend's latest loss of timers, if it is recent or the backend is still being re-armed."""
    rows = search(tx, AuditFilter(action=_ACTION, since=tx.now - _LOOK_BACK), limit=_MOST_ROWS).rows
    latest = {str(row.detail["backend"]): row.at for row in reversed(rows) if row.detail and "backend" in row.detail}
    arming = not_armed_in_full(tx)
    losses = (Loss(backend, at, backend not in arming) for backend, at in sorted(latest.items()))
    return [loss for loss in losses if not loss.is_rearmed or tx.now - loss.noticed_at < SHOWN_FOR]

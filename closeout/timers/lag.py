"""Lag histograms, stored per time bucket so that those of many processes and many minutes can be added up.

Each belongs to a series: a backend, a shop's own timer, an account's early queries, or one stage of its closes.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, Self

from sqlalchemy import BigInteger, select, type_coerce

from closeout.clock import MILLISECOND, from_ms
from closeout.store import Actor, Store, Tx
from closeout.store.sql import among
from closeout.store.tables.timers import lag_buckets
from closeout.store.writes import upsert

# A lag is rounded up to this many binary digits: exact below 64 ms, and at most 3.2% too high above.
_DIGITS = 6


@dataclass(slots=True)
class Histogram:
    counts: Counter[int] = field(default_factory=Counter)  # by the bucket's upper bound
    worst_ms: int | None = None

    @property
    def count(self) -> int:
        return self.counts.total()

    @property
    def p50_ms(self) -> int | None:
        return self.percentile(50)

    @property
    def p99_ms(self) -> int | None:
        return self.percentile(99)

    def add(self, lag_ms: int, times: int = 1) -> None:
        lag_ms = max(lag_ms, 0)
        step = 1 << max(lag_ms.bit_length() - _DIGITS, 0)
        self.counts[-(-lag_ms // step) * step] += times
        self.worst_ms = max(self.worst_ms or 0, lag_ms)

    def merge(self, other: "Histogram") -> Self:
        if other.worst_ms is not None:
            self.counts.update(other.counts)
            self.worst_ms = max(self.worst_ms or 0, other.worst_ms)
        return self

    def percentile(self, percent: int) -> int | None:
        """Return the lag at this percentile, or None if nothing was counted."""
        rank = math.ceil(self.count * percent / 100)
        for bound_ms, count in sorted(self.counts.items()):
            if (rank := rank - count) <= 0:
                return min(bound_ms, self.worst_ms or 0)
        return None

    def stored(self) -> dict[str, object]:
        return {"bounds": list(self.counts), "counts": list(self.counts.values()), "worst": self.worst_ms}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        return cls(Counter(dict(zip(stored["bounds"], stored["counts"], strict=True))), stored["worst"])


MINUTE_MS = 60_000
QUARTER_MS = 15 * MINUTE_MS
HOUR_MS = 60 * MINUTE_MS
_KEEP_MINUTES_MS = 2 * HOUR_MS
_ROLL_UP_ROWS = 500
_START_MS = type_coerce(lag_buckets.c.start_at, BigInteger)

Bucket = tuple[str, int]  # a series, and the start of one of its buckets


class Window(NamedTuple):
    points: int
    step_ms: int


WINDOWS = {"hour": Window(60, MINUTE_MS), "day": Window(96, QUARTER_MS), "week": Window(168, HOUR_MS)}


class Point(NamedTuple):
    start: datetime
    lag: Histogram


def bucket_at(series: str, at_ms: int, span_ms: int = MINUTE_MS) -> Bucket:
    return series, at_ms - at_ms % span_ms


def shop_timer_series(source: str) -> str:
    return f"source:{source}"


def record_shop_timer(tx: Tx, source: str, closes: Iterable[tuple[int, int]]) -> None:
    """Record closes by the shop's own timer, given as (time, lag) in milliseconds. A first read includes old ones."""
    lags: dict[Bucket, Histogram] = defaultdict(Histogram)
    for at_ms, lag_ms in closes:
        if (age_ms := tx.now_ms - at_ms) <= tx.settings.timers.keep_lag // MILLISECOND:
            span_ms = MINUTE_MS if age_ms < _KEEP_MINUTES_MS else QUARTER_MS
            lags[bucket_at(shop_timer_series(source), min(at_ms, tx.now_ms), span_ms)].add(lag_ms)
    add_lags(tx, lags)


def shop_timers(tx: Tx, window: str = "hour") -> dict[str, Histogram]:
    """Return the lag of the shop's own timer for each source in watch mode."""
    series = {name: shop_timer_series(name) for name, source in tx.settings.sources.items() if source.mode == "watch"}
    lags = lag_over(tx, series.values(), window) if series else {}
    return {name: lags[own] for name, own in series.items()}


def early_query_series(account: str) -> str:
    return f"early:{account}"


def early_query_lags(tx: Tx, window: str = "hour") -> dict[str, Histogram]:
    """Return how late its early queries began, for each account that made any."""
    series = {name: early_query_series(name) for name in tx.settings.accounts if tx.settings.has_gateway(name)}
    lags = lag_over(tx, series.values(), window) if series else {}
    return {name: lags[own] for name, own in series.items() if lags[own].count}


def add_lags(tx: Tx, lags: Mapping[Bucket, Histogram]) -> None:
    if not lags:
        return
    # The upsert also locks each row, in the same order for every writer.
    for series, start_ms in sorted(lags):
        row = {"series": series, "start_at": start_ms, "histogram": Histogram().stored()}
        upsert(tx.conn, lag_buckets, [row], replace=["series"])
        this = (lag_buckets.c.series == series) & (lag_buckets.c.start_at == start_ms)
        stored = tx.conn.execute(select(lag_buckets.c.histogram).where(this)).scalar_one()
        merged = Histogram.from_stored(stored).merge(lags[series, start_ms])
        tx.conn.execute(lag_buckets.update().where(this).values(histogram=merged.stored()))


def lag_series(tx: Tx, names: Collection[str], window: str = "hour") -> dict[str, list[Point]]:
    """Return a point for every step of the window, oldest first. A step with no firing has an empty histogram."""
    points, step_ms = WINDOWS[window]
    first_ms = (tx.now_ms // step_ms - points + 1) * step_ms
    found = {name: [Point(from_ms(first_ms + n * step_ms), Histogram()) for n in range(points)] for name in names}
    for series, start_ms, histogram in _buckets_since(tx, names, first_ms):
        if (n := (start_ms - first_ms) // step_ms) < points:
            found[series][n].lag.merge(histogram)
    return found


def lag_over(tx: Tx, names: Collection[str], window: str = "hour") -> dict[str, Histogram]:
    points, step_ms = WINDOWS[window]
    found = {name: Histogram() for name in names}
    for series, _, histogram in _buckets_since(tx, names, tx.now_ms - points * step_ms):
        found[series].merge(histogram)
    return found


def roll_up(store: Store) -> None:
    """Merge minute buckets too old for any chart into quarter hours, and delete those older than `keep_lag`."""
    while True:
        with store.write(Actor.system("lag")) as tx:
            old = select(lag_buckets.c.series, _START_MS, lag_buckets.c.histogram).limit(_ROLL_UP_ROWS)
            kept_from_ms = tx.now_ms - tx.settings.timers.keep_lag // MILLISECOND
            minute = (_START_MS % QUARTER_MS != 0) & (lag_buckets.c.start_at < tx.now_ms - _KEEP_MINUTES_MS)
            rows = tx.conn.execute(old.where(minute | (lag_buckets.c.start_at < kept_from_ms)).with_for_update()).all()
            quarters: dict[Bucket, Histogram] = defaultdict(Histogram)
            starts = defaultdict(list)
            for series, start_ms, stored in rows:
                starts[series].append(start_ms)
                if start_ms >= kept_from_ms:
                    quarters[bucket_at(series, start_ms, QUARTER_MS)].merge(Histogram.from_stored(stored))
            for series, listed in starts.items():
                tx.conn.execute(lag_buckets.delete().where(lag_buckets.c.series == series, _START_MS.in_(listed)))
            add_lags(tx, quarters)
        if len(rows) < _ROLL_UP_ROWS:
            return


def _buckets_since(tx: Tx, names: Collection[str], since_ms: int) -> list[tuple[str, int, Histogram]]:
    query = select(lag_buckets.c.series, _START_MS, lag_buckets.c.histogram)
    rows = tx.conn.execute(query.where(among(lag_buckets.c.series, names), lag_buckets.c.start_at >= since_ms))
    return [(series, start_ms, Histogram.from_stored(stored)) for series, start_ms, stored in rows]

"""A source's status: its shards, the rows that were left out, and what Closeout would have done differently."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, select

from closeout.language import N_
from closeout.shop.sources.acting import HOLDS_ITS_AMOUNT, BacklogPreview, preview, unpaid_past_grace
from closeout.shop.sources.progress import ProblemGroup, SourceProgress, problem_groups, progress_of
from closeout.shop.sources.shards import ConfiguredSource, FailureCause, Query, Shard, configured_sources
from closeout.shop.sources.untracked import is_untracked
from closeout.store import Tx
from closeout.store.tables.orders import CloseReason, State, orders
from closeout.store.tables.sources import source_rows
from closeout.timers.lag import Histogram

_EXAMPLES = 3
# A shard counts as silent once its next turn is this much overdue.
_SILENCE = timedelta(minutes=1)


class SourceHealth(StrEnum):
    """A shard's health. The members are listed from worst to best."""

    FAILING = "failing"
    SILENT = "silent"
    FIRST_READ = "first_read"
    HEALTHY = "healthy"


HEALTH_LABELS = {
    SourceHealth.HEALTHY: N_("Up to date"),
    SourceHealth.FIRST_READ: N_("First read"),
    SourceHealth.FAILING: N_("Failing"),
    SourceHealth.SILENT: N_("Not being read"),
}
QUERY_LABELS = {Query.ORDERS: N_("Orders"), Query.PAYMENTS: N_("Payments"), Query.REFUNDS: N_("Refunds")}


class ShardStatus(NamedTuple):
    shard: Shard
    health: SourceHealth
    progress: SourceProgress | None  # None before its first turn


class OrderSample(NamedTuple):
    orders: int
    examples: list[str]


@dataclass(frozen=True, slots=True)
class SourceStatus:
    shop: ConfiguredSource
    shards: list[ShardStatus]  # those in trouble first
    problems: list[ProblemGroup]
    preview: BacklogPreview
    shop_timer: Histogram
    # Among the watched orders
    overdue: OrderSample
    paid_but_pending: OrderSample
    paid_but_closed: OrderSample

    @property
    def rows(self) -> Counter[str]:
        """Return how many rows each query gave in its latest whole read."""
        counted = Counter[str]()
        for shard, _, progress in sorted(self.shards, key=lambda one: one.shard.query):
            counted[shard.query.value] += progress.whole_rows if progress else 0
        return counted

    @property
    def has_been_read(self) -> bool:
        """Whether its orders query has ever answered."""
        of_orders = (progress for shard, _, progress in self.shards if shard.has_orders and progress)
        return any(one.answered_at or one.whole_rows or one.whole_ended_at for one in of_orders)

    @property
    def is_up_to_date(self) -> bool:
        return all(one.health == SourceHealth.HEALTHY for one in self.shards)

    @property
    def is_complete(self) -> bool:
        """Whether every row is read and up to date, so that a count of zero means that there is none."""
        return self.is_up_to_date and not (self.unmapped_rows or self.unreadable_rows)

    @property
    def unmapped_rows(self) -> int:
        return self._rows_with(FailureCause.UNMAPPED)

    @property
    def unreadable_rows(self) -> int:
        all_rows = sum(group.rows for group in self.problems)
        return all_rows - self.unmapped_rows - self._rows_with(FailureCause.GONE)

    def _rows_with(self, cause: FailureCause) -> int:
        return sum(group.rows for group in self.problems if group.example.cause == cause)


def source_status(tx: Tx, shop: ConfiguredSource) -> SourceStatus:
    watched = (orders.c.source == shop.name) & orders.c.watched
    pending = watched & (orders.c.state == State.PENDING.value) & ~is_untracked(tx)
    unrefunded = (
        watched & (orders.c.state == State.CLOSED.value) & (orders.c.close_reason != CloseReason.REFUNDED.value)
    )
    return SourceStatus(
        shop,
        shards_of(tx, shop),
        problem_groups(tx, shop.name),
        preview(tx, shop.name),
        shop_timer(tx, shop.name),
        overdue=_difference(tx, watched & overdue_in_the_shop(tx)),
        paid_but_pending=_difference(tx, pending & HOLDS_ITS_AMOUNT),
        paid_but_closed=_difference(tx, unrefunded & HOLDS_ITS_AMOUNT),
    )


def overdue_in_the_shop(tx: Tx) -> ColumnElement[bool]:
    """Return the condition for the watched orders that Closeout would have closed by now, for a figure and its list."""
    is_open = orders.c.watched & (orders.c.state == State.PENDING.value)
    return is_open & (orders.c.deadline <= tx.now) & unpaid_past_grace(tx) & ~is_untracked(tx)


def shards_of(tx: Tx, shop: ConfiguredSource) -> list[ShardStatus]:
    """Return each shard's status, worst first. This is cheap enough for every page and for /metrics."""
    known = progress_of(tx, shop)
    listed = [ShardStatus(shard, _health(known.get(shard), tx.now), known.get(shard)) for shard in shop.shards]
    return sorted(listed, key=lambda one: list(SourceHealth).index(one.health))


def shards_down(tx: Tx) -> Counter[str]:
    """Return how many shards are failing or not being read, for each source that has any."""
    return Counter(
        shop.name
        for shop in configured_sources(tx.settings)
        for one in shards_of(tx, shop)
        if one.health in (SourceHealth.FAILING, SourceHealth.SILENT)
    )


def shop_timer(tx: Tx, source: str) -> Histogram:
    """Return a histogram of how long after their deadlines the shop closed its unpaid, watched orders."""
    late_ms = source_rows.c.late_ms
    counted = select(late_ms, func.count()).where(source_rows.c.source == source, late_ms.is_not(None))
    lag = Histogram()
    for lag_ms, times in tx.conn.execute(counted.group_by(late_ms)):
        lag.add(lag_ms, times)
    return lag


def _health(progress: SourceProgress | None, now: datetime) -> SourceHealth:
    if progress is None:
        return SourceHealth.SILENT
    if progress.failures:
        return SourceHealth.FAILING
    if now > progress.next_at + _SILENCE:
        return SourceHealth.SILENT
    return SourceHealth.HEALTHY if progress.whole_ended_at else SourceHealth.FIRST_READ


def _difference(tx: Tx, which: ColumnElement[bool]) -> OrderSample:
    latest = select(orders.c.order_no, func.count().over()).where(which).order_by(orders.c.id.desc())
    rows = tx.conn.execute(latest.limit(_EXAMPLES)).all()
    return OrderSample(rows[0][1] if rows else 0, [order_no for order_no, _ in rows])

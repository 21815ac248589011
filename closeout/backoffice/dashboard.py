"""The figures for the overview page, and for the frame around every page: side bar counts, pauses and any outage."""

from collections import Counter
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import select

from closeout.backoffice.casework.queue import CaseFilter, totals_by_kind
from closeout.backoffice.counts import MOST_COUNTED, OrderCounts, capped_count, longest_past_grace, order_counts
from closeout.errors import Refusal
from closeout.orders.cases import IS_OPEN
from closeout.orders.events import events_are_held
from closeout.orders.pauses import Pause, all_pauses
from closeout.reconcile.coverage import MissingSpan, missing_statements
from closeout.reconcile.runs import Counts, Run, Status, Trigger, by_name, list_runs
from closeout.shop.delivery.queue import Undelivered, undelivered
from closeout.shop.sources.status import shards_down
from closeout.shop.sources.untracked import is_untracked
from closeout.store import Tx
from closeout.store.sql import any_row
from closeout.store.tables.cases import cases
from closeout.store.tables.orders import orders
from closeout.timeouts.failures import CLOSES, OTHERS, failing_order_ids
from closeout.timeouts.inquiries.progress import Burst, current_burst
from closeout.timers.arming import missing_redis
from closeout.timers.backends import BackendStatus, backend_statuses
from closeout.timers.heartbeats import role_statuses
from closeout.timers.outages import Outage, current_outage

_OPEN_CASES = select(cases.c.id).where(IS_OPEN)


@dataclass(frozen=True, slots=True)
class Frame:
    failed_closes: int
    open_cases: int
    pauses: list[Pause]
    outage: Outage | None

    @property
    def paused(self) -> int:
        return sum(pause.drained_to is None for pause in self.pauses)


def read_frame(tx: Tx) -> Frame:
    failed_closes = capped_count(tx, failing_order_ids(CLOSES))
    return Frame(failed_closes, capped_count(tx, _OPEN_CASES), all_pauses(tx), current_outage(tx))


# Every order is overdue for a moment before it closes. Only a longer wait needs a person.
_LATE_AFTER = timedelta(minutes=1)


@dataclass(frozen=True, slots=True)
class Dashboard:
    counts: OrderCounts
    longest_overdue: timedelta
    longest_past_grace: timedelta
    is_all_on_time: bool  # no tracked order is past its deadline, not even one that is set apart
    burst: Burst | None
    failed_closes: int
    other_failures: int
    undelivered: Undelivered
    events_are_held: bool
    open_cases: int
    case_amounts_minor: dict[str, int] | None  # by currency; None if there are no cases, or too many to add up
    backends: list[BackendStatus]
    roles_down: list[str]
    sources_down: list[str]
    no_redis: Refusal | None
    nightly_run: Run | None
    nightly_counts: Counts  # of its findings, by the names that its page shows
    latest_run: Run | None
    held_runs: list[Run]
    missing_statements: list[MissingSpan]

    @property
    def is_running_late(self) -> bool:
        return self.longest_past_grace > _LATE_AFTER

    @property
    def shop_is_behind(self) -> bool:
        return self.undelivered.oldest > _LATE_AFTER


def read_dashboard(tx: Tx) -> Dashboard:
    counts = order_counts(tx)
    open_cases = capped_count(tx, _OPEN_CASES)
    nightly = next(iter(list_runs(tx, trigger=Trigger.NIGHTLY.value, limit=1)), None)
    return Dashboard(
        counts=counts,
        longest_overdue=tx.now - (counts.oldest_overdue or tx.now),
        longest_past_grace=longest_past_grace(tx) if counts.overdue else timedelta(),
        is_all_on_time=not tx.conn.scalar(
            select(any_row(orders.c.deadline, orders.c.deadline <= tx.now, ~is_untracked(tx)))
        ),
        burst=current_burst(tx),
        failed_closes=capped_count(tx, failing_order_ids(CLOSES)),
        other_failures=capped_count(tx, failing_order_ids(OTHERS)),
        undelivered=undelivered(tx),
        events_are_held=events_are_held(tx),
        open_cases=open_cases,
        case_amounts_minor=_case_amounts(tx) if 0 < open_cases < MOST_COUNTED else None,
        backends=backend_statuses(tx),
        roles_down=[role.name for role in role_statuses(tx) if not role.healthy],
        sources_down=list(shards_down(tx)),
        no_redis=missing_redis(tx.settings),
        nightly_run=nightly,
        nightly_counts=by_name(tx, nightly, nightly.counts or []) if nightly else [],
        latest_run=next(iter(list_runs(tx, limit=1)), None),
        held_runs=list_runs(tx, Status.HELD, limit=5),
        missing_statements=missing_statements(tx),
    )


def _case_amounts(tx: Tx) -> dict[str, int]:
    amounts = Counter[str]()
    for total in totals_by_kind(tx, CaseFilter()).values():
        amounts.update(total.amounts)
    return {currency: amount_minor for currency, amount_minor in amounts.items() if currency}

"""One check for each kind of alert. Each reads only the database, so it works while Redis is down."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial

from sqlalchemy import BigInteger, exists, func, select, type_coerce

from closeout.backoffice.counts import is_overdue
from closeout.clock import MILLISECOND, from_ms
from closeout.operations.alert_kinds import AlertKind, Trouble
from closeout.orders.cases import IS_OPEN, CaseKind
from closeout.orders.events import events_are_held
from closeout.orders.pauses import pauses_in_force
from closeout.reconcile.coverage import missing_statements
from closeout.reconcile.runs import Run, Status, Trigger, list_runs
from closeout.services.chores import next_time
from closeout.shop.delivery.queue import undelivered
from closeout.shop.sources.status import shards_down
from closeout.store import Tx
from closeout.store.facts import read_fact
from closeout.store.tables.cases import cases
from closeout.store.tables.orders import orders
from closeout.store.tables.reconcile import runs
from closeout.timeouts.backlog import waiting_backlog
from closeout.timeouts.failures import CLOSES, OTHERS, FailureFilter, count_failed, longest_failure
from closeout.timers.backends import backend_statuses
from closeout.timers.outages import api_down_since

WATCHED_SINCE = "alerts_watched_since"
# After Closeout has been stopped for a while, it needs this long to catch up by itself.
_TIME_TO_CATCH_UP = timedelta(minutes=10)

_later = runs.alias("later")
_MADE_GOOD = exists().where(
    _later.c.status == Status.DONE.value, _later.c.id > runs.c.id, _later.c.account.is_not_distinct_from(runs.c.account)
)
# A person who starts a run sees it fail, so it needs an alert only if it had begun to make changes.
_UNATTENDED = runs.c.trigger.not_in([Trigger.COMMAND.value, Trigger.PAGE.value]) | runs.c.past_brake


def runs_held(tx: Tx) -> Iterator[Trouble]:
    if tx.settings.alerts.run_held:
        yield from (Trouble(str(run.id), _why_held(run)) for run in list_runs(tx, Status.HELD, limit=100))


def _why_held(run: Run) -> dict[str, object]:
    """Return why a run is held as a template and its parameters, so that each reader gets it in their language."""
    cause = run.hold_cause
    return {"cause": {"code": cause.code, "template": cause.template, "params": cause.params}} if cause else {}


def runs_failed(tx: Tx) -> Iterator[Trouble]:
    """Report failed runs that no later run has made good: one per account, and one for the runs with no files."""
    if tx.settings.alerts.run_failed:
        failed = (runs.c.status == Status.FAILED.value, ~runs.c.dry_run, _UNATTENDED, ~_MADE_GOOD)
        newest = select(runs.c.account, func.max(runs.c.id)).where(*failed).group_by(runs.c.account)
        yield from (Trouble(account or "", {"run": run_id}) for account, run_id in tx.conn.execute(newest))


def run_missed(tx: Tx) -> Iterator[Trouble]:
    """Report a nightly run that is late. A held or failed run is not missed, and has an alert of its own."""
    if (limit := tx.settings.alerts.run_late_after) is None:
        return
    last = tx.conn.scalar(select(func.max(runs.c.finished_at)).where(runs.c.account.is_(None), ~runs.c.dry_run))
    since = last or from_ms(read_fact(tx, WATCHED_SINCE) or tx.now_ms)
    late = tx.now - next_time(tx.settings.reconcile.cron, since, tx.settings.timezone)
    if late >= limit:
        yield Trouble("", {"late_ms": late // MILLISECOND}, min(limit, _TIME_TO_CATCH_UP))


def statements_missing(tx: Tx) -> Iterator[Trouble]:
    """Report the accounts that lack a statement. One that has never had any is left out, as it may never get one."""
    if (patience := tx.settings.alerts.statement_missing_after) is None:
        return
    days = defaultdict(list)
    for missing in missing_statements(tx):
        if not missing.has_none:
            ends = (
                instant.astimezone(tx.settings.timezone).date()
                for instant in (missing.start, missing.end - MILLISECOND)
            )
            days[missing.account].append(" – ".join(dict.fromkeys(map(str, ends))))
    for account, spans in days.items():
        yield Trouble(account, {"days": ", ".join(spans[-3:])}, patience)


# An order that arrives with an old deadline, or is released after a pause, needs a moment to close.
_TIME_TO_CLOSE = timedelta(seconds=30)
# After a long stop, the timers role may run this check before the web role has started.
_TIME_TO_START = timedelta(seconds=15)


def _overdue(tx: Tx) -> Iterator[Trouble]:
    if (limit := tx.settings.alerts.overdue_after) is None:
        return
    cutoff_ms = tx.now_ms - limit // MILLISECOND
    past_grace = type_coerce(orders.c.deadline, BigInteger) + orders.c.grace_ms <= cutoff_ms
    is_late = is_overdue(tx) & (orders.c.deadline <= cutoff_ms) & past_grace
    late = select(orders.c.order_no, orders.c.deadline).where(is_late)
    for order_no, deadline in tx.conn.execute(late.order_by(orders.c.deadline).limit(1)):
        params = {"order_no": order_no, "late_ms": (tx.now - deadline) // MILLISECOND}
        yield Trouble("", params, min(limit, _TIME_TO_CLOSE))


def _api_down(tx: Tx) -> Iterator[Trouble]:
    """Report an API outage. Orders that wait for the API do not count as overdue, so no other alert would fire."""
    limit = tx.settings.alerts.api_down_after
    if limit is not None and (since := api_down_since(tx)) and tx.now - since >= limit:
        down_ms = (tx.now - since) // MILLISECOND
        yield Trouble("", {"down_ms": down_ms, "count": waiting_backlog(tx).orders}, min(limit, _TIME_TO_START))


def _backends_down(tx: Tx) -> Iterator[Trouble]:
    if (patience := tx.settings.alerts.backend_down_after) is not None:
        for status in backend_statuses(tx, window=None):
            if status.is_red:
                yield Trouble(status.name, {"health": status.health.value}, patience)


def _sources_down(tx: Tx) -> Iterator[Trouble]:
    if (patience := tx.settings.alerts.source_down_after) is not None:
        yield from (Trouble(name, {"count": count}, patience) for name, count in shards_down(tx).items())


def _failures(tx: Tx, which: FailureFilter) -> Iterator[Trouble]:
    many, too_long = tx.settings.alerts.failed_closes, tx.settings.alerts.failed_closes_after
    if not many or not (count := count_failed(tx, which)):
        return
    if count >= many or (too_long is not None and longest_failure(tx, which) >= too_long):
        yield Trouble("", {"count": count})


def _undelivered(tx: Tx) -> Iterator[Trouble]:
    # Events are held on purpose after a restore, and that pause has an alert of its own.
    if (limit := tx.settings.alerts.undelivered_after) is None or events_are_held(tx):
        return
    if (unsent := undelivered(tx)).events and unsent.oldest >= limit:
        yield Trouble("", {"count": unsent.events, "age_ms": unsent.oldest // MILLISECOND})


def _paused(tx: Tx) -> Iterator[Trouble]:
    if (limit := tx.settings.alerts.paused_after) is not None:
        for pause in pauses_in_force(tx):
            if tx.now - pause.paused_at >= limit:
                yield Trouble(pause.scope, {"by": pause.paused_by, "reason": pause.reason})


def _refunds_owed(tx: Tx) -> Iterator[Trouble]:
    if (limit := tx.settings.alerts.refund_owed_after) is None:
        return
    owed = (IS_OPEN, cases.c.kind == CaseKind.REFUND_DUE.value, cases.c.opened_at <= tx.now - limit)
    oldest = select(cases.c.order_no, func.count().over()).where(*owed).order_by(cases.c.id).limit(1)
    for order_no, count in tx.conn.execute(oldest):
        yield Trouble("", {"count": count, "order_no": order_no, "limit_ms": limit // MILLISECOND})


CHECKS: dict[AlertKind, Callable[[Tx], Iterator[Trouble]]] = {
    AlertKind.OVERDUE: _overdue,
    AlertKind.API_DOWN: _api_down,
    AlertKind.BACKEND_DOWN: _backends_down,
    AlertKind.SOURCE_DOWN: _sources_down,
    AlertKind.FAILED_CLOSES: partial(_failures, which=CLOSES),
    AlertKind.OTHER_FAILURES: partial(_failures, which=OTHERS),
    AlertKind.UNDELIVERED: _undelivered,
    AlertKind.PAUSED: _paused,
    AlertKind.RUN_HELD: runs_held,
    AlertKind.RUN_FAILED: runs_failed,
    AlertKind.RUN_MISSED: run_missed,
    AlertKind.STATEMENT_MISSING: statements_missing,
    AlertKind.REFUND_OWED: _refunds_owed,
}

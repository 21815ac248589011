"""A report's figures other than its money: order counts, write-offs, statements and fixes."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import date, datetime, tzinfo
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Row, Select, case, func, literal, select, type_coerce

from closeout.backoffice.money.figures import ORDERS_ACCOUNT
from closeout.backoffice.periods import Period
from closeout.backoffice.reports.archive import ROWS_PER_PART
from closeout.backoffice.reports.money import signed
from closeout.clock import day_bounds, to_ms
from closeout.movements import Kind
from closeout.reconcile.coverage import MAX_DAYS, Cover, Span, coverage_calendar
from closeout.reconcile.findings import MOST_ENTRIES
from closeout.reconcile.runs import Action, FindingKind
from closeout.reconcile.statements import ImportedStatement
from closeout.services.audit.chain import Broken
from closeout.services.audit.search import STORED, AuditRow, fetch_stored, read_row
from closeout.settings import DEFAULT_ACCOUNT
from closeout.store import Store, Tx
from closeout.store.sql import among
from closeout.store.tables.audit import audit
from closeout.store.tables.ledger import ledger, records
from closeout.store.tables.orders import State, orders
from closeout.store.tables.payouts import payouts
from closeout.store.tables.reconcile import findings, runs, statement_totals, statements

# On `ledger`: the account of the first statement that lists the row's transaction, or null.
LISTING_ACCOUNT = (
    select(statements.c.account)
    .join_from(records, statements, statements.c.id == records.c.statement_id)
    .where(records.c.transaction_id == func.coalesce(ledger.c.part_of, ledger.c.id))
    .order_by(records.c.statement_id)
    .limit(1)
    .correlate(ledger)
    .scalar_subquery()
)


def listing_account_of(order_no: ColumnElement[str]) -> ColumnElement[str]:
    """Return the account whose statement lists an order's latest listed money, or null."""
    listed = (
        select(LISTING_ACCOUNT).select_from(ledger).where(ledger.c.order_no == order_no, LISTING_ACCOUNT.is_not(None))
    )
    return listed.order_by(ledger.c.at.desc(), ledger.c.id.desc()).limit(1).correlate_except(ledger).scalar_subquery()


STEPS = ("created", "paid", "closed", "reopened")
_HOUR_MS = 3_600_000

Rows = list[tuple[object, ...]]


class ChartStep(NamedTuple):
    """What one group of bars stands for, in the chart of orders."""

    label: str  # a format for its start
    begins_on: Callable[[date], bool] | None  # None for an hour


def chart_step(period: Period) -> ChartStep:
    if period.is_day:
        return ChartStep("%H", None)
    if (days := (period.last - period.first).days) < 62:
        return ChartStep("%d", lambda day: True)
    if days < 2 * 366:
        return ChartStep("%Y-%m", lambda day: day.day == 1)
    return ChartStep("%Y", lambda day: (day.month, day.day) == (1, 1))


def _chart_starts(period: Period, zone: tzinfo) -> Sequence[int]:
    if (begins_on := chart_step(period).begins_on) is None:
        return range(*period.span(zone), _HOUR_MS)
    return [to_ms(day_bounds(day, zone)[0]) for day in period.days() if day == period.first or begins_on(day)]


def order_figures(tx: Tx, period: Period) -> tuple[Rows, Rows]:
    """Count the orders that took each of STEPS, by account and currency, and the first three of them over time too."""
    zone = tx.settings.timezone
    (start_ms, end_ms), starts = period.span(zone), _chart_starts(period, zone)
    accounts: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    bars: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for steps in (query.subquery() for query in _steps(period.bounds(zone)[0])):
        at = type_coerce(steps.c.at, BigInteger)
        key = (
            steps.c.account,
            steps.c.currency,
            steps.c.step.label("what"),
            ((at - start_ms) // _HOUR_MS).label("hour"),
        )
        query = select(*key, func.count()).where(at >= start_ms, at < end_ms).group_by(*key)
        for account, currency, step, hour, count in tx.conn.execute(query):
            accounts[account or DEFAULT_ACCOUNT, currency][step] += count
            bars[bisect(starts, start_ms + hour * _HOUR_MS) - 1][step] += count
    return (
        [(*key, *(counts[step] for step in STEPS)) for key, counts in sorted(accounts.items())],
        [(at, *(bars[n][step] for step in STEPS[:3])) for n, at in enumerate(starts)],
    )


class WriteOff(NamedTuple):
    account: str
    currency: str
    at_ms: int
    order_no: str
    reason: str
    by: str
    change_minor: int


def write_offs(store: Store, start: datetime, end: datetime) -> Iterator[WriteOff]:
    """Yield each change to a write-off. They are read from the audit log, so a later undo does not alter the period."""
    query = (
        select(func.coalesce(listing_account_of(audit.c.order_no), ORDERS_ACCOUNT), *STORED.values())
        .outerjoin_from(audit, orders, orders.c.order_no == audit.c.order_no)
        .where(audit.c.action == "order.written_off", ~audit.c.routine, audit.c.at >= start, audit.c.at < end)
        .order_by(audit.c.id)
        .limit(ROWS_PER_PART)
    )
    after_id = 0
    while True:
        with store.read() as tx:
            found = fetch_stored(tx, query.where(audit.c.id > after_id))
        if not found:
            return
        for account, *stored in found:
            row = read_row(stored)
            yield _write_off(account or DEFAULT_ACCOUNT, row)
            after_id = row.id


def _write_off(account: str, row: AuditRow) -> WriteOff:
    match row.detail:
        case {"amount_minor": int(now_minor), "was": int(was_minor), "currency": str(currency)} if not row.unreadable:
            who_and_why = (row.order_no or "", row.reason or "", row.actor)
            return WriteOff(account, currency, to_ms(row.at), *who_and_why, now_minor - was_minor)
    raise Broken("audit_row_damaged", "Audit row %(row)s is damaged, so the write-offs cannot be added up.", row=row.id)


def _steps(start: datetime) -> Iterator[Select[*tuple[Any, ...]]]:
    def taken(step: ColumnElement[Any], at: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
        return select(ORDERS_ACCOUNT.label("account"), orders.c.currency, step.label("step"), at.label("at"))

    def logged(step: ColumnElement[Any], at: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
        return taken(step, at).join_from(audit, orders, orders.c.order_no == audit.c.order_no)

    yield taken(literal("created"), orders.c.created_at)

    # An order's own row forgets a close when it is reopened, so these come from the log.
    ended_or_paid = audit.c.after.in_([State.PAID.value, State.CLOSED.value])
    is_payment = audit.c.action == "order.paid"  # an order that was shipped unpaid keeps its state
    yield logged(case((is_payment, State.PAID.value), else_=audit.c.after), audit.c.at).where(
        is_payment | ((audit.c.before != audit.c.after) & ended_or_paid),
        audit.c.action.not_in(["order.close_refused", "order.close_withdrawn"]),
    )
    yield logged(literal("reopened"), audit.c.at).where(audit.c.action == "order.reopened", ~audit.c.routine)

    # An order that was imported or mirrored when already paid or closed took that step before Closeout knew of it.
    came_closed = audit.c.after == State.CLOSED.value
    still_that_close = orders.c.closed_by == func.coalesce(orders.c.source, "import")
    closed_at = case((still_that_close, orders.c.closed_at), else_=audit.c.deadline)
    yield logged(
        case((came_closed, "closed"), else_="paid"), case((came_closed, closed_at), else_=orders.c.created_at)
    ).where(
        audit.c.at >= start,
        audit.c.action == "order.created",
        audit.c.after != State.PENDING.value,
        ~(orders.c.pay_on_delivery & (audit.c.after == State.SHIPPED.value)),
    )


_FILES_NAMED = 10
# A finding of these kinds hides the fault that was fixed, and has its own case's amount, such as a surplus.
_BESIDE_THE_FIX = (FindingKind.CHARGEBACK, FindingKind.DUPLICATE_PAYMENT, FindingKind.AMOUNT_MISMATCH)
# A run also fixes orders that its files do not name, and those may be of any account.
_ACCOUNT_OF_ITS_LINES = case((findings.c.lines > 0, runs.c.account))
_FIXES = (
    select(
        findings.c.id,
        func.coalesce(
            _ACCOUNT_OF_ITS_LINES, listing_account_of(findings.c.order_no), ORDERS_ACCOUNT, DEFAULT_ACCOUNT
        ).label("account"),
        findings.c.run_id,
        type_coerce(func.coalesce(audit.c.at, runs.c.started_at), BigInteger).label("at_ms"),
        *(findings.c[name] for name in ("order_no", "kind", "fix", "amount_minor", "order_side", "money_side")),
    )
    .join_from(findings, runs, runs.c.id == findings.c.run_id)
    .outerjoin(orders, orders.c.id == findings.c.order_id)
    .outerjoin(audit, audit.c.id == findings.c.audit_id)
    .where(findings.c.fix.is_not(None))
    .order_by(findings.c.id)
    .limit(ROWS_PER_PART)
)


def statements_of(tx: Tx, period: Period) -> list[ImportedStatement]:
    """Return the imported statements that cover part of the period or have a line in it, oldest first."""
    start, end = period.bounds(tx.settings.timezone)
    touches = (statements.c.covers_until > start) & (statements.c.covers_from < end)
    on_its_days = statement_totals.c.day.between(period.first, period.last)
    has_lines = statements.c.id.in_(select(statement_totals.c.statement_id).where(on_its_days))
    has_payouts = statements.c.id.in_(select(payouts.c.statement_id).where(payouts.c.at >= start, payouts.c.at < end))
    query = select(*(statements.c[name] for name in ImportedStatement._fields)).order_by(statements.c.id)
    return [
        ImportedStatement(*row)
        for row in tx.conn.execute(
            query.where(statements.c.imported_at.is_not(None), touches | has_lines | has_payouts)
        )
    ]


class CoveredDays(NamedTuple):
    """A run of days that an account's statements cover alike."""

    account: str
    first: str
    last: str
    status: str
    files: str


def coverage_rows(
    tx: Tx,
    period: Period,
    coverage: Mapping[str, list[Span]],
    files: Sequence[ImportedStatement],
    awaiting: Collection[str],
) -> list[CoveredDays]:
    """Return how the period is covered, and by which files, for each account that should have statements.

    If there is no such account, `default` is listed, provided that it is in `awaiting`.
    """
    zone, days = tx.settings.timezone, list(period.days())
    calendar = defaultdict[str, dict[date, Cover]](dict)
    for first in days[::MAX_DAYS]:
        for account, covers in coverage_calendar(tx, first, period.last).items():
            calendar[account] |= covers
    if not calendar and DEFAULT_ACCOUNT in awaiting:
        calendar[DEFAULT_ACCOUNT] = dict.fromkeys(days, Cover.MISSING)
    rows = []
    for account, covers in calendar.items():
        statuses = {day: _status(day, cover, coverage.get(account, []), zone) for day, cover in covers.items()}
        for status, (first, *rest) in groupby(days, statuses.__getitem__):
            run = Period(first, max(rest, default=first))
            names = [
                one.name for one in files if one.account == account and (run == period or _touches(one, run, zone))
            ]
            shown = ", ".join(names[:_FILES_NAMED]) + (", …" if names[_FILES_NAMED:] else "")
            rows.append(CoveredDays(account, str(run.first), str(run.last), status, shown))
    return rows


def _status(day: date, cover: Cover, spans: Sequence[Span], zone: tzinfo) -> str:
    first_ms, last_ms = map(to_ms, day_bounds(day, zone))
    covered_ms = sum(max(0, min(end, last_ms) - max(start, first_ms)) for start, end in spans)
    if cover in (Cover.GAP, Cover.MISSING):
        return "partial" if covered_ms else "missing"
    return "first_day" if cover == Cover.COVERED and covered_ms < last_ms - first_ms else cover.value


def _touches(file: ImportedStatement, period: Period, zone: tzinfo) -> bool:
    """Return whether a statement covers part of the period. One that covers no time, as a payout's, touches any."""
    start, end = period.bounds(zone)
    return not (file.covers_from and file.covers_until) or (file.covers_from < end and start < file.covers_until)


def fixes_of(store: Store, period: Period, files: Sequence[ImportedStatement]) -> Iterator[tuple[object, ...]]:
    """Yield the fixes made by the runs that are filed under the period, and by those that imported its statements."""
    filed = runs.c.day.between(period.first, period.last)
    brought = among(runs.c.id, [one.run_id for one in files if one.run_id])
    with store.read() as tx:
        acted = select(runs.c.id).where(filed | brought, runs.c.past_brake, ~runs.c.dry_run)
        run_ids = tx.conn.scalars(acted.order_by(runs.c.id)).all()
    for run_id in run_ids:
        after_id = 0
        while True:
            with store.read() as tx:
                rows = tx.conn.execute(_FIXES.where(findings.c.run_id == run_id, findings.c.id > after_id)).all()
            if not rows:
                break
            yield from map(_fix_row, rows)
            after_id = rows[-1].id


def _fix_row(found: Row[*tuple[Any, ...]]) -> tuple[object, ...]:
    currency = found.order_side["currency"]
    amount_minor = _money_behind(found, currency) if found.kind in _BESIDE_THE_FIX else found.amount_minor
    return found.account, currency, found.run_id, found.at_ms, found.order_no, found.kind, found.fix, amount_minor


def _money_behind(found: Row[*tuple[Any, ...]], currency: str) -> int | None:
    """Return the refunds that closed an order, or else the money that it held. None if the finding may omit some."""
    if len(found.money_side) >= MOST_ENTRIES:
        return None
    kinds = (Kind.REFUND, Kind.REFUND_REVERSAL) if found.fix == Action.CLOSED else tuple(Kind)
    counted = (one for one in found.money_side if one["currency"] == currency and one["kind"] in kinds)
    return abs(sum(signed(one["kind"], one["amount_minor"]) for one in counted))

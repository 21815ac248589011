"""The daily report's figures other than its money: open cases, order counts, write-offs, statements and fixes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date, datetime
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Row, Select, case, func, literal, select, type_coerce

from closeout.backoffice.reports.archive import ROWS_PER_PART
from closeout.backoffice.reports.money import signed
from closeout.backoffice.reports.sections import AGES
from closeout.clock import day_bounds, to_ms
from closeout.movements import Kind
from closeout.orders.cases import IS_OPEN
from closeout.reconcile.coverage import Cover, Span, coverage_calendar
from closeout.reconcile.findings import MOST_ENTRIES
from closeout.reconcile.runs import Action, FindingKind
from closeout.reconcile.statements import ImportedStatement
from closeout.settings import DEFAULT_ACCOUNT
from closeout.store import Store, Tx
from closeout.store.sql import among
from closeout.store.tables.audit import audit
from closeout.store.tables.cases import cases
from closeout.store.tables.orders import State, orders
from closeout.store.tables.reconcile import findings, runs, statement_totals, statements

_OPEN = (
    select(cases, orders.c.account)
    .outerjoin_from(cases, orders, orders.c.order_no == cases.c.order_no)
    .where(IS_OPEN)
    .order_by(cases.c.id)
    .limit(ROWS_PER_PART)
)


class OpenCases:
    """The cases that are open when a report is made. `ages` and `totals` are filled in as `rows` is read."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.ages = Counter[str]()
        self._totals: dict[tuple[str, str, str], tuple[int, int, int]] = {}

    def rows(self) -> Iterator[tuple[object, ...]]:
        after_id = 0
        while True:
            with self._store.read() as tx:
                found, now = tx.conn.execute(_OPEN.where(cases.c.id > after_id)).all(), tx.now
            if not found:
                return
            after_id = found[-1].id
            for one in found:
                account = one.params.get("account") or one.account or DEFAULT_ACCOUNT
                amount_minor, opened_ms = one.amount_minor if one.currency else None, to_ms(one.opened_at)
                key = (account, one.currency or "", one.kind)
                count, sum_minor, oldest_ms = self._totals.get(key, (0, 0, opened_ms))
                self._totals[key] = (count + 1, sum_minor + (amount_minor or 0), min(oldest_ms, opened_ms))
                self.ages[next(age.name for age in AGES if now - one.opened_at < age.under)] += 1
                yield (*key, one.id, one.order_no, amount_minor, opened_ms, opened_ms, one.owner)

    def totals(self) -> list[tuple[object, ...]]:
        return [
            (account, currency, kind, count, sum_minor if currency else None, oldest_ms)
            for (account, currency, kind), (count, sum_minor, oldest_ms) in sorted(self._totals.items())
        ]


STEPS = ("created", "paid", "closed", "reopened")
_HOUR_MS = 3_600_000

Rows = list[tuple[object, ...]]


def order_figures(tx: Tx, start: datetime, end: datetime) -> tuple[Rows, Rows]:
    """Count the orders that took each of STEPS, by account and currency, and the first three of them by hour too."""
    start_ms, end_ms = to_ms(start), to_ms(end)
    accounts: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    hours: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for steps in (query.subquery() for query in _steps(start)):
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
            hours[hour][step] += count
    return (
        [(*key, *(counts[step] for step in STEPS)) for key, counts in sorted(accounts.items())],
        [(at, *(hours[n][step] for step in STEPS[:3])) for n, at in enumerate(range(start_ms, end_ms, _HOUR_MS))],
    )


def write_offs(store: Store, start: datetime, end: datetime) -> Iterator[tuple[object, ...]]:
    """Yield each change to a write-off. They are read from the audit log, so a later undo does not alter the day."""
    query = (
        select(audit, orders.c.account)
        .outerjoin_from(audit, orders, orders.c.order_no == audit.c.order_no)
        .where(audit.c.action == "order.written_off", ~audit.c.routine, audit.c.at >= start, audit.c.at < end)
        .order_by(audit.c.id)
        .limit(ROWS_PER_PART)
    )
    after_id = 0
    while True:
        with store.read() as tx:
            rows = tx.conn.execute(query.where(audit.c.id > after_id)).all()
        if not rows:
            return
        for row in rows:
            account, change_minor = row.account or DEFAULT_ACCOUNT, row.detail["amount_minor"] - row.detail["was"]
            yield account, row.detail["currency"], to_ms(row.at), row.order_no, row.reason, row.actor, change_minor
        after_id = rows[-1].id


def _steps(start: datetime) -> Iterator[Select[*tuple[Any, ...]]]:
    def taken(step: ColumnElement[Any], at: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
        return select(orders.c.account, orders.c.currency, step.label("step"), at.label("at"))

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
        func.coalesce(_ACCOUNT_OF_ITS_LINES, orders.c.account, DEFAULT_ACCOUNT).label("account"),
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


def statements_of(tx: Tx, day: date) -> list[ImportedStatement]:
    """Return the imported statements that cover part of the day or have a line on it, oldest first."""
    start, end = day_bounds(day, tx.settings.timezone)
    touches = (statements.c.covers_until > start) & (statements.c.covers_from < end)
    has_lines = statements.c.id.in_(select(statement_totals.c.statement_id).where(statement_totals.c.day == day))
    query = select(*(statements.c[name] for name in ImportedStatement._fields)).order_by(statements.c.id)
    return [
        ImportedStatement(*row)
        for row in tx.conn.execute(query.where(statements.c.imported_at.is_not(None), touches | has_lines))
    ]


def coverage_rows(
    tx: Tx,
    day: date,
    coverage: Mapping[str, list[Span]],
    files: Sequence[ImportedStatement],
    awaiting: Collection[str],
) -> list[tuple[str, str, str]]:
    """Return how the day is covered, and by which files, for each account that should have statements.

    If there is no such account, `default` is listed, provided that it is in `awaiting`.
    """
    covers = {account: days[day] for account, days in coverage_calendar(tx, day, day).items()}
    first_ms, last_ms = map(to_ms, day_bounds(day, tx.settings.timezone))
    rows = []
    for account, cover in (covers or dict.fromkeys({DEFAULT_ACCOUNT} & set(awaiting), Cover.MISSING)).items():
        covered_ms = sum(max(0, min(end, last_ms) - max(start, first_ms)) for start, end in coverage.get(account, []))
        names = [one.name for one in files if one.account == account]
        status = cover.value
        if cover in (Cover.GAP, Cover.MISSING):
            status = "partial" if covered_ms else "missing"
        elif cover == Cover.COVERED and covered_ms < last_ms - first_ms:
            status = "first_day"
        rows.append((account, status, ", ".join(names[:_FILES_NAMED]) + (", …" if names[_FILES_NAMED:] else "")))
    return rows


def fixes_of(store: Store, day: date, files: Sequence[ImportedStatement]) -> Iterator[tuple[object, ...]]:
    """Yield the fixes made by the runs that are filed under the day, and by those that imported its statements."""
    brought = among(runs.c.id, [one.run_id for one in files if one.run_id])
    with store.read() as tx:
        acted = select(runs.c.id).where((runs.c.day == day) | brought, runs.c.past_brake, ~runs.c.dry_run)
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

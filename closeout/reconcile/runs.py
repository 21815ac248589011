"""Runs and findings: their types, and the queries that read them."""

from collections import Counter
from collections.abc import Iterator
from datetime import date, datetime
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import Column, ColumnElement, func, or_, select

from closeout.errors import NotFound, Refusal
from closeout.store import Actor, Store, Tx
from closeout.store.sql import among, has_id
from closeout.store.tables.reconcile import findings, runs

RECONCILE = Actor.system("reconcile")

PAGE = 1000


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"  # or killed, and waiting to be resumed
    HELD = "held"
    DONE = "done"
    DRY_RUN = "dry_run"
    FAILED = "failed"
    DISMISSED = "dismissed"


class Trigger(StrEnum):
    NIGHTLY = "nightly"
    COMMAND = "command"
    PAGE = "page"
    FETCH = "fetch"
    INBOX = "inbox"


class Step(StrEnum):
    WAITING = "waiting"
    READING = "reading"
    MATCHING = "matching"
    REHEARSING = "rehearsing"
    COMPARING = "comparing"
    POSTING = "posting"
    ASKING = "asking"


class FindingKind(StrEnum):
    """The kinds of finding, most specific first. An order gets the first that applies."""

    UNKNOWN_ORDER = "unknown_order"
    CHARGEBACK = "chargeback"
    DUPLICATE_PAYMENT = "duplicate_payment"
    AMOUNT_MISMATCH = "amount_mismatch"
    REFUNDED_BUT_OPEN = "refunded_but_open"
    PAID_BUT_CLOSED = "paid_but_closed"
    PAID_BUT_PENDING = "paid_but_pending"
    MISSING_PAYMENT = "missing_payment"
    OVERDUE_UNPAID = "overdue_unpaid"
    FEE_MISMATCH = "fee_mismatch"  # of a line, beside any finding of its order


class Action(StrEnum):
    MARKED_PAID = "marked_paid"
    REOPENED = "reopened"
    REOPEN_REQUESTED = "reopen_requested"
    CLOSED = "closed"
    CASE = "case"
    WAITING = "waiting"
    SET_ASIDE = "set_aside"  # by one of the account's rules for credits


FIXES = (Action.MARKED_PAID, Action.REOPENED, Action.REOPEN_REQUESTED, Action.CLOSED)


class Run(NamedTuple):
    """A row of `runs`, where the columns are explained."""

    id: int
    status: str
    trigger: str
    dry_run: bool
    account: str | None
    day: date
    files: list[dict[str, Any]]  # each a `statements.RunFile`
    fingerprint: str
    requested_by: str
    requested_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    decided_by: str | None
    past_brake: bool
    ledger_mark: int | None
    starts: int
    step: str | None
    step_done: int
    step_total: int
    lines: int
    matched: int
    fixes: int
    compared: int | None
    counts: list[tuple[str, str, int]] | None
    refusal: Refusal | None  # why it failed
    hold_cause: Refusal | None

    @property
    def is_overall(self) -> bool:
        """Whether the run reports all money for unknown orders, and not only that in its own files."""
        return not self.files or self.trigger == Trigger.NIGHTLY

    @property
    def suspects_a_slip(self) -> bool:
        """Whether the run is held, or would be, because its files look like a mistake, and not for its size alone."""
        return self.hold_cause is not None and self.hold_cause.code != "too_many_changes"

    @property
    def findings(self) -> int:
        return sum(count for _, _, count in self.counts or ())


class Finding(NamedTuple):
    """A row of `findings`. `findings.order_side` and `findings.money_side` build its two sides."""

    id: int
    run_id: int
    kind: str
    action: str
    subject: str
    order_no: str | None
    order_id: int | None
    fix: str | None
    brakes: bool
    amount_minor: int | None
    currency: str | None
    params: dict[str, Any]  # `cause`, a code, says why it waits or is a case
    order_side: dict[str, Any] | None
    money_side: list[dict[str, Any]]
    lines: int
    case_id: int | None
    audit_id: int | None
    line_money: list[Any] | None
    case_kind: str | None
    # Of the run that found it, which is `run_id`. That may be an earlier one than the run that lists it.
    account: str | None

    @property
    def name(self) -> str:
        """Return the kind that pages show it as: that of its case, so that the run and the queue use one name."""
        return self.case_kind or self.kind

    @property
    def money_account(self) -> str | None:
        """Return the account that it concerns: that of its lines, or else of its money or its order."""
        sides = [*self.money_side, self.order_side or {}]
        return self.account if self.lines else next((side["account"] for side in sides if side.get("account")), None)

    def is_about_files_of(self, run_id: int) -> bool:
        return self.run_id == run_id and (self.lines > 0 or self.line_money is not None)


UNFINISHED = (Status.QUEUED, Status.RUNNING)

Counts = list[tuple[str, str, int]]  # of findings, by kind and action

_RUNS = select(*(runs.c[name] for name in Run._fields))
_ITS_ACCOUNT = select(runs.c.account).where(runs.c.id == findings.c.run_id).scalar_subquery()
_FINDINGS = select(*(findings.c[name] for name in Finding._fields[:-1]), _ITS_ACCOUNT)


def get_run(tx: Tx, run_id: int) -> Run:
    query = _RUNS.where(has_id(runs, run_id))
    for row in tx.conn.execute(query):
        return Run(*row)
    raise NotFound("run_not_found", "There is no reconciliation run %(run)s.", run=run_id)


def list_runs(
    tx: Tx,
    *statuses: Status,
    trigger: str | None = None,
    account: str | None = None,
    day: date | None = None,
    before_id: int | None = None,
    limit: int = PAGE,
) -> list[Run]:
    """List runs, newest first."""
    conditions = _equal((runs.c.trigger, trigger), (runs.c.account, account), (runs.c.day, day))
    if statuses:
        conditions.append(among(runs.c.status, [status.value for status in statuses]))
    if before_id is not None:
        conditions.append(runs.c.id < before_id)
    return [Run(*row) for row in tx.conn.execute(_RUNS.where(*conditions).order_by(runs.c.id.desc()).limit(limit))]


def list_findings(
    tx: Tx,
    run_id: int,
    *,
    kind: str | None = None,
    action: str | None = None,
    name: str | None = None,
    in_files: bool | None = None,
    after_id: int = 0,
    limit: int = PAGE,
) -> list[Finding]:
    """List a run's own findings, and those of earlier runs that it found unchanged.

    `in_files` keeps only those that are about lines of its files, or only the others.
    """
    conditions = _equal((findings.c.kind, kind), (findings.c.action, action))
    conditions += [func.coalesce(findings.c.case_kind, findings.c.kind) == name] if name else []
    if in_files is not None:
        conditions.append(_in_files_of(run_id) if in_files else ~_in_files_of(run_id))
    query = _FINDINGS.where(*conditions, findings.c.id > after_id).order_by(findings.c.id).limit(limit)
    found = [
        Finding._make(row) for which in listed_by(get_run(tx, run_id)) for row in tx.conn.execute(query.where(which))
    ]
    return sorted(found, key=lambda finding: finding.id)[:limit]


def split_counts(tx: Tx, run: Run) -> tuple[Counts, Counts]:
    """Split a run's `counts` into the findings about lines of its files, and the others."""
    key = (findings.c.kind, findings.c.action)
    rows = tx.conn.execute(select(*key, func.count()).where(_in_files_of(run.id)).group_by(*key))
    in_files = Counter({(kind, action): count for kind, action, count in rows})
    listed = Counter({(kind, action): count for kind, action, count in run.counts or ()})
    return _as_counts(listed & in_files), _as_counts(listed - in_files)


def by_name(tx: Tx, run: Run, counts: Counts, *, in_files: bool | None = None) -> Counts:
    """Regroup a run's counts, or one of the parts that `split_counts` gives, by `Finding.name`."""
    key = (findings.c.kind, findings.c.case_kind, findings.c.action)
    query = select(*key, func.count()).where(findings.c.case_kind.is_not(None)).group_by(*key)
    if in_files is not None:
        query = query.where(_in_files_of(run.id) if in_files else ~_in_files_of(run.id))
    named = Counter({(kind, action): count for kind, action, count in counts})
    for which in listed_by(run) if counts else ():
        for kind, case_kind, action, count in tx.conn.execute(query.where(which)):
            named[kind, action] -= count
            named[case_kind, action] += count
    return _as_counts(+named)


def listed_by(run: Run) -> list[ColumnElement[bool]]:
    """Return conditions on `findings` that together select what a run lists. Query each alone, so it uses its index."""
    if run.status not in (Status.DONE, Status.DRY_RUN, Status.HELD):
        return [findings.c.run_id == run.id]
    own = findings.alias()
    is_carried = (findings.c.listed_until >= run.id) & (findings.c.run_id + 0 < run.id)
    # Look it up by subject. A planner that has not yet seen the run's findings would read them all for each row.
    found_again = select(own.c.run_id).where(own.c.subject == findings.c.subject, own.c.run_id + 0 == run.id)
    is_carried &= found_again.scalar_subquery().is_(None)
    is_unknown = findings.c.kind == FindingKind.UNKNOWN_ORDER.value
    # A run that changes nothing keeps all that it finds about orders, and one with files only its own unknown lines.
    kinds = [*([~is_unknown] if run.status == Status.DONE else []), *([is_unknown] if run.is_overall else [])]
    return [findings.c.run_id == run.id, *([is_carried & or_(*kinds)] if kinds else [])]


def pages_of_findings(store: Store, run_id: int) -> Iterator[list[Finding]]:
    """Yield all of a run's findings, a page at a time."""
    after_id = 0
    while True:
        with store.read() as tx:
            page = list_findings(tx, run_id, after_id=after_id)
        if not page:
            return
        yield page
        after_id = page[-1].id


def update_run(tx: Tx, run_id: int, **values: object) -> Run:
    tx.conn.execute(runs.update().where(runs.c.id == run_id).values(values))
    return get_run(tx, run_id)


def _in_files_of(run_id: int) -> ColumnElement[bool]:
    return (findings.c.run_id == run_id) & ((findings.c.lines > 0) | findings.c.line_money.is_not(None))


def _as_counts(counter: Counter[tuple[str, str]]) -> Counts:
    return [(kind, action, count) for (kind, action), count in counter.items()]


def _equal(*pairs: tuple[Column[Any], object]) -> list[ColumnElement[bool]]:
    return [column == value for column, value in pairs if value is not None]

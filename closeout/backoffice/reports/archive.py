"""The revisions of each period's report, as the database keeps them."""

import json
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date, datetime
from hashlib import sha256
from itertools import count, islice
from tempfile import TemporaryFile
from typing import Any, NamedTuple, Self

from sqlalchemy import ColumnElement, Row, Table, func, select, tuple_

from closeout.backoffice.periods import Period
from closeout.backoffice.reports.sections import ReportSection
from closeout.errors import NotFound
from closeout.services.audit import log as audit
from closeout.store import Actor, Store, Tx
from closeout.store.tables.reconcile import report_parts, reports
from closeout.store.writes import insert_and_read, upsert

ROWS_PER_PART = 2000


class ClosingBalance(NamedTuple):
    account: str
    currency: str
    ledger_minor: int
    statement_minor: int
    explained_minor: int  # the sum of the lines, computed independently of the two totals

    @property
    def difference_minor(self) -> int:
        return self.ledger_minor - self.statement_minor

    @property
    def unexplained_minor(self) -> int:
        return self.difference_minor - self.explained_minor


class StillOpen(NamedTuple):
    """What a report leaves open."""

    cases: dict[str, int]  # by kind
    differences: int  # lines
    statements: list[str]  # accounts whose statements are missing, or still to come
    payouts: int  # that have not arrived, or not in full
    is_early: bool  # the period was not over

    @property
    def is_incomplete(self) -> bool:
        """Whether money that belongs to the period may be missing from its figures."""
        return self.is_early or bool(self.statements)


class Signature(NamedTuple):
    """A sign-off, as the revisions from then on show it."""

    by: str
    at_ms: int
    note: str
    still_open: StillOpen

    @classmethod
    def from_stored(cls, stored: Sequence[Any]) -> Self:
        return cls(*stored)._replace(still_open=StillOpen(*stored[-1]))


class Headline(NamedTuple):
    """A report's summary, which lists and messages show without reading its tables."""

    balances: list[ClosingBalance]
    missing: list[str]  # accounts whose statement for the period is late, or lies in a gap that nobody has accepted
    case_ages: dict[str, int]
    rows: dict[str, int]  # in each section
    day_is_over: bool  # the period's last day
    not_due: Sequence[str] = ()  # accounts whose statement for the period, or for its rest, is still to come
    figures: str = ""  # the fingerprint of all but the open cases, which come and go whatever the period
    signature: Signature | None = None
    fees_unread: Sequence[str] = ()  # accounts with a statement that `lacks_fees`
    wrong_payouts: int = 0  # that differ or are missing
    own_cases: dict[str, int] | None = None  # the open ones that are about the period, by kind; older reports lack them

    @property
    def is_clean(self) -> bool:
        has_rows = any(self.rows.get(name) for name in ("differences", "cases", "changes"))
        return self.day_is_over and not (has_rows or self.missing or self.not_due or self.wrong_payouts)

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        signature = stored.get("signature") and Signature.from_stored(stored["signature"])
        return cls(**stored)._replace(
            balances=[ClosingBalance(*one) for one in stored["balances"]], signature=signature
        )


class Report(NamedTuple):
    """A row of `reports`."""

    id: int
    period: Period
    revision: int
    timezone: str
    made_at: datetime
    made_by: str
    fingerprint: str
    headline: Headline
    statements: list[int]
    issued: bool


def of_period(table: Table, period: Period) -> ColumnElement[bool]:
    return (table.c.first_day == period.first) & (table.c.last_day == period.last)


_ORDER = (reports.c.last_day, reports.c.first_day, reports.c.revision)


def find_reports(tx: Tx, *conditions: ColumnElement[bool], limit: int) -> list[Report]:
    """Return reports, the latest period first and within a period the newest revision first."""
    query = select(reports).where(*conditions).order_by(*(column.desc() for column in _ORDER))
    return [as_report(row) for row in tx.conn.execute(query.limit(limit))]


def list_reports(tx: Tx, *conditions: ColumnElement[bool], after_id: int | None = None, limit: int) -> list[Report]:
    """Return a page of `find_reports`."""
    for last in find_reports(tx, reports.c.id == after_id, limit=1) if after_id else ():
        conditions += (tuple_(*_ORDER) < (last.period.last, last.period.first, last.revision),)
    return find_reports(tx, *conditions, limit=limit)


def report_filters(day: date | None, length: str | None) -> list[ColumnElement[bool]]:
    """Return the conditions for reports that include a day, and that are about a "day" or a longer "period"."""
    is_day = reports.c.first_day == reports.c.last_day
    includes = [reports.c.first_day <= day, reports.c.last_day >= day] if day else []
    return [*includes, is_day if length == "day" else ~is_day] if length else includes


def newest_report(tx: Tx, period: Period) -> Report | None:
    return next(iter(find_reports(tx, of_period(reports, period), limit=1)), None)


def newest_revisions(tx: Tx, periods: Collection[Period]) -> dict[Period, int]:
    days = (reports.c.first_day, reports.c.last_day)
    query = select(*days, func.max(reports.c.revision)).where(days[0].in_({one.first for one in periods}))
    return {Period(first, last): revision for first, last, revision in tx.conn.execute(query.group_by(*days))}


def get_report(tx: Tx, period: Period, revision: int) -> Report:
    which = (of_period(reports, period), reports.c.revision == revision)
    for report in find_reports(tx, *which, limit=1) if 0 < revision < 2**31 else ():
        return report
    raise NotFound(
        "report_not_found", "The report for %(day)s has no revision %(number)s.", day=str(period), number=revision
    )


def add_revision(tx: Tx, period: Period, fingerprint: str, headline: Headline, statement_ids: list[int]) -> Report:
    """Add a revision whose parts are stored, unless the newest says the same. The caller holds `lock_reports`."""
    newest = newest_report(tx, period)
    if newest and (newest.fingerprint, newest.headline.signature) == (fingerprint, headline.signature):
        return newest
    revision = newest.revision + 1 if newest else 1
    insert = reports.insert().values(
        first_day=period.first,
        last_day=period.last,
        revision=revision,
        timezone=tx.settings.timezone.key,
        made_at=tx.now_ms,
        made_by=tx.actor.name,
        fingerprint=fingerprint,
        headline=headline._asdict(),
        statements=statement_ids,
        issued=False,
    )
    audit.record(tx, "report.made", **period.as_fields(), revision=revision, fingerprint=fingerprint)
    return as_report(insert_and_read(tx.conn, insert))


def lock_reports(tx: Tx) -> None:
    tx.lock_names([reports.name])


def as_report(row: Row[*tuple[Any, ...]]) -> Report:
    report = Report(row.id, Period(row.first_day, row.last_day), *row[2:-1])
    return report._replace(headline=Headline.from_stored(row.headline))


def stored_rows(store: Store, fingerprint: str, section: ReportSection) -> Iterator[list[Any]]:
    of_section = (report_parts.c.fingerprint == fingerprint, report_parts.c.section == section.name)
    for number in count():
        with store.read() as tx:
            part = tx.conn.scalar(select(report_parts.c.rows).where(*of_section, report_parts.c.number == number))
        if part is None:
            return
        yield from json.loads(zlib.decompress(part))


class Draft:
    """A report while it is being gathered. Its rows are kept on disk, so memory does not grow with its volume."""

    def __init__(self) -> None:
        self.rows: dict[str, int] = {}
        self._hash = sha256()
        self._file = TemporaryFile()  # noqa: SIM115
        self._parts: list[tuple[str, int, int]] = []  # section, number and size

    @property
    def fingerprint(self) -> str:
        return self._hash.hexdigest()

    def identify(self, *facts: object) -> None:
        """Add facts to the fingerprint that, besides the rows, make one report differ from another."""
        self._hash.update(json.dumps(facts).encode())

    def add(self, section: ReportSection, rows: Iterable[Sequence[object]]) -> None:
        self.rows[section.name] = 0
        rows = iter(rows)
        while part := list(islice(rows, ROWS_PER_PART)):
            content = json.dumps(part, separators=(",", ":")).encode()
            self._hash.update(section.name.encode() + content)
            size = self._file.write(zlib.compress(content))
            self._parts.append((section.name, self.rows[section.name] // ROWS_PER_PART, size))
            self.rows[section.name] += len(part)

    def store_parts(self, store: Store, actor: Actor) -> None:
        """Store each part in its own transaction. Parts are keyed by content, so storing one twice is harmless."""
        self._file.seek(0)
        for section, number, size in self._parts:
            part = {"fingerprint": self.fingerprint, "section": section, "number": number}
            with store.write(actor) as tx:
                row = {**part, "stored_at": tx.now_ms, "rows": self._file.read(size)}
                upsert(tx.conn, report_parts, [row], replace=["stored_at"])

    def close(self) -> None:
        self._file.close()

"""The statements that runs import: their kept copies, how each is read, and the record of what it covers."""

import hashlib
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, NamedTuple

from sqlalchemy import select

from closeout.clock import to_ms
from closeout.errors import Invalid, NotFound, Refusal
from closeout.money import MAX_MINOR
from closeout.orders.ledger.records import Origin
from closeout.orders.ledger.transfers import is_by_value_date
from closeout.reconcile.coverage import Span, align_gap_cases
from closeout.reconcile.mappings import Remembered, mapping_of, remember, with_remembered
from closeout.services.audit import log as audit
from closeout.settings import Settings
from closeout.statements import Progress, ReadingOptions, Statement, open_statement
from closeout.store import Tx
from closeout.store.bulk import insert_rows
from closeout.store.sql import among, has_id
from closeout.store.tables.reconcile import FeesRead, statement_totals, statements
from closeout.store.writes import insert_new

_BLOCK_BYTES = 2**20

# Maps (business day, currency, kind) to [lines, amount]. Pipeline totals are left out.
DayTotals = dict[tuple[date, str, str], list[int]]


@dataclass(slots=True)
class RunFile:
    """An item of `runs.files`."""

    name: str
    sha256: str
    mapping: dict[str, Any]  # the reading options, with whatever the account remembered
    said_day: str = ""  # the day that a person or a gateway said it is for
    # The rest is known once it has been read.
    format: str | None = None
    control: str = "none"
    covers_ms: tuple[int, int] | None = None
    rows: int = 0
    other_lines: int = 0
    foreign_lines: int = 0
    unknown_types: dict[str, int] = field(default_factory=dict)
    reading: str = ""  # a digest of how it was read
    layout: str = ""  # a digest of its header
    remembers: bool = False  # whether the account is to remember `mapping` for that layout
    # By currency. `total_minor`, net of refunds, is the sum of `matched_minor`, `fixed_minor`, `in_cases_minor`,
    # `waiting_minor`, `set_aside_minor` and `left_out_minor`. `other_minor` is the rows that move no order's money.
    money: dict[str, dict[str, int]] = field(default_factory=dict)
    statement_id: int | None = None  # None until a run imports it
    repeated: bool = False  # an earlier run had imported these bytes for this account

    def origin(self, statement_id: int) -> Origin:
        """Return what the file's lines have in common."""
        covers_ms = self.covers_ms and (self.covers_ms[0], self.covers_ms[1])  # JSON gives a list
        return Origin(statement_id, 0, None, self.format, self.sha256, covers_ms, is_by_value_date(self.mapping))


def kept_folder(settings: Settings) -> Path:
    return settings.home / "statements"


def kept_path(settings: Settings, sha256: str) -> Path:
    return kept_folder(settings) / sha256


def mapping_for(
    path: Path, name: str, options: ReadingOptions, remembered: Remembered | None, kept: Path
) -> dict[str, Any]:
    """Recognise a file's format, and return the reading options to use for it. `kept` is the `kept_folder`."""
    try:
        if remembered:
            options = with_remembered(options, mapping_of(path, options, remembered, kept))
        return open_statement(path, options).options.to_mapping()
    except Refusal as refusal:
        raise file_refused(name, refusal) from None
    except PermissionError:
        raise file_refused(name, Invalid("unreadable_file", "Closeout has no permission to read it.")) from None


def keep_copy(settings: Settings, path: Path) -> str:
    """Copy a file into the data folder, and return its SHA-256. Runs read only the copy, so they can be resumed."""
    kept_folder(settings).mkdir(mode=0o700, exist_ok=True)
    digest = hashlib.sha256()
    with path.open("rb") as given, NamedTemporaryFile(dir=kept_folder(settings), prefix=".", delete=False) as copy:
        try:
            while block := given.read(_BLOCK_BYTES):
                digest.update(block)
                copy.write(block)
            copy.flush()
            os.fsync(copy.fileno())
            Path(copy.name).replace(kept_path(settings, digest.hexdigest()))
        finally:
            Path(copy.name).unlink(missing_ok=True)
    return digest.hexdigest()


def open_kept(settings: Settings, account: str, file: RunFile, progress: Progress) -> Statement:
    known = settings.accounts.get(account)
    options = ReadingOptions().with_mapping(file.mapping).for_account(known)
    zone = (known and known.timezone) or settings.timezone
    return open_statement(kept_path(settings, file.sha256), options.with_default_timezone(zone), progress)


def shown_name(name: str) -> str:
    return "".join(character for character in name if character.isprintable())[:200]


def file_refused(name: str, cause: Refusal) -> Invalid:
    return Invalid("file_refused", "%(file)s was refused, and nothing was changed. %(cause)s", file=name, cause=cause)


class ImportedStatement(NamedTuple):
    """A row of `statements`, where the columns are explained."""

    id: int
    account: str
    sha256: str
    said_day: str
    name: str
    format: str | None
    control: str
    covers_from: datetime | None
    covers_until: datetime | None
    rows: int
    other_lines: int
    foreign_lines: int
    unknown_types: dict[str, int]
    run_id: int | None
    imported_at: datetime | None
    first_ledger_id: int | None
    last_ledger_id: int | None
    reading: str
    mapping: dict[str, Any] | None
    money: dict[str, dict[str, int]] | None  # as in a `RunFile`
    withdrawn_by: str | None
    withdrawn_for: str | None
    withdrawn_at: datetime | None
    fees_read: str | None

    @property
    def lacks_fees(self) -> bool:
        """Whether it was imported before fees were kept, and its kept copy has not been read for them."""
        return self.imported_at is not None and self.fees_read != FeesRead.DONE

    @property
    def status(self) -> str:
        """Return a key of `labels.STATEMENT_STATUSES`."""
        if self.withdrawn_by:
            return "withdrawn" if self.withdrawn_at else "withdrawing"
        return "imported" if self.imported_at else "importing"


def list_statements(
    tx: Tx,
    *,
    account: str | None = None,
    touching: tuple[datetime, datetime] | None = None,
    before_id: int | None = None,
    limit: int | None = 100,
) -> list[ImportedStatement]:
    """List the imported and the withdrawn statements, newest first."""
    query = select(statements).where(statements.c.imported_at.is_not(None) | statements.c.withdrawn_by.is_not(None))
    if account is not None:
        query = query.where(statements.c.account == account)
    if touching:
        query = query.where(statements.c.covers_until > touching[0], statements.c.covers_from < touching[1])
    if before_id is not None:
        query = query.where(statements.c.id < before_id)
    return [ImportedStatement(*row) for row in tx.conn.execute(query.order_by(statements.c.id.desc()).limit(limit))]


def imports_of_file(tx: Tx, sha256: str, *, limit: int) -> list[ImportedStatement]:
    """List the imported statements that are this file, of any account, newest first."""
    query = select(statements).where(statements.c.sha256 == sha256, statements.c.imported_at.is_not(None))
    return [ImportedStatement(*row) for row in tx.conn.execute(query.order_by(statements.c.id.desc()).limit(limit))]


def get_statement(tx: Tx, statement_id: int) -> ImportedStatement:
    query = select(statements).where(has_id(statements, statement_id))
    for row in tx.conn.execute(query):
        return ImportedStatement(*row)
    raise NotFound("statement_not_found", "There is no statement %(statement)s.", statement=statement_id)


def withdrawn_among(tx: Tx, statement_ids: Collection[int]) -> set[int]:
    query = select(statements.c.id).where(among(statements.c.id, statement_ids), statements.c.withdrawn_by.is_not(None))
    return set(tx.conn.scalars(query))


def spans_changed_since(tx: Tx, since: datetime) -> list[Span]:
    """Return what quiet days and withdrawn statements cover. The next run looks for unlisted payments there."""
    is_quiet = statements.c.run_id.is_(None) & (statements.c.imported_at >= since)
    query = select(statements.c.covers_from, statements.c.covers_until).where(statements.c.covers_until.is_not(None))
    rows = tx.conn.execute(query.where(is_quiet | (statements.c.withdrawn_at >= since)))
    return [(to_ms(start), to_ms(end)) for start, end in rows]


def recognise(tx: Tx, account: str, file: RunFile) -> None:
    """Set the file's `statement_id` and `repeated` from the statements that are already on record."""
    identity = _identity(account, file)
    file.statement_id = tx.conn.scalar(select(statements.c.id).filter_by(**identity))
    del identity["reading"]
    same_bytes = select(statements.c.id).filter_by(**identity).where(statements.c.imported_at.is_not(None))
    file.repeated = tx.conn.scalar(same_bytes.limit(1)) is not None


def begin_import(tx: Tx, account: str, file: RunFile, run_id: int | None) -> int:
    """Store the statement's row, so that its lines can refer to it. It covers nothing until `end_import`."""
    row = {"name": file.name, "run_id": run_id, **_identity(account, file), **_as_read(file)}
    insert_new(tx.conn, statements, [row])
    recognise(tx, account, file)
    return file.statement_id or 0


def end_import(tx: Tx, account: str, files: Sequence[RunFile], totals: Sequence[DayTotals], *, by: str) -> None:
    """Mark the statements as imported, store their totals, and update the account's cases about gaps."""
    for file, its_totals in zip(files, totals, strict=True):
        known = get_statement(tx, file.statement_id or 0)
        values = {"imported_at": known.imported_at or tx.now, "fees_read": FeesRead.DONE.value, **_as_read(file)}
        tx.conn.execute(statements.update().where(statements.c.id == known.id).values(values))
        tx.conn.execute(statement_totals.delete().where(statement_totals.c.statement_id == known.id))
        rows = [
            {"statement_id": known.id, "day": day, "currency": currency, "kind": kind}
            | {"lines": count, "amount_minor": min(amount_minor, MAX_MINOR)}
            for (day, currency, kind), (count, amount_minor) in its_totals.items()
        ]
        insert_rows(tx.conn, statement_totals, rows)
        if file.layout:
            remember(tx, account, file.layout, file.mapping if file.remembers else {}, known.id)
        if known.imported_at is None:
            facts: dict[str, Any] = {"account": account, "file": file.name, "sha256": file.sha256, "rows": file.rows}
            audit.record(tx, "statement.imported", statement=known.id, run=known.run_id, by=by, **facts)
    align_gap_cases(tx, account)


def _identity(account: str, file: RunFile) -> dict[str, str]:
    said_day = "" if file.rows else file.said_day
    return {"account": account, "sha256": file.sha256, "said_day": said_day, "reading": file.reading}


def _as_read(file: RunFile) -> dict[str, object]:
    """Return the columns that reading a file fills. They are written again if it is given again with another day."""
    covers_from, covers_until = file.covers_ms or (None, None)
    counts = ("format", "control", "rows", "other_lines", "foreign_lines", "unknown_types", "mapping")
    return {"covers_from": covers_from, "covers_until": covers_until} | {name: getattr(file, name) for name in counts}

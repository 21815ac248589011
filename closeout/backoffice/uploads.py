"""Uploaded statements, which are kept for a day while a person previews them and starts a run.

A preview reads the whole file but imports nothing, and is repeated whenever the reading options change.
"""

import hashlib
import os
import uuid
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import date, datetime, timedelta, tzinfo
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import select

from closeout.clock import day_bounds, from_ms, host_ms, rfc3339
from closeout.errors import Conflict, Invalid, NotFound, Refusal, TooLarge
from closeout.movements import BalanceKind
from closeout.reconcile.mappings import mapping_of, remembered_by
from closeout.reconcile.queue import Request, request_run
from closeout.reconcile.runs import Trigger
from closeout.reconcile.statements import ImportedStatement, imports_of_file, kept_folder, list_statements, shown_name
from closeout.services.accounts import check_account
from closeout.services.audit import log as audit
from closeout.services.tasks import Progress, Task, start_task
from closeout.settings import Settings
from closeout.statements import ReadingOptions, open_statement
from closeout.statements.formats.status_columns import STATUSES, StatusWatch
from closeout.statements.formats.table_words import MOVED
from closeout.statements.lines import Line
from closeout.statements.statement import Preview, preview
from closeout.store import Actor, Store, Tx
from closeout.store.sql import has_id
from closeout.store.tables.cases import uploads
from closeout.store.writes import delete_and_read, insert_and_read

KEEP = timedelta(days=1)
MAX_BYTES = 4096 * 2**20

_ACTOR = Actor.system("uploads")


class Upload(NamedTuple):
    """A row of `uploads`, where the columns are explained."""

    id: int
    token: str
    name: str
    size_bytes: int
    account: str
    day: date | None
    uploaded_by: str
    uploaded_at: datetime
    mapping: dict[str, Any]
    revision: int
    task_id: int | None
    reading: dict[str, Any] | None
    refusal: Refusal | None


def upload_folder(settings: Settings) -> Path:
    folder = settings.home / "uploads"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def path_of(settings: Settings, upload: Upload) -> Path:
    path = upload_folder(settings) / upload.token
    if not path.exists():
        raise _gone()
    return path


def receive(tx: Tx, arrived: Path, name: str, account: str, day: date | None) -> Upload:
    """Take over a file that has been written inside `upload_folder`, with no copy. The caller may then delete it."""
    check_account(tx, account, "account")
    token, size_bytes = uuid.uuid4().hex, arrived.stat().st_size
    name = shown_name(name.replace("\\", "/").rpartition("/")[2]) or token
    os.link(arrived, upload_folder(tx.settings) / token)
    row = {"token": token, "name": name, "size_bytes": size_bytes, "account": account, "day": day}
    insert = uploads.insert().values(**row, uploaded_by=tx.actor.name, uploaded_at=tx.now, mapping={}, revision=1)
    audit.record(tx, "statement.uploaded", file=name, account=account, size_bytes=size_bytes)
    return get_upload(tx, insert_and_read(tx.conn, insert).id)


def get_upload(tx: Tx, upload_id: int, *, lock: bool = False) -> Upload:
    query = select(uploads).where(has_id(uploads, upload_id))
    for row in tx.conn.execute(query.with_for_update() if lock else query):
        return Upload(*row)
    raise _gone()


def recent_uploads(tx: Tx, *, limit: int) -> list[Upload]:
    return [Upload(*row) for row in tx.conn.execute(select(uploads).order_by(uploads.c.id.desc()).limit(limit))]


def update_upload(tx: Tx, upload: Upload, values: Mapping[str, object]) -> None:
    """Update an upload, unless its options have changed since it was read."""
    same = (uploads.c.id == upload.id) & (uploads.c.revision == upload.revision)
    tx.conn.execute(uploads.update().where(same).values(dict(values)))


def discard_upload(store: Store, upload_id: int, actor: Actor) -> None:
    """Delete an upload and its file. Its runs are not affected, since each has its own copy."""
    with store.write(actor) as tx:
        removed = delete_and_read(tx.conn, uploads.delete().where(has_id(uploads, upload_id)))
    for upload in removed:
        (upload_folder(store.settings) / upload.token).unlink(missing_ok=True)


def prune_uploads(store: Store) -> None:
    """Delete the expired uploads, and any files that a killed process left half written."""
    with store.write(_ACTOR) as tx:
        old = delete_and_read(tx.conn, uploads.delete().where(uploads.c.uploaded_at < tx.now - KEEP))
        expired, kept = {upload.token for upload in old}, set(tx.conn.scalars(select(uploads.c.token)))
    left_before = host_ms() / 1000 - KEEP.total_seconds()
    for path in upload_folder(store.settings).iterdir():
        with suppress(FileNotFoundError):  # a request that ends removes its own
            if path.name in expired or (path.name not in kept and path.stat().st_mtime < left_before):
                path.unlink()


def _gone() -> NotFound:
    return NotFound("upload_not_found", "This upload is gone: uploads are kept for a day. Upload the file again.")


READ_UPLOAD, RUN_UPLOAD = "read_upload", "run_upload"  # kinds of task
# A file of up to this size is handled within the request, and a larger one in the background.
AT_ONCE_BYTES = 2**20
LINES_SHOWN = 8
_TEXT_SHOWN, _STATEMENTS_SHOWN = 200, 5
# A table needs a column for one field of each group.
_REQUIRED = (("order_no", "text"), ("amount", "credit"), ("paid_at",))
_OPTION_BY_REFUSAL = {
    "ambiguous_date": "date_order",
    "ambiguous_amount": "decimal_mark",
    "wrong_encoding": "encoding",
    "no_currency": "currency",
}


class Started(NamedTuple):
    """The id of either the run or a task. A large file is copied by a task, whose result is the run's id."""

    run_id: int | None = None
    task_id: int | None = None


class Earlier(NamedTuple):
    """The imported statements that an upload repeats."""

    same_file: list[ImportedStatement]  # of any account
    same_period: list[ImportedStatement]  # the account's other files that cover some of its time
    other_columns: bool = False  # some were read from other columns, so the same lines may get other ids


def choose_options(
    tx: Tx,
    upload_id: int,
    options: Mapping[str, Any],
    columns: Mapping[str, Sequence[str]] | None = None,
    offered: Collection[str] = (),
) -> Upload:
    """Set an upload's reading options and clear its preview. Call `read_soon` afterwards.

    `columns` has the headers chosen for each field, and is None if the person was not asked about columns. `offered`
    are the fields that had a column when they were asked. One that they took it from is read from no column.
    """
    upload = get_upload(tx, upload_id, lock=True)
    before = ReadingOptions().with_mapping(upload.mapping)
    mapping = {**options, "columns": before.columns, "without": before.without}
    if columns is not None:
        mapping["columns"] = {field: _with_fallbacks(before, field, headers) for field, headers in columns.items()}
        mapping["without"] = [field for field in columns if field in offered or field in before.without]
    checked = ReadingOptions().with_mapping(mapping).to_mapping()
    unread = {"reading": None, "refusal": None, "task_id": None}
    update_upload(tx, upload, {"mapping": checked, "revision": upload.revision + 1, **unread})
    return get_upload(tx, upload_id)


def _with_fallbacks(before: ReadingOptions, field: str, chosen: Sequence[str]) -> Sequence[str]:
    """Keep the further headers that a command gave a field, since the form shows only the first."""
    known = before.headers_of(field)
    return known if field != "text" and tuple(chosen) == known[:1] else chosen


def read_soon(store: Store, upload: Upload, actor: Actor) -> None:
    if upload.size_bytes <= AT_ONCE_BYTES:
        _read(store, upload, actor, None)
        return
    with store.write(actor) as tx:
        update_upload(tx, upload, {"task_id": start_task(tx, READ_UPLOAD, upload=upload.id, revision=upload.revision)})


def run_soon(store: Store, upload_id: int, revision: int, actor: Actor, *, dry_run: bool) -> Started:
    """Start a run on an upload, through a task if it is large. `revision` is that of the preview that was seen."""
    with store.write(actor) as tx:
        upload = _previewed(tx, upload_id, revision)
        if upload.size_bytes > AT_ONCE_BYTES:
            task_id = start_task(tx, RUN_UPLOAD, upload=upload.id, revision=revision, dry_run=dry_run)
            update_upload(tx, upload, {"task_id": task_id})
            return Started(task_id=task_id)
    return Started(run_id=_request(store, upload, actor, dry_run))


def read_task(store: Store, task: Task, progress: Progress) -> None:
    with store.read() as tx:
        upload = get_upload(tx, task.params["upload"])
    if upload.revision == task.params["revision"]:
        _read(store, upload, task.actor, progress)


def run_task(store: Store, task: Task, progress: Progress) -> int:
    with store.read() as tx:
        upload = _previewed(tx, task.params["upload"], task.params["revision"])
    return _request(store, upload, task.actor, task.params["dry_run"])


def preview_upload(store: Store, upload: Upload) -> Preview | None:
    """Return the file's first rows as they are written, with a guess at the columns, or None if it is not a table."""
    try:
        return preview(path_of(store.settings, upload), ReadingOptions().with_mapping(upload.mapping))
    except (Invalid, TooLarge):
        return None


def unmapped_fields(look: Preview | None) -> list[tuple[str, ...]]:
    """List what a table still needs a column for. Each item holds the fields of which one would do."""
    if look is None or look.format:
        return []
    return [fields for fields in _REQUIRED if look.columns.keys().isdisjoint(fields)]


def unread_status(look: Preview | None, upload: Upload) -> str | None:
    """Return the header to propose as the status: the one that the reader asks about, or one in the first rows."""
    refusal = upload.refusal
    if look is None or refusal is None or "status" in (*look.columns, *upload.mapping.get("without", ())):
        return None
    if refusal.field == "status" and (asked := refusal.params.get("column")) in look.headers:
        return str(asked)
    read = [at for at, header in enumerate(look.headers) if header in ("", *look.columns.values(), *look.texts)]
    return next(iter(StatusWatch(look.headers, read, STATUSES, harmless=MOVED).found_in(look.rows)), None)


def imported_before(tx: Tx, upload: Upload) -> Earlier:
    if not upload.reading:
        return Earlier([], [])
    # Days without trades give equal files, yet each is a statement of its own.
    digest = upload.reading.get("sha256") if upload.reading["rows"] else None
    same_file = imports_of_file(tx, digest, limit=_STATEMENTS_SHOWN) if digest else []
    period = _period(upload) or ((day := _day_to_cover(upload)) and day_bounds(day, tx.settings.timezone))
    touching = list_statements(tx, account=upload.account, touching=period) if period else []
    others = [one for one in touching if one.status == "imported" and one.sha256 != digest]
    tables = [one for one in (*same_file, *others) if one.format == upload.reading["format"] == "plain"]
    columns = [one.mapping.get("columns") for one in tables if one.mapping is not None]
    return Earlier(same_file, others[:_STATEMENTS_SHOWN], any(one != upload.mapping.get("columns") for one in columns))


def misses_its_day(upload: Upload, zone: tzinfo) -> bool:
    """Return whether the file covers none of the day that it was uploaded for."""
    if upload.day is None or (period := _period(upload)) is None:
        return False
    start, end = day_bounds(upload.day, zone)
    return period[1] <= start or end <= period[0]


def option_in_doubt(refusal: Refusal | None) -> str | None:
    """Return the reading option that would resolve a refusal, if there is one."""
    if refusal is None:
        return None
    return "columns" if refusal.code == "unknown_table" and refusal.field else _OPTION_BY_REFUSAL.get(refusal.code)


def _read(store: Store, upload: Upload, actor: Actor, progress: Progress | None) -> None:
    settings, path = store.settings, path_of(store.settings, upload)
    mapping, is_first = upload.mapping, upload.revision == 1
    if is_first:  # after that the form holds every option, so that one which a person has cleared stays cleared
        with store.read() as tx:
            remembered = remembered_by(tx, upload.account)
        mapping = mapping_of(path, ReadingOptions(), remembered, kept_folder(settings))
    account = settings.accounts.get(upload.account)
    zone = (account and account.timezone) or settings.timezone
    options = ReadingOptions().with_mapping(mapping).with_default_timezone(zone).for_account(account)
    outcome: dict[str, object] = {"mapping": mapping}
    try:
        statement = open_statement(path, options, progress)
        lines = iter(statement)
        first = [_as_shown(line, options.zone) for line in islice(lines, LINES_SHOWN)]
        for _ in lines:
            pass
    except Refusal as refusal:
        outcome["refusal"] = refusal
    else:
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        reading = {
            "sha256": sha256,
            "format": statement.format,
            "remembered": is_first and bool(mapping),
            "rows": statement.rows,
            "totals": {currency: asdict(total) for currency, total in statement.totals.items()},
            "settled": {currency: asdict(total) for currency, total in statement.settled.items()},
            "control": statement.control.status,
            "checks": [asdict(check) for check in statement.control.checks],
            "covers": statement.interval and [rfc3339(instant) for instant in statement.interval],
            "unknown_types": statement.unknown_types,
            "lines": first,
        }
        outcome |= {"reading": reading, "refusal": statement.control.refusal()}
    with store.write(actor) as tx:
        update_upload(tx, upload, outcome)


def _as_shown(line: Line, zone: tzinfo) -> dict[str, Any]:
    day = from_ms(line.at_ms).astimezone(zone).date().isoformat() if line.date_only and line.at_ms else None
    settled = line.settlement
    kind = settled.kind if settled and settled.kind in (BalanceKind.FEE, BalanceKind.PAYOUT) else line.shown_kind
    shown = {"kind": kind, "text": line.text[:_TEXT_SHOWN], "day": day, "settlement": settled and settled._asdict()}
    return line._asdict() | shown


def _previewed(tx: Tx, upload_id: int, revision: int) -> Upload:
    upload = get_upload(tx, upload_id)
    if upload.refusal:
        raise Invalid("file_refused", "This file cannot be reconciled. %(cause)s", cause=upload.refusal)
    if upload.revision != revision or upload.reading is None:
        raise Conflict("stale_version", "Nothing was done: the way this file is read has changed since your preview.")
    return upload


def _request(store: Store, upload: Upload, actor: Actor, dry_run: bool) -> int:
    request = Request(
        Trigger.PAGE,
        [path_of(store.settings, upload)],
        [upload.name],
        account=upload.account,
        day=_day_to_cover(upload),
        filed_under=_last_day_covered(upload, store.settings.timezone),
        options=ReadingOptions().with_mapping(upload.mapping),
        dry_run=dry_run,
        options_are_whole=True,
    )
    return request_run(store, request, actor).id


def _period(upload: Upload) -> tuple[datetime, datetime] | None:
    covers = upload.reading and upload.reading["covers"]
    return (datetime.fromisoformat(covers[0]), datetime.fromisoformat(covers[1])) if covers else None


def _day_to_cover(upload: Upload) -> date | None:
    """Return the form's day if the file says nothing of its period. The calendar fills that day in for any file."""
    return None if _period(upload) or (upload.reading and upload.reading["rows"]) else upload.day


def _last_day_covered(upload: Upload, zone: tzinfo) -> date | None:
    """Return the business day that most of the file's last day falls in, since a gateway's days may differ."""
    period = _period(upload)
    return (period[1] - timedelta(hours=12)).astimezone(zone).date() if period else None

"""Exporting the audit log, verifying an export, and pruning rows that are safely exported.

An export is JSON Lines: a header, then each seal followed by its rows, then an end line. It holds the whole log or the
rows that match a filter, and can be verified with no database. Pruning removes the oldest ranges but keeps their seals.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

from sqlalchemy import func, select

from closeout.clock import from_ms, rfc3339, to_ms
from closeout.errors import Invalid, Unavailable
from closeout.files import replacing
from closeout.services.audit import log
from closeout.services.audit.chain import (
    COLUMNS,
    ID,
    PRUNING,
    START,
    Broken,
    Checker,
    Head,
    Range,
    Seal,
    Stored,
    Verification,
    cut_off,
)
from closeout.services.audit.seals import ROWS_PER_SEAL, seal, seal_number_of, stored_ranges, stored_rows, stored_seals
from closeout.services.audit.search import AuditFilter
from closeout.store import Actor, Store, Tx
from closeout.store.facts import read_fact, write_fact
from closeout.store.tables.audit import FOLDED_TO, PRUNED_TO, audit, seals

FORMAT = "closeout-audit-1"
MAX_LINE_BYTES = 16 << 20

_TIMES = ("at", "deadline")
_ROW_KEYS = {"type", *COLUMNS}
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=repr).encode


def header_line(now: datetime, filters: Mapping[str, str]) -> bytes:
    return _line({"type": "header", "format": FORMAT, "exported_at": rfc3339(now), "filter": filters})


def range_lines(found: Range) -> bytes:
    # A pruned range needs no leaves, as it has no rows to compare with them.
    leaves = found.seal.leaves if isinstance(found.seal.leaves, bytes) and not found.pruned else None
    seal = found.seal._asdict() | {"leaves": leaves and b64encode(leaves).decode(), "pruned": found.pruned}
    return b"".join([_line({"type": "seal", **seal}), *map(_row_line, found.rows)])


def end_line(head: Head, rows: int) -> bytes:
    return _line({"type": "end", "rows": rows, "head": head._asdict()})


def verify_export(file: IO[bytes], *, kept_head: str | None = None) -> Verification:
    """Verify an export file. Raise Broken if it was altered, or Invalid if it is not an export."""
    lines = iter(partial(file.readline, MAX_LINE_BYTES), b"")
    checker = Checker(kept_head=kept_head, filtered=_is_filtered(next(lines, b"")))
    verdict = None
    for number, part in _parts(lines):
        if verdict:
            raise _unreadable(number)
        if isinstance(part, Range):
            checker.check(part)
            continue
        head, rows = part
        verdict = checker.finish(head)
        if verdict.rows != rows or verdict.head != head:
            raise Broken("export_incomplete", "The export does not hold the rows that its last line says it does.")
    if verdict is None:
        raise cut_off(checker.checked_to)
    return verdict


def _is_filtered(line: bytes) -> bool:
    try:
        header = _document(line)
        if header["format"] == FORMAT:
            return bool(header["filter"])
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise Invalid("not_an_export", "This is not an audit export. `closeout audit export` makes one.")


def _parts(lines: Iterator[bytes]) -> Iterator[tuple[int, Range | tuple[Head, int]]]:
    """Yield each range and then the end line's content, each with the number of the line that completed it."""
    found: Range | None = None
    rows: list[Stored] = []
    for number, line in enumerate(lines, start=2):
        if not line.strip():
            continue
        try:
            document = _document(line)
            if document["type"] == "row" and found and len(rows) <= ROWS_PER_SEAL:
                rows.append(_stored(document))
                continue
            finished, rows = found, []
            end = (Head(**document["head"]), document["rows"]) if document["type"] == "end" else None
            found = None if end else Range(_seal(document), rows, document["pruned"] is True)
            if end and type(end[0].number) is not int:
                raise TypeError
        except (ValueError, KeyError, TypeError, RecursionError):
            raise _unreadable(number) from None
        yield from ((number, part) for part in (finished, end) if part)
    if found:
        yield number, found


def _line(document: Mapping[str, object]) -> bytes:
    return _encode(document).encode() + b"\n"


def _row_line(row: Stored) -> bytes:
    document = dict(zip(COLUMNS, row, strict=True))
    return _line({"type": "row", **document, **{name: _written(document[name]) for name in _TIMES}})


def _document(line: bytes) -> Any:
    return json.loads(line, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Build a dict, but refuse a repeated key: a person would read its first value, and the check its second."""
    if len(document := dict(pairs)) != len(pairs):
        raise ValueError
    return document


def _seal(document: Mapping[str, Any]) -> Seal:
    leaves = document["leaves"] and b64decode(document["leaves"], validate=True)
    seal = Seal._make(leaves if name == "leaves" else document[name] for name in Seal._fields)
    if any(type(number) is not int for number in seal[:4]):
        raise TypeError
    return seal


def _stored(document: Mapping[str, Any]) -> Stored:
    if document.keys() != _ROW_KEYS or type(document["id"]) is not int:
        raise ValueError
    return [_read(document[name]) if name in _TIMES else document[name] for name in COLUMNS]


@lru_cache(maxsize=1024)
def _written(stored: Any) -> object:
    try:
        return rfc3339(from_ms(stored))
    except (TypeError, OverflowError):  # null, or damaged
        return stored


@lru_cache(maxsize=1024)
def _read(written: Any) -> object:
    try:
        return to_ms(datetime.fromisoformat(written))
    except (TypeError, ValueError):
        return written


def _unreadable(line: int) -> Broken:
    return Broken("export_damaged", "Line %(line)s of the export is damaged, cut off or out of place.", line=line)


ROWS_PER_WRITE = 5000
WRITES_PER_CALL = 2000

_EXPORTED_TO = "audit_exported_to"


def note_exported(tx: Tx, last_id: int) -> None:
    write_fact(tx, _EXPORTED_TO, last_id)


def prune(store: Store, keep: timedelta | None) -> int:
    """Remove whole ranges that are older than `keep`, exported and counted, and return how many rows that was.

    A `keep` of None keeps everything.
    """
    if keep is None:
        return 0
    removed = 0
    for _ in range(WRITES_PER_CALL):
        with store.write(Actor.system("retention")) as tx:
            tx.lock_names([PRUNED_TO])
            after_id = read_fact(tx, PRUNED_TO) or 0
            if (to_id := _next_stop(tx, after_id, keep)) is None:
                break
            write_fact(tx, PRUNED_TO, to_id)  # the table's trigger allows deletes up to this id
            rows = tx.conn.execute(audit.delete().where(audit.c.id > after_id, audit.c.id <= to_id)).rowcount
            log.record(tx, PRUNING, to_id=to_id, rows=rows)
        removed += rows
    return removed


def _next_stop(tx: Tx, after_id: int, keep: timedelta) -> int | None:
    """Return the last id of the last range that one transaction may remove, or None if there is none."""
    safe_to = min(read_fact(tx, _EXPORTED_TO) or 0, read_fact(tx, FOLDED_TO) or 0)
    next_ranges = select(seals.c.last_id).where(seals.c.last_id > after_id, seals.c.last_id <= safe_to)
    stop = None
    for last_id in tx.conn.scalars(next_ranges.order_by(seals.c.last_id).limit(200)).all():
        newest = tx.conn.scalar(
            select(func.max(audit.c.at)).where(audit.c.id > (stop or after_id), audit.c.id <= last_id)
        )
        # A range with no rows has been tampered with, and pruning it would hide that.
        if newest is None or newest > tx.now - keep:
            break
        stop = last_id
        if stop - after_id >= ROWS_PER_WRITE:
            break
    return stop


def export(store: Store, actor: Actor, which: AuditFilter) -> Iterator[bytes]:
    """Record and seal an export at once, and return an iterator that reads its content on demand."""
    with store.write(actor) as tx:
        log.record(tx, "audit.exported", filter=which.described())
        own_id, now = tx.conn.execute(select(func.max(audit.c.id))).scalar_one(), tx.now
    if (head := seal(store)).last_id < own_id:
        raise Unavailable("audit_busy", "A slow writer keeps the newest audit rows from being sealed. Try again.")

    def content() -> Iterator[bytes]:
        yield header_line(now, which.described())
        rows, last = 0, START
        for found in _matching_ranges(store, which, head.last_id) if which.described() else stored_ranges(store):
            yield range_lines(found)
            rows, last = rows + len(found.rows), found.seal.head
        yield end_line(last if last.number > head.number else head, rows)

    return content()


def export_to(store: Store, actor: Actor, which: AuditFilter, path: Path) -> Verification:
    """Write an export to a file and verify it. Only an unfiltered, verified file lets retention remove rows."""
    with replacing(path) as unfinished, unfinished.open("wb") as file:
        file.writelines(export(store, actor, which))
    with path.open("rb") as written:
        verdict = verify_export(written)
    if not verdict.filtered:
        with store.write(actor) as tx:
            note_exported(tx, verdict.head.last_id)
    return verdict


def _matching_ranges(store: Store, which: AuditFilter, last_id: int) -> Iterator[Range]:
    """Yield the matching rows with every seal from the first match to the head, so that the head covers them."""
    matches = _matching_rows(store, which, last_id)
    row = next(matches, None)
    with store.read() as tx:
        first = seal_number_of(tx, row[ID] if row else last_id) or 1
    for one in stored_seals(store, after_number=first - 1):
        rows = []
        while row is not None and row[ID] <= one.last_id:
            rows.append(row)
            row = next(matches, None)
        yield Range(one if rows else one._replace(leaves=None), rows)


def _matching_rows(store: Store, which: AuditFilter, last_id: int) -> Iterator[Stored]:
    after_id = 0
    if span := which.time_conditions(by_index=True):
        with store.read() as tx:
            lowest, highest = tx.conn.execute(select(func.min(audit.c.id), func.max(audit.c.id)).where(*span)).one()
        after_id, last_id = (lowest or 1) - 1, min(last_id, highest or 0)
    conditions = [*which.subject_conditions(), *which.time_conditions(by_index=False), audit.c.id <= last_id]
    while True:
        with store.read() as tx:
            rows = stored_rows(tx, *conditions, audit.c.id > after_id, limit=ROWS_PER_SEAL)
        if not rows:
            return
        yield from rows
        after_id = rows[-1][ID]

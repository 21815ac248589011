"""Finding audit rows by order, person, action and time, newest first."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any, NamedTuple

from pydantic_core import from_json
from sqlalchemy import ColumnElement, Row, Select, func, literal, select, text, tuple_, type_coerce
from sqlalchemy.types import NullType

from closeout.clock import EPOCH, from_ms, rfc3339
from closeout.services.audit.chain import COLUMNS, Stored
from closeout.services.audit.log import ROUTINE_ACTIONS
from closeout.store import ActorKind, Store, Tx
from closeout.store.sql import has_id
from closeout.store.tables.audit import audit

# Routine rows have no index by action. One page scans at most this many rows to find them.
SCAN_ROWS = 100_000

# Spelt as in the partial indexes: SQLite uses one only for the very same words.
_NOT_ROUTINE = text("NOT routine")
_HUMAN = audit.c.actor_kind.in_([ActorKind.PERSON.value, ActorKind.SHELL.value])

# Unconverted, since a conversion could hide a change, or fail on a damaged row.
STORED: dict[str, ColumnElement[Any]] = {name: type_coerce(audit.c[name], NullType()) for name in COLUMNS}
_SELECT_ROWS = select(*STORED.values())
_SELECT_POSITION = select(STORED["at"], audit.c.id)


class AuditRow(NamedTuple):
    """A row of `audit`, where the columns are explained."""

    id: int
    at: datetime
    actor: str
    actor_kind: str
    action: str
    order_no: str | None
    before: str | None
    after: str | None
    deadline: datetime | None
    reason: str | None
    detail: dict[str, Any] | None
    routine: bool
    unreadable: Mapping[str, str]  # what each damaged column holds. Its field has a blank value instead


@dataclass(frozen=True, slots=True)
class AuditFilter:
    order_no: str | None = None
    person: str | None = None  # signed in, or at the command line
    action: str | None = None
    since: datetime | None = None
    until: datetime | None = None  # the first instant that is left out

    def described(self) -> dict[str, str]:
        """Return the filter's criteria as text. The result is empty if the filter matches everything."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        return {name: rfc3339(value) if isinstance(value, datetime) else value for name, value in given.items()}

    def subject_conditions(self) -> list[Any]:
        wanted = {audit.c.order_no: self.order_no, audit.c.actor: self.person, audit.c.action: self.action}
        conditions: list[Any] = [column == value for column, value in wanted.items() if value is not None]
        if self.person is not None:
            conditions.append(_HUMAN)
        if self.order_no is None and self.has_own_index:
            conditions.append(_NOT_ROUTINE)
        return conditions

    def time_conditions(self, *, by_index: bool) -> list[ColumnElement[bool]]:
        at = audit.c.at if by_index else func.coalesce(audit.c.at, audit.c.at, type_=audit.c.at.type)
        return [*([at >= self.since] if self.since else []), *([at < self.until] if self.until else [])]

    @property
    def has_own_index(self) -> bool:
        rare_action = self.action is not None and self.action not in ROUTINE_ACTIONS
        return self.order_no is not None or self.person is not None or rare_action


class AuditPage(NamedTuple):
    rows: list[AuditRow]
    next_cursor: int | None  # a short page may still have one, when the search stopped at SCAN_ROWS


def search(tx: Tx, which: AuditFilter, *, cursor: int | None = None, limit: int) -> AuditPage:
    if not which.has_own_index:
        return _by_time(tx, which, cursor, limit)
    query = _SELECT_ROWS.where(*which.subject_conditions(), *which.time_conditions(by_index=False))
    if cursor is not None:
        query = query.where(audit.c.id < cursor)
    rows = _rows(tx, query.order_by(audit.c.id.desc()).limit(limit + 1))
    return AuditPage(rows[:limit], rows[limit - 1].id if len(rows) > limit else None)


def every_row(store: Store, which: AuditFilter) -> Iterator[AuditRow]:
    cursor = None
    while True:
        with store.read() as tx:
            rows, cursor = search(tx, which, cursor=cursor, limit=1000)
        yield from rows
        if cursor is None:
            return


def get_row(tx: Tx, row_id: int) -> AuditRow | None:
    return next(iter(_rows(tx, _SELECT_ROWS.where(has_id(audit, row_id)))), None)


def fetch_stored(tx: Tx, query: Select[*tuple[Any, ...]]) -> Sequence[Row[*tuple[Any, ...]]]:
    """Run a query of `STORED` columns, whatever they hold."""
    with tx.database.tolerating_broken_text(tx.conn):
        return tx.conn.execute(query).all()


def _rows(tx: Tx, query: Select[*tuple[Any, ...]]) -> list[AuditRow]:
    return [read_row(stored) for stored in fetch_stored(tx, query)]


def _by_time(tx: Tx, which: AuditFilter, cursor: int | None, limit: int) -> AuditPage:
    position, newest_first = tuple_(audit.c.at, audit.c.id), (audit.c.at.desc(), audit.c.id.desc())
    span = which.time_conditions(by_index=True)
    if cursor is not None:
        if (last := tx.conn.execute(_SELECT_POSITION.where(has_id(audit, cursor))).first()) is None:
            return AuditPage([], None)
        # The last row lay before `until`. Given both ends, SQLite would start from the wider one.
        span = AuditFilter(since=which.since).time_conditions(by_index=True)
        span.append(position < _position_of(*last))
    stop = None
    if which.action is not None:
        edge = _SELECT_POSITION.where(*span).order_by(*newest_first).offset(SCAN_ROWS).limit(1)
        if stop := tx.conn.execute(edge).first():
            span.insert(0, position >= _position_of(*stop))
    query = _SELECT_ROWS.where(*span, *which.subject_conditions()).order_by(*newest_first).limit(limit + 1)
    rows = _rows(tx, query)
    return AuditPage(rows[:limit], rows[limit - 1].id if len(rows) > limit else stop.id if stop else None)


def _position_of(stored_at: object, row_id: int) -> ColumnElement[Any]:
    return tuple_(literal(stored_at), literal(row_id, audit.c.id.type))


def read_row(stored: Stored) -> AuditRow:
    """Convert a stored row. A damaged one must still be shown, so it is read as far as it can be."""
    values, unreadable = dict(zip(COLUMNS, stored, strict=True)), {}
    for name, value in values.items():
        try:
            values[name] = None if value is None else _CONVERSIONS.get(name, _text)(value)
        except (TypeError, ValueError, OverflowError):
            values[name], unreadable[name] = _BLANKS.get(name), str(value)
    return AuditRow(**values, unreadable=unreadable)


def _text(stored: object) -> str:
    if not isinstance(stored, str):
        raise TypeError
    return stored


def _detail(stored: str) -> dict[str, Any]:
    if not isinstance(detail := from_json(stored), dict):
        raise TypeError
    return detail


_CONVERSIONS: dict[str, Callable[[Any], object]] = {
    "id": int,
    "at": from_ms,
    "actor_kind": lambda stored: ActorKind(stored).value,
    "deadline": from_ms,
    "detail": _detail,
    "routine": bool,
}
_BLANKS = {"at": EPOCH, "actor": "?", "actor_kind": ActorKind.SYSTEM.value, "action": "?"}

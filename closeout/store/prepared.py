"""Statements of the hot paths. SQLAlchemy writes their SQL once, and the driver runs it with nothing in between.

On a few rows, `Connection.execute` costs more than the driver does: with it, the API takes a sixth fewer single
creates and a fifth fewer payments a second. Rows come back as plain tuples.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Dialect, UpdateBase
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.selectable import ReturnsRows

# A kept cursor knows its types already, but holds on to its last result.
_KEEP_CURSOR_UP_TO_ROWS = 50

NEW_CURSOR = "new_cursor"  # in a connection's `info`, where the driver's usual cursor takes other placeholders
_PARAMSTYLES = {"postgresql": "numeric_dollar", "sqlite": "qmark"}

Convert = Callable[[Any], Any]


class _Plan(NamedTuple):
    sql: str
    constants: dict[str, object]
    to_stored: list[tuple[str, Convert]]
    positions: Sequence[str]
    from_stored: list[tuple[int, Convert]]


class Prepared:
    """Every value that varies must be a named `bindparam`. A write returns the `read` columns of its rows."""

    def __init__(self, statement: ReturnsRows, *, read: Sequence[ColumnElement[Any]] = ()) -> None:
        if read:
            assert isinstance(statement, UpdateBase)
            statement = statement.returning(*read)
        self._statement = statement
        self._plans: dict[str, _Plan] = {}

    def run(self, conn: Connection, /, **values: object) -> list[Any]:
        plan = self._plans.get(conn.dialect.name) or self._plan_for(conn.dialect)
        named = plan.constants | values
        for name, convert in plan.to_stored:
            named[name] = convert(named[name])
        rows = run_sql(conn, plan.sql + _plan_mark(conn), [named[name] for name in plan.positions])
        return [_converted(row, plan.from_stored) for row in rows] if plan.from_stored else rows

    def column(self, conn: Connection, /, **values: object) -> list[Any]:
        return [row[0] for row in self.run(conn, **values)]

    def scalar(self, conn: Connection, /, **values: object) -> Any:
        """None if there is no row."""
        rows = self.run(conn, **values)
        return rows[0][0] if rows else None

    def _plan_for(self, dialect: Dialect) -> _Plan:
        positional = type(dialect)(paramstyle=_PARAMSTYLES[dialect.name])  # type: ignore[call-arg]
        compiled = self._statement.compile(dialect=positional)
        assert isinstance(compiled, SQLCompiler)
        binds = {name: bind for bind, name in compiled.bind_names.items()}
        writers = {name: bind.type.dialect_impl(dialect).bind_processor(dialect) for name, bind in binds.items()}
        readers = [
            one.type.dialect_impl(dialect).result_processor(dialect, None) for one in self._statement.exported_columns
        ]
        plan = self._plans[dialect.name] = _Plan(
            compiled.string,
            {name: bind.value for name, bind in binds.items() if not bind.required},
            [(name, convert) for name, convert in writers.items() if convert],
            compiled.positiontup or (),
            [(place, convert) for place, convert in enumerate(readers) if convert],
        )
        return plan


def run_sql(conn: Connection, sql: str, parameters: Sequence[object] = (), *, last_result: bool = False) -> list[Any]:
    """SQL with the database's own placeholders (`$1` or `?`), and values in their stored form."""
    link = conn.connection
    cursors = link.info
    try:
        cursor = cursors.pop(sql, None) or cursors.get(NEW_CURSOR, link.cursor)()
        cursor.execute(sql, parameters)
        while last_result and cursor.nextset():
            pass
        rows = list(cursor.fetchall()) if _has_rows(cursor) else []
    except conn.dialect.loaded_dbapi.Error:
        with driver_errors(conn):
            raise
    if len(rows) <= _KEEP_CURSOR_UP_TO_ROWS:
        cursors[sql] = cursor
    return rows


@contextmanager
def driver_errors(conn: Connection) -> Iterator[None]:
    """Raise the driver's errors as SQLAlchemy would have, and keep a broken connection out of the pool."""
    driver_error = conn.dialect.loaded_dbapi.Error
    try:
        yield
    except driver_error as error:
        if broken := conn.dialect.is_disconnect(error, conn.connection.dbapi_connection, None):
            conn.invalidate(error)
        raise DBAPIError.instance(None, None, error, driver_error, connection_invalidated=broken) from error


def _plan_mark(conn: Connection) -> str:
    """Return a comment that makes PostgreSQL keep a read's plan apart from a write's.

    It keeps one plan for each text. A read of a small table scans it whole, and a write that took over that plan
    would go on doing so while it fills the table.
    """
    driver: Any = conn.connection.driver_connection
    return " -- read" if conn.dialect.name == "postgresql" and not driver.pgconn.transaction_status else ""


def _has_rows(cursor: Any) -> bool:
    """psycopg builds `description` anew for every call; its `rownumber` tells the same."""
    return getattr(cursor, "rownumber", 0) is not None


def _converted(row: Sequence[object], converters: Sequence[tuple[int, Convert]]) -> tuple[object, ...]:
    values = list(row)
    for place, convert in converters:
        if values[place] is not None:
            values[place] = convert(values[place])
    return tuple(values)

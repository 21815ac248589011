"""Bulk inserts that bypass SQLAlchemy and go straight to the driver, for speed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import chain, count, islice, repeat
from types import SimpleNamespace
from typing import Any

from sqlalchemy import Connection, Table, TypeDecorator

from closeout.store.prepared import Prepared, driver_errors, run_sql

_FEW = 16  # up to here a plain INSERT is quicker than setting up COPY
_MANY = 100


def insert_rows(conn: Connection, table: Table, rows: Sequence[Mapping[str, object]]) -> None:
    """Insert rows that all have the same keys. Only the database's own defaults fill the other columns."""
    if rows:
        names = tuple(rows[0])
        insert_tuples(conn, table, names, _in_order(names, rows))


def insert_tuples(conn: Connection, table: Table, names: tuple[str, ...], rows: Sequence[Iterable[object]]) -> None:
    """Insert one or more rows whose values are in the order of `names`."""
    stored = _stored_values(conn, table, names, rows)
    if len(rows) > _FEW:
        copy_rows(conn, table, names, stored)
    else:
        run_sql(conn, _insert_sql(conn.dialect.name, table, names, len(rows)), list(chain(*stored)))


def insert_missing(conn: Connection, table: Table, rows: Sequence[Mapping[str, object]]) -> None:
    """Insert rows as `insert_rows` does, skipping those whose key is taken."""
    step = _FEW if len(rows) < _MANY else _MANY
    for start in range(0, len(rows), step):
        names, few = tuple(rows[0]), rows[start : start + step]
        sql = f"{_insert_sql(conn.dialect.name, table, names, len(few))} ON CONFLICT DO NOTHING"
        run_sql(conn, sql, list(chain(*_stored_values(conn, table, names, _in_order(names, few)))))


def insert_keyed(
    conn: Connection, table: Table, names: tuple[str, ...], rows: Sequence[Sequence[object]], read_ids: Prepared
) -> dict[Any, int]:
    """Insert stored values, and return each row's id by its first value. `read_ids` selects both, given `keys`."""
    if len(rows) > _FEW:
        copy_rows(conn, table, names, rows)
        return dict(read_ids.run(conn, keys=[row[0] for row in rows]))
    sql = f"{_insert_sql(conn.dialect.name, table, names, len(rows))} RETURNING {names[0]}, id"
    return dict(run_sql(conn, sql, list(chain(*rows))))


def copy_rows(
    conn: Connection,
    table: Table,
    names: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    binary: bool = False,
    also: Connection | None = None,
) -> None:
    """Insert values that are in their stored form already: milliseconds for instants, text for JSON.

    `binary` is twice as quick on PostgreSQL, but each value must be of exactly its column's type. `also` is another
    connection to PostgreSQL, which gets the same rows.
    """
    driver: Any = conn.connection.driver_connection
    with driver_errors(conn):
        if conn.dialect.name == "postgresql":
            statement = f"COPY {_target(table, names)} FROM STDIN{' BINARY' * binary}"
            with _copying_twice(statement, conn, also, binary) if also else _copying(statement, conn) as copy:
                if binary:
                    copy.set_types([table.c[name].type.compile(conn.dialect).split()[0].lower() for name in names])
                for row in rows:
                    copy.write_row(row)
        else:
            # A statement for each row takes 1.7 times as long.
            left = iter(rows)
            while len(batch := list(islice(left, _MANY))) == _MANY:
                driver.execute(*_sqlite_insert(table, tuple(names), list(chain.from_iterable(batch))))
            driver.executemany(_insert_sql(conn.dialect.name, table, tuple(names), 1), batch)


def next_ids(conn: Connection, table: Table, how_many: int) -> Sequence[int]:
    """Return ids for rows that this write transaction is about to insert."""
    if not how_many:
        return ()
    if conn.dialect.name == "postgresql":
        numbers = f"SELECT nextval('{table.name}_id_seq') FROM generate_series(1, CAST($1 AS int))"
        return [number for (number,) in run_sql(conn, numbers, [how_many])]
    last: int = run_sql(conn, f"SELECT max(id) FROM {table.name}")[0][0] or 0
    return range(last + 1, last + 1 + how_many)


def next_id_ranges(conn: Connection, table: Table, how_many: int) -> list[range]:
    """Return `next_ids` as rising ranges. There is one, unless another writer drew an id at the same moment."""
    if conn.dialect.name == "postgresql":
        drawn = f"SELECT nextval('{table.name}_id_seq') AS id, n FROM generate_series(1, CAST($1 AS int)) n"
        bounds = run_sql(conn, f"SELECT min(id), max(id) FROM ({drawn}) d GROUP BY id - n ORDER BY 1", [how_many])
        return [range(first, last + 1) for first, last in bounds]
    ids = next_ids(conn, table, how_many)
    return [range(ids[0], ids[-1] + 1)]


@contextmanager
def _copying(statement: str, conn: Connection) -> Iterator[Any]:
    driver: Any = conn.connection.driver_connection
    with driver.cursor() as cursor, cursor.copy(statement) as copy:
        yield copy


@contextmanager
def _copying_twice(statement: str, one: Connection, other: Connection, binary: bool) -> Iterator[Any]:
    """Yield a COPY that formats each row once, and sends it on both connections."""
    from psycopg.copy import Copy, FileWriter

    with _copying(statement, one) as first, _copying(statement, other) as second:
        both: Any = SimpleNamespace(write=lambda block: (first.write(block), second.write(block)))
        with Copy(first.cursor, binary=binary, writer=FileWriter(both)) as copy:
            yield copy


def _sqlite_insert(table: Table, names: tuple[str, ...], values: list[object]) -> tuple[str, list[object]]:
    """Return the SQL and the parameters for `_MANY` rows. A value that all of them share is bound only once."""
    width, shared, values_shared = len(names), list[int](), []
    for place in range(width - 1, 0, -1):
        if (value := values[place]) == values[place - width] and values[place::width].count(value) == _MANY:
            del values[place::width]
            width -= 1
            shared.append(place)
            values_shared.append(value)
    return _sqlite_insert_sql(table, names, tuple(shared)), values_shared + values


@lru_cache(maxsize=64)
def _sqlite_insert_sql(table: Table, names: tuple[str, ...], shared: tuple[int, ...]) -> str:
    own = [name for place, name in enumerate(names) if place not in shared]
    target, row = _target(table, [*(names[place] for place in shared), *own]), f"({', '.join('?' * len(own))})"
    return f"INSERT INTO {target} SELECT {'?, ' * len(shared)}* FROM (VALUES {', '.join([row] * _MANY)})"


def _in_order(names: tuple[str, ...], rows: Sequence[Mapping[str, object]]) -> list[Iterable[object]]:
    return [map(row.__getitem__, names) for row in rows]


def _stored_values(
    conn: Connection, table: Table, names: tuple[str, ...], rows: Sequence[Iterable[object]]
) -> list[list[object]]:
    stored = list(map(list, rows))
    for place, kind in _converting(table, names):
        for values in stored:
            if values[place] is not None:
                values[place] = kind.process_bind_param(values[place], conn.dialect)
    return stored


@cache
def _converting(table: Table, names: tuple[str, ...]) -> list[tuple[int, TypeDecorator[Any]]]:
    kinds = enumerate(table.c[name].type for name in names)
    return [(place, kind) for place, kind in kinds if isinstance(kind, TypeDecorator)]


@cache
def _insert_sql(dialect: str, table: Table, names: tuple[str, ...], rows: int) -> str:
    marks = (f"${number}" for number in count(1)) if dialect == "postgresql" else repeat("?")
    listed = ", ".join(f"({', '.join(islice(marks, len(names)))})" for _ in range(rows))
    return f"INSERT INTO {_target(table, names)} VALUES {listed}"


def _target(table: Table, names: Sequence[str]) -> str:
    quoted = ", ".join(f'"{name}"' for name in names)
    return f'"{table.name}" ({quoted})'

"""Writes whose SQL differs between databases. Code outside `store` calls these instead of writing that SQL."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sqlalchemy import ColumnElement, Connection, Delete, Insert, Row, Select, Table, Update, select

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql, sqlite

Values = Mapping[str, object]
AnyRow = Row[*tuple[Any, ...]]


def insert_and_read(conn: Connection, insert: Insert) -> AnyRow:
    """Insert one row, and return it with its id and defaults."""
    return conn.execute(insert.returning(insert.table)).one()


def update_and_read(
    conn: Connection, update: Update, *columns: ColumnElement[Any], params: Values | None = None
) -> Sequence[AnyRow]:
    """Run an update, and return the rows as it left them: whole, or only `columns`."""
    return conn.execute(update.returning(*(columns or update.table.columns)), params).all()


def delete_and_read(conn: Connection, delete: Delete) -> Sequence[AnyRow]:
    """Run a delete, and return the rows that it removed."""
    return conn.execute(delete.returning(delete.table)).all()


def delete_batch(conn: Connection, key: ColumnElement[Any], *conditions: ColumnElement[bool], limit: int) -> int:
    """Delete the rows with the first `limit` values of `key` that meet the conditions. Return how many were deleted."""
    batch = select(key).where(*conditions).limit(limit)
    return conn.execute(key.table.delete().where(key.in_(batch))).rowcount


def insert_new(conn: Connection, table: Table, rows: Sequence[Values]) -> Sequence[AnyRow]:
    """Insert the rows that repeat no unique key, and return those."""
    return conn.execute(inserting_new(conn, table).returning(table), rows).all() if rows else []


def insert_new_from(conn: Connection, table: Table, query: Select[*tuple[Any, ...]]) -> None:
    """Insert those of a query's rows that repeat no unique key. The query selects each of the table's columns."""
    conn.execute(inserting_new(conn, table).from_select(table.c.keys(), query))


def inserting_new(conn: Connection, table: Table) -> Insert:
    """Return an insert that skips the rows which repeat a unique key."""
    return _insert(conn, table).on_conflict_do_nothing()


def upsert(
    conn: Connection,
    table: Table,
    rows: Sequence[Values],
    *,
    replace: Collection[str] = (),
    add: Collection[str] = (),
    assign: Values | None = None,
) -> None:
    """Insert rows, or where the primary key is taken, update the stored row. Either way the row is then locked.

    The update takes the columns in `replace` from the new row, adds those in `add` to the stored figures, and sets
    those in `assign`, whose expressions read the row as it was stored.
    """
    if rows:
        insert = _insert(conn, table)
        changes: dict[str, object] = {name: insert.excluded[name] for name in replace}
        changes |= {name: table.c[name] + insert.excluded[name] for name in add}
        changes |= assign or {}
        conn.execute(insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes), rows)


def upsert_if(conn: Connection, table: Table, row: Values, *, assign: Values, where: ColumnElement[bool]) -> bool:
    """Insert a row, or set `assign` on the stored one if that meets `where`. Return whether either was done."""
    key = list(table.primary_key)
    insert = _insert(conn, table).values(dict(row)).on_conflict_do_update(index_elements=key, set_=assign, where=where)
    return conn.execute(insert.returning(*key)).first() is not None


def _insert(conn: Connection, table: Table) -> "postgresql.Insert | sqlite.Insert":
    """Return the dialect's own INSERT. Only the dialect in use is imported, since each is slow to load."""
    if conn.dialect.name == "postgresql":
        from sqlalchemy.dialects import postgresql

        return postgresql.insert(table)
    from sqlalchemy.dialects import sqlite

    return sqlite.insert(table)

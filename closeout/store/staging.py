"""A connection for long work through temporary tables, and the lock that lets one such work run at a time."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import islice
from typing import Any, Self, cast

from filelock import lock_descriptor
from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    MetaData,
    PrimaryKeyConstraint,
    Select,
    Subquery,
    Table,
    func,
    select,
)
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.schema import DropTable

from closeout.store.bulk import copy_rows
from closeout.store.prepared import driver_errors
from closeout.store.sqlite import Sqlite
from closeout.store.store import Store
from closeout.store.transaction import Actor, Tx

_TURN_LOCK = 0x436C6F735265
_POLL_SECONDS = 0.1
_STRETCH_ROWS, _LAPS = 100_000, 8
_BEGIN, _WITHOUT_SYNC = "BEGIN; SET LOCAL enable_seqscan = off", "; SET LOCAL synchronous_commit = off"
_SESSION = {
    # The server must notice a host that was cut off, or its turn would last for hours.
    "postgresql": "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5;"
    " SET tcp_keepalives_count = 3; SET tcp_user_timeout = 60000; SET default_statistics_target = 10",
    "sqlite": "PRAGMA temp_store = FILE; PRAGMA analysis_limit = 1000",
}


def temporary_table(name: str, metadata: MetaData, *columns: Column[Any], stored_by: Sequence[str] = ()) -> Table:
    """Declare a temporary table. `stored_by` is a key in whose order it is filled, and which `analyze` must index.

    SQLite stores the rows by that key, and so needs no index. PostgreSQL builds one quicker once the table is full.
    """
    key = [PrimaryKeyConstraint(*stored_by).ddl_if(dialect="sqlite")] if stored_by else []
    return Table(name, metadata, *columns, *key, prefixes=["TEMPORARY"], sqlite_with_rowid=len(stored_by) < 2)


class Staging:
    """What filling and joining temporary tables needs of each database."""

    def __init__(self, store: Store, tx: Tx) -> None:
        self.store = store
        self.tx = tx  # for reading; its `now` is that of its first use
        self.conn = tx.conn

    def analyze(self, table: Table, *indexed: str) -> None:
        """Index these columns, and tell the planner what the table now holds. Autovacuum never sees a temporary one."""
        has_one = table.primary_key.columns.keys()[:1] if isinstance(self.store.database, Sqlite) else []
        for name in (name for name in indexed if name not in has_one):
            self.conn.exec_driver_sql(f"CREATE INDEX IF NOT EXISTS {table.name}_{name} ON {table.name} ({name})")
        self.conn.exec_driver_sql(f"ANALYZE {table.name}")

    def count(self, table: Table, *conditions: ColumnElement[bool]) -> int:
        return self.conn.execute(select(func.count()).select_from(table).where(*conditions)).scalar_one()

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Many inserts into staging as one. On SQLite that is a file of its own, so no other writer is kept waiting."""
        if self.conn.dialect.name == "postgresql":
            yield
            return
        self.conn.exec_driver_sql("BEGIN")
        try:
            yield
        finally:
            self.conn.commit()

    def evaluated_once(self, query: Select[*tuple[Any, ...]]) -> Subquery:
        """A subquery whose columns are worked out once a row, however often the query around it uses them."""
        return query.offset(0).subquery()

    def order_of_updating(self, row_id: ColumnElement[int]) -> ColumnElement[int]:
        """Return the sort key by which to update very many rows, in many transactions and in no indexed column.

        PostgreSQL leaves the indexes alone if a row's new version fits on its page. So go over each stretch of the
        table in laps: the first lap frees the room that the others use. That takes a third less time, and less disk.
        """
        if isinstance(self.store.database, Sqlite):
            return row_id
        return (row_id // _STRETCH_ROWS * _LAPS + row_id % _LAPS) * _STRETCH_ROWS + row_id % _STRETCH_ROWS

    @property
    def has_one_writer(self) -> bool:
        return isinstance(self.store.database, Sqlite)

    @contextmanager
    def second_connection(self) -> Iterator[Self]:
        """Yield another connection, with temporary tables of its own."""
        with _staging_connection(self.store) as tx:
            yield type(self)(self.store, tx)

    def load(self, table: Table, rows: Iterable[Sequence[object]], twin: Self | None = None) -> None:
        """Stream whole rows into a temporary table. `twin` is the connection that `lend` will be called for."""
        also = twin.conn if twin and not self.has_one_writer else None
        with self.loading():
            copy_rows(self.conn, table, table.c.keys(), rows, binary=True, also=also)

    def lend(self, twin: Self, table: Table, *, has_changed: bool) -> None:
        """Let a second connection read a large table, which may have changed since `load`. Both must leave it as it is.

        PostgreSQL was sent the rows twice, which cost little while they were being read. SQLite copies its pages.
        """
        if isinstance(database := self.store.database, Sqlite):
            twin.conn.execute(DropTable(table))
            database.attach_copy_of_temp(self.conn, twin.conn)
            return
        if has_changed:
            twin.conn.execute(table.delete())
            self.copy_to(twin, table)
        twin.analyze(table)

    def copy_to(self, other: Self, table: Table) -> None:
        """Add the rows of a temporary table to the table of that name, to or from a `second_connection`."""
        if self.has_one_writer:
            other.load(table, self.conn.exec_driver_sql(f"SELECT * FROM {table.name}"))
            return
        ours, theirs = (cast(Any, conn.connection.driver_connection) for conn in (self.conn, other.conn))
        with (
            driver_errors(self.conn),
            ours.cursor().copy(f"COPY {table.name} TO STDOUT BINARY") as source,
            theirs.cursor().copy(f"COPY {table.name} FROM STDIN BINARY") as target,
        ):
            rows = iter(source)
            while block := b"".join(islice(rows, 1000)):
                target.write(block)

    @contextmanager
    def writing(self, actor: Actor, *, may_be_redone: bool = False) -> Iterator[Tx]:
        """One short transaction that writes real tables from staging. An exception rolls it back.

        If it `may_be_redone` after a crash, and tells the shop nothing, PostgreSQL does not wait for the disk. Any
        later commit that does wait makes it durable too.
        """
        database = self.store.database
        is_sqlite = isinstance(database, Sqlite)
        with database.turn_to_write() if isinstance(database, Sqlite) else nullcontext():
            self.conn.exec_driver_sql("BEGIN IMMEDIATE" if is_sqlite else _BEGIN + _WITHOUT_SYNC * may_be_redone)
            try:
                yield replace(self.tx, actor=actor)
            except BaseException:
                self.conn.rollback()
                raise
            self.conn.commit()


@contextmanager
def exclusive_connection(store: Store, *, wait_seconds: float) -> Iterator[Tx | None]:
    """Yield a connection of its own that holds the lock, or None if another still holds it after the wait."""
    with ExitStack() as held:
        tx = held.enter_context(_staging_connection(store))
        try_lock = _lock_of(store, tx.conn, held)
        give_up_at = time.monotonic() + wait_seconds
        while not (ours := try_lock()) and time.monotonic() < give_up_at:
            time.sleep(_POLL_SECONDS)
        yield tx if ours else None


@contextmanager
def _staging_connection(store: Store) -> Iterator[Tx]:
    """Yield a connection that is set up for staging. It is closed afterwards, so its settings and tables go too."""
    with store.read() as tx:
        try:
            for statement in _SESSION[tx.conn.dialect.name].split(";"):
                tx.conn.exec_driver_sql(statement)
            yield tx
        finally:
            tx.conn.invalidate()


def _unlock(conn: Connection) -> None:
    """Closing the connection does this too, but only a moment after the next run may have asked."""
    with suppress(SQLAlchemyError):
        conn.exec_driver_sql("SELECT pg_advisory_unlock_all()")


def _lock_of(store: Store, conn: Connection, held: ExitStack) -> Callable[[], bool]:
    if not isinstance(store.database, Sqlite):
        held.callback(_unlock, conn)
        return lambda: bool(conn.exec_driver_sql(f"SELECT pg_try_advisory_lock({_TURN_LOCK})").scalar())
    file = held.enter_context(store.database.path.with_name(store.database.path.name + "-reconcile").open("a"))
    return lambda: lock_descriptor(file.fileno(), blocking=False)

"""PostgreSQL: many writers on many hosts."""

import time
import zlib
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Table, create_engine, event, func, select, text
from sqlalchemy.pool import ConnectionPoolEntry

from closeout.errors import Invalid
from closeout.store.pool import QueueingPool
from closeout.store.prepared import NEW_CURSOR, run_sql

# Names share this many advisory locks, so that batches cannot fill the server's lock table.
_NAME_LOCKS = 256
_LOCK_SPACE = 0x436C6F73
_HORIZON_WAIT_SECONDS = 2
_BEGAN_MS = "began_ms"

# A host that is cut off must neither hang nor keep its row locks.
_CONNECTION = {"connect_timeout": 5, "keepalives_idle": 5, "keepalives_interval": 2, "tcp_user_timeout": 15_000}
# With JIT on, the server compiles each closing statement anew, and a burst closes nine times as slowly.
_SESSION = "SET lock_timeout = '15s'; SET idle_in_transaction_session_timeout = '10s'; SET jit = off"
# Writes find their rows by key. Left to choose, a plan that was cached while a table was small goes on scanning it
# whole until the next ANALYZE, which is just when a first burst is filling it.
# Batches of orders then take nearly twice as long.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL enable_seqscan = off"

_NOW = "SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint"
_LOCK = f"{_NOW}, count(pg_advisory_xact_lock({_LOCK_SPACE}, n)) FROM unnest(CAST($1 AS int[])) n"
_WRITERS = text(
    "SELECT virtualtransaction FROM pg_locks WHERE relation = CAST(:table AS regclass) AND mode = 'RowExclusiveLock'"
    " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    " AND pid IS DISTINCT FROM pg_backend_pid()"
)


class Postgres:
    path = None

    def __init__(self, url: URL, connections: int) -> None:
        defaults = {name: value for name, value in _CONNECTION.items() if name not in url.query}
        try:
            self.engine = create_engine(
                url.set(drivername="postgresql+psycopg"),
                connect_args={"autocommit": True, "client_encoding": "utf8", **defaults},
                poolclass=QueueingPool,
                pool_size=connections,
                pool_pre_ping=True,
                pool_reset_on_return=None,  # closing a Connection has ended its transaction already
                hide_parameters=True,
                use_native_hstore=False,
            )
        except ImportError:
            raise Invalid(
                "missing_extra", "PostgreSQL needs its driver: install Closeout with the extra [postgres]."
            ) from None
        event.listen(self.engine, "connect", _set_up_session)

    def turn_to_write(self) -> AbstractContextManager[None]:
        return nullcontext()

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self.engine.connect() as conn:
            conn.begin()
            info = conn.info
            ((info[_BEGAN_MS],),) = run_sql(conn, f"{_BEGIN}; {_NOW}", last_result=True)
            try:
                yield conn
            finally:
                info.pop(_BEGAN_MS, None)

    def now_ms(self, conn: Connection) -> int:
        """In a write, when that began: the clock is read along with BEGIN, which spares a round trip."""
        return int(conn.info.get(_BEGAN_MS) or run_sql(conn, _NOW)[0][0])

    def lock_names(self, conn: Connection, names: Collection[str]) -> int:
        # Always taken in rising order, and before any row lock, so that two writers cannot deadlock.
        numbers = sorted({zlib.crc32(name.encode()) % _NAME_LOCKS for name in names})
        return int(run_sql(conn, _LOCK, ["{" + ",".join(map(str, numbers)) + "}"])[0][0])

    def horizon(self, conn: Connection, table: Table) -> int | None:
        """Ids commit out of order. But a writer locks the table before it draws an id, so once those who hold that
        lock now have ended, every id below the highest that we saw is either committed or gone for good.
        """
        highest: int = conn.scalar(select(func.max(table.c.id))) or 0
        give_up_at = time.monotonic() + _HORIZON_WAIT_SECONDS
        writers = set(conn.scalars(_WRITERS, {"table": table.name}))
        while writers:
            if time.monotonic() > give_up_at:
                return None
            time.sleep(0.005)
            writers &= set(conn.scalars(_WRITERS, {"table": table.name}))
        return highest

    def begin_snapshot(self, conn: Connection) -> None:
        conn.exec_driver_sql("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        conn.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '10min'")

    def copy_to_sqlite_file(self, conn: Connection, path: Path) -> bool:
        return False

    def tolerating_broken_text(self, conn: Connection) -> AbstractContextManager[None]:
        return nullcontext()  # the server stores none

    def number_from(self, conn: Connection, table: Table, next_id: int) -> None:
        conn.execute(select(func.setval(f"{table.name}_id_seq", next_id, False)))

    def finish_copy(self, conn: Connection, table: Table) -> None:
        key = table.autoincrement_column
        if key is not None and (last_id := conn.scalar(select(func.max(key)))) is not None:
            self.number_from(conn, table, last_id + 1)
        self.update_statistics(conn, table)

    def update_statistics(self, conn: Connection, table: Table) -> None:
        conn.exec_driver_sql(f"ANALYZE {conn.dialect.identifier_preparer.quote(table.name)}")

    def unsafe_settings(self, conn: Connection) -> list[str]:
        names = ("fsync", "synchronous_commit")
        return [name for name in names if conn.exec_driver_sql(f"SHOW {name}").scalar() == "off"]

    def close(self) -> None:
        self.engine.dispose()


def _set_up_session(driver: Any, record: ConnectionPoolEntry) -> None:
    from psycopg import RawCursor

    driver.execute(_SESSION)
    record.info[NEW_CURSOR] = partial(RawCursor, driver)

"""SQLite in WAL mode: one writer at a time, and one host."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from operator import methodcaller
from pathlib import Path
from typing import cast

from filelock import lock_descriptor, unlock_descriptor
from sqlalchemy import Connection, Table, create_engine, func, select

from closeout.clock import host_ms
from closeout.errors import Unavailable
from closeout.store.prepared import driver_errors, run_sql

WRITE_WAIT_SECONDS = 30
_RETRY_SECONDS = 0.0005
_PRAGMAS = "PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON"


class Sqlite:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.touch(mode=0o600)
        self._threads = threading.Lock()
        self._turnstile = self._lock_file("turnstile")
        self._writer = self._lock_file("writer")
        self.engine = create_engine(
            f"sqlite:///{path.name}",
            creator=self._connect,
            pool_size=12,
            max_overflow=52,
            pool_use_lifo=True,
            hide_parameters=True,
        )

    def _lock_file(self, name: str) -> int:
        """Open a lock file for good. A `FileLock` would open it again for every write."""
        descriptor = os.open(f"{self.path}-{name}", os.O_WRONLY | os.O_CREAT, 0o600)
        weakref.finalize(self, os.close, descriptor).atexit = False
        return descriptor

    def _connect(self) -> sqlite3.Connection:
        conn = sqlite3.connect(self.path, timeout=WRITE_WAIT_SECONDS, isolation_level=None, check_same_thread=False)
        conn.executescript(_PRAGMAS)
        return conn

    @contextmanager
    def turn_to_write(self) -> Iterator[None]:
        """Queue for the write lock.

        SQLite's own wait sleeps for up to 100 ms between tries, so a loop of batches would starve everybody else.
        Whoever waits here stands in a turnstile, which the last writer must pass again before its next batch.
        """
        give_up_at = time.monotonic() + WRITE_WAIT_SECONDS
        with ExitStack() as held:
            _keep_trying(lambda: self._threads.acquire(timeout=WRITE_WAIT_SECONDS), give_up_at)
            held.callback(self._threads.release)
            _keep_trying(lambda: lock_descriptor(self._turnstile, blocking=False), give_up_at)
            try:
                _keep_trying(lambda: lock_descriptor(self._writer, blocking=False), give_up_at)
            finally:
                unlock_descriptor(self._turnstile)
            held.callback(unlock_descriptor, self._writer)
            yield

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self.turn_to_write(), self.engine.connect() as conn:
            conn.begin()
            run_sql(conn, "BEGIN IMMEDIATE")
            yield conn

    def now_ms(self, conn: Connection) -> int:
        return host_ms()

    def lock_names(self, conn: Connection, names: Collection[str]) -> int:
        """The one writer holds every name already."""
        return host_ms()

    def horizon(self, conn: Connection, table: Table) -> int:
        return conn.scalar(select(func.max(table.c.id))) or 0

    def begin_snapshot(self, conn: Connection) -> None:
        conn.exec_driver_sql("BEGIN")

    def copy_to_sqlite_file(self, conn: Connection, path: Path) -> bool:
        conn.exec_driver_sql("VACUUM INTO ?", (str(path),))
        return True

    def attach_copy_of_temp(self, source: Connection, target: Connection) -> None:
        """Let `target` read those of the temporary tables of `source` that it has none of its own for."""
        path, driver = Path(f"{self.path}-staged"), cast(sqlite3.Connection, source.connection.driver_connection)
        path.unlink(missing_ok=True)
        path.touch(mode=0o600)
        try:
            with driver_errors(source), closing(sqlite3.connect(path)) as copy:
                copy.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
                driver.backup(copy, name="temp")
            target.exec_driver_sql("ATTACH ? AS staged", (str(path),))
        finally:
            path.unlink()  # it lives on for as long as it is attached

    @contextmanager
    def tolerating_broken_text(self, conn: Connection) -> Iterator[None]:
        driver = cast(sqlite3.Connection, conn.connection.driver_connection)
        driver.text_factory = methodcaller("decode", "utf-8", "backslashreplace")
        try:
            yield
        finally:
            driver.text_factory = str

    def number_from(self, conn: Connection, table: Table, next_id: int) -> None:
        conn.exec_driver_sql("DELETE FROM sqlite_sequence WHERE name = ?", (table.name,))
        conn.exec_driver_sql("INSERT INTO sqlite_sequence VALUES (?, ?)", (table.name, next_id - 1))

    def finish_copy(self, conn: Connection, table: Table) -> None:
        """SQLite numbers on from the highest id by itself."""

    def update_statistics(self, conn: Connection, table: Table) -> None:
        """SQLite's plans here do not depend on a table's size."""

    def unsafe_settings(self, conn: Connection) -> list[str]:
        """There is no server, and each connection makes its own settings."""
        return []

    def close(self) -> None:
        """The lock files stay open for as long as this object lives: a loop may overrun its process's stop."""
        self.engine.dispose()


def _keep_trying(attempt: Callable[[], bool], give_up_at: float) -> None:
    while not attempt():
        if time.monotonic() > give_up_at:
            raise Unavailable("database_busy", "The database is busy: another process has been writing for too long.")
        time.sleep(_RETRY_SECONDS)

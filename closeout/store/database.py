"""What the store needs from each kind of database."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from sqlalchemy import Connection, Engine, Table


class Database(Protocol):
    """One kind of database. Its connections autocommit each statement, except inside `writing`."""

    engine: Engine

    @property
    def path(self) -> Path | None:
        """Return the database's file, or None for a database server."""

    def turn_to_write(self) -> AbstractContextManager[None]:
        """Wait for and hold the write lock, on a database that has one writer at a time. Elsewhere do nothing."""

    def writing(self) -> AbstractContextManager[Connection]:
        """Open a connection in a write transaction, which is rolled back unless the caller commits it."""

    def now_ms(self, conn: Connection) -> int: ...

    def lock_names(self, conn: Connection, names: Collection[str]) -> int:
        """Lock these names until the transaction ends, even if no row has them yet. Return `now_ms` afterwards."""

    def horizon(self, conn: Connection, table: Table) -> int | None:
        """Return an id up to which no new row of `table` can appear, or None if a slow writer leaves that unknown."""

    def begin_snapshot(self, conn: Connection) -> None:
        """Begin a transaction that reads one consistent snapshot, and blocks no writer."""

    def copy_to_sqlite_file(self, conn: Connection, path: Path) -> bool:
        """Copy the whole database to a new SQLite file. Return False, with nothing done, if it has no native way to."""

    def tolerating_broken_text(self, conn: Connection) -> AbstractContextManager[None]:
        """Within this context, read stored text that is not UTF-8 with its bad bytes escaped, instead of failing."""

    def number_from(self, conn: Connection, table: Table, next_id: int) -> None:
        """Set the id that the table's next row gets. On SQLite, only for a table with AUTOINCREMENT."""

    def finish_copy(self, conn: Connection, table: Table) -> None:
        """Make a table ready for use after its rows were copied in with their ids."""

    def update_statistics(self, conn: Connection, table: Table) -> None:
        """Tell the query planner that a table has grown fast. Call it in a write."""

    def unsafe_settings(self, conn: Connection) -> list[str]:
        """Name the server's settings that are off, and so let a crash lose what was committed."""

    def close(self) -> None: ...

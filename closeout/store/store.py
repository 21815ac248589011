"""One installation's database and settings. Each process makes one, and its threads share it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Self

from sqlalchemy import exc, make_url

from closeout.errors import Invalid, Unavailable
from closeout.settings import Settings
from closeout.store.database import Database
from closeout.store.postgres import Postgres
from closeout.store.schema import ensure_schema
from closeout.store.sqlite import Sqlite
from closeout.store.transaction import Actor, Clock, Tx

SQLITE_FILE = "closeout.db"
_READER = Actor.system("reader")
_BEGIN_BY_KEY = "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY; SET LOCAL enable_seqscan = off"
_DISK_FULL = ("53100", "SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")
# Small writes go on succeeding on a full disk, so only some time with no refusal shows that there is room again.
_FULL_FOR_SECONDS = 5


class Store:
    def __init__(self, settings: Settings, *, clock: Clock | None = None) -> None:
        """Set up the store without connecting or checking the schema. Most callers want `Store.open`."""
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.settings = settings
        self.database = _database_of(settings)
        self._clock = clock
        self._full_at = -math.inf

    @classmethod
    def open(cls, settings: Settings, *, clock: Clock | None = None) -> Self:
        """Create the tables if there are none, and refuse those of another release."""
        store = cls(settings, clock=clock)
        with database_errors_as_refusals():
            ensure_schema(store.database)
        return store

    @contextmanager
    def read(self) -> Iterator[Tx]:
        """Open a connection for reading. Each statement sees what was committed when that statement began."""
        with database_errors_as_refusals(), self.database.engine.connect() as conn:
            yield Tx(conn, self.settings, _READER, self.database, self._clock)

    @contextmanager
    def read_by_key(self) -> Iterator[Tx]:
        """Open a connection for looking up long lists of keys in tables that may be growing fast. Keep it short.

        Until PostgreSQL has analysed such a table, it would scan it whole for each list.
        """
        with self.read() as tx:
            if tx.conn.dialect.name == "postgresql":
                tx.conn.exec_driver_sql(_BEGIN_BY_KEY)
            yield tx
            tx.conn.commit()  # a rollback would drop the connection's prepared statements

    @contextmanager
    def write(self, actor: Actor, *, rehearsal: bool = False) -> Iterator[Tx]:
        """Open a write transaction, and commit it unless it is a rehearsal.

        Keep it short, with no network call and no other write inside it.
        """
        try:
            with database_errors_as_refusals(), self.database.writing() as conn:
                yield Tx(conn, self.settings, actor, self.database, self._clock)
                if not rehearsal:
                    conn.commit()
        except Unavailable as refusal:
            if refusal.code == "database_full":
                self._full_at = time.monotonic()
            raise

    @property
    def disk_is_full(self) -> bool:
        """Return whether a recent write of this process found the disk full. No query can show or record that."""
        return time.monotonic() - self._full_at < _FULL_FOR_SECONDS

    def now(self) -> datetime:
        with self.read() as tx:
            return tx.now

    def database_version(self) -> str:
        """Return the kind of database and its version, such as "sqlite 3.40.1"."""
        with self.read() as tx:
            dialect = tx.conn.dialect
        return f"{dialect.name} {'.'.join(map(str, dialect.server_version_info or ()))}"

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@contextmanager
def database_errors_as_refusals() -> Iterator[None]:
    """Turn an unreachable, full, locked or damaged database into a refusal. Other errors are bugs, and propagate."""
    try:
        yield
    except exc.TimeoutError as error:
        raise Unavailable("database_busy", "The database is busy: no connection to it is free.") from error
    except exc.DBAPIError as error:
        away = error.connection_invalidated or isinstance(error, exc.OperationalError | exc.InterfaceError)
        if not away and type(error) is not exc.DatabaseError:
            raise
        if getattr(error.orig, "sqlstate", getattr(error.orig, "sqlite_errorname", None)) in _DISK_FULL:
            raise Unavailable("database_full", "The database's disk is full. Free some space on it.") from error
        cause = str(error.orig).partition("\n")[0]
        raise Unavailable("database_unavailable", "The database cannot be used: %(cause)s", cause=cause) from error


def _database_of(settings: Settings) -> Database:
    if settings.database_url is None:
        return Sqlite(settings.home / SQLITE_FILE)
    try:
        url = make_url(settings.database_url.get_secret_value())
    except (exc.ArgumentError, ValueError):
        url = None
    if url and url.get_backend_name() in ("postgresql", "postgres"):
        return Postgres(url, settings.database_connections)
    if url and url.get_backend_name() == "sqlite" and url.database and url.database != ":memory:":
        return Sqlite(Path(url.database).absolute())
    raise Invalid(
        "invalid_settings", "CLOSEOUT_DATABASE_URL must be postgresql://USER@HOST/DATABASE or sqlite:///PATH."
    )

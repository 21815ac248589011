"""Where a run works: one connection, which holds the turn to reconcile and the run's staging tables.

Both end with the connection. So a killed run leaves nothing to clean up, and a run that says "running" while
somebody else has the turn is known to be dead.
"""

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress

from sqlalchemy import BigInteger, Column, Connection, Integer, MetaData, SmallInteger, Table, Text
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.schema import CreateTable, DropTable

from closeout.store import Store, Tx
from closeout.store.columns import Name
from closeout.store.sqlite import Sqlite

_TURN_LOCK = 0x436C6F735265
_POLL_SECONDS = 0.1
_SESSION = {
    # The server must notice a host that was cut off, or its turn would last for hours. Ticking off need not wait for
    # the disk: the commit that ends the run does, and it takes everything before it along.
    "postgresql": "SET work_mem = '128MB'; SET temp_buffers = '256MB'; SET default_statistics_target = 20;"
    " SET random_page_cost = 1.5; SET synchronous_commit = off;"
    " SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5;"
    " SET tcp_keepalives_count = 3; SET tcp_user_timeout = 60000",
    "sqlite": "PRAGMA temp_store = FILE",
}

_staging = MetaData()


def _temporary(name: str, *columns: Column[int] | Column[str]) -> Table:
    return Table(f"staged_{name}", _staging, *columns, prefixes=["TEMPORARY"])


def _line_columns(*, keyed: bool = False) -> list[Column[int] | Column[str]]:
    numbers = [Column("seq", BigInteger().with_variant(Integer(), "sqlite"), primary_key=keyed, autoincrement=False)]
    numbers += [Column(name, BigInteger) for name in ("line_no", "at_ms", "amount_minor")]
    names = [Column(name, Name) for name in ("order_no", "reference")]
    # `more` is null for a line with one id. Otherwise it is JSON: [ids, related ids, is a running total].
    return [*numbers, Column("file", SmallInteger), *names, *(Column(n, Text) for n in ("kind", "currency", "more"))]


# Every line that moves money of ours. Its key costs no time: the server would otherwise wait for the reader.
lines = _temporary("lines", *_line_columns(keyed=True))
# Each line with the ledger row that it agrees with in every respect, if there is one.
pairs = _temporary(
    "pairs",
    *(Column(name, BigInteger) for name in ("ledger_id", "seq", "line_no", "at_ms")),
    Column("file", SmallInteger),
)
# The orders that need judging, and all their lines.
subjects = _temporary("subjects", Column("subject", Name))
work = _temporary("work", *_line_columns(), Column("subject", Name))
# Every id of those lines of `work` that have several.
leads = _temporary("leads", Column("seq", BigInteger), Column("alias", Name))
# When an account's payments must be in its statements. The account "" stands for payments that name none.
spans = _temporary("spans", Column("account", Name), Column("from_ms", BigInteger), Column("until_ms", BigInteger))


class Workspace:
    def __init__(self, store: Store, tx: Tx) -> None:
        self.store = store
        self.tx = tx  # for reading; its `now` is that of its first use
        self.conn = tx.conn

    def clear(self) -> None:
        for table in _staging.tables.values():
            self.conn.execute(DropTable(table, if_exists=True))
            self.conn.execute(CreateTable(table))

    def analyze(self, table: Table, *, index: str | None = None) -> None:
        """Tell the planner what a table now holds. Autovacuum never sees a temporary one."""
        if index:
            self.conn.exec_driver_sql(f"CREATE INDEX {table.name}_{index} ON {table.name} ({index})")
        self.conn.exec_driver_sql(f"ANALYZE {table.name}")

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

    @contextmanager
    def merging(self) -> Iterator[None]:
        """For a join of two tables that are in the order of its key. The planner would hash one, which is slower."""
        if self.conn.dialect.name != "postgresql":
            yield
            return
        self.conn.exec_driver_sql("SET enable_hashjoin = off")
        try:
            yield
        finally:
            self.conn.exec_driver_sql("RESET enable_hashjoin")

    def turn_to_write(self) -> AbstractContextManager[None]:
        """For one short statement that writes a real table from staging."""
        database = self.store.database
        return database.turn_to_write() if isinstance(database, Sqlite) else nullcontext()


@contextmanager
def take_turn(store: Store, *, wait_seconds: float = 0) -> Iterator[Workspace | None]:
    """None if another run still has the turn after the wait."""
    with ExitStack() as held:
        tx = held.enter_context(store.read())
        held.callback(tx.conn.invalidate)
        tx.conn.exec_driver_sql(_SESSION[tx.conn.dialect.name])
        try_lock = _lock_of(store, tx.conn, held)
        give_up_at = time.monotonic() + wait_seconds
        while not (ours := try_lock()) and time.monotonic() < give_up_at:
            time.sleep(_POLL_SECONDS)
        yield Workspace(store, tx) if ours else None


def _unlock(conn: Connection) -> None:
    """Closing the connection does this too, but only a moment after the next run may have asked."""
    with suppress(SQLAlchemyError):
        conn.exec_driver_sql("SELECT pg_advisory_unlock_all()")


def _lock_of(store: Store, conn: Connection, held: ExitStack) -> Callable[[], bool]:
    if not isinstance(store.database, Sqlite):
        held.callback(_unlock, conn)
        return lambda: bool(conn.exec_driver_sql(f"SELECT pg_try_advisory_lock({_TURN_LOCK})").scalar())
    file = held.enter_context(store.database.path.with_name(store.database.path.name + "-reconcile").open("a"))

    def try_lock() -> bool:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    return try_lock

"""The pool of connections to a database server: it holds few, and callers queue for them."""

import math
import re
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from sqlalchemy import exc
from sqlalchemy.pool import ConnectionPoolEntry, Pool

from closeout.errors import Unavailable

WAIT_SECONDS = 10
IDLE_SECONDS = 5
# A few long holders (a reconciliation, an export, a wait for a lock) must not keep a heartbeat or a lease's renewal
# waiting. So a connection stops counting against the pool's size after LONG_SECONDS, and a queue that has not moved
# for STALL_SECONDS gets one more.
LONG_SECONDS = 1
STALL_SECONDS = 0.05
MOST_EXTRA = 16
_SPARING_SECONDS = 30
_RETRY_SECONDS = 0.25
# A refused connection carries no SQLSTATE, only the server's words: PostgreSQL's in English and Chinese, PgBouncer's.
_SERVER_IS_FULL = re.compile(
    "too many (clients|connections)|connection slots are reserved|太多的客户|连接太多|保留的连接"
    "|no more connections allowed"
)


class _Loan(NamedTuple):
    thread: int
    since: float


class QueueingPool(Pool):
    """Lends `pool_size` connections at a time for short work, and closes those that lie idle.

    If the server has no connection left, a caller waits for one of this process's, or for another process to close
    one. For a while the pool then makes do with half its size, which leaves room for a process that has none. Nobody
    waits longer than WAIT_SECONDS.
    """

    def __init__(self, creator: Any, pool_size: int, **options: Any) -> None:
        super().__init__(creator, **options)
        self._size, self._half_size = pool_size, math.ceil(pool_size / 2)
        self._turnstile = threading.Lock()  # only the first in the queue watches the pool
        self._changed = threading.Condition()
        self._idle: deque[tuple[ConnectionPoolEntry, float]] = deque()  # each with when it came back, oldest first
        self._loans: dict[object, _Loan] = {}  # by connection, or by a placeholder while that is being opened
        self._lent_at = self._refused_at = -math.inf

    def _do_get(self) -> ConnectionPoolEntry:
        give_up_at = time.monotonic() + WAIT_SECONDS
        while True:
            with self._turn(give_up_at):
                self._lent_at = time.monotonic()
                loan, placeholder = _Loan(threading.get_ident(), self._lent_at), object()
                if self._idle:
                    connection, _ = self._idle.pop()
                    self._loans[connection] = loan
                    return connection
                self._loans[placeholder] = loan
            if opened := self._open(placeholder):
                return opened

    def _do_return_conn(self, record: ConnectionPoolEntry) -> None:
        with self._changed:
            del self._loans[record]
            if record.dbapi_connection is not None:
                self._idle.append((record, time.monotonic()))
            self._changed.notify_all()
            keep = max(self._half_size - len(self._loans), 1) if self._is_sparing() else self._size
        self._close_idle(keep)  # every role writes a heartbeat, so this needs no thread of its own

    def _is_sparing(self) -> bool:
        return time.monotonic() - self._refused_at < _SPARING_SECONDS

    @contextmanager
    def _turn(self, give_up_at: float) -> Iterator[None]:
        """Wait until the caller may take or open a connection, and hold the pool's lock during the block."""
        with self._changed:
            # A thread that needs a second connection skips the queue, since the queue may be waiting for its first.
            queues = threading.get_ident() not in [loan.thread for loan in list(self._loans.values())]
        if queues and not self._turnstile.acquire(timeout=max(give_up_at - time.monotonic(), 0)):
            raise self._timed_out()
        try:
            with self._changed:
                while not self._has_room(is_first=queues):
                    if time.monotonic() > give_up_at:
                        raise self._timed_out()
                    self._changed.wait(STALL_SECONDS / 2)
                yield
        finally:
            if queues:
                self._turnstile.release()

    def _has_room(self, *, is_first: bool) -> bool:
        """Return whether a thread can have a connection now. Only the server limits one that holds another."""
        now, loans = time.monotonic(), list(self._loans.values())
        in_short_use = sum(now - loan.since < LONG_SECONDS for loan in loans)
        if self._is_sparing():
            is_taken = in_short_use >= self._half_size
        else:
            is_taken = in_short_use >= self._size and now - self._lent_at < STALL_SECONDS
        if is_first and (is_taken or len(loans) >= self._size + MOST_EXTRA):
            return False
        return bool(self._idle) or now - self._refused_at > _RETRY_SECONDS

    def _open(self, placeholder: object) -> ConnectionPoolEntry | None:
        """Open a connection, which takes over the placeholder's loan. Return None if the server has none left."""
        connection = None
        try:
            connection = self._create_connection()
        except Exception as error:
            if not _SERVER_IS_FULL.search(str(error)):
                raise
            self._refused_at = time.monotonic()
        finally:
            with self._changed:
                loan = self._loans.pop(placeholder)
                if connection:
                    self._loans[connection] = loan
                self._changed.notify_all()
        return connection

    def _timed_out(self) -> Exception:
        if not self._is_sparing():
            return exc.TimeoutError()
        return Unavailable(
            "database_busy",
            "The database server has no connection left for Closeout. Raise its max_connections, or the connection"
            " limit of Closeout's user or database.",
        )

    def _close_idle(self, keep: int) -> None:
        """Close the connections that have been idle for IDLE_SECONDS, and the oldest of any more than `keep`."""
        spare = []
        with self._changed:
            while self._idle and (len(self._idle) > keep or time.monotonic() - self._idle[0][1] > IDLE_SECONDS):
                spare.append(self._idle.popleft()[0])
        for connection in spare:
            connection.close()

    def dispose(self) -> None:
        self._close_idle(keep=0)

    def recreate(self) -> Self:
        """Return this pool, which after `dispose` is as good as a new one."""
        return self

    def status(self) -> str:
        return f"{len(self._loans)} in use, {len(self._idle)} idle"

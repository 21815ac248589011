"""Ticking off matched lines: each ledger row gains its listing, in id order and in short steps."""

import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import case, func, select
from sqlalchemy.exc import IntegrityError

from closeout.reconcile.recording import Chunk
from closeout.reconcile.suspects import OF_A_SUBJECT
from closeout.reconcile.workspace import Workspace, pairs
from closeout.statements import Progress
from closeout.store.sql import upsert
from closeout.store.tables.ledger import listings

STEP_LINES = 20_000

_LOWEST = select(func.min(pairs.c.ledger_id))
_COLUMNS = ["ledger_id", "statement_id", "line_no", "at"]


class Ticker:
    def __init__(self, space: Workspace, statement_ids: Sequence[int]) -> None:
        self._space, self._statement_ids = space, statement_ids
        self._next_id = space.conn.scalar(_LOWEST)
        last_id = space.conn.scalar(select(func.max(pairs.c.ledger_id)))
        self.ledger_ids: list[int] = [] if self._next_id is None else [self._next_id, last_id or 0]
        self._has_repeats = False
        # The lines of orders that are judged get their listings there.
        space.conn.execute(pairs.delete().where(OF_A_SUBJECT))

    def alongside(self, chunks: Iterator[Chunk]) -> Generator[Chunk, None, None]:
        """Go on in a thread while the caller judges, since this is the server's work and judging is ours.

        That thread alone uses the workspace until this is closed, so it also reads the chunks, one ahead.
        """
        with ThreadPoolExecutor(1, "ticking") as pool:
            ahead, ticking = pool.submit(next, chunks, None), None
            while (chunk := ahead.result()) is not None:
                earlier, over = ticking, threading.Event()
                ahead, ticking = pool.submit(next, chunks, None), pool.submit(self._go_on, over)
                try:
                    yield chunk
                finally:
                    over.set()
                if earlier:
                    earlier.result()
            if ticking:
                ticking.result()

    def finish(self, progress: Progress) -> None:
        while self._next_id is not None:
            first_id, last_id = self.ledger_ids
            progress(min(self._next_id, last_id) - first_id, last_id - first_id)
            self._step(self._next_id)

    def _go_on(self, over: threading.Event) -> None:
        while not over.is_set() and self._next_id is not None:
            self._step(self._next_id)

    def _step(self, start: int) -> None:
        conn, end = self._space.conn, start + STEP_LINES
        statement_id = case(dict(enumerate(self._statement_ids)), value=pairs.c.file)
        listed = select(pairs.c.ledger_id, statement_id, pairs.c.line_no, pairs.c.at_ms)
        listed = listed.where(pairs.c.ledger_id >= start, pairs.c.ledger_id < end)
        insert = upsert(conn, listings).from_select(
            _COLUMNS, listed.order_by(pairs.c.seq) if self._has_repeats else listed
        )
        try:
            with self._space.turn_to_write():
                insert = insert.on_conflict_do_nothing() if self._has_repeats else insert
                ticked = conn.execute(insert.execution_options(preserve_rowcount=True)).rowcount
        except IntegrityError:
            if self._has_repeats:
                raise
            self._has_repeats = True  # a line is listed twice. Allowing for that from the start would double the cost
        else:
            self._next_id = end if ticked else conn.scalar(_LOWEST.where(pairs.c.ledger_id >= end))  # over a gap

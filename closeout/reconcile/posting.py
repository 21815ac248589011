"""Recording the plain lines in SQL, in short transactions: those that list a known transaction, and new payments."""

import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

from sqlalchemy import Column, ColumnElement, and_, exists, func, select

from closeout.orders.ledger.records import MatchedBy
from closeout.reconcile.comparison import Chunk, PassContext
from closeout.reconcile.line_records import insert_records, statement_id, widen_ranges
from closeout.reconcile.new_payments import NewPayments
from closeout.reconcile.runs import RECONCILE
from closeout.reconcile.selection import send_to_work
from closeout.reconcile.workspace import LINES_OF_A_FILE, Workspace, carts, fresh, leads, pairs, subjects, work
from closeout.statements import Progress
from closeout.store.tables.ledger import aliases, ledger, records
from closeout.store.writes import insert_new_from

STEP_LINES = 40_000
NEW_STEP_LINES = 5000  # these lock their orders
PAYING_STEP_LINES = 2500  # and these orders are pending, so that live calls and timers may be waiting for them
SHARE_FROM_LINES = 200_000  # with fewer left, a second connection takes as long to fill as it saves
_LAST = 1000  # as an `arrival`: after the records that the transaction has


@dataclass(slots=True)
class _Stretch:
    """Lines of a staging table that are posted alike: those whose key is above `after`, up to `end`."""

    key: Column[int]
    after: int
    end: int
    step_lines: int
    post: Callable[[int, int, int], list[int]]  # given a step's first key, last key and count; returns skipped lines

    def steps(self, space: Workspace) -> Iterator[tuple[int, int, int]]:
        """Yield each step's first key, last key and count. `end` may be lowered between two steps."""
        while True:
            left = select(self.key).where(self.key > self.after, self.key <= self.end)
            (keys,) = left.order_by(self.key).limit(self.step_lines).subquery().c
            first, last, count = space.conn.execute(select(func.min(keys), func.max(keys), func.count())).one()
            if not count:
                return
            self.after = last
            yield first, last, count


class BulkPoster:
    """Records the lines in `pairs` and `fresh`.

    A line whose order or transaction has changed since matching is skipped, and compared in Python afterwards.
    """

    def __init__(self, space: Workspace, context: PassContext, *, resumed: bool) -> None:
        self._space, self._context = space, context
        self._missed: list[int] = []
        self._has_leads = bool(space.conn.scalar(select(exists().select_from(leads))))
        if resumed:
            space.conn.execute(pairs.delete().where(self._is_recorded()))
        last_known, last_new = (
            space.conn.scalar(select(func.max(key))) or 0 for key in (pairs.c.ledger_id, fresh.c.place)
        )
        self._stretches = [_Stretch(pairs.c.ledger_id, 0, last_known, STEP_LINES, self._post_known)]
        if last_new:
            new, paying = NewPayments(space, context, has_leads=self._has_leads), _paying_places(space)
            self._stretches += [
                _Stretch(fresh.c.place, 0, paying.start - 1, NEW_STEP_LINES, new.record),
                _Stretch(fresh.c.place, paying.start - 1, last_new, PAYING_STEP_LINES, new.record_and_pay),
            ]
        self._steps = self._every_step()
        self._done, self._total = 0, space.count(pairs) + space.count(fresh)

    def alongside(self, chunks: Iterator[Chunk]) -> Generator[Chunk, None, None]:
        """Yield the chunks, and post lines in a thread while the caller compares each one.

        Posting is the database's work and comparing is Python's, so they overlap well. Only that thread may use the
        workspace until the generator is closed, so it also reads the chunks, one ahead.
        """
        with ThreadPoolExecutor(1, "posting") as pool:
            ahead, posting = pool.submit(next, chunks, None), None
            while (chunk := ahead.result()) is not None:
                earlier, over = posting, threading.Event()
                ahead, posting = pool.submit(next, chunks, None), pool.submit(self._post_until, over)
                try:
                    yield chunk
                finally:
                    over.set()
                if earlier:
                    earlier.result()
            if posting:
                posting.result()

    def finish(self, progress: Progress) -> None:
        """Post the remaining lines. If they are many, and the database allows it, a second connection posts half."""
        with ExitStack() as held:
            is_much = self._total - self._done >= SHARE_FROM_LINES
            if not (other := is_much and held.enter_context(self._space.second_connection())):
                for _ in self._steps:
                    progress(self._done, self._total)
                return
            partner, over = self._share_with(other), threading.Event()
            its_half = held.enter_context(ThreadPoolExecutor(1, "posting")).submit(partner._post_until, over)
            held.callback(over.set)
            for _ in self._steps:
                progress(self._done + partner._done, self._total)
            its_half.result()
            self._missed += partner._missed

    def hand_over_missed(self) -> bool:
        """Make the skipped lines the workspace's only remaining work, and return whether there are any."""
        space = self._space
        if self._missed:
            for table in (work, subjects, carts):
                space.conn.execute(table.delete())
            send_to_work(space, self._missed)
            space.conn.execute(subjects.insert().from_select(["subject"], select(work.c.subject).distinct()))
        return bool(self._missed)

    def _share_with(self, other: Workspace) -> "BulkPoster":
        """Hand the second half of the remaining lines to another workspace, and return a poster for them."""
        other.clear()
        for stretch in self._stretches:
            key, end, stretch.end = stretch.key, stretch.end, (stretch.after + stretch.end) // 2
            self._space.copy_to(other, key.table, key > stretch.end, key <= end)
        other.analyze(pairs, "ledger_id")
        other.analyze(fresh, "place")
        self._space.copy_to(other, leads)
        other.analyze(leads, "seq")
        return BulkPoster(other, self._context, resumed=False)

    def _post_until(self, over: threading.Event) -> None:
        while not over.is_set() and next(self._steps, False):
            pass

    def _every_step(self) -> Iterator[bool]:
        for stretch in self._stretches:
            for first, last, count in stretch.steps(self._space):
                self._missed += stretch.post(first, last, count)
                self._done += count
                yield True

    def _post_known(self, first_id: int, last_id: int, count: int) -> list[int]:
        """Add each line as one more record of its known transaction, and return the `seq` of those that it skips."""
        conn, in_step = self._space.conn, pairs.c.ledger_id.between(first_id, last_id)
        unchanged = and_(
            (ledger.c.order_no == pairs.c.order_no) & (ledger.c.amount_minor == pairs.c.amount_minor),
            ledger.c.whole_minor.is_(None),
            ~ledger.c.has_provider_id | (pairs.c.rule == MatchedBy.ID.value),
        )
        same = (ledger.c.id == pairs.c.ledger_id) & ledger.c.id.between(first_id, last_id)
        theirs = select(pairs.c.ledger_id).join_from(pairs, ledger, same)
        theirs = theirs.where(in_step, unchanged.self_group().is_(True))
        insert = insert_records(
            self._context, theirs, pairs, arrival=_LAST, rule=pairs.c.rule, reference=pairs.c.reference
        )
        with self._space.writing(RECONCILE) as tx:
            recorded: ColumnElement[bool] = in_step
            skipped: list[int] = []
            if conn.execute(insert.execution_options(preserve_rowcount=True), {"now": tx.now_ms}).rowcount < count:
                recorded &= self._is_recorded()
                skipped += conn.scalars(select(pairs.c.seq).where(in_step, ~self._is_recorded()))
            own = select(pairs.c.reference, pairs.c.ledger_id).where(recorded, pairs.c.reference.is_not(None))
            insert_new_from(conn, aliases, own)
            if self._has_leads:
                several = select(leads.c.alias, pairs.c.ledger_id).join_from(pairs, leads, leads.c.seq == pairs.c.seq)
                insert_new_from(conn, aliases, several.where(recorded, pairs.c.more.is_not(None)))
            widen_ranges(tx, self._context, first_id, last_id)
        return skipped

    def _is_recorded(self) -> ColumnElement[bool]:
        return exists().where(
            records.c.transaction_id == pairs.c.ledger_id,
            records.c.statement_id == statement_id(self._context, pairs),
            records.c.position == pairs.c.seq % LINES_OF_A_FILE,
        )


def rehearse_payments(space: Workspace, context: PassContext) -> None:
    """Store the findings of the pending orders that a `BulkPoster` would make paid, and change nothing else."""
    if paying := _paying_places(space):
        new = NewPayments(space, context, has_leads=False)
        for first in paying[::PAYING_STEP_LINES]:
            new.rehearse_paying(first, first + PAYING_STEP_LINES - 1)


def _paying_places(space: Workspace) -> range:
    """Return the places in `fresh` whose lines pay a pending order. They are its last."""
    last_other = select(fresh.c.place).where(~fresh.c.pays).order_by(fresh.c.place.desc()).limit(1)
    before, last = (space.conn.scalar(query) or 0 for query in (last_other, select(func.max(fresh.c.place))))
    return range(before + 1, last + 1)

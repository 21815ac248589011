"""Recording the plain lines in SQL, in short transactions: those that list a known transaction, and new payments."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

from sqlalchemy import Column, ColumnElement, and_, exists, func, select

from closeout.orders.ledger.records import MatchedBy
from closeout.reconcile.comparison import Chunk, PassContext
from closeout.reconcile.line_records import insert_records, statement_id, widen_ranges
from closeout.reconcile.matching import send_to_work
from closeout.reconcile.new_payments import NewPayments
from closeout.reconcile.runs import RECONCILE
from closeout.reconcile.shards import Shards
from closeout.reconcile.workspace import LINES_OF_A_FILE, Workspace, carts, fresh, leads, pairs, subjects, work
from closeout.statements import Progress
from closeout.store.tables.ledger import aliases, ledger, records
from closeout.store.writes import insert_new_from

STEP_LINES = 20_000
NEW_STEP_LINES = 5000  # these lock their orders
PAYING_STEP_LINES = 2500  # and these orders are pending, so that live calls and timers may be waiting for them
_LAST = 1000  # as an `arrival`: after the records that the transaction has

_Post = Callable[[int, int, int], list[int]]  # given a step's first key, last key and count; returns the skipped lines


class BulkPoster:
    """Records the lines in `pairs` and `fresh`.

    A line whose order or transaction has changed since matching is skipped, and compared in Python afterwards.
    """

    def __init__(self, shards: Shards, context: PassContext, *, resumed: bool) -> None:
        self._space = shards.space
        self._posters = shards.map(lambda shard: _ShardPoster(shard.space, context, resumed=resumed))

    def alongside(self, chunks: Iterator[Chunk]) -> Generator[Chunk, None, None]:
        """Yield the chunks, and post lines in a thread while the caller compares each one.

        Posting is the database's work and comparing is Python's, so they overlap well. Only that thread may use the
        workspace until the generator is closed, so it also reads the chunks, one ahead.
        """
        with ThreadPoolExecutor(1, "posting") as pool:
            ahead, posting = pool.submit(next, chunks, None), None
            while (chunk := ahead.result()) is not None:
                earlier, over = posting, threading.Event()
                ahead, posting = pool.submit(next, chunks, None), pool.submit(self._post_until, over, self._posters)
                try:
                    yield chunk
                finally:
                    over.set()
                if earlier:
                    earlier.result()
            if posting:
                posting.result()

    def finish(self, progress: Progress) -> None:
        """Post the remaining lines: all shards at once, if the database allows it."""

        def report() -> None:
            progress(sum(one.done for one in self._posters), sum(one.total for one in self._posters))

        own, *others = [self._posters] if self._space.has_one_writer else ([one] for one in self._posters)
        with ThreadPoolExecutor(thread_name_prefix="posting") as pool, ExitStack() as held:
            held.callback((over := threading.Event()).set)
            posting = [pool.submit(self._post_until, over, posters) for posters in others]
            while self._post_a_step(own):
                report()
            while wait(posting, timeout=1).not_done:
                report()
            for one in posting:
                one.result()

    def hand_over_missed(self) -> bool:
        """Make the skipped lines the workspace's only remaining work, and return whether there are any."""
        space = self._space
        if missed := [seq for poster in self._posters for seq in poster.missed]:
            for table in (work, subjects, carts):
                space.conn.execute(table.delete())
            send_to_work(space, missed)
            space.conn.execute(subjects.insert().from_select(["subject"], select(work.c.subject).distinct()))
        return bool(missed)

    def _post_until(self, over: threading.Event, posters: Sequence["_ShardPoster"]) -> None:
        while not over.is_set() and self._post_a_step(posters):
            pass

    def _post_a_step(self, posters: Sequence["_ShardPoster"]) -> bool:
        """Post a step of one of these shards, or return False if none is left.

        Pending orders go first, since their timers are running. After those the shards are kept level, so that they
        end together. SQLite takes one after the other instead, and so mostly appends to its indexes.
        """
        is_level = not self._space.has_one_writer
        in_turn = sorted(posters, key=lambda one: (not one.is_paying, is_level * one.done))
        return any(next(poster.steps, False) for poster in in_turn)


class _ShardPoster:
    """Records one shard's lines, a step at a time."""

    def __init__(self, space: Workspace, context: PassContext, *, resumed: bool) -> None:
        self._space, self._context = space, context
        self._has_leads = bool(space.conn.scalar(select(exists().select_from(leads))))
        self._has_other_ids = bool(space.conn.scalar(select(exists().where(pairs.c.reference.is_not(None)))))
        if resumed:
            space.conn.execute(pairs.delete().where(self._is_recorded()))
        self.missed: list[int] = []  # the `seq` of the lines that were skipped
        self.done, self.total = 0, space.count(pairs) + space.count(fresh)
        self._paying = _paying_places(space)
        self.is_paying = bool(self._paying)  # whether it may have pending orders left to make paid
        self.steps = self._every_step()

    def _every_step(self) -> Iterator[bool]:
        if self._paying.stop > 1:
            new = NewPayments(self._space, self._context, has_leads=self._has_leads)
            yield from self._post(fresh.c.place, self._paying, PAYING_STEP_LINES, new.record_and_pay)
            self.is_paying = False
            yield from self._post(fresh.c.place, range(1, self._paying.start), NEW_STEP_LINES, new.record)
        ends = (select(end(pairs.c.ledger_id)).scalar_subquery() for end in (func.min, func.max))
        first_id, last_id = self._space.conn.execute(select(*ends)).one()
        if first_id:
            with self._space.writing(RECONCILE) as tx:
                widen_ranges(tx, self._context, first_id, last_id)
            yield from self._post(pairs.c.ledger_id, range(first_id, last_id + 1), STEP_LINES, self._post_known)

    def _post(self, key: Column[int], keys: range, size: int, post: _Post) -> Iterator[bool]:
        """Post the lines of a staging table that have these keys, and yield after each step."""
        conn, after = self._space.conn, keys.start - 1
        while True:
            left = select(key).where(key > after, key < keys.stop).order_by(key)
            ends = (left.limit(1).offset(before).scalar_subquery() for before in (0, size - 1))
            (first, after), count = conn.execute(select(*ends)).one(), size
            if first is None:
                return
            if after is None:
                (rest,) = left.subquery().c
                after, count = conn.execute(select(func.max(rest), func.count())).one()
            self.missed += post(first, after, count)
            self.done += count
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
        with self._space.writing(RECONCILE, may_be_redone=True) as tx:
            recorded: ColumnElement[bool] = in_step
            skipped: list[int] = []
            if conn.execute(insert.execution_options(preserve_rowcount=True), {"now": tx.now_ms}).rowcount < count:
                recorded &= self._is_recorded()
                skipped += conn.scalars(select(pairs.c.seq).where(in_step, ~self._is_recorded()))
            if self._has_other_ids:
                own = select(pairs.c.reference, pairs.c.ledger_id).where(recorded, pairs.c.reference.is_not(None))
                insert_new_from(conn, aliases, own)
            if self._has_leads:
                several = select(leads.c.alias, pairs.c.ledger_id).join_from(pairs, leads, leads.c.seq == pairs.c.seq)
                insert_new_from(conn, aliases, several.where(recorded, pairs.c.more.is_not(None)))
        return skipped

    def _is_recorded(self) -> ColumnElement[bool]:
        return exists().where(
            records.c.transaction_id == pairs.c.ledger_id,
            records.c.statement_id == statement_id(self._context, pairs),
            records.c.position == pairs.c.seq % LINES_OF_A_FILE,
        )


def rehearse_payments(shards: Shards, context: PassContext) -> None:
    """Store the findings of the pending orders that a `BulkPoster` would make paid, and change nothing else."""
    for shard in shards.each:
        if paying := _paying_places(shard.space):
            new = NewPayments(shard.space, context, has_leads=False)
            for first in paying[::PAYING_STEP_LINES]:
                new.rehearse_paying(first, first + PAYING_STEP_LINES - 1)


def _paying_places(space: Workspace) -> range:
    """Return the places in `fresh` whose lines pay a pending order. They are its last."""
    last_other = select(fresh.c.place).where(~fresh.c.pays).order_by(fresh.c.place.desc()).limit(1)
    before, last = (space.conn.scalar(query) or 0 for query in (last_other, select(func.max(fresh.c.place))))
    return range(before + 1, last + 1)

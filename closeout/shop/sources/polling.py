"""Polling every shard in turns: continually in the timers role (`Poller`), or once for a command (`catch_up`).

A turn has three passes, so that no row is missed and a poll's cost depends only on what has changed:

1. Changes: follow `updated_at`, looking back by the overlap for rows that commit late.
2. Open orders: read them again by their numbers.
3. Everything: this is the first read, and later finds the rows that changed without a new `updated_at`.
"""

import logging
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from datetime import datetime, timedelta
from functools import partial
from operator import call

from closeout.errors import Unavailable
from closeout.retries import Backoff
from closeout.shop.sources.acting import align_modes
from closeout.shop.sources.copies import stop_rechecking, to_recheck
from closeout.shop.sources.intake import BATCH, actor_of, take_again, take_records
from closeout.shop.sources.pipeline import in_background
from closeout.shop.sources.progress import (
    SourceProgress,
    claim,
    forget_other_shards,
    forget_unseen,
    progress_of,
    save_progress,
)
from closeout.shop.sources.reader import START, Place, RawRow, ShopReader, time_of
from closeout.shop.sources.shards import ConfiguredSource, FailureCause, Query, Shard, SourceFailure, configured_sources
from closeout.shop.sources.values import instant_of, written_like
from closeout.store import Actor, Store

logger = logging.getLogger(__name__)

# Each pass rests in proportion to its size, which bounds the load on the shop however large its tables are.
REST_PER_POLL_SECOND = 4
REST_PER_OPEN_ORDER = timedelta(milliseconds=2)
REST_PER_ROW = timedelta(milliseconds=50)
SHARD_BACKOFF = Backoff(longest=timedelta(seconds=40))  # short, since orders are waiting for the shard
_RECHECKS_PER_TURN = 10
_FIRST_READ_PAGES_PER_TURN = 3  # enough to fetch while writing, and well within a shard's lease
_SAMPLE = 100


def take_turn(store: Store, shard: Shard, *, now: bool = False, whole: bool = False) -> SourceProgress | None:
    """Run a bounded step of each pass that is due; `now` forces the first two. Return None if no turn was due."""
    with store.write(actor_of(shard)) as tx:
        progress = claim(tx, shard, even_if_not_due=now)
        began_at = tx.now
    if progress is None:
        return None
    if now:
        progress.poll_at = progress.recheck_at = began_at
    if whole:
        progress.whole_at, progress.whole_place = began_at, None
    failure = _run_passes(store, shard, progress, began_at)
    with store.write(actor_of(shard)) as tx:
        if failure:
            progress.failures += 1
            progress.failed_since = progress.failed_since or tx.now
            progress.cause, progress.cause_params = failure.code, failure.params
            progress.next_at = tx.now + SHARD_BACKOFF.delay(progress.failures)
        else:
            progress.failures, progress.failed_since, progress.cause, progress.cause_params = 0, None, None, None
            progress.answered_at = tx.now
            # A pass that is between two steps is still due. Otherwise all passes wait for the next poll.
            progress.next_at = tx.now if is_busy(progress) else progress.poll_at
        save_progress(tx, shard, progress)
    return progress


def is_busy(progress: SourceProgress) -> bool:
    return not progress.failures and (progress.whole_place is not None or progress.recheck_after is not None)


def _run_passes(store: Store, shard: Shard, progress: SourceProgress, now: datetime) -> SourceFailure | None:
    try:
        with ShopReader(shard) as reader:
            turn = _Turn(store, reader, shard, progress, now)
            if progress.poll_at <= now:
                turn.read_changes()
            if progress.recheck_at <= now and shard.has_orders:
                turn.recheck_open_orders()
            if progress.whole_at <= now:
                turn.read_whole()
    except SourceFailure as failure:
        if not progress.failures:
            logger.warning("A source cannot be read: %s", failure, extra={"source": shard.name})
        return failure
    except Unavailable:
        raise  # Closeout's own database, where no failure could be noted either
    except Exception:
        logger.exception("Reading a source failed", extra={"source": shard.name})
        return SourceFailure(FailureCause.INTERNAL)
    return None


class _Turn:
    def __init__(self, store: Store, reader: ShopReader, shard: Shard, progress: SourceProgress, now: datetime) -> None:
        self.store, self.reader, self.shard, self.progress, self.now = store, reader, shard, progress, now
        self.source = shard.shop.source
        self.absent_at = progress.absent_at

    def read_changes(self) -> None:
        progress = self.progress
        if progress.cursor is None:
            self._note_newest(self.reader.latest(self.shard, _SAMPLE))
            if progress.newest_at:  # whatever is older is left to a whole read
                progress.whole_at, progress.whole_place = self.now, None
        else:
            place: Place | None = Place(">=", written_like(progress.newest, progress.cursor, self.shard.shop.zone))
            while place:
                records, place = self.reader.page(self.shard, place)
                take_records(self.store, self.reader, self.shard, records, self.absent_at)
                self._note_newest(records)
        if progress.newest_at and progress.newest_seen_at:
            # Our own clock only says how much of the overlap has passed, so a wrong time zone hides no row.
            passed = min(self.now - progress.newest_seen_at, self.source.overlap + timedelta(seconds=1))
            progress.cursor = progress.newest_at - self.source.overlap + passed
        progress.polled_at = self.now
        took = self.store.now() - self.now
        progress.poll_at = self.now + max(self.source.poll, took * (1 + REST_PER_POLL_SECOND))

    def recheck_open_orders(self) -> None:
        progress = self.progress
        if progress.recheck_after is None:
            progress.recheck_rows = 0
        for _ in range(_RECHECKS_PER_TURN):
            with self.store.read() as tx:
                listed = to_recheck(tx, self.shard, progress.recheck_after or "", BATCH)
            take_again(self.store, self.reader, self.shard, listed)
            if lapsed := [order_no for order_no, until in listed.items() if until <= self.now]:
                with self.store.write(actor_of(self.shard)) as tx:
                    stop_rechecking(tx, lapsed)
            progress.recheck_rows += len(listed)
            if len(listed) < BATCH:
                progress.recheck_after = None
                progress.recheck_at = self.now + max(self.source.recheck, progress.recheck_rows * REST_PER_OPEN_ORDER)
                return
            progress.recheck_after = list(listed)[-1]

    def read_whole(self) -> None:
        progress = self.progress
        if progress.whole_place is None:
            progress.whole_began_at, progress.whole_rows = self.now, 0
        place: Place | None = Place(*progress.whole_place or START)
        is_first, size = self.absent_at is None, self.source.page_size
        left = size * (_FIRST_READ_PAGES_PER_TURN if is_first else 1) - size // 2  # a page may be a little short
        with in_background() if is_first else nullcontext(call) as run:
            while place and left > 0:
                records, place = self.reader.page(self.shard, place)
                take_records(self.store, self.reader, self.shard, records, self.absent_at, run)
                run(partial(self._note_page, len(records), place))
                left -= len(records)
        if place is None:
            with self.store.write(actor_of(self.shard)) as tx:
                forget_unseen(tx, self.shard, progress.whole_began_at or self.now)
                progress.whole_ended_at = tx.now
            rest = max(self.source.recheck, progress.whole_rows * REST_PER_ROW)
            progress.whole_at = progress.whole_ended_at + min(rest, self.source.full_read)

    def _note_page(self, rows: int, following: Place | None) -> None:
        self.progress.whole_place = list(following) if following else None
        self.progress.whole_rows += rows

    def _note_newest(self, records: Iterable[RawRow]) -> None:
        """Remember the newest row time. Ignore future times, or one odd row would push the cursor past all others."""
        progress, now = self.progress, self.store.now()
        times = {}
        for value in {time_of(record) for record in records}:
            with suppress(ValueError):
                if at := instant_of(value, self.shard.shop.zone):
                    times[at] = value
        newest_at = max((at for at in times if at <= now), default=None)
        if newest_at and (progress.newest_at is None or newest_at > progress.newest_at):
            progress.newest, progress.newest_at, progress.newest_seen_at = times[newest_at], newest_at, now
        elif times and progress.newest_at is None:
            progress.newest, progress.newest_at, progress.newest_seen_at = times[min(times)], now, now


class DatabasePools:
    """A pool of threads for each shop database, so that a dead one holds up no other.

    The threads are daemons: all their work can be repeated, and a frozen database must not delay an exit.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._busy: set[Shard] = set()
        self._queued: defaultdict[str, deque[tuple[Shard, Callable[[], object]]]] = defaultdict(deque)
        self._threads = Counter[str]()

    def start(self, shard: Shard, work: Callable[[], object]) -> None:
        """Queue work on a shard, unless earlier work on it is still queued or running."""
        with self._changed:
            if shard in self._busy:
                return
            self._busy.add(shard)
            self._queued[shard.url].append((shard, work))
            if self._threads[shard.url] < shard.shop.source.connections:
                self._threads[shard.url] += 1
                threading.Thread(target=self._run, args=(shard.url,), name="source", daemon=True).start()

    def wait(self, seconds: float | None = None) -> bool:
        """Wait for all work to end. Return False if some has not ended within `seconds`."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._busy, seconds)

    def drop_queued(self) -> None:
        with self._changed:
            for queue in self._queued.values():
                self._busy -= {shard for shard, _ in queue}
                queue.clear()
            self._changed.notify_all()

    def _run(self, url: str) -> None:
        while True:
            with self._changed:
                if not self._queued[url]:
                    self._threads[url] -= 1
                    return
                shard, work = self._queued[url].popleft()
            try:
                work()
            except Exception:
                logger.exception("Work on a source failed", extra={"source": shard.name})
            with self._changed:
                self._busy.discard(shard)
                self._changed.notify_all()


Failures = dict[Shard, SourceFailure]


class Poller:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._shops = configured_sources(store.settings)
        self._pools = DatabasePools()
        align_modes(store)
        with store.write(Actor.system("sources")) as tx:
            forget_other_shards(tx, self._shops)

    def step(self) -> None:
        """Start the turns that are due, without waiting for any to finish."""
        align_modes(self._store)
        for shop in self._shops:
            with self._store.read() as tx:
                known, now = progress_of(tx, shop), tx.now
            for shard in shop.shards:
                progress = known.get(shard)
                is_due = progress is None or progress.next_at <= now or progress.terms != shard.terms
                if is_due and not _waits_for_orders(shard, known):
                    self._pools.start(shard, partial(take_turn, self._store, shard))

    def close(self) -> None:
        self._pools.drop_queued()
        self._pools.wait(1)


def catch_up(
    store: Store,
    shops: Sequence[ConfiguredSource],
    *,
    whole: bool = False,
    seconds: float | None = None,
    on_rows: Callable[[int], object] = lambda rows: None,
) -> Failures:
    """Read these sources up to now. What is not done within `seconds` is resumed next time."""
    align_modes(store)
    shards = [shard for shop in shops for shard in shop.shards]
    give_up_at = None if seconds is None else time.monotonic() + seconds
    reached: dict[Shard, SourceProgress] = {}

    def seconds_left() -> float | None:
        return None if give_up_at is None else max(0, give_up_at - time.monotonic())

    def read(shard: Shard) -> None:
        progress = take_turn(store, shard, now=True, whole=whole)
        while progress:
            reached[shard] = progress
            on_rows(sum(one.whole_rows for one in list(reached.values())))
            progress = take_turn(store, shard, now=False) if is_busy(progress) and seconds_left() != 0 else None

    pools = DatabasePools()
    for query in Query:  # orders first, so that their payments find them
        for shard in shards:
            if shard.query == query and not _waits_for_orders(shard, reached):
                pools.start(shard, partial(read, shard))
        pools.wait(seconds_left())
    pools.drop_queued()
    outcomes = {
        shard: reached[shard].failure
        if shard in reached
        else SourceFailure(FailureCause.TIMED_OUT, query=shard.query.value)
        for shard in shards
    }
    return {shard: failure for shard, failure in outcomes.items() if failure}


def _waits_for_orders(shard: Shard, known: dict[Shard, SourceProgress]) -> bool:
    """Return whether a payments shard must wait for its orders' first read, or its money would have no order."""
    return not shard.has_orders and any(
        partner not in known or not (known[partner].whole_ended_at or known[partner].failures)
        for partner in shard.partners
    )

"""Reading an order again in the shop's database just before it times out. In any doubt, the order waits."""

import logging
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import partial

from sqlalchemy import ColumnElement, exists, select

from closeout.orders.model import Order
from closeout.retries import split_on_error
from closeout.services.audit import log as audit
from closeout.shop.sources.acting import acting_since
from closeout.shop.sources.conflicts import clashes
from closeout.shop.sources.intake import BATCH, actor_of, look_up
from closeout.shop.sources.mirror import lock_orders, mirror
from closeout.shop.sources.polling import SHARD_BACKOFF, DatabasePools
from closeout.shop.sources.reader import ShopReader
from closeout.shop.sources.rows import Rows
from closeout.shop.sources.shards import FailureCause, Shard, SourceFailure, configured_sources
from closeout.store import Store, Tx
from closeout.store.bulk import insert_rows
from closeout.store.sql import among, any_row
from closeout.store.tables.orders import Wait, orders
from closeout.store.tables.sources import rereads, source_rows
from closeout.store.writes import delete_and_read
from closeout.timeouts.closing import Outcome, continue_after

logger = logging.getLogger(__name__)

# Written as a range, so that only the index on `wait` can serve it.
ANY_TO_REREAD = any_row(orders.c.wait, orders.c.wait >= Wait.REREAD.value, orders.c.wait <= Wait.REREAD.value)
_WAITING = (
    select(orders.c.order_no, orders.c.fired_at)
    .join_from(orders, source_rows, source_rows.c.order_no == orders.c.order_no)
    .outerjoin(rereads, rereads.c.order_id == orders.c.id)
    .where(orders.c.wait == Wait.REREAD.value)
)


class SourceChecker:
    def __init__(self, store: Store, only: Collection[int] | None = None) -> None:
        self._store = store
        self._acting = {shop.name: shop for shop in configured_sources(store.settings) if shop.source.mode == "act"}
        self._waiting = _WAITING if only is None else _WAITING.where(among(orders.c.id, only))
        self._pools = DatabasePools()
        self._closed = False
        self._outcomes: list[Outcome] | None = None

    def step(self) -> None:
        """Start a reread on every shard that has orders waiting, without waiting for any to finish."""
        if not self._acting:
            return
        places = self._waiting.with_only_columns(source_rows.c.source, source_rows.c.shard).distinct()
        with self._store.read() as tx:
            found = tx.conn.execute(places.where(_is_due(tx))).all()
        for name, label in found:
            if name in self._acting and (shard := self._acting[name].order_shards.get(label)):
                self._pools.start(shard, partial(self._work_off, shard))

    def run(self, seconds: float) -> Outcome:
        """Make one pass, and return the outcome that it reached within `seconds`."""
        self._outcomes = []
        self.step()
        self._pools.wait(seconds)
        self.close()
        return Outcome.total(list(self._outcomes))

    def close(self) -> None:
        self._closed = True
        self._pools.drop_queued()
        self._pools.wait(1)

    def _work_off(self, shard: Shard) -> None:
        of_shard = self._waiting.where(source_rows.c.source == shard.shop.name, source_rows.c.shard == shard.label)
        while not self._closed:
            with self._store.read() as tx:
                rows = tx.conn.execute(of_shard.where(_is_due(tx)).order_by(orders.c.id).limit(BATCH))
                batch = dict(rows.all())
            if not batch:
                return
            outcome = _reread(self._store, shard, batch)
            if self._outcomes is not None:
                self._outcomes.append(outcome)
            if len(batch) < BATCH:
                return


def reread_now(store: Store, order_ids: Collection[int] | None = None, *, seconds: float) -> Outcome:
    """Reread every waiting order, or only these, in one bounded pass in this process."""
    return SourceChecker(store, order_ids).run(seconds)


def bring_rereads_forward(tx: Tx, order_ids: Collection[int]) -> None:
    tx.conn.execute(rereads.update().where(among(rereads.c.order_id, order_ids)).values(next_at=tx.now))


def _is_due(tx: Tx) -> ColumnElement[bool]:
    return rereads.c.next_at.is_(None) | (rereads.c.next_at <= tx.now)


def _reread(store: Store, shard: Shard, fired: Mapping[str, datetime | None]) -> Outcome:
    """Read a batch of orders from their shard and act on them. `fired` maps each number to when its timer fired."""

    def reread(numbers: Sequence[str]) -> Outcome:
        part = {number: fired[number] for number in numbers}
        try:
            with ShopReader(shard) as reader:
                rows = look_up(reader, shard, part)
            with store.write(actor_of(shard)) as tx:
                return _decide(tx, shard, rows, _still_waiting(tx, rows, part))
        except SourceFailure as failure:
            return put_off(part, failure)

    def give_up(number: str, error: Exception) -> Outcome:
        logger.error("Reading an order again failed", extra={"order_no": number}, exc_info=error)
        return put_off({number: fired[number]}, SourceFailure(FailureCause.INTERNAL))

    def put_off(part: Mapping[str, datetime | None], failure: SourceFailure) -> Outcome:
        with store.write(actor_of(shard)) as tx:
            return _put_off(tx, [(order, failure) for order in _still_waiting(tx, Rows(), part)])

    return Outcome.total(split_on_error(list(fired), reread, give_up))


def _still_waiting(tx: Tx, rows: Rows, fired: Mapping[str, datetime | None]) -> list[Order]:
    """Lock these orders and return those that still wait for this read. One that has fired again needs a newer read."""
    locked = lock_orders(tx, rows, *fired).values()
    return [order for order in locked if order.wait == Wait.REREAD and order.fired_at == fired.get(order.order_no)]


def _decide(tx: Tx, shard: Shard, rows: Rows, waiting: Sequence[Order]) -> Outcome:
    doubts = {problem.order_no: problem.failure() for problem in mirror(tx, shard, rows)}
    doubts |= {str(no): SourceFailure(FailureCause.TAKEN, value=other) for no, other in clashes(tx, waiting).items()}
    if acting_since(tx, shard.shop.name) is None:
        return Outcome()  # the source is leaving act mode, which ends these orders' wait
    # Mirroring has just ended the wait of any order that was paid, or whose row changed state.
    unmoved = set(tx.conn.scalars(_WAITING.where(among(orders.c.id, [order.id for order in waiting]))))
    unsure = [(order, doubts[no]) for order in waiting if (no := order.order_no) in doubts and no in unmoved]
    sure = {order.id for order in waiting} - {order.id for order, _ in unsure}
    still_waits = exists().where(orders.c.id == rereads.c.order_id, orders.c.wait == Wait.REREAD.value)
    tx.conn.execute(rereads.delete().where(among(rereads.c.order_id, sure) | ~still_waits))
    return continue_after(tx, sure, [Wait.REREAD]).add(_put_off(tx, unsure))


def _put_off(tx: Tx, unsure: Sequence[tuple[Order, SourceFailure]]) -> Outcome:
    ids = [order.id for order, _ in unsure]
    deleted = rereads.delete().where(among(rereads.c.order_id, ids))
    earlier = {row.order_id: row for row in delete_and_read(tx.conn, deleted)}
    rows, first_failures = [], []
    for order, failure in unsure:
        if (before := earlier.get(order.id)) is None:
            first_failures.append(
                audit.AuditEntry("source.reread_failed", order.order_no, failure.code, failure.params)
            )
        failures = before.failures + 1 if before else 1
        rows.append(
            {
                "order_id": order.id,
                "cause": failure.code,
                "cause_params": failure.params,
                "failures": failures,
                "failed_since": before.failed_since if before else tx.now,
                "next_at": tx.now + SHARD_BACKOFF.delay(failures),
            }
        )
    insert_rows(tx.conn, rereads, rows)
    audit.record_all(tx, first_failures)
    return Outcome(failed=ids)

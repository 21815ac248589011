"""Closeout's copy of each order's row in the shop: what it said when it was last read, and which shard has it."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import ColumnElement, select

from closeout.shop.sources.shards import Shard
from closeout.store import Tx
from closeout.store.bulk import insert_tuples
from closeout.store.sql import among, among_param
from closeout.store.tables.orders import orders
from closeout.store.tables.sources import source_rows

ALWAYS = datetime(9000, 1, 1, tzinfo=UTC)
# A late callback writes its payment with the gateway's time, which lies behind the cursor by then.
RECHECK_CLOSED = timedelta(days=1)


class Copy(NamedTuple):
    """A row of `source_rows`."""

    order_no: str
    source: str
    shard: str
    digest: int
    state: str
    deadline: datetime  # ALWAYS if the row has none
    late_ms: int | None
    differs_since: datetime | None
    recheck_until: datetime | None

    def is_from(self, shard: Shard) -> bool:
        return (self.source, self.shard) == (shard.shop.name, shard.label)


_LISTED = among_param(source_rows.c.order_no, "numbers")
_COPIES = select(source_rows).where(_LISTED)
_IN_STEP = (
    select(source_rows.c.order_no, source_rows.c.digest)
    .join_from(source_rows, orders, orders.c.order_no == source_rows.c.order_no)
    .where(_LISTED, source_rows.c.state == orders.c.state, source_rows.c.differs_since.is_(None))
)


def copies_of(tx: Tx, order_nos: Collection[str]) -> dict[str, Copy]:
    return {row.order_no: Copy(*row) for row in tx.conn.execute(_COPIES, {"numbers": order_nos})}


def digests_in_step(tx: Tx, shard: Shard, order_nos: Collection[str]) -> dict[str, int]:
    """Return the row digests of those of this shard's orders whose state agreed with their row when last read."""
    return dict(tx.conn.execute(_IN_STEP.where(_of(shard)), {"numbers": order_nos}).all())


def save_copies(tx: Tx, copies: Sequence[Copy]) -> None:
    """Replace the stored copies. Their orders must be locked."""
    tx.conn.execute(source_rows.delete().where(among(source_rows.c.order_no, [copy.order_no for copy in copies])))
    insert_tuples(tx.conn, source_rows, Copy._fields, copies)


def to_recheck(tx: Tx, shard: Shard, after: str, limit: int) -> dict[str, datetime]:
    """Return a sorted page of the order numbers to read again, each with the time at which rechecking it ends."""
    query = select(source_rows.c.order_no, source_rows.c.recheck_until)
    query = query.where(_of(shard), source_rows.c.recheck_until.is_not(None), source_rows.c.order_no > after)
    return dict(tx.conn.execute(query.order_by(source_rows.c.order_no).limit(limit)).all())


def stop_rechecking(tx: Tx, order_nos: Collection[str]) -> None:
    lapsed = among(source_rows.c.order_no, order_nos) & (source_rows.c.recheck_until <= tx.now)
    tx.conn.execute(source_rows.update().where(lapsed).values(recheck_until=None))


def _of(shard: Shard) -> ColumnElement[bool]:
    return (source_rows.c.source == shard.shop.name) & (source_rows.c.shard == shard.label)

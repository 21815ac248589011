"""Untracked orders: those that came from a source, and whose row Closeout cannot read any more.

Such an order keeps the state that it was last seen in, so it never counts as overdue. Nothing is stored about this, and
the order counts again as soon as its row or its source is back.
"""

from collections.abc import Iterable
from enum import StrEnum

from sqlalchemy import ColumnElement, case, exists, select

from closeout.orders.model import Order
from closeout.shop.sources.shards import FailureCause, Query, configured_sources
from closeout.store import Tx
from closeout.store.sql import among
from closeout.store.tables.orders import orders
from closeout.store.tables.sources import source_problems, source_rows


class Untracked(StrEnum):
    SOURCE_REMOVED = "source_removed"  # its source, or its shard, has left the settings
    ROW_GONE = "row_gone"


__ROW_IS_GONE = exists().where(
    source_problems.c.source == orders.c.source,
    source_problems.c.query == Query.ORDERS.value,
    source_problems.c.key == orders.c.order_no,
    source_problems.c.cause == FailureCause.GONE.value,
)


def is_untracked(tx: Tx) -> ColumnElement[bool]:
    """Return a condition on `orders`. It costs nothing more for an order that has no source."""
    return orders.c.source.is_not(None) & (__ROW_IS_GONE | _source_is_removed(tx))


def untracked_among(tx: Tx, listed: Iterable[Order]) -> dict[int, Untracked]:
    """Return why each of these orders is untracked, by id. The others are left out."""
    if not (ids := [order.id for order in listed if order.source]):
        return {}
    why = case((_source_is_removed(tx), Untracked.SOURCE_REMOVED.value), (__ROW_IS_GONE, Untracked.ROW_GONE.value))
    rows = tx.conn.execute(select(orders.c.id, why).where(among(orders.c.id, ids)))
    return {order_id: Untracked(cause) for order_id, cause in rows if cause}


def _source_is_removed(tx: Tx) -> ColumnElement[bool]:
    read = [f"{shop.name}/{label}" for shop in configured_sources(tx.settings) for label in shop.order_shards]
    place = source_rows.c.source + "/" + source_rows.c.shard
    return exists().where(source_rows.c.order_no == orders.c.order_no, ~among(place, read))

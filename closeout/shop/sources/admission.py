"""Making orders of a shop's new rows. One gets a timer only if it is safe to act on."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import select

from closeout.orders.attempts import by_order_number
from closeout.orders.creation import NewOrder, create_orders
from closeout.orders.pauses import pause, source_scope
from closeout.shop.sources.progress import keys_with_problems
from closeout.shop.sources.rows import OrderRow
from closeout.shop.sources.shards import ConfiguredSource, Query
from closeout.shop.sources.values import WIDEST_ZONE_GAP, repeated_span
from closeout.store import Tx
from closeout.store.tables.orders import CloseReason
from closeout.store.tables.sources import source_modes

SKEW_REASON = "source_skew"
# One row can be odd for a reason of its own, such as a draft that was completed later. A wrong zone shifts them all.
SKEWED_ROWS_TO_PAUSE = 3


def admit(tx: Tx, shop: ConfiguredSource, rows: Sequence[OrderRow], absent_at: datetime | None) -> None:
    """Create orders for new rows. `absent_at` is a time when the shop did not have them yet, if one is known."""
    if not rows:
        return
    acted_on = _to_act_on(tx, shop, rows, absent_at) if shop.source.mode == "act" else set()
    create_orders(tx, [_new_order(tx, shop, row, watched=row.order_no not in acted_on) for row in rows])


def pause_for_skew(tx: Tx, shop: ConfiguredSource, skew: timedelta) -> None:
    pause(tx, source_scope(shop.name), SKEW_REASON, hours=round(skew / timedelta(hours=1), 1), timezone=shop.zone.key)


def _to_act_on(tx: Tx, shop: ConfiguredSource, rows: Sequence[OrderRow], absent_at: datetime | None) -> set[str]:
    own = source_modes.c.source == shop.name
    # Locked, so that no timer is armed after the step that turns acting off has looked for them.
    mode = tx.conn.execute(select(source_modes).where(own, ~source_modes.c.ending).with_for_update()).first()
    if mode is None:
        return set()
    # A row that could not be read before did not appear just now.
    set_aside = keys_with_problems(tx, shop.name, Query.ORDERS, [row.order_no for row in rows])
    # Many shops keep whole seconds.
    acting_since, in_a_row = mode.acting_since.replace(microsecond=0), mode.skewed_rows
    chosen, last_skew = set(), None
    for row in rows:
        skew = _skew(tx, shop, row, None if row.order_no in set_aside else absent_at)
        if not skew:
            chosen |= {row.order_no} if row.created_at >= acting_since else set()
            in_a_row = 0
        elif abs(skew) <= WIDEST_ZONE_GAP:  # anything further off is history that the shop has imported
            in_a_row, last_skew = in_a_row + 1, skew
    if last_skew and in_a_row >= SKEWED_ROWS_TO_PAUSE:
        pause_for_skew(tx, shop, last_skew)
        in_a_row = 0
    tx.conn.execute(source_modes.update().where(own).values(skewed_rows=in_a_row))
    return chosen


def _skew(tx: Tx, shop: ConfiguredSource, row: OrderRow, absent_at: datetime | None) -> timedelta | None:
    """Return how far the row's creation time is from now, or None if it could be when the row appeared."""
    limit = shop.source.max_skew
    ahead = row.created_at > tx.now + limit + repeated_span(tx.now, shop.zone)
    behind = absent_at is not None and row.created_at < absent_at - limit
    return row.created_at - tx.now if ahead or behind else None


def _new_order(tx: Tx, shop: ConfiguredSource, row: OrderRow, *, watched: bool) -> NewOrder:
    accounts = () if watched else shop.source.accounts_with(row.account)
    unnamed = by_order_number(tx.settings, row.order_no, accounts, row.attempts) if accounts else ()
    return NewOrder(
        row.order_no,
        row.amount_minor,
        row.currency,
        deadline=row.deadline,
        policy=shop.source.policy,
        account=row.account,
        attempts=[*row.attempts, *unnamed],
        metadata=row.metadata,
        state=row.state,
        created_at=row.created_at,
        closed_at=row.closed_at or min(row.deadline or row.created_at, tx.now),
        close_reason=row.reason or CloseReason.UNPAID,
        source=shop.name,
        watched=watched,
        untimed=row.deadline is None,
        instalments=row.instalments,
        pay_on_delivery=row.pay_on_delivery,
    )

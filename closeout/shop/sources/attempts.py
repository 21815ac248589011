"""Giving a source's orders their payment attempts: those that the shop names, and one at each other account."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import select

from closeout.orders.actions import attach_attempts
from closeout.orders.attempts import NewAttempt, by_order_number
from closeout.orders.model import Order
from closeout.shop.sources.shards import ConfiguredSource
from closeout.store import Tx
from closeout.store.sql import among
from closeout.store.tables.orders import State, attempts

_STORED = select(attempts.c.order_id, *(attempts.c[name] for name in NewAttempt._fields))


def follow_attempts(tx: Tx, shop: ConfiguredSource, named: Sequence[tuple[Order, Sequence[NewAttempt]]]) -> None:
    """Add the attempts that these locked orders lack. None is ever removed, since the buyer may still pay it."""
    stored = defaultdict(list)
    if ids := [order.id for order, _ in named if order.has_attempts]:
        for order_id, *attempt in tx.conn.execute(_STORED.where(among(attempts.c.order_id, ids))):
            stored[order_id].append(NewAttempt(*attempt))
    missing = []
    for order, listed in named:
        new = [one for one in listed if one not in stored[order.id]]
        if order.state == State.PENDING and not order.watched:
            accounts = shop.source.accounts_with(order.account)
            new += by_order_number(tx.settings, order.order_no, accounts, [*stored[order.id], *listed])
        missing += [(order, new)] if new else []
    attach_attempts(tx, missing)

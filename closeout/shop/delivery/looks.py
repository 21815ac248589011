"""Reading an order's row around a delivery, and working out what the event still asks of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from closeout.errors import Conflict, Invalid
from closeout.orders.cases import IS_OPEN, CaseKind, find_cases
from closeout.orders.events import EventType
from closeout.orders.model import Order, get_order
from closeout.settings.actions import ActionName
from closeout.shop.delivery.queue import Delivery, is_queued
from closeout.shop.sources.conflicts import clashes
from closeout.shop.sources.copies import copies_of
from closeout.shop.sources.intake import actor_of, look_up
from closeout.shop.sources.mirror import lock_orders, mirror
from closeout.shop.sources.reader import ShopReader
from closeout.shop.sources.rows import OrderRow, Rows
from closeout.shop.sources.shards import ConfiguredSource, FailureCause, Shard, SourceFailure
from closeout.store import Store, Tx
from closeout.store.columns import as_refusal
from closeout.store.tables.cases import cases
from closeout.store.tables.orders import Late, State

_ACTIONS = {
    EventType.CLOSED: ActionName.CLOSE,
    EventType.PAID: ActionName.MARK_PAID,
    EventType.REOPEN_REQUESTED: ActionName.REOPEN,
    EventType.REOPENED: ActionName.MARK_PAID,
    EventType.COMPLETED: ActionName.COMPLETE,
}


def action_of(delivery: Delivery) -> ActionName | None:
    """Return the change that an event asks of its order's row, if it asks for one."""
    return _ACTIONS.get(delivery.document["type"])


class Look(NamedTuple):
    """An order, locked, and its row, which has just been read and mirrored."""

    tx: Tx
    order: Order
    row: OrderRow
    rows: Rows  # with the order's payments
    is_queued: bool  # False if the delivery has ended meanwhile, as when its close was withdrawn

    def calls_for(self, action: ActionName) -> bool:
        """Return whether the order, as it is now, still needs this change in the shop."""
        order = self.order
        if not self.is_queued:
            return False
        match action:
            case ActionName.CLOSE:  # releasing the stock only to ask for it again could lose it
                return order.state == State.CLOSED and order.late != Late.ASKED
            case ActionName.REOPEN:
                return order.late == Late.ASKED
            case ActionName.COMPLETE:
                return order.state == State.COMPLETED
        taken_back = cases.c.order_no == order.order_no, cases.c.kind == CaseKind.TAKEN_BACK.value, IS_OPEN
        has_lost_money = order.paid_minor < order.amount_minor and find_cases(self.tx, *taken_back)
        is_refunded = order.refunded_minor >= order.paid_minor > 0
        return order.state not in (State.PENDING, State.CLOSED) and not (has_lost_money or is_refunded)


def shard_of(store: Store, shop: ConfiguredSource, order_no: str) -> Shard:
    with store.read() as tx:
        copy = copies_of(tx, [order_no]).get(order_no)
    if copy is None or copy.shard not in shop.order_shards:  # the next whole read finds its new shard
        raise SourceFailure(FailureCause.GONE)
    return shop.order_shards[copy.shard]


@contextmanager
def look(store: Store, shop: ConfiguredSource, delivery: Delivery) -> Iterator[Look]:
    """Read a delivery's order from the shop, and mirror it in a transaction that lasts for the block.

    In any doubt about the row or its payments, raise SourceFailure.
    """
    order_no = delivery.document["data"]["order_no"]
    shard = shard_of(store, shop, order_no)
    with ShopReader(shard) as reader:
        rows = look_up(reader, shard, [order_no])
    with store.write(actor_of(shard)) as tx:
        lock_orders(tx, rows, order_no)
        try:
            problems = mirror(tx, shard, rows)
        except (Invalid, Conflict) as error:
            raise SourceFailure(FailureCause.REFUSED, value=as_refusal(error).code) from None
        order, row = get_order(tx, order_no), rows.orders.get(order_no)
        is_comparable = row and row.currency == order.currency
        doubts = [one.failure() for one in problems if one.cause != FailureCause.DISAGREES or not is_comparable]
        doubts += [SourceFailure(FailureCause.TAKEN, value=other) for other in clashes(tx, [order]).values()]
        if row and not doubts:
            yield Look(tx, order, row, rows, is_queued(tx, delivery))
            return
    raise doubts[0]

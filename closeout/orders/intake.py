"""The two calls that a shop makes for nearly every order: creating it, and reporting its payment.

Single calls that arrive together are committed in one transaction.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from closeout.errors import Conflict
from closeout.movements import Movement, Route
from closeout.orders.creation import NewOrder, create_orders
from closeout.orders.events import Document, order_document
from closeout.orders.ledger.entries import Entry
from closeout.orders.model import Order, orders_by_number
from closeout.orders.payments import Match, record_money
from closeout.orders.plain_payments import lock_plain_payments, record_plain_payments
from closeout.store import Store, Tx
from closeout.store.grouping import GroupedWrites


class Intake:
    def __init__(self, store: Store) -> None:
        # Each takes an actor and one item.
        self.create = GroupedWrites(store, _create).write
        self.report = GroupedWrites(store, _report).write


def _create(tx: Tx, batch: Sequence[NewOrder]) -> list[tuple[Document, bool]]:
    """Create the orders, and return each one's JSON form and whether this call created it."""
    created = dict.fromkeys(create_orders(tx, batch), True)
    stored = orders_by_number(tx, [new.order_no for new in batch])
    return [(order_document(stored[new.order_no], tx.now), created.pop(new.order_no, False)) for new in batch]


def _report(tx: Tx, movements: Sequence[Movement]) -> list[Document | None]:
    """Record the movements, and return the JSON form of each one's order, or None where the order is unknown."""
    numbers = [order_no for order_no, _ in report_all(tx, movements)]
    stored = orders_by_number(tx, set(filter(None, numbers)))
    return [order_document(stored[number], tx.now) if number else None for number in numbers]


class Reported(NamedTuple):
    order_no: str | None  # None if the order is not known yet
    is_new: bool  # no route had reported this money before


def report_all(tx: Tx, movements: Sequence[Movement]) -> list[Reported]:
    """Record money that the shop reports. Refuse an id reused with another amount, giving its `position`."""
    plain = lock_plain_payments(tx, movements)
    record_plain_payments(tx, plain, Route.API)
    reported = {one.position: Reported(one.order_no, True) for one in plain}
    if others := {position: one for position, one in enumerate(movements) if position not in reported}:
        reported |= _report_others(tx, others)
    return [reported[position] for position in range(len(movements))]


def _report_others(tx: Tx, movements: Mapping[int, Movement]) -> dict[int, Reported]:
    recorded = record_money(tx, list(movements.values()), Route.API)
    reported = {}
    for (position, movement), (match, entry) in zip(movements.items(), recorded.matches, strict=True):
        order = recorded.orders.get(entry.order_no or "") if entry else None
        if entry and match == Match.DIFFERS and not _may_be_a_first_share(movement, entry, order):
            raise Conflict(
                "id_reused",
                "%(id)r was reported before with another amount or currency.",
                id=movement.ids[0],
                position=position,
            )
        # A person may have given the money to another order than the one that the shop names.
        named = recorded.orders.get(movement.order_no or "") or order
        reported[position] = Reported(named.order_no if named else None, match == Match.NEW)
    return reported


def _may_be_a_first_share(movement: Movement, entry: Entry, order: Order | None) -> bool:
    """Return whether a report with a smaller amount may be this order's share of a combined payment.

    Such a payment may be recorded under its first order's number before the shop reports each order's share.
    """
    if order is None or (order.amount_minor, order.currency) != (movement.amount_minor, movement.currency):
        return False
    others = [one for one in entry.records if one.amount_minor != movement.amount_minor]
    return bool(others) and all(not one.is_share and one.amount_minor > movement.amount_minor for one in others)

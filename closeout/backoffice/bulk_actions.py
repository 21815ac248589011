"""Applying one action to a list of orders."""

from collections.abc import Callable, Sequence

from closeout.errors import Conflict, NotFound, Refusal
from closeout.orders.model import Order, order_to_change, orders_by_number
from closeout.store import Actor, Store, Tx

_PER_TRANSACTION = 25

# An action must refuse before it writes anything, since it shares its transaction with other orders.
Action = Callable[[Tx, Order], object]


def do_to_each(store: Store, actor: Actor, order_nos: Sequence[str], action: Action) -> dict[str, Refusal]:
    """Apply an action to each order, a few to a transaction. Return the refusals by order number."""
    refused: dict[str, Refusal] = {}
    for start in range(0, len(order_nos), _PER_TRANSACTION):
        batch = order_nos[start : start + _PER_TRANSACTION]
        with store.write(actor) as tx:
            orders_by_number(tx, batch, lock=True)  # all at once, so that the locks are taken in the usual order
            for order_no in batch:
                try:
                    action(tx, order_to_change(tx, order_no))
                except (Conflict, NotFound) as refusal:
                    refused[order_no] = refusal
    return refused

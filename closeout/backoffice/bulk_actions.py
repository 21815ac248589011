"""Applying one action to a list of orders, such as extending the deadlines of a pasted list."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime

from closeout.errors import Conflict, Invalid, NotFound, Refusal
from closeout.orders import actions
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


MAX_PASTED = 1000


def pasted_order_nos(tx: Tx, pasted: str) -> list[str]:
    """Parse pasted order numbers, one to a line. A line that is not a known number is split at commas and spaces."""
    cells = _bounded([cell.strip() for cell in re.split(r"[\r\n\t]", pasted)])
    known = orders_by_number(tx, cells)
    return _bounded([one for cell in cells for one in ([cell] if cell in known else re.split(r"[\s,;，；、]", cell))])


def postpone(tx: Tx, order: Order, deadline: datetime, note: str) -> None:
    """Extend a deadline, but never shorten it: "in an hour" must not cut the month that a paid order has to ship."""
    if (present := order.deadline or order.collect_by) and present > deadline:
        raise Conflict(
            "deadline_is_later",
            "The deadline of order %(order_no)s is later than that already.",
            order_no=order.order_no,
        )
    actions.extend(tx, order, deadline, note)


def _bounded(given: list[str]) -> list[str]:
    order_nos = list(dict.fromkeys(filter(None, given)))
    if not 0 < len(order_nos) <= MAX_PASTED or not all(map(str.isprintable, order_nos)):
        raise Invalid(
            "invalid_list", "Give 1 to %(limit)s order numbers, one on each line.", field="orders", limit=MAX_PASTED
        )
    return order_nos

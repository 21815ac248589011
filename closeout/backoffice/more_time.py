"""Extending, holding and releasing for a person: one order, or a pasted list.

The API lets a program repeat these calls, however late. A person is refused instead where nothing would change, so
that no page reports a change that was not made.
"""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from closeout.backoffice.bulk_actions import Action, do_to_each
from closeout.clock import to_ms
from closeout.errors import Conflict, Invalid, Refusal
from closeout.orders import actions
from closeout.orders.model import Order, orders_by_number
from closeout.services.tasks import Task, get_task, keep_result
from closeout.store import Actor, Store, Tx
from closeout.store.columns import dump_refusal, load_refusal
from closeout.store.tables.orders import Wait

MAX_PASTED = 1000
_TASK = "change_list"


def extend(tx: Tx, order: Order, deadline: datetime, note: str) -> None:
    """Extend a deadline, but never shorten it: "in an hour" must not cut the month that a paid order has to ship."""
    if order.wait == Wait.FORCING:
        raise Conflict(
            "wrong_state",
            "Order %(order_no)s is being forced closed. Put it on hold first, to call that off.",
            order_no=order.order_no,
        )
    if (present := order.deadline or order.collect_by) and to_ms(present) >= to_ms(deadline):
        raise Conflict(
            "deadline_is_later",
            "The deadline of order %(order_no)s is that late already, or later.",
            order_no=order.order_no,
        )
    actions.extend(tx, order, deadline, note)


def hold(tx: Tx, order: Order, note: str, review_at: datetime | None = None) -> None:
    if review_at and review_at <= tx.now:
        raise Invalid("review_in_past", "The date of the review must be in the future.", field="review_at")
    if order.wait == Wait.HELD and review_at in (None, order.review_at):
        raise Conflict("already_held", "Order %(order_no)s is on hold already.", order_no=order.order_no)
    actions.hold(tx, order, note, review_at)


def release(tx: Tx, order: Order, note: str) -> None:
    if order.wait != Wait.HELD:
        raise Conflict("not_held", "Order %(order_no)s is not on hold.", order_no=order.order_no)
    actions.release(tx, order, note)


def pasted_order_nos(tx: Tx, pasted: str) -> list[str]:
    """Parse pasted order numbers, one to a line. A line that is not a known number is split at commas and spaces."""
    cells = _bounded([cell.strip() for cell in re.split(r"[\r\n\t]", pasted)])
    known = orders_by_number(tx, cells)
    return _bounded([one for cell in cells for one in ([cell] if cell in known else re.split(r"[\s,;，；、]", cell))])


def _bounded(given: list[str]) -> list[str]:
    order_nos = list(dict.fromkeys(filter(None, given)))
    if not 0 < len(order_nos) <= MAX_PASTED or not all(map(str.isprintable, order_nos)):
        raise Invalid(
            "invalid_list", "Give 1 to %(limit)s order numbers, one on each line.", field="orders", limit=MAX_PASTED
        )
    return order_nos


class ListResult(NamedTuple):
    task: Task  # its parameter `do` names the action
    changed: list[str]
    refused: dict[str, Refusal]  # by order number


def change_list(store: Store, actor: Actor, order_nos: Sequence[str], do: str, action: Action) -> int:
    """Apply the action that `do` names to each order, and return the id under which the result is kept."""
    refused = do_to_each(store, actor, order_nos, action)
    result = {
        "changed": [order_no for order_no in order_nos if order_no not in refused],
        "refused": {order_no: dump_refusal(refusal) for order_no, refusal in refused.items()},
    }
    with store.write(actor) as tx:
        return keep_result(tx, _TASK, result, do=do)


def list_result(tx: Tx, task_id: int) -> ListResult:
    task = get_task(tx, task_id, _TASK)
    refused = {order_no: load_refusal(stored) for order_no, stored in task.result["refused"].items()}
    return ListResult(task, task.result["changed"], refused)

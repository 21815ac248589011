"""Changes that Closeout has made or asked for, and that the order's row in the shop has yet to show.

The row is the proof. A close is withdrawn if the row moves on first, a request to reopen is granted once the row is
open, and what is left to a person has a case until the row shows it.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta

from sqlalchemy import select

from closeout.orders import transition
from closeout.orders.actions import needs_new_deadline, shop_agreed_to_reopen, undo_close
from closeout.orders.cases import (
    IN_SHOP,
    IS_OPEN,
    CaseKind,
    NewCase,
    end_cases,
    find_cases,
    open_cases,
    revise_case,
)
from closeout.orders.model import Order, orders_by_number
from closeout.services.audit.log import AuditEntry
from closeout.settings.actions import ActionName
from closeout.shop.sources.copies import ALWAYS, Copy
from closeout.shop.sources.rows import OrderRow, Rows
from closeout.store import Tx
from closeout.store.sql import among
from closeout.store.tables.cases import cases
from closeout.store.tables.orders import CloseReason, Late, State, deliveries

FORWARD = (State.PENDING, State.PAID, State.SHIPPED, State.COMPLETED)

_SHOWN_BY: Mapping[str, Collection[State]] = {
    ActionName.CLOSE: (State.CLOSED,),
    ActionName.MARK_PAID: FORWARD[1:],
    ActionName.REOPEN: FORWARD,
    ActionName.COMPLETE: (State.COMPLETED,),
}


def shows(row: OrderRow, action: str) -> bool:
    """Return whether a row is as this action would leave it."""
    return row.state in _SHOWN_BY[action]


def is_ahead(row: OrderRow, state: str | None) -> bool:
    """Return whether a row that is not closed has got further than `state`."""
    return row.state in FORWARD[FORWARD.index(State(state or State.PENDING)) + 1 :]


def with_deliveries(tx: Tx, of: Collection[Order]) -> set[int]:
    """Return the ids of those of these orders that have an event on its way to the shop."""
    query = select(deliveries.c.order_id).where(among(deliveries.c.order_id, [order.id for order in of]))
    return set(tx.conn.scalars(query)) if of else set()


def withdraw_overtaken_closes(
    tx: Tx, locked: Collection[Order], rows: Rows, copies: Mapping[str, Copy]
) -> dict[str, Order]:
    """Undo each timeout whose row was paid, shipped or given more time before it showed the close.

    The shop has released nothing, so the order simply goes on. Returns those orders as they are now, by number.
    """
    overtaken = [order for order in locked if _is_overtaken(tx, order, rows, copies[order.order_no])]
    for order in overtaken:
        assert order.ended_deadline
        undo_close(
            tx, order, transition.on_timer(transition.ms(order.ended_deadline)), AuditEntry("order.close_withdrawn")
        )
    return _as_they_are_now(tx, overtaken)


def _as_they_are_now(tx: Tx, changed: Sequence[Order]) -> dict[str, Order]:
    return orders_by_number(tx, [order.order_no for order in changed]) if changed else {}


def _is_overtaken(tx: Tx, order: Order, rows: Rows, copy: Copy) -> bool:
    row = rows.orders[order.order_no]
    timed_out = order.close_reason in (CloseReason.UNPAID, CloseReason.UNSHIPPED) and order.ended_deadline
    if not timed_out or order.watched or State.CLOSED in (row.state, copy.state):
        return False
    if order.refunded_minor >= order.paid_minor > 0:  # somebody has acted on the close
        return False
    if row.state != copy.state and is_ahead(row, order.ended_state):
        return True
    deadline = row.deadline or ALWAYS
    has_more_time = deadline != copy.deadline and deadline + timedelta(milliseconds=order.grace_ms) > tx.now
    # The ledger must agree, or the order would only be closed again.
    is_paid = rows.pays(order) and not needs_new_deadline(tx, order)
    return order.close_reason == CloseReason.UNPAID and (has_more_time or is_paid)


def grant_reopenings(tx: Tx, pairs: Sequence[tuple[Order, OrderRow]]) -> dict[str, Order]:
    """Reopen the locked orders whose request to reopen has been sent and shows in their rows. Return them."""
    shown = [order for order, row in pairs if order.late == Late.ASKED and shows(row, ActionName.REOPEN)]
    # The row may be open only because the close has yet to reach it.
    unsent = with_deliveries(tx, shown)
    for order in shown:
        if order.id not in unsent and not order.watched:
            shop_agreed_to_reopen(tx, order, AuditEntry("order.reopened", reason="shop_agreed"))
    return _as_they_are_now(tx, shown)


def leave_to_person(tx: Tx, order: Order, row: OrderRow, action: ActionName) -> None:
    """Open a case that says what to do in the shop. An order that is paid but closed has one, which says it instead."""
    owed = cases.c.order_no == order.order_no, cases.c.kind == CaseKind.PAID_BUT_CLOSED.value, IS_OPEN
    if action == ActionName.REOPEN and (found := find_cases(tx, *owed)):
        revise_case(tx, found[0], found[0].amount_minor, {"cause": IN_SHOP})
        return
    subject, params = f"{action}:{order.order_no}", _params(order, row, action.value)
    open_cases(tx, [NewCase(CaseKind.SHOP_ACTION, subject, order.order_no, order.amount_minor, order.currency, params)])


def _params(order: Order, row: OrderRow, action: str) -> dict[str, object]:
    cause = "reopen_and_mark_paid" if action == ActionName.MARK_PAID and row.state == State.CLOSED else action
    return {"cause": cause, "action": action, "source": order.source, "states": [order.state, row.state.value]}


def follow_persons_work(tx: Tx, pairs: Sequence[tuple[Order, OrderRow]]) -> set[int]:
    """End the cases whose work the rows show. Return the ids of the orders whose disagreement a case explains."""
    known = {order.order_no: (order, row) for order, row in pairs}
    of_kind = among(cases.c.order_no, known), cases.c.kind == CaseKind.SHOP_ACTION.value
    done, explained = [], set()
    for case in find_cases(tx, *of_kind) if known else ():
        order, row = known[case.order_no or ""]
        params = _params(order, row, case.params["action"])
        if case.resolved_at:
            explained |= {order.id} if case.covers is not None and params == case.params else set()
        elif shows(row, case.params["action"]):
            done.append(case.id)
        else:
            explained.add(order.id)
            if params != case.params:
                revise_case(tx, case, case.amount_minor, params)
    end_cases(tx, done)
    return explained

"""Following what a source's row says of how its order is paid: with a deposit and a balance, or on delivery."""

from closeout.clock import to_ms
from closeout.orders import transition
from closeout.orders.alarms import follow_change
from closeout.orders.attempts import unqueue_attempts
from closeout.orders.instalments import as_stored, forfeit_of
from closeout.orders.model import Order
from closeout.services.audit.log import AuditEntry
from closeout.settings.policies import Policy
from closeout.shop.sources.rows import OrderRow
from closeout.store import Tx
from closeout.store.tables.orders import State


def follow_payment_terms(tx: Tx, order: Order, row: OrderRow, why: AuditEntry) -> None:
    """Update the terms of a locked, pending order. Once its deposit is paid, only the balance's deadline can change."""
    if order.state != State.PENDING:
        return
    values: dict[str, object] = {}
    if _pays_on_delivery(order, row) != order.pay_on_delivery:
        values["pay_on_delivery"] = row.pay_on_delivery
    if not order.covered_minor and (stored := as_stored(row.instalments)) != order.instalments:
        policy = tx.settings.policies.get(order.policy) or Policy()
        values |= {"instalments": stored, "forfeit_minor": forfeit_of(row.instalments, policy)}
    elif order.covered_minor and order.instalments and row.instalments:
        (deposit, (balance_minor, was_ms)), deadline = order.instalments, row.instalments[-1].deadline
        if to_ms(deadline) != was_ms:
            values["instalments"] = [deposit, [balance_minor, to_ms(deadline)]]
            values |= transition.on_timer_unless_held(transition.ms(deadline))
            unqueue_attempts(tx, [order.id] if order.has_attempts else [])
    if values:
        transition.change(tx, [order.id], order.state, values, why)
        if order.alarm_terms:  # the terms decide whether its buyer is reminded
            follow_change(tx, [order.id], order.state, undoes=False)


def leaves_unpaid(order: Order, row: OrderRow) -> bool:
    """Return whether the row's step to shipped or completed says nothing about its money."""
    is_on_delivery = order.state == State.PENDING and _pays_on_delivery(order, row)
    return row.state in (State.SHIPPED, State.COMPLETED) and (is_on_delivery or order.awaits_collection)


def as_unpaid(before: str, after: State) -> transition.Values:
    """Return the values of an order that takes such a step."""
    shipped = transition.as_shipped_unpaid() if before == State.PENDING else {}
    return {**shipped, **(transition.as_completed() if after == State.COMPLETED else {})}


def _pays_on_delivery(order: Order, row: OrderRow) -> bool:
    return order.pay_on_delivery if row.pay_on_delivery is None else row.pay_on_delivery

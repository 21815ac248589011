"""Keeping an order that is paid in instalments in line with its money: its deadline, and the deposit that is kept."""

from collections.abc import Collection

from closeout.orders.attempts import unqueue_attempts
from closeout.orders.events import EventType
from closeout.orders.instalments import covered_by, deadline_after, deposit_to_keep, due_total_minor, running_totals
from closeout.orders.ledger.entries import Balance
from closeout.orders.model import Order, orders_by_id
from closeout.orders.transition import change, ms, on_timer_unless_held
from closeout.services.audit import log as audit
from closeout.store import Tx
from closeout.store.tables.orders import State, Wait


def follow_instalments(tx: Tx, order: Order, balance: Balance) -> bool:
    """Move a locked order on to its next instalment, or revise the deposit that is kept. Return whether it changed."""
    if order.state == State.PENDING:
        return _move_on(tx, order, covered_by(order, balance))
    if order.state != State.CLOSED or (kept_minor := deposit_to_keep(order, balance)) == order.kept_minor:
        return False
    detail = {"amount_minor": kept_minor, "was": order.kept_minor, "currency": order.currency}
    why = audit.AuditEntry("order.deposit_kept", reason="revised", detail=detail)
    return bool(change(tx, [order.id], order.state, {"kept_minor": kept_minor}, why))


def _move_on(tx: Tx, order: Order, covered_minor: int) -> bool:
    # It never moves back, since the shop has been told. An order that is paid in full skips its instalments.
    is_news = covered_minor > order.covered_minor and order.wait != Wait.FORCING
    if not is_news or (deadline := deadline_after(order, covered_minor)) is None:
        return False
    detail = {"amount_minor": covered_minor - order.covered_minor, "currency": order.currency}
    values = {"covered_minor": covered_minor, **on_timer_unless_held(ms(deadline))}
    why = audit.AuditEntry("order.instalment_paid", detail=detail)
    change(tx, [order.id], order.state, values, why, event=None if order.watched else EventType.INSTALMENT_PAID)
    unqueue_attempts(tx, [order.id] if order.has_attempts else [])
    return True


def note_kept_deposits(tx: Tx, closed_ids: Collection[int]) -> None:
    """Write an audit row for each of these orders that has just closed with its deposit kept."""
    kept = (order for order in orders_by_id(tx, closed_ids) if order.kept_minor)
    details = {order.order_no: {"amount_minor": order.kept_minor, "currency": order.currency} for order in kept}
    audit.record_all(tx, [audit.AuditEntry("order.deposit_kept", no, detail=one) for no, one in details.items()])


def with_due_instalment_changed(order: Order, by_minor: int) -> dict[str, object]:
    """Return the column values that change the instalment which is due, and the order's amount with it."""
    place = running_totals(order.instalments, order.amount_minor).index(due_total_minor(order))
    stored = [[minor + by_minor * (n == place), at_ms] for n, (minor, at_ms) in enumerate(order.instalments or ())]
    forfeit_minor = stored[0][0] if order.forfeit_minor else 0
    return {"amount_minor": order.amount_minor + by_minor, "instalments": stored, "forfeit_minor": forfeit_minor}

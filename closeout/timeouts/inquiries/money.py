"""Recording the money that a gateway reports, in an answer or in a notification."""

from collections.abc import Sequence
from dataclasses import replace

from closeout.movements import Kind, Movement, Route
from closeout.orders.attempts import Sharer
from closeout.orders.deposits import with_due_instalment_changed
from closeout.orders.evaluation import evaluate_orders
from closeout.orders.failed_payments import without_unmatched_failures
from closeout.orders.instalments import due_total_minor
from closeout.orders.model import Order, orders_by_number
from closeout.orders.payments import record_money
from closeout.orders.transition import change
from closeout.services.audit.log import AuditEntry
from closeout.store import Actor, Tx
from closeout.store.tables.orders import CloseReason, State

GATEWAY = Actor.system("gateway")


def record_gateway_money(
    tx: Tx,
    account: str,
    reference: str | None,
    sharers: Sequence[Sharer],
    movements: Sequence[Movement],
    discount_minor: int,
    route: Route,
    extras_minor: int = 0,
) -> None:
    """Record a gateway's money. The attempt's orders, if known, take precedence over the gateway's order number."""
    moved = [replace(one, account=account) for one in movements]
    if reference:
        moved = [_for_its_orders(one, reference, sharers, route) for one in moved]
    moved = without_unmatched_failures(tx, moved)
    # When several orders share a payment, its discount or tax cannot be assigned to one of them.
    if not (discount_minor or extras_minor) or len(sharers) > 1:
        record_money(tx, moved, route)
        return
    numbers = {*record_money(tx, moved, route, evaluate=False).orders, *(one.order_no for one in sharers)}
    known = orders_by_number(tx, numbers, lock=True).values()
    for order in known:
        # The buyer owed another amount, which the statement will list, so amend the order's price and not the payment.
        if by_minor := _price_change(order, moved, discount_minor, extras_minor):
            amount_minor = order.amount_minor + by_minor
            detail = {"was": order.amount_minor, "amount_minor": amount_minor, "currency": order.currency}
            why = AuditEntry(
                "order.amended", reason="gateway_discount" if by_minor < 0 else "gateway_extras", detail=detail
            )
            is_instalment = order.instalments and by_minor == order.paid_minor - due_total_minor(order)
            values = with_due_instalment_changed(order, by_minor) if is_instalment else {"amount_minor": amount_minor}
            change(tx, [order.id], order.state, values, why)
    evaluate_orders(tx, [order.id for order in known])


def _for_its_orders(movement: Movement, reference: str, sharers: Sequence[Sharer], route: Route) -> Movement:
    """Assign a movement to the attempt's only order. With several, name none, so that the reference finds them."""
    with_reference = replace(movement, related_ids=tuple(dict.fromkeys((*movement.related_ids, reference))))
    if len(sharers) == 1:
        # The rest may be for orders of the same cart that have not arrived yet.
        has_rest = movement.kind == Kind.PAYMENT and movement.amount_minor > sharers[0].amount_minor
        return replace(with_reference if has_rest else movement, order_no=sharers[0].order_no)
    # Only a single refund's own notification can tell which of the orders it is for.
    is_one_refund = route == Route.NOTIFICATION and movement.kind != Kind.PAYMENT and not movement.running_total
    names_one = movement.order_no != reference and any(one.order_no == movement.order_no for one in sharers)
    return movement if is_one_refund and names_one else replace(with_reference, order_no=None)


def _price_change(order: Order, moved: Sequence[Movement], discount_minor: int, extras_minor: int) -> int:
    """Return by how much the gateway's discount, or its shipping and tax, changed what the buyer owed."""
    if _pays_an_instalment(order, moved):
        by_minor = order.paid_minor - due_total_minor(order)
        if -discount_minor <= by_minor <= extras_minor:
            return by_minor
    if order.covered_minor:  # the discount or tax of an earlier instalment says nothing about the rest
        return 0
    is_discounted = _discount_explains_shortfall(order, moved, discount_minor)
    is_explained = is_discounted or _extras_explain_surplus(order, moved, extras_minor)
    return order.paid_minor - order.amount_minor if is_explained else 0


def _pays_an_instalment(order: Order, moved: Sequence[Movement]) -> bool:
    """Return whether these payments are all that has been paid toward the instalment which is due."""
    is_own = 0 < _paid_minor(order, moved) == order.paid_minor - order.covered_minor
    return bool(order.instalments) and not order.watched and is_own


def _paid_minor(order: Order, moved: Sequence[Movement]) -> int:
    return sum(one.amount_minor for one in moved if (one.kind, one.currency) == (Kind.PAYMENT, order.currency))


def _discount_explains_shortfall(order: Order, moved: Sequence[Movement], discount_minor: int) -> bool:
    """Return whether the discount covers an unpaid order's shortfall. It must be in the order's own currency."""
    unpaid = order.state == State.PENDING or order.awaits_collection or order.close_reason == CloseReason.UNPAID
    comparable = all(one.currency == order.currency for one in moved)
    return unpaid and comparable and not order.watched and 0 < order.amount_minor - order.paid_minor <= discount_minor


def _extras_explain_surplus(order: Order, moved: Sequence[Movement], extras_minor: int) -> bool:
    """Return whether shipping and tax cover the surplus. This must be all the order's money, not a second payment."""
    paid_minor = _paid_minor(order, moved)
    return not order.watched and paid_minor == order.paid_minor and 0 < paid_minor - order.amount_minor <= extras_minor

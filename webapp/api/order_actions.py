"""The API routes that act on an order: ship, confirm, cancel, hold, release, extend, amend, add attempts and retry."""

from collections.abc import Callable

from apiflask import APIBlueprint
from flask import Response

from closeout.errors import Invalid
from closeout.orders import actions
from closeout.orders.attempts import NewAttempt
from closeout.orders.model import Order, order_to_change
from closeout.store import Tx
from closeout.timeouts.failures import retry
from closeout.timeouts.inquiries.shipping import ship_order
from webapp.api import answers
from webapp.api.auth import caller
from webapp.api.requests import ActionIn, AmendIn, AttemptsIn, ExtendIn, HoldIn
from webapp.services import store

bp = APIBlueprint("actions", __name__, url_prefix="/orders/<order_no:order_no>", tag="Actions")


def _act(order_no: str, body: ActionIn, action: Callable[[Tx, Order, str | None], None]) -> Response:
    with store().write(caller()) as tx:
        action(tx, order_to_change(tx, order_no, body.version), body.reason)
        return answers.order_answer(tx, order_no)


@bp.post("/ship")
@bp.input(ActionIn, arg_name="body")
@bp.output(answers.Order)
def ship(order_no: str, body: ActionIn) -> Response:
    """Mark an order as shipped

    It must be paid, be paid on delivery, or have a Stripe payment that is authorised. For the last, Stripe is asked.
    """
    ship_order(store(), caller(), order_no, body.version, body.reason)
    with store().read() as tx:
        return answers.order_answer(tx, order_no)


@bp.post("/confirm")
@bp.input(ActionIn, arg_name="body")
@bp.output(answers.Order)
def confirm(order_no: str, body: ActionIn) -> Response:
    """Confirm receipt of a shipped order"""
    return _act(order_no, body, actions.confirm)


@bp.post("/cancel")
@bp.input(ActionIn, arg_name="body")
@bp.output(answers.Order)
def cancel(order_no: str, body: ActionIn) -> Response:
    """Cancel an order that has not shipped, or has shipped and is unpaid

    Its live attempts are shut at their gateways afterwards. Money that it holds becomes a `refund_due` case.
    """
    return _act(order_no, body, actions.cancel)


@bp.post("/hold")
@bp.input(HoldIn, arg_name="body")
@bp.output(answers.Order)
def hold(order_no: str, body: HoldIn) -> Response:
    """Keep an order from timing out

    A hold does not move the deadline. It ends when it is released, or when the order is paid.
    """
    return _act(order_no, body, lambda tx, order, note: actions.hold(tx, order, note, body.review_at))


@bp.post("/release")
@bp.input(ActionIn, arg_name="body")
@bp.output(answers.Order)
def release(order_no: str, body: ActionIn) -> Response:
    """End a hold"""
    return _act(order_no, body, actions.release)


@bp.post("/extend")
@bp.input(ExtendIn, arg_name="body")
@bp.output(answers.Order)
def extend(order_no: str, body: ExtendIn) -> Response:
    """Move the deadline of the present stage"""
    return _act(order_no, body, lambda tx, order, note: actions.extend(tx, order, body.end(tx.now), note))


@bp.post("/amend")
@bp.input(AmendIn, arg_name="body")
@bp.output(answers.Order)
def amend(order_no: str, body: AmendIn) -> Response:
    """Change the amount of a pending order"""
    return _act(order_no, body, lambda tx, order, note: actions.amend(tx, order, body.amount_minor, note))


@bp.post("/attempts")
@bp.input(AttemptsIn, arg_name="body")
@bp.output(answers.Order)
def add_attempts(order_no: str, body: AttemptsIn) -> Response:
    """Add payment attempts

    Every attempt is asked about, and shut, before the order is closed. One that several orders share is shut
    only when none of them has time left.
    """
    given = [attempt.as_new() for attempt in body.attempts or ()]
    if body.account and body.reference:
        given.append(NewAttempt(body.account, body.reference, body.payable_until))
    elif body.account or body.reference or body.payable_until:
        missing = "reference" if body.account else "account"
        raise Invalid("invalid_request", "%(field)s: an attempt needs both account and reference.", field=missing)
    with store().write(caller()) as tx:
        actions.add_attempts(tx, order_no, given, body.version)
        return answers.order_answer(tx, order_no)


@bp.post("/retry")
@bp.input(ActionIn, arg_name="body")
@bp.output(answers.Order)
def retry_now(order_no: str, body: ActionIn) -> Response:
    """Retry a failed close at once

    A gateway step decides afresh. A delivery sends the same event again.
    """
    with store().write(caller()) as tx:
        order = order_to_change(tx, order_no, body.version)
    retry(store(), [order.id], caller())
    with store().read() as tx:
        return answers.order_answer(tx, order_no)

"""Reporting payments and refunds."""

from apiflask import APIBlueprint
from flask import Response, jsonify, make_response

from closeout.errors import Conflict, Invalid
from closeout.movements import Kind, Movement
from closeout.names import checked_name
from closeout.orders.intake import report_all
from closeout.orders.model import states_by_number
from webapp.api import answers
from webapp.api.auth import caller
from webapp.api.requests import PaymentBatchIn, PaymentIn, RefundIn
from webapp.services import intake, store

bp = APIBlueprint("money", __name__, tag="Money")

_NOT_KNOWN_YET = "The order is not known yet. The money is recorded, and has a case until the order arrives."


@bp.post("/orders/<order_no:order_no>/payments")
@bp.input(PaymentIn, arg_name="body")
@bp.output(answers.Order)
@bp.doc(responses={202: _NOT_KNOWN_YET})
def report_payment(order_no: str, body: PaymentIn) -> Response:
    """Report a payment

    It is recorded whatever the order's state. One that comes after the close follows the order's policy.
    For a payment that covers several orders, report each order's share under the same `payment_id`.
    """
    return _report(body.as_movement(order_no))


@bp.post("/payments/batch")
@bp.input(PaymentBatchIn, arg_name="body")
@bp.output(answers.PaymentBatchResult)
def report_payments(body: PaymentBatchIn) -> Response:
    """Report up to 1,000 payments, all or nothing

    Each follows the rules of a single payment. One whose order is not known yet is recorded too, and has a case until
    the order arrives. If one is refused, none is recorded, and `field` names it.
    """
    try:
        with store().write(caller()) as tx:
            reported = report_all(tx, [payment.as_movement(payment.order_no) for payment in body.payments])
            states = states_by_number(tx, [order_no for order_no, _ in reported if order_no])
    except Conflict as refusal:
        if (position := refusal.params.get("position")) is None:
            raise
        field = f"payments[{position}].payment_id"
        raise Conflict(refusal.code, "%(field)s: %(cause)s", field=field, cause=refusal) from None
    results = [
        {"order_no": sent.order_no, "payment_id": sent.payment_id, "created": is_new, "state": states.get(number or "")}
        for sent, (number, is_new) in zip(body.payments, reported, strict=True)
    ]
    created = sum(is_new for _, is_new in reported)
    return jsonify(created=created, existing=len(results) - created, payments=results)


@bp.post("/orders/<order_no:order_no>/refunds")
@bp.input(RefundIn, arg_name="body")
@bp.output(answers.Order)
@bp.doc(responses={202: _NOT_KNOWN_YET})
def report_refund(order_no: str, body: RefundIn) -> Response:
    """Report a refund that the shop has made

    Closeout never sends money back by itself. A refund lowers what a `refund_due` case says is owed.
    """
    return _report(
        Movement(
            kind=Kind.REFUND_REVERSAL if body.failed else Kind.REFUND,
            ids=(body.refund_id,),
            amount_minor=body.amount_minor,
            currency=body.currency,
            order_no=order_no,
            at=body.refunded_at,
            account=body.account,
            related_ids=(body.payment_id,) if body.payment_id else (),
        )
    )


def _report(movement: Movement) -> Response:
    try:
        checked_name(movement.order_no or "")
    except Invalid as refusal:
        raise Invalid(refusal.code, "%(field)s: %(cause)s", field="order_no", cause=refusal) from None
    if order := intake().report(caller(), movement):
        return jsonify(order)
    return make_response({"order_no": movement.order_no, "recorded": True, "message": _NOT_KNOWN_YET}, 202)

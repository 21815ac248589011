"""Resolving a case: by accepting it, by changing its order, or by recording a refund. Each is safe to repeat.

A person makes the refund at the gateway. Closeout never sends money itself.
"""

from datetime import datetime

from closeout.backoffice.casework.case_details import money_of
from closeout.backoffice.casework.case_payments import payments_of
from closeout.backoffice.casework.decisions import Decision, begin_decision, checked_note, order_of, record_act
from closeout.errors import Conflict, Invalid
from closeout.money import format_money
from closeout.movements import Kind, Movement, Route
from closeout.names import MAX_REFERENCE_LENGTH, checked_name
from closeout.orders import actions
from closeout.orders.attempts import unqueue_attempts
from closeout.orders.cases import Act, Case, CaseKind, Resolution, decide_case, get_case, reopen_case
from closeout.orders.evaluation import evaluate_orders, held_for_lost_money
from closeout.orders.events import EventType, asks_before_reopening
from closeout.orders.model import BATCH, Order, get_order
from closeout.orders.payments import Match, record_money
from closeout.orders.taking_back import take_back_write_off
from closeout.orders.transition import change
from closeout.orders.unallocated import recount
from closeout.reconcile.coverage import align_gap_cases
from closeout.reconcile.payouts.arrival import PAYOUT_CASES, align_payouts, lock_payouts
from closeout.store import Tx
from closeout.store.tables.orders import Wait
from closeout.timeouts.closing import force, gateway_unanswered


def accept(tx: Tx, decision: Decision) -> None:
    if taken := begin_decision(tx, decision, Act.ACCEPT):
        case, order = taken
        decide_case(tx, case, Resolution.ACCEPTED, decision.reason)
        if order and order.wait == Wait.HELD and held_for_lost_money(case):
            actions.release(tx, order, decision.reason)
        elif order and order.wait == Wait.HELD and order.review_at is None:
            # With neither a case nor a review date, this hold would never be reviewed again.
            actions.hold(tx, order, decision.reason, tx.now + tx.settings.hold_review)


def force_close(tx: Tx, decision: Decision, *, skip_gateway: bool = False) -> None:
    """Resolve a case by forcing its order closed. Any money that the order holds gets a new case, as owed back."""
    if (taken := begin_decision(tx, decision, Act.FORCE_CLOSE)) and (order := taken[1]):
        if gateway_unanswered(tx, order) and not skip_gateway:
            raise Conflict(
                "gateway_unanswered",
                "The gateway has not said that the order is unpaid. Only an admin can close it without that answer.",
            )
        decide_case(tx, taken[0], Resolution.FORCE_CLOSED, decision.reason)
        force(tx, order, decision.reason, skip_gateway=skip_gateway)


def release(tx: Tx, decision: Decision) -> None:
    if (taken := begin_decision(tx, decision, Act.RELEASE)) and (order := taken[1]):
        decide_case(tx, taken[0], Resolution.RELEASED, decision.reason)
        actions.release(tx, order, decision.reason)


def asks_shop_to_reopen(tx: Tx, case_id: int) -> bool:
    """Return whether reopening a case's order waits for the shop's answer."""
    order = order_of(tx, get_case(tx, case_id))
    return asks_before_reopening(tx, order.source if order else None)


def reopen(tx: Tx, decision: Decision, deadline: datetime | None = None) -> None:
    """Reopen a case's order, or ask the shop to. An order that is not paid in full needs `deadline`."""
    asks_shop = asks_shop_to_reopen(tx, decision.case_id)
    if (taken := begin_decision(tx, decision, Act.REOPEN, {"asked": asks_shop})) and (order := taken[1]):
        # Leave the case unresolved while the shop is asked, since the money is still owed if it refuses.
        if not asks_shop:
            decide_case(tx, taken[0], Resolution.REOPENED, decision.reason)
        actions.reopen(tx, order, decision.reason, deadline)


def write_off(tx: Tx, decision: Decision) -> None:
    if (taken := begin_decision(tx, decision, Act.WRITE_OFF)) and (order := taken[1]):
        decide_case(tx, taken[0], Resolution.WRITTEN_OFF, decision.reason)
        actions.write_off(tx, order, decision.reason)
        if taken[0].params.get("held"):
            actions.release(tx, get_order(tx, order.order_no), decision.reason)


def undo_write_off(tx: Tx, order: Order, note: str) -> None:
    """Take back what is written off on a locked order. A paid order is then held, with a `taken_back` case."""
    if not order.written_off_minor:
        return
    take_back_write_off(tx, order, note)
    evaluate_orders(tx, [order.id], ask_for_refunds=False)
    if get_order(tx, order.order_no).written_off_minor:
        raise Conflict(
            "written_off_by_policy",
            "Nothing was done: the policy of order %(order_no)s writes off this much by itself.",
            order_no=order.order_no,
        )


def make_pending(tx: Tx, decision: Decision, deadline: datetime) -> None:
    """Make a paid order pending again after its money was taken back, and tell the shop with `order.reopened`."""
    if (taken := begin_decision(tx, decision, Act.MAKE_PENDING)) and (order := taken[1]):
        if deadline <= tx.now:
            raise Invalid("deadline_needed", "Give the order a new deadline in the future.", field="deadline")
        decide_case(tx, taken[0], Resolution.MADE_PENDING, decision.reason)
        why = actions.audit_entry("order.reopened", CaseKind.TAKEN_BACK, decision.reason)
        change(
            tx, [order.id], order.state, actions.as_pending_again(tx, order, deadline), why, event=EventType.REOPENED
        )
        unqueue_attempts(tx, [order.id])
        evaluate_orders(tx, [order.id])


def reopen_resolved(tx: Tx, case_id: int, version: int, reason: str) -> None:
    """Reopen a resolved case. A close or a refund that resolved it is not undone here."""
    reason = checked_note(reason)
    if (seen := get_case(tx, case_id)).kind in PAYOUT_CASES:
        lock_payouts(tx)
    order = order_of(tx, seen, lock=True)
    case = get_case(tx, case_id, lock=True)
    if case.resolved_at is None:
        return  # a second click
    if case.version != version:
        raise Conflict("stale_version", "Nothing was done: case %(case)s has changed since you saw it.", case=case.id)
    record_act(tx, case, Act.REOPEN_CASE, reason)
    if not reopen_case(tx, case, reason):
        raise Conflict(
            "case_open", "Case %(case)s cannot be reopened: a newer case about the same thing is open.", case=case.id
        )
    if case.kind == CaseKind.UNKNOWN_ORDER:
        recount(tx, get_case(tx, case_id))
    elif case.kind == CaseKind.STATEMENT_GAP:
        align_gap_cases(tx, case.params["account"])
    elif case.kind in PAYOUT_CASES:
        align_payouts(tx)
    elif order:
        if case.resolution == Resolution.WRITTEN_OFF and order.written_off_minor:
            take_back_write_off(tx, order, reason)
        evaluate_orders(tx, [order.id], ask_for_refunds=False)  # the shop was asked when the case first opened
    if get_case(tx, case_id).resolved_at:
        raise Conflict(
            "cause_gone", "Case %(case)s cannot be reopened: what it was about is no longer so.", case=case.id
        )


def record_refund(
    tx: Tx, decision: Decision, amount_minor: int, refund_id: str | None = None, at: datetime | None = None
) -> None:
    """Record a refund in the case's currency. After a partial refund the case stays open for the rest."""
    refund_id = checked_name(refund_id or f"case-{decision.case_id}-{decision.case_version}", MAX_REFERENCE_LENGTH)
    if at and at > tx.now:
        raise Invalid("refund_in_future", "Record a refund only once it has been made.", field="at")
    seen = get_case(tx, decision.case_id)
    # With no known order, only the payment's id can tie the refund to the payment.
    of_payment = (seen.params["payment_id"],) if "movement" in seen.params else ()
    tx.lock_names({refund_id, *of_payment, *filter(None, [seen.order_no])})
    detail = {"refund_id": refund_id, "amount_minor": amount_minor, "currency": seen.currency}
    if not (taken := begin_decision(tx, decision, Act.REFUND, detail)):
        return
    case, order = taken
    owed_minor, currency = case.amount_minor or 0, case.currency or ""
    if not 0 < amount_minor <= owed_minor:
        raise Invalid(
            "invalid_refund",
            "A refund must be more than nothing, and at most the case's %(amount)s.",
            field="amount",
            amount=format_money(owed_minor, currency),
        )
    if at and _is_before_its_payment(tx, case, amount_minor, at):
        raise Invalid(
            "refund_before_payment",
            "A refund cannot be earlier than its payment. Give a later time, or leave the time empty.",
            field="at",
        )
    refund = Movement(Kind.REFUND, (refund_id,), amount_minor, currency, case.order_no, at, related_ids=of_payment)
    if amount_minor == owed_minor and order is None:  # first, or the refund would end it with no decision
        decide_case(tx, case, Resolution.REFUNDED, decision.reason)
    if record_money(tx, [refund], Route.PERSON, evaluate=False).matches[0].match != Match.NEW:
        raise Conflict("id_reused", "A refund with the id %(id)r is recorded already.", field="refund_id", id=refund_id)
    if order:
        if amount_minor == owed_minor:
            decide_case(tx, case, Resolution.REFUNDED, decision.reason)
        evaluate_orders(tx, [order.id])


def _is_before_its_payment(tx: Tx, case: Case, amount_minor: int, at: datetime) -> bool:
    """Return whether the case's payments had not yet brought this much at that time, and did so later."""
    payments = payments_of(case, money_of(tx, case, limit=BATCH))
    earlier = [payment for payment in payments if payment.at <= at]
    return earlier != payments and sum(payment.amount_minor for payment in earlier) < amount_minor

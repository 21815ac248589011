"""Recording the answers of one account's gateway, and closing the orders that have no open attempt left."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict

from sqlalchemy import bindparam, func, select

from closeout.errors import Unavailable
from closeout.gateways.causes import REFUND_UNREPORTED, Unsure
from closeout.gateways.protocol import Answer, TradeState
from closeout.movements import Kind, Route
from closeout.orders.attempts import IS_QUEUED, note_paid
from closeout.orders.cases import CaseKind, NewCase, open_cases_once
from closeout.orders.collection import stop_awaiting_capture
from closeout.orders.evaluation import evaluate_orders
from closeout.orders.forced import close_as_forced
from closeout.orders.instalments import due_total_minor
from closeout.orders.ledger.entries import find_entries, known_as
from closeout.orders.model import Order, get_order, orders_by_id, orders_by_number
from closeout.orders.transition import annotate
from closeout.retries import split_on_error
from closeout.services.audit import log as audit
from closeout.settings.accounts import Account
from closeout.store import Store, Tx
from closeout.store.sql import among
from closeout.store.tables.orders import AttemptStatus, Wait, attempts
from closeout.timeouts.backlog import park_blocked
from closeout.timeouts.closing import Outcome, continue_after
from closeout.timeouts.inquiries import breaker
from closeout.timeouts.inquiries.inquiry import FINAL_STATUSES, Inquiry, Plan, plan_for
from closeout.timeouts.inquiries.merchant import screen_answers
from closeout.timeouts.inquiries.money import GATEWAY, record_gateway_money
from closeout.timeouts.inquiries.queue import CLOSING, ClaimedAttempt, still_ours

_DIFFERS, _UNCLEAR = "gateway_amount_differs", "gateway_shares_unclear"
_TIMING_OUT = (Wait.ASKING, Wait.GATEWAY)
_ATTEMPT = attempts.update().where(attempts.c.id == bindparam("attempt_id"))


def record_inquiries(store: Store, name: str, account: Account, inquiries: Sequence[Inquiry]) -> Outcome:
    """Record the inquiries' money, then update their attempts and close the orders that are ready.

    The money commits first, so that no order is closed on an answer whose money could not be recorded.
    """
    audited = {inquiry.question.id for inquiry in inquiries if _record_money(store, inquiry)}
    return _conclude_safely(store, name, account, inquiries, audited)


def _record_money(store: Store, inquiry: Inquiry) -> bool:
    """Record the money in an inquiry's answers. Return True if the inquiry needs no further audit row."""
    question = inquiry.question
    movements = list(dict.fromkeys(movement for answer in inquiry.answers for movement in answer.movements))
    discount_minor = max((answer.discount_minor for answer in inquiry.answers), default=0)
    extras_minor = max((answer.extras_minor for answer in inquiry.answers), default=0)
    if not (movements or discount_minor):
        return False
    try:
        with store.write(GATEWAY) as tx:
            if _awaits_a_refund(tx, inquiry):
                inquiry.doubt = Unsure(REFUND_UNREPORTED)
                return False
            audit.record_all(tx, [] if question.cause in (_DIFFERS, _UNCLEAR) else list(_audit_entries(inquiry)))
            about = (question.account, question.reference, question.sharers)
            record_gateway_money(tx, *about, movements, discount_minor, Route.QUERY, extras_minor)
            if inquiry.answer and (cause := _why_not_credited(tx, question, inquiry.answer)):
                inquiry.doubt = Unsure(cause)
                return False
            if len(question.sharers) > 1 and inquiry.answer and inquiry.answer.state == TradeState.PAID:
                note_paid(tx, question.account, question.reference)
    except Unavailable:
        raise
    except Exception as error:
        inquiry.failed_with(error)
        return False
    return True


def _awaits_a_refund(tx: Tx, inquiry: Inquiry) -> bool:
    """Return whether recording the payment must wait until its refund is reported.

    Otherwise the shop would be told of a payment that may have been refunded in full.
    """
    if not (awaited_minor := max(answer.awaited_refund_minor for answer in inquiry.answers)):
        return False
    sharers = orders_by_number(tx, [one.order_no for one in inquiry.question.sharers]).values()
    is_news = any(order.paid_minor < order.amount_minor for order in sharers)
    return is_news and sum(order.refunded_minor for order in sharers) < awaited_minor


def _why_not_credited(tx: Tx, question: ClaimedAttempt, answer: Answer) -> str | None:
    """Return a failure code if the order is still unpaid although the gateway reports money that may cover it."""
    order = get_order(tx, question.order_no)
    paid = [one for one in answer.movements if (one.kind, one.currency) == (Kind.PAYMENT, order.currency)]
    if order.wait not in CLOSING or order.paid_minor >= due_total_minor(order) or not paid:
        return None
    if len(question.sharers) > 1:
        rows = find_entries(tx, known_as({one for payment in paid for one in payment.ids}))
        if any(row.kind == Kind.PAYMENT and row.unclaimed_case_id for row in rows):
            return _UNCLEAR
    # The ledger keeps the first amount that was reported for an id, and that may be the wrong one.
    others_minor = sum(one.amount_minor for one in question.sharers if one.order_no != order.order_no)
    return _DIFFERS if due_total_minor(order) + others_minor <= sum(one.amount_minor for one in paid) else None


def _conclude_safely(store: Store, name: str, account: Account, batch: Sequence[Inquiry], audited: set[int]) -> Outcome:
    """Run `_conclude` on a batch. An inquiry that raises an error becomes a failed close, and holds up no other."""

    def conclude(part: Sequence[Inquiry]) -> Outcome:
        with store.write(GATEWAY) as tx:
            return _conclude(tx, name, account, part, audited)

    def conclude_as_failed(inquiry: Inquiry, error: Exception) -> Outcome:
        if inquiry.doubt:
            raise error
        inquiry.failed_with(error)
        return conclude([inquiry])

    return Outcome.total(split_on_error(batch, conclude, conclude_as_failed))


def _conclude(tx: Tx, name: str, account: Account, inquiries: Sequence[Inquiry], audited: set[int]) -> Outcome:
    """Update the inquiries' attempts, and close the orders that have no open attempt left.

    `audited` holds the ids of the attempts whose inquiry needs no further audit row.
    """
    locked = {order.id: order for order in orders_by_id(tx, {one.question.order_id for one in inquiries}, lock=True)}
    ours = still_ours(tx, [inquiry.question for inquiry in inquiries])
    inquiries = screen_answers(tx, name, inquiries)
    audit.record_all(
        tx, [entry for one in inquiries if one.question.id not in audited for entry in _audit_entries(one)]
    )
    owned = [inquiry for inquiry in inquiries if inquiry.question.id in ours]
    planned = [(one, plan_for(one, locked[one.question.order_id], account, tx.now)) for one in owned]
    if planned:
        rows = [{"attempt_id": one.question.id, **asdict(plan)} for one, plan in planned]
        tx.conn.execute(_ATTEMPT.values(lease=None, tries=attempts.c.tries + 1), rows)
    _store_final_statuses(tx, [inquiry for inquiry in inquiries if inquiry.question.id not in ours])
    shut = {one.question.order_id for one, plan in planned if plan.status == AttemptStatus.SHUT != one.question.status}
    stop_awaiting_capture(tx, [locked[key] for key in shut])
    breaker.watch(tx, name, account, inquiries)  # before closing, so that the answers which trip it close nothing
    closing = {order.id: order for one in owned if (order := locked[one.question.order_id]).wait in CLOSING}
    timing_out = {key for key, order in closing.items() if order.wait != Wait.FORCING}
    held_back = {one.question.order_id for one in owned if _was_held_back(one)} & timing_out
    parked = park_blocked(tx, held_back, [key for key in held_back if closing[key].braked_by]) if held_back else set()
    _open_cases_for_long_waits(
        tx, account, [(one, plan) for one, plan in planned if one.question.order_id in closing], closing
    )
    outcome = continue_after(tx, _ready_to_close(tx, [closing[key] for key in timing_out - parked]), _TIMING_OUT)
    outcome.add(_end_forced(tx, [closing[key] for key in closing.keys() - timing_out]))
    return outcome.add(Outcome(failed=[one.question.order_id for one, plan in planned if plan.failed_since]))


def _was_held_back(inquiry: Inquiry) -> bool:
    """Return whether the attempt was deliberately left unqueried, or left payable, as during a pause."""
    if answer := inquiry.answer:
        return answer.state == TradeState.UNPAID
    return not (inquiry.doubt or inquiry.needless)


def _store_final_statuses(tx: Tx, disowned: Collection[Inquiry]) -> None:
    """Store the final status of attempts whose lease was lost, usually because the money they found paid the order."""
    rows = [
        {"attempt_id": one.question.id, "status": FINAL_STATUSES[one.answer.state].value}
        for one in disowned
        if one.answer and one.answer.state in FINAL_STATUSES
    ]
    if rows:
        tx.conn.execute(_ATTEMPT.where(attempts.c.next_at.is_(None)), rows)


def _ready_to_close(tx: Tx, closing: Collection[Order]) -> list[int]:
    """Return the ids of the orders that have no open attempt left. Set `wait` on each of the others."""
    query = select(attempts.c.order_id, func.count(attempts.c.failed_since), func.count(attempts.c.waiting_since))
    query = query.where(
        among(attempts.c.order_id, [order.id for order in closing]),
        attempts.c.status == AttemptStatus.OPEN.value,
        IS_QUEUED,
    )
    waits = {
        order_id: Wait.GATEWAY if waiting and not failing else Wait.ASKING
        for order_id, failing, waiting in tx.conn.execute(query.group_by(attempts.c.order_id))
    }
    for wait in _TIMING_OUT:
        annotate(tx, [one.id for one in closing if waits.get(one.id) == wait != one.wait], {"wait": wait.value})
    return [order.id for order in closing if order.id not in waits]


def _end_forced(tx: Tx, forced: Collection[Order]) -> Outcome:
    """Close the forced orders whose attempts are all answered. Unlike a timeout, do not wait for money to come."""
    if not forced:
        return Outcome()
    unanswered = select(attempts.c.order_id).where(
        among(attempts.c.order_id, [order.id for order in forced]),
        attempts.c.status == AttemptStatus.OPEN.value,
        IS_QUEUED,
        attempts.c.waiting_since.is_(None) | attempts.c.failed_since.is_not(None),
    )
    waiting = set(tx.conn.scalars(unanswered))
    closed = close_as_forced(tx, [order for order in forced if order.id not in waiting])
    evaluate_orders(tx, closed)
    return Outcome(closed=closed, numbers={order.id: order.order_no for order in forced})


def _open_cases_for_long_waits(
    tx: Tx, account: Account, planned: Sequence[tuple[Inquiry, Plan]], closing: dict[int, Order]
) -> None:
    wanted = {}
    for inquiry, plan in planned:
        since, order = plan.waiting_since or plan.failed_since, closing[inquiry.question.order_id]
        if plan.status == AttemptStatus.OPEN and since and tx.now - since >= account.wait_limit:
            params = {"cause": plan.cause, **_about(inquiry), **(plan.cause_params or {})}
            wanted[order.id] = NewCase(
                CaseKind.GATEWAY_WAIT, order.order_no, order.order_no, order.amount_minor, order.currency, params
            )
    if wanted:
        open_cases_once(tx, list(wanted.values()))


def _audit_entries(inquiry: Inquiry) -> Iterator[audit.AuditEntry]:
    """Yield an audit entry for the inquiry, unless the gateway gave the same answer or error as last time."""
    question, detail = inquiry.question, {**_about(inquiry), "step": inquiry.step}
    if doubt := inquiry.doubt:
        if doubt.code != question.cause:
            yield audit.AuditEntry("gateway.failed", question.order_no, doubt.code, detail | doubt.params)
    elif (answer := inquiry.answer) and _differs_from_the_last(question, answer):
        action = "gateway.answered_early" if question.is_early else "gateway.answered"
        yield audit.AuditEntry(action, question.order_no, answer.state.value, detail | {"said": answer.said})


def _differs_from_the_last(question: ClaimedAttempt, answer: Answer) -> bool:
    if FINAL_STATUSES.get(answer.state) == question.status:  # queried only to prove the merchant
        return False
    return bool(question.failures) or question.cause_params != {"said": answer.said}


def _about(inquiry: Inquiry) -> dict[str, object]:
    return {"account": inquiry.question.account, "reference": inquiry.question.reference}

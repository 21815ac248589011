"""Why an order that timed out holds money: it was too little or it came late, and why that did not reopen it."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from closeout.backoffice.wording.reader import Reader
from closeout.language import N_
from closeout.money import format_money
from closeout.movements import Timing
from closeout.orders.cases import Case, CaseKind
from closeout.orders.ledger.entries import Balance, Entry
from closeout.orders.model import Order
from closeout.orders.verdicts import deadline_on_reopening, late_payment_rule, made_good_by
from closeout.settings.policies import LatePayment
from closeout.store.tables.orders import CloseReason


def why_closed(case: Case, order: Order, entries: Sequence[Entry], reader: Reader, *, was_refused: bool) -> list[str]:
    """Return the sentences, or none if the case is not about the order's present close.

    `was_refused` says that a request to reopen the order has been turned down since that close.
    """
    if case.kind not in (CaseKind.REFUND_DUE, CaseKind.PAID_BUT_CLOSED) or order.close_reason != CloseReason.UNPAID:
        return []
    if not (order.closed_at and order.ended_deadline) or order.closed_at > case.opened_at:
        return []
    # A resolved case tells of the money that was known while it was open.
    known = [entry for entry in entries if entry.recorded_at <= (case.resolved_at or entry.recorded_at)]
    balance = Balance.of(known, order.currency)
    if not balance.payments:
        return []
    paid = Balance(balance.entries[: balance.entries.index(balance.payments[-1]) + 1])  # before later refunds
    amounts = {"paid": paid.net_minor, "price": order.amount_minor, "kept": order.kept_minor}
    params = {name: format_money(minor, order.currency) for name, minor in amounts.items()}
    if (payment := made_good_by(order, paid)) is None:
        sentences = [N_("The buyer paid too little: %(paid)s of %(price)s.")]
    else:
        params["late"] = reader.span(payment.at - order.ended_deadline)
        sentences = [_timing(order, payment)]
        if deadline_on_reopening(order, paid):
            sentences.append(N_("That paid the instalment that was due, and not the whole order."))
        if case.params.get("cause") not in ("watched", "asked", "in_shop"):
            sentences += _not_reopened(case, order, payment, was_refused=was_refused)
    if order.kept_minor:
        sentences.append(N_("The shop keeps the deposit of %(kept)s."))
    return [reader.say(sentence, params) for sentence in sentences]


def _timing(order: Order, payment: Entry) -> str:
    assert order.ended_deadline and order.closed_at
    if payment.latest <= order.ended_deadline:
        if payment.recorded_at < order.closed_at:
            return N_("The buyer paid in time.")
        return N_("The buyer paid in time, but Closeout learned of it only after the close.")
    if payment.timing == Timing.DAY:
        if payment.at <= order.ended_deadline:
            return N_("The buyer paid on the day of the deadline, and the statement does not say at what time.")
        return N_("The buyer paid too late, on a day after the deadline.")
    if payment.timing == Timing.UNSTATED:
        return N_("The payment was reported too late, %(late)s after the deadline.")
    return N_("The buyer paid too late, %(late)s after the deadline.")


def _not_reopened(case: Case, order: Order, payment: Entry, *, was_refused: bool) -> Iterator[str]:
    assert order.closed_at
    rule = late_payment_rule(order, payment)
    if case.kind == CaseKind.PAID_BUT_CLOSED:
        if rule == order.late_payment == LatePayment.REVIEW:
            yield N_("The policy leaves late payments to a person.")
    elif was_refused:
        yield N_("The shop was asked to reopen the order, and did not.")
    elif rule == LatePayment.REFUND_DUE:
        yield N_("The order's policy is to refund a late payment.")
    elif payment.recorded_at - order.closed_at > timedelta(milliseconds=order.reopen_limit_ms):
        yield N_("By then the order had been closed too long to reopen by itself.")

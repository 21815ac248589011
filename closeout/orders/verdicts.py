"""The rules that say which state and which cases an order's money calls for. Nothing here touches the database.

They are applied again on every change of money or state.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from enum import StrEnum

from closeout.movements import Kind
from closeout.orders.case_kinds import KINDS
from closeout.orders.cases import IN_SHOP, Case, CaseKind, NewCase
from closeout.orders.forced import was_forced_before
from closeout.orders.instalments import covered_by, deadline_after, due_total_minor
from closeout.orders.ledger.entries import Balance, Entry
from closeout.orders.model import Order
from closeout.settings.policies import LatePayment
from closeout.store.tables.orders import CloseReason, Late, State


class Verdict(StrEnum):
    MARK_PAID = "marked_paid"
    REOPEN = "reopened"
    ASK_TO_REOPEN = "reopen_requested"
    REVIEW = "review"  # left to a person, in a case
    REFUND = "refund_due"  # the order stays closed, or the close that a person forced goes ahead


def paid_in_full_at(order: Order, balance: Balance) -> datetime | None:
    """Return the latest time at which the order can have become paid in full, counting what is written off."""
    if order.amount_minor == 0:
        return order.created_at
    entry = balance.paid_in_full_by(order.amount_minor - order.written_off_minor)
    return entry.latest if entry else None


def deadline_on_reopening(order: Order, balance: Balance) -> datetime | None:
    """Return the next instalment's deadline, if a closed order's money covers the one that it missed and not all."""
    covered_minor = covered_by(order, balance)
    if covered_minor <= order.covered_minor or paid_in_full_at(order, balance):
        return None
    return deadline_after(order, covered_minor)


def made_good_by(order: Order, balance: Balance) -> Entry | None:
    """Return the payment that supplied what a closed order lacked: its amount, or the instalment that it missed."""
    if deadline_on_reopening(order, balance) is None and paid_in_full_at(order, balance) is None:
        return None
    return balance.paid_in_full_by(min(due_total_minor(order), order.amount_minor - order.written_off_minor))


def verdict_for(order: Order, balance: Balance, now: datetime, *, shop_listens: bool) -> Verdict | None:
    """Return what should happen to an order given its money, or None if nothing should or it is already decided."""
    if order.state == State.PENDING:
        if (paid_at := paid_in_full_at(order, balance)) is None:
            return None
        return Verdict.REFUND if was_forced_before(order, min(paid_at, now)) else Verdict.MARK_PAID
    if order.closed_at is None:
        return None
    given_back = balance.net_minor < balance.paid_minor
    if order.late == Late.ASKED:
        # A person may reopen an order in spite of an earlier refund, but not once all the money has gone.
        lapsed = given_back and not order.reopen_deadline and (not order.reopen_by or balance.net_minor <= 0)
        return Verdict.REFUND if lapsed else None
    if order.late == Late.REVIEW and given_back:
        return Verdict.REFUND
    next_deadline = deadline_on_reopening(order, balance)
    is_made_good = next_deadline > now if next_deadline else paid_in_full_at(order, balance) is not None
    if not is_made_good or len(balance.payments) <= order.late_payments:
        return None
    if order.close_reason != CloseReason.UNPAID or given_back:
        return Verdict.REFUND
    policy = late_payment_rule(order, made_good_by(order, balance))
    if policy == LatePayment.REVIEW:
        return Verdict.REVIEW
    if policy == LatePayment.REFUND_DUE or now - order.closed_at > timedelta(milliseconds=order.reopen_limit_ms):
        return Verdict.REFUND
    awaits_row = order.source is not None and not order.watched
    return Verdict.ASK_TO_REOPEN if shop_listens or awaits_row else Verdict.REOPEN


def late_payment_rule(order: Order, entry: Entry | None) -> str:
    """Return the late-payment rule for a closed order that turns out to be paid.

    A payment that was made in time reopens the order. One that is dated on the deadline's day, with no time, may have
    been late, so a person reviews it unless the policy reopens anyway.
    """
    if order.ended_deadline is None:
        return order.late_payment
    paid_at = entry.latest if entry and order.amount_minor else order.created_at
    if paid_at <= order.ended_deadline or order.late_payment == LatePayment.REOPEN:
        return LatePayment.REOPEN
    return LatePayment.REVIEW if entry and entry.at <= order.ended_deadline else order.late_payment


_MONEY = "money"
_OWED = (CaseKind.REFUND_DUE, CaseKind.PAID_BUT_CLOSED)
_SURPLUS = (CaseKind.AMOUNT_MISMATCH, CaseKind.DUPLICATE_PAYMENT)


def wanted_cases(order: Order, entries: Sequence[Entry], cases: Sequence[Case], *, shop_listens: bool) -> list[NewCase]:
    """Return the cases that should be open, given the order's entries and people's decisions in earlier `cases`."""
    wanted = []
    # With no action and no webhook, a request to reopen a source's order is a person's work from the start.
    is_left = (order.source is not None and not shop_listens) or any(map(_is_left_to_person, cases))
    for currency in sorted({order.currency, *(entry.currency for entry in entries)}):
        balance = Balance.of(entries, currency)
        for new in _called_for(order, balance, currency):
            amount_minor = _undecided_minor(order, new, balance, cases)
            if amount_minor > 0:
                params = {"cause": IN_SHOP} if is_left and new.params.get("cause") == Late.ASKED else new.params
                wanted.append(replace(new, amount_minor=amount_minor, params=params))
    return wanted


def _is_left_to_person(case: Case) -> bool:
    return case.params.get("cause") == IN_SHOP and not case.resolved_at


def refunded_beyond_payment(order: Order, balance: Balance) -> int:
    """Return by how much the refunds exceed both what was paid and the price, since a payment may not be known yet."""
    return max(balance.refunded_minor - max(balance.paid_minor, order.amount_minor), 0)


def has_lapsed(case: Case, order: Order, wanted: Sequence[NewCase]) -> bool:
    """Return whether the cause of an open case has gone, whichever module opened it."""
    if case.key.partition(":")[2].startswith(_MONEY + ":"):
        return all(new.key != case.key for new in wanted)
    return KINDS[CaseKind(case.kind)].has_lapsed(case, order)


def _called_for(order: Order, balance: Balance, currency: str) -> Iterator[NewCase]:
    def case(kind: CaseKind, amount_minor: int, **params: object) -> NewCase:
        return NewCase(kind, f"{_MONEY}:{currency}:{order.order_no}", order.order_no, amount_minor, currency, params)

    if balance.charged_back_minor > balance.failed_minor:
        yield case(CaseKind.CHARGEBACK, balance.charged_back_minor - balance.failed_minor)
    elif order.paid_at:  # the shop was told that it is paid, so somebody must look, unless the buyer has paid again
        short_minor = min(balance.failed_minor, order.amount_minor - balance.paid_minor + balance.failed_minor)
        yield case(CaseKind.CHARGEBACK, short_minor, cause="payment_failed")
    if currency != order.currency:
        yield case(CaseKind.AMOUNT_MISMATCH, balance.net_minor, cause="other_currency")
    elif excess_minor := refunded_beyond_payment(order, balance):
        yield case(CaseKind.AMOUNT_MISMATCH, excess_minor, cause="refunded_too_much")
    elif order.state == State.CLOSED and order.watched:
        # A row that says "refunded" counts as one refund of the price, since many shops keep no list of refunds.
        said_minor = order.amount_minor if order.close_reason == CloseReason.REFUNDED else 0
        kind = CaseKind.PAID_BUT_CLOSED if balance.paid_minor >= order.amount_minor else CaseKind.REFUND_DUE
        yield case(kind, min(balance.net_minor, balance.paid_minor - said_minor) - order.kept_minor, cause="watched")
    elif order.state == State.CLOSED:
        # An order that was imported as paid has no entry for its payment until a statement lists it.
        presumed_minor = order.amount_minor if order.paid_at and not balance.payments else 0
        if order.late in (Late.ASKED, Late.REVIEW):
            yield case(CaseKind.PAID_BUT_CLOSED, balance.net_minor + presumed_minor, cause=order.late)
        else:
            owed_minor = balance.net_minor + presumed_minor - order.kept_minor
            yield case(CaseKind.REFUND_DUE, owed_minor, cause=order.close_reason)
    elif len(full := [entry for entry in balance.payments if entry.amount_minor >= order.amount_minor]) > 1:
        extra = [entry.reference for entry in full[1:]]
        yield case(CaseKind.DUPLICATE_PAYMENT, balance.net_minor - order.amount_minor, payment_ids=extra[:20])
    else:
        yield case(CaseKind.AMOUNT_MISMATCH, balance.net_minor - order.amount_minor, cause="too_much")


def _undecided_minor(order: Order, new: NewCase, balance: Balance, cases: Sequence[Case]) -> int:
    """Return the part of a case's amount that arrived after people's earlier resolutions, which cover the rest."""
    amount_minor = new.amount_minor or 0
    family = next((kinds for kinds in (_OWED, _SURPLUS) if new.kind in kinds), (new.kind,))
    since = (order.closed_at if family is _OWED else None) or order.created_at
    decided = [
        case.covers
        for case in cases
        if case.covers is not None
        and case.key in {f"{kind}:{new.subject}" for kind in family}
        and (case.resolved_at or since) >= since
    ]
    if not decided:
        return amount_minor
    covered = {entry_id for covers in decided for entry_id in covers}
    if new.kind == CaseKind.CHARGEBACK or new.params.get("cause") == "refunded_too_much":
        kind = Kind.CHARGEBACK if new.kind == CaseKind.CHARGEBACK else Kind.REFUND
        since_then = [entry for entry in balance.entries if entry.kind == kind and entry.id not in covered]
        return min(amount_minor, sum(entry.amount_minor for entry in since_then))
    return min(amount_minor, balance.arrived_since(covered))

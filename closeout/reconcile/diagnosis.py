"""Naming what is wrong with one order, given its money and its cases. Nothing here touches the database."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from closeout.clock import to_ms
from closeout.movements import Kind, Movement
from closeout.orders.cases import Case, CaseKind, NewCase
from closeout.orders.instalments import due_total_minor, is_on_schedule
from closeout.orders.ledger.entries import Balance, Entry
from closeout.orders.model import Order
from closeout.orders.verdicts import Verdict, refunded_beyond_payment
from closeout.reconcile.coverage import Coverage
from closeout.reconcile.runs import Action, FindingKind
from closeout.settings.sections import Reconcile
from closeout.store.tables.orders import State, Wait

_RANK = {kind: rank for rank, kind in enumerate(FindingKind)}
_FROM_CASES = (CaseKind.CHARGEBACK, CaseKind.DUPLICATE_PAYMENT, CaseKind.AMOUNT_MISMATCH)
_SHORTFALLS = ("too_little", "instalment_short")
_VERDICT_FIXES = (Verdict.MARK_PAID, Verdict.REOPEN, Verdict.ASK_TO_REOPEN)


@dataclass(frozen=True, slots=True)
class Rules:
    settings: Reconcile
    coverage: Coverage
    now: datetime

    def withheld(self, order: Order, kind: FindingKind) -> str | None:
        """Return the reason why this fix is left to a person, or None if the run may make it."""
        if kind in self.settings.cases_instead:
            return "setting"
        since = order.closed_at or (order.deadline if order.state == State.PENDING else None) or order.created_at
        return (
            "history" if order.imported and self.now - since > timedelta(milliseconds=order.reopen_limit_ms) else None
        )

    def withholds(self, order: Order, verdict: Verdict) -> bool:
        return verdict in _VERDICT_FIXES and self.withheld(order, _paid_but(order)) is not None


@dataclass(slots=True)
class OrderFacts:
    """What is known of an order after its lines have been recorded and its money has had its usual effect."""

    before: Order
    order: Order
    entries: list[Entry]
    cases: list[Case]  # open and resolved
    verdict: Verdict | None  # for a watched order, what it would have been
    gained: bool  # this run brought money that was new
    paused: bool
    untracked: bool  # its row in the shop cannot be read any more
    troubled: bool  # this run opened a case about it, or raised what it owes back
    unconfirmed: Sequence[Movement] = ()  # lines that are set aside until their debit succeeds
    suggested_in: int | None = None  # the open case of a payment whose text mentions the order

    def open_case(self, *kinds: str) -> Case | None:
        return next((case for case in self.cases if case.resolved_at is None and case.kind in kinds), None)

    def is_decided(self, *kinds: str, cause: str | None = None) -> bool:
        """Return whether a person has resolved such a case, and no payment has arrived since."""
        payments = {entry.id for entry in self.entries if entry.kind == Kind.PAYMENT}
        alike = (case for case in self.cases if case.kind in kinds and cause in (None, case.params.get("cause")))
        return any(case.covers is not None and payments <= set(case.covers) for case in alike)


@dataclass(slots=True)
class Discrepancy:
    """One thing that is wrong with an order, and what to do about it. An order's first one becomes its finding."""

    kind: FindingKind
    action: Action
    amount_minor: int | None
    currency: str | None
    params: Mapping[str, Any] = field(default_factory=dict)
    case_id: int | None = None
    needs_case: bool = False  # one that only reconciliation opens
    case_kind: str | None = None  # of the case that it has already

    def new_case(self, order_no: str) -> NewCase:
        several = self.kind == FindingKind.AMOUNT_MISMATCH  # an order may have one for each cause
        subject = f"run:{self.params['cause']}:{order_no}" if several else order_no
        return NewCase(CaseKind(self.kind), subject, order_no, self.amount_minor, self.currency, self.params)


def diagnose(facts: OrderFacts, rules: Rules) -> list[Discrepancy]:
    """List what is wrong with an order, most specific first. The action `closed` is only a proposal."""
    balance = Balance.of(facts.entries, facts.order.currency)
    discrepancies = [
        *_in_cases(facts),
        *_too_little(facts, balance),
        *_refunded(facts, balance, rules),
        *(_paid_while_watched(facts, balance) if facts.order.watched else _paid(facts, balance, rules)),
        *_missing(facts, rules),
    ]
    return sorted(discrepancies, key=lambda discrepancy: _RANK[discrepancy.kind]) or [
        *_overdue(facts, rules),
        *_unconfirmed(facts),
    ]


def lacks_a_line(order: Order, entries: Sequence[Entry]) -> bool:
    """Return whether the order still has a payment that no statement lists, so that its case must stay open."""
    payments = [entry for entry in entries if entry.kind == Kind.PAYMENT]
    return any(entry.awaits_line for entry in payments) if payments else order.paid_at is not None


def _in_cases(facts: OrderFacts) -> Iterator[Discrepancy]:
    for case in facts.cases:
        if case.resolved_at is None and case.kind in _FROM_CASES and case.params.get("cause") not in _SHORTFALLS:
            yield Discrepancy(
                FindingKind(case.kind), Action.CASE, case.amount_minor, case.currency, case.params, case.id
            )


def _too_little(facts: OrderFacts, balance: Balance) -> Iterator[Discrepancy]:
    order, kind = facts.order, FindingKind.AMOUNT_MISMATCH
    due_minor = due_total_minor(order) if order.state == State.PENDING else order.amount_minor
    cause = "too_little" if due_minor == order.amount_minor else "instalment_short"
    params = {"cause": cause, **({"due_minor": due_minor} if due_minor < order.amount_minor else {})}
    short_minor = due_minor - balance.paid_minor - order.written_off_minor
    if short_minor <= 0 or balance.net_minor <= 0 or (not order.paid_at and is_on_schedule(order, balance)):
        return
    if order.state != State.CLOSED:
        if not facts.is_decided(kind, cause=cause) and not facts.open_case(CaseKind.TAKEN_BACK, CaseKind.UNCOLLECTED):
            yield Discrepancy(kind, Action.CASE, short_minor, order.currency, params, needs_case=True)
    elif (owed := facts.open_case(CaseKind.REFUND_DUE)) and (facts.gained or order.watched):
        yield Discrepancy(kind, Action.CASE, short_minor, order.currency, params, owed.id, case_kind=owed.kind)


def _refunded(facts: OrderFacts, balance: Balance, rules: Rules) -> Iterator[Discrepancy]:
    order, kind = facts.order, FindingKind.REFUNDED_BUT_OPEN
    if order.state != State.PAID or order.shipment_ms is None or balance.net_minor > 0:
        return
    if refunded_beyond_payment(order, balance):  # the refund may be misread, and has a case of its own
        return
    confirmed = Balance([entry for entry in balance.entries if entry.kind != Kind.REFUND or entry.is_listed])
    if confirmed.refunded_minor < max(order.amount_minor, 1) or confirmed.net_minor > 0:
        return
    newest = max(entry.recorded_at for entry in balance.entries)
    refused = any(case.kind == CaseKind.SHOP_REFUSED and case.opened_at >= newest for case in facts.cases)
    if refused or facts.is_decided(kind):
        return
    money = (confirmed.refunded_minor, order.currency)
    if cause := "held" if order.wait == Wait.HELD else rules.withheld(order, kind):
        yield Discrepancy(kind, Action.CASE, *money, {"cause": cause}, needs_case=True)
    elif facts.paused:
        yield Discrepancy(kind, Action.WAITING, *money, {"cause": "paused"})
    else:
        yield Discrepancy(kind, Action.CLOSED, *money, needs_case=order.watched)


def _paid(facts: OrderFacts, balance: Balance, rules: Rules) -> Iterator[Discrepancy]:
    kind, money = _paid_but(facts.before), (balance.net_minor, facts.order.currency)
    if facts.verdict in _VERDICT_FIXES:
        yield Discrepancy(kind, Action(facts.verdict), *money)
        return
    case = facts.open_case(CaseKind.PAID_BUT_PENDING, CaseKind.PAID_BUT_CLOSED, CaseKind.REFUND_DUE)
    is_news = facts.verdict is not None and balance.net_minor > 0
    if case and (is_news or case.kind == CaseKind.PAID_BUT_PENDING):
        cause = facts.verdict if facts.verdict == Verdict.REFUND else rules.withheld(facts.before, kind)
        yield Discrepancy(kind, Action.CASE, *money, {"cause": cause or "review"}, case.id, case_kind=case.kind)


def _paid_while_watched(facts: OrderFacts, balance: Balance) -> Iterator[Discrepancy]:
    """Yield money that a watched order's state does not show. The action is what acting would have done about it."""
    kind, currency, params = _paid_but(facts.order), facts.order.currency, {"cause": "watched"}
    action = Action(facts.verdict) if facts.verdict in _VERDICT_FIXES else Action.CASE
    if case := facts.open_case(CaseKind.PAID_BUT_CLOSED):
        yield Discrepancy(kind, action, case.amount_minor, currency, params, case.id)
    elif facts.verdict == Verdict.MARK_PAID and balance.net_minor > 0 and not facts.is_decided(kind):
        yield Discrepancy(kind, action, balance.net_minor, currency, params, needs_case=True)


def missing_payments(
    order: Order, entries: Sequence[Entry], coverage: Coverage
) -> list[tuple[str | None, int, int, str, str]]:
    """Return the account, time, amount, currency and id of each payment that the statements should list, and do not."""
    payments = [entry for entry in entries if entry.kind == Kind.PAYMENT]
    expected = [
        (entry.account or order.account, to_ms(entry.at), entry.amount_minor, entry.currency, entry.reference)
        for entry in payments
        if entry.awaits_line
    ]
    if not payments and order.paid_at and order.state != State.CLOSED:
        expected = [(order.account, to_ms(order.paid_at), order.amount_minor, order.currency, "")]
    return [one for one in expected if one[2] > 0 and coverage.should_list(one[0], one[1])]


def _missing(facts: OrderFacts, rules: Rules) -> Iterator[Discrepancy]:
    kind = FindingKind.MISSING_PAYMENT
    if facts.is_decided(kind) or facts.open_case(CaseKind.TAKEN_BACK):
        return
    missing = missing_payments(facts.order, facts.entries, rules.coverage)
    if missing:
        account, at_ms, amount_minor, currency, reference = min(missing, key=lambda one: one[1])
        params = {"cause": "not_listed", "payment_id": reference} if reference else {"cause": "none_recorded"}
        waited = rules.coverage.has_waited(account, at_ms, to_ms(rules.now)) or facts.open_case(kind) is not None
        action = Action.CASE if waited else Action.WAITING
        yield Discrepancy(kind, action, amount_minor, currency, params | {"account": account}, needs_case=waited)


def _overdue(facts: OrderFacts, rules: Rules) -> Iterator[Discrepancy]:
    order, kind = facts.order, FindingKind.OVERDUE_UNPAID
    if order.state != State.PENDING or order.deadline is None or order.wait == Wait.HELD or facts.paused:
        return
    if order.deadline + timedelta(milliseconds=order.grace_ms) > rules.now or facts.untracked or facts.is_decided(kind):
        return
    money = (order.amount_minor, order.currency)
    if facts.suggested_in:
        yield Discrepancy(kind, Action.WAITING, *money, {"cause": "suggested"}, facts.suggested_in)
    elif cause := None if order.watched else rules.withheld(order, kind):
        yield Discrepancy(kind, Action.CASE, *money, {"cause": cause}, needs_case=True)
    else:
        yield Discrepancy(kind, Action.CLOSED, *money)


def _unconfirmed(facts: OrderFacts) -> Iterator[Discrepancy]:
    for line in facts.unconfirmed[:1]:
        params = {"cause": "unconfirmed", "payment_id": line.ids[0]}
        kind = FindingKind.PAID_BUT_CLOSED if facts.order.state == State.CLOSED else FindingKind.PAID_BUT_PENDING
        yield Discrepancy(kind, Action.WAITING, line.amount_minor, line.currency, params)


def _paid_but(order: Order) -> FindingKind:
    return FindingKind.PAID_BUT_PENDING if order.state == State.PENDING else FindingKind.PAID_BUT_CLOSED

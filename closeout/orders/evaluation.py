"""Bringing orders' states, write-offs and cases into line with their money, in the transaction that changed either."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from closeout.movements import Kind, Route
from closeout.orders.attempts import shut_other_attempts, unqueue_attempts
from closeout.orders.cases import Case, CaseKind, NewCase, cases_by_order, end_cases, open_cases, revise_case
from closeout.orders.collection import mark_collected
from closeout.orders.deposits import follow_instalments
from closeout.orders.events import EventType, emit, shop_listens
from closeout.orders.forced import close_as_forced, note_force_called_off
from closeout.orders.instalments import due_total_minor
from closeout.orders.ledger.entries import Balance, Entry, entries_of_orders
from closeout.orders.ledger.storage import with_records
from closeout.orders.model import Order, orders_by_id
from closeout.orders.transition import PreparedChange, annotate, as_paid, as_pending, change, on_hold, on_timer
from closeout.orders.verdicts import (
    Verdict,
    deadline_on_reopening,
    has_lapsed,
    paid_in_full_at,
    verdict_for,
    wanted_cases,
)
from closeout.services.audit.log import AuditEntry
from closeout.settings import Settings
from closeout.store import Tx
from closeout.store.tables.orders import Late, State, Wait


def shortfall_minor(order: Order) -> int:
    """Return what could be written off: the rest of an amount that is partly paid."""
    is_part_paid = order.paid_minor > order.refunded_minor
    has_later_instalments = order.state == State.PENDING and due_total_minor(order) < order.amount_minor
    return order.owed_minor if is_part_paid and not has_later_instalments else 0


def _write_off_due(settings: Settings, order: Order, balance: Balance) -> int:
    """Return the amount that should be written off: at most what is missing, and only within the policy's limit."""
    missing_minor = max(order.amount_minor - balance.paid_minor, 0)
    if order.written_off_minor:
        stays_closed = order.state == State.CLOSED and order.paid_at is None and order.late != Late.ASKED
        return 0 if stays_closed else min(order.written_off_minor, missing_minor)
    if not missing_minor or not 0 < balance.net_minor == balance.paid_minor:
        return 0
    policy = settings.policies.get(order.policy)
    return missing_minor if policy and missing_minor <= policy.write_off.get(order.currency, 0) else 0


def set_write_off(tx: Tx, order: Order, written_off_minor: int, reason: str, note: str | None = None) -> None:
    """Change what is written off on a locked order. The caller must then evaluate the order."""
    detail = {"amount_minor": written_off_minor, "was": order.written_off_minor, "currency": order.currency}
    why = AuditEntry("order.written_off", reason=reason, detail=detail | ({"note": note} if note else {}))
    change(tx, [order.id], order.state, {"written_off_minor": written_off_minor}, why)


# Says whether a fix is to be left to a person.
Withhold = Callable[[Order, Verdict], bool]

_PAY = PreparedChange(as_paid())
_LATE = {Verdict.ASK_TO_REOPEN: Late.ASKED, Verdict.REVIEW: Late.REVIEW, Verdict.REFUND: Late.REFUND}


def evaluate_orders(
    tx: Tx, order_ids: Collection[int], *, withhold: Withhold | None = None, ask_for_refunds: bool = True
) -> dict[str, Verdict]:
    """Bring the states and cases of these locked orders into line with their money. It is safe to repeat.

    Returns the verdicts by order number, for the orders that got one. A watched order gets only its cases.
    """
    evaluated = orders_by_id(tx, order_ids) if order_ids else []
    if not evaluated:
        return {}
    entries = entries_of_orders(tx, [order.order_no for order in evaluated])
    listening = {source for source in {one.source for one in evaluated if one.closed_at} if shop_listens(tx, source)}
    verdicts: dict[str, Verdict] = {}
    alike: defaultdict[tuple[Verdict, str, int], list[Order]] = defaultdict(list)
    for n, order in enumerate(evaluated):
        balance = Balance.of(entries[order.order_no], order.currency)
        if order.watched:
            evaluated[n] = _follow_stages(tx, order, balance)
            continue
        listens = order.source in listening
        evaluated[n] = _follow_stages(tx, _with_write_off(tx, order, balance, listens=listens), balance)
        if verdict := verdict_for(evaluated[n], balance, tx.now, shop_listens=listens):
            verdicts[order.order_no] = Verdict.REVIEW if withhold and withhold(order, verdict) else verdict
            alike[verdicts[order.order_no], order.state, len(balance.payments)].append(evaluated[n])
    for (verdict, state, payments), group in alike.items():
        if state == State.PENDING:
            _apply_to_pending(tx, group, verdict)
        else:
            _apply_to_closed(tx, group, verdict, payments, entries)
    evaluated = orders_by_id(tx, [order.id for order in evaluated]) if verdicts else evaluated
    newly_owed = _align_cases(tx, evaluated, entries, listening)
    if ask_for_refunds:
        _ask_for_refunds(tx, newly_owed, entries)
    return verdicts


def _follow_stages(tx: Tx, order: Order, balance: Balance) -> Order:
    """Apply the money of an order that is paid in instalments or after shipping, and return it as it then is."""
    if not (order.instalments or order.collect_by):
        return order
    is_paid = paid_in_full_at(order, balance) is not None
    if order.awaits_collection and is_paid:
        mark_collected(tx, order)
    elif (is_paid and order.state == State.PENDING) or not follow_instalments(tx, order, balance):
        return order
    return orders_by_id(tx, [order.id])[0]


def _with_write_off(tx: Tx, order: Order, balance: Balance, *, listens: bool) -> Order:
    """Bring what is written off into line with the order's money and its policy."""
    due_minor = _write_off_due(tx.settings, order, balance)
    if due_minor == order.written_off_minor:
        return order
    after = order._replace(written_off_minor=due_minor)
    if order.state == State.CLOSED and not order.written_off_minor:
        verdict = verdict_for(after, balance, tx.now, shop_listens=listens)
        if verdict not in (Verdict.REOPEN, Verdict.ASK_TO_REOPEN):
            return order
    set_write_off(tx, order, due_minor, "not_needed" if order.written_off_minor else "policy")
    return after


def _apply_to_pending(tx: Tx, group: Sequence[Order], verdict: Verdict) -> None:
    ids = [order.id for order in group]
    with_attempts = [order.id for order in group if order.has_attempts]
    if verdict == Verdict.MARK_PAID:
        note_force_called_off(tx, group)
        change(tx, ids, State.PENDING, _PAY, AuditEntry("order.paid"), event=EventType.PAID)
        if with_attempts:
            shut_other_attempts(tx, with_attempts)
        return
    if verdict == Verdict.REFUND:
        evaluate_orders(tx, close_as_forced(tx, group))
        return
    # Put the order on hold too, or it could time out before a person has decided the case.
    kind = CaseKind.PAID_BUT_PENDING
    wanted = [NewCase(kind, order.order_no, order.order_no, order.paid_minor, order.currency) for order in group]
    opened = {case.order_no for case in open_cases(tx, wanted)}
    to_hold = [order.id for order in group if order.order_no in opened]
    change(tx, to_hold, State.PENDING, on_hold(tx), AuditEntry("order.held", reason=kind))
    unqueue_attempts(tx, with_attempts)


def _apply_to_closed(
    tx: Tx, group: Sequence[Order], verdict: Verdict, payments: int, entries: Mapping[str, list[Entry]]
) -> None:
    ids = [order.id for order in group]
    if verdict == Verdict.REOPEN:
        why = AuditEntry("order.reopened", reason="late_payment")
        for order in group:
            balance = Balance.of(entries[order.order_no], order.currency)
            if deadline := deadline_on_reopening(order, balance):
                change(tx, [order.id], State.CLOSED, as_pending(deadline), why, event=EventType.REOPENED)
                follow_instalments(tx, orders_by_id(tx, [order.id])[0], balance)
                unqueue_attempts(tx, [order.id])
        change(tx, ids, State.CLOSED, as_paid(), why, event=EventType.REOPENED)  # those that are still closed
        return
    decided = {"late": _LATE[verdict].value, "late_payments": payments, "reopen_by": None, "reopen_deadline": None}
    if verdict == Verdict.ASK_TO_REOPEN:
        why = AuditEntry("order.reopen_requested", reason="late_payment")
        change(tx, ids, State.CLOSED, decided, why, event=EventType.REOPEN_REQUESTED)
    else:
        annotate(tx, ids, decided)


def _align_cases(
    tx: Tx, evaluated: Sequence[Order], entries: Mapping[str, list[Entry]], listening: Collection[str | None]
) -> list[tuple[Order, int]]:
    """Open, revise and end these orders' cases to match their money.

    `listening` has the sources whose events are delivered. Returns the orders that owe more than the shop has been
    asked to refund, each with what it owes.
    """
    history = cases_by_order(tx, [order.order_no for order in evaluated])
    to_open: list[NewCase] = []
    to_end: list[int] = []
    newly_owed, to_release = [], []
    for order in evaluated:
        listens = order.source in listening
        wanted = wanted_cases(order, entries[order.order_no], history[order.order_no], shop_listens=listens)
        still_open = {case.key: case for case in history[order.order_no] if case.resolved_at is None}
        lapsed = [case for case in still_open.values() if has_lapsed(case, order, wanted)]
        to_end += [case.id for case in lapsed]
        if order.wait == Wait.HELD and any(map(_brought_the_hold, lapsed)):
            to_release.append(order)
        _revise_missing_money(tx, order, [case for case in still_open.values() if case not in lapsed])
        told_minor = max((case.params.get("told_minor", 0) for case in still_open.values()), default=0)
        for new in wanted:
            old = still_open.get(new.key)
            if old is None:
                to_open.append(new)
            elif (old.amount_minor, old.params) != (new.amount_minor, new.params):
                revise_case(tx, old, new.amount_minor, new.params)
            owed_minor = (new.amount_minor or 0) if new.kind == CaseKind.REFUND_DUE and not order.watched else 0
            if owed_minor > max((old and old.amount_minor) or 0, told_minor):
                newly_owed.append((order, owed_minor))
    end_cases(tx, to_end)
    open_cases(tx, to_open)
    for order in to_release:
        change(tx, [order.id], order.state, on_timer(), AuditEntry("order.released", reason="case_ended"))
    return newly_owed


def _revise_missing_money(tx: Tx, order: Order, still_open: Sequence[Case]) -> None:
    """Keep a case about money that was taken back or not collected at what the order lacks, as some of it comes."""
    short_minor = order.amount_minor - order.paid_minor
    for case in still_open:
        was_taken_back = case.kind == CaseKind.TAKEN_BACK and case.params["cause"] == "paid"
        if (was_taken_back or case.kind == CaseKind.UNCOLLECTED) and case.amount_minor != short_minor:
            revise_case(tx, case, short_minor, case.params)


def held_for_lost_money(case: Case) -> bool:
    """Return whether this is a `taken_back` case that put its order on hold."""
    return case.kind == CaseKind.TAKEN_BACK and bool(case.params.get("held"))


def _brought_the_hold(case: Case) -> bool:
    return case.kind == CaseKind.PAID_BUT_PENDING or held_for_lost_money(case)


def _ask_for_refunds(tx: Tx, newly_owed: Sequence[tuple[Order, int]], entries: Mapping[str, list[Entry]]) -> None:
    """Send `order.refund_due` for these orders.

    Skip an order with a payment that is larger than its amount and known only from a statement: the line may be wrong.
    """
    too_large = [
        entry
        for order, _ in newly_owed
        for entry in entries[order.order_no]
        if entry.kind == Kind.PAYMENT and entry.currency == order.currency and entry.amount_minor > order.amount_minor
    ]
    doubted = {entry.order_no for entry in with_records(tx, too_large) if entry.routes == [Route.STATEMENT]}
    by_amount = defaultdict(list)
    for order, owed_minor in newly_owed:
        if order.order_no not in doubted:
            by_amount[owed_minor].append(order.id)
    for amount_minor, ids in by_amount.items():
        emit(tx, ids, EventType.REFUND_DUE, refund_due_minor=amount_minor)

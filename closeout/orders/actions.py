"""The actions that the shop or a person can take on an order, such as ship, cancel, hold and reopen.

They expect an order that `order_to_change` has locked, and are safe to repeat. The shop's answers to a request to
reopen are handled here too, and so is the chore that reviews old holds.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import exists, func, select

from closeout.clock import rfc3339, to_ms
from closeout.errors import Conflict, Invalid, label_of
from closeout.orders import transition
from closeout.orders.attempts import (
    MAX_ATTEMPTS,
    NewAttempt,
    queue_attempts,
    shut_other_attempts,
    store_attempts,
    unqueue_attempts,
)
from closeout.orders.cases import (
    IS_OPEN,
    CaseKind,
    NewCase,
    Resolution,
    end_cases,
    end_cases_of_orders,
    find_cases,
    open_cases,
)
from closeout.orders.collection import start_collection
from closeout.orders.creation import claim_early_money
from closeout.orders.evaluation import evaluate_orders, set_write_off, shortfall_minor
from closeout.orders.events import EventType, asks_before_reopening
from closeout.orders.instalments import covered_by
from closeout.orders.ledger.entries import Balance, entries_of_orders
from closeout.orders.model import BATCH, LIVE, STATE_WORDS, Order, find_orders, order_to_change, wrong_state
from closeout.orders.transition import annotate, change
from closeout.orders.verdicts import deadline_on_reopening, paid_in_full_at
from closeout.services.accounts import check_account
from closeout.services.audit.log import AuditEntry, record
from closeout.services.audit.search import AuditFilter, search
from closeout.store import Actor, Store, Tx
from closeout.store.sql import among
from closeout.store.tables.cases import cases
from closeout.store.tables.orders import CloseReason, Late, State, Wait, attempts, deliveries, events, orders

# A reopened order that has less time left than this would close before anybody could pay it.
_LEAST_TIME_TO_PAY = timedelta(minutes=1)


def audit_entry(action: str, reason: str | None = None, note: str | None = None, **detail: object) -> AuditEntry:
    """Build an audit entry for `change`, with the person's note if there is one."""
    return AuditEntry(action, reason=reason, detail=(detail | {"note": note} if note else detail) or None)


def ship(tx: Tx, order: Order, note: str | None = None, *, is_authorised: bool = False) -> None:
    """Ship an order. An unpaid one must be paid on delivery, or have a payment that is authorised."""
    may_ship_unpaid = (order.pay_on_delivery or is_authorised) and order.wait != Wait.FORCING
    if order.state == State.PAID:
        change(tx, [order.id], order.state, transition.as_shipped(), audit_entry("order.shipped", note=note))
    elif order.state == State.PENDING and may_ship_unpaid:
        shipped = audit_entry("order.shipped", "authorised" if is_authorised else "pay_on_delivery", note)
        change(tx, [order.id], order.state, transition.as_shipped_unpaid(), shipped)
        start_collection(tx, [order])
        evaluate_orders(tx, [order.id])
    elif order.state not in (State.SHIPPED, State.COMPLETED):
        raise wrong_state(order)


def confirm(tx: Tx, order: Order, note: str | None = None) -> None:
    if order.state == State.SHIPPED:
        confirmed = audit_entry("order.completed", "confirmed", note)
        change(tx, [order.id], order.state, transition.as_completed(), confirmed, event=EventType.COMPLETED)
        evaluate_orders(tx, [order.id])
    elif order.state != State.COMPLETED:
        raise wrong_state(order)


def cancel(tx: Tx, order: Order, note: str | None = None) -> None:
    cancelled = audit_entry("order.cancelled", CloseReason.CANCELLED, note)
    is_refused_parcel = order.state == State.SHIPPED and order.awaits_collection
    if order.state in (State.PENDING, State.PAID) or is_refused_parcel:
        close_now(tx, [order], CloseReason.CANCELLED, cancelled)
    elif order.state != State.CLOSED:
        raise wrong_state(order)
    elif order.late in (Late.ASKED, Late.REVIEW):
        # Only a late payment that is awaiting a decision is turned down here. Many shops answer every order.closed
        # with a cancel, and that must not rule out a late payment which has yet to arrive.
        final = {"close_reason": CloseReason.CANCELLED.value, "late": Late.REFUND.value}
        change(tx, [order.id], order.state, final | {"reopen_by": None, "reopen_deadline": None}, cancelled)
        evaluate_orders(tx, [order.id])


def force_close(tx: Tx, order: Order, note: str) -> None:
    """Close a live order at once. Its open attempts are shut afterwards, and any money found then is owed back."""
    if order.state in LIVE:
        close_now(tx, [order], CloseReason.FORCED, audit_entry("order.force_closed", CloseReason.FORCED, note))
    elif order.state != State.CLOSED:
        raise wrong_state(order)


def close_now(tx: Tx, locked: Sequence[Order], reason: CloseReason, entry: AuditEntry) -> None:
    """Close live orders whatever their deadlines."""
    for state in LIVE:
        ids = [order.id for order in locked if order.state == state]
        change(tx, ids, state, transition.as_closed(reason), entry, event=EventType.CLOSED)
    queue_attempts(tx, [order.id for order in locked if order.has_attempts])
    evaluate_orders(tx, [order.id for order in locked])


def undo_close(tx: Tx, order: Order, timer: transition.Values, entry: AuditEntry) -> None:
    """Put a closed order back as it was, because the shop never closed it. The caller must then evaluate it.

    `timer` arms the order, or puts it on hold.
    """
    # The events queued behind the close resulted from it, so drop them too. A timer's did not, and fires only once.
    is_timer = exists().where(events.c.id == deliveries.c.event_id, events.c.type == EventType.TIMER.value)
    tx.conn.execute(deliveries.delete().where(deliveries.c.order_id == order.id, ~is_timer))
    owed = among(cases.c.kind, [CaseKind.REFUND_DUE.value, CaseKind.PAID_BUT_CLOSED.value])
    its_own = find_cases(tx, cases.c.order_no == order.order_no, owed, IS_OPEN)
    end_cases(tx, [case.id for case in its_own], Resolution.WITHDRAWN)
    change(tx, [order.id], order.state, {**transition.as_before_the_close(), **timer}, entry, undoes=True)
    unqueue_attempts(tx, [order.id])


def hold(tx: Tx, order: Order, note: str | None = None, review_at: datetime | None = None) -> None:
    if order.state not in LIVE:
        raise wrong_state(order)
    if order.wait == Wait.FORCING and not tx.actor.is_human:
        raise Conflict(
            "wrong_state", "Order %(order_no)s cannot be held: a person has forced its close.", order_no=order.order_no
        )
    if order.wait != Wait.HELD or review_at not in (None, order.review_at):
        held = audit_entry("order.held", note=note, **({"review_at": rfc3339(review_at)} if review_at else {}))
        change(tx, [order.id], order.state, transition.on_hold(tx, review_at), held)
        unqueue_attempts(tx, [order.id])


def release(tx: Tx, order: Order, note: str | None = None) -> None:
    if order.wait == Wait.HELD:
        change(tx, [order.id], order.state, transition.on_timer(), audit_entry("order.released", note=note))
        end_cases_of_orders(tx, [order.order_no], CaseKind.HOLD_REVIEW, CaseKind.SHOP_REFUSED)
        evaluate_orders(tx, [order.id])


def extend(tx: Tx, order: Order, deadline: datetime, note: str | None = None) -> None:
    """Move the deadline of the order's stage, or the limit for its money if it was shipped unpaid."""
    if order.collect_by and order.awaits_collection:
        if to_ms(deadline) != to_ms(order.collect_by):
            entry = audit_entry(
                "order.extended", "collection", note, due=rfc3339(deadline), was=rfc3339(order.collect_by)
            )
            change(tx, [order.id], order.state, transition.collected_by(deadline), entry)
            evaluate_orders(tx, [order.id])
        return
    if order.deadline is None:
        raise Conflict(
            "wrong_state",
            "Order %(order_no)s has no deadline to move: its state is %(state)s.",
            order_no=order.order_no,
            state=label_of(STATE_WORDS, order.state),
        )
    if to_ms(deadline) != to_ms(order.deadline):
        moved = transition.on_timer_unless_held(transition.ms(deadline))
        change(
            tx, [order.id], order.state, moved, audit_entry("order.extended", note=note, was=rfc3339(order.deadline))
        )
        unqueue_attempts(tx, [order.id])


def amend(tx: Tx, order: Order, amount_minor: int, note: str | None = None) -> None:
    if amount_minor == order.amount_minor and order.state != State.CLOSED:
        return
    if order.state != State.PENDING:
        raise wrong_state(order)
    amended = audit_entry(
        "order.amended", note=note, was=order.amount_minor, amount_minor=amount_minor, currency=order.currency
    )
    change(tx, [order.id], order.state, {"amount_minor": amount_minor}, amended)
    evaluate_orders(tx, [order.id])


def write_off(tx: Tx, order: Order, note: str) -> None:
    """Waive the rest of a partly paid order's amount, so that it counts as paid."""
    if order.state == State.CLOSED:
        raise wrong_state(order)
    if missing_minor := shortfall_minor(order):
        set_write_off(tx, order, order.written_off_minor + missing_minor, "person", note)
        evaluate_orders(tx, [order.id])
    elif not order.written_off_minor:
        raise Conflict(
            "nothing_to_write_off",
            "Order %(order_no)s is not partly paid, so it has no shortfall to write off.",
            order_no=order.order_no,
        )


def add_attempts(tx: Tx, order_no: str, given: Sequence[NewAttempt], version: int | None = None) -> None:
    """Add payment attempts to an order. It locks the order itself, since the references must be locked first."""
    for new in given:
        check_account(tx, new.account, "account")
    tx.lock_names({new.reference for new in given})
    order = order_to_change(tx, order_no, version)
    count = select(func.count()).where(attempts.c.order_id == order.id)
    if attach_attempts(tx, [(order, given)]) and tx.conn.execute(count).scalar_one() > MAX_ATTEMPTS:
        raise Conflict("too_many_attempts", "An order can have at most %(limit)s attempts.", limit=MAX_ATTEMPTS)


def attach_attempts(tx: Tx, given: Sequence[tuple[Order, Sequence[NewAttempt]]]) -> bool:
    """Store attempts of orders, all locked, and queue those that come too late. Return whether any was new."""
    added = store_attempts(tx, {order.id: listed for order, listed in given})
    for new in (new for _, listed in given for new in listed if new.payable_until):  # for every order that shares it
        same = (attempts.c.account == new.account) & (attempts.c.reference == new.reference)
        tx.conn.execute(attempts.update().where(same).values(payable_until=new.payable_until))
    for order in (order for order, _ in given if order.id in added):
        listed = [{"account": new.account, "reference": new.reference} for new in added[order.id]]
        change(tx, [order.id], order.state, {"has_attempts": True}, audit_entry("order.attempt_added", attempts=listed))
        if order.watched:
            continue
        if order.state == State.CLOSED or order.wait in (Wait.ASKING, Wait.GATEWAY, Wait.FORCING):
            queue_attempts(tx, [order.id])
        elif order.state != State.PENDING and not order.awaits_collection:
            shut_other_attempts(tx, [order.id])
    if added:
        claim_early_money(tx, [new.reference for listed in added.values() for new in listed])
    return bool(added)


def needs_new_deadline(tx: Tx, order: Order) -> bool:
    """Return whether this closed order would be reopened as pending rather than as paid."""
    balance = _balance(tx, order)
    paid_elsewhere = order.paid_at is not None and not balance.entries
    return not paid_elsewhere and paid_in_full_at(order, balance) is None


def reopen(tx: Tx, order: Order, note: str, deadline: datetime | None = None) -> None:
    """Reopen a closed order. If the shop can be asked, ask it first, because it has released the stock."""
    if order.state != State.CLOSED:
        raise wrong_state(order)
    if order.late == Late.ASKED:
        return
    if not needs_new_deadline(tx, order):
        deadline = None
    elif deadline is None or deadline <= tx.now:
        raise Invalid(
            "deadline_needed",
            "Order %(order_no)s is not paid in full, so reopening it needs a new deadline in the future.",
            field="deadline",
            order_no=order.order_no,
        )
    if asks_before_reopening(tx, order.source):
        asked = {"late": Late.ASKED.value, "reopen_by": tx.actor.name, "reopen_deadline": deadline}
        entry = audit_entry("order.reopen_requested", "person", note)
        change(tx, [order.id], order.state, asked, entry, event=EventType.REOPEN_REQUESTED)
    else:
        _bring_back(tx, order, deadline, audit_entry("order.reopened", "person", note))
    evaluate_orders(tx, [order.id])


def shop_agreed_to_reopen(tx: Tx, order: Order, entry: AuditEntry) -> None:
    """Reopen an order whose stock the shop has reserved again. `entry` says who reported it: the shop or a person."""
    if order.state != State.CLOSED:
        return
    if order.late == Late.ASKED:
        asked_for = order.reopen_deadline or deadline_on_reopening(order, _balance(tx, order))
        deadline = renewed_deadline(tx, order, asked_for) if asked_for and needs_new_deadline(tx, order) else None
        _bring_back(tx, order, deadline, entry)
        if deadline and deadline != asked_for:
            record(tx, "order.extended", order_no=order.order_no, reason="late_answer", due=rfc3339(deadline))
        evaluate_orders(tx, [order.id])
    else:
        repeat_close(tx, order)


def renewed_deadline(tx: Tx, order: Order, deadline: datetime) -> datetime:
    """Return the deadline to reopen an order with, given the one that it was to get when the shop was asked.

    If that has run out meanwhile, the buyer gets the same length of time again, counted from now.
    """
    if deadline - tx.now >= _LEAST_TIME_TO_PAY:
        return deadline
    requests = search(tx, AuditFilter(order_no=order.order_no, action="order.reopen_requested"), limit=1).rows
    return tx.now + max(deadline - (requests[0].at if requests else tx.now), _LEAST_TIME_TO_PAY)


def repeat_close(tx: Tx, order: Order) -> None:
    """Send `order.closed` again, so that the shop releases the stock that it reserved to reopen the order.

    This is needed when the order was refunded or cancelled while the shop was being asked.
    """
    change(
        tx, [order.id], order.state, {}, audit_entry("order.close_repeated", "reopen_lapsed"), event=EventType.CLOSED
    )


def shop_refused_to_reopen(tx: Tx, order: Order, entry: AuditEntry) -> None:
    if order.late == Late.ASKED:
        refused = {"late": Late.REFUND.value, "late_payments": len(_balance(tx, order).payments)}
        forgotten = {"reopen_by": None, "reopen_deadline": None}
        change(tx, [order.id], State.CLOSED, refused | forgotten, entry)
        evaluate_orders(tx, [order.id])


def as_pending_again(tx: Tx, order: Order, deadline: datetime) -> transition.Values:
    """Return the values that make an order pending again. An instalment whose money has gone is due once more."""
    covered_minor = order.covered_minor and min(order.covered_minor, covered_by(order, _balance(tx, order)))
    return {**transition.as_pending(deadline), "covered_minor": covered_minor}


def _bring_back(tx: Tx, order: Order, deadline: datetime | None, entry: AuditEntry) -> None:
    values = as_pending_again(tx, order, deadline) if deadline else transition.as_paid()
    change(tx, [order.id], State.CLOSED, values, entry, event=EventType.REOPENED)
    unqueue_attempts(tx, [order.id])


def _balance(tx: Tx, order: Order) -> Balance:
    return Balance.of(entries_of_orders(tx, [order.order_no])[order.order_no], order.currency)


def review_holds(store: Store) -> int:
    """Open a case for each held order whose review date has come, and return how many there were."""
    total = 0
    while True:
        with store.write(Actor.system("holds")) as tx:
            due = find_orders(tx, orders.c.wait == Wait.HELD.value, orders.c.review_at <= tx.now, lock=True)
            kind = CaseKind.HOLD_REVIEW
            open_cases(tx, [NewCase(kind, one.order_no, one.order_no, one.amount_minor, one.currency) for one in due])
            annotate(tx, [order.id for order in due], {"review_at": None})
        total += len(due)
        if len(due) < BATCH:
            return total

"""Handling orders whose money is taken back, by a statement's withdrawal, by a person or by later evidence.

The shop may have acted on the events that it was sent, so such an order never returns to an earlier state by itself. It
gets a `taken_back` case.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import func, select

from closeout.movements import OUTWARD, Kind
from closeout.orders.cases import CaseKind, NewCase, Resolution, cases_of_orders, open_cases, revise_case
from closeout.orders.evaluation import evaluate_orders, set_write_off
from closeout.orders.events import EventType
from closeout.orders.ledger.entries import Balance, Entry, entries_of_orders
from closeout.orders.model import LIVE, Order, orders_by_id
from closeout.orders.transition import annotate, change, on_hold
from closeout.orders.verdicts import deadline_on_reopening, paid_in_full_at
from closeout.services.audit.log import AuditEntry
from closeout.store import Tx
from closeout.store.sql import among
from closeout.store.tables.audit import audit
from closeout.store.tables.cases import cases
from closeout.store.tables.orders import CloseReason, Late, State, Wait, events

_MADE_PAID = ("order.paid", "order.reopened")


def review_losses(tx: Tx, changes: Sequence[tuple[Entry | None, Entry | None]], known: Mapping[str, Order]) -> None:
    """Review the locked orders that lost money in these ledger changes. Their sums must be up to date already."""
    if not any(was and was.order_no in known for was, _ in changes):
        return
    gains, left = Counter[tuple[str | None, bool]](), defaultdict[str | None, dict[int, Entry]](dict)
    for was, now in changes:
        for sign, entry in ((-1, was), (1, now)):
            if entry and (entry.kind == Kind.PAYMENT or entry.kind in OUTWARD):
                gains[entry.order_no, entry.kind in OUTWARD] += sign * entry.amount_minor
        if was and was.order_no in known and (now is None or now.order_no != was.order_no):
            left[was.order_no][was.id] = was
    lost_payment, lost_refund = ({no for no in known if gains[no, is_outward] < 0} for is_outward in (False, True))
    _uncover(tx, left, lost_refund)
    affected_ids = [known[order_no].id for order_no in lost_payment | lost_refund if not known[order_no].watched]
    if not affected_ids:
        return
    for order in orders_by_id(tx, affected_ids):
        if order.order_no in lost_payment and order.written_off_minor and order.paid_minor < order.amount_minor:
            set_write_off(tx, order, 0, "taken_back")
    now_orders = orders_by_id(tx, affected_ids)
    entries = entries_of_orders(tx, [order.order_no for order in now_orders])
    balances = {order.id: Balance.of(entries[order.order_no], order.currency) for order in now_orders}
    _review_paid(
        tx,
        [one for one in now_orders if one.order_no in lost_payment and one.state not in (State.PENDING, State.CLOSED)],
    )
    _review_instalments(tx, [one for one in now_orders if one.order_no in lost_payment and one.state == State.PENDING])
    for order in (one for one in now_orders if one.state == State.CLOSED):
        _review_closed(tx, order, balances[order.id], lost_payment=order.order_no in lost_payment)
    # The refund may well have been made, and be listed by the corrected file, so the shop is not asked for it again.
    evaluate_orders(tx, [order.id for order in now_orders if order.order_no in lost_refund], ask_for_refunds=False)


def take_back_write_off(tx: Tx, order: Order, note: str) -> None:
    """Undo the write-off of a locked order. The caller must then evaluate the order."""
    set_write_off(tx, order, 0, "taken_back", note)
    if order.state not in (State.PENDING, State.CLOSED):
        _review_paid(tx, orders_by_id(tx, [order.id]))


def _uncover(tx: Tx, left: Mapping[str | None, Mapping[int, Entry]], lost_refund: Collection[str]) -> None:
    """Remove the ledger rows that have left an order from its cases' `covers`, since their ids may be reused."""
    for case in cases_of_orders(tx, [order_no for order_no in left if order_no]) if left else ():
        if case.covers and (gone := left[case.order_no].keys() & case.covers):
            rested_on_a_refund = case.resolution == Resolution.REFUNDED and case.order_no in lost_refund
            covers = [one for one in case.covers if one not in gone]
            values = {"covers": None if rested_on_a_refund or not covers else covers}
            tx.conn.execute(cases.update().where(cases.c.id == case.id).values(values))


def _review_paid(tx: Tx, paid: Sequence[Order]) -> None:
    short = [order for order in paid if order.owed_minor and not order.awaits_collection]
    # An order that came in as paid, from a file or a source, did not owe its state to that money.
    began_elsewhere = [order.order_no for order in short if order.imported or order.source]
    made_paid = select(audit.c.order_no).where(
        among(audit.c.order_no, began_elsewhere), among(audit.c.action, _MADE_PAID)
    )
    paid_elsewhere = set(began_elsewhere).difference(tx.conn.scalars(made_paid)) if began_elsewhere else set()
    short = [order for order in short if order.order_no not in paid_elsewhere]
    _hold_with_a_case(tx, "paid", [(order, order.amount_minor - order.paid_minor) for order in short])


def _review_instalments(tx: Tx, pending: Sequence[Order]) -> None:
    short = [(one, one.covered_minor - one.paid_minor) for one in pending if one.paid_minor < one.covered_minor]
    _hold_with_a_case(tx, "instalment_paid", short)


def _hold_with_a_case(tx: Tx, cause: str, short: Sequence[tuple[Order, int]]) -> None:
    """Open a case for each order, about the amount that it lacks, and put the live ones on hold."""
    to_hold = {order.id for order, _ in short if order.state in LIVE and order.wait != Wait.HELD}
    _open_or_revise(tx, [_case(order, cause, minor, held=order.id in to_hold) for order, minor in short])
    for state in LIVE:
        ids = [order.id for order, _ in short if order.id in to_hold and order.state == state]
        change(tx, ids, state, on_hold(tx), AuditEntry("order.held", reason=CaseKind.TAKEN_BACK))


def _review_closed(tx: Tx, order: Order, balance: Balance, *, lost_payment: bool) -> None:
    payments = len(balance.payments)
    if order.close_reason == CloseReason.REFUNDED and balance.net_minor > 0:
        annotate(tx, [order.id], {"late": Late.REVIEW.value, "late_payments": payments})
        _open_or_revise(tx, [_case(order, "closed", balance.net_minor)])
    if not lost_payment:
        return
    if paid_in_full_at(order, balance) or order.reopen_deadline or deadline_on_reopening(order, balance):
        annotate(tx, [order.id], {"late_payments": min(order.late_payments, payments)})
    else:
        # If the shop agrees to reopen after this, it is told to release the stock again.
        annotate(tx, [order.id], {"late": None, "late_payments": 0, "reopen_by": None})
        if order.late == Late.ASKED:
            _open_or_revise(tx, [_case(order, "reopen_requested", order.amount_minor)])
    if order.paid_at and not order.imported and not payments:
        annotate(tx, [order.id], {"paid_at": None})  # or it would count as paid elsewhere, and its price as owed back
    asked = select(func.max(events.c.refund_due_minor)).where(
        events.c.order_id == order.id, events.c.type == EventType.REFUND_DUE.value
    )
    if (told_minor := tx.conn.scalar(asked) or 0) > balance.paid_minor:
        _open_or_revise(tx, [_case(order, "refund_due", told_minor - balance.paid_minor, told_minor=told_minor)])


def _open_or_revise(tx: Tx, wanted: Sequence[NewCase]) -> None:
    """Open these cases. One that is open already, from an earlier loss, gets the new amount."""
    opened = {case.key for case in open_cases(tx, wanted)}
    if left := {new.key: new for new in wanted if new.key not in opened}:
        for case in cases_of_orders(tx, [new.order_no or "" for new in left.values()]):
            if (new := left.get(case.key)) and case.resolved_at is None and case.amount_minor != new.amount_minor:
                revise_case(tx, case, new.amount_minor, {**new.params, **case.params})


def _case(order: Order, cause: str, amount_minor: int, **params: object) -> NewCase:
    """Build a `taken_back` case. `cause` names what the shop was told."""
    subject = f"{cause}:{order.order_no}"
    return NewCase(
        CaseKind.TAKEN_BACK, subject, order.order_no, amount_minor, order.currency, {"cause": cause, **params}
    )

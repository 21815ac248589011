"""Leaving out the payment that a shop records only because Closeout told it of the money.

Such an *echo* has the time when the shop was told, an id of the shop's own and the whole amount, however the buyer
paid. Taken for money, it would make the order look paid twice, and keep it paid after its statement was withdrawn.
A call to the shop's route is noted before it is made. An event or a case is known from the order.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime

from sqlalchemy import select

from closeout.movements import Kind, Route
from closeout.orders.cases import IS_OPEN, CaseKind, find_cases
from closeout.orders.ledger.entries import Entry, entries_of_orders
from closeout.orders.ledger.records import id_kind
from closeout.orders.ledger.storage import with_records
from closeout.orders.model import Order
from closeout.services.audit import log as audit
from closeout.shop.sources.copies import Copy
from closeout.shop.sources.rows import PaymentRow, Rows
from closeout.shop.sources.shards import ConfiguredSource
from closeout.store import Tx
from closeout.store.sql import among
from closeout.store.tables.cases import cases
from closeout.store.tables.orders import Late, State, orders
from closeout.store.tables.sources import source_echoes
from closeout.store.writes import insert_new

_UNPAID = (State.PENDING, State.CLOSED)
_TELLS_OF_MONEY = cases.c.kind.in_([CaseKind.PAID_BUT_PENDING.value, CaseKind.PAID_BUT_CLOSED.value]) & IS_OPEN
# An echo is not expected any more once its order is not to be marked paid, as after a refund.
_IS_TO_BE_PAID = orders.c.state.not_in([one.value for one in _UNPAID]) | (orders.c.late == Late.ASKED.value)
_ECHOES = (
    select(source_echoes)
    .join_from(source_echoes, orders, orders.c.order_no == source_echoes.c.order_no)
    .where(source_echoes.c.payment_id.is_not(None) | _IS_TO_BE_PAID)
)


def expect_echo(tx: Tx, order: Order, rows: Rows) -> None:
    """Note that the shop's next payment for a locked order is an echo. `rows` is the last look before asking for it."""
    stop_expecting(tx, [order.order_no])
    if order.paid_minor and not order.reopen_deadline:
        earlier_ids = [payment.movement.ids[0] for payment in rows.payments]
        insert_new(tx.conn, source_echoes, [{"order_no": order.order_no, "earlier_ids": earlier_ids}])


def stop_expecting(tx: Tx, order_nos: Collection[str]) -> None:
    if order_nos:
        unmet = among(source_echoes.c.order_no, order_nos) & source_echoes.c.payment_id.is_(None)
        tx.conn.execute(source_echoes.delete().where(unmet))


def echoes_of(tx: Tx, order_nos: Collection[str]) -> set[tuple[str, str]]:
    """Return the echoes that these orders have had, as pairs of order number and payment id."""
    query = select(source_echoes.c.order_no, source_echoes.c.payment_id)
    found = tx.conn.execute(query.where(among(source_echoes.c.order_no, order_nos))) if order_nos else ()
    return {(order_no, payment_id) for order_no, payment_id in found if payment_id}


def with_echoes(tx: Tx, order_nos: Collection[str]) -> set[str]:
    """Return those of these orders that have had an echo or may expect one."""
    query = select(source_echoes.c.order_no).where(among(source_echoes.c.order_no, order_nos))
    return set(tx.conn.scalars(query)) if order_nos else set()


def without_echoes(
    tx: Tx, shop: ConfiguredSource, rows: Rows, locked: Mapping[str, Order], copies: Mapping[str, Copy]
) -> Sequence[PaymentRow]:
    """Return the payments and refunds that are real. `locked` and `copies` are as they were before these rows."""
    if not rows.payments and not locked:
        return []
    noted = tx.conn.execute(_ECHOES.where(among(source_echoes.c.order_no, rows.numbers()))).all()
    echoes = {one.order_no: one.payment_id for one in noted if one.payment_id}
    expected = {one.order_no: one.earlier_ids for one in noted if not one.payment_id}
    # A payment with a gateway's id is real.
    doubtful = [
        one
        for one in rows.payments
        if one.movement.kind == Kind.PAYMENT and one.order_no not in echoes and not id_kind(one.movement.ids[0])
    ]
    told_at = _times_told(tx, shop, [locked[one.order_no] for one in doubtful if one.order_no in locked], copies)
    known = _payments_of(tx, {*expected, *told_at})
    for payment in doubtful:
        order_no, payment_id = payment.order_no, payment.movement.ids[0]
        if order_no in echoes or any(payment_id in entry.ids for entry in known.get(order_no, ())):
            continue
        if order_no in expected:
            is_copy = payment_id not in expected[order_no]
        else:
            is_copy = order_no in told_at and _follows(payment, told_at[order_no], known[order_no])
        if is_copy:
            echoes[order_no] = payment_id
            _keep(tx, order_no, payment_id)
    # Payments are read after their order, so a paid row that comes without an echo will have none.
    paid = {number for number, row in rows.orders.items() if row.state not in _UNPAID}
    stop_expecting(tx, paid & expected.keys())
    return [one for one in rows.payments if not is_echo(one, echoes.items())]


def is_echo(payment: PaymentRow, echoes: Collection[tuple[str, str]]) -> bool:
    return payment.movement.kind == Kind.PAYMENT and (payment.order_no, payment.movement.ids[0]) in echoes


def _times_told(tx: Tx, shop: ConfiguredSource, of: Iterable[Order], copies: Mapping[str, Copy]) -> dict[str, datetime]:
    """Return when an event or a case told of each order's money, for the orders whose rows have yet to show it."""
    unshown = {
        order.order_no: order
        for order in of
        if order.paid_minor > order.refunded_minor
        and (copy := copies.get(order.order_no))
        and (order.pay_on_delivery or (copy.state in _UNPAID and (order.watched or not shop.source.actions.mark_paid)))
    }
    if not unshown:
        return {}
    told_at = {number: order.paid_at for number, order in unshown.items() if order.paid_at}
    found = find_cases(tx, among(cases.c.order_no, unshown), _TELLS_OF_MONEY)
    return told_at | {case.order_no: case.opened_at for case in found if case.order_no}


def _payments_of(tx: Tx, order_nos: Collection[str]) -> dict[str, list[Entry]]:
    entries = entries_of_orders(tx, order_nos) if order_nos else {}
    payments = {number: [one for one in entries[number] if one.kind == Kind.PAYMENT] for number in order_nos}
    if found := [one for listed in payments.values() for one in listed]:
        with_records(tx, found)
    return payments


def _follows(payment: PaymentRow, told_at: datetime, known: Sequence[Entry]) -> bool:
    """Return whether a payment is dated after the shop was told of money in its account that it had not listed."""
    at, account = payment.movement.at, payment.movement.account
    same_account = (entry for entry in known if not account or entry.account in (None, account))
    is_unlisted = any(Route.SOURCE not in entry.routes for entry in same_account)
    return is_unlisted and at is not None and at >= told_at.replace(microsecond=0)  # many shops keep whole seconds


def _keep(tx: Tx, order_no: str, payment_id: str) -> None:
    stop_expecting(tx, [order_no])
    insert_new(tx.conn, source_echoes, [{"order_no": order_no, "earlier_ids": [], "payment_id": payment_id}])
    audit.record(tx, "source.payment_echoed", order_no=order_no, reference=payment_id)

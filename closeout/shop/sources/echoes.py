"""Leaving out the payment that a shop records only because Closeout asked for the order to be marked paid.

Such an *echo* has the time of the call, an id of the shop's own and the whole amount, however the buyer paid. Taken for
money, it would make the order look paid twice, and keep it paid after its statement was withdrawn.
"""

from collections.abc import Collection, Sequence

from sqlalchemy import select

from closeout.movements import Kind
from closeout.orders.ledger.records import id_kind
from closeout.orders.model import Order
from closeout.services.audit import log as audit
from closeout.shop.sources.rows import PaymentRow, Rows
from closeout.store import Tx
from closeout.store.sql import among
from closeout.store.tables.orders import Late, State, orders
from closeout.store.tables.sources import source_echoes
from closeout.store.writes import insert_new

# An echo is not expected any more once its order is not to be marked paid, as after a refund.
_IS_TO_BE_PAID = orders.c.state.not_in([State.PENDING.value, State.CLOSED.value]) | (orders.c.late == Late.ASKED.value)
_ECHOES = (
    select(source_echoes)
    .join_from(source_echoes, orders, orders.c.order_no == source_echoes.c.order_no)
    .where(source_echoes.c.payment_id.is_not(None) | _IS_TO_BE_PAID)
)


def expect_echo(tx: Tx, order: Order, rows: Rows) -> None:
    """Note that the shop's next payment for a locked order is an echo. `rows` is the last look before asking for it."""
    stop_expecting(tx, [order.order_no])
    if order.paid_minor and not order.reopen_deadline and not rows.pays(order):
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


def without_echoes(tx: Tx, rows: Rows) -> Sequence[PaymentRow]:
    """Return the payments and refunds that are real. Their orders must be locked."""
    found = tx.conn.execute(_ECHOES.where(among(source_echoes.c.order_no, rows.numbers()))).all()
    echoes = {(one.order_no, one.payment_id or _first_new(tx, one.order_no, one.earlier_ids, rows)) for one in found}
    # Payments are read after their order, so a paid row that comes without an echo will have none.
    paid = {number for number, row in rows.orders.items() if row.state not in (State.PENDING, State.CLOSED)}
    stop_expecting(tx, [order_no for order_no, payment_id in echoes if payment_id is None and order_no in paid])
    return [one for one in rows.payments if not is_echo(one, echoes)]


def is_echo(payment: PaymentRow, echoes: Collection[tuple[str, str | None]]) -> bool:
    return payment.movement.kind == Kind.PAYMENT and (payment.order_no, payment.movement.ids[0]) in echoes


def _first_new(tx: Tx, order_no: str, earlier_ids: Collection[str], rows: Rows) -> str | None:
    """Take the order's first new payment for the expected echo, and return its id. One with a gateway's id is real."""
    for payment in rows.payments:
        payment_id = payment.movement.ids[0]
        is_new = payment.order_no == order_no and payment_id not in earlier_ids
        if is_new and payment.movement.kind == Kind.PAYMENT and not id_kind(payment_id):
            own = source_echoes.c.order_no == order_no
            tx.conn.execute(source_echoes.update().where(own).values(payment_id=payment_id))
            audit.record(tx, "source.payment_echoed", order_no=order_no, reference=payment_id)
            return payment_id
    return None

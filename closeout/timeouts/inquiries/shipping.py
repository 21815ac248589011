"""Shipping an order, which for an unpaid one may depend on whether its gateway holds an authorisation to capture."""

from contextlib import closing
from typing import NamedTuple

from sqlalchemy import select

from closeout.errors import Unavailable
from closeout.gateways import gateway_accounts, open_gateway
from closeout.gateways.causes import Unsure
from closeout.gateways.protocol import Answer, OrderTerms, TradeState
from closeout.movements import Route
from closeout.orders import actions
from closeout.orders.attempts import Sharer, orders_by_reference
from closeout.orders.instalments import payable_amounts
from closeout.orders.model import Order, order_to_change
from closeout.store import Actor, Store, Tx
from closeout.store.sql import among
from closeout.store.tables.orders import AttemptStatus, State, Wait, attempts
from closeout.timeouts.inquiries.money import GATEWAY, record_gateway_money


class _Trade(NamedTuple):
    account: str
    reference: str
    sharers: list[Sharer]


def ship_order(store: Store, actor: Actor, order_no: str, version: int | None, note: str | None) -> None:
    """Ship an order. If only an authorisation would allow that, ask the gateway now: an earlier one may have lapsed."""
    with store.write(actor) as tx:
        order = order_to_change(tx, order_no, version)
        if not (trades := _trades_to_ask(tx, order)):
            actions.ship(tx, order, note)
            return
    answers = [(trade, _ask(store, order, trade)) for trade in trades]
    if paid := [(trade, answer) for trade, answer in answers if answer.state == TradeState.PAID]:
        with store.write(GATEWAY) as tx:  # on its own, so that a refusal to ship cannot lose the money
            for trade, said in paid:
                record_gateway_money(tx, *trade, said.movements, said.discount_minor, Route.QUERY, said.extras_minor)
    with store.write(actor) as tx:
        order = order_to_change(tx, order_no, None if paid else version)
        actions.ship(tx, order, note, is_authorised=any(_covers(order, *pair) for pair in answers))


def _trades_to_ask(tx: Tx, order: Order) -> list[_Trade]:
    """Return the order's open trades that could hold an authorisation, unless it may ship without one or not at all."""
    if order.state != State.PENDING or order.pay_on_delivery or order.wait == Wait.FORCING:
        return []
    accounts = [name for name, account in gateway_accounts(tx.settings).items() if account.authorises]
    query = select(attempts.c.account, attempts.c.reference).where(
        attempts.c.order_id == order.id,
        among(attempts.c.account, accounts),
        attempts.c.status != AttemptStatus.SHUT.value,
    )
    return [
        _Trade(account, reference, orders_by_reference(tx, account, [reference])[reference])
        for account, reference in tx.conn.execute(query.order_by(attempts.c.id)).all()
    ]


def _ask(store: Store, order: Order, trade: _Trade) -> Answer:
    terms = OrderTerms(
        sum(one.amount_minor for one in trade.sharers),
        order.currency,
        min(one.created_at for one in trade.sharers),
        order.imported or order.source is not None,
        frozenset(payable_amounts(order.instalments, order.amount_minor)),
    )
    try:
        with closing(open_gateway(store.settings, trade.account)) as gateway:
            return gateway.query(order.order_no, trade.reference, terms)
    except Unsure as doubt:
        raise Unavailable(
            "gateway_unanswered",
            "Order %(order_no)s is not paid, and its gateway did not say whether a payment is authorised (%(cause)s).",
            order_no=order.order_no,
            cause=doubt.code,
        ) from None


def _covers(order: Order, trade: _Trade, answer: Answer) -> bool:
    """Return whether the trade's authorisation covers what the order owes, and the other orders that share it."""
    others_minor = sum(one.amount_minor for one in trade.sharers if one.order_no != order.order_no)
    held = answer.authorised
    return held is not None and held.currency == order.currency and held.amount_minor >= order.owed_minor + others_minor

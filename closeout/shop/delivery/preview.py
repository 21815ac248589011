"""Showing the requests that a source's actions would make for real orders. Nothing is sent, and secrets are hidden."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import ColumnElement, select

from closeout.errors import NotFound
from closeout.orders.model import Order, get_order
from closeout.settings.actions import ActionName
from closeout.shop.delivery.looks import shard_of
from closeout.shop.delivery.requests import Request, RequestBuilder, UnfitValue, Values, values_for
from closeout.shop.delivery.webhooks import CAUSES
from closeout.shop.sources.acting import HOLDS_ITS_AMOUNT, unpaid_past_grace
from closeout.shop.sources.intake import look_up
from closeout.shop.sources.reader import ShopReader
from closeout.shop.sources.shards import ConfiguredSource, SourceFailure
from closeout.store import Store, Tx
from closeout.store.tables.orders import CloseReason, State, orders


class PreviewedAction(NamedTuple):
    name: ActionName
    order_no: str | None  # None if the source has no order yet
    request: Request | None = None
    problem: str | None = None  # why the request could not be made


def preview_actions(store: Store, shop: ConfiguredSource, order_no: str | None = None) -> Iterator[PreviewedAction]:
    """Yield each action's request for this order, or else for the one that it is likeliest to be made for."""
    for name in shop.source.actions.given:
        with store.read() as tx:
            order = _named(tx, shop, order_no) if order_no else _example(tx, shop, name)
        if order is None:
            yield PreviewedAction(name, None)
            continue
        try:
            yield PreviewedAction(name, order.order_no, _request(store, shop, name, order))
        except SourceFailure as failure:
            yield PreviewedAction(name, order.order_no, problem=str(failure))
        except UnfitValue as unfit:
            yield PreviewedAction(name, order.order_no, problem=CAUSES[unfit.cause] % unfit.params)


def _request(store: Store, shop: ConfiguredSource, name: ActionName, order: Order) -> Request:
    shard = shard_of(store, shop, order.order_no)
    with ShopReader(shard) as reader:
        rows = look_up(reader, shard, [order.order_no])
    if rows.problems:
        raise rows.problems[0].failure()
    with store.read() as tx:
        values = values_for(tx, shop, name, order, rows.orders[order.order_no], "EVENT_ID")
        # What the order will have by the time of the call.
        to_come: Values = {"close_reason": CloseReason.UNPAID.value}
        if name != ActionName.CLOSE:
            to_come = {"payment_id": "PAYMENT_ID", "account": "ACCOUNT", "paid_at": tx.now}
    filled = {**values, **{key: value for key, value in to_come.items() if not values[key]}}
    return RequestBuilder(shop, filled, hide_secrets=True).build(shop.source.actions.given[name])


def _named(tx: Tx, shop: ConfiguredSource, order_no: str) -> Order:
    if (order := get_order(tx, order_no)).source != shop.name:
        raise NotFound(
            "order_not_found", "Order %(order_no)s is not from source %(name)s.", order_no=order_no, name=shop.name
        )
    return order


def _example(tx: Tx, shop: ConfiguredSource, name: ActionName) -> Order | None:
    is_pending = orders.c.state == State.PENDING.value
    likeliest_first: dict[ActionName, list[ColumnElement[bool]]] = {
        ActionName.CLOSE: [is_pending & unpaid_past_grace(tx), is_pending],
        ActionName.MARK_PAID: [is_pending & HOLDS_ITS_AMOUNT, is_pending],
        ActionName.REOPEN: [orders.c.state == State.CLOSED.value],
        ActionName.COMPLETE: [orders.c.state == State.SHIPPED.value],
    }
    newest = select(orders.c.order_no).where(orders.c.source == shop.name).order_by(orders.c.id.desc()).limit(1)
    for query in (*map(newest.where, likeliest_first[name]), newest):
        if order_no := tx.conn.scalar(query):
            return get_order(tx, order_no)
    return None

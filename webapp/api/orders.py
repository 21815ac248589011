"""Creating and reading orders."""

from typing import Literal

from apiflask import APIBlueprint
from flask import Response, jsonify, make_response

from closeout.backoffice.order_search import orders_after
from closeout.orders.creation import create_orders
from closeout.orders.events import order_document
from closeout.timeouts.firing import read_lazily
from webapp.api import answers
from webapp.api.auth import caller
from webapp.api.requests import BatchIn, OrderIn, PageQuery
from webapp.services import intake, store

bp = APIBlueprint("orders", __name__, tag="Orders")


class OrderQuery(PageQuery):
    state: Literal["", "pending", "overdue", "untracked", "paid", "shipped", "completed", "closed"] = ""


@bp.post("/orders")
@bp.input(OrderIn, arg_name="body")
@bp.output(answers.Order, 201)
@bp.doc(responses={200: "A repeat: the order as it is now."})
def create_order(body: OrderIn) -> Response:
    """Create an order

    A repeat is compared as it was sent, and keeps its first deadline. The same number with other content is a 409.
    """
    order, created = intake().create(caller(), body.as_new())
    return make_response(order, 201 if created else 200)


@bp.post("/orders/batch")
@bp.input(BatchIn, arg_name="body")
@bp.output(answers.BatchResult)
def create_batch(body: BatchIn) -> Response:
    """Create up to 1,000 orders, all or nothing"""
    batch = [order.as_new() for order in body.orders]
    with store().write(caller()) as tx:
        created = len(create_orders(tx, batch))
    return jsonify(created=created, existing=len(batch) - created)


@bp.get("/orders/<order_no:order_no>")
@bp.output(answers.Order)
def read_order(order_no: str) -> Response:
    """Read an order

    With the `lazy` backend on, reading an overdue order runs its timeout.
    """
    read_lazily(store(), order_no)
    with store().read() as tx:
        return answers.order_answer(tx, order_no)


@bp.get("/orders")
@bp.input(OrderQuery, location="query", arg_name="query")
@bp.output(answers.OrderPage)
def list_orders(query: OrderQuery) -> Response:
    """List orders, oldest first"""
    with store().read() as tx:
        found = orders_after(tx, query.after_id, query.limit + 1, state=query.state)
        listed = [order_document(order, tx.now) for order in found[: query.limit]]
    return jsonify(orders=listed, next_cursor=query.next_cursor([order.id for order in found]))

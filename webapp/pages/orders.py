"""Finding orders, and one order's page. Reading here never times an order out, so an overdue order shows as overdue."""

from flask import redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from closeout.backoffice.counts import order_counts
from closeout.backoffice.order_details import read_order_details
from closeout.backoffice.order_search import (
    MAX_SCANNED_ROWS,
    MOST_FOUND,
    VIEWS,
    OrderFilter,
    every_order,
    look_up,
    page_of_orders,
)
from closeout.money import to_major
from closeout.orders.model import Order
from closeout.services.accounts import named_accounts
from closeout.services.permissions import Permission
from closeout.store.tables.orders import CloseReason
from webapp.pages.shell import csv_response, inputs, page_blueprint, reader, requires, wants_csv
from webapp.pages.shell.templating import PATH_STEPS, order_url
from webapp.services import store

bp = page_blueprint("orders")

_AMOUNTS = ("amount", "paid", "refunded")
_COLUMNS = ("currency", "created_at", "deadline", "wait", "closed_at", "close_reason", "closed_by", "account")


@bp.get("/orders")
@requires(Permission.VIEW)
def index() -> ResponseReturnValue:
    if request.args.get("q"):
        return search()
    which = OrderFilter(
        inputs.choice("state", VIEWS),
        inputs.choice("reason", list(CloseReason)),
        inputs.text("account"),
        (inputs.text("currency") or "").upper(),
        *inputs.days(),
    )
    if wants_csv():
        headers = ("order_no", "state", *_AMOUNTS, *_COLUMNS, "written_off")
        return csv_response("orders", headers, map(_csv_row, every_order(store(), which)))
    with store().read() as tx:
        page, counts = page_of_orders(tx, which, inputs.text("cursor"), inputs.PAGE_SIZE), order_counts(tx)
        accounts = named_accounts(tx)
    return render_template(
        "orders/list.html", page=page, counts=counts, which=which, accounts=accounts, scanned_rows=MAX_SCANNED_ROWS
    )


@bp.get("/search")
@requires(Permission.VIEW)
def search() -> ResponseReturnValue:
    with store().read() as tx:
        found = look_up(tx, request.args.get("q", "")[:1000])
    if found.payouts:
        first, *others = found.payouts
        return redirect(
            url_for("payouts.index", payout_id=first.payout_id) if others else url_for("payouts.show", row_id=first.id)
        )
    if found.is_exact and len(found.orders) == 1 and not found.unclaimed:
        order_no = found.orders[0].order_no
        return show(order_no=order_no) if order_no in PATH_STEPS else redirect(order_url(order_no))
    return render_template("orders/search.html", found=found, most=MOST_FOUND)


@bp.get("/orders/<order_no:order_no>")
@requires(Permission.VIEW)
def show(order_no: str) -> ResponseReturnValue:
    with store().read() as tx:
        details = read_order_details(tx, reader(), order_no)
    return render_template("orders/show.html", details=details, order=details.order)


def _csv_row(order: Order) -> list[object]:
    amounts = [to_major(getattr(order, f"{name}_minor"), order.currency) for name in _AMOUNTS]
    written_off = to_major(order.written_off_minor, order.currency)
    return [order.order_no, order.state, *amounts, *(getattr(order, name) for name in _COLUMNS), written_off]

"""Finding orders, and one order's page. Reading here never times an order out, so an overdue order shows as overdue."""

from itertools import starmap

from flask import redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from closeout.backoffice.counts import order_counts
from closeout.backoffice.order_details import read_order_details
from closeout.backoffice.order_search import (
    MAX_SCANNED_ROWS,
    VIEWS,
    WAIT_VIEWS,
    OrderFilter,
    attempt_accounts,
    every_order,
    page_of_orders,
    tab_counts,
)
from closeout.backoffice.search import MOST_FOUND, as_amount, as_words, find_by_id, find_matches, numbers_starting
from closeout.money import to_major
from closeout.orders.model import Order
from closeout.orders.pauses import EVERYTHING
from closeout.services.accounts import named_accounts
from closeout.services.permissions import Permission
from closeout.store.tables.orders import CloseReason
from closeout.timeouts.inquiries.progress import current_burst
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
        source=inputs.text("source"),
        pause=inputs.text("pause") or EVERYTHING,
    )
    if wants_csv():
        headers = ("order_no", "state", *_AMOUNTS, *_COLUMNS, "written_off", "attempt_accounts")
        return csv_response("orders", headers, starmap(_csv_row, every_order(store(), which)))
    with store().read() as tx:
        page, counts = page_of_orders(tx, which, inputs.text("cursor"), inputs.PAGE_SIZE), order_counts(tx)
        tabs, accounts, tried = tab_counts(tx, which, counts), named_accounts(tx), attempt_accounts(tx, page.orders)
        burst = current_burst(tx) if which.view in (None, "pending", "overdue", "queued") else None
    return render_template(
        "orders/list.html",
        burst=burst,
        page=page,
        tried=tried,
        tabs=tabs,
        wait_views=WAIT_VIEWS,
        has_orders=counts.total > 0,
        which=which,
        accounts=accounts,
        sources=list(store().settings.sources),
        scanned_rows=MAX_SCANNED_ROWS,
    )


@bp.get("/search")
@requires(Permission.VIEW)
def search() -> ResponseReturnValue:
    typed = request.args.get("q", "")[:1000]
    with store().read() as tx:
        by_id = find_by_id(tx, typed)
    if by_id and by_id.payouts:
        first, *others = by_id.payouts
        return redirect(
            url_for("payouts.index", payout_id=first.payout_id) if others else url_for("payouts.show", row_id=first.id)
        )
    if by_id and len(by_id.orders) == 1 and not by_id.unclaimed:
        order_no = by_id.orders[0].order_no
        return show(order_no=order_no) if order_no in PATH_STEPS else redirect(order_url(order_no))
    readings = {"amount": as_amount(typed), "words": as_words(typed)}
    with store().read() as tx:
        numbered = by_id.orders if by_id else numbers_starting(tx, typed)
        matches = {
            name: find_matches(tx, sought, inputs.number(f"{name}_cursor"), MOST_FOUND)
            for name, sought in readings.items()
            if sought
        }
        tried = attempt_accounts(tx, [*numbered, *(order for found in matches.values() for order in found.orders)])
    return render_template(
        "orders/search.html", by_id=by_id, numbered=numbered, matches=matches, tried=tried, most=MOST_FOUND
    )


@bp.get("/orders/<order_no:order_no>")
@requires(Permission.VIEW)
def show(order_no: str) -> ResponseReturnValue:
    with store().read() as tx:
        details = read_order_details(tx, reader(), order_no)
    return render_template("orders/show.html", details=details, order=details.order)


def _csv_row(order: Order, tried: list[str]) -> list[object]:
    amounts = [to_major(getattr(order, f"{name}_minor"), order.currency) for name in _AMOUNTS]
    written_off = to_major(order.written_off_minor, order.currency)
    columns = (getattr(order, name) for name in _COLUMNS)
    return [order.order_no, order.state, *amounts, *columns, written_off, " ".join(tried)]

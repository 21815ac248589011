"""Staff actions on one order, or on a pasted list. The order number is a form field, since it may contain slashes."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from flask import render_template, request, url_for
from flask.typing import ResponseReturnValue

from closeout.backoffice import more_time
from closeout.backoffice.bulk_actions import Action
from closeout.backoffice.casework import corrections, resolutions
from closeout.backoffice.order_details import changes_since
from closeout.backoffice.wording.story import sentence
from closeout.errors import Conflict
from closeout.money import format_money
from closeout.orders import actions
from closeout.orders.events import asks_before_reopening
from closeout.orders.model import Order, get_order, order_to_change
from closeout.services.permissions import Permission
from closeout.shop.delivery.answers import Reopening, mark_handled_by_hand
from closeout.store import Tx
from closeout.store.tables.orders import State
from closeout.timeouts.closing import force
from closeout.timeouts.inquiries.worker import inquire_now
from webapp.pages.shell import _, actor, done, inputs, page_blueprint, reader, requires
from webapp.pages.shell.access import demand
from webapp.pages.shell.replies import go_to
from webapp.pages.shell.templating import order_url
from webapp.services import store

bp = page_blueprint("order_actions")

_ASK_SECONDS = 3  # then the timers role takes over


@bp.post("/order/extend")
@requires(Permission.CHANGE_ORDERS)
def extend() -> ResponseReturnValue:
    with _changing() as (tx, order):
        more_time.extend(tx, order, deadline := inputs.deadline(), inputs.note())
    return done(_("The deadline is now %(time)s.", time=reader().time(deadline)), order_url(order.order_no))


@bp.post("/order/hold")
@requires(Permission.CHANGE_ORDERS)
def hold() -> ResponseReturnValue:
    with _changing() as (tx, order):
        more_time.hold(tx, order, inputs.note(), inputs.instant("review_at"))
    return done(_("The order is on hold."), order_url(order.order_no))


@bp.post("/order/release")
@requires(Permission.CHANGE_ORDERS)
def release() -> ResponseReturnValue:
    with _changing() as (tx, order):
        more_time.release(tx, order, inputs.note())
        after = get_order(tx, order.order_no)
        is_overdue = after.deadline is not None and after.deadline <= tx.now
    if after.state != order.state:
        said = _("The hold was released, and the order is marked paid.")
    elif is_overdue:
        said = _("The hold was released. The deadline has passed, so the order is due to time out.")
    else:
        said = _("The order is back on its timer.") if after.deadline else _("The hold was released.")
    return done(said, order_url(order.order_no))


@bp.post("/order/force-close")
@requires(Permission.CHANGE_ORDERS)
def force_close() -> ResponseReturnValue:
    skip_gateway = skips_gateway()
    with _changing() as (tx, order):
        closed = force(tx, order, inputs.note(), skip_gateway=skip_gateway)
    if not closed:
        inquire_now(store(), [order.id], seconds=_ASK_SECONDS)
    with store().read() as tx:
        state, url = get_order(tx, order.order_no).state, order_url(order.order_no)
    if state == State.CLOSED:
        return done(_("The order is closed."), url)
    if state == State.PENDING:
        return done(_("Its gateway has not answered yet. The order closes as soon as it does."), url, tone="info")
    paid = _(
        "The order had been paid already, so it was not closed. Force it again to close it and owe the money back."
    )
    return done(paid, url, tone="bad")


@bp.post("/order/reopen")
@requires(Permission.CHANGE_ORDERS)
def reopen() -> ResponseReturnValue:
    with _changing() as (tx, order):
        has_deadline = inputs.text("minutes") or inputs.text("deadline")
        actions.reopen(tx, order, inputs.note(), inputs.deadline() if has_deadline else None)
        asked = asks_before_reopening(tx, order.source)
    asking = _("The shop is being asked whether it still has the stock. The order reopens if it agrees.")
    return done(asking if asked else _("The order is open again."), order_url(order.order_no))


@bp.post("/order/handled")
@requires(Permission.CHANGE_ORDERS)
def mark_handled() -> ResponseReturnValue:
    with _changing() as (tx, order):
        mark_handled_by_hand(tx, order, inputs.note(), reopening_answer())
    return done(_("Marked as handled. The order's later events can go now."), order_url(order.order_no))


@bp.post("/order/write-off")
@requires(Permission.CHANGE_ORDERS)
def write_off() -> ResponseReturnValue:
    with _changing() as (tx, order):
        actions.write_off(tx, order, inputs.note())
    return done(_("The shortfall was written off, so the order counts as paid."), order_url(order.order_no))


@bp.post("/order/undo-write-off")
@requires(Permission.CHANGE_ORDERS)
def undo_write_off() -> ResponseReturnValue:
    with _changing() as (tx, order):
        resolutions.undo_write_off(tx, order, inputs.note())
    return done(_("The write-off was taken back."), order_url(order.order_no))


@bp.post("/order/payment")
@requires(Permission.CHANGE_ORDERS)
def record_payment() -> ResponseReturnValue:
    with store().write(actor()) as tx:
        order = get_order(tx, request.form.get("order_no", ""))
        amount_minor = inputs.amount("amount", order.currency)
        corrections.record_payment(
            tx,
            order.order_no,
            amount_minor,
            inputs.note(),
            version=inputs.number("version") or 0,
            payment_id=inputs.text("payment_id"),
            at=inputs.instant("at"),
        )
    amount = format_money(amount_minor, order.currency)
    return done(_("A payment of %(amount)s was recorded.", amount=amount), order_url(order.order_no))


@bp.get("/more-time")
@requires(Permission.CHANGE_ORDERS)
def list_form() -> ResponseReturnValue:
    return render_template("orders/more_time.html", most=more_time.MAX_PASTED)


@bp.post("/more-time")
@requires(Permission.CHANGE_ORDERS)
def change_list() -> ResponseReturnValue:
    do = inputs.choice("do", ("extend", "hold", "release")) or "extend"
    action = _list_action(do)
    with store().read() as tx:
        order_nos = more_time.pasted_order_nos(tx, request.form.get("orders", ""))
    return go_to(url_for(".list_result", task_id=more_time.change_list(store(), actor(), order_nos, do, action)))


@bp.get("/more-time/<id:task_id>")
@requires(Permission.CHANGE_ORDERS)
def list_result(task_id: int) -> ResponseReturnValue:
    with store().read() as tx:
        result = more_time.list_result(tx, task_id)
    return render_template("orders/more_time_result.html", **result._asdict())


def skips_gateway() -> bool:
    if skips := bool(request.form.get("skip_gateway")):
        demand(Permission.SKIP_GATEWAY)
    return skips


def reopening_answer() -> Reopening | None:
    return inputs.member("reopening", Reopening) if inputs.text("reopening") else None


def _list_action(do: str) -> Action:
    if do == "extend":
        return partial(more_time.extend, deadline=inputs.deadline(), note=inputs.note())
    return partial(more_time.hold if do == "hold" else more_time.release, note=inputs.note())


@contextmanager
def _changing() -> Iterator[tuple[Tx, Order]]:
    """Lock the form's order and yield it with the transaction. Refuse, saying what changed, if the page was stale."""
    order_no = request.form.get("order_no", "")
    with store().write(actor()) as tx:
        order = order_to_change(tx, order_no)
        if inputs.number("version") not in (None, order.version):
            changes = changes_since(tx, order_no, inputs.number("seen") or 0)
            raise Conflict(
                "stale_version",
                "Nothing was done, because the order has changed since this page was shown: %(changes)s",
                changes=" ".join(f"{sentence(reader(), row)} ({row.actor})" for row in changes),
            )
        yield tx, order

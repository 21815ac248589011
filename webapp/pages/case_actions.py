"""The forms of a case's page."""

from flask import request, url_for
from flask.typing import ResponseReturnValue

from closeout.backoffice.casework import decisions, resolutions
from closeout.backoffice.casework.decisions import Decision, current_case
from closeout.backoffice.casework.linking import accept_lines, accept_with_rule, link_money
from closeout.backoffice.casework.resolutions import record_refund
from closeout.errors import Invalid
from closeout.money import format_money
from closeout.orders.cases import get_case
from closeout.services.permissions import Permission
from webapp.pages.order_actions import skips_gateway
from webapp.pages.shell import _, actor, done, inputs, page_blueprint, requires
from webapp.services import store

bp = page_blueprint("case_actions")


@bp.post("/cases/<id:case_id>/notes")
@requires(Permission.WORK_CASES)
def add_note(case_id: int) -> ResponseReturnValue:
    with store().write(actor()) as tx:
        decisions.add_note(tx, case_id, request.form.get("note", ""))
    return _show(case_id, _("The note was added."))


@bp.post("/cases/<id:case_id>/owner")
@requires(Permission.WORK_CASES)
def assign(case_id: int) -> ResponseReturnValue:
    owner = inputs.text("owner")
    with store().write(actor()) as tx:
        decisions.assign(tx, case_id, owner, seen_owner=inputs.text("seen_owner"))
    return _show(
        case_id, _("The case now belongs to %(name)s.", name=owner) if owner else _("The case has no owner now.")
    )


@bp.post("/cases/<id:case_id>/accept")
@requires(Permission.WORK_CASES)
def accept(case_id: int) -> ResponseReturnValue:
    with store().write(actor()) as tx:
        if "remember" in request.form:
            payer, words = inputs.text("payer") or "", inputs.text("words") or ""
            accept_with_rule(tx, _decision(case_id), inputs.numbers("entry"), payer, words)
            message = _("The chosen lines were set aside, and the account remembers the rule.")
        elif "entry" in request.form:
            accept_lines(tx, _decision(case_id), inputs.numbers("entry"))
            message = _("The chosen lines were accepted as belonging to no order.")
        else:
            resolutions.accept(tx, _decision(case_id))
            message = _("The case was accepted as it is.")
    return _show(case_id, message)


@bp.post("/cases/<id:case_id>/write_off")
@requires(Permission.WORK_CASES)
def write_off(case_id: int) -> ResponseReturnValue:
    with store().write(actor()) as tx:
        resolutions.write_off(tx, _decision(case_id))
    return _show(case_id, _("The shortfall was written off, so the order counts as paid."))


@bp.post("/cases/<id:case_id>/make_pending")
@requires(Permission.WORK_CASES)
def make_pending(case_id: int) -> ResponseReturnValue:
    with store().write(actor()) as tx:
        resolutions.make_pending(tx, _decision(case_id), inputs.deadline())
    return _show(case_id, _("The order is pending again."))


@bp.post("/cases/<id:case_id>/reopen_case")
@requires(Permission.WORK_CASES)
def reopen_case(case_id: int) -> ResponseReturnValue:
    with store().write(actor()) as tx:
        resolutions.reopen_resolved(tx, case_id, inputs.number("version") or 0, inputs.note())
    return _show(case_id, _("The case is open again."))


@bp.post("/cases/<id:case_id>/force_close")
@requires(Permission.WORK_CASES)
def force_close(case_id: int) -> ResponseReturnValue:
    skip_gateway = skips_gateway()
    with store().write(actor()) as tx:
        resolutions.force_close(tx, _decision(case_id), skip_gateway=skip_gateway)
        following = current_case(tx, case_id)
    if following.id != case_id:
        return _show(following.id, _("The order was closed. Its money is now this case."))
    return _show(case_id, _("The order was closed."))


@bp.post("/cases/<id:case_id>/release")
@requires(Permission.WORK_CASES)
def release(case_id: int) -> ResponseReturnValue:
    with store().write(actor()) as tx:
        resolutions.release(tx, _decision(case_id))
    return _show(case_id, _("The hold was released."))


@bp.post("/cases/<id:case_id>/reopen")
@requires(Permission.WORK_CASES)
def reopen(case_id: int) -> ResponseReturnValue:
    deadline = inputs.deadline() if "minutes" in request.form or "deadline" in request.form else None
    with store().write(actor()) as tx:
        resolutions.reopen(tx, _decision(case_id), deadline)
        following, asked = current_case(tx, case_id), resolutions.asks_shop_to_reopen(tx, case_id)
    return _show(
        following.id, _("The shop is being asked to reopen the order.") if asked else _("The order was reopened.")
    )


@bp.post("/cases/<id:case_id>/link")
@requires(Permission.WORK_CASES)
def link(case_id: int) -> ResponseReturnValue:
    order_no = inputs.one_line(request.form.get("order_no", ""), "order_no")
    entry_ids, shown = inputs.numbers("entry"), inputs.number("linked_version")
    with store().write(actor()) as tx:
        link_money(tx, _decision(case_id), order_no, entry_ids, order_version=shown)
    return _show(case_id, _("The money now belongs to order %(order_no)s.", order_no=order_no))


@bp.post("/cases/<id:case_id>/refund")
@requires(Permission.WORK_CASES)
def refund(case_id: int) -> ResponseReturnValue:
    with store().write(actor()) as tx:
        if (currency := get_case(tx, case_id).currency) is None:
            raise Invalid("not_offered", "That cannot be done about case %(case)s as it stands.", case=case_id)
        amount_minor = inputs.amount("amount", currency)
        record_refund(tx, _decision(case_id), amount_minor, inputs.text("refund_id"), inputs.instant("at"))
        following = current_case(tx, case_id)
    return _show(following.id, _("A refund of %(amount)s was recorded.", amount=format_money(amount_minor, currency)))


def _decision(case_id: int) -> Decision:
    return Decision(case_id, inputs.number("version") or 0, inputs.number("order_version"), inputs.note())


def _show(case_id: int, message: str) -> ResponseReturnValue:
    return done(message, url_for("cases.show", case_id=case_id))

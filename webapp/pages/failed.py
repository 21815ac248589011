"""Failed closes by cause, and retrying or ending one, the selected, or all that match."""

from dataclasses import replace

from flask import render_template, url_for
from flask.typing import ResponseReturnValue

from closeout.backoffice import failed_closes
from closeout.backoffice.wording.labels import STEPS, cause_of
from closeout.errors import Invalid
from closeout.money import to_major
from closeout.services.permissions import Permission
from closeout.services.tasks import get_task
from closeout.timeouts.failures import CLOSES, OTHERS, Failure, FailureFilter, count_failed, failures_by_cause
from webapp.pages.order_actions import reopening_answer, skips_gateway
from webapp.pages.shell import _, actor, csv_response, done, inputs, page_blueprint, reader, requires, wants_csv
from webapp.pages.shell.replies import go_to
from webapp.services import store

bp = page_blueprint("failed")

_WHAT = {"closes": CLOSES, "others": OTHERS}
MAX_SELECTED = 2 * inputs.PAGE_SIZE
_COLUMNS = ("currency", "state", "step", "account", "cause", "failures", "failed_since", "next_at")


@bp.get("/failed")
@requires(Permission.VIEW)
def index() -> ResponseReturnValue:
    which = replace(_filter(), is_close=inputs.choice("what", _WHAT) != "others")
    if wants_csv():
        headers = ("order_no", "amount", *_COLUMNS, "explanation")
        return csv_response("failed-closes", headers, map(_csv_row, failed_closes.every_failure(store(), which)))
    with store().read() as tx:
        failures, cursor = failed_closes.page_of_failures(tx, which, inputs.number("cursor") or 0, inputs.PAGE_SIZE)
        groups = failures_by_cause(tx, FailureFilter(is_close=which.is_close))
        totals = {what: count_failed(tx, its) for what, its in _WHAT.items()}
        listed = count_failed(tx, which)
    shown = {"failures": failures, "next_cursor": cursor, "groups": groups, "totals": totals, "listed": listed}
    return render_template("failed/list.html", which=which, matching=min(listed, failed_closes.MAX_PER_TASK), **shown)


@bp.post("/failed/selected")
@requires(Permission.CHANGE_ORDERS)
def treat_selected() -> ResponseReturnValue:
    order_ids = sorted(set(inputs.numbers("order")))
    if not 0 < len(order_ids) <= MAX_SELECTED:
        raise Invalid("invalid_selection", "Select 1 to %(limit)s orders first.", limit=MAX_SELECTED)
    left, refused = failed_closes.apply_remedy_now(store(), actor(), order_ids, _remedy_request())
    if not left and not refused:
        return done(_("That worked. Orders that are no longer failing: %(count)s.", count=len(order_ids)))
    outcome = _("No longer failing: %(mended)s. Still failing: %(left)s.", mended=len(order_ids) - left, left=left)
    return done(
        " ".join([outcome, *(reader().label(failed_closes.LEFT_BECAUSE, code) for code in refused)]), tone="warn"
    )


@bp.post("/failed/matching")
@requires(Permission.CHANGE_ORDERS)
def treat_matching() -> ResponseReturnValue:
    requested = _remedy_request()
    with store().write(actor()) as tx:
        task_id = failed_closes.start_remedy_task(tx, _filter(), requested, inputs.number("shown") or 0)
    return go_to(url_for(".show_task", task_id=task_id))


@bp.get("/failed/tasks/<id:task_id>")
@requires(Permission.VIEW)
def show_task(task_id: int) -> ResponseReturnValue:
    with store().read() as tx:
        task = get_task(tx, task_id, failed_closes.TASK)
        what = "others" if task.params["which"].get("is_close") is False else "closes"
        groups = failures_by_cause(tx, _WHAT[what])
    shown = {"task": task, "what": what, "groups": groups}
    return render_template("failed/task.html", left_because=failed_closes.LEFT_BECAUSE, **shown)


def _filter() -> FailureFilter:
    what = _WHAT.get(inputs.choice("what", _WHAT) or "", FailureFilter())
    account, cause, detail = map(inputs.text, ("account", "cause", "detail"))
    return replace(what, step=inputs.choice("step", STEPS), account=account, cause=cause, detail=detail)


def _remedy_request() -> failed_closes.RemedyRequest:
    remedy = inputs.member("remedy", failed_closes.Remedy)
    if remedy == failed_closes.Remedy.RETRY:
        return failed_closes.RemedyRequest(remedy)
    return failed_closes.RemedyRequest(remedy, inputs.note(), skips_gateway(), reopening_answer())


def _csv_row(failure: Failure) -> list[object]:
    amount = to_major(failure.amount_minor, failure.currency)
    explanation = cause_of(reader(), failure.cause, failure.cause_params)
    return [failure.order_no, amount, *(getattr(failure, name) for name in _COLUMNS), explanation]

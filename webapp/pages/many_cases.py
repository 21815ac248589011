"""Bulk actions on the queue of cases."""

import re

from flask import render_template, request, url_for
from flask.typing import ResponseReturnValue

from closeout.backoffice.casework import bulk
from closeout.errors import Invalid
from closeout.orders.cases import Act
from closeout.services.permissions import Permission
from closeout.services.tasks import get_task
from webapp.pages.cases import case_filter
from webapp.pages.shell import _, actor, done, inputs, page_blueprint, reader, requires
from webapp.pages.shell.replies import go_to
from webapp.services import store

bp = page_blueprint("many_cases")

_ID_AND_VERSION = re.compile(r"([0-9]{1,18})\.([0-9]{1,9})")


@bp.post("/cases/selected")
@requires(Permission.WORK_CASES)
def decide_selected() -> ResponseReturnValue:
    picked = [_ID_AND_VERSION.fullmatch(value) for value in dict.fromkeys(request.form.getlist("case"))]
    if not 0 < len(picked) <= inputs.PAGE_SIZE or not all(picked):
        raise Invalid("cases_needed", "Choose 1 to %(limit)s cases.", field="case", limit=inputs.PAGE_SIZE)
    refused = bulk.decide_each(store(), actor(), [(int(one[1]), int(one[2])) for one in picked if one], _step())
    words = [_("Done for %(done)s of %(total)s cases.", done=len(picked) - refused.total(), total=len(picked))]
    for code, count in refused.items():
        words += [_("Left as they were: %(count)s.", count=count), reader().label(bulk.LEFT_BECAUSE, code)]
    return done(" ".join(words), tone="warn" if refused else "good")


@bp.post("/cases/matching")
@requires(Permission.WORK_CASES)
def decide_matching() -> ResponseReturnValue:
    shown = bulk.Matching(*(inputs.number(name) or 0 for name in bulk.Matching._fields))
    with store().write(actor()) as tx:
        task_id = bulk.start_deciding(tx, case_filter(), shown, _step())
    return go_to(url_for(".show_task", task_id=task_id))


@bp.get("/cases/tasks/<id:task_id>")
@requires(Permission.VIEW)
def show_task(task_id: int) -> ResponseReturnValue:
    with store().read() as tx:
        task = get_task(tx, task_id, bulk.TASK)
    return render_template("cases/task.html", task=task, left_because=bulk.LEFT_BECAUSE)


def _step() -> bulk.BulkAction:
    if (act := inputs.choice("do", bulk.ACTS)) is None:
        raise Invalid("invalid_input", "Choose what to do about them.", field="do")
    return (
        bulk.BulkAction(act, owner=inputs.text("new_owner"))
        if act == Act.ASSIGN
        else bulk.BulkAction(act, inputs.note())
    )

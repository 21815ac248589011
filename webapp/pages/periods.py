"""One period's page: its newest report, what is still open, its sign-off, and the changes since."""

from flask import abort, render_template, request, url_for
from flask.typing import ResponseReturnValue

from closeout.backoffice.periods import Period
from closeout.backoffice.reports import sections, signing
from closeout.backoffice.reports.archive import get_report, newest_report
from closeout.backoffice.reports.document import (
    Document,
    balance_lines,
    first_open_cases,
    open_items,
    result_lines,
    still_open,
)
from closeout.backoffice.reports.issuing import MAKE_REPORT, has_other_statements
from closeout.backoffice.reports.sign_offs import sign_offs_of
from closeout.clock import from_ms
from closeout.services.permissions import Permission
from closeout.services.tasks import get_task, start_task
from webapp.pages.shell import _, actor, done, inputs, page_blueprint, reader, requires
from webapp.pages.shell.replies import go_to
from webapp.services import store

bp = page_blueprint("periods")

_CHANGES_SHOWN = 200


def period_of(slug: str) -> Period:
    try:
        return Period.from_slug(slug)
    except ValueError:
        abort(404)


@bp.get("/reports/<slug>")
@requires(Permission.VIEW)
def show(slug: str) -> ResponseReturnValue:
    period, task_id = period_of(slug), inputs.number("task")
    with store().read() as tx:
        task = get_task(tx, task_id) if task_id else None  # first, so that a finished task's work is seen below
        report, history = newest_report(tx, period), sign_offs_of(tx, period)
        standing = next((one for one in history if not one.taken_back_at), None)
        signed = get_report(tx, period, standing.revision) if standing else None
        is_stale = report is not None and has_other_statements(tx, report)
    if task and (task.kind not in (MAKE_REPORT, signing.SIGN_OFF) or task.params["day"] != period.slug):
        task = None
    shown = {"period": period, "task": task, "report": report, "history": history}
    if report is None or (task and not task.ended_at):
        return render_template("reports/period.html", **shown)
    document = Document(store(), report, reader().language)
    return render_template(
        "reports/period.html",
        **shown,
        is_stale=is_stale,
        summary=[*result_lines(document), *balance_lines(document)],
        left=still_open(document),
        name_open=lambda left: open_items(document, left),
        standing=standing,
        signed=signed,
        first_cases=lambda report: first_open_cases(store(), report),
        changes=standing and signing.first_changes(document, standing, _CHANGES_SHOWN),
        columns=sections.CHANGES.columns,
        from_ms=from_ms,
    )


@bp.post("/reports/<slug>/<int:revision>/sign-off")
@requires(Permission.RECONCILE)
def sign_off(slug: str, revision: int) -> ResponseReturnValue:
    period, incomplete_too = period_of(slug), "incomplete_too" in request.form
    with store().read() as tx:
        report = get_report(tx, period, revision)
    signing.check_signable(Document(store(), report, reader().language), incomplete_too=incomplete_too)
    asked = {"day": period.slug, "revision": revision, "note": inputs.note(), "incomplete_too": incomplete_too}
    with store().write(actor()) as tx:
        task_id = start_task(tx, signing.SIGN_OFF, **asked)
    return go_to(url_for(".show", slug=period.slug, task=task_id))


@bp.post("/reports/<slug>/sign-offs/<id:sign_off_id>/take-back")
@requires(Permission.RECONCILE)
def take_back(slug: str, sign_off_id: int) -> ResponseReturnValue:
    period = period_of(slug)
    with store().write(actor()) as tx:
        earlier = signing.take_back(tx, period, sign_off_id, inputs.note())
    if earlier:
        message = _("The sign-off was taken back, and the earlier one by %(name)s stands.", name=earlier.signed_by)
    else:
        message = _("The sign-off was taken back.")
    return done(message, url_for(".show", slug=period.slug))

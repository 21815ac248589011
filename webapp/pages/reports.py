"""Reports: the list of them, their files, and making and sending one."""

from flask import render_template, request, send_file, url_for
from flask.typing import ResponseReturnValue

from closeout.backoffice.periods import Period, today
from closeout.backoffice.reports.archive import Report, get_report, list_reports, newest_revisions, report_filters
from closeout.backoffice.reports.document import verdict_of
from closeout.backoffice.reports.files import MEDIA_TYPES, report_file
from closeout.backoffice.reports.issuing import MAKE_REPORT
from closeout.backoffice.reports.sign_offs import standing_sign_offs
from closeout.errors import Invalid
from closeout.money import to_major
from closeout.services.notify import outbox
from closeout.services.permissions import Permission
from closeout.services.tasks import get_task, start_task
from closeout.settings.sections import Format
from closeout.store import Tx
from webapp.pages.periods import period_of
from webapp.pages.shell import _, actor, csv_response, done, inputs, page_blueprint, reader, requires, wants_csv
from webapp.pages.shell.replies import every_row, go_to, page_of
from webapp.services import store

bp = page_blueprint("reports")

# A report carries its own style, and has no script or link.
_REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'"
_COLUMNS = (
    "day",
    "revision",
    "made_at",
    "made_by",
    "account",
    "currency",
    "ledger",
    "statement",
    "difference",
    "last_day",
    "signed_off_by",
)


@bp.get("/reports")
@requires(Permission.VIEW)
def index() -> ResponseReturnValue:
    day, task_id = inputs.day("day"), inputs.number("task")
    filters = report_filters(day, inputs.choice("length", ("day", "period")))

    def revisions(tx: Tx, after_id: int | None, limit: int) -> list[Report]:
        return list_reports(tx, *filters, after_id=after_id, limit=limit)

    if wants_csv():
        return csv_response("reports", _COLUMNS, (row for one in every_row(revisions) for row in _cells(one)))
    with store().read() as tx:
        shown, next_cursor = page_of(tx, revisions)
        notices = outbox.notices_about(tx, outbox.Topic.REPORTS, [one.id for one in shown])
        newest = newest_revisions(tx, {one.period for one in shown})
        standing = standing_sign_offs(tx)
        task = get_task(tx, task_id) if task_id else None
    return render_template(
        "reports/list.html",
        reports=shown,
        next_cursor=next_cursor,
        newest=newest,
        notices=notices,
        task=task if task and task.kind == MAKE_REPORT else None,
        standing=standing,
        day=day or Period.days_before(today(store())).first,
        last_month=Period.month_before(today(store())),
        settings=store().settings.reports,
        verdict_of=verdict_of,
    )


@bp.get("/reports/<slug>/<int:revision>.<any(html, xlsx, csv):format>")
@requires(Permission.VIEW)
def download(slug: str, revision: int, format: Format) -> ResponseReturnValue:
    with store().read() as tx:
        report = get_report(tx, period_of(slug), revision)
    path = report_file(store(), report, format, reader().language)
    response = send_file(path, MEDIA_TYPES[format], as_attachment=format != "html")
    response.headers.update({"Content-Security-Policy": _REPORT_POLICY, "Cache-Control": "no-store"})
    return response


@bp.post("/reports")
@requires(Permission.RECONCILE)
def make() -> ResponseReturnValue:
    if (first := inputs.day("from") or inputs.day("day")) is None:
        raise Invalid("day_needed", "Choose the day to report on.", field="from")
    period = Period(first, inputs.day("to") or first)
    with store().write(actor()) as tx:
        task_id = start_task(tx, MAKE_REPORT, day=period.slug, language=reader().language, send="send" in request.form)
    if period.is_day and request.form.get("then") != "period":
        return go_to(url_for("reports.index", task=task_id))
    return go_to(url_for("periods.show", slug=period.slug, task=task_id))


@bp.post("/reports/<id:report_id>/retry")
@requires(Permission.RECONCILE)
def retry(report_id: int) -> ResponseReturnValue:
    with store().write(actor()) as tx:
        if not outbox.retry(tx, outbox.Topic.REPORTS, report_id):
            return done(_("No failed message was left to send again."), tone="info")
    return done(_("It will be sent again in a moment."))


def _cells(report: Report) -> list[list[object]]:
    made, signature = [report.period.first, report.revision, report.made_at, report.made_by], report.headline.signature
    balances: list[list[object]] = [
        [one.account, one.currency]
        + [to_major(minor, one.currency) for minor in (one.ledger_minor, one.statement_minor, one.difference_minor)]
        for one in report.headline.balances
    ]
    return [[*made, *cells, report.period.last, signature and signature.by] for cells in balances or [[None] * 5]]

"""Sending reports to their recipients: on schedule, when a late statement changes one, and from the console.

The console's request runs as a task, because making a report can take too long for a web request.
"""

from datetime import date, timedelta

from closeout.backoffice.periods import Period
from closeout.backoffice.reports.archive import Report, find_reports
from closeout.backoffice.reports.document import (
    Document,
    balance_lines,
    fees_minor,
    paid_out_minor,
    summary_lines,
    written_off_minor,
)
from closeout.backoffice.reports.figures import statements_of
from closeout.backoffice.reports.files import MEDIA_TYPES, report_file
from closeout.backoffice.reports.generation import make_report
from closeout.language import N_
from closeout.services.audit import log as audit
from closeout.services.notify.outbox import Attachment, Message, Topic, queue
from closeout.services.tasks import Progress, Task
from closeout.store import Actor, Store, Tx
from closeout.store.tables.reconcile import reports

# Encoding adds a third, and many mail servers stop at 10 MB.
MAX_ATTACHED_BYTES = 7_000_000
REVISED_FOR = timedelta(days=90)

_MOST_WATCHED = 5000
REPORTER = Actor.system("reports")


def issue_daily(store: Store, day: date) -> None:
    """Make and send the report for the day before `day`, the business date on which this chore was due."""
    make_and_issue(store, Period.days_before(day))


def issue_weekly(store: Store, day: date) -> None:
    make_and_issue(store, Period.days_before(day, 7))


def issue_monthly(store: Store, day: date) -> None:
    make_and_issue(store, Period.month_before(day))


def make_and_issue(store: Store, period: Period) -> None:
    issue(store, REPORTER, make_report(store, REPORTER, period))


def revise_issued(store: Store) -> None:
    """Make and send a new revision for each period whose statements have changed since its report was sent."""
    with store.read() as tx:
        recent = find_reports(tx, reports.c.issued, reports.c.made_at > tx.now - REVISED_FOR, limit=_MOST_WATCHED)
        newest = {report.period: report for report in reversed(recent)}
        stale = [period for period, report in newest.items() if has_other_statements(tx, report)]
    for period in stale:
        make_and_issue(store, period)


def has_other_statements(tx: Tx, report: Report) -> bool:
    """Return whether a statement for the report's period has arrived or been withdrawn since it was made."""
    return report.statements != [one.id for one in statements_of(tx, report.period)]


def issue(store: Store, actor: Actor, report: Report) -> None:
    """Write a report's files and queue its message. A revision is sent only once, unless a person asks again."""
    if report.issued and not actor.is_human:
        return
    message = _message(Document(store, report, store.settings.reports.language))
    with store.write(actor) as tx:
        first = reports.update().where(reports.c.id == report.id, ~reports.c.issued).values(issued=True)
        if tx.conn.execute(first).rowcount or actor.is_human:
            queue(tx, Topic.REPORTS, report.id, message)
            audit.record(tx, "report.issued", **report.period.as_fields(), revision=report.revision)


def _message(document: Document) -> Message:
    store, report, headline = document.store, document.report, document.report.headline
    lines = [*summary_lines(document), *balance_lines(document)]
    attachments, room = [], MAX_ATTACHED_BYTES
    for format in dict.fromkeys(store.settings.reports.formats):
        path = report_file(store, report, format, document.language)
        if (size := path.stat().st_size) <= room:
            attachments.append(Attachment(path.name, MEDIA_TYPES[format], path.read_bytes()))
            room -= size
        else:
            lines.append(document.say(N_("%(file)s is too large to attach. The console has it."), file=path.name))
    revised = document.say(N_("%(title)s, revision %(revision)s"), title=document.title, revision=report.revision)
    data = {
        **report.period.as_fields(),
        "revision": report.revision,
        "balances": [one._asdict() | {"difference_minor": one.difference_minor} for one in headline.balances],
        "fixes": headline.rows["fixes"],
        "written_off_minor": written_off_minor(document),
        "fees_minor": fees_minor(document),
        "paid_out_minor": paid_out_minor(document),
        "changes_since_sign_off": headline.rows.get("changes", 0) if headline.signature else None,
        "open_cases": headline.rows["cases"],
        "statements_missing": headline.missing,
        "statements_not_due": list(headline.not_due),
    }
    title = revised if report.revision > 1 else document.title
    if report.period.is_day:
        return Message("report.ready", title, lines, f"/reports?day={report.period.first}", data, attachments)
    return Message("period_report.ready", title, lines, f"/reports/{report.period.slug}", data, attachments)


MAKE_REPORT = "make_report"


def make_report_task(store: Store, task: Task, progress: Progress) -> dict[str, int]:
    """Make the report of the period whose slug is the task's `day`."""
    report = make_report(store, task.actor, Period.from_slug(task.params["day"]))
    for format in store.settings.reports.formats:
        report_file(store, report, format, task.params["language"])
    if task.params["send"]:
        issue(store, task.actor, report)
    return {"revision": report.revision}

"""Making a report for the console, which can take too long for a request."""

from datetime import date

from closeout.chores.tasks import Progress, Task
from closeout.reports.files import report_file
from closeout.reports.issuing import issue
from closeout.reports.making import make_report
from closeout.store import Store

MAKE_REPORT = "make_report"


def make_report_task(store: Store, task: Task, progress: Progress) -> dict[str, int]:
    report = make_report(store, task.actor, date.fromisoformat(task.params["day"]))
    for format in store.settings.reports.formats:
        report_file(store, report, format, task.params["language"])
    if task.params["send"]:
        issue(store, task.actor, report)
    return {"revision": report.revision}

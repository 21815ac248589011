"""A report's files, which are kept in the data folder and rendered again if missing, and pruning old reports."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from sqlalchemy import exists, func, select, tuple_

from closeout.backoffice.reports.archive import Report, find_reports
from closeout.backoffice.reports.document import Document
from closeout.files import replacing
from closeout.services.notify.outbox import Topic, forget
from closeout.settings.sections import Format
from closeout.store import Actor, Store
from closeout.store.sql import among
from closeout.store.tables.reconcile import report_parts, reports, sign_offs
from closeout.store.writes import delete_batch

FOLDER = "reports"
MEDIA_TYPES: dict[Format, str] = {
    "html": "text/html",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "csv": "text/csv",
}


def report_file(store: Store, report: Report, format: Format, language: str) -> Path:
    path = folder_of(store, report) / f"closeout-{report.period.slug}-r{report.revision}-{language}.{format}"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as unfinished:
            _writer_of(format)(Document(store, report, language), unfinished)
    return path


def folder_of(store: Store, report: Report) -> Path:
    """Return a revision's folder. Its name has the fingerprint, since a restore can reuse a revision's number."""
    return store.settings.home / FOLDER / report.period.slug / f"r{report.revision}-{report.fingerprint[:12]}"


def _writer_of(format: Format) -> Callable[[Document, Path], None]:
    """Import a format's writer only when it is needed, since its library is slow to load."""
    match format:
        case "html":
            from closeout.backoffice.reports.as_html import write_html as write
        case "xlsx":
            from closeout.backoffice.reports.as_xlsx import write_xlsx as write
        case "csv":
            from closeout.backoffice.reports.as_csv import write_csv as write
    return write


PERIODS_PER_CALL = 100
# Parts are stored before their report, so a recent part with no report may belong to one that is being made.
_LEFT_BEHIND_AFTER = timedelta(days=1)
_PARTS_PER_WRITE = 1000


def prune(store: Store, keep: timedelta | None) -> int:
    """Remove the periods whose newest revision is older than `keep`, and count the removed revisions.

    None keeps all. A period that has been signed off is always kept.
    """
    with store.write(Actor.system("retention")) as tx:
        old = []
        if keep is not None:
            days = (reports.c.first_day, reports.c.last_day)
            is_signed = exists().where(sign_offs.c.first_day == days[0], sign_offs.c.last_day == days[1])
            periods = (
                select(*days).where(~is_signed).group_by(*days).having(func.max(reports.c.made_at) < tx.now - keep)
            )
            found = [tuple(row) for row in tx.conn.execute(periods.limit(PERIODS_PER_CALL))]
            old = find_reports(tx, tuple_(*days).in_(found), limit=2**31 - 1)
            tx.conn.execute(reports.delete().where(among(reports.c.id, [one.id for one in old])))
            forget(tx, Topic.REPORTS, [one.id for one in old])
        unowned = (
            report_parts.c.fingerprint.not_in(select(reports.c.fingerprint)),
            report_parts.c.fingerprint.not_in(select(sign_offs.c.baseline)),
            report_parts.c.stored_at < tx.now - _LEFT_BEHIND_AFTER,
        )
        delete_batch(tx.conn, report_parts.c.fingerprint, *unowned, limit=_PARTS_PER_WRITE)
    for folder in (folder_of(store, one) for one in old):
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):  # the period's folder goes with its last revision
            folder.parent.rmdir()
    return len(old)

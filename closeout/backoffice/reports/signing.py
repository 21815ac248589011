"""Signing a period off, taking that back, and keeping a signed-off period's report up with later changes.

A sign-off locks nothing. It adds a revision that bears the signature, and every later revision lists what has changed.
"""

from contextlib import closing
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from sqlalchemy import func, select

from closeout.backoffice.periods import Period
from closeout.backoffice.reports.archive import (
    Draft,
    Report,
    Signature,
    add_revision,
    find_reports,
    get_report,
    lock_reports,
    newest_report,
    of_period,
)
from closeout.backoffice.reports.changes import baseline_items, changes_since
from closeout.backoffice.reports.document import Document, still_open
from closeout.backoffice.reports.generation import make_report
from closeout.backoffice.reports.issuing import REPORTER, REVISED_FOR, has_other_statements, issue
from closeout.backoffice.reports.sections import BASELINE, CHANGES
from closeout.backoffice.reports.sign_offs import SignOff, standing_sign_off, standing_sign_offs
from closeout.errors import Conflict, Invalid
from closeout.services.audit import log as audit
from closeout.services.tasks import Progress, Task
from closeout.store import Actor, Store, Tx
from closeout.store.tables.ledger import ledger
from closeout.store.tables.reconcile import reports, sign_offs

SIGN_OFF = "sign_off"
# A period with more postings than this takes too long to compare while a page loads.
MOST_COMPARED_AT_ONCE = 20_000


def check_signable(document: Document, *, incomplete_too: bool) -> None:
    """Refuse a report that does not add up, and one that may lack money unless the person has accepted that."""
    if any(one.unexplained_minor for one in document.report.headline.balances):
        raise Conflict("report_unexplained", "Part of this report's difference is unexplained. Make it again first.")
    if still_open(document).is_incomplete and not incomplete_too:
        raise Invalid(
            "report_incomplete",
            "This report may lack some of the period's money. Wait for the statements, or confirm that you sign it off"
            " as it is.",
            field="incomplete_too",
        )


def sign_off(store: Store, actor: Actor, seen: Report, note: str, *, incomplete_too: bool = False) -> Report:
    """Sign off the revision that a person has read, and return the revision that bears the signature.

    If the period's figures are no longer those that they read, make the new revision and refuse.
    """
    check_signable(Document(store, seen, "en"), incomplete_too=incomplete_too)
    with closing(Draft()) as baseline:
        # The baseline comes first, so a change is either in the report below, and refused, or listed afterwards.
        baseline.add(BASELINE, baseline_items(store, seen.period))
        current = make_report(store, actor, seen.period)
        if current.headline.signature != seen.headline.signature:
            raise _signed_meanwhile()
        if current.headline.figures != seen.headline.figures:
            raise Conflict(
                "report_changed",
                "The figures have changed since revision %(seen)s, so nothing was signed off. Read revision"
                " %(current)s, and sign that off.",
                seen=seen.revision,
                current=current.revision,
            )
        baseline.store_parts(store, actor)
    left = still_open(Document(store, current, "en"))
    with store.write(actor) as tx:
        lock_reports(tx)
        standing = standing_sign_off(tx, seen.period)
        if (standing and standing.signature) != seen.headline.signature:
            raise _signed_meanwhile()
        signed = _bearing(tx, current, Signature(actor.name, tx.now_ms, note, left))
        row = {"first_day": seen.period.first, "last_day": seen.period.last, "revision": signed.revision, "note": note}
        row |= {"baseline": baseline.fingerprint, "baseline_rows": baseline.rows[BASELINE.name], "still_open": left}
        tx.conn.execute(sign_offs.insert().values(**row, signed_by=actor.name, signed_at=tx.now_ms))
        facts = {"revision": signed.revision, "fingerprint": signed.fingerprint, "baseline": baseline.fingerprint}
        detail = {**seen.period.as_fields(), **facts, "note": note, "still_open": left._asdict()}
        audit.record(tx, "report.signed_off", **detail)
    return signed


def sign_off_task(store: Store, task: Task, progress: Progress) -> dict[str, int]:
    period, note = Period.from_slug(task.params["day"]), task.params["note"]
    with store.read() as tx:
        seen, standing = get_report(tx, period, task.params["revision"]), standing_sign_off(tx, period)
    if (
        standing
        and standing.revision > seen.revision
        and (standing.signed_by, standing.note) == (task.actor.name, note)
    ):
        return {"revision": standing.revision}  # a repeated click, or a task that was interrupted at its very end
    signed = sign_off(store, task.actor, seen, note, incomplete_too=task.params["incomplete_too"])
    return {"revision": signed.revision}


def take_back(tx: Tx, period: Period, sign_off_id: int, note: str) -> SignOff | None:
    """Take back the period's standing sign-off. Return the earlier one that stands again, if there is one."""
    lock_reports(tx)
    standing, newest = standing_sign_off(tx, period), newest_report(tx, period)
    if standing is None or newest is None or standing.id != sign_off_id:
        raise _signed_meanwhile()
    taken = {"taken_back_by": tx.actor.name, "taken_back_at": tx.now_ms, "taken_back_for": note}
    tx.conn.execute(sign_offs.update().where(sign_offs.c.id == standing.id).values(taken))
    audit.record(tx, "report.sign_off_taken_back", **period.as_fields(), revision=standing.revision, note=note)
    _bearing(tx, newest, None)  # `revise_signed` then brings back an earlier signature, with the changes since
    return standing_sign_off(tx, period)


def _bearing(tx: Tx, report: Report, signature: Signature | None) -> Report:
    """Add a revision that is the report with another signature, and so without the changes since its own."""
    rows = {name: count for name, count in report.headline.rows.items() if name != CHANGES.name}
    headline = report.headline._replace(signature=signature, rows=rows)
    return add_revision(tx, report.period, report.fingerprint, headline, report.statements)


def _signed_meanwhile() -> Conflict:
    return Conflict("sign_off_changed", "Somebody has just signed this period off, or taken that back. Look again.")


class Changes(NamedTuple):
    rows: list[list[Any]]  # the first few
    total: int
    is_current: bool  # otherwise they are as of the report


def first_changes(document: Document, standing: SignOff, limit: int) -> Changes:
    """Return the changes since a sign-off: as they are now for a small period, or else as its report lists them."""
    store, most = document.store, MOST_COMPARED_AT_ONCE
    start, end = standing.period.bounds(store.settings.timezone)
    with store.read() as tx:
        some = select(ledger.c.id).where(ledger.c.at >= start, ledger.c.at < end).limit(most + 1).subquery()
        is_small = max(standing.baseline_rows, tx.conn.scalar(select(func.count()).select_from(some)) or 0) <= most
    if is_small:
        rows = list(islice(found := changes_since(store, standing), limit))
        return Changes(rows, len(rows) + sum(1 for _ in found), True)
    count = document.report.headline.rows.get(CHANGES.name, 0)
    return Changes(list(islice(document.stored(CHANGES), min(count, limit))), count, False)


def revise_signed(store: Store) -> None:
    """Make a new revision for each signed-off period that has gained or lost a statement."""
    with store.read() as tx:
        stale = [
            standing.period
            for standing, newest in _watched(tx)
            if newest.headline.signature != standing.signature or has_other_statements(tx, newest)
        ]
    for period in stale:
        _revise(store, period)


def check_signed(store: Store) -> None:
    """Make a new revision for each signed-off period with changes that its newest revision does not list."""
    with store.read() as tx:
        watched = _watched(tx)
    for standing, newest in watched:
        listed = islice(Document(store, newest, "en").stored(CHANGES), newest.headline.rows.get(CHANGES.name, 0))
        if any(now != then for now, then in zip_longest(changes_since(store, standing), listed)):
            _revise(store, standing.period)


def _watched(tx: Tx) -> list[tuple[SignOff, Report]]:
    recent = standing_sign_offs(tx, sign_offs.c.signed_at > tx.now - REVISED_FOR).values()
    return [(one, newest) for one in recent if (newest := newest_report(tx, one.period))]


def _revise(store: Store, period: Period) -> None:
    """Make a period's report again, and send it if an earlier revision was sent."""
    report = make_report(store, REPORTER, period)
    with store.read() as tx:
        was_sent = find_reports(tx, of_period(reports, period), reports.c.issued, limit=1)
    if was_sent:
        issue(store, REPORTER, report)

"""The list of runs, and one run with its findings."""

from datetime import datetime, timedelta
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from flask import render_template
from flask.typing import ResponseReturnValue
from htmx_flask import request

from closeout.backoffice.casework.explanations import Explanation, explain_cases
from closeout.backoffice.casework.outcomes import FindingOutcome, every_outcome, outcomes_of
from closeout.money import to_major
from closeout.movements import readable_id
from closeout.orders.cases import CaseKind
from closeout.reconcile.coverage import Cover, coverage_calendar
from closeout.reconcile.payouts.arrival import open_payout_cases
from closeout.reconcile.runs import (
    UNFINISHED,
    Action,
    Counts,
    Finding,
    FindingKind,
    Run,
    Status,
    Trigger,
    by_name,
    get_run,
    list_findings,
    list_runs,
    split_counts,
)
from closeout.reconcile.statements import withdrawn_among
from closeout.services.permissions import Permission
from closeout.store import Tx
from webapp.pages.reconciliation.blueprint import account_names, bp, today
from webapp.pages.shell import csv_response, inputs, reader, requires, wants_csv
from webapp.pages.shell.replies import every_row, page_of
from webapp.pages.shell.visitor import now
from webapp.services import store

_RECENT_DAYS = 21
_RUN_FIELDS = ["id", "status", "trigger", "day", "account", "requested_by", "requested_at", "finished_at"]
_RUN_FIELDS += ["lines", "matched", "findings", "fixes", "decided_by"]
_FINDING_FIELDS = ["kind", "order_no", "state_before", "amount", "currency", "payment_ids", "action", "outcome"]
_FINDING_FIELDS += ["cause", "state_now", "case", "resolution", "audit_row", "account", "in_files", "found_by_run"]


class FindingGroup(NamedTuple):
    """A page of the findings that are about a run's files, or of the others."""

    in_files: bool
    counts: Counts
    outcomes: list[FindingOutcome]
    explanations: dict[int, Explanation]  # of their cases
    cursor_param: str
    next_cursor: int | None


@bp.get("/reconciliation")
@requires(Permission.VIEW)
def index() -> ResponseReturnValue:
    status, trigger = inputs.choice("status", list(Status)), inputs.choice("trigger", list(Trigger))
    statuses, account, day = [Status(status)] if status else [], inputs.text("account"), inputs.day("day")

    def runs(tx: Tx, before_id: int | None, limit: int) -> list[Run]:
        return list_runs(tx, *statuses, trigger=trigger, account=account, day=day, before_id=before_id, limit=limit)

    if wants_csv():
        return csv_response("runs", [*_RUN_FIELDS, "hold_cause"], map(_run_cells, every_row(runs)))
    with store().read() as tx:
        found, next_cursor = page_of(tx, runs)
        held = list_runs(tx, Status.HELD, limit=10)
        recent = coverage_calendar(tx, today() - timedelta(days=_RECENT_DAYS - 1), today())
    return render_template(
        "reconciliation/runs.html",
        runs=found,
        next_cursor=next_cursor,
        held=held,
        recent={name: days for name, days in recent.items() if days[today()] != Cover.BEFORE_FIRST},
        busy=any(run.status in UNFINISHED for run in found),
        filtered=any((status, trigger, account, day)),
        accounts=account_names(),
        nightly_at=f"{reader().local(_next_nightly()):%H:%M} {reader().zone}",
    )


def _next_nightly() -> datetime:
    settings = store().settings
    todays = datetime.combine(today(), settings.reconcile.at, settings.timezone)
    return todays if todays > now() else todays + timedelta(days=1)


@bp.get("/reconciliation/runs/<id:run_id>")
@requires(Permission.VIEW)
def run(run_id: int) -> ResponseReturnValue:
    kind, action = inputs.choice("kind", list(FindingKind)), inputs.choice("action", list(Action))
    name = inputs.choice("name", list(CaseKind))

    def findings(tx: Tx, after_id: int | None, limit: int, *, in_files: bool) -> list[Finding]:
        return list_findings(
            tx, run_id, kind=kind, action=action, name=name, in_files=in_files, after_id=after_id or 0, limit=limit
        )

    def group(tx: Tx, counts: Counts, param: str, *, in_files: bool) -> FindingGroup:
        found, next_cursor = page_of(tx, partial(findings, in_files=in_files), param)
        outcomes, named = outcomes_of(tx, found), by_name(tx, shown, counts, in_files=in_files)
        explanations = explain_cases(tx, [one.case for one in outcomes if one.case], reader())
        return FindingGroup(in_files, named, outcomes, explanations, param, next_cursor)

    with store().read() as tx:
        shown = get_run(tx, run_id)
        if wants_csv():
            rows = map(
                partial(_finding_cells, run_id), every_outcome(store(), run_id, kind=kind, action=action, name=name)
            )
            return csv_response(f"run-{run_id}", _FINDING_FIELDS, rows)
        if shown.status in UNFINISHED:
            return render_template("reconciliation/running.html", run=shown)
        if request.htmx.target == "progress":
            return "", {"HX-Refresh": "true"}
        about_files, others = split_counts(tx, shown)
        groups = [group(tx, about_files, "cursor", in_files=True)] if shown.files else []
        groups.append(group(tx, others, "other_cursor" if shown.files else "cursor", in_files=False))
        withdrawn = withdrawn_among(tx, [file["statement_id"] for file in shown.files if file["statement_id"]])
        payout_cases = open_payout_cases(tx, shown.account)
    return render_template(
        "reconciliation/run.html", payout_cases=payout_cases, run=shown, groups=groups, withdrawn=withdrawn
    )


def _run_cells(run: Run) -> list[object]:
    return [*attrgetter(*_RUN_FIELDS)(run), run.hold_cause and run.hold_cause.code]


def _finding_cells(run_id: int, outcome: FindingOutcome) -> list[object]:
    finding, order, case = outcome.finding, outcome.order, outcome.case
    return [
        finding.kind,
        finding.order_no,
        finding.order_side and finding.order_side["state"],
        to_major(finding.amount_minor or 0, finding.currency) if finding.currency else None,
        finding.currency,
        " ".join(filter(None, (readable_id(movement["payment_id"]) for movement in finding.money_side))),
        finding.action,
        outcome.action,
        finding.params.get("cause"),
        order and order.state,
        finding.case_id,
        case and case.resolution,
        outcome.audit_id,
        finding.money_account,
        finding.is_about_files_of(run_id),
        finding.run_id,
    ]

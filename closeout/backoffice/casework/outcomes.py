"""What became of a run's findings. A finding records only what the run did, and its order and case change later."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import func, select

from closeout.orders.cases import Case, find_cases
from closeout.orders.model import Order, orders_by_number
from closeout.reconcile.runs import Action, Finding, list_findings
from closeout.store import Store, Tx
from closeout.store.sql import among
from closeout.store.tables.audit import audit
from closeout.store.tables.cases import cases

REOPEN_REFUSED = "reopen_refused"
REOPEN_LAPSED = "reopen_lapsed"

# The audit actions that answer a request to reopen. The first one after the request counts.
_ANSWERS = {
    "order.reopened": Action.REOPENED.value,
    "order.reopen_refused": REOPEN_REFUSED,
    "order.kept_closed": REOPEN_LAPSED,
    "order.close_repeated": REOPEN_LAPSED,
    "order.cancelled": REOPEN_LAPSED,
}


class FindingOutcome(NamedTuple):
    finding: Finding
    action: str  # the finding's own, or the answer that a request to reopen has had since
    audit_id: int | None  # of that action
    order: Order | None  # as it is now
    case: Case | None


def outcomes_of(tx: Tx, found: Sequence[Finding]) -> list[FindingOutcome]:
    orders = orders_by_number(tx, [finding.order_no for finding in found if finding.order_no])
    case_ids = [finding.case_id for finding in found if finding.case_id]
    known = {case.id: case for case in find_cases(tx, among(cases.c.id, case_ids))}
    outcomes = []
    for finding in found:
        action, audit_id = _answer(tx, finding) or (finding.action, finding.audit_id)
        order, case = orders.get(finding.order_no or ""), known.get(finding.case_id or 0)
        outcomes.append(FindingOutcome(finding, action, audit_id, order, case))
    return outcomes


def every_outcome(
    store: Store, run_id: int, *, kind: str | None, action: str | None, name: str | None
) -> Iterator[FindingOutcome]:
    after_id = 0
    while True:
        with store.read() as tx:
            page = outcomes_of(tx, list_findings(tx, run_id, kind=kind, action=action, name=name, after_id=after_id))
        if not page:
            return
        yield from page
        after_id = page[-1].finding.id


def _answer(tx: Tx, finding: Finding) -> tuple[str, int] | None:
    if finding.action != Action.REOPEN_REQUESTED or finding.audit_id is None:
        return None
    answers = (audit.c.order_no == finding.order_no) & among(audit.c.action, _ANSWERS)
    # "+ 0" keeps the planner on the order's few rows, and off the primary key's long range.
    first = select(func.min(audit.c.id + 0)).where(answers, audit.c.id + 0 > finding.audit_id).scalar_subquery()
    row = tx.conn.execute(select(audit.c.action, audit.c.id).where(audit.c.id == first.correlate(None))).first()
    return (_ANSWERS[row.action], row.id) if row else None

"""Deciding many cases at once: a selection within the request, or all that match a filter as a background task."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

from sqlalchemy import Select, func, select

from closeout.backoffice.casework import decisions, resolutions
from closeout.backoffice.casework.decisions import Decision, order_of
from closeout.backoffice.casework.queue import CaseFilter
from closeout.errors import Conflict, NotFound
from closeout.language import N_
from closeout.orders.cases import Act, get_case
from closeout.orders.evaluation import shortfall_minor
from closeout.services.tasks import Progress, Task, start_task
from closeout.store import Actor, Store, Tx
from closeout.store.tables.cases import cases

TASK = "decide_cases"
MAX_PER_TASK = 10_000
ACTS = (Act.ACCEPT, Act.WRITE_OFF, Act.REOPEN_CASE, Act.ASSIGN)

# Why a case was left as it was, by the code of its refusal.
LEFT_BECAUSE = {
    "stale_version": N_("They have changed since you saw them."),
    "not_offered": N_("That cannot be done about them as they stand."),
    "would_close_unpaid": N_("Their orders would close unpaid. Write the shortfall off instead."),
    "already_so": N_("They were like that already."),
    "case_open": N_("A newer case about the same thing is open."),
    "cause_gone": N_("What they were about is no longer so."),
    "case_not_found": N_("They no longer exist."),
}


@dataclass(frozen=True, slots=True)
class BulkAction:
    """The action to take on each case."""

    act: str  # one of ACTS
    note: str = ""
    owner: str | None = None


class Matching(NamedTuple):
    """A summary of the cases that matched a filter when a page was shown. It changes if any of them does."""

    total: int
    last_id: int
    versions: int


def matching(tx: Tx, which: CaseFilter) -> Matching:
    """Summarise the oldest cases that match, up to the number that one task handles."""
    found = _oldest(tx, which).subquery()
    row = tx.conn.execute(select(func.count(), func.max(found.c.id), func.sum(found.c.version))).one()
    return Matching(*(int(figure or 0) for figure in row))


def start_deciding(tx: Tx, which: CaseFilter, shown: Matching, step: BulkAction) -> int:
    """Start a task for exactly the cases that the person was shown, and return its id."""
    seen = [tuple(row) for row in tx.conn.execute(_oldest(tx, which).where(cases.c.id <= shown.last_id))]
    if not seen or (len(seen), sum(version for _, version in seen)) != (shown.total, shown.versions):
        raise Conflict(
            "stale_version", "Nothing was done: some of these cases have changed since you saw them. Reload the page."
        )
    decisions.check_owner(tx, step.owner)
    return start_task(tx, TASK, seen=seen, step=asdict(step))


def decide_matching(store: Store, task: Task, progress: Progress) -> dict[str, object]:
    seen = task.params["seen"]
    refused = decide_each(store, task.actor, seen, BulkAction(**task.params["step"]), progress)
    return {"decided": len(seen) - refused.total(), "refused": refused}


def decide_each(
    store: Store, actor: Actor, seen: Sequence[tuple[int, int]], step: BulkAction, progress: Progress | None = None
) -> Counter[str]:
    """Decide each case, given by id and version, in a transaction of its own. Returns the refusals by their codes."""
    refused = Counter[str]()
    for done, (case_id, version) in enumerate(seen, 1):
        try:
            with store.write(actor) as tx:
                _decide(tx, case_id, version, step)
        except (Conflict, NotFound) as refusal:
            refused[refusal.code] += 1
        if progress:
            progress(done, len(seen))
    return refused


def _oldest(tx: Tx, which: CaseFilter) -> Select[int, int]:
    return select(cases.c.id, cases.c.version).where(*which.conditions(tx)).order_by(cases.c.id).limit(MAX_PER_TASK)


def _decide(tx: Tx, case_id: int, version: int, step: BulkAction) -> None:
    case = get_case(tx, case_id)
    is_assigned = step.act == Act.ASSIGN and case.owner == step.owner
    if is_assigned or (step.act == Act.REOPEN_CASE and case.resolved_at is None):
        raise Conflict("already_so", "That cannot be done about case %(case)s as it stands.", case=case_id)
    if step.act == Act.ASSIGN:
        decisions.assign(tx, case_id, step.owner, seen_owner=case.owner)
        return
    if step.act == Act.REOPEN_CASE:
        resolutions.reopen_resolved(tx, case_id, version, step.note)
        return
    order = order_of(tx, case, lock=True)
    decision = Decision(case_id, version, order.version if order else None, step.note)
    if step.act == Act.ACCEPT:
        resolutions.accept(tx, decision)
        return
    # The person saw only the case's amount in the list, so refuse (and roll back) a larger write-off.
    is_larger = order and case.resolved_at is None and shortfall_minor(order) > (case.amount_minor or 0)
    resolutions.write_off(tx, decision)
    if is_larger:
        raise Conflict("stale_version", "Nothing was done: case %(case)s has changed since you saw it.", case=case_id)

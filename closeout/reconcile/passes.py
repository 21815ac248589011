"""A pass over a run's subjects: comparing them a chunk at a time, so that one bad order holds up no other."""

import logging
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import replace

from closeout.orders.cases import open_cases_once
from closeout.reconcile.comparison import Chunk, PassContext, compare_chunk, count_lines, finding_row
from closeout.reconcile.debits import unconfirmed_payments
from closeout.reconcile.diagnosis import Discrepancy
from closeout.reconcile.findings import (
    add_findings,
    save_findings,
)
from closeout.reconcile.posting import BulkPoster
from closeout.reconcile.runs import (
    RECONCILE,
    Action,
    FindingKind,
)
from closeout.reconcile.selection import (
    chunks,
)
from closeout.reconcile.workspace import Workspace
from closeout.retries import split_on_error
from closeout.statements import Progress
from closeout.store import Store

logger = logging.getLogger(__name__)


def make_pass(
    space: Workspace, context: PassContext, total: int, progress: Progress, poster: BulkPoster | None
) -> None:
    """Compare all of the run's subjects, a chunk at a time. In a rehearsal each chunk is rolled back."""
    done, to_judge = 0, chunks(space, context.run.account)
    with closing(poster.alongside(to_judge)) if poster else nullcontext(to_judge) as each:
        for chunk in each:
            lines = {subject: [line.movement for line in staged] for subject, staged in chunk.items()}
            unconfirmed = unconfirmed_payments(space.store, lines, ask=not context.run.dry_run)
            _compare(space.store, chunk, replace(context, unconfirmed=unconfirmed))
            done = min(done + len(chunk), total)
            progress(done, total)


def _compare(store: Store, chunk: Chunk, context: PassContext) -> None:
    """Compare a chunk. If that raises an error, split it, so that only the order at fault is left to a person."""

    def compare(subjects: Sequence[str]) -> None:
        with store.write(RECONCILE, rehearsal=context.rehearsal) as tx:
            rows, compared = compare_chunk(tx, {subject: chunk[subject] for subject in subjects}, context)
            if not context.rehearsal:
                save_findings(tx, context.run, rows, compared)
        if context.rehearsal and rows:
            with store.write(RECONCILE) as tx:
                add_findings(tx, context.run, rows)

    def give_up(subject: str, error: Exception) -> None:
        logger.error("Comparing an order failed", extra={"run": context.run.id}, exc_info=error)
        _open_case_for_error(store, {subject: chunk[subject]}, context)

    split_on_error(list(chunk), compare, give_up)


def _open_case_for_error(store: Store, chunk: Chunk, context: PassContext) -> None:
    ((subject, staged),) = chunk.items()
    amount_minor, currency = (staged[0].movement.amount_minor, staged[0].movement.currency) if staged else (None, None)
    discrepancy = Discrepancy(FindingKind.AMOUNT_MISMATCH, Action.CASE, amount_minor, currency, {"cause": "not_judged"})
    with store.write(RECONCILE) as tx:
        for case in () if context.rehearsal else open_cases_once(tx, [discrepancy.new_case(subject.strip())]):
            discrepancy.case_id = case.id
        rows = [finding_row(context, subject, discrepancy)]
        count_lines(rows, [(line, [subject]) for line in staged])
        add_findings(tx, context.run, rows)

"""The steps of one run, from start to end. Each can be repeated, so a resumed or approved run simply starts again."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, nullcontext
from dataclasses import asdict, replace

from closeout.collector import collecting_rarely
from closeout.errors import Refusal
from closeout.orders.cases import open_cases_once
from closeout.orders.model import Order, orders_by_id
from closeout.reconcile import brake
from closeout.reconcile.brake import Slips, look_for_slips
from closeout.reconcile.comparison import Chunk, PassContext, compare_chunk, count_lines, finding_row, link_audit_rows
from closeout.reconcile.coverage import Coverage, covered
from closeout.reconcile.debits import unconfirmed_payments
from closeout.reconcile.diagnosis import Discrepancy
from closeout.reconcile.fee_check import check_fees, end_unfounded_fee_cases
from closeout.reconcile.findings import (
    Row,
    add_findings,
    end_claimed_findings,
    forget_findings,
    save_findings,
    total_findings,
)
from closeout.reconcile.matching import list_ids, match_lines
from closeout.reconcile.outgoings import keep_debits
from closeout.reconcile.payouts.bank_credits import match_staged_credits
from closeout.reconcile.payouts.listing import update_payouts
from closeout.reconcile.posting import BulkPoster, rehearse_payments
from closeout.reconcile.runs import (
    RECONCILE,
    Action,
    Finding,
    FindingKind,
    Run,
    Status,
    Step,
    Trigger,
    list_findings,
    list_runs,
    update_run,
)
from closeout.reconcile.selection import (
    Suspects,
    choose_subjects,
    chunks,
    inconsistent_orders,
    most_at_stake,
    unlisted_payments,
)
from closeout.reconcile.settlements import keep_settlements
from closeout.reconcile.shares import Shares, in_sample, share_out, twin_of
from closeout.reconcile.staging import Staged, stage_files
from closeout.reconcile.statements import DayTotals, RunFile, begin_import, end_import, recognise, spans_changed_since
from closeout.reconcile.workspace import Workspace, leads, lines, work
from closeout.retries import split_on_error
from closeout.services.audit import log as audit
from closeout.settings import DEFAULT_ACCOUNT
from closeout.statements import Progress
from closeout.store import Store, Tx
from closeout.store.tables.ledger import ledger
from closeout.store.tables.orders import State, Wait
from closeout.store.tables.reconcile import findings, statements
from closeout.timeouts.inquiries.merchant import prove_by_bill
from closeout.timeouts.inquiries.worker import inquire_now
from closeout.timeouts.source_check import reread_now

logger = logging.getLogger(__name__)

Watcher = Callable[[Step, int, int], None]  # the step, how much of it is done, and out of how much

_STORE_EVERY_SECONDS = 1


PASS_SECONDS = 30  # what is not done by then stays queued for the timers role, or for `closeout sweep`
_BATCH = 200


class Pipeline:
    """Takes one run through its steps. The caller holds the run lock."""

    def __init__(self, space: Workspace, run: Run, watcher: Watcher | None = None) -> None:
        self._space, self._store, self._run = space, space.store, run
        self._tracker = ProgressTracker(space.store, run.id, watcher)
        self._account = run.account or DEFAULT_ACCOUNT
        self._files = [RunFile(**file) for file in run.files]
        self._totals: list[DayTotals] = []
        self._subjects, self._slips = 0, Slips()
        with self._store.read() as tx:
            self._previous = next(iter(list_runs(tx, Status.DONE, limit=1)), None)
            stopped = list_runs(tx, Status.HELD, Status.FAILED)
        # An earlier run of the same files may have left its brake on.
        self._own_brakes = {run.id, *(one.id for one in stopped if one.fingerprint == run.fingerprint)}

    @collecting_rarely()
    def carry_out(self) -> Run:
        """Read and match the files, hold the run if it must be held, and otherwise apply it."""
        with ExitStack() as held:
            return self._decide(*self._stage_and_match(held))

    def _decide(self, shares: Shares, coverage: Coverage) -> Run:
        if self._run.is_overall and not self._run.dry_run:
            end_claimed_findings(self._store, self._run)
        if not self._run.past_brake:
            forget_findings(self._store, self._run.id)
            if self._run.dry_run:
                self._update(hold_cause=self._reason_to_hold(shares, coverage))
                return self._finish(Status.DRY_RUN)
            if self._run.decided_by is None:
                self._update(hold_cause=self._reason_to_hold(shares, coverage))
                if self._run.hold_cause:
                    brake.apply_brake(self._store, self._run.id)
                    return self._finish(Status.HELD)
                forget_findings(self._store, self._run.id)
        self._apply(shares, coverage)
        return self._finish(Status.DONE)

    def _stage_and_match(self, held: ExitStack) -> tuple[Shares, Coverage]:
        space = self._space
        space.clear()
        twin = held.enter_context(twin_of(space, self._files))
        with self._store.read() as tx:
            now_ms, ledger_mark = tx.now_ms, tx.horizon(ledger)
        with ThreadPoolExecutor(1, "suspects") as meanwhile:
            inconsistent = meanwhile.submit(inconsistent_orders, self._store, now_ms)
            staged = self._stage(twin)
            covers = [file.covers_ms for file in self._files if file.covers_ms]
            coverage = Coverage(space.tx, covered(space.tx, [(self._account, span) for span in covers]))
            if self._previous and self._previous.started_at:
                covers += spans_changed_since(space.tx, self._previous.started_at)
            unlisted = meanwhile.submit(unlisted_payments, self._store, self._previous, coverage, covers)
            self._update(lines=sum(file.rows for file in self._files), ledger_mark=ledger_mark)
            self._tracker.begin(Step.MATCHING)
            shares = share_out(space, twin, sample := in_sample(self._files))
            plain = match_lines(shares, self._run.account, sample)
            self._slips = look_for_slips(shares, self._account, self._files, plain)
        has_repeats = plain + space.count(work) != staged.lines
        suspects = Suspects(now_ms, inconsistent.result(), unlisted.result(), has_repeats)
        self._subjects = choose_subjects(shares, self._run, self._previous, coverage, suspects)
        return shares, coverage

    def _stage(self, twin: Workspace | None) -> Staged:
        space, is_fetched = self._space, self._run.trigger == Trigger.FETCH
        reading = self._tracker.begin(Step.READING)
        staged = stage_files(space, self._account, self._files, reading, is_fetched=is_fetched, twin=twin)
        self._totals = staged.totals
        if staged.has_more:
            list_ids(space)
        space.analyze(leads, "seq")
        if is_fetched:
            prove_by_bill(self._store, space.tx, self._account, lines.c.order_no)
        for file in self._files:
            recognise(space.tx, self._account, file)
        return staged

    def _reason_to_hold(self, shares: Shares, coverage: Coverage) -> Refusal | None:
        """Return why the run must be held, or None.

        The comparison is rehearsed for a dry run, and whenever the counts leave a reason to hold possible.
        """
        space, settings, slips = self._space, self._store.settings.reconcile, self._slips
        most, compared = most_at_stake(shares), None
        if brake.trips(settings, most, self._run.lines):
            compared = brake.count_compared(space, self._run, self._previous)
        may_trip = compared is not None and brake.trips(settings, most, compared)
        if not (may_trip or slips.evident or slips.is_possible or self._run.dry_run):
            return None
        compared = compared or brake.count_compared(space, self._run, self._previous)
        self._update(compared=compared)
        context = self._context(coverage, rehearsal=True)
        self._compare_subjects(context, Step.REHEARSING)
        rehearse_payments(shares, context)
        check_fees(space, context)
        if slip := slips.evident or slips.shown_by_rehearsal(space.tx, self._run.id):
            return slip
        count = brake.count_braking(space.tx, self._run.id)
        return brake.too_many(count, compared) if brake.trips(settings, count, compared) else None

    def _apply(self, shares: Shares, coverage: Coverage) -> None:
        """Record the lines, make the fixes and mark the statements as imported."""
        resumed = any(file.statement_id for file in self._files)
        with self._store.write(RECONCILE) as tx:
            for file in self._files:
                begin_import(tx, self._account, file, self._run.id)
        self._update(past_brake=True)
        context = self._context(coverage, rehearsal=False)
        poster = BulkPoster(shares, context, resumed=resumed)
        self._compare_subjects(context, Step.COMPARING, poster)
        poster.finish(self._tracker.begin(Step.POSTING))
        if poster.hand_over_missed():
            self._compare_subjects(context, Step.COMPARING)
        if self._files:
            keep_debits(self._space, self._files)
            for number, file in enumerate(self._files):
                keep_settlements(self._space, number, file.statement_id or 0)
            with self._store.write(RECONCILE) as tx:
                end_import(tx, self._account, self._files, self._totals, by=self._run.requested_by)
        check_fees(self._space, context)
        with self._store.write(RECONCILE) as tx:
            end_unfounded_fee_cases(tx)
        update_payouts(self._store, self._account, [file.statement_id or 0 for file in self._files])
        # Release the brake last, or an order could time out before its payment is recorded.
        for run_id in self._own_brakes:
            brake.release_brake(self._store, run_id)
        self._tracker.begin(Step.ASKING)
        follow_up(self._store, self._run)

    def _context(self, coverage: Coverage, *, rehearsal: bool) -> PassContext:
        files = [one.origin(one.statement_id or -n) for n, one in enumerate(self._files, 1)]
        names: dict[int | None, str] = {
            one.statement_id: file.name for one, file in zip(files, self._files, strict=True)
        }
        payouts = match_staged_credits(self._space, self._run.account, files)
        return PassContext(self._run, coverage, rehearsal, files, names, self._own_brakes, payouts)

    def _compare_subjects(self, context: PassContext, step: Step, poster: BulkPoster | None = None) -> None:
        make_pass(self._space, context, self._subjects, self._tracker.begin(step), poster)

    def _update(self, **values: object) -> None:
        with self._store.write(RECONCILE) as tx:
            self._run = update_run(tx, self._run.id, files=[asdict(file) for file in self._files], **values)

    def _finish(self, status: Status) -> Run:
        totals_found = total_findings(self._space.tx, self._run._replace(status=status.value), self._files)
        money_rows = sum(count for totals in self._totals for count, _ in totals.values())
        with self._store.write(RECONCILE) as tx:
            run = update_run(
                tx,
                self._run.id,
                status=status.value,
                finished_at=tx.now,
                step=None,
                refusal=None,
                files=[asdict(file) for file in self._files],
                counts=totals_found.counts,
                matched=money_rows - totals_found.lines,
                fixes=totals_found.fixes,
            )
            for file in self._files if status == Status.DONE else ():
                first_time = statements.c.id == file.statement_id, statements.c.money.is_(None)
                tx.conn.execute(statements.update().where(*first_time).values(money=file.money))
            if status == Status.HELD:
                audit.record(
                    tx,
                    "run.held",
                    reason=run.hold_cause.code if run.hold_cause else None,
                    run=run.id,
                    fixes=run.fixes,
                    compared=run.compared,
                )
            elif status == Status.DONE and run.fixes:
                audit.record(tx, "run.finished", run=run.id, fixes=run.fixes, findings=run.findings)
        return run


class ProgressTracker:
    """Reports a run's progress to whoever started it, and stores it once a second for the run's page."""

    def __init__(self, store: Store, run_id: int, watcher: Watcher | None) -> None:
        self._store, self._run_id, self._watcher = store, run_id, watcher
        self._stored_at = time.monotonic()

    def begin(self, step: Step) -> Progress:
        def advance(done: int, total: int) -> None:
            if self._watcher:
                self._watcher(step, done, total)
            if time.monotonic() - self._stored_at >= _STORE_EVERY_SECONDS:
                with self._store.write(RECONCILE) as tx:
                    update_run(tx, self._run_id, step=step.value, step_done=done, step_total=total)
                self._stored_at = time.monotonic()

        advance(0, 0)
        return advance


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


def follow_up(store: Store, run: Run) -> None:
    """Query the gateways and sources of the overdue orders that wait for them, and update those orders' findings."""
    give_up_at, after_id = time.monotonic() + PASS_SECONDS, 0
    while time.monotonic() < give_up_at:
        with store.read() as tx:
            kind, action = FindingKind.OVERDUE_UNPAID.value, Action.WAITING.value
            page = list_findings(tx, run.id, kind=kind, action=action, after_id=after_id, limit=_BATCH)
        if not page:
            return
        after_id = page[-1].id
        if asked := {one.order_id or 0: one for one in page if one.params.get("cause") == Wait.ASKING}:
            for ask in (reread_now, inquire_now):
                ask(store, list(asked), seconds=max(give_up_at - time.monotonic(), 0))
            with store.write(RECONCILE) as tx:
                _revise(tx, [(asked[order.id], order) for order in orders_by_id(tx, asked)])


def _revise(tx: Tx, answered: Sequence[tuple[Finding, Order]]) -> None:
    rows = {finding.id: row for finding, order in answered if (row := _revised_row(finding, order))}
    link_audit_rows(tx, [row for row in rows.values() if row["fix"]])
    for finding_id, row in rows.items():
        tx.conn.execute(findings.update().where(findings.c.id == finding_id).values(row))


def _revised_row(finding: Finding, order: Order) -> Row | None:
    """Return the finding's new values now that the order's gateway has answered, or None if it has not."""
    row: Row = {"order_no": order.order_no, "order_side": {**(finding.order_side or {}), "state_after": order.state}}
    if order.state == State.PENDING:
        return (
            row | {"fix": None, "params": {"cause": order.wait}} if order.wait in (Wait.GATEWAY, Wait.PAUSED) else None
        )
    if order.state == State.CLOSED:
        return row | {"action": Action.CLOSED.value, "fix": Action.CLOSED.value, "params": {}}
    paid = {"action": Action.MARKED_PAID.value, "fix": Action.MARKED_PAID.value, "params": {"cause": "found_paid"}}
    return row | paid | {"kind": FindingKind.PAID_BUT_PENDING.value}

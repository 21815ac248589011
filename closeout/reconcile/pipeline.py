"""The steps of one run, from start to end. Each can be repeated, so a resumed or approved run simply starts again."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict

from closeout.collector import collecting_rarely
from closeout.errors import Refusal
from closeout.reconcile import brake
from closeout.reconcile.brake import Slips, look_for_slips
from closeout.reconcile.comparison import PassContext
from closeout.reconcile.coverage import Coverage, covered
from closeout.reconcile.fee_check import check_fees, end_unfounded_fee_cases
from closeout.reconcile.findings import (
    end_claimed_findings,
    forget_findings,
    total_findings,
)
from closeout.reconcile.follow_up import follow_up
from closeout.reconcile.matching import list_ids, match_lines
from closeout.reconcile.outgoings import keep_debits
from closeout.reconcile.passes import make_pass
from closeout.reconcile.payouts.bank_credits import match_staged_credits
from closeout.reconcile.payouts.listing import update_payouts
from closeout.reconcile.posting import BulkPoster, rehearse_payments
from closeout.reconcile.runs import (
    RECONCILE,
    Run,
    Status,
    Step,
    Trigger,
    list_runs,
    update_run,
)
from closeout.reconcile.selection import choose_subjects, most_at_stake
from closeout.reconcile.settlements import keep_settlements
from closeout.reconcile.shards import Shards, in_sample, shard_lines, twin_of
from closeout.reconcile.staging import Staged, stage_files
from closeout.reconcile.statements import DayTotals, RunFile, begin_import, end_import, recognise, spans_changed_since
from closeout.reconcile.suspects import Suspects, inconsistent_orders, unlisted_payments
from closeout.reconcile.workspace import Workspace, leads, lines, work
from closeout.services.audit import log as audit
from closeout.settings import DEFAULT_ACCOUNT
from closeout.statements import Progress
from closeout.store import Store
from closeout.store.tables.ledger import ledger
from closeout.store.tables.reconcile import statements
from closeout.timeouts.inquiries.merchant import prove_by_bill

Watcher = Callable[[Step, int, int], None]  # the step, how much of it is done, and out of how much

_STORE_EVERY_SECONDS = 1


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

    def _decide(self, shards: Shards, coverage: Coverage) -> Run:
        if self._run.is_overall and not self._run.dry_run:
            end_claimed_findings(self._store, self._run)
        if not self._run.past_brake:
            forget_findings(self._store, self._run.id)
            if self._run.dry_run:
                self._update(hold_cause=self._reason_to_hold(shards, coverage))
                return self._finish(Status.DRY_RUN)
            if self._run.decided_by is None:
                self._update(hold_cause=self._reason_to_hold(shards, coverage))
                if self._run.hold_cause:
                    brake.apply_brake(self._store, self._run.id)
                    return self._finish(Status.HELD)
                forget_findings(self._store, self._run.id)
        self._apply(shards, coverage)
        return self._finish(Status.DONE)

    def _stage_and_match(self, held: ExitStack) -> tuple[Shards, Coverage]:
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
            shards = shard_lines(space, twin, sample := in_sample(self._files))
            plain = match_lines(shards, self._run.account, sample)
            self._slips = look_for_slips(shards, self._account, self._files, plain)
        has_repeats = plain + space.count(work) != staged.lines
        suspects = Suspects(now_ms, inconsistent.result(), unlisted.result(), has_repeats)
        self._subjects = choose_subjects(shards, self._run, self._previous, coverage, suspects)
        return shards, coverage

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

    def _reason_to_hold(self, shards: Shards, coverage: Coverage) -> Refusal | None:
        """Return why the run must be held, or None.

        The comparison is rehearsed for a dry run, and whenever the counts leave a reason to hold possible.
        """
        space, settings, slips = self._space, self._store.settings.reconcile, self._slips
        most, compared = most_at_stake(shards), None
        if brake.trips(settings, most, self._run.lines):
            compared = brake.count_compared(space, self._run, self._previous)
        may_trip = compared is not None and brake.trips(settings, most, compared)
        if not (may_trip or slips.evident or slips.is_possible or self._run.dry_run):
            return None
        compared = compared or brake.count_compared(space, self._run, self._previous)
        self._update(compared=compared)
        context = self._context(coverage, rehearsal=True)
        self._compare_subjects(context, Step.REHEARSING)
        rehearse_payments(shards, context)
        check_fees(space, context)
        if slip := slips.evident or slips.shown_by_rehearsal(space.tx, self._run.id):
            return slip
        count = brake.count_braking(space.tx, self._run.id)
        return brake.too_many(count, compared) if brake.trips(settings, count, compared) else None

    def _apply(self, shards: Shards, coverage: Coverage) -> None:
        """Record the lines, make the fixes and mark the statements as imported."""
        resumed = any(file.statement_id for file in self._files)
        with self._store.write(RECONCILE) as tx:
            for file in self._files:
                begin_import(tx, self._account, file, self._run.id)
        self._update(past_brake=True)
        context = self._context(coverage, rehearsal=False)
        poster = BulkPoster(shards, context, resumed=resumed)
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

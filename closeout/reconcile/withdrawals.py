"""x"""

from collections import Counter
from dataclasses import asdict, dataclass, field

from sqlalchemy import func, select

from closeout.errors import Conflict, Invalid
from closeout.movements import OUTWARD
from closeout.orders.cases import IS_OPEN, CaseKind, cases_of_orders, end_cases, find_cases
from closeout.orders.ledger.entries import entries_of_orders, find_entries, of_transactions
from closeout.orders.ledger.records import Record
from closeout.orders.ledger.storage import with_records
from closeout.orders.model import BATCH, orders_by_number
from closeout.orders.payments import recompute_money
from closeout.reconcile import mappings
from closeout.reconcile.balances import payout_ids_in
from closeout.reconcile.coverage import Coverage, align_gap_cases, covered
from closeout.reconcile.debits import forget_lines_of
from closeout.reconcile.diagnosis import missing_payments
from closeout.reconcile.fee_check import end_unfounded_fee_cases
from closeout.reconcile.payouts.listing import update_payouts
from closeout.reconcile.runs import RECONCILE, UNFINISHED, list_runs
from closeout.reconcile.settlements import forget_settlements
from closeout.reconcile.statements import ImportedStatement, get_statement
from closeout.reconcile.workspace import wait_for_run_lock
from closeout.services.audit import log as audit
from closeout.services.tasks import Task, start_task
from closeout.statements import Progress
from closeout.store import Actor, Store, Tx
from closeout.store.tables.cases import cases
from closeout.store.tables.ledger import records
from closeout.store.tables.reconcile import runs, statement_debits, statements
from closeout.store.tables.services import tasks

TASK = "withdraw"
PREVIEW_TASK = "preview_withdrawal"
STEP_TRANSACTIONS = 250
MAX_REASON_LENGTH = 2000
MOST_NAMED = 50


@dataclass(slots=True)
class Withdrawal:
    """What withdrawing a statement did, or in a dry run would do."""

    statement: int
    dry_run: bool
    lines: int = 0
    transactions: int = 0  # that only this statement listed, and that therefore leave the ledger
    removed_minor: dict[str, int] = field(default_factory=dict)  # what those add up to, net of refunds, by currency
    orders: int = 0  # whose money changes
    payouts: int = 0  # that it lists, lists lines of, or has the bank's credit for
    cases_ended: int = 0
    cases_opened: int = 0
    orders_told: int = 0  # about which the shop was told something that then no longer holds. Each gets a case
    # The first few of those: `order_no`, and `told`, the cause of its `taken_back` case.
    told: list[dict[str, str]] = field(default_factory=list)


def withdraw(
    store: Store,
    statement_id: int,
    reason: str,
    actor: Actor,
    *,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Withdrawal:
    """Withdraw a statement in this process, once any run that is under way has ended."""
    if dry_run:
        return preview_withdrawal(store, statement_id, progress)
    with wait_for_run_lock(store):
        with store.write(actor) as tx:
            statement = _mark(tx, statement_id, reason)
        return _empty(store, statement, actor, progress)


def preview_withdrawal(store: Store, statement_id: int, progress: Progress | None = None) -> Withdrawal:
    """Go through a withdrawal in transactions that are rolled back."""
    with store.read() as tx:
        statement = _not_withdrawn(get_statement(tx, statement_id))
    return _take_lines_out(store, statement, RECONCILE, progress, rehearsal=True)


def request_preview(tx: Tx, statement_id: int) -> int:
    """Queue a preview for a worker, since it takes as long as the withdrawal, and return the task's id."""
    return start_task(tx, PREVIEW_TASK, statement=_not_withdrawn(get_statement(tx, statement_id)).id)


def do_preview_task(store: Store, task: Task, progress: Progress) -> dict[str, object]:
    return asdict(preview_withdrawal(store, task.params["statement"], progress))


def request_withdrawal(tx: Tx, statement_id: int, reason: str) -> int:
    """Mark a statement as withdrawn, queue the removal of its lines for a worker, and return the task's id."""
    _mark(tx, statement_id, reason)
    return start_task(tx, TASK, statement=statement_id)


def do_task(store: Store, task: Task, progress: Progress) -> int:
    with wait_for_run_lock(store):
        for statement in unfinished_withdrawals(store):
            _empty(store, statement, task.actor if statement.id == task.params["statement"] else RECONCILE, progress)
    return int(task.params["statement"])


def unfinished_withdrawals(store: Store) -> list[ImportedStatement]:
    begun = select(statements).where(statements.c.withdrawn_by.is_not(None), statements.c.withdrawn_at.is_(None))
    with store.read() as tx:
        return [ImportedStatement(*row) for row in tx.conn.execute(begun.order_by(statements.c.id))]


def finish_withdrawals(store: Store) -> None:
    """Finish the withdrawals that are queued or were interrupted. The caller holds the run lock."""
    for statement in unfinished_withdrawals(store):
        _empty(store, statement, RECONCILE, None)


def _not_withdrawn(statement: ImportedStatement) -> ImportedStatement:
    if statement.withdrawn_at:
        raise Conflict(
            "already_withdrawn",
            "Statement %(statement)s has been withdrawn already, by %(who)s.",
            statement=statement.id,
            who=statement.withdrawn_by,
        )
    return statement


def _mark(tx: Tx, statement_id: int, reason: str) -> ImportedStatement:
    """Mark a statement as withdrawn. It then covers nothing, and the same file can be given again."""
    if not 0 < len(reason := reason.strip()) <= MAX_REASON_LENGTH or "\0" in reason:
        raise Invalid(
            "note_needed", "Write something, in at most %(limit)s characters.", field="note", limit=MAX_REASON_LENGTH
        )
    tx.lock_names([runs.name, tasks.name])
    statement = _not_withdrawn(get_statement(tx, statement_id))
    if statement.withdrawn_by:
        return statement
    for run in list_runs(tx, *UNFINISHED):
        if run.past_brake and any(file["statement_id"] == statement.id for file in run.files):
            raise Conflict(
                "run_unfinished", "Run %(run)s is still importing this statement. Let it end first.", run=run.id
            )
    marks = {
        "imported_at": None,
        "reading": f"withdrawn:{statement.id}",
        "withdrawn_by": tx.actor.name,
        "withdrawn_for": reason,
    }
    tx.conn.execute(statements.update().where(statements.c.id == statement.id).values(marks))
    facts = {"account": statement.account, "file": statement.name, "sha256": statement.sha256, "rows": statement.rows}
    audit.record_all(
        tx, [audit.AuditEntry("statement.withdrawn", detail={"statement": statement.id, "note": reason, **facts})]
    )
    mappings.forget(tx, statement.account, statement.id, statement.mapping)
    return statement


def _empty(store: Store, statement: ImportedStatement, actor: Actor, progress: Progress | None) -> Withdrawal:
    done = _take_lines_out(store, statement, actor, progress, rehearsal=False)
    done.cases_ended += _end_unfounded_cases(store, actor)
    update_payouts(store, statement.account, [statement.id], actor)
    with store.write(actor) as tx:
        done.cases_ended += end_unfounded_fee_cases(tx)
        forget_lines_of(tx, statement.id)
        tx.conn.execute(statement_debits.delete().where(statement_debits.c.statement_id == statement.id))
        align_gap_cases(tx, statement.account)
        tx.conn.execute(statements.update().where(statements.c.id == statement.id).values(withdrawn_at=tx.now))
    forget_settlements(store, statement.id)
    return done


def _take_lines_out(
    store: Store, statement: ImportedStatement, actor: Actor, progress: Progress | None, *, rehearsal: bool
) -> Withdrawal:
    done, after_id = Withdrawal(statement.id, rehearsal), 0
    with store.read() as tx:
        key = f"{CaseKind.UNKNOWN_ORDER}:statement:{statement.id}"
        done.cases_ended = tx.conn.execute(select(func.count()).where(cases.c.key == key, IS_OPEN)).scalar_one()
        done.payouts = len(payout_ids_in(tx, statement.id))
    ahead = set[int]()  # later transactions that a rehearsed step has dealt with, though its rollback brought them back
    while True:
        with store.write(actor, rehearsal=rehearsal) as tx:
            bounds = get_statement(tx, statement.id)
            within = records.c.transaction_id.between(
                max(bounds.first_ledger_id or 0, after_id + 1), bounds.last_ledger_id or 0
            )
            theirs = select(records.c.transaction_id).where(within, records.c.statement_id == statement.id)
            if not (ids := tx.conn.scalars(theirs.order_by(records.c.transaction_id).limit(STEP_TRANSACTIONS)).all()):
                break
            ahead |= _take_step(tx, statement.id, set(ids) - ahead, done)
        after_id = ids[-1]
        ahead = {one for one in ahead if one > after_id}
        if progress:
            progress(min(done.lines, statement.rows), statement.rows)
    return done


def _take_step(tx: Tx, statement_id: int, ids: set[int], done: Withdrawal) -> set[int]:
    """Remove the statement's lines from these transactions and related ones, and return the ids of those changed."""
    entries = find_entries(tx, of_transactions(ids))
    tx.lock_names({name for entry in entries for name in (entry.order_no, entry.reference) if name})
    removed: list[Record] = []
    survivors = set[int]()
    was_open: dict[int, int] = {}  # the version of each open case

    def without_its_lines(stored: list[Record]) -> list[Record]:
        removed.extend(record for record in stored if record.origin and record.origin.statement_id == statement_id)
        kept = [record for record in stored if not (record.origin and record.origin.statement_id == statement_id)]
        survivors.update(record.transaction_id for record in kept)
        _pass_on_decisions(removed, kept)
        numbers = {no for record in stored for no in record.order_nos}
        was_open.update((case.id, case.version) for case in cases_of_orders(tx, numbers) if case.resolved_at is None)
        return kept

    recorded = recompute_money(tx, transaction_ids=ids, edit=without_its_lines)
    gone = [record for record in removed if record.transaction_id not in survivors]
    sums = Counter(done.removed_minor)
    for record in (record for record in gone if not record.running_total):
        sums[record.currency] += -record.amount_minor if record.kind in OUTWARD else record.amount_minor
    now_open = [case for case in cases_of_orders(tx, recorded.orders) if case.resolved_at is None]
    told = {
        case.order_no or "": case.params["cause"]
        for case in now_open
        if case.kind == CaseKind.TAKEN_BACK and case.version != was_open.get(case.id)
    }
    done.lines += len(removed)
    done.transactions += len({record.transaction_id for record in gone})
    done.removed_minor = dict(sorted(sums.items()))
    done.payouts += len({row_id for record in gone if record.payout for row_id in record.payout.payouts})
    done.orders += len(recorded.changed)
    done.cases_ended += len(was_open.keys() - {case.id for case in now_open})
    done.cases_opened += sum(case.id not in was_open for case in now_open)
    done.orders_told += len(told)
    done.told += [{"order_no": order_no, "told": cause} for order_no, cause in told.items()][
        : MOST_NAMED - len(done.told)
    ]
    return {record.transaction_id for record in removed}


def _pass_on_decisions(removed: list[Record], kept: list[Record]) -> None:
    """Copy each removed line's allocation by a person, and its payout, to another file's line for that money."""
    decisions = {record.transaction_id: record.decision for record in removed if record.decision}
    payouts = {record.transaction_id: record.payout for record in removed if record.payout}
    for record in (record for record in kept if record.origin):
        record.decision = record.decision or decisions.get(record.transaction_id)
        record.payout = record.payout or payouts.get(record.transaction_id)


def _end_unfounded_cases(store: Store, actor: Actor) -> int:
    """End the `missing_payment` cases whose period is no longer covered by a statement, and return how many."""
    ended = after_id = 0
    while True:
        with store.write(actor) as tx:
            is_missing = cases.c.kind == CaseKind.MISSING_PAYMENT.value
            if not (found := find_cases(tx, IS_OPEN, is_missing, cases.c.id > after_id, limit=BATCH)):
                return ended
            orders = orders_by_number(tx, [case.order_no or "" for case in found], lock=True)
            entries, coverage = entries_of_orders(tx, orders), Coverage(tx, covered(tx))
            with_records(tx, [entry for listed in entries.values() for entry in listed])
            founded = {no for no, order in orders.items() if missing_payments(order, entries[no], coverage)}
            end_cases(tx, unfounded := [case.id for case in found if case.order_no not in founded])
        ended, after_id = ended + len(unfounded), found[-1].id

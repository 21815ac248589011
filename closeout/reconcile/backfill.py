"""Reading the fees and payouts of statements that were imported without them, from their kept copies.

Only `balance_lines` is written. No line is recorded again, so no payment can count twice.
"""

import logging
import time
from typing import Any

from sqlalchemy import ColumnElement, case, exists, func, select

from closeout.errors import Unavailable
from closeout.movements import Kind
from closeout.reconcile.mappings import remembered_by
from closeout.reconcile.payouts.listing import update_payouts
from closeout.reconcile.runs import RECONCILE
from closeout.reconcile.settlements import as_balance_lines, keep_rows, keep_settlements
from closeout.reconcile.staging import load_file
from closeout.reconcile.statements import (
    ImportedStatement,
    RunFile,
    get_statement,
    kept_folder,
    kept_path,
    mapping_for,
    open_kept,
)
from closeout.reconcile.workspace import RUNNING_TOTAL, Workspace, lines, settlements, try_run_lock
from closeout.settings.accounts import Account
from closeout.statements import ReadingOptions
from closeout.store import Store
from closeout.store.columns import as_refusal
from closeout.store.tables.ledger import aliases, ledger, records
from closeout.store.tables.reconcile import FeesRead, runs, statements

logger = logging.getLogger(__name__)

TURN_SECONDS = 10  # then the run lock goes to any run that waits
_IS_UNREAD = statements.c.fees_read.is_(None) & statements.c.imported_at.is_not(None)
# The ways from a staged line to its transaction. An id that was derived from a row's values may have changed since.
_BY_ID = (aliases.c.alias == lines.c.reference) & (ledger.c.id == aliases.c.transaction_id)
_BY_ORDER = ledger.c.order_no == lines.c.order_no


def unread_statements(store: Store) -> list[int]:
    """List the statements whose fees are still to be read and whose copies this host has, newest first."""
    query = select(statements.c.id, statements.c.sha256).where(_IS_UNREAD).order_by(statements.c.id.desc())
    with store.read() as tx:
        unread = tx.conn.execute(query).all()
    return [one for one, sha256 in unread if not sha256 or kept_path(store.settings, sha256).is_file()]


def backfill_now(store: Store, *, seconds: float) -> int:
    """Read such statements for about this long, unless a run is under way. Return how many are left."""
    if unread_statements(store):
        with try_run_lock(store) as space:
            if space:
                backfill(space, seconds=seconds)
    return len(unread_statements(store))


def backfill(space: Workspace, *, seconds: float = TURN_SECONDS) -> None:
    """Read such statements for about this long, and at least one."""
    store, give_up_at = space.store, time.monotonic() + seconds
    for statement_id in unread_statements(store):
        with store.read() as tx:
            statement = get_statement(tx, statement_id)
        outcome = _read(space, statement) if statement.sha256 else FeesRead.DONE
        # Its rows count already, so it is marked last. If that is interrupted, it is simply read again.
        update_payouts(store, statement.account, [statement.id])
        with store.write(RECONCILE) as tx:
            tx.conn.execute(statements.update().where(statements.c.id == statement.id).values(fees_read=outcome.value))
        if time.monotonic() >= give_up_at:
            return


def _read(space: Workspace, statement: ImportedStatement) -> FeesRead:
    """Store a statement's settlements. A copy that cannot be read must not stop the runs that follow."""
    try:
        return _stage_and_keep(space, statement)
    except Unavailable:
        raise
    except Exception as error:
        refusal = as_refusal(error)
        extra = {"statement": statement.id, "cause": str(refusal)}
        logger.warning("A statement's fees could not be read", extra=extra, exc_info=refusal is not error)
        return FeesRead.FAILED


def _stage_and_keep(space: Workspace, statement: ImportedStatement) -> FeesRead:
    settings = space.store.settings
    space.clear()
    file = RunFile(statement.name, statement.sha256, _mapping_of(space, statement))
    opened = open_kept(settings, statement.account, file, lambda done, total: None)
    load_file(space, 0, opened, settings.accounts.get(statement.account) or Account())
    if not space.conn.scalar(select(exists().select_from(settlements))):
        return FeesRead.DONE
    space.analyze(lines)
    space.analyze(settlements)
    if _is_misread(space, statement):
        logger.warning("A statement's copy no longer reads as it did", extra={"statement": statement.id})
        return FeesRead.FAILED
    reference = func.coalesce(records.c.reference, ledger.c.reference)
    for way in (_BY_ID, _BY_ORDER):
        rows = as_balance_lines(statement.id, records.c.position, reference)
        keep_rows(space, 0, rows.where(lines.c.seq == settlements.c.seq, way, _is_its_record(statement)))
    keep_settlements(space, 0, statement.id, settlements.c.identity.is_not(None))
    return FeesRead.DONE


def _mapping_of(space: Workspace, statement: ImportedStatement) -> dict[str, Any]:
    """Return the options that a statement was read with. Release 0.1 kept them with its run and its account."""
    if statement.mapping is not None:
        return statement.mapping
    settings = space.store.settings
    for file in space.conn.scalar(select(runs.c.files).where(runs.c.id == statement.run_id)) or ():
        if file["sha256"] == statement.sha256:
            return dict(file["mapping"])
    path, remembered = kept_path(settings, statement.sha256), remembered_by(space.tx, statement.account)
    return mapping_for(path, statement.name, ReadingOptions(), remembered, kept_folder(settings))


def _is_its_record(statement: ImportedStatement) -> ColumnElement[bool]:
    """Return a condition on `lines`, `ledger` and `records`: this is the record that the statement made of the line."""
    is_total = lines.c.kind == RUNNING_TOTAL
    return (
        (records.c.transaction_id == ledger.c.id)
        & (records.c.statement_id == statement.id)
        & (func.coalesce(records.c.line_no, lines.c.line_no) == lines.c.line_no)
        & (ledger.c.kind == case((is_total, Kind.REFUND.value), else_=lines.c.kind))
        & (records.c.running_total == is_total)
        & (func.coalesce(records.c.amount_minor, ledger.c.whole_minor, ledger.c.amount_minor) == lines.c.amount_minor)
    )


def _is_misread(space: Workspace, statement: ImportedStatement) -> bool:
    """Return whether the statement has records and the copy has lines, but none agree, as in another unit."""
    its_range = records.c.transaction_id.between(statement.first_ledger_id or 0, statement.last_ledger_id or 0)
    both = exists().select_from(lines) & exists().where(its_range, records.c.statement_id == statement.id)
    agree = (exists().where(way, _is_its_record(statement)) for way in (_BY_ID, _BY_ORDER))
    return bool(space.conn.scalar(select(both))) and not any(space.conn.scalar(select(one)) for one in agree)

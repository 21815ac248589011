"""Importing orders from a file. The whole file is checked before any of it is stored."""

import hashlib
import marshal
import sqlite3  # noqa: TID251 (a scratch file, not the installation's database)
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from closeout.clock import MILLISECOND
from closeout.errors import Conflict, Unavailable
from closeout.orders.creation import create_orders, new_among, policy_named
from closeout.orders.import_files import ImportRow, OrderOptions, read_orders
from closeout.orders.ledger.entries import Balance, entries_of_orders
from closeout.orders.model import BATCH, states_by_number
from closeout.services.audit import log as audit
from closeout.statements import ReadingOptions
from closeout.store import Actor, Store, Tx
from closeout.store.tables.orders import State

# An order that is imported overdue closes at once and releases its stock, so a wrong time zone is costly.
DUE_AT_ONCE_WITHOUT_APPROVAL = 100

ImportProgress = Callable[[int, int, str], None]  # done, out of, and the step


@dataclass(slots=True)
class ImportResult:
    """What an import did, or in a dry run would do."""

    dry_run: bool
    rows: int = 0
    created: int = 0
    existing: int = 0  # stored before, with the same content
    repeated: int = 0  # on an earlier line of the file, with the same content
    due_at_once: int = 0  # of those created
    needs_approval: bool = False
    states: dict[str, int] = field(default_factory=dict)  # of those created


def import_orders(
    store: Store,
    actor: Actor,
    path: Path,
    options: ReadingOptions | None = None,
    *,
    about: OrderOptions | None = None,
    dry_run: bool = False,
    approve: bool = False,
    progress: ImportProgress = lambda *_: None,
) -> ImportResult:
    """Check a file of orders, then store them a batch at a time. If interrupted, a second import adds the rest."""
    result = ImportResult(dry_run)
    rows = read_orders(
        path, options or ReadingOptions(), about or OrderOptions(), store, lambda n, of: progress(n, of, "Checking")
    )
    try:
        with closing(_Scratch()) as scratch:
            while batch := list(islice(rows, BATCH)):
                _check(store, scratch.add(batch), result)
                result.rows += len(batch)
            result.repeated = result.rows - result.created - result.existing
            result.needs_approval = bool(store.settings.shop_url) and result.due_at_once > DUE_AT_ONCE_WITHOUT_APPROVAL
            if not dry_run:
                _record(store, actor, path, result, approve)
                _create(store, actor, scratch, result, progress)
    except sqlite3.OperationalError as error:
        raise Unavailable(
            "no_scratch_space", "The temporary folder cannot hold the import: %(cause)s", cause=str(error)
        ) from None
    return result


def _check(store: Store, batch: list[ImportRow], result: ImportResult) -> None:
    by_number = {row.order_no: row for row in batch}
    with store.read_by_key() as tx:
        stored = states_by_number(tx, by_number)
        fresh = [row for row in batch if row.order_no not in stored]
        try:
            new_among(tx, [row.new_order() for row in batch if row.order_no in stored])
        except Conflict as conflict:
            row = by_number[str(conflict.params["order_no"])]
            raise Conflict(
                conflict.code,
                "Line %(line)s: order %(order_no)s exists already, with other content. An import changes no order:"
                " correct the row, or remove it.",
                field="order_no",
                line=row.line,
                order_no=row.order_no,
            ) from None
        result.due_at_once += sum(
            _first_unpaid_deadline_ms(tx, row) + policy_named(store.settings, row.policy).grace // MILLISECOND
            <= tx.now_ms
            for row in fresh
            if row.state == State.PENDING
        )
    result.created += len(fresh)
    result.existing += len(batch) - len(fresh)
    result.states = dict(Counter(result.states) + Counter(row.state.value for row in fresh))


def _first_unpaid_deadline_ms(tx: Tx, row: ImportRow) -> int:
    """Return the deadline that a pending order will have. Refuse an overdue deposit whose payment is not known.

    A file records no money, so the order would close although its buyer may well have paid the deposit.
    """
    if not (row.deposit_minor and row.balance_deadline_ms):
        return row.deadline_ms
    if Balance.of(entries_of_orders(tx, [row.order_no])[row.order_no], row.currency).paid_in_full_by(row.deposit_minor):
        return row.balance_deadline_ms
    if row.deadline_ms <= tx.now_ms:
        raise Conflict(
            "deposit_unknown",
            "Line %(line)s: the deposit of order %(order_no)s is overdue, and no payment of it is recorded."
            " Report that payment first, or import the order as closed.",
            field="deposit",
            line=row.line,
            order_no=row.order_no,
        )
    return row.deadline_ms


def _record(store: Store, actor: Actor, path: Path, result: ImportResult, approve: bool) -> None:
    """Refuse an import that lacks a needed approval, or else write its audit row.

    The row is written before the orders, so that an interrupted import is in the audit log too.
    """
    if result.needs_approval and not approve:
        raise Conflict(
            "approval_needed",
            "%(count)s of these orders are past their deadline. They would be closed at once, and the shop told to"
            " release their stock. Check the deadlines and their time zone, then approve the import.",
            count=result.due_at_once,
        )
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    with store.write(actor) as tx:
        audit.record(
            tx,
            "orders.imported",
            file=path.name.encode(errors="replace").decode(),
            sha256=sha256,
            rows=result.rows,
            new=result.created,
            due_at_once=result.due_at_once,
            approved=result.needs_approval,
        )


def _create(store: Store, actor: Actor, scratch: "_Scratch", result: ImportResult, progress: ImportProgress) -> None:
    total, done, created = result.created + result.existing, 0, 0
    for batch in scratch.batches() if result.created else ():
        orders = [row.new_order() for row in batch]
        with store.write(actor) as tx:
            created += len(create_orders(tx, orders))
        done += len(batch)
        progress(done, total, "Storing")
    result.created, result.existing = created, total - created  # the shop may have sent some meanwhile


class _Scratch:
    """The checked rows, in a temporary file: memory stays flat, and what is stored is exactly what was checked."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.execute("PRAGMA journal_mode = OFF")
        self._db.execute("CREATE TABLE rows (order_no UNIQUE, row)")  # packed, since sqlite3 binds a None slowly

    def add(self, batch: list[ImportRow]) -> list[ImportRow]:
        """Add the rows not seen before, and return them. Refuse a number that is repeated with other content."""
        insert = "INSERT OR IGNORE INTO rows VALUES (?, ?)"
        added = []
        for row in batch:
            if self._db.execute(insert, (row.order_no, marshal.dumps(tuple(row)))).rowcount:
                added.append(row)
                continue
            (packed,) = self._db.execute("SELECT row FROM rows WHERE order_no = ?", [row.order_no]).fetchone()
            first = marshal.loads(packed)
            if first[1:] != row[1:]:
                raise Conflict(
                    "order_repeated",
                    "Line %(line)s: order %(order_no)s is in line %(first)s too, with other content. Remove one.",
                    field="order_no",
                    line=row.line,
                    order_no=row.order_no,
                    first=first[0],
                )
        return added

    def batches(self) -> Iterator[list[ImportRow]]:
        found = self._db.execute("SELECT row FROM rows ORDER BY rowid")
        while batch := found.fetchmany(BATCH):
            yield [ImportRow._make(marshal.loads(packed)) for (packed,) in batch]

    def close(self) -> None:
        self._db.close()

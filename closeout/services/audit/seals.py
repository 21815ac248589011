"""Sealing committed audit rows, and verifying the log in the database.

Writers never wait for sealing, and any number of sealers may run at once. The console verifies in a task, because that
can take too long for a request.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from sqlalchemy import ColumnElement, func, select

from closeout.services.audit.chain import START, Checker, Head, Range, Seal, Stored, Verification, row_hash, seal_after
from closeout.services.audit.search import STORED, fetch_stored
from closeout.services.tasks import Progress, Task
from closeout.store import Actor, Store, Tx
from closeout.store.facts import read_fact, write_fact
from closeout.store.sql import StoredFlag
from closeout.store.tables.audit import PRUNED_TO, audit, seals

ROWS_PER_SEAL = 1000
SEALS_PER_WRITE = 20

_HEAD = "audit_head"
_NEWEST = select(seals.c.number, seals.c.last_id, seals.c.hash).order_by(seals.c.number.desc()).limit(1)
_SEALER = Actor.system("sealer")


def seal(store: Store) -> Head:
    """Seal all rows up to the id below which no other row can still commit, and return the head."""
    with store.read() as tx:
        horizon = tx.horizon(audit) or 0
    while True:
        with store.read() as tx:
            head, now_ms = current_head(tx), tx.now_ms
            unsealed = (audit.c.id > head.last_id, audit.c.id <= horizon)
            rows = stored_rows(tx, *unsealed, limit=ROWS_PER_SEAL * SEALS_PER_WRITE)
        if not rows:
            return head
        made: list[Seal] = []
        for start in range(0, len(rows), ROWS_PER_SEAL):
            made.append(seal_after(made[-1].head if made else head, rows[start : start + ROWS_PER_SEAL], now_ms))
        with store.write(_SEALER) as tx:
            tx.lock_names([seals.name])
            if current_head(tx) == head:  # else another sealer was quicker
                tx.conn.execute(seals.insert(), [one._asdict() for one in made])
                write_fact(tx, _HEAD, made[-1].head)


def current_head(tx: Tx) -> Head:
    """Return the chain's head.

    It is stored separately from the seals, so that deleting the newest seals leaves a gap which sealing never fills.
    """
    noted = Head(*(read_fact(tx, _HEAD) or START))
    newest = Head(*(tx.conn.execute(_NEWEST).first() or START))
    return newest if newest.number > noted.number else noted


def stored_rows(tx: Tx, *conditions: ColumnElement[bool], limit: int) -> list[Stored]:
    """Return rows in id order, with their values exactly as stored, since a conversion could hide a change."""
    # The flag is read the same on every database, so that a log can move between them.
    columns = (STORED | {"routine": StoredFlag(audit.c.routine)}).values()
    return list(fetch_stored(tx, select(*columns).where(*conditions).order_by(audit.c.id).limit(limit)))


_SEALS_PER_READ = 100


def verify(
    store: Store, *, kept_head: str | None = None, progress: Callable[[int, int], None] = lambda done, total: None
) -> Verification:
    """Seal what is unsealed, then check every row and seal. Raise Broken at the first fault."""
    checker = Checker(kept_head=kept_head)
    head = seal(store)
    for found in stored_ranges(store):
        checker.check(found)
        progress(found.seal.number, head.number)
    verdict = checker.finish(head)
    with store.read() as tx:
        unsealed = select(func.count()).where(audit.c.id > current_head(tx).last_id)
        return replace(verdict, unsealed=tx.conn.execute(unsealed).scalar_one())


def seal_number_of(tx: Tx, row_id: int) -> int | None:
    """Return the number of the seal that covers a row, or None if the row is not sealed yet."""
    covering = select(seals.c.number).where(seals.c.last_id >= row_id).order_by(seals.c.last_id).limit(1)
    number: int | None = tx.conn.scalar(covering)
    return number


def differs_from_seal(tx: Tx, row_id: int, seal_number: int) -> bool:
    """Return whether a row is not as its seal has it. Only `verify` shows that the seal itself can be trusted."""
    covering = Seal(*tx.conn.execute(select(seals).where(seals.c.number == seal_number)).one())
    sealed = covering.row_hashes().get(row_id) if covering.is_whole() else None
    return any(row_hash(row) != sealed for row in stored_rows(tx, audit.c.id == row_id, limit=1))


def stored_seals(store: Store, after_number: int = 0) -> Iterator[Seal]:
    """Yield the seals after `after_number`, oldest first, holding no connection between pages."""
    while True:
        query = select(seals).where(seals.c.number > after_number).order_by(seals.c.number).limit(_SEALS_PER_READ)
        with store.read() as tx:
            page = [Seal(*row) for row in tx.conn.execute(query)]
        if not page:
            return
        yield from page
        after_number = page[-1].number


def stored_ranges(store: Store) -> Iterator[Range]:
    with store.read() as tx:
        pruned_to = _pruned_to(tx)
    for position, one in enumerate(stored_seals(store)):
        # The first range has no lower end, or a row could hide below it.
        under = [audit.c.id <= one.last_id, *([audit.c.id > one.after_id] if position else [])]
        with store.read() as tx:
            # One row more than a seal can hold is enough to find the first inserted row.
            rows = stored_rows(tx, *under, limit=ROWS_PER_SEAL + 1)
            pruned_now = pruned_to if rows else _pruned_to(tx)
        if pruned_now != pruned_to:  # retention ran meanwhile, so seal its audit row for the check to see
            pruned_to = pruned_now
            seal(store)
        yield Range(one, rows, pruned=isinstance(one.last_id, int) and one.last_id <= pruned_to)


def _pruned_to(tx: Tx) -> int:
    return int(read_fact(tx, PRUNED_TO) or 0)


VERIFY_AUDIT = "verify_audit"


def verify_audit_task(store: Store, task: Task, progress: Progress) -> dict[str, object]:
    return verify(store, kept_head=task.params["head"], progress=progress).document()

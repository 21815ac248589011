"""The changes to a period since it was signed off.

A sign-off keeps a baseline: every posting, write-off and statement of the period. Comparing that with the present finds
a change by whatever route it came, so nothing that changes money needs to know about sign-offs.
"""

import sqlite3  # noqa: TID251 (a scratch file, not the installation's database)
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from closeout.backoffice.money.figures import Scope
from closeout.backoffice.money.postings import postings
from closeout.backoffice.periods import Period
from closeout.backoffice.reports.archive import stored_rows
from closeout.backoffice.reports.figures import statements_of, write_offs
from closeout.backoffice.reports.sections import BASELINE, Change
from closeout.backoffice.reports.sign_offs import SignOff
from closeout.clock import to_ms
from closeout.movements import Kind
from closeout.store import Store


class Item(NamedTuple):
    """A row of a baseline. It leaves out a payment's payout, which follows in the ordinary course of things."""

    at_ms: int
    account: str
    currency: str | None
    kind: str
    order_no: str | None
    reference: str | None
    amount_minor: int | None = None
    fee_minor: int | None = None
    status: str | None = None


def baseline_items(store: Store, period: Period) -> Iterator[Item]:
    start, end = period.bounds(store.settings.timezone)
    for one in postings(store, Scope(start, end)):
        named = (one.at_ms, one.account, one.currency, one.kind, one.order_no, one.payment_id)
        yield Item(*named, one.amount_minor, one.fee_minor or None, one.status)
    for written in write_offs(store, start, end):
        yield Item(
            written.at_ms, written.account, written.currency, "write_off", written.order_no, None, written.change_minor
        )
    with store.read() as tx:
        files = statements_of(tx, period)
    for file in files:
        yield Item(to_ms(file.imported_at or start), file.account, None, "statement", None, f"#{file.id} {file.name}")


_FIELDS = ", ".join(Item._fields)
# Items that cancel out are dropped. Of the rest, those of one kind and id stand together, and are marked if both sides
# have some.
_DIFFERING = f"""
    SELECT times, reference IS NOT NULL AND min(times) OVER same < 0 AND max(times) OVER same > 0, {_FIELDS}
    FROM (SELECT sum(side) AS times, {_FIELDS} FROM items GROUP BY {_FIELDS} HAVING times <> 0)
    WINDOW same AS (PARTITION BY kind, reference)
    ORDER BY kind <> 'statement', CASE WHEN reference IS NULL THEN at_ms ELSE min(at_ms) OVER same END,
        kind, reference, times > 0, {_FIELDS}
"""
_CHANGES = {
    (False, True): Change.ADDED,
    (False, False): Change.REMOVED,
    (True, False): Change.WAS,
    (True, True): Change.IS_NOW,
}


def changes_since(store: Store, sign_off: SignOff) -> Iterator[list[Any]]:
    """Yield a row of the section CHANGES for each item that only the baseline has, or only the present."""
    removable_before = _retention_limits(store)
    with closing(sqlite3.connect("")) as scratch:
        scratch.execute("PRAGMA journal_mode = OFF")
        scratch.execute(f"CREATE TABLE items ({_FIELDS}, side)")
        _insert(scratch, stored_rows(store, sign_off.baseline, BASELINE), -1)
        _insert(scratch, baseline_items(store, sign_off.period), 1)
        for times, is_altered, *fields in scratch.execute(_DIFFERING):
            change, item = _CHANGES[bool(is_altered), times > 0], Item(*fields)
            if change != Change.REMOVED or item.at_ms >= removable_before.get(item.kind, 0):
                yield from ([change.value, *item] for _ in range(abs(times)))


def _insert(scratch: sqlite3.Connection, items: Iterable[Sequence[object]], side: int) -> None:
    scratch.executemany(f"INSERT INTO items VALUES ({'?, ' * len(Item._fields)}{side})", items)


def _retention_limits(store: Store) -> dict[str, int]:
    """Return for each kind of item the time before which retention removes it, which is no change to the period."""
    now, keep = store.now(), store.settings.retention
    kept = {"write_off": keep.audit, **{kind.value: keep.orders for kind in Kind}}
    return {kind: to_ms(now - length) for kind, length in kept.items() if length}

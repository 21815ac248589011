"""Storing a run's findings, each with a snapshot of the order and of its money.

A finding that later runs find unchanged is stored once. Its `listed_until` says which runs list it.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, exists, func, select

from closeout.clock import rfc3339
from closeout.movements import Kind, Route
from closeout.orders.cases import IS_OPEN
from closeout.orders.ledger.entries import Entry
from closeout.orders.ledger.records import Origin
from closeout.orders.model import Order
from closeout.reconcile.runs import RECONCILE, Action, FindingKind, Run, Status, listed_by
from closeout.reconcile.staging import NO_ORDER
from closeout.reconcile.statements import RunFile
from closeout.store import Store, Tx
from closeout.store.bulk import insert_rows
from closeout.store.sql import among
from closeout.store.tables.cases import cases
from closeout.store.tables.ledger import ledger
from closeout.store.tables.reconcile import STILL_STANDING, findings, runs

_BATCH = 5000
_STANDS = findings.c.listed_until == STILL_STANDING
_WHAT_WAS_FOUND = ("kind", "action", "fix", "case_id", "amount_minor", "currency", "params")
_PARTS = {Action.CASE: "in_cases_minor", Action.WAITING: "waiting_minor", Action.SET_ASIDE: "set_aside_minor"}

Row = dict[str, Any]  # of `findings`

MOST_ENTRIES = 20


class FindingTotals(NamedTuple):
    counts: list[tuple[str, str, int]]  # by kind and action
    fixes: int
    lines: int  # of the run's own, that have a finding


def save_findings(tx: Tx, run: Run, rows: Sequence[Row], compared: Collection[str]) -> None:
    """Store the new findings about the `compared` subjects, and end their earlier ones that no longer hold."""
    query = select(
        findings.c.id, findings.c.subject, findings.c.run_id, *(findings.c[name] for name in _WHAT_WAS_FOUND)
    )
    earlier = {one.subject: one for one in tx.conn.execute(query.where(among(findings.c.subject, compared), _STANDS))}
    new = []
    for row in rows:
        was = earlier.get(row["subject"])
        if was and was.run_id < run.id and not row["lines"] and was[3:] == tuple(row[name] for name in _WHAT_WAS_FOUND):
            del earlier[row["subject"]]
        else:
            lasts = row["action"] == Action.CASE or (
                row["action"] == Action.WAITING and row["kind"] != FindingKind.OVERDUE_UNPAID
            )
            new.append(row | {"listed_until": STILL_STANDING if lasts else None})
    _end(tx, run, [one.id for one in earlier.values() if one.run_id != run.id])
    add_findings(tx, run, new)


def add_findings(tx: Tx, run: Run, rows: Sequence[Row]) -> None:
    """Insert findings, except for subjects that already have one: a resumed run keeps what it found before."""
    if rows:
        same = (findings.c.run_id + 0 == run.id) & among(findings.c.subject, [row["subject"] for row in rows])
        earlier = set(tx.conn.scalars(select(findings.c.subject).where(same)))
        insert_rows(tx.conn, findings, [row for row in rows if row["subject"] not in earlier])


def end_claimed_findings(store: Store, run: Run) -> None:
    """End the `unknown_order` findings whose money has since found its order, been accepted or been withdrawn."""
    subject = func.coalesce(ledger.c.order_no, NO_ORDER + ledger.c.reference)
    unclaimed = select(subject).join_from(ledger, cases, cases.c.id == ledger.c.unclaimed_case_id).where(IS_OPEN)
    standing = select(findings.c.subject).where(_STANDS, findings.c.kind == FindingKind.UNKNOWN_ORDER.value)
    with store.read() as tx:
        claimed = tx.conn.scalars(standing.except_(unclaimed)).all()
    for start in range(0, len(claimed), _BATCH):
        theirs = standing.with_only_columns(findings.c.id).where(
            among(findings.c.subject, claimed[start : start + _BATCH])
        )
        with store.write(RECONCILE) as tx:
            _end(tx, run, tx.conn.scalars(theirs).all())


def total_findings(tx: Tx, run: Run, files: Sequence[RunFile]) -> FindingTotals:
    """Count what a run lists, and complete each file's `money` with what became of its lines."""
    key, counts = (findings.c.kind, findings.c.action), Counter[tuple[str, str]]()
    for which in listed_by(run):
        for kind, action, count in tx.conn.execute(select(*key, func.count()).where(which).group_by(*key)):
            counts[kind, action] += count
    own = findings.c.run_id == run.id
    fixes, lines = tx.conn.execute(select(func.count(findings.c.fix), func.sum(findings.c.lines)).where(own)).one()
    sums, after_id = Counter[tuple[int, str, str]](), 0
    query = select(findings.c.id, findings.c.action, findings.c.line_money).where(own, findings.c.lines > 0)
    while rows := tx.conn.execute(query.where(findings.c.id > after_id).order_by(findings.c.id).limit(_BATCH)).all():
        for _, action, line_money in rows:
            part = _PARTS.get(action, "fixed_minor")
            for number, currency, amount_minor in line_money or ():
                sums[number, currency, part] += amount_minor
        after_id = rows[-1].id
    for number, file in enumerate(files):
        for currency, money in file.money.items():
            found = {part: sums[number, currency, part] for part in ("fixed_minor", *_PARTS.values())}
            money |= found | {"matched_minor": money["total_minor"] - money["left_out_minor"] - sum(found.values())}
    return FindingTotals([(*key, count) for key, count in sorted(counts.items())], fixes, int(lines or 0))


def forget_findings(store: Store, run_id: int) -> None:
    """Delete a run's findings, except those that later runs list."""
    _delete(store, (findings.c.run_id == run_id) & findings.c.listed_until.is_(None))


def forget_unlisted_findings(store: Store) -> None:
    """Delete the findings that no remaining run lists."""
    is_listed = exists().where(runs.c.id >= findings.c.run_id, runs.c.id <= findings.c.listed_until)
    _delete(store, (findings.c.listed_until < STILL_STANDING) & ~is_listed)


def _end(tx: Tx, run: Run, ids: Collection[int]) -> None:
    if ids:
        # A run that was held may be approved after later ones have listed these.
        newest = tx.conn.scalar(select(func.max(runs.c.id)).where(runs.c.status == Status.DONE.value)) or 0
        tx.conn.execute(findings.update().where(among(findings.c.id, ids)).values(listed_until=max(run.id - 1, newest)))


def _delete(store: Store, which: ColumnElement[bool]) -> None:
    while True:
        with store.write(RECONCILE) as tx:
            ids = tx.conn.scalars(select(findings.c.id).where(which).limit(_BATCH)).all()
            tx.conn.execute(findings.delete().where(among(findings.c.id, ids)))
        if len(ids) < _BATCH:
            return


def order_side(before: Order, state_after: str) -> dict[str, Any]:
    return {
        "state": before.state,
        "state_after": state_after,
        "amount_minor": before.amount_minor,
        "currency": before.currency,
        "deadline": _time(before.deadline or before.ended_deadline),
        "closed_at": _time(before.closed_at),
        "close_reason": before.close_reason,
        "watched": before.watched,
        "account": before.account,
    }


def money_side(entries: Sequence[Entry], file_names: Mapping[int | None, str]) -> list[dict[str, Any]]:
    """Describe an order's money for a finding. `listed` is each entry's statement line, or None if it has none."""
    return [
        {
            "kind": entry.kind.value,
            "payment_id": entry.reference,
            "amount_minor": entry.amount_minor,
            "currency": entry.currency,
            "at": _time(entry.at),
            "account": entry.account or next((one.account for one in entry.records if one.account), None),
            "routes": sorted({one.route.value + "_total" * one.running_total for one in entry.records}),
            "listed": _line(entry, file_names),
            **({"text": entry.text, "payer": entry.payer} if entry.text else {}),
        }
        for entry in sorted(entries, key=lambda entry: (entry.at, entry.id))[:MOST_ENTRIES]
    ]


def sole_line_side(
    reference: str, amount_minor: int, currency: str, at: datetime, account: str, origin: Origin, file_name: str
) -> list[dict[str, Any]]:
    """Return the `money_side` of an order whose only money is one line's payment."""
    said = {"amount_minor": amount_minor, "currency": currency, "at": rfc3339(at)}
    listed = _place(origin, file_name) | {"at": said["at"]} | said
    payment = {"kind": Kind.PAYMENT.value, "payment_id": reference, **said, "account": account}
    return [payment | {"routes": [Route.STATEMENT.value], "listed": listed}]


def _place(origin: Origin, file_name: str | None) -> dict[str, Any]:
    # A file that is only rehearsed has a stand-in id, below zero.
    statement_id = origin.statement_id if origin.statement_id > 0 else None
    return {"statement": statement_id, "file": file_name, "line": origin.line_no}


def _line(entry: Entry, file_names: Mapping[int | None, str]) -> dict[str, Any] | None:
    """Describe the entry's statement line. One in this run's files that gives another amount comes first."""
    lines = [record for record in (entry.line, *entry.records) if record and record.origin]
    in_files = [record for record in lines if record.origin and record.origin.statement_id in file_names]
    differing = [one for one in in_files if (one.amount_minor, one.currency) != (entry.amount_minor, entry.currency)]
    line = next(iter(differing or lines), None)
    if line is None or line.origin is None:
        return None
    return {
        **_place(line.origin, file_names.get(line.origin.statement_id)),
        "at": _time(line.at),
        "amount_minor": entry.amount_minor if line.running_total else line.amount_minor,
        "currency": line.currency,
    }


def _time(instant: datetime | None) -> str | None:
    return None if instant is None else rfc3339(instant)

"""Loading transactions with their records, and saving what has changed once they have been derived again."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import bindparam, func, select, union_all

from closeout.clock import to_ms
from closeout.movements import Kind, Route, Timing
from closeout.orders.ledger.entries import Entry, entries_of_orders
from closeout.orders.ledger.records import (
    ArrivedBy,
    ManualAllocation,
    ManualMatch,
    MatchedBy,
    Origin,
    PayoutMatch,
    Record,
    Share,
    has_provider_id,
    payout_alias,
    text_alias,
)
from closeout.orders.ledger.transactions import Transaction
from closeout.orders.ledger.transfers import is_by_value_date
from closeout.store import Tx
from closeout.store.bulk import insert_missing, insert_rows, next_ids
from closeout.store.prepared import Prepared
from closeout.store.sql import among, among_param
from closeout.store.tables.ledger import NO_STATEMENT, aliases, ledger, records
from closeout.store.tables.reconcile import statements

# An id on more transactions than this is a generic word like "cash", so lookups ignore it.
MAX_TRANSACTIONS_PER_ALIAS = 200

Row = dict[str, Any]

_ROWS = Prepared(union_all(*(select(ledger).where(among_param(key, "ids")) for key in (ledger.c.id, ledger.c.part_of))))
_RECORDS = Prepared(select(records).where(among_param(records.c.transaction_id, "ids")))
_FILES = Prepared(
    select(
        *(
            statements.c[name]
            for name in ("id", "account", "format", "sha256", "covers_from", "covers_until", "mapping")
        )
    ).where(among_param(statements.c.id, "ids"))
)
_BY_ALIAS = Prepared(select(aliases).where(among_param(aliases.c.alias, "ids")).limit(bindparam("most")))
_CROWDED = (
    select(aliases.c.alias)
    .where(among_param(aliases.c.alias, "ids"))
    .group_by(aliases.c.alias)
    .having(func.count() > MAX_TRANSACTIONS_PER_ALIAS)
)
_RECORD_KEY = ("transaction_id", "statement_id", "position")
_DELETE_RECORD = records.delete().where(*(records.c[name] == bindparam(name) for name in _RECORD_KEY))
_DELETE_ALIAS = aliases.delete().where(*(column == bindparam(column.name) for column in aliases.c))
_UPDATE_ROW = ledger.update().where(ledger.c.id == bindparam("row_id"))


@dataclass(slots=True)
class Stored:
    """Transactions as the database has them, each by its id."""

    entries: dict[int, list[Entry]] = field(default_factory=dict)  # the transaction's own row first
    records: dict[int, list[Record]] = field(default_factory=dict)
    record_rows: list[Row] = field(default_factory=list)

    def load(self, tx: Tx, ids: Collection[int]) -> list[int]:
        """Load those of these transactions that are not loaded yet, and return their ids."""
        if not (wanted := set(ids).difference(self.entries)):
            return []
        for entry_id, order_no, kind, *rest in sorted(set(_ROWS.run(tx.conn, ids=wanted)), key=lambda row: row[0]):
            entry = Entry(entry_id, order_no, Kind(kind), *rest)
            if entry.transaction_id in wanted:
                listed = self.entries.setdefault(entry.transaction_id, [])
                listed.insert(len(listed) if entry.part_of else 0, entry)
        found = sorted(wanted.intersection(self.entries))
        rows = [dict(zip(records.c.keys(), row, strict=True)) for row in _RECORDS.run(tx.conn, ids=found)]
        file_ids = {row["statement_id"] for row in rows} - {NO_STATEMENT}
        files = {row[0]: (row[1], _origin(row)) for row in _FILES.run(tx.conn, ids=file_ids)} if file_ids else {}
        self.records |= {one: [] for one in found}
        for row in sorted(rows, key=lambda row: (row["running_total"], row["recorded_at"], row["arrival"])):
            self.records[row["transaction_id"]].append(_record(row, self.entries[row["transaction_id"]][0], files))
        for key in found:
            for entry in self.entries[key]:
                entry.records = self.records[key]
        self.record_rows += rows
        return found


def transactions_of(tx: Tx, order_nos: Collection[str], ids: Collection[str]) -> set[int]:
    """Return the transactions that have a row under one of these order numbers, or one of these ids as an alias."""
    rows = entries_of_orders(tx, order_nos).values() if order_nos else ()
    return {entry.transaction_id for listed in rows for entry in listed} | {one for _, one in by_alias(tx, ids)}


def by_alias(tx: Tx, ids: Collection[str]) -> list[tuple[str, int]]:
    """Return an (alias, transaction id) pair for every transaction that has one of these ids as an alias."""
    most = MAX_TRANSACTIONS_PER_ALIAS + 8 * len(ids)
    found = _BY_ALIAS.run(tx.conn, ids=ids, most=most) if ids else []
    if len(found) == most:
        plain = set(ids).difference(tx.conn.scalars(_CROWDED, {"ids": ids}))
        return _BY_ALIAS.run(tx.conn, ids=plain, most=MAX_TRANSACTIONS_PER_ALIAS * len(ids))
    counts = Counter(alias for alias, _ in found)
    return [(alias, one) for alias, one in found if counts[alias] <= MAX_TRANSACTIONS_PER_ALIAS]


def with_records(tx: Tx, entries: list[Entry]) -> list[Entry]:
    """Fill in the records of these rows' transactions."""
    stored = Stored()
    stored.load(tx, {entry.transaction_id for entry in entries})
    for entry in entries:
        entry.records = stored.records.get(entry.transaction_id, [])
    return entries


def assign_rows(tx: Tx, stored: Stored, transactions: Sequence[Transaction]) -> None:
    """Give each transaction its rows. A row keeps its id where it can, since people's resolutions refer to it."""
    free = {entry.id: entry for listed in stored.entries.values() for entry in listed}
    heads: dict[Transaction, Entry] = {}
    by_arrival = sorted(transactions, key=lambda one: (one.first.running_total, one.first.arrival_key))
    for transaction in by_arrival:
        if head := free.pop(transaction.first.transaction_id, None):
            heads[transaction] = head
    fresh = []
    for transaction in by_arrival:
        former = [row for record in transaction.records for row in stored.entries.get(record.transaction_id, ())]
        head = heads.get(transaction)
        in_order = sorted(transaction.allocations, key=lambda one: not head or one.order_no != head.order_no)
        for place, allocation in enumerate(in_order):
            same = (free.pop(row.id) for row in former if row.id in free and row.order_no == allocation.order_no)
            was = head if head and not place else next(same, None)
            entry = _entry(transaction, was.id if was else 0, allocation.order_no, allocation.amount_minor)
            entry.rule = allocation.rule and allocation.rule.value
            if not (allocation.is_allocated or entry.is_payout):  # 0 until it is given a case
                entry.unclaimed_case_id = (was and was.unclaimed_case_id) or 0
            transaction.entries.append(entry)
            fresh += [] if was else [entry]
    for entry, entry_id in zip(fresh, next_ids(tx.conn, ledger, len(fresh)), strict=True):
        entry.id = entry_id
    for transaction in transactions:
        for part in transaction.entries[1:]:
            part.part_of = transaction.entries[0].id


def save(
    tx: Tx, stored: Stored, transactions: Sequence[Transaction], stored_aliases: set[tuple[str, int]]
) -> list[tuple[Entry | None, Entry | None]]:
    """Replace the stored transactions with these in the database.

    Returns a (before, after) pair for each row that changed, with None on one side if the row is new or deleted.
    """
    before = {entry.id: entry for listed in stored.entries.values() for entry in listed}
    after = {entry.id: entry for transaction in transactions for entry in transaction.entries}
    gone = [entry for entry_id, entry in before.items() if entry_id not in after]
    added = [entry for entry_id, entry in after.items() if entry_id not in before]
    changed = [entry for entry in after.values() if entry.id in before and entry.row() != before[entry.id].row()]
    if gone:
        tx.conn.execute(ledger.delete().where(among(ledger.c.id, [entry.id for entry in gone])))
    if changed:
        tx.conn.execute(_UPDATE_ROW, [{"row_id": entry.id, **entry.row()} for entry in changed])
    insert_rows(tx.conn, ledger, [entry.row() for entry in added])
    _save_records(tx, stored.record_rows, transactions)
    wanted = {(one, found.entries[0].id) for found in transactions for one in aliases_of(found.entries, found.records)}
    if stale := stored_aliases - wanted:
        tx.conn.execute(_DELETE_ALIAS, [{"alias": alias, "transaction_id": one} for alias, one in stale])
    insert_missing(
        tx.conn, aliases, [{"alias": alias, "transaction_id": one} for alias, one in wanted - stored_aliases]
    )
    return [
        *((entry, None) for entry in gone),
        *((before[entry.id], entry) for entry in changed),
        *((None, entry) for entry in added),
    ]


def remove_money(tx: Tx, order_nos: set[str]) -> set[str]:
    """Delete these locked orders' money, and return their numbers. Skip any that shares a payment with a kept order."""
    stored = Stored()
    stored.load(tx, transactions_of(tx, order_nos, ()))
    holders = {key: {entry.order_no for entry in rows} for key, rows in stored.entries.items()}
    while shared := {no for numbers in holders.values() if not numbers <= order_nos for no in numbers} & order_nos:
        order_nos = order_nos - shared
    ids = [key for key, numbers in holders.items() if numbers <= order_nos]
    if stale := [(alias, key) for key in ids for alias in aliases_of(stored.entries[key], stored.records[key])]:
        tx.conn.execute(_DELETE_ALIAS, [{"alias": alias, "transaction_id": key} for alias, key in stale])
    tx.conn.execute(records.delete().where(among(records.c.transaction_id, ids)))
    tx.conn.execute(ledger.delete().where(among(ledger.c.order_no, order_nos)))
    return order_nos


def aliases_of(entries: Sequence[Entry], its_records: Iterable[Record]) -> set[str]:
    """Return the aliases to index a transaction by: its ids, and the order numbers that its rows do not hold."""
    is_unallocated = any(entry.unclaimed_case_id is not None or entry.is_payout for entry in entries)
    ids, names = set[str](), set[str]()
    for record in its_records:
        ids.update(record.ids, record.related_ids, filter(None, [record.payer_alias]))
        names.update(filter(None, [record.order_no]), record.naming.candidates if is_unallocated else ())
        if record.payout:
            ids.update(map(payout_alias, record.payout.payouts))
        if record.text:
            others = {one.order_no for one in record.naming.mentions}.difference(entry.order_no for entry in entries)
            ids.update(record.naming.text_aliases if is_unallocated else (), map(text_alias, others))
    return ids | names.difference(entry.order_no for entry in entries)


def _entry(transaction: Transaction, entry_id: int, order_no: str | None, amount_minor: int) -> Entry:
    first = transaction.first
    reported = [record for record in transaction.itemised if record is first or not record.origin]
    return Entry(
        id=entry_id,
        order_no=order_no,
        kind=first.kind,
        reference=transaction.reference,
        amount_minor=amount_minor,
        currency=first.currency,
        account=next((record.account for record in reported if record.account), None),
        at=first.at,
        recorded_at=first.recorded_at,
        whole_minor=transaction.amount_minor if len(transaction.allocations) > 1 else None,
        timing=first.timing and first.timing.value,
        has_provider_id=has_provider_id(one for record in reported if not record.origin for one in record.ids),
        in_total_of=transaction.in_total_of,
        records=transaction.records,
    )


def _save_records(tx: Tx, old_rows: Sequence[Row], transactions: Sequence[Transaction]) -> None:
    before = {tuple(row[name] for name in _RECORD_KEY): row for row in old_rows}
    after, moved = {}, defaultdict(list)
    for transaction in transactions:
        head, reports = transaction.entries[0], 0
        for record in transaction.records:
            place = record.origin[:2] if record.origin else (NO_STATEMENT, reports := reports + 1)
            after[head.id, *place] = _record_row(record, head, *place)
            if record.origin and record.transaction_id != head.id:
                moved[record.origin.statement_id].append(head.id)
    if stale := [key for key, row in before.items() if after.get(key) != row]:
        tx.conn.execute(_DELETE_RECORD, [dict(zip(_RECORD_KEY, key, strict=True)) for key in stale])
    insert_rows(tx.conn, records, [row for key, row in after.items() if before.get(key) != row])
    for statement_id, ids in sorted(moved.items()):
        widen_range(tx, statement_id, min(ids), max(ids))


def widen_range(tx: Tx, statement_id: int, first_id: int, last_id: int) -> None:
    """Widen a statement's range of transaction ids to include these two."""
    this, low, high = statements.c.id == statement_id, statements.c.first_ledger_id, statements.c.last_ledger_id
    tx.conn.execute(statements.update().where(this, low.is_(None) | (low > first_id)).values({low: first_id}))
    tx.conn.execute(statements.update().where(this, high.is_(None) | (high < last_id)).values({high: last_id}))


def pack_more(ids: Sequence[str], related_ids: Sequence[str], text: str, payer: str) -> list[object] | None:
    """Return the parts that most records lack as one JSON value, or None if this one has none of them."""
    if text or payer:
        return [list(ids[1:]), list(related_ids), text, payer]
    return [list(ids[1:]), list(related_ids)] if related_ids or len(ids) > 1 else None


def unpack_more(more: Sequence[Any] | None) -> tuple[Sequence[str], Sequence[str], str, str]:
    """Return the further ids, the related ids, the text and the payer that `pack_more` was given."""
    if not more:
        return (), (), "", ""
    text, payer = more[2:] or ("", "")
    return more[0], more[1], text, payer


def _record_row(record: Record, head: Entry, statement_id: int, position: int) -> Row:
    def unless(said: object, in_head: object) -> object:
        return None if said == in_head else said

    decision = record.decision and [[list(share) for share in record.decision.shares], record.decision.by]
    return {
        "transaction_id": head.id,
        "statement_id": statement_id,
        "position": position,
        "at": record.at,
        "recorded_at": record.recorded_at,
        "arrival": record.arrival,
        "line_no": record.origin and record.origin.line_no,
        "route": record.route.value,
        "timing": record.timing and record.timing.value,
        "rule": record.rule and record.rule.value,
        "running_total": record.running_total,
        "account": None if record.origin else record.account,
        "order_no": unless(record.order_no or "", head.order_no or ""),
        "reference": unless(record.ids[0], head.reference),
        "amount_minor": unless(record.amount_minor, head.transaction_minor),
        "currency": unless(record.currency, head.currency),
        "more_ids": pack_more(record.ids, record.related_ids, record.text, record.payer),
        "pin": record.pin and list(record.pin),
        "decision": decision,
        "payout": record.payout and [list(record.payout.payouts), record.payout.rule.value, record.payout.by],
    }


def _origin(statement: Sequence[Any]) -> Origin:
    """Return what the lines of a statement have in common, from a row of `_FILES`."""
    statement_id, _, format, sha256, start, end, mapping = statement
    covers_ms = (to_ms(start), to_ms(end)) if start and end else None
    return Origin(statement_id, 0, None, format, sha256, covers_ms, is_by_value_date(mapping))


def _record(row: Row, head: Entry, files: Mapping[int, tuple[str, Origin]]) -> Record:
    further_ids, related_ids, text, payer = unpack_more(row["more_ids"])
    account, origin, decision, payout = row["account"], None, row["decision"], row["payout"]
    if row["statement_id"] != NO_STATEMENT:
        account, file = files.get(row["statement_id"]) or (None, Origin(row["statement_id"], 0))
        origin = file._replace(position=row["position"], line_no=row["line_no"])
    return Record(
        kind=head.kind,
        ids=(row["reference"] or head.reference, *further_ids),
        related_ids=tuple(related_ids),
        amount_minor=head.transaction_minor if row["amount_minor"] is None else row["amount_minor"],
        currency=row["currency"] or head.currency,
        order_no=head.order_no if row["order_no"] is None else row["order_no"] or None,
        account=account,
        at=row["at"],
        timing=row["timing"] and Timing(row["timing"]),
        running_total=bool(row["running_total"]),
        route=Route(row["route"]),
        recorded_at=row["recorded_at"],
        text=text,
        payer=payer,
        arrival=row["arrival"],
        origin=origin,
        pin=row["pin"] and ManualMatch(*row["pin"]),
        decision=decision and ManualAllocation(tuple(Share(*share) for share in decision[0]), decision[1]),
        payout=payout and PayoutMatch(tuple(payout[0]), ArrivedBy(payout[1]), payout[2]),
        transaction_id=head.id,
        rule=row["rule"] and MatchedBy(row["rule"]),
    )

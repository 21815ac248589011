"""Recording money and evaluating its orders, in one transaction. Every route and every undo goes through here.

Only the plainest payments take a shorter way to the same rows: see `plain_payments`.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import bindparam

from closeout.clock import rfc3339
from closeout.errors import Invalid
from closeout.money import MAX_MINOR
from closeout.movements import Movement, Route
from closeout.orders.attempts import queue_reported_sessions, shared_references
from closeout.orders.cases import IS_OPEN, CaseKind, NewCase, end_cases, find_cases, open_cases_once
from closeout.orders.evaluation import evaluate_orders
from closeout.orders.ledger.derivation import derive
from closeout.orders.ledger.entries import Balance, Entry
from closeout.orders.ledger.records import AllocatedBy, Record, text_alias
from closeout.orders.ledger.storage import Stored, aliases_of, assign_rows, save, transactions_of
from closeout.orders.ledger.transactions import Allocation, Transaction
from closeout.orders.lookup import as_record, name_orders
from closeout.orders.model import Order, orders_by_number
from closeout.orders.taking_back import review_losses
from closeout.orders.unallocated import align_unallocated_cases
from closeout.orders.verdicts import Verdict
from closeout.services.audit import log as audit
from closeout.store import Tx
from closeout.store.prepared import Prepared
from closeout.store.sql import NOW, among_param
from closeout.store.tables.cases import cases
from closeout.store.tables.orders import orders


def _align_disagreements(
    tx: Tx, stored: Stored, transactions: Sequence[Transaction], revised_ids: Collection[int]
) -> None:
    """Open a case for each record that disagrees, and end those of the revised transactions that no longer do."""
    wanted = [
        _disagreement_case(transaction, record, counted)
        for transaction in transactions
        for record, counted in transaction.disagreements()
    ]
    keys = {new.key for new in wanted}
    for transaction_id in revised_ids:
        if len({(record.amount_minor, record.currency) for record in stored.records[transaction_id]}) > 1:
            prefix = NewCase(CaseKind.AMOUNT_MISMATCH, f"entry:{transaction_id}:").key
            found = find_cases(tx, cases.c.key > prefix, cases.c.key < prefix + "~", IS_OPEN)
            end_cases(tx, [case.id for case in found if case.key not in keys])
    if wanted:
        open_cases_once(tx, wanted)


def _disagreement_case(transaction: Transaction, record: Record, counted: Record) -> NewCase:
    entry = transaction.entries[0]
    comparable = record.currency == counted.currency
    return NewCase(
        CaseKind.AMOUNT_MISMATCH,
        f"entry:{entry.id}:{record.amount_minor}:{record.currency}",
        entry.order_no,
        abs(record.amount_minor - counted.amount_minor) if comparable else counted.amount_minor,
        counted.currency,
        {
            "cause": "reports_differ",
            "payment_id": entry.reference,
            "route": record.route.value,
            "recorded_minor": counted.amount_minor,
            "reported_minor": record.amount_minor,
            "reported_currency": record.currency,
        },
    )


_SET_TOTALS = orders.update().where(orders.c.id == bindparam("order_id")).values(version=orders.c.version + 1)
_SET_PAID_EXACTLY = Prepared(
    orders.update()
    .where(among_param(orders.c.id, "ids"))
    .values(version=orders.c.version + 1, paid_minor=orders.c.amount_minor, refunded_minor=0, updated_at=NOW)
)
_BY_A_RULE = (AllocatedBy.ATTEMPT, AllocatedBy.PATTERN, AllocatedBy.TEXT)

# Takes the stored records, may change their pins and decisions, and returns the ones to keep.
Edit = Callable[[list[Record]], list[Record]]


class Match(StrEnum):
    NEW = "new"
    KNOWN = "known"
    DIFFERS = "differs"  # the id is known with another amount or currency, and the earlier one still counts


class Matched(NamedTuple):
    match: Match
    entry: Entry | None  # its own order's row, or else the transaction's first; None for a running total of zero


@dataclass(frozen=True, slots=True)
class Recorded:
    matches: list[Matched]  # one for each movement
    orders: dict[str, Order]  # the known orders that the money touches, as they were before
    changed: set[str]  # those of them whose money has changed
    transactions: list[Transaction]  # all the money of those orders, and any transactions related to it
    verdicts: dict[str, Verdict]


def record_money(
    tx: Tx,
    movements: Sequence[Movement],
    route: Route,
    *,
    evaluate: bool = True,
) -> Recorded:
    """Record a batch, then evaluate each order whose money changed, once. Call it before locking any order.

    With `evaluate=False` the caller must call `evaluate_orders` for those orders before it commits.
    """
    ids = {one for movement in movements for one in (*movement.ids, *movement.related_ids)}
    tx.lock_names(ids | {movement.order_no for movement in movements if movement.order_no})
    new = [as_record(movement, route, tx.now) for movement in movements]
    recorded = recompute_money(tx, new, evaluate=evaluate)
    owners = (
        recorded.orders.get(record.order_nos[0]) if record.is_share and record.order_nos else None for record in new
    )
    queue_reported_sessions(tx, zip(movements, owners, strict=True))
    return recorded


def recompute_money(
    tx: Tx,
    new: Sequence[Record] = (),
    *,
    names: Collection[str] = (),
    transaction_ids: Collection[int] = (),
    edit: Edit | None = None,
    evaluate: bool = True,
) -> Recorded:
    """Derive again all the money related to the new records, to these order numbers or ids, or to these transactions.

    Then bring the orders' sums, states and cases into line with it. It locks every order that it finds.
    """
    stored, known = _load_related(tx, new, names, transaction_ids)
    old = [record for listed in stored.records.values() for record in listed]
    stored_aliases = {
        (one, key) for key, rows in stored.entries.items() for one in aliases_of(rows, stored.records[key])
    }
    kept = edit(old) if edit else old
    lessened = {record.transaction_id for record in set(old).difference(kept)}
    counted_as = _without_repeats(new, kept)
    added = [record for record, same in zip(new, counted_as, strict=True) if record is same]
    emptied = lessened.difference(record.transaction_id for record in kept) if lessened else ()
    poorer = {row.order_no for key in emptied for row in stored.entries[key]}

    def earlier(transaction: Transaction) -> list[Allocation]:
        key = transaction.first.transaction_id
        # A text may have paid the rest of an order, which holds only while that order keeps its other money.
        is_unfounded = poorer and any(one.order_no in poorer for one in transaction.first.naming.mentions)
        rows = () if key in lessened or is_unfounded else stored.entries.get(key, ())
        return [
            Allocation(row.order_no, row.amount_minor, AllocatedBy(row.rule)) for row in rows if row.rule in _BY_A_RULE
        ]

    transactions = derive([*kept, *added], earlier)
    assign_rows(tx, stored, transactions)
    align_unallocated_cases(tx, stored, transactions)
    changes = save(tx, stored, transactions, stored_aliases)
    audit.record_all(tx, [entry for change in changes for entry in _audit_entries(*change, stored, known)])
    _align_disagreements(tx, stored, transactions, lessened | {was.transaction_id for was, _ in changes if was})
    changed = {row.order_no or "" for pair in changes if _terms(pair[0]) != _terms(pair[1]) for row in pair if row}
    changed.intersection_update(known)
    _refresh_totals(tx, [known[order_no] for order_no in changed], transactions)
    review_losses(tx, changes, known)
    verdicts = evaluate_orders(tx, [known[order_no].id for order_no in changed]) if evaluate else {}
    return Recorded(_matches(new, counted_as, transactions), known, changed, transactions, verdicts)


def _load_related(
    tx: Tx, new: Sequence[Record], names: Collection[str], transaction_ids: Collection[int]
) -> tuple[Stored, dict[str, Order]]:
    """Load every transaction that shares an order, a name or an id with what is given or with one that is loaded."""
    stored, known = Stored(), dict[str, Order]()
    seen_numbers, seen_ids = set[str](), set[str]()
    numbers, records = set(names), list(new)
    if transaction_ids:  # read only to learn what to lock
        unlocked = Stored()
        unlocked.load(tx, transaction_ids)
        records += [record for listed in unlocked.records.values() for record in listed]
        numbers |= {entry.order_no for rows in unlocked.entries.values() for entry in rows if entry.order_no}
    while records or numbers:
        name_orders(tx, records)
        numbers |= {no for record in records for no in (*record.order_nos, *record.subject)}
        numbers |= {one.order_no for record in records if record.text for one in record.naming.mentions}
        for record in (record for record in records if record.decision):  # an edit may take the decision back
            numbers.update((price.order_no for price in record.naming.orders), filter(None, [record.order_no]))
        ids = {one for record in records for one in (*record.ids, *record.related_ids, *record.naming.candidates)}
        ids.update(filter(None, (record.payer_alias for record in records)))
        ids = ids.union(numbers, (record.order_no for record in records if record.order_no)) - seen_ids
        numbers -= seen_numbers
        seen_numbers |= numbers
        seen_ids |= ids
        known |= (locked := orders_by_number(tx, numbers, lock=True) if numbers else {})
        # Money of a cart that could not be shared out is under none of its orders' numbers.
        carts = shared_references(tx, [order.id for order in locked.values() if order.has_attempts])
        ids.update(carts, map(text_alias, locked))
        loaded = stored.load(tx, transactions_of(tx, numbers | carts, ids).union(transaction_ids))
        records = [record for key in loaded for record in stored.records[key]]
        numbers = {entry.order_no for key in loaded for entry in stored.entries[key] if entry.order_no}
    return stored, known


def _without_repeats(new: Sequence[Record], old: Sequence[Record]) -> list[Record | None]:
    """Return for each new record the earlier one that it repeats, or else itself; None for a running total of zero."""

    def key(record: Record) -> object:
        return record.origin[:2] if record.origin else (record.order_no, record.amount_minor)

    earlier = defaultdict(list)
    for record in old:
        earlier[key(record)].append(record)
    arrival = max((record.arrival for record in old), default=0)
    counted_as: list[Record | None] = []
    for record in new:
        same = next(filter(record.repeats, earlier[key(record)]), None)
        if same is None and (record.amount_minor or not record.running_total):
            same, record.arrival = record, (arrival := arrival + 1)
            earlier[key(record)].append(record)
        counted_as.append(same)
    return counted_as


def _matches(new: Sequence[Record], counted_as: Sequence[Record | None], found: Iterable[Transaction]) -> list[Matched]:
    holders = {record: transaction for transaction in found for record in transaction.records}
    matches = []
    for given, record in zip(new, counted_as, strict=True):
        if record is None:
            matches.append(Matched(Match.KNOWN, None))
            continue
        transaction = holders[record]
        entry = next((row for row in transaction.entries if row.order_no in record.subject), transaction.entries[0])
        differs = any(one is record for one, _ in transaction.disagreements())
        is_new = given is transaction.first
        matches.append(Matched(Match.DIFFERS if differs else Match.NEW if is_new else Match.KNOWN, entry))
    return matches


def _terms(entry: Entry | None) -> object:
    return entry and (entry.order_no, entry.amount_minor, entry.currency, entry.unclaimed_case_id is None)


def _audit_entries(
    was: Entry | None, now: Entry | None, stored: Stored, known: Mapping[str, Order]
) -> list[audit.AuditEntry]:
    if _terms(was) == _terms(now):
        return []
    if was and now and (was.order_no, was.unclaimed_case_id is None) == (now.order_no, now.unclaimed_case_id is None):
        return [_audit_entry("money.revised", now, was=was.amount_minor)]
    # Money that came before its order already has its number, and leaves no order when the order arrives.
    is_claimed = was and now and was.order_no == now.order_no and was.unclaimed_case_id is not None
    has_left = was and not is_claimed and (was.order_no in known or now is None)
    entries = [_audit_entry("money.removed", was)] if was and has_left else []
    if now and now.transaction_id not in stored.entries:
        entries.append(_audit_entry("money.recorded", now))
    elif now and now.unclaimed_case_id is None and not now.is_payout:
        entries.append(_audit_entry("money.claimed", now))
    return entries


def _audit_entry(action: str, entry: Entry, **more: object) -> audit.AuditEntry:
    first = entry.records[0]
    detail = {
        "kind": entry.kind.value,
        "reference": entry.reference,
        "amount_minor": entry.amount_minor,
        "currency": entry.currency,
        "at": rfc3339(entry.at),
        "account": entry.account,
        "statement": first.origin and first.origin.statement_id,
        "line": first.origin and first.origin.line_no,
        "rule": entry.rule,
        **more,
    }
    stated = {key: value for key, value in detail.items() if value is not None}
    return audit.AuditEntry(action, entry.order_no, first.route.value, stated)


def _refresh_totals(tx: Tx, changed: Collection[Order], transactions: Iterable[Transaction]) -> None:
    entries = defaultdict(list)
    for transaction in transactions:
        for entry in transaction.entries:
            entries[entry.order_no].append(entry)
    rows, exact_ids = [], []
    for order in changed:
        sums = Counter[tuple[str, str]]()
        for entry in entries[order.order_no]:
            sums[entry.kind, entry.currency] += entry.amount_minor
        if max(sums.values(), default=0) > MAX_MINOR:
            raise Invalid(
                "amount_too_large",
                "The money of order %(order_no)s would add up to more than can be stored.",
                field="amount_minor",
                order_no=order.order_no,
            )
        balance = Balance.of(entries[order.order_no], order.currency)
        totals = {"paid_minor": balance.paid_minor, "refunded_minor": balance.refunded_minor}
        if totals == {"paid_minor": order.amount_minor, "refunded_minor": 0}:
            exact_ids.append(order.id)
        else:
            rows.append({"order_id": order.id, "updated_at": tx.now_ms, **totals})
    if exact_ids:  # nearly all, and they can share one statement
        _SET_PAID_EXACTLY.run(tx.conn, ids=exact_ids, now=tx.now_ms)
    if rows:
        tx.conn.execute(_SET_TOTALS, rows)

"""What a person sees of a transaction before correcting it, and the check that it is still as they saw it."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from closeout.backoffice.casework.corrections import check_shares, get_transaction
from closeout.errors import Conflict
from closeout.movements import Kind
from closeout.orders.ledger.derivation import derive
from closeout.orders.ledger.entries import Entry, entries_of_orders, find_entries, known_as, names_of
from closeout.orders.ledger.records import ManualAllocation, Record, Share, payout_match_of
from closeout.orders.ledger.storage import with_records
from closeout.orders.lookup import name_orders
from closeout.orders.model import Order, find_typed_order, get_order, orders_by_number
from closeout.reconcile.balances import settlement_of
from closeout.reconcile.payouts.model import Payout, find_payouts
from closeout.reconcile.statements import ImportedStatement, get_statement
from closeout.statements.lines import Settlement
from closeout.store import Tx
from closeout.store.sql import among
from closeout.store.tables.ledger import ledger
from closeout.store.tables.payouts import payouts

_MOST_OFFERED = 20


@dataclass(frozen=True, slots=True)
class TransactionDetails:
    rows: list[Entry]  # its allocations, and what is unallocated
    orders: dict[str, Order]  # the orders that it is allocated to
    statements: dict[int, ImportedStatement]  # the statements that list it
    payouts: list[Payout]  # the gateways' payouts that it is
    settled: Settlement | None  # its fee and its net, if a statement gives them
    settled_in: Payout | None  # the payout that it is part of

    @property
    def head(self) -> Entry:
        return self.rows[0]

    @property
    def itemised(self) -> list[Record]:
        return [record for record in self.head.records if not record.running_total]

    @property
    def decided_by(self) -> str | None:
        """The person who allocated the transaction, if anybody did."""
        return next((record.decision.by for record in reversed(self.head.records) if record.decision), None)

    @property
    def version(self) -> str:
        return _version(self.rows)


def read_transaction_details(tx: Tx, transaction_id: int) -> TransactionDetails:
    rows = get_transaction(tx, transaction_id)
    numbers = [row.order_no for row in rows if row.order_no and not row.unclaimed_case_id]
    listed_in = {record.origin.statement_id for record in rows[0].records if record.origin}
    statements = {key: get_statement(tx, key) for key in listed_in}
    match = payout_match_of(rows[0].records) if rows[0].is_payout else None
    paid_out = find_payouts(tx, among(payouts.c.id, match.payouts)) if match else []
    account, settled = settlement_of(tx, rows[0].id) or (None, None)
    is_its_payout = payouts.c.account == account, payouts.c.payout_id == (settled and settled.payout_id)
    settled_in = next(iter(find_payouts(tx, *is_its_payout)), None) if settled else None
    return TransactionDetails(rows, orders_by_number(tx, numbers), statements, paid_out, settled, settled_in)


def join_candidates(tx: Tx, details: TransactionDetails, search: str | None) -> list[TransactionDetails]:
    """Return the transactions that could be joined with this one: its orders', or those of an id or a number."""
    head, numbers = details.head, [search] if search else [row.order_no for row in details.rows if row.order_no]
    named = among(ledger.c.order_no, numbers) | known_as([search or head.reference])
    alike = (ledger.c.kind == head.kind.value, ledger.c.currency == head.currency)
    ids = {row.transaction_id for row in find_entries(tx, named, *alike, limit=_MOST_OFFERED)} - {head.id}
    return [other for key in sorted(ids) if (other := read_transaction_details(tx, key)).itemised]


def plan_shares(tx: Tx, head: Entry, typed: Sequence[tuple[str, int | None]]) -> list[tuple[Order, int]]:
    """Return each named order with its share. One with no amount gets what it lacks, as far as the money goes."""
    has = {row.order_no: row.amount_minor for row in get_transaction(tx, head.id) if not row.unclaimed_case_id}
    left_minor, plan = head.transaction_minor - sum(amount_minor or 0 for _, amount_minor in typed), []
    for typed_no, amount_minor in typed:
        order = find_typed_order(tx, typed_no) or get_order(tx, typed_no.strip())  # which refuses, naming it
        if amount_minor is None:
            without = order._replace(paid_minor=order.paid_minor - has.get(order.order_no, 0))
            left_minor -= (share_minor := min(without.owed_minor, left_minor))
        plan.append((order, share_minor if amount_minor is None else amount_minor))
    check_shares(head, [Share(order.order_no, amount_minor) for order, amount_minor in plan])
    return plan


def matching_payments(tx: Tx, order: Order, lines: Sequence[Entry]) -> list[Entry]:
    """Return the order's payments that these lines would be matched with, rather than add to, if linked to it."""
    own = with_records(tx, entries_of_orders(tx, [order.order_no])[order.order_no])
    payments = {row.transaction_id: row for row in own if row.kind == Kind.PAYMENT}
    given = {line.transaction_id: line for line in lines if line.kind == Kind.PAYMENT}
    records = [record for key, row in payments.items() if key not in given for record in row.records]
    for line in given.values():
        decision = ManualAllocation((Share(order.order_no, line.transaction_minor),), "")
        records += [replace(record, decision=decision) for record in line.records]
    name_orders(tx, records)
    matched = ({record.transaction_id for record in found.records} for found in derive(records, lambda _: ()))
    return [payments[key] for ids in matched if ids & given.keys() for key in ids - given.keys()]


def lock_as_seen(tx: Tx, versions: Mapping[int, str], order_nos: Collection[str] = ()) -> None:
    """Lock these order numbers and these transactions' names. Refuse if a transaction changed since it was shown."""
    tx.lock_names({*order_nos, *(name for key in versions for name in names_of(get_transaction(tx, key)))})
    for transaction_id, version in versions.items():
        if _version(get_transaction(tx, transaction_id)) != version:
            raise Conflict(
                "stale_version",
                "Nothing was done: transaction %(transaction)s has changed since you saw it. Reload the page.",
                transaction=transaction_id,
            )


def _version(rows: Sequence[Entry]) -> str:
    """Return a digest of everything that a correction relies on. Derived rows have no version counter."""
    allocations = [(row.order_no, row.amount_minor, row.unclaimed_case_id is None) for row in rows]
    records = [(one.route, one.ids, one.recorded_at, one.pin, one.decision) for one in rows[0].records]
    return hashlib.sha256(repr((allocations, records)).encode()).hexdigest()[:16]

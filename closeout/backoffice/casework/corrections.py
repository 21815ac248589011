"""Manual corrections to the ledger: allocating money, joining and splitting transactions, and entering payments.

A correction is stored on the transaction's records, from which the ledger is derived again, so each can be undone.
"""

import uuid
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from closeout.backoffice.casework.decisions import checked_note
from closeout.errors import Conflict, Invalid, NotFound
from closeout.money import format_money
from closeout.movements import Kind, Movement, Route
from closeout.names import MAX_REFERENCE_LENGTH, checked_name
from closeout.orders.ledger.entries import Entry, find_entries, names_of, of_transactions
from closeout.orders.ledger.records import ManualAllocation, ManualMatch, MatchedBy, Record, Share
from closeout.orders.ledger.storage import with_records
from closeout.orders.model import get_order, order_to_change
from closeout.orders.payments import Edit, Match, Recorded, recompute_money, record_money
from closeout.reconcile.payouts.arrival import align_payouts
from closeout.services.accounts import check_account
from closeout.services.audit import log as audit
from closeout.store import Tx

MAX_SHARES = 100


def get_transaction(tx: Tx, transaction_id: int) -> list[Entry]:
    """Return a transaction's rows, its own first, with its records."""
    rows = find_entries(tx, of_transactions([transaction_id])) if 0 < transaction_id < 2**63 else []
    if not (rows := [row for row in rows if row.transaction_id == transaction_id]):
        raise NotFound(
            "transaction_not_found",
            "There is no transaction %(transaction)s. It may have been joined with another, or withdrawn.",
            transaction=transaction_id,
        )
    return with_records(tx, sorted(rows, key=lambda row: row.part_of is not None))


def record_key(record: Record) -> str:
    """Return a key that identifies a record within its transaction, for use in a form."""
    return f"{record.origin[0]}.{record.origin[1]}" if record.origin else f"{record.route}.{record.arrival}"


def allocate(tx: Tx, transaction_id: int, shares: Sequence[Share], note: str) -> None:
    """Give a transaction to one order, or split it among several. What the shares leave stays unallocated."""
    check_shares(get_transaction(tx, transaction_id)[0], shares)
    decide_allocations(tx, {transaction_id: shares}, note)


def check_shares(head: Entry, shares: Sequence[Share]) -> None:
    numbers = [share.order_no for share in shares]
    if not 0 < len(numbers) == len(set(numbers)) <= MAX_SHARES or min(share.amount_minor for share in shares) <= 0:
        raise Invalid(
            "invalid_shares", "Name 1 to %(limit)s orders, each once and with an amount above zero.", limit=MAX_SHARES
        )
    if (shared_minor := sum(share.amount_minor for share in shares)) > head.transaction_minor:
        raise Invalid(
            "shares_too_large",
            "The shares add up to %(shared)s, but the transaction is only %(amount)s.",
            shared=format_money(shared_minor, head.currency),
            amount=format_money(head.transaction_minor, head.currency),
        )


def decide_allocations(tx: Tx, shares: Mapping[int, Sequence[Share]], note: str) -> None:
    """Allocate several transactions at once, so that each order is evaluated once, after all of them."""
    numbers = {get_order(tx, share.order_no).order_no for listed in shares.values() for share in listed}

    def edit(records: list[Record]) -> list[Record]:
        combined = {record.transaction_id for record in records if record.rule == MatchedBy.SHARE}
        for transaction_id in combined.intersection(shares):
            _keep_together(tx, [record for record in records if record.transaction_id == transaction_id])
        for record in records:
            if record.transaction_id in shares:
                record.decision = ManualAllocation(tuple(shares[record.transaction_id]), tx.actor.name)
        return records

    _correct(tx, "money.allocated", shares, edit, note, numbers)


def unlink(tx: Tx, transaction_id: int, note: str) -> None:
    """Undo a person's allocation, so that the rules decide again. Money that the rules placed becomes unallocated."""
    rows = get_transaction(tx, transaction_id)
    was_decided = any(record.decision for record in rows[0].records)
    if not was_decided and all(row.unclaimed_case_id or row.is_payout for row in rows):
        raise Conflict("not_allocated", "This money belongs to no order, so there is no link to undo.")

    def edit(records: list[Record]) -> list[Record]:
        own = [record for record in records if record.transaction_id == transaction_id]
        for record in own:
            record.decision = None if was_decided else ManualAllocation((), tx.actor.name)
        if not was_decided and len(own) > 1:
            _keep_together(tx, own)
        return records

    _correct(tx, "money.unlinked", [transaction_id], edit, note)


def split_match(tx: Tx, transaction_id: int, keys: Collection[str], note: str) -> None:
    """Make some of a transaction's records, given by their `record_key`, a transfer of their own."""
    itemised = {record_key(one) for one in get_transaction(tx, transaction_id)[0].records if not one.running_total}
    if not keys or not set(keys) < itemised:
        raise Invalid("records_needed", "Choose some of the records, but not all of them.", field="record")
    staying, leaving = _new_pin(tx), _new_pin(tx)

    def edit(records: list[Record]) -> list[Record]:
        for record in records:
            if record.transaction_id == transaction_id and not record.running_total:
                record.pin = leaving if record_key(record) in keys else staying
        return records

    _correct(tx, "money.split", [transaction_id], edit, note)


def join(tx: Tx, transaction_id: int, other_id: int, note: str) -> None:
    """Make two transactions one: they are reports of the same transfer. The first one's orders keep the money."""
    rows, other = get_transaction(tx, transaction_id), get_transaction(tx, other_id)[0]
    head = rows[0]
    if transaction_id == other_id or (head.kind, head.currency) != (other.kind, other.currency):
        raise Invalid("not_alike", "Choose another transaction of the same kind and currency.", field="other")
    if any(one.records[0].running_total for one in (head, other)):
        raise Invalid("not_alike", "A refund that is known only from a running total cannot be joined.", field="other")
    pin = _new_pin(tx)
    shares = tuple(Share(row.order_no, row.amount_minor) for row in rows if row.order_no and not row.unclaimed_case_id)
    is_contested = shares and not other.unclaimed_case_id and other.order_no != head.order_no

    def edit(records: list[Record]) -> list[Record]:
        for record in records:
            if record.transaction_id in (transaction_id, other_id) and not record.running_total:
                record.pin = pin
                record.decision = ManualAllocation(shares, tx.actor.name) if is_contested else record.decision
        return records

    _correct(tx, "money.joined", [transaction_id, other_id], edit, note)


def record_payment(
    tx: Tx,
    order_no: str,
    amount_minor: int,
    note: str,
    *,
    version: int,
    payment_id: str | None = None,
    at: datetime | None = None,
    account: str | None = None,
) -> None:
    """Record a payment that came by cash, by cheque or in some other way that nothing reports, in the order's currency.

    `version` is that of the order which the person saw, so that a second click records nothing.
    """
    note = checked_note(note)
    payment_id = checked_name(payment_id or f"manual-{get_order(tx, order_no).id}-{version}", MAX_REFERENCE_LENGTH)
    if amount_minor <= 0:
        raise Invalid("invalid_payment", "A payment must be more than nothing.", field="amount")
    if at and at > tx.now:
        raise Invalid("payment_in_future", "Record a payment only once it has been made.", field="at")
    if account:
        check_account(tx, account, "account")
    tx.lock_names({order_no, payment_id})
    order = order_to_change(tx, order_no, version)
    payment = Movement(Kind.PAYMENT, (payment_id,), amount_minor, order.currency, order.order_no, at, account)
    detail = {"reference": payment_id, "amount_minor": amount_minor, "currency": order.currency, "note": note}
    audit.record_all(
        tx, [audit.AuditEntry("money.entered", order.order_no, None, {"kind": Kind.PAYMENT.value, **detail})]
    )
    if record_money(tx, [payment], Route.PERSON).matches[0].match != Match.NEW:
        raise Conflict(
            "id_reused", "A payment with the id %(id)r is recorded already.", field="payment_id", id=payment_id
        )


def void(tx: Tx, transaction_id: int, note: str) -> None:
    """Remove what a person recorded by hand. Any other route's record of the same money stays."""
    if Route.PERSON not in get_transaction(tx, transaction_id)[0].routes:
        raise Conflict("not_by_hand", "Only a payment or a refund that a person recorded can be removed.")

    def edit(records: list[Record]) -> list[Record]:
        return [one for one in records if (one.transaction_id, one.route) != (transaction_id, Route.PERSON)]

    _correct(tx, "money.voided", [transaction_id], edit, note)


def _keep_together(tx: Tx, records: Sequence[Record]) -> None:
    """Pin the records of a transaction that is about to leave its orders, as only those may have matched them."""
    pin = next((record.pin for record in records if record.pin), None) or _new_pin(tx)
    for record in records:
        record.pin = record.pin or pin


def _new_pin(tx: Tx) -> ManualMatch:
    return ManualMatch(uuid.uuid4().hex, tx.actor.name)


def _correct(
    tx: Tx, action: str, ids: Collection[int], edit: Edit, note: str, order_nos: Collection[str] = ()
) -> Recorded:
    """Write an audit row for every order concerned, then apply the edit and derive the ledger again."""
    note, rows = checked_note(note), with_records(tx, find_entries(tx, of_transactions(ids)))
    tx.lock_names({*order_nos, *names_of(rows)})
    for head in (row for row in rows if row.part_of is None):
        facts = {"kind": head.kind.value, "reference": head.reference, "currency": head.currency}
        detail = {"transaction": head.id, **facts, "amount_minor": head.transaction_minor, "note": note}
        holders = {row.order_no for row in rows if row.transaction_id == head.id and not row.unclaimed_case_id}
        concerned = sorted(filter(None, holders.union(order_nos))) or [head.order_no]  # type: ignore[list-item]
        audit.record_all(tx, [audit.AuditEntry(action, order_no, None, detail) for order_no in concerned])
    recorded = recompute_money(tx, names=order_nos, transaction_ids=ids, edit=edit)
    if any(row.is_payout for row in rows):
        align_payouts(tx)
    return recorded

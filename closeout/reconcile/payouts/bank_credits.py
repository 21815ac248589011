"""Reading the credits that are or may be payouts, from the ledger and from a run's files, and storing their matches."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import timedelta

from sqlalchemy import ColumnElement, func, select

from closeout.movements import Kind, Route
from closeout.orders.ledger.entries import names_of
from closeout.orders.ledger.matching import match
from closeout.orders.ledger.records import (
    PAYOUT_ALIAS,
    AllocatedBy,
    ArrivedBy,
    Origin,
    PayoutMatch,
    Record,
    payout_alias,
)
from closeout.orders.ledger.storage import Stored, unpack_more
from closeout.orders.ledger.transactions import Allocation, Transaction
from closeout.orders.lookup import as_record, name_orders
from closeout.orders.payments import recompute_money
from closeout.reconcile.payouts.model import Payout, find_payouts
from closeout.reconcile.payouts.naming import PayoutNames
from closeout.reconcile.payouts.pairing import bank_of, is_a_bank, pair, texts_of
from closeout.reconcile.staging import as_staged
from closeout.reconcile.workspace import Workspace, work
from closeout.settings import DEFAULT_ACCOUNT
from closeout.store import Tx
from closeout.store.sql import among
from closeout.store.tables.ledger import NO_STATEMENT, aliases, ledger, records

_PAGE = 2000
_BATCH = 250
_EARLIEST = timedelta(days=30)  # before the first payout, since one's date may be that of a later booking


class _Shortlist:
    """A quick test that every credit passes which the rules could match with one of these payouts."""

    def __init__(self, payouts: Sequence[Payout]) -> None:
        self._amounts, self._names = {payout.due_minor for payout in payouts}, PayoutNames(payouts)

    def admits(self, amount_minor: int, texts: Iterable[str | None]) -> bool:
        return amount_minor in self._amounts or bool(self._names.named_in(filter(None, texts)))


def may_be_matched(tx: Tx, *payouts: Payout) -> ColumnElement[bool]:
    """Return a condition on `ledger`: the row is a whole credit that belongs to nothing, at these payouts' banks."""
    banks = {bank for payout in payouts if (bank := bank_of(tx.settings, payout.account))}
    is_free = ledger.c.unclaimed_case_id.is_not(None) & ledger.c.whole_minor.is_(None)
    is_credit = (ledger.c.kind == Kind.PAYMENT.value) & among(func.coalesce(ledger.c.account, DEFAULT_ACCOUNT), banks)
    return is_free & is_credit


def find_candidates(tx: Tx) -> set[int]:
    """Return the unallocated transactions that have a payout's amount or its id."""
    payouts = [payout for payout in find_payouts(tx) if bank_of(tx.settings, payout.account)]
    if not payouts:
        return set()
    is_recent = ledger.c.at >= min(payout.at for payout in payouts) - _EARLIEST
    ids = tx.conn.scalars(select(ledger.c.id).where(may_be_matched(tx, *payouts), is_recent)).all()
    said = (func.coalesce(records.c[name], ledger.c[name]) for name in ("order_no", "reference"))
    is_its_line = (records.c.transaction_id == ledger.c.id) & (records.c.statement_id > NO_STATEMENT)
    query = select(ledger.c.id, ledger.c.amount_minor, records.c.more_ids, *said).where(is_its_line)
    shortlist, found = _Shortlist(payouts), set()
    for start in range(0, len(ids), _PAGE):
        page = query.where(among(ledger.c.id, ids[start : start + _PAGE]))
        for transaction_id, amount_minor, more, *names in tx.conn.execute(page):
            further, related, text, payer = unpack_more(more)
            if shortlist.admits(amount_minor, (text, payer, *names, *further, *related)):
                found.add(transaction_id)
    return found


def matched_ids(tx: Tx, payout: Payout | None = None) -> set[int]:
    """Return the transactions that are matched with this payout, or with any."""
    of_any = (aliases.c.alias > PAYOUT_ALIAS) & (aliases.c.alias < PAYOUT_ALIAS + "~")
    which = aliases.c.alias == payout_alias(payout.id) if payout else of_any
    return set(tx.conn.scalars(select(aliases.c.transaction_id).where(which)))


def load_credits(tx: Tx, ids: Collection[int]) -> list[Transaction]:
    """Return these transactions as they are stored, with the orders that their records name or mention."""
    stored = Stored()
    found = [Transaction(stored.records[key], entries=stored.entries[key]) for key in stored.load(tx, ids)]
    for credit in found:
        credit.allocations = [
            Allocation(row.order_no, row.amount_minor, AllocatedBy(row.rule) if row.rule else None)
            for row in credit.entries
            if not (row.unclaimed_case_id or row.is_payout)
        ]
    lines = (record for credit in found for record in credit.records)
    # Most are matched by their ids, and no mention of an order changes that.
    name_orders(tx, [line for line in lines if not (line.payout and line.payout.rule == ArrivedBy.ID)])
    return found


def store_matches(tx: Tx, matches: Mapping[Transaction, PayoutMatch | None]) -> None:
    """Give stored credits these matches. Each leaves its `unknown_order` case, or goes back into one."""
    by_id = {credit.first.transaction_id: new for credit, new in matches.items()}

    def edit(related: list[Record]) -> list[Record]:
        for record in related:
            record.payout = by_id.get(record.transaction_id, record.payout)
        return related

    if ids := sorted(by_id):
        tx.lock_names(names_of([row for credit in matches for row in credit.entries]))
    for start in range(0, len(ids), _BATCH):
        recompute_money(tx, transaction_ids=ids[start : start + _BATCH], edit=edit)


def match_staged_credits(space: Workspace, account: str | None, files: Sequence[Origin]) -> dict[Origin, PayoutMatch]:
    """Return the lines of a run's files that are payouts, so that they are never recorded as unknown orders."""
    tx = space.tx
    if not (files and is_a_bank(tx.settings, account or DEFAULT_ACCOUNT)):
        return {}
    payouts = find_payouts(tx)
    shortlist, lines, after = _Shortlist(payouts), list[Record](), -1
    staged = select(work).where(work.c.kind == Kind.PAYMENT.value).order_by(work.c.seq).limit(_PAGE)
    while payouts and (rows := space.conn.execute(staged.where(work.c.seq > after)).all()):
        for line in (as_staged(row, account) for row in rows):
            record = as_record(line.movement, Route.STATEMENT, tx.now, line.origin(files))
            if shortlist.admits(record.amount_minor, texts_of(Transaction([record]))):
                lines.append(record)
        after = rows[-1].seq
    if not lines:
        return {}
    name_orders(tx, lines)
    known = load_credits(tx, find_candidates(tx) | matched_ids(tx))
    earlier = [record for credit in known if credit.kind == Kind.PAYMENT for record in credit.records]
    recorded = {record.origin[:2] for record in earlier if record.origin}
    new = [line for line in lines if line.origin and line.origin[:2] not in recorded]
    return {
        line.origin: found
        for credit, found in pair(tx.settings, payouts, match([*earlier, *new])).items()
        for line in credit.records
        if found and line.origin and not line.transaction_id
    }

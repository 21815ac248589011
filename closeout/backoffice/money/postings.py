"""A period's postings, the earliest first: each allocation of the ledger, each fee and each payout.

They are read a batch at a time, each in its own transaction, so neither memory nor a lock grows with the period.
"""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Row, case, literal, select, tuple_, type_coerce

from closeout.backoffice.money.figures import IS_SET_ASIDE, OWN_ACCOUNT, Scope, implied_payouts
from closeout.clock import to_ms
from closeout.movements import OUTWARD, BalanceKind, providers_id
from closeout.orders.ledger.entries import IS_NO_PAYOUT
from closeout.reconcile.balances import changes, changes_of_transactions
from closeout.reconcile.payouts.model import payouts_of_period
from closeout.store import Store, Tx
from closeout.store.sql import among
from closeout.store.tables.ledger import ledger

ROWS_PER_READ = 2000

AnyRow = Row[*tuple[Any, ...]]


class Posting(NamedTuple):
    at_ms: int
    account: str
    kind: str  # a `Kind` or a `BalanceKind`
    order_no: str | None
    payment_id: str | None  # None where the provider gave it no id
    amount_minor: int  # negative where money leaves
    fee_minor: int | None  # taken besides the amount, in the same currency
    currency: str
    payout_id: str | None
    net_minor: int | None  # what the account's balance changed by; None if no statement lists it
    net_currency: str | None
    status: str | None  # a payout's, or "unallocated" or "set_aside" for money that belongs to no order
    statement_id: int | None
    description: str | None = None  # the provider's word for what is not an order's money


def postings(store: Store, scope: Scope) -> Iterator[Posting]:
    streams = (_allocations(store, scope), *(_lone_lines(store, scope, kind) for kind in BalanceKind))
    for posting in heapq.merge(*streams, _implied_payouts(store, scope), key=attrgetter("at_ms")):
        is_its_account = scope.account in (None, posting.account)
        if is_its_account and (scope.currency is None or scope.currency in (posting.currency, posting.net_currency)):
            yield posting


_AT_MS = type_coerce(ledger.c.at, BigInteger)
_ALLOCATIONS = (
    select(
        *(ledger.c[name] for name in ("id", "part_of", "kind", "order_no", "reference")),
        *(ledger.c[name] for name in ("amount_minor", "whole_minor", "currency")),
        _AT_MS.label("at_ms"),
        OWN_ACCOUNT,
        case((IS_SET_ASIDE, "set_aside"), (ledger.c.unclaimed_case_id.is_not(None), "unallocated")),
    )
    .where(IS_NO_PAYOUT)
    .order_by(ledger.c.at, ledger.c.id)
)
_SETTLED = ("transaction_id", "account", "currency", "gross_minor", "fee_minor", "payout_id", "statement_id")


def _allocations(store: Store, scope: Scope) -> Iterator[Posting]:
    after = (to_ms(scope.start), 0)
    while True:
        with store.read() as tx:
            rest = (tuple_(_AT_MS, ledger.c.id) > tuple_(*map(literal, after)), ledger.c.at < scope.end)
            if not (rows := tx.conn.execute(_ALLOCATIONS.where(*rest).limit(ROWS_PER_READ)).all()):
                return
            found = changes_of_transactions({row.part_of or row.id for row in rows})
            settled = {row[0]: row for row in tx.conn.execute(select(*(found.c[name] for name in _SETTLED)))}
            earlier = _earlier_shares(tx, [row for row in rows if row.whole_minor])
        for row in rows:
            yield from _of_allocation(row, settled.get(row[1] or row[0]), earlier.get(row[0], 0))
        after = (rows[-1].at_ms, rows[-1].id)


def _earlier_shares(tx: Tx, parts: Sequence[AnyRow]) -> dict[int, int]:
    """Return, for each allocation of a divided transaction, the sum of the allocations before it."""
    ids = {row.part_of or row.id for row in parts}
    query = select(ledger.c.id, ledger.c.part_of, ledger.c.amount_minor)
    queries = (query.where(among(column, ids), column.is_not(None)) for column in (ledger.c.id, ledger.c.part_of))
    so_far, earlier = dict.fromkeys(ids, 0), {}
    for row_id, part_of, amount_minor in sorted(row for one in queries if ids for row in tx.conn.execute(one)):
        earlier[row_id] = so_far[part_of or row_id]
        so_far[part_of or row_id] += amount_minor
    return earlier


def _of_allocation(row: AnyRow, settled: AnyRow | None, earlier_minor: int) -> Iterator[Posting]:
    """Yield an allocation's posting, and another for its fee if that is in another currency."""
    _, _, kind, order_no, reference, share_minor, whole_minor, currency, at_ms, account, status = row
    named = (at_ms, account, kind, order_no, providers_id(reference))
    amount_minor = -share_minor if kind in OUTWARD else share_minor
    if settled is None:
        yield Posting(*named, amount_minor, None, currency, None, None, None, status, None)
        return
    _, account, net_currency, gross_minor, fee_minor, payout_id, statement_id = settled
    if whole_minor:  # each share is rounded so that together they are the whole
        gross_minor, fee_minor = (
            minor * (earlier_minor + share_minor) // whole_minor - minor * earlier_minor // whole_minor
            for minor in (gross_minor, fee_minor)
        )
    own_fee_minor = fee_minor if net_currency == currency else 0
    money = (amount_minor, own_fee_minor, currency, payout_id, gross_minor - own_fee_minor, net_currency)
    yield (posting := Posting(at_ms, account, *named[2:], *money, status, statement_id))
    if fee_minor != own_fee_minor:
        yield posting._replace(
            kind=BalanceKind.FEE.value,
            amount_minor=-fee_minor,
            currency=net_currency,
            net_minor=-fee_minor,
            status=None,
        )


def _lone_lines(store: Store, scope: Scope, kind: BalanceKind) -> Iterator[Posting]:
    """Yield the postings of one kind that are no order's money."""
    statuses, last = _payout_statuses(store, scope) if kind == BalanceKind.PAYOUT else {}, None
    while True:
        with store.read() as tx:
            found = changes(tx, scope.start, scope.end, account=scope.account, kinds=[kind])
            order = (found.c.at, found.c.statement_id, found.c.position)
            query = select(found).order_by(*order).limit(ROWS_PER_READ)
            if last:
                query = query.where(tuple_(*order) > (last.at, last.statement_id, last.position))
            if not (rows := tx.conn.execute(query).all()):
                return
        yield from (_of_line(row, statuses) for row in rows)
        last = rows[-1]
        scope = replace(scope, start=last.at)


def _implied_payouts(store: Store, scope: Scope) -> list[Posting]:
    with store.read() as tx:
        rows = tx.conn.execute(implied_payouts(scope)).all()
    statuses = _payout_statuses(store, scope)
    return sorted((_of_line(row, statuses) for row in rows), key=attrgetter("at_ms", "account", "amount_minor"))


def _payout_statuses(store: Store, scope: Scope) -> dict[tuple[str, str, str], str]:
    with store.read() as tx:
        found = payouts_of_period(tx, scope.start, scope.end)
    return {(one.account, one.payout_id, one.currency): one.status for one in found}


def _of_line(line: AnyRow, statuses: dict[tuple[str, str, str], str]) -> Posting:
    net_minor = line.gross_minor - line.fee_minor
    amount_minor, fee_minor = (net_minor, 0) if line.kind == BalanceKind.FEE else (line.gross_minor, line.fee_minor)
    return Posting(
        at_ms=to_ms(line.at),
        account=line.account,
        kind=line.kind,
        order_no=line.order_no,
        payment_id=providers_id(line.reference),
        amount_minor=amount_minor,
        fee_minor=fee_minor,
        currency=line.currency,
        payout_id=line.payout_id and providers_id(line.payout_id),
        net_minor=net_minor,
        net_currency=line.currency,
        status=statuses.get((line.account, line.reference, line.currency)),
        statement_id=line.statement_id,
        description=line.type,
    )

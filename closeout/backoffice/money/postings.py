"""A period's postings, the earliest first: each allocation of the ledger, each fee and each payout.

They are read a batch at a time, so memory does not grow with the period, and no transaction waits for the caller.
"""

import heapq
import pickle
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Row, Text, case, cast, func, null, select, true, tuple_, type_coerce, union_all

from closeout.backoffice.money.figures import IS_SET_ASIDE, OWN_ACCOUNT, Query, Scope, implied_payouts
from closeout.clock import to_ms
from closeout.movements import OUTWARD, BalanceKind, Kind, providers_id
from closeout.orders.ledger.entries import IS_NO_PAYOUT
from closeout.reconcile.balances import changes, has_a_change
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


_ALLOCATIONS = select(
    func.coalesce(ledger.c.part_of, ledger.c.id),
    *(ledger.c[name] for name in ("id", "kind", "order_no", "reference", "amount_minor", "whole_minor", "currency")),
    case((IS_SET_ASIDE, "set_aside"), (ledger.c.unclaimed_case_id.is_not(None), "unallocated")),
).where(IS_NO_PAYOUT)
_SETTLED = ("currency", "gross_minor", "fee_minor", "payout_id", "statement_id")


def _allocations(store: Store, scope: Scope) -> Iterator[Posting]:
    for batch in _transactions(store, scope):
        ids, shares = [one[1] for one in batch], defaultdict[int, list[AnyRow]](list)
        with store.read() as tx:
            for column, is_of_it in ((ledger.c.id, true()), (ledger.c.part_of, ledger.c.part_of.is_not(None))):
                for row in tx.conn.execute(_ALLOCATIONS.where(among(column, ids), is_of_it)):
                    shares[row[0]].append(row)
        for transaction in batch:
            earlier_minor = 0
            for row in sorted(shares[transaction[1]]):
                yield from _of_allocation(row, transaction, earlier_minor)
                earlier_minor += row.amount_minor


def _transactions(store: Store, scope: Scope) -> Iterator[list[tuple[Any, ...]]]:
    """Yield batches of the period's transactions: the time, id and account of each, and then its `_SETTLED`.

    One that a statement lists has its line's time, as on the money page. Those times have no index to page by, so one
    query's rows wait in a file.
    """
    with TemporaryFile() as file:
        batches = 0
        with store.read() as tx:
            tx.database.begin_snapshot(tx.conn)
            query = _in_order(tx, scope).execution_options(yield_per=ROWS_PER_READ)
            for rows in tx.conn.execute(query).partitions():
                pickle.dump(list(map(tuple, rows)), file)
                batches += 1
        file.seek(0)
        for _ in range(batches):
            yield pickle.load(file)


def _in_order(tx: Tx, scope: Scope) -> Query:
    found = changes(tx, scope.start, scope.end, account=scope.account, kinds=tuple(Kind))
    at_ms = type_coerce(found.c.at, BigInteger).label("at_ms")
    listed = select(at_ms, found.c.transaction_id, found.c.account, *(found.c[name] for name in _SETTLED))
    unsettled = (cast(null(), Text if name in ("currency", "payout_id") else BigInteger) for name in _SETTLED)
    unlisted = select(type_coerce(ledger.c.at, BigInteger), ledger.c.id, OWN_ACCOUNT, *unsettled).where(
        ledger.c.at >= scope.start, ledger.c.at < scope.end, ledger.c.part_of.is_(None), ~has_a_change()
    )
    both = union_all(listed, unlisted).subquery()
    return select(both).order_by(both.c.at_ms, both.c.transaction_id)


def _of_allocation(row: AnyRow, transaction: tuple[Any, ...], earlier_minor: int) -> Iterator[Posting]:
    """Yield an allocation's posting, and another for its fee if that is in another currency."""
    _, _, kind, order_no, reference, share_minor, whole_minor, currency, status = row
    at_ms, _, account, net_currency, gross_minor, fee_minor, payout_id, statement_id = transaction
    named = (at_ms, account, kind, order_no, providers_id(reference))
    amount_minor = -share_minor if kind in OUTWARD else share_minor
    if statement_id is None:
        yield Posting(*named, amount_minor, None, currency, None, None, None, status, None)
        return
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

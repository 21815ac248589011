"""A period's figures for each account and currency, from sales down to what is left, and the lines of each figure.

They go by the statements, in the currency of settlement, since only a statement says what a gateway holds. A figure and
its lines are read from one query, so they always agree. Money that leaves the account is negative.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Select,
    Text,
    case,
    cast,
    exists,
    func,
    literal,
    null,
    select,
    union_all,
)

from closeout.movements import BalanceKind, Kind
from closeout.orders.cases import IS_OPEN, Resolution
from closeout.orders.ledger.records import AllocatedBy
from closeout.reconcile.balances import SIGN, SIGNED_MINOR, changes
from closeout.reconcile.repeats import is_a_line
from closeout.settings import DEFAULT_ACCOUNT
from closeout.store import Store, Tx
from closeout.store.sql import join_sum, split_sum
from closeout.store.tables.cases import cases
from closeout.store.tables.ledger import ledger, records
from closeout.store.tables.orders import AttemptStatus, attempts, orders
from closeout.store.tables.payouts import payouts
from closeout.store.tables.reconcile import statement_totals

Query = Select[*tuple[Any, ...]]

_ROWS_PER_READ = 2000


class Figure(StrEnum):
    SALES = "sales"
    REFUNDS = "refunds"
    CHARGEBACKS = "chargebacks"
    FEES = "fees"
    OTHER = "other"
    SET_ASIDE = "set_aside"  # by a rule for a bank's credits
    RECEIVED = "received"  # a gateway's payouts, on the bank's statement
    PAID_OUT = "paid_out"
    NET = "net"  # the sum of all the above
    UNLISTED = "unlisted"  # in the ledger alone, and so in none of the above
    # The overview's figures do not wait for a statement.
    TAKEN = "taken"  # the sales, and the unlisted payments
    REFUNDED = "refunded"  # the refunds, and the unlisted ones
    UNEXPLAINED = "unexplained"  # what belongs to no order, and is in an open case


_KINDS: dict[Figure, tuple[Kind | BalanceKind, ...]] = {
    Figure.SALES: (Kind.PAYMENT,),
    Figure.REFUNDS: (Kind.REFUND, Kind.REFUND_REVERSAL),
    Figure.CHARGEBACKS: (Kind.CHARGEBACK, Kind.CHARGEBACK_REVERSAL),
    Figure.FEES: (BalanceKind.FEE,),
    Figure.OTHER: (BalanceKind.OTHER,),
    Figure.PAID_OUT: (BalanceKind.PAYOUT, BalanceKind.PAYOUT_REVERSAL),
}

_WITH_UNLISTED = {Figure.TAKEN: Figure.SALES, Figure.REFUNDED: Figure.REFUNDS}

_TRIED_AT = (
    select(attempts.c.account)
    .where(attempts.c.order_id == orders.c.id)
    .order_by(case((attempts.c.status == AttemptStatus.PAID.value, 0), else_=1), attempts.c.id.desc())
    .limit(1)
    .correlate(orders)
    .scalar_subquery()
)
# On `orders`: the account that it names, else that of its paid attempt, else that of its latest one. It may be null.
ORDERS_ACCOUNT = func.coalesce(orders.c.account, case((orders.c.has_attempts, _TRIED_AT)))
# On `ledger`: the account under which money is filed while no statement lists it.
OWN_ACCOUNT = func.coalesce(
    ledger.c.account,
    select(ORDERS_ACCOUNT).where(orders.c.order_no == ledger.c.order_no).correlate(ledger).scalar_subquery(),
    DEFAULT_ACCOUNT,
)
# On `ledger`: a rule of the account says that it is no sale.
IS_SET_ASIDE = ledger.c.unclaimed_case_id.is_not(None) & exists().where(
    cases.c.id == ledger.c.unclaimed_case_id,
    cases.c.key.like("%:rule:%"),
    cases.c.resolution == Resolution.ACCEPTED.value,
).correlate(ledger)


@dataclass(frozen=True, slots=True)
class Scope:
    """The money from `start` until before `end`, of one account and currency or of all."""

    start: datetime
    end: datetime
    account: str | None = None
    currency: str | None = None


class MoneyLine(NamedTuple):
    """A line of a figure. `reconcile.balances` explains the fields."""

    at: datetime
    account: str
    currency: str
    kind: str
    order_no: str | None
    reference: str
    gross_minor: int
    fee_minor: int
    payout_id: str | None
    type: str | None
    transaction_id: int | None
    statement_id: int | None
    line_no: int | None

    @property
    def net_minor(self) -> int:
        return self.gross_minor - self.fee_minor


class Total(NamedTuple):
    lines: int = 0
    amount_minor: int = 0


Totals = defaultdict[Figure, Total]


def totals(tx: Tx, scope: Scope, *, with_unlisted: bool = False) -> dict[tuple[str, str], Totals]:
    """Return the figures of each account and currency that has any line."""
    lines, sums = Counter[tuple[str, str, Figure]](), Counter[tuple[str, str, Figure]]()
    for found in (query.subquery() for query in _queries(tx, scope, with_unlisted)):
        key = (found.c.account, found.c.currency, found.c.figure)
        counts = (func.count(), func.count(func.nullif(found.c.fee_minor, 0)))
        query = select(*key, *counts, *split_sum(found.c.gross_minor), *split_sum(found.c.fee_minor))
        for account, currency, name, count, with_fee, *parts in tx.conn.execute(query.group_by(*key)):
            gross_minor, fee_minor = join_sum(*parts[:2]), join_sum(*parts[2:])
            added = {Figure(name): Total(count, gross_minor)}
            if name != Figure.UNLISTED:
                added[Figure.NET] = Total(count, gross_minor - fee_minor)
                added[Figure.FEES] = Total(with_fee, -fee_minor)
            for figure, total in added.items():
                lines[account, currency, figure] += total.lines
                sums[account, currency, figure] += total.amount_minor
    figures = defaultdict[tuple[str, str], Totals](lambda: defaultdict(Total))
    for one in sorted(lines):
        figures[one[:2]][one[2]] = Total(lines[one], sums[one])
    return dict(figures)


def total_by_currency(tx: Tx, scope: Scope, figure: Figure) -> dict[str, Total]:
    """Add up one figure's lines."""
    found = _lines(tx, scope, figure).order_by(None).subquery()
    amounts = {Figure.FEES: -found.c.fee_minor, Figure.NET: found.c.gross_minor - found.c.fee_minor}
    query = select(found.c.currency, func.count(), *split_sum(amounts.get(figure, found.c.gross_minor)))
    rows = tx.conn.execute(query.group_by(found.c.currency))
    return {currency: Total(count, join_sum(*parts)) for currency, count, *parts in rows}


def page_of_lines(tx: Tx, scope: Scope, figure: Figure, *, skip: int, limit: int) -> list[MoneyLine]:
    """List a figure's lines, the earliest first."""
    return [MoneyLine(*row) for row in tx.conn.execute(_lines(tx, scope, figure).offset(skip).limit(limit))]


def every_line(store: Store, scope: Scope, figure: Figure) -> Iterator[MoneyLine]:
    """Yield a figure's lines from one open query, so the caller must not wait between them."""
    with store.read() as tx:
        tx.database.begin_snapshot(tx.conn)
        query = _lines(tx, scope, figure).execution_options(yield_per=_ROWS_PER_READ)
        yield from map(MoneyLine._make, tx.conn.execute(query))


def lines_before(tx: Tx, instant: datetime) -> int:
    """Return roughly how many lines the statements have before an instant, without reading them."""
    is_earlier = statement_totals.c.day < instant.astimezone(tx.settings.timezone).date()
    return int(tx.conn.scalar(select(func.sum(statement_totals.c.lines)).where(is_earlier)) or 0)


def may_lack_old_money(tx: Tx) -> bool:
    """Return whether retention may have removed payments, whose fees and payouts would still count."""
    keep = tx.settings.retention.orders
    return keep is not None and lines_before(tx, tx.now - keep) > 0


def _lines(tx: Tx, scope: Scope, figure: Figure) -> Query:
    found = union_all(*(_within(scope, query) for query in _parts(tx, scope, figure))).subquery()
    query = select(*(found.c[name] for name in MoneyLine._fields))
    return query.order_by(*(found.c[name] for name in ("at", "statement_id", "line_no", "transaction_id", "reference")))


def _parts(tx: Tx, scope: Scope, figure: Figure) -> list[Query]:
    """Return the queries that together select a figure's lines."""
    if figure == Figure.UNLISTED:
        return [_unlisted(scope)]
    if figure == Figure.UNEXPLAINED:
        return [_unexplained(scope)]
    if listed := _WITH_UNLISTED.get(figure):
        is_its_kind = ledger.c.kind.in_([kind.value for kind in _KINDS[listed]])
        return [*_parts(tx, scope, listed), _unlisted(scope).where(is_its_kind)]
    kinds = (*Kind, *BalanceKind) if figure == Figure.FEES else _KINDS.get(figure, (*Kind, *BalanceKind))
    queries = [_listed(tx, scope, kinds), implied_payouts(scope)]
    if figure == Figure.FEES:
        return [query.where(query.selected_columns.fee_minor != 0) for query in queries]
    if figure == Figure.NET:
        return queries
    return [query.where(query.selected_columns.figure == figure.value) for query in queries]


def _queries(tx: Tx, scope: Scope, with_unlisted: bool) -> list[Query]:
    queries = [_listed(tx, scope, (*Kind, *BalanceKind)), implied_payouts(scope)]
    return [_within(scope, query) for query in ([*queries, _unlisted(scope)] if with_unlisted else queries)]


def _within(scope: Scope, query: Query) -> Query:
    equal = (("account", scope.account), ("currency", scope.currency))
    return query.where(*(query.selected_columns[name] == value for name, value in equal if value is not None))


def _line(figure: ColumnElement[Any], **columns: ColumnElement[Any]) -> Query:
    """Select the fields of a `MoneyLine`, and its figure. A field that is not given is null."""
    numbers = ("transaction_id", "statement_id", "line_no")
    absent = {name: cast(null(), BigInteger if name in numbers else Text) for name in MoneyLine._fields}
    return select(*(column.label(name) for name, column in (absent | columns).items()), figure.label("figure"))


def _listed(tx: Tx, scope: Scope, kinds: Collection[Kind | BalanceKind]) -> Query:
    found = changes(tx, scope.start, scope.end, account=scope.account, kinds=kinds)
    figure = case(
        (ledger.c.rule == AllocatedBy.PAYOUT.value, Figure.RECEIVED.value),
        (IS_SET_ASIDE, Figure.SET_ASIDE.value),
        *((found.c.kind == kind.value, figure.value) for figure, its in _KINDS.items() for kind in its),
    )
    query = _line(figure, **{name: found.c[name] for name in MoneyLine._fields})
    return query.outerjoin_from(found, ledger, ledger.c.id == found.c.transaction_id)


def implied_payouts(scope: Scope) -> Query:
    """Select the payouts that have no line of their own, since a file lists only what they are made of."""
    query = _line(
        literal(Figure.PAID_OUT.value),
        **{name: payouts.c[name] for name in ("at", "account", "currency", "fee_minor", "payout_id", "statement_id")},
        kind=literal(BalanceKind.PAYOUT.value),
        reference=payouts.c.payout_id,
        gross_minor=-payouts.c.amount_minor,
    )
    return query.where(~payouts.c.is_listed, payouts.c.at >= scope.start, payouts.c.at < scope.end)


def _unlisted(scope: Scope) -> Query:
    has_line = exists().where(records.c.transaction_id == ledger.c.id, is_a_line(records))
    is_unlisted = ledger.c.in_total_of.is_(None) & ~has_line
    return _of_ledger(scope, Figure.UNLISTED, SIGNED_MINOR).where(ledger.c.part_of.is_(None), is_unlisted)


def _unexplained(scope: Scope) -> Query:
    """Select the unallocated money that nobody has decided on. Of a divided transaction, that is only its rest."""
    in_open_case = ledger.c.unclaimed_case_id.in_(select(cases.c.id).where(IS_OPEN))
    query = _of_ledger(scope, Figure.UNEXPLAINED, ledger.c.amount_minor * SIGN)
    return query.where(ledger.c.unclaimed_case_id.is_not(None), in_open_case)


def _of_ledger(scope: Scope, figure: Figure, gross_minor: ColumnElement[int]) -> Query:
    query = _line(
        literal(figure.value),
        **{name: ledger.c[name] for name in ("at", "currency", "kind", "order_no", "reference")},
        account=OWN_ACCOUNT,
        gross_minor=gross_minor,
        fee_minor=literal(0),
        transaction_id=func.coalesce(ledger.c.part_of, ledger.c.id),
    )
    return query.where(ledger.c.at >= scope.start, ledger.c.at < scope.end)

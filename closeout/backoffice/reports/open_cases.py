"""The cases that are open when a report is made, each under the account whose statement lists its money."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Row, case, exists, func, select

from closeout.backoffice.money.figures import ORDERS_ACCOUNT
from closeout.backoffice.periods import Period
from closeout.backoffice.reports.archive import ROWS_PER_PART
from closeout.backoffice.reports.figures import LISTING_ACCOUNT, listing_account_of
from closeout.backoffice.reports.sections import AGES
from closeout.clock import to_ms
from closeout.orders.cases import IS_OPEN, CaseKind
from closeout.reconcile.repeats import is_a_line
from closeout.settings import DEFAULT_ACCOUNT
from closeout.store import Store, Tx
from closeout.store.sql import among
from closeout.store.tables.cases import cases
from closeout.store.tables.ledger import aliases, ledger, records
from closeout.store.tables.orders import orders
from closeout.store.tables.payouts import payouts
from closeout.store.tables.reconcile import statements

MOST_NAMED = 20  # of the period's own cases, on its page

_OPEN = (
    select(cases, ORDERS_ACCOUNT.label("account"), orders.c.created_at)
    .add_columns(listing_account_of(cases.c.order_no).label("listing_account"))
    .outerjoin_from(cases, orders, orders.c.order_no == cases.c.order_no)
    .where(IS_OPEN)
    .order_by(cases.c.id)
    .limit(ROWS_PER_PART)
)


def _accounts_of(tx: Tx, found: Sequence[Row[*tuple[Any, ...]]]) -> list[str]:
    """Return the account of each case."""
    named = among(statements.c.id, {one.params["statement"] for one in found if one.params.get("statement")})
    of_statements = dict(tx.conn.execute(select(statements.c.id, statements.c.account).where(named)).all())
    # Unallocated money that the shop or a gateway reported first keeps a case of its own when a statement lists it.
    own = [one.id for one in found if one.kind == CaseKind.UNKNOWN_ORDER and not one.params.get("statement")]
    case_id = ledger.c.unclaimed_case_id
    listed = select(case_id, func.min(LISTING_ACCOUNT)).where(case_id.is_not(None), among(case_id, own))
    of_money = dict(tx.conn.execute(listed.group_by(case_id)).all())
    return [
        of_statements.get(one.params.get("statement"))
        or of_money.get(one.id)
        or one.params.get("account")
        or (one.kind != CaseKind.MISSING_PAYMENT and one.listing_account)  # whose money no statement lists
        or one.account
        or DEFAULT_ACCOUNT
        for one in found
    ]


def _of_the_period(
    tx: Tx, found: Sequence[Row[*tuple[Any, ...]]], period: Period, drawn_on: Collection[int]
) -> set[int]:
    """Return the ids of the cases that are about the period's money, payouts or statements.

    A case is often opened weeks after the day that it is about, so its own age counts only if it has no such day.
    """
    start, end = period.bounds(tx.settings.timezone)

    def within(at: ColumnElement[Any]) -> ColumnElement[bool]:
        return (at >= start) & (at < end)

    transaction_id = func.coalesce(ledger.c.part_of, ledger.c.id)
    has_a_line = exists().where(records.c.transaction_id == transaction_id, is_a_line(records), within(records.c.at))

    def money_by(key: ColumnElement[Any], values: set[Any], *joined: ColumnElement[bool]) -> dict[Any, bool]:
        is_its = func.max(case((within(ledger.c.at) | has_a_line.correlate(ledger), 1), else_=0))
        query = select(key, is_its).where(key.is_not(None), among(key, values - {None}), *joined).group_by(key)
        return {value: bool(is_within) for value, is_within in tx.conn.execute(query)}

    unallocated = money_by(ledger.c.unclaimed_case_id, {one.id for one in found})
    of_orders = money_by(ledger.c.order_no, {one.order_no for one in found})
    payment_ids = {one.params.get("payment_id") for one in found}
    of_payments = money_by(aliases.c.alias, payment_ids, ledger.c.id == aliases.c.transaction_id)
    sent = set(tx.conn.scalars(select(payouts.c.id).where(within(payouts.c.at))))

    def is_its(one: Row[*tuple[Any, ...]]) -> bool:
        said = one.params
        if one.kind == CaseKind.STATEMENT_GAP:
            return datetime.fromisoformat(said["from"]) < end and start < datetime.fromisoformat(said["until"])
        if "payout" in said:
            return said["payout"] in sent
        for known, key in ((unallocated, one.id), (of_payments, said.get("payment_id")), (of_orders, one.order_no)):
            if key in known:
                return known[key]
        if "listed_in" in said:
            return said["listed_in"] in drawn_on
        return any(at and start <= at < end for at in (one.opened_at, one.created_at))

    return {one.id for one in found if is_its(one)}


class OpenCases:
    """The cases that are open when a report is made. All else is filled in as `rows` is read."""

    def __init__(self, store: Store, period: Period, statement_ids: Collection[int]) -> None:
        self._store, self._period, self._statement_ids = store, period, statement_ids
        self.own_by_kind = Counter[str]()  # those that are about the period
        self.first_own: list[tuple[object, ...]] = []
        self.ages = Counter[str]()
        self._totals: dict[tuple[str, str, str], tuple[int, int, int]] = {}

    def rows(self) -> Iterator[tuple[object, ...]]:
        after_id = 0
        while True:
            with self._store.read() as tx:
                found, now = tx.conn.execute(_OPEN.where(cases.c.id > after_id)).all(), tx.now
                accounts = _accounts_of(tx, found)
                own = _of_the_period(tx, found, self._period, self._statement_ids) if found else set()
            if not found:
                return
            after_id = found[-1].id
            for one, account in zip(found, accounts, strict=True):
                amount_minor, opened_ms = one.amount_minor if one.currency else None, to_ms(one.opened_at)
                key = (account, one.currency or "", one.kind)
                count, sum_minor, oldest_ms = self._totals.get(key, (0, 0, opened_ms))
                self._totals[key] = (count + 1, sum_minor + (amount_minor or 0), min(oldest_ms, opened_ms))
                self.ages[next(age.name for age in AGES if now - one.opened_at < age.under)] += 1
                row = (*key, one.id, one.order_no, amount_minor, opened_ms, opened_ms, one.owner)
                if one.id in own:
                    self.own_by_kind[one.kind] += 1
                    if len(self.first_own) < MOST_NAMED:
                        self.first_own.append(row)
                yield row

    def totals(self) -> list[tuple[object, ...]]:
        return [
            (account, currency, kind, count, sum_minor if currency else None, oldest_ms)
            for (account, currency, kind), (count, sum_minor, oldest_ms) in sorted(self._totals.items())
        ]

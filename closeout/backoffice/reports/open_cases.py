"""The cases that are open when a report is made, each under the account whose statement lists its money."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Row, func, select

from closeout.backoffice.reports.archive import ROWS_PER_PART
from closeout.backoffice.reports.figures import LISTING_ACCOUNT, listing_account_of
from closeout.backoffice.reports.sections import AGES
from closeout.clock import to_ms
from closeout.orders.cases import IS_OPEN, CaseKind
from closeout.settings import DEFAULT_ACCOUNT
from closeout.store import Store, Tx
from closeout.store.sql import among
from closeout.store.tables.cases import cases
from closeout.store.tables.ledger import ledger
from closeout.store.tables.orders import orders
from closeout.store.tables.reconcile import statements

_OPEN = (
    select(cases, orders.c.account, listing_account_of(cases.c.order_no).label("listing_account"))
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


class OpenCases:
    """The cases that are open when a report is made. `ages` and `totals` are filled in as `rows` is read."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.ages = Counter[str]()
        self._totals: dict[tuple[str, str, str], tuple[int, int, int]] = {}

    def rows(self) -> Iterator[tuple[object, ...]]:
        after_id = 0
        while True:
            with self._store.read() as tx:
                found, now = tx.conn.execute(_OPEN.where(cases.c.id > after_id)).all(), tx.now
                accounts = _accounts_of(tx, found)
            if not found:
                return
            after_id = found[-1].id
            for one, account in zip(found, accounts, strict=True):
                amount_minor, opened_ms = one.amount_minor if one.currency else None, to_ms(one.opened_at)
                key = (account, one.currency or "", one.kind)
                count, sum_minor, oldest_ms = self._totals.get(key, (0, 0, opened_ms))
                self._totals[key] = (count + 1, sum_minor + (amount_minor or 0), min(oldest_ms, opened_ms))
                self.ages[next(age.name for age in AGES if now - one.opened_at < age.under)] += 1
                yield (*key, one.id, one.order_no, amount_minor, opened_ms, opened_ms, one.owner)

    def totals(self) -> list[tuple[object, ...]]:
        return [
            (account, currency, kind, count, sum_minor if currency else None, oldest_ms)
            for (account, currency, kind), (count, sum_minor, oldest_ms) in sorted(self._totals.items())
        ]

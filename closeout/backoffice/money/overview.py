"""What the money page shows: each account's figures with what it held before, its payouts, and what may be lacking."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sqlalchemy import func, select

from closeout.backoffice.money.figures import (
    Figure,
    MoneyLine,
    Scope,
    Total,
    Totals,
    lines_before,
    may_lack_old_money,
    totals,
)
from closeout.backoffice.periods import Period
from closeout.clock import EPOCH
from closeout.reconcile.coverage import missing_statements
from closeout.reconcile.payouts.model import Payout, PayoutFilter, find_payouts
from closeout.reconcile.statements import list_statements
from closeout.store import Tx
from closeout.store.sql import among
from closeout.store.tables.ledger import ledger
from closeout.store.tables.payouts import payouts
from closeout.store.tables.reconcile import statement_totals

# What was held before is added up from every earlier line. With more than this, the reader must ask for it.
MOST_EARLIER_LINES = 200_000


@dataclass(frozen=True, slots=True)
class AccountMoney:
    """One account's money in one currency."""

    account: str
    currency: str
    figures: Totals
    before: Total | None  # what it held when the period began; None if that was not added up
    is_bank: bool  # its statements do not list all that leaves it, so they do not say what it holds
    payouts: list[Payout]  # those that need a person first, and then the latest

    @property
    def held_minor(self) -> int | None:
        return self.before and self.before.amount_minor + self.figures[Figure.NET].amount_minor


class Overview(NamedTuple):
    accounts: list[AccountMoney]
    lacking: list[str]  # the accounts that lack a statement for part of the period
    fees_unread: list[str]  # the accounts with a statement that `lacks_fees`
    earlier_is_long: bool  # what was held before is left out, and can be asked for


def read_overview(tx: Tx, scope: Scope, *, however_long: bool = False) -> Overview:
    figures, is_whole = totals(tx, scope, with_unlisted=True), not may_lack_old_money(tx)
    is_long = is_whole and not however_long and lines_before(tx, scope.start) > MOST_EARLIER_LINES
    earlier = totals(tx, replace(scope, start=EPOCH, end=scope.start)) if is_whole and not is_long else None
    sent = defaultdict(list)
    which = PayoutFilter(scope.account, scope.currency, since=scope.start, until=scope.end)
    for payout in sorted(find_payouts(tx, *which.conditions()), key=lambda one: one.at, reverse=True):
        sent[payout.account, payout.currency].append(payout)
    banks = {account.pays_out_to for account in tx.settings.accounts.values()}
    holding = [key for key, its in (earlier or {}).items() if its[Figure.NET].amount_minor and key[0] not in banks]
    accounts = [
        AccountMoney(
            *key,
            figures.get(key, defaultdict(Total)),
            None if earlier is None else earlier.get(key, defaultdict(Total))[Figure.NET],
            key[0] in banks,
            sorted(sent[key], key=lambda one: not one.is_wrong),
        )
        for key in sorted({*figures, *holding}, key=lambda key: (key[0] in banks, key))
    ]
    lacking = {one.account for one in missing_statements(tx) if one.start < scope.end and scope.start < one.end}
    files = list_statements(tx, account=scope.account, touching=(EPOCH, scope.end), limit=None)
    unread = sorted({one.account for one in files if one.lacks_fees})
    return Overview(accounts, sorted(lacking if scope.account is None else lacking & {scope.account}), unread, is_long)


def latest_month(tx: Tx) -> Period:
    """Return the latest month so far that a statement has lines in, or else this month."""
    today = tx.now.astimezone(tx.settings.timezone).date()
    day = tx.conn.scalar(select(func.max(statement_totals.c.day)).where(statement_totals.c.day <= today))
    return Period.month_of(day if day and day.year > EPOCH.year else today)


def orders_of(tx: Tx, lines: Sequence[MoneyLine]) -> dict[int, list[str]]:
    """Return the known orders that these lines' transactions are allocated to."""
    ids, found = {line.transaction_id for line in lines if line.transaction_id}, defaultdict(list)
    query = select(func.coalesce(ledger.c.part_of, ledger.c.id), ledger.c.order_no).order_by(ledger.c.id)
    query = query.where(ledger.c.unclaimed_case_id.is_(None), ledger.c.order_no.is_not(None))
    for column in (ledger.c.id, ledger.c.part_of):
        for transaction_id, order_no in tx.conn.execute(query.where(column.is_not(None), among(column, ids))):
            found[transaction_id].append(order_no)
    return dict(found)


def payout_rows_of(tx: Tx, lines: Sequence[MoneyLine]) -> dict[tuple[str, str], int]:
    """Return the row id of each payout that these lines name, by account and payout id."""
    named = among(payouts.c.payout_id, {line.payout_id for line in lines if line.payout_id})
    is_theirs = among(payouts.c.account, {line.account for line in lines})
    return {(one.account, one.payout_id): one.id for one in find_payouts(tx, is_theirs, named)}

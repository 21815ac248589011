"""A payout in memory, and the queries that read payouts."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, select

from closeout.errors import NotFound
from closeout.store import Tx
from closeout.store.sql import has_id
from closeout.store.tables.payouts import PayoutStatus, payouts


class Payout(NamedTuple):
    """A row of `payouts`, where the columns are explained."""

    id: int
    account: str
    payout_id: str
    currency: str
    at: datetime
    amount_minor: int
    fee_minor: int
    due_at: datetime | None
    returned_at: datetime | None
    bank_reference: str | None
    statement_id: int
    is_listed: bool
    lines: int
    lines_minor: int | None
    status: str
    arrived_minor: int | None
    arrived_at: datetime | None

    @property
    def is_wrong(self) -> bool:
        return self.status in (PayoutStatus.DIFFERS, PayoutStatus.MISSING)

    @property
    def due_minor(self) -> int:
        """What the bank should receive."""
        return 0 if self.returned_at else self.amount_minor

    @property
    def audit_detail(self) -> dict[str, object]:
        named = {"payout": self.id, "payout_id": self.payout_id, "account": self.account}
        return named | {"amount_minor": self.amount_minor, "currency": self.currency}


@dataclass(frozen=True, slots=True)
class PayoutFilter:
    account: str | None = None
    currency: str | None = None
    status: str | None = None
    payout_id: str | None = None
    since: datetime | None = None
    until: datetime | None = None  # the first instant that is left out

    def conditions(self) -> list[ColumnElement[bool]]:
        names = ("account", "currency", "status", "payout_id")
        conditions = [payouts.c[name] == value for name in names if (value := getattr(self, name)) is not None]
        if self.since:
            conditions.append(payouts.c.at >= self.since)
        if self.until:
            conditions.append(payouts.c.at < self.until)
        return conditions


def find_payouts(tx: Tx, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Payout]:
    """List payouts in the order in which Closeout learnt of them."""
    query = select(payouts).where(*conditions).order_by(payouts.c.id).limit(limit)
    return [Payout(*row) for row in tx.conn.execute(query)]


def payouts_of_period(tx: Tx, since: datetime, until: datetime) -> list[Payout]:
    """List the payouts that were made from `since` up to, but without, `until`, the earliest first."""
    return sorted(find_payouts(tx, *PayoutFilter(since=since, until=until).conditions()), key=lambda one: one.at)


def get_payout(tx: Tx, row_id: int) -> Payout:
    for payout in find_payouts(tx, has_id(payouts, row_id)):
        return payout
    raise NotFound("payout_not_found", "There is no such payout. Its statement may have been withdrawn.")

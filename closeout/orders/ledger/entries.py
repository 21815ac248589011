"""Ledger rows in memory, the queries that read them, and an order's balance.

A row is one allocation, together with the facts of its transaction.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Self

from sqlalchemy import ColumnElement, select

from closeout.movements import DERIVED_PREFIX, FAILED_SUFFIX, OUTWARD, Kind, Route, Timing
from closeout.orders.ledger.records import AllocatedBy, Record
from closeout.store import Tx
from closeout.store.prepared import Prepared
from closeout.store.sql import among, among_param
from closeout.store.tables.ledger import aliases, ledger

COLUMNS = tuple(ledger.c.keys())
# A condition on `ledger`: the row is a buyer's money, and not a gateway's payout reaching the bank.
IS_NO_PAYOUT = ledger.c.rule.is_(None) | (ledger.c.rule != AllocatedBy.PAYOUT.value)


@dataclass(slots=True, eq=False)
class Entry:
    """A row of `ledger`. The table's definition explains the columns."""

    id: int  # 0 until it is stored
    order_no: str | None
    kind: Kind
    reference: str
    amount_minor: int
    currency: str
    account: str | None
    at: datetime
    recorded_at: datetime
    unclaimed_case_id: int | None = None
    part_of: int | None = None
    whole_minor: int | None = None
    timing: str | None = None
    rule: str | None = None
    has_provider_id: bool = False
    in_total_of: int | None = None
    records: list[Record] = field(default_factory=list)  # its transaction's; `storage.with_records` fills them in

    @property
    def transaction_id(self) -> int:
        return self.part_of or self.id

    @property
    def transaction_minor(self) -> int:
        return self.amount_minor if self.whole_minor is None else self.whole_minor

    @property
    def latest(self) -> datetime:
        """The last moment at which the money may have moved: a date alone stands for its whole day."""
        return self.at + timedelta(days=1, milliseconds=-1) if self.timing == Timing.DAY else self.at

    @property
    def ids(self) -> set[str]:
        return {one for record in self.records if not record.running_total for one in record.ids} | {self.reference}

    @property
    def related_ids(self) -> set[str]:
        return {one for record in self.records for one in (*record.ids, *record.related_ids)} - self.ids

    @property
    def routes(self) -> list[Route]:
        """The routes that have reported the transaction, the earliest first."""
        return list(dict.fromkeys(record.route for record in self.records))

    @property
    def line(self) -> Record | None:
        """The first statement line that lists the transaction."""
        return next((record for record in self.records if record.origin and not record.running_total), None)

    @property
    def text(self) -> str:
        """A bank's free text, on one line."""
        return next((record.text.replace("\n", " ") for record in self.records if record.text), "")

    @property
    def payer(self) -> str:
        return next((record.payer for record in self.records if record.payer), "")

    @property
    def is_reversal(self) -> bool:
        """Whether it is a bank's line that takes one of its order's credits back."""
        is_a_banks = self.kind == Kind.CHARGEBACK and self.reference.startswith(DERIVED_PREFIX)
        return is_a_banks and self.rule == AllocatedBy.PAYMENT

    @property
    def is_payout(self) -> bool:
        """Whether it is a gateway's payout reaching the bank, or the bank's reversal of one."""
        return self.rule == AllocatedBy.PAYOUT

    @property
    def is_listed(self) -> bool:
        return self.in_total_of is not None or Route.STATEMENT in self.routes

    @property
    def awaits_line(self) -> bool:
        """Whether a statement should still list it. Cash, which a person records with no account, is never listed."""
        return not self.is_listed and (self.routes != [Route.PERSON] or self.account is not None)

    def row(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in COLUMNS} | {"kind": self.kind.value}


# "+ 0" keeps a planner that has no statistics yet from walking the whole table in the order of its ids.
_OF_ORDERS = Prepared(select(ledger).where(among_param(ledger.c.order_no, "numbers")).order_by(ledger.c.id + 0))


def entries_of_orders(tx: Tx, order_nos: Collection[str]) -> defaultdict[str, list[Entry]]:
    found = defaultdict(list)
    for entry_id, order_no, kind, *rest in _OF_ORDERS.run(tx.conn, numbers=order_nos):
        found[order_no].append(Entry(entry_id, order_no, Kind(kind), *rest))
    return found


def find_entries(tx: Tx, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Entry]:
    rows = tx.conn.execute(select(ledger).where(*conditions).order_by(ledger.c.id).limit(limit))
    return [Entry(entry_id, order_no, Kind(kind), *rest) for entry_id, order_no, kind, *rest in rows]


def of_transactions(ids: Collection[int]) -> ColumnElement[bool]:
    """Return a condition on `ledger`: the row is an allocation of one of these transactions."""
    return among(ledger.c.id, ids) | among(ledger.c.part_of, ids)


def known_as(ids: Collection[str]) -> ColumnElement[bool]:
    """Return a condition on `ledger`: the row's transaction has one of these ids among its aliases."""
    found = select(aliases.c.transaction_id).where(among(aliases.c.alias, ids))
    parts = ledger.alias()
    return ledger.c.id.in_(found.union_all(select(parts.c.id).where(parts.c.part_of.in_(found))))


def names_of(rows: Iterable[Entry]) -> set[str]:
    """Return the names to lock before changing these rows, whose records must be loaded."""
    return {name for row in rows for name in (row.order_no, *row.ids, *row.related_ids) if name}


def signed_minor(entry: Entry) -> int:
    return -entry.amount_minor if entry.kind in OUTWARD else entry.amount_minor


@dataclass(frozen=True, slots=True)
class Balance:
    """What an order's entries add up to, in one currency."""

    entries: list[Entry]  # in the order in which the money moved

    @classmethod
    def of(cls, entries: Iterable[Entry], currency: str) -> Self:
        own = (entry for entry in entries if entry.currency == currency)
        return cls(sorted(own, key=lambda entry: (entry.latest if entry.kind in OUTWARD else entry.at, entry.id)))

    @property
    def payments(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.kind == Kind.PAYMENT]

    @property
    def paid_minor(self) -> int:
        return self._sum(Kind.PAYMENT)

    @property
    def refunded_minor(self) -> int:
        return max(0, self._sum(Kind.REFUND) - self._sum(Kind.REFUND_REVERSAL))

    @property
    def charged_back_minor(self) -> int:
        return max(0, self._sum(Kind.CHARGEBACK) - self._sum(Kind.CHARGEBACK_REVERSAL))

    @property
    def failed_minor(self) -> int:
        """The part of `charged_back_minor` that comes from failed payments rather than from disputes."""
        taken = (entry for entry in self.entries if entry.kind == Kind.CHARGEBACK)
        return sum(entry.amount_minor for entry in taken if entry.reference.endswith(FAILED_SUFFIX))

    @property
    def net_minor(self) -> int:
        """The money that the shop still holds, after refunds and chargebacks."""
        return self.paid_minor - self.refunded_minor - self.charged_back_minor

    def paid_in_full_by(self, amount_minor: int) -> Entry | None:
        """Return the entry that brought the money held up to the whole amount, or None if all of it was given back.

        A partial refund afterwards changes nothing. But half a payment, its refund and another half never reach the
        amount.
        """
        if self.net_minor <= 0 or self.paid_minor < amount_minor:
            return None
        held, reached = 0, None
        for entry in self.entries:
            held = max(0, held + signed_minor(entry))
            if entry.is_reversal:  # unlike a refund, it undoes the payment
                reached = reached if held >= amount_minor else None
            reached = (reached or (entry if held >= amount_minor else None)) if held else None
        return reached

    def arrived_since(self, covered_ids: Collection[int]) -> int:
        """Return the net amount received in the entries that a case's resolution does not cover."""
        held = 0
        for entry in self.entries:
            if entry.id not in covered_ids:
                held = max(0, held + signed_minor(entry))
        return held

    def _sum(self, kind: Kind) -> int:
        return sum(entry.amount_minor for entry in self.entries if entry.kind == kind)

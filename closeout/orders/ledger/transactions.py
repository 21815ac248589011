"""Transactions, and allocating them to orders. Nothing here touches the database."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from closeout.movements import Kind, Timing
from closeout.orders.ledger.entries import Entry
from closeout.orders.ledger.records import AllocatedBy, Record, Share, payout_match_of

_BEST_TIMED = {None: 0, Timing.DAY: 1, Timing.UNSTATED: 2}


class Allocation(NamedTuple):
    order_no: str | None
    amount_minor: int
    rule: AllocatedBy | None = None
    is_allocated: bool = True  # false for what is left over; `order_no` is then an unknown number, or None


@dataclass(slots=True, eq=False)
class Transaction:
    """One real transfer, as described by the records that matching has joined."""

    records: list[Record]  # in the order of their arrival, with running totals last
    counted_minor: int | None = None  # overrides the records' amount, for a running total or a voided reversal
    in_total_of: int | None = None
    payment: "Transaction | None" = None  # that a refund or a chargeback takes money back from
    allocations: list[Allocation] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)  # its ledger rows, filled in by `storage.assign_rows`

    @property
    def first(self) -> Record:
        return self.records[0]

    @property
    def kind(self) -> Kind:
        return self.first.kind

    @property
    def currency(self) -> str:
        return self.first.currency

    @property
    def reference(self) -> str:
        first = self.first
        return f"{first.ids[0]}#refunded={first.amount_minor}" if first.running_total else first.ids[0]

    @property
    def itemised(self) -> list[Record]:
        """Its records without the running totals, or the first running total if it has nothing else."""
        return [record for record in self.records if not record.running_total] or self.records[:1]

    @property
    def ids(self) -> set[str]:
        return {one for record in self.records if not record.running_total for one in record.ids}

    @property
    def related_ids(self) -> set[str]:
        return {one for record in self.records for one in (*record.related_ids, *record.ids)} - self.ids

    @property
    def is_payout(self) -> bool:
        """Whether it is allocated to a gateway's payout."""
        return any(allocation.rule == AllocatedBy.PAYOUT for allocation in self.allocations)

    @property
    def best_timed(self) -> Record:
        return min(self.itemised, key=lambda record: _BEST_TIMED[record.timing])

    @property
    def whole(self) -> Record | None:
        """The first record that reports the whole transfer rather than one order's share."""
        return next((record for record in self.itemised if not record.is_share), None)

    @property
    def shares(self) -> list[Record]:
        """For each order that the shop has reported a part for, the first such record."""
        firsts: dict[str | None, Record] = {}
        for record in self.itemised:
            if record.is_share:
                firsts.setdefault(_share_key(record), record)
        return list(firsts.values())

    @property
    def is_combined(self) -> bool:
        """Whether the shop's records are parts of it, rather than other reports of the same amount."""
        whole, shares = self.whole, self.shares
        if len(shares) != 1 or whole is None:
            return len(shares) > 1
        (share,) = shares
        is_more = whole.currency == share.currency and whole.amount_minor > share.amount_minor
        return is_more and (whole.naming.orders or whole.order_no) != (share.naming.orders or share.order_no)

    @property
    def amount_minor(self) -> int:
        """The amount that counts. If the records disagree it is the first one's, and a case is opened."""
        if self.counted_minor is not None:
            return self.counted_minor
        if len(self.records) == 1 or not self.is_combined:
            return self.first.amount_minor
        return self.whole.amount_minor if self.whole else sum(share.amount_minor for share in self.shares)

    def disagreements(self) -> list[tuple[Record, Record]]:
        """Return each record that differs in amount or currency from the one that counts, paired with that one."""
        if len(self.records) == 1:
            return []
        counted = {_share_key(share): share for share in self.shares} if self.is_combined else {}
        pairs = (
            (one, (counted[_share_key(one)] if one.is_share else self.whole or one) if counted else self.first)
            for one in self.itemised
        )
        return [(one, to) for one, to in pairs if (one.amount_minor, one.currency) != (to.amount_minor, to.currency)]


def _share_key(record: Record) -> str | None:
    return record.naming.orders[0].order_no if record.naming.orders else record.order_no


def allocate(transaction: Transaction, earlier: Sequence[Allocation] = ()) -> list[Allocation]:
    """Return allocations that add up to the transaction. What no rule gives to an order comes last, unallocated.

    The `earlier` allocations are kept if the rules find no order, as after a change of an account's `order_pattern`.
    They are also kept if they paid exactly their orders' prices, and more orders have named the same attempt since.
    """
    amount_minor, records = transaction.amount_minor, transaction.itemised
    payout = payout_match_of(records)
    if decision := next((record.decision for record in reversed(records) if record.decision), None):
        wanted = [Allocation(*share, AllocatedBy.PERSON) for share in decision.shares]
    elif payout and payout.payouts and payout.by:
        wanted = []
    elif len(records) > 1 and transaction.is_combined:
        wanted = _by_shares(transaction)
    else:
        # The shop knows its own order numbers best.
        named = [record for record in records if record.naming.orders]
        record = next((one for one in named if one.is_share), named[0] if named else None)
        for wider in named if record and not record.is_share else ():  # a cart may go by one of its orders' numbers
            if record and set(record.naming.orders) < set(wider.naming.orders) and share_out(wider, amount_minor):
                record = wider
        shares = share_out(record, amount_minor) if record else []
        if record and not all(record.kind == Kind.PAYMENT and one[:2] in record.naming.orders for one in earlier):
            earlier = ()  # it was a cart's money, whose other orders had not arrived yet
        wanted = [Allocation(*share, record.naming.rule if record else None) for share in shares] or list(earlier)
    if payout and payout.payouts and not wanted:
        return [Allocation(None, amount_minor, AllocatedBy.PAYOUT, is_allocated=False)]
    allocations, left_minor = [], amount_minor
    for allocation in wanted:
        if (given_minor := min(allocation.amount_minor, left_minor)) or not amount_minor:
            allocations.append(allocation._replace(amount_minor=given_minor))
            left_minor -= given_minor
    if left_minor or not allocations:
        allocations.append(Allocation(_unknown_number(records, allocations), left_minor, is_allocated=False))
    return allocations


def share_out(record: Record, amount_minor: int, without: Iterable[str | None] = ()) -> list[Share]:
    """Share an amount among the orders that a record names. Nothing is shared where that would be a guess."""
    prices = [price for price in record.naming.orders if price.order_no not in without]
    if len(prices) == 1:
        return [Share(prices[0].order_no, amount_minor)]
    due_minor = sum(price.amount_minor for price in prices)
    return prices if amount_minor == due_minor or (record.kind == Kind.PAYMENT and amount_minor > due_minor) else []


def _by_shares(transaction: Transaction) -> list[Allocation]:
    """Give each order what the shop reported for it, and the rest to the other orders that the transfer names."""
    allocations = [
        Allocation(share.naming.orders[0].order_no, share.amount_minor, share.naming.rule)
        if share.naming.orders
        else Allocation(share.order_no, share.amount_minor, is_allocated=False)
        for share in transaction.shares
    ]
    left_minor = transaction.amount_minor - sum(allocation.amount_minor for allocation in allocations)
    if left_minor > 0 and (whole := transaction.whole):
        shares = share_out(whole, left_minor, without=[allocation.order_no for allocation in allocations])
        allocations += [Allocation(*share, whole.naming.rule) for share in shares]
    return allocations


def _unknown_number(records: Sequence[Record], allocations: Sequence[Allocation]) -> str | None:
    """Return the unknown order number to keep leftover money under. A known one would count it toward that order."""
    known = {price.order_no for record in records for price in record.naming.orders}
    known |= {allocation.order_no or "" for allocation in allocations}
    return next((record.order_no for record in records if record.order_no and record.order_no not in known), None)

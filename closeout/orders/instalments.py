"""An order's instalments, and which of them its money covers. Nothing here touches the database.

An order stores them as it was given them. `schedule_of` fits them to its present amount and deadline, so that amending,
extending and reopening need not know about them.
"""

from collections.abc import Sequence
from datetime import datetime
from itertools import accumulate, combinations, pairwise
from typing import Any, NamedTuple

from closeout.clock import from_ms, to_ms
from closeout.errors import Invalid
from closeout.orders.ledger.entries import Balance
from closeout.orders.model import Order
from closeout.settings.policies import Deposit, Policy
from closeout.store.tables.orders import CloseReason, State

MAX_INSTALMENTS = 36

Stored = list[list[int]]  # each instalment's amount, and its deadline in milliseconds


class NewInstalment(NamedTuple):
    amount_minor: int
    deadline: datetime


class Instalment(NamedTuple):
    amount_minor: int
    deadline: datetime
    total_minor: int  # this instalment and all before it
    is_paid: bool


def check_instalments(given: Sequence[NewInstalment], amount_minor: int) -> None:
    """Raise `ValueError` if instalments do not add up to the order's amount, or their deadlines are out of order."""
    if (total_minor := sum(one.amount_minor for one in given)) != amount_minor:
        raise ValueError(f"They add up to {total_minor}, but the order's amount is {amount_minor}")
    for number, (earlier, later) in enumerate(pairwise(given), start=2):
        if to_ms(later.deadline) <= to_ms(earlier.deadline):
            raise ValueError(f"The deadline of instalment {number} must be later than that of the one before it")


def deposit_and_balance(
    amount_minor: int, deposit_minor: int, deadline: datetime, balance_deadline: datetime | None
) -> tuple[NewInstalment, ...]:
    """Return the instalments that a table's row describes. A deposit of nothing, or of the whole amount, makes none."""
    if deposit_minor in (0, amount_minor):
        return ()
    if not 0 < deposit_minor < amount_minor:
        raise Invalid("invalid_deposit", "A deposit must lie between 0 and the order's amount.", field="deposit")
    if balance_deadline is None or balance_deadline < deadline:
        raise Invalid(
            "invalid_deposit",
            "An order with a deposit needs a balance_deadline, which must not be before its deadline.",
            field="balance_deadline",
        )
    return NewInstalment(deposit_minor, deadline), NewInstalment(amount_minor - deposit_minor, balance_deadline)


def as_stored(given: Sequence[NewInstalment]) -> Stored | None:
    return [[one.amount_minor, to_ms(one.deadline)] for one in given] or None


def forfeit_of(given: Sequence[NewInstalment], policy: Policy) -> int:
    """Return what the shop keeps if the first of these instalments is paid and a later one is missed."""
    return given[0].amount_minor if given and policy.deposit == Deposit.KEEP else 0


def running_totals(stored: Stored | None, amount_minor: int) -> list[int]:
    """Return what has been paid once each instalment is. A change of the order's amount falls on the last ones."""
    earlier = accumulate(minor for minor, _ in stored[:-1]) if stored else ()
    return [*(total for total in earlier if total < amount_minor), amount_minor]


def instalment_amounts(stored: Stored | None, amount_minor: int) -> list[int]:
    """Return the amount of each instalment. An order that has none is paid in one."""
    return [total - before for before, total in pairwise([0, *running_totals(stored, amount_minor)])]


def payable_amounts(stored: Stored | None, amount_minor: int) -> set[int]:
    """Return the amounts that one payment may be for: any instalment, or several in a row."""
    totals = [0, *running_totals(stored, amount_minor)]
    return {later - earlier for earlier, later in combinations(totals, 2)}


def schedule_of(order: Any) -> list[Instalment]:
    """Return an order's instalments as they stand. `order` is an Order, or an event's snapshot of one."""
    if not order.instalments:
        return []
    is_pending = order.state == State.PENDING
    paid_minor = order.covered_minor if is_pending else max(order.covered_minor, _credited_minor(order))
    schedule, totals = [], running_totals(order.instalments, order.amount_minor)
    for (before, total), (_, deadline_ms) in zip(pairwise([0, *totals]), order.instalments, strict=False):
        deadline = from_ms(deadline_ms)
        if is_pending and order.deadline and total > paid_minor:
            # An extension moves the instalment that is due, and no later one falls due before it.
            deadline = order.deadline if before <= paid_minor else max(deadline, order.deadline)
        schedule.append(Instalment(total - before, deadline, total, total <= paid_minor))
    return schedule


def _credited_minor(order: Any) -> int:
    """Return how much counts as paid. A file or a source may say that an order is paid, and not list its money."""
    is_paid = order.state != State.CLOSED and order.collect_by is None
    return int(order.amount_minor if is_paid else order.paid_minor + order.written_off_minor)


def due_total_minor(order: Order) -> int:
    """Return what must have been paid in all by the order's payment deadline."""
    totals = running_totals(order.instalments, order.amount_minor)
    return next((total for total in totals if total > order.covered_minor), order.amount_minor)


def covered_by(order: Order, balance: Balance) -> int:
    """Return the sum of the instalments that this money covers, leaving out the last, which makes the order paid."""
    totals = running_totals(order.instalments, order.amount_minor)[:-1]
    return max((total for total in totals if balance.paid_in_full_by(total)), default=0)


def deadline_after(order: Order, covered_minor: int) -> datetime | None:
    """Return the deadline that was given for the first instalment beyond this sum."""
    return next((one.deadline for one in schedule_of(order) if one.total_minor > covered_minor), None)


def is_on_schedule(order: Order, balance: Balance) -> bool:
    """Return whether the latest payment completed an instalment, so that the unpaid rest is no shortfall."""
    if not (order.instalments and balance.payments):
        return False
    return balance.paid_minor - balance.payments[-1].amount_minor < covered_by(order, balance)


def deposit_to_keep(order: Order, balance: Balance) -> int:
    """Return how much of a closed order's deposit the shop keeps.

    It keeps none if the order closed before the instalment was due, or if that turns out to have been paid in time. It
    never keeps more than it still holds.
    """
    if not (order.forfeit_minor and order.covered_minor) or order.close_reason != CloseReason.UNPAID:
        return 0
    if order.closed_at and order.ended_deadline and order.closed_at < order.ended_deadline:
        return 0
    missed = balance.paid_in_full_by(due_total_minor(order))
    if missed and order.ended_deadline and missed.at <= order.ended_deadline:
        return 0
    return min(order.forfeit_minor, max(balance.net_minor, 0))

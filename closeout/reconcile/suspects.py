"""What may have a finding whatever a run's files say: orders at odds with their sums, and payments with no line.

Each kind is looked for on a connection of its own while the run does other work. The matched lines then clear most.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Exists,
    Select,
    and_,
    exists,
    false,
    func,
    or_,
    select,
    true,
    type_coerce,
)

from closeout.clock import to_ms
from closeout.movements import Kind
from closeout.orders.transition import DEADLINE
from closeout.reconcile.coverage import NO_ACCOUNT, Coverage, Span
from closeout.reconcile.runs import Run
from closeout.reconcile.shards import Shard
from closeout.reconcile.workspace import (
    fresh,
    pairs,
    spans,
)
from closeout.store import Store
from closeout.store.sql import among, materialized
from closeout.store.tables.ledger import NO_STATEMENT, ledger, records
from closeout.store.tables.orders import State, orders

_MOST_LISTED = 20_000

_PAID_MINOR, _REFUNDED_MINOR, _AMOUNT_MINOR = orders.c.paid_minor, orders.c.refunded_minor, orders.c.amount_minor
_PENDING, _CLOSED = orders.c.state == State.PENDING.value, orders.c.state == State.CLOSED.value
_AWAITS_SHIPMENT = (orders.c.state == State.PAID.value) & orders.c.shipment_ms.is_not(None)


class Suspects(NamedTuple):
    """What may have a finding, besides the lines that are left over and what earlier runs left open."""

    now_ms: int
    orders: ColumnElement[bool]  # from `inconsistent_orders`
    payments: ColumnElement[bool]  # from `unlisted_payments`
    has_repeats: bool  # some line is like several transactions

    def left_in(self, shard: Shard) -> Iterator[Select[Any]]:
        """Yield queries for the shard's suspects that its matched lines do not clear. `spans` must be filled."""
        yield _still_inconsistent(self.now_ms, self.orders & shard.has(orders.c.order_no))
        yield _still_unlisted(self.payments & shard.has(ledger.c.order_no))


def inconsistent_orders(store: Store, now_ms: int) -> ColumnElement[bool]:
    """Return a condition on `orders` that every order passes whose state may disagree with its sums.

    This is the run's one pass over all orders. It needs no file, so it is made while the files are read.
    """
    return _narrowed(store, orders.c.id, _is_inconsistent(now_ms, true()))


def unlisted_payments(
    store: Store, previous: Run | None, coverage: Coverage, covers: Sequence[Span]
) -> ColumnElement[bool]:
    """Return a condition on `ledger`: it is a payment that no statement has listed. Call it while lines are matched.

    Only payments that the previous run cannot have reported count: those near the period of this run's files, recently
    made, or recently recorded.
    """
    if not (starts := [start for listed in coverage.spans.values() for start, _ in listed]):
        return false()
    at_ms, wait_ms = type_coerce(ledger.c.at, BigInteger), coverage.wait_ms
    news: ColumnElement[bool] = true()
    if previous and previous.started_at and previous.ledger_mark is not None:
        near = [at_ms.between(start - wait_ms, end + wait_ms) for start, end in covers]
        news = or_(at_ms >= to_ms(previous.started_at) - wait_ms, ledger.c.id > previous.ledger_mark, *near)
    # Plus 0: if its statistics knew of no statement, the planner would read all records for each payment.
    is_a_line = records.c.statement_id + 0 > NO_STATEMENT
    is_listed = exists().where(records.c.transaction_id == func.coalesce(ledger.c.part_of, ledger.c.id), is_a_line)
    is_unlisted = and_(at_ms >= min(starts), news, ledger.c.kind == Kind.PAYMENT.value, ~is_listed)
    return _narrowed(store, ledger.c.id, is_unlisted)


def _narrowed(store: Store, key: Column[int], condition: ColumnElement[bool]) -> ColumnElement[bool]:
    """Return the condition as a list of the ids that pass it, or as it is if they are too many to list."""
    with store.read() as tx:
        ids = tx.conn.scalars(select(key).where(condition).limit(_MOST_LISTED + 1)).all()
    return among(key, ids) if len(ids) <= _MOST_LISTED else condition


def _still_inconsistent(now_ms: int, which: ColumnElement[bool]) -> Select[Any]:
    """Select those of these orders whose state and sums disagree, unless a line in `fresh` brings their payment."""
    in_any_period = _is_inconsistent(now_ms, false()).label("in_any_period")
    query = select(orders.c.order_no, orders.c.account, orders.c.paid_at, in_any_period)
    query = query.where(which, ~exists().where(fresh.c.order_id == orders.c.id))
    few = materialized(query, "inconsistent")
    return select(few.c.order_no).where(few.c.in_any_period | _is_covered(few.c.account, few.c.paid_at))


def _is_inconsistent(now_ms: int, must_be_listed: ColumnElement[bool]) -> ColumnElement[bool]:
    """Return a condition on `orders`: the order's state and its sums disagree."""
    overdue = DEADLINE + orders.c.grace_ms <= now_ms
    kept_minor = _PAID_MINOR - _REFUNDED_MINOR
    paid_elsewhere = (_PAID_MINOR == 0) & must_be_listed
    return or_(
        _PENDING & ((orders.c.covered_minor < _PAID_MINOR) | overdue),
        _CLOSED
        & (kept_minor > orders.c.kept_minor)
        & (orders.c.watched | (orders.c.late.is_(None) & (_PAID_MINOR >= _AMOUNT_MINOR))),
        ~_PENDING
        & ~_CLOSED
        & (_PAID_MINOR + orders.c.written_off_minor < _AMOUNT_MINOR)
        & ((_PAID_MINOR > 0) | paid_elsewhere),
        _AWAITS_SHIPMENT & (_REFUNDED_MINOR > 0) & (kept_minor <= 0),
        orders.c.watched & (kept_minor > _AMOUNT_MINOR),
    )


def _still_unlisted(which: ColumnElement[bool]) -> Select[Any]:
    """Select the orders of those of these payments that no line in `pairs` lists, though a statement should."""
    payments = select(ledger.c.order_no, ledger.c.account, ledger.c.at)
    payments = payments.where(~exists().where(pairs.c.ledger_id == ledger.c.id), which)
    # Few are left by now. Left to itself, the planner may join all payments to their orders first, or read all orders.
    few = materialized(payments, "unlisted")
    is_covered = _is_covered(func.coalesce(few.c.account, orders.c.account), few.c.at).correlate(few, orders)
    its_order = select(orders.c.id).where(orders.c.order_no == few.c.order_no, is_covered).correlate(few)
    return select(few.c.order_no).where(its_order.scalar_subquery().is_not(None))


def _is_covered(account: ColumnElement[Any], at: ColumnElement[Any]) -> Exists:
    its_own = spans.c.account == func.coalesce(account, NO_ACCOUNT)
    return exists().where(and_(its_own, spans.c.from_ms <= at, at < spans.c.until_ms))

"""The close path: timing out the orders that are due, and forcing a close at a person's request.

Backends, the sweep and retries call `time_out`. Reconciliation calls `time_out_in`, inside its own transaction.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import NamedTuple

from sqlalchemy import and_, select

from closeout.orders import actions, transition
from closeout.orders.attempts import queue_attempts
from closeout.orders.cases import IS_OPEN
from closeout.orders.deposits import note_kept_deposits
from closeout.orders.evaluation import evaluate_orders
from closeout.orders.events import EventType
from closeout.orders.forced import request_forced_close
from closeout.orders.model import Order
from closeout.orders.pauses import NOTHING_IS_PAUSED
from closeout.orders.transition import ACTOR, DEADLINE, PreparedChange, annotate, change
from closeout.retries import split_on_error
from closeout.services.accounts import all_accounts
from closeout.services.audit import log as audit
from closeout.store import Actor, Store, Tx
from closeout.store.prepared import Prepared
from closeout.store.sql import among_param, among_unlocked, has_come
from closeout.store.tables.cases import cases
from closeout.store.tables.orders import AttemptStatus, CloseReason, State, Wait, attempts, orders
from closeout.timeouts.backlog import park_blocked, wait_for_reports
from closeout.timers.outages import reports_may_be_missing

logger = logging.getLogger(__name__)

RETRY_AFTER_ERROR_MS = 60_000
RESULTS = ("closed", "completed", "asking", "parked", "outage", "failed")


@dataclass(slots=True)
class Outcome:
    """Order ids, by what became of them."""

    closed: list[int] = field(default_factory=list)
    completed: list[int] = field(default_factory=list)
    asking: list[int] = field(default_factory=list)  # queued for their gateways, or for their source
    parked: list[int] = field(default_factory=list)
    outage: list[int] = field(default_factory=list)  # waiting for the shop's reports
    failed: list[int] = field(default_factory=list)
    numbers: dict[int, str] = field(default_factory=dict, compare=False)  # of all these orders, for the log

    @property
    def won(self) -> list[int]:
        """The orders that this call ended, or queued for their source or gateways, before any other backend did."""
        return self.closed + self.completed + self.asking

    def add(self, other: "Outcome") -> "Outcome":
        for name in RESULTS:
            getattr(self, name).extend(getattr(other, name))
        self.numbers |= other.numbers
        return self

    @classmethod
    def total(cls, parts: Iterable["Outcome"]) -> "Outcome":
        return reduce(cls.add, parts, cls())


class Due(NamedTuple):
    """The columns of an order that a timeout needs."""

    id: int
    order_no: str
    state: str
    amount_minor: int
    paid_minor: int
    refunded_minor: int
    has_attempts: bool
    source: str | None
    braked_by: int | None
    wait: str | None
    forfeit_minor: int


_SELECT = select(*(orders.c[name] for name in Due._fields)).where(among_param(orders.c.id, "ids"))
_READ = Prepared(_SELECT)
_IS_DUE = has_come(orders.c.due_at)
# An order that somebody else has locked is skipped. Its timer is still set, so it will be tried again.
_LOCK_DUE = Prepared(_SELECT.where(_IS_DUE).with_for_update(skip_locked=True))
# Every write checks the deadline itself, whatever led to it.
_HAS_RUN_OUT = has_come(DEADLINE + orders.c.grace_ms)
# A plain order has no money, no attempt or source to query, no pause or brake, and is not waiting for anything.
_IS_PLAIN = and_(
    (orders.c.paid_minor == 0) & (orders.c.amount_minor > 0),
    ~orders.c.has_attempts,
    NOTHING_IS_PAUSED,
    *(orders.c[name].is_(None) for name in ("source", "braked_by", "wait")),
)
_CLOSE_PLAIN = PreparedChange(
    transition.as_closed(CloseReason.UNPAID), _IS_DUE, _HAS_RUN_OUT, _IS_PLAIN, which=among_unlocked(orders.c.id, "ids")
)
# Run this after the orders are locked. As part of the locking statement, it could miss a case that was just opened.
_WITH_OPEN_CASE = Prepared(select(cases.c.order_no).where(among_param(cases.c.order_no, "numbers"), IS_OPEN))


def time_out(store: Store, order_ids: Sequence[int], actor: Actor) -> Outcome:
    """Time out those of these orders that are due now. An error in one order does not hold up the others."""

    def act(part: Sequence[int]) -> Outcome:
        with store.write(actor) as tx:
            return time_out_in(tx, part)

    def give_up(order_id: int, error: Exception) -> Outcome:
        logger.error("Closing an order failed", extra={"order_ids": [order_id]}, exc_info=error)
        return _retry_later(store, [order_id], actor)

    return Outcome.total(split_on_error(order_ids, act, give_up))


def time_out_in(tx: Tx, order_ids: Collection[int]) -> Outcome:
    """Time out those of these orders that are due now, in the caller's transaction."""
    if reports_may_be_missing(tx):
        return _advance(tx, _lock_due(tx, order_ids), read_source=True, ask_gateways=True, in_outage=True)
    plain = _close_plain(tx, order_ids)
    others = [order_id for order_id in order_ids if order_id not in plain.numbers]
    return plain.add(_advance(tx, _lock_due(tx, others), read_source=True, ask_gateways=True)) if others else plain


def continue_after(tx: Tx, order_ids: Collection[int], waited_for: Collection[Wait]) -> Outcome:
    """Continue timing out locked orders once their source has been read again, or none of their attempts is open.

    An order is skipped unless its `wait` is still in `waited_for`. Full payment, a hold or an extension changes it.
    """
    due = [order for order in map(Due._make, _READ.run(tx.conn, ids=order_ids)) if order.wait in waited_for]
    return _advance(tx, due, read_source=False, ask_gateways=Wait.REREAD in waited_for)


def _close_plain(tx: Tx, order_ids: Collection[int]) -> Outcome:
    """Close the plain unpaid orders without reading them first. This is a fast path for what `_advance` would do."""
    why = audit.AuditEntry("order.closed", reason=CloseReason.UNPAID)
    closed = change(tx, order_ids, State.PENDING, _CLOSE_PLAIN, why, event=EventType.CLOSED, arm=False)
    if with_a_case := closed and set(_WITH_OPEN_CASE.column(tx.conn, numbers=closed.values())):
        evaluate_orders(tx, [order_id for order_id, order_no in closed.items() if order_no in with_a_case])
    return Outcome(closed=list(closed), numbers=closed)


def _lock_due(tx: Tx, order_ids: Collection[int]) -> list[Due]:
    return list(map(Due._make, _LOCK_DUE.run(tx.conn, ids=order_ids, now=tx.now_ms)))


def _advance(tx: Tx, due: list[Due], *, read_source: bool, ask_gateways: bool, in_outage: bool = False) -> Outcome:
    """Take each due order a step further: park it, queue it for its source or gateways, or close or complete it."""
    if not due:
        return Outcome()
    numbers = {order.id: order.order_no for order in due}
    parked = park_blocked(tx, numbers, [order.id for order in due if order.braked_by])
    # Money normally moves an order at once. This catches any that was recorded while a fix was withheld.
    covered = [o.id for o in due if o.paid_minor >= o.amount_minor and o.state == State.PENDING and o.id not in parked]
    if evaluate_orders(tx, covered):
        due = list(map(Due._make, _READ.run(tx.conn, ids=numbers)))
        due = [order for order in due if order.id not in covered or order.state == State.PENDING]
    due = [order for order in due if order.id not in parked]
    fired = {"fired_by": tx.actor.name, "fired_at": tx.now_ms} if read_source else {}
    reread = {order.id for order in due if order.source and read_source}
    annotate(tx, reread, {"due_at": None, "wait": Wait.REREAD.value, **fired})
    payable = [o.id for o in due if o.has_attempts and o.state == State.PENDING and o.id not in reread]
    asking = queue_attempts(tx, payable) if ask_gateways else set()
    annotate(tx, asking, {"due_at": None, "wait": Wait.ASKING.value, **fired})
    waiting = reread | asking
    if in_outage:  # the rest have no source or gateway to query: only the API can report their payment or shipment
        unasked = [order.id for order in due if order.id not in waiting]
        wait_for_reports(tx, unasked)
        return Outcome(asking=list(waiting), parked=list(parked), outage=unasked, numbers=numbers)
    outcome = _close_or_complete(
        tx, [order for order in due if order.id not in waiting], credit_fired_by=not read_source
    )
    return outcome.add(Outcome(asking=list(waiting), parked=list(parked), numbers=numbers))


def _close_or_complete(tx: Tx, due: Sequence[Due], *, credit_fired_by: bool) -> Outcome:
    """Close these orders, or complete the shipped ones.

    With `credit_fired_by`, `closed_by` names whoever began the timeout, rather than this transaction's actor.
    """
    groups = defaultdict(list)
    for order in due:
        groups[order.state, order.refunded_minor >= order.paid_minor >= order.amount_minor].append(order.id)
    outcome = Outcome()
    for (state, given_back), ids in groups.items():
        reason = _reason(state, given_back=given_back)
        ending = _ending(reason, credit_fired_by=credit_fired_by)
        if reason is None:
            why = audit.AuditEntry("order.completed", reason="receipt_timeout")
            outcome.completed += change(tx, ids, state, ending, why, event=EventType.COMPLETED, arm=False)
        else:
            why = audit.AuditEntry("order.closed", reason=reason)
            outcome.closed += change(tx, ids, state, ending, why, event=EventType.CLOSED, arm=False)
    if with_a_deposit := {order.id for order in due if order.forfeit_minor}.intersection(outcome.closed):
        note_kept_deposits(tx, with_a_deposit)
    plain = (State.PENDING.value, 0, None)  # no money and no history, so no case to open
    with_a_case = set(_WITH_OPEN_CASE.column(tx.conn, numbers=[order.order_no for order in due]))
    evaluate_orders(tx, [o.id for o in due if (o.state, o.paid_minor, o.wait) != plain or o.order_no in with_a_case])
    return outcome


def _reason(state: str, *, given_back: bool) -> CloseReason | None:
    """Return the close reason for an order that times out in this state, or None if it is completed instead."""
    if state == State.PENDING:
        # Still pending with the whole amount paid: the payment was refunded before it was reported.
        return CloseReason.REFUNDED if given_back else CloseReason.UNPAID
    return CloseReason.UNSHIPPED if state == State.PAID else None


@cache
def _ending(reason: CloseReason | None, *, credit_fired_by: bool) -> PreparedChange:
    by = orders.c.fired_by if credit_fired_by else ACTOR
    values = transition.as_closed(reason, by) if reason else transition.as_completed()
    return PreparedChange(values, _HAS_RUN_OUT)


def _retry_later(store: Store, order_ids: Sequence[int], actor: Actor) -> Outcome:
    """Set the timers of orders whose close raised an error, so that they are tried again."""
    with store.write(actor) as tx:
        due = {order.id: order.order_no for order in _lock_due(tx, order_ids)}
        annotate(tx, due, {"due_at": tx.now_ms + RETRY_AFTER_ERROR_MS, "wait": Wait.ERROR.value})
    return Outcome(failed=list(due), numbers=due)


def gateway_unanswered(tx: Tx, order: Order) -> bool:
    """Return whether this order has an open attempt, and so may have been paid at a gateway without our knowing."""
    if order.state != State.PENDING or not order.has_attempts or order.watched:
        return False
    still_open = (attempts.c.order_id == order.id) & (attempts.c.status == AttemptStatus.OPEN.value)
    accounts = tx.conn.scalars(select(attempts.c.account).where(still_open)).all()
    # An account that has gone from the settings may well have had a gateway.
    return any(tx.settings.has_gateway(name) or name not in all_accounts(tx) for name in accounts)


def force(tx: Tx, order: Order, note: str, *, skip_gateway: bool) -> bool:
    """Force a locked order closed. Return False if the close is queued until its gateways have been queried.

    Grace, holds and pauses do not delay that inquiry. `skip_gateway` skips it; the caller checks that the person may.
    """
    if gateway_unanswered(tx, order):
        if not skip_gateway:
            request_forced_close(tx, order, note)
            return False
        audit.record(tx, "gateway.skipped", order_no=order.order_no)
    actions.force_close(tx, order, note)
    return True

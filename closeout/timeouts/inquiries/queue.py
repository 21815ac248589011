"""The inquiry queue: claiming payment attempts under a short lease, which the worker renews while it runs."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, exists, func, select, true

from closeout.gateways.protocol import OrderTerms
from closeout.orders.attempts import IS_QUEUED, TAKES_PAYMENT, Sharer, orders_by_reference
from closeout.orders.instalments import payable_amounts
from closeout.orders.pauses import pauses_in_force
from closeout.store import Tx
from closeout.store.leases import Lease, new_holder
from closeout.store.prepared import Prepared
from closeout.store.sql import among, among_ids, any_row
from closeout.store.tables.orders import State, Wait, attempts, orders
from closeout.timeouts.backlog import in_pause_scopes

LEASE = Lease(attempts.c.next_at, timedelta(seconds=10), attempts.c.lease)
CLOSING = (Wait.ASKING, Wait.GATEWAY, Wait.FORCING)
ANY_QUEUED_ATTEMPT = any_row(attempts.c.account, attempts.c.next_at.is_not(None))

_MOST_BROUGHT_FORWARD = 100_000
_IS_CLOSING = among(orders.c.wait, [wait.value for wait in CLOSING])
_sibling = attempts.alias("sibling")
_SUPERSEDED = (attempts.c.reference == orders.c.order_no) & exists().where(
    _sibling.c.order_id == attempts.c.order_id, _sibling.c.account == attempts.c.account, _sibling.c.id != attempts.c.id
)
_HAS_TIME = TAKES_PAYMENT & (orders.c.wait.is_(None) | ~_IS_CLOSING)
_own, _theirs = attempts.alias("own"), attempts.alias("theirs")
_TERMS = (
    orders.c.amount_minor,
    orders.c.currency,
    orders.c.created_at,
    orders.c.imported | orders.c.source.is_not(None),
    orders.c.instalments,
)
_WITH_ORDERS = attempts.join(orders, orders.c.id == attempts.c.order_id)


class ClaimedAttempt(NamedTuple):
    """A row of `attempts` as it was claimed, with some facts about its order."""

    id: int
    order_id: int
    account: str
    reference: str
    trade: str
    payable_until: datetime | None  # the latest that was given for any order with this reference
    created_at: datetime
    status: str
    lease: str
    tries: int
    waiting_since: datetime | None
    failed_since: datetime | None
    failures: int
    cause: str | None
    cause_params: dict[str, Any] | None
    order_no: str
    order_state: str
    superseded: bool  # it is just the order's number, and the shop has named another attempt at this account
    blocked: bool  # a pause or a held reconciliation run forbids closing its order
    forced: bool  # a forced close is waiting for this answer
    trade_is_shared: bool
    kept_open: bool  # an order that shares its trade still has time to pay
    is_early: bool  # its own order still has time to pay, so the query only looks for money
    asked_at: datetime
    terms: OrderTerms  # of all its sharers together
    sharers: tuple[Sharer, ...]  # every order that has its reference, its own among them


class Scope(NamedTuple):
    """The orders and due time that a single pass is limited to. A long-running worker has no limits."""

    order_ids: Collection[int] | None = None
    due_by: datetime | None = None
    asks_early: bool = True  # whether it makes early queries too


def _any_sharer(condition: ColumnElement[bool]) -> ColumnElement[bool]:
    """Return the condition that an attempt's order shares a trade at this account with one that meets `condition`.

    Any of the order's trades there counts, since a Checkout Session and its intent are two references for one trade.
    """
    same_trade = (_theirs.c.trade == _own.c.trade) & (_theirs.c.account == _own.c.account)
    sharers = _own.join(_theirs, same_trade & (_theirs.c.order_id != _own.c.order_id))
    query = select(_theirs.c.id).select_from(sharers.join(orders, orders.c.id == _theirs.c.order_id))
    query = query.where(_own.c.order_id == attempts.c.order_id, _own.c.account == attempts.c.account, condition)
    return query.correlate(attempts).exists()


KEPT_OPEN, _IS_SHARED = _any_sharer(_HAS_TIME), _any_sharer(true())


def queued_accounts(tx: Tx) -> Iterator[str]:
    """Yield the accounts that have queued attempts. Each costs one index lookup, however long its queue is."""
    first = select(func.min(attempts.c.account)).where(attempts.c.next_at.is_not(None))
    name = tx.conn.scalar(first)
    while name is not None:
        yield name
        name = tx.conn.scalar(first.where(attempts.c.account > name))


def anything_ready(tx: Tx, account: str, scope: Scope) -> bool:
    """Return whether the account has an attempt to claim. This is cheap, and takes no write lock."""
    ready = select(attempts.c.id).where(attempts.c.next_at <= tx.now, *_within(tx, account, scope))
    return tx.conn.scalar(ready.order_by(attempts.c.next_at).limit(1)) is not None


def anything_leased(tx: Tx, order_ids: Collection[int]) -> bool:
    leased = select(attempts.c.id).where(among(attempts.c.order_id, order_ids), attempts.c.lease.is_not(None))
    return tx.conn.scalar(leased.limit(1)) is not None


def claim(tx: Tx, account: str, limit: int, scope: Scope) -> list[ClaimedAttempt]:
    if not (ids := LEASE.claim(tx, *_within(tx, account, scope), limit=limit)):
        return []
    if others := set(_queued_with(tx, ids)):
        LEASE.extend(tx, among(attempts.c.id, others), lease=new_holder())
    claimed = among(attempts.c.id, [*ids, *others])
    own = (attempts.c[name] for name in ClaimedAttempt._fields if name in attempts.c)
    forced = orders.c.wait.is_not_distinct_from(Wait.FORCING.value)
    blocked = _blocked(_paused_scopes(tx))
    of_order = (orders.c.order_no, orders.c.state, _SUPERSEDED, blocked, forced, _IS_SHARED, KEPT_OPEN, _HAS_TIME)
    query = select(*own, *of_order, *_TERMS).select_from(_WITH_ORDERS).where(claimed)
    rows = tx.conn.execute(query.order_by(attempts.c.id))
    questions = [
        ClaimedAttempt._make((*row[: -len(_TERMS)], tx.now, _terms_of(*row[-len(_TERMS) :]), ())) for row in rows
    ]
    sharers = orders_by_reference(tx, account, {question.reference for question in questions})
    return [_with_sharers(question, sharers[question.reference]) for question in questions]


def _terms_of(amount_minor: int, currency: str, created_at: datetime, may_be_older: bool, stored: Any) -> OrderTerms:
    instalments_minor = frozenset(payable_amounts(stored, amount_minor) if stored else ())
    return OrderTerms(amount_minor, currency, created_at, may_be_older, instalments_minor)


def _queued_with(tx: Tx, ids: Collection[int]) -> list[int]:
    """Lock the other queued attempts of these attempts' trades, due or not, so that one call answers for them all."""
    same_trade = (_own.c.trade == attempts.c.trade) & (_own.c.account == attempts.c.account)
    query = select(attempts.c.id).join_from(_own, attempts, same_trade & (_own.c.id != attempts.c.id))
    free = IS_QUEUED & (attempts.c.lease.is_(None) | LEASE.is_free(tx))
    return list(
        tx.conn.scalars(query.where(among(_own.c.id, ids), free).with_for_update(of=attempts, skip_locked=True))
    )


def _with_sharers(question: ClaimedAttempt, sharers: list[Sharer]) -> ClaimedAttempt:
    terms = replace(
        question.terms,
        amount_minor=sum(one.amount_minor for one in sharers),
        created_at=min(one.created_at for one in sharers),
    )
    payable_until = max(filter(None, (one.payable_until for one in sharers)), default=None)
    return question._replace(terms=terms, payable_until=payable_until, sharers=tuple(sharers))


def renew(tx: Tx, questions: Collection[ClaimedAttempt]) -> None:
    LEASE.extend(tx, _ours_and_unlocked(questions))


def give_back(tx: Tx, questions: Collection[ClaimedAttempt]) -> None:
    LEASE.release(tx, _ours_and_unlocked(questions), next_at=tx.now)


def bring_forward(tx: Tx, account: str, which: ColumnElement[bool]) -> None:
    """End the back-off of these attempts of an account. They go first in its queue, even in a pass that has begun."""
    resting = select(attempts.c.id).where(attempts.c.account == account, attempts.c.next_at.is_not(None))
    resting = resting.where(which, attempts.c.lease.is_(None)).limit(_MOST_BROUGHT_FORWARD)
    ids = tx.conn.scalars(resting.with_for_update(skip_locked=True)).all()
    tx.conn.execute(attempts.update().where(among(attempts.c.id, ids)).values(next_at=attempts.c.created_at))


def still_ours(tx: Tx, questions: Collection[ClaimedAttempt]) -> set[int]:
    """Lock these attempts, and return the ids of those whose lease is still ours. Lock their orders first."""
    query = select(attempts.c.id, attempts.c.lease).where(among(attempts.c.id, [one.id for one in questions]))
    leases = {row.id: row.lease for row in tx.conn.execute(query.order_by(attempts.c.id).with_for_update())}
    return {one.id for one in questions if leases.get(one.id) == one.lease}


def to_be_shut(tx: Tx, attempt_ids: Collection[int]) -> set[tuple[int, str]]:
    """Return the id and the lease of each of these attempts that should still be shut, which cannot be undone.

    An order may have been held, extended, reopened or paused during the query.
    """
    rows = _shut_check(_paused_scopes(tx)).run(tx.conn, ids=attempt_ids)
    return {(attempt_id, lease) for attempt_id, lease, is_forbidden in rows if not is_forbidden}


@lru_cache(maxsize=8)
def _shut_check(paused_scopes: tuple[str, ...]) -> Prepared:
    blocked = _blocked(paused_scopes)
    forbidden = orders.c.watched | _HAS_TIME | blocked | _any_sharer(_HAS_TIME | blocked)
    query = select(attempts.c.id, attempts.c.lease, forbidden.label("forbidden")).select_from(_WITH_ORDERS)
    return Prepared(query.where(among_ids(attempts.c.id, "ids")))


def _paused_scopes(tx: Tx) -> tuple[str, ...]:
    return tuple(pause.scope for pause in pauses_in_force(tx))


def _blocked(paused_scopes: Collection[str]) -> ColumnElement[bool]:
    timing_out = (orders.c.state == State.PENDING.value) & orders.c.wait.is_distinct_from(Wait.FORCING.value)
    return timing_out & (orders.c.braked_by.is_not(None) | in_pause_scopes(*paused_scopes))


def _within(tx: Tx, account: str, scope: Scope) -> Iterator[ColumnElement[bool]]:
    yield attempts.c.account == account
    same_trade = (_theirs.c.trade == attempts.c.trade) & (_theirs.c.account == attempts.c.account)
    theirs = replace(LEASE, time=_theirs.c.next_at)
    yield ~exists().where(same_trade, _theirs.c.lease.is_not(None), ~theirs.is_free(tx))  # a worker has the trade
    if scope.due_by:
        yield (attempts.c.next_at <= scope.due_by) | attempts.c.lease.is_not(None)
    if scope.order_ids is not None:
        yield among(attempts.c.order_id, scope.order_ids)


def _ours_and_unlocked(questions: Collection[ClaimedAttempt]) -> ColumnElement[bool]:
    """Match the attempts that we still lease. Skip locked rows: waiting without their orders' locks could deadlock."""
    ours = among(attempts.c.id, [one.id for one in questions]) & among(attempts.c.lease, {q.lease for q in questions})
    return attempts.c.id.in_(select(attempts.c.id).where(ours).with_for_update(skip_locked=True))

"""An order's payment attempts: storing them, and queueing them for an inquiry at their gateways."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Select, exists, func, select, type_coerce

from closeout.errors import Conflict
from closeout.gateways import trade_of
from closeout.gateways.stripe.account import StripeAccount
from closeout.movements import Kind, Movement
from closeout.orders.model import Order
from closeout.orders.transition import annotate
from closeout.services.accounts import all_accounts
from closeout.settings import DEFAULT_ACCOUNT, Settings
from closeout.settings.accounts import Account
from closeout.store import Tx
from closeout.store.bulk import insert_rows
from closeout.store.prepared import Prepared
from closeout.store.sql import among, among_param
from closeout.store.tables.orders import AttemptStatus, State, Wait, attempts, orders
from closeout.store.writes import update_and_read

MAX_ATTEMPTS = 50
MAX_SHARERS = 100
AUTHORISED = "authorised"  # the `cause` of an attempt whose money is reserved, and has yet to be captured
_NO_FAILURES = dict.fromkeys(("waiting_since", "failed_since", "step", "cause", "cause_params")) | {"failures": 0}
# Conditions on `orders`. An order that was shipped unpaid still takes payments, as a pending one does.
AWAITS_COLLECTION = orders.c.collect_by.is_not(None) & (orders.c.state != State.CLOSED.value)
TAKES_PAYMENT = (orders.c.state == State.PENDING.value) | AWAITS_COLLECTION
# For attempts that are found by a key. Given IS NOT NULL, the planner would walk the queue's index, which
# its statistics show as empty just when a burst has filled it.
IS_QUEUED = func.coalesce(type_coerce(attempts.c.next_at, BigInteger), -1) >= 0
_other = attempts.alias("other")
_SHARED_REFERENCES = Prepared(
    select(attempts.c.reference)
    .join(_other, (_other.c.reference == attempts.c.reference) & (_other.c.account == attempts.c.account))
    .where(among_param(attempts.c.order_id, "ids"), _other.c.id != attempts.c.id)
)


class NewAttempt(NamedTuple):
    account: str
    reference: str
    payable_until: datetime | None = None


class Sharer(NamedTuple):
    """One of the orders that an attempt's reference pays. Most references have only one."""

    payable_until: datetime | None
    order_no: str
    state: str
    amount_minor: int
    created_at: datetime
    deadline: datetime | None


def by_order_number(
    settings: Settings, order_no: str, accounts: Iterable[str], named: Collection[NewAttempt]
) -> list[NewAttempt]:
    """Return an attempt with the order's number as its reference, for each gateway where the order names none."""
    unnamed = (account for account in accounts if all(one.account != account for one in named))
    return [NewAttempt(account, order_no) for account in unnamed if settings.has_gateway(account)]


def store_attempts(tx: Tx, by_order: Mapping[int, Sequence[NewAttempt]]) -> dict[int, list[NewAttempt]]:
    """Store the attempts that their orders do not have yet, and return them by order.

    The caller must have locked their references with `tx.lock_names`. Orders that are given the same account and
    reference are paid together.
    """
    references = [new.reference for listed in by_order.values() for new in listed]
    if not references:
        return {}
    same = select(attempts.c.account, attempts.c.reference, attempts.c.order_id)
    owners = defaultdict(set)
    for account, reference, order_id in tx.conn.execute(same.where(among(attempts.c.reference, references))):
        owners[account, reference].add(order_id)
    added = []
    for order_id, listed in by_order.items():
        for new in listed:
            if order_id not in owners[new.account, new.reference]:
                owners[new.account, new.reference].add(order_id)
                added.append((order_id, new))
    for account, reference in dict.fromkeys((new.account, new.reference) for _, new in added):
        if len(owners[account, reference]) > 1:
            _check_sharers(tx, reference, owners[account, reference])
    rows = [
        {
            "order_id": order_id,
            "trade": trade_of(tx.settings, new.account, new.reference),
            "created_at": tx.now_ms,
            **_early_queries_from_now(tx, new.account),
            **new._asdict(),
        }
        for order_id, new in added
    ]
    insert_rows(tx.conn, attempts, rows)
    return {order_id: [new for _, new in listed] for order_id, listed in groupby(added, key=itemgetter(0))}


def next_early_query(account: Account, since: datetime, now: datetime) -> datetime | None:
    """Return when an attempt is next to be queried before its deadline. Times that have passed are not made up for."""
    return min((since + age for age in account.ask_early if since + age > now), default=None)


def restart_early_queries(tx: Tx, order_ids: Collection[int]) -> None:
    """Begin the early queries of these orders' attempts again, because a payment has become likely."""
    theirs = among(attempts.c.order_id, order_ids)
    for account in tx.conn.scalars(select(attempts.c.account).where(theirs).distinct()).all():
        restart = attempts.update().where(theirs, attempts.c.account == account)
        tx.conn.execute(restart.values(_early_queries_from_now(tx, account)))


def _early_queries_from_now(tx: Tx, account: str) -> dict[str, object]:
    first = (
        next_early_query(tx.settings.accounts[account], tx.now, tx.now) if tx.settings.has_gateway(account) else None
    )
    return {"early_at": first, "early_since": tx.now_ms}


def _check_sharers(tx: Tx, reference: str, order_ids: Collection[int]) -> None:
    if len(order_ids) > MAX_SHARERS:
        raise Conflict(
            "too_many_orders",
            "At most %(limit)s orders can share the reference %(reference)r.",
            field="reference",
            limit=MAX_SHARERS,
            reference=reference,
        )
    if len(set(tx.conn.scalars(select(orders.c.currency).where(among(orders.c.id, order_ids))))) > 1:
        raise Conflict(
            "currencies_differ",
            "The reference %(reference)r belongs to an order in another currency, and one payment cannot pay both.",
            field="reference",
            reference=reference,
        )


def orders_by_reference(tx: Tx, account: str, references: Collection[str]) -> dict[str, list[Sharer]]:
    """Return the orders that have each of these references at an account, oldest first."""
    query = select(attempts.c.reference, attempts.c.payable_until, *(orders.c[name] for name in Sharer._fields[1:]))
    query = query.join_from(attempts, orders, orders.c.id == attempts.c.order_id)
    query = query.where(attempts.c.account == account, among(attempts.c.reference, references))
    found = defaultdict(list)
    for reference, *sharer in tx.conn.execute(query.order_by(orders.c.id + 0)):
        found[reference].append(Sharer(*sharer))
    return dict(found)


def shared_references(tx: Tx, order_ids: Collection[int]) -> set[str]:
    """Return the references that these orders share with other orders."""
    return set(_SHARED_REFERENCES.column(tx.conn, ids=order_ids)) if order_ids else set()


def authorised_among(tx: Tx, order_ids: Collection[int]) -> set[int]:
    """Return those of these orders whose payment was authorised when their gateway was last queried."""
    query = select(attempts.c.order_id).where(among(attempts.c.order_id, order_ids), attempts.c.cause == AUTHORISED)
    return set(tx.conn.scalars(query)) if order_ids else set()


def note_paid(tx: Tx, account: str, reference: str) -> None:
    """Mark the attempt that paid its orders as paid, so that only their other attempts are queried and shut."""
    taken = among(orders.c.state, [State.PAID.value, State.SHIPPED.value, State.COMPLETED.value])
    order_is_paid = exists().where(orders.c.id == attempts.c.order_id, taken)
    same = (attempts.c.account == account) & (attempts.c.reference == reference)
    paid = attempts.update().where(same, attempts.c.lease.is_(None), attempts.c.tries == 0, order_is_paid)
    tx.conn.execute(paid.values(status=AttemptStatus.PAID.value, next_at=None))


def queue_attempts(tx: Tx, order_ids: Collection[int]) -> set[int]:
    """Queue every attempt of these orders for a fresh inquiry, and return the orders that had one to queue.

    Finished attempts are queued too: once an order is reopened or extended, a shop may take a new payment under the
    same reference.
    """
    if not order_ids:
        return set()
    update = attempts.update().where(among(attempts.c.order_id, order_ids), _has_a_gateway(tx))
    update = update.values(status=AttemptStatus.OPEN.value, next_at=tx.now_ms, lease=None, tries=0, **_NO_FAILURES)
    return {row.order_id for row in update_and_read(tx.conn, update, attempts.c.order_id)}


def shut_other_attempts(tx: Tx, order_ids: Collection[int] | Select[int], *, paid_at_account: str = "") -> None:
    """Queue the attempts of orders that have just been paid, so that any which can still be paid is shut.

    A report seldom says which attempt paid, so each is queried first. With `paid_at_account`, an order's only attempt
    at that account is known to be the one, and is spared the query. One statement, however many orders there are.
    """
    theirs = (
        attempts.c.order_id.in_(order_ids) if isinstance(order_ids, Select) else among(attempts.c.order_id, order_ids)
    )
    # A leased attempt is left to its inquiry worker, which sees that the order is paid when it records the answer.
    unpaid_and_free = (attempts.c.status != AttemptStatus.PAID.value) & attempts.c.lease.is_(None)
    update = attempts.update().where(theirs, unpaid_and_free, _has_a_gateway(tx))
    if paid_at_account:
        other = attempts.alias()
        same_place = (other.c.order_id == attempts.c.order_id) & (other.c.account == attempts.c.account)
        has_sibling = exists().where(same_place, other.c.id != attempts.c.id)
        update = update.where((attempts.c.account != paid_at_account) | has_sibling)
    tx.conn.execute(update.values(status=AttemptStatus.OPEN.value, next_at=tx.now_ms, tries=0, **_NO_FAILURES))


def unqueue_attempts(tx: Tx, order_ids: Collection[int]) -> None:
    """Call off the inquiries of orders that are not to be closed after all.

    If a query is already under way, any money that it finds is still recorded. The attempts of a paid order, and of one
    whose close has been forced, still have to be shut and so stay queued.
    """
    if order_ids:
        may_be_paid = TAKES_PAYMENT & orders.c.wait.is_distinct_from(Wait.FORCING.value)
        left_alone = exists().where(orders.c.id == attempts.c.order_id, may_be_paid | orders.c.watched)
        queued = attempts.update().where(among(attempts.c.order_id, order_ids), IS_QUEUED)
        tx.conn.execute(queued.where(left_alone).values(next_at=None, lease=None, **_NO_FAILURES))


def _has_a_gateway(tx: Tx) -> ColumnElement[bool]:
    """Return a condition that leaves out the attempts of accounts which are configured without a gateway.

    An account that has been removed from the settings may have had one, so its attempts are still queued.
    """
    without_gateway = [name for name in all_accounts(tx) if not tx.settings.has_gateway(name)]
    return ~among(attempts.c.account, without_gateway)


def names_a_session(movement: Movement) -> bool:
    """Return whether a movement is a payment that has the id of a Stripe Checkout Session."""
    return movement.ids[0].startswith("cs_") and movement.kind == Kind.PAYMENT


def queue_reported_sessions(tx: Tx, reported: Iterable[tuple[Movement, Order | None]]) -> None:
    """Queue an inquiry for each payment that the shop reports under the id of a Stripe Checkout Session.

    The session becomes an attempt of its order, which must be locked. Stripe's balance report never names a session,
    and the inquiry gives the payment the ids that the report does name.
    """
    for movement, order in reported:
        reference = movement.ids[0]
        if not names_a_session(movement) or order is None or order.watched:
            continue
        if (account := _stripe_account(tx.settings, movement.account or order.account)) is None:
            continue
        same = (attempts.c.account == account) & (attempts.c.reference == reference) & (attempts.c.order_id == order.id)
        if tx.conn.scalar(select(attempts.c.id).where(same)) is None:
            store_attempts(tx, {order.id: [NewAttempt(account, reference)]})
            annotate(tx, [order.id], {"has_attempts": True})
        idle = (attempts.c.status == AttemptStatus.OPEN.value) & attempts.c.next_at.is_(None)
        tx.conn.execute(attempts.update().where(same, idle).values(next_at=tx.now))


def _stripe_account(settings: Settings, named: str | None) -> str | None:
    """Return the account that was named if it is Stripe's; with none named, the only Stripe account."""
    accounts = [name for name, account in settings.accounts.items() if isinstance(account, StripeAccount)]
    if named in accounts:
        return named
    return accounts[0] if named in (None, DEFAULT_ACCOUNT) and len(accounts) == 1 else None

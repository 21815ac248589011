"""The progress of a burst at a gateway: which orders wait for their turn, and about when the last will be done."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import case, exists, func, select

from closeout.orders.attempts import IS_QUEUED
from closeout.orders.pauses import EVERYTHING, account_scope, pauses_in_force
from closeout.store import Tx
from closeout.store.sql import among
from closeout.store.tables.audit import audit
from closeout.store.tables.orders import attempts, orders
from closeout.timeouts.inquiries.inquiry import CALLS_PER_CLOSE
from closeout.timeouts.inquiries.queue import CLOSING, LEASE

_SHORTEST_SHOWN = timedelta(seconds=5)
# The pace is measured once orders have waited this long. Until then, the rate limit stands in for it.
_MEASURED_AFTER = timedelta(seconds=5)
_MEASURED_OVER = timedelta(minutes=1)
_MOST_ANSWERS_READ = 3000

_IS_CLOSING = orders.c.wait.in_([wait.value for wait in CLOSING])
_IS_UNASKED = IS_QUEUED & (attempts.c.tries == 0)
# An order whose query has failed, or whose payment is in progress, has had its turn.
AWAITS_ITS_TURN = _IS_CLOSING & exists().where(attempts.c.order_id == orders.c.id, _IS_UNASKED)


@dataclass(frozen=True, slots=True)
class AccountProgress:
    account: str
    requests_per_second: float
    remaining: timedelta | None  # None if the gateway has not answered lately


@dataclass(frozen=True, slots=True)
class Burst:
    orders: int  # that await their turn, at any account
    accounts: list[AccountProgress]


def current_burst(tx: Tx) -> Burst | None:
    """Return the orders that wait for their gateways, or None if every account's queue will be done in a moment."""
    if not (accounts := list(_progress(tx))):
        return None
    return Burst(
        tx.conn.execute(select(func.count()).select_from(orders).where(AWAITS_ITS_TURN)).scalar_one(), accounts
    )


def progress_for_order(tx: Tx, order_id: int) -> list[AccountProgress]:
    """Return the progress of the long queues in which this order awaits its turn."""
    query = select(attempts.c.account).join_from(attempts, orders, orders.c.id == attempts.c.order_id)
    names = set(tx.conn.scalars(query.where(orders.c.id == order_id, _IS_CLOSING, _IS_UNASKED)))
    return [one for one in _progress(tx) if one.account in names] if names else []


def _progress(tx: Tx) -> Iterator[AccountProgress]:
    # Attempts of orders that are not closing, such as those of paid ones, take their turns in the same queue.
    query = select(attempts.c.account, func.count(), func.min(case((_IS_CLOSING, orders.c.fired_at))))
    query = query.join_from(attempts, orders, orders.c.id == attempts.c.order_id).where(
        among(attempts.c.account, _unpaused_accounts(tx)),
        attempts.c.next_at <= tx.now + LEASE.duration,
        attempts.c.tries == 0,
    )
    for name, queued, since in sorted(tx.conn.execute(query.group_by(attempts.c.account))):
        if since is None:
            continue
        limit = tx.settings.accounts[name].requests_per_second
        at_the_limit = timedelta(seconds=queued * CALLS_PER_CLOSE / limit)
        remaining: timedelta | None = at_the_limit
        if tx.now - since >= _MEASURED_AFTER:
            answers, took = _answers_since(tx, max(since, tx.now - _MEASURED_OVER))
            remaining = took * queued / answers[name] if answers[name] else None
        if (remaining or at_the_limit) >= _SHORTEST_SHOWN:
            yield AccountProgress(name, limit, remaining)


def _unpaused_accounts(tx: Tx) -> list[str]:
    paused = {pause.scope for pause in pauses_in_force(tx)}
    with_a_gateway = filter(tx.settings.has_gateway, tx.settings.accounts)
    return [name for name in with_a_gateway if paused.isdisjoint((EVERYTHING, account_scope(name)))]


def _answers_since(tx: Tx, since: datetime) -> tuple[Counter[str], timedelta]:
    """Count each account's latest answers, and return the time that they took.

    Unlike the rate limit, this reflects how many processes share the queue and how quickly the gateway answers.
    """
    query = select(audit.c.at, audit.c.detail).where(audit.c.at >= since, audit.c.action == "gateway.answered")
    rows = tx.conn.execute(query.order_by(audit.c.at.desc()).limit(_MOST_ANSWERS_READ)).all()
    began_at = rows[-1].at if len(rows) == _MOST_ANSWERS_READ else since
    return Counter(row.detail["account"] for row in rows), tx.now - began_at

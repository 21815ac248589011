"""Early queries: asking about a live attempt before its deadline, to find a payment whose notification was lost.

They wait outside the inquiry queue, in `attempts.early_at`, and a few at a time join it while it is empty. So a close
waits for no more than those few. An early query never shuts an attempt.
"""

from datetime import datetime

from sqlalchemy import ColumnElement, bindparam, func, select

from closeout.clock import MILLISECOND
from closeout.orders.attempts import TAKES_PAYMENT, next_early_query
from closeout.orders.pauses import EVERYTHING, account_scope, pauses_in_force
from closeout.settings.accounts import Account
from closeout.store import Tx
from closeout.store.sql import any_row
from closeout.store.tables.orders import AttemptStatus, attempts, orders
from closeout.timers.lag import Histogram, add_lags, bucket_at, early_query_series

ANY_EARLY_QUERY = any_row(attempts.c.account, attempts.c.early_at.is_not(None))

_PAGE = 200
_MOST_PAGES = 50
_LONGEST_DELAY_SECONDS = 0.2  # of the account's rate limit, that early queries may take up ahead of a close
_IS_LIVE = TAKES_PAYMENT & ~orders.c.watched & (attempts.c.status == AttemptStatus.OPEN.value)
_RESCHEDULE = attempts.update().where(attempts.c.id == bindparam("attempt_id"))


def most_at_once(account: Account) -> int:
    """Return how many early queries may be under way, so that threads and requests are left for closes."""
    return max(1, min(account.pool_size // 2, int(account.requests_per_second * _LONGEST_DELAY_SECONDS)))


def any_due(tx: Tx, name: str, due_by: datetime) -> bool:
    """Return whether the account has an early query to make, and is not paused. This takes no write lock."""
    if tx.conn.scalar(select(attempts.c.id).where(_is_due(name, due_by)).limit(1)) is None:
        return False
    return all(pause.scope not in (EVERYTHING, account_scope(name)) for pause in pauses_in_force(tx))


def queue_due(tx: Tx, name: str, account: Account, limit: int, due_by: datetime) -> None:
    """Queue up to `limit` attempts whose early query is due, record their lag, and plan the next of each.

    The early queries of an attempt that is no longer live end here, so paying or closing an order need not end them.
    """
    # The close of an order that is due makes the query itself.
    is_wanted = attempts.c.next_at.is_(None) & (orders.c.due_at.is_(None) | (orders.c.due_at > tx.now))
    query = select(attempts.c.id, attempts.c.early_at, attempts.c.early_since, attempts.c.next_at, _IS_LIVE, is_wanted)
    query = query.join_from(attempts, orders, orders.c.id == attempts.c.order_id).where(_is_due(name, due_by))
    query = query.order_by(attempts.c.early_at).limit(_PAGE).with_for_update(of=attempts, skip_locked=True)
    lag = Histogram()
    for _ in range(_MOST_PAGES):
        rows = []
        for attempt_id, early_at, since, next_at, is_live, wanted in tx.conn.execute(query).all():
            if not limit:
                break
            limit -= (is_queued := bool(is_live and wanted))
            if is_queued:
                lag.add((tx.now - early_at) // MILLISECOND)
            following = next_early_query(account, since, tx.now) if is_live else None
            rows.append(
                {"attempt_id": attempt_id, "early_at": following, "next_at": early_at if is_queued else next_at}
            )
        if rows:
            tx.conn.execute(_RESCHEDULE, rows)
        if len(rows) < _PAGE:
            break
    if lag.count:
        add_lags(tx, {bucket_at(early_query_series(name), tx.now_ms): lag})


def bring_forward(tx: Tx, name: str, reference: str) -> None:
    """Make the next early query of this reference due now, even if the planned ones are over."""
    if tx.settings.accounts[name].ask_early:
        same = (attempts.c.account == name) & (attempts.c.reference == reference)
        since = func.coalesce(attempts.c.early_since, attempts.c.created_at)
        still_open = attempts.update().where(same, attempts.c.status == AttemptStatus.OPEN.value)
        tx.conn.execute(still_open.values(early_at=tx.now, early_since=since))


def _is_due(name: str, due_by: datetime) -> ColumnElement[bool]:
    return (attempts.c.account == name) & (attempts.c.early_at <= due_by)

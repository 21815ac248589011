"""The overview's money: what was taken, refunded and left unexplained today, and the orders saved from a wrong close.

A page adds these up itself while that is quick. Beyond that a chore does, and the page says how old they are.
"""

from datetime import date, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import func, select

from closeout.backoffice.counts import capped_count
from closeout.backoffice.money.figures import Figure, Scope, Total, total_by_currency
from closeout.backoffice.order_search import IS_SAVED
from closeout.clock import day_bounds, from_ms
from closeout.store import Actor, Store, Tx
from closeout.store.facts import read_fact, write_fact
from closeout.store.sql import join_sum, split_sum
from closeout.store.tables.ledger import ledger
from closeout.store.tables.orders import orders

MOST_ROWS_LIVE = 2000
# The chore rests a second for each so many rows that it has added up, so it stays a small share of the database's work.
_ROWS_PER_SECOND_OF_REST = 5000
_FACT = "takings"
_FIGURES = (Figure.TAKEN, Figure.REFUNDED, Figure.UNEXPLAINED)

Sums = dict[str, dict[str, Total]]  # by figure or "saved", and then by currency


class Takings(NamedTuple):
    day: date  # the business day
    zone: str
    sums: Sums
    as_of: datetime | None  # None if they were added up just now


def read_takings(tx: Tx) -> Takings | None:
    """Return the figures, or None if there are too many rows for a page and the chore has yet to add up today's."""
    if _is_large(tx):
        return _stored(tx)
    return Takings(_today(tx), tx.settings.timezone.key, _add_up(tx), None)


def store_takings(store: Store) -> None:
    """Add up and store the figures, if there are too many rows for a page to do so."""
    with store.read() as tx:
        if not _is_large(tx) or _is_resting(tx):
            return
        fact = {"day": str(_today(tx)), "zone": tx.settings.timezone.key, "at_ms": tx.now_ms, "sums": _add_up(tx)}
    with store.write(Actor.system("takings")) as tx:
        write_fact(tx, _FACT, fact)


def _today(tx: Tx) -> date:
    return tx.now.astimezone(tx.settings.timezone).date()


def _is_large(tx: Tx) -> bool:
    start, end = day_bounds(_today(tx), tx.settings.timezone)
    queries = (select(ledger.c.at).where(ledger.c.at >= start, ledger.c.at < end), select(orders.c.id).where(IS_SAVED))
    return any(capped_count(tx, query, MOST_ROWS_LIVE + 1) > MOST_ROWS_LIVE for query in queries)


def _is_resting(tx: Tx) -> bool:
    if not (last := _stored(tx)) or not last.as_of:
        return False
    rows = sum(total.lines for totals in last.sums.values() for total in totals.values())
    return timedelta() <= tx.now - last.as_of < timedelta(seconds=rows / _ROWS_PER_SECOND_OF_REST)


def _stored(tx: Tx) -> Takings | None:
    fact, day, zone = read_fact(tx, _FACT), _today(tx), tx.settings.timezone.key
    if not fact or (fact["day"], fact["zone"]) != (str(day), zone):
        return None
    sums = {name: {currency: Total(*one) for currency, one in its.items()} for name, its in fact["sums"].items()}
    return Takings(day, zone, sums, from_ms(fact["at_ms"]))


def _add_up(tx: Tx) -> Sums:
    scope = Scope(*day_bounds(_today(tx), tx.settings.timezone))
    sums = {figure.value: total_by_currency(tx, scope, figure) for figure in _FIGURES}
    saved = select(orders.c.currency, func.count(), *split_sum(orders.c.amount_minor)).where(IS_SAVED)
    rows = tx.conn.execute(saved.group_by(orders.c.currency))
    return sums | {"saved": {currency: Total(count, join_sum(*parts)) for currency, count, *parts in rows}}

"""The number of orders in each state, at a cost that does not grow with the number of orders.

Every change of state has an audit row. New rows are folded into stored counts every few seconds, and a reader adds the
rows written since. So closes and creations update no counter, and never wait for its lock.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Select, func, literal_column, select, type_coerce

from closeout.clock import from_ms, to_ms
from closeout.orders.transition import DEADLINE
from closeout.shop.sources.untracked import is_untracked
from closeout.store import Actor, Store, Tx
from closeout.store.facts import read_fact, write_fact
from closeout.store.tables.audit import FOLDED_TO, audit
from closeout.store.tables.orders import State, Wait, orders
from closeout.store.tables.orders import activity as activity_table
from closeout.store.writes import upsert

_COUNTS = "order_counts"
_FOLD_ROWS = 100_000
_MINUTE_MS = 60_000
# A capped count that reaches this stands for "this many or more".
MOST_COUNTED = 10_000

# Orders with these waits are counted separately and never as overdue, however late they are.
SET_APART = (Wait.HELD, Wait.PAUSED, Wait.BRAKED, Wait.GATEWAY, Wait.OUTAGE)
_NOT_SET_APART = orders.c.wait.is_(None) | orders.c.wait.not_in([wait.value for wait in SET_APART])


@dataclass(frozen=True, slots=True)
class OrderCounts:
    pending: int
    paid: int
    shipped: int
    completed: int
    closed: int
    overdue: int  # past their deadline, and in none of the five groups below
    held: int
    paused: int  # by a pause, or by a held reconciliation run
    waiting: int  # on a gateway
    outage: int  # waiting for the shop's reports
    untracked: int  # would be overdue, but their rows in the shop cannot be read any more
    oldest_overdue: datetime | None  # its deadline

    @property
    def total(self) -> int:
        return sum(getattr(self, state) for state in State)


class Activity(NamedTuple):
    at: datetime
    created: int
    paid: int
    closed: int


class _Move(NamedTuple):
    minute: int
    before: str | None
    after: str | None
    orders: int


def is_overdue(tx: Tx) -> ColumnElement[bool]:
    """Return the condition behind the overdue figure, its list and its alert."""
    return (orders.c.deadline <= tx.now) & _NOT_SET_APART & ~is_untracked(tx)


def is_late_and_untracked(tx: Tx) -> ColumnElement[bool]:
    return (orders.c.deadline <= tx.now) & _NOT_SET_APART & is_untracked(tx)


def order_counts(tx: Tx) -> OrderCounts:
    folded_to, counts = _folded(tx)
    _apply(counts, _moves(tx, folded_to))
    late = select(func.count(), func.min(orders.c.deadline)).where(is_overdue(tx))
    overdue, oldest = tx.conn.execute(late).one()
    by_wait = select(orders.c.wait, func.count()).where(orders.c.wait.is_not(None)).group_by(orders.c.wait)
    waits = Counter[str]({row[0]: row[1] for row in tx.conn.execute(by_wait)})
    return OrderCounts(
        **{state.value: counts[state] for state in State},
        overdue=overdue,
        held=waits[Wait.HELD],
        paused=waits[Wait.PAUSED] + waits[Wait.BRAKED],
        waiting=waits[Wait.GATEWAY],
        outage=waits[Wait.OUTAGE],
        untracked=tx.conn.execute(select(func.count()).where(is_late_and_untracked(tx))).scalar_one(),
        oldest_overdue=oldest,
    )


def longest_past_grace(tx: Tx) -> timedelta:
    """Return how long the most overdue order has been past both its deadline and its grace, or zero if none is."""
    soonest = select(func.min(DEADLINE + orders.c.grace_ms)).where(is_overdue(tx))
    return timedelta(milliseconds=max(tx.now_ms - (tx.conn.scalar(soonest) or tx.now_ms), 0))


def capped_count(tx: Tx, query: Select[*tuple[Any, ...]], most: int = MOST_COUNTED) -> int:
    return tx.conn.execute(select(func.count()).select_from(query.limit(most).subquery())).scalar_one()


def activity(tx: Tx, since: datetime, step: timedelta) -> list[Activity]:
    """Return a point for every step from `since` to now. A step is a whole number of minutes."""
    minutes = max(1, step // timedelta(minutes=1))
    first, last = (ms // _MINUTE_MS // minutes for ms in (to_ms(since), tx.now_ms))
    table = activity_table
    index = table.c.minute // literal_column(str(minutes), BigInteger)
    query = select(index, *(func.sum(table.c[name]) for name in Activity._fields[1:])).group_by(index)
    points: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for step_no, created, paid, closed in tx.conn.execute(query.where(table.c.minute >= first * minutes)):
        points[step_no].update(created=int(created), paid=int(paid), closed=int(closed))
    for minute, counted in _by_minute(_moves(tx, _folded(tx)[0])).items():
        points[minute // minutes].update(counted)
    return [
        Activity(from_ms(n * minutes * _MINUTE_MS), *(points[n][name] for name in Activity._fields[1:]))
        for n in range(first, last + 1)
    ]


def fold_counts(store: Store) -> None:
    """Bring the stored counts up to date. Any number of processes may do so at once."""
    while True:
        with store.read() as tx:
            folded_to, counts = _folded(tx)
            to = min(tx.horizon(audit) or 0, folded_to + _FOLD_ROWS)
            if to <= folded_to:
                return
            moves = _moves(tx, folded_to, to)
        with store.write(Actor.system("counts")) as tx:
            tx.lock_names([_COUNTS])
            if _folded(tx)[0] == folded_to:
                _apply(counts, moves)
                write_fact(tx, _COUNTS, {"to": to, "counts": counts})
                write_fact(tx, FOLDED_TO, to)
                _add_activity(tx, moves)
        if to < folded_to + _FOLD_ROWS:
            return


def _folded(tx: Tx) -> tuple[int, Counter[str]]:
    fact = read_fact(tx, _COUNTS) or {"to": 0, "counts": {}}
    return fact["to"], Counter(fact["counts"])


def _moves(tx: Tx, after_id: int, to_id: int = 2**62) -> list[_Move]:
    minute = type_coerce(audit.c.at, BigInteger) // literal_column(str(_MINUTE_MS), BigInteger)
    key = (minute, audit.c.before, audit.c.after)
    changed = audit.c.before.is_distinct_from(audit.c.after)
    query = select(*key, func.count()).where(audit.c.id > after_id, audit.c.id <= to_id, changed).group_by(*key)
    return [_Move(*row) for row in tx.conn.execute(query)]


def _apply(counts: Counter[str], moves: Iterable[_Move]) -> None:
    for move in moves:
        if move.before:
            counts[move.before] -= move.orders
        if move.after:
            counts[move.after] += move.orders


def _by_minute(moves: Iterable[_Move]) -> dict[int, Counter[str]]:
    minutes: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for move in moves:
        if move.before is None:
            minutes[move.minute]["created"] += move.orders
        elif move.after in (State.PAID, State.CLOSED):
            minutes[move.minute][move.after] += move.orders
    return minutes


def _add_activity(tx: Tx, moves: Iterable[_Move]) -> None:
    names = Activity._fields[1:]
    rows = [{"minute": minute, **{n: counted[n] for n in names}} for minute, counted in _by_minute(moves).items()]
    upsert(tx.conn, activity_table, rows, add=names)

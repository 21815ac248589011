"""Mirroring a batch of one shard's rows and their payments, in one transaction that can be repeated.

`admission` makes orders of new rows, `following` updates the known ones, and `conflicts` opens their cases.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import select

from closeout.clock import MILLISECOND, to_ms
from closeout.movements import Route
from closeout.orders.evaluation import evaluate_orders
from closeout.orders.model import Order, orders_by_number
from closeout.orders.payments import record_money
from closeout.orders.plain_payments import lock_plain_payments, record_plain_payments
from closeout.shop.sources.admission import admit
from closeout.shop.sources.attempts import follow_attempts
from closeout.shop.sources.awaited import (
    grant_reopenings,
    withdraw_overtaken_closes,
)
from closeout.shop.sources.conflicts import agrees, open_clashes, track_disagreements
from closeout.shop.sources.copies import ALWAYS, RECHECK_CLOSED, Copy, copies_of, save_copies
from closeout.shop.sources.echoes import with_echoes, without_echoes
from closeout.shop.sources.following import deadline_of, follow
from closeout.shop.sources.progress import clear_problems, note_problems
from closeout.shop.sources.rows import OrderRow, Problem, Rows
from closeout.shop.sources.shards import FailureCause, Query, Shard
from closeout.shop.sources.timers import follow_timers
from closeout.store import Tx
from closeout.store.prepared import Prepared
from closeout.store.sql import among, among_param
from closeout.store.tables.orders import CloseReason, State, orders
from closeout.timers.lag import record_shop_timer


def lock_orders(tx: Tx, rows: Rows, *others: str) -> dict[str, Order]:
    """Take every lock that `mirror` needs, in the usual lock order, and return the orders that exist."""
    numbers = {*rows.numbers(), *others}
    references = {attempt.reference for row in rows.orders.values() for attempt in row.attempts}
    tx.lock_names(numbers | references | {payment.movement.ids[0] for payment in rows.payments})
    return orders_by_number(tx, numbers, lock=True)


def mirror_plain_payments(tx: Tx, shard: Shard, rows: Rows) -> Rows:
    """Record the plain payments of a page that has no orders, and return the rows that are left for `mirror`."""
    plain = lock_plain_payments(tx, [payment.movement for payment in rows.payments])
    doubtful = with_echoes(tx, [one.order_no for one in plain])
    plain = [one for one in plain if one.source == shard.shop.name and one.order_no not in doubtful]
    record_plain_payments(tx, plain, Route.SOURCE)
    done = Rows(payments=[rows.payments[one.position] for one in plain])
    _clear_money_problems(tx, shard, done)
    positions = {one.position for one in plain}
    return replace(rows, payments=[one for position, one in enumerate(rows.payments) if position not in positions])


def _clear_money_problems(tx: Tx, shard: Shard, rows: Rows) -> None:
    for query in (Query.PAYMENTS, Query.REFUNDS):
        clear_problems(tx, shard.shop.name, query, rows.keys(query))


def mirror(tx: Tx, shard: Shard, rows: Rows, absent_at: datetime | None = None) -> list[Problem]:
    """Mirror the rows. Return their problems: unreadable rows, numbers taken by another order, and disagreements."""
    name = shard.shop.name
    known = lock_orders(tx, rows)
    copies = copies_of(tx, known)
    foreign = _foreign(tx, shard, [known[number] for number in rows.orders if number in known], copies)
    own = {number: row for number, row in rows.orders.items() if number not in foreign}
    admit(tx, shard.shop, [row for number, row in own.items() if number not in known], absent_at)

    # An order that came another way may share no more than its number with this shop's, so it gets none of its money.
    elsewhere = {number for number, order in known.items() if order.source != name and number not in own}
    real = without_echoes(tx, shard.shop, rows, known, copies)
    movements = [payment.movement for payment in real if payment.order_no not in elsewhere]
    paid = record_money(tx, movements, Route.SOURCE, evaluate=False).orders if movements else {}
    clear_problems(tx, name, Query.ORDERS, own, shard.label)
    new = {number: row for number, row in own.items() if number not in known and number not in paid}
    past = [(order, own.pop(order.order_no), None) for order in _history_among(tx, new)]
    known |= withdraw_overtaken_closes(tx, [known[number] for number in own if number in known], rows, copies)
    follow(tx, shard.shop, [(known[number], row) for number, row in own.items() if number in known], copies)
    current = orders_by_number(tx, own)
    follow_timers(tx, [(current[number], row.timers) for number, row in own.items()])
    follow_attempts(tx, shard.shop, [(current[number], row.attempts) for number, row in own.items() if number in known])
    # A watched order that has only just come in has no case to open until it has money.
    touched = [order for order in current.values() if order.order_no in known or not order.watched]
    evaluate_orders(tx, {order.id for order in (*touched, *paid.values())})
    current |= orders_by_number(tx, [order.order_no for order in current.values() if not order.watched])
    current |= grant_reopenings(tx, [(current[number], row) for number, row in own.items()])

    pairs = [(current[number], row, copies.get(number)) for number, row in own.items()]
    _save_copies(tx, shard, [*past, *pairs], track_disagreements(tx, shard, pairs))
    taken = [Problem.of_order(shard, number, FailureCause.TAKEN, owner) for number, owner in foreign.items()]
    _clear_money_problems(tx, shard, rows)
    note_problems(tx, name, [*rows.problems, *taken])
    differing = [row for number, row in own.items() if not agrees(current[number], row)]
    disagreements = [
        Problem.of_order(shard, r.order_no, FailureCause.DISAGREES, f"{r.state} {r.currency}") for r in differing
    ]
    return [*rows.problems, *taken, *disagreements]


def _foreign(tx: Tx, shard: Shard, known: Sequence[Order], copies: Mapping[str, Copy]) -> dict[str, str]:
    """Map the number of each order that came from somewhere else to the name of that place."""
    foreign, clashing, orphans = {}, [], []
    for order in known:
        if (copy := copies.get(order.order_no)) is None:
            foreign[order.order_no] = "import" if order.imported else "API"
        elif _is_orphan(tx, shard, copy):
            orphans.append(order.id)
        elif not copy.is_from(shard):
            foreign[order.order_no] = "/".join(filter(None, (copy.source, copy.shard)))
            clashing.append((order, foreign[order.order_no]))
    open_clashes(tx, shard, clashing)
    if orphans:
        tx.conn.execute(orders.update().where(among(orders.c.id, orphans)).values(source=shard.shop.name))
    return foreign


def _is_orphan(tx: Tx, shard: Shard, copy: Copy) -> bool:
    """Return whether the copy's shard has left the settings, as when a source is renamed or its tables renumbered."""
    if copy.source == shard.shop.name:
        return copy.shard not in shard.shop.order_shards
    return copy.source not in tx.settings.sources


class _PastOrder(NamedTuple):
    """The fields of an order that its row's copy depends on."""

    order_no: str
    state: str
    deadline: datetime | None
    closed_at: datetime | None
    close_reason: str | None
    watched: bool


_PAST = Prepared(
    select(*(orders.c[name] for name in _PastOrder._fields)).where(
        among_param(orders.c.order_no, "numbers"), orders.c.watched, orders.c.timers.is_(None)
    )
)


def _history_among(tx: Tx, new: Mapping[str, OrderRow]) -> list[_PastOrder]:
    """Return those of these new orders that are only watched and are past pending, so need nothing but a copy.

    They are nearly all of a first read, which is quicker for not loading them whole.
    """
    numbers = [number for number, row in new.items() if row.state != State.PENDING]
    found = map(_PastOrder._make, _PAST.run(tx.conn, numbers=numbers) if numbers else ())
    return [order for order in found if order.state == new[order.order_no].state]


def _save_copies(
    tx: Tx,
    shard: Shard,
    pairs: Sequence[tuple[Order | _PastOrder, OrderRow, Copy | None]],
    differs_since: Mapping[str, datetime],
) -> None:
    if not pairs:
        return
    fresh, closes = [], []
    for order, row, old in pairs:
        since = differs_since.get(order.order_no)
        is_open = order.deadline or order.state == State.PENDING
        until = ALWAYS if is_open or since else order.closed_at and order.closed_at + RECHECK_CLOSED
        deadline = deadline_of(row, old)
        where = (order.order_no, shard.shop.name, shard.label)
        late_ms = old.late_ms if old and not order.watched else _late_ms(order, row, deadline)
        fresh.append(Copy(*where, row.digest, row.state.value, deadline, late_ms, since, _if_ahead(tx, until)))
        if late_ms is not None and row.closed_at and not (old and old.state == row.state):
            closes.append((to_ms(row.closed_at), late_ms))
    save_copies(tx, fresh)
    record_shop_timer(tx, shard.shop.name, closes)


def _late_ms(order: Order | _PastOrder, row: OrderRow, deadline: datetime) -> int | None:
    """Return how late the shop's timer closed the order, or None. A close before the deadline was a cancellation."""
    ran_out = order.watched and order.close_reason == CloseReason.UNPAID
    if ran_out and row.closed_at and row.closed_at >= deadline:
        return (row.closed_at - deadline) // MILLISECOND
    return None


def _if_ahead(tx: Tx, instant: datetime | None) -> datetime | None:
    return instant if instant and instant > tx.now else None

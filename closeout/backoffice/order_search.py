"""Finding orders: the console's filtered list, its search box, and paging by id through orders and cases for the API.

Each view of the list follows an index, and the other filters scan a bounded stretch of it.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, select, tuple_

from closeout.backoffice.counts import NOT_SET_APART
from closeout.clock import to_ms
from closeout.errors import Invalid
from closeout.orders.cases import IS_OPEN, Case, find_cases
from closeout.orders.ledger.entries import Entry, find_entries, known_as
from closeout.orders.model import BATCH, SELECT_ORDERS, Order, find_orders, orders_by_id, orders_by_number
from closeout.orders.transition import DEADLINE
from closeout.reconcile.payouts.model import Payout, PayoutFilter, find_payouts
from closeout.store import Store, Tx
from closeout.store.tables.cases import cases
from closeout.store.tables.ledger import ledger
from closeout.store.tables.orders import State, Wait, attempts, orders

MAX_SCANNED_ROWS = 50_000
_PAST_EVERY_ID = 2**62

_WAITS = {"held": [Wait.HELD], "paused": [Wait.PAUSED, Wait.BRAKED], "waiting": [Wait.GATEWAY], "outage": [Wait.OUTAGE]}
VIEWS = ("pending", "overdue", "paid", "shipped", "completed", "closed", *_WAITS)


@dataclass(frozen=True, slots=True)
class OrderFilter:
    view: str | None = None  # one of VIEWS
    close_reason: str | None = None
    account: str | None = None
    currency: str | None = None
    since: datetime | None = None  # of creation
    until: datetime | None = None

    def unindexed_conditions(self) -> list[ColumnElement[bool]]:
        """Return the filter's conditions that no index serves."""
        names = ("close_reason", "account", "currency")
        conditions = [orders.c[name] == value for name in names if (value := getattr(self, name))]
        conditions += [orders.c.created_at >= self.since] if self.since else []
        return conditions + ([orders.c.created_at < self.until] if self.until else [])


class OrderList(NamedTuple):
    orders: list[Order]
    next_cursor: str | None  # a short page has one too, if the scan stopped at MAX_SCANNED_ROWS


def page_of_orders(tx: Tx, which: OrderFilter, cursor: str | None, limit: int) -> OrderList:
    """Return a page of orders: the longest overdue first in the overdue view, and otherwise the newest first."""
    overdue = which.view == "overdue"
    key = (DEADLINE, orders.c.id) if overdue else (orders.c.id,)
    # Given "state =", PostgreSQL walks back through all ids as if the states were evenly spread, but pending orders
    # are last. So compare (state, id) as a tuple instead, which only the state's index can serve.
    state = (which.view,) if which.view in tuple(State) else ()
    place = (orders.c.state, *key) if state else key
    in_order = key if overdue else tuple(column.desc() for column in place)
    position = tuple_(*place)
    indexed = _indexed(tx, which.view)
    if cursor or state:
        last = (*state, *(_position_in(cursor, len(key)) if cursor else [_PAST_EVERY_ID]))
        indexed.append(position > last if overdue else position < last)
    edge = None
    if unindexed := which.unindexed_conditions():
        edge = tx.conn.execute(
            select(*key).where(*indexed).order_by(*in_order).offset(MAX_SCANNED_ROWS).limit(1)
        ).first()
        if edge:
            indexed.append(position <= tuple(edge) if overdue else position >= (*state, *edge))
    query = SELECT_ORDERS.where(*indexed, *unindexed).order_by(*in_order).limit(limit + 1)
    found = [Order(*row) for row in tx.conn.execute(query)]
    if len(found) <= limit:
        return OrderList(found, "_".join(map(str, edge)) if edge else None)
    end = found[limit - 1]
    return OrderList(found[:limit], f"{to_ms(end.deadline)}_{end.id}" if overdue and end.deadline else str(end.id))


def every_order(store: Store, which: OrderFilter) -> Iterator[Order]:
    cursor = None
    while True:
        with store.read() as tx:
            found, cursor = page_of_orders(tx, which, cursor, BATCH)
        yield from found
        if cursor is None:
            return


def _indexed(tx: Tx, view: str | None) -> list[ColumnElement[bool]]:
    if view == "overdue":
        return [orders.c.deadline <= tx.now, NOT_SET_APART]
    if view in _WAITS:
        return [orders.c.wait.in_([wait.value for wait in _WAITS[view]])]
    return [orders.c.state >= State(view).value] if view else []


def _position_in(cursor: str, length: int) -> tuple[int, ...]:
    if not re.fullmatch("_".join(["-?[0-9]{1,18}"] * length), cursor):
        raise Invalid("invalid_cursor", "This link is not to a page of this list. Start from the first page.")
    return tuple(map(int, cursor.split("_")))


MOST_FOUND = 25
_LAST_CHARACTER = "\U0010ffff"


class SearchResult(NamedTuple):
    orders: list[Order]
    unclaimed: list[Entry]  # money that belongs to no known order
    is_exact: bool
    payouts: Sequence[Payout] = ()


def look_up(tx: Tx, typed: str) -> SearchResult:
    """Search by an order number, the start of one, or any id of a payment, an attempt or a payout."""
    # An order number may begin or end with a space, but far more often pasting has added one.
    if not (typed.isprintable() and (found := orders_by_number(tx, [typed]))):
        typed = typed.strip()
        if not typed or not typed.isprintable():
            return SearchResult([], [], is_exact=False)
        found = orders_by_number(tx, [typed])
    if found:
        return SearchResult(list(found.values()), [], is_exact=True)
    money = find_entries(tx, known_as([typed]), limit=MOST_FOUND)
    money = money or find_entries(tx, ledger.c.order_no == typed, limit=MOST_FOUND)
    found = orders_by_number(tx, {entry.order_no for entry in money if entry.order_no})
    tried = tx.conn.scalars(select(attempts.c.order_id).where(attempts.c.reference == typed)).all()
    found |= {order.order_no: order for order in orders_by_id(tx, tried)}
    if not found and (named := find_payouts(tx, *PayoutFilter(payout_id=typed).conditions(), limit=MOST_FOUND)):
        return SearchResult([], [], is_exact=True, payouts=named)
    if found or money:
        return SearchResult(
            list(found.values()), [entry for entry in money if entry.order_no not in found], is_exact=True
        )
    starting = SELECT_ORDERS.where(orders.c.order_no >= typed, orders.c.order_no <= typed + _LAST_CHARACTER)
    rows = tx.conn.execute(starting.order_by(orders.c.order_no).limit(MOST_FOUND))
    return SearchResult([Order(*row) for row in rows], [], is_exact=False)


def orders_after(tx: Tx, after_id: int, limit: int, *, state: str | None = None) -> list[Order]:
    """Return the next orders by id, optionally in one state. `state` may also be "overdue"."""
    if not state:
        return find_orders(tx, orders.c.id > after_id, limit=limit)
    if state == "overdue":
        # "+ 0" keeps the planner on the few overdue orders, and off a walk through all ids.
        query = SELECT_ORDERS.where(orders.c.deadline <= tx.now, orders.c.id + 0 > after_id).order_by(orders.c.id + 0)
    else:
        # Given "state =", PostgreSQL walks all ids as if the states were evenly spread, but pending orders are last.
        place = (orders.c.state, orders.c.id)
        query = SELECT_ORDERS.where(tuple_(*place) > (state, after_id), orders.c.state <= state).order_by(*place)
    return [Order(*row) for row in tx.conn.execute(query.limit(limit))]


def cases_after(
    tx: Tx, after_id: int, limit: int, *, status: str, kind: str | None, order_no: str | None
) -> list[Case]:
    """Return the next cases by id. `status` is "open", "resolved" or "all"."""
    conditions = [cases.c.id > after_id, *{"open": [IS_OPEN], "resolved": [~IS_OPEN], "all": []}[status]]
    conditions += [column == value for column, value in ((cases.c.kind, kind), (cases.c.order_no, order_no)) if value]
    return find_cases(tx, *conditions, limit=limit)

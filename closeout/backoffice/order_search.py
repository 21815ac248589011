"""Listing orders: the console's filtered list with its counts, and paging by id through orders and cases for the API.

Each view of the list follows an index, and the other filters scan a bounded stretch of it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, select, tuple_

from closeout.backoffice.counts import OrderCounts, is_late_and_untracked, is_overdue
from closeout.clock import to_ms
from closeout.errors import Invalid
from closeout.orders.cases import IS_OPEN, Case, find_cases
from closeout.orders.model import BATCH, SELECT_ORDERS, Order, find_orders
from closeout.orders.pauses import EVERYTHING, account_scope
from closeout.orders.transition import DEADLINE
from closeout.shop.sources.status import overdue_in_the_shop
from closeout.shop.sources.untracked import is_untracked
from closeout.store import Store, Tx
from closeout.store.sql import among
from closeout.store.tables.cases import cases
from closeout.store.tables.orders import State, Wait, attempts, orders
from closeout.timeouts.backlog import in_backlog, in_pause_scopes
from closeout.timeouts.inquiries.progress import AWAITS_ITS_TURN

MAX_SCANNED_ROWS = 50_000
_PAST_EVERY_ID = 2**62

IS_SAVED = orders.c.saved_at.is_not(None)  # from a wrong close

# The views of the orders that are set apart. Each is a field of `OrderCounts`, and is labelled as its first wait.
WAIT_VIEWS = {
    "held": [Wait.HELD],
    "paused": [Wait.PAUSED, Wait.BRAKED],
    "waiting": [Wait.GATEWAY],
    "outage": [Wait.OUTAGE],
}
_STATE_VIEWS = ("pending", "overdue", "paid", "shipped", "completed", "closed")
# After these come the views that only another page's figure opens.
VIEWS = (*_STATE_VIEWS, *WAIT_VIEWS, "untracked", "queued", "saved", "backlog", "shop_overdue")
_BY_DEADLINE = ("overdue", "untracked", "backlog", "shop_overdue")


@dataclass(frozen=True, slots=True)
class OrderFilter:
    view: str | None = None  # one of VIEWS
    close_reason: str | None = None
    account: str | None = None  # the order's own, or that of any of its attempts
    currency: str | None = None
    since: datetime | None = None  # of creation
    until: datetime | None = None
    source: str | None = None
    pause: str = EVERYTHING  # the scope whose backlog the view "backlog" shows

    def indexed_conditions(self, tx: Tx) -> list[ColumnElement[bool]]:
        """Return the conditions of the view."""
        match self.view:
            case None:
                return []
            case "overdue":
                return [is_overdue(tx)]
            case "untracked":
                return [is_late_and_untracked(tx)]
            case "backlog":
                return [in_backlog(tx, self.pause)]
            case "shop_overdue":
                return [overdue_in_the_shop(tx)]
            case "queued":
                return [AWAITS_ITS_TURN]
            case "saved":
                return [IS_SAVED]
            case view if view in WAIT_VIEWS:
                return [orders.c.wait.in_([wait.value for wait in WAIT_VIEWS[view]])]
            case state:
                return [orders.c.state == State(state).value]

    def unindexed_conditions(self) -> list[ColumnElement[bool]]:
        """Return the filter's conditions that no index serves."""
        names = ("close_reason", "currency", "source")
        conditions = [orders.c[name] == value for name in names if (value := getattr(self, name))]
        conditions += [in_pause_scopes(account_scope(self.account))] if self.account else []
        conditions += [orders.c.created_at >= self.since] if self.since else []
        return conditions + ([orders.c.created_at < self.until] if self.until else [])


def tab_counts(tx: Tx, which: OrderFilter, counts: OrderCounts) -> dict[str | None, int | None]:
    """Return the views to offer, each with how many of its orders pass the filter. None is the view of all.

    A view that is too long to search for one page gets None, rather than a count of part of it.
    """

    def count(view: str | None, *conditions: ColumnElement[bool]) -> int:
        query = select(func.count()).select_from(orders).where(*replace(which, view=view).indexed_conditions(tx))
        return tx.conn.execute(query.where(*conditions)).scalar_one()

    sizes: dict[str | None, int] = {None: counts.total}
    sizes |= {view: getattr(counts, view) for view in _STATE_VIEWS}
    sizes |= {view: getattr(counts, view) for view in (*WAIT_VIEWS, "untracked") if getattr(counts, view)}
    if which.view not in sizes:
        sizes[which.view] = count(which.view)
    if not (filters := which.unindexed_conditions()):
        return dict(sizes)
    return {view: None if size > MAX_SCANNED_ROWS else size and count(view, *filters) for view, size in sizes.items()}


class OrderList(NamedTuple):
    orders: list[Order]
    next_cursor: str | None  # a short page has one too, if the scan stopped at MAX_SCANNED_ROWS


def page_of_orders(tx: Tx, which: OrderFilter, cursor: str | None, limit: int) -> OrderList:
    """Return a page of orders: the longest overdue first in a view of late ones, and otherwise the newest first."""
    overdue = which.view in _BY_DEADLINE
    key = (DEADLINE, orders.c.id) if overdue else (orders.c.id,)
    # Given "state =", PostgreSQL walks back through all ids as if the states were evenly spread, but pending orders
    # are last. So compare (state, id) as a tuple instead, which only the state's index can serve.
    state = (which.view,) if which.view in tuple(State) else ()
    place = (orders.c.state, *key) if state else key
    in_order = key if overdue else tuple(column.desc() for column in place)
    position = tuple_(*place)
    indexed = [orders.c.state >= state[0]] if state else which.indexed_conditions(tx)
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


def every_order(store: Store, which: OrderFilter) -> Iterator[tuple[Order, list[str]]]:
    """Yield every order that passes the filter, with the accounts of its attempts."""
    cursor = None
    while True:
        with store.read() as tx:
            found, cursor = page_of_orders(tx, which, cursor, BATCH)
            tried = attempt_accounts(tx, found)
        yield from ((order, tried[order.id]) for order in found)
        if cursor is None:
            return


def attempt_accounts(tx: Tx, listed: Sequence[Order]) -> defaultdict[int, list[str]]:
    """Return the accounts of these orders' attempts, by order id."""
    found = defaultdict[int, list[str]](list)
    if ids := [order.id for order in listed if order.has_attempts]:
        query = select(attempts.c.order_id, attempts.c.account).where(among(attempts.c.order_id, ids)).distinct()
        for order_id, account in sorted(tx.conn.execute(query)):
            found[order_id].append(account)
    return found


def _position_in(cursor: str, length: int) -> tuple[int, ...]:
    if not re.fullmatch("_".join(["-?[0-9]{1,18}"] * length), cursor):
        raise Invalid("invalid_cursor", "This link is not to a page of this list. Start from the first page.")
    return tuple(map(int, cursor.split("_")))


def orders_after(tx: Tx, after_id: int, limit: int, *, state: str | None = None) -> list[Order]:
    """Return the next orders by id, optionally in one state. `state` may also be "overdue" or "untracked"."""
    if not state:
        return find_orders(tx, orders.c.id > after_id, limit=limit)
    if state in ("overdue", "untracked"):
        late = is_late_and_untracked(tx) if state == "untracked" else (orders.c.deadline <= tx.now) & ~is_untracked(tx)
        # "+ 0" keeps the planner on the few overdue orders, and off a walk through all ids.
        query = SELECT_ORDERS.where(late, orders.c.id + 0 > after_id).order_by(orders.c.id + 0)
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

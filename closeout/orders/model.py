"""The `Order` tuple, and the queries that read and lock orders."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, select

from closeout.errors import Conflict, NotFound, label_of
from closeout.language import N_
from closeout.store import Tx
from closeout.store.prepared import Prepared
from closeout.store.sql import among_param
from closeout.store.tables.orders import State, orders

BATCH = 1000
LIVE = (State.PENDING, State.PAID, State.SHIPPED)


class Order(NamedTuple):
    """A row of `orders`, where the columns are explained."""

    id: int
    order_no: str
    state: str
    version: int
    amount_minor: int
    currency: str
    paid_minor: int
    refunded_minor: int
    created_at: datetime
    updated_at: datetime
    paid_at: datetime | None
    deadline: datetime | None
    due_at: datetime | None
    wait: str | None
    review_at: datetime | None
    braked_by: int | None
    fired_by: str | None
    fired_at: datetime | None
    closed_at: datetime | None
    close_reason: str | None
    closed_by: str | None
    ended_state: str | None
    ended_deadline: datetime | None
    late: str | None
    late_payments: int
    reopen_by: str | None
    reopen_deadline: datetime | None
    policy: str
    shipment_ms: int | None
    receipt_ms: int | None
    grace_ms: int
    late_payment: str
    reopen_limit_ms: int
    account: str | None
    has_attempts: bool
    imported: bool
    source: str | None
    watched: bool
    fingerprint: int | None
    metadata: dict[str, Any] | None
    written_off_minor: int
    alarm_terms: dict[str, Any] | None
    timers: list[dict[str, Any]] | None
    remind_at: datetime | None
    alarm_at: datetime | None
    alarm_parked_at: datetime | None
    instalments: list[list[int]] | None
    covered_minor: int
    kept_minor: int
    collect_by: datetime | None
    forfeit_minor: int
    pay_on_delivery: bool
    collection_missed: bool

    @property
    def owed_minor(self) -> int:
        """What the buyer has yet to pay."""
        return max(self.amount_minor - self.paid_minor - self.written_off_minor, 0)

    @property
    def awaits_collection(self) -> bool:
        """Whether it was shipped unpaid, and its money is still expected."""
        return self.collect_by is not None and self.state != State.CLOSED


SELECT_ORDERS = select(*(orders.c[name] for name in Order._fields))
# Rows are always locked in the order of their ids, so that two batches cannot deadlock.
_WITH_IDS = SELECT_ORDERS.where(among_param(orders.c.id, "keys")).order_by(orders.c.id)
# "+ 0" keeps a plan that was made for a small table from walking all of it in that order.
_WITH_NUMBERS = SELECT_ORDERS.where(among_param(orders.c.order_no, "keys")).order_by(orders.c.id + 0)
_BY_ID, _LOCK_BY_ID = Prepared(_WITH_IDS), Prepared(_WITH_IDS.with_for_update())
_BY_NUMBER, _LOCK_BY_NUMBER = Prepared(_WITH_NUMBERS), Prepared(_WITH_NUMBERS.with_for_update())
_STATES = Prepared(select(orders.c.order_no, orders.c.state).where(among_param(orders.c.order_no, "keys")))


def orders_by_id(tx: Tx, ids: Collection[int], *, lock: bool = False) -> list[Order]:
    return [Order._make(row) for row in (_LOCK_BY_ID if lock else _BY_ID).run(tx.conn, keys=ids)]


def orders_by_number(tx: Tx, order_nos: Collection[str], *, lock: bool = False) -> dict[str, Order]:
    rows = (_LOCK_BY_NUMBER if lock else _BY_NUMBER).run(tx.conn, keys=order_nos)
    return {order.order_no: order for order in map(Order._make, rows)}


def states_by_number(tx: Tx, order_nos: Collection[str]) -> dict[str, str]:
    return dict(_STATES.run(tx.conn, keys=order_nos)) if order_nos else {}


def find_orders(tx: Tx, *conditions: ColumnElement[bool], limit: int = BATCH, lock: bool = False) -> list[Order]:
    query = SELECT_ORDERS.where(*conditions).order_by(orders.c.id).limit(limit)
    return [Order(*row) for row in tx.conn.execute(query.with_for_update() if lock else query)]


def get_order(tx: Tx, order_no: str, *, lock: bool = False) -> Order:
    for order in orders_by_number(tx, [order_no], lock=lock).values() if order_no.isprintable() else ():
        return order
    raise NotFound("order_not_found", "There is no order %(order_no)r.", field="order_no", order_no=order_no[:80])


def find_typed_order(tx: Tx, typed: str) -> Order | None:
    """Return the order whose number a person typed: exactly so, or else without the spaces around it."""
    known = orders_by_number(tx, [number for number in (typed, typed.strip()) if number.isprintable()])
    return known.get(typed) or known.get(typed.strip())


def order_to_change(tx: Tx, order_no: str, version: int | None = None) -> Order:
    """Lock an order. With `version`, refuse if it has changed since the caller saw it."""
    order = get_order(tx, order_no, lock=True)
    check_version(order, version)
    if order.watched:
        raise Conflict(
            "order_watched", "Order %(order_no)s is only watched: change it in the shop itself.", order_no=order_no
        )
    return order


def lock_as_shown(tx: Tx, versions: Mapping[str, int], others: Collection[str] = ()) -> None:
    """Lock orders, and the `others` with them. Refuse if one is no longer at the version that a person was shown."""
    for order in orders_by_number(tx, {*versions, *others}, lock=True).values():
        check_version(order, versions.get(order.order_no))


def check_version(order: Order, version: int | None) -> None:
    if version is not None and version != order.version:
        raise Conflict(
            "stale_version",
            "Order %(order_no)s has changed since you saw it, so nothing was done.",
            field="version",
            order_no=order.order_no,
        )


# As they read inside a sentence.
STATE_WORDS: dict[str, str] = {
    State.PENDING: N_("pending"),
    State.PAID: N_("paid"),
    State.SHIPPED: N_("shipped"),
    State.COMPLETED: N_("completed"),
    State.CLOSED: N_("closed"),
}


def wrong_state(order: Order) -> Conflict:
    return Conflict(
        "wrong_state",
        "That cannot be done to order %(order_no)s, whose state is %(state)s.",
        order_no=order.order_no,
        state=label_of(STATE_WORDS, order.state),
    )

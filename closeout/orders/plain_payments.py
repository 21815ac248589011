"""Recording the shop's plain payments in bulk, with the same rows that `payments.record_money` would write.

A payment is *plain* if it is the whole price of an order that has no money and no case, and nothing else in the ledger
or in its batch has its id. There is then nothing to match or to allocate, and nearly every payment is so.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Text, and_, bindparam, case, func, literal_column, select, union_all

from closeout.clock import EPOCH, MILLISECOND
from closeout.movements import Kind, Movement, Route, Timing
from closeout.orders.attempts import names_a_session, shared_references, shut_other_attempts
from closeout.orders.events import EventType
from closeout.orders.ledger.records import has_provider_id, text_alias
from closeout.orders.transition import PreparedChange, as_paid, change
from closeout.services.audit import log as audit
from closeout.store import Tx
from closeout.store.bulk import insert_keyed
from closeout.store.json_text import Rfc3339, json_text
from closeout.store.prepared import Prepared
from closeout.store.sql import NOW, among_ids, among_param
from closeout.store.tables.cases import cases
from closeout.store.tables.ledger import NO_STATEMENT, aliases, ledger, records
from closeout.store.tables.orders import State, Wait, orders


class PlainPayment(NamedTuple):
    position: int  # in its batch
    movement: Movement
    order_no: str
    order_id: int
    source: str | None  # its order's
    makes_paid: bool  # false if the order is past that state, or only watched
    has_attempts: bool


_AWAITS_ITS_PRICE = and_(
    orders.c.state != State.CLOSED.value,
    orders.c.wait.is_distinct_from(Wait.FORCING.value),
    orders.c.written_off_minor == 0,
    orders.c.instalments.is_(None),
    orders.c.collect_by.is_(None),
)
_LOCK = Prepared(
    select(
        orders.c.order_no,
        case((_AWAITS_ITS_PRICE, orders.c.amount_minor)),
        orders.c.currency,
        orders.c.id,
        orders.c.source,
        (orders.c.state == State.PENDING.value) & ~orders.c.watched,
        orders.c.has_attempts,
    )
    .where(among_ids(orders.c.order_no, "numbers"))
    .order_by(orders.c.id + 0)
    .with_for_update()
)
_IN_USE = Prepared(
    union_all(
        select(ledger.c.order_no).where(among_param(ledger.c.order_no, "numbers")),
        select(cases.c.order_no).where(among_param(cases.c.order_no, "numbers")),
        select(aliases.c.alias).where(among_param(aliases.c.alias, "names")).distinct(),
    )
)


def lock_plain_payments(tx: Tx, movements: Sequence[Movement]) -> list[PlainPayment]:
    """Return those of the shop's movements that are plain. Call it before locking any order.

    If any may be, it locks the names and the orders of all, so that `record_money` can follow for the others.
    """
    names = [{*one.ids, *one.related_ids, one.order_no or ""} for one in movements]
    uses = Counter(name for own in names for name in own)
    repeated = {name for name, count in uses.items() if count > 1}
    simple = {
        one.order_no: position
        for position, one in enumerate(movements)
        if one.order_no and _is_simple(one) and repeated.isdisjoint(names[position])
    }
    if not simple:
        return []
    tx.lock_names(uses)
    found = []
    for row in _LOCK.run(tx.conn, numbers={one.order_no for one in movements if one.order_no}):
        if (position := simple.get(row[0])) is not None:
            movement = movements[position]
            if (movement.amount_minor, movement.currency) == row[1:3]:
                found.append(PlainPayment(position, movement, row[0], *row[3:]))
    return sorted(_without_history(tx, found)) if found else []


def _is_simple(movement: Movement) -> bool:
    return (
        movement.kind == Kind.PAYMENT
        and movement.amount_minor > 0
        and len(movement.ids) == 1
        and not (movement.related_ids or movement.running_total or movement.date_only)
        and not (movement.text or movement.payer or names_a_session(movement))
    )


def _without_history(tx: Tx, found: Sequence[PlainPayment]) -> list[PlainPayment]:
    """Leave out the payments whose locked order has a case, or for which `record_money` would load other money."""
    carts = shared_references(tx, [one.order_id for one in found if one.has_attempts])
    names = [(one.order_no, one.movement.ids[0], text_alias(one.order_no)) for one in found]
    numbers = [*carts, *(one.order_no for one in found)]
    in_use = set(_IN_USE.column(tx.conn, numbers=numbers, names=[*carts, *(name for own in names for name in own)]))
    return [
        one
        for one, own in zip(found, names, strict=True)
        if in_use.isdisjoint(own) and (not one.has_attempts or in_use.isdisjoint(carts))
    ]


_COLUMNS = (
    *("order_no", "kind", "reference", "amount_minor", "currency", "account"),
    *("at", "recorded_at", "timing", "has_provider_id"),
)
_IDS = Prepared(select(ledger.c.order_no, ledger.c.id).where(among_param(ledger.c.order_no, "keys")))
_ADDED, _ROUTE = among_ids(ledger.c.id, "ids"), bindparam("route", type_=Text)
_RECORD = {
    "transaction_id": ledger.c.id,
    "statement_id": literal_column(str(NO_STATEMENT)),
    "position": literal_column("1"),
    "arrival": func.row_number().over(order_by=ledger.c.id),
    "route": _ROUTE,
    **{name: ledger.c[name] for name in ("at", "recorded_at", "timing", "account")},
}
_ADD_RECORDS = Prepared(records.insert().from_select(list(_RECORD), select(*_RECORD.values()).where(_ADDED)))
_ADD_ALIASES = Prepared(
    aliases.insert().from_select(["alias", "transaction_id"], select(ledger.c.reference, ledger.c.id).where(_ADDED))
)
_SAID = {name: ledger.c[name] for name in ("kind", "reference", "amount_minor", "currency")}
_SAID_WHEN = {**_SAID, "at": Rfc3339(ledger.c.at)}
_DETAIL = case(
    (ledger.c.account.is_(None), json_text(_SAID_WHEN)), else_=json_text({**_SAID_WHEN, "account": ledger.c.account})
)
_AUDIT = audit.PreparedRows(
    "money.recorded",
    select(ledger.c.order_no, _ROUTE.label("reason"), _DETAIL.label("detail")).where(_ADDED).order_by(ledger.c.id),
)
# The values of an order whose first money is its whole price.
COUNT_AS_PAID = {"version": orders.c.version + 1, "paid_minor": orders.c.amount_minor, "updated_at": NOW}
_COUNT = Prepared(orders.update().where(among_ids(orders.c.id, "ids")).values(COUNT_AS_PAID))
# Its money and its state each give an order a new version.
_COUNT_AND_PAY = PreparedChange({**as_paid(), "paid_minor": orders.c.amount_minor, "version": orders.c.version + 2})


def record_plain_payments(tx: Tx, plain: Sequence[PlainPayment], route: Route) -> None:
    """Record payments that `lock_plain_payments` returned, and make their pending orders paid."""
    if not plain:
        return
    rows = [_ledger_row(one.movement, tx.now_ms) for one in plain]
    ids = insert_keyed(tx.conn, ledger, _COLUMNS, rows, _IDS).values()
    _ADD_RECORDS.run(tx.conn, ids=ids, route=route.value)
    _ADD_ALIASES.run(tx.conn, ids=ids)
    _AUDIT.record(tx, ids=ids, route=route.value)
    if to_count := [one.order_id for one in plain if not one.makes_paid]:
        _COUNT.run(tx.conn, ids=to_count, now=tx.now_ms)
    count_and_pay(tx, [one.order_id for one in plain if one.makes_paid])
    if with_attempts := [one.order_id for one in plain if one.makes_paid and one.has_attempts]:
        shut_other_attempts(tx, with_attempts)


def count_and_pay(tx: Tx, order_ids: Sequence[int]) -> None:
    """Make these locked, pending orders paid, whose first money is their whole price and has just been recorded."""
    change(tx, order_ids, State.PENDING, _COUNT_AND_PAY, audit.AuditEntry("order.paid"), event=EventType.PAID)


def _ledger_row(movement: Movement, now_ms: int) -> tuple[object, ...]:
    at_ms, timing = ((movement.at - EPOCH) // MILLISECOND, None) if movement.at else (now_ms, str(Timing.UNSTATED))
    return (
        *(movement.order_no, str(Kind.PAYMENT), movement.ids[0], movement.amount_minor, movement.currency),
        *(movement.account, at_ms, now_ms, timing, has_provider_id(movement.ids)),
    )

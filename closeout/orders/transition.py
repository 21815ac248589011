"""The one guarded write that changes orders, and the column values of each stage."""

from collections.abc import Collection, Mapping
from datetime import datetime

from sqlalchemy import BigInteger, ColumnElement, Text, Update, bindparam, case, cast, literal, null, type_coerce

from closeout.clock import to_ms
from closeout.orders.alarms import HAS_ALARMS, follow_change
from closeout.orders.events import EventType, emit
from closeout.orders.search_index import reindexing
from closeout.services.audit import log as audit
from closeout.store import Tx
from closeout.store.prepared import Prepared
from closeout.store.sql import NOW, among, among_ids
from closeout.store.tables.orders import CloseReason, State, Wait, orders
from closeout.store.writes import update_and_read
from closeout.timers.arming import queue_arming

Values = Mapping[str, object]
Milliseconds = ColumnElement[int]

ACTOR = bindparam("actor", type_=Text)  # as a column value: the name of whoever makes the change
GIVEN = among_ids(orders.c.id, "ids")  # a condition: the order is among the ids that `change` was given
DEADLINE: Milliseconds = type_coerce(orders.c.deadline, BigInteger)
_NOT_CLOSED = dict.fromkeys(
    ("closed_at", "close_reason", "closed_by", "ended_state", "ended_deadline", "late", "reopen_by", "reopen_deadline")
) | {"late_payments": 0, "kept_minor": 0, "collection_missed": False}
_HELD_MINOR = orders.c.paid_minor - orders.c.refunded_minor
_FORFEITED = case(
    ((orders.c.covered_minor == 0) | (_HELD_MINOR <= 0) | (DEADLINE > NOW), 0),
    (_HELD_MINOR < orders.c.forfeit_minor, _HELD_MINOR),  # noqa: SIM300
    else_=orders.c.forfeit_minor,
)
# An order is saved from a wrong close if it becomes paid when a plain timer would have left it closed. Not so one that
# a person had put on hold, or that the shop's own timer is in charge of.
_IS_PAST_DEADLINE = (orders.c.state == State.PENDING.value) & (DEADLINE < NOW)
_IS_SAVED = (
    (_IS_PAST_DEADLINE | (orders.c.close_reason == CloseReason.UNPAID.value))
    & orders.c.wait.is_distinct_from(Wait.HELD.value)
    & ~orders.c.watched
)
_CHANGED = (orders.c.id, orders.c.order_no, HAS_ALARMS)
_OFF_TIMER = dict.fromkeys(("deadline", "due_at", "wait", "review_at"))


class PreparedChange:
    """A change whose SQL is built once, for transitions that nearly every order goes through."""

    def __init__(self, values: Values, *guards: ColumnElement[bool], which: ColumnElement[bool] = GIVEN) -> None:
        self.values = values
        self.update = Prepared(_update(values, which).where(*guards), read=_CHANGED)


def change(
    tx: Tx,
    ids: Collection[int],
    before: str,
    values: Values | PreparedChange,
    why: audit.AuditEntry,
    *,
    event: EventType | None = None,
    arm: bool = True,
    undoes: bool = False,
) -> dict[int, str]:
    """Change those of `ids` that are in the state `before`, and write their audit rows and events.

    Each table gets one statement for the whole batch. Pass `arm=False` if the orders' timers have fired, so that the
    backends need no update, and `undoes=True` if the change takes back the one that led to `before`. Returns the
    numbers of the changed orders, by id.
    """
    if not ids:
        return {}
    given = {"ids": ids, "before": str(before), "now": tx.now_ms, "actor": tx.actor.name}
    if isinstance(values, PreparedChange):
        rows, values = values.update.run(tx.conn, **given), values.values
    else:
        with reindexing(tx, ids, values):
            rows = list(update_and_read(tx.conn, _update(values), *_CHANGED, params=given))
    if changed := {order_id: order_no for order_id, order_no, _ in rows}:
        audit.record_changes(tx, changed, why, before=before)
        if "due_at" in values and (with_alarms := [order_id for order_id, _, has_alarms in rows if has_alarms]):
            follow_change(tx, with_alarms, before, undoes=undoes)
        if event:
            emit(tx, changed, event)
        if arm and "due_at" in values:
            queue_arming(tx, changed)
    return changed


def annotate(tx: Tx, ids: Collection[int], values: Values) -> None:
    """Update bookkeeping columns of locked orders, never state or money, with no new version, audit row or event."""
    if ids:
        with reindexing(tx, ids, values):
            tx.conn.execute(orders.update().where(among(orders.c.id, ids)).values(dict(values)), {"now": tx.now_ms})
        if values.get("due_at") is not None:
            queue_arming(tx, ids)


def ms(instant: datetime | None) -> Milliseconds:
    return cast(null(), BigInteger) if instant is None else literal(to_ms(instant), BigInteger)


def due_for(deadline: Milliseconds) -> Milliseconds:
    """Return the due time for a deadline, but never one in the past, which would be measured as a backend's lag."""
    due = deadline + orders.c.grace_ms
    return case((orders.c.watched, null()), (due < NOW, NOW), else_=due)


def on_timer(deadline: Milliseconds = DEADLINE) -> Values:
    """Return the values that put an order on its timer and end any wait, including a hold."""
    return {"deadline": deadline, "due_at": due_for(deadline), "wait": None, "review_at": None}


def on_timer_unless_held(deadline: Milliseconds = DEADLINE) -> Values:
    """Return the values that put an order on its timer, unless it is on hold or is being forced closed."""
    return _on_timer_unless((orders.c.wait == Wait.HELD.value) | (orders.c.wait == Wait.FORCING.value), deadline)


def _on_timer_unless(held: ColumnElement[bool], deadline: Milliseconds) -> Values:
    due_at = case((held, null()), else_=due_for(deadline))
    return {"deadline": deadline, "due_at": due_at, "wait": case((held, orders.c.wait))}


def on_hold(tx: Tx, review_at: datetime | None = None) -> Values:
    return {"due_at": None, "wait": Wait.HELD.value, "review_at": review_at or tx.now + tx.settings.hold_review}


def as_pending(deadline: datetime) -> Values:
    unpaid = dict.fromkeys(("paid_at", "saved_at", "collect_by"))
    return {"state": State.PENDING.value, **unpaid, **_NOT_CLOSED, **on_timer(ms(deadline))}


def as_paid() -> Values:
    shipment = on_timer(orders.c.shipment_ms + NOW)
    paid = {"paid_at": NOW, "saved_at": case((_IS_SAVED, NOW), else_=orders.c.saved_at), "collect_by": None}
    return {"state": State.PAID.value, **paid, **_NOT_CLOSED, **shipment}


def as_shipped() -> Values:
    receipt = _on_timer_unless(orders.c.wait == Wait.HELD.value, orders.c.receipt_ms + NOW)
    return {"state": State.SHIPPED.value, **receipt}


def as_shipped_unpaid() -> Values:
    untimed = {"deadline": None, "due_at": None, "wait": case((orders.c.wait == Wait.HELD.value, orders.c.wait))}
    return {"state": State.SHIPPED.value, "collect_by": orders.c.collection_ms + NOW, **untimed}


def as_collected(state: State) -> Values:
    """Return the values of an order in this state that was shipped unpaid, once its money has come."""
    return {"paid_at": NOW, "collect_by": None, **(as_shipped() if state == State.SHIPPED else _OFF_TIMER)}


def collected_by(limit: datetime) -> Values:
    """Return the values that move the limit for the money of an order that was shipped unpaid."""
    return {"collect_by": limit, "collection_missed": False, "due_at": None}


def as_completed() -> Values:
    return _ended(State.COMPLETED)


def as_closed(reason: CloseReason, by: object = ACTOR) -> Values:
    closed = {**_ended(State.CLOSED), "closed_at": NOW, "close_reason": reason.value, "closed_by": by}
    return closed | ({"kept_minor": _FORFEITED} if reason == CloseReason.UNPAID else {})


def as_before_the_close() -> Values:
    return {**_NOT_CLOSED, "state": orders.c.ended_state, "deadline": orders.c.ended_deadline}


def _update(values: Values, which: ColumnElement[bool] = GIVEN) -> Update:
    # A plain comparison would let the planner walk all orders of that state, in place of looking up the ids.
    update = orders.update().where(which, orders.c.state.concat("") == bindparam("before"))
    return update.values({"version": orders.c.version + 1, "updated_at": NOW, **values})


def _ended(state: State) -> Values:
    return {"state": state.value, "ended_state": orders.c.state, "ended_deadline": orders.c.deadline, **_OFF_TIMER}

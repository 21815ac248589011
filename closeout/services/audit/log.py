"""Writing audit rows, always in the transaction of the change that they describe."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Select, bindparam, func, literal, select

from closeout.store import Tx
from closeout.store.bulk import insert_rows
from closeout.store.prepared import Prepared
from closeout.store.sql import among_ids
from closeout.store.tables.audit import audit
from closeout.store.tables.orders import orders

ROUTINE_ACTIONS = frozenset(
    {
        "order.created",
        "order.paid",
        "order.instalment_paid",
        "order.shipped",
        "order.completed",
        "order.closed",
        "order.cancelled",
        "order.attempt_added",
        "order.waited",
        "order.mirrored",
        "order.removed",
        "money.recorded",
        "gateway.answered",
        "gateway.answered_early",
        "reminder.fired",
        "reminder.dropped",
        "timer.set",
        "timer.moved",
        "timer.removed",
        "timer.fired",
        "timer.lapsed",
    }
)


class AuditEntry(NamedTuple):
    action: str  # "subject.verb"
    order_no: str | None = None
    reason: str | None = None
    detail: Mapping[str, object] | None = None


_COMMON = ("at", "actor", "actor_kind", "routine", "action")
_GIVEN = (*_COMMON, "before", "reason", "detail")
_FOR_ORDERS = Prepared(
    audit.insert().from_select(
        [*_GIVEN, "order_no", "after", "deadline"],
        select(
            *(bindparam(name, type_=audit.c[name].type) for name in _GIVEN),
            orders.c.order_no,
            orders.c.state,
            func.coalesce(orders.c.deadline, orders.c.ended_deadline),
        ).where(among_ids(orders.c.id, "ids")),
    )
)


def record(tx: Tx, action: str, /, *, order_no: str | None = None, reason: str | None = None, **detail: object) -> None:
    """Write one audit row for something other than a change to an order's row. `detail` must hold no secret."""
    record_all(tx, [AuditEntry(action, order_no, reason, detail or None)])


def record_all(tx: Tx, entries: Sequence[AuditEntry]) -> None:
    insert_rows(tx.conn, audit, [_who_and_when(tx, entry.action) | entry._asdict() for entry in entries])


def record_changes(tx: Tx, order_ids: Collection[int], entry: AuditEntry, *, before: str | None) -> None:
    """Write an audit row for each of these orders, which have just been changed from the state `before`."""
    given = _who_and_when(tx, entry.action) | entry._asdict() | {"before": before}
    _FOR_ORDERS.run(tx.conn, ids=order_ids, **{name: given[name] for name in _GIVEN})


def record_selected(tx: Tx, action: str, rows: Select[*tuple[Any, ...]]) -> None:
    """Write an audit row for each row of a query, whose columns must be labelled as those of `audit`."""
    common = _who_and_when(tx, action) | {"action": action}
    query = rows.add_columns(*(literal(value, audit.c[name].type).label(name) for name, value in common.items()))
    tx.conn.execute(audit.insert().from_select(query.selected_columns.keys(), query))


class PreparedRows:
    """`record_selected` with its SQL built once, for rows that nearly every order has."""

    def __init__(self, action: str, rows: Select[*tuple[Any, ...]]) -> None:
        query = rows.add_columns(*(bindparam(name, type_=audit.c[name].type).label(name) for name in _COMMON))
        self._action, self._insert = action, Prepared(audit.insert().from_select(query.selected_columns.keys(), query))

    def record(self, tx: Tx, **values: object) -> None:
        """Write the rows that the query selects with these parameters."""
        self._insert.run(tx.conn, action=self._action, **_who_and_when(tx, self._action), **values)


def record_removals(tx: Tx, states: Mapping[str, str]) -> None:
    """Write an audit row for each order that retention removed. `states` maps their numbers to their last states."""
    common = _who_and_when(tx, "order.removed") | {"action": "order.removed"}
    insert_rows(tx.conn, audit, [common | {"order_no": number, "before": state} for number, state in states.items()])


def _who_and_when(tx: Tx, action: str) -> dict[str, object]:
    routine = action in ROUTINE_ACTIONS and not tx.actor.is_human
    return {"at": tx.now_ms, "actor": tx.actor.name, "actor_kind": tx.actor.kind.value, "routine": routine}

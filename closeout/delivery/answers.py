"""Recording the shop's answers. Each is judged against the order as it is now, not as the event showed it."""

from collections.abc import Sequence

from sqlalchemy import bindparam, func, select

from closeout.audit import log as audit
from closeout.backoff import retry_delay
from closeout.delivery.queue import IS_FIRST, Parcel, bring_forward, parcels
from closeout.delivery.refusals import shop_refused
from closeout.delivery.shop import Answer, Reception
from closeout.errors import Conflict
from closeout.events.outbox import EventType
from closeout.orders.model import Order, orders_by_id
from closeout.orders.reopening import shop_agreed_to_reopen, shop_refused_to_reopen
from closeout.store import Tx
from closeout.store.bulk import insert_rows
from closeout.store.sql import among
from closeout.store.tables.events import deliveries, delivery_log

Answered = tuple[Parcel, Answer]

_FAIL = deliveries.update().where(deliveries.c.event_id == bindparam("failed_id"))
_WAIT_BEHIND = deliveries.update().where(deliveries.c.order_id == bindparam("failed_order"))


def record_answers(tx: Tx, answered: Sequence[Answered]) -> None:
    # Orders are locked before their deliveries, as everywhere.
    to_judge = {parcel.order_id for parcel, answer in answered if _has_consequences(parcel, answer)}
    locked = {order.id: order for order in orders_by_id(tx, to_judge, lock=True)} if to_judge else {}
    outstanding = select(deliveries.c.event_id, deliveries.c.failures).order_by(deliveries.c.event_id)
    outstanding = outstanding.where(among(deliveries.c.event_id, [parcel.event_id for parcel, _ in answered]))
    failures = {row.event_id: row.failures for row in tx.conn.execute(outstanding.with_for_update())}
    # One that has gone was answered to somebody else, after our lease ran out.
    live = {parcel.event_id: (parcel, answer) for parcel, answer in answered if parcel.event_id in failures}.values()
    insert_rows(tx.conn, delivery_log, [_log_row(tx, *pair) for pair in live])
    _put_off(tx, [pair for pair in live if pair[1].outcome == Reception.FAILED], failures)
    done = [pair for pair in live if pair[1].outcome != Reception.FAILED]
    tx.conn.execute(deliveries.delete().where(among(deliveries.c.event_id, [parcel.event_id for parcel, _ in done])))
    if recovered := [parcel.order_id for parcel, _ in done if failures[parcel.event_id]]:
        bring_forward(tx, recovered)
    for parcel, answer in done:
        if parcel.order_id in locked:
            _judge(tx, locked[parcel.order_id], parcel, answer)


def mark_handled_by_hand(tx: Tx, order: Order, note: str) -> None:
    """End a locked order's failing delivery as if the shop had accepted it, so that its later events can go."""
    failing = (deliveries.c.order_id == order.id) & deliveries.c.failed_since.is_not(None) & IS_FIRST
    event_ids = tx.conn.scalars(select(deliveries.c.event_id).where(failing)).all()
    if not event_ids:
        raise Conflict("no_failed_delivery", "Order %(order_no)s has no failing delivery.", order_no=order.order_no)
    (parcel,) = parcels(tx, event_ids)
    event = parcel.document
    audit.record(tx, "delivery.handled", order_no=order.order_no, event=event["id"], type=event["type"], note=note)
    record_answers(tx, [(parcel, Answer(Reception.BY_HAND))])


def _has_consequences(parcel: Parcel, answer: Answer) -> bool:
    asked = parcel.document["type"] == EventType.REOPEN_REQUESTED
    return answer.outcome == Reception.REFUSED or (asked and answer.outcome != Reception.FAILED)


def _judge(tx: Tx, order: Order, parcel: Parcel, answer: Answer) -> None:
    if parcel.document["type"] != EventType.REOPEN_REQUESTED:
        shop_refused(tx, order, parcel)
    elif answer.outcome == Reception.REFUSED:
        shop_refused_to_reopen(tx, order)
    else:
        shop_agreed_to_reopen(tx, order)


def _put_off(tx: Tx, failed: Sequence[Answered], failures: dict[int, int]) -> None:
    if not failed:
        return
    retries = [
        {"failed_order": parcel.order_id, "next_at": tx.now + retry_delay(failures[parcel.event_id] + 1)}
        for parcel, _ in failed
    ]
    tx.conn.execute(_WAIT_BEHIND, retries)
    counted = _FAIL.values(
        leased_until=None,
        failures=deliveries.c.failures + 1,
        failed_since=func.coalesce(deliveries.c.failed_since, tx.now_ms),
    )
    causes = [{"failed_id": p.event_id, "cause": a.cause, "cause_params": {"status": a.status}} for p, a in failed]
    tx.conn.execute(counted, causes)
    audit.record_all(tx, [_first_failure(*pair) for pair in failed if not failures[pair[0].event_id]])


def _first_failure(parcel: Parcel, answer: Answer) -> audit.Entry:
    event = parcel.document
    detail = {"event": event["id"], "type": event["type"], "status": answer.status}
    return audit.Entry("delivery.failed", event["data"]["order_no"], answer.cause, detail)


def _log_row(tx: Tx, parcel: Parcel, answer: Answer) -> dict[str, object]:
    where = {"event_id": parcel.event_id, "order_id": parcel.order_id, "at": tx.now_ms}
    return where | {"outcome": answer.outcome.value, "status": answer.status, "cause": answer.cause}

"""Recording the shop's answers. Each is applied to the order as it is now, not as the event showed it."""

from collections.abc import Sequence
from datetime import timedelta
from enum import StrEnum

from sqlalchemy import bindparam, func, select

from closeout.errors import Conflict
from closeout.orders.actions import shop_agreed_to_reopen, shop_refused_to_reopen, undo_close
from closeout.orders.attempts import unqueue_attempts
from closeout.orders.cases import CaseKind, NewCase, open_cases
from closeout.orders.evaluation import evaluate_orders
from closeout.orders.events import ALARM_EVENTS, EventType
from closeout.orders.model import LIVE, Order, orders_by_id
from closeout.orders.transition import change, on_hold
from closeout.retries import DEFAULT_BACKOFF
from closeout.services.audit import log as audit
from closeout.shop.delivery.queue import LEASE, Delivery, bring_forward, failing_delivery, give_back
from closeout.shop.delivery.webhooks import DeliveryOutcome, ShopAnswer
from closeout.store import Tx
from closeout.store.bulk import insert_rows
from closeout.store.sql import among
from closeout.store.tables.orders import CloseReason, deliveries, delivery_log


def shop_refused(tx: Tx, order: Order, delivery: Delivery) -> None:
    """Open a case for a 409 to any event but a request to reopen, since the shop knows something that we do not.

    A close that the shop refused is undone, and a live order is put on hold.
    """
    event = delivery.document
    detail = {"event": event["id"], "type": event["type"]}
    amount_minor = event["data"].get("refund_due_minor", order.amount_minor)
    kind = CaseKind.SHOP_REFUSED
    open_cases(tx, [NewCase(kind, order.order_no, order.order_no, amount_minor, order.currency, detail)])
    if _is_our_current_close(order, delivery):
        undo_close(tx, order, on_hold(tx), audit.AuditEntry("order.close_refused", reason=kind, detail=detail))
        evaluate_orders(tx, [order.id])
    elif order.state in LIVE:
        change(tx, [order.id], order.state, on_hold(tx), audit.AuditEntry("order.held", reason=kind, detail=detail))
        unqueue_attempts(tx, [order.id])
    else:
        audit.record_all(tx, [audit.AuditEntry("delivery.refused", order.order_no, kind, detail)])


def _is_our_current_close(order: Order, delivery: Delivery) -> bool:
    return (
        delivery.document["type"] == EventType.CLOSED
        and order.closed_at == delivery.closed_at
        and order.close_reason != CloseReason.CANCELLED
    )


Answered = tuple[Delivery, ShopAnswer]

_FAIL = deliveries.update().where(deliveries.c.event_id == bindparam("failed_id"))
_WAIT_BEHIND = deliveries.update().where(deliveries.c.order_id == bindparam("failed_order"))


class Reopening(StrEnum):
    """What became of a request to reopen, according to a person."""

    STOCK_TAKEN = "stock_taken"
    STOCK_NOT_TAKEN = "stock_not_taken"


def record_answers(tx: Tx, answered: Sequence[Answered]) -> None:
    # Orders are locked before their deliveries, as everywhere.
    affected = {delivery.order_id for delivery, answer in answered if _has_consequences(delivery, answer)}
    locked = {order.id: order for order in orders_by_id(tx, affected, lock=True)} if affected else {}
    outstanding = select(deliveries.c.event_id, deliveries.c.failures).order_by(deliveries.c.event_id)
    outstanding = outstanding.where(among(deliveries.c.event_id, [delivery.event_id for delivery, _ in answered]))
    failures = {row.event_id: row.failures for row in tx.conn.execute(outstanding.with_for_update())}
    # A delivery that has gone was completed by another worker, after our lease expired.
    live = {
        delivery.event_id: (delivery, answer) for delivery, answer in answered if delivery.event_id in failures
    }.values()
    insert_rows(tx.conn, delivery_log, [_log_row(tx, *pair) for pair in live])
    _put_off(tx, [pair for pair in live if pair[1].outcome == DeliveryOutcome.FAILED], failures)
    give_back(tx, [delivery.event_id for delivery, answer in live if answer.outcome == DeliveryOutcome.IN_PART])
    done = [pair for pair in live if pair[1].outcome not in (DeliveryOutcome.FAILED, DeliveryOutcome.IN_PART)]
    tx.conn.execute(
        deliveries.delete().where(among(deliveries.c.event_id, [delivery.event_id for delivery, _ in done]))
    )
    if recovered := [delivery.order_id for delivery, _ in done if failures[delivery.event_id]]:
        bring_forward(tx, recovered)
    for delivery, answer in done:
        if _has_consequences(delivery, answer):
            _apply_answer(tx, locked[delivery.order_id], delivery, answer)


def mark_handled_by_hand(tx: Tx, order: Order, note: str, reopening: Reopening | None = None) -> None:
    """End a locked order's failing delivery, so that its later events can be sent.

    For a request to reopen, the person must give the shop's answer as `reopening`.
    """
    delivery = failing_delivery(tx, order.id)
    if delivery is None:
        raise Conflict("no_failed_delivery", "Order %(order_no)s has no failing delivery.", order_no=order.order_no)
    event, asked = delivery.document, _asks_to_reopen(delivery)
    if asked:
        _require_answer(tx, order, delivery, reopening)
    detail = {"event": event["id"], "type": event["type"], "note": note}
    audit.record_all(tx, [audit.AuditEntry("delivery.handled", order.order_no, reopening if asked else None, detail)])
    record_answers(tx, [(delivery, ShopAnswer(DeliveryOutcome.BY_HAND))])
    if asked and reopening == Reopening.STOCK_TAKEN:
        shop_agreed_to_reopen(tx, order, audit.AuditEntry("order.reopened", reason=reopening))
    elif asked:
        shop_refused_to_reopen(tx, order, audit.AuditEntry("order.kept_closed", reason=reopening))


def _require_answer(tx: Tx, order: Order, request: Delivery, reopening: Reopening | None) -> None:
    if reopening is None:
        raise Conflict(
            "reopening_unanswered",
            "The shop was asked to reopen order %(order_no)s. Say whether it has reserved the stock again.",
            field="reopening",
            order_no=order.order_no,
        )
    being_sent = select(~LEASE.is_free(tx)).where(deliveries.c.event_id == request.event_id)
    if tx.conn.scalar(being_sent.with_for_update()):  # the shop's own answer may contradict the person's
        raise Conflict(
            "reopening_under_way",
            "The shop is being asked about order %(order_no)s at this moment. Try again in a few seconds.",
            order_no=order.order_no,
        )


def _asks_to_reopen(delivery: Delivery) -> bool:
    return bool(delivery.document["type"] == EventType.REOPEN_REQUESTED)


def _has_consequences(delivery: Delivery, answer: ShopAnswer) -> bool:
    if answer.outcome == DeliveryOutcome.REFUSED:
        return delivery.document["type"] not in ALARM_EVENTS
    return answer.outcome in (DeliveryOutcome.ACCEPTED, DeliveryOutcome.ALREADY_DONE) and _asks_to_reopen(delivery)


def _apply_answer(tx: Tx, order: Order, delivery: Delivery, answer: ShopAnswer) -> None:
    if not _asks_to_reopen(delivery):
        shop_refused(tx, order, delivery)
    elif answer.outcome == DeliveryOutcome.REFUSED:
        shop_refused_to_reopen(tx, order, audit.AuditEntry("order.reopen_refused", reason="shop_refused"))
    else:
        shop_agreed_to_reopen(tx, order, audit.AuditEntry("order.reopened", reason="shop_agreed"))


def _put_off(tx: Tx, failed: Sequence[Answered], failures: dict[int, int]) -> None:
    if not failed:
        return
    retries = [
        {"failed_order": delivery.order_id, "next_at": tx.now + _retry_wait(answer, failures[delivery.event_id] + 1)}
        for delivery, answer in failed
    ]
    tx.conn.execute(_WAIT_BEHIND, retries)
    counted = _FAIL.values(
        leased_until=None,
        failures=deliveries.c.failures + 1,
        failed_since=func.coalesce(deliveries.c.failed_since, tx.now_ms),
    )
    causes = [{"failed_id": p.event_id, "cause": a.cause, "cause_params": _params(a)} for p, a in failed]
    tx.conn.execute(counted, causes)
    audit.record_all(tx, [_first_failure(*pair) for pair in failed if not failures[pair[0].event_id]])


def _retry_wait(answer: ShopAnswer, failures: int) -> timedelta:
    """Return the delay before a retry. Retry-After can only lengthen it, so an event that always fails cannot spin."""
    return max(DEFAULT_BACKOFF.delay(failures), answer.retry_after or timedelta())


def _first_failure(delivery: Delivery, answer: ShopAnswer) -> audit.AuditEntry:
    event = delivery.document
    detail = {"event": event["id"], "type": event["type"], **_params(answer)}
    return audit.AuditEntry("delivery.failed", event["data"]["order_no"], answer.cause, detail)


def _log_row(tx: Tx, delivery: Delivery, answer: ShopAnswer) -> dict[str, object]:
    where = {"event_id": delivery.event_id, "order_id": delivery.order_id, "at": tx.now_ms}
    why = {"cause": answer.cause, "cause_params": answer.params}
    return where | why | {"outcome": answer.outcome.value, "status": answer.status}


def _params(answer: ShopAnswer) -> dict[str, object]:
    return {"status": answer.status, **(answer.params or {})}

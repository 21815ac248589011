"""What an order's page shows, including its timeline of audit rows, timers, the shop's answers and statement lines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import Row, select

from closeout.backoffice.casework.suggestions import Suggestion, likely_payments
from closeout.backoffice.wording.labels import EVENTS, cause_of
from closeout.backoffice.wording.reader import Reader
from closeout.backoffice.wording.story import sentence
from closeout.language import N_
from closeout.money import format_money
from closeout.orders.actions import needs_new_deadline
from closeout.orders.attempts import MAX_ATTEMPTS
from closeout.orders.cases import Case, cases_of_orders
from closeout.orders.evaluation import shortfall_minor
from closeout.orders.instalments import Instalment, schedule_of
from closeout.orders.ledger.entries import Entry, find_entries
from closeout.orders.ledger.storage import with_records
from closeout.orders.model import Order, get_order
from closeout.orders.named_timers import NamedTimer, read_timers
from closeout.services.audit.search import AuditFilter, AuditRow, search
from closeout.settings.model import BACKENDS
from closeout.shop.delivery.queue import failing_delivery
from closeout.shop.delivery.webhooks import DeliveryOutcome
from closeout.store import Tx
from closeout.store.sql import among
from closeout.store.tables.ledger import ledger
from closeout.store.tables.orders import State, attempts, delivery_log, events
from closeout.store.tables.reconcile import statements
from closeout.timeouts.closing import gateway_unanswered
from closeout.timeouts.failures import Failure, FailureFilter, list_failures
from closeout.timeouts.inquiries.progress import AccountProgress, progress_for_order

MOST_ROWS = 300
_ANSWERS = {
    DeliveryOutcome.ACCEPTED: N_("The shop accepted %(type)s."),
    DeliveryOutcome.REFUSED: N_("The shop answered %(type)s with a refusal."),
    DeliveryOutcome.FAILED: N_("Sending %(type)s to the shop failed. %(cause)s"),
    DeliveryOutcome.ALREADY_DONE: N_("The shop's database already showed the change, so %(type)s was not needed."),
    DeliveryOutcome.IN_PART: N_("The shop had closed the order, and reopened it so that it can be marked paid."),
    DeliveryOutcome.UNPROVEN: N_("The shop accepted %(type)s, but its database still showed the order as closed."),
    DeliveryOutcome.LEFT_TO_PERSON: N_("There is no way to send %(type)s to the shop, so it was left to a person."),
}
_FAILED_OFTEN = N_("Sending %(type)s to the shop failed %(count)s times, last at %(time)s. %(cause)s")
_TIMEOUTS = ("order.closed", "order.completed")
_WAITED = {"order.waited", "order.released"}
_ARMED_LATE = {"order.created", "order.extended", "order.taken_over", "order.close_withdrawn"}


class TimelineItem(NamedTuple):
    at: datetime
    kind: str  # the audit row's action, or one of this module's own
    words: str
    row: AuditRow | None = None


def _timeline(
    tx: Tx, reader: Reader, order: Order, rows: Sequence[AuditRow], money: Sequence[Entry]
) -> list[TimelineItem]:
    """Build an order's timeline, oldest first. Within one instant, causes come before their effects."""
    # Each try at a delivery is in the delivery log, which says more than the row for the first failure.
    audited = [
        TimelineItem(row.at, row.action, sentence(reader, row), row) for row in rows if row.action != "delivery.failed"
    ]
    causes = [*_timers(tx, reader, order, rows), *_statement_lines(tx, reader, money), *_deliveries(tx, reader, order)]
    return sorted([*causes, *audited], key=lambda item: item.at)


def _timers(tx: Tx, reader: Reader, order: Order, rows: Sequence[AuditRow]) -> Iterator[TimelineItem]:
    timed_out = [row for row in rows if row.action in _TIMEOUTS and row.reason != "confirmed"]
    firings = {(row.at, row.actor, row.deadline) for row in timed_out if row.actor in BACKENDS}
    if order.fired_at and order.fired_by in BACKENDS:  # the close first waited for a gateway or a source
        earlier = [row.deadline for row in rows if row.deadline and row.at <= order.fired_at]
        firings.add((order.fired_at, order.fired_by, earlier[-1] if earlier else None))
    passed = {order.deadline, *(row.deadline for row in timed_out), *(deadline for _, _, deadline in firings)}
    for deadline in sorted(one for one in passed if one and one <= tx.now):
        yield TimelineItem(deadline, "deadline", reader.say(N_("The deadline passed.")))
    for at, backend, due in firings:
        yield TimelineItem(at, "fired", _firing(reader, order, backend, due or at, at, rows))


def _firing(
    reader: Reader, order: Order, backend: str, deadline: datetime, at: datetime, rows: Sequence[AuditRow]
) -> str:
    """Say that a backend fired. Its delay is given only if the order was on its timer all that time."""
    due = deadline + timedelta(milliseconds=order.grace_ms)
    meanwhile = {row.action for row in rows if due < row.at <= at or (row.at == due and row.action == "order.waited")}
    if meanwhile & _WAITED:
        words = N_("The wait was over, and the backend %(backend)s fired.")
    elif meanwhile & _ARMED_LATE:
        words = N_("The order came on its timer past its deadline, and the backend %(backend)s fired.")
    elif order.grace_ms:
        words = N_("The backend %(backend)s fired, %(late)s after the grace period ended.")
    else:
        words = N_("The backend %(backend)s fired, %(late)s after the deadline.")
    return reader.say(words, {"backend": backend, "late": reader.span(at - due)})


def _deliveries(tx: Tx, reader: Reader, order: Order) -> Iterator[TimelineItem]:
    query = select(delivery_log, events.c.type).join_from(delivery_log, events, events.c.id == delivery_log.c.event_id)
    query = query.where(delivery_log.c.order_id == order.id, among(delivery_log.c.outcome, _ANSWERS))
    tries = tx.conn.execute(query.order_by(delivery_log.c.id.desc()).limit(MOST_ROWS)).all()[::-1]
    for _, alike in groupby(tries, lambda one: (one.event_id, one.outcome, one.cause, one.status)):
        first, *others = alike
        places = {
            "type": reader.label(EVENTS, first.type),
            "cause": cause_of(reader, first.cause, {"status": first.status, **(first.cause_params or {})}),
        }
        if others and first.outcome == DeliveryOutcome.FAILED:
            words = reader.say(_FAILED_OFTEN, places | {"count": len(others) + 1, "time": reader.time(others[-1].at)})
        else:
            words = reader.say(_ANSWERS[first.outcome], places)
        yield TimelineItem(first.at, f"shop.{first.outcome}", words)


def _statement_lines(tx: Tx, reader: Reader, money: Sequence[Entry]) -> Iterator[TimelineItem]:
    for entry in money:
        origin = entry.line and entry.line.origin
        statement_id, line_no = (origin.statement_id, origin.line_no) if origin else (None, None)
        if statement_id and (
            found := tx.conn.execute(select(statements).where(statements.c.id == statement_id)).first()
        ):
            places = {
                "line": line_no,
                "name": found.name,
                "amount": format_money(entry.transaction_minor, entry.currency),
                "reference": reader.id(entry.reference),
            }
            words = reader.say(N_("Line %(line)s of the statement %(name)s lists %(amount)s (%(reference)s)."), places)
            yield TimelineItem(found.imported_at or tx.now, "statement", words)


@dataclass(frozen=True, slots=True)
class OrderDetails:
    order: Order
    timeline: list[TimelineItem]
    is_whole: bool  # false where the oldest audit rows are left out
    last_audit_id: int
    money: list[Entry]
    instalments: list[Instalment]
    likely_payments: list[Suggestion]
    shortfall_minor: int
    attempts: list[Row[*tuple[Any, ...]]]
    timers: list[NamedTimer]
    failures: list[Failure]
    failing_event_type: str | None
    open_cases: list[Case]
    gateway_unanswered: bool
    gateway_queues: list[AccountProgress]
    reopens_unpaid: bool


def read_order_details(tx: Tx, reader: Reader, order_no: str) -> OrderDetails:
    order = get_order(tx, order_no)
    rows, older = search(tx, AuditFilter(order_no=order_no), limit=MOST_ROWS)
    money = with_records(tx, find_entries(tx, ledger.c.order_no == order_no, limit=MOST_ROWS))
    return OrderDetails(
        order=order,
        timeline=_timeline(tx, reader, order, rows[::-1], money),
        is_whole=older is None,
        last_audit_id=rows[0].id if rows else 0,
        money=money,
        instalments=schedule_of(order),
        likely_payments=likely_payments(tx, order),
        shortfall_minor=shortfall_minor(order),
        attempts=list(tx.conn.execute(select(attempts).where(attempts.c.order_id == order.id).order_by(attempts.c.id))),
        timers=read_timers(order.timers),
        failures=list_failures(tx, FailureFilter(order_id=order.id), limit=MAX_ATTEMPTS),
        failing_event_type=delivery.document["type"] if (delivery := failing_delivery(tx, order.id)) else None,
        open_cases=[case for case in cases_of_orders(tx, [order_no]) if case.resolved_at is None],
        gateway_unanswered=gateway_unanswered(tx, order),
        gateway_queues=progress_for_order(tx, order.id) if order.wait else [],
        reopens_unpaid=order.state == State.CLOSED and needs_new_deadline(tx, order),
    )


def changes_since(tx: Tx, order_no: str, audit_id: int, *, limit: int = 5) -> list[AuditRow]:
    """Return an order's latest few audit rows after `audit_id`, oldest first."""
    return [row for row in search(tx, AuditFilter(order_no=order_no), limit=limit).rows[::-1] if row.id > audit_id]

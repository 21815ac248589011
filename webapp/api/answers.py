"""The API's response models. They describe it in OpenAPI, and a test checks the real responses against them."""

from datetime import datetime
from typing import Any

from flask import Response, jsonify
from pydantic import BaseModel, Field

from closeout.clock import rfc3339
from closeout.orders.cases import CaseKind
from closeout.orders.events import EventType, order_document
from closeout.orders.model import get_order
from closeout.orders.named_timers import TimerStatus
from closeout.store import Tx
from closeout.store.tables.orders import CloseReason, State, Wait


def order_answer(tx: Tx, order_no: str) -> Response:
    return jsonify(order_document(get_order(tx, order_no), tx.now))


def document(model: type[BaseModel], row: object) -> dict[str, object]:
    """Return the attributes of a row that a response model lists, ready for JSON."""
    values = {name: getattr(row, name) for name in model.model_fields}
    return {name: rfc3339(value) if isinstance(value, datetime) else value for name, value in values.items()}


class Timer(BaseModel):
    name: str
    deadline: datetime
    while_states: list[State] | None
    status: TimerStatus = Field(description="`lapsed` if its time came and no event was sent.")


class Instalment(BaseModel):
    amount_minor: int
    deadline: datetime
    paid: bool


class Order(BaseModel):
    order_no: str
    state: State
    overdue: bool
    amount_minor: int
    paid_minor: int
    refunded_minor: int
    written_off_minor: int
    kept_minor: int = Field(description="The deposit that the shop keeps, since a later instalment was missed.")
    currency: str
    instalments: list[Instalment]
    pay_on_delivery: bool
    collect_by: datetime | None = Field(description="While it is shipped and unpaid: when that becomes a case.")
    deadline: datetime | None = Field(description="Of the present stage.")
    created_at: datetime
    closed_at: datetime | None
    close_reason: CloseReason | None
    closed_by: str | None = Field(description="A backend's name, `reconcile`, or who asked.")
    version: int
    held: bool
    waiting: Wait | None = Field(description="Why the order is off its timer.")
    policy: str
    account: str | None
    metadata: dict[str, Any]
    timers: list[Timer] = Field(description="Its named timers, soonest first.")


class OrderPage(BaseModel):
    orders: list[Order]
    next_cursor: str | None


class BatchResult(BaseModel):
    created: int
    existing: int


class PaymentResult(BaseModel):
    order_no: str
    payment_id: str
    created: bool = Field(description="False if it was known already, from the shop, a gateway or a statement.")
    state: State | None = Field(description="Its order's, after the whole batch. Null if the order is not known yet.")


class PaymentBatchResult(BatchResult):
    payments: list[PaymentResult] = Field(description="One for each payment, in the order sent.")


class EventOrder(Order):
    refund_due_minor: int | None = Field(None, description="On `order.refund_due` only: all that is owed now.")
    remind_before_seconds: int | None = Field(None, description="On `order.reminder` only: which reminder it is.")
    timer: str | None = Field(None, description="On `order.timer` only: the timer's name.")


class Event(BaseModel):
    id: str
    type: EventType
    timestamp: datetime
    data: EventOrder


class EventPage(BaseModel):
    events: list[Event]
    next_cursor: str


class Case(BaseModel):
    id: int
    kind: CaseKind
    order_no: str | None
    amount_minor: int | None
    currency: str | None
    params: dict[str, Any]
    owner: str | None
    opened_at: datetime
    resolved_at: datetime | None
    resolution: str | None


class CasePage(BaseModel):
    cases: list[Case]
    next_cursor: str | None

"""The API routes that set and remove an order's named timers."""

from typing import Annotated

from apiflask import APIBlueprint
from flask import Response
from pydantic import BaseModel, ConfigDict, Field

from closeout.clock import MILLISECOND, to_ms
from closeout.names import MAX_LENGTH, checked_timer_name
from closeout.orders import alarms
from closeout.orders.model import order_to_change
from closeout.orders.named_timers import NamedTimer
from closeout.settings.policies import WhileStates
from webapp.api import answers
from webapp.api.auth import caller
from webapp.api.requests import ActionIn, Note, Timed, Version, rule
from webapp.services import store

bp = APIBlueprint("timers", __name__, url_prefix="/orders/<order_no:order_no>/timers", tag="Timers")


class TimerIn(ActionIn, Timed):
    name: Annotated[str, Field(min_length=1, max_length=MAX_LENGTH, examples=["group_buy"]), rule(checked_timer_name)]
    while_states: WhileStates | None = Field(
        None, description="It fires only if the order is in one of these states when its time comes."
    )


class RemovalQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    reason: Note | None = None
    version: Version = None


@bp.post("")
@bp.input(TimerIn, arg_name="body")
@bp.output(answers.Order)
def set_timer(order_no: str, body: TimerIn) -> Response:
    """Set or move a named timer

    It fires once, as `order.timer`, and changes no state. A repeat is compared as it was sent and changes nothing, even
    after the timer has fired. To start the same `timeout_seconds` afresh, remove the timer first.
    """
    with store().write(caller()) as tx:
        timeout_ms = body.timeout // MILLISECOND if body.timeout else None
        timer = NamedTimer(body.name, to_ms(body.end(tx.now)), body.while_states, timeout_ms=timeout_ms)
        alarms.set_timer(tx, order_to_change(tx, order_no, body.version), timer, body.reason)
        return answers.order_answer(tx, order_no)


@bp.delete("/<name>")
@bp.input(RemovalQuery, location="query", arg_name="query")
@bp.output(answers.Order)
def remove_timer(order_no: str, name: str, query: RemovalQuery) -> Response:
    """Remove a named timer

    If the order has no timer of that name, nothing changes.
    """
    with store().write(caller()) as tx:
        alarms.remove_timer(tx, order_to_change(tx, order_no, query.version), name, query.reason)
        return answers.order_answer(tx, order_no)

"""The API route that lists payouts."""

from datetime import datetime
from typing import Literal

from apiflask import APIBlueprint
from flask import Response, jsonify
from pydantic import BaseModel, Field

from closeout.reconcile.payouts.model import PayoutFilter, find_payouts
from closeout.store.tables.payouts import PayoutStatus, payouts
from webapp.api import answers
from webapp.api.requests import Name, PageQuery, Reference
from webapp.services import store

bp = APIBlueprint("payouts", __name__, tag="Payouts")

Status = Literal["in_transit", "arrived", "differs", "missing", "returned"]


class PayoutQuery(PageQuery):
    status: Status | None = None
    account: Name | None = None
    payout_id: Reference | None = None


class Payout(BaseModel):
    payout_id: str
    account: str = Field(description="The gateway's account, which sent it.")
    amount_minor: int
    currency: str
    status: Status
    arrived_minor: int | None = Field(description="Null until the bank has a credit for it in its currency.")
    at: datetime = Field(description="When it was sent.")
    arrived_at: datetime | None


class PayoutPage(BaseModel):
    payouts: list[Payout]
    next_cursor: str | None


@bp.get("/payouts")
@bp.input(PayoutQuery, location="query", arg_name="query")
@bp.output(PayoutPage)
def list_payouts(query: PayoutQuery) -> Response:
    """List payouts, in the order in which they were imported

    Payouts that failed or came back are listed only by `status=returned`.
    """
    which = PayoutFilter(account=query.account, status=query.status, payout_id=query.payout_id)
    conditions = [*which.conditions(), payouts.c.id > query.after_id]
    if query.status is None:  # their money is in a later payout, so a sum of the list would count it twice
        conditions.append(payouts.c.status != PayoutStatus.RETURNED.value)
    with store().read() as tx:
        found = find_payouts(tx, *conditions, limit=query.limit + 1)
    listed = [answers.document(Payout, payout) for payout in found[: query.limit]]
    return jsonify(payouts=listed, next_cursor=query.next_cursor([payout.id for payout in found]))

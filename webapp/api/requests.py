"""The API's request models, the types and limits of their fields, and parsing a request's path and body."""

import json
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Annotated, Any

from htmx_flask.requests import HtmxAwareRequest
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator
from pydantic_core import from_json
from werkzeug.exceptions import RequestEntityTooLarge
from werkzeug.routing import BaseConverter

from closeout.errors import Invalid, Refusal
from closeout.money import MAX_MINOR, currency_code
from closeout.movements import Kind, Movement
from closeout.names import MAX_LENGTH, MAX_REFERENCE_LENGTH, checked_name
from closeout.orders.attempts import MAX_ATTEMPTS, NewAttempt
from closeout.orders.creation import NewOrder
from closeout.orders.instalments import MAX_INSTALMENTS, NewInstalment, check_instalments
from closeout.orders.model import BATCH
from closeout.settings.policies import MAX_TIMEOUT

DEFAULT_PAGE = 100
MAX_PAGE = 1000
MAX_METADATA_BYTES = 32_768
MAX_METADATA_DEPTH = 16

_RFC3339 = re.compile(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?([Zz]|[+-]\d\d:?\d\d)?", re.ASCII)


class Body(BaseModel):
    """A request body. Unknown fields are refused: ignoring `timeout_second` would close the order at the wrong time."""

    model_config = ConfigDict(extra="forbid", strict=True)


def rule(check: Callable[[str], str]) -> AfterValidator:
    def validate(text: str) -> str:
        try:
            return check(text)
        except Refusal as refusal:
            raise ValueError(str(refusal)) from None

    return AfterValidator(validate)


def _instant(value: object) -> datetime:
    if not isinstance(value, str) or not (match := _RFC3339.fullmatch(value)):
        raise ValueError("Give an RFC 3339 time with its offset, such as 2026-03-01T10:00:00+08:00")
    if not match[1]:
        raise ValueError("This time names no zone. Add its offset, such as Z or +08:00")
    instant = datetime.fromisoformat(value.upper())
    if not 1970 <= instant.year < 9000:
        raise ValueError("The year must lie between 1970 and 8999")
    return instant


def _depth(value: object) -> int:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if inner is None else 1 + max(map(_depth, inner), default=0)


def _metadata(value: dict[str, Any]) -> dict[str, Any]:
    if len(json.dumps(value, ensure_ascii=False, allow_nan=False).encode()) > MAX_METADATA_BYTES:
        raise ValueError(f"It is over the limit of {MAX_METADATA_BYTES} bytes")
    if _depth(value) > MAX_METADATA_DEPTH:
        raise ValueError(f"It is nested deeper than the limit of {MAX_METADATA_DEPTH} levels")
    return value


def _cursor(value: object) -> object:
    if isinstance(value, str) and not re.fullmatch("[0-9]{0,18}", value):
        raise ValueError("Pass the next_cursor of the last answer, unchanged")
    return value


Name = Annotated[str, Field(min_length=1, max_length=MAX_LENGTH), rule(checked_name)]
Reference = Annotated[
    str,
    Field(min_length=1, max_length=MAX_REFERENCE_LENGTH),
    rule(lambda text: checked_name(text, MAX_REFERENCE_LENGTH)),
]
Amount = Annotated[int, Field(ge=0, le=MAX_MINOR, description="In minor units: 1999 is 19.99 USD but 1999 JPY.")]
Currency = Annotated[str, Field(description="ISO 4217.", examples=["CNY"]), rule(currency_code)]
Instant = Annotated[datetime, BeforeValidator(_instant)]
Seconds = Annotated[float, Field(ge=1, le=MAX_TIMEOUT.total_seconds(), description="From now.", examples=[1800])]
Metadata = Annotated[dict[str, Any], AfterValidator(_metadata)]
Note = Annotated[str, Field(max_length=2000, description="Kept in the audit log.")]
Version = Annotated[int | None, Field(description="If given, the call is refused unless the order still has it.")]
Limit = Annotated[int, Field(ge=1, le=MAX_PAGE), BeforeValidator(lambda value: DEFAULT_PAGE if value == "" else value)]
Cursor = Annotated[str, BeforeValidator(_cursor), Field(description="The `next_cursor` of the last answer.")]


class PageQuery(BaseModel):
    limit: Limit = DEFAULT_PAGE
    cursor: Cursor = ""

    @property
    def after_id(self) -> int:
        return int(self.cursor or 0)

    def next_cursor(self, ids: list[int]) -> str | None:
        """Return the next page's cursor, or None. Pass up to `limit + 1` ids: an extra one means there is more."""
        return str(ids[self.limit - 1]) if len(ids) > self.limit else None


class AttemptIn(Body):
    account: Name
    reference: Reference = Field(
        description="What the gateway knows it by: an out_trade_no, `pi_…` or `cs_…`."
        " Orders that are paid together have the same account and reference."
    )
    payable_until: Instant | None = Field(None, description="When its payment link stops working.")

    def as_new(self) -> NewAttempt:
        return NewAttempt(self.account, self.reference, self.payable_until)


Attempts = Annotated[list[AttemptIn], Field(max_length=MAX_ATTEMPTS)]


class Timed(Body):
    timeout_seconds: Seconds | None = None
    deadline: Instant | None = None

    @field_validator("deadline")
    @classmethod
    def _not_both(cls, deadline: Instant | None, info: ValidationInfo) -> Instant | None:
        if deadline and info.data.get("timeout_seconds"):
            raise ValueError("Give timeout_seconds or deadline, not both")
        return deadline

    @property
    def timeout(self) -> timedelta | None:
        return timedelta(seconds=self.timeout_seconds) if self.timeout_seconds else None

    def end(self, now: datetime) -> datetime:
        """Return the time that is asked for, in a request that must give one."""
        if (deadline := now + self.timeout if self.timeout else self.deadline) is None:
            raise Invalid("invalid_request", "Give timeout_seconds or deadline.", field="timeout_seconds")
        return deadline


class InstalmentIn(Body):
    amount_minor: Annotated[Amount, Field(ge=1)]
    deadline: Instant

    def as_new(self) -> NewInstalment:
        return NewInstalment(self.amount_minor, self.deadline)


class OrderIn(Timed):
    order_no: Name
    amount_minor: Amount
    currency: Currency
    policy: Name | None = None
    account: Name | None = Field(None, description="Its gateway is asked before the order is closed.")
    attempts: Attempts | None = None
    metadata: Metadata | None = None
    instalments: Annotated[list[InstalmentIn], Field(min_length=1, max_length=MAX_INSTALMENTS)] | None = Field(
        None, description="In place of a deadline. They add up to the amount, and the first is the deposit."
    )
    pay_on_delivery: bool | None = Field(None, description="Whether it may ship unpaid. The policy has the default.")

    @field_validator("instalments")
    @classmethod
    def _fit_the_order(cls, given: list[InstalmentIn] | None, info: ValidationInfo) -> list[InstalmentIn] | None:
        if given and (info.data.get("timeout_seconds") or info.data.get("deadline")):
            raise ValueError("Each has its own deadline, so leave out timeout_seconds and deadline")
        if given and "amount_minor" in info.data:
            check_instalments([one.as_new() for one in given], info.data["amount_minor"])
        return given

    def as_new(self) -> NewOrder:
        return NewOrder(
            order_no=self.order_no,
            amount_minor=self.amount_minor,
            currency=self.currency,
            timeout=self.timeout,
            deadline=self.deadline,
            policy=self.policy,
            account=self.account,
            attempts=[attempt.as_new() for attempt in self.attempts or ()],
            metadata=self.metadata,
            instalments=[one.as_new() for one in self.instalments or ()],
            pay_on_delivery=self.pay_on_delivery,
        )


class BatchIn(Body):
    orders: Annotated[list[OrderIn], Field(max_length=BATCH, fail_fast=True)]


class ActionIn(Body):
    reason: Note | None = None
    version: Version = None


class HoldIn(ActionIn):
    review_at: Instant | None = Field(None, description="When the hold becomes a case.")


class ExtendIn(ActionIn, Timed):
    pass


class AmendIn(ActionIn):
    amount_minor: Amount


class AttemptsIn(ActionIn):
    """One attempt, or several under `attempts`."""

    account: Name | None = None
    reference: Reference | None = None
    payable_until: Instant | None = None
    attempts: Attempts | None = None


class PaymentIn(Body):
    payment_id: Reference = Field(description="Best the gateway's own id, which its statement lists too.")
    amount_minor: Amount
    currency: Currency
    paid_at: Instant | None = None
    account: Name | None = None

    def as_movement(self, order_no: str) -> Movement:
        ids = (self.payment_id,)
        return Movement(Kind.PAYMENT, ids, self.amount_minor, self.currency, order_no, self.paid_at, self.account)


class BatchPaymentIn(PaymentIn):
    order_no: Name


class PaymentBatchIn(Body):
    payments: Annotated[list[BatchPaymentIn], Field(max_length=BATCH, fail_fast=True)]


class RefundIn(Body):
    refund_id: Name
    amount_minor: Amount
    currency: Currency
    refunded_at: Instant | None = None
    account: Name | None = None
    payment_id: Reference | None = None
    failed: bool = Field(False, description="The refund with this id did not go through after all.")


class OrderNoConverter(BaseConverter):
    """Matches an order number in a path, which may contain slashes anywhere."""

    regex = ".+"
    part_isolating = False
    weight = 200


class JsonRequest(HtmxAwareRequest):  # type: ignore[misc]
    """The application's request class: strict JSON for the API, and `htmx` for the pages."""

    def get_json(self, force: bool = False, silent: bool = False, cache: bool = True) -> Any:
        """Parse the body, reading an empty one as `{}`. Refuse deep nesting, NaN and text that is not Unicode."""
        body = self.get_data()
        if self.content_length is None and len(body) == self.max_content_length:
            raise RequestEntityTooLarge  # a chunked body is silently truncated at the limit
        try:
            return from_json(body.removeprefix(b"\xef\xbb\xbf").strip() or b"{}", allow_inf_nan=False)
        except ValueError as error:
            if silent:
                return None
            raise Invalid("malformed_json", "The body is not valid JSON: %(cause)s.", cause=error) from None

"""`[policies.NAME]`: how long each stage of an order may last, what a late payment does, and its alarms."""

from datetime import timedelta
from decimal import Decimal, InvalidOperation
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from closeout.errors import Refusal
from closeout.money import currency_code, to_minor
from closeout.names import checked_timer_name
from closeout.settings.fields import Duration, DurationOrOff, Durations, Section

MAX_TIMEOUT = timedelta(days=3650)
MAX_REMINDERS = 10
MAX_TIMERS = 20  # running on one order


class LatePayment(StrEnum):
    REOPEN = "reopen"
    REFUND_DUE = "refund_due"
    REVIEW = "review"


class Deposit(StrEnum):
    """What becomes of a deposit when a later instalment is missed."""

    REFUND = "refund"
    KEEP = "keep"


def _timeout(value: timedelta | None) -> timedelta | None:
    if value is not None and not timedelta(seconds=1) <= value <= MAX_TIMEOUT:
        raise ValueError(f'a timeout lies between "1s" and "{MAX_TIMEOUT.days}d"')
    return value


def _sums(value: object) -> dict[str, int]:
    example = 'give a sum for each currency, like { CNY = "1.00", USD = "0.50" }'
    if not isinstance(value, dict):
        raise ValueError(example)
    try:
        sums = {currency_code(code): Decimal(str(major)) for code, major in value.items()}
        if any(not major.is_finite() or major < 0 for major in sums.values()):
            raise ValueError(example)
        return {currency: to_minor(major, currency) for currency, major in sums.items()}
    except InvalidOperation:
        raise ValueError(example) from None
    except Refusal as refusal:
        raise ValueError(str(refusal)) from None


def _reminders(spans: tuple[timedelta, ...]) -> tuple[timedelta, ...]:
    if len(spans) > MAX_REMINDERS:
        raise ValueError(f"give at most {MAX_REMINDERS} reminders")
    if any(span.microseconds or not timedelta(seconds=1) <= span <= MAX_TIMEOUT for span in spans):
        raise ValueError(f'each is whole seconds, between "1s" and "{MAX_TIMEOUT.days}d"')
    return tuple(sorted(set(spans), reverse=True))


def _timer_name(name: str) -> str:
    try:
        return checked_timer_name(name)
    except Refusal as refusal:
        raise ValueError(str(refusal)) from None


StateName = Literal["pending", "paid", "shipped", "completed", "closed"]
WhileStates = Annotated[list[StateName], Field(min_length=1), AfterValidator(lambda states: sorted(set(states)))]


class PolicyTimer(Section):
    """`[policies.NAME.timers.TIMER]`: a named timer that starts when an order enters the state `on`."""

    on: StateName
    after: Annotated[Duration, AfterValidator(_timeout)]
    while_states: WhileStates | None = None


class Policy(Section):
    payment: Annotated[Duration, AfterValidator(_timeout)] = timedelta(minutes=30)
    # Off unless asked for: a shop that never reports shipping must not have its paid orders closed.
    shipment: Annotated[DurationOrOff, AfterValidator(_timeout)] = None
    receipt: Annotated[DurationOrOff, AfterValidator(_timeout)] = None
    grace: Duration = timedelta()
    late_payment: LatePayment = LatePayment.REOPEN
    reopen_limit: Duration = timedelta(days=7)
    deposit: Deposit = Deposit.REFUND
    pay_on_delivery: bool = False
    collection: Annotated[Duration, AfterValidator(_timeout)] = timedelta(days=14)  # from shipping unpaid to a case
    # The largest shortfall that is written off without a person, in minor units by currency.
    write_off: Annotated[dict[str, int], BeforeValidator(_sums)] = Field(default_factory=dict)
    remind_before: Annotated[Durations, AfterValidator(_reminders)] = ()
    timers: dict[Annotated[str, AfterValidator(_timer_name)], PolicyTimer] = Field(
        default_factory=dict, max_length=MAX_TIMERS
    )


BUILT_IN = {"default": Policy(), "goods": Policy(shipment=timedelta(days=30), receipt=timedelta(days=14))}

"""The interface that every gateway implements, and the values that it returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo
from enum import StrEnum
from pathlib import Path
from typing import Protocol, runtime_checkable

from closeout.clock import day_bounds
from closeout.movements import Movement


class TradeState(StrEnum):
    """The state of one payment attempt at its gateway."""

    UNPAID = "unpaid"  # and it can still be paid
    PROCESSING = "processing"  # money is on its way
    PAID = "paid"
    SHUT = "shut"  # it can no longer be paid
    NOT_FOUND = "not_found"  # which does not mean that it cannot be paid


@dataclass(frozen=True, slots=True)
class Authorisation:
    """Money that is reserved on the buyer's card, for the shop to capture."""

    amount_minor: int  # of the price that it pays: before the gateway's own discount
    currency: str


@dataclass(frozen=True, slots=True)
class Answer:
    state: TradeState
    said: str  # the gateway's own word for it, safe to store and show
    # Filled in for any state: a trade that was paid and refunded is shut, and has both movements.
    movements: tuple[Movement, ...] = ()
    # What the gateway took off the price, where its payments and its statement show only the rest.
    discount_minor: int = 0
    # How far behind the gateway's answer can be. "Not found" proves nothing until this long after the deadline.
    may_lag: timedelta = timedelta()
    # Shipping and tax that the gateway added to the price, and that its payment includes.
    extras_minor: int = 0
    # Set when the gateway reports a refund without its amount, so that all the money may have been refunded.
    # The payments count only once refunds of this much have been reported for the order by another route.
    awaited_refund_minor: int = 0
    authorised: Authorisation | None = None  # only while the state is PROCESSING


@dataclass(frozen=True, slots=True)
class Notification:
    references: tuple[str, ...] = ()  # the attempts that it may be about, the likeliest first
    movements: tuple[Movement, ...] = ()
    discount_minor: int = 0
    extras_minor: int = 0


@dataclass(frozen=True, slots=True)
class OrderTerms:
    """The details that tell an order's payment from another payment with the same order number."""

    amount_minor: int
    currency: str
    created_at: datetime
    may_be_older: bool = False  # the order may predate `created_at`, as it was imported or read from a source
    instalments_minor: frozenset[int] = frozenset()  # other amounts that one of its payments may be for


@dataclass(frozen=True, slots=True)
class Acknowledgement:
    """The HTTP answer that a gateway expects to its notification."""

    status: int
    body: str
    content_type: str = "application/json"


class Download(StrEnum):
    SAVED = "saved"
    NO_TRADES = "no_trades"  # the gateway reports none, so the day counts as covered
    NOT_READY = "not_ready"  # ask again later


@dataclass(frozen=True, slots=True)
class Timetable:
    """When a gateway's daily statement is available."""

    zone: tzinfo  # its day runs from midnight to midnight here
    ready_after: timedelta  # from the end of the day
    kept_days: int  # how far back the gateway serves them
    suffix: str  # of the file that is saved

    def covers(self, day: date) -> tuple[datetime, datetime]:
        return day_bounds(day, self.zone)

    def ready_at(self, day: date) -> datetime:
        return self.covers(day)[1] + self.ready_after

    def latest_day(self, now: datetime) -> date:
        """Return the last day whose statement should be ready."""
        return (now - self.ready_after).astimezone(self.zone).date() - timedelta(days=1)


class Gateway(Protocol):
    """The client of one account at one gateway, safe to share between threads.

    Every call to the gateway raises `Unsure` unless the answer is definite. Movements name no account. They carry the
    order's full price, even where the gateway's coupons made the buyer pay less.
    """

    @property
    def issues_references(self) -> bool:
        """Whether the gateway identifies attempts by its own ids, rather than by the merchant's numbers."""

    @property
    def timetable(self) -> Timetable | None:
        """When its statements are available, or None if the gateway has none."""

    def query(self, order_no: str, reference: str, terms: OrderTerms | None = None) -> Answer:
        """Return an attempt's state and its money, changing nothing."""

    def shut(self, order_no: str, reference: str, terms: OrderTerms | None = None) -> Answer | None:
        """Make an attempt unpayable. Return None if the gateway refuses; the caller then queries again.

        It never moves money, and is safe to repeat.
        """

    def read_notification(self, headers: Mapping[str, str], body: bytes) -> Notification:
        """Parse a notification. Raise `Rejected` if its signature, age, merchant or mode is wrong.

        Header names are in lower case.
        """

    def acknowledge(self, *, accepted: bool) -> Acknowledgement:
        """Return the HTTP response to send for a notification."""

    def check(self) -> None:
        """Test the account's keys with a call that changes nothing."""

    def download_statement(self, day: date, into: Path, *, now: datetime) -> Download:
        """Save a day's statement, whole and checked. `into` is written only when the answer is SAVED."""

    def close(self) -> None:
        """Close the pooled connections."""


@runtime_checkable
class ListsPayouts(Protocol):
    """A gateway that serves a day's payouts in a file of their own."""

    def download_payouts(self, day: date, into: Path) -> Download:
        """Save a day's payouts, as `Gateway.download_statement` saves its trades."""

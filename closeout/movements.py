"""A movement of money as somebody reports it: the shop, a gateway, a source or a statement."""

import re
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

# A refund that is known to have succeeded also has its id with this suffix, which overrides any report of failure.
FINAL_SUFFIX = "#final"


class Kind(StrEnum):
    PAYMENT = "payment"
    REFUND = "refund"
    CHARGEBACK = "chargeback"
    REFUND_REVERSAL = "refund_reversal"  # a refund that failed
    CHARGEBACK_REVERSAL = "chargeback_reversal"  # a dispute that was won


OUTWARD = (Kind.REFUND, Kind.CHARGEBACK)


class BalanceKind(StrEnum):
    """A change of the money that a gateway holds for the shop, other than an order's money."""

    FEE = "fee"  # that stands alone
    PAYOUT = "payout"
    PAYOUT_REVERSAL = "payout_reversal"  # a payout that failed or came back
    OTHER = "other"  # a reserve, a top-up, a conversion, a purchase


PAYOUT_KINDS = (BalanceKind.PAYOUT, BalanceKind.PAYOUT_REVERSAL)


class Route(StrEnum):
    """How a report reached us. Two ids from one route are two movements; from two routes they may be one."""

    API = "api"
    NOTIFICATION = "notification"
    QUERY = "query"
    SOURCE = "source"
    STATEMENT = "statement"
    PERSON = "person"


class Timing(StrEnum):
    """The way in which a record's time is inexact."""

    DAY = "day"  # only the date is known, and the time is that day's start
    UNSTATED = "unstated"  # nobody gave one, and the time is that of the report


class IdKind(NamedTuple):
    """One kind of a provider's ids. Two different ids of one kind are never the same movement."""

    name: str
    shape: re.Pattern[str]  # with no flag but re.ASCII, since all shapes are also joined into one
    identifies: tuple[Kind, ...]  # the movements that have such an id as their own, each a different one


# The prefix of an id that a reader derives from a row's values, for a row that has no id.
DERIVED_PREFIX = "row-"
# The prefix of a related id that is a bank's own reference, as in "bank-camt.054:A17". It is no id of the movement,
# since a bank may use it again on another day or for a whole batch.
BANK_REFERENCE_PREFIX = "bank-"
# A payment that fails after it was counted, such as a bank debit, becomes a chargeback. Its id is the
# charge's id with this suffix.
FAILED_SUFFIX = "#failed"


def providers_id(reference: str) -> str | None:
    """Return an id unless Closeout derived it, since a derived one means nothing to anybody else."""
    return None if reference.startswith(DERIVED_PREFIX) else reference


# Closeout makes up an id for a row that has none, and for a payment or a refund that a person enters without one.
_MADE_UP = re.compile(rf"{DERIVED_PREFIX}[0-9a-f]{{24}}|(manual|case)-[0-9]+-[0-9]+")
_MARKS = re.compile(rf"({FINAL_SUFFIX}|{FAILED_SUFFIX}|#dispute|#refunded=[0-9]+)+$")


def readable_id(reference: str) -> str | None:
    """Return an id as a person would find it at the gateway, without Closeout's suffixes, or None if it is made up."""
    bare = _MARKS.sub("", reference)
    return None if _MADE_UP.fullmatch(bare) else bare


@dataclass(frozen=True, slots=True)
class Movement:
    kind: Kind
    # Every id of this very movement, the main one first; never empty. A reversal has the ids of what it reverses.
    ids: tuple[str, ...]
    amount_minor: int  # never negative: `kind` gives the direction
    currency: str
    order_no: str | None = None  # the merchant's number as reported, which may be an attempt's reference
    at: datetime | None = None  # when the money moved; None means now
    account: str | None = None
    # Other ids that lead to the order: the payment that a refund belongs to, or a Checkout Session.
    related_ids: tuple[str, ...] = ()
    # A refund given as "refunded so far" for the payment that `ids` name. Only its excess is recorded.
    running_total: bool = False
    date_only: bool = False  # `at` is the start of a day, and the money moved at any time of that day
    text: str = ""  # a bank's free text, which may mention orders
    payer: str = ""  # the other party's name

    @property
    def is_failure(self) -> bool:
        """Return whether this reports that a payment has failed. `related_ids` names the payment, its charge first."""
        return self.kind == Kind.CHARGEBACK and self.ids[0].endswith(FAILED_SUFFIX) and bool(self.related_ids)

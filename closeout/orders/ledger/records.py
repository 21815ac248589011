"""Records, each of which is one route's report of one movement of money, and comparing their providers' ids.

Each gateway and each statement format declares what its ids look like.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from functools import cache, lru_cache
from typing import NamedTuple

from closeout.gateways import id_kinds
from closeout.movements import BANK_REFERENCE_PREFIX, DERIVED_PREFIX, IdKind, Kind, Route, Timing
from closeout.names import fold, name_words

# The shop and its staff report one order's share. A gateway and a statement report the whole transfer.
_SHOP_SIDE = (Route.API, Route.SOURCE, Route.PERSON)
_DAY = timedelta(days=1, milliseconds=-1)
_LONGEST_NAME = 64
PAYOUT_ALIAS = "payout:"


class MatchedBy(StrEnum):
    """Why a record is in its transaction."""

    ID = "id"
    FILE = "file"  # another file of the account lists the same line
    VALUES = "values"  # the same order, kind, amount and currency, at about the same time
    SHARE = "share"  # one order's part of a combined payment
    TOTAL = "total"  # a running total of refunds that includes this refund
    PERSON = "person"


class AllocatedBy(StrEnum):
    """Why money belongs to its order, where its reporter did not simply name that order."""

    ATTEMPT = "attempt"
    PATTERN = "pattern"
    TEXT = "text"
    PAYMENT = "payment"  # a refund or a chargeback follows its payment
    PERSON = "person"
    PAYOUT = "payout"  # it belongs to no order and needs no case, since it is a gateway's payout reaching the bank


class ArrivedBy(StrEnum):
    """Why a bank's credit counts as a payout."""

    ID = "id"
    AMOUNT = "amount"
    PERSON = "person"


class Share(NamedTuple):
    """An order's number with an amount: either the money allocated to it, or its price."""

    order_no: str
    amount_minor: int


class ManualMatch(NamedTuple):
    """A person's match. Records with one token are one transaction, and records with different tokens never are."""

    token: str
    by: str


class ManualAllocation(NamedTuple):
    """A person's allocation. With no shares, the money belongs to no order, whatever its records name."""

    shares: tuple[Share, ...]
    by: str


class PayoutMatch(NamedTuple):
    """The payouts that a bank's credit is, by their rows' ids. With none, a person has said that it is no payout."""

    payouts: tuple[int, ...]
    rule: ArrivedBy
    by: str | None = None  # the person


def payout_alias(row_id: int) -> str:
    """Return the alias that finds a payout's credits."""
    return f"{PAYOUT_ALIAS}{row_id}"


class Origin(NamedTuple):
    """The statement line that a record was read from."""

    statement_id: int  # below zero for a file that is only rehearsed
    position: int
    line_no: int | None = None
    format: str | None = None
    sha256: str = ""
    covers_ms: tuple[int, int] | None = (
        None  # None for a file that may not list all of a period, such as a notification
    )
    by_value_date: bool = False


class Mention(NamedTuple):
    """A known order whose number stands in a record's text, as that order was when it was looked up."""

    order_no: str
    price_minor: int
    owed_minor: int
    is_pending: bool
    is_clear: bool  # false if the number may well mean something else there
    is_labelled: bool = False  # the text says that it is something else, such as an invoice's number
    running_totals: tuple[int, ...] = ()  # what has been paid once each of its instalments is


def text_alias(number: str) -> str:
    """Return the alias that finds the transactions whose text holds this number."""
    return f"text:{fold(number)}"


def payer_alias(payer: str, amount_minor: int, currency: str) -> str | None:
    name = " ".join(sorted(name_words(payer)))[:_LONGEST_NAME]
    return f"payer:{amount_minor} {currency} {name}" if name else None


class NamedOrders(NamedTuple):
    """The known orders that a record names, each with its price."""

    orders: tuple[Share, ...] = ()
    rule: AllocatedBy | None = None
    candidates: tuple[str, ...] = ()  # other numbers in the record; an order created with one would claim the money
    mentions: tuple[Mention, ...] = ()
    text_aliases: tuple[str, ...] = ()  # of everything in its text that could be an order number


@dataclass(slots=True, eq=False)
class Record:
    kind: Kind
    ids: tuple[str, ...]  # the main one first
    related_ids: tuple[str, ...]
    amount_minor: int
    currency: str
    order_no: str | None  # as it was reported
    account: str | None
    at: datetime
    timing: Timing | None
    running_total: bool
    route: Route
    recorded_at: datetime
    text: str = ""
    payer: str = ""
    arrival: int = 0
    origin: Origin | None = None
    pin: ManualMatch | None = None
    decision: ManualAllocation | None = None
    payout: PayoutMatch | None = None
    transaction_id: int = 0  # where it is stored; 0 for a new one
    rule: MatchedBy | None = None
    naming: NamedOrders = NamedOrders()  # noqa: RUF009 (immutable)

    @property
    def order_nos(self) -> tuple[str, ...]:
        """The known orders that the record is about. A person's allocation overrides what the record names."""
        return tuple([share.order_no for share in (self.decision.shares if self.decision else self.naming.orders)])

    @property
    def subject(self) -> tuple[str, ...]:
        """Its known orders, or else the unknown number that it names. Empty if it names none."""
        return self.order_nos or ((self.order_no,) if self.order_no and not self.decision else ())

    @property
    def is_share(self) -> bool:
        """Whether it states one order's part of a transfer, which may be less than the whole."""
        return self.route in _SHOP_SIDE and len(self.naming.orders) <= 1

    @property
    def is_reversal(self) -> bool:
        """Whether it is a bank's line that takes a credit back."""
        if self.kind != Kind.CHARGEBACK or not self.origin:
            return False
        has_reference = any(one.startswith(BANK_REFERENCE_PREFIX) for one in self.related_ids)
        return has_reference or bool(self.text or (self.payer and self.ids[0].startswith(DERIVED_PREFIX)))

    @property
    def payer_alias(self) -> str | None:
        """The alias that finds the same payer's transfers of this amount, for a bank's line with no order number."""
        if not self.payer or self.order_no:
            return None
        return payer_alias(self.payer, self.amount_minor, self.currency)

    @property
    def latest(self) -> datetime:
        return self.at + _DAY if self.timing == Timing.DAY else self.at

    @property
    def arrival_key(self) -> tuple[datetime, int]:
        """The key that sorts records in the order of their arrival."""
        return self.recorded_at, self.arrival

    def repeats(self, other: "Record") -> bool:
        """Return whether this adds nothing to a stored record: it is the same line, or the same report sent again."""
        if self.origin or other.origin:
            return bool(self.origin and other.origin and self.origin[:2] == other.origin[:2])
        same = ("route", "kind", "order_no", "amount_minor", "currency", "running_total")
        return (
            all(getattr(self, name) == getattr(other, name) for name in same)
            and set(self.ids) <= set(other.ids)
            and set(self.related_ids) <= {*other.ids, *other.related_ids}
            and self.account in (None, other.account)
        )


def payout_match_of(records: Iterable[Record]) -> PayoutMatch | None:
    """Return the match that counts for a transaction with these records. A person's outranks a rule's."""
    return max(filter(None, (one.payout for one in records)), key=lambda match: bool(match.by), default=None)


def time_between(one: Record, other: Record) -> timedelta:
    """Return the least time that can lie between two records' movements.

    A date alone stands for its whole day. A time that nobody stated is any time up to the report, since money is not
    reported before it moves.
    """
    gaps = [late.at - early.latest for early, late in ((one, other), (other, one)) if late.timing != Timing.UNSTATED]
    return max([timedelta(), *gaps])


@lru_cache(maxsize=4096)
def id_kind(external_id: str, formats: frozenset[str | None] = frozenset()) -> IdKind | None:
    """Return the kind of a provider's id, or None for an id that may be the shop's own.

    A format's ids are not distinctive, so they are recognised only beside a file of one of these `formats`.
    """
    return next((kind for kind in _kinds(formats) if kind.shape.fullmatch(external_id)), None)


def ids_differ(ours: Collection[str], theirs: Collection[str], formats: frozenset[str | None] = frozenset()) -> bool:
    """Return whether both sides have a provider's id of one kind, and those ids are not the same."""
    our_kinds = {one: id_kind(one, formats) for one in ours}
    shared = {kind for one, kind in our_kinds.items() if one in theirs}
    return bool({id_kind(one, formats) for one in theirs}.intersection(our_kinds.values()) - shared - {None})


def has_provider_id(ids: Iterable[str]) -> bool:
    """Return whether any of these ids could tell its movement apart from a line of some format."""
    return any(map(_any_providers_id().fullmatch, ids))


@cache
def _kinds(formats: frozenset[str | None]) -> list[IdKind]:
    if not formats:
        return id_kinds()
    from closeout.statements.formats import READERS  # slow to load, and most commands never need it

    return id_kinds() + [kind for reader in READERS if reader.format in formats for kind in reader.id_kinds]


@cache
def _any_providers_id() -> re.Pattern[str]:
    from closeout.statements.formats import READERS

    kinds = _kinds(frozenset(reader.format for reader in READERS))
    return re.compile("|".join(f"(?:{kind.shape.pattern})" for kind in kinds), re.ASCII)

"""Expanding a source's settings into shards (`orders_{00..63}` is 64 of them), and the causes of its failures.

A cause is stored as a code, and put into words when it is shown.
"""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from enum import StrEnum
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

from closeout.errors import NotFound, Unavailable
from closeout.language import N_
from closeout.settings import DEFAULT_ACCOUNT, Settings
from closeout.settings.sources import SHARD_RANGE, Source, shard_numbers


class Query(StrEnum):
    ORDERS = "orders"
    PAYMENTS = "payments"
    REFUNDS = "refunds"
    ATTEMPTS = "attempts"  # never polled: it is read along with the orders


def digest_of(*values: object) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(values).encode(), digest_size=8).digest(), signed=True)


@dataclass(frozen=True, eq=False)
class Shard:
    """One query against one database, with a cursor and a health of its own."""

    shop: "ConfiguredSource"
    query: Query
    numbers: dict[str, str]  # the value of each range
    url: str = field(repr=False)
    sql: str

    @cached_property
    def label(self) -> str:
        """Return the shard's numbers joined by "/", or "" if the source has no range."""
        return "/".join(self.numbers.values())

    @cached_property
    def has_orders(self) -> bool:
        return self.query == Query.ORDERS

    @property
    def name(self) -> str:
        return f"{self.shop.name}/{self.label}" if self.label else self.shop.name

    @cached_property
    def terms(self) -> int:
        """Return a digest of the settings that decide how rows are read. Reading starts over when it changes."""
        source = self.shop.source
        meaning = (sorted(source.statuses.items()), source.amount_unit, source.currency, self.shop.zone.key)
        details = (source.accounts, source.attempts, source.metadata)
        # Without the credentials, so that a new password does not start the reading over.
        return digest_of(self.url.rpartition("@")[2], self.sql, *meaning, *details, self.shop.payment_timeout)

    @cached_property
    def partners(self) -> list["Shard"]:
        """Return the shards that can hold this one's payments, or its orders. All are in the same database."""
        return [other for other in self.related(self.shop.shards) if other.has_orders != self.has_orders]

    def related(self, shards: Iterable["Shard"]) -> list["Shard"]:
        """Return those of `shards` that can have rows about the same orders as this one."""
        return [other for other in shards if all(other.numbers.get(key, n) == n for key, n in self.numbers.items())]


class ConfiguredSource:
    """A source with its shards, and with the time zone and timeout that it takes from the other settings."""

    def __init__(self, settings: Settings, name: str) -> None:
        if name not in settings.sources:
            raise NotFound(
                "source_not_found",
                "There is no [sources.%(name)s] in closeout.toml. There are: %(known)s.",
                name=name[:80],
                known=", ".join(settings.sources) or "-",
            )
        self.name = name
        self.source: Source = settings.sources[name]
        self.zone: ZoneInfo = self.source.timezone or settings.timezone
        self.policy = settings.policies[self.source.policy]
        self.payment_timeout: timedelta = self.policy.payment
        self.known_accounts = {DEFAULT_ACCOUNT, *settings.accounts}
        self.shards = [
            *self._expand(Query.ORDERS, self.source.orders),
            *self._expand(Query.PAYMENTS, self.source.payments),
            *self._expand(Query.REFUNDS, self.source.refunds),
        ]
        self.attempt_shards = list(self._expand(Query.ATTEMPTS, self.source.attempts))
        self.order_shards = {shard.label: shard for shard in self.shards if shard.has_orders}

    def _expand(self, query: Query, sql: str | None) -> Iterator[Shard]:
        """Yield a shard for each combination of range values. Identical ranges take the same value."""
        if not sql:
            return
        url = self.source.url.get_secret_value()
        ranges = {
            found[0]: [str(number).zfill(len(found[1])) for number in shard_numbers(found)]
            for found in SHARD_RANGE.finditer(f"{url} {sql}")
        }
        for values in itertools.product(*ranges.values()):
            numbers = dict(zip(ranges, values, strict=True))
            yield Shard(self, query, numbers, _filled(url, numbers), _filled(sql, numbers))


def configured_sources(settings: Settings) -> list[ConfiguredSource]:
    return [ConfiguredSource(settings, name) for name in settings.sources]


def _filled(text: str, numbers: dict[str, str]) -> str:
    return SHARD_RANGE.sub(lambda found: numbers[found[0]], text)


class FailureCause(StrEnum):
    # Of a whole shard
    UNREACHABLE = "source_unreachable"
    NO_DRIVER = "source_no_driver"
    QUERY_FAILED = "source_query_failed"
    TIMED_OUT = "source_timed_out"
    NOT_ONE_QUERY = "source_not_one_query"
    COLUMN_MISSING = "source_column_missing"
    TOO_MANY_TIMERS = "source_too_many_timers"
    INTERNAL = "source_internal_error"
    # Of one row
    UNMAPPED = "source_unmapped"
    UNREADABLE = "source_unreadable"
    UNKNOWN_ACCOUNT = "source_unknown_account"
    DEPOSIT_UNSEEN = "source_deposit_unseen"
    DEPOSIT_WRONG = "source_deposit_wrong"
    REPEATED = "source_repeated"
    GONE = "source_gone"
    TAKEN = "source_taken"
    REFUSED = "source_refused"
    DISAGREES = "source_disagrees"


SENTENCES: Mapping[str, str] = {
    FailureCause.UNREACHABLE: N_("The shop's database cannot be reached: %(detail)s"),
    FailureCause.NO_DRIVER: N_("This database needs its driver: install Closeout with the extra [%(detail)s]."),
    FailureCause.QUERY_FAILED: N_("The shop's database refused the %(query)s query: %(detail)s"),
    FailureCause.TIMED_OUT: N_(
        "The %(query)s query took longer than its time-out. Add the indexes that `closeout source check` names,"
        " or raise `timeout`."
    ),
    FailureCause.NOT_ONE_QUERY: N_("The %(query)s query must be a single SELECT."),
    FailureCause.COLUMN_MISSING: N_("The %(query)s query has no column %(detail)s. Name each one with AS."),
    FailureCause.TOO_MANY_TIMERS: N_(
        "The orders query has too many timer columns. An order can have %(detail)s timers, counting its policy's."
    ),
    FailureCause.INTERNAL: N_("Reading the shop's database raised an error in Closeout. The log has it."),
    FailureCause.UNMAPPED: N_("The status %(value)r has no mapping. Add it to `statuses`."),
    FailureCause.UNREADABLE: N_("The column %(column)s holds %(value)r, which cannot be read."),
    FailureCause.UNKNOWN_ACCOUNT: N_(
        "The column account holds %(value)r, which is no account in closeout.toml. Add the account, or make the query"
        " give the name of one."
    ),
    FailureCause.DEPOSIT_UNSEEN: N_(
        "The order has a deposit, but the source has no payments query to show that it is paid. Add one."
    ),
    FailureCause.DEPOSIT_WRONG: N_(
        "The column %(column)s holds %(value)r. A deposit must lie between 0 and the order's amount, and needs a"
        " balance_deadline that is not before the order's deadline."
    ),
    FailureCause.REPEATED: N_("The query gives this order more than once, with different values."),
    FailureCause.GONE: N_("The query no longer gives this order."),
    FailureCause.TAKEN: N_("This order number also comes from %(value)s."),
    FailureCause.REFUSED: N_("Closeout's own rules refuse this order or its money (%(value)s)."),
    FailureCause.DISAGREES: N_("The shop's row disagrees with Closeout: it says %(value)s."),
}


class SourceFailure(Unavailable):
    """The reason why a shard or a row cannot be used. Its parameters never hold a password."""

    def __init__(self, cause: str, /, **params: Any) -> None:
        super().__init__(str(cause), SENTENCES[cause], **params)

"""`[sources.NAME]`: the shop's own database, which Closeout only reads."""

import math
import re
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from closeout.money import DIGITS
from closeout.settings.actions import Actions
from closeout.settings.fields import Duration, Secret, Section, TextList, Zone

MAX_SHARDS = 1024
MAX_METADATA_COLUMNS = 20
SHARD_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})\}")

# "cancelled" and "refunded" are closed too, for a shop that tells those apart from running out of time.
Status = Literal["pending", "paid", "shipped", "completed", "closed", "cancelled", "refunded"]

_SCHEME = re.compile(r"(mysql|mariadb|postgresql|postgres|sqlite)(\+\w+)?://")


def shard_numbers(pattern: re.Match[str]) -> range:
    return range(int(pattern[1]), int(pattern[2]) + 1)


def _database_url(url: SecretStr) -> SecretStr:
    scheme = _SCHEME.match(text := url.get_secret_value())
    if not scheme:
        raise ValueError("it must start with mysql+pymysql://, postgresql:// or sqlite:///")
    # The rest of the password would be taken for the host, and errors name the host.
    if scheme[1] != "sqlite" and text[scheme.end() :].partition(":")[2].count("@") > 1:
        raise ValueError("write an @ in the password as %40")
    return url


def _currency(code: str) -> str:
    if code.upper() not in DIGITS:
        raise ValueError("it must be an ISO 4217 code, such as CNY or USD")
    return code.upper()


_Span = Annotated[Duration, Field(ge=timedelta(seconds=1))]


class Source(Section):
    url: Annotated[Secret, AfterValidator(_database_url)]
    orders: str = Field(min_length=1)
    payments: str | None = None
    refunds: str | None = None  # for a shop that keeps them in a table of their own; the columns are a payment's
    attempts: str | None = None  # the gateways' references for each order's payments
    mode: Literal["watch", "act"] = "watch"
    actions: Actions = Field(default_factory=Actions)

    # What the columns mean
    statuses: dict[str, Status] = Field(default_factory=dict)  # with none, a status must be one of those words itself
    amount_unit: Literal["major", "minor"] = "major"
    currency: Annotated[str, AfterValidator(_currency)] | None = None  # for queries with no such column
    timezone: Zone | None = None  # the installation's unless given
    policy: str = "default"
    accounts: TextList = Field(default=(), alias="account")  # where any of its orders may have been paid
    metadata: TextList = Field(default=(), max_length=MAX_METADATA_COLUMNS)  # columns of the `orders` query

    # Reading
    poll: _Span = timedelta(seconds=5)
    overlap: _Span = timedelta(minutes=2)
    recheck: _Span = timedelta(seconds=15)
    full_read: _Span = timedelta(days=1)
    timeout: _Span = timedelta(seconds=30)
    page_size: int = Field(default=10_000, ge=2, le=100_000)
    connections: int = Field(default=4, ge=1, le=64)

    # Guards
    max_skew: _Span = timedelta(minutes=15)
    disagree_after: _Span = timedelta(minutes=10)

    @property
    def extra_columns(self) -> list[str]:
        """The further columns of the `orders` query that the settings name. No others are fetched."""
        return sorted({*self.actions.columns, *map(str.lower, self.metadata)})

    @property
    def only_account(self) -> str | None:
        return self.accounts[0] if len(self.accounts) == 1 else None

    def accounts_with(self, orders_account: str | None) -> list[str]:
        """List the accounts where an order may have been paid: its own, if it has one, and the source's."""
        return list(dict.fromkeys(filter(None, (orders_account, *self.accounts))))

    @model_validator(mode="after")
    def _has_a_bounded_number_of_shards(self) -> Self:
        for query in (self.orders, self.payments or "", self.refunds or "", self.attempts or ""):
            ranges = {found[0]: found for found in SHARD_RANGE.finditer(f"{self.url.get_secret_value()} {query}")}
            if not 1 <= math.prod(len(shard_numbers(found)) for found in ranges.values()) <= MAX_SHARDS:
                raise ValueError(f"ranges such as {{00..63}} must count upward and name at most {MAX_SHARDS} shards")
        return self

"""Reading options: what a person can specify about a file, such as its time zone or its columns."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, tzinfo
from typing import Any, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from closeout.errors import Invalid
from closeout.money import currency_code
from closeout.settings.accounts import Account

CHOICES = {
    "format": ("wechat", "alipay", "stripe", "paypal", "adyen", "camt", "mt940", "ofx", "plain"),
    "date_order": ("dmy", "mdy"),
    "decimal_mark": (".", ","),
    "amount_unit": ("major", "minor"),
}
TYPE_MEANINGS = ("payment", "refund", "chargeback", "fee", "payout", "other")


@dataclass(frozen=True, slots=True)
class ReadingOptions:
    format: str | None = None
    timezone: tzinfo | None = None
    date_order: str | None = None
    decimal_mark: str | None = None
    amount_unit: str | None = None
    currency: str | None = None  # of rows that name none
    encoding: str | None = None
    # Maps a field to its header. With several headers, each row's first non-empty cell is used.
    columns: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    # Fields that are read from no column, even if one has a header that is known for them.
    without: Sequence[str] = ()
    # Maps a value of the file's type column to one of TYPE_MEANINGS.
    types: Mapping[str, str] = field(default_factory=dict)
    # The installation's zone. It comes from the settings, so a remembered mapping leaves it out.
    default_timezone: tzinfo = UTC
    # These come from the account's settings, and are left out too.
    # With no keys, Stripe's reader tries the usual ones.
    metadata_keys: Sequence[str] = ()
    required_metadata: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            _check_choice(name, getattr(self, name), choices)
        for meaning in self.types.values():
            _check_choice("types", meaning, TYPE_MEANINGS)
        object.__setattr__(self, "without", tuple(sorted(set(self.without) - set(self.columns))))
        if self.currency is not None:
            object.__setattr__(self, "currency", currency_code(self.currency))
        if self.encoding is not None:
            object.__setattr__(self, "encoding", _text_encoding(self.encoding))

    @property
    def zone(self) -> tzinfo:
        """Return the time zone to assume for times that name none."""
        return self.timezone or self.default_timezone

    def with_default_timezone(self, zone: tzinfo) -> Self:
        return replace(self, default_timezone=zone)

    def for_account(self, account: Account | None) -> Self:
        """Return these options with the account's metadata settings added."""
        if account is None:
            return self
        keys = account.metadata_keys if "metadata_keys" in account.model_fields_set else ()
        return replace(self, metadata_keys=keys, required_metadata=account.required_metadata)

    def headers_of(self, name: str) -> tuple[str, ...]:
        headers = self.columns.get(name, ())
        return (headers,) if isinstance(headers, str) else tuple(headers)

    def to_mapping(self) -> dict[str, Any]:
        """Return the options that were given, as JSON values for an account to remember."""
        given = {name: value for name in _MAPPING_OPTIONS if (value := getattr(self, name))}
        if self.columns:  # in one spelling, so that equal mappings compare equal after a trip through JSON
            given["columns"] = {name: _one_or_all(self.headers_of(name)) for name in self.columns}
        if self.without:
            given["without"] = list(self.without)
        return given | ({"timezone": str(self.timezone)} if self.timezone else {})

    def with_mapping(self, mapping: Mapping[str, Any]) -> Self:
        """Return these options, with those that are unset taken from a remembered mapping or a form."""
        taken = {name: mapping[name] for name in _MAPPING_OPTIONS if mapping.get(name) and not getattr(self, name)}
        if "timezone" in taken:
            taken["timezone"] = zone_named(taken["timezone"])
        columns = {name: header for name, header in mapping.get("columns", {}).items() if header}
        return replace(self, **{**taken, "columns": {**columns, **self.columns}})


_FROM_SETTINGS = ("default_timezone", "metadata_keys", "required_metadata")
_MAPPING_OPTIONS = [option.name for option in fields(ReadingOptions) if option.name not in _FROM_SETTINGS]


def _one_or_all(headers: Sequence[str]) -> str | list[str]:
    return headers[0] if len(headers) == 1 else list(headers)


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Invalid(
            "unknown_timezone",
            "%(value)r is not a time zone. Give a name such as Asia/Shanghai or UTC.",
            value=name[:80],
        ) from None


def _check_choice(name: str, value: str | None, choices: Sequence[str]) -> None:
    if value is not None and value not in choices:
        raise Invalid(
            "invalid_reading_option",
            "%(field)s cannot be %(value)r. Choose from: %(choices)s",
            field=name,
            value=value[:80],
            choices=" ".join(choices),
        )


def _text_encoding(name: str) -> str:
    try:
        b"test".decode(name, "replace")  # refuses codecs that are not for text, such as zlib
        known = codecs.lookup(name).name
    except (LookupError, ValueError):
        raise Invalid(
            "unknown_encoding",
            "%(value)r is not a text encoding. Try utf-8, gb18030, utf-16 or cp1252.",
            field="encoding",
            value=name[:80],
        ) from None
    # Programs write characters of the larger set into files that they call GBK.
    return "gb18030" if known in ("gbk", "gb2312") else known

"""Parsing the values in a shop's columns. Each function raises ValueError rather than guess."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from zoneinfo import ZoneInfo

from pydantic import TypeAdapter

from closeout.clock import EPOCH, from_ms, to_ms
from closeout.errors import Invalid
from closeout.money import DIGITS, to_minor
from closeout.shop.sources.databases.protocol import Cell

_FLAG = TypeAdapter(bool)
WIDEST_ZONE_GAP = timedelta(hours=27)  # from UTC-12 to UTC+14, and a little more
LONGEST_TEXT = 200

_EARLIEST, _LATEST = datetime(1990, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH, _ZERO = EPOCH.replace(tzinfo=None), timedelta()
# As seconds this is the year 5138, and as milliseconds 1973: no order's time can be mistaken for the other unit.
_MILLISECONDS_FROM = 10**11
_NUMBER = re.compile(r"\d{1,20}(\.\d*)?", re.ASCII)
_DATE_AND_TIME = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d", re.ASCII)
_UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")


def cell(value: object) -> Cell:
    """Convert a driver's value to one of the types that JSON has."""
    if isinstance(value, str) or value is None:
        return value
    if isinstance(value, int | float):
        return int(value) if isinstance(value, bool) else value
    if isinstance(value, bytes):  # a BIT column, or text with a binary collation
        return value[0] if len(value) == 1 and value < b" " else value.decode(errors="surrogateescape")
    return str(value)


def text_of(value: Cell) -> str:
    """Return the value as text, or "" for NULL. Drop a CHAR column's padding, and the ".0" of a REAL in SQLite."""
    if value is None:
        return ""
    if isinstance(value, str):
        return value.rstrip(" ")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def storable_text(value: Cell) -> str:
    """Return the start of a value as text, with U+FFFD for each NUL and each byte that is not UTF-8."""
    return _UNSTORABLE.sub("\ufffd", text_of(value)[:LONGEST_TEXT])


def instant_of(value: Cell, zone: ZoneInfo) -> datetime | None:
    """Parse a time, or return None for NULL, 0 and MySQL's zero date.

    A local time that occurs twice is read as the later one, so that no order closes early.
    """
    text = text_of(value)
    if _DATE_AND_TIME.match(text):
        if text.startswith("0000-00-00"):
            return None
        given = datetime.fromisoformat(text)
        if not _EARLIEST.year <= given.year < _LATEST.year:
            raise ValueError(text)
        if given.tzinfo:
            return from_ms(to_ms(given))
        instant = EPOCH + (given - _NAIVE_EPOCH - _later_offset(text[:16], zone))
        return from_ms(to_ms(instant)) if given.microsecond else instant
    if text in ("", "0", "0000-00-00"):
        return None
    if not _NUMBER.fullmatch(text):
        raise ValueError(text)
    number = Decimal(text)
    ms = int(number if number >= _MILLISECONDS_FROM else number * 1000)
    if not to_ms(_EARLIEST) <= ms < to_ms(_LATEST):
        raise ValueError(text)
    return from_ms(ms)


@lru_cache(maxsize=4096)
def _later_offset(minute: str, zone: ZoneInfo) -> timedelta:
    local = datetime.fromisoformat(minute)
    return min(zone.utcoffset(local) or _ZERO, zone.utcoffset(local.replace(fold=1)) or _ZERO)


def written_like(sample: Cell, instant: datetime, zone: ZoneInfo) -> Cell:
    """Return a lower bound for `instant` in the format of `sample`'s column, so that the column's index is used."""
    text = text_of(sample)
    if _NUMBER.fullmatch(text):
        number = to_ms(instant) // (1 if Decimal(text) >= _MILLISECONDS_FROM else 1000)
        return str(number) if isinstance(sample, str) else number
    if offset := datetime.fromisoformat(text).tzinfo:
        return instant.astimezone(offset).isoformat(text[10], "seconds")
    # When the clocks go back, later rows carry earlier times.
    local = instant.astimezone(zone).replace(tzinfo=None) - repeated_span(instant, zone)
    return local.isoformat(text[10], "seconds")


def repeated_span(instant: datetime, zone: ZoneInfo) -> timedelta:
    """Return how far the clocks go back if the instant's local time occurs twice, or else zero."""
    first, second = (instant.astimezone(zone).replace(fold=fold).astimezone(UTC) for fold in (0, 1))
    return second - first


def minor_of(value: Cell, currency: str, *, is_major: bool) -> int:
    """Parse a signed amount into minor units. Only a float is rounded, to the 15 digits that it can hold."""
    try:
        amount = Decimal(f"{value:.15g}" if isinstance(value, float) else text_of(value))
        return to_minor(amount if is_major else amount.scaleb(-DIGITS[currency]), currency)
    except (ArithmeticError, Invalid):
        raise ValueError(value) from None


def flag_of(value: Cell) -> bool | None:
    """Return a column's yes or no, such as 1, `t` or `false`, or None if it is empty."""
    return _FLAG.validate_python(text) if (text := text_of(value)) else None

"""A period: a run of business days that a report, the money page or an export is about."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo
from typing import Any, Self

from closeout.clock import day_bounds, to_ms
from closeout.errors import Invalid
from closeout.store import Store

_YEARS = range(1971, 3000)
_DAY = timedelta(days=1)


def check_day(day: date, field: str = "day") -> None:
    if day.year not in _YEARS:
        raise Invalid("invalid_day", "%(day)s cannot be a business day. Check its year.", field=field, day=str(day))


def today(store: Store) -> date:
    return store.now().astimezone(store.settings.timezone).date()


@dataclass(frozen=True, slots=True)
class Period:
    """The business days from `first` to `last`, both included."""

    first: date
    last: date

    def __post_init__(self) -> None:
        check_day(self.first, "from")
        check_day(self.last, "to")
        if self.last < self.first:
            raise Invalid(
                "invalid_period",
                "The period ends on %(last)s, before it begins on %(first)s.",
                field="to",
                first=str(self.first),
                last=str(self.last),
            )

    @classmethod
    def of_day(cls, day: date) -> Self:
        return cls(day, day)

    @classmethod
    def days_before(cls, day: date, count: int = 1) -> Self:
        return cls(day - count * _DAY, day - _DAY)

    @classmethod
    def month_of(cls, day: date) -> Self:
        first = day.replace(day=1)
        return cls(first, (first + 31 * _DAY).replace(day=1) - _DAY)

    @classmethod
    def month_before(cls, day: date) -> Self:
        return cls.month_of(day.replace(day=1) - _DAY)

    @classmethod
    def from_slug(cls, slug: str) -> Self:
        """Parse what `slug` gives. Raise ValueError if it holds no dates."""
        first, _, last = slug.partition("_")
        return cls(date.fromisoformat(first), date.fromisoformat(last or first))

    @property
    def is_day(self) -> bool:
        return self.first == self.last

    @property
    def slug(self) -> str:
        """The period in addresses and file names: "2026-03-01" or "2026-03-01_2026-03-31"."""
        return str(self.first) if self.is_day else f"{self.first}_{self.last}"

    def __str__(self) -> str:
        return str(self.first) if self.is_day else f"{self.first} – {self.last}"

    def as_fields(self) -> dict[str, Any]:
        """Return the fields by which audit rows and messages name the period."""
        return {"day": str(self.first)} if self.is_day else {"from": str(self.first), "to": str(self.last)}

    def days(self) -> Iterator[date]:
        return (self.first + n * _DAY for n in range((self.last - self.first).days + 1))

    def bounds(self, zone: tzinfo) -> tuple[datetime, datetime]:
        """Return the start of the first day and the end of the last."""
        return day_bounds(self.first, zone)[0], day_bounds(self.last, zone)[1]

    def span(self, zone: tzinfo) -> tuple[int, int]:
        """Return `bounds` in milliseconds."""
        start, end = self.bounds(zone)
        return to_ms(start), to_ms(end)

"""The rate that a shop has agreed with its gateway, as an account's settings state it."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, PlainValidator

from closeout.money import DIGITS

_NUMBER = r"\d{1,9}(?:\.\d{1,6})?"
_RATE = re.compile(
    rf"(?:(?P<percent>{_NUMBER}) *%)?(?:(?(percent) *\+ *)(?P<fixed>{_NUMBER}))? *(?P<currency>[A-Za-z]{{3}})?",
    re.ASCII,
)


@dataclass(frozen=True, slots=True)
class Rate:
    """A share of a payment plus a fixed amount."""

    percent: Decimal
    fixed: Decimal  # in major units
    currency: str | None  # the only settlement currency that it holds for; None for any

    def __str__(self) -> str:
        parts = [f"{self.percent}%"] if self.percent or not self.fixed else []
        parts += [str(self.fixed)] if self.fixed else []
        return " + ".join(parts) + (f" {self.currency}" if self.currency else "")

    def exact_fee_minor(self, gross_minor: int, currency: str) -> Decimal:
        """Return the fee on a payment before rounding."""
        return gross_minor * self.percent / 100 + self.fixed.scaleb(DIGITS[currency])


def _rate(value: object) -> Rate:
    if isinstance(value, Rate):
        return value
    found = _RATE.fullmatch(value.strip()) if isinstance(value, str) else None
    # A bare number may be meant as a share, a percentage or an amount.
    if not found or not (found["percent"] or (found["fixed"] and found["currency"])):
        raise ValueError('write it like "0.6%", "2.9% + 0.30 USD" or "0.35 EUR"')
    rate = Rate(Decimal(found["percent"] or 0), Decimal(found["fixed"] or 0), (found["currency"] or "").upper() or None)
    if rate.percent >= 100:
        raise ValueError("the percentage must be below 100")
    if rate.currency and rate.currency not in DIGITS:
        raise ValueError(f"{rate.currency} is not an ISO 4217 currency code, such as CNY or USD")
    return rate


def _one_or_several(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


Rates = Annotated[
    tuple[Annotated[Rate, PlainValidator(_rate), PlainSerializer(str)], ...], BeforeValidator(_one_or_several)
]

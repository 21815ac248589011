"""Validation of order numbers, payment ids and other names that come from outside."""

import re
from unicodedata import normalize

from closeout.errors import Invalid

MAX_LENGTH = 64
# Gateways choose their own ids: a Stripe Checkout Session's has 66 characters.
MAX_REFERENCE_LENGTH = 255
# A cell that may name several orders.
MAX_TEXT_LENGTH = 500


def checked_name(text: str, max_length: int = MAX_LENGTH) -> str:
    if not (0 < len(text) <= max_length and text.isprintable()) or text.isspace():
        raise Invalid(
            "invalid_name",
            "%(value)r must be 1 to %(limit)s printable characters.",
            value=text[:80],
            limit=max_length,
        )
    return text


def checked_timer_name(text: str) -> str:
    """Return a timer's name, which must also be usable as the last part of a URL's path."""
    if "/" in checked_name(text) or text in (".", ".."):
        raise Invalid(
            "invalid_name", "%(value)r cannot name a timer: it must have no slash, and not be . or ..", value=text
        )
    return text


_NOT_IN_A_WORD = re.compile(r"[\W_]+")
_SPELT_UMLAUT = re.compile("(?<=[AOU])E")


def fold(text: str) -> str:
    """Return a text's letters and digits in upper case: what is left of an order number however it is typed."""
    if text.isascii() and text.isalnum():
        return text.upper()
    return _NOT_IN_A_WORD.sub("", normalize("NFKC", text)).upper()


def name_words(name: str) -> list[str]:
    """Return the words of a person's name in a form that is the same for "Müller", "Muller" and "MUELLER"."""
    words = (
        fold(_NOT_IN_A_WORD.sub("", normalize("NFKD", word))) for word in _NOT_IN_A_WORD.split(normalize("NFKC", name))
    )
    return [_SPELT_UMLAUT.sub("", word) for word in words if word]

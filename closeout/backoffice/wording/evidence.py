"""An audit row's detail in words: times in the reader's zone, amounts with their currency, and codes as labels."""

from contextlib import suppress
from datetime import datetime
from typing import Any

from closeout.backoffice.wording.labels import CASE_KINDS, EVENTS, MOVEMENTS, ROLES, STEPS, scope_name
from closeout.backoffice.wording.reader import Reader
from closeout.language import N_
from closeout.money import DIGITS, format_money
from closeout.services.audit.search import AuditRow

# What a row's page lists, in this order. The rest of a detail is shown only as it is stored.
_TITLES = {
    "name": N_("Name"),
    "hint": N_("Ends in"),
    "role": N_("Role"),
    "address": N_("Network address"),
    "scope": N_("Applies to"),
    "account": N_("Account"),
    "source": N_("Source"),
    "file": N_("File"),
    "reference": N_("Reference"),
    "amount_minor": N_("Amount"),
    "arrived_minor": N_("Arrived"),
    "at": N_("Money moved at"),
    "created_at": N_("Created"),
    "due": N_("Due"),
    "review_at": N_("To be reviewed at"),
    "began_at": N_("Outage began"),
    "wait_until": N_("Orders wait until"),
    "was": N_("Before the change"),
    "step": N_("Step"),
}
_TIMES = ("at", "began_at", "created_at", "due", "review_at", "wait_until", "was")
_LABELS = {"role": ROLES, "was": ROLES, "step": STEPS, "type": EVENTS}


def facts_of(reader: Reader, row: AuditRow) -> list[tuple[str, str]]:
    """Return the titles and values of what a reader should know of a row's detail."""
    values = detail_in_words(reader, row)
    return [(reader.translate(title), values[key]) for key, title in _TITLES.items() if key in values]


def detail_in_words(reader: Reader, row: AuditRow) -> dict[str, str]:
    """Word each value of a row's detail. One that is not of its usual type, as in a damaged row, is left as it is."""
    detail = row.detail or {}
    return {key: _in_words(reader, key, value, detail) for key, value in detail.items() if value is not None}


def instant_of(value: object) -> datetime | None:
    """Return the instant that a detail's value spells in RFC 3339, or None if it spells none."""
    with suppress(ValueError):
        if (instant := datetime.fromisoformat(str(value))).tzinfo:
            return instant
    return None


def _in_words(reader: Reader, key: str, value: Any, detail: dict[str, Any]) -> str:
    currency = str(detail.get("currency"))
    if isinstance(value, int) and (key == "was" or key.endswith("_minor")) and currency in DIGITS:
        return format_money(value, currency)
    if key in _TIMES and (instant := instant_of(value)):
        return reader.time(instant)
    if key in ("reference", "payout_id"):
        return reader.id(str(value))
    if key == "scope":
        return scope_name(reader, str(value))
    if key == "kind":
        return reader.label(CASE_KINDS if "case" in detail else MOVEMENTS, value)
    return reader.label(_LABELS[key], value) if key in _LABELS else str(value)

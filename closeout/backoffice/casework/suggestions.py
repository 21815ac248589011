"""Suggesting which orders an unallocated payment may belong to. A suggestion changes nothing: a person confirms it."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from string import digits
from typing import NamedTuple

from rapidfuzz.distance import OSA
from sqlalchemy import func, select

from closeout.movements import Kind
from closeout.orders.cases import IS_OPEN, CaseKind
from closeout.orders.ledger.entries import Entry, find_entries, known_as
from closeout.orders.ledger.mentions import suggested_by
from closeout.orders.ledger.records import text_alias
from closeout.orders.ledger.storage import with_records
from closeout.orders.lookup import name_orders
from closeout.orders.model import Order, orders_by_id, orders_by_number
from closeout.store import Tx
from closeout.store.sql import among
from closeout.store.tables.cases import cases
from closeout.store.tables.ledger import ledger
from closeout.store.tables.orders import State, orders

MOST_SUGGESTED = 5
_MOST_SCANNED = 10_000  # rows that one query walks along an index
_MOST_COMPARED = 200
_LONGEST_NUMBER = 64
_MIN_FUZZY_LENGTH = 4  # a shorter number is near a great many others
_CLOCK_SKEW = timedelta(minutes=5)
_PAID_LATE_BY = timedelta(days=3)


class Clue(StrEnum):
    TEXT = "text"
    NUMBER = "number"
    AMOUNT = "amount"
    TIME = "time"


class Suggestion(NamedTuple):
    order: Order
    entry: Entry
    clues: list[Clue]


def likely_orders(tx: Tx, entry: Entry) -> list[Suggestion]:
    """Return the orders that a payment most likely belongs to, the likeliest first. Its records must be loaded."""
    if any(record.is_reversal for record in entry.records):
        name_orders(tx, entry.records)
        mentioned = orders_by_number(tx, suggested_by(entry.records)[:MOST_SUGGESTED])
        return [Suggestion(order, entry, [Clue.TEXT]) for order in mentioned.values()]
    if entry.kind != Kind.PAYMENT:
        return []
    found = orders_by_number(tx, _near_misses(entry.order_no)) if entry.order_no else {}
    name_orders(tx, entry.records)
    found |= orders_by_number(tx, suggested_by(entry.records))
    found |= {order.order_no: order for order in _owing_as_much(tx, entry)}
    return _likeliest((order, entry) for order in found.values())


def mentioned_orders(tx: Tx, entries: Sequence[Entry]) -> dict[int, list[str]]:
    """Return the orders that each payment's or reversal's text suggests, by its row's id. Load the records first."""
    payments = [one for one in entries if one.kind in (Kind.PAYMENT, Kind.CHARGEBACK) and one.unclaimed_case_id]
    name_orders(tx, [record for entry in payments for record in entry.records])
    return {entry.id: suggested_by(entry.records)[:MOST_SUGGESTED] for entry in payments}


def likely_payments(tx: Tx, order: Order) -> list[Suggestion]:
    """Return the payments in open `unknown_order` cases that may belong to an order, the likeliest first."""
    if not order.owed_minor:
        return []
    newest = select(cases.c.id, cases.c.kind).where(IS_OPEN).order_by(cases.c.id.desc()).limit(_MOST_SCANNED).subquery()
    case_ids = set(tx.conn.scalars(select(newest.c.id).where(newest.c.kind == CaseKind.UNKNOWN_ORDER.value)))
    if not case_ids:
        return []
    waiting = select(ledger).where(ledger.c.unclaimed_case_id.is_not(None), among(ledger.c.unclaimed_case_id, case_ids))
    scanned = waiting.order_by(ledger.c.unclaimed_case_id.desc()).limit(_MOST_SCANNED).subquery()
    is_as_much = (scanned.c.amount_minor == order.owed_minor) & (scanned.c.currency == order.currency)
    is_since = scanned.c.at >= order.created_at - timedelta(days=1)  # a date alone is stored as its day's start
    alike = select(scanned.c.id).where(
        (is_as_much & is_since) | scanned.c.order_no.contains(order.order_no, autoescape=True)
    )
    # "+ 0" keeps the planner on the index of order numbers.
    misnamed = select(ledger.c.id).where(
        among(ledger.c.order_no, _near_misses(order.order_no)), (ledger.c.unclaimed_case_id + 0).is_not(None)
    )
    mentioning = select(ledger.c.id).where(known_as([text_alias(order.order_no)]))
    queries = (alike.order_by(scanned.c.at), misnamed, mentioning.order_by(ledger.c.id.desc()))
    ids = [key for query in queries for key in tx.conn.scalars(query.limit(_MOST_COMPARED))]
    found = find_entries(tx, among(ledger.c.id, ids))
    payments = with_records(
        tx, [one for one in found if one.kind == Kind.PAYMENT and one.unclaimed_case_id in case_ids]
    )
    name_orders(tx, [record for one in payments for record in one.records])
    return _likeliest((order, one) for one in payments)


def _likeliest(pairs: Iterable[tuple[Order, Entry]]) -> list[Suggestion]:
    """Rank the pairs that have a mention in the text or two other clues, and return the best few."""

    def rank(one: Suggestion) -> tuple[bool, int, bool, timedelta]:
        apart = abs(one.entry.at - one.order.created_at)
        return Clue.TEXT not in one.clues, -len(one.clues), Clue.AMOUNT not in one.clues, apart

    found = (Suggestion(order, entry, _clues(order, entry)) for order, entry in pairs if order.owed_minor)
    return sorted((one for one in found if len(one.clues) > 1 or Clue.TEXT in one.clues), key=rank)[:MOST_SUGGESTED]


def _clues(order: Order, entry: Entry) -> list[Clue]:
    if order.currency != entry.currency:
        return []
    end = order.closed_at or order.deadline or order.created_at
    holds = {
        Clue.TEXT: order.order_no in suggested_by(record for record in entry.records if record.text),
        Clue.NUMBER: _is_near(entry.order_no or "", order.order_no),
        Clue.AMOUNT: entry.amount_minor == order.owed_minor,
        Clue.TIME: order.created_at - entry.latest <= _CLOCK_SKEW and entry.at - end <= _PAID_LATE_BY,
    }
    return [clue for clue, is_so in holds.items() if is_so]


def _is_near(given: str, order_no: str) -> bool:
    """Return whether a text contains the number or is one typo away from it, ignoring case and punctuation."""
    given, order_no = _bare(given).casefold(), _bare(order_no).casefold()
    if len(order_no) < _MIN_FUZZY_LENGTH:
        return bool(given) and given == order_no
    return order_no in given or OSA.distance(given, order_no, score_cutoff=1) <= 1


def _bare(number: str) -> str:
    return re.sub(r"[\W_]", "", number)


def _near_misses(text: str) -> set[str]:
    """Return the numbers worth looking up for a text: its words, and its variants with one mistyped digit."""
    found = {_bare(text), *re.findall(r"[^\W_]+", text), *re.findall(r"\d+", text), *text.split()}
    for n in range(len(text) + 1) if len(text) <= _LONGEST_NUMBER else ():
        head, tail = text[:n], text[n:]
        found |= {head + tail[1:], head + tail[1:2] + tail[:1] + tail[2:]}
        found |= {head + digit + rest for digit in digits for rest in (tail, tail[1:])}
    return {variant for one in found if one for variant in (one, one.upper(), one.lower())}


def _owing_as_much(tx: Tx, entry: Entry) -> list[Order]:
    """Return the pending and closed orders that owe a payment's amount, among the last ones placed before it."""
    last_id, ids = _last_placed_by(tx, entry.latest + _CLOCK_SKEW), list[int]()
    owed = (orders.c.amount_minor - orders.c.paid_minor - orders.c.written_off_minor).label("owed_minor")
    for state in (State.PENDING, State.CLOSED):
        placed = select(orders.c.id, orders.c.currency, owed).where(orders.c.state == state, orders.c.id <= last_id)
        scanned = placed.order_by(orders.c.id.desc()).limit(_MOST_SCANNED).subquery()
        alike = select(scanned.c.id).where(
            scanned.c.owed_minor == entry.amount_minor, scanned.c.currency == entry.currency
        )
        ids += tx.conn.scalars(alike.order_by(scanned.c.id.desc()).limit(_MOST_COMPARED))
    return orders_by_id(tx, ids)


def _last_placed_by(tx: Tx, instant: datetime) -> int:
    """Return the id that orders had reached at an instant. `created_at` has no index, but it rises with the ids."""

    def placed_at(order_id: int) -> datetime:
        first = select(orders.c.created_at).where(orders.c.id >= order_id).order_by(orders.c.id).limit(1)
        return tx.conn.scalar(first) or instant

    return bisect_right(range(1, (tx.conn.scalar(select(func.max(orders.c.id))) or 0) + 1), instant, key=placed_at)

"""The console's search box: by an id, by the start of an order number, by amount, and by the words of the metadata."""

import re
from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import NamedTuple
from unicodedata import normalize

from sqlalchemy import ColumnElement, Select, select

from closeout.backoffice.counts import capped_count
from closeout.money import DIGITS
from closeout.orders.ledger.entries import Entry, find_entries, known_as
from closeout.orders.model import SELECT_ORDERS, Order, orders_by_id, orders_by_number
from closeout.orders.search_index import (
    amount_term,
    indexed_to,
    last_order_id,
    order_terms,
    read_terms,
    searched_values,
    text_terms,
)
from closeout.reconcile.payouts.model import Payout, PayoutFilter, find_payouts
from closeout.store import Tx
from closeout.store.tables.ledger import ledger
from closeout.store.tables.orders import attempts, orders, search_terms

MOST_FOUND = 25
# How far one page looks: among the orders that have the rarest term, and among those that are not indexed yet.
MOST_PROBED = 5000
MOST_UNINDEXED = 3000
_MOST_TERMS = 8  # that SQL checks; any others are checked on the rows that it finds
_LAST_CHARACTER = "\U0010ffff"

# Three digits after a lone comma are thousands, as the console writes them. After a lone point they are decimals.
_AMOUNT = re.compile(
    r"(?<!\S)(?:(?P<before>[A-Za-z]{3}) ?|[$€£¥] ?)?"
    r"(?P<whole>[0-9]{1,3}(?P<group>[,' ]|\.(?=[0-9]{3}[.,]))[0-9]{3}(?:(?P=group)[0-9]{3}){0,5}|[0-9]{1,19})"
    r"(?:(?:\.|,(?![0-9]{3}))(?P<decimals>[0-9]{1,4}))?"
    r"(?: ?(?P<after>[A-Za-z]{3})| ?[$€£¥元円])?(?!\S)"
)


class ById(NamedTuple):
    """What has exactly the number or id that was typed."""

    orders: Sequence[Order] = ()
    unclaimed: Sequence[Entry] = ()  # money that belongs to no known order
    payouts: Sequence[Payout] = ()


def find_by_id(tx: Tx, typed: str) -> ById | None:
    """Search by a whole order number, or by any id of a payment, an attempt or a payout."""
    # An order number may begin or end with a space, but far more often pasting has added one.
    if not (typed.isprintable() and (found := orders_by_number(tx, [typed]))):
        typed = typed.strip()
        if not typed or not typed.isprintable():
            return None
        found = orders_by_number(tx, [typed])
    if found:
        return ById(list(found.values()))
    money = find_entries(tx, known_as([typed]), limit=MOST_FOUND)
    money = money or find_entries(tx, ledger.c.order_no == typed, limit=MOST_FOUND)
    found = orders_by_number(tx, {entry.order_no for entry in money if entry.order_no})
    tried = tx.conn.scalars(select(attempts.c.order_id).where(attempts.c.reference == typed)).all()
    found |= {order.order_no: order for order in orders_by_id(tx, tried)}
    if not found and (named := find_payouts(tx, *PayoutFilter(payout_id=typed).conditions(), limit=MOST_FOUND)):
        return ById(payouts=named)
    unclaimed = [entry for entry in money if entry.order_no not in found]
    return ById(list(found.values()), unclaimed) if found or money else None


def numbers_starting(tx: Tx, typed: str) -> list[Order]:
    if not (typed := typed.strip()) or not typed.isprintable():
        return []
    starting = SELECT_ORDERS.where(orders.c.order_no >= typed, orders.c.order_no <= typed + _LAST_CHARACTER)
    return [Order(*row) for row in tx.conn.execute(starting.order_by(orders.c.order_no).limit(MOST_FOUND))]


class Sought(NamedTuple):
    """One reading of what was typed. An order must have all of its terms."""

    terms: Sequence[str]
    currency: str | None = None

    def fits(self, order: Order) -> bool:
        has = order_terms(order.amount_minor, order.currency, order.metadata)
        return has.issuperset(self.terms) and self.currency in (None, order.currency)

    def values_in(self, order: Order) -> list[str]:
        """Return the values of an order's metadata that it was found by."""
        values = searched_values(order.metadata)
        return list(dict.fromkeys(value for value in values if not set(self.terms).isdisjoint(text_terms(value))))


def as_words(typed: str) -> Sought | None:
    return Sought(terms) if (terms := text_terms(typed)) else None


def as_amount(typed: str) -> Sought | None:
    """Read "19.99", "1.234,50 EUR" or "Ada 19.99" as an amount, with any currency and any words beside it."""
    typed = " ".join(normalize("NFKC", typed).split())
    if not (found := max(_AMOUNT.finditer(typed), key=lambda one: bool(one["decimals"]), default=None)):
        return None
    major = Decimal(f"{re.sub('[^0-9]', '', found['whole'])}.{found['decimals'] or 0}")
    letters = [word.upper() for word in found.group("before", "after") if word]
    currency = next((word for word in letters if word in DIGITS), None)
    beside = [typed[: found.start()], typed[found.end() :], *(word for word in letters if word != currency)]
    return Sought([amount_term(major), *text_terms(" ".join(beside))], currency)


class Matches(NamedTuple):
    sought: Sought
    orders: list[Order]
    next_cursor: int | None  # a short page has one too, if it stopped looking before the oldest order


def find_matches(tx: Tx, sought: Sought, before_id: int | None, limit: int) -> Matches:
    """Return a page of the orders that fit, the newest first."""
    last_indexed, newest = indexed_to(tx), last_order_id(tx)
    newest = min(newest, before_id - 1) if before_id else newest
    oldest_read = max(last_indexed, newest - MOST_UNINDEXED) + 1
    in_currency = [orders.c.currency == sought.currency] if sought.currency else []
    unindexed = read_terms(tx, orders.c.id.between(oldest_read, newest), *in_currency)
    ids = [order_id for order_id, terms in reversed(unindexed.items()) if terms.issuperset(sought.terms)]
    stopped_at = oldest_read if oldest_read > last_indexed + 1 else None
    if not stopped_at and len(ids) <= limit:
        indexed, stopped_at = _from_index(tx, sought.terms, in_currency, min(newest, last_indexed), limit + 1)
        ids += indexed
    # Check each again, since an order that changed while it was being indexed may have kept an old term.
    found = [order for order in reversed(orders_by_id(tx, ids[:limit])) if sought.fits(order)]
    return Matches(sought, found, ids[limit - 1] if len(ids) > limit else stopped_at)


def _from_index(
    tx: Tx, terms: Collection[str], conditions: Sequence[ColumnElement[bool]], newest: int, limit: int
) -> tuple[Sequence[int], int | None]:
    """Return the ids of the orders that have all these terms, and the id at which the look stopped short, if it did."""
    order_id, other = search_terms.c.order_id, search_terms.alias("other")

    def having(term: str) -> Select[int]:
        return select(order_id).where(search_terms.c.term == term, order_id <= newest).order_by(order_id.desc())

    def sparseness(term: str) -> tuple[int, int]:
        edge = tx.conn.scalar(having(term).offset(MOST_PROBED - 1).limit(1))
        return edge or 0, MOST_PROBED if edge else capped_count(tx, having(term))

    (edge, _), rarest = min((sparseness(term), term) for term in list(terms)[:_MOST_TERMS])
    # Scalar subqueries, so that each is one probe by key. Given EXISTS, a planner may read all of a common term.
    probes = [
        select(other.c.order_id).where(other.c.term == term, other.c.order_id == order_id)
        for term in list(terms)[:_MOST_TERMS]
        if term != rarest
    ]
    probes += [select(orders.c.id).where(orders.c.id == order_id, condition) for condition in conditions]
    query = having(rarest).where(order_id >= edge, *(probe.scalar_subquery().is_not(None) for probe in probes))
    return tx.conn.scalars(query.limit(limit)).all(), edge or None

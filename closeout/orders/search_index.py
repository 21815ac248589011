"""The index that finds orders by their amount and by the words of their metadata.

Creating an order writes nothing here. `index_new_orders` follows the orders' ids in the background, and a search reads
the few orders beyond that point for itself. A change to an order's amount or metadata updates the index at once.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any
from unicodedata import normalize

from sqlalchemy import ColumnElement, bindparam, func, select

from closeout.money import to_major
from closeout.names import name_words
from closeout.store import Actor, Store, Tx
from closeout.store.bulk import insert_missing
from closeout.store.facts import read_fact, write_fact
from closeout.store.sql import among
from closeout.store.tables.orders import orders, search_terms

MAX_TERMS = 200  # of one order's metadata
_LONGEST_TERM = 100
_ORDERS_PER_STEP = 500
_INDEXED_TO = "orders_indexed_to"  # a fact, and the name of the lock on it
_INDEXED_COLUMNS = frozenset({"amount_minor", "metadata"})
_ADDRESS = re.compile(r"([\w.+'-]{1,64})@[\w-]+(?:\.[\w-]+)+")
_UNSPACED = re.compile("([\u0e01-\u0e7f\u3041-\u30ff\u3400-\u9fff\U00020000-\U0003134f]+)")  # Thai, kana and Han
_DELETE = search_terms.delete().where(
    search_terms.c.term == bindparam("old_term"), search_terms.c.order_id == bindparam("old_id")
)

TermsByOrder = dict[int, set[str]]


def amount_term(major: Decimal) -> str:
    """Return the term for an amount in major units, which is the same in every currency."""
    return f"={major.normalize():f}"


def text_terms(text: str) -> list[str]:
    """Return a text's e-mail addresses and words, in a form that ignores case and accents.

    An address also gives the words before its "@". A script that has no spaces gives each pair of characters.
    """
    text, terms = normalize("NFKC", text), list[str]()
    if "@" in text:
        terms += (address[0].casefold() for address in _ADDRESS.finditer(text))
        text = _ADDRESS.sub(r" \1 ", text)
    for place, part in enumerate(_UNSPACED.split(text)):
        terms += [part[n : n + 2] for n in range(max(len(part) - 1, 1))] if place % 2 else name_words(part)
    return [term[:_LONGEST_TERM] for term in dict.fromkeys(terms)]


def searched_values(metadata: dict[str, Any] | None) -> list[str]:
    """Return the texts and numbers in an order's metadata. Those in lists, such as a basket, and long ones are last."""

    def walk(value: object, is_listed: bool) -> Iterator[tuple[bool, int, str]]:
        if isinstance(value, dict | list):
            for inner in value.values() if isinstance(value, dict) else value:
                yield from walk(inner, is_listed or isinstance(value, list))
        elif value is not None and not isinstance(value, bool):
            yield is_listed, len(str(value)), str(value)

    return [text for _, _, text in sorted(walk(metadata, False))]


def order_terms(amount_minor: int, currency: str, metadata: dict[str, Any] | None) -> set[str]:
    terms = dict[str, None]()
    for value in searched_values(metadata):
        if len(terms) >= MAX_TERMS:
            break
        terms |= dict.fromkeys(text_terms(value))
    return {amount_term(to_major(amount_minor, currency)), *list(terms)[:MAX_TERMS]}


def read_terms(tx: Tx, *conditions: ColumnElement[bool], limit: int | None = None) -> TermsByOrder:
    """Work out the terms of these orders from their rows, in the order of their ids."""
    query = select(orders.c.id, orders.c.amount_minor, orders.c.currency, orders.c.metadata).where(*conditions)
    return {row[0]: order_terms(*row[1:]) for row in tx.conn.execute(query.order_by(orders.c.id).limit(limit))}


def indexed_to(tx: Tx) -> int:
    """Return the id up to which every order is in the index."""
    return int(read_fact(tx, _INDEXED_TO) or 0)


def last_order_id(tx: Tx) -> int:
    return tx.conn.scalar(select(func.max(orders.c.id))) or 0


def index_new_orders(store: Store) -> bool:
    """Index one batch of orders. Return True while there may be more. Any number of processes may do so at once."""
    with store.read() as tx:
        if (after_id := indexed_to(tx)) >= last_order_id(tx):
            return False
        found = read_terms(tx, orders.c.id.between(after_id + 1, tx.horizon(orders) or 0), limit=_ORDERS_PER_STEP)
    if not found:
        return False
    with store.write(Actor.system("search")) as tx:
        tx.lock_names([_INDEXED_TO])
        kept = tx.conn.scalars(select(orders.c.id).where(among(orders.c.id, list(found)))).all()
        if kept and indexed_to(tx) == after_id:
            _add(tx, {order_id: found[order_id] for order_id in kept})
            write_fact(tx, _INDEXED_TO, max(kept))
    return len(found) == _ORDERS_PER_STEP


def index_all_orders(store: Store) -> None:
    while index_new_orders(store):
        pass


@contextmanager
def reindexing(tx: Tx, ids: Collection[int], columns: Collection[str]) -> Iterator[None]:
    """Keep the index in step with a block that writes these columns of these orders."""
    if _INDEXED_COLUMNS.isdisjoint(columns):
        yield
        return
    _remove(tx, read_terms(tx, among(orders.c.id, ids)))
    yield
    _add(tx, read_terms(tx, among(orders.c.id, ids)))


def lock_index(tx: Tx) -> None:
    """Keep `index_new_orders` out until this write ends. Call it before locking orders that are to be deleted."""
    tx.lock_names([_INDEXED_TO])


def delete_orders(tx: Tx, ids: Collection[int]) -> None:
    """Delete these orders' rows together with their terms, which may be a buyer's name. Needs `lock_index`."""
    _remove(tx, read_terms(tx, among(orders.c.id, ids)))
    tx.conn.execute(orders.delete().where(among(orders.c.id, ids)))
    if (last_id := last_order_id(tx)) < indexed_to(tx):  # SQLite uses the highest ids again
        write_fact(tx, _INDEXED_TO, last_id)


def _add(tx: Tx, found: TermsByOrder) -> None:
    pairs = sorted((term, order_id) for order_id, terms in found.items() for term in terms)
    insert_missing(tx.conn, search_terms, [{"term": term, "order_id": order_id} for term, order_id in pairs])


def _remove(tx: Tx, found: TermsByOrder) -> None:
    if rows := [{"old_term": term, "old_id": order_id} for order_id, terms in found.items() for term in terms]:
        tx.conn.execute(_DELETE, rows)

"""Passing a shop's records to the mirror: fetch their related orders or payments, and write only what has changed."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from operator import call

from sqlalchemy import func, select

from closeout.errors import Conflict, Invalid
from closeout.movements import Kind, Movement, Route
from closeout.orders.model import states_by_number
from closeout.retries import split_on_error
from closeout.shop.sources.copies import digests_in_step
from closeout.shop.sources.echoes import echoes_of, is_echo
from closeout.shop.sources.mirror import mirror, mirror_plain_payments
from closeout.shop.sources.pipeline import Run
from closeout.shop.sources.progress import keys_with_problems, note_problems, progress_of
from closeout.shop.sources.reader import RawRow, ShopReader
from closeout.shop.sources.rows import Problem, Rows
from closeout.shop.sources.shards import FailureCause, Query, Shard, SourceFailure
from closeout.store import Actor, Store
from closeout.store.columns import as_refusal
from closeout.store.prepared import Prepared
from closeout.store.sql import among_param
from closeout.store.tables.ledger import ledger, records
from closeout.store.tables.orders import State

BATCH = 500  # orders in one look-up at the shop
_ROWS_PER_WRITE = 1000

_ROWS_OF_ORDERS = Prepared(select(ledger.c.id).where(among_param(ledger.c.order_no, "numbers")))
# Both tables are given their keys, so that neither is read whole for the join.
_RECORDED = Prepared(
    select(
        func.coalesce(records.c.order_no, ledger.c.order_no),
        ledger.c.kind,
        func.coalesce(records.c.reference, ledger.c.reference),
        func.coalesce(records.c.amount_minor, ledger.c.whole_minor, ledger.c.amount_minor),
        func.coalesce(records.c.currency, ledger.c.currency),
    )
    .join_from(ledger, records, records.c.transaction_id == ledger.c.id)
    .where(among_param(ledger.c.id, "ids"), among_param(records.c.transaction_id, "ids"))
    .where(records.c.route == Route.SOURCE.value)
)


def actor_of(shard: Shard) -> Actor:
    return Actor.system(shard.shop.name)


def parse(reader: ShopReader, shard: Shard, records: Iterable[RawRow]) -> Rows:
    """Parse records of payments, or of orders, whose attempts are then read from the shop."""
    if not shard.has_orders:
        return Rows().read(shard, records, _usual_account(reader, shard))
    rows = Rows().read(shard, records)
    tables = shard.related(shard.shop.attempt_shards)
    return rows.read_attempts(shard, [record for one in tables for record in reader.of_orders(one, rows.orders)])


def look_up(reader: ShopReader, shard: Shard, order_nos: Collection[str]) -> Rows:
    """Read these orders' current rows from the shop, and then their payments."""
    rows = parse(reader, shard, reader.of_orders(shard, order_nos))
    found = {*rows.orders, *(problem.order_no for problem in rows.problems)}
    rows.problems += [Problem.of_order(shard, number, FailureCause.GONE) for number in order_nos if number not in found]
    return _with_payments(reader, shard, rows)


def take_records(
    store: Store,
    reader: ShopReader,
    shard: Shard,
    records: Sequence[RawRow],
    absent_at: datetime | None,
    run: Run = call,
) -> None:
    """Mirror a page of orders or payments, with `run` doing the writes.

    `absent_at` is None until the shard has been read whole once.
    """
    for start in range(0, len(records), _ROWS_PER_WRITE):
        rows = _changed(store, shard, parse(reader, shard, records[start : start + _ROWS_PER_WRITE]))
        if not shard.has_orders:
            _with_their_orders(store, reader, shard, rows)
        elif absent_at:  # in the first read, payments come a page at a time from their own query
            _with_payments(reader, shard, rows)
        run(partial(_write, store, shard, rows, absent_at))


def take_again(store: Store, reader: ShopReader, shard: Shard, order_nos: Collection[str]) -> None:
    _write(store, shard, _changed(store, shard, look_up(reader, shard, order_nos)), None)


def _with_payments(reader: ShopReader, shard: Shard, rows: Rows) -> Rows:
    for partner in shard.partners:
        rows.read(partner, reader.of_orders(partner, list(rows.orders)), _usual_account(reader, partner))
    return rows


def _with_money_of_closed_orders(reader: ShopReader, shard: Shard, rows: Rows, states: Mapping[str, str]) -> None:
    """Add the other money of closed orders that have a payment here, or a refunded one would briefly have a case."""
    of_closed = (one for one in rows.payments if states.get(one.order_no) == State.CLOSED)
    closed = {one.order_no for one in of_closed if one.movement.kind == Kind.PAYMENT}
    for other in shard.related(shard.shop.shards) if closed else ():
        if not other.has_orders:
            with suppress(SourceFailure):  # that shard reports its own failure
                rows.read(other, reader.of_orders(other, closed), _usual_account(reader, other))


def _usual_account(reader: ShopReader, shard: Shard) -> str | None:
    """Return the account of a shard's payments, if the source can have only one.

    A wrong account would keep a payment apart from its line in a statement, and the money would count twice.
    """
    if (account := shard.shop.source.only_account) and not shard.shop.source.attempts:
        with suppress(SourceFailure):
            return None if reader.has_column(shard.partners[0], "account") else account
    return None


def _changed(store: Store, shard: Shard, rows: Rows) -> Rows:
    """Leave out the rows that are mirrored already. Keep any that had a problem, so that the problem is cleared."""
    with store.read_by_key() as tx:
        digests = digests_in_step(tx, shard, rows.orders) if rows.orders else {}
        numbers = {payment.order_no for payment in rows.payments}
        ids = _ROWS_OF_ORDERS.column(tx.conn, numbers=numbers) if numbers else ()
        recorded = set(_RECORDED.run(tx.conn, ids=ids)) if ids else set()
        echoes = echoes_of(tx, numbers)
        if not (digests or recorded or echoes):
            return rows
        mended = {query: keys_with_problems(tx, shard.shop.name, query, rows.keys(query)) for query in Query}
    real = [one for one in rows.payments if not is_echo(one, echoes)]
    return Rows(
        {no: row for no, row in rows.orders.items() if digests.get(no) != row.digest or no in mended[Query.ORDERS]},
        [one for one in real if _as_recorded(one.movement) not in recorded or one.key in mended[one.query]],
        rows.problems,
    )


def _as_recorded(movement: Movement) -> tuple[object, ...]:
    return movement.order_no, movement.kind, movement.ids[0], movement.amount_minor, movement.currency


def _with_their_orders(store: Store, reader: ShopReader, shard: Shard, rows: Rows) -> None:
    """Fetch the orders of payments that arrived first, and leave out the payments whose order cannot be read."""
    numbers = rows.numbers()
    with store.read_by_key() as tx:
        states = states_by_number(tx, numbers)
        unknown = numbers.difference(states)
        progress = progress_of(tx, shard.shop) if unknown else {}
    if unknown:
        for partner in shard.partners:
            if partner in progress and not progress[partner].failures:
                with suppress(SourceFailure):  # the money is recorded all the same, and claimed when its order comes
                    found = reader.of_orders(partner, unknown)
                    take_records(store, reader, partner, found, progress[partner].absent_at)
        with store.read_by_key() as tx:
            states |= states_by_number(tx, unknown)
            set_aside = keys_with_problems(tx, shard.shop.name, Query.ORDERS, unknown.difference(states))
        rows.payments = [payment for payment in rows.payments if payment.order_no not in set_aside]
    _with_money_of_closed_orders(reader, shard, rows, states)


def _write(store: Store, shard: Shard, rows: Rows, absent_at: datetime | None) -> None:
    """Mirror the rows. An order that the rules refuse, such as one whose payments overflow, blocks no other."""
    numbers = sorted(rows.numbers() | {problem.order_no for problem in rows.problems})

    def write(part: Sequence[str]) -> None:
        left = rows if len(part) == len(numbers) else rows.of_orders(set(part))
        with store.write(actor_of(shard)) as tx:
            if not left.orders:
                left = mirror_plain_payments(tx, shard, left)
            if left.orders or left.payments or left.problems:
                mirror(tx, shard, left, absent_at)

    def set_aside(number: str, error: Exception) -> None:
        refused = Problem.of_order(shard, number, FailureCause.REFUSED, as_refusal(error).code)
        with store.write(actor_of(shard)) as tx:
            note_problems(tx, shard.shop.name, [refused._replace(query=shard.query.value)])

    split_on_error(numbers, write, set_aside, errors=(Invalid, Conflict))

"""The cases for an order that keeps disagreeing with its row, and for an order number that comes from two places."""

from collections.abc import Collection, Sequence
from datetime import datetime

from closeout.orders.cases import IS_OPEN, CaseKind, NewCase, end_cases, find_cases, open_cases_once
from closeout.orders.model import Order
from closeout.shop.sources.awaited import (
    follow_persons_work,
    with_deliveries,
)
from closeout.shop.sources.copies import Copy
from closeout.shop.sources.rows import OrderRow
from closeout.shop.sources.shards import Shard
from closeout.store import Tx
from closeout.store.sql import among
from closeout.store.tables.cases import cases

_KIND = CaseKind.SOURCE_CONFLICT


def agrees(order: Order, row: OrderRow) -> bool:
    return (order.state, order.currency) == (row.state, row.currency)


def track_disagreements(
    tx: Tx, shard: Shard, pairs: Sequence[tuple[Order, OrderRow, Copy | None]]
) -> dict[str, datetime]:
    """Open or end the cases of orders that disagree with their rows. Return when each disagreement began."""
    differing = [(order, row, copy) for order, row, copy in pairs if not agrees(order, row)]
    # A pending delivery explains a disagreement, and is listed as a failed close if it fails.
    waiting = with_deliveries(tx, [order for order, _, _ in differing])
    # So does a case that tells a person what to do in the shop.
    waiting |= follow_persons_work(tx, [(order, row) for order, row, copy in pairs if copy])
    since, lasting = {}, []
    for order, row, copy in differing:
        since[order.order_no] = (order.id not in waiting and copy and copy.differs_since) or tx.now
        if tx.now - since[order.order_no] >= shard.shop.source.disagree_after:
            theirs = row.state.value if row.currency == order.currency else row.currency
            ours = order.state if row.currency == order.currency else order.currency
            lasting.append(_case(order, "disagreement", source=shard.name, ours=ours, theirs=theirs))
    if lasting:
        open_cases_once(tx, lasting)
    if ended := [order for order, row, copy in pairs if copy and copy.differs_since and agrees(order, row)]:
        keys = among(cases.c.key, [_case(order, "disagreement").key for order in ended])
        end_cases(tx, [case.id for case in find_cases(tx, keys, IS_OPEN)])
    return since


def open_clashes(tx: Tx, shard: Shard, taken: Sequence[tuple[Order, str]]) -> None:
    """Open a case for each order whose number this shard gives too. `taken` pairs each with its original shard."""
    if taken:
        open_cases_once(tx, [_case(order, "two_sources", source=owner, other=shard.name) for order, owner in taken])


def clashes(tx: Tx, of: Collection[Order]) -> dict[str | None, str]:
    """Map the number of each order that has an open two-source case to the other source."""
    keys = among(cases.c.key, [_case(order, "two_sources").key for order in of])
    return {case.order_no: case.params["other"] for case in find_cases(tx, keys, IS_OPEN)}


def _case(order: Order, cause: str, **params: str) -> NewCase:
    subject = f"{cause}:{order.order_no}"
    return NewCase(_KIND, subject, order.order_no, order.amount_minor, order.currency, {"cause": cause, **params})

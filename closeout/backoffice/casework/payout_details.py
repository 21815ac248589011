"""What the pages of payouts show: the list, and one payout with its lines, its credits and the credits it may be."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Row, func, literal, select, tuple_, type_coerce

from closeout.clock import to_ms
from closeout.errors import Invalid
from closeout.orders.cases import Case
from closeout.orders.ledger.entries import Entry, find_entries, of_transactions
from closeout.orders.ledger.records import PayoutMatch, payout_match_of
from closeout.orders.ledger.storage import with_records
from closeout.reconcile.balances import payout_lines
from closeout.reconcile.payouts.arrival import cases_of_payout
from closeout.reconcile.payouts.bank_credits import matched_ids, may_be_matched
from closeout.reconcile.payouts.model import Payout, PayoutFilter, get_payout
from closeout.reconcile.payouts.pairing import bank_of, wait_ends
from closeout.reconcile.statements import ImportedStatement, get_statement
from closeout.store import Tx
from closeout.store.sql import among, join_sum, split_sum
from closeout.store.tables.ledger import ledger
from closeout.store.tables.payouts import payouts

MOST_OFFERED = 10
_OFFERED_FROM, _OFFERED_UNTIL = timedelta(days=7), timedelta(days=60)  # before and after the payout


def page_of_payouts(tx: Tx, which: PayoutFilter, after_id: int | None, limit: int) -> list[Payout]:
    """List payouts, the latest first, going on after the one with this row id."""
    query = select(payouts).where(*which.conditions()).order_by(payouts.c.at.desc(), payouts.c.id.desc())
    if after_id:
        last = get_payout(tx, after_id)
        query = query.where(_before((payouts.c.at, payouts.c.id), (to_ms(last.at), last.id)))
    return [Payout(*row) for row in tx.conn.execute(query.limit(limit))]


def count_by_status(tx: Tx, which: PayoutFilter) -> dict[str, int]:
    query = select(payouts.c.status, func.count()).where(*which.conditions()).group_by(payouts.c.status)
    return {status: count for status, count in tx.conn.execute(query)}  # noqa: C416


class Credit(NamedTuple):
    entry: Entry
    match: PayoutMatch | None


class KindTotal(NamedTuple):
    """The sums of a payout's lines of one kind."""

    kind: str
    lines: int
    gross_minor: int
    fee_minor: int


@dataclass(frozen=True, slots=True)
class PayoutDetails:
    payout: Payout
    bank: str | None
    wait_ends: datetime
    statement: ImportedStatement
    totals: list[KindTotal]
    credits: list[Credit]  # and any reversals of them
    offered: list[Entry]  # credits that a person could match, the nearest in amount first
    cases: list[Case]  # newest first


def read_payout_details(tx: Tx, row_id: int, amount_minor: int | None = None) -> PayoutDetails:
    """Gather a payout's page. With `amount_minor`, only credits of that amount are offered, from any time."""
    payout = get_payout(tx, row_id)
    matched = with_records(tx, find_entries(tx, of_transactions(matched_ids(tx, payout))))
    lacks_money = payout.arrived_minor is None or payout.arrived_minor < payout.due_minor
    return PayoutDetails(
        payout=payout,
        bank=bank_of(tx.settings, payout.account),
        wait_ends=wait_ends(tx.settings, payout),
        statement=get_statement(tx, payout.statement_id),
        totals=_totals(tx, payout),
        credits=[Credit(entry, payout_match_of(entry.records)) for entry in matched if entry.is_payout],
        offered=_offered(tx, payout, amount_minor) if lacks_money else [],
        cases=cases_of_payout(tx, payout)[::-1],
    )


class PayoutLine(NamedTuple):
    row: Row[*tuple[Any, ...]]  # with the columns of `balances.payout_lines`
    order_nos: list[str]  # the known orders that its money belongs to

    @property
    def cursor(self) -> str:
        return f"{self.row.statement_id}.{self.row.position}"


def lines_of_payout(tx: Tx, payout: Payout, *, kind: str | None, cursor: str | None, limit: int) -> list[PayoutLine]:
    """List the lines that a payout is made of, as they stand in their files, going on after a line's `cursor`."""
    lines = payout_lines(payout.account, [payout.payout_id])
    place = (lines.c.statement_id, lines.c.position)
    query = select(lines).where(*([lines.c.kind == kind] if kind else [])).order_by(*place).limit(limit)
    rows = tx.conn.execute(query.where(tuple_(*place) > _place(cursor)) if cursor else query).all()
    owners: dict[int | None, list[str]] = {}
    for entry in find_entries(tx, of_transactions([row.transaction_id for row in rows if row.transaction_id])):
        if entry.order_no and not entry.unclaimed_case_id:
            owners.setdefault(entry.transaction_id, []).append(entry.order_no)
    return [PayoutLine(row, owners.get(row.transaction_id, [])) for row in rows]


def _totals(tx: Tx, payout: Payout) -> list[KindTotal]:
    lines = payout_lines(payout.account, [payout.payout_id])
    query = select(lines.c.kind, func.count(), *split_sum(lines.c.gross_minor), *split_sum(lines.c.fee_minor))
    rows = tx.conn.execute(query.group_by(lines.c.kind))
    found = (KindTotal(kind, count, join_sum(*sums[:2]), join_sum(*sums[2:])) for kind, count, *sums in rows)
    return sorted(found, key=lambda total: (total.gross_minor <= 0, -abs(total.gross_minor), total.kind))


def _offered(tx: Tx, payout: Payout, amount_minor: int | None) -> list[Entry]:
    is_near = ledger.c.at.between(payout.at - _OFFERED_FROM, payout.at + _OFFERED_UNTIL)
    lacking_minor = max((payout.due_minor or payout.amount_minor) - (payout.arrived_minor or 0), 0)
    distance = (
        ledger.c.currency != payout.currency,
        func.abs(ledger.c.amount_minor - lacking_minor),
        func.abs(type_coerce(ledger.c.at, BigInteger) - to_ms(payout.at)),
    )
    is_wanted = is_near if amount_minor is None else ledger.c.amount_minor == amount_minor
    query = select(ledger.c.id).where(may_be_matched(tx, payout), is_wanted).order_by(*distance, ledger.c.id)
    ids = tx.conn.scalars(query.limit(MOST_OFFERED)).all()
    return sorted(with_records(tx, find_entries(tx, among(ledger.c.id, ids))), key=lambda entry: ids.index(entry.id))


def _before(key: tuple[ColumnElement[Any], ...], values: tuple[int, ...]) -> ColumnElement[bool]:
    return tuple_(*key) < tuple_(*(literal(value, BigInteger) for value in values))


def _place(cursor: str) -> ColumnElement[Any]:
    parts = cursor.split(".")
    if len(parts) != 2 or not all(part.isascii() and part.isdigit() and len(part) <= 18 for part in parts):
        raise Invalid("invalid_cursor", "This link to a page of the list is damaged. Start from the first page.")
    return tuple_(*(literal(int(part), BigInteger) for part in parts))

"""Queries over the changes of an account's balance: its orders' money as it was settled, its fees and its payouts.

Money that several files list counts once, and a statement counts only while it is imported: see `repeats`.

`changes` and `payout_lines` have the same columns:

    account, statement_id, position, line_no    where the line stands; the last two are null for a refund that only a
                                                running total lists
    at                  the line's own time
    kind                a `Kind` or a `BalanceKind`
    reference           its id; one that begins with `DERIVED_PREFIX` is not the provider's. A payout's reversal has
                        the payout's, and may itself be part of a later payout
    order_no            of a combined payment, the first order's
    transaction_id      null for what is not in the ledger
    currency            of settlement, and so of the three amounts
    gross_minor         negative where money leaves; 0 for a fee that stands alone
    fee_minor           0 where there is none, and negative where it is returned
    net_minor           the gross less the fee: what the balance changed by
    payout_id, type     each null if the file does not say; `type` is the provider's word for what is not in the ledger
"""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    FromClause,
    Select,
    Subquery,
    Text,
    case,
    cast,
    exists,
    func,
    null,
    select,
    true,
    union_all,
)

from closeout.movements import OUTWARD, PAYOUT_KINDS, BalanceKind, Kind
from closeout.reconcile.repeats import (
    IS_IMPORTED,
    IS_LONE,
    account_of,
    is_a_line,
    is_line_of,
    is_listed_better,
    is_read_anew,
    is_recorded_better,
)
from closeout.statements.lines import Settlement
from closeout.store import Tx
from closeout.store.sql import among
from closeout.store.tables.balances import balance_lines
from closeout.store.tables.ledger import aliases, ledger, records
from closeout.store.tables.reconcile import statement_totals, statements

Query = Select[*tuple[Any, ...]]

_DAY = timedelta(days=1)
_PAYOUT_KINDS = [kind.value for kind in PAYOUT_KINDS]
SIGN = case(*((ledger.c.kind == kind.value, -1) for kind in OUTWARD), else_=1)
SIGNED_MINOR = func.coalesce(ledger.c.whole_minor, ledger.c.amount_minor) * SIGN
_IN_STATEMENTS = balance_lines.outerjoin(statements, statements.c.id == balance_lines.c.statement_id)


class ListedPayout(NamedTuple):
    """What an account's statements say of one payout."""

    account: str
    payout_id: str
    currency: str
    # What was sent to the bank, after any fee for sending it. None if only its lines are listed, as in Stripe's payout
    # reconciliation report.
    amount_minor: int | None
    fee_minor: int  # for sending it. Its lines pay for this too
    at: datetime  # when it was sent, or if only its lines are listed, the time of the last
    due_at: datetime | None  # when the gateway expects it to reach the bank
    bank_reference: str | None  # another id by which a bank's text may name it
    reversed_at: datetime | None  # when it failed or came back
    statement_id: int  # that lists it, or else the first that lists lines of it
    lines: int  # 0 where no file says what it is made of
    lines_net_minor: int
    lines_are_whole: bool  # false if there are none, or if their files may list only some of them


def changes(
    tx: Tx,
    start: datetime,
    end: datetime,
    *,
    account: str | None = None,
    kinds: Collection[Kind | BalanceKind] = (*Kind, *BalanceKind),
) -> Subquery:
    """Return every change that statements list from `start` until before `end`, with a fee or without."""
    is_its = true() if account is None else account_of(statements) == account
    of_orders = [kind.value for kind in kinds if isinstance(kind, Kind)]
    lone = _lone_lines().where(
        balance_lines.c.kind.in_([kind.value for kind in kinds if isinstance(kind, BalanceKind)]),
        balance_lines.c.at >= start,
        balance_lines.c.at < end,
        ~is_listed_better(),
    )
    queries = [lone]
    if of_orders:
        within = records.c.transaction_id.between(*_ledger_range(tx, start, end, is_its))
        queries.append(_listed_money().where(within, records.c.at >= start, records.c.at < end))
    if Kind.REFUND in kinds:
        queries.append(_refunds_in_totals().where(ledger.c.at >= start, ledger.c.at < end))
    if 0 < len(of_orders) < len(Kind):
        queries[1] = queries[1].where(ledger.c.kind.in_(of_orders))
    return union_all(*(query.where(is_its) for query in queries)).subquery("changes")


def has_a_change() -> ColumnElement[bool]:
    """Return a condition on a transaction's first row of `ledger`: `changes` lists it, in one period or another."""
    its_lines = exists().where(records.c.transaction_id == ledger.c.id, is_a_line(records)).correlate(ledger)
    is_listed = its_lines.where(exists().where(statements.c.id == records.c.statement_id, IS_IMPORTED))
    has_a_total = exists().where(statements.c.id == ledger.c.in_total_of, IS_IMPORTED).correlate(ledger)
    return is_listed | (has_a_total & (ledger.c.amount_minor > 0) & ~its_lines)


def settlement_of(tx: Tx, transaction_id: int) -> tuple[str, Settlement] | None:
    """Return the account and the settlement of the line that counts for a transaction, if that line has one."""
    line = balance_lines.c
    said = statements.c.account, line.currency, line.gross_minor, line.fee_minor, line.payout_id
    query = _listed_money().with_only_columns(*said).where(records.c.transaction_id == transaction_id)
    row = tx.conn.execute(query.where(line.currency.is_not(None))).first()
    return (row.account, Settlement(*row[1:])) if row else None


def payout_lines(account: str, payout_ids: Collection[str]) -> Subquery:
    """Return the lines that these payouts are made of, without the payouts' own."""
    return _lines_of_payouts(account, payout_ids).subquery("payout_lines")


def payout_ids_in(tx: Tx, statement_id: int) -> list[str]:
    """Return the payouts that a statement lists, or lists lines of. They can be read until its withdrawal ends."""
    line = balance_lines.c
    named = select(line.payout_id, case((line.kind.in_(_PAYOUT_KINDS), line.reference))).distinct()
    rows = tx.conn.execute(named.where(line.statement_id == statement_id, line.payout_id.is_not(None)))
    return sorted({one for row in rows for one in row if one})


def payout_identity(kind: str, payout_id: str) -> str:
    """Return the `identity` of a payout's own line, or of its reversal's."""
    return f"{kind}:{payout_id}"


def listed_payouts(tx: Tx, account: str, payout_ids: Collection[str]) -> list[ListedPayout]:
    """Return what the statements say of these payouts. One that none lists any more is left out."""
    line = balance_lines.c
    its_own = select(balance_lines).select_from(_IN_STATEMENTS).where(IS_IMPORTED, account_of(statements) == account)
    identities = [payout_identity(kind, one) for kind in _PAYOUT_KINDS for one in payout_ids]
    its_own = its_own.where(IS_LONE, among(line.identity, identities), ~is_read_anew(statements))
    said: dict[tuple[str, str], list[Any]] = {}
    for row in tx.conn.execute(its_own.order_by(line.statement_id, line.position)):
        said.setdefault((row.reference, row.kind), []).append(row)
    found = _lines_of_payouts(account, payout_ids).add_columns(line.due_at, line.is_excerpt).subquery()
    sums = select(
        found.c.payout_id,
        func.count().label("lines"),
        cast(func.sum(found.c.net_minor), BigInteger).label("net_minor"),
        (func.count(found.c.is_excerpt) < func.count()).label("are_whole"),
        *(func.max(found.c[name]).label(name) for name in ("currency", "at", "due_at")),
        func.min(found.c.statement_id).label("statement_id"),
    )
    made_of = {row.payout_id: row for row in tx.conn.execute(sums.group_by(found.c.payout_id))}
    payouts = []
    for payout_id in sorted(payout_ids):
        sent, back = (said.get((payout_id, kind), []) for kind in _PAYOUT_KINDS)
        lines = made_of.get(payout_id)
        if (first := sent[0] if sent else lines) is None:
            continue
        payouts.append(
            ListedPayout(
                account=account,
                payout_id=payout_id,
                currency=first.currency,
                amount_minor=-first.gross_minor if sent else None,
                fee_minor=next((row.fee_minor for row in sent if row.fee_minor), 0),
                at=first.at,
                due_at=next((row.due_at for row in (*sent, lines) if row and row.due_at), None),
                bank_reference=next((row.related_id for row in sent if row.related_id), None),
                reversed_at=back[0].at if back else None,
                statement_id=first.statement_id,
                lines=lines.lines if lines else 0,
                lines_net_minor=lines.net_minor if lines else 0,
                lines_are_whole=bool(lines and lines.are_whole),
            )
        )
    return payouts


def _change(
    line: FromClause, gross_minor: ColumnElement[int], fee_minor: ColumnElement[Any], **others: ColumnElement[Any]
) -> Query:
    """Select the columns of a change. Those that are not given are taken from `line`."""
    fee_minor = func.coalesce(fee_minor, 0)
    given = others | {"gross_minor": gross_minor, "fee_minor": fee_minor, "net_minor": gross_minor - fee_minor}
    given |= {"account": account_of(statements)}
    names = "account statement_id position line_no at kind reference order_no transaction_id currency"
    names += " gross_minor fee_minor net_minor payout_id type"
    return select(*((given[name] if name in given else line.c[name]).label(name) for name in names.split()))


def _lone_lines() -> Query:
    """Select the lines that move no order's money, in every file that lists them."""
    line = balance_lines.c
    query = _change(balance_lines, line.gross_minor, line.fee_minor, transaction_id=cast(null(), BigInteger))
    return query.select_from(_IN_STATEMENTS).where(IS_IMPORTED, IS_LONE)


def _listed_money() -> Query:
    """Select each transaction that a statement lists, as it was settled."""
    line = balance_lines.c
    query = _change(
        records,
        func.coalesce(line.gross_minor, records.c.amount_minor * SIGN, SIGNED_MINOR),
        line.fee_minor,
        **{name: ledger.c[name] for name in ("kind", "reference", "order_no")},
        currency=func.coalesce(line.currency, records.c.currency, ledger.c.currency),
        payout_id=line.payout_id,
        type=line.type,
    )
    joined = records.outerjoin(statements, statements.c.id == records.c.statement_id)
    joined = joined.outerjoin(ledger, ledger.c.id == records.c.transaction_id)
    joined = joined.outerjoin(balance_lines, is_line_of(balance_lines, records))
    return query.select_from(joined).where(is_a_line(records), IS_IMPORTED, ~is_recorded_better())


def _refunds_in_totals() -> Query:
    """Select the refunds that only a running total lists. Where that was converted, they are converted at its rate."""
    its_total = (records.c.transaction_id == ledger.c.id) & (records.c.statement_id == ledger.c.in_total_of)

    def as_settled(column: ColumnElement[Any], otherwise: ColumnElement[Any]) -> ColumnElement[Any]:
        found = select(column).join_from(records, balance_lines, is_line_of(balance_lines, records)).where(its_total)
        return func.coalesce(found.order_by(records.c.position).limit(1).correlate(ledger).scalar_subquery(), otherwise)

    total_minor = func.nullif(func.coalesce(records.c.amount_minor, -SIGNED_MINOR), 0, type_=BigInteger)
    query = _change(
        ledger,
        as_settled(balance_lines.c.gross_minor * -SIGNED_MINOR // total_minor, SIGNED_MINOR),
        cast(null(), BigInteger),
        transaction_id=ledger.c.id,
        statement_id=ledger.c.in_total_of,
        currency=as_settled(balance_lines.c.currency, ledger.c.currency),
        **dict.fromkeys(("position", "line_no"), cast(null(), BigInteger)),
        **dict.fromkeys(("payout_id", "type"), cast(null(), Text)),
    )
    is_itemised = exists().where(records.c.transaction_id == ledger.c.id, is_a_line(records)).correlate(ledger)
    query = query.outerjoin_from(ledger, statements, statements.c.id == ledger.c.in_total_of)
    return query.where(
        ledger.c.in_total_of.is_not(None),
        IS_IMPORTED,
        ledger.c.part_of.is_(None),
        ledger.c.amount_minor > 0,
        ~is_itemised,
    )


def _lines_of_payouts(account: str, payout_ids: Collection[str]) -> Query:
    line, theirs = balance_lines.c, records.alias()
    # A line's record has no index by its statement, so it is found by the line's id.
    transaction_id = (
        select(theirs.c.transaction_id)
        .join_from(aliases, theirs, theirs.c.transaction_id == aliases.c.transaction_id)
        .where(aliases.c.alias == line.reference, is_line_of(balance_lines, theirs))
        .limit(1)
        .correlate(balance_lines)
        .scalar_subquery()
    )
    query = _change(
        balance_lines,
        line.gross_minor,
        line.fee_minor,
        transaction_id=ledger.c.id,
        order_no=func.coalesce(ledger.c.order_no, line.order_no),
    )
    return query.select_from(_IN_STATEMENTS.outerjoin(ledger, ledger.c.id == transaction_id)).where(
        _of_payouts(payout_ids),
        IS_IMPORTED,
        account_of(statements) == account,
        line.kind.not_in(_PAYOUT_KINDS) | (line.reference != line.payout_id),
        ~is_listed_better(in_its_payout=True),
        ~is_recorded_better(in_its_payout=True),
    )


def _of_payouts(payout_ids: Collection[str]) -> ColumnElement[bool]:
    return balance_lines.c.payout_id.is_not(None) & among(balance_lines.c.payout_id, payout_ids)


def _ledger_range(tx: Tx, start: datetime, end: datetime, is_its: ColumnElement[bool]) -> tuple[int, int]:
    """Return the ids between which a period's lines are recorded. Their times have no index."""
    days = statement_totals.c.day.between(start.date() - _DAY, end.date() + _DAY)
    bounds = select(func.min(statements.c.first_ledger_id), func.max(statements.c.last_ledger_id))
    with_lines = statements.c.id.in_(select(statement_totals.c.statement_id).where(days))
    first_id, last_id = tx.conn.execute(bounds.where(with_lines, is_its)).one()
    return first_id or 1, last_id or 0

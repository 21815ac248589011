"""Conditions that choose the one line that counts, where several statements list the same money.

The ledger says which lines of orders' money are the same, and `balance_lines.identity` says it of the others. Among
them, the line that counts is the one that says most, and else the one that was imported first.
"""

from typing import Any

from sqlalchemy import BigInteger, ColumnElement, FromClause, case, cast, exists, func, true, tuple_, type_coerce

from closeout.store.tables.balances import balance_lines
from closeout.store.tables.ledger import NO_STATEMENT, aliases, ledger, records
from closeout.store.tables.reconcile import FeesRead, statements

_DAY_MS = 86_400_000
IS_LONE = balance_lines.c.identity.is_not(None)  # it moves no order's money


# A line's statement is found by an outer join, and tested only through COALESCE. With a plain condition, the planner
# may start from the statements, and read all of a period's lines once for each.
def account_of(file: FromClause) -> ColumnElement[str]:
    return func.coalesce(file.c.account, "")


def _is_imported(file: FromClause) -> ColumnElement[bool]:
    return func.coalesce(type_coerce(file.c.imported_at, BigInteger), 0) > 0


IS_IMPORTED = _is_imported(statements)


def is_a_line(record: FromClause) -> ColumnElement[bool]:
    return (record.c.statement_id > NO_STATEMENT) & ~record.c.running_total


def is_line_of(line: FromClause, record: FromClause) -> ColumnElement[bool]:
    return (line.c.statement_id == record.c.statement_id) & (line.c.position == record.c.position)


def _rank(line: FromClause, place: FromClause) -> ColumnElement[Any]:
    """Return a key that is lowest for the line that counts. `line` may be the empty side of an outer join."""
    # A trade bill shows 0 for a fee that is charged afterwards. In a fee that stands alone, 0 is a rounded fraction.
    has_fee = (line.c.fee_minor != 0) | line.c.identity.is_not(None)
    unsaid = case((has_fee, 0), else_=4) + case((line.c.payout_id.is_(None), 2), else_=0)
    unsaid += case((line.c.is_excerpt.is_not(None), 1), else_=0)
    return tuple_(unsaid, place.c.statement_id, place.c.position)


def is_recorded_better(*, in_its_payout: bool = False) -> ColumnElement[bool]:
    """Return a condition on a line of an order's money: another line of its transaction counts in its place."""
    record, line, file = records.alias(), balance_lines.alias(), statements.alias()
    place = balance_lines if in_its_payout else records
    others = record.join(file, file.c.id == record.c.statement_id).outerjoin(line, is_line_of(line, record))
    return (
        exists()
        .select_from(others)
        .where(record.c.transaction_id == ledger.c.id, is_a_line(record), ~is_line_of(place, record))
        .where(file.c.imported_at.is_not(None), _rank(line, record) < _rank(balance_lines, place))
        .where(line.c.payout_id == balance_lines.c.payout_id if in_its_payout else true())
    )


def is_listed_better(*, in_its_payout: bool = False) -> ColumnElement[bool]:
    """Return a condition on a line that moves no order's money: another line counts in its place."""
    this, line, record, file = balance_lines.c, balance_lines.alias(), records.alias(), statements.alias()
    of_its_account = exists().select_from(line.outerjoin(file, file.c.id == line.c.statement_id))
    of_its_account = of_its_account.where(account_of(file) == account_of(statements), _is_imported(file))
    is_repeated = of_its_account.where(
        line.c.identity == this.identity,
        _rank(line, line) < _rank(balance_lines, balance_lines),
        line.c.payout_id == this.payout_id if in_its_payout else true(),
        ~is_read_anew(file),
    )
    # A funds bill gives a trade's fee a row of its own, which may fall into the next day's file.
    is_on_its_trade = of_its_account.where(
        aliases.c.alias == this.related_id,
        record.c.transaction_id == aliases.c.transaction_id,
        is_line_of(line, record),
        line.c.statement_id != this.statement_id,
        line.c.fee_minor == this.fee_minor,
        (this.fee_minor > 0) | (func.abs(cast(line.c.at, BigInteger) - cast(this.at, BigInteger)) < _DAY_MS),
    )
    outer = (balance_lines, statements)
    return IS_LONE & (is_repeated.correlate(*outer) | is_on_its_trade.correlate(*outer) | is_read_anew(statements))


def is_read_anew(file: FromClause) -> ColumnElement[bool]:
    """Return a condition on a statement: its file was given again with other options, which may change a row's type."""
    later = statements.alias()
    is_the_same = (later.c.account == file.c.account) & (later.c.sha256 == file.c.sha256) & (later.c.id > file.c.id)
    is_read = later.c.imported_at.is_not(None) & (later.c.fees_read == FeesRead.DONE.value)
    return exists().where(is_the_same, is_read).correlate(file)

"""Rows of a provider's file that move no order's money, such as fees, balances and footers."""

import re
from collections.abc import Callable

from closeout.errors import Refusal
from closeout.movements import BalanceKind
from closeout.statements.formats.reader import Meaning, printable
from closeout.statements.lines import Line
from closeout.statements.tables.grid import Row
from closeout.statements.tables.table import Table

_FOOTER_CELLS = 3  # a payment needs more: its type, id, amount and time
_NOT_ZERO = re.compile(r"[1-9]")


def read_row(table: Table, row: Row, meaning: Meaning, line_of: Callable[[Row, Meaning], Line]) -> Line:
    """Return a row's line. A cell that cannot be read refuses the file only in a row that moves an order's money.

    Any other such row is listed by its type alone.
    """
    try:
        return line_of(row, meaning)
    except Refusal as refusal:
        if meaning.kind:
            raise
        meaning = unreadable(table, row, meaning, refusal)
    is_footer = not meaning.raw_type and sum(1 for cell in row if cell.strip()) <= _FOOTER_CELLS
    unknown = meaning.unknown and not is_footer
    return Line(table.line, None, None, (), (), 0, "", None, raw_type=meaning.raw_type, unknown_type=unknown)


def unreadable(table: Table, row: Row, meaning: Meaning, refusal: Refusal) -> Meaning:
    """Return the meaning of a row that could not be read. A fee or a payout is reported, as an unknown type is.

    If it is only ambiguous, the refusal is raised instead, since a reading option answers it.
    """
    amounts = (row[table.position(field)] for field in table.layout.amounts or ["gross"] if table.has(field))
    if meaning.balance in (None, BalanceKind.OTHER) or not any(map(_NOT_ZERO.search, amounts)):
        return meaning
    if refusal.code.startswith("ambiguous"):
        raise refusal
    return Meaning(None, printable(f"{meaning.raw_type} ({refusal.field or 'currency'}?)"), True)

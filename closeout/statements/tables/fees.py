"""Reading a column of fees, which may have more decimals than their currency."""

import math
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from itertools import repeat

from closeout.errors import Refusal
from closeout.money import DIGITS, to_minor
from closeout.statements.tables.amounts import read_amount
from closeout.statements.tables.grid import Row
from closeout.statements.tables.headers import plain_spelling, spellings
from closeout.statements.tables.table import Batch, Table

_NO_FEE = spellings("|n/a|na|none|null|nan|—|–|/|无")  # "-" and "..." are spelt as the empty cell
_REMEMBERED_CELLS = 50_000
_HALF = Decimal("0.5")

Exact = int | Decimal | None  # in minor units; a `Decimal` only if it has a fraction of one


class Fees:
    """Reads fees in whole minor units, as the sum of some fields. A row whose cells are all empty has None.

    What rounding takes from one fee is added to the next. So each is off by less than one unit, and the fees of a file
    or of a payout still add up to their exact sum, rounded once.
    """

    def __init__(self, table: Table, *fields: str, sign: int = 1) -> None:
        self._table, self._sign = table, sign
        self._positions = [table.position(field) for field in fields if table.has(field)]
        self._parsed = defaultdict[str, dict[str, Exact]](dict)  # by currency and cell
        self._has_fractions = False
        self._carried = defaultdict[tuple[str, str], Decimal](Decimal)  # by currency and payout

    def read(self, row: Row, currency: str, payout_id: str = "") -> int | None:
        parts = [part for at in self._positions if (part := self._exact(row, at, currency)) is not None]
        return self._rounded(sum(parts), currency, payout_id) if parts else None

    def read_all(self, batch: Batch, currencies: list[str], payout_ids: Sequence[str] = ()) -> list[int | None]:
        if len(self._positions) != 1 or currencies.count(currencies[0]) < len(currencies):
            return list(map(self.read, batch, currencies, payout_ids or repeat("")))
        cells, parsed = batch.cells(self._positions[0]), self._parsed[currencies[0]]
        if len(parsed) >= _REMEMBERED_CELLS:
            parsed.clear()
        try:
            exact = list(map(parsed.__getitem__, cells))
        except KeyError:
            exact = [self._exact(row, self._positions[0], currencies[0]) for row in batch]
        if self._has_fractions:
            return list(map(self._rounded, exact, currencies, payout_ids or repeat("")))
        return exact  # type: ignore[return-value]  # none is a Decimal

    def _exact(self, row: Row, position: int, currency: str) -> Exact:
        cell, parsed = row[position], self._parsed[currency]
        if cell in parsed:
            return parsed[cell]
        try:
            exact = None if plain_spelling(cell) in _NO_FEE else self._parse(cell, currency)
        except Refusal as cause:
            raise self._table.refusal(position, cause) from None
        if len(parsed) < _REMEMBERED_CELLS:
            parsed[cell] = exact
        return exact

    def _parse(self, cell: str, currency: str) -> int | Decimal:
        places = 0 if self._table.in_minor_units else DIGITS[currency]
        minor = self._sign * read_amount(cell, currency, places, lambda: self._table.decimal_marks).scaleb(places)
        whole = to_minor(minor.to_integral_value().scaleb(-DIGITS[currency]), currency)  # refuses one that is too large
        self._has_fractions |= whole != minor
        return whole if whole == minor else minor

    def _rounded(self, exact: Exact, currency: str, payout_id: str) -> int | None:
        if not isinstance(exact, Decimal):
            return exact
        due = exact + self._carried[currency, payout_id]
        whole = math.floor(due + _HALF)
        self._carried[currency, payout_id] = due - whole
        return whole

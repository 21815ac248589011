"""The fees and payouts of a plain or mapped table: its columns `fee` and `payout_id`, and its rows of those types."""

from contextlib import suppress
from functools import cached_property
from itertools import islice

from closeout.errors import Refusal
from closeout.movements import BalanceKind, Kind
from closeout.statements.formats.reader import MeaningOf
from closeout.statements.lines import Line, Settlement, Settlements
from closeout.statements.tables import columns
from closeout.statements.tables.fees import Fees
from closeout.statements.tables.grid import Row, whole_rows
from closeout.statements.tables.table import Batch, Table

_ROWS_FOR_THE_SIGN = 1000


class TableSettlements:
    """Reads what a table's rows did to the gateway's balance."""

    def __init__(self, table: Table, meaning_of: MeaningOf) -> None:
        self._table, self._meaning_of = table, meaning_of
        # A person may have mapped the column "fee" as the amount.
        is_free = sum(table.position("fee") in at for at in table.header.positions.values()) == 1
        self._fee_fields = ["fee"] if is_free else []
        self._has_columns = is_free or table.has("payout_id")
        self._payout_of, self._id_of = columns.name(table, "payout_id"), columns.name(table, "payment_id")
        self._payouts_of = columns.repeating(table, "payout_id", self._payout_of)
        self._amounts = Fees(table, "amount")  # of rows that are fees
        self._amount_of = columns.amount(table, "amount")

    def of_batch(self, batch: Batch, amounts: list[int], currencies: list[str]) -> Settlements | None:
        """Return the settlements of a batch, as if all of its rows were payments."""
        if not self._has_columns:
            return None
        payout_ids = self._payouts_of(batch)
        return Settlements(amounts, self._fees.read_all(batch, currencies, payout_ids), payout_ids)

    def of_money(self, row: Row, line: Line) -> Line:
        """Return the line of an order's money with its settlement."""
        if not (self._has_columns and line.kind):
            return line
        payout_id = self._payout_of(row)
        return line.settled(self._fees.read(row, line.currency, payout_id), payout_id)

    def alone(self, row: Row, kind: BalanceKind, currency: str) -> Settlement | None:
        """Return the settlement of a row that is no order's money. Its type gives its direction, whatever its sign."""
        payout_id = self._payout_of(row)
        if kind is BalanceKind.FEE:
            fee = abs(self._amounts.read(row, currency, payout_id) or 0) or self._fees.read(row, currency, payout_id)
            return Settlement.alone(kind, currency, 0, fee, payout_id=payout_id)
        if kind is BalanceKind.OTHER and not payout_id:
            return None  # it may be a balance or a remark
        money = self._amount_of(row, currency), self._fees.read(row, currency, payout_id)
        if kind is BalanceKind.OTHER:
            return Settlement.alone(kind, currency, *money, payout_id=payout_id)
        return Settlement.alone(kind, currency, *money, own_id=payout_id or self._id_of(row))

    @cached_property
    def _fees(self) -> Fees:
        return Fees(self._table, *self._fee_fields, sign=-1 if self._charges_are_negative() else 1)

    def _charges_are_negative(self) -> bool:
        """Return whether most of the first payments' fees have a minus sign, as in PayPal's own files."""
        table, as_written, signs = self._table, Fees(self._table, "fee"), 0
        rows = whole_rows(table.grid, table.header.line, len(table.header.cells)) if self._fee_fields else ()
        currency_of = columns.amount_currency(table)
        for row in islice(rows, _ROWS_FOR_THE_SIGN):
            with suppress(Refusal):
                if self._meaning_of(row).kind is Kind.PAYMENT and self._amount_of(row, code := currency_of(row)) >= 0:
                    fee = as_written.read(row, code) or 0
                    signs += (fee > 0) - (fee < 0)
        return signs < 0

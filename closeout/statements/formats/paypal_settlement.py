"""PayPal's settlement report (STL), and the transaction detail report (TRR), which has the same form.

Each row begins with its record type: SB for a transaction, and others for the headers, totals and counts around those.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from closeout.errors import Refusal
from closeout.money import to_minor
from closeout.movements import BalanceKind, Kind
from closeout.statements.formats.other_rows import read_row
from closeout.statements.formats.reader import FormatReader, Meaning, Vocabulary, derived_id, distinct, printable
from closeout.statements.lines import ControlTotal, Line, Settlement
from closeout.statements.tables import columns
from closeout.statements.tables.grid import Row
from closeout.statements.tables.headers import Layout, plain_spelling
from closeout.statements.tables.table import Table
from closeout.statements.tables.times import read_time, read_zone

SETTLEMENT = Layout(
    "settlement report",
    {
        "record": "CH",
        "order_no": "Invoice ID|Custom Field",
        "payment_id": "Transaction ID",
        "currency": "Gross Transaction Currency",
        "parent_id": "PayPal Reference ID",
        "event": "Transaction Event Code",
        "completed_at": "Transaction Completion Date|Transaction Initiation Date",
        "side": "Transaction Debit or Credit",
        "gross": "Gross Transaction Amount",
        "fee_side": "Fee Debit or Credit",
        "fee": "Fee Amount",
        "state": "Transactional Status",
    },
    required=("record", "payment_id", "completed_at", "side", "gross", "currency"),
    times=("completed_at",),
)
INCOMING = (Kind.PAYMENT, Kind.CHARGEBACK_REVERSAL)

_NO_SALES = (1, 8, 10, 14)  # among the payments, T00nn: mass payments, postage, rebates and payouts
# Fees, conversions, deposits, withdrawals, cards, bonuses, reversals of those, adjustments, authorisations and holds.
# T1100 is a reversal of something that the report does not say, so a person should look.
_NO_ORDERS_MONEY = (*_NO_SALES, *range(100, 1100), *range(1101, 2400), 3000, 5000, 5001, *range(9700, 9702), 9800, 9900)
_HOLDS_AND_NOTES = (1105, 1110, 1111, *range(1300, 1400), *range(1500, 1600), *range(2100, 2200), 9800)


def _codes(numbers: Iterable[int]) -> str:
    return "|".join(f"T{number:04}" for number in numbers)


_EVENT_CODES = Vocabulary(
    {
        Kind.PAYMENT: _codes(code for code in range(100) if code not in _NO_SALES),
        Kind.REFUND: "T1107",
        Kind.CHARGEBACK: "T1201",
    },
    reversals={Kind.CHARGEBACK: "T1106", Kind.CHARGEBACK_REVERSAL: "T1202|T1205"},
    balance={
        BalanceKind.OTHER: _codes(code for code in _NO_ORDERS_MONEY if code not in _HOLDS_AND_NOTES),
        BalanceKind.FEE: _codes([*range(100, 200), 1108, 1109]),
        BalanceKind.PAYOUT: _codes(range(400, 500)),
        BalanceKind.PAYOUT_REVERSAL: "T1101",
    },
    other=_codes(_HOLDS_AND_NOTES),
)
_SIDES = Vocabulary({Kind.PAYMENT: "CR"})  # without event codes, nothing says what a debit is
# A payment that was reversed (V) or partly refunded (F) later still counts, because that has its own row.
_STATES = Vocabulary({Kind.PAYMENT: "|S|V|F"}, other="P|D")
_FRAME = ("RH", "FH", "SH", "SF", "SC", "RF", "RC", "FF")  # report, file or section; header, footer or count
_OFFSET = re.compile(r"[-+]\d{4}$", re.ASCII)


class SettlementReport:
    """Reads the files of a report, and gives its reader their control totals and their period."""

    def __init__(self, reader: FormatReader) -> None:
        self._reader = reader
        self._ends: list[datetime] = []  # of the sections' periods
        self._in_files = self._in_reports = 0  # transactions, as the files' and the reports' last rows count them

    def lines(self, table: Table) -> Iterator[Line]:
        stated: Counter[str] = Counter()
        seen = set()
        record_at = table.position("record")

        def take_frame(row: Row) -> bool:
            record, *cells = [cell.strip() for cell in row[record_at:]] or [""]
            if record not in _FRAME:
                return False
            seen.add(record)
            if record == "SH":
                self._ends += _period(cells)
            elif record in ("SC", "RC", "FF") and cells and cells[0].isdecimal():
                stated[record] += int(cells[0][:18])
            return True

        for title in table.titles:
            take_frame(title)
        meaning_of, line_of, found = _meanings(table), self._line_reader(table), 0
        for row in table.rows("record", aside=take_frame):
            if take_frame(row):  # a spreadsheet has made it as wide as the others
                table.row_count -= 1
            else:
                found += plain_spelling(row[record_at]) == "sb"
                yield read_row(table, row, meaning_of(row), line_of)
        counter = next((record for record in ("FF", "RC", "SC") if record in stated), "FF")
        if stated or seen & {"RH", "FH"}:
            self._reader.checks.append(ControlTotal(counter, stated.get(counter), found))
        # A long report comes in several files, and only all of them together list the day's payments.
        self._in_files += stated["FF"]
        self._in_reports += stated["RC"]
        self._reader.lists_every_payment = self._in_files in (0, self._in_reports)
        self._reader.stated_interval = (min(self._ends), max(self._ends)) if self._ends else None

    def _line_reader(self, table: Table) -> Callable[[Row, Meaning], Line]:
        order_of = columns.name(table, "order_no", free_text=True)
        id_of, parent_of = columns.name(table, "payment_id"), columns.name(table, "parent_id")
        currency_of, when_of = columns.currency(table), columns.text(table, "completed_at")
        gross_of, fee_of = _signed_amount(table, "gross", "side"), _signed_amount(table, "fee", "fee_side")
        time_of, has_fee = columns.Times(table, "completed_at", table.options.zone).read, columns.text(table, "fee")

        def line_of(row: Row, meaning: Meaning) -> Line:
            kind, raw_type, unknown, balance = meaning
            order_no, currency, at_ms = order_of(row) or None, currency_of(row), time_of(row)
            gross, offset = gross_of(row, currency), _OFFSET.search(when_of(row))
            try:
                self._reader.zone = read_zone(offset[0], None) if offset else table.options.zone
            except Refusal as cause:
                raise table.refusal(table.position("completed_at"), cause) from None
            ids = (id_of(row) or derived_id(kind, order_no, abs(gross), currency, at_ms),)
            related = distinct("" if kind is Kind.PAYMENT else parent_of(row))
            line = Line(table.line, kind, order_no, ids, related, abs(gross), currency, at_ms, False, raw_type, unknown)
            return settled(line, balance, gross, -fee_of(row, currency) if has_fee(row) else None)

        return line_of


def settled(line: Line, balance: BalanceKind | None, gross_minor: int, fee_minor: int | None) -> Line:
    """Return a line of either of PayPal's reports with its settlement, if it changes the balance."""
    if line.kind:
        return line.settled(fee_minor)
    if balance is None:
        return line
    if balance is BalanceKind.PAYOUT and gross_minor > 0:
        balance = BalanceKind.PAYOUT_REVERSAL
    # A reversal refers to its withdrawal, or else has the same id.
    own_id = (*line.related_ids, *line.ids)[0] if balance is BalanceKind.PAYOUT_REVERSAL else line.ids[0]
    return line._replace(settlement=Settlement.alone(balance, line.currency, gross_minor, fee_minor, own_id=own_id))


def _signed_amount(table: Table, field: str, side_field: str) -> Callable[[Row, str], int]:
    """Return a reader of an amount in minor units, which is negative unless its side is CR."""
    number_of, side_of = columns.amount(table, field), columns.text(table, side_field)

    def read(row: Row, currency: str) -> int:
        # Every currency is written in hundredths, even one that has none: 10000 is 100.00 dollars, or 100 yen.
        hundredths = Decimal(abs(number_of(row, "JPY")))  # read as a whole number, as yen are
        try:
            return to_minor(hundredths.scaleb(-2), currency) * (1 if side_of(row).upper() == "CR" else -1)
        except Refusal as cause:
            raise table.refusal(table.position(field), cause) from None

    return read


def _meanings(table: Table) -> Callable[[Row], Meaning]:
    field = "event" if table.has("event") else "side"
    event_of = (_EVENT_CODES if field == "event" else _SIDES).column(table, field)
    code_of, side_of = columns.text(table, field), columns.text(table, "side")
    status_of = columns.text(table, "state")
    state_of = _STATES.column(table, "state") if table.has("state") else None

    def read(row: Row) -> Meaning:
        meaning = event_of(row)
        if meaning.kind is None:
            return meaning._replace(balance=None) if status_of(row).upper() == "D" else meaning
        if state_of and (state := state_of(row)).kind is None:
            return Meaning(None, printable(f"{code_of(row)} ({state.raw_type})"), state.unknown)
        # The same codes, with the money going the other way, are the shop's own purchases and their refunds.
        if (side := side_of(row).upper()) != ("CR" if meaning.kind in INCOMING else "DR"):
            balance = BalanceKind.OTHER if side in ("CR", "DR") else None
            return Meaning(None, printable(f"{code_of(row)} ({side})"), balance is None, balance)
        return meaning

    return read


def _period(cells: list[str]) -> list[datetime]:
    """Return the start and the end of the period in a section header, which names the period's last second."""
    with suppress(Refusal, ValueError):
        start, last = (read_time(cell, None, set, None) for cell in cells[:2])
        if start.tzinfo and last.tzinfo and start < last:
            return [start.astimezone(UTC), last.astimezone(UTC) + timedelta(seconds=1 if last.second == 59 else 0)]
    return []

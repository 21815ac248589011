"""Column readers: functions that are built once per table, and then parse one field of each row.

Each has a fast path for the usual spelling, and a slow path that returns a value or raises a refusal with the line and
column. The batch readers (`names`, `amounts`, `currencies`, `repeating`) parse a whole column at once, for formats with
millions of rows. They return what the row readers would, and fall back to those for unusual cells.
"""

import re
import unicodedata
from collections.abc import Callable
from datetime import UTC, tzinfo
from typing import TypeVar

from closeout.clock import to_ms
from closeout.errors import Invalid, Refusal
from closeout.money import DIGITS, currency_code, to_minor
from closeout.names import MAX_LENGTH, checked_name
from closeout.statements.tables.amounts import read_amount
from closeout.statements.tables.grid import Row
from closeout.statements.tables.headers import currency_in
from closeout.statements.tables.table import Batch, Table
from closeout.statements.tables.times import read_time, read_zone

_EXPONENT = re.compile(r"\d(?:[.,]\d+[eE]\+?|[eE]\+)\d+")
_BREAK = re.compile(r"[ ,;|+&/，、；]")
_KEPT_AS_TEXT = re.compile(r'="(.*)"')  # how exports stop Excel from eating leading zeros
_ISO_MINUTE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d:?\d\d)?", re.ASCII)
_WHOLE_TIME = re.compile(r"\d{4}[-/]\d\d?[-/]\d|\d{8}")
_REMEMBERED_TIMES = 65_536  # the minutes of a month, or the milliseconds of a minute
_SAFE_DIGITS = 18
_CURRENCY_NAMES = {"RMB": "CNY", "人民币": "CNY", "人民币元": "CNY", "美元": "USD", "欧元": "EUR", "€": "EUR"}
_CURRENCY_NAMES |= {"港币": "HKD", "港元": "HKD", "日元": "JPY", "英镑": "GBP"}


def text(table: Table, field: str) -> Callable[[Row], str]:
    """Return a reader of the field's stripped text, which is empty if the table has no such column."""
    positions = table.header.positions.get(field, [])
    if not positions:
        return lambda _: ""
    if len(positions) == 1:
        position = positions[0]
        return lambda row: row[position].strip()
    return lambda row: next((cell for position in positions if (cell := row[position].strip())), "")


def name(
    table: Table, field: str, *, required: bool = False, free_text: bool = False, max_length: int = MAX_LENGTH
) -> Callable[[Row], str]:
    """Return a reader of an id or an order number, or "". With `free_text`, an invalid value counts as absent."""
    positions = table.header.positions.get(field, [])
    if not positions:
        return lambda _: ""
    first = positions[0]

    def read(row: Row) -> str:
        cell = row[first]
        if cell.isalnum() and len(cell) <= MAX_LENGTH:
            return cell
        for position in positions:
            try:
                if found := read_name(row[position], max_length):
                    return found
            except Refusal as cause:
                if not free_text or cause.code == "damaged_id":
                    raise table.refusal(position, cause) from None
        if required:
            raise table.refusal(first, empty_cell())
        return ""

    return read


def read_name(cell: str, max_length: int = MAX_LENGTH) -> str:
    cell = cell.strip()
    if cell[:1] == "=" and (kept := _KEPT_AS_TEXT.fullmatch(cell)):
        cell = kept[1]
    if _EXPONENT.fullmatch(cell):
        raise Invalid(
            "damaged_id",
            "A spreadsheet has turned this id into the number %(value)s, and its digits are lost. Use the file as it"
            " was downloaded, or open it with this column as text.",
            value=cell[:40],
        )
    # Only a cell that lists several order numbers may be longer than one order number.
    return cell and checked_name(cell, max_length if _BREAK.search(cell) else MAX_LENGTH)


def currency(table: Table, field: str = "currency", default: str | None = None) -> Callable[[Row], str]:
    fallback = default or table.options.currency
    if not table.has(field):
        if fallback is None:
            raise Invalid("no_currency", "The file has no currency column. Say which currency it is in.")
        return lambda _: fallback
    position = table.position(field)
    codes = {spelling: code for code in DIGITS for spelling in (code, code.lower())} | _CURRENCY_NAMES

    def read(row: Row) -> str:
        if code := codes.get(row[position]):
            return code
        cell = unicodedata.normalize("NFKC", row[position]).strip()
        try:
            if not cell and not fallback:
                raise empty_cell()
            return codes.get(cell) or currency_code(cell or fallback or "")
        except Refusal as cause:
            raise table.refusal(position, cause) from None

    return read


def amount_currency(table: Table) -> Callable[[Row], str]:
    """Return a reader of the currency of a table whose amount's header may name it, as in "Betrag (€)"."""
    position = next(table.position(field) for field in ("amount", "credit", "debit") if table.has(field))
    if code := currency_in(table.header.cells[position]):
        return lambda _: code
    return currency(table)


def amount(table: Table, field: str, *, required: bool = True) -> Callable[[Row, str], int]:
    """Return a reader of an amount in signed minor units. An absent column is 0, as is an empty optional cell."""
    if not table.has(field):
        return lambda _row, _currency: 0
    position = table.position(field)
    in_minor_units = table.in_minor_units
    with_cents = set() if in_minor_units else {code for code, digits in DIGITS.items() if digits == 2}

    def read(row: Row, currency: str) -> int:
        cell = row[position]
        if cell[-3:-2] == "." and currency in with_cents:
            digits = cell.replace(".", "", 1)
            if digits.isdecimal() and len(digits) <= _SAFE_DIGITS:
                return int(digits)
        return read_any(cell, currency)

    def read_any(cell: str, currency: str) -> int:
        places = 0 if in_minor_units else DIGITS[currency]
        if cell.isdecimal() and len(cell) + places <= _SAFE_DIGITS:
            return int(cell + "0" * places)
        try:
            if cell.strip():
                number = read_amount(cell, currency, places, lambda: table.decimal_marks)
                return to_minor(number.scaleb(places - DIGITS[currency]), currency)
            if required:
                raise empty_cell()
        except Refusal as cause:
            raise table.refusal(position, cause) from None
        return 0

    return read


class Times:
    """Reads times as milliseconds since 1970. `clock` names a time-of-day field, and `zone_field` a zone field."""

    def __init__(
        self, table: Table, field: str, zone: tzinfo, *, clock: str = "", zone_field: str = "", latest: bool = False
    ) -> None:
        self.zone = zone  # of the last row
        self._table = table
        self._position = table.position(field)
        self._clock = text(table, clock) if table.position(clock) not in (-1, self._position) else None
        self._zone_at = table.header.positions.get(zone_field, [None])[0]
        self._pick = max if latest else min  # of the two meanings of a time in the hour when clocks go back
        # Caches for the two halves of an ISO time. "2026-03-01 10:00" maps to that minute in `zone` and in UTC.
        # ":09+08:00" maps to the milliseconds to add, and whether it names a zone.
        self._minutes: dict[str, tuple[int, int]] = {}
        self._endings: dict[str, tuple[int, bool]] = {}

    def read(self, row: Row) -> int:
        cell = row[self._position].strip()
        try:
            local_ms, utc_ms = self._minutes[cell[:16]]
            shift_ms, zoned = self._endings[cell[16:]]
        except KeyError:
            return self._read_any(row, cell)
        return (utc_ms if zoned else local_ms) + shift_ms

    def read_all(self, batch: Batch) -> list[int]:
        cells, minutes, endings = iter(batch.cells(self._position)), self._minutes, self._endings
        times: list[int] = []
        while len(times) < len(batch.rows):
            try:
                for cell in cells:
                    shift_ms, zoned = endings[cell[16:]]
                    times.append(minutes[cell[:16]][zoned] + shift_ms)
            except KeyError:  # in a file that is in order of time, nearly every batch has a new minute
                times.append(self.read(batch.row(len(times))))
        return times

    def _read_any(self, row: Row, cell: str) -> int:
        table, options = self._table, self._table.options
        if self._zone_at is not None and (zone_name := row[self._zone_at].strip()):
            try:
                self.zone = read_zone(zone_name, options.timezone)
            except Refusal as cause:
                raise table.refusal(self._zone_at, cause) from None
        try:
            if not cell:
                raise empty_cell()
            if self._clock:
                cell = _with_clock(cell.removesuffix("T00:00:00"), self._clock(row))
            time = read_time(cell, options.date_order, lambda: table.date_orders, options.timezone)
        except Refusal as cause:
            raise table.refusal(self._position, cause) from None
        wall = time.replace(tzinfo=time.tzinfo or self.zone)
        at_ms = self._pick(to_ms(wall), to_ms(wall.replace(fold=1)))
        if not self._clock and self._zone_at is None and _ISO_MINUTE.fullmatch(cell):
            if max(len(self._minutes), len(self._endings)) >= _REMEMBERED_TIMES:
                self._minutes.clear()
                self._endings.clear()
            minute = time.replace(second=0, microsecond=0, tzinfo=self.zone)
            utc_ms = to_ms(minute.replace(tzinfo=UTC))
            local_ms = self._pick(to_ms(minute), to_ms(minute.replace(fold=1)))
            self._minutes[cell[:16]] = local_ms, utc_ms
            self._endings[cell[16:]] = at_ms - (utc_ms if time.tzinfo else local_ms), bool(time.tzinfo)
        return at_ms


def _with_clock(date: str, clock: str) -> str:
    """Join a date and its time of day. Either cell may hold both already, and a time may be written as 093005."""
    if ":" in date:
        return date
    if _WHOLE_TIME.match(clock):
        return clock
    if len(date) == 5 and date.isdecimal():  # a spreadsheet's count of days
        date = read_time(date, None, set, None).date().isoformat()
    if clock.isdecimal() and len(clock) <= 6:  # a spreadsheet drops the leading zeros
        clock = "{}{}:{}{}:{}{}".format(*clock.zfill(6))
    return f"{date} {clock}"


def empty_cell() -> Invalid:
    return Invalid("empty_cell", "The cell is empty. Fill it in, or remove the row.")


T = TypeVar("T")

_CENTS = re.compile(r"(?:-?[0-9]{1,16}+\.[0-9][0-9]\|)++")
_NAME_CHARACTERS = bytes(range(ord("!"), ord("~") + 1)).translate(None, b"+=.,")  # without those of 4.2E+27 and ="007"


def names(
    table: Table, field: str, *, required: bool = False, max_length: int = MAX_LENGTH
) -> Callable[[Batch], list[str]]:
    one, position = name(table, field, required=required, max_length=max_length), table.position(field)

    def read(batch: Batch) -> list[str]:
        cells = batch.cells(position)
        unusual = "".join(cells).encode(errors="surrogatepass").translate(None, _NAME_CHARACTERS)
        if position < 0 or unusual or not all(cells) or max(map(len, cells)) > MAX_LENGTH:
            return list(map(one, batch))
        return cells

    return read


def amounts(table: Table, field: str, *, required: bool = True) -> Callable[[Batch, list[str]], list[int]]:
    one, position = amount(table, field, required=required), table.position(field)

    def read(batch: Batch, currencies: list[str]) -> list[int]:
        cells = batch.cells(position)
        if position < 0 or cells.count("0.00") == len(cells):
            return [0] * len(cells)
        joined = "|".join(cells) + "|"
        if not table.in_minor_units and {DIGITS[code] for code in set(currencies)} == {2} and _CENTS.fullmatch(joined):
            digits = joined[:-1].replace(".", "").split("|")
            if len(digits) == len(cells):
                return list(map(int, digits))
        return list(map(one, batch, currencies))

    return read


def currencies(table: Table, default: str | None = None) -> Callable[[Batch], list[str]]:
    return repeating(table, "currency", currency(table, default=default))


def repeating(table: Table, field: str, one: Callable[[Row], T]) -> Callable[[Batch], list[T]]:
    """Return a batch reader for a column with few distinct values, which parses each value once."""
    position = table.position(field)

    def read(batch: Batch) -> list[T]:
        cells = batch.cells(position)
        if position < 0 or cells.count(cells[0]) == len(cells):
            return [one(batch.row(0))] * len(cells)
        values = {cell: one(batch.row(cells.index(cell))) for cell in dict.fromkeys(cells)}
        return list(map(values.__getitem__, cells))

    return read

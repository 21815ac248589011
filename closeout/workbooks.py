"""Writing a workbook a row at a time, with real numbers and dates, and with text that stays text."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.worksheet import Worksheet

from closeout.spreadsheet import Cell

ROWS_PER_SHEET = 1_000_000  # Excel has room for 1,048,576
_EXACT_DIGITS = 15


class Book:
    def __init__(self, workbook: Workbook) -> None:
        self.workbook = workbook
        self._heading = workbook.add_format(
            {"bold": True, "bg_color": "#eef1f5", "bottom": 1, "text_wrap": True, "valign": "top"}
        )
        self._text = workbook.add_format({"num_format": "@"})  # so that editing the cell makes no formula either
        self._time = workbook.add_format({"num_format": "yyyy-mm-dd hh:mm:ss", "align": "left"})
        self._day = workbook.add_format({"num_format": "yyyy-mm-dd", "align": "left"})
        self._numbers = [workbook.add_format({"num_format": f"#,##0.{'0' * n}".rstrip(".")}) for n in range(5)]

    def write_headings(self, sheet: Worksheet, row: int, columns: Sequence[tuple[str, int]]) -> None:
        """Write each column's heading and set its width. The headings stay in view, and are printed on every page."""
        for position, (heading, width) in enumerate(columns):
            sheet.set_column(position, position, width)
            sheet.write_string(row, position, heading, self._heading)
        sheet.freeze_panes(row + 1, 0)
        sheet.repeat_rows(row)
        sheet.set_landscape()
        sheet.fit_to_pages(1, 0)

    def write_row(self, sheet: Worksheet, row: int, cells: Iterable[Cell]) -> None:
        for column, cell in enumerate(cells):
            if isinstance(cell, str):
                # XlsxWriter takes text in this shape for rich text of its own, and would write it as raw XML.
                text = f"{cell} " if cell.startswith("<r>") and cell.endswith("</r>") else cell
                sheet.write_string(row, column, text, self._text)
            elif isinstance(cell, date):
                sheet.write_datetime(row, column, cell, self._time if isinstance(cell, datetime) else self._day)
            elif isinstance(cell, Decimal):
                _, digits, exponent = cell.as_tuple()
                if len(digits) > _EXACT_DIGITS:  # Excel would round it
                    sheet.write_string(row, column, f"{cell:f}", self._text)
                else:
                    sheet.write_number(row, column, cell, self._numbers[-int(exponent)])
            elif cell is not None:
                sheet.write_number(row, column, cell, self._numbers[isinstance(cell, float)])


@contextmanager
def new_workbook(file: Path | BinaryIO) -> Iterator[Book]:
    """Yield a workbook whose rows wait on disk, and so must be written in order. It is saved when the block ends."""
    with TemporaryDirectory() as scratch:
        workbook = Workbook(file, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
        yield Book(workbook)
        try:
            workbook.close()
        except FileCreateError as error:
            raise error.args[0] from None  # the OSError, as for any other file

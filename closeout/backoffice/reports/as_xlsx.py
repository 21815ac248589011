"""Writing a report as a workbook with real numbers and dates: a sheet for each table, streamed a row at a time."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from closeout.backoffice.reports.document import Document
from closeout.backoffice.reports.sections import ReportSection
from closeout.workbooks import ROWS_PER_SHEET, Book, new_workbook

# Of one table, or one group in it. Writing cells is slow, and a day with no statement has a line for every payment.
MAX_ROWS = 50_000
_HEADING_ROW = 3


def write_xlsx(document: Document, path: Path) -> None:
    with new_workbook(path) as book:
        book.workbook.set_properties({"title": document.title, "created": document.report.made_at.replace(tzinfo=None)})
        for section in document.sections:
            _write_sheet(book, document, section)


def _write_sheet(book: Book, document: Document, section: ReportSection) -> None:
    title, rows = document.say(section.title), sum(1 for _ in _first_rows(document, section))
    sheet, style = book.workbook.add_worksheet(title), book.workbook.add_format
    sheet.write_string(0, 0, f"{document.title} · {title}", style({"bold": True, "font_size": 14}))
    sheet.write_string(1, 0, " ".join(document.bylines), style({"font_color": "#5b6472"}))
    if cut := document.note_on_cut(section, rows):
        sheet.write_string(2, 0, cut, style({"bold": True, "font_color": "#b45f06"}))
    widths = (column.width for column in section.columns)
    book.write_headings(sheet, _HEADING_ROW, list(zip(document.headings(section), widths, strict=True)))
    sheet.autofilter(_HEADING_ROW, 0, _HEADING_ROW + rows, len(section.columns) - 1)
    for line, row in enumerate(document.as_cells(section, _first_rows(document, section)), _HEADING_ROW + 1):
        book.write_row(sheet, line, row)


def _first_rows(document: Document, section: ReportSection) -> Iterator[list[Any]]:
    return islice(chain.from_iterable(document.first_of_groups(section, MAX_ROWS)), ROWS_PER_SHEET)

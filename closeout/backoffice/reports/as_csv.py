"""Writing a report as one CSV file that Excel opens properly, with its tables one below another."""

import csv
import re
from pathlib import Path

from closeout.backoffice.reports.document import Document
from closeout.spreadsheet import Cell, guard_cell

# Excel would drop the leading zeros of such text, round it to 15 digits or make a date of it.
_NUMBER_LIKE = re.compile(r"[\d.][\d\s.,:/eE+%-]*")


def write_csv(document: Document, path: Path) -> None:
    # Without the byte order mark, Excel reads the file in the system's code page.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        table = csv.writer(file)
        table.writerows([guard_cell(line)] for line in (document.title, *document.bylines))
        for section in document.sections:
            table.writerows([[], [document.say(section.title)], document.headings(section)])
            table.writerows(map(_written, row) for row in document.rows(section))


def _written(cell: Cell) -> object:
    return cell + "\t" if isinstance(cell, str) and _NUMBER_LIKE.fullmatch(cell) else guard_cell(cell)

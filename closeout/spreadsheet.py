"""Writing tables for people to open in a spreadsheet, so that no text is run as a formula."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from itertools import chain

from closeout.clock import rfc3339

# A Decimal is money in major units, with its currency's digits. A float is days.
Cell = str | int | Decimal | float | date | datetime | None

_FORMULA_SIGNS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_CHUNK_CHARACTERS = 1 << 16


def guard_cell(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Leave numbers as they are."""
    # In many locales Excel splits a line at semicolons, whatever the quotes say.
    return ";".join(map(_guarded, value.split(";"))) if isinstance(value, str) else value


def csv_chunks(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[bytes]:
    """Yield CSV in UTF-8, with the byte order mark that Excel needs to read Chinese. Instants are written in UTC."""
    buffer = io.StringIO()
    buffer.write("\ufeff")
    writer = csv.writer(buffer)
    for row in chain([headers], rows):
        writer.writerow([rfc3339(cell) if isinstance(cell, datetime) else guard_cell(cell) for cell in row])
        if buffer.tell() >= _CHUNK_CHARACTERS:
            yield buffer.getvalue().encode()
            buffer.seek(0)
            buffer.truncate()
    yield buffer.getvalue().encode()


def _guarded(text: str) -> str:
    is_formula = text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(_FORMULA_SIGNS)
    return "'" + text if is_formula else text

"""The interface to raw rows of text cells, from a text file or from one sheet of a workbook."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from closeout.errors import Invalid
from closeout.statements.tables.archives import Progress

Row = list[str]
Run = tuple[Sequence[int], list[Row]]  # some hundred rows, and the numbers of their lines, counted from 1
RUN_ROWS = 500


class Grid(Protocol):
    @property
    def name(self) -> str:
        """Return the name of the sheet, or of the file inside its archive. It is empty for a plain file."""

    def runs(self, after_line: int, marker: str = "", progress: Progress | None = None) -> Iterator[Run]:
        """Yield the rows below `after_line` in runs, with `marker` removed from the start of their cells."""

    def unended_line(self) -> int | None:
        """Return the last line's number if it has no line ending, or else None. This may read the whole file."""


@dataclass(slots=True)
class HeldGrid:
    """Rows that are held in memory."""

    name: str
    rows: list[Row]

    def runs(self, after_line: int, marker: str = "", progress: Progress | None = None) -> Iterator[Run]:
        for start in range(after_line, len(self.rows), RUN_ROWS):
            rows = [[cell.removeprefix(marker) for cell in row] for row in self.rows[start : start + RUN_ROWS]]
            yield range(start + 1, start + 1 + len(rows)), rows
            if progress:
                progress(start + len(rows), len(self.rows))

    def unended_line(self) -> None:
        return None


def rows_of(grid: Grid, after_line: int) -> Iterator[Row]:
    return (row for _, rows in grid.runs(after_line) for row in rows)


def whole_rows(grid: Grid, after_line: int, width: int) -> Iterator[Row]:
    """Yield the rows, each filled up to `width` with empty cells."""
    return (row if len(row) >= width else row + [""] * (width - len(row)) for row in rows_of(grid, after_line))


def cut_off(line: int) -> Invalid:
    return Invalid(
        "cut_off",
        "The file is cut off in line %(line)s. Download or export it again. If that line is whole, end it with a"
        " line break.",
        line=line,
    )

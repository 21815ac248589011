"""Sharing a large run's lines between two connections, so that the database works on two cores.

Lines are shared out by order number, so SQL finds all that concerns an order in one share. The run's own workspace has
the first share, and all that goes through Python is gathered there. Its *twin* has the second. Both hold every line.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import ColumnElement, Table, func, select, true

from closeout.reconcile.statements import RunFile, kept_path
from closeout.reconcile.workspace import LINES_OF_A_FILE, Workspace, leads, lines
from closeout.store.sql import among

SHARE_FROM_BYTES = 2**20  # of files; with less, a second connection costs as much as it saves
_SAMPLE_LINES = 400

T = TypeVar("T")


class Share(NamedTuple):
    space: Workspace
    has: Callable[[ColumnElement[Any]], ColumnElement[bool]]  # a condition on an order number: it is of this share


@dataclass(frozen=True, slots=True)
class Shares:
    each: Sequence[Share]

    @property
    def space(self) -> Workspace:
        """Return the run's own workspace."""
        return self.each[0].space

    def map(self, work: Callable[[Share], T]) -> list[T]:
        """Do the same work on all shares at once."""
        with ThreadPoolExecutor(thread_name_prefix="share") as pool:
            others = pool.map(work, self.each[1:])
            return [work(self.each[0]), *others]

    def count(self, table: Table, *conditions: ColumnElement[bool]) -> int:
        return sum(self.map(lambda share: share.space.count(table, *conditions)))

    def gather(self, table: Table) -> None:
        """Add the other shares' rows of a table to those in the run's own workspace."""
        for share in self.each[1:]:
            share.space.copy_to(self.space, table)

    def spread(self, table: Table) -> None:
        """Replace the other shares' rows of a table with those in the run's own workspace."""
        for share in self.each[1:]:
            share.space.conn.execute(table.delete())
            self.space.copy_to(share.space, table)


def in_sample(files: Sequence[RunFile]) -> ColumnElement[bool]:
    """Return a condition on `lines` that a few hundred pass, spread evenly over the files."""
    stride = sum(file.rows for file in files) // _SAMPLE_LINES + 1
    starts = ((number * LINES_OF_A_FILE + 1, file.rows) for number, file in enumerate(files))
    return among(lines.c.seq, [seq for start, rows in starts for seq in range(start, start + rows, stride)])


@contextmanager
def twin_of(space: Workspace, files: Sequence[RunFile]) -> Iterator[Workspace | None]:
    """Yield an empty second workspace if the files are large, or else None."""
    paths = (kept_path(space.store.settings, file.sha256) for file in files)
    size_bytes = sum(path.stat().st_size for path in paths if path.exists())  # staging refuses a missing one
    with space.second_connection() if size_bytes >= SHARE_FROM_BYTES else nullcontext() as twin:
        if twin:
            twin.clear()
        yield twin


def share_out(space: Workspace, twin: Workspace | None, sample: ColumnElement[bool]) -> Shares:
    """Divide the order numbers at the middle of a sample of the lines."""
    if twin is None:
        return Shares([Share(space, lambda _: true())])
    order_nos = space.conn.scalars(select(named := _named(lines.c.order_no)).where(sample).order_by(named)).all()
    middle = order_nos[(len(order_nos) - 1) // 2] if order_nos else ""
    space.copy_to(twin, leads)
    twin.analyze(leads, "seq")
    return Shares([Share(space, lambda no: _named(no) <= middle), Share(twin, lambda no: _named(no) > middle)])


def _named(order_no: ColumnElement[Any]) -> ColumnElement[str]:
    # This also hides the column's statistics. They may not know a day's new numbers, and promise an empty share.
    return func.coalesce(order_no, "")

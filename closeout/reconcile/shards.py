"""Dividing a large run's lines between two connections, so that the database works on two cores.

Lines are sharded by order number, so SQL finds all that concerns an order in one shard. The run's own workspace has
the first shard, and all that goes through Python is gathered there. Its *twin* has the second. Both hold every line.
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

SHARD_FROM_BYTES = 2**20  # of files; with less, a second connection costs as much as it saves
_SAMPLE_LINES = 400

T = TypeVar("T")


class Shard(NamedTuple):
    space: Workspace
    has: Callable[[ColumnElement[Any]], ColumnElement[bool]]  # a condition on an order number: it is of this shard


@dataclass(frozen=True, slots=True)
class Shards:
    each: Sequence[Shard]

    @property
    def space(self) -> Workspace:
        """Return the run's own workspace."""
        return self.each[0].space

    def map(self, work: Callable[[Shard], T]) -> list[T]:
        """Do the same work on all shards at once."""
        with ThreadPoolExecutor(thread_name_prefix="shard") as pool:
            others = pool.map(work, self.each[1:])
            return [work(self.each[0]), *others]

    def count(self, table: Table, *conditions: ColumnElement[bool]) -> int:
        return sum(self.map(lambda shard: shard.space.count(table, *conditions)))

    def gather(self, table: Table) -> None:
        """Add the other shards' rows of a table to those in the run's own workspace."""
        for shard in self.each[1:]:
            shard.space.copy_to(self.space, table)

    def spread(self, table: Table) -> None:
        """Replace the other shards' rows of a table with those in the run's own workspace."""
        for shard in self.each[1:]:
            shard.space.conn.execute(table.delete())
            self.space.copy_to(shard.space, table)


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
    with space.second_connection() if size_bytes >= SHARD_FROM_BYTES else nullcontext() as twin:
        if twin:
            twin.clear()
        yield twin


def shard_lines(space: Workspace, twin: Workspace | None, sample: ColumnElement[bool]) -> Shards:
    """Divide the order numbers at the middle of a sample of the lines."""
    if twin is None:
        return Shards([Shard(space, lambda _: true())])
    order_nos = space.conn.scalars(select(named := _named(lines.c.order_no)).where(sample).order_by(named)).all()
    middle = order_nos[(len(order_nos) - 1) // 2] if order_nos else ""
    space.copy_to(twin, leads)
    twin.analyze(leads, "seq")
    return Shards([Shard(space, lambda no: _named(no) <= middle), Shard(twin, lambda no: _named(no) > middle)])


def _named(order_no: ColumnElement[Any]) -> ColumnElement[str]:
    # This also hides the column's statistics. They may not know a day's new numbers, and promise an empty shard.
    return func.coalesce(order_no, "")

"""A `World` that also takes statements, the way its finance team gives them."""

from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

from sqlalchemy import func, select

from closeout.orders.cases import Resolution, decide_case
from closeout.orders.creation import NewOrder, create_orders
from closeout.reconcile.queue import Request, reconcile
from closeout.reconcile.runs import Trigger, get_run, pages_of_findings
from closeout.store import Actor
from closeout.store.tables import all_tables
from tests.support.bills import Entry, write_plain
from tests.support.world import SHOP, World

FINANCE = Actor.person("finance")
_KEPT = (
    "orders",
    "ledger",
    "ledger_aliases",
    "ledger_records",
    "cases",
    "events",
    "statements",
    "statement_totals",
    "statement_debits",
    "balance_lines",
)
_numbers = count(1)


def march(day, hour=12, minute=0):
    return datetime(2026, 3, day, hour, minute, tzinfo=UTC)


def paid(order_no, amount_minor=1000, id=None, at=march(1), **fields):  # noqa: B008
    return Entry(order_no, id or f"P-{order_no}", amount_minor, at, **fields)


def refunded(order_no, amount_minor=1000, id=None, at=march(1, 15), **fields):  # noqa: B008
    return Entry(order_no, id or f"R-{order_no}", amount_minor, at, "refund", **fields)


class Books(World):
    def __init__(self, world, folder):
        super().__init__(world.store)
        self.folder = folder

    def place_many(self, how_many, prefix="A", seconds=900, **fields):
        numbers = [f"{prefix}{n:05}" for n in range(how_many)]
        with self.store.write(SHOP) as tx:
            create_orders(tx, [NewOrder(no, 1000, "CNY", timedelta(seconds=seconds), **fields) for no in numbers])
        return numbers

    def file(self, *lines):
        return write_plain(self.folder / f"statement-{next(_numbers)}.csv", lines)

    def reconcile(self, *given, trigger=Trigger.COMMAND, watcher=None, **request):
        """Takes lines, which make one plain statement, or paths, or nothing."""
        paths = given if all(isinstance(one, Path) for one in given) else [self.file(*given)]
        return reconcile(self.store, Request(trigger, paths, **request), FINANCE, watcher)

    def run(self, run_id):
        with self.store.read() as tx:
            return get_run(tx, run_id)

    def findings(self, run):
        return [finding for page in pages_of_findings(self.store, run.id) for finding in page]

    def found(self, run):
        """{order number: (kind, action)}"""
        listed = self.findings(run)
        assert len({one.subject for one in listed}) == len(listed) == run.findings
        return {one.subject.strip(): (one.kind, one.action) for one in listed}

    def case_kinds(self, order_no=None):
        return sorted(case.kind for case in self.open_cases(order_no))

    def accept_cases(self):
        for case in self.open_cases():
            with self.store.write(FINANCE) as tx:
                decide_case(tx, case, Resolution.ACCEPTED, "agreed with the buyer")

    def count(self, table):
        with self.store.read() as tx:
            return tx.conn.scalar(select(func.count()).select_from(all_tables().tables[table]))

    def snapshot(self, *more):
        """Everything that a dry run, a refused file or a rerun must leave as it is."""
        tables = all_tables().tables
        with self.store.read() as tx:
            return {name: sorted(map(repr, tx.conn.execute(select(tables[name])))) for name in (*_KEPT, *more)}

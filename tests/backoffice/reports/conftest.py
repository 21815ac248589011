from datetime import UTC, date, datetime
from itertools import count

import pytest

from closeout.backoffice.periods import Period
from closeout.backoffice.reports.document import Document
from closeout.backoffice.reports.generation import make_report
from closeout.reconcile.queue import Request, reconcile
from closeout.reconcile.runs import Trigger
from closeout.store import Actor
from tests.support.bills import Entry, write_plain
from tests.support.month import desk, month

__all__ = ["desk", "month"]

ANN = Actor.person("ann")
DAY = date(2026, 3, 1)


def at(hour, minute=0, day=1):
    return datetime(2026, 3, day, hour, minute, tzinfo=UTC)


@pytest.fixture
def bring(tmp_path):
    """Reconciles a plain statement of these entries."""
    numbers = count(1)

    def run(world, *entries, **request):
        path = write_plain(tmp_path / f"bill-{next(numbers)}.csv", entries)
        return reconcile(world.store, Request(Trigger.COMMAND, [path], **request), ANN)

    return run


@pytest.fixture
def report_of():
    def make(world, day=DAY, language="en", last=None):
        return Document(world.store, make_report(world.store, ANN, Period(day, last or day)), language)

    return make


@pytest.fixture
def eventful(world, clock, bring):
    """The first of March, with a difference of every kind, seen on the second."""
    clock.now = at(9)
    for order_no in ("AGREES", "UNLISTED", "CUT", "DIFFERS", "LATE", "SLOW", "UNPAID"):
        world.place(order_no, seconds=3600 if order_no in ("LATE", "UNPAID") else 200_000)
    world.place("YEN", 500, "JPY")
    world.pay("YEN", 500, "P-YEN", currency="JPY")
    for order_no in ("AGREES", "UNLISTED", "DIFFERS"):
        world.pay(order_no, id=f"P-{order_no}")
    world.refund("AGREES", 300, "R-AGREES")
    clock.now = at(23, 59)
    world.pay("CUT", id="P-CUT")
    world.sweep()
    clock.now = at(8, day=2)
    world.pay("SLOW", id="P-SLOW")
    bring(
        world,
        Entry("AGREES", "P-AGREES", 1000, at(9)),
        Entry("AGREES", "R-AGREES", 300, at(9), "refund"),
        Entry("YEN", "P-YEN", 500, at(9), currency="JPY"),
        Entry("DIFFERS", "P-DIFFERS", 950, at(9)),
        Entry("LATE", "P-LATE", 1000, at(11)),
        Entry("SLOW", "P-SLOW", 1000, at(23)),
        Entry("CUT", "P-CUT", 1000, at(0, 1, day=2)),
    )
    return world

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import false

from closeout.reconcile import matching, posting, selection
from closeout.reconcile.queue import MAX_STARTS, run_queued
from closeout.reconcile.runs import Step
from closeout.reconcile.workspace import try_run_lock
from tests.support.books import paid
from tests.support.commands import environment
from tests.support.servers import wait_for

RECORDING = (Step.COMPARING, Step.POSTING)  # one by one, and by SQL
KILLED_HALFWAY = """
import os, signal, sys
from pathlib import Path
from sqlalchemy import false
from closeout.reconcile import matching, posting, queue, runs, selection
from closeout.settings import load_settings
from closeout.store import Store

def watcher(step, done, total):
    if step == sys.argv[2] and done >= 4:
        os.kill(os.getpid(), signal.SIGKILL)

selection.CHUNK_ORDERS = posting.PAYING_STEP_LINES = 2
if sys.argv[2] == runs.Step.COMPARING:
    matching.IS_PLAINLY_PENDING = false()
else:
    posting.BulkPoster._post_until = lambda *_: None  # so that it has not finished before it first reports
request = queue.Request(runs.Trigger.COMMAND, [Path(sys.argv[1])])
queue.reconcile(Store.open(load_settings()), request, runs.RECONCILE, watcher)
"""


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    return request.param


def interrupt(at, by=KeyboardInterrupt):
    def watcher(step, done, total):
        if step == at and (done or step not in RECORDING):
            raise by

    return watcher


@pytest.mark.parametrize("step", RECORDING)
def test_a_killed_run_resumes_and_fixes_each_order_once(make_books, home, database_url, step):
    books = make_books(clock=None)
    numbers = books.place_many(10)
    command = [sys.executable, "-c", KILLED_HALFWAY, books.file(*map(paid, numbers), paid("UNKNOWN")), step]
    killed = subprocess.run(command, env=environment(home, database_url=database_url))
    assert (killed.returncode, books.run(1).status, books.count("events")) == (-signal.SIGKILL, "running", 4)
    wait_for(lambda: run_queued(books.store))
    run = books.run(1)
    assert (run.status, run.fixes, run.findings, run.matched) == ("done", 10, 11, 0)
    assert [books.events(order_no) for order_no in numbers] == [["order.paid"]] * 10
    assert books.case_kinds() == ["unknown_order"]


@pytest.mark.parametrize("step", RECORDING)
def test_an_interrupted_run_is_finished_before_the_next_can_close_its_orders(books, clock, monkeypatch, step):
    monkeypatch.setattr(selection, "CHUNK_ORDERS", 1)
    monkeypatch.setattr(posting, "PAYING_STEP_LINES", 1)
    if step == Step.COMPARING:
        monkeypatch.setattr(matching, "IS_PLAINLY_PENDING", false())
    numbers = books.place_many(3, seconds=1)
    clock.advance(seconds=2)
    with pytest.raises(KeyboardInterrupt):
        books.reconcile(*map(paid, numbers), watcher=interrupt(step))
    assert books.found(books.reconcile()) == {}
    assert [books.events(order_no) for order_no in numbers] == [["order.paid"]] * 3


def test_ctrl_c_before_the_first_change_calls_the_run_off(books):
    with pytest.raises(KeyboardInterrupt):
        books.reconcile(paid(books.place()), watcher=interrupt(Step.MATCHING))
    assert (run_queued(books.store), books.count("runs"), books.state()) == (0, 0, "pending")


def test_two_runs_at_once_take_turns(make_books):
    first, second = make_books(), make_books()
    path = first.file(*map(paid, first.place_many(20)), paid("UNKNOWN"))
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda books: books.reconcile(path), (first, second)))
    assert sorted(run.fixes for run in runs) == [0, 20]
    assert [first.count(table) for table in ("ledger", "events", "cases", "statements")] == [21, 20, 1, 1]


def test_a_run_that_is_under_way_is_not_taken_up_twice_and_one_that_keeps_dying_is_given_up(books):
    path = books.file(paid(books.place()))
    for _ in range(MAX_STARTS):
        with pytest.raises(SystemExit):
            books.reconcile(path, watcher=interrupt(Step.MATCHING, SystemExit))
    with try_run_lock(books.store, wait_seconds=30):
        assert run_queued(books.store) == 0
    wait_for(lambda: run_queued(books.store))
    assert (books.run(1).status, books.run(1).refusal.code) == ("failed", "run_interrupted")

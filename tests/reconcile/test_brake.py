from datetime import timedelta

import pytest

from closeout.errors import Conflict
from closeout.orders import actions
from closeout.reconcile.brake import trips
from closeout.reconcile.pruning import prune_runs
from closeout.reconcile.queue import approve_held, approve_run, dismiss_run, run_queued
from closeout.reconcile.runs import Trigger
from closeout.settings.sections import Reconcile
from closeout.store.tables.orders import State
from tests.support.books import FINANCE, march, paid


@pytest.fixture
def books(make_books):
    return make_books(reconcile={"brake_orders": 2})


@pytest.fixture
def statement(books):
    return books.file(*map(paid, books.place_many(3)))


def states(books):
    return [books.state(f"A{n:05}") for n in range(3)]


@pytest.mark.parametrize(
    ("fixes", "compared", "held"),
    [(100, 100, False), (101, 101, True), (150, 3000, False), (151, 3000, True), (10_000, 10**7, False)],
)
def test_the_brake_needs_both_thresholds_to_be_passed(fixes, compared, held):
    assert trips(Reconcile(), fixes, compared) is held
    assert trips(Reconcile(), 10_001, 10**7)


def test_a_held_run_shows_what_it_would_do_and_keeps_those_orders_from_timing_out(books, statement, clock):
    books.place("OTHER")
    run = books.reconcile(statement)
    assert (run.status, run.fixes, run.compared) == ("held", 3, 4)
    assert set(books.found(run).values()) == {("paid_but_pending", "marked_paid")}
    assert [books.count(table) for table in ("ledger", "events", "statements")] == [0, 0, 0]
    clock.advance(hours=1)
    assert (books.sweep().closed, books.state("OTHER")) == (1, "closed")
    assert set(books.found(books.reconcile()).values()) == {("overdue_unpaid", "waiting")}
    assert states(books) == ["pending"] * 3


def test_the_brake_counts_the_orders_of_both_shards(books, statement, two_shards):
    run = books.reconcile(statement)
    assert (run.status, run.fixes, states(books)) == ("held", 3, ["pending"] * 3)
    assert [books.order(no).braked_by for no in books.found(run)] == [run.id] * 3


def test_lines_that_another_account_lists_are_counted_in_both_shards(make_books, two_shards):
    books = make_books(accounts={"other": {}})
    listed = [paid(no) for no in books.place_many(4, state=State.PAID, created_at=march(1))]
    books.reconcile(*listed)

    run = books.reconcile(*reversed(listed), account="other")

    assert (run.status, run.hold_cause.code, run.hold_cause.params["count"]) == ("held", "recorded_elsewhere", 4)


def test_approval_decides_afresh_from_the_kept_copy(books, statement, clock):
    run = books.reconcile(statement)
    statement.unlink()
    books.do(actions.cancel, "A00000")
    clock.advance(hours=1)
    books.sweep()
    for _ in range(2):
        with books.store.write(FINANCE) as tx:
            approve_run(tx, run.id, "checked with the bank")
    assert run_queued(books.store) == 1
    run = books.run(run.id)
    assert (run.status, run.decided_by, states(books)) == ("done", "finance", ["closed", "paid", "paid"])
    assert books.found(run)["A00000"] == ("paid_but_closed", "case")
    assert [row.actor for row in books.audit() if row.action == "run.approved"] == ["finance"]
    assert books.order("A00001").braked_by is None


def test_giving_the_files_again_is_the_same_run_and_can_approve_it(books, statement):
    first, second = books.reconcile(statement), books.reconcile(statement)
    assert (second.id, second.status, second.findings) == (first.id, "held", 3)
    third = books.reconcile(statement, approve=True)
    assert (third.id, third.status, states(books)) == (first.id, "done", ["paid"] * 3)


def test_overdue_orders_that_were_held_are_closed_by_the_approved_run(books, clock):
    books.place_many(3, seconds=1)
    clock.advance(seconds=2)
    assert books.reconcile().status == "held"
    assert books.sweep().closed == 0
    assert set(books.found(books.reconcile(dry_run=True)).values()) == {("overdue_unpaid", "closed")}
    (run,) = approve_held(books.store, FINANCE)
    assert (run.status, run.fixes, books.order("A00000").closed_by) == ("done", 3, "reconcile")


def test_a_scheduled_run_does_not_stop_a_burst_of_timeouts_that_has_just_begun(books, clock):
    books.place_many(3, seconds=1)
    clock.advance(seconds=2)
    assert books.reconcile(trigger=Trigger.NIGHTLY).status == "done"
    books.place_many(3, "B", seconds=1)
    clock.advance(minutes=2)
    assert books.reconcile(trigger=Trigger.NIGHTLY).status == "held"


def test_dismissal_records_nothing_and_frees_only_what_no_other_run_holds(books, statement, clock):
    kept = books.reconcile(statement)
    dropped = books.reconcile(*map(paid, ["A00000", *books.place_many(2, "B")]))
    clock.advance(hours=1)
    books.sweep()
    assert dismiss_run(books.store, dropped.id, FINANCE, "the wrong file").status == "dismissed"
    assert (books.sweep().closed, states(books), books.count("ledger")) == (2, ["pending"] * 3, 0)
    assert books.run(kept.id).status == "held"
    with pytest.raises(Conflict, match="not held"), books.store.write(FINANCE) as tx:
        approve_run(tx, dropped.id)


def test_a_few_fixes_among_many_lines_pass(books):
    settled = books.place_many(60, "S", state=State.PAID, created_at=march(1))
    assert books.reconcile(*map(paid, settled + books.place_many(3))).status == "done"


def test_new_cases_count_and_cases_that_are_open_already_do_not(books):
    lines = [paid(order_no, 900) for order_no in books.place_many(3)]
    held = books.reconcile(*lines)
    assert (held.status, held.hold_cause.code, books.case_kinds()) == ("held", "too_many_changes", [])
    approve_held(books.store, FINANCE)
    again = books.reconcile(*lines)
    assert (again.status, books.case_kinds()) == ("done", ["amount_mismatch"] * 3)
    assert all(finding.case_id for finding in books.findings(again))


def test_a_held_run_is_never_pruned(books, statement, clock):
    held = books.reconcile(statement)
    books.reconcile(statement, dry_run=True)
    clock.advance(days=100)
    assert prune_runs(books.store, None) == 0
    assert prune_runs(books.store, timedelta(days=90)) == 1
    assert len(books.findings(held)) == books.count("findings") == 3


def test_a_run_that_would_open_many_cases_for_watched_orders_is_held(books):
    numbers = [books.place(f"W{n}", source="shop", watched=True) for n in range(3)]
    run = books.reconcile(*map(paid, numbers))
    assert (run.status, books.count("cases"), books.count("ledger")) == ("held", 0, 0)

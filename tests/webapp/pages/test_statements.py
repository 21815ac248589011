"""Withdrawing a statement in the console, and what a run's page says of its money, its hold and other findings."""

import csv
import io
import re
from datetime import UTC

import pytest

from closeout.backoffice.wording.labels import reason_of
from closeout.backoffice.wording.reader import Reader
from closeout.backoffice.wording.story import sentence
from closeout.orders import actions
from closeout.services.audit.search import AuditFilter, every_row
from closeout.services.tasks import free_tasks, run_task
from jobs.schedule import TASKS
from tests.support.books import paid
from tests.support.console import on_both_databases, sign_in

STATEMENT = "/reconciliation/statements/1"


@pytest.fixture
def world(make_world):
    return make_world(accounts={"bank": {}, "cards": {}}, policies={"lenient": {"write_off": {"CNY": "1.00"}}})


@pytest.fixture
def imported(desk):
    """10.00 that matches, 20.00 that pays an order, and 40.00 for no order."""
    desk.pay(desk.place("A1"), id="P-A1")
    return desk.reconcile(paid("A1"), paid(desk.place("A2", 2000), 2000), paid("STRAY", 4000))


def after_the_worker(desk, console, page):
    with desk.store.read() as tx:
        (task,) = free_tasks(tx)
    run_task(desk.store, task[0], TASKS)
    return console.get(page.response.request.full_path)


def exported(console, path):
    return list(csv.DictReader(io.StringIO(console.get(f"{path}?format=csv").data.decode("utf-8-sig"))))


def test_a_run_its_statement_and_the_list_show_money_that_adds_up_to_the_file(imported, operator):
    sums = "Net of refunds 70.00 CNY Matched 10.00 CNY Fixed 20.00 CNY In cases 40.00 CNY Left out 0.00 CNY"
    assert sums in operator.get("/reconciliation/runs/1").words
    assert sums in operator.get(STATEMENT).words
    (row,) = operator.get("/reconciliation/statements").rows
    assert "70.00 CNY Matched 10.00 Fixed 20.00 In cases 40.00 Imported" in row
    (row,) = exported(operator, "/reconciliation/statements")
    assert [row[name] for name in ("total", "matched", "fixed", "in_cases")] == ["70.00", "10.00", "20.00", "40.00"]


@on_both_databases
def test_a_statement_is_withdrawn_after_a_preview_that_changes_nothing(desk, imported, operator):
    before = desk.snapshot()
    assert "Withdraw the statement" not in operator.get(STATEMENT).words
    waiting = operator.post(f"{STATEMENT}/preview")
    assert "Working out what would change" in waiting.words
    preview = after_the_worker(desk, operator, waiting)
    assert "Lines removed 3 Transactions removed 2 Money removed 60.00 CNY" in preview.words
    assert (preview.rows, desk.snapshot()) == (["A2 The shop was told that it is paid."], before)

    assert "Give a reason" in operator.post(f"{STATEMENT}/withdraw", note=" ").words
    begun = operator.post(f"{STATEMENT}/withdraw", note="<b>Not ours</b>")
    assert "Being withdrawn" in begun.words
    ended = after_the_worker(desk, operator, begun)
    assert "Its lines are out of the ledger" in ended.words
    assert "&lt;b&gt;Not ours" in ended.html
    assert (desk.order("A2").paid_minor, desk.case_kinds()) == (0, ["taken_back"])

    (row,) = operator.get("/reconciliation/statements").rows
    assert ("Withdrawn otto" in row, "70.00" in row) == (True, False)
    assert [(row["status"], row["total"]) for row in exported(operator, "/reconciliation/statements")] == [
        ("withdrawn", "")
    ]
    assert "Withdrawn Statement 1" in operator.get("/reconciliation/runs/1").words
    assert "Withdraw the statement" not in operator.get(preview.response.request.full_path).words
    assert "has been withdrawn already, by otto" in operator.post(f"{STATEMENT}/preview").words


def test_the_page_stops_waiting_when_a_run_has_finished_the_withdrawal_before_its_task(desk, imported, operator):
    operator.get(STATEMENT)
    waiting = operator.post(f"{STATEMENT}/withdraw", note="Not ours").response.request.full_path
    refresh = {"HX-Request": "true", "HX-Target": "progress"}
    assert "HX-Refresh" not in operator.get(waiting, **refresh).headers
    desk.reconcile()
    assert operator.get(waiting, **refresh).headers["HX-Refresh"] == "true"


def test_a_viewer_sees_a_statement_but_cannot_withdraw_it(desk, imported):
    viewer, before = sign_in(desk, "viewer"), desk.snapshot("tasks")
    page = viewer.get(STATEMENT)
    assert (page.status, "Preview a withdrawal" in page.words) == (200, False)
    assert [viewer.post(f"{STATEMENT}/{action}", note="Mine").status for action in ("preview", "withdraw")] == [403] * 2
    assert desk.snapshot("tasks") == before


def test_one_statements_preview_is_never_shown_for_another(desk, imported, operator):
    desk.reconcile(paid("OTHER"), account="bank")
    operator.get(STATEMENT)
    after_the_worker(desk, operator, operator.post(f"{STATEMENT}/preview"))
    assert "What withdrawing it would do" in operator.get(f"{STATEMENT}?task=1").words
    assert "What withdrawing it would do" not in operator.get("/reconciliation/statements/2?task=1").words


def test_a_held_slip_says_its_cause_wherever_it_shows_and_puts_dismissing_first(desk, operator):
    desk.reconcile(*(paid(order_no, 100_000) for order_no in desk.place_many(5)))
    chinese = sign_in(desk, "admin", language="zh_CN")
    for path in ("/", "/reconciliation", "/reconciliation/runs/1"):
        assert "every amount is 100 times its order's" in operator.get(path).words
        assert "每笔金额都是订单金额的 100 倍" in chinese.get(path).words
    page = operator.get("/reconciliation/runs/1")
    assert 'class="button primary" popovertarget="dismiss"' in page.html
    assert "Dismiss Approve anyway" in page.words
    assert "The amounts seem to be in minor units" in operator.get("/audit?action=run.held").words


def test_a_finding_shows_the_line_of_its_own_run_that_contradicts_an_earlier_statement(desk, operator):
    desk.reconcile(paid(desk.place("A1")))
    desk.reconcile(paid("A1", 100_000))
    words = operator.get("/reconciliation/runs/2").words
    assert "says 1,000.00" in words and "an earlier statement" not in words


@on_both_databases
def test_findings_of_other_accounts_and_earlier_runs_stand_apart_from_the_files_own(desk, operator):
    desk.reconcile(paid(desk.place("SHORT"), 900), account="cards")
    desk.reconcile(paid(desk.place("OURS")), account="bank")
    own, others = operator.get("/reconciliation/runs/2").words.split("These are not about lines of this run's files.")
    assert ("OURS" in own, "SHORT" in own, "OURS" in others) == (True, False, False)
    assert "account cards Found by run 1" in others
    rows = exported(operator, "/reconciliation/runs/2")
    assert [(row["order_no"], row["account"], row["found_by_run"]) for row in rows] == [
        ("SHORT", "cards", "1"),
        ("OURS", "bank", "2"),
    ]


def test_the_export_of_orders_has_what_was_written_off(desk, operator):
    desk.pay(desk.place(policy="lenient"), 950)
    (row,) = exported(operator, "/orders")
    assert (row["state"], row["paid"], row["written_off"]) == ("paid", "9.50", "0.50")


@pytest.mark.parametrize("language", ["en", "zh_CN"])
def test_the_audit_log_has_words_for_write_offs_and_for_taking_back(desk, imported, language):
    desk.pay(desk.place("SMALL", policy="lenient"), 950)
    desk.pay("SMALL", 50, "THE-REST")
    desk.pay(desk.place("LARGE"), 500)
    desk.do(actions.write_off, "LARGE", "Agreed")
    desk.withdraw(imported)
    desk.reconcile(paid("A2", 2000))
    reader, rows = Reader(language, UTC), list(every_row(desk.store, AuditFilter()))
    assert {"policy", "not_needed", "person", "taken_back", "case_ended"} <= {row.reason for row in rows}
    for row in rows:
        said = f"{sentence(reader, row)} {reason_of(reader, row)}"
        assert not re.search(r"[?_]|–", said), said
        assert not row.reason or reason_of(reader, row) != row.reason

from datetime import date

import pytest

from closeout.backoffice.reports.issuing import issue_daily
from closeout.services.notify.sending import send_due
from closeout.services.tasks import free_tasks, run_task
from jobs.schedule import TASKS
from tests.support.console import sign_in
from tests.support.listeners import Hook
from webapp.pages.shell import inputs


def test_an_operator_makes_a_report_and_anybody_downloads_it_in_their_language(eventful):
    operator = sign_in(eventful, "operator")
    assert "No reports yet" in operator.get("/reports").words
    assert "Making the report for 2026-03-01" in operator.post("/reports", day="2026-03-01").words
    with eventful.store.read() as tx:
        task_id, *_ = free_tasks(tx)[-1]
    run_task(eventful.store, task_id, TASKS)
    assert "Differences" in operator.get("/reports").words
    assert "default,CNY,47.00,36.50,10.50" in operator.get("/reports?format=csv").html

    viewer = sign_in(eventful, "viewer", language="zh_CN")
    page = viewer.get("/reports/2026-03-01/1.html")
    assert "2026-03-01 对账报告" in page.words
    assert "script-src" not in page.headers["Content-Security-Policy"]
    assert viewer.get("/reports/2026-03-01/1.xlsx").headers["Content-Disposition"].endswith("r1-zh_CN.xlsx")
    assert viewer.post("/reports", day="2026-03-01").status == 403


@pytest.mark.parametrize("database", ["sqlite"])
def test_a_report_that_could_not_be_sent_says_why_and_can_be_tried_again(make_world):
    with Hook() as hook:
        world = make_world(reports={"notify_url": f"{hook.url}/secret-token"})
        hook.status = 502
        issue_daily(world.store, date(2026, 3, 2))
        send_due(world.store)
        console = sign_in(world, "operator")
        page = console.get("/reports")
        assert "Webhook · failing Try again The webhook answered with HTTP status 502. Next try: in" in page.words
        assert "secret-token" not in page.html
        hook.status = 200
        console.post("/reports/1/retry")
        send_due(world.store)
    assert "Webhook · sent" in console.get("/reports").words


def test_the_list_goes_on_page_by_page(world, report_of, monkeypatch):
    monkeypatch.setattr(inputs, "PAGE_SIZE", 2)
    for day in (11, 13, 12):
        report_of(world, date(2026, 2, day))
    console = sign_in(world, "viewer")
    last = console.get(console.get("/reports").link("next"))
    assert ("2026-02-11" in last.words, "2026-02-12" in last.words, last.link("next")) == (True, False, None)


@pytest.mark.parametrize("database", ["sqlite"])
def test_a_report_that_does_not_exist_is_not_found(world):
    console = sign_in(world, "viewer")
    paths = ("2026-03-01/1.html", "soon/1.html", "2026-03-01/1.pdf", f"2026-03-01/{10**30}.csv")
    assert {console.get(f"/reports/{path}").status for path in paths} == {404}

import shutil
from datetime import UTC, date, datetime, timedelta
from io import BytesIO

import pytest
from openpyxl import load_workbook
from sqlalchemy import select

from closeout.backoffice.reports import issuing
from closeout.backoffice.reports.files import prune, report_file
from closeout.backoffice.reports.issuing import issue_daily, revise_issued
from closeout.services.chores import due_times, run_chore
from closeout.services.notify.sending import send_due
from closeout.store.tables.reconcile import report_parts
from jobs.schedule import CHORES
from tests.support.bills import Entry
from tests.support.listeners import Hook, MailServer

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
TODAY = date(2026, 3, 2)
[REPORT] = [chore for chore in CHORES if chore.name == "report"]


@pytest.fixture
def mail():
    with MailServer() as server:
        yield server


@pytest.fixture
def hook():
    with Hook() as listener:
        yield listener


@pytest.fixture
def world(make_world, mail, hook):
    return make_world(smtp=mail.settings, reports={"email": ["finance@example.com"], "notify_url": hook.url})


def test_on_schedule_yesterdays_report_is_mailed_and_posted_once(world, mail, hook, clock):
    world.pay(world.place(), at=NOON)
    assert due_times(world.store, [REPORT]) == {"report": datetime(2026, 3, 2, 11, tzinfo=UTC)}
    clock.advance(hours=3)
    assert run_chore(world.store, REPORT, "test")
    issue_daily(world.store, TODAY)
    send_due(world.store)

    [message], [post] = mail.received, hook.received
    assert message["Subject"] == "[Closeout] Reconciliation report for 2026-03-01"
    assert "default: ledger 10.00 CNY, statement 0.00 CNY" in message.get_body().get_content()
    files = {
        part.get_filename().partition(".")[2]: part.get_payload(decode=True) for part in message.iter_attachments()
    }
    assert list(files) == ["html", "xlsx", "csv"]
    assert load_workbook(BytesIO(files["xlsx"])).active["C5"].value == 10
    assert post.json["data"]["balances"][0]["difference_minor"] == 1000


def test_a_late_statement_sends_a_revision_and_nothing_else_does(world, hook, bring):
    world.pay(world.place(), id="P1", at=NOON)
    issue_daily(world.store, TODAY)
    world.pay("STRAY")
    revise_issued(world.store)
    bring(world, Entry("A1", "P1", 1000, NOON))
    revise_issued(world.store)
    revise_issued(world.store)
    send_due(world.store)
    told = [(post.json["data"]["revision"], post.json["data"]["statements_missing"]) for post in hook.received]
    assert told == [(1, ["default"]), (2, [])]
    assert hook.received[1].json["title"].endswith("revision 2")


@pytest.mark.parametrize("database", ["sqlite"])
def test_a_file_too_large_to_attach_is_named_instead(world, mail, monkeypatch):
    monkeypatch.setattr(issuing, "MAX_ATTACHED_BYTES", 3000)
    issue_daily(world.store, TODAY)
    send_due(world.store)
    assert [part.get_content_type() for part in mail.received[0].iter_attachments()] == ["text/csv"]
    assert "r1-en.xlsx is too large to attach" in mail.received[0].get_body().get_content()


def test_a_host_without_the_file_renders_the_same_one(world, report_of, home, clock):
    world.pay("STRAY", at=NOON)
    report = report_of(world).report
    first = report_file(world.store, report, "html", "en").read_bytes()
    shutil.rmtree(home / "reports")
    clock.advance(days=9)
    world.pay("ANOTHER", at=NOON)
    assert report_file(world.store, report, "html", "en").read_bytes() == first


def test_retention_removes_old_reports_with_their_rows_and_files(world, clock, home):
    issue_daily(world.store, TODAY)
    clock.advance(days=40)
    issue_daily(world.store, TODAY + timedelta(days=40))
    assert (prune(world.store, None), prune(world.store, timedelta(days=30))) == (0, 1)
    assert [folder.name for folder in (home / "reports").iterdir()] == ["2026-04-10"]
    with world.store.read() as tx:
        assert len(set(tx.conn.scalars(select(report_parts.c.fingerprint)))) == 1

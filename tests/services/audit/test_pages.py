import csv
import re
from datetime import timedelta
from io import BytesIO
from zoneinfo import ZoneInfo

import pytest

from closeout.backoffice.casework import decisions
from closeout.backoffice.reports.figures import write_offs
from closeout.backoffice.wording.reader import Reader
from closeout.backoffice.wording.story import sentence
from closeout.orders import actions
from closeout.orders.cases import Act
from closeout.services.audit.chain import Broken
from closeout.services.audit.seals import seal
from closeout.services.audit.search import AuditFilter, search
from closeout.services.tasks import free_tasks, run_task
from closeout.store import Actor
from jobs.schedule import TASKS
from tests.support.console import Console, add_staff, on_both_databases, sign_in

MARKUP = "<img src=x>"


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def console(world):
    world.do(actions.hold, world.place(MARKUP), actor=Actor.person("ann"))
    return sign_in(world, "viewer")


def verified(world, console, **fields):
    waiting = console.post("/audit/verify", **fields)
    assert "Verifying…" in waiting.words
    with world.store.read() as tx:
        [(task_id, *_)] = free_tasks(tx)
    run_task(world.store, task_id, TASKS)
    return console.get(f"/audit/verify?task={task_id}")


def test_the_list_and_its_csv_show_what_the_filters_find_as_text(console):
    page = console.get("/audit?person=ann&from=2026-03-02&to=2026-03-02")
    assert (re.findall(r'href="/audit/(\d+)"', page.html), MARKUP in page.html) == (["2"], False)
    assert MARKUP in console.get("/audit/2").words
    [row] = csv.DictReader(console.get("/audit?person=ann&format=csv").html.splitlines())
    assert (row["action"], row["order_no"]) == ("order.held", MARKUP)
    assert "Nothing matches" in console.get("/audit?to=2026-03-01").words


def test_pages_follow_one_another_to_the_first_row(console, write_rows, world):
    write_rows(120)
    seen, path = [], "/audit"
    while path:
        page = console.get(path)
        seen += map(int, re.findall(r'href="/audit/(\d+)"', page.html))
        path = page.link("next")
    assert seen == list(range(len(world.audit()), 0, -1))


@pytest.mark.parametrize(
    ("path", "status"),
    [("/audit/999", 404), ("/audit?from=soon", 422), ("/audit?cursor=x", 422), ("/audit/export?order=%00", 422)],
)
def test_a_wrong_address_is_refused(console, path, status):
    assert console.get(path).status == status


def test_verifying_shows_the_head_or_the_first_bad_row(world, console, tamper):
    page = verified(world, console)
    assert f"Rows that match their seals: {len(world.audit())}." in page.words
    assert seal(world.store).hash in page.words
    assert "does not fit this log" in verified(world, console, head="a" * 64).words
    tamper("DELETE FROM audit WHERE id = 2")
    assert "Not verified. Audit row 2 was deleted" in verified(world, console).words


def test_an_export_can_be_verified_on_the_page(console):
    content = console.get("/audit/export?person=ann").data

    def upload(data):
        return console.post("/audit/verify-export", export=(BytesIO(data), "a.jsonl")).words

    assert "Verified. Rows that match their seals: 1." in upload(content)
    assert "Audit row 2 was changed" in upload(content.replace(b'"ann"', b'"bob"'))
    assert "not an audit export" in upload(b"a,b\n")


@pytest.mark.parametrize(
    "damage",
    [
        "detail = '{\"note\": '",
        "detail = '[1]'",
        r"""detail = '{"note": "\ud800"}'""",
        "detail = CAST(x'7bff7d' AS text)",
        "at = 'yesterday'",
        "at = 9000000000000000000",
        "deadline = x'00ff'",
        "action = x'00ff', actor = x'ff', after = x'ff', reason = x'ff', actor_kind = 'robot'",
    ],
)
def test_a_row_that_cannot_be_read_is_shown_as_damaged_wherever_it_is_listed(world, console, tamper, damage):
    world.do(actions.hold, world.place("A2"))
    row_id = seal(world.store).last_id
    tamper(f"UPDATE audit SET {damage} WHERE id = {row_id}")
    assert [row.split()[0] for row in console.get("/audit").rows if "Damaged" in row] == [str(row_id)]
    assert "Part of this row cannot be read" in console.get(f"/audit/{row_id}").words
    timeline = console.get("/orders/A2").words
    assert "This audit row is damaged." in timeline and "1970" not in timeline
    assert len(list(csv.DictReader(console.get("/audit?format=csv").html.splitlines()))) == row_id
    assert console.get("/audit/export").status == 200
    assert f"Audit row {row_id} was changed" in verified(world, console).words


@on_both_databases
def test_the_pages_go_on_past_a_damaged_row(world, write_rows, tamper):
    write_rows(3)
    tamper("UPDATE audit SET at = 9000000000000000000, detail = '{' WHERE id = 2")
    with world.store.read() as tx:
        [damaged], cursor = search(tx, AuditFilter(), limit=1)
        assert damaged.unreadable == {"at": "9000000000000000000", "detail": "{"}
        assert [row.id for row in search(tx, AuditFilter(), cursor=cursor, limit=5).rows] == [3, 1]


def test_a_row_that_was_altered_but_can_be_read_says_that_it_differs_from_its_seal(world, console, tamper):
    world.pay(world.place("A2"))
    [paid] = [row.id for row in world.audit() if row.action == "money.recorded"]
    seal(world.store)
    assert "does not match its seal" not in console.get(f"/audit/{paid}").words
    odd = '{"amount_minor": "x", "currency": [], "due": 5, "case": "x", "kind": {}, "remind_before_seconds": 1e99}'
    tamper(f"UPDATE audit SET detail = '{odd}' WHERE id = {paid}")
    assert "does not match its seal" in console.get(f"/audit/{paid}").words
    assert [console.get(path).status for path in ("/audit", "/orders/A2")] == [200, 200]


def test_a_report_names_a_damaged_write_off_rather_than_leave_it_out(world, clock, tamper):
    world.pay(world.place(), 700)
    world.do(actions.write_off, "A1", "Agreed with the buyer", actor=Actor.person("ann"))
    [row_id] = [row.id for row in world.audit() if row.action == "order.written_off"]
    tamper(f"UPDATE audit SET detail = '{{' WHERE id = {row_id}")
    with pytest.raises(Broken, match=f"Audit row {row_id} is damaged"):
        list(write_offs(world.store, clock(), clock() + timedelta(days=1)))


def test_rows_about_people_name_them_in_words(world):
    admin = sign_in(world)
    sign_in(world, "operator").get("/people")
    admin.post("/people/role", name="otto", role="viewer")
    admin.post("/people/disable", name="otto")
    Console(world).log_in("otto")
    assert [row.partition("UTC ")[2] for row in admin.get("/audit").rows[:4]] == [
        "Closeout automatic Login refused otto is disabled, so a login from 127.0.0.1 was refused. – Disabled",
        "ada console Person disabled otto was disabled. –",
        "ada console Role changed The role of otto went from Operator to Viewer. –",
        "otto console Access refused otto was refused access to /people. – Only an admin may do that",
    ]
    assert len(admin.get("/audit?person=OTTO").rows) == 2
    add_staff(world, language="zh_CN")
    assert "otto 的角色由操作员改为查看者。" in admin.get("/audit").words


@pytest.mark.parametrize("language", ["en", "zh_CN"])
def test_each_thing_done_about_a_case_has_a_sentence_of_its_own(world, language):
    world.pay("NOBODYS")
    [case] = world.open_cases()
    details = {
        Act.ASSIGN: {"owner": "otto"},
        Act.LINK: {"order_no": "A1"},
        Act.REFUND: {"amount_minor": 250, "currency": "CNY"},
    }
    with world.store.write(Actor.person("ann")) as tx:
        for act in Act:
            decisions.record_act(tx, case, act, "why", details.get(act))
        decisions.set_owner(tx, case, None)
        rows = search(tx, AuditFilter(person="ann"), limit=50).rows
    said = {sentence(Reader(language, ZoneInfo("UTC")), row) for row in rows}
    assert len(said) == len(Act) + 1
    assert [words for words in said if f" {case.id}" not in words or re.search("[?_]", words)] == []
    assert sum("2.50 CNY" in words for words in said) == 1


def test_a_rows_old_deadline_is_in_the_readers_zone(world, clock):
    world.do(actions.extend, world.place(seconds=900), clock() + timedelta(hours=1))
    moved = world.audit()[-1].id
    words = sign_in(world, timezone="Asia/Tokyo").get(f"/audit/{moved}").words
    assert "Deadline 2026-03-02 18:00:00 UTC+9 Before the change 2026-03-02 17:15:00 UTC+9" in words

import json
from contextlib import suppress
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from closeout.errors import Refusal
from closeout.orders import imports
from closeout.statements import ReadingOptions
from closeout.store import Actor
from tests.support.commands import run
from tests.support.provider_files import workbook

HEADER = "order_no,amount,currency,deadline,state,closed_at,account\n"
FILE = HEADER + (
    "007,19.99,USD,2026-03-02T09:00:00Z,,,\n"
    "B2,500,JPY,2026-03-01T09:00:00Z,Closed,,\n"
    "C3,1.00,CNY,2026-03-01T09:00:00Z,closed,2026-03-01T10:00:00Z,\n"
    "D4,2.00,CNY,2026-03-01T09:00:00Z,paid,,default\n"
)
JSON_LINE = '{"order_no": "007", "amount": 19.99, "currency": "USD", "deadline": "2026-03-02T09:00:00Z"}\n'
SHOP = {"shop_url": "http://127.0.0.1:9/events", "shop_secret": "whsec_c2VjcmV0"}
sqlite_only = pytest.mark.parametrize("database", ["sqlite"])


def overdue(count):
    return HEADER + "".join(f"N{n},1.00,CNY,2026-03-01T09:00:00Z,,,\n" for n in range(count))


@pytest.fixture
def load(tmp_path):
    def load(world, content, options=None, **flags):
        (path := tmp_path / "orders.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return imports.import_orders(world.store, Actor.shell(), path, options, **flags)

    return load


def test_orders_arrive_in_their_states(world, load):
    result = load(world, FILE)
    assert (result.created, result.states) == (4, {"pending": 1, "closed": 2, "paid": 1})
    pending, closed, told, paid = map(world.order, ("007", "B2", "C3", "D4"))
    assert (pending.state, pending.amount_minor, pending.deadline.hour) == ("pending", 1999, 9)
    assert (closed.close_reason, closed.amount_minor, closed.closed_at.hour, told.closed_at.hour) == (
        "unpaid",
        500,
        9,
        10,
    )
    assert (paid.state, paid.paid_minor) == ("paid", 0)
    (row,) = [row for row in world.audit() if row.action == "orders.imported"]
    assert (row.detail["file"], row.detail["new"], len(row.detail["sha256"])) == ("orders.csv", 4, 64)


def test_a_file_can_be_imported_again_after_its_orders_have_moved_on(world, load):
    load(world, FILE)
    world.pay("007", 1999, currency="USD")
    result = load(world, FILE + FILE.splitlines(keepends=True)[1] + "E5,1,CNY,2026-03-03,,,\n")
    assert (result.rows, result.created, result.existing, result.repeated) == (6, 1, 4, 1)
    assert world.state("007") == "paid"


def test_a_clash_with_a_stored_order_at_the_end_stores_nothing(world, load):
    world.place("A1")
    with pytest.raises(Refusal, match="Line 1202: order A1 exists already"):
        load(world, overdue(1200) + "A1,5.00,CNY,2026-03-03,,,\n")
    assert [row.order_no for row in world.audit()] == ["A1"]


@sqlite_only
@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("N0,2.00,CNY,2026-03-01T09:00:00Z,,,", "Line 1202: order N0 is in line 2 too"),
        (",1.00,CNY,2026-03-03,,,", "Line 1202, column order_no"),
        ("X,-1.00,CNY,2026-03-03,,,", "Line 1202, column amount"),
        ("X,1.00,CNY,,,,", "Line 1202, column deadline"),
        ("X,1.00,CNY,03/04/2026,,,", "day or the month"),
        ("X,1.00,CNY,2026-03-03,lost,,", "Line 1202, column state"),
        ("X,1.00,CNY,2026-03-03,,,nobody", "Line 1202, column account"),
    ],
)
def test_one_bad_row_refuses_the_whole_file(world, load, row, words):
    with pytest.raises(Refusal, match=words):
        load(world, overdue(1200) + row + "\n")
    assert world.audit() == []


@sqlite_only
def test_a_dry_run_counts_and_stores_nothing(make_world, load):
    world = make_world(**SHOP)
    result = load(world, overdue(101), dry_run=True)
    assert (result.created, result.due_at_once, result.needs_approval, world.audit()) == (101, 101, True, [])


@sqlite_only
def test_many_orders_due_at_once_need_approval_only_where_a_shop_would_be_told(make_world, load):
    world = make_world(**SHOP)
    with pytest.raises(Refusal, match=r"101 of these orders.*approve"):
        load(world, overdue(101))
    assert world.audit() == []
    assert load(world, overdue(100)).created == 100
    assert load(world, overdue(201), approve=True).created == 101
    assert load(make_world(), overdue(400)).created == 199


def test_an_interrupted_import_is_finished_by_running_it_again(world, load):
    def interrupt(done, total, step):
        if step == "Storing":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        load(world, overdue(1200), progress=interrupt)
    result = load(world, overdue(1200))
    assert (result.existing, result.created) == (1000, 200)


@sqlite_only
@pytest.mark.parametrize(
    "content",
    [
        "\n" + JSON_LINE,
        JSON_LINE.replace("19.99", '"19,99", "state": null, "note": {"a": [1]}').encode("utf-16"),
        "Orders\n\nOrder No;Amount;Currency;Deadline\n007;19,99;usd;02.03.2026 17:00\n",
        workbook(s=[HEADER.split(",")[:4], ["007", 19.99, "USD", datetime.fromisoformat("2026-03-02 17:00")]]),
    ],
    ids=["json lines", "json lines as text", "saved csv", "xlsx"],
)
def test_every_kind_of_file_gives_the_same_order(make_world, load, content):
    world = make_world(timezone="Asia/Shanghai")
    load(world, content)
    assert (world.order("007").amount_minor, world.order("007").deadline) == (1999, datetime(2026, 3, 2, 9, tzinfo=UTC))


@sqlite_only
@pytest.mark.parametrize(
    "line", [JSON_LINE[:30], "[1]", '{"other": 1}', JSON_LINE.replace('"007"', "true"), "[" * 9999]
)
def test_a_bad_json_line_is_named(world, load, line):
    with pytest.raises(Refusal, match="Line 2 is cut off or malformed"):
        load(world, JSON_LINE + line)


@sqlite_only
def test_a_deadline_in_the_repeated_hour_is_the_later_one(world, load):
    load(world, HEADER + "A,1,EUR,2026-10-25 02:30,,,\n", ReadingOptions(timezone=ZoneInfo("Europe/Berlin")))
    assert world.order("A").deadline == datetime(2026, 10, 25, 1, 30, tzinfo=UTC)


@sqlite_only
@settings(max_examples=150)
@given(content=st.sampled_from([FILE, JSON_LINE * 2]), random=st.randoms(), odd=st.text(max_size=6))
def test_a_changed_file_is_checked_or_refused(world, load, content, random, odd):
    at = random.randrange(len(content))
    with suppress(Refusal):
        result = load(world, content[:at] + odd + content[at + random.randint(0, 4) :], dry_run=True)
        assert result.rows == result.created + result.repeated


def test_the_command_works_on_a_new_data_folder(home, tmp_path):
    (path := tmp_path / "orders.csv").write_text(FILE.replace("order_no", "Ref"))
    refused = run(home, "orders", "import", path, "--json")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "--column order_no=HEADER" in refused.stderr
    assert (
        "Would import 4 of 4 rows"
        in run(home, "orders", "import", path, "--column", "order_no=Ref", "--dry-run").stdout
    )
    assert json.loads(run(home, "orders", "import", path, "--column", "order_no=Ref", "--json").stdout)["created"] == 4


@sqlite_only
def test_a_file_gives_timers_and_those_that_are_history_send_nothing(make_world, load, clock):
    rules = {"nudge": {"on": "pending", "after": "1h"}, "review": {"on": "completed", "after": "1h"}}
    world = make_world(policies={"default": {"timers": rules}})
    content = (
        "order_no,amount,currency,deadline,created_at,state,Timer_Warranty\n"
        "open,1,CNY,2026-03-03T00:00:00Z,2026-03-02T07:30:00Z,,\n"
        "done,1,CNY,2026-01-01T00:00:00Z,,completed,2026-03-02T08:30:00Z\n"
        "old,1,CNY,2025-01-01T00:00:00Z,,completed,2026-01-01T00:00:00Z\n"
    )
    assert (load(world, content).created, load(world, content).existing) == (3, 3)
    clock.advance(minutes=30)
    world.sweep()
    assert [world.fired_timers(one) for one in ("open", "done", "old")] == [["nudge"], ["warranty"], []]
    assert [(one["name"], one["status"]) for one in world.order("old").timers] == [("warranty", "lapsed")]


@sqlite_only
@pytest.mark.parametrize(
    ("headers", "cells", "field"),
    [("timer_a", "soon", "timer_a"), ("timer_a,TIMER_A", ",", "TIMER_A"), ("timer_a/b", "", "timer_a/b")],
)
def test_a_wrong_timer_column_is_refused_by_name(world, load, headers, cells, field):
    with pytest.raises(Refusal) as refusal:
        load(world, f"order_no,amount,currency,deadline,{headers}\nA1,1,CNY,2026-03-03T00:00:00Z,{cells}\n")
    assert refusal.value.field == field

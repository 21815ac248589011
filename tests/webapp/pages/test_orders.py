import csv
import io
from datetime import timedelta
from urllib.parse import quote

import pytest

from closeout.backoffice import order_search
from closeout.orders import actions
from tests.support.console import on_both_databases, sign_in
from webapp.pages.shell import inputs

MARKUP = "<img src=x onerror=alert(1)>\"'&"


def numbers_in(console, path):
    """From every page of a list."""
    found = []
    while path:
        page = console.get(path)
        found += [row.split()[0] for row in page.rows]
        path = page.link("next")
    return found


def exported(console, path):
    data = console.get(path).data
    assert data.startswith(b"\xef\xbb\xbf")
    return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"))))


def act(console, action, order_no="A1", **fields):
    """Submit one of the forms on an order's page."""
    page = console.get(f"/orders/{order_no}")
    hidden = {name: page.field(name) for name in ("order_no", "version", "seen")}
    return console.post(f"/order/{action}", **hidden | {"note": "the buyer called"} | fields)


@on_both_databases
def test_paging_gives_every_order_once_newest_first_and_overdue_ones_oldest_first(world, admin, clock, monkeypatch):
    monkeypatch.setattr(inputs, "PAGE_SIZE", 4)
    placed = [world.place(f"N{n}", seconds=100 - n // 3) for n in range(10)]
    clock.advance(seconds=200)
    assert numbers_in(admin, "/orders") == placed[::-1]
    assert numbers_in(admin, "/orders?state=overdue") == ["N9", "N6", "N7", "N8", "N3", "N4", "N5", "N0", "N1", "N2"]


@on_both_databases
@pytest.mark.parametrize("view", ["", "overdue"])
def test_a_filter_with_no_index_looks_a_stretch_at_a_time_and_misses_nothing(world, admin, clock, monkeypatch, view):
    monkeypatch.setattr(order_search, "MAX_SCANNED_ROWS", 2)
    for n in range(10):
        world.place(f"N{n}", currency="USD" if n in (0, 3, 4, 9) else "CNY")
    clock.advance(hours=1)
    path = f"/orders?state={view}&currency=usd"
    assert sorted(numbers_in(admin, path)) == ["N0", "N3", "N4", "N9"]
    assert sorted(row["order_no"] for row in exported(admin, f"{path}&format=csv")) == ["N0", "N3", "N4", "N9"]


def test_days_are_the_readers_own(world, clock):
    world.place("MONDAY")
    clock.advance(hours=9)  # 17:00 in UTC, and Tuesday in Shanghai
    world.place("TUESDAY")
    assert numbers_in(sign_in(world, timezone="Asia/Shanghai"), "/orders?from=2026-03-03&to=2026-03-03") == ["TUESDAY"]


def test_an_export_is_what_the_filters_show_with_no_formula_in_it(world, admin):
    world.place("=1+2", 1999, "JPY")
    world.place("订单-2")
    world.pay("订单-2")
    (pending,), (paid,) = (exported(admin, f"/orders?state={state}&format=csv") for state in ("pending", "paid"))
    assert (pending["order_no"], pending["amount"]) == ("'=1+2", "1999")
    assert (paid["order_no"], paid["paid"], paid["created_at"]) == ("订单-2", "10.00", "2026-03-02T08:00:00.000Z")


def test_looking_at_an_overdue_order_does_not_close_it(make_world, clock):
    world = make_world(backends=["lazy"])
    world.place(seconds=1)
    clock.advance(minutes=5)
    console = sign_in(world)
    assert "Overdue" in console.get("/orders/A1").words
    assert "The oldest is 5 min past its deadline." in console.get("/").words
    assert world.state() == "pending"


@pytest.mark.parametrize("order_no", ["a/b/../c", "/lead//", "..", "50%2F?x=1#y", " spaced ", "订单/一", MARKUP])
def test_any_order_number_has_a_page_and_stays_text(world, admin, order_no):
    world.place(order_no, metadata={MARKUP: MARKUP})
    page = admin.get(f"/search?q={quote(order_no, safe='')}")
    assert page.field("order_no") == order_no
    held = admin.post("/order/hold", order_no=order_no, note=MARKUP)
    assert MARKUP in held.words and "<img src=x" not in held.html + admin.get("/orders").html
    assert world.order(order_no).wait == "held"


@on_both_databases
def test_search_takes_any_id_of_a_payment_or_the_start_of_a_number(world, admin):
    world.place("A1")
    world.place("A2")
    world.pay("A2", id=("pi_1", "ch_1"))
    world.pay("NOT-OURS", id="pi_stray")
    assert admin.get("/search?q=+ch_1+").path == "/orders/A2"
    assert numbers_in(admin, "/search?q=A") == ["A1", "A2"]
    assert "Money that belongs to no known order" in admin.get("/search?q=pi_stray").words
    assert "Nothing was found" in admin.get("/search?q=%25").words


def test_a_viewer_is_offered_no_action(world):
    world.place()
    viewer = sign_in(world, "viewer")
    for path in ("/", "/orders", "/orders/A1", "/failed", "/pauses"):
        html = viewer.get(path).html
        assert html.count('method="post"') == 1 and "/people" not in html, path  # the one logs out


def test_an_action_on_a_stale_page_says_what_changed_and_changes_nothing(world, operator):
    world.place()
    page = operator.get("/orders/A1")
    world.pay(id="M7")
    stale = {name: page.field(name) for name in ("order_no", "version", "seen")}
    refused = operator.post("/order/force-close", note="no answer", **stale)
    assert refused.status == 409 and "Payment of 10.00 CNY (M7)" in refused.words
    assert "The order was created" not in refused.words
    assert world.state() == "paid"


def test_an_action_needs_a_reason_and_keeps_it_with_the_persons_name(world, operator):
    world.place()
    assert act(operator, "force-close", note="  ").status == 422
    assert world.state() == "pending"
    act(operator, "force-close")
    row = world.audit("A1")[-1]
    assert (row.action, row.actor, row.detail["note"]) == ("order.force_closed", "otto", "the buyer called")


def test_an_exact_deadline_is_in_the_readers_zone_and_extending_never_shortens(world, clock):
    world.place()
    console = sign_in(world, timezone="Asia/Shanghai")
    act(console, "extend", deadline="2026-03-02T20:00")
    assert world.order().deadline == clock.now + timedelta(hours=4)
    assert act(console, "extend", minutes="15").status == 409
    assert act(console, "extend", deadline="2026-03-01T20:00").status == 422


def test_reopening_an_unpaid_order_needs_a_deadline_and_a_paid_one_does_not(world, operator, clock):
    for order_no in ("A1", "A2"):
        world.do(actions.cancel, world.place(order_no))
    world.pay("A2")
    assert act(operator, "reopen").status == 422
    act(operator, "reopen", minutes="60")
    act(operator, "reopen", "A2")
    assert (world.state("A1"), world.order("A1").deadline) == ("pending", clock.now + timedelta(hours=1))
    assert world.state("A2") == "paid" and world.open_cases() == []


@on_both_databases
def test_a_pasted_list_changes_those_that_it_can_and_says_why_not_for_the_rest(world, operator, clock):
    for order_no in ("A1", "A2", "with, comma", "GONE"):
        world.place(order_no)
    world.do(actions.cancel, "GONE")
    pasted = " A1, A2\r\nwith, comma\nGONE\tTYPO\nA1\n"
    page = operator.post("/more-time", orders=pasted, do="extend", minutes="60", note="bank holiday")
    assert "Done for 3 of 5 orders." in page.words and "There is no order 'TYPO'." in page.words
    assert {world.order(no).deadline for no in ("A1", "A2", "with, comma")} == {clock.now + timedelta(hours=1)}
    too_many = "\n".join(map(str, range(1001)))
    assert operator.post("/more-time", orders=too_many, do="hold", note="x").status == 422


def test_an_orders_page_lists_its_timers_and_tells_what_became_of_each(make_world, clock):
    world = make_world(policies={"default": {"remind_before": ["10m", "2m"]}})
    world.place()
    world.set_timer(MARKUP, 60)
    world.set_timer("if_paid", 60, while_states=["paid", "shipped"])
    world.set_timer("later", 3600)
    clock.advance(minutes=6)
    world.sweep()
    page = sign_in(world, "viewer").get("/orders/A1")
    assert b"<img src=x" not in page.data
    for words in (
        "Next reminder 2026-03-02 08:13:00 UTC",
        "later Counting down 2026-03-02 09:00:00 UTC",
        "Only if the order is then: Paid / Shipped",
        "The shop was asked to remind the buyer, 9 min before the deadline.",
        f'The timer "{MARKUP}" fired, 5 min after its time.',
        'The timer "if_paid" did not fire, since the order\'s state was "Pending".',
    ):
        assert words in page.words

"""Every figure equals the list that it opens, and the overview says only what is so."""

import sqlite3
from contextlib import closing

import pytest

from closeout.backoffice import order_search
from closeout.backoffice.money import takings
from closeout.backoffice.wording.labels import BACKENDS
from closeout.operations.incidents import active_alerts, watch
from closeout.orders import actions
from closeout.orders.attempts import NewAttempt
from closeout.orders.pauses import account_scope, pause
from closeout.reconcile.runs import Trigger
from closeout.settings.model import BACKENDS as BACKEND_NAMES
from closeout.shop.sources.polling import catch_up
from closeout.shop.sources.shards import configured_sources
from closeout.store import Actor
from tests.support.books import Books, march, paid, refunded
from tests.support.console import on_both_databases, sign_in
from tests.support.figures import linked_figures, worked_out
from tests.support.payouts import ACCOUNTS, PayoutDesk, credit, payout
from tests.support.shop_tables import ShopTables
from tests.support.standins.shop import ShopStandIn
from webapp.pages.shell import inputs
from webapp.pages.shell.access import GUARDED

ADA = Actor.person("ada")
BANKS = {"bank": {}, "other": {}}


def pause_account(world, name):
    with world.store.write(ADA) as tx:
        pause(tx, account_scope(name), "person", note="it is down")


def figures_on(console, path):
    return {figure.words: figure for figure in linked_figures(console.get(path))}


@pytest.fixture
def busy(make_world, receiver, clock, tmp_path):
    """An installation with something behind every figure, and near misses that a figure or a list could let in."""
    conn = sqlite3.connect(tmp_path / "shop.db", isolation_level=None)
    with closing(conn), ShopStandIn() as gateway:
        shop = ShopTables(f"sqlite:///{tmp_path}/shop.db", conn, clock)
        shop.create()
        shop.create_payments()
        world = make_world(
            accounts={**ACCOUNTS, **BANKS, "pay": gateway.settings},
            sources={"shop": shop.section()},
            policies={"slow": {"grace": "1h"}},
            **receiver.settings,
        )
        desk = PayoutDesk(world, tmp_path)
        desk.sell_and_pay_out()
        desk.from_gateway(*(payout("1.00", f"po_{n}") for n in range(2, 9)))
        desk.from_bank(credit("po_1", day=2), credit("Who is this", "9.00", day=2))
        for n, account in enumerate(("bank", "bank", "other")):
            world.place(f"PAUSED{n}", seconds=1, attempts=[NewAttempt(account, f"T{n}")])
        for order_no in ("404", "500", "500 too", "HELD", "LATE"):
            world.place(order_no, seconds=1)
        world.place("GRACE", 500, "USD", seconds=1, policy="slow")
        world.place(gateway.begin("SILENT", 1000), seconds=1, account="pay")
        world.do(actions.hold, "HELD", "the buyer called")
        world.pay(world.place("UNTOLD", 700, "USD"), 700, currency="USD")
        world.refund("UNTOLD", 200, currency="USD")
        world.pay(world.place("SHORT"), 300)
        world.place("UNSEEN")
        pause_account(world, "bank")
        pause_account(world, "other")
        clock.advance(minutes=10)
        world.pay("LATE")
        books = Books(world, tmp_path)
        statuses = {"404": 404, "500": 500, "500 too": 500, "UNTOLD": 500}
        receiver.answer, gateway.fails_with = lambda event: statuses.get(event["data"]["order_no"], 200), 502
        world.sweep()
        books.reconcile(paid("UNSEEN", at=march(2, 7)), paid("STRAY", at=march(2, 7)), refunded("GONE", 50))
        books.reconcile(trigger=Trigger.NIGHTLY)
        for sn in ("W1", "W2", "W paid"):
            shop.place(sn, minutes_ago=90)
        shop.pay("W paid")
        catch_up(world.store, configured_sources(world.store.settings))
        watch(world.store)
        yield world


@on_both_databases
@pytest.mark.slow
def test_every_linked_figure_equals_the_list_that_it_opens(busy, monkeypatch):
    monkeypatch.setattr(inputs, "PAGE_SIZE", 10)
    console = sign_in(busy, timezone="America/Los_Angeles")
    rules = (rule for rule in busy.app.url_map.iter_rules() if busy.app.view_functions[rule.endpoint] in GUARDED)
    paths = {rule.rule for rule in rules if "GET" in rule.methods and not rule.arguments}
    paths |= {"/orders?account=bank", "/orders?currency=usd", "/cases?currency=cny", "/payouts?to=2026-03-02"}
    paths |= {"/orders/SHORT", "/cases/1", "/payouts/1", "/reconciliation/statements/1", "/reports/2026-03-02"}
    paths |= {"/failed?what=others", *(f"/reconciliation/runs/{n}" for n in range(1, 6))}
    checked, wrong = {}, []
    for path in sorted(paths):
        for figure in linked_figures(console.get(path)):
            if figure.words.startswith("The "):  # a cause, whose number is an HTTP status
                continue
            if (key := (figure.href, figure.words)) not in checked:
                checked[key] = figure
                if (listed := worked_out(console, figure)) != figure:
                    wrong.append((path, figure, listed))
    assert wrong == []
    followed = " ".join(figure.href for figure in checked.values() if figure.count or figure.amounts)
    expected = """state=held state=paused state=saved state=backlog state=shop_overdue account=bank&state=paused
        what=others detail= figure=taken figure=refunded figure=unexplained figure=fees /payouts?account status=
        /cases?kind /reconciliation/runs/ /alerts /pauses"""
    assert [part for part in expected.split() if part not in followed] == []


def test_tabs_count_what_the_filters_let_through_or_else_show_no_count(make_world, monkeypatch):
    world = make_world(accounts=BANKS)
    world.place("OWN", account="bank")
    world.pay(world.place("TRIED", attempts=[NewAttempt("bank", "T1")]))
    world.place("ELSE", account="other")
    viewer = sign_in(world, "viewer")
    page = viewer.get("/orders?account=bank")
    assert "All 2 Pending 1 Overdue 0 Paid 1" in page.words
    assert [(row.split()[0], " bank " in row) for row in page.rows] == [("TRIED", True), ("OWN", True)]
    assert viewer.get("/orders?account=bank&state=paid&format=csv").html.rstrip().endswith(",bank")
    monkeypatch.setattr(order_search, "MAX_SCANNED_ROWS", 1)
    assert "All Pending Overdue 0 Paid 1" in viewer.get("/orders?account=bank").words


def test_an_order_in_its_grace_raises_no_alarm(make_world, clock):
    world = make_world(policies={"default": {"grace": "10m"}})
    world.place(seconds=60)
    clock.advance(minutes=9)
    viewer = sign_in(world, "viewer")
    page = viewer.get("/")
    assert "Overdue 1 All within their grace" in page.words
    assert "order is overdue" not in page.words and "figure bad" not in page.html
    assert "Overdue, within its grace" in viewer.get("/orders").rows[0]
    assert "closeout_longest_past_grace_seconds 0.0" in world.api.get("/metrics").text
    clock.advance(minutes=4)
    assert "1 order is overdue The oldest is 12 min past its deadline." in viewer.get("/").words
    assert "closeout_longest_past_grace_seconds 120.0" in world.api.get("/metrics").text


def test_nothing_is_called_on_time_while_late_orders_are_paused_or_held(make_world, clock):
    world = make_world(accounts=BANKS)
    world.do(actions.hold, world.place("HELD", seconds=1), "the buyer called")
    clock.advance(minutes=1)
    viewer = sign_in(world, "viewer")
    assert "on time" not in viewer.get("/").words
    world.place(seconds=1, account="bank")
    pause_account(world, "bank")
    clock.advance(minutes=1)
    world.sweep()
    figures = figures_on(viewer, "/")
    assert figures["1 order is past its deadline, and paused"].href == "/orders?state=paused"
    assert figures["On hold 1"].href == "/orders?state=held"


def test_the_overview_starts_with_the_business_and_explains_each_backend(world, admin):
    world.pay(world.place(), 300)
    words = admin.get("/").words
    parts = ("Needs a person", "Pending 1", "Taken today 3.00 CNY", "Saved from", "Lag is how late", BACKENDS["scan"])
    assert sorted(parts, key=words.index) == list(parts)
    assert set(BACKENDS) == set(BACKEND_NAMES)


@on_both_databases
def test_todays_money_counts_once_whoever_reported_it_and_goes_by_the_business_day(make_world, tmp_path):
    books = Books(make_world(timezone="Asia/Shanghai"), tmp_path)
    books.pay(books.place("BOTH"), id="P-BOTH")
    books.pay(books.place("REPORTED", 500, "USD"), 500, currency="USD")
    books.pay(books.place("YESTERDAY"), at=march(1, 15, 59))
    books.refund("BOTH", 200)
    books.reconcile(paid("BOTH", at=march(2, 8)), paid("STRAY", 70, at=march(1, 16)))
    viewer = sign_in(books, "viewer")
    words = viewer.get("/").words
    assert (
        "Taken today 10.70 CNY 5.00 USD Before fees Refunded today -2.00 CNY Unexplained today 0.70 CNY Money" in words
    )
    books.accept_cases()
    assert "Unexplained today 0 Money" in viewer.get("/").words


def test_a_busy_days_money_is_added_up_by_a_chore_and_says_when(world, admin, clock, monkeypatch):
    monkeypatch.setattr(takings, "MOST_ROWS_LIVE", 0)
    world.pay(world.place())
    assert "Today's money is being added up" in admin.get("/").words
    takings.store_takings(world.store)
    clock.advance(minutes=2)
    assert "Added up 2m ago . Taken today 10.00 CNY" in admin.get("/").words
    clock.advance(days=1)
    world.pay(world.place("A2"))
    assert "Taken today" not in admin.get("/").words


def test_an_order_is_saved_if_it_turns_out_paid_once_a_plain_timer_would_have_closed_it(make_world, clock):
    with ShopStandIn() as gateway:
        world = make_world(accounts={"pay": gateway.settings})
        world.place(gateway.begin("ASKED", 1000), seconds=1, account="pay")
        gateway.pay("ASKED")
        world.place("REOPENED", 250, seconds=1)
        world.place("UNPAID", seconds=1)
        world.pay(world.place("PUNCTUAL", seconds=1))
        world.do(actions.hold, world.place("HELD", seconds=1), "the buyer called")
        clock.advance(minutes=1)
        world.sweep()
    world.pay("REOPENED", 250)
    world.pay("HELD")
    viewer = sign_in(world, "viewer")
    assert "Saved from a wrong close 2 orders 12.50 CNY" in viewer.get("/").words
    assert [row.split()[0] for row in viewer.get("/orders?state=saved").rows] == ["REOPENED", "ASKED"]


def test_a_failing_payment_notice_is_no_failed_close_until_it_holds_one_up(make_world, receiver, clock):
    world = make_world(alerts={"failed_closes": 1, "backend_down_after": "off"}, **receiver.settings)
    receiver.answer = lambda event: 500

    def failing():
        stats = world.api.get("/api/v1/stats").json
        return stats["failed_closes"], stats["other_failures"]

    world.pay(world.place())
    world.sweep()
    watch(world.store)
    operator = sign_in(world, "operator")
    words = operator.get("/").words
    assert "1 order has a failing notice" in words and "close is failing" not in words
    assert (failing(), operator.get("/failed").rows) == ((0, 1), [])
    page = operator.get("/failed?what=others")
    assert page.rows[-1].startswith("A1") and page.field("what") == "others"
    with world.store.read() as tx:
        assert [alert.kind for alert in active_alerts(tx)] == ["other_failures"]
    world.do(actions.cancel)
    assert failing() == (1, 0)

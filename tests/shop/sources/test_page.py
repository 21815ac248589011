"""The page /sources, and the marks on the rest of the console."""

import pytest

from closeout.operations.incidents import watch
from tests.support.console import sign_in
from tests.support.shop_tables import CLOSED


@pytest.fixture
def troubled(shop):
    shop.place("<b>late</b>", total="12.50", minutes_ago=100)
    shop.place("lost", CLOSED, minutes_ago=100, changed_minutes_ago=65)
    shop.pay("lost")
    shop.place("odd", status=9)
    return shop


@pytest.mark.parametrize("database", ["sqlite"])
def test_with_no_source_it_shows_the_first_step(world):
    assert "closeout source check shop" in sign_in(world, "viewer").get("/sources").words


def test_it_shows_health_what_was_left_out_and_what_closeout_would_have_done(troubled, connect):
    world = connect(troubled.section(), others={"dead": troubled.section(url="sqlite:////no/such/shop.db")})
    world.read()
    console = sign_in(world, "viewer")
    page = console.get("/sources")
    for words in (
        "Closed, though paid in full 1",
        "Lag of the shop's timer 5 min",
        "The status '9' has no mapping",
        "Closed at once 1 · 12.50 CNY",
        "Orders Up to date",
        "dead Failing",
    ):
        assert words in page.words
    assert ("<b>late" in page.html, "take-over" in page.html) == (False, False)
    assert "cannot be reached" in console.get("/sources?source=dead").words
    assert console.get("/sources?source=nothing").status == 404


@pytest.mark.parametrize("database", ["sqlite"])
def test_an_administrator_takes_over_the_backlog_that_they_saw(troubled, connect):
    world = connect(troubled.section(mode="act"))
    world.read()
    assert sign_in(world, "operator").post("/sources/take-over", source="shop", orders=1, note="x").status == 403
    console = sign_in(world, "admin")
    seen = console.get("/sources").field("orders")
    troubled.place("older", minutes_ago=5, changed_minutes_ago=0)
    world.read()
    assert console.post("/sources/take-over", source="shop", orders=seen, note="agreed").status == 409
    seen = console.get("/sources").field("orders")
    assert "taken over: 2" in console.post("/sources/take-over", source="shop", orders=seen, note="agreed").words
    assert world.sweep().closed == 1
    (approval,) = [row for row in world.audit() if row.action == "source.backlog_approved"]
    assert (approval.actor, approval.detail) == ("ada", {"source": "shop", "orders": 2, "note": "agreed"})


@pytest.mark.parametrize("database", ["sqlite"])
def test_the_dashboard_is_marked_as_watch_only_and_has_the_shops_timer_beside_the_backends(troubled, connect):
    world = connect(troubled.section())
    world.read()
    console = sign_in(world, "operator")
    assert "Watch only: orders from shop" in console.get("/").words
    assert "Timer of shop Watch only 5 min" in console.get("/backends?window=day").words
    page = console.get("/orders/lost")
    assert ("Only watched" in page.words, "Reopen" in page.words) == (True, False)
    assert "从观察到接管" in sign_in(world, "viewer", language="zh_CN").get("/sources").words


@pytest.mark.parametrize("database", ["sqlite"])
def test_a_refresh_brings_the_figures_along_with_the_health(shop, connect):
    world = connect(shop.section())
    world.read()
    console = sign_in(world, "viewer")
    assert "Nothing so far" in console.get("/sources").words
    shop.place(minutes_ago=100, changed_minutes_ago=0)
    world.read()
    refreshed = console.get("/sources", **{"HX-Request": "true", "HX-Target": "source"}).words
    assert ("Overdue in the shop 1" in refreshed, "Orders Up to date" in refreshed) == (True, True)


@pytest.mark.parametrize("database", ["sqlite"])
def test_there_is_no_all_clear_unless_every_row_is_read_and_up_to_date(shop, connect, clock):
    world = connect(shop.section(), others={"dead": shop.section(url="sqlite:////no/such/shop.db")})
    console = sign_in(world, "viewer")

    def verdicts(name="shop"):
        words = console.get(f"/sources?source={name}").words
        said = ("has not been read yet", "Overdue in the shop 0", "Nothing in the rows", "Nothing so far", "no backlog")
        return [one for one in said if one in words]

    assert verdicts() == ["has not been read yet"]
    world.read()
    assert verdicts() == ["Overdue in the shop 0", "Nothing so far", "no backlog"]
    assert verdicts("dead") == ["has not been read yet"]
    clock.advance(minutes=5)
    assert verdicts() == ["Overdue in the shop 0", "Nothing in the rows"]
    shop.place(status=9)
    world.read()
    assert verdicts() == ["Overdue in the shop 0", "Nothing in the rows"]


@pytest.mark.parametrize("database", ["sqlite"])
def test_a_sources_alert_opens_that_source(shop, connect):
    dead = shop.section(url="sqlite:////no/such/shop.db")
    world = connect(shop.section(), others={"dead": dead}, alerts={"source_down_after": "0s"})
    world.read()
    watch(world.store)
    assert 'href="/sources?source=dead">A source cannot be read' in sign_in(world, "viewer").get("/alerts").html


@pytest.mark.parametrize("database", ["sqlite"])
@pytest.mark.parametrize(
    ("zone", "sold_in", "currency"),
    [("Europe/Berlin", [], "EUR"), ("UTC", [], "USD"), ("Europe/Berlin", ["CHF", "CHF", "JPY"], "CHF")],
)
def test_examples_follow_the_installations_zone_and_currency(make_world, zone, sold_in, currency):
    world = make_world(timezone=zone)
    for number, code in enumerate(sold_in):
        world.place(f"A{number}", currency=code)
    console = sign_in(world, "admin")
    assert f'currency = "{currency}" timezone = "{zone}"' in console.get("/sources").words
    assert f'"currency":"{currency}"' in console.get("/connect").words

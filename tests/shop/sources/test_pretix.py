"""The recipe printed in docs/recipes.md, acting on the real pretix. Only its addresses and its zone are changed."""

import itertools
import tomllib
from datetime import UTC, datetime, timedelta

import pytest

from closeout.shop.sources.checking import check_source
from closeout.shop.sources.shards import ConfiguredSource
from closeout.timeouts.failures import list_failures
from tests.support.books import Books, paid
from tests.support.manual import blocks
from tests.support.pretix import TOKEN, PretixServer
from tests.support.world import MovableClock

pytestmark = pytest.mark.slow

_slugs = (f"concert{n}" for n in itertools.count())


class Concert:
    """An event with one ticket for 23 euros, made through pretix's API."""

    def __init__(self, pretix, clock):
        self.pretix, self.clock, self.slug = pretix, clock, next(_slugs)
        begins = (clock() + timedelta(days=30)).isoformat()
        pretix.api("events", "POST", name={"en": "Concert"}, slug=self.slug, currency="EUR", date_from=begins)
        self.item = self.api("items", "POST", name={"en": "Ticket"}, default_price="23.00")["id"]
        self.quota = self.api("quotas", "POST", name="Seats", size=1, items=[self.item], variations=[])["id"]

    def api(self, path, method="GET", **body):
        return self.pretix.api(f"events/{self.slug}/{path}", method, **body)

    def order(self, **fields):
        """Order the ticket, with ten minutes to pay."""
        expires = (self.clock() + timedelta(minutes=10)).isoformat()
        return self.api("orders", "POST", positions=[{"item": self.item}], expires=expires, **fields)["code"]

    def status(self, code):
        return self.api(f"orders/{code}")["status"]

    def seats_free(self):
        return self.api(f"quotas/{self.quota}/availability")["available_number"]


@pytest.fixture(scope="module")
def pretix():
    with PretixServer() as server:
        yield server


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def clock():
    return MovableClock(datetime.now(UTC))


@pytest.fixture
def world(pretix, make_world, tmp_path, monkeypatch):
    monkeypatch.setenv("PRETIX_AUTH", f"Token {TOKEN}")
    (recipe,) = (block.text for block in blocks("toml", "recipes.md") if "pretixbase_order" in block.text)
    settings = tomllib.loads(recipe.replace("https://pretix.example.com", pretix.url))
    settings["sources"]["shop"] |= {"url": f"sqlite:///{pretix.database}", "timezone": "UTC", "mode": "act"}
    books = Books(make_world(**settings, shop_timeout="60s"), tmp_path)
    books.sweep()
    return books


@pytest.fixture
def concert(pretix, world, clock):
    return Concert(pretix, clock)


def later(world, clock, **span):
    clock.advance(**span)
    world.sweep()


def failures(world):
    with world.store.read() as tx:
        return list_failures(tx, limit=10)


def test_an_order_expires_and_its_quota_is_free_again(world, concert, clock):
    code = concert.order()
    later(world, clock, minutes=9)
    assert (world.state(code), concert.status(code), concert.seats_free()) == ("pending", "n", 0)
    later(world, clock, minutes=2)
    assert (world.state(code), concert.status(code), concert.seats_free()) == ("closed", "e", 1)
    assert (failures(world), world.owed()) == ([], [])
    assert check_source(world.store.settings, ConfiguredSource(world.store.settings, "shop"), clock()).errors == []


def test_a_payment_that_only_the_statement_knows_marks_the_order_paid_and_counts_once(world, concert, clock):
    code = concert.order()
    later(world, clock, minutes=1)
    world.reconcile(paid(code, 2300, at=clock() - timedelta(days=4), currency="EUR"))
    world.sweep()
    assert (world.state(code), concert.status(code), concert.seats_free()) == ("paid", "p", 0)
    later(world, clock, minutes=20)
    assert (world.order(code).paid_minor, concert.status(code), world.owed(code)) == (2300, "p", [])


def test_a_late_payment_revives_the_order_and_takes_its_quota_again(world, concert, clock):
    code = concert.order()
    later(world, clock, minutes=11)
    assert concert.status(code) == "e"
    world.reconcile(paid(code, 2300, at=clock(), currency="EUR"))
    world.sweep()
    assert (world.state(code), concert.status(code), concert.seats_free()) == ("paid", "p", 0)
    assert (world.order(code).paid_minor, failures(world), world.owed(code)) == (2300, [], [])


def test_a_late_payment_for_a_seat_that_is_sold_leaves_the_order_closed_and_says_why(world, concert, clock):
    code = concert.order()
    later(world, clock, minutes=11)
    concert.order()
    world.reconcile(paid(code, 2300, at=clock(), currency="EUR"))
    world.sweep()
    (failure,) = failures(world)
    assert "no longer available" in failure.cause_params["message"]
    assert (world.state(code), concert.status(code), world.owed(code)) == ("closed", "e", [("paid_but_closed", 2300)])


def test_a_payment_and_a_refund_that_pretix_records_are_read(world, concert, clock):
    code = concert.order()
    concert.api(f"orders/{code}/mark_paid", "POST")
    refund = {"state": "done", "source": "admin", "amount": "3.00", "provider": "manual", "payment": 1}
    concert.api(f"orders/{code}/refunds", "POST", **refund)
    later(world, clock, minutes=11)
    order = world.order(code)
    assert (order.state, order.paid_minor, order.refunded_minor) == ("paid", 2300, 300)


@pytest.mark.parametrize(
    ("fields", "settings"),
    [
        ({"require_approval": True}, {}),
        ({"valid_if_pending": True}, {}),
        ({"fees": [{"fee_type": "cancellation", "value": "1.00"}]}, {}),
        ({}, {"payment_term_expire_automatically": False}),
        ({}, {"payment_term_expire_delay_days": 2}),
    ],
)
def test_an_order_that_pretix_would_spare_is_spared(world, concert, clock, fields, settings):
    if settings:
        concert.api("settings", "PATCH", **settings)
    code = concert.order(**fields)
    later(world, clock, minutes=11)
    assert (world.state(code), world.order(code).watched, concert.status(code)) == ("pending", False, "n")

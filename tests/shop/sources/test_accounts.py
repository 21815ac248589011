"""A source with several gateways: every one that may hold an order's payment is asked, under the right reference."""

from datetime import timedelta

import pytest
from sqlalchemy import select

from closeout.movements import Route
from closeout.shop.sources.acting import take_over
from closeout.shop.sources.checking import check_source
from closeout.shop.sources.shards import ConfiguredSource
from closeout.store import Actor
from closeout.store.tables.orders import attempts
from tests.support.shop_tables import CLOSED, ORDERS, PAID, orders_with
from tests.support.standins import ShopStandIn

ATTEMPTS = "SELECT sn AS order_no, channel AS account, no AS reference, expires AS payable_until FROM tries"
WITH_COLUMNS = orders_with("channel AS account, out_no AS reference")


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture(scope="module")
def servers():
    with ShopStandIn() as wechat, ShopStandIn() as alipay:
        yield {"wechat": wechat, "alipay": alipay}


@pytest.fixture
def gateways(servers):
    for gateway in servers.values():
        gateway.trades.clear()
    return servers


@pytest.fixture
def start(shop, connect, gateways):
    shop.add_columns("channel", "out_no")
    shop.run("CREATE TABLE tries (sn varchar(64), channel varchar(20), no varchar(64), expires datetime)")
    shop.run("CREATE INDEX tries_by_order ON tries (sn)")

    def make(**changes):
        accounts = {name: gateway.settings for name, gateway in gateways.items()}
        world = connect(shop.section(**{"mode": "act", **changes}), accounts=accounts)
        world.read()
        return world

    return make


def place(shop, sn="A1", channel=None, out_no=None, **fields):
    shop.place(sn, **fields)
    shop.set(sn, channel=channel, out_no=out_no)


def tried(shop, channel, no, expires=None):
    shop.run("INSERT INTO tries VALUES ('A1', ?, ?, ?)", channel, no, expires)


def pay_at(gateway, reference):
    gateway.pay(gateway.begin(reference))


def attempts_of(world):
    with world.store.read() as tx:
        return sorted(map(tuple, tx.conn.execute(select(attempts.c.account, attempts.c.reference))))


def checked(world):
    found = check_source(world.store.settings, ConfiguredSource(world.store.settings, "shop"), world.store.now())
    return [str(error) for _, error in found.errors], [str(warning) for _, warning in found.warnings]


def test_every_account_of_a_list_is_asked_before_a_close(start, shop, gateways, clock):
    world = start(account=["wechat", "alipay"])
    shop.place("lost")
    shop.place(gateways["alipay"].begin("unpaid"))
    pay_at(gateways["alipay"], "lost")
    clock.advance(minutes=30)
    world.sweep()
    assert (world.state("lost"), world.state("unpaid")) == ("paid", "closed")
    assert gateways["alipay"].trades["unpaid"].state == "shut"


@pytest.mark.parametrize("reference", [None, "T-77"])
def test_an_order_is_asked_for_at_the_account_that_its_row_names(start, shop, gateways, clock, reference):
    world = start(account="wechat", orders=WITH_COLUMNS)
    place(shop, channel="alipay", out_no=reference)
    pay_at(gateways["alipay"], reference or "A1")
    clock.advance(minutes=30)
    world.sweep()
    assert (world.state(), world.order().account) == ("paid", "alipay")
    assert attempts_of(world) == [("alipay", reference or "A1"), ("wechat", "A1")]


def test_a_reference_that_the_row_has_since_replaced_is_still_asked_for(start, shop, gateways, clock):
    world = start(orders=WITH_COLUMNS)
    place(shop, channel="alipay", out_no="T-1")
    world.read()
    shop.set(channel="wechat", out_no=gateways["wechat"].begin("T-2"))
    pay_at(gateways["alipay"], "T-1")
    clock.advance(minutes=30)
    world.sweep()
    world.sweep()
    assert (world.state(), gateways["wechat"].trades["T-2"].state) == ("paid", "shut")


def test_a_reference_with_no_account_is_asked_for_at_each_of_the_sources(start, shop):
    world = start(account=["wechat", "alipay"], orders=WITH_COLUMNS)
    place(shop, out_no="T-1")
    world.read()
    assert (attempts_of(world), world.order().account) == ([("alipay", "T-1"), ("wechat", "T-1")], None)


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def test_an_attempt_that_only_the_last_look_finds_saves_the_order(start, shop, gateways, clock):
    world = start(attempts=ATTEMPTS, recheck="1h")
    shop.place()
    tried(shop, "wechat", gateways["wechat"].begin("P1"))
    world.read()
    clock.advance(minutes=30)
    tried(shop, "alipay", "P2", shop.local(-10))
    pay_at(gateways["alipay"], "P2")
    world.close_without_a_poll()
    assert (world.state(), attempts_of(world)) == ("paid", [("alipay", "P2"), ("wechat", "P1")])
    with world.store.read() as tx:
        until = tx.conn.scalar(select(attempts.c.payable_until).where(attempts.c.reference == "P2"))
    assert until == clock() + timedelta(minutes=10)


def test_an_attempt_that_comes_after_the_close_is_shut(start, shop, gateways, clock):
    world = start(attempts=ATTEMPTS)
    shop.place()
    clock.advance(minutes=30)
    world.sweep()
    shop.set_status(CLOSED)
    tried(shop, "wechat", gateways["wechat"].begin("P1"))
    clock.advance(minutes=1)
    world.sweep()
    assert (world.state(), gateways["wechat"].trades["P1"].state) == ("closed", "shut")


def test_an_order_with_an_account_that_nobody_can_ask_is_not_closed(start, shop, clock):
    world = start(attempts=ATTEMPTS)
    shop.place()
    world.read()
    tried(shop, "unionpay", "P1")
    clock.advance(minutes=30)
    assert (world.sweep().failed, world.state()) == (1, "pending")
    (error,) = checked(world)[0]
    assert error.startswith("The column account holds 'unionpay', which is no account in closeout.toml.")
    shop.run("DELETE FROM tries")
    clock.advance(minutes=1)
    assert (world.sweep().closed, world.source_status().problems) == (1, [])


def test_the_backlog_is_asked_for_at_every_account_once_it_is_taken_over(start, shop, gateways):
    shop.place(minutes_ago=100)
    tried(shop, "wechat", gateways["wechat"].begin("P1"))
    pay_at(gateways["alipay"], "A1")
    world = start(account=["wechat", "alipay"], attempts=ATTEMPTS)
    world.sweep()
    assert (world.state(), gateways["wechat"].trades["P1"].state) == ("pending", "unpaid")
    take_over(world.store, ConfiguredSource(world.store.settings, "shop"), 1, Actor.person("anna"))
    world.sweep()
    assert (world.state(), attempts_of(world)) == ("paid", [("alipay", "A1"), ("wechat", "P1")])


@pytest.mark.parametrize("line_comes_first", [False, True])
def test_a_line_finds_a_watched_order_by_its_reference(start, shop, clock, line_comes_first):
    shop.place(status=PAID)
    shop.pay()
    world = start(mode="watch", attempts=ATTEMPTS)
    line = {"id": "4200001", "route": Route.STATEMENT, "account": "alipay", "at": clock()}
    if line_comes_first:
        world.pay("P1", **line)
        assert world.owed() == [("unknown_order", 1000)]
    tried(shop, "alipay", "P1")
    world.read(whole=True)
    if not line_comes_first:
        world.pay("P1", **line)
    assert (world.order().paid_minor, world.owed(), world.events()) == (1000, [], [])


def test_a_payment_at_another_account_than_the_settings_is_not_counted_twice(start, shop, clock):
    place(shop, channel="alipay", status=PAID)
    shop.pay()
    world = start(mode="watch", account="wechat", orders=WITH_COLUMNS)
    world.pay(id="2026001", route=Route.STATEMENT, account="alipay", at=clock())
    assert (world.order().paid_minor, world.owed()) == (1000, [])


def test_the_check_names_ignored_columns_and_accounts_that_would_not_be_asked(start, shop):
    shop.place()
    shop.pay()
    tried(shop, "wechat", "P1")
    misspelt = "SELECT sn AS order_no, channel AS acount, no AS reference FROM tries"
    errors, warnings = checked(start(mode="watch", account="wechat", orders=orders_with("phone"), attempts=misspelt))
    assert (errors, [warning.partition(". ")[0] for warning in warnings]) == (
        [],
        [
            "These columns of the orders query are ignored: phone",
            "These accounts are not asked before an order is closed: alipay",
            "These columns of the attempts query are ignored: acount",
        ],
    )
    assert checked(start(mode="watch", orders=ORDERS.format(table="orders"), attempts=ATTEMPTS)) == ([], [])

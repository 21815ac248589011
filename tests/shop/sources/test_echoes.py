"""The payment that a shop records after an event or a case has told it of the money."""

from datetime import timedelta

import pytest

from tests.support.books import paid
from tests.support.desk import Desk
from tests.support.shop_tables import CLOSED, PAID, PENDING, SHIPPED, orders_with


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def told(shop, connect, receiver, clock, tmp_path):
    """Gives a world whose order A1 is paid according to a statement's line from five days ago."""

    def start(mode, status=PENDING, on_delivery="0", **changes):
        shop.add_columns("pay_on_delivery")
        section = shop.section(mode=mode, orders=orders_with("pay_on_delivery"), **changes)
        world = connect(section, accounts={"other": {}}, **receiver.settings)
        world.read()
        shop.place()
        shop.set(pay_on_delivery=on_delivery)
        world.read()
        shop.set_status(status)
        world.read()
        desk = Desk(world, tmp_path)
        desk.read, desk.line = world.read, desk.reconcile(paid("A1", 1000, "T1", clock() - timedelta(days=5)))
        clock.advance(minutes=1)
        return desk

    return start


@pytest.mark.parametrize("mode", ["watch", "act"])
@pytest.mark.parametrize(("status", "on_delivery"), [(PENDING, "0"), (CLOSED, "0"), (SHIPPED, "1")])
def test_it_counts_once_however_long_ago_the_buyer_paid_and_the_next_one_counts(told, shop, mode, status, on_delivery):
    world = told(mode, status, on_delivery)
    shop.set_status(SHIPPED if status == SHIPPED else PAID)
    shop.pay(trade_no="by-hand")
    world.sweep()
    assert (world.order().paid_minor, world.owed()) == (1000, [])
    shop.pay(trade_no="again")
    world.read(whole=True)
    assert world.owed() == [("duplicate_payment", 1000)]


def test_a_payment_from_before_the_shop_was_told_is_real(told, shop):
    world = told("watch")
    shop.set_status(PAID)
    shop.pay(minutes_ago=2)
    world.read()
    assert world.owed() == [("duplicate_payment", 1000)]


def test_so_is_a_payment_at_another_account(told, shop):
    world = told("watch", account="other")
    shop.set_status(PAID)
    shop.pay()
    world.read()
    assert world.owed() == [("duplicate_payment", 1000)]


def test_a_payment_under_the_lines_own_id_outlives_the_statement(told, shop):
    world = told("watch")
    shop.set_status(PAID)
    shop.pay(trade_no="T1")
    world.read()
    world.withdraw(world.line)
    assert (world.order().paid_minor, world.owed()) == (1000, [])

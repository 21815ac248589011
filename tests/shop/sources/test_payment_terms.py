"""The columns `deposit`, `balance_deadline` and `pay_on_delivery`."""

from datetime import timedelta

import pytest
from sqlalchemy import select

from closeout.store.tables.sources import source_problems
from tests.support.shop_tables import CLOSED, COMPLETED, PENDING, SHIPPED, orders_with

COLUMNS = ("deposit", "balance_deadline", "pay_on_delivery")
DAY = -24 * 60  # in minutes ago


@pytest.fixture
def section(shop):
    shop.add_columns(*COLUMNS)
    return shop.section(orders=orders_with(", ".join(COLUMNS)), mode="act")


@pytest.fixture
def world(connect, section):
    (world := connect(section)).read()
    return world


def test_a_rows_deposit_moves_the_deadline_to_that_of_its_balance_which_follows_the_row(world, shop, clock):
    start = clock.now
    shop.place()
    shop.set(deposit="3.00", balance_deadline=shop.local(DAY))
    world.read()
    assert world.order().deadline == start + timedelta(minutes=30)
    shop.pay(amount="3.00")
    clock.advance(minutes=30)
    world.sweep()
    assert (world.order().deadline, world.events()) == (start + timedelta(days=1), ["order.instalment_paid"])
    shop.set(balance_deadline=shop.local(2 * DAY))
    shop.set_status(PENDING)
    world.read()
    assert world.order().deadline == clock.now + timedelta(days=2)
    clock.advance(days=2)
    world.sweep()
    assert (world.state(), world.owed()) == ("closed", [("refund_due", 300)])


@pytest.mark.parametrize(
    ("values", "column"),
    [
        ({"deposit": "3.00"}, "balance_deadline"),
        ({"deposit": "3.00", "balance_deadline": "2026-01-01 00:00:00"}, "balance_deadline"),
        ({"deposit": "11.00", "balance_deadline": "2027-01-01 00:00:00"}, "deposit"),
        ({"pay_on_delivery": "perhaps"}, "pay_on_delivery"),
    ],
)
def test_a_row_with_wrong_terms_is_left_out_and_its_column_named(world, shop, values, column):
    shop.place()
    shop.set(**values)
    world.read()
    assert problems(world) == [("source_unreadable" if column == "pay_on_delivery" else "source_deposit_wrong", column)]


def test_a_deposit_is_refused_where_no_query_would_show_it_paid(connect, section, shop):
    shop.place()
    shop.set(deposit="3.00", balance_deadline=shop.local(DAY))
    (world := connect(section | {"payments": None})).read()
    assert problems(world) == [("source_deposit_unseen", "deposit")]


@pytest.mark.parametrize("is_new", [False, True])
def test_a_row_that_ships_to_be_paid_on_delivery_awaits_its_money(world, shop, clock, is_new):
    shop.place(status=SHIPPED if is_new else PENDING)
    shop.set(pay_on_delivery="1")
    for status in (None, SHIPPED, COMPLETED):
        if status:
            shop.set_status(status)
        world.read()
    clock.advance(days=14)
    world.sweep()
    assert (world.state(), world.order().paid_at, world.owed()) == ("completed", None, [("uncollected", 1000)])
    shop.pay()
    world.read()
    assert (world.order().paid_at, world.owed()) == (clock.now, [])


@pytest.mark.parametrize(("hours", "kept_minor", "owed"), [(23, 0, [("refund_due", 300)]), (25, 300, [])])
@pytest.mark.parametrize("read_after_hours", [0, 2])
def test_a_row_that_the_shop_closes_loses_its_deposit_only_if_the_balance_was_due(
    connect, section, shop, clock, hours, kept_minor, owed, read_after_hours
):
    (world := connect(section, policies={"default": {"deposit": "keep"}})).read()
    shop.place()
    shop.set(deposit="3.00", balance_deadline=shop.local(DAY))
    shop.pay(amount="3.00")
    world.read()
    clock.advance(hours=hours)
    shop.set_status(CLOSED)
    clock.advance(hours=read_after_hours)
    world.read()
    assert (world.state(), world.order().kept_minor, world.owed()) == ("closed", kept_minor, owed)
    assert any(row.action == "order.deposit_kept" for row in world.audit("A1")) or not kept_minor


def test_a_row_that_is_no_longer_paid_on_delivery_is_reminded(connect, section, shop, clock):
    (world := connect(section, policies={"default": {"remind_before": ["10m"]}})).read()
    shop.place()
    for flag in ("1", "0"):
        shop.set(pay_on_delivery=flag)
        world.read()
    clock.advance(minutes=20)
    world.sweep()
    assert world.events() == ["order.reminder"]


def problems(world):
    with world.store.read() as tx:
        return [(row.cause, row.field) for row in tx.conn.execute(select(source_problems))]

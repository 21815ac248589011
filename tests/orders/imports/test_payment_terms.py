"""The columns `deposit`, `balance_deadline` and `pay_on_delivery`."""

from datetime import UTC, datetime

import pytest

from closeout.errors import Refusal
from closeout.orders import actions
from closeout.orders.events import order_document
from closeout.orders.imports import import_orders
from tests.support.world import SHOP

HEADER = "order_no,amount,currency,deadline,state,deposit,balance_deadline,pay_on_delivery\n"
PAST, SOON, LATER = (f"2026-03-{day:02}T00:00:00Z" for day in (1, 5, 20))


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def load(world, tmp_path):
    def load(row):
        (path := tmp_path / "orders.csv").write_text(f"{HEADER}A1,10.00,CNY,{row}\n")
        return import_orders(world.store, SHOP, path)

    return load


def test_a_presale_whose_deposit_was_due_is_imported_only_once_that_payment_is_known(world, load):
    with pytest.raises(Refusal, match="Line 2: the deposit of order A1"):
        load(f"{PAST},pending,3.00,{LATER},")
    world.pay(amount_minor=300)
    assert load(f"{PAST},pending,3.00,{LATER},").due_at_once == 0
    assert (world.order().deadline, world.sweep().closed) == (datetime(2026, 3, 20, tzinfo=UTC), 0)


@pytest.mark.parametrize(("cell", "owed"), [("yes", [("uncollected", 1000)]), ("", [])])
def test_a_shipped_order_awaits_its_money_only_if_its_row_says_so(world, load, clock, cell, owed):
    load(f"{PAST},shipped,,,{cell}")
    clock.advance(days=14)
    world.sweep()
    assert world.owed() == owed


@pytest.mark.parametrize(
    ("terms", "column"),
    [
        ("3.00,,", "deposit"),
        (f"11.00,{LATER},", "deposit"),
        (f"3.00,{PAST},", "deposit"),
        (",,perhaps", "pay_on_delivery"),
    ],
)
def test_wrong_terms_are_refused_with_their_column(load, terms, column):
    with pytest.raises(Refusal, match=column):
        load(f"{SOON},pending,{terms}")


def test_the_instalments_of_an_order_that_is_imported_as_paid_are_paid(world, load, clock):
    load(f"{PAST},paid,3.00,{LATER},")
    assert [one["paid"] for one in order_document(world.order(), clock.now)["instalments"]] == [True, True]


def test_no_money_is_due_from_a_shipped_order_that_is_cancelled(world, load, clock):
    load(f"{PAST},shipped,,,yes")
    world.do(actions.cancel, "A1")
    assert order_document(world.order(), clock.now)["collect_by"] is None


def test_a_row_may_have_no_more_timers_than_its_policy_leaves_room_for(make_world, tmp_path):
    world = make_world(policies={"default": {"timers": {"review": {"on": "completed", "after": "7d"}}}})
    headers = ",".join(f"timer_t{n}" for n in range(20))
    (path := tmp_path / "orders.csv").write_text(
        f"order_no,amount,currency,deadline,{headers}\nA1,1,CNY{f',{SOON}' * 21}\n"
    )
    with pytest.raises(Refusal, match=r"Line 2.*at most 20 timers"):
        import_orders(world.store, SHOP, path)

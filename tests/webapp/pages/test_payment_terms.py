from datetime import timedelta

from closeout.orders import actions
from closeout.orders.instalments import NewInstalment
from tests.support.console import sign_in


def test_an_orders_page_lists_its_instalments_and_tells_of_a_kept_deposit(make_world, clock):
    world = make_world(policies={"default": {"deposit": "keep"}})
    world.place(
        instalments=[NewInstalment(minor, clock.now + timedelta(minutes=n)) for n, minor in ((1, 300), (2, 700))]
    )
    world.pay(amount_minor=300)
    admin = sign_in(world, "admin")
    assert "unless its next instalment is paid" in admin.get("/orders/A1").words
    clock.advance(minutes=2)
    world.sweep()
    text = admin.get("/orders/A1").words
    assert "An instalment of 3.00" in text
    assert "The shop keeps the deposit of 3.00" in text


def test_the_case_of_uncollected_money_says_what_is_missing_and_what_to_do(world, clock):
    world.place(pay_on_delivery=True)
    world.do(actions.ship)
    clock.advance(days=14)
    world.sweep()
    admin = sign_in(world, "admin")
    assert "The time for the money ran out" in admin.get("/orders/A1").words
    assert "Ask the carrier for the money" in admin.get("/cases/1").words

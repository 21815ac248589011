"""Instalments and unpaid shipping, for orders whose gateways are asked."""

from datetime import timedelta

import pytest

from closeout.clock import rfc3339
from closeout.movements import Route
from tests.support.till import only

NOT_EARLY = {"ask_early": "off"}


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def early_queries():
    return {}


def place_presale(till, *references, **fields):
    """An order for 19.99, with 5.00 due in an hour and the rest in a day."""
    due = [(500, timedelta(hours=1)), (1499, timedelta(days=1))]
    instalments = [{"amount_minor": minor, "deadline": rfc3339(till.clock.now + span)} for minor, span in due]
    attempts = [{"account": "main", "reference": reference} for reference in references]
    till.place("A1", *attempts, timeout_seconds=None, instalments=instalments, **fields)


def test_a_deposit_that_the_gateway_shows_at_the_deadline_moves_it_and_a_missed_balance_is_shut(open_till, remote):
    till = open_till({"main": remote}, NOT_EARLY)
    place_presale(till, deposit := remote.begin("A1", 500))
    remote.pay(deposit)
    till.sweep_after(hours=1)
    assert (till.state(), till.order()["waiting"], till.events()) == ("pending", None, ["order.instalment_paid"])
    till.world.post("A1", "attempts", account="main", reference=(balance := remote.begin("A1-2", 1499)))
    till.sweep_after(days=1)
    assert (till.state(), remote.trades[balance].state, till.cases()) == ("closed", "shut", [("refund_due", 500)])


@only("stripe")
def test_a_search_finds_an_intent_for_the_deposit(open_till, remote):
    till = open_till({"main": remote}, NOT_EARLY)
    place_presale(till, account="main")
    remote.pay(remote.begin("A1", 500, created=till.clock.now))
    till.sweep_after(hours=1)
    assert till.events() == ["order.instalment_paid"]


@only("checkout")
@pytest.mark.parametrize(("particulars", "deposit_minor"), [({"coupon_minor": 100}, 400), ({"tax_minor": 40}, 540)])
def test_a_discount_or_tax_at_checkout_changes_that_instalment_alone(till, remote, particulars, deposit_minor):
    place_presale(till, deposit := remote.begin("A1", 500, **particulars))
    remote.pay(deposit, coupon_minor=particulars.get("coupon_minor", 0))
    for _ in range(2):
        assert till.notify(remote.notification(deposit)) == 200
    listed = [(one["amount_minor"], one["paid"]) for one in till.order()["instalments"]]
    assert listed == [(deposit_minor, True), (1499, False)]


@only("checkout")
def test_a_discount_on_a_payment_of_everything_comes_off_the_balance(till, remote):
    place_presale(till, whole := remote.begin("A1"))
    remote.pay(whole, coupon_minor=600)
    till.notify(remote.notification(whole))
    assert (till.state(), [one["amount_minor"] for one in till.order()["instalments"]]) == ("paid", [500, 899])


@only("shop")
def test_the_attempt_of_an_order_that_shipped_unpaid_stays_payable(till, remote):
    reference = till.checkout(pay_on_delivery=True)
    till.world.post("A1", "ship")
    till.sweep_after(hours=2)
    assert (till.state(), remote.trades[reference].state) == ("shipped", "unpaid")
    remote.pay(reference)
    till.sweep_after(hours=2)
    assert (till.state(), till.events(), till.order()["collect_by"]) == ("shipped", ["order.paid"], None)


@only("stripe", "checkout")
def test_an_authorised_payment_ships_and_its_capture_is_found_without_a_notification(till, remote):
    reference = till.checkout()
    assert till.world.post("A1", "ship").status_code == 409
    remote.authorise(reference)
    till.time_out()
    assert till.order()["waiting"] == "gateway"
    shipped = till.world.post("A1", "ship").json
    assert (shipped["state"], shipped["paid_minor"], shipped["waiting"]) == ("shipped", 0, None)
    remote.capture(reference, 1999, old_version=False)
    till.sweep_after(minutes=1)
    assert (till.state(), till.events(), till.cases()) == ("shipped", ["order.paid"], [])


@only("stripe")
def test_an_authorisation_that_lapses_after_shipping_is_a_case_and_no_close(till, remote):
    remote.authorise(reference := till.checkout())
    till.world.post("A1", "ship")
    remote.capture(reference, 0, old_version=False)
    till.sweep_after(minutes=1)
    till.sweep_after(seconds=1)
    assert (till.state(), till.cases()) == ("shipped", [("uncollected", 1999)])


@only("stripe")
def test_the_notice_of_an_authorisation_that_expires_after_the_early_queries_opens_the_case(till, remote):
    remote.authorise(reference := till.checkout())
    till.world.post("A1", "ship")
    till.sweep_after(days=7)
    assert till.cases() == []
    remote.capture(reference, 0, old_version=False)
    till.notify(remote.notification(reference))
    for _ in range(2):
        till.sweep_after(seconds=1)
    assert till.cases() == [("uncollected", 1999)]


@only("stripe")
@pytest.mark.parametrize(("amount_minor", "events"), [(1999, []), (1000, ["order.reminder"])])
def test_a_buyer_whose_payment_is_authorised_in_full_is_not_reminded(open_till, remote, amount_minor, events):
    till = open_till({"main": remote}, policies={"default": {"remind_before": ["10m"]}})
    remote.authorise(reference := remote.begin("A1", amount_minor))
    till.place("A1", {"account": "main", "reference": reference}, timeout_seconds=1800)
    till.sweep_after(minutes=1)
    till.sweep_after(minutes=19)
    assert till.events() == events


def place_cart(till, reference, **amounts):
    """Orders that share an attempt, each with these instalments, which fall due a day apart."""
    for order_no, listed in amounts.items():
        due = [
            {"amount_minor": minor, "deadline": rfc3339(till.clock.now + timedelta(days=n))}
            for n, minor in enumerate(listed, start=1)
        ]
        attempt = {"account": "main", "reference": reference}
        till.place(order_no, attempt, timeout_seconds=None, amount_minor=sum(listed), instalments=due)


@only("wechat", "stripe")
def test_a_carts_deposits_and_then_its_balances_are_shared_out(till, remote):
    place_cart(till, deposits := remote.begin("CART", 500), A1=[200, 800], A2=[300, 1700])
    remote.pay(deposits)
    till.notify(remote.notification(deposits))
    till.sweep_after(days=1)
    assert ([till.order(no)["paid_minor"] for no in ("A1", "A2")], till.cases()) == ([200, 300], [])
    remote.pay(balances := remote.begin("CART-2", 2500))
    for order_no in ("A1", "A2"):
        till.world.post(order_no, "attempts", account="main", reference=balances)
    till.sweep_after(minutes=1)
    assert [till.order(no)["paid_minor"] for no in ("A1", "A2")] == [1000, 2000]
    assert (till.events("A2"), till.cases()) == (["order.instalment_paid", "order.paid"], [])


@only("shop")
def test_a_statements_line_for_a_carts_deposits_is_shared_out_and_so_is_their_refund(till):
    place_cart(till, "CART", A1=[200, 800], A2=[300, 1700])
    till.world.pay("CART", 500, "P1", route=Route.STATEMENT, account="main")
    till.world.refund("CART", 500, "R1", route=Route.STATEMENT, account="main", related_ids=("P1",))
    sums = [(order["paid_minor"], order["refunded_minor"]) for order in map(till.order, ("A1", "A2"))]
    assert (sums, till.cases()) == ([(200, 200), (300, 300)], [])


@only("wechat")
def test_a_payment_that_fits_both_the_deposits_and_the_balances_is_not_shared_out(till, remote):
    place_cart(till, deposits := remote.begin("CART", 500), A1=[200, 300], A2=[300, 200])
    remote.pay(deposits)
    till.sweep_after(minutes=1)
    assert (till.order()["paid_minor"], till.cases()) == (0, [("unknown_order", 500)])


@only("stripe")
@pytest.mark.parametrize("terms", [(1998, "CNY"), (1999, "USD")])
def test_an_authorisation_for_less_or_in_another_currency_does_not_ship(till, remote, terms):
    remote.authorise(reference := remote.begin("A1", *terms))
    till.place("A1", {"account": "main", "reference": reference})
    assert till.world.post("A1", "ship").status_code == 409


@only("stripe")
def test_shipping_waits_for_a_gateway_that_is_down_and_takes_a_payment_that_it_finds(till, remote):
    remote.pay(till.checkout())
    remote.fails_with = 503
    assert (till.world.post("A1", "ship").status_code, till.state()) == (503, "pending")
    remote.fails_with = None
    shipped = till.world.post("A1", "ship", version=1).json
    assert (shipped["state"], shipped["paid_minor"], shipped["collect_by"]) == ("shipped", 1999, None)

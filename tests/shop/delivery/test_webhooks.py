import threading

import pytest

from closeout.orders import actions
from closeout.orders.events import publish_shop_setting
from closeout.shop.delivery.answers import mark_handled_by_hand
from closeout.shop.delivery.webhooks import send_test_event
from closeout.shop.delivery.worker import DeliveryWorker
from closeout.timeouts.failures import count_failed, failures_by_cause
from tests.support.console import sign_in
from tests.support.receiver import SECRET
from tests.support.servers import free_port, wait_for


@pytest.fixture
def world(make_world, receiver):
    return make_world(**receiver.settings)


def close_one(world, clock, paid_minor=0):
    world.place()
    if paid_minor:
        world.pay("A1", paid_minor)
    clock.advance(hours=1)
    return world.sweep()


def failed(world):
    with world.store.read() as tx:
        return count_failed(tx)


def test_a_webhook_is_signed_and_is_the_feeds_event(world, receiver, clock):
    close_one(world, clock)
    world.sweep()
    assert receiver.received == world.api.get("/api/v1/events").json["events"]
    assert receiver.types() == ["order.closed"]


def test_a_failed_delivery_backs_off_keeps_its_id_and_holds_back_later_events(world, receiver, clock):
    receiver.answer = lambda event: 500
    assert (close_one(world, clock, 400).failed, failed(world)) == (1, 1)
    world.sweep()
    assert len(receiver.received) == 1
    clock.advance(seconds=5)
    world.sweep()
    receiver.answer = lambda event: 204
    assert world.post("A1", "retry").status_code == 200
    assert receiver.types() == ["order.closed"] * 3 + ["order.refund_due"]
    assert (len({event["id"] for event in receiver.received}), failed(world)) == (2, 0)


def test_a_shop_that_cannot_be_reached_is_a_failed_close_with_that_cause(make_world, clock):
    world = make_world(shop_url=f"http://127.0.0.1:{free_port()}/", shop_secret=SECRET)
    close_one(world, clock)
    with world.store.read() as tx:
        assert [(group.step, group.cause, group.orders) for group in failures_by_cause(tx)] == [
            ("deliver", "shop_unreachable", 1)
        ]


def test_a_delivery_handled_by_hand_lets_later_events_go(world, receiver, clock):
    receiver.answer = lambda event: 500 if event["type"] == "order.closed" else 200
    close_one(world, clock, 400)
    world.do(mark_handled_by_hand, "A1", "released the stock myself")
    world.sweep()
    assert (receiver.types(), failed(world)) == (["order.closed", "order.refund_due"], 0)


def test_a_delivery_that_hangs_holds_up_no_other_order(world, receiver):
    let_go = threading.Event()
    receiver.answer = lambda event: 200 if event["data"]["order_no"] != "slow" or let_go.wait(60) else 500
    world.pay(world.place("slow"))
    with DeliveryWorker(world.store) as courier:
        courier.step()
        world.pay(world.place("quick"))
        world.do(actions.cancel, "quick")
        wait_for(lambda: courier.step() and len(receiver.types("quick")) == 3)
        let_go.set()
    assert receiver.types("quick") == ["order.paid", "order.closed", "order.refund_due"]


def test_a_refused_close_is_undone_with_its_cases_and_queued_events(world, receiver, clock):
    receiver.refuse("order.closed")
    close_one(world, clock, 400)
    world.sweep()
    assert (world.state(), world.order().wait, world.owed()) == ("pending", "held", [("shop_refused", 1000)])
    assert receiver.types() == ["order.closed"]


def test_money_that_came_while_a_refused_close_was_on_its_way_is_applied(world, receiver, clock):
    receiver.answer = lambda event: 503
    close_one(world, clock)
    world.pay()
    receiver.refuse("order.closed")
    world.post("A1", "retry")
    assert (world.state(), receiver.types()) == ("paid", ["order.closed", "order.closed", "order.paid"])


def test_a_refusal_of_another_event_is_a_case_and_a_hold(world, receiver):
    receiver.refuse("order.paid")
    world.pay(world.place(policy="goods"))
    world.sweep()
    assert (world.state(), world.order().wait, world.owed()) == ("paid", "held", [("shop_refused", 1000)])


def test_the_shop_is_asked_before_a_late_payment_reopens_an_order(world, receiver, clock):
    close_one(world, clock)
    world.pay()
    assert (world.state(), world.owed()) == ("closed", [("paid_but_closed", 1000)])
    world.sweep()
    assert (world.state(), world.owed()) == ("paid", [])
    assert receiver.types() == ["order.closed", "order.reopen_requested", "order.reopened"]


def test_a_refused_reopen_leaves_only_the_money_owed(world, receiver, clock):
    receiver.refuse("order.reopen_requested")
    close_one(world, clock)
    world.pay()
    world.sweep()
    world.refund("A1", 1)
    assert (world.state(), world.owed()) == ("closed", [("refund_due", 999)])
    assert receiver.received[-1]["data"]["refund_due_minor"] == 1000


def test_the_console_does_not_call_a_refused_reopen_settled(world, receiver, clock):
    receiver.refuse("order.reopen_requested")
    close_one(world, clock)
    world.pay()
    world.sweep()
    viewer = sign_in(world, "viewer")
    assert "The case ended as another was opened: Refund due #2" in viewer.get("/cases/1").words
    words = viewer.get("/orders/A1").words
    assert "by the timer backend scan" in words and "The payment came to light after the close" in words
    assert "A case ended (Paid but closed): No longer applies." in words


def test_the_overview_says_why_more_events_wait_than_have_failed(world, receiver, clock):
    receiver.answer = lambda event: 500
    close_one(world, clock, 400)
    clock.advance(minutes=2)
    words = sign_in(world, "viewer").get("/").words
    assert "2 events have not reached the shop" in words and "any others are waiting their turn" in words


@pytest.mark.parametrize("meanwhile", [lambda world: world.refund(), lambda world: world.do(actions.cancel)])
def test_agreeing_to_a_reopen_that_no_longer_holds_closes_the_order_again(world, receiver, clock, meanwhile):
    close_one(world, clock)
    world.pay()
    meanwhile(world)
    world.sweep()
    told = [kind for kind in receiver.types() if kind != "order.refund_due"]
    assert (world.state(), told) == ("closed", ["order.closed", "order.reopen_requested", "order.closed"])


def test_a_command_run_without_the_shop_setting_still_queues_its_events(world, make_world, receiver, clock):
    publish_shop_setting(world.store)
    close_one(make_world(), clock)
    world.sweep()
    assert receiver.types() == ["order.closed"]


def test_while_a_secret_rotates_the_shop_can_verify_with_either(make_world, receiver):
    new = "whsec_" + "bmV3" * 8
    assert send_test_event(make_world(shop_url=receiver.url, shop_secret=f"{new} {SECRET}").store).status == 200
    assert send_test_event(make_world(shop_url=receiver.url, shop_secret=new).store).status == 401

"""An action says what it did, and no more."""

from datetime import timedelta

import pytest

from closeout.orders import actions
from closeout.orders.pauses import EVERYTHING, pause, resume
from closeout.services.audit.log import AuditEntry
from closeout.store import Actor
from closeout.timeouts.backlog import brake, drain, lift_brake
from closeout.timeouts.closing import time_out
from tests.support.console import on_both_databases, sign_in

OPS = Actor.person("ops")


def test_a_pasted_list_counts_only_the_orders_that_changed(world, operator):
    for order_no in ("A1", "A2", "A3", "A4"):
        world.place(order_no)
    world.do(actions.hold, "A2")
    pasted = {"orders": "A1 A2 A3 A4 TYPO", "note": "checked"}
    page = operator.post("/more-time", do="release", **pasted)
    assert "Done for 1 of 5 orders." in page.words
    assert {"A1 Left as it was Order A1 is not on hold.", "A2 Hold released"} <= set(page.rows)
    world.do(actions.hold, "A2")
    page = operator.post("/more-time", do="hold", **pasted)
    assert "Done for 3 of 5 orders." in page.words and "Order A2 is on hold already." in page.words


def test_reloading_the_result_of_a_list_extends_nothing_again(world, operator, clock):
    world.place()
    page = operator.post("/more-time", orders="A1 TYPO", do="extend", minutes="60", note="bank holiday")
    deadline = world.order().deadline
    clock.advance(minutes=10)
    assert page.response.request.method == "GET"
    assert (
        operator.get(page.path).rows
        == page.rows
        == ["TYPO Left as it was There is no order 'TYPO'.", "A1 Deadline moved"]
    )
    assert world.order().deadline == deadline
    assert "There is no order" not in sign_in(world, "operator", language="zh_CN").get(page.path).words


def test_extending_to_the_deadline_that_an_order_has_is_not_called_done(world, operator):
    world.place(seconds=3600)
    assert "Done for 0 of 1 orders." in operator.post("/more-time", orders="A1", minutes="60", note="again").words


@pytest.mark.parametrize(("minutes", "said"), [(1, "back on its timer"), (16, "so the order is due to time out")])
def test_a_release_says_whether_the_order_has_time_left(world, operator, clock, minutes, said):
    world.place()
    world.do(actions.hold)
    clock.advance(minutes=minutes)
    assert said in operator.post("/order/release", order_no="A1", note="checked").words


def test_a_hold_is_refused_a_review_date_in_the_past(world, operator):
    world.place()
    page = operator.post("/order/hold", order_no="A1", note="fraud check", review_at="2026-03-01T09:00")
    assert (page.status, world.order().wait) == (422, None)
    assert "The date of the review must be in the future." in page.words


def test_cases_that_had_the_owner_already_are_not_counted_as_assigned(desk, operator):
    desk.pay("X1"), desk.pay("X2")
    first, second = (f"{case.id}.{case.version}" for case in desk.open_cases())
    operator.post("/cases/selected", case=first, do="assign", new_owner="otto")
    page = operator.post("/cases/selected", case=[first, second], do="assign", new_owner="otto")
    assert "Done for 1 of 2 cases. Left as they were: 1. They were like that already." in page.words


@pytest.mark.parametrize("path", ["/alerts/1/retry", "/reports/1/retry"])
def test_a_retry_with_no_failed_message_promises_nothing(operator, path):
    assert "No failed message was left to send again." in operator.post(path).words


@pytest.fixture
def paused_twice(make_world, clock):
    """All orders are paused, and so is the account of two of the three that are due."""
    world = make_world(accounts={"bank": {}})
    world.place("B1", account="bank"), world.place("B2", account="bank"), world.place("FREE", 700)
    with world.store.write(OPS) as tx:
        pause(tx, EVERYTHING, "person"), pause(tx, "account:bank", "person")
    clock.advance(hours=1)
    world.sweep()
    return world


def closed_after_catching_up(world, clock):
    clock.advance(seconds=1)
    drain(world.store)
    return world.sweep().closed


@on_both_databases
def test_resuming_everything_lets_go_what_its_preview_counted(paused_twice, clock):
    operator = sign_in(paused_twice, "operator")
    preview = operator.get("/pauses").words
    assert "Orders that go on waiting for that: 2." in preview
    assert "Orders to let go 1 Their value 7.00 CNY" in preview
    page = operator.post("/pauses/resume", scope="all")
    assert "Closing stays paused for account bank. Orders let go: 1. Still waiting: 2." in page.words
    assert closed_after_catching_up(paused_twice, clock) == 1
    assert operator.get("/pauses").rows[0].startswith("All orders Partly paused")


def test_resuming_an_account_while_everything_is_paused_does_not_claim_to_close(paused_twice, clock):
    operator = sign_in(paused_twice, "operator")
    assert "Orders to let go 0" in operator.get("/pauses").words
    page = operator.post("/pauses/resume", scope="account:bank")
    assert "Nothing closes yet, since closing is paused for all orders." in page.words
    assert "Resumed" not in page.words and "has resumed" not in page.words
    assert closed_after_catching_up(paused_twice, clock) == 0


def test_the_estimate_follows_the_typed_rate(operator):
    assert operator.get("/pauses/estimate?orders=3000&rate=5").words == "At 5 a second, catching up takes about 10 min."
    assert operator.get("/pauses/estimate?orders=3000&rate=").words == "The rate must be 1 to 100000 orders a second."


def fire(world):
    time_out(world.store, [world.order().id], Actor.system("scan"))


def in_a_pause(world, clock):
    with world.store.write(OPS) as tx:
        pause(tx, EVERYTHING, "person")
    yield "closing was paused, so it waited."
    with world.store.write(OPS) as tx:
        resume(tx, EVERYTHING)
    clock.advance(seconds=1)
    drain(world.store)


def behind_a_held_run(world, clock):
    with world.store.write(OPS) as tx:
        brake(tx, [world.order().id], 7)
    yield "a held run would change it, so it waited."
    with world.store.write(OPS) as tx:
        lift_brake(tx, 7)


def on_hold(world, clock):
    world.do(actions.hold)
    yield "Put on hold."
    world.do(actions.release)


@on_both_databases
@pytest.mark.parametrize("wait", [in_a_pause, behind_a_held_run, on_hold])
def test_a_timeline_blames_a_wait_and_not_the_backend(world, operator, clock, wait):
    world.place()
    for cause in wait(world, clock):
        clock.advance(minutes=16)
        fire(world), fire(world)
        assert operator.get("/orders/A1").words.count(cause) == 1
        clock.advance(hours=3)
    fire(world)
    words = operator.get("/orders/A1").words
    assert world.state() == "closed"
    assert "The wait was over, and the backend scan fired." in words and "scan fired," not in words


def test_a_backends_delay_is_counted_from_the_end_of_the_grace_period(make_world, clock):
    world = make_world(policies={"default": {"grace": "5m"}})
    world.place()
    clock.advance(minutes=20, seconds=2)
    fire(world)
    assert "scan fired, 2.0 s after the grace period ended." in sign_in(world).get("/orders/A1").words


@pytest.mark.parametrize(("answered_after", "left"), [(10, 50), (60, 60), (600, 60)])
def test_a_reopened_order_has_time_to_be_paid_however_late_the_shop_agrees(make_world, clock, answered_after, left):
    world = make_world(shop_url="http://127.0.0.1:9/events", shop_secret="whsec_" + "a" * 32)
    world.place()
    world.do(actions.cancel)
    world.do(actions.reopen, "A1", "the buyer called", clock.now + timedelta(hours=1), actor=OPS)
    clock.advance(minutes=answered_after)
    world.do(actions.shop_agreed_to_reopen, "A1", AuditEntry("order.reopened", reason="shop_agreed"))
    assert (world.sweep().closed, world.order().deadline) == (0, clock.now + timedelta(minutes=left))
    is_explained = "ran out while the shop was being asked" in sign_in(world).get("/orders/A1").words
    assert is_explained == (answered_after >= 60)


def test_the_result_of_a_list_names_its_action_though_nothing_changed(world, operator):
    assert "Release · otto" in operator.post("/more-time", do="release", orders=world.place(), note="checked").words


def test_money_that_came_before_its_order_is_not_said_to_have_left_it(world, operator):
    world.post("A1", "payments", payment_id="P1", amount_minor=1000, currency="CNY")
    world.place("A1")
    words = operator.get("/orders/A1").words
    assert "was found to belong to this order" in words and "no longer counts here" not in words

from datetime import timedelta

import pytest

from closeout.backoffice import failed_closes
from closeout.orders import actions
from closeout.services.tasks import run_task
from closeout.shop.delivery.queue import claim
from closeout.store import Actor
from closeout.timeouts import failures
from closeout.timeouts.failures import count_failed
from jobs.schedule import TASKS
from tests.support.commands import run
from tests.support.console import on_both_databases, sign_in
from tests.support.standins.shop import ShopStandIn
from webapp.pages.shell import inputs


@pytest.fixture
def gateway():
    with ShopStandIn() as stand_in:
        yield stand_in


@pytest.fixture
def world(make_world, receiver, gateway):
    return make_world(accounts={"pay": gateway.settings}, **receiver.settings)


@pytest.fixture
def outage(world, receiver, gateway, clock):
    """The shop has not been told of S0 to S2, and the gateway has not answered about G0 and G1."""
    receiver.answer, gateway.fails_with = lambda event: 503, 502
    for order_no in ("S0", "S1", "S2"):
        world.place(order_no, seconds=1)
    for order_no in ("G0", "G1"):
        world.place(gateway.begin(order_no, 1000), seconds=1, account="pay")
    clock.advance(seconds=2)
    world.sweep()


def failing(world):
    with world.store.read() as tx:
        return count_failed(tx)


def treat_matching(world, console, **fields):
    page = console.post("/failed/matching", **{"shown": "5", "note": "hopeless"} | fields)
    assert run_task(world.store, int(page.path.rpartition("/")[2]), TASKS)
    return console.get(page.path)


@on_both_databases
def test_failed_closes_are_grouped_by_cause_in_plain_words(outage, operator, monkeypatch):
    monkeypatch.setattr(inputs, "PAGE_SIZE", 2)
    shop, gateway, *_ = operator.get("/failed").rows
    assert shop.startswith("The shop answered with HTTP status 503. Telling the shop") and shop.endswith(" 3")
    assert "Asking the gateway pay" in gateway and gateway.endswith(" 2")
    first = operator.get("/failed?step=deliver")
    assert [row[:2] for row in first.rows[2:] + operator.get(first.link("next")).rows[2:]] == ["S0", "S1", "S2"]
    assert operator.get("/failed?account=pay&format=csv").html.count("\n") == 3


def test_retrying_the_selected_sends_the_same_events_again_and_leaves_the_others(world, outage, operator, receiver):
    receiver.answer = lambda event: 200
    page = operator.post("/failed/selected", remedy="retry", order=[world.order(no).id for no in ("S0", "G0")])
    assert "No longer failing: 1. Still failing: 1." in page.words
    assert len({event["id"] for event in receiver.received if event["data"]["order_no"] == "S0"}) == 1
    assert failing(world) == 4


@on_both_databases
def test_retrying_all_that_match_decides_afresh_and_shows_what_is_left(world, outage, operator, gateway, monkeypatch):
    monkeypatch.setattr(failed_closes, "_BATCH", 1)
    gateway.fails_with = None
    gateway.pay("G1")
    page = treat_matching(world, operator, remedy="retry", step="query")
    assert (world.state("G0"), world.state("G1")) == ("closed", "paid")
    assert "2 of 2" in page.words and "The shop answered with HTTP status 503." in page.words


def test_only_an_admin_may_force_a_close_past_a_silent_gateway(world, outage, operator, admin):
    assert "only an admin may skip" in treat_matching(world, operator, remedy="force", step="query").words
    assert operator.post("/failed/matching", remedy="force", note="x", shown="5", skip_gateway="1").status == 403
    assert "has not answered yet" in operator.post("/order/force-close", order_no="G0", note="x").words
    assert operator.post("/order/force-close", order_no="G0", note="x", skip_gateway="1").status == 403
    assert world.state("G0") == "pending"
    treat_matching(world, admin, remedy="force", skip_gateway="1")
    assert [world.order(no).close_reason for no in ("G0", "G1", "S0")] == ["forced", "forced", "unpaid"]
    assert [row.actor for row in world.audit("G0") if row.action == "gateway.skipped"] == ["ada"]


def test_an_order_that_was_paid_after_the_click_is_not_forced_closed(world, outage, admin):
    page = admin.post("/failed/matching", remedy="force", note="hopeless", shown="5", skip_gateway="1")
    world.pay("G0")
    world.sweep()
    run_task(world.store, int(page.path.rpartition("/")[2]), TASKS)
    assert (world.state("G0"), world.state("G1")) == ("paid", "closed")


def test_an_operators_force_close_asks_the_gateway_first(world, operator, gateway):
    world.place(gateway.begin("A1", 1000), account="pay")
    gateway.pay("A1")
    assert "had been paid already" in operator.post("/order/force-close", order_no="A1", note="no answer").words
    assert world.state() == "paid"
    world.place(gateway.begin("A2", 1000), account="pay")
    page = operator.post("/order/force-close", order_no="A2", note="fraud")
    assert "The order was force-closed. fraud by otto" in page.words


def test_no_more_deliveries_are_marked_handled_than_the_person_agreed_to(world, outage, operator):
    assert operator.post("/failed/matching", remedy="handled", shown="2").status == 422
    treat_matching(world, operator, remedy="handled", step="deliver", shown="2")
    assert failing(world) == 3
    assert "was marked as handled by hand. hopeless by otto" in operator.get("/orders/S0").words


@pytest.fixture
def unanswered_request(world, receiver, clock):
    """A1 was paid after its close, and the shop fails on the request to reopen it."""
    receiver.answer = lambda event: 500 if event["type"] == "order.reopen_requested" else 200
    world.place(seconds=1)
    clock.advance(seconds=2)
    world.sweep()
    world.pay()
    world.sweep()


@pytest.mark.parametrize(
    ("answer", "state", "owed", "told", "story"),
    [
        ("stock_taken", "paid", [], "order.reopened", "Reopened on a person's word"),
        ("stock_not_taken", "closed", [("refund_due", 1000)], "order.refund_due", "Kept closed on a person's word"),
    ],
)
def test_a_person_says_which_way_a_request_to_reopen_went(
    world, unanswered_request, operator, receiver, answer, state, owed, told, story
):
    assert f'name="reopening" value="{answer}"' in operator.get("/orders/A1").html
    assert operator.post("/order/handled", order_no="A1", note="rang them").status == 409
    assert (world.state(), failing(world)) == ("closed", 1)
    page = operator.post("/order/handled", order_no="A1", note="rang them", reopening=answer)
    world.sweep()
    assert (world.state(), world.owed(), receiver.types()[-1], failing(world)) == (state, owed, told, 0)
    assert story in page.words and "The shop agreed" not in page.words and "The shop refused" not in page.words
    assert [row.actor for row in world.audit("A1") if row.reason == answer] == ["otto", "otto"]


def test_marking_many_as_handled_leaves_requests_to_reopen_unless_it_answers_them(world, unanswered_request, operator):
    assert "Say whether it has reserved the stock again" in treat_matching(world, operator, remedy="handled").words
    assert (world.owed(), failing(world)) == ([("paid_but_closed", 1000)], 1)
    treat_matching(world, operator, remedy="handled", reopening="stock_not_taken")
    assert (world.owed(), failing(world)) == ([("refund_due", 1000)], 0)


def test_stock_taken_back_for_an_order_that_was_refunded_is_released(world, unanswered_request, operator, receiver):
    world.refund()
    operator.post("/order/handled", order_no="A1", note="rang them", reopening="stock_taken")
    world.sweep()
    assert (world.state(), receiver.types()[-1]) == ("closed", "order.closed")


def test_nobody_answers_for_the_shop_while_it_is_being_asked(world, unanswered_request, operator, clock):
    clock.advance(seconds=5)
    with world.store.write(Actor.system("shop")) as tx:
        assert claim(tx, 1, timedelta(seconds=15))
    page = operator.post("/order/handled", order_no="A1", note="rang them", reopening="stock_not_taken")
    assert (page.status, world.owed()) == (409, [("paid_but_closed", 1000)])


def test_the_timeline_folds_repeated_failures_into_one_line(world, outage, operator, clock):
    for _ in range(2):
        clock.advance(minutes=5)
        world.sweep()
    assert "notice of the close to the shop failed 3 times" in operator.get("/orders/S0").words


def test_a_pause_shows_on_every_page_and_resuming_shows_the_backlog_first(world, operator, clock):
    world.place(seconds=1)
    assert operator.post("/pauses/pause", scope="account:typo", note="x").status == 422
    operator.post("/pauses/pause", scope="all", note="checking the bank")
    clock.advance(seconds=5)
    world.sweep()
    assert "Closing is paused for all orders. Reason: checking the bank" in sign_in(world, "viewer").get("/audit").words
    assert "Orders waiting 1 Their value 10.00 CNY" in operator.get("/pauses").words
    operator.post("/pauses/resume", scope="all", rate="50")
    clock.advance(seconds=5)
    world.sweep()
    assert world.state() == "closed"


def test_the_commands_pause_preview_and_resume(world, home, operator):
    world.place(seconds=1)  # long overdue by the commands' own clock
    assert run(home, "pause", "--reason", "moving house").returncode == 0
    assert "Orders waiting: 1 (10.00 CNY" in run(home, "resume", "--dry-run").stdout
    assert "moving house" in operator.get("/").words
    assert "Resumed all" in run(home, "resume").stdout
    assert "Closing is paused" not in operator.get("/").words


@on_both_databases
def test_each_answer_of_the_shop_is_a_cause_of_its_own_unless_nearly_all_differ(
    world, operator, receiver, clock, monkeypatch
):
    receiver.answer = lambda event: int(event["data"]["order_no"][:3])
    for order_no in ("404", "500", "500b"):
        world.place(order_no, seconds=1)
    clock.advance(seconds=2)
    world.sweep()
    causes = operator.get("/failed").rows[:2]
    assert [(row.split(".")[0][-3:], row[-1]) for row in causes] == [("500", "2"), ("404", "1")]
    treat_matching(world, operator, remedy="handled", detail='{"status":404}')
    assert [row.split()[0] for row in operator.get("/failed").rows[1:]] == ["500", "500b"]
    world.do(actions.cancel, world.place("502"))
    world.sweep()
    monkeypatch.setattr(failures, "_MOST_DETAILS", 1)
    merged = operator.get("/failed").rows[0]
    assert merged.startswith("Differs from order to order. For example: The shop answered") and merged.endswith(" 3")

"""More orders fall due than an account's rate limit lets through at once."""

import pytest

from closeout.orders.pauses import account_scope, pause
from closeout.store import Actor
from closeout.timeouts.closing import time_out
from closeout.timeouts.inquiries.worker import InquiryWorker, inquire_now
from tests.support.console import sign_in
from tests.support.figures import linked_figures, worked_out
from tests.support.till import only

pytestmark = only("shop")

WAITING = "waiting for their turn at the gateway"


def fall_due(till, count):
    """Returns the ids of that many orders, whose timers have fired. Nothing has asked the gateway yet."""
    ids = [till.world.order(till.checkout(f"A{n}")).id for n in range(count)]
    till.clock.advance(seconds=900)
    time_out(till.world.store, ids, Actor.system("rq"))
    return ids


@pytest.fixture
def limited(open_till, remote):
    """The same installation as `till`, whose console believes in one call a second."""
    return open_till({"main": remote}, {"requests_per_second": 1})


def test_the_console_says_how_many_orders_wait_for_the_rate_limit_and_when_they_will_be_done(till, limited, remote):
    till.checkout("NOT_DUE", timeout_seconds=9000)
    ids = fall_due(till, 8)
    remote.trades["A0"].state = "processing"
    inquire_now(till.world.store, ids[:1], seconds=30)
    remote.fails_with = 502
    inquire_now(till.world.store, ids[1:2], seconds=30)
    console = sign_in(limited.world)
    for path in ("/", "/orders", "/orders?state=overdue", "/orders?state=queued"):
        page = console.get(path)
        assert "The queue for main should be done in about 12 s" in page.words
        (figure,) = (one for one in linked_figures(page) if WAITING in one.words)
        assert figure.count == worked_out(console, figure).count == 6
    assert "should be done in about 12 s" in console.get("/orders/A7").words
    assert all("its turn" not in console.get(f"/orders/{other}").words for other in ("A0", "A1", "NOT_DUE"))


def test_the_estimate_follows_the_pace_at_which_the_gateway_answers(till, limited):
    ids = fall_due(till, 8)
    console = sign_in(limited.world)
    till.clock.advance(seconds=20)
    assert "main has given no answer lately, so there is no estimate." in console.get("/").words
    inquire_now(till.world.store, ids[:2], seconds=30)
    assert "should be done in about 60 s" in console.get("/").words
    inquire_now(till.world.store, seconds=30)
    assert WAITING not in console.get("/").words


def test_no_estimate_is_shown_for_a_short_queue_or_a_paused_account(till, limited):
    fall_due(till, 3)
    assert WAITING not in sign_in(till.world, "viewer").get("/").words
    console = sign_in(limited.world)
    assert WAITING in console.get("/").words
    with till.world.store.write(Actor.person("ada")) as tx:
        pause(tx, account_scope("main"), "person", note="it is down")
    assert WAITING not in console.get("/").words


def test_of_many_orders_that_are_queried_at_once_only_those_held_meanwhile_stay_payable(open_till, remote):
    till = open_till({"main": remote}, {"pool_size": 12})
    fall_due(till, 12)
    remote.awake.clear()
    with InquiryWorker(till.world.store) as worker:
        worker.step()
        for n in range(0, 12, 3):
            till.world.post(f"A{n}", "hold")
        remote.awake.set()
        worker.run(30)
    found = [(till.state(f"A{n}"), remote.trades[f"A{n}"].state) for n in range(12)]
    assert found == [("closed", "shut") if n % 3 else ("pending", "unpaid") for n in range(12)]

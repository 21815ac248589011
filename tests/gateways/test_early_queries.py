"""Queries before the deadline, which find a payment whose notification was lost."""

import pytest

from closeout.store import Actor
from closeout.timeouts.closing import time_out
from closeout.timeouts.inquiries.worker import InquiryWorker
from tests.support.till import only

HOURS_2 = {"timeout_seconds": 7200}


@pytest.fixture
def early_queries():
    return {}


def test_a_payment_whose_notification_is_lost_is_found_long_before_the_deadline(till, remote):
    reference = till.checkout(**HOURS_2)
    till.sweep_after(minutes=1)
    assert (till.state(), remote.trades[reference].state) == ("pending", "unpaid")
    remote.pay(reference)
    till.sweep_after(minutes=2)
    assert (till.state(), till.events(), till.story()) == ("paid", ["order.paid"], ["unpaid", "paid"])


@only("shop")
def test_an_unpaid_attempt_is_queried_at_growing_intervals_and_shut_only_at_the_deadline(till, remote):
    till.checkout(timeout_seconds=720)
    asked_at = []
    for minute in range(1, 12):
        calls = len(remote.calls)
        till.sweep_after(minutes=1)
        asked_at += [minute] * (len(remote.calls) - calls)
    assert (asked_at, till.story()) == ([1, 3, 10], ["unpaid"])
    till.sweep_after(minutes=1)
    assert (till.state(), [action for action, _ in remote.calls[3:]]) == ("closed", ["query", "shut"])


@only("shop")
def test_queries_that_were_missed_are_made_once_and_none_after_the_order_has_ended(till, remote):
    till.checkout(**HOURS_2)
    till.sweep_after(minutes=20)
    assert len(remote.calls) == 1
    till.world.post("A1", "cancel")
    till.sweep_after(seconds=1)
    remote.calls.clear()
    till.sweep_after(hours=1)
    assert remote.calls == []


@only("shop")
def test_an_account_can_turn_them_off(open_till, remote):
    till = open_till({"main": remote}, {"ask_early": "off"})
    till.checkout(**HOURS_2)
    till.sweep_after(hours=1)
    assert remote.calls == []


@only("shop")
def test_closes_go_first(open_till, remote):
    till = open_till({"main": remote}, {"pool_size": 1})
    for n in range(3):
        till.checkout(f"LIVE{n}", **HOURS_2)
    for n in range(3):
        till.checkout(f"DUE{n}", timeout_seconds=100)
    till.clock.advance(seconds=100)
    time_out(till.world.store, [till.world.order(f"DUE{n}").id for n in range(3)], Actor.system("rq"))
    with InquiryWorker(till.world.store) as worker:
        worker.run(30)
    assert [reference[:3] for _, reference in remote.calls] == ["DUE"] * 6 + ["LIV"] * 3


@only("wechat")
def test_early_failures_and_unknown_trades_neither_pause_the_account_nor_fail_a_close(open_till, remote):
    till = open_till({"main": remote}, {"breaker_not_found": 3})
    for n in range(10):
        till.place(f"A{n}", account="main", **HOURS_2)
    till.sweep_after(minutes=1)
    remote.fails_with = 503
    till.sweep_after(minutes=2)
    assert (till.pauses(), till.failures(), till.story()) == ([], [], ["not_found", "gateway_down"])


@only("wechat")
def test_orders_that_share_a_trade_are_all_found_paid(till, remote):
    reference = remote.begin("CART", 2 * 1999)
    for order_no in ("A1", "A2"):
        till.place(order_no, {"account": "main", "reference": reference}, **HOURS_2)
    remote.pay(reference)
    till.sweep_after(minutes=1)
    assert (till.state("A1"), till.state("A2"), till.cases()) == ("paid", "paid", [])


@only("shop")
def test_how_late_they_began_is_in_the_metrics(till, remote):
    till.checkout(**HOURS_2)
    till.sweep_after(seconds=67)
    assert 'closeout_early_query_lag_seconds{account="main",quantile="1"} 7.0' in till.get("/metrics").text

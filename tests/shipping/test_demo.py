from collections import Counter

import pytest

from closeout.reconcile.runs import list_findings
from closeout.services.chores import chore_records
from closeout.settings import load_settings
from closeout.store import Store
from tests.support.commands import CLOSEOUT
from tests.support.demo import running_demo
from tests.support.remote_console import RemoteConsole
from tests.support.servers import program, wait_for
from tests.support.world import World

BACKENDS = ("rq", "zset", "stream", "keyspace", "heap", "wheel")


@pytest.mark.slow
def test_the_demo_shows_closes_a_retry_a_late_payment_a_scheduled_run_a_cart_and_a_held_file(tmp_path):
    program("redis-server", "valkey-server")
    with running_demo(CLOSEOUT, tmp_path) as demo:
        demo.wait_for_the_nightly_run()
        refunded = demo.api("/orders/REFUNDED-AT-BANK")
        assert (refunded["close_reason"], refunded["closed_by"]) == ("refunded", "reconcile")
        with Store.open(load_settings({"CLOSEOUT_HOME": str(demo.home)})) as store, store.read() as tx:
            actions = {row.id: row.action for row in World(store).audit()}
            linked = {found.order_no: actions.get(found.audit_id) for found in list_findings(tx, 1, limit=100)}
            assert linked["REFUNDED-AT-BANK"] == "order.force_closed"
            assert linked["ONLY-ON-STATEMENT"] == "order.reopen_requested"
            assert chore_records(tx)["reconcile"].run_by == "worker"

        cart = [demo.api(f"/orders/CART-1-{part}") for part in ("BOOKS", "GARDEN", "TOYS")]
        assert [(order["state"], order["paid_minor"]) for order in cart] == [("paid", 16_800)] * 3
        assert not [order_no for order_no in linked if order_no.startswith("CART")]
        wait_for(lambda: demo.api("/runs/2").get("status") == "held", 60, "the file in fen to be held")
        assert demo.api("/runs/2")["hold_cause"]["code"] == "amounts_too_large"

        wait_for(lambda: demo.api("/cases?kind=payout_missing")["cases"], 60, "the past weeks' statements")
        statuses = Counter(payout["status"] for payout in demo.api("/payouts")["payouts"])
        assert (statuses["differs"], statuses["missing"]) == (1, 1)
        assert statuses["arrived"] >= 10
        console = RemoteConsole(demo.url)
        console.log_in(demo.username, demo.password)
        assert any(row.startswith("Still held by the gateway") for row in console.get("/money").rows)

        demo.wait_until("PAID-LATE-1", "paid")
        demo.wait_until("LOST-NOTICE-1", "paid")
        demo.wait_until("PRESALE-1", "paid")
        wait_for(lambda: demo.api("/orders/BALANCE-MISSED-1")["kept_minor"] == 5000)
        wait_for(lambda: demo.api("/cases?kind=uncollected&status=all&order_no=CASH-ON-DELIVERY-1")["cases"])
        wait_for(lambda: demo.api("/orders/GROUP-BUY-1")["timers"][0]["status"] == "fired")
        wait_for(lambda: "order.reminder" in {event["type"] for event in demo.api("/events?limit=1000")["events"]})
        wait_for(lambda: demo.api("/cases?kind=refund_due&order_no=SOLD-OUT-1")["cases"])
        wait_for(lambda: all(demo.api("/stats")["backends"][name]["fired"] for name in BACKENDS), 60)
        demo.wait_for_the_failed_close()
        demo.request("POST", "/api/v1/orders/RETRY-ME-1/retry")
        wait_for(lambda: demo.api("/stats")["failed_closes"] == 0)
        assert b"simulated" in demo.get("/login").data
    assert not demo.home.exists()
    assert not (tmp_path / "own").exists()

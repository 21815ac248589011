"""The example shop against Closeout, each behind a real HTTP server. The shop or the Java receiver gets the events."""

import json
import os
import shlex
import subprocess
import threading
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from standardwebhooks import Webhook
from werkzeug import Request, Response
from werkzeug.serving import make_server
from werkzeug.test import Client

from examples.shop.app import create_app
from tests.support.manual import ROOT, blocks
from tests.support.maven import class_path
from tests.support.receiver import SECRET
from tests.support.servers import Server, free_port, program, request_once

STOCK = {"teapot": 3, "cup": 20}
POLICIES = {"default": {"remind_before": "30s"}}
JARS = ("com.fasterxml.jackson.core:jackson-databind:2.18.2", "org.xerial:sqlite-jdbc:3.47.1.0")


class JavaReceiver(Server):
    """Compiled for Java 8 and started by the lines of docs/connecting.md."""

    def __init__(self):
        program("javac")
        jars = Path(class_path(*JARS)).parent
        super().__init__()
        (self.folder / "lib").symlink_to(jars)
        (self.folder / "examples").symlink_to(ROOT / "examples")
        self.popen_arguments = {"env": os.environ | {"CLOSEOUT_SHOP_SECRET": SECRET}}
        build, self.line = blocks("sh", "connecting.md")[-1].lines
        subprocess.run([*shlex.split(build), "--release", "8"], cwd=self.folder, check=True)

    def command(self):
        return shlex.split(self.line.replace("5001", str(self.port)))

    @Request.application
    def forward(self, request):
        """A WSGI application that passes each request on."""
        url = f"http://127.0.0.1:{self.port}{request.path}"
        return Response(status=request_once("POST", url, body=request.data, headers=dict(request.headers)).status)


class Shop:
    def __init__(self, app, receiver):
        self.app, self.client, self.receiver = app, app.test_client(), receiver
        self.is_down = self.loses_answers = False
        self.told = []

    def serve(self, environ, start_response):
        if not self.is_down:
            response = self.app.response_class.from_app(self.receiver, environ, buffered=True)
            self.told.append(environ["HTTP_WEBHOOK_ID"])
            if not self.loses_answers:
                return response(environ, start_response)
        return self.app.response_class(status=502)(environ, start_response)

    def buy(self, sku="teapot", quantity=1, **more):
        return self.client.post("/orders", data={"sku": sku, "quantity": quantity, **more}).json.get("order_no")

    def pay(self, order_no, **part):
        assert self.client.post(f"/orders/{order_no}/pay", data=part).status_code == 200

    def tell(self, event, secrets=(SECRET,), seconds_ago=0):
        body, sent_at = json.dumps(event, ensure_ascii=False), datetime.now(UTC) - timedelta(seconds=seconds_ago)
        headers = {"webhook-id": event["id"], "webhook-timestamp": str(int(sent_at.timestamp()))}
        headers["webhook-signature"] = " ".join(Webhook(one).sign(event["id"], sent_at, body) for one in secrets)
        return Client(self.receiver).post("/closeout", data=body, headers=headers).status_code

    def state(self, order_no):
        return next(order["state"] for order in self.client.get("/").json["orders"] if order["order_no"] == order_no)

    def stock(self):
        """What is on the shelves, having checked that with what orders hold it makes up all there ever was."""
        shown = self.client.get("/").json
        for sku, total in STOCK.items():
            held = [o["quantity"] for o in shown["orders"] if o["sku"] == sku and o["state"] != "closed"]
            assert shown["stock"][sku] + sum(held) == total
        return shown["stock"]


@pytest.fixture
def serve():
    with ExitStack() as running:

        def serve(app, port=0):
            server = make_server("127.0.0.1", port, app, threaded=True)
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            running.callback(server.shutdown)
            return f"http://127.0.0.1:{server.port}"

        yield serve


@pytest.fixture
def shop_port():
    return free_port()


@pytest.fixture
def world(make_world, shop_port):
    return make_world(shop_url=f"http://127.0.0.1:{shop_port}/closeout", shop_secret=SECRET, policies=POLICIES)


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture(scope="module")
def java_receiver():
    with JavaReceiver() as server:
        yield server


@pytest.fixture(params=["python", pytest.param("java", marks=pytest.mark.slow)])
def shop(world, serve, shop_port, tmp_path, request):
    token = world.api.environ_base["HTTP_AUTHORIZATION"].removeprefix("Bearer ")
    connection = {"CLOSEOUT_URL": serve(world.app), "CLOSEOUT_TOKEN": token, "CLOSEOUT_SHOP_SECRET": SECRET}
    app = receiver = create_app(DATABASE=tmp_path / "shop.db", **connection)
    if request.param == "java":
        java = request.getfixturevalue("java_receiver")
        (java.folder / "shop.db").unlink(missing_ok=True)
        (java.folder / "shop.db").symlink_to(tmp_path / "shop.db")
        receiver = java.forward
    shop = Shop(app, receiver)
    serve(shop.serve, shop_port)
    return shop


def test_unpaid_orders_give_their_stock_back_and_paid_ones_keep_it(shop, world, clock):
    paid, unpaid = shop.buy(quantity=2), shop.buy()
    assert (shop.buy(), shop.stock()["teapot"]) == (None, 0)
    shop.pay(paid)
    clock.advance(seconds=60)
    world.sweep()
    assert (shop.state(paid), shop.state(unpaid), shop.stock()["teapot"]) == ("paid", "closed", 1)


def test_a_deposit_keeps_the_stock_until_the_balance_is_due_and_shipping_unpaid_for_good(shop, world, clock):
    clock.now = datetime.now(UTC)  # the shop sets an instalment's deadline by its own clock
    presale, cash = shop.buy(terms="deposit"), shop.buy(terms="on_delivery")
    shop.pay(presale, amount_minor=399)
    assert [shop.client.post(f"/orders/{one}/ship").status_code for one in (presale, cash)] == [409, 200]
    clock.advance(seconds=200)
    world.sweep()
    ((order_no, words),) = shop.client.get("/").json["messages"]
    assert (order_no, "pay the balance" in words, shop.stock()["teapot"]) == (presale, True, 1)
    clock.advance(seconds=200)
    world.sweep()
    assert (shop.state(presale), shop.state(cash), shop.stock()["teapot"]) == ("closed", "shipped", 2)
    assert world.api.post(f"/api/v1/orders/{cash}/cancel", json={}).status_code == 200  # the buyer refused the parcel
    world.sweep()
    assert (shop.state(cash), shop.stock()["teapot"]) == ("closed", 3)


def test_a_buyer_is_reminded_to_pay_or_asked_for_a_review_once(shop, world, clock):
    paid, unpaid = shop.buy(), shop.buy()
    shop.pay(paid)
    world.sweep()
    clock.advance(seconds=25)
    for shop.loses_answers in (True, False):
        clock.advance(seconds=5)
        world.sweep()
    assert dict(messages := shop.client.get("/").json["messages"]) == {
        paid: "How do you like your order?",
        unpaid: "Please pay by 2026-03-02T08:01:00.000Z.",
    }
    assert len(messages) == 2


def test_a_late_payment_reopens_only_while_there_is_stock(shop, world, clock):
    lucky, unlucky = shop.buy(), shop.buy(quantity=2)
    clock.advance(seconds=60)
    world.sweep()
    clock.advance(seconds=1)
    shop.buy(quantity=2)
    for order_no in (unlucky, lucky):
        shop.pay(order_no)
        world.sweep()
    assert (world.state(lucky), shop.state(lucky)) == ("paid", "paid")
    assert (world.state(unlucky), shop.state(unlucky)) == ("closed", "closed")
    assert (world.owed(), shop.stock()["teapot"]) == ([("refund_due", 3998)], 0)


def test_after_an_hours_outage_every_event_arrives_in_order_and_stock_moves_once(shop, world, clock):
    unpaid, late = shop.buy("cup", 5), shop.buy("cup", 2)
    shop.is_down = True
    for minute in range(0, 60, 10):
        clock.advance(minutes=10)
        world.sweep()
        if minute == 20:
            shop.pay(late)
    assert shop.stock()["cup"] == 13
    shop.is_down = False
    for shop.loses_answers in (True, True, False):
        clock.advance(hours=1)
        world.sweep()
    feed = world.api.get("/api/v1/events").json["events"]
    about_late = [event["id"] for event in feed if event["data"]["order_no"] == late]
    assert world.events(late) == ["order.closed", "order.reopen_requested", "order.reopened"]
    assert [event_id for event_id in shop.told if event_id in about_late] == about_late[:1] * 2 + about_late
    assert (shop.state(unpaid), shop.state(late), shop.stock()["cup"]) == ("closed", "paid", 18)


def test_an_unsigned_event_or_an_order_that_closeout_refuses_moves_no_stock(shop):
    forged = {"id": "1", "type": "order.closed", "data": {"order_no": shop.buy()}}
    assert Client(shop.receiver).post("/closeout", json=forged).status_code == 401
    shop.app.config["CLOSEOUT_TOKEN"] = "revoked"
    assert (shop.buy(), shop.stock()["teapot"]) == (None, 2)


def test_an_event_needs_a_recent_signature_of_the_shops_secret_among_those_that_it_carries(shop):
    closed = {"id": "evt_1", "type": "order.closed", "data": {"order_no": shop.buy(), "metadata": {"buyer": "张三"}}}
    other = "whsec_" + "b3RoZXIh" * 4
    assert shop.tell(closed, secrets=[other]) == shop.tell(closed, seconds_ago=400) == 401
    assert shop.stock()["teapot"] == 2
    assert (shop.tell(closed, secrets=[other, SECRET]), shop.stock()["teapot"]) == (200, 3)
    assert shop.tell({"id": "evt_2", "type": "closeout.test", "data": {}}) == 200


def test_a_refusal_is_repeated_even_when_the_stock_has_come_back(shop):
    first = shop.buy(quantity=3)
    shop.tell({"id": "evt_1", "type": "order.closed", "data": {"order_no": first}})
    second = shop.buy()
    reopen = {"id": "evt_2", "type": "order.reopen_requested", "data": {"order_no": first}}
    assert shop.tell(reopen) == 409
    shop.tell({"id": "evt_3", "type": "order.closed", "data": {"order_no": second}})
    assert (shop.tell(reopen), shop.state(first), shop.stock()["teapot"]) == (409, "closed", 3)


def test_an_order_whose_payment_was_taken_back_is_pending_again_and_keeps_its_stock(shop):
    order_no = shop.buy()
    for event_type, state in (("order.paid", "paid"), ("order.reopened", "pending")):
        shop.tell({"id": event_type, "type": event_type, "data": {"order_no": order_no, "state": state}})
        assert (shop.state(order_no), shop.stock()["teapot"]) == (state, 2)

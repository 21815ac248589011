"""A small shop with real stock, connected to Closeout. docs/connecting.md walks through it.

export CLOSEOUT_URL=http://127.0.0.1:8000 CLOSEOUT_TOKEN=… CLOSEOUT_SHOP_SECRET=whsec_…
flask --app examples/shop/app.py run --port 5000
"""

import os
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import urllib3
from flask import Flask, abort, current_app, request
from flask.typing import ResponseReturnValue
from standardwebhooks import Webhook, WebhookVerificationError

SCHEMA = """
CREATE TABLE IF NOT EXISTS products (sku TEXT PRIMARY KEY, price_minor INT, stock INT CHECK (stock >= 0));
CREATE TABLE IF NOT EXISTS orders (order_no TEXT PRIMARY KEY, sku TEXT, quantity INT, amount_minor INT, state TEXT);
CREATE TABLE IF NOT EXISTS answers (event_id TEXT PRIMARY KEY, status INT);
CREATE TABLE IF NOT EXISTS messages (order_no TEXT, words TEXT);
INSERT OR IGNORE INTO products VALUES ('teapot', 1999, 3), ('cup', 450, 20);
"""
CURRENCY = "CNY"


def create_app(**config: object) -> Flask:
    app = Flask(__name__)
    app.config.update(DATABASE="shop.db", TIMEOUT_SECONDS=60, BALANCE_SECONDS=300, REVIEW_AFTER_SECONDS=30)
    app.config.update({name: value for name, value in os.environ.items() if name.startswith("CLOSEOUT_")} | config)
    with closing(sqlite3.connect(app.config["DATABASE"])) as db:
        db.executescript(SCHEMA)
    app.add_url_rule("/", view_func=show)
    app.add_url_rule("/orders", view_func=place_order, methods=["POST"])
    app.add_url_rule("/orders/<order_no>/pay", view_func=pay, methods=["POST"])
    app.add_url_rule("/orders/<order_no>/ship", view_func=ship, methods=["POST"])
    app.add_url_rule("/closeout", view_func=receive_event, methods=["POST"])
    return app


def show() -> ResponseReturnValue:
    with transaction() as db:
        stock = dict(db.execute("SELECT sku, stock FROM products"))
        orders = [dict(order) for order in db.execute("SELECT * FROM orders")]
        messages = [list(message) for message in db.execute("SELECT * FROM messages")]
        return {"stock": stock, "orders": orders, "messages": messages}


def place_order() -> ResponseReturnValue:
    sku, quantity = request.form["sku"], request.form.get("quantity", 1, type=int)
    order_no = uuid.uuid4().hex[:16]
    with transaction() as db:
        if not 0 < quantity <= 1000 or not take_stock(db, sku, quantity):
            return {"error": "That many are not in stock."}, 409
        amount_minor = quantity * db.execute("SELECT price_minor FROM products WHERE sku = ?", [sku]).fetchone()[0]
        db.execute("INSERT INTO orders VALUES (?, ?, ?, ?, 'pending')", [order_no, sku, quantity, amount_minor])
    order = {"order_no": order_no, "amount_minor": amount_minor, "currency": CURRENCY}
    if not tell_closeout("/orders", order | terms_of_payment(request.form.get("terms"), amount_minor)):
        # Nothing would ever time this order out, so it must not keep its stock.
        with transaction() as db:
            apply_event(db, "order.closed", order)
        return {"error": "The order could not be placed. Please try again."}, 503
    return order, 201


def terms_of_payment(terms: str | None, amount_minor: int) -> dict[str, object]:
    """A buyer pays at once, or chooses "deposit" (a fifth now and the rest later) or "on_delivery"."""
    if terms != "deposit":
        return {"timeout_seconds": current_app.config["TIMEOUT_SECONDS"], "pay_on_delivery": terms == "on_delivery"}
    now, deposit_minor = datetime.now(UTC), amount_minor // 5
    parts = {"TIMEOUT_SECONDS": deposit_minor, "BALANCE_SECONDS": amount_minor - deposit_minor}
    due = {wait: (now + timedelta(seconds=current_app.config[wait])).isoformat() for wait in parts}
    return {"instalments": [{"amount_minor": minor, "deadline": due[wait]} for wait, minor in parts.items()]}


def ship(order_no: str) -> ResponseReturnValue:
    """Closeout knows whether the order may leave: it is paid, or is to be paid on delivery."""
    if not tell_closeout(f"/orders/{order_no}/ship", {}):
        return {"error": "The order cannot be shipped."}, 409
    with transaction() as db:
        db.execute("UPDATE orders SET state = 'shipped' WHERE order_no = ?", [order_no])
    return {"order_no": order_no}


def pay(order_no: str) -> ResponseReturnValue:
    """Stands for the payment provider's callback. The shop only reports the money: an event says what came of it."""
    with transaction() as db:
        order = db.execute("SELECT * FROM orders WHERE order_no = ?", [order_no]).fetchone() or abort(404)
    amount_minor = request.form.get("amount_minor", order["amount_minor"], type=int)
    payment = {"payment_id": f"pay-{order_no}-{amount_minor}", "amount_minor": amount_minor, "currency": CURRENCY}
    # Closeout keeps the timer for a review request too, so the shop needs no scheduler of its own.
    review = {"name": "review", "timeout_seconds": current_app.config["REVIEW_AFTER_SECONDS"], "while_states": ["paid"]}
    told = tell_closeout(f"/orders/{order_no}/payments", payment) and tell_closeout(
        f"/orders/{order_no}/timers", review
    )
    return (payment, 200) if told else ({}, 503)


def receive_event() -> ResponseReturnValue:
    try:
        event = Webhook(current_app.config["CLOSEOUT_SHOP_SECRET"]).verify(request.get_data(), dict(request.headers))
    except WebhookVerificationError:
        return "", 401
    # The answer is stored in the same transaction as the stock, so a repeat gets the same one and moves nothing.
    with transaction() as db:
        if earlier := db.execute("SELECT status FROM answers WHERE event_id = ?", [event["id"]]).fetchone():
            return "", earlier["status"]
        status = 200 if apply_event(db, event["type"], event["data"]) else 409
        db.execute("INSERT INTO answers VALUES (?, ?)", [event["id"], status])
    return "", status


def apply_event(db: sqlite3.Connection, kind: str, theirs: dict[str, object]) -> bool:
    """False refuses. An order holds its stock in every state but "closed", so stock moves only with that state."""
    order_no = theirs.get("order_no")
    order = db.execute("SELECT * FROM orders WHERE order_no = ?", [order_no]).fetchone()
    match kind, order and order["state"]:
        case "order.closed", "pending" | "paid" | "shipped":
            db.execute("UPDATE products SET stock = stock + ? WHERE sku = ?", [order["quantity"], order["sku"]])
            state = "closed"
        case "order.reopen_requested", "closed":
            if not take_stock(db, order["sku"], order["quantity"]):
                return False
            state = "pending"
        case "order.paid" | "order.reopened", "pending" if theirs.get("state") == "paid":
            state = "paid"
        case "order.reminder", "pending":
            return write_to_buyer(db, order_no, f"Please pay by {theirs['deadline']}.")
        case "order.instalment_paid", "pending":
            return write_to_buyer(db, order_no, f"Thank you. Please pay the balance by {theirs['deadline']}.")
        case "order.timer", "paid" if theirs["timer"] == "review":
            return write_to_buyer(db, order_no, "How do you like your order?")
        case "order.reopened", "paid" if theirs.get("state") == "pending":  # its payment was taken back
            state = "pending"
        case _:
            return True  # already so, or nothing that this shop acts on
    db.execute("UPDATE orders SET state = ? WHERE order_no = ?", [state, order_no])
    return True


def write_to_buyer(db: sqlite3.Connection, order_no: object, words: str) -> bool:
    """Stands for a mail's outbox. It commits with the event's answer, so a repeated event writes nothing twice."""
    return db.execute("INSERT INTO messages VALUES (?, ?)", [order_no, words]).rowcount == 1


def take_stock(db: sqlite3.Connection, sku: str, quantity: int) -> bool:
    update = "UPDATE products SET stock = stock - :quantity WHERE sku = :sku AND stock >= :quantity"
    return db.execute(update, {"sku": sku, "quantity": quantity}).rowcount == 1


def tell_closeout(path: str, body: dict[str, object]) -> bool:
    """Every call to Closeout can be repeated, so even a POST is retried."""
    url, token = f"{current_app.config['CLOSEOUT_URL']}/api/v1{path}", current_app.config["CLOSEOUT_TOKEN"]
    retries = urllib3.Retry(2, allowed_methods=None, status_forcelist=[503], backoff_factor=0.2)
    try:
        headers = {"Authorization": f"Bearer {token}"}
        return urllib3.request("POST", url, json=body, headers=headers, timeout=10, retries=retries).status < 300
    except urllib3.exceptions.HTTPError:
        return False


@contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(current_app.config["DATABASE"], timeout=30)) as db, db:
        db.row_factory = sqlite3.Row
        db.execute("BEGIN IMMEDIATE")
        yield db

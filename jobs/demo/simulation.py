"""The simulated shop, gateway, buyers and bank of the demo.

The shop's webhook endpoint and the gateway share one loopback port. What the buyers do is reported through the real
API. The bank's statements arrive through the inbox.
"""

import csv
import itertools
import json
import random
import sched
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from closeout.clock import rfc3339
from closeout.money import to_major
from closeout.movements import Kind, Movement, Route
from closeout.orders.creation import NewOrder, create_orders
from closeout.orders.events import Document, EventType
from closeout.orders.payments import record_money
from closeout.outbound import Http
from closeout.reconcile.arrivals import import_inbox
from closeout.reconcile.runs import Status, Trigger, list_runs
from closeout.signing import Signer
from closeout.store import Actor, Store


@dataclass
class SimulatedShop:
    sold_out: set[str] = field(default_factory=set)
    broken: set[str] = field(default_factory=set)  # orders whose events it cannot handle for now
    captured: dict[str, Document] = field(default_factory=dict)  # payments that the gateway has taken
    is_repaired: Callable[[str], bool] = lambda order_no: False

    def answer(self, path: str, body: Document) -> tuple[int, Document]:
        return (200, self._answer_as_gateway(body)) if path == "/gateway" else (self._receive_event(body), {})

    def _receive_event(self, event: Document) -> int:
        order_no = event["data"].get("order_no")
        if order_no in self.broken and not self.is_repaired(order_no):
            return 503
        self.broken.discard(order_no)
        return 409 if event["type"] == EventType.REOPEN_REQUESTED and order_no in self.sold_out else 200

    def _answer_as_gateway(self, question: Document) -> Document:
        if payment := self.captured.get(question["order_no"]):
            return {"state": "paid", "payments": [payment]}
        return {"state": "shut" if question["action"] == "shut" else "unpaid", "payments": []}


@contextmanager
def serving(shop: SimulatedShop, secret: str) -> Iterator[str]:
    """Serve the simulated shop, and yield its URL. Events go to /events, and gateway queries to /gateway."""
    signer = Signer(secret)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            signed = signer.accepts(dict(self.headers), body)
            status, answer = shop.answer(self.path, json.loads(body)) if signed else (401, {})
            with suppress(ConnectionError):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, name="simulated shop", daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


GATEWAY_ACCOUNT = "demo-pay"
_ORDERS_PER_SECOND = 2
_SCENARIOS_EVERY_SECONDS = 180
_PRICES = {"CNY": (1990, 5900, 12800, 29900, 89900), "USD": (999, 2450, 7900), "EUR": (1500, 4990), "JPY": (3200,)}


class Buyers:
    def __init__(self, url: str, token: str, shop: SimulatedShop) -> None:
        self._url = f"{url}/api/v1/orders"
        self._headers = {"Authorization": f"Bearer {token}"}
        self._shop = shop
        self._http = Http(timeout_seconds=10)
        self._numbers = itertools.count(100_001)
        self._rounds = itertools.count(1)
        self._plan = sched.scheduler(time.monotonic)
        self._after(0, self._play_scenarios)
        self._after(0, self._somebody_orders)

    def step(self) -> None:
        self._plan.run(blocking=False)

    def _somebody_orders(self) -> None:
        self._after(random.expovariate(_ORDERS_PER_SECOND), self._somebody_orders)
        order_no, seconds, luck = f"DEMO-{next(self._numbers)}", random.randint(8, 40), random.random()
        account = GATEWAY_ACCOUNT if random.random() < 0.3 else None
        payment = self._place(order_no, seconds, account=account)
        if luck < 0.6:
            self._after(random.uniform(1, seconds - 2), lambda: self._pay(order_no, payment, account))
        elif luck < 0.63:
            self._after(random.uniform(1, seconds - 2), lambda: self._post(f"/{order_no}/cancel", {}))

    def _pay(self, order_no: str, payment: Document, account: str | None) -> None:
        if account:
            self._shop.captured[order_no] = payment
        self._post(f"/{order_no}/payments", payment)

    def _play_scenarios(self) -> None:
        """Play out the things that go wrong in real shops, each under an order number that names the problem."""
        self._after(_SCENARIOS_EVERY_SECONDS, self._play_scenarios)
        n = next(self._rounds)
        if not self._shop.broken:
            self._shop.broken.add(f"RETRY-ME-{n}")
            self._place(f"RETRY-ME-{n}", 2)
        late = self._place(f"PAID-LATE-{n}", 3)
        self._after(12, lambda: self._post(f"/PAID-LATE-{n}/payments", late))
        self._shop.sold_out.add(f"SOLD-OUT-{n}")
        too_late = self._place(f"SOLD-OUT-{n}", 3)
        self._after(14, lambda: self._post(f"/SOLD-OUT-{n}/payments", too_late))
        self._post(f"/GROUP-BUY-{n}/payments", self._place(f"GROUP-BUY-{n}", 60))
        self._post(f"/GROUP-BUY-{n}/timers", {"name": "group_buy", "timeout_seconds": 10, "while_states": ["paid"]})
        self._post(f"/GROUP-BUY-{n}/timers", {"name": "after_sale", "timeout_seconds": 7 * 86400})
        self._place(f"REMIND-ME-{n}", 15)
        self._shop.captured[f"LOST-NOTICE-{n}"] = self._place(f"LOST-NOTICE-{n}", 7200, account=GATEWAY_ACCOUNT)
        self._place_presale(f"PRESALE-{n}", pays_balance=True)
        self._place_presale(f"BALANCE-MISSED-{n}", pays_balance=False)
        cash = self._place(f"CASH-ON-DELIVERY-{n}", 5, pay_on_delivery=True)
        self._post(f"/CASH-ON-DELIVERY-{n}/ship", {})
        self._after(60, lambda: self._post(f"/CASH-ON-DELIVERY-{n}/payments", cash))  # after its case has opened

    def _place_presale(self, order_no: str, *, pays_balance: bool) -> None:
        parts = {5: 5000, 15: 45_000}  # by the seconds in which each is due
        due = {seconds: rfc3339(datetime.now(UTC) + timedelta(seconds=seconds)) for seconds in parts}
        instalments = [{"amount_minor": minor, "deadline": due[seconds]} for seconds, minor in parts.items()]
        self._post("", {"order_no": order_no, "amount_minor": 50_000, "currency": "CNY", "instalments": instalments})
        deposit, balance = (_payment(minor, "CNY") for minor in parts.values())
        self._post(f"/{order_no}/payments", deposit)
        if pays_balance:
            self._after(10, lambda: self._post(f"/{order_no}/payments", balance))

    def _place(self, order_no: str, seconds: int, **terms: object) -> Document:
        """Create an order, and return the payment that would pay it in full."""
        currency = random.choices(list(_PRICES), (6, 2, 1, 1))[0]
        price = {"amount_minor": (amount_minor := random.choice(_PRICES[currency])), "currency": currency}
        self._post("", {"order_no": order_no, "timeout_seconds": seconds, **price, **terms})
        return _payment(amount_minor, currency)

    def _post(self, path: str, body: Document) -> None:
        self._http.request("POST", self._url + path, headers=self._headers, body=json.dumps(body).encode())

    def _after(self, seconds: float, action: Callable[[], None]) -> None:
        self._plan.enter(seconds, 0, action)


def _payment(amount_minor: int, currency: str) -> Document:
    payment_id = f"sim_{random.getrandbits(48):012x}"
    return {"payment_id": payment_id, "account": GATEWAY_ACCOUNT, "amount_minor": amount_minor, "currency": currency}


BANK_ACCOUNT = "demo-bank"
COLUMNS = ("order_no", "payment_id", "amount", "currency", "paid_at", "type")
_CART = ("CART-1-BOOKS", "CART-1-GARDEN", "CART-1-TOYS")
_PRICE_MINOR = 16_800


def seed_discrepancies(store: Store, shop: Actor) -> list[Movement]:
    """Create orders and a statement for the nightly run. Return the payments on which shop and statement agree."""
    now = store.now()

    def order(order_no: str, seconds: int, policy: str | None = None) -> NewOrder:
        return NewOrder(order_no, _PRICE_MINOR, "CNY", timedelta(seconds=seconds), policy=policy, account=BANK_ACCOUNT)

    def movement(order_no: str, kind: Kind = Kind.PAYMENT, amount_minor: int = _PRICE_MINOR) -> Movement:
        return Movement(kind, (f"bank-{kind}-{order_no}".lower(),), amount_minor, "CNY", order_no, now, BANK_ACCOUNT)

    agreed = [f"BANK-{n}" for n in range(1001, 1041)]
    reported = [movement(order_no) for order_no in (*agreed, "REFUNDED-AT-BANK")]
    cart = movement("CART-1", amount_minor=len(_CART) * _PRICE_MINOR)
    shares = [replace(cart, order_no=order_no, amount_minor=_PRICE_MINOR) for order_no in _CART]
    only_on_the_statement = [
        movement("ONLY-ON-STATEMENT"),
        movement("REFUNDED-AT-BANK", Kind.REFUND),
        movement("PAID-TOO-LITTLE", amount_minor=_PRICE_MINOR - 800),
        movement("SOMEBODY-ELSES"),
    ]
    with store.write(shop) as tx:
        odd = [order("ONLY-ON-STATEMENT", 1), order("REFUNDED-AT-BANK", 60, "goods"), order("PAID-TOO-LITTLE", 3600)]
        create_orders(tx, [*odd, *(order(order_no, 60) for order_no in (*agreed, *_CART))])
        record_money(tx, [*reported, *shares], Route.API)
    _put_in_inbox(store, "simulated-statement.csv", [*reported, cart, *only_on_the_statement])
    return reported[: len(agreed)]


def send_statement_in_fen(store: Store, payments: Sequence[Movement]) -> None:
    """Once the nightly run is done, send the same payments with their amounts in fen, so that the brake holds a run."""
    with store.read() as tx:
        nightly_runs = list_runs(tx, Status.DONE, trigger=Trigger.NIGHTLY.value, limit=1)
        is_due = nightly_runs and not list_runs(tx, trigger=Trigger.INBOX.value, limit=1)
    if is_due:
        in_fen = [replace(one, amount_minor=100 * one.amount_minor) for one in payments]
        _put_in_inbox(store, "amounts-in-fen.csv", in_fen)
        import_inbox(store)


def _put_in_inbox(store: Store, name: str, lines: Sequence[Movement]) -> None:
    rows = (
        [one.order_no, one.ids[0], to_major(one.amount_minor, "CNY"), "CNY", one.at and rfc3339(one.at), one.kind]
        for one in lines
    )
    write_to_inbox(store, BANK_ACCOUNT, name, [COLUMNS, *rows])


def write_to_inbox(store: Store, account: str, name: str, rows: Iterable[Sequence[object]]) -> None:
    inbox = store.settings.home / "inbox" / account
    inbox.mkdir(parents=True, exist_ok=True)
    with (inbox / name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)

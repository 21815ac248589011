"""What the stand-ins have in common: trades, what buyers do to them, and the ways a gateway can be unwell."""

import json
import threading
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

from tests.support.loopback import QuietHandler, Serving

# Sent wherever the real gateway sends a buyer's details, so that tests can look for leaks.
BUYER = "wang.xiaoming@example.com"


def new_id(digits=24):
    return f"{uuid.uuid4().int % 10**digits:0{digits}}"


@dataclass
class Trade:
    order_no: str
    reference: str
    amount_minor: int
    currency: str
    state: str = "unpaid"  # or "processing", "paid", "shut"
    id: str = field(default_factory=lambda: new_id(28))  # as long as WeChat Pay's and Alipay's
    coupon_minor: int = 0
    paid_at: datetime | None = None
    refunds: list = field(default_factory=list)

    @property
    def refunded_minor(self):
        return sum(refund.amount_minor for refund in self.refunds if not refund.failed)


@dataclass
class Refund:
    amount_minor: int
    failed: bool = False
    id: str = field(default_factory=lambda: new_id(29))


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def fields(self):
        return parse_qs(f"{urlsplit(self.target).query}&{self.body.decode()}")


class StandIn(Serving):
    """A local server that plays one gateway. A subclass provides:

    - `settings`: an account's table that points at this server.
    - `wrong_keys`: changes to `settings` that make the server refuse the account's requests.
    - `secrets`: the texts that must never be printed.
    - `answer(request)`: the status, headers and body of the reply.
    - `notification(reference, *, refund, age_seconds, forged)`: the headers and body of a signed notification.
    """

    def __init__(self):
        self.trades = {}
        self.calls = []  # (action, reference), of those that were properly signed
        self.bills = {}  # day: the file's bytes, or None for a day with no trades
        self.fails_with = None  # an HTTP status
        self.cuts_bills = False
        self.before_shut = None  # called with the reference
        self.awake = threading.Event()  # cleared, it leaves requests hanging
        self.awake.set()
        super().__init__(_Handler)

    def __exit__(self, *exception):
        self.awake.set()
        super().__exit__(*exception)

    def new_reference(self, order_no):
        return order_no

    def begin(self, order_no, amount_minor=1999, currency="CNY"):
        """A buyer starts to pay. Returns the attempt's reference."""
        reference = self.new_reference(order_no)
        self.trades[reference] = Trade(order_no, reference, amount_minor, currency)
        return reference

    def pay(self, reference, *, coupon_minor=0, at=None):
        trade = self.trades[reference]
        assert trade.state in ("unpaid", "processing", "requires_capture"), f"a {trade.state} trade cannot be paid"
        trade.paid_at = (at or datetime.now(UTC)).replace(microsecond=0)
        trade.state, trade.coupon_minor = "paid", coupon_minor

    def refund(self, reference, amount_minor=None):
        trade = self.trades[reference]
        trade.refunds.append(Refund(amount_minor or trade.amount_minor))
        return trade.refunds[-1]

    def look_up(self, reference):
        self.calls.append(("query", reference))
        return self.trades.get(reference)

    def try_to_shut(self, reference):
        """The trade, and whether this call shut it."""
        self.calls.append(("shut", reference))
        if self.before_shut:
            self.before_shut(reference)
        trade = self.trades.get(reference)
        if was_open := trade is not None and trade.state == "unpaid":
            trade.state = "shut"
        return trade, was_open

    def served(self, bill):
        return 200, {}, bill[: len(bill) // 2] if self.cuts_bills else bill


def as_json(value):
    return json.dumps(value, ensure_ascii=False).encode()


class _Handler(QuietHandler):
    def do_POST(self):
        stand_in = self.server.owner
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        stand_in.awake.wait(60)
        if stand_in.fails_with:
            status, headers, content = stand_in.fails_with, {}, f"<h1>No luck for {BUYER}</h1>".encode()
        else:
            status, headers, content = stand_in.answer(Request(self.command, self.path, self.headers, body))
        with suppress(ConnectionError):  # the caller may have given up
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(content)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

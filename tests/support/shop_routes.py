"""A shop's own routes on loopback, which change its orders table as a real shop's would."""

import json
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from tests.support.loopback import QuietHandler, Serving
from tests.support.shop_tables import CLOSED, COMPLETED, PAID, PENDING

STATUS_AFTER = {"close": CLOSED, "mark_paid": PAID, "reopen": PENDING, "complete": COMPLETED}


class Call(NamedTuple):
    method: str
    path: str
    headers: dict
    body: str


class ShopRoutes(Serving):
    """Serves /orders/NUMBER/ACTION for `ShopTables`."""

    def __init__(self, tables):
        super().__init__(_Handler)
        self.tables = tables
        self.calls = []
        self.obeys = True
        self.answer = 200, {}
        self.records_payments = False

    def actions(self, *names):
        return {name: {"url": f"{self.url}/orders/{{order_no}}/{name}"} for name in names or STATUS_AFTER}

    def called(self):
        return [urlsplit(call.path).path.rpartition("/")[2] for call in self.calls]

    def carry_out(self, order_no, action):
        now = self.tables.local()
        self.tables.run(
            "UPDATE orders SET status = ?, updated_at = ? WHERE sn = ?", STATUS_AFTER[action], now, order_no
        )
        if action == "mark_paid" and self.records_payments:
            own = "SELECT sn, ?, total, ?, 'payment' FROM orders WHERE sn = ?"
            self.tables.run(f"INSERT INTO payments {own}", f"manual-{order_no}", now, order_no)


class _Handler(QuietHandler):
    def do_POST(self):
        routes = self.server.owner
        body = self.rfile.read(int(self.headers["content-length"] or 0)).decode()
        routes.calls.append(Call(self.command, self.path, dict(self.headers), body))
        if routes.obeys:
            routes.carry_out(*map(unquote, urlsplit(self.path).path.split("/")[2:]))
        status, document = routes.answer
        content = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_PUT = do_POST

"""An installation with a clock that the test moves, driven the way a shop drives it."""

from datetime import UTC, datetime, timedelta
from functools import cached_property
from urllib.parse import quote

from sqlalchemy import select

from closeout.backoffice.search import as_amount, as_words, find_matches
from closeout.clock import to_ms
from closeout.movements import Kind, Movement, Route
from closeout.orders.alarms import set_timer
from closeout.orders.cases import IS_OPEN, find_cases
from closeout.orders.creation import NewOrder, create_orders
from closeout.orders.events import SELECT_EVENTS, event_document
from closeout.orders.model import get_order, order_to_change
from closeout.orders.named_timers import NamedTimer
from closeout.orders.payments import record_money
from closeout.services.tokens import create_token
from closeout.store import Actor
from closeout.store.tables.audit import audit
from closeout.store.tables.orders import events
from closeout.timeouts.sweep import sweep

SHOP = Actor.token("shop")


class MovableClock:
    def __init__(self, now=datetime(2026, 3, 2, 8, tzinfo=UTC)):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, **span):
        self.now += timedelta(**span)


class World:
    def __init__(self, store):
        self.store = store
        self._ids = 0

    def place(self, order_no="A1", amount_minor=1000, currency="CNY", seconds=900, **fields):
        with self.store.write(SHOP) as tx:
            create_orders(tx, [NewOrder(order_no, amount_minor, currency, timedelta(seconds=seconds), **fields)])
        return order_no

    def pay(self, order_no="A1", amount_minor=1000, id=None, *, currency="CNY", route=Route.API, **fields):
        self._ids += 1
        ids = (id,) if isinstance(id, str) else id or (f"M{self._ids}",)
        movement = Movement(fields.pop("kind", Kind.PAYMENT), ids, amount_minor, currency, order_no, **fields)
        with self.store.write(SHOP) as tx:
            return record_money(tx, [movement], route)

    def refund(self, order_no="A1", amount_minor=1000, id=None, **fields):
        return self.pay(order_no, amount_minor, id, kind=Kind.REFUND, **fields)

    def do(self, action, order_no="A1", *arguments, actor=SHOP):
        """Run one of `closeout.orders.actions` on an order."""
        with self.store.write(actor) as tx:
            return action(tx, order_to_change(tx, order_no), *arguments)

    def set_timer(self, name, seconds, order_no="A1", while_states=None):
        deadline_ms = to_ms(self.store.now() + timedelta(seconds=seconds))
        self.do(set_timer, order_no, NamedTimer(name, deadline_ms, while_states))

    def fired_timers(self, order_no="A1"):
        return [event["data"]["timer"] for event in self.event_documents(order_no) if event["type"] == "order.timer"]

    def sweep(self):
        return sweep(self.store, Actor.system("scan"))

    def order(self, order_no="A1"):
        with self.store.read() as tx:
            return get_order(tx, order_no)

    def state(self, order_no="A1"):
        return self.order(order_no).state

    def search(self, typed):
        """The numbers of the orders that have this amount, and then of those that have these words."""
        with self.store.read() as tx:
            pages = [find_matches(tx, sought, None, 25) for sought in (as_amount(typed), as_words(typed)) if sought]
        return [order.order_no for page in pages for order in page.orders]

    def events(self, order_no="A1"):
        """The types of an order's events, oldest first."""
        return [event["type"] for event in self.event_documents(order_no)]

    def event_documents(self, order_no="A1"):
        query = SELECT_EVENTS.where(events.c.order_id == self.order(order_no).id).order_by(events.c.id)
        with self.store.read() as tx:
            return [event_document(row) for row in tx.conn.execute(query)]

    def open_cases(self, order_no=None):
        with self.store.read() as tx:
            return [case for case in find_cases(tx, IS_OPEN) if order_no in (None, case.order_no)]

    def owed(self, order_no=None):
        """The open cases as (kind, amount) pairs."""
        return [(case.kind, case.amount_minor) for case in self.open_cases(order_no)]

    def audit(self, order_no=None):
        with self.store.read() as tx:
            rows = tx.conn.execute(select(audit).order_by(audit.c.id))
            return [row for row in rows if order_no in (None, row.order_no)]

    @cached_property
    def app(self):
        from webapp.app import create_app

        return create_app(self.store)

    @cached_property
    def api(self):
        """Flask's test client, carrying an API token."""
        with self.store.write(SHOP) as tx:
            token = create_token(tx, "shop")
        client = self.app.test_client()
        client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {token}"
        return client

    def post(self, order_no, action, **body):
        return self.api.post(f"/api/v1/orders/{quote(order_no, safe='')}/{action}", json=body)

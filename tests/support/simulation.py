"""A seeded shop, its buyers, gateway and operators, acting at random on the real rules and store."""

import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial

from closeout.errors import Conflict, Invalid, NotFound
from closeout.movements import Kind, Route
from closeout.orders import actions
from closeout.orders.actions import reopen
from closeout.orders.attempts import NewAttempt
from closeout.orders.cases import Resolution, decide_case
from closeout.orders.events import publish_shop_setting
from closeout.orders.model import order_to_change
from closeout.orders.pauses import EVERYTHING, pause, resume
from closeout.shop.delivery.answers import record_answers
from closeout.shop.delivery.queue import claim
from closeout.shop.delivery.webhooks import DeliveryOutcome, ShopAnswer
from closeout.store import Actor
from closeout.timeouts.closing import time_out
from tests.support.bookkeeper import Bookkeeper
from tests.support.books import Books
from tests.support.credit_control import TERMS as CREDIT_TERMS
from tests.support.credit_control import CreditControl
from tests.support.money_moves import ROUTES, Money
from tests.support.receiver import SECRET
from tests.support.timekeeper import TERMS, Timekeeper
from tests.support.web_role import FlakyApi

OPS = Actor.person("ops")
PRICE = 1000
STOCK = 12
POLICIES = {
    "default": {"payment": "10m", **TERMS},
    "goods": {"shipment": "1h", "receipt": "1h", "grace": "30s", **TERMS, **CREDIT_TERMS},
    "strict": {"late_payment": "refund_due", "grace": "5s"},
    "careful": {"late_payment": "review"},
    "lenient": {"write_off": {"CNY": "4.00"}},
}


@dataclass
class Shop:
    rng: random.Random
    free: int = STOCK
    reserved: set = field(default_factory=set)
    answered: dict = field(default_factory=dict)

    def reserve(self, order_no):
        if order_no not in self.reserved and self.free:
            self.free -= 1
            self.reserved.add(order_no)
        return order_no in self.reserved

    def hear(self, event):
        if event["id"] not in self.answered:
            self.answered[event["id"]] = self._agrees(event["type"], event["data"])
        return (
            ShopAnswer(DeliveryOutcome.ACCEPTED, 200)
            if self.answered[event["id"]]
            else ShopAnswer(DeliveryOutcome.REFUSED, 409)
        )

    def _agrees(self, event_type, order):
        if event_type == "order.reopen_requested":
            return self.reserve(order["order_no"]) if self.rng.random() < 0.8 else order["order_no"] in self.reserved
        if order["close_reason"] != "cancelled" and self.rng.random() < 0.1:
            return event_type == "order.closed" and order["order_no"] not in self.reserved
        if event_type == "order.closed" and order["order_no"] in self.reserved:
            self.reserved.remove(order["order_no"])
            self.free += 1
        return True


class Simulation:
    def __init__(self, make_world, clock, seed):
        self.rng = random.Random(seed)
        self.clock = clock
        world = make_world(policies=POLICIES, accounts={"other": {}})
        self.world = Books(world, world.store.settings.home)
        self.store = self.world.store
        # Events are queued because another process says that a shop listens. The simulation carries them itself.
        publish_shop_setting(make_world(shop_url="http://127.0.0.1:1/", shop_secret=SECRET).store)
        self.shop = Shop(self.rng)
        self.api = FlakyApi(self.store, clock, seed)
        self.stock = STOCK
        self.numbers = []
        self.placed = {}  # each order's policy
        self.payment_deadlines = {}  # as the shop asked for them
        self.money = []
        self.carts = {}  # the orders that share each reference
        self.accepted = {}  # the cases that a person has accepted, by id
        self.bookkeeper = Bookkeeper(self)
        self.timekeeper = Timekeeper(self, POLICIES)
        self.credit_control = CreditControl(self)

    def step(self):
        self.api.step()
        weights = {
            self.place: 5,
            self.place_cart: 1,
            self.pay: 5,
            self.pay_cart: 1,
            self.refund: 2,
            self.report: 8,
            self.wait: 5,
            self.fire: 7,
            self.deliver: 7,
            self.act: 6,
            self.resolve: 1,
            self.send_statement: 1,
            self.pause_or_resume: 1,
            self.bookkeeper.slip: 0.6,
            self.bookkeeper.withdraw_a_good_file: 0.4,
            self.bookkeeper.correct_and_undo: 1.5,
            self.bookkeeper.write_off: 1,
            self.bookkeeper.reopen_a_case: 0.5,
            self.timekeeper.set_timer: 2,
            self.timekeeper.repeat_the_last_call: 1,
            self.timekeeper.remove_timer: 0.5,
            self.timekeeper.ring: 4,
            self.credit_control.place_presale: 1,
            self.credit_control.pay_instalment: 2,
            self.credit_control.ship_unpaid: 0.7,
        }
        (move,) = self.rng.choices(list(weights), list(weights.values()))
        with suppress(Conflict, Invalid, NotFound):
            move()

    def some_number(self):
        """Mostly a recent order, and now and then one that does not exist yet."""
        if not self.numbers or self.rng.random() < 0.08:
            self.numbers.append(f"N{len(self.numbers)}")
        return self.rng.choice(self.numbers[-5:])

    def place(self, **fields):
        waiting = [number for number in self.numbers if number not in self.placed]
        order_no = waiting[0] if waiting else f"N{len(self.numbers)}"
        if not self.shop.free:
            self.shop.free += 1
            self.stock += 1
            return None
        self.numbers += [] if waiting else [order_no]
        self.shop.reserve(order_no)
        self.placed[order_no] = self.rng.choice(list(POLICIES))
        seconds = self.rng.choice([1, 60, 600])
        self.payment_deadlines[order_no] = self.clock.now + timedelta(seconds=seconds)
        self.world.place(order_no, PRICE, seconds=seconds, policy=self.placed[order_no], **fields)
        return order_no

    def place_cart(self):
        cart = f"CART{len(self.placed)}"
        placed = [self.place(attempts=[NewAttempt("default", cart)]) for _ in range(self.rng.choice([2, 3]))]
        if numbers := list(filter(None, placed)):
            self.carts[cart] = numbers

    def pay_cart(self):
        if self.carts:
            cart = self.rng.choice(list(self.carts)[-2:])
            self._move(Kind.PAYMENT, dict.fromkeys(self.carts[cart], PRICE), cart)

    def pay(self, order_no=None, amount_minor=None):
        order_no = order_no or self.some_number()
        self._move(Kind.PAYMENT, {order_no: amount_minor or self.rng.choice([PRICE] * 5 + [400, 600, 1200])})

    def refund(self, order_no=None):
        order_no = order_no or self.some_number()
        if (held := self.really_held()[order_no]) > 0:
            self._move(Kind.REFUND, {order_no: self.rng.choice([held, min(held, 100)])})

    def report(self, money=None):
        """By any route, however often, in any order."""
        if money := money or (self.money and self.rng.choice(self.money[-8:])):
            route = self.rng.choice(ROUTES)
            what = self.rng.choice(money.reports_by(route))
            send = partial(self.world.pay, *what, kind=money.kind, route=route, at=money.at)
            if route == Route.API:
                self.api.call(send)
            else:
                send()

    def send_statement(self):
        """A real file through a real run: of everything, of the latest movements only, or the nightly run with none."""
        self._reconcile(self.rng.choice([self.money, self.money, self.money[-5:], []]))

    def wait(self):
        self.clock.advance(seconds=self.rng.choice([0.001, 1, 5, 30, 59, 300, 3600, 4 * 86400]))

    def fire(self):
        """Any orders at all, due or not: so firings are early, late, repeated or lost."""
        ids = self.rng.sample(range(1, len(self.placed) + 1), self.rng.randint(0, len(self.placed)))
        time_out(self.store, ids, Actor.system("rq"))

    def deliver(self, reliably=False):
        with self.store.write(OPS) as tx:
            parcels = claim(tx, 100 if reliably else self.rng.randint(1, 4), timedelta(seconds=10))
        self.timekeeper.check_claimed(parcels)
        answers = [(parcel, self._carry(parcel, 1 if reliably else self.rng.random())) for parcel in parcels]
        if not reliably and self.rng.random() < 0.3:
            self.rng.choice([self.report, self.refund, self.act])()  # while the answers are on their way
        for event in (parcel.document for parcel in parcels if not reliably):
            if event["type"] == "order.reopen_requested" and self.rng.random() < 0.5:
                self.refund(event["data"]["order_no"])  # too rare to be left to chance
        with self.store.write(Actor.system("shop")) as tx:
            record_answers(tx, answers)
        return parcels

    def act(self):
        order_no, later = self.some_number(), self.clock.now + timedelta(seconds=self.rng.choice([5, 900]))
        action, *arguments = self.rng.choice(
            [
                *[(plain,) for plain in (actions.ship, actions.confirm, actions.cancel, actions.hold)],
                *[(actions.release,)] * 2,
                (actions.extend, later),
                (actions.force_close, "fraud"),
                (reopen, "the buyer called", later),
            ]
        )
        with suppress(Conflict, NotFound):
            before = self.world.order(order_no)
            self.world.do(action, order_no, *arguments, actor=OPS)
            moved = action is actions.extend and before.state == "pending"
            if moved or (action is reopen and before.late != "asked"):
                self.payment_deadlines[order_no] = later

    def resolve(self):
        if cases := [case for case in self.world.open_cases() if case.order_no in self.placed]:
            case = self.rng.choice(cases)
            with self.store.write(OPS) as tx:
                order_to_change(tx, case.order_no)
                decide_case(tx, case, Resolution.ACCEPTED, "looked at it")
            self.accepted[case.id] = case

    def pause_or_resume(self):
        with self.store.write(OPS) as tx:
            if not resume(tx, EVERYTHING) and self.rng.random() < 0.4:
                pause(tx, EVERYTHING, "person")

    def come_to_rest(self):
        """Everything is reported, every timer runs out, and the shop hears every event."""
        self.api.keep_up()
        self._reconcile(self.money)
        with self.store.write(OPS) as tx:
            resume(tx, EVERYTHING)
        for _ in range(6):
            self.clock.advance(hours=2)
            self.api.keep_up()
            self.world.sweep()
            while self.deliver(reliably=True):
                pass

    def really_held(self):
        held = Counter()
        for money in self.money:
            (held.update if money.kind == Kind.PAYMENT else held.subtract)(money.shares)
        return held

    def _move(self, kind, shares, cart=None):
        self.money.append(Money(kind, shares, len(self.money), self.clock.now, cart))
        if self.rng.random() < 0.6:
            self.report(self.money[-1])

    def _reconcile(self, listed):
        self.clock.advance(milliseconds=1)  # runs take turns, so no two record their lines at one instant
        lines = [money.line() for money in listed]
        assert self.world.reconcile(*lines, approve=True).status == "done"

    def _carry(self, parcel, luck):
        """The request or its answer may be lost."""
        answer = self.shop.hear(parcel.document) if luck > 0.1 else None
        return answer if luck > 0.2 else ShopAnswer(DeliveryOutcome.FAILED, cause="shop_timeout")

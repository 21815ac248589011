"""The simulated shop's reminders and named timers: the moves that set and ring them, and what must hold of them."""

from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import select

from closeout.orders.alarms import remove_timer
from closeout.orders.pauses import pauses_in_force
from closeout.store import Actor
from closeout.store.tables.orders import events
from closeout.timeouts.ringing import ring

REMIND_BEFORE_SECONDS = (400, 30)
AFTER_PAYMENT = timedelta(minutes=5)
# For every policy of the simulation that has alarms.
TERMS = {
    "remind_before": [f"{seconds}s" for seconds in REMIND_BEFORE_SECONDS],
    "timers": {"after_payment": {"on": "paid", "after": AFTER_PAYMENT}},
}


class Wanted(NamedTuple):
    deadline: datetime
    while_states: list | None = None


class Timekeeper:
    def __init__(self, simulation, policies):
        self.simulation = simulation
        self.rng = simulation.rng
        self.with_alarms = {name for name, policy in policies.items() if "timers" in policy}
        self.wanted = {}  # the timers that have yet to fire, by order number and name
        self.last_call = None
        self.reminded = set()
        self.checked_to = 0

    def set_timer(self):
        simulation, seconds = self.simulation, self.rng.choice([1, 45, 600])
        key = simulation.some_number(), self.rng.choice(["group_buy", "after_sale"])
        wanted = Wanted(simulation.clock.now + timedelta(seconds=seconds), self.rng.choice([None, ["paid", "pending"]]))
        if not self.last_call or self.last_call[0] != key or self.last_call[1].deadline != wanted.deadline:
            self._post(key, wanted)
            self.wanted[key], self.last_call = wanted, (key, wanted)

    def repeat_the_last_call(self):
        if self.last_call:
            self._post(*self.last_call)

    def remove_timer(self):
        if self.wanted:
            order_no, name = key = self.rng.choice(list(self.wanted))
            self.simulation.world.do(remove_timer, order_no, name)
            self.last_call = None
            del self.wanted[key]

    def ring(self):
        """Any orders at all, due or not: so firings are early, late, repeated or lost."""
        ids = [n + 1 for n in range(len(self.simulation.placed)) if self.rng.random() < 0.8]
        ring(self.simulation.store, ids, Actor.system("rq"))

    def check(self, orders, audited):
        """Take the orders by number, and the audit rows that are new."""
        with self.simulation.store.read() as tx:
            news = tx.conn.execute(select(events).where(events.c.id > self.checked_to).order_by(events.c.id)).all()
            is_paused = bool(pauses_in_force(tx))
        numbers = {order.id: order.order_no for order in orders.values()}
        entered = [row for row in audited if row.after == "paid" != row.before and row.action != "order.close_refused"]
        # In the order of time, since a timer may fire and then start again.
        for row in sorted([*news, *entered], key=lambda row: row.at):
            if row in entered:
                if orders[row.order_no].policy in self.with_alarms:
                    self.wanted[row.order_no, "after_payment"] = Wanted(row.at + AFTER_PAYMENT)
            elif check := {"order.timer": self._check_timer, "order.reminder": self._check_reminder}.get(row.type):
                assert not is_paused, f"an alarm of {numbers[row.order_id]} rang during a pause"
                check(numbers[row.order_id], row)
        self.checked_to = news[-1].id if news else self.checked_to
        for row in audited:
            if row.action == "timer.lapsed":
                wanted = self.wanted.pop((row.order_no, row.detail["timer"]))
                assert row.reason not in (wanted.while_states or [row.reason]), f"{row.order_no} lost a timer"
        self._every_alarm_is_set(orders)

    def check_claimed(self, parcels):
        for event in (parcel.document for parcel in parcels if parcel.document["type"] == "order.reminder"):
            order = self.simulation.world.order(event["data"]["order_no"])
            is_awaited = order.state == "pending" and self.simulation.clock.now < order.deadline
            assert is_awaited, f"a reminder of {order.order_no} was delivered too late"

    def check_at_rest(self):
        assert self.wanted == {}, "some timers never fired"

    def _post(self, key, wanted):
        order_no, name = key
        seconds = (wanted.deadline - self.simulation.clock.now).total_seconds()
        self.simulation.world.set_timer(name, seconds, order_no, wanted.while_states)

    def _check_timer(self, order_no, event):
        wanted = self.wanted.pop((order_no, event.details["timer"]), None)
        assert wanted, f"a timer of {order_no} fired twice, or after its removal"
        assert event.at >= wanted.deadline, f"a timer of {order_no} fired early"
        assert event.state in (wanted.while_states or [event.state]), f"a timer of {order_no} fired in the wrong state"

    def _check_reminder(self, order_no, event):
        seconds, seconds_left = event.details["remind_before_seconds"], (event.deadline - event.at).total_seconds()
        assert (event.state, event.wait) == ("pending", None), f"{order_no} was reminded while off its timer"
        assert 0 < seconds_left <= seconds, f"{order_no} was reminded early, or after its deadline"
        assert not any(seconds_left <= later < seconds for later in REMIND_BEFORE_SECONDS), "it was not the latest"
        assert (order_no, event.deadline, seconds) not in self.reminded, f"{order_no} was reminded twice"
        self.reminded.add((order_no, event.deadline, seconds))

    def _every_alarm_is_set(self, orders):
        now = self.simulation.clock.now
        times = [(order_no, wanted.deadline) for (order_no, _), wanted in self.wanted.items()]
        for order in orders.values():
            if order.policy in self.with_alarms and (order.state, order.wait, order.paid_minor) == ("pending", None, 0):
                ahead = (order.deadline - timedelta(seconds=seconds) for seconds in REMIND_BEFORE_SECONDS)
                times += [(order.order_no, time) for time in ahead if time > now]
        for order_no, time in times:
            order = orders[order_no]
            is_set = order.alarm_at and order.alarm_at <= max(time, now)
            assert is_set or order.alarm_parked_at, f"the alarm of {order_no} is not set"

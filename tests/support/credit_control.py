"""The simulation's orders that are paid in instalments or on delivery, and what must hold for them."""

from datetime import timedelta

from closeout.orders.actions import ship
from closeout.orders.instalments import NewInstalment

DEPOSIT, BALANCE = 400, 600
TERMS = {"deposit": "keep", "collection": "20m"}


class CreditControl:
    def __init__(self, simulation):
        self.simulation = simulation
        self.deadlines = {}  # of each presale's deposit and balance, as the shop asked for them

    def place_presale(self):
        simulation = self.simulation
        first, second = (simulation.clock.now + timedelta(seconds=seconds) for seconds in (120, 3000))
        if order_no := simulation.place(instalments=[NewInstalment(DEPOSIT, first), NewInstalment(BALANCE, second)]):
            self.deadlines[order_no] = first, second
            simulation.payment_deadlines[order_no] = first

    def pay_instalment(self):
        if self.deadlines:
            order_no = self.simulation.rng.choice(list(self.deadlines)[-2:])
            self.simulation.pay(order_no, BALANCE if self.simulation.really_held()[order_no] else DEPOSIT)

    def ship_unpaid(self):
        if order_no := self.simulation.place(pay_on_delivery=True):
            self.simulation.world.do(ship, order_no)

    def check(self, before, now, news):
        for row in news:
            if row.action == "order.closed" and row.reason == "unpaid" and row.order_no in before:
                self._check_close(before[row.order_no], row)
            if row.action == "order.uncollected":
                was = before[row.order_no]
                assert was.collect_by <= row.at and not was.collection_missed, f"{row.order_no} was chased too soon"
        for order in now.values():
            if order.state in ("shipped", "completed"):
                assert (order.paid_at is None) == (order.collect_by is not None), f"{order.order_no} is not awaited"
            if order.kept_minor:
                assert order.close_reason == "unpaid" and order.policy == "goods", f"{order.order_no} lost its deposit"
                assert order.kept_minor <= min(DEPOSIT, order.paid_minor - order.refunded_minor)

    def check_at_rest(self, now):
        cases = [*self.simulation.world.open_cases(), *self.simulation.accepted.values()]
        chased = {case.order_no for case in cases if case.kind == "uncollected"}
        for order in now.values():
            if order.collect_by and order.state != "closed" and order.collect_by <= self.simulation.clock.now:
                assert order.order_no in chased, f"nobody looks for the money of {order.order_no}"

    def _check_close(self, was, row):
        assert was.collect_by is None, f"{row.order_no} closed as unpaid after it was shipped"
        first, second = self.deadlines.get(row.order_no, (None, None))
        has_deposit = was.paid_minor >= DEPOSIT and not was.refunded_minor
        if has_deposit and self.simulation.payment_deadlines[row.order_no] == first:
            assert row.at >= second, f"{row.order_no} ended early: its deposit was paid"

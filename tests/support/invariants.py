"""What must hold after every step of a simulation. It reads the tables, and shares no arithmetic with the rules."""

from collections import Counter, defaultdict
from datetime import timedelta
from functools import partial

from sqlalchemy import select

from closeout.backoffice.counts import fold_counts, order_counts
from closeout.services.audit.seals import verify
from closeout.store.tables.audit import audit
from closeout.store.tables.ledger import ledger
from closeout.store.tables.orders import deliveries, orders

MONEY_CASES = {"refund_due", "paid_but_closed", "amount_mismatch", "duplicate_payment", "unknown_order"}


class Invariants:
    def __init__(self, simulation):
        self.simulation = simulation
        self.replayed = {}
        self.replayed_to = 0
        self.before = {}
        simulation.bookkeeper.while_mistaken = partial(self.check, mistaken=True)

    def check(self, *, mistaken=False):
        """With `mistaken`, a wrong file or correction is in the ledger, which may then differ from the truth."""
        with self.simulation.store.read() as tx:
            now = {row.order_no: row for row in tx.conn.execute(select(orders))}
            entries = tx.conn.execute(select(ledger)).all()
            news = tx.conn.execute(select(audit).where(audit.c.id > self.replayed_to).order_by(audit.c.id)).all()
            undelivered = set(tx.conn.scalars(select(deliveries.c.order_id)))
        self._never_early(news)
        self._the_audit_log_replays(news, now)
        self._allocations_add_up(now, entries)
        if not mistaken:
            self._all_money_is_accounted_for(now, entries)
            self._no_money_is_made_up(now, entries)
        self._stock_adds_up(now, undelivered)
        self.simulation.timekeeper.check(now, news)
        self.simulation.credit_control.check(self.before, now, news)
        self.before = now
        return entries

    def check_at_rest(self):
        simulation = self.simulation
        assert +_net(self.check()) == +simulation.really_held(), "the ledger differs from the money that moved"
        for order in self.before.values():
            assert order.deadline is None or order.wait == "held", f"{order.order_no} was never timed out"
        simulation.timekeeper.check_at_rest()
        simulation.credit_control.check_at_rest(self.before)
        fold_counts(simulation.store)
        with simulation.store.read() as tx:
            counts = order_counts(tx)
        for state, number in Counter(order.state for order in self.before.values()).items():
            assert getattr(counts, state) == number
        verify(simulation.store)

    def _never_early(self, news):
        for row in news:
            if row.actor in ("rq", "reconcile") and row.action in ("order.closed", "order.completed"):
                order = self.before[row.order_no]
                asked = self.simulation.payment_deadlines[row.order_no] if row.before == "pending" else order.deadline
                assert row.at >= asked + timedelta(milliseconds=order.grace_ms), f"{row.order_no} ended early"
                assert order.wait != "held", f"{row.order_no} ended while it was held"
                assert not self.simulation.api.shop_may_be_behind, f"{row.order_no} timed out during an outage"
                held_minor = order.paid_minor - order.refunded_minor
                assert row.reason != "unpaid" or held_minor < order.amount_minor, f"{row.order_no} was paid"

    def _the_audit_log_replays(self, news, now):
        for row in news:
            self.replayed_to = row.id
            if row.after:
                assert self.replayed.get(row.order_no) == row.before, f"the audit log of {row.order_no} has a gap"
                self.replayed[row.order_no] = row.after
        assert self.replayed == {order.order_no: order.state for order in now.values()}, "the audit log does not replay"

    def _allocations_add_up(self, now, entries):
        transactions, sums = defaultdict(list), Counter()
        for entry in entries:
            transactions[entry.part_of or entry.id].append(entry)
            sums[entry.order_no, entry.kind, entry.currency] += entry.amount_minor
        for key, rows in transactions.items():
            wholes = {row.amount_minor if row.whole_minor is None else row.whole_minor for row in rows}
            assert key in {row.id for row in rows}, f"transaction {key} has lost its first row"
            assert wholes == {sum(row.amount_minor for row in rows)}, f"the allocations of {key} do not add up to it"
        for order in now.values():
            allocated = tuple(sums[order.order_no, kind, order.currency] for kind in ("payment", "refund"))
            assert (order.paid_minor, order.refunded_minor) == allocated, f"the sums of {order.order_no} are wrong"

    def _all_money_is_accounted_for(self, now, entries):
        in_cases, open_cases = Counter(), self.simulation.world.open_cases()
        for case in [*open_cases, *self.simulation.accepted.values()]:
            if case.kind == "unknown_order" and case in open_cases:
                its_own = [entry for entry in entries if entry.unclaimed_case_id == case.id]
                assert case.params["count"] == len(its_own), f"case {case.id} miscounts its lines"
                assert case.params["amounts"].get("CNY", 0) == _net(its_own).total(), f"case {case.id} is miscounted"
                in_cases += _net(its_own)
            elif case.kind in MONEY_CASES:
                in_cases[case.order_no] += case.amount_minor
        for order_no, held in _net(entries).items():
            order = now.get(order_no)
            earned = 0 if order is None else order.kept_minor if order.state == "closed" else order.amount_minor
            explained = in_cases[order_no] + earned
            assert held <= explained, f"{held - explained} of the money of {order_no} is unaccounted for"

    def _no_money_is_made_up(self, now, entries):
        really_paid, allocated = Counter(), Counter()
        for money in self.simulation.money:
            really_paid.update(money.shares if money.kind == "payment" else {})
        for order in now.values():
            assert order.paid_minor <= really_paid[order.order_no], f"a payment of {order.order_no} counted twice"
        for entry in entries:
            allocated[entry.part_of or entry.id] += entry.amount_minor
        largest = max((money.amount_minor for money in self.simulation.money), default=0)
        assert all(minor <= largest for minor in allocated.values()), "more is allocated than was ever paid at once"

    def _stock_adds_up(self, now, undelivered):
        shop = self.simulation.shop
        assert shop.free + len(shop.reserved) == self.simulation.stock
        for order in now.values():
            if order.id not in undelivered:
                live = order.state != "closed"
                assert (order.order_no in shop.reserved) == live, f"the stock of {order.order_no} is wrong"


def _net(entries):
    held = Counter()
    for entry in entries:
        held[entry.order_no] += entry.amount_minor if entry.kind == "payment" else -entry.amount_minor
    return held

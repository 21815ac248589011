"""Books with a gateway, `cards`, that pays out to the account `bank`."""

import csv
from itertools import count

from closeout.reconcile.payouts.model import find_payouts
from tests.support.bank import give, transfer
from tests.support.desk import Desk

ACCOUNTS = {"cards": {"pays_out_to": "bank"}, "bank": {}}
_HEADER = ["order_no", "payment_id", "amount", "currency", "paid_at", "type", "fee", "payout_id"]
_numbers = count(1)


def line(kind, amount, id, order_no="", fee="", payout_id="po_1", day=1):
    return [order_no, id, amount, "CNY", f"2026-03-{day:02}T10:00:00Z", kind, fee, payout_id]


def payout(amount="230.47", payout_id="po_1", day=2):
    return line("payout", amount, payout_id, payout_id=payout_id, day=day)


def credit(text="CARDS LTD", amount="230.47", day=4):
    return transfer(text, amount, "Cards Ltd", day)


def rent(day):
    """A debit, which only stretches what a bank's file covers."""
    return transfer(f"Rent {day}", "-1.00", "Landlord", day)


class PayoutDesk(Desk):
    def from_gateway(self, *rows, account="cards"):
        path = self.folder / f"cards-{next(_numbers)}.csv"
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([_HEADER, *rows])
        return self.reconcile(path, account=account)

    def from_bank(self, *rows, **request):
        return give(self, *rows, **{"account": "bank", **request})

    def sell_and_pay_out(self, amount="230.47"):
        """Two sales, two refunds and a monthly fee, which come to 230.47, and their payout."""
        self.place("A1", 20_000)
        self.place("A2", 10_000)
        return self.from_gateway(
            line("payment", "200.00", "ch_1", "A1", "6.10"),
            line("payment", "100.00", "ch_2", "A2", "3.43"),
            line("refund", "30.00", "re_1", "A1"),
            line("refund", "25.00", "re_2", "A2"),
            line("fee", "5.00", "fee_1"),
            payout(amount),
        )

    def payouts(self):
        with self.store.read() as tx:
            return find_payouts(tx)

    def arrivals(self):
        return {one.payout_id: (one.status, one.arrived_minor) for one in self.payouts()}

    def credit_id(self, text):
        (row,) = [row for row in self.money() if row.text == text]
        return row.id

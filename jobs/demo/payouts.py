"""The demo's past two weeks of card sales, with their fees and payouts, as the gateway and the bank list them."""

import random
from datetime import datetime, timedelta
from decimal import Decimal

from closeout.clock import day_bounds, rfc3339
from closeout.money import to_major
from closeout.orders.creation import NewOrder, create_orders
from closeout.reconcile.arrivals import import_inbox
from closeout.reconcile.runs import Status, list_runs
from closeout.store import Actor, Store
from closeout.store.tables.orders import State
from jobs.demo.simulation import BANK_ACCOUNT, COLUMNS, write_to_inbox

CARDS_ACCOUNT = "demo-cards"
_BANK_COLUMNS = ("Date", "Payer", "Description", "Debit", "Credit", "Currency")
_DAYS = 14
_SALES_A_DAY = 6
_PRICES_MINOR = (5900, 12_800, 16_800, 29_900, 89_900)
_FEE_RATE = Decimal("0.006")
# What goes wrong, by how many days ago its sales were made.
_NEVER_ARRIVES, _ARRIVES_SHORT, _OVERCHARGED = 11, 6, 4
_SHORT_MINOR = 1000
_SENT_AFTER, _ARRIVES_AFTER = timedelta(days=1, hours=1), timedelta(days=2, hours=9)


def send_past_weeks(store: Store, shop: Actor) -> None:
    """Once the demo's first two runs have ended, create the past orders and send both statements."""
    with store.read() as tx:
        has_sent = (store.settings.home / "inbox" / CARDS_ACCOUNT).exists()
        if has_sent or not list_runs(tx, Status.HELD, Status.DISMISSED, limit=1):
            return
    books = _Books(store)
    for days_ago in range(_DAYS, -1, -1):
        books.add_day(days_ago)
    with store.write(shop) as tx:
        create_orders(tx, books.orders)
    write_to_inbox(store, CARDS_ACCOUNT, "cards-two-weeks.csv", [(*COLUMNS, "fee", "payout_id"), *books.at_gateway])
    import_inbox(store)
    write_to_inbox(store, BANK_ACCOUNT, "bank-two-weeks.csv", [_BANK_COLUMNS, *books.at_bank])
    import_inbox(store)


class _Books:
    """The orders and the two statements' rows. Each day's sales are paid out the next night."""

    def __init__(self, store: Store) -> None:
        self._now, self._zone = store.now(), store.settings.timezone
        self._luck = random.Random(_DAYS)
        self.orders: list[NewOrder] = []
        self.at_gateway: list[list[object]] = []
        self.at_bank: list[list[object]] = []

    def add_day(self, days_ago: int) -> None:
        day = self._now.astimezone(self._zone).date() - timedelta(days=days_ago)
        start, end = day_bounds(day, self._zone)
        payout_id = f"po_{day:%Y%m%d}" if start + _SENT_AFTER <= self._now else ""
        step, net_minor = (min(end, self._now) - start) / (_SALES_A_DAY + 1), 0
        for n in range(1, _SALES_A_DAY + 1):
            order_no, at, price_minor = f"CARD-{day:%m%d}-{n}", start + n * step, self._luck.choice(_PRICES_MINOR)
            fee_minor = round(price_minor * _FEE_RATE) * (5 if (days_ago, n) == (_OVERCHARGED, 1) else 1)
            past = NewOrder(order_no, price_minor, "CNY", account=CARDS_ACCOUNT, state=State.COMPLETED, created_at=at)
            self.orders.append(past)
            net_minor += price_minor - fee_minor
            self.at_gateway.append([*_row(order_no, "payment", price_minor, at), to_major(fee_minor, "CNY"), payout_id])
            if n == _SALES_A_DAY and days_ago % 4 == 1:
                net_minor -= (refund_minor := price_minor // 2)
                self.at_gateway.append([*_row(order_no, "refund", refund_minor, at + step / 2), "", payout_id])
        if payout_id:
            sent_at = rfc3339(start + _SENT_AFTER)
            self.at_gateway.append(["", payout_id, to_major(net_minor, "CNY"), "CNY", sent_at, "payout", "", payout_id])
        if days_ago != _NEVER_ARRIVES and start + _ARRIVES_AFTER <= self._now:
            arrived = to_major(net_minor - _SHORT_MINOR * (days_ago == _ARRIVES_SHORT), "CNY")
            booked = rfc3339(start + _ARRIVES_AFTER)
            self.at_bank.append([booked, "Demo Cards", f"Payout {payout_id}", "", arrived, "CNY"])


def _row(order_no: str, kind: str, amount_minor: int, at: datetime) -> list[object]:
    return [order_no, f"card-{kind}-{order_no}".lower(), to_major(amount_minor, "CNY"), "CNY", rfc3339(at), kind]

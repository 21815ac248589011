"""Plant mismatches of every kind in a generated day, and get back exactly those."""

import random
from datetime import timedelta

import pytest

from closeout.reconcile import posting, selection, shards
from closeout.store.tables.orders import State
from tests.support.books import march, paid, refunded

ORDERS = 60
FIRST_LETTERS = 'Az单0"\\'


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    return request.param


class Day:
    """Each story makes one order, and returns its statement lines."""

    def __init__(self, books, no, chance):
        self.books, self.no = books, no
        self.amount, self.currency = chance.randrange(200, 10**7), chance.choice(["CNY", "USD", "JPY", "KWD"])
        self.at = march(1, 2) + timedelta(seconds=chance.randrange(20 * 3600))

    def order(self, seconds=10**7, **fields):
        self.books.place(self.no, self.amount, self.currency, seconds, **fields)
        return self

    def closed(self):
        return self.order(state=State.CLOSED, deadline=self.at, closed_at=self.at)

    def reported(self, id=None, **fields):
        self.books.pay(
            self.no, self.amount, id or f"P-{self.no}", **{"currency": self.currency, "at": self.at} | fields
        )
        return self

    def payment(self, change=0, **fields):
        return [paid(self.no, self.amount + change, **{"at": self.at, "currency": self.currency} | fields)]

    def second_payment(self):
        return self.payment(id=f"2-{self.no}", at=self.at + timedelta(minutes=1))

    def refund(self, change=0):
        return [refunded(self.no, self.amount + change, at=self.at + timedelta(minutes=9), currency=self.currency)]


def silent(day):
    return []


STORIES = [
    (None, lambda d: d.order().reported().payment()),
    (None, lambda d: d.order().reported(id=f"own-{d.no}").payment()),
    (None, lambda d: d.order(policy="goods").reported().payment() + d.refund(-1)),
    (None, lambda d: d.order(state=State.PAID, created_at=d.at).payment()),
    (None, lambda d: d.closed().payment() + d.refund()),
    (None, lambda d: silent(d.order())),
    (None, lambda d: silent(d.closed())),
    (("paid_but_pending", "marked_paid"), lambda d: d.order().payment()),
    (("paid_but_pending", "marked_paid"), lambda d: d.order(1).payment(-99) + d.payment(99 - d.amount, id=f"2-{d.no}")),
    (("paid_but_closed", "reopened"), lambda d: d.closed().payment()),
    (("overdue_unpaid", "closed"), lambda d: silent(d.order(1))),
    (("refunded_but_open", "closed"), lambda d: d.order(policy="goods").reported().payment() + d.refund()),
    (("missing_payment", "case"), lambda d: silent(d.order().reported())),
    (("missing_payment", "case"), lambda d: silent(d.order(state=State.PAID, created_at=d.at))),
    (("amount_mismatch", "case"), lambda d: d.order().payment(-1)),
    (("amount_mismatch", "case"), lambda d: d.order().payment(+1)),
    (("amount_mismatch", "case"), lambda d: d.order().payment(currency="EUR")),
    (("amount_mismatch", "case"), lambda d: d.order().reported().payment(+1)),
    (("duplicate_payment", "case"), lambda d: d.order().reported().payment() + d.second_payment()),
    (("unknown_order", "case"), lambda d: d.payment()),
    (("chargeback", "case"), lambda d: d.order().reported().payment() + d.payment(id=f"D-{d.no}", type="chargeback")),
]


@pytest.mark.parametrize("seed", [1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 8))])
def test_exactly_the_planted_mismatches_are_found(books, clock, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(selection, "CHUNK_ORDERS", chance.randrange(7, 30))
    monkeypatch.setattr(posting, "STEP_LINES", chance.randrange(3, 30))
    monkeypatch.setattr(shards, "SHARD_FROM_BYTES", 1 if seed % 2 else 2**30)
    planted, lines = {}, []
    for number, (finding, story) in enumerate(STORIES + chance.choices(STORIES, k=ORDERS - len(STORIES))):
        order_no = f"{chance.choice(FIRST_LETTERS)}{chance.randrange(1000)}-{number}"
        lines += story(Day(books, order_no, chance))
        planted |= {order_no: finding} if finding else {}
    chance.shuffle(lines)
    cut = chance.randrange(10, len(lines) - 10)
    files = (books.file(*lines[: cut + 5]), books.file(*lines[cut:]))
    clock.now = march(5)

    before = books.snapshot("audit")
    assert books.found(books.reconcile(*files, dry_run=True)) == planted
    assert books.snapshot("audit") == before

    run = books.reconcile(*files)
    assert books.found(run) == planted
    assert run.matched == sum(line.order_no not in planted for line in lines + lines[cut : cut + 5])
    in_cases = {order_no: finding for order_no, finding in planted.items() if finding[1] == "case"}
    with_own_case = {order_no for order_no, (kind, _) in in_cases.items() if kind != "unknown_order"}
    assert {case.order_no for case in books.open_cases()} == with_own_case | {None}

    after = books.snapshot("audit")
    assert books.found(books.reconcile(*files)) == in_cases
    assert books.found(books.reconcile()) == in_cases
    assert books.snapshot("audit") == after

"""A file that is given in the wrong way either matches or is held with its likely cause. The shop hears nothing."""

from datetime import timedelta

import pytest

from closeout.movements import Kind, Movement
from closeout.orders.actions import audit_entry, close_now
from closeout.orders.creation import NewOrder, create_orders
from closeout.orders.intake import report_all
from closeout.orders.model import orders_by_number
from closeout.statements import ReadingOptions
from closeout.store.tables.orders import CloseReason
from tests.support.bills import write_wechat
from tests.support.books import march, paid, refunded
from tests.support.desk import Desk
from tests.support.world import SHOP

COLUMNS = {"order_no": "Order", "amount": "Sum", "paid_at": "When"}
WITH_IDS = COLUMNS | {"payment_id": "Txn"}


class Shop(Desk):
    """Orders of 19.99, paid under the shop's own ids. One in twenty was cancelled and refunded."""

    def open(self, size):
        self.numbers = [f"A{n:05}" for n in range(size)]
        self.cancelled = self.numbers[: size // 20]
        for start in range(0, size, 500):
            batch = self.numbers[start : start + 500]
            with self.store.write(SHOP) as tx:
                create_orders(tx, [NewOrder(no, 1999, "CNY", timedelta(hours=1), policy="goods") for no in batch])
                report_all(tx, [Movement(Kind.PAYMENT, (f"pay-{no}",), 1999, "CNY", no) for no in batch])
        with self.store.write(SHOP) as tx:
            cancelled = list(orders_by_number(tx, self.cancelled, lock=True).values())
            close_now(tx, cancelled, CloseReason.CANCELLED, audit_entry("order.cancelled", CloseReason.CANCELLED))
            report_all(tx, [Movement(Kind.REFUND, (f"back-{no}",), 1999, "CNY", no) for no in self.cancelled])
        return self

    def export(self, name="day.csv", numbers=None, amount="19.99", txn="T"):
        rows = ["Order,Txn,Sum,When"]
        for no in numbers or self.numbers:
            at = march(2, 7) + timedelta(seconds=int(no[1:]))
            rows.append(f"{no},{txn}{no},{amount},{at:%F %T}")
            rows += [f"{no},{txn}R{no},-{amount},{at + timedelta(minutes=5):%F %T}"] * (no in self.cancelled)
        return self.table("\n".join(rows) + "\n", name)

    def give(self, path, account="bank", columns=WITH_IDS, currency="CNY", **options):
        return self.reconcile(
            path, account=account, options=ReadingOptions(columns=columns, currency=currency, **options)
        )

    def snapshot(self):
        return self.count("ledger"), self.count("events"), self.count("cases"), self.count("statements")


@pytest.fixture(params=[20, pytest.param(2000, marks=pytest.mark.slow)])
def shop(make_world, tmp_path, request):
    return Shop(make_world(accounts={"bank": {}, "wechat": {}, "alipay": {}}), tmp_path).open(request.param)


def assert_held(shop, give, cause):
    before = shop.snapshot()
    run = give()
    assert (run.status, run.hold_cause.code, shop.snapshot()) == ("held", cause, before)
    return run


def assert_matches(shop, give):
    before = shop.snapshot()[:3]
    run = give()
    assert (run.status, run.findings, run.matched, shop.snapshot()[:3]) == ("done", 0, run.lines, before)


def test_amounts_in_cents_are_held_and_match_once_their_unit_is_given(shop):
    path = shop.export(amount="1999")
    run = assert_held(shop, lambda: shop.give(path), "amounts_too_large")
    assert "every amount is 100 times its order's" in str(run.hold_cause)
    assert_matches(shop, lambda: shop.give(path, amount_unit="minor"))


def test_the_wrong_currency_is_held(shop):
    assert_held(shop, lambda: shop.give(shop.export(), currency="USD"), "wrong_currency")


def test_a_file_without_its_account_is_held_if_the_account_has_that_money(shop):
    assert_matches(shop, lambda: shop.give(shop.export()))
    assert_held(shop, lambda: shop.give(shop.export(), account="default"), "imported_elsewhere")
    other_ids = shop.export("again.csv", txn="X")
    assert_held(shop, lambda: shop.give(other_ids, account="default"), "paid_twice")


@pytest.mark.parametrize("columns", [WITH_IDS, COLUMNS], ids=["other ids", "no ids"])
def test_a_months_export_over_its_daily_files_adds_nothing(shop, columns):
    half = len(shop.numbers) // 2
    for name, numbers in (("first.csv", shop.numbers[:half]), ("second.csv", shop.numbers[half:])):
        assert_matches(shop, lambda: shop.give(shop.export(name, numbers)))  # noqa: B023
    month = shop.export("month.csv", txn="M")
    if "payment_id" not in columns:
        month.write_text(month.read_text().replace("Txn", "Remark"))
    assert_matches(shop, lambda: shop.give(month, columns=columns))


def test_the_same_bytes_with_the_id_column_mapped_add_nothing(shop):
    assert_matches(shop, lambda: shop.give(shop.export(), columns=COLUMNS))
    assert_matches(shop, lambda: shop.give(shop.export()))


def test_a_wechat_bill_for_the_alipay_account_is_held_and_covers_no_day(shop, tmp_path):
    lines = [paid(no, 1999, f"42{n:026}", march(2, 7)) for n, no in enumerate(shop.numbers)]
    bill = write_wechat(tmp_path / "bill.csv", lines)
    run = assert_held(shop, lambda: shop.reconcile(bill, account="alipay"), "wrong_provider")
    assert "is a statement of WeChat Pay" in str(run.hold_cause)


def test_one_line_for_more_than_its_closed_order_asks_for_no_refund(desk, clock):
    desk.place(policy="strict")
    clock.advance(hours=1)
    desk.sweep()
    desk.reconcile(paid("A1", 100_000, at=march(2, 8, 30)))
    assert (desk.owed(), desk.events()) == ([("refund_due", 100_000)], ["order.closed"])


def test_a_file_of_refunds_in_cents_is_held(shop):
    rows = (f"{no},R{no},-500,2026-03-02 07:30:00\n" for no in shop.numbers)
    run = assert_held(shop, lambda: shop.give(shop.table("Order,Txn,Sum,When\n" + "".join(rows))), "amounts_too_large")
    assert "refunds are for more than their order's amount" in str(run.hold_cause)


def test_one_refund_for_more_than_was_paid_opens_a_case_and_closes_nothing(desk):
    desk.pay(desk.place(policy="goods"), id="P-A1")
    run = desk.reconcile(paid("A1"), refunded("A1", 50_000))
    assert (desk.owed(), desk.state(), desk.events()) == ([("amount_mismatch", 49_000)], "paid", ["order.paid"])
    desk.withdraw(run)
    assert desk.owed() == []


def test_the_same_lines_in_other_bytes_are_held_for_another_account(shop):
    assert_matches(shop, lambda: shop.give(shop.export()))
    reordered = shop.export("again.csv", shop.numbers[::-1])
    assert_held(shop, lambda: shop.give(reordered, account="default"), "recorded_elsewhere")


@pytest.mark.parametrize("under_its_ids", [0, 3, 6], ids=["the shop's ids", "both", "the gateway's ids"])
def test_payments_that_the_shop_reported_for_another_account_hold_the_file(make_world, tmp_path, under_its_ids):
    desk = Shop(make_world(accounts={"gateway": {}, "other": {}}), tmp_path)
    numbers = desk.place_many(10)
    for n, no in enumerate(numbers[:6]):
        desk.pay(no, id=f"P-{no}" if n < under_its_ids else f"own-{no}", at=march(1), account="gateway")
    path = desk.file(*map(paid, numbers))

    run = assert_held(desk, lambda: desk.reconcile(path, account="other"), "recorded_elsewhere")

    assert "6 of its 10 payments are recorded already, for the account gateway" in str(run.hold_cause)
    assert desk.reconcile(path, account="gateway").status == "done"


def test_a_file_that_was_imported_for_the_wrong_account_says_what_to_withdraw(shop):
    statement_id = shop.give(shop.export(), account="default").files[0]["statement_id"]
    run = assert_held(shop, lambda: shop.give(shop.export()), "imported_elsewhere")
    assert f"withdraw statement {statement_id}" in str(run.hold_cause)

"""Fees and payouts count once, however many files list them."""

import pytest
from sqlalchemy import select

from closeout.movements import BalanceKind, Kind
from closeout.operations.retention import prune
from closeout.reconcile import balances, settlements
from closeout.reconcile.withdrawals import withdraw
from closeout.statements import ReadingOptions
from tests.support import provider_files as files
from tests.support.bills import Entry, write_wechat
from tests.support.books import FINANCE, march, paid, refunded
from tests.support.fees import changes, listed_payout, row, saved, table

FIRST_DAY = [
    row("A1", "P1", "10.00", fee="0.30", payout_id="po_1"),
    *[row("", "", "1.00", "fee", payout_id="po_1")] * 2,
]
SECOND_DAY = [
    row("A1", "R1", "4.00", "refund", "-0.12", "po_1", day=2),
    row("", "", "1.00", "fee", day=2),
    row("", "", "3.82", "payout", payout_id="po_1", day=2),
]
BOTH_DAYS = [
    *[("fee", "CNY", 0, 100)] * 3,
    ("payment", "CNY", 1000, 30),
    ("payout", "CNY", -382, 0),
    ("refund", "CNY", -400, -12),
]
ITEMIZED = "balance_transaction_id,created_utc,currency,gross,fee,reporting_category,source_id"
FUNDS_HEADER, SALE, ITS_FEE, REFUND = files.WECHAT_FUNDS.splitlines()[:4]


def funds_bill(books, *rows):
    return saved(books, "\n".join([FUNDS_HEADER, *rows, "资金流水总笔数", f"`{len(rows)}", ""]))


def withdrawn(books, run):
    withdraw(books.store, run.files[0]["statement_id"], "The wrong file", FINANCE)


def test_lines_without_a_fee_are_changes_too_and_take_no_further_row(books, tmp_path):
    books.reconcile(paid("A1"), refunded("A1", 300))
    books.reconcile(write_wechat(tmp_path / "bill.csv", [paid("A2")]), table(books, row("A3", "P3", "10.00", fee="0")))
    assert changes(books) == [*[("payment", "CNY", 1000, 0)] * 3, ("refund", "CNY", -300, 0)]
    assert books.count("balance_lines") == 0


def test_a_month_over_its_days_counts_each_fee_and_payout_once(books, monkeypatch):
    monkeypatch.setattr(settlements, "STEP_LINES", 2)
    monkeypatch.setattr(settlements, "_SPOOLED_ROWS", 2)
    books.place("A1")
    days = books.reconcile(table(books, *FIRST_DAY), table(books, *SECOND_DAY))
    month = books.reconcile(table(books, *SECOND_DAY, *FIRST_DAY))
    assert changes(books) == BOTH_DAYS
    payout = listed_payout(books, "po_1")
    assert (payout.amount_minor, payout.lines, payout.lines_net_minor, payout.lines_are_whole) == (382, 4, 382, True)
    with books.store.read() as tx:
        lines = balances.payout_lines("default", ["po_1"])
        assert tx.conn.scalars(select(lines.c.order_no).where(lines.c.transaction_id > 0)).all() == ["A1", "A1"]

    withdrawn(books, days)
    assert changes(books) == BOTH_DAYS
    withdrawn(books, month)
    assert changes(books) == [("fee", "CNY", 0, 100), *BOTH_DAYS[-2:]]
    assert (listed_payout(books, "po_1").lines_net_minor, books.count("balance_lines")) == (-388, 3)


def test_changes_are_chosen_by_their_own_time_their_account_and_their_kind(make_books):
    books = make_books(accounts={"cards": {}, "till": {}})
    books.reconcile(table(books, *FIRST_DAY, *SECOND_DAY), account="cards")
    books.reconcile(table(books, row("", "", "1.00", "fee", day=2)), account="till")
    assert changes(books, march(2, 0), account="cards") == [("fee", "CNY", 0, 100), *BOTH_DAYS[-2:]]
    assert changes(books, march(2, 0), kinds=[BalanceKind.FEE]) == [("fee", "CNY", 0, 100)] * 2
    assert changes(books, kinds=[Kind.PAYMENT]) == [("payment", "CNY", 1000, 30)]


def test_a_dry_run_and_a_second_import_store_nothing(books):
    path = table(books, *FIRST_DAY, *SECOND_DAY)
    books.reconcile(path, dry_run=True)
    assert books.count("balance_lines") == 0
    books.reconcile(path)
    before = books.snapshot()
    books.reconcile(path)
    assert books.snapshot() == before


def test_a_file_with_fees_adds_them_to_the_same_payments_in_a_file_without(books):
    books.reconcile(paid("A1", id="P1"))
    books.reconcile(table(books, FIRST_DAY[0]))
    assert changes(books) == [("payment", "CNY", 1000, 30)]


@pytest.mark.parametrize("order", ["trades, funds", "funds, trades", "sale, fee, trades", "sale, fee, funds"])
def test_a_trade_bill_and_a_funds_bill_give_one_fee(books, tmp_path, order):
    books.place("A1", amount_minor=1250)
    at = march(1, 2)
    trades = [
        Entry("A1", "4201", 1250, at, fee_minor=8),
        Entry("A1", "501", 300, at, "refund", refunds="4201", fee_minor=-2),
    ]
    bills = {
        "trades": write_wechat(tmp_path / "trades.csv", trades),
        "funds": funds_bill(books, ITS_FEE, SALE, REFUND),
        "sale": funds_bill(books, SALE),
        "fee": funds_bill(books, ITS_FEE, REFUND),
    }
    for name in order.split(", "):
        books.reconcile(bills[name])
    assert changes(books) == [("payment", "CNY", 1250, 8), ("refund", "CNY", -300, -2)]


def test_a_fee_that_the_trade_bill_shows_as_nothing_counts_as_the_funds_bill_charges_it(make_books, tmp_path):
    books = make_books(accounts={"default": {"agreed_rate": "0.6%"}})
    books.reconcile(write_wechat(tmp_path / "trades.csv", [Entry("A1", "4201", 1250)]))
    books.reconcile(funds_bill(books, SALE, ITS_FEE))
    assert changes(books) == [("payment", "CNY", 1250, 8)]


def test_a_fee_that_falls_into_the_next_funds_bill_stands_alone(books):
    books.reconcile(funds_bill(books, SALE), funds_bill(books, ITS_FEE))
    assert changes(books) == [("fee", "CNY", 0, 8), ("payment", "CNY", 1250, 0)]


def test_alipays_two_bills_give_one_fee_and_return_it_once(books):
    returned = "L5\t,2026030122001\t,A1\t,茶,2026-03-01 15:20:03,支付宝\t,0.12,0.00,29.82,退费,\n"
    account = files.ALIPAY_ACCOUNT.replace("L4\t", returned + "L4\t").replace("共50.00元", "共50.12元")
    trades = (
        files.ALIPAY.replace("备注", "服务费（元）")
        .replace("45.00,\t,", "45.00,\t,-0.30")
        .replace("R1\t,", "R1\t,0.12")
    )
    books.reconcile(saved(books, account))
    assert sum(fee for *_, fee in changes(books)) == 18
    books.reconcile(saved(books, trades))
    assert sum(fee for *_, fee in changes(books)) == 18


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_stripes_balance_report_payout_report_and_payouts_export_count_once(books, order):
    rows = ["txn_1,2026-03-01 10:00:00,usd,1000.00,29.30,charge,ch_1", "txn_2,2026-03-01 11:00:00,usd,-70.70,0,fee,"]
    contents = [
        "\n".join([ITEMIZED, *rows, "txn_3,2026-03-02 00:18:07,usd,-900.00,0,payout,po_1", ""]),
        "\n".join([f"{ITEMIZED},automatic_payout_id", *(f"{one},po_1" for one in rows), ""]),
        files.STRIPE_PAYOUTS,
    ]
    for number in order:
        books.reconcile(saved(books, contents[number]))
    assert changes(books, end=march(10)) == [
        ("fee", "USD", 0, 7070),
        ("payment", "USD", 100000, 2930),
        ("payout", "USD", -90000, 0),
    ]
    payout = listed_payout(books, "po_1")
    assert (payout.amount_minor, payout.lines, payout.lines_net_minor, payout.due_at) == (90000, 2, 90000, march(3, 0))


def test_a_sum_refunded_so_far_is_converted_with_its_payment(books):
    header = "id,Created date (UTC),Amount,Amount Refunded,Currency,Converted Amount,Converted Currency,Fee"
    for so_far in ("20.00", "50.00"):
        books.reconcile(saved(books, f"{header}\nch_1,2026-03-01 10:00:00,100.00,{so_far},eur,110.00,usd,3.49\n"))
    assert changes(books) == [("payment", "USD", 11000, 349), ("refund", "USD", -3300, 0), ("refund", "USD", -2200, 0)]


def test_another_shops_lines_count_toward_their_payout_but_are_no_sales(make_books):
    books = make_books(accounts={"shared": {"order_prefix": "A"}})
    theirs = [row("B1", "P2", "20.00", fee="0.60", payout_id="po_1"), row("B2", "P3", "20.00", fee="0.60")]
    books.reconcile(table(books, FIRST_DAY[0], *theirs), account="shared")
    assert changes(books) == [("other", "CNY", 1940, 0), ("payment", "CNY", 1000, 30)]
    assert listed_payout(books, "po_1", "shared").lines_net_minor == 2910


def test_a_file_that_is_given_again_with_a_type_explained_counts_that_row_as_its_new_type_only(books):
    path = saved(books, files.STRIPE_ITEMIZED)
    books.reconcile(path)
    books.reconcile(
        saved(books, files.STRIPE_ITEMIZED.replace("txn_6,2026-03-01 15:00:00,usd,1.00,0,1.00,windfall,,,,,,\n", ""))
    )
    books.reconcile(path, options=ReadingOptions(types={"windfall": "fee"}))
    assert changes(books, kinds=list(BalanceKind)) == [("fee", "USD", 0, -100), ("fee", "USD", 0, 50)]


def test_two_alike_payouts_with_no_id_are_two(books):
    payouts = [row("", "", "5.00", "payout")] * 2
    books.reconcile(table(books, *payouts), table(books, *payouts, row("A1", "P1", "10.00")))
    assert changes(books, kinds=[BalanceKind.PAYOUT]) == [("payout", "CNY", -500, 0)] * 2


def test_a_fee_is_the_same_whether_its_file_is_read_by_columns_or_by_rows_and_however_it_is_rounded(books):
    whole, fractions = row("", "", "1.00", "fee"), [row("", f"F{n}", "0.004", "fee") for n in range(3)]
    books.reconcile(table(books, whole))
    books.reconcile(table(books, whole, *fractions))
    books.reconcile(table(books, *fractions[1:]))
    assert [fee for *_, fee in changes(books)] == [0, 0, 1, 100]


def test_retention_removes_an_orders_fees_and_leaves_its_payout_whole(make_books, clock):
    books = make_books(retention={"orders": "30d"})
    rows = [
        row(books.place("A1"), "P1", "10.00", fee="0.30", payout_id="po_1"),
        row(books.place("A2"), "P2", "10.00", fee="0.30"),
    ]
    books.reconcile(table(books, *rows), table(books, *reversed(rows)))
    clock.advance(days=31)
    prune(books.store)
    assert (books.count("orders"), books.count("balance_lines")) == (0, 1)
    assert listed_payout(books, "po_1").lines_net_minor == 970

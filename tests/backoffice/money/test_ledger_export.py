import csv
from datetime import UTC, date, datetime
from io import BytesIO

import pytest
from openpyxl import load_workbook

from closeout import workbooks
from closeout.backoffice.money import postings
from closeout.backoffice.money.export import LedgerExport
from closeout.backoffice.money.figures import Figure, Scope, totals
from closeout.backoffice.periods import Period
from tests.support.books import FINANCE, march
from tests.support.commands import run
from tests.support.console import sign_in
from tests.support.payouts import ACCOUNTS, PayoutDesk, credit, line

on_sqlite = pytest.mark.parametrize("database", ["sqlite"])
MARCH = Period.month_of(date(2026, 3, 1))


def exported(desk, *names, period=MARCH, **which):
    text = b"".join(LedgerExport(desk.store, FINANCE, period, **which).as_csv()).decode("utf-8-sig")
    return [",".join(row[name] for name in names) for row in csv.DictReader(text.splitlines())]


def test_there_is_a_row_for_each_allocation_fee_and_payout_and_none_for_the_payouts_credit(month, monkeypatch):
    monkeypatch.setattr(postings, "ROWS_PER_READ", 1)
    names = ("at", "account", "kind", "order_no", "payment_id", "amount", "fee", "currency", "payout_id", "status")
    assert exported(month, *names) == [
        "2026-03-01T10:00:00+00:00,cards,payment,A1,ch_1,200.00,6.10,CNY,po_1,",
        "2026-03-01T10:00:00+00:00,cards,refund,A1,re_1,-30.00,0.00,CNY,po_1,",
        "2026-03-01T10:00:00+00:00,cards,payment,A2,ch_2,100.00,3.43,CNY,po_1,",
        "2026-03-01T10:00:00+00:00,cards,refund,A2,re_2,-25.00,0.00,CNY,po_1,",
        "2026-03-01T10:00:00+00:00,cards,fee,,fee_1,-5.00,0.00,CNY,po_1,",
        "2026-03-02T10:00:00+00:00,cards,payout,,po_1,-230.47,0.00,CNY,po_1,differs",
        "2026-03-02T12:00:00+00:00,default,payment,API,P-API,7.00,,CNY,,",
        "2026-03-03T10:00:00+00:00,cards,payment,A3,ch_3,50.00,1.75,CNY,,",
        "2026-03-31T10:00:00+00:00,cards,chargeback,A3,du_1,-20.00,0.00,CNY,,",
    ]
    assert round(sum(map(float, exported(month, "net", account="cards"))), 2) == 28.25


def test_a_payment_at_the_months_edge_is_in_the_month_of_its_line_as_on_the_money_page(desk, clock):
    clock.advance(days=33)
    april = datetime(2026, 4, 1, tzinfo=UTC)
    desk.pay(desk.place("IN"), id="ch_1", at=april)
    desk.pay(desk.place("OUT", 2000), 2000, "ch_2", at=march(31, 23, 59))
    desk.from_gateway(
        ["IN", "ch_1", "10.00", "CNY", "2026-03-31T23:59:58Z", "payment", "0.50", ""],
        ["OUT", "ch_2", "20.00", "CNY", "2026-04-01T00:00:01Z", "payment", "0.70", ""],
    )
    names = ("at", "order_no", "net")
    assert exported(desk, *names) == ["2026-03-31T23:59:58+00:00,IN,9.50"]
    assert exported(desk, *names, period=Period.month_of(april.date())) == ["2026-04-01T00:00:01+00:00,OUT,19.30"]
    with desk.store.read() as tx:
        assert totals(tx, Scope(*MARCH.bounds(UTC)))["cards", "CNY"][Figure.NET].amount_minor == 950


@on_sqlite
def test_a_refund_that_only_a_running_total_lists_has_one_row(desk):
    desk.place("A1")
    export = (
        "id,Created date (UTC),Amount,Amount Refunded,Currency,Fee,order_no (metadata)\n"
        "ch_1,2026-03-01 10:00:00,10.00,4.00,cny,0.50,A1\n"
    )
    desk.reconcile(desk.table(export), account="cards")
    assert exported(desk, "account", "kind", "net") == ["cards,payment,9.50", "cards,refund,-4.00"]


@on_sqlite
def test_fees_of_one_instant_are_all_exported_across_batches(desk, monkeypatch):
    monkeypatch.setattr(postings, "ROWS_PER_READ", 2)
    desk.from_gateway(*(line("fee", f"{n}.00", f"fee_{n}") for n in range(1, 6)))
    assert exported(desk, "amount") == ["-1.00", "-2.00", "-3.00", "-4.00", "-5.00"]


@on_sqlite
def test_a_payout_that_only_its_lines_name_has_a_row_too(desk):
    desk.from_gateway(line("payment", "10.00", "ch_1", desk.place(), "1.00"))
    assert exported(desk, "kind", "amount", "payout_id") == ["payment,10.00,po_1", "payout,-9.00,po_1"]


@on_sqlite
def test_the_fee_of_a_combined_payment_is_shared_among_its_orders_to_the_cent(desk, monkeypatch):
    monkeypatch.setattr(postings, "ROWS_PER_READ", 2)
    for order_no in ("C1", "C2", "C3"):
        desk.place(order_no)
    desk.from_gateway(line("payment", "30.00", "ch_1", "C1 C2 C3", "1.00", payout_id=""))
    assert exported(desk, "order_no", "amount", "fee", "net") == [
        "C1,10.00,0.33,9.67",
        "C2,10.00,0.33,9.67",
        "C3,10.00,0.34,9.66",
    ]


@on_sqlite
def test_a_fee_in_another_currency_than_its_payment_has_a_row_of_its_own(desk):
    desk.place("A1", 10_000, "EUR")
    report = desk.table(
        "balance_transaction_id,created_utc,currency,gross,fee,net,reporting_category,source_id,"
        "customer_facing_amount,customer_facing_currency,payment_metadata[order_no]\n"
        "txn_1,2026-03-01 10:00:00,usd,108.00,3.43,104.57,charge,ch_1,100.00,eur,A1\n"
    )
    desk.reconcile(report, account="cards")
    assert exported(desk, "kind", "order_no", "amount", "fee", "currency", "net", "net_currency") == [
        "payment,A1,100.00,0.00,EUR,108.00,USD",
        "fee,A1,-3.43,0.00,USD,-3.43,USD",
    ]


@on_sqlite
def test_money_for_no_order_is_marked_and_text_is_no_formula(desk):
    desk.from_gateway(line("payment", "1.00", "ch_1", "=1+1", payout_id=""))
    desk.from_bank(credit("Who is this", "2.00"))
    assert exported(desk, "account", "order_no", "payment_id", "status") == [
        "cards,'=1+1,ch_1,unallocated",
        "bank,,,unallocated",
    ]


@on_sqlite
def test_days_and_times_are_the_business_time_zones(make_world, tmp_path):
    desk = PayoutDesk(make_world(accounts=ACCOUNTS, timezone="Asia/Shanghai"), tmp_path)
    desk.pay(desk.place("BEFORE"), at=march(1, 15, 59))
    desk.pay(desk.place("AFTER"), at=march(1, 16))
    assert exported(desk, "at", "order_no", period=Period.of_day(date(2026, 3, 2))) == [
        "2026-03-02T00:00:00+08:00,AFTER"
    ]


@on_sqlite
@pytest.mark.slow
def test_the_button_gives_a_workbook_that_goes_on_to_further_sheets(month, monkeypatch):
    monkeypatch.setattr(workbooks, "ROWS_PER_SHEET", 4)
    page = sign_in(month, "viewer").get("/money/ledger.xlsx?from=2026-03-01&to=2026-03-31&account=cards")
    book = load_workbook(BytesIO(page.data))
    assert {sheet.title: sheet.max_row for sheet in book} == {"ledger": 5, "ledger 2": 5}
    first = [cell.value for cell in book["ledger"][2]]
    assert first[:9] == [datetime(2026, 3, 1, 10), "cards", "payment", "A1", "ch_1", 200, 6.1, "CNY", "po_1"]  # noqa: DTZ001
    assert [row.actor for row in month.audit() if row.action == "ledger.exported"] == ["vera"]


@pytest.mark.slow
@on_sqlite
def test_the_commands_write_a_period_and_refuse_a_wrong_one(month, home, tmp_path):
    days = ("--from", "2026-03-01", "--to", "2026-03-31")
    done = run(home, "ledger", "export", *days, "--out", tmp_path / "march.xlsx")
    assert (done.stdout, load_workbook(tmp_path / "march.xlsx").active.max_row) == (
        f"Wrote {tmp_path / 'march.xlsx'}. Rows: 9.\n",
        10,
    )
    assert "Fees: 16.28 CNY." in run(home, "report", *days, "--out", tmp_path / "march.html").stdout
    backwards = run(home, "ledger", "export", "--from", "2026-03-02", "--to", "2026-03-01", "--out", tmp_path / "no")
    assert backwards.stderr == "Error: The period ends on 2026-03-01, before it begins on 2026-03-02.\n"
    assert "both --from and --to" in run(home, "report", *days[:2], "--out", tmp_path / "no").stderr

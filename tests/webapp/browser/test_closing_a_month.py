"""A month of Stripe, WeChat Pay and bank files, with a short payout and a wrong fee, goes to a signed-off report."""

import csv
import re
from datetime import UTC, date, datetime, time

import pytest
from playwright.sync_api import expect

from closeout.backoffice.periods import Period
from tests.support.bills import Entry, write_wechat
from tests.support.browser import assert_accessible, log_in
from tests.support.installation import Installation
from tests.webapp.browser.test_yesterdays_bill import press, shows

SETTINGS = """
[accounts.stripe]
pays_out_to = "bank"
agreed_rate = "2.9% + 0.30 USD"

[accounts.wechat]
pays_out_to = "bank"
agreed_rate = "0.6%"

[accounts.bank]
"""
MONTH = Period.month_before(Period.month_before(date.today()).first)  # noqa: DTZ011
ORDERS = {
    "S1": (10_000, "USD"),
    "S2": (20_000, "USD"),
    "S3": (5_000, "USD"),
    "W1": (50_000, "CNY"),
    "W2": (30_000, "CNY"),
}


def day(number):
    return MONTH.first.replace(day=number)


def stripe_files(folder):
    """The balance report, and the payout reconciliation report that lists its lines again. S2's fee should be 6.10."""
    header = "balance_transaction_id,created_utc,currency,gross,fee,net,reporting_category,source_id"
    header += ",payment_metadata[order_no]"
    paid_out = {
        f"txn_1,{day(1)} 10:00:00,usd,100.00,3.20,96.80,charge,ch_1,S1": "po_1First",
        f"txn_3,{day(10)} 10:00:00,usd,200.00,8.10,191.90,charge,ch_2,S2": "po_2Second",
        f"txn_4,{day(11)} 10:00:00,usd,-20.00,0.00,-20.00,refund,re_1,S1": "po_2Second",
    }
    others = [
        f"txn_2,{day(3)} 10:00:00,usd,-96.80,0.00,-96.80,payout,po_1First,",
        f"txn_5,{day(12)} 10:00:00,usd,-171.90,0.00,-171.90,payout,po_2Second,",
        f"txn_6,{MONTH.last} 10:00:00,usd,50.00,1.75,48.25,charge,ch_3,S3",
    ]
    (balance := folder / "balance.csv").write_text("\n".join([header, *sorted([*paid_out, *others]), ""]))
    by_payout = [f"{header},automatic_payout_id", *map(",".join, paid_out.items()), ""]
    (payouts := folder / "payouts.csv").write_text("\n".join(by_payout))
    return balance, payouts


def wechat_files(folder):
    """A trade bill, and a funds bill that lists its first trade and fee again, with a withdrawal."""
    first, last = (datetime.combine(one, time(4), UTC) for one in (day(1), MONTH.last))
    trades = [Entry("W1", "4201", 50_000, first, fee_minor=300), Entry("W2", "4202", 30_000, last, fee_minor=180)]
    (funds := folder / "funds.csv").write_text(f"""\
记账时间,微信支付业务单号,资金流水单号,业务名称,业务类型,收支类型,收支金额(元),账户结余(元),资金变更提交申请人,备注,业务凭证号
`{day(1)} 12:00:00,`4201,`4201,`交易,`交易,`收入,`500.00,`500.00,`system,`,`W1
`{day(1)} 12:00:00,`4201,`4201,`交易,`扣除交易手续费,`支出,`3.00,`497.00,`system,`,`W1
`{day(5)} 12:00:00,`190001,`190001,`充值/提现,`提现,`支出,`497.00,`0.00,`system,`,`
资金流水总笔数,收入笔数,收入金额,支出笔数,支出金额
`3.0,`1.0,`500.00,`2.0,`500.00
""")
    return write_wechat(folder / "trades.csv", trades), funds


def bank_file(path):
    """Stripe's second payout arrives 10.00 short."""
    path.write_text(f"""\
Date,Description,Payee,Amount,Currency,Balance
{day(1)},Rent,Landlord,-1.00,USD,99.00
{day(5)},STRIPE po_1First,Stripe,96.80,USD,195.80
{day(6)},Tenpay,Tenpay,497.00,CNY,497.00
{day(14)},STRIPE po_2Second,Stripe,161.90,USD,357.70
{MONTH.last},Rent,Landlord,-1.00,USD,356.70
""")
    return path


def upload(page, path, account):
    press(page, "Reconciliation", "link")
    press(page, "Upload a statement", "link")
    page.get_by_label("Statement file").set_input_files(path)
    page.locator("select[name=account]").select_option(account)
    press(page, "Upload and preview")
    press(page, "Run it for real")
    page.wait_for_url(re.compile("/runs/"))
    shows(page, "Done")


@pytest.mark.slow
def test_a_month_goes_to_a_signed_off_report_with_the_short_payout_and_the_wrong_fee_found(page, home, tmp_path):
    with Installation(home, toml=SETTINGS) as shop:
        shop.up()
        for order_no, (amount_minor, currency) in ORDERS.items():
            shop.world.place(order_no, amount_minor, currency, seconds=3600)
        log_in(page, shop.url, shop.world, "operator")
        upload(page, bank_file(tmp_path / "bank.csv"), "bank")
        for path in stripe_files(tmp_path):
            upload(page, path, "stripe")
        for path in wechat_files(tmp_path):
            upload(page, path, "wechat")

        press(page, "Money", "link")
        for title, figures in (
            ("stripe · USD", r"Sales\s+350\.00.*Fees\s+-13\.05.*Paid out\s+-268\.70.*the gateway\s+48\.25"),
            ("wechat · CNY", r"Sales\s+800\.00.*Fees\s+-4\.80.*Paid out\s+-497\.00.*the gateway\s+298\.20"),
        ):
            expect(page.get_by_role("table", name=title)).to_contain_text(re.compile(figures, re.DOTALL))
        assert_accessible(page)
        with page.expect_download() as download:
            press(page, "Export the ledger (CSV)", "link")
        rows = list(csv.DictReader(download.value.path().read_text(encoding="utf-8-sig").splitlines()))
        assert sorted(row["kind"] for row in rows) == ["payment"] * 5 + ["payout"] * 3 + ["refund"]
        press(page, "po_2Second", "link")
        shows(page, re.compile(r"161\.90.*S2", re.DOTALL))
        page.go_back()

        press(page, "Report and sign-off", "link")
        press(page, "Make the report")
        shows(page, re.compile(r"Fee differs #\d\s+S2\s+stripe\s+2\.00 USD"))
        shows(page, re.compile(r"Payout differs #\d\s+–\s+stripe\s+10\.00 USD"))
        press(page, "Sign off")
        page.get_by_role("dialog").get_by_role("checkbox").check()  # Beijing's last day ends before ours
        page.get_by_role("dialog").get_by_label("Note").fill("Both are raised with Stripe")
        assert_accessible(page)
        press(page, "Sign it off")
        shows(page, "Nothing has changed since the sign-off.")
        assert_accessible(page)

        press(page, "HTML", "link")
        shows(page, re.compile(r"Signed off by otto at .*: Both are raised with Stripe"))
        expect(page.get_by_role("row", name="po_2Second")).to_contain_text(re.compile(r"Differs.*161\.90−10\.00"))
        expect(page.get_by_role("row", name="ch_2")).to_contain_text(re.compile(r"6\.108\.102\.00"))
        assert {case["kind"] for case in shop.api("/cases")["cases"]} == {"fee_mismatch", "payout_mismatch"}

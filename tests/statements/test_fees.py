"""The fees and payouts that each format's reader finds."""

import pytest

from closeout.clock import from_ms, rfc3339
from closeout.statements import PaymentBatch, open_statement
from tests.support import provider_files as files
from tests.support.bills import Entry, write_wechat

HEADER = "order_no,payment_id,amount,currency,paid_at,type,fee,payout_id\n"
AT = "2026-03-01 10:00:00"


def settled(statement):
    """(kind, currency, gross, fee, payout id) of each line that has a settlement."""
    return [(line.kind or line.settlement.kind, *line.settlement[:4]) for line in statement.lines if line.settlement]


def fees(statement):
    return [line.settlement and line.settlement.fee_minor for line in statement.lines]


def payments(*cells, currency="USD"):
    return HEADER + "".join(f"A{n},P{n},10,{currency},{AT},payment,{cell},\n" for n, cell in enumerate(cells))


@pytest.mark.parametrize("by_rows", ["", "Total,,,,,,,\nx,y,z,,,other,,\n"])
def test_a_plain_table_gives_each_line_its_fee_and_its_payout(read, by_rows):
    statement = read(
        f"{HEADER}A1,P1,100.00,USD,{AT},payment,3.20,po_1\n"
        f"A1,R1,-10.00,USD,{AT},refund,-0.29,po_1\n"
        f"A2,D1,20.00,USD,{AT},chargeback,15.00,po_1\n"
        f",F1,-5.00,USD,{AT},fee,,po_1\n"
        f",F2,0.00,USD,{AT},fee,-1.00,po_1\n"
        f",X1,-2.00,USD,{AT},other,,po_1\n"
        f",,46.09,USD,{AT},payout,,po_1\n"
        f",po_2,-7.00,USD,{AT},payout,0.25,\n"
        f",,7.00,USD,{AT},payout_reversal,,po_2\n"
        f",X2,99.00,USD,{AT},other,,\n{by_rows}"
    )
    assert settled(statement) == [
        ("payment", "USD", 10000, 320, "po_1"),
        ("refund", "USD", -1000, -29, "po_1"),
        ("chargeback", "USD", -2000, 1500, "po_1"),
        ("fee", "USD", 0, 500, "po_1"),
        ("fee", "USD", 0, -100, "po_1"),
        ("other", "USD", -200, None, "po_1"),
        ("payout", "USD", -4609, None, "po_1"),
        ("payout", "USD", -700, 25, "po_2"),
        ("payout_reversal", "USD", 700, None, "po_2"),
    ]
    assert statement.sums == {"USD": (1, 10000, 1, 1000)}


def test_a_table_that_writes_charged_fees_with_a_minus_sign_is_read_the_other_way_round(read):
    assert fees(read(payments("-0.30", "-0.30") + f"A1,R1,10,USD,{AT},refund,0.30,\n")) == [30, 30, -30]


def test_fractions_of_a_cent_are_carried_on_so_that_the_fees_add_up(read):
    assert fees(read(payments(*["0.004"] * 5, "0.30"))) == [0, 1, 0, 1, 0, 30]
    assert fees(read(payments("3.6", "3.6", currency="JPY"))) == [4, 3]


def test_a_fee_is_in_minor_units_where_the_amounts_are(read):
    assert fees(read(payments("3"), amount_unit="minor")) == [3]


def test_a_cell_that_says_there_is_no_fee_gives_none(read):
    assert fees(read(payments("", "-", "n/a", "0.00"))) == [None, None, None, 0]


def test_a_fee_that_is_no_amount_refuses_the_file_unless_the_column_is_left_out(read):
    assert str(read.refusal(payments("0.30", "2.9%"))).startswith("Line 3, column fee: '2.9%' is not an amount.")
    assert fees(read(payments("0.30", "2.9%"), without=["fee"])) == [None, None]


def test_a_payout_that_cannot_be_read_is_reported_and_does_not_refuse_the_file(read):
    statement = read(payments("0.30") + f",,9.70,,{AT},payout,,po_1\n,,0,,{AT},fee,,\n")
    assert statement.unknown_types == {"payout (currency?)": 1}


def test_a_person_can_say_that_a_type_is_a_fee_or_a_payout(read):
    table = f"Ref,Sum,When,What,Cost\nA1,10.00,{AT},sale,0.30\n,1.00,{AT},Gebühr,\n,8.70,{AT},Auszahlung,\n"
    columns = {"order_no": "Ref", "amount": "Sum", "paid_at": "When", "type": "What", "fee": "Cost"}
    statement = read(table, columns=columns, currency="EUR", types={"Gebühr": "fee", "Auszahlung": "payout"})
    assert settled(statement) == [
        ("payment", "EUR", 1000, 30, None),
        ("fee", "EUR", 0, 100, None),
        ("payout", "EUR", -870, None, None),
    ]


def test_a_column_named_fee_that_is_mapped_as_the_amount_is_no_fee(read):
    columns = {"order_no": "Member", "amount": "Fee", "paid_at": "When"}
    assert settled(read(f"Member,Fee,When\nA1,10.00,{AT}\n", columns=columns, currency="EUR")) == []


def test_a_payout_counts_while_it_is_on_its_way_but_not_if_it_failed(read):
    rows = [f",po_{n},5.00,USD,{AT},payout,{state}\n" for n, state in enumerate(["paid", "in_transit", "failed"])]
    statement = read("order_no,payment_id,amount,currency,paid_at,type,status\n" + "".join(rows))
    assert [payout_id for *_, payout_id in settled(statement)] == ["po_0", "po_1"]


def test_a_banks_own_fee_column_is_no_gateways_fee(read):
    assert settled(read("Date,Description,Amount,Fee,Currency,Balance\n2026-03-01,A1,10.00,0.20,EUR,9.80\n")) == []


def test_payments_with_fees_are_still_read_by_whole_columns(tmp_path):
    plain = tmp_path / "plain.csv"
    plain.write_text(payments("0.06", "0.12"))
    bill = write_wechat(tmp_path / "bill.csv", [Entry(f"A{n}", f"P{n}", 1000, fee_minor=6 * n) for n in (1, 2)])
    for path in (plain, bill):
        (batch,) = open_statement(path).parts()
        assert isinstance(batch, PaymentBatch)
        assert batch.settlements == ([1000, 1000], [6, 12], ["", ""])


def test_wechats_trade_bill_returns_the_fee_with_a_refund_that_did_not_fail(read, tmp_path):
    entries = [
        Entry("A1", "P1", 10000, fee_minor=60),
        Entry("A1", "R1", 5000, type="refund", fee_minor=-30),
        Entry("A1", "R2", 1000, type="refund", fee_minor=-6, refund_state="FAIL"),
    ]
    bill = write_wechat(tmp_path / "bill.csv", entries).read_bytes()
    assert settled(read(bill)) == [("payment", "CNY", 10000, 60, None), ("refund", "CNY", -5000, -30, None)]
    with_a_coupon = read(bill.replace(b"`CNY,`100.00", b"`CNY,`90.00"))
    assert (with_a_coupon.brief[0][2], settled(with_a_coupon)[0][2]) == (10000, 9000)


def test_wechats_funds_bill_has_fees_withdrawals_and_top_ups(read):
    more = [("提现", "支出", "W1"), ("提现", "收入", "W1"), ("充值/提现", "收入", "T1")]
    rows = "".join(
        f"`2026-03-01 12:00:00,`{no},`F,`充值/提现,`{word},`{way},`9.00,`0,`s,`,`\n" for word, way, no in more
    )
    statement = read(files.WECHAT_FUNDS.replace("资金流水总笔数", rows + "资金流水总笔数"))
    assert settled(statement) == [
        ("fee", "CNY", 0, 8, None),
        ("refund", "CNY", -300, -2, None),
        ("payout", "CNY", -900, None, "W1"),
        ("payout_reversal", "CNY", 900, None, "W1"),
        ("other", "CNY", 900, None, None),
    ]
    assert statement.lines[1].settlement.related_id == "4201"


def test_alipays_trade_bill_settles_what_the_merchant_received(read):
    bill = (
        files.ALIPAY.replace("备注", "服务费（元）")
        .replace("45.00,\t,", "45.00,\t,-0.27")
        .replace("R1\t,", "R1\t,0.11")
    )
    assert settled(read(bill)) == [("payment", "CNY", 4500, 27, None), ("refund", "CNY", -1800, -11, None)]


def test_alipays_account_bill_has_fees_withdrawals_and_purchases(read):
    withdrawal = "L5\t,W1\t,\t,,2026-03-01 17:00:00,银行\t,0.00,-20.00,0.70,提现,\n"
    statement = read(files.ALIPAY_ACCOUNT.replace("L4\t", withdrawal + "L4\t"))
    assert settled(statement) == [
        ("fee", "CNY", 0, 30, None),
        ("payout", "CNY", -2000, None, "W1"),
        ("other", "CNY", -900, None, None),
    ]


def test_stripes_itemized_report_settles_in_the_balances_currency(read):
    assert settled(read(files.STRIPE_ITEMIZED)) == [
        ("payment", "USD", 1080, 50, None),
        ("refund", "USD", -216, 0, None),
        ("refund_reversal", "USD", 216, 0, None),
        ("chargeback", "USD", -1080, 1500, None),
        ("fee", "USD", 0, 50, None),
        ("other", "USD", 100, 0, None),
    ]


def test_stripes_payout_report_gives_the_lines_of_each_payout(read):
    statement = read(
        "balance_transaction_id,created_utc,currency,gross,net,reporting_category,source_id,automatic_payout_id,"
        f"automatic_payout_effective_at_utc\ntxn_1,{AT},usd,10.00,9.41,charge,ch_1,po_2,2026-03-04 00:00:00\n"
        f"txn_2,{AT},usd,-0.0125,-0.0125,fee,,po_2,\ntxn_3,{AT},usd,5.00,5.00,payout_reversal,po_1,po_2,\n"
    )
    assert settled(statement) == [
        ("payment", "USD", 1000, 59, "po_2"),
        ("fee", "USD", 0, 1, "po_2"),
        ("payout_reversal", "USD", 500, 0, "po_2"),
    ]
    assert rfc3339(from_ms(statement.lines[0].settlement.due_ms)).startswith("2026-03-04")
    assert statement.lines[2].settlement.own_id == "po_1"


def test_a_fee_in_stripes_payments_export_includes_its_tax(read):
    statement = read(
        "id,Created date (UTC),Amount,Currency,Fee,Taxes On Fee\n"
        f"ch_1,{AT},100.00,aud,3.45,0.35\nch_2,{AT},100.00,aud,3.80,\n"
    )
    assert fees(statement) == [380, 380]


def test_stripes_payments_export_converts_refunds_and_disputes_with_their_payment(read):
    statement = read(
        "id,Created date (UTC),Amount,Amount Refunded,Currency,Converted Amount,Converted Amount Refunded,"
        f"Converted Currency,Fee,Dispute Status,Transfer\nch_1,{AT},1000,200,jpy,6.50,1.31,usd,0.55,lost,po_1\n"
    )
    assert settled(statement) == [
        ("payment", "USD", 650, 55, "po_1"),
        ("refund", "USD", -131, None, None),
        ("chargeback", "USD", -650, None, None),
    ]
    assert statement.lines[0].settlement.is_excerpt


@pytest.mark.parametrize(
    "table",
    [
        files.STRIPE_PAYOUTS.replace("03-21 00:00,paid", "03-21 00:00,failed"),
        "payout_id,effective_at_utc,currency,gross,fee,net,reporting_category,payout_expected_arrival_date\n"
        f"po_1,{AT},usd,900.00,0.00,900.00,payout,2026-03-03\npo_2,{AT},usd,400.00,0.00,400.00,payout,2026-03-21\n"
        f"po_2,{AT},usd,-400.00,0.00,-400.00,payout_reversal,2026-03-21\n",
    ],
)
def test_a_stripe_payout_that_failed_comes_back(read, table):
    statement = read(table)
    assert settled(statement) == [
        ("payout", "USD", -90000, 0, "po_1"),
        ("payout", "USD", -40000, 0, "po_2"),
        ("payout_reversal", "USD", 40000, 0, "po_2"),
    ]
    assert rfc3339(from_ms(statement.lines[0].settlement.due_ms)).startswith("2026-03-03")
    assert statement.period is None


def test_a_balance_history_says_which_payouts_may_have_lines_outside_its_days(read):
    def week(n, day, paid_out):
        charge = f"txn_c{n},charge,ch_{n},10.00,0,usd,2026-03-{day:02} 10:00,po_{n}\n"
        return charge + (
            f"txn_p{n},payout,po_{n},-{paid_out},0,usd,2026-03-{day + 3:02} 10:00,po_{n}\n" * bool(paid_out)
        )

    weeks = week(1, 1, "30.00") + week(2, 8, "9.00") + week(3, 15, "30.00") + week(4, 22, "")
    statement = read("id,Type,Source,Amount,Fee,Currency,Created (UTC),Transfer\n" + weeks)
    excerpts = {line.settlement.payout_id: line.settlement.is_excerpt for line in statement.lines if line.kind}
    assert excerpts == {"po_1": True, "po_2": False, "po_3": False, "po_4": True}
    assert statement.period == ("2026-03-01T00:00", "2026-03-23T00:00")


def test_paypals_activity_has_fees_and_withdrawals_and_a_hold_changes_nothing(read):
    more = [
        "General Withdrawal,Pending,USD,-100.00,-1.00,W1,",
        "General Withdrawal,Denied,USD,-7.00,0.00,W2,",
        "Reversal of ACH Withdrawal Transaction,Completed,USD,100.00,0.00,W3,W1",
        "Chargeback Fee,Completed,USD,-20.00,0.00,F1,T1",
    ]
    assert settled(read(files.PAYPAL + "".join(f"14/04/2026,08:00:00,PDT,{row},\n" for row in more))) == [
        ("payment", "USD", 165375, 7307, None),
        ("other", "USD", -900, 0, None),
        ("refund", "USD", -5375, -100, None),
        ("payout", "USD", -10000, 100, "W1"),
        ("payout_reversal", "USD", 10000, 0, "W1"),
        ("fee", "USD", 0, 2000, None),
    ]


def test_paypals_settlement_report_writes_fees_in_hundredths_with_a_side(read):
    rows = [
        ("T0006", "CR,5200,USD,DR,181"),
        ("T1107", "DR,1000,USD,CR,29"),
        ("T0400", "DR,4048,USD,,"),
        ("T0106", "DR,2000,USD,,"),
    ]
    report = (
        "CH,Transaction ID,Transaction Event Code,Transaction Completion Date,Transaction Debit or Credit,"
        "Gross Transaction Amount,Gross Transaction Currency,Fee Debit or Credit,Fee Amount\n"
    ) + "".join(f"SB,X{n},{code},2026/04/03 07:45:53 -0700,{rest}\n" for n, (code, rest) in enumerate(rows))
    assert settled(read(report)) == [
        ("payment", "USD", 5200, 181, None),
        ("refund", "USD", -1000, -29, None),
        ("payout", "USD", -4048, None, "X2"),
        ("fee", "USD", 0, 2000, None),
    ]


def test_the_lines_of_an_adyen_batch_add_up_to_its_payout(read):
    header, *rows = files.ADYEN_SETTLEMENT.splitlines()
    rows = [f"{rows[0]},0.50,0.39", *(f"{row},," for row in rows[1:])]
    rows += [
        f",,2026-03-03 02:00:00,CET,{rest},," for rest in ("Fee,Fees,,,,USD,1.80,", "Balancetransfer,,,,,USD,,1.80")
    ]
    statement = read("\n".join([f"{header},Markup (NC),Interchange (NC)", *rows, ""]))
    assert settled(statement) == [
        ("payment", "USD", 5600, 89, "TX1"),
        ("refund", "USD", -11, None, "TX1"),
        ("chargeback", "USD", -100, 200, "TX1"),
        ("payout", "USD", -5200, None, "TX1"),
        ("fee", "USD", 0, 180, "TX1"),
        ("other", "USD", 180, None, "TX1"),
    ]
    assert sum(line.settlement.net_minor for line in statement.lines) == 0


def test_adyens_accounting_report_gives_a_payments_fee_once(read):
    header, *rows = files.ADYEN_ACCOUNTING.splitlines()
    rows = [row + (",EUR,9.20,0.38" if "Settle" in row else ",,,") for row in rows]
    statement = read("\n".join([f"{header},Settlement Currency,Payable (SC),Commission (SC)", *rows, ""]))
    assert settled(statement) == [("payment", "EUR", 958, 38, None)]

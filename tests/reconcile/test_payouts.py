import pytest
from click.testing import CliRunner

from closeout.backoffice.casework import corrections, resolutions
from closeout.backoffice.casework.payout_matches import match_payout, unmatch_payout
from closeout.errors import Conflict, Refusal
from closeout.orders.cases import find_cases
from closeout.reconcile.payouts import listing
from closeout.reconcile.payouts.arrival import follow_between_runs
from closeout.reconcile.payouts.model import Payout
from closeout.reconcile.payouts.naming import PayoutNames
from tests.support.bank import bank_file, transfer
from tests.support.payouts import ACCOUNTS, PayoutDesk, credit, line, payout, rent
from tests.support.provider_files import ADYEN_SETTLEMENT, WECHAT_FUNDS
from webapp.cli import main

ARRIVED, IN_TRANSIT, MISSING = ("arrived", 23_047), ("in_transit", None), ("missing", None)


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def desk(make_world, tmp_path):
    return PayoutDesk(make_world(accounts=ACCOUNTS), tmp_path)


def match(desk, text, row=0):
    seen = desk.payouts()[row]
    desk.act(match_payout, seen.id, desk.credit_id(text), "The bank confirms it", seen_minor=seen.arrived_minor)


def unmatch(desk, text):
    desk.act(unmatch_payout, desk.payouts()[0].id, desk.credit_id(text), "It is a loan")


@pytest.mark.parametrize("text", ["CARDS LTD po_1", "CARDS LTD"])
def test_a_payouts_credit_is_never_an_unknown_order(desk, text):
    desk.sell_and_pay_out()
    assert desk.arrivals() == {"po_1": IN_TRANSIT}
    assert desk.found(desk.from_bank(credit(text), dry_run=True)) == {}
    assert desk.arrivals() == {"po_1": IN_TRANSIT}
    assert desk.found(desk.from_bank(credit(text))) == {}
    assert desk.arrivals() == {"po_1": ARRIVED}
    with desk.store.read() as tx:
        assert find_cases(tx) == []


@pytest.mark.parametrize("text", ["CARDS LTD po_1", "CARDS LTD"])
@pytest.mark.parametrize("was_accepted", [False, True])
def test_a_credit_that_was_booked_before_its_payout_leaves_its_case(desk, text, was_accepted):
    desk.from_bank(credit(text), transfer("Interest", "0.12"))
    if was_accepted:
        desk.accept_cases()
    desk.from_gateway(payout())
    assert desk.arrivals() == {"po_1": ARRIVED}
    assert desk.owed() == ([] if was_accepted else [("unknown_order", 12)])


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def test_a_short_payout_is_a_case_for_the_difference_until_the_rest_arrives(desk):
    desk.sell_and_pay_out()
    desk.from_bank(credit("PO 1", "220.47"))
    assert (desk.arrivals(), desk.owed()) == ({"po_1": ("differs", 22_047)}, [("payout_mismatch", 1000)])
    rest = desk.from_bank(credit("Rest of po_1", "10.00", day=5))
    assert (desk.arrivals(), desk.owed()) == ({"po_1": ARRIVED}, [])
    assert desk.withdraw(rest).payouts == 1
    assert desk.owed() == [("payout_mismatch", 1000)]


def test_a_payout_must_equal_its_lines(desk):
    desk.sell_and_pay_out("228.47")
    desk.from_bank(credit("po_1", "228.47"))
    assert desk.arrivals() == {"po_1": ("differs", 22_847)}
    assert (desk.only_case().params["cause"], desk.only_case().amount_minor) == ("lines", 200)
    desk.from_gateway(line("fee", "2.00", "fee_2"))
    assert (desk.arrivals(), desk.owed()) == ({"po_1": ("arrived", 22_847)}, [])


def test_a_payout_is_missing_only_once_the_banks_statements_cover_its_wait(desk):
    desk.from_gateway(payout(day=2))
    desk.from_bank(rent(1), rent(6))
    assert (desk.arrivals(), desk.owed()) == ({"po_1": IN_TRANSIT}, [])
    desk.from_bank(rent(7))
    assert (desk.arrivals(), desk.owed()) == ({"po_1": MISSING}, [("payout_missing", 23_047)])
    desk.from_bank(rent(8), credit("po_1", day=20))
    assert (desk.arrivals(), desk.owed()) == ({"po_1": ARRIVED}, [])


def test_a_gap_in_the_banks_statements_keeps_a_payout_in_transit_until_it_is_accepted(desk):
    desk.from_gateway(payout(day=2))
    desk.from_bank(rent(1), rent(3))
    desk.from_bank(rent(5), rent(20))
    assert (desk.arrivals(), desk.case_kinds()) == ({"po_1": IN_TRANSIT}, ["statement_gap"])
    desk.accept_cases()
    follow_between_runs(desk.store)
    assert desk.arrivals() == {"po_1": MISSING}


@pytest.mark.parametrize(
    ("row", "account"),
    [
        (credit(day=9), "bank"),
        (credit(amount="230.46"), "bank"),
        (credit("CARDS LTD po_2"), "bank"),
        (credit("po_1"), "default"),
    ],
    ids=["too late", "another amount", "another payout's id", "another account"],
)
def test_a_credit_that_does_not_fit_stays_an_unknown_order(desk, row, account):
    desk.from_gateway(payout())
    desk.from_bank(row, account=account)
    assert (desk.arrivals(), desk.case_kinds()) == ({"po_1": IN_TRANSIT}, ["unknown_order"])


def test_a_buyers_transfer_of_the_same_amount_pays_its_order_and_not_the_payout(desk):
    desk.place("B1010", 23_047)
    desk.from_gateway(payout())
    desk.from_bank(transfer("Order B1010", "230.47", day=3))
    assert (desk.arrivals(), desk.state("B1010")) == ({"po_1": IN_TRANSIT}, "paid")


def test_an_order_that_arrives_later_takes_its_transfer_back_from_a_payout(desk):
    desk.from_gateway(payout())
    desk.from_bank(transfer("Order B1010", "230.47", day=3))
    desk.place("B1010", 23_047)
    follow_between_runs(desk.store)
    assert (desk.arrivals(), desk.state("B1010")) == ({"po_1": IN_TRANSIT}, "paid")


@pytest.mark.parametrize("in_one_file", [True, False])
def test_two_credits_that_fit_are_left_to_a_person(desk, in_one_file):
    desk.from_gateway(payout())
    rows = [rent(1), credit("First", day=3), credit("Second", day=4), rent(9)]
    for part in [rows] if in_one_file else [rows[:2], rows[2:]]:
        desk.from_bank(*part)
    assert sorted(desk.owed())[0] == ("payout_missing", 23_047)
    assert [case.params["cause"] for case in desk.open_cases() if case.kind == "payout_missing"] == ["in_doubt"]
    match(desk, "Second")
    assert (desk.arrivals(), desk.owed()) == ({"po_1": ARRIVED}, [("unknown_order", 23_047)])


def test_two_payouts_that_fit_one_credit_wait_until_an_id_tells_them_apart(desk):
    desk.from_gateway(payout(), payout(payout_id="po_2", day=3))
    desk.from_bank(credit())
    assert desk.arrivals() == {"po_1": IN_TRANSIT, "po_2": IN_TRANSIT}
    desk.from_bank(credit("po_2", day=5))
    assert (desk.arrivals(), desk.owed()) == ({"po_1": ARRIVED, "po_2": ARRIVED}, [])


def test_one_credit_pays_the_payouts_that_it_names_if_it_is_their_sum(desk):
    desk.from_gateway(payout(), payout("10.00", "po_2"))
    desk.from_bank(credit("po_1, po_2", "240.47"))
    assert (desk.arrivals(), desk.owed()) == ({"po_1": ARRIVED, "po_2": ("arrived", 1000)}, [])


@pytest.mark.parametrize("text", ["po_1", "CARDS LTD"])
def test_a_credit_that_two_files_list_arrives_once_and_outlasts_either(desk, text):
    desk.from_gateway(payout())
    day = desk.from_bank(path := bank_file(desk, credit(text)))
    desk.from_bank(path)
    desk.from_bank(rent(1), credit(text), rent(20))
    assert (desk.arrivals(), desk.owed()) == ({"po_1": ARRIVED}, [])
    desk.withdraw(day)
    assert (desk.arrivals(), desk.owed()) == ({"po_1": ARRIVED}, [])


def test_withdrawing_the_gateways_statement_makes_the_credit_an_unknown_order_again(desk):
    run = desk.from_gateway(payout())
    desk.from_bank(credit("po_1", "220.47"))
    desk.withdraw(run)
    assert (desk.arrivals(), desk.owed()) == ({}, [("unknown_order", 22_047)])
    desk.from_gateway(payout("220.47"))
    assert (desk.arrivals(), desk.owed()) == ({"po_1": ("arrived", 22_047)}, [])


def test_a_credit_that_the_bank_takes_back_has_not_arrived(desk):
    desk.from_gateway(payout())
    desk.from_bank(credit("po_1"))
    desk.from_bank(credit("Storno", "-230.47", day=5))
    assert (desk.arrivals(), desk.owed()) == ({"po_1": ("differs", 0)}, [("payout_mismatch", 23_047)])


def test_an_undone_match_stays_undone_until_a_person_matches_it(desk):
    desk.from_gateway(payout())
    desk.from_bank(rent(1), credit("po_1"), rent(20))
    for _ in range(2):
        unmatch(desk, "po_1")
    desk.reconcile()
    assert (desk.arrivals(), desk.case_kinds()) == ({"po_1": MISSING}, ["payout_missing", "unknown_order"])
    match(desk, "po_1")
    match(desk, "po_1")
    desk.reconcile()
    assert (desk.arrivals(), desk.owed()) == ({"po_1": ARRIVED}, [])
    by_people = [(row.action, row.actor) for row in desk.audit() if row.action.endswith("matched")]
    assert by_people == [("payout.unmatched", "otto"), ("payout.matched", "otto")]


def test_a_person_cannot_match_an_orders_money_or_another_payouts(desk):
    desk.place("B1010", 1000)
    desk.from_gateway(payout(), payout("5.00", "po_2"))
    desk.from_bank(transfer("B1010", day=3), credit("po_2", "5.00"))
    for text in ("B1010", "po_2"):
        with pytest.raises(Conflict, match="belongs to an order or to another payout"):
            match(desk, text)


def test_an_accepted_difference_stays_accepted_until_it_changes_and_can_be_reopened(desk):
    desk.from_gateway(payout())
    desk.from_bank(credit("po_1", "220.47"))
    case = desk.only_case()
    desk.act(resolutions.accept, desk.decision())
    desk.reconcile()
    assert (desk.arrivals(), desk.owed()) == ({"po_1": ("differs", 22_047)}, [])
    desk.act(resolutions.reopen_resolved, case.id, desk.case(case.id).version, "The bank denies a fee")
    assert desk.only_case().id == case.id
    desk.act(resolutions.accept, desk.decision())
    desk.from_bank(credit("More of po_1", "4.00", day=5))
    assert desk.owed() == [("payout_mismatch", 600)]


def test_joining_two_lines_of_one_credit_ends_the_surplus(desk):
    desk.from_gateway(payout())
    desk.from_bank(credit("po_1"))
    desk.from_bank(transfer("Payout po_1", "230.47", "Acquirer", day=5))
    assert desk.owed() == [("payout_mismatch", 23_047)]
    desk.act(corrections.join, desk.credit_id("po_1"), desk.credit_id("Payout po_1"), "Listed twice")
    assert (desk.arrivals(), desk.owed()) == ({"po_1": ARRIVED}, [])


def test_a_banks_plain_table_may_have_the_id_in_its_order_column_and_has_no_payouts_of_its_own(desk):
    row = line("payment", "230.47", "b-1", "CARDS PAYOUT po_1", day=4)
    desk.from_gateway(row, account="bank")
    desk.from_gateway(payout())
    desk.from_gateway(row, line("fee", "1.00", "b-2", payout_id="", day=9), account="bank")
    assert [(one.account, one.status, one.arrived_minor) for one in desk.payouts()] == [("cards", *ARRIVED)]
    assert desk.owed() == []


def test_a_credit_in_another_currency_differs_and_is_never_added_up(desk):
    desk.from_gateway(payout())
    text = "Date,Description,Debit,Credit,Currency\n2026-03-04,po_1,,30.10,EUR\n"
    desk.reconcile(desk.table(text), account="bank")
    assert (desk.arrivals(), desk.only_case().params["cause"]) == ({"po_1": ("differs", None)}, "other_currency")


def test_a_plain_table_of_the_bank_names_a_payout_or_an_order_in_its_text(desk):
    desk.sell_and_pay_out()
    for order_no in ("B100", "B200"):
        desk.place(order_no)
    table = (
        "order_no,payment_id,amount,currency,paid_at,text\n"
        ",b1,220.47,CNY,2026-03-04,CARDS po_1\n"
        ",b2,10.00,CNY,2026-03-04,Thanks for B100\n"
        "B200,b3,10.00,CNY,2026-03-04,Same as B100\n"
    )
    desk.reconcile(desk.table(table), account="bank")
    assert desk.arrivals() == {"po_1": ("differs", 22_047)}
    assert [[row.reference for row in desk.money(one)] for one in ("B100", "B200")] == [["b2"], ["b3"]]


@pytest.mark.parametrize(
    ("statement", "amount"),
    [
        (
            "Date,Time,TimeZone,Type,Status,Currency,Gross,Fee,Net,Transaction ID,Invoice Number\n"
            "03/13/2026,01:00:00,PDT,General Withdrawal,Completed,CNY,-60.00,-0.90,-60.90,5AA11111AA111111A,\n",
            "60.00",
        ),
        (
            "#支付宝账务明细查询\n"
            "账务流水号,业务流水号,商户订单号,商品名称,发生时间,对方账号,收入金额（+元）,支出金额（-元）,账户余额（元）,"
            "交易渠道,业务类型,备注\n"
            "3005,20260313200040011100000001,,,2026-03-13 15:00:00,,0.00,-600.00,95.80,支付宝,提现,\n"
            "#支出合计：1笔，共-600.00元\n#收入合计：0笔，共0.00元\n",
            "600.00",
        ),
    ],
    ids=["paypal", "alipay"],
)
def test_a_withdrawal_from_a_wallet_arrives_at_the_bank(desk, statement, amount):
    desk.reconcile(desk.table(statement), account="cards")
    desk.from_bank(rent(1), credit("TRANSFER", amount, day=14), rent(25))
    assert (list(desk.arrivals().values()), desk.owed()) == ([("arrived", int(amount.replace(".", "")))], [])


@pytest.mark.slow
@pytest.mark.parametrize("database", ["postgresql"])
def test_the_planner_learns_of_a_large_files_lines_before_its_payouts_are_added_up(desk, monkeypatch):
    monkeypatch.setattr(listing, "_MANY_ROWS", 6)
    desk.sell_and_pay_out()
    with desk.store.read() as tx:
        assert tx.conn.exec_driver_sql("SELECT reltuples FROM pg_class WHERE relname = 'balance_lines'").scalar() == 6


def test_a_failed_payout_is_not_missing_and_its_second_try_gets_the_credit(desk):
    export = (
        "id,Amount,Created (UTC),Currency,Arrival Date (UTC),Status\n"
        "po_1,230.47,2026-03-02 01:00,cny,2026-03-03 00:00,failed\n"
        "po_2,230.47,2026-03-03 01:00,cny,2026-03-04 00:00,paid\n"
    )
    desk.reconcile(desk.table(export), account="cards")
    desk.from_bank(rent(1), credit(), rent(20))
    assert (desk.arrivals(), desk.owed()) == ({"po_1": ("returned", None), "po_2": ARRIVED}, [])
    assert [one["payout_id"] for one in desk.api.get("/api/v1/payouts").json["payouts"]] == ["po_2"]
    (returned,) = desk.api.get("/api/v1/payouts?status=returned").json["payouts"]
    assert (returned["payout_id"], returned["status"]) == ("po_1", "returned")


def test_stripes_payout_report_gives_a_payout_the_sum_of_its_lines(desk):
    desk.place("A1", 24_000)
    report = (
        "automatic_payout_id,automatic_payout_effective_at_utc,balance_transaction_id,created_utc,currency,gross,fee,"
        "net,reporting_category,source_id,payment_metadata[order_no]\n"
        "po_1,2026-03-05 00:00:00,txn_1,2026-03-01 10:00:00,cny,240.00,9.53,230.47,charge,ch_1,A1\n"
    )
    desk.reconcile(desk.table(report), account="cards")
    desk.from_bank(credit(day=4))
    assert (desk.arrivals(), desk.owed()) == ({"po_1": ARRIVED}, [])


def test_a_short_adyen_batch_is_found_by_the_start_of_its_reference(desk):
    header = ADYEN_SETTLEMENT.partition("\n")[0]
    rows = (
        "PSP1,A1,2026-03-01 10:00:00,CET,Settled,CAP1,CNY,,240.00,CNY,,230.47",
        ',,2026-03-03 02:00:00,CET,MerchantPayout,"TX1234567890XT batch 3, Shop",CNY,,,CNY,230.47,',
    )
    desk.place("A1", 24_000)
    desk.reconcile(desk.table("\n".join([header, *rows, ""])), account="cards")
    desk.from_bank(credit("TX1234567890XT ba", "220.47"))
    assert desk.owed() == [("payout_mismatch", 1000)]


def test_a_wechat_withdrawal_arrives_by_its_amount_on_the_same_day(desk):
    header = WECHAT_FUNDS.partition("\n")[0]
    row = "`2026-03-04 09:00:00,`1800001,`1800001,`充值/提现,`提现,`支出,`230.47,`0.00,`system,`,`"
    sums = ("资金流水总笔数,收入笔数,收入金额,支出笔数,支出金额", "`1.0,`0.0,`0.00,`1.0,`230.47")
    desk.reconcile(desk.table("\n".join([header, row, *sums, ""])), account="cards")
    desk.from_bank(credit("财付通支付科技有限公司", day=4))
    assert (list(desk.arrivals().values()), desk.owed()) == ([ARRIVED], [])


def test_the_command_names_a_short_payout(make_world, tmp_path, home):
    desk = PayoutDesk(make_world(clock=None, accounts=ACCOUNTS), tmp_path)
    (home / "closeout.toml").write_text('[accounts.cards]\npays_out_to = "bank"\n[accounts.bank]\n')
    desk.from_gateway(payout())
    desk.from_bank(credit("po_1", "220.47"))
    printed = CliRunner().invoke(main, ["reconcile"], env={"CLOSEOUT_HOME": str(home)}).stdout
    assert printed.splitlines()[-1].split() == ["po_1", "payout_mismatch", "case", "1", "10.00", "CNY"]


@pytest.mark.parametrize(("bank", "words"), [("bnak", r"no \[accounts.bnak\]"), ("cards", "not this one")])
def test_pays_out_to_must_name_another_account(make_world, bank, words):
    with pytest.raises((Refusal, ValueError), match=words):
        make_world(accounts={"cards": {"pays_out_to": bank}})


LONG = "po_1QxTz8LkdIwHu7ix4mGp"


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("STRIPE PO_1 shop", ["po_1"]),
        ("stripe po 1", ["po_1"]),
        ("po_12", ["po_12"]),
        ("po_1 2 March", ["po_1"]),
        ("po_123, po_1_b, expo_1", []),
        (f"EREF{LONG[:9]}\n{LONG[9:]}SVWZ", [LONG]),
        ("TX99XT batch 42, Shop", ["42"]),
        ("Invoice 42", []),
        ("批次号：42", ["42"]),
        ("财付通提现1800007301202603", ["1800007301202603"]),
    ],
)
def test_an_id_is_found_whole_and_a_short_number_only_after_its_label(text, found):
    blank = Payout._make([None] * len(Payout._fields))
    names = PayoutNames(blank._replace(payout_id=one) for one in ("po_1", "po_12", LONG, "42", "1800007301202603"))
    assert [one.payout_id for one in names.named_in([text])] == found

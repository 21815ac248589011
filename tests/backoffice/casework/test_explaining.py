"""A case says what Closeout knows: which cause, which payment and which gateway."""

import re
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from closeout.backoffice.casework import corrections, resolutions
from closeout.backoffice.casework.explanations import explain_cases
from closeout.backoffice.wording.reader import Reader
from closeout.errors import Invalid
from closeout.gateways.stripe.account import dashboard_url
from closeout.movements import Kind, readable_id
from closeout.orders import actions
from closeout.orders.instalments import NewInstalment
from closeout.services.audit.log import AuditEntry
from tests.support.bank import give, transfer
from tests.support.books import paid
from tests.support.console import on_both_databases, sign_in
from tests.support.desk import Desk

# No gateway is asked in these tests: the accounts only give the payments a place.
STRIPE = {"gateway": "stripe", "api_key": "sk_test_1", "base_url": "http://127.0.0.1:9"}
ACCOUNTS = {"cards": STRIPE, "bank": {}, "wallet": {}}
LISTENING = {"shop_url": "http://127.0.0.1:9/events", "shop_secret": "whsec_" + "a" * 32}
REFUNDS_LATE = {"default": {"late_payment": "refund_due"}}


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def make_desk(make_world, tmp_path):
    return lambda **settings: Desk(make_world(accounts=ACCOUNTS, **settings), tmp_path)


def explained(desk, case=None, language="en"):
    case = case or desk.only_case()
    with desk.store.read() as tx:
        return explain_cases(tx, [case], Reader(language, ZoneInfo("UTC")))[case.id]


def time_out(desk, clock, minutes=20):
    clock.advance(minutes=minutes)
    desk.sweep()


def test_a_refund_that_is_due_says_that_too_little_was_paid(make_desk, clock):
    desk = make_desk()
    desk.place(), desk.pay(amount_minor=400)
    time_out(desk, clock)
    assert explained(desk).what == (
        "The buyer paid too little: 4.00 CNY of 10.00 CNY. The order closed at its deadline, and 4.00 CNY is owed back."
    )


def test_payments_that_reach_the_price_only_with_one_that_was_refunded_are_too_little(make_desk, clock):
    desk = make_desk()
    desk.place(), desk.pay(amount_minor=500), desk.refund(amount_minor=500), desk.pay(amount_minor=500, id="second")
    time_out(desk, clock)
    assert (explained(desk).why, explained(desk).payments) == (
        "The buyer paid too little: 5.00 CNY of 10.00 CNY.",
        "payment second",
    )


def test_a_kept_deposit_is_named_beside_what_is_owed(make_desk, clock):
    desk = make_desk(policies={"default": {"deposit": "keep"}})
    desk.place(instalments=[NewInstalment(part, clock.now + timedelta(minutes=n)) for n, part in ((1, 300), (2, 700))])
    desk.pay(amount_minor=300, id="deposit"), desk.pay(amount_minor=200, id="more")
    time_out(desk, clock)
    assert explained(desk).why.endswith("5.00 CNY of 10.00 CNY. The shop keeps the deposit of 3.00 CNY.")
    assert explained(desk).next_step.startswith("Refund 2.00 CNY from payment more,")


@pytest.mark.parametrize(
    ("policy", "waited_days", "why"),
    [
        ("refund_due", 0, "The order's policy is to refund a late payment."),
        ("review", 0, "The policy leaves late payments to a person."),
        ("reopen", 8, "By then the order had been closed too long to reopen by itself."),
    ],
)
def test_a_late_payment_says_how_late_it_was_and_why_it_did_not_reopen(make_desk, clock, policy, waited_days, why):
    desk = make_desk(policies={"default": {"late_payment": policy}})
    desk.place()
    time_out(desk, clock)
    paid_at = clock.now
    clock.advance(days=waited_days)
    desk.pay(at=paid_at)
    assert explained(desk).why == f"The buyer paid too late, 5 min after the deadline. {why}"


@on_both_databases
def test_a_payment_that_was_only_reported_late_is_not_called_late(make_desk, clock):
    desk, in_time = make_desk(**LISTENING), clock.now
    desk.place()
    time_out(desk, clock)
    desk.pay(at=in_time)
    desk.do(actions.shop_refused_to_reopen, "A1", AuditEntry("order.reopen_refused"))
    assert explained(desk).why == (
        "The buyer paid in time, but Closeout learned of it only after the close."
        " The shop was asked to reopen the order, and did not."
    )


def test_a_resolved_case_still_says_what_it_was_about(make_desk, clock):
    desk = make_desk(policies=REFUNDS_LATE)
    desk.place(), desk.pay(amount_minor=400)
    time_out(desk, clock)
    case = desk.only_case()
    desk.refund(amount_minor=400)
    clock.advance(minutes=1)
    desk.pay()
    assert explained(desk, desk.case(case.id)).why == "The buyer paid too little: 4.00 CNY of 10.00 CNY."
    assert explained(desk).why.startswith("The payment was reported too late, 6 min after the deadline.")


def test_a_duplicate_names_the_second_payment_and_links_to_it_at_its_gateway(make_desk):
    desk = make_desk()
    desk.place(), desk.pay(id="W1", account="wallet"), desk.pay(id=("pi_2", "ch_2"), account="cards")
    page = sign_in(desk, "viewer").get(f"/cases/{desk.only_case().id}")
    assert "Refund 10.00 CNY from payment pi_2 at Stripe (account cards), then" in page.words
    assert '<a href="https://dashboard.stripe.com/test/payments/pi_2"' in page.html
    assert "Open pi_2 at Stripe" in page.words
    assert explained(desk, language="zh_CN").payments == "Stripe（账户 cards）的付款 pi_2"


@pytest.mark.parametrize(
    ("refund", "payments"),
    [
        ({"related_ids": ("pi_2",)}, "payment W1 at the provider of account wallet"),
        ({"account": "wallet"}, "payment pi_2 at Stripe (account cards)"),
        ({}, "payment W1 at the provider of account wallet and payment pi_2 at Stripe (account cards)"),
    ],
)
def test_after_a_refund_the_case_names_what_is_left_and_does_not_guess(make_desk, refund, payments):
    desk = make_desk()
    desk.place(), desk.pay(amount_minor=500, id="W1", account="wallet")
    desk.pay(amount_minor=500, id="pi_2", account="cards")
    desk.do(actions.cancel), desk.refund(amount_minor=500, **refund)
    assert explained(desk).payments == payments


def test_a_dispute_names_the_payment_that_it_took_back(make_desk):
    desk = make_desk()
    desk.place(), desk.pay(amount_minor=500, id="pi_1", account="cards")
    desk.pay(amount_minor=500, id="pi_2", account="cards")
    desk.pay(amount_minor=500, id="du_1", kind=Kind.CHARGEBACK, related_ids=("pi_1",), account="cards")
    assert explained(desk).next_step.startswith("Answer the dispute over payment pi_1 at Stripe (account cards):")


def test_an_account_with_only_statements_is_known_by_their_format(make_desk):
    desk = make_desk()
    desk.place(currency="USD"), desk.do(actions.cancel)
    file = desk.table(
        "Date,Time,TimeZone,Type,Status,Currency,Gross,Fee,Transaction ID,Reference Txn ID,Invoice Number\n"
        "2026-03-01,12:00:00,UTC,Express Checkout Payment,Completed,USD,10.00,-0.50,1AB23456CD789012E,,A1\n"
    )
    desk.reconcile(file, account="wallet")
    assert explained(desk).payments == "payment 1AB23456CD789012E at PayPal (account wallet)"
    assert [link.url for link in explained(desk).links] == ["https://www.paypal.com/activity/payment/1AB23456CD789012E"]


def test_cash_is_not_sent_to_a_gateway(make_desk):
    desk = make_desk()
    desk.place(account="cards"), desk.do(actions.cancel)
    desk.act(corrections.record_payment, "A1", 1000, "at the counter", version=desk.order().version)
    assert explained(desk).payments == "the payment of 10.00 CNY on 2026-03-02 that was entered by hand"
    assert explained(desk).links == []


def test_a_banks_reversal_is_not_called_a_dispute(make_desk):
    desk = make_desk()
    desk.place("A1001")
    give(desk, transfer("A1001")), give(desk, transfer("Storno A1001", "-10.00", day=2))
    assert explained(desk).what == "The bank took back 10.00 CNY that it had credited for the order."
    assert "the transfer of 10.00 CNY from A Buyer on 2026-03-01" in explained(desk).next_step


@pytest.mark.parametrize(
    ("ids", "options", "path"),
    [
        (["txn_1", "ch_1"], {}, "payments/ch_1"),
        (["pi_1"], {"account_id": "acct_9", "is_test": True}, "acct_9/test/payments/pi_1"),
        (["cs_1", "pi_1/../x"], {}, None),
    ],
)
def test_a_link_to_stripe_needs_an_id_that_its_dashboard_knows(ids, options, path):
    assert dashboard_url(ids, **options) == (path and f"https://dashboard.stripe.com/{path}")


def test_a_refund_cannot_be_dated_before_the_payment_that_it_returns(make_desk, clock):
    desk, first_at = make_desk(), clock.now
    desk.place(), desk.pay()
    clock.advance(hours=2)
    desk.pay()
    for too_early in (first_at - timedelta(days=1), first_at + timedelta(hours=1)):
        with pytest.raises(Invalid, match="cannot be earlier than its payment"):
            desk.act(resolutions.record_refund, desk.decision(), 1000, at=too_early)
    desk.act(resolutions.record_refund, desk.decision(), 1000, at=clock.now)
    assert desk.owed() == []


@on_both_databases
@pytest.mark.parametrize("amount_minor", [1000, 400])
def test_a_run_calls_a_finding_what_the_queue_calls_its_case(make_desk, clock, amount_minor):
    desk = make_desk(policies=REFUNDS_LATE)
    desk.place()
    time_out(desk, clock)
    line, viewer = paid("A1", amount_minor, at=clock.now), sign_in(desk, "viewer")
    for run in (desk.reconcile(line, paid("X9"), dry_run=True), desk.reconcile(line, paid("X9"))):
        page = viewer.get(f"/reconciliation/runs/{run.id}")
        assert "Refund due 1" in page.words and not re.search("Paid but closed|Amount mismatch", page.words)
        named = viewer.get(f"/reconciliation/runs/{run.id}?name=refund_due&action=case")
        assert re.findall("<h3>(.*?)</h3>", named.html) == ["Refund due"]
    assert viewer.get("/cases?order=A1").rows[0].startswith("Refund due")


def test_an_id_that_closeout_made_up_is_on_no_page(make_desk):
    desk = make_desk()
    desk.place("A1001"), desk.place("A1002", 700), desk.do(actions.cancel, "A1001")
    desk.act(corrections.record_payment, "A1002", 100, "at the counter", version=desk.order("A1002").version)
    run = give(desk, transfer("A1001"), transfer("for A1002", "5.00"), transfer("a gift", "3.00"))
    operator = sign_in(desk, "operator")
    paths = ["/orders/A1001", "/orders/A1002", "/cases", "/audit", f"/reconciliation/runs/{run.id}"]
    paths += [f"/cases/{case.id}{ending}" for case in desk.open_cases() for ending in ("", "?format=csv")]
    paths += [f"/transactions/{entry.id}" for entry in desk.money()]
    assert any(entry.reference.startswith("row-") for entry in desk.money())
    pages = [operator.get(path) for path in paths]
    assert [page.path for page in pages if page.status != 200 or re.search(r"row-\w{24}|manual-\d", page.html)] == []


def test_an_id_is_shown_without_closeouts_suffixes_and_a_real_one_is_never_hidden():
    given = ["ch_1#failed", "ch_1#refunded=500", "row-5", "row-" + "3a" * 12, "case-7-2", "INV#12"]
    assert list(map(readable_id, given)) == ["ch_1", "ch_1", "row-5", None, None, "INV#12"]

"""Which of Stripe's payments are an order's, and what their money means."""

from datetime import UTC, date, datetime, timedelta

import pytest

from closeout.errors import Invalid
from closeout.reconcile.arrivals import fetch_statements
from closeout.reconcile.coverage import covered
from closeout.reconcile.payouts.model import find_payouts
from tests.support.books import Books
from tests.support.till import only

HEADER = "balance_transaction_id,created_utc,currency,gross,reporting_category,source_id,charge_id,payment_intent_id"
EU = {"required_metadata": {"store": "eu"}}


def report(*rows, more=""):
    """A balance report. Each row is its gross, category, charge and intent, and then any further cells."""
    lines = [
        ",".join([f"txn_{n}", "2026-03-02 08:00:00", "cny", gross, category, charge, charge, *rest])
        for n, (gross, category, charge, *rest) in enumerate(rows)
    ]
    return "\n".join([HEADER + more, *lines, ""])


@pytest.fixture
def reconcile(tmp_path):
    def reconcile(till, text):
        (path := tmp_path / "report.csv").write_text(text)
        books = Books(till.world, tmp_path)
        return books.found(books.reconcile(path, account="main"))

    return reconcile


def money(till):
    order = till.order()
    return order["state"], order["amount_minor"], order["paid_minor"], order["refunded_minor"], till.cases()


def report_payment(till, payment_id, amount_minor):
    answer = till.world.post("A1", "payments", payment_id=payment_id, amount_minor=amount_minor, currency="CNY")
    assert answer.json["state"] == "paid"


def outwait_the_search(till):
    till.time_out()
    till.sweep_after(hours=1)


@only("stripe")
@pytest.mark.parametrize(
    "theirs",
    [{"days_before": 400}, {"days_before": 0.01}, {"amount_minor": 5000}, {"currency": "USD"}],
    ids=str,
)
def test_an_intent_made_before_the_order_or_for_another_amount_is_neither_taken_nor_cancelled(till, remote, theirs):
    theirs = dict(theirs)
    at = till.clock.now - timedelta(days=theirs.pop("days_before", 0))
    remote.pay(remote.begin("A1", created=at, **theirs), at=at)
    live = remote.begin("A1", created=at, **theirs)
    till.place(account="main")
    outwait_the_search(till)
    assert (money(till), remote.trades[live].state) == (("closed", 1999, 0, 0, []), "unpaid")


@only("stripe")
def test_an_intent_made_in_the_same_moment_as_the_order_is_found_on_any_page(till, remote):
    remote.page_size = 1
    remote.begin("A1", created=till.clock.now - timedelta(days=400))
    remote.pay(remote.begin("A1", created=till.clock.now - timedelta(seconds=5)))
    till.place(account="main")
    till.time_out()
    assert till.state() == "paid"


@only("stripe")
def test_an_older_intent_that_was_paid_after_the_order_was_made_waits_for_its_id(till, remote):
    reference = remote.begin("A1", created=till.clock.now - timedelta(minutes=20))
    till.place(account="main")
    remote.pay(reference, at=till.clock.now + timedelta(minutes=1))
    outwait_the_search(till)
    assert (till.state(), [failure.cause for failure in till.failures()]) == ("pending", ["gateway_payment_unclear"])
    till.world.post("A1", "attempts", account="main", reference=reference)
    till.sweep_after(seconds=1)
    assert (till.state(), till.failures()) == ("paid", [])


@only("stripe")
def test_a_search_takes_only_intents_with_the_required_metadata(open_till, remote):
    till = open_till({"main": remote}, EU)
    till.place(account="main")
    remote.pay(remote.begin("A1", metadata={"store": "us"}))
    untagged, ours = remote.begin("A1"), remote.begin("A1", metadata={"store": "eu"})
    till.time_out()
    assert (till.state(), remote.trades[untagged].state, remote.trades[ours].state) == ("closed", "unpaid", "shut")


@only("stripe", "checkout")
def test_events_of_another_store_are_passed_over(open_till, remote):
    till = open_till({"main": remote}, EU)
    till.place()
    remote.tags_intents = True
    remote.pay(theirs := remote.begin("A1", metadata={"store": "us"}))
    assert till.notify(remote.notification(theirs)) == 200
    assert till.notify(remote.notification(theirs, refund=remote.refund(theirs))) == 200
    assert money(till) == ("pending", 1999, 0, 0, [])
    remote.pay(ours := remote.begin("A1", metadata={"store": "eu"}))
    till.notify(remote.notification(ours))
    assert money(till) == ("paid", 1999, 1999, 0, [])


@only("stripe")
def test_a_report_must_show_the_required_metadata_and_only_our_rows_count(open_till, remote, reconcile):
    till = open_till({"main": remote}, EU)
    till.place()
    with pytest.raises(Invalid, match="requires the metadata store"):
        reconcile(till, report(("19.99", "charge", "ch_1", "pi_1", "A1"), more=",payment_metadata[order_no]"))
    rows = [("19.99", "charge", f"ch_{store}", f"pi_{store}", "A1", store) for store in ("us", "eu")]
    reconcile(till, report(*rows, more=",payment_metadata[order_no],payment_metadata[store]"))
    assert money(till) == ("paid", 1999, 1999, 0, [])


@only("stripe")
def test_the_fetched_report_is_read_by_the_accounts_metadata_keys(open_till, remote):
    till = open_till({"main": remote}, {"metadata_keys": ["shop_ref"], **EU})
    till.place(timeout_seconds=5 * 86_400)
    more = ",payment_metadata[order_id],payment_metadata[shop_ref],payment_metadata[store]"
    remote.bills[date(2026, 3, 2)] = report(("19.99", "charge", "ch_1", "pi_1", "77", "A1", "eu"), more=more).encode()
    till.clock.advance(days=1, hours=6)
    fetch_statements(till.world.store)
    assert money(till) == ("paid", 1999, 1999, 0, [])
    (run,) = remote.runs.values()
    assert run["parameters"]["columns"][-2:] == ["payment_metadata[shop_ref]", "payment_metadata[store]"]


@only("stripe")
@pytest.mark.parametrize("has_trades", [True, False])
def test_an_account_that_names_its_bank_fetches_the_days_payouts_too(open_till, remote, has_trades):
    till, day = open_till({"main": remote}, {"pays_out_to": "default"}), date(2026, 3, 2)
    remote.bills[day] = report(("19.99", "charge", "ch_1", "pi_1")).encode() if has_trades else None
    remote.payout_reports[day] = (
        b"payout_id,effective_at_utc,currency,gross,fee,net,reporting_category,payout_expected_arrival_date,"
        b"payout_status,payout_reversed_at_utc,trace_id\n"
        b"po_1,2026-03-02 00:00:00,cny,230.47,0.00,230.47,payout,2026-03-02 00:00:00,paid,,\n"
    )
    till.clock.advance(days=1, hours=6)
    fetch_statements(till.world.store)
    with till.world.store.read() as tx:
        assert [(one.account, one.payout_id, one.amount_minor) for one in find_payouts(tx)] == [
            ("main", "po_1", 23_047)
        ]
        assert [end - start for start, end in covered(tx)["main"]] == [86_400_000]


@only("stripe")
def test_a_released_hold_takes_nothing_from_an_order_that_another_card_paid(till, remote):
    held, paid = till.checkout(), remote.begin("A1")
    remote.pay(paid)
    till.notify(remote.notification(paid))
    release = remote.capture(held, 0, old_version=True)
    assert till.notify(remote.notification(held, refund=release)) == 200
    assert till.notify(remote.event("charge.refunded", remote.charge(remote.trades[held]))) == 200
    assert money(till) == ("paid", 1999, 1999, 0, [])


@only("stripe")
@pytest.mark.parametrize("old_version", [True, False])
@pytest.mark.parametrize("route", ["query", "charge event", "refund events"])
@pytest.mark.parametrize("refunded_minor", [0, 500, 2001])
def test_only_captured_money_counts_as_refunded(till, remote, old_version, route, refunded_minor):
    reference = remote.begin("A1", 5001)
    till.place("A1", {"account": "main", "reference": reference}, amount_minor=3000)
    release = remote.capture(reference, 3000, old_version=old_version)  # which leaves 2001
    refund = refunded_minor and remote.refund(reference, refunded_minor)
    if route == "query":
        till.time_out()
    elif route == "charge event":
        till.notify(remote.event("charge.refunded", remote.charge(remote.trades[reference])))
    else:
        for each in (None, *filter(None, (release, refund))):
            till.notify(remote.notification(reference, refund=each))
    assert money(till) == ("paid", 3000, 3000, refunded_minor, [])


@only("stripe")
def test_a_refund_event_that_cannot_be_checked_is_to_be_sent_again(till, remote):
    remote.pay(reference := till.checkout())
    till.notify(remote.notification(reference))
    event, remote.fails_with = remote.notification(reference, refund=remote.refund(reference, 500)), 500
    assert (till.notify(event), till.order()["refunded_minor"]) == (503, 0)
    remote.fails_with = None
    assert (till.notify(event), till.order()["refunded_minor"]) == (200, 500)


@only("stripe")
@pytest.mark.parametrize("step", [1, -1])
def test_a_reports_partial_capture_is_one_smaller_payment(till, remote, reconcile, step):
    remote.capture(reference := remote.begin("A1", 5000), 1999, old_version=True)
    till.place()
    till.notify(remote.notification(reference))
    ids = remote.ids(reference)
    rows = [("50.00", "charge", *ids), ("-30.01", "partial_capture_reversal", *ids)]
    assert (reconcile(till, report(*rows[::step])), money(till)) == ({}, ("paid", 1999, 1999, 0, []))


@only("checkout")
@pytest.mark.parametrize("route", ["session", "intent", "search", "events", "shop", "report"])
def test_shipping_and_tax_that_checkout_adds_are_part_of_the_price(till, remote, reconcile, route):
    remote.tags_intents = True
    trade = remote.trades[reference := remote.begin("A1", shipping_minor=500, tax_minor=250)]
    named = {"intent": remote.ids(reference)[1], "search": "A1"}.get(route, reference)
    till.place("A1", {"account": "main", "reference": named})
    remote.pay(reference, coupon_minor=100)
    if route == "events":
        till.notify(remote.event("payment_intent.succeeded", remote.intent(trade)))
        till.notify(remote.notification(reference))
    else:
        if route == "shop":
            report_payment(till, reference, 2649)
        if route == "report":
            reconcile(
                till, report(("26.49", "charge", *remote.ids(reference), "A1"), more=",payment_metadata[order_no]")
            )
        till.time_out()
    assert money(till) == ("paid", 2649, 2649, 0, [])


@only("checkout")
@pytest.mark.parametrize(("tax_minor", "coupon_minor", "price_minor"), [(250, 0, 2249), (0, 100, 1899)])
def test_a_payment_that_is_heard_before_its_session_opens_no_case(till, remote, tax_minor, coupon_minor, price_minor):
    remote.tags_intents = True
    trade = remote.trades[reference := remote.begin("A1", tax_minor=tax_minor)]
    till.place("A1", {"account": "main", "reference": reference})
    remote.pay(reference, coupon_minor=coupon_minor)
    till.notify(remote.event("payment_intent.succeeded", remote.intent(trade)))
    assert money(till) == ("paid", price_minor, price_minor, 0, [])


@only("checkout")
def test_a_taxed_payment_is_recorded_though_stripe_cannot_be_asked_about_it(till, remote):
    remote.tags_intents = True
    trade = remote.trades[reference := remote.begin("A1", tax_minor=250)]
    till.place("A1", {"account": "main", "reference": reference})
    remote.pay(reference)
    remote.fails_with = 503
    assert (till.notify(remote.event("payment_intent.succeeded", remote.intent(trade))), till.state()) == (200, "paid")
    till.notify(remote.notification(reference))
    assert money(till) == ("paid", 2249, 2249, 0, [])


@only("checkout")
def test_a_surplus_that_shipping_and_tax_do_not_explain_is_a_case(till, remote):
    remote.pay(reference := remote.begin("A1", 2100, tax_minor=250))
    till.place("A1", {"account": "main", "reference": reference})
    till.time_out()
    assert money(till) == ("paid", 1999, 2350, 0, [("amount_mismatch", 351)])


@only("stripe", "checkout")
@pytest.mark.parametrize(
    "action",
    [
        "boleto_display_details",
        "oxxo_display_details",
        "display_bank_transfer_instructions",
        "verify_with_microdeposits",
    ],
)
def test_a_buyer_who_holds_a_voucher_or_bank_details_is_waited_for(till, remote, action):
    trade = remote.trades[reference := remote.begin("A1")]
    till.place("A1", {"account": "main", "reference": remote.ids(reference)[1]})
    remote.await_action(reference, action)
    till.time_out()
    assert (till.state(), till.failures(), trade.state) == ("pending", [], "requires_action")
    trade.state = "processing"
    remote.pay(reference)
    till.sweep_after(days=2)
    assert till.state() == "paid"


@only("stripe")
def test_a_buyer_who_left_in_the_middle_of_3d_secure_is_not_waited_for(till, remote):
    remote.await_action(reference := till.checkout(), "use_stripe_sdk")
    assert (till.time_out().closed, remote.trades[reference].state) == (1, "shut")


@only("checkout")
@pytest.mark.parametrize("by_search", [False, True])
def test_the_intent_of_a_finished_session_whose_debit_failed_needs_no_cancelling(till, remote, by_search):
    remote.tags_intents = True
    remote.debit(reference := remote.begin("A1"), at=till.clock.now)
    till.place("A1", {"account": "main", "reference": "A1" if by_search else remote.ids(reference)[1]})
    remote.fail_debit(reference)
    assert (till.time_out().closed, till.failures()) == (1, [])


@only("checkout")
@pytest.mark.parametrize("route", ["query", "events", "events backwards"])
def test_a_paid_subscription_session_agrees_with_the_report(till, remote, reconcile, route):
    trade = remote.trades[reference := remote.begin("A1", invoiced=True)]
    till.place("A1", {"account": "main", "reference": reference})
    remote.pay(reference, at=datetime(2026, 3, 2, 8, tzinfo=UTC))
    events = [remote.event("payment_intent.succeeded", remote.intent(trade)), remote.notification(reference)]
    for event in {"query": [], "events": events, "events backwards": events[::-1]}[route]:
        till.notify(event)
    till.time_out()
    assert reconcile(till, report(("19.99", "charge", *remote.ids(reference)))) == {}
    assert money(till) == ("paid", 1999, 1999, 0, [])


@only("checkout")
@pytest.mark.parametrize("named", [{}, {"account": "main"}, "attempt"], ids=str)
def test_a_payment_that_the_shop_reports_under_its_session_agrees_with_the_report(till, remote, reconcile, named):
    remote.pay(reference := remote.begin("A1"))
    till.place("A1", {"account": "main", "reference": reference}) if named == "attempt" else till.place(**named)
    report_payment(till, reference, 1999)
    till.sweep_after(seconds=1)
    assert reconcile(till, report(("19.99", "charge", *remote.ids(reference)))) == {}
    assert (money(till), till.events()) == (("paid", 1999, 1999, 0, []), ["order.paid"])


@only("stripe")
def test_an_invoices_intent_is_shut_by_voiding_the_invoice(till, remote):
    reference = remote.begin("A1", invoiced=True)
    till.place("A1", {"account": "main", "reference": reference})
    assert (till.time_out().closed, remote.trades[reference].state) == (1, "shut")


@only("checkout")
def test_a_subscriptions_invoice_is_voided_once_its_debit_has_failed(till, remote):
    remote.debit(reference := remote.begin("A1", invoiced=True), at=till.clock.now)
    till.place("A1", {"account": "main", "reference": reference})
    assert (till.time_out().closed, remote.trades[reference].state) == (0, "processing")
    remote.fail_debit(reference)
    assert (till.sweep_after(days=1).closed, remote.trades[reference].state) == (1, "shut")

from datetime import timedelta

import pytest

from closeout.orders import actions
from closeout.orders.pauses import EVERYTHING, pause
from closeout.store.tables.orders import State
from tests.support.books import FINANCE, march, paid, refunded

SHOP = {"shop_url": "http://127.0.0.1:9/events", "shop_secret": "whsec_" + "A" * 32}


def close(books, clock, order_no="A1", **fields):
    books.place(order_no, seconds=1, **fields)
    clock.advance(seconds=2)
    books.sweep()


def test_a_line_that_the_ledger_has_is_only_ticked_off(books):
    books.pay(books.place(), id="P-A1", at=march(1))
    order, history = books.order(), books.audit("A1")
    run = books.reconcile(paid("A1"))
    assert (run.status, run.lines, run.matched, books.found(run)) == ("done", 1, 1, {})
    assert (books.order(), books.audit("A1")) == (order, history)
    assert (books.count("ledger"), books.count("ledger_records")) == (1, 2)


def test_a_line_pairs_with_a_payment_that_the_shop_reported_under_its_own_id(books):
    books.pay(books.place(), id="shop-1", at=march(1))
    for _ in range(2):
        run = books.reconcile(paid("A1"))
        assert (run.matched, books.found(run), books.count("ledger")) == (1, {}, 1)


def test_a_pending_order_that_was_paid_is_marked_paid_and_the_finding_has_both_sides(books):
    books.place()
    run = books.reconcile(paid("A1"))
    (finding,) = books.findings(run)
    assert (finding.kind, finding.action, books.state(), run.matched) == ("paid_but_pending", "marked_paid", "paid", 0)
    assert (finding.order_side["state"], finding.order_side["state_after"]) == ("pending", "paid")
    assert [(one["payment_id"], one["listed"]["line"]) for one in finding.money_side] == [("P-A1", 2)]
    (row,) = [row for row in books.audit("A1") if row.id == finding.audit_id]
    assert (row.action, row.actor) == ("order.paid", "reconcile")


@pytest.mark.parametrize(
    ("settings", "action", "state", "cases"),
    [
        ({}, "reopened", "paid", []),
        (SHOP, "reopen_requested", "closed", ["paid_but_closed"]),
        ({"policies": {"default": {"late_payment": "review"}}}, "case", "closed", ["paid_but_closed"]),
        ({"policies": {"default": {"late_payment": "refund_due"}}}, "case", "closed", ["refund_due"]),
        ({"reconcile": {"cases_instead": ["paid_but_closed"]}}, "case", "closed", ["paid_but_closed"]),
    ],
)
def test_a_closed_order_that_was_paid_follows_the_late_payment_rule_once(
    make_books, clock, settings, action, state, cases
):
    books = make_books(**settings)
    books.place(seconds=1)
    clock.advance(seconds=2)
    books.reconcile()
    line = paid("A1", at=clock.now)
    assert books.found(books.reconcile(line)) == {"A1": ("paid_but_closed", action)}
    assert (books.state(), books.case_kinds()) == (state, cases)
    assert books.found(books.reconcile(line)) == {}


def test_a_run_with_no_file_closes_overdue_orders_but_not_held_or_paused_ones(make_books, clock):
    books = make_books(accounts={"quiet": {}})
    books.place("DUE", seconds=1)
    books.place("LATER")
    books.do(actions.hold, books.place("HELD", seconds=1))
    books.place("PAUSED", seconds=1, account="quiet")
    with books.store.write(FINANCE) as tx:
        pause(tx, "account:quiet", "person")
    clock.advance(seconds=2)
    assert books.found(books.reconcile()) == {"DUE": ("overdue_unpaid", "closed")}
    assert (books.order("DUE").close_reason, books.order("DUE").closed_by) == ("unpaid", "reconcile")
    assert books.events("DUE") == ["order.closed"]


def test_an_overdue_order_whose_payment_is_in_the_file_is_paid_and_never_closed(books, clock):
    books.place(seconds=1)
    clock.advance(seconds=2)
    assert books.found(books.reconcile(paid("A1"))) == {"A1": ("paid_but_pending", "marked_paid")}
    assert books.events() == ["order.paid"]


def test_an_order_is_judged_net_of_refunds_after_all_the_files_are_in(books, clock):
    close(books, clock)
    books.place("A2")
    run = books.reconcile(books.file(paid("A1"), paid("A2")), books.file(refunded("A1"), refunded("A2")))
    assert (books.found(run), run.matched, books.owed()) == ({}, 4, [])
    assert (books.state("A1"), books.state("A2")) == ("closed", "pending")


def test_only_an_unshipped_order_whose_full_refund_a_statement_confirms_is_closed(books):
    for order_no in ("FULL", "PART", "SHIPPED", "UNCONFIRMED", "HELD"):
        books.pay(books.place(order_no, policy="goods"), id=f"P-{order_no}")
    books.pay(books.place("UNTRACKED"), id="P-UNTRACKED")
    books.do(actions.ship, "SHIPPED")
    books.do(actions.hold, "HELD")
    books.refund("UNCONFIRMED")
    run = books.reconcile(refunded("PART", 300), *map(refunded, ("FULL", "SHIPPED", "UNTRACKED", "HELD")))
    assert books.found(run) == {"FULL": ("refunded_but_open", "closed"), "HELD": ("refunded_but_open", "case")}
    assert (books.order("FULL").close_reason, books.owed("FULL"), books.state("HELD")) == ("refunded", [], "paid")


def test_a_watched_order_that_is_refunded_or_partly_paid_gets_a_case_and_stays_as_it_is(books):
    watched = {"source": "shop", "watched": True, "state": State.PAID, "policy": "goods"}
    books.pay(books.place("FULL", **watched), id="P-FULL")
    books.place("SHORT", **watched)
    run = books.reconcile(refunded("FULL"), paid("SHORT", 400))
    assert books.found(run) == {"FULL": ("refunded_but_open", "case"), "SHORT": ("amount_mismatch", "case")}
    assert sorted(books.owed()) == [("amount_mismatch", 600), ("refunded_but_open", 1000)]
    assert (books.state("FULL"), books.count("events")) == ("paid", 0)


def test_a_refunded_order_is_not_closed_while_closing_is_paused(books):
    books.pay(books.place(policy="goods"), id="P-A1")
    with books.store.write(FINANCE) as tx:
        pause(tx, EVERYTHING, "person")
    assert books.found(books.reconcile(refunded("A1"))) == {"A1": ("refunded_but_open", "waiting")}
    assert books.state() == "paid"


def test_each_kind_of_wrong_amount_is_one_case(books, clock):
    close(books, clock, "CLOSED")
    for order_no in ("SHORT", "OVER", "DOLLARS", "DIFFERS"):
        books.place(order_no)
    books.pay("DIFFERS", id="P-DIFFERS")
    lines = [paid("SHORT", 400), paid("OVER", 1200), paid("DOLLARS", currency="USD"), paid("DIFFERS", 999)]
    run = books.reconcile(*lines, paid("CLOSED", 400))
    assert set(books.found(run).values()) == {("amount_mismatch", "case")}
    assert {one.order_no: (one.params["cause"], one.fix) for one in books.findings(run)} == {
        "SHORT": ("too_little", None),
        "OVER": ("too_much", "marked_paid"),
        "DOLLARS": ("other_currency", None),
        "DIFFERS": ("reports_differ", None),
        "CLOSED": ("too_little", None),
    }
    assert {one.case_id for one in books.findings(run)} == {case.id for case in books.open_cases()}


def test_a_short_payment_stops_being_a_case_when_the_rest_arrives(books):
    books.reconcile(paid(books.place(), 400))
    assert books.owed() == [("amount_mismatch", 600)]
    books.pay("A1", 600)
    assert (books.owed(), books.state()) == ([], "paid")


def test_a_difference_that_a_person_accepted_stays_accepted_until_new_money_arrives(books):
    books.reconcile(paid(books.place(), 400))
    books.accept_cases()
    assert books.found(books.reconcile(paid("A1", 400))) == {}
    assert books.found(books.reconcile(paid("A1", 100, "P2"))) == {"A1": ("amount_mismatch", "case")}
    assert books.owed() == [("amount_mismatch", 500)]


@pytest.mark.parametrize("dry_run", [True, False])
def test_a_second_full_payment_is_named_even_when_its_line_comes_first(books, dry_run):
    books.pay(books.place(), id="P-A1", at=march(1))
    run = books.reconcile(paid("A1", id="EXTRA", at=march(1, 13)), paid("A1"), dry_run=dry_run)
    (finding,) = books.findings(run)
    assert (finding.kind, finding.action, finding.params["payment_ids"]) == ("duplicate_payment", "case", ["EXTRA"])


def test_a_chargeback_is_a_case(books):
    books.pay(books.place(), id="P-A1")
    assert books.found(books.reconcile(paid("A1", id="D1", type="chargeback"))) == {"A1": ("chargeback", "case")}
    assert books.owed() == [("chargeback", 1000)]


def test_unknown_orders_are_a_finding_each_and_one_case_that_ends_as_they_arrive(books):
    run = books.reconcile(paid("U1"), paid("U2"), paid("", id="NAMELESS"))
    assert books.found(run) == dict.fromkeys(("U1", "U2", "NAMELESS"), ("unknown_order", "case"))
    assert books.owed() == [("unknown_order", 3000)]
    books.place("U1")
    assert books.state("U1") == "paid"
    assert set(books.found(books.reconcile())) == {"U2", "NAMELESS"}
    books.accept_cases()
    assert books.found(books.reconcile()) == {}


def test_a_setting_turns_fixes_into_cases_that_are_opened_once(make_books, clock):
    books = make_books(reconcile={"cases_instead": ["paid_but_pending", "overdue_unpaid", "refunded_but_open"]})
    books.place("PENDING", seconds=1)
    books.place("OVERDUE", seconds=1)
    books.pay(books.place("REFUNDED", policy="goods"), id="P-REFUNDED")
    clock.advance(seconds=2)
    path = books.file(paid("PENDING"), refunded("REFUNDED"))
    assert {action for _, action in books.found(books.reconcile(path)).values()} == {"case"}
    assert books.case_kinds() == ["overdue_unpaid", "paid_but_pending", "refunded_but_open"]
    books.accept_cases()
    assert (books.found(books.reconcile(path)), books.owed()) == ({}, [])
    books.sweep()
    assert (books.state("PENDING"), books.state("REFUNDED")) == ("pending", "paid")


def test_imported_history_past_the_age_limit_gets_findings_and_no_fix(books, clock):
    old, recent = clock.now - timedelta(days=8), clock.now - timedelta(days=6)
    books.place("OLD", deadline=old, imported=True)
    books.place("OLD-CLOSED", deadline=old, imported=True, state=State.CLOSED)
    books.place("RECENT", deadline=recent, imported=True, state=State.CLOSED)
    assert books.found(books.reconcile(paid("OLD"), paid("OLD-CLOSED"), paid("RECENT"))) == {
        "OLD": ("paid_but_pending", "case"),
        "OLD-CLOSED": ("paid_but_closed", "case"),
        "RECENT": ("paid_but_closed", "reopened"),
    }
    assert (books.state("OLD"), books.state("OLD-CLOSED")) == ("pending", "closed")


def test_the_case_of_an_overdue_order_ends_when_its_timer_closes_it(books, clock):
    books.place(deadline=clock.now - timedelta(days=8), imported=True)
    assert (books.found(books.reconcile()), books.case_kinds()) == (
        {"A1": ("overdue_unpaid", "case")},
        ["overdue_unpaid"],
    )
    books.sweep()
    assert (books.state(), books.case_kinds()) == ("closed", [])


def test_an_imported_paid_order_gets_its_payment_from_the_statement(books):
    books.place(state=State.PAID, imported=True, created_at=march(1))
    run = books.reconcile(paid("A1"))
    assert (run.matched, books.found(run), books.order().paid_minor) == (1, {}, 1000)


def test_watched_orders_get_cases_and_are_never_changed(books, clock):
    watched = {"source": "shop", "watched": True}
    books.place("PENDING", **watched)
    books.place("CLOSED", state=State.CLOSED, closed_at=clock.now, **watched)
    books.place("OVERDUE", seconds=1, **watched)
    books.pay(books.place("DIFFERS", state=State.PAID, **watched), id="P-DIFFERS")
    clock.advance(seconds=2)
    path = books.file(paid("PENDING"), paid("CLOSED"), paid("DIFFERS", 900))
    would = {
        "PENDING": ("paid_but_pending", "marked_paid"),
        "CLOSED": ("paid_but_closed", "reopened"),
        "OVERDUE": ("overdue_unpaid", "closed"),
        "DIFFERS": ("amount_mismatch", "case"),
    }
    assert books.found(books.reconcile(path, dry_run=True)) == would
    run = books.reconcile(path)
    assert books.found(run) == {no: (kind, "waiting" if no == "OVERDUE" else "case") for no, (kind, _) in would.items()}
    assert [books.state(order_no) for order_no in would] == ["pending", "closed", "pending", "paid"]
    assert (run.fixes, books.count("cases"), books.count("events")) == (0, 3, 0)


def test_one_order_that_cannot_be_recorded_holds_up_no_other(books):
    books.place("HUGE")
    books.place("FINE")
    run = books.reconcile(paid("HUGE", 2**63 - 1, "H1"), paid("HUGE", 2**63 - 1, "H2"), paid("FINE"))
    assert books.found(run) == {"HUGE": ("amount_mismatch", "case"), "FINE": ("paid_but_pending", "marked_paid")}
    assert books.case_kinds("HUGE") == ["amount_mismatch"]

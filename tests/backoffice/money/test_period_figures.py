import re
from datetime import date
from html import unescape

import pytest

from closeout.backoffice.money import overview
from closeout.backoffice.money.figures import Figure, Scope, every_line, totals
from closeout.backoffice.periods import Period
from closeout.orders.credit_rules import add_rule
from tests.support.books import march
from tests.support.console import sign_in
from tests.support.payouts import credit, line, payout
from webapp.pages.shell import inputs

on_sqlite = pytest.mark.parametrize("database", ["sqlite"])
MARCH = Scope(march(1, 0), march(31, 23))


def figures_of(desk, scope=MARCH):
    with desk.store.read() as tx:
        found = totals(tx, scope, with_unlisted=True)
    return {key: {name: total.amount_minor for name, total in its.items() if total.lines} for key, its in found.items()}


def test_sales_less_refunds_fees_and_payouts_are_what_the_gateway_still_holds(month):
    assert figures_of(month) == {
        ("bank", "CNY"): {"received": 22_047, "net": 22_047},
        ("cards", "CNY"): {
            "sales": 35_000,
            "refunds": -5_500,
            "chargebacks": -2_000,
            "fees": -1_628,
            "paid_out": -23_047,
            "net": 2_825,
        },
        ("default", "CNY"): {"unlisted": 700},
    }


@pytest.mark.slow
def test_every_figure_is_the_sum_of_its_lines(month):
    for (account, currency), figures in figures_of(month).items():
        scope = Scope(MARCH.start, MARCH.end, account, currency)
        for figure, amount_minor in figures.items():
            lines = list(every_line(month.store, scope, figure))
            values = {Figure.FEES: [-one.fee_minor for one in lines], Figure.NET: [one.net_minor for one in lines]}
            assert sum(values.get(figure, [one.gross_minor for one in lines])) == amount_minor, figure


@on_sqlite
@pytest.mark.slow
def test_a_file_that_repeats_lines_adds_nothing_and_a_withdrawn_one_counts_for_nothing(desk):
    first = desk.sell_and_pay_out()
    before = figures_of(desk)
    desk.from_gateway(line("payment", "200.00", "ch_1", "A1", "6.10"), line("fee", "5.00", "fee_1"), payout())
    assert figures_of(desk) == before
    desk.withdraw(first)
    assert figures_of(desk) == {("cards", "CNY"): {"sales": 20_000, "fees": -1_110, "paid_out": -23_047, "net": -4_157}}


@on_sqlite
def test_a_sale_counts_as_its_statement_says_even_where_the_ledger_has_another_amount(desk):
    desk.pay(desk.place(), 1000, "ch_1", at=march(1))
    desk.from_gateway(line("payment", "9.50", "ch_1", "A1", payout_id=""))
    assert figures_of(desk) == {("cards", "CNY"): {"sales": 950, "net": 950}}


def links_of(page):
    """Each figure's amount and address, by its title."""
    found = re.findall(r'<th scope="row">(.*?)</th>\s*<td class="num"><a href="(.*?)">.*?>(\S+) <', page.html)
    return {title: (amount, unescape(href)) for title, href, amount in found}


@on_sqlite
@pytest.mark.slow
def test_each_figure_of_the_page_opens_a_list_with_the_same_total(month):
    viewer = sign_in(month, "viewer")
    links = links_of(viewer.get("/money?from=2026-03-03&to=2026-03-31&account=cards"))
    assert {title: amount for title, (amount, _) in links.items()} == {
        "Sales": "50.00",
        "Refunds": "0.00",
        "Chargebacks": "-20.00",
        "Fees": "-1.75",
        "Paid out": "0.00",
        "Left from this period": "28.25",
        "Held before this period": "0.00",
        "Still held by the gateway": "28.25",
    }
    for title, (amount, href) in links.items():
        listed = viewer.get(href).words
        assert re.search(rf"Lines: [1-9]\d* {amount} CNY", listed) or (amount, "No lines" in listed) == (
            "0.00",
            True,
        ), title


@on_sqlite
def test_the_page_opens_on_the_latest_month_with_its_payouts_and_the_bank_holds_nothing(month, clock):
    clock.advance(days=60)
    page = sign_in(month, "viewer").get("/money")
    assert page.field("from") == "2026-03-01"
    assert "po_1 2026-03-02 230.47 CNY 220.47 CNY Differs" in page.rows
    assert page.words.count("Still held by the gateway") == 1
    assert "Payouts received 220.47 CNY" in page.rows


@on_sqlite
@pytest.mark.slow
def test_a_long_history_is_added_up_only_when_asked_for(month, monkeypatch):
    monkeypatch.setattr(overview, "MOST_EARLIER_LINES", 1)
    viewer = sign_in(month, "viewer")
    assert "Still held" not in viewer.get("/money?from=2026-03-05").words
    assert "Still held by the gateway 28.25 CNY" in viewer.get("/money?from=2026-03-05&earlier=1").rows


@on_sqlite
@pytest.mark.slow
def test_a_figures_lines_go_on_page_by_page_and_export_whole(month, monkeypatch):
    monkeypatch.setattr(inputs, "PAGE_SIZE", 2)
    viewer = sign_in(month, "viewer")
    first = viewer.get("/money/lines?figure=sales&from=2026-03-01")
    last = viewer.get(first.link("next"))
    assert ([row.split()[0] for row in first.rows + last.rows], last.link("next")) == (["A1", "A2", "A3"], None)
    exported = viewer.get("/money/lines?figure=sales&from=2026-03-01&format=csv").html.splitlines()
    assert exported[1:2] + exported[4:] == [
        "2026-03-01T10:00:00.000Z,cards,payment,A1,ch_1,200.00,6.10,193.90,CNY,po_1"
    ]


@on_sqlite
def test_a_credit_that_a_rule_sets_aside_is_no_sale(desk):
    desk.act(add_rule, "bank", "", "interest", "No sale")
    desk.from_bank(credit("Interest", "0.12"))
    assert figures_of(desk) == {("bank", "CNY"): {"set_aside": 12, "net": 12}}


def test_the_month_before_is_a_whole_calendar_month():
    assert Period.month_before(date(2028, 3, 31)) == Period(date(2028, 2, 1), date(2028, 2, 29))
    assert Period.month_before(date(2027, 1, 1)) == Period(date(2026, 12, 1), date(2026, 12, 31))

import re

import pytest

from tests.support.console import sign_in
from tests.support.payouts import ACCOUNTS, PayoutDesk, credit, payout, rent
from webapp.pages.shell import inputs


@pytest.fixture
def desk(make_world, tmp_path):
    return PayoutDesk(make_world(accounts=ACCOUNTS), tmp_path)


def form_of(page, name):
    return re.search(rf'action="(/payouts/\d+/credits/\d+/{name})"', page.html)[1]


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def test_a_payouts_page_opens_its_orders_and_each_sum_its_lines(desk, monkeypatch):
    desk.sell_and_pay_out()
    desk.from_bank(credit("po_1", "220.47"), credit("Loan", "9.00"))
    viewer = sign_in(desk, "viewer")
    page = viewer.get("/payouts/1")
    assert "was 230.47 CNY, but 220.47 CNY reached the bank: 10.00 CNY too little" in page.words
    assert "Payment 2 300.00 CNY -9.53 CNY 290.47 CNY" in page.rows
    assert 'href="/orders/A1"' in page.html
    assert "Undo the match" not in page.words
    refunds = viewer.get("/payouts/1?kind=refund&format=csv").data.decode("utf-8-sig").splitlines()[1:]
    assert [row.split(",")[2:4] for row in refunds] == [["A1", "re_1"], ["A2", "re_2"]]
    monkeypatch.setattr(inputs, "PAGE_SIZE", 1)
    second = viewer.get(viewer.get("/payouts/1?kind=payment").link("next"))
    assert (second.rows[-1].split()[0], second.link("next")) == ("A2", None)
    assert viewer.get("/payouts/1?cursor=x").status == 422
    assert "It is a gateway's payout" in viewer.get(f"/transactions/{desk.credit_id('po_1')}").words


@pytest.mark.parametrize("database", ["sqlite"])
def test_lists_show_the_sum_of_the_lines_of_a_payout_that_arrived_in_full_but_differs(desk):
    desk.sell_and_pay_out("220.47")
    desk.from_bank(credit("po_1", "220.47"))
    viewer = sign_in(desk, "viewer")
    for path in ("/payouts", "/money"):
        assert "Differs Its lines add up to 230.47 CNY" in viewer.get(path).words


def test_a_person_matches_a_short_credit_accepts_the_difference_and_undoes_the_match(desk):
    desk.from_gateway(payout())
    desk.from_bank(rent(1), credit("Interest", "0.12"), credit("<b>Cards</b>", "220.47"), rent(20))
    operator = sign_in(desk, "operator")
    (missing,) = [case for case in desk.open_cases() if case.kind == "payout_missing"]
    assert 'href="/payouts/1"' in operator.get(f"/cases/{missing.id}").html
    page = operator.get("/payouts/1")
    assert "<b>Cards" not in page.html
    page = operator.post(form_of(page, "match"), note="Less the bank's fee", seen_minor="")
    assert desk.arrivals() == {"po_1": ("differs", 22_047)}
    assert "otto matched the payout with a credit" in operator.get(f"/cases/{missing.id}").words
    stale = operator.post(form_of(page, "match"), note="From an old page", seen_minor="")
    assert "the payout has changed since you saw it" in stale.words
    accept = re.search(r'action="(/cases/\d+/accept)"', page.html)[1]
    operator.post(accept, note="Their fee", version=page.field("version"))
    assert desk.owed() == [("unknown_order", 12)]
    assert operator.get("/payouts").rows[0].endswith("Differs Accepted")
    operator.post(form_of(page, "unmatch"), note="It was a loan")
    assert sorted(desk.owed()) == [("payout_missing", 23_047), ("unknown_order", 22_059)]


def test_the_list_shows_the_latest_first_and_filters_by_status_and_day(desk, monkeypatch):
    desk.from_gateway(payout("30.00", "po_3", day=9))
    desk.from_gateway(payout(), payout("20.00", "po_2", day=8))
    desk.from_bank(credit())
    viewer = sign_in(desk, "viewer")

    def listed(path):
        return [row.split()[0] for row in viewer.get(path).rows]

    assert listed("/payouts") == ["po_3", "po_2", "po_1"]
    assert listed("/payouts?status=arrived") == ["po_1"]
    assert listed("/payouts?from=2026-03-03&to=2026-03-08") == ["po_2"]
    assert ",cards,po_1,arrived,230.47,230.47,CNY," in viewer.get("/payouts?format=csv").html
    monkeypatch.setattr(inputs, "PAGE_SIZE", 2)
    assert listed(viewer.get("/payouts").link("next")) == ["po_1"]


def test_a_run_names_its_short_payout_and_the_search_box_finds_it(desk):
    desk.from_gateway(payout())
    run = desk.from_bank(credit("po_1", "220.47"))
    viewer = sign_in(desk, "viewer")
    assert "Payout differs #1 10.00 CNY" in viewer.get(f"/reconciliation/runs/{run.id}").words
    assert viewer.get("/search?q=po_1").path == "/payouts/1"


def test_the_api_lists_payouts_a_page_at_a_time(desk):
    desk.from_gateway(payout(), payout("20.00", "po_2", day=8))
    desk.from_bank(credit("po_1", "220.47"))
    first = desk.api.get("/api/v1/payouts?limit=1").json
    assert first["payouts"] == [
        {
            "payout_id": "po_1",
            "account": "cards",
            "amount_minor": 23_047,
            "currency": "CNY",
            "status": "differs",
            "arrived_minor": 22_047,
            "at": "2026-03-02T10:00:00.000Z",
            "arrived_at": "2026-03-04T00:00:00.000Z",
        }
    ]
    last = desk.api.get(f"/api/v1/payouts?cursor={first['next_cursor']}").json
    assert [(one["status"], one["arrived_minor"]) for one in last["payouts"]] == [("in_transit", None)]
    assert last["next_cursor"] is None
    assert desk.api.get("/api/v1/payouts?status=missing").json["payouts"] == []
    assert desk.api.get("/api/v1/payouts?status=lost").status_code == 422

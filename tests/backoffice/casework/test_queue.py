from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from closeout.backoffice.casework.explanations import CaseFacts, explain
from closeout.backoffice.casework.queue import NOBODY, CaseFilter, Sort, page_of_cases, totals_by_kind
from closeout.backoffice.wording.reader import Reader
from closeout.errors import Invalid
from closeout.language import LANGUAGES
from closeout.orders.case_kinds import KINDS
from closeout.orders.cases import Case, CaseKind
from tests.support.books import paid

MONEY = [(300, "CNY"), (900, "USD"), (700, "CNY"), (300, "CNY"), (50, "USD")]


@pytest.fixture
def queue(desk, clock):
    for n, (amount_minor, currency) in enumerate(MONEY):
        desk.pay(f"X{n}", amount_minor, currency=currency)
        clock.advance(days=1)

    def numbers(sort=Sort.OLDEST, **filters):
        found, cursor = [], None
        while cursor or not found:
            with desk.store.read() as tx:
                page, cursor = page_of_cases(tx, CaseFilter(**filters), sort, cursor=cursor, limit=2)
            found.append("".join(case.order_no[1] for case in page))
        return "".join(found)

    return numbers


def test_pages_follow_age_or_amount_within_each_currency(queue):
    assert [queue(sort) for sort in Sort] == ["01234", "43210", "14230"]


def test_filters_narrow_the_queue(queue):
    assert queue(older_than=timedelta(days=4)) == "01"
    assert queue(currency="CNY", least_minor=301) == "2"
    assert queue(owner=NOBODY) == "01234"
    assert queue(owner="otto") == queue(status="resolved") == queue(kind="refund_due") == ""


def test_currencies_are_never_added_up(queue, desk):
    desk.reconcile(paid("Y1", 5), paid("Y2", 7, currency="EUR"))
    with desk.store.read() as tx:
        pile = totals_by_kind(tx, CaseFilter())["unknown_order"]
        with pytest.raises(Invalid):
            page_of_cases(tx, CaseFilter(), Sort.OLDEST, cursor="9" * 19 + ".1.CNY", limit=2)
    assert (pile.count, pile.amounts) == (6, {"CNY": 1305, "USD": 950, "EUR": 7})


@pytest.mark.parametrize("language", LANGUAGES)
def test_every_kind_and_cause_is_explained_with_nothing_left_blank(language):
    names = "payment_id payout_id type account bank reference source other rate count file"
    amounts = "recorded reported gross fee agreed sent arrived lines"
    params = dict.fromkeys(names.split(), "x") | {
        "from": "2026-03-01T00:00:00.000Z",
        "until": "2026-03-02T00:00:00.000Z",
        **{f"{name}_minor": 1 for name in amounts.split()},
        "reported_currency": "CNY",
    }
    blank = Case(1, "", "", "A1", 1000, "CNY", {}, 1, datetime.now(UTC), *[None] * 6)
    for kind in CaseKind:
        for cause in KINDS[kind].words:
            case = blank._replace(kind=kind, params=params | {"cause": cause})
            for sentence in explain(case, CaseFacts(), Reader(language, ZoneInfo("UTC")))[:2]:
                assert "?" not in sentence
                assert sentence.endswith("." if language == "en" else "。")

from datetime import date, timedelta

import pytest

from closeout.backoffice.periods import Period
from closeout.backoffice.reports import sections, signing
from closeout.backoffice.reports.archive import newest_report
from closeout.backoffice.reports.changes import changes_since
from closeout.backoffice.reports.document import Document, signature_lines
from closeout.backoffice.reports.files import prune, report_file
from closeout.backoffice.reports.generation import make_report
from closeout.backoffice.reports.sign_offs import standing_sign_off
from closeout.errors import Conflict, Invalid
from closeout.operations import retention
from closeout.orders import actions
from closeout.services.tasks import free_tasks, run_task
from jobs.schedule import TASKS
from tests.backoffice.reports.conftest import ANN
from tests.support.books import march
from tests.support.console import sign_in
from tests.support.payouts import credit, line

MARCH = Period.month_of(date(2026, 3, 1))
PAGE = f"/reports/{MARCH.slug}"


@pytest.fixture
def database():
    return "sqlite"


def report(world):
    return make_report(world.store, ANN, MARCH)


def sign(world, **options):
    return signing.sign_off(world.store, ANN, report(world), "March is closed", **options)


def standing(world):
    with world.store.read() as tx:
        return standing_sign_off(tx, MARCH)


def newest(world):
    with world.store.read() as tx:
        return newest_report(tx, MARCH)


def changes(world):
    """The change, kind, order, id, amount, fee and status of each."""
    return [(row[0], *row[4:]) for row in changes_since(world.store, standing(world))]


def run_tasks(world):
    with world.store.read() as tx:
        waiting = free_tasks(tx)
    for task_id, *_ in waiting:
        run_task(world.store, task_id, TASKS)


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_signed_report_says_who_signed_it_and_what_was_open_and_stays_the_newest(month):
    signed = sign(month)
    assert signature_lines(Document(month.store, signed, "en")) == [
        "Signed off by ann at 2026-04-03 08:00: March is closed",
        "Still open at the sign-off: Lines of difference (1); Payouts that are in transit, differ or are missing (1);"
        " Cases: Chargeback (1); Cases: Missing payment (1); Cases: Payout differs (1).",
    ]
    for format in ("html", "csv"):
        assert "Signed off by ann" in report_file(month.store, signed, format, "en").read_text()
    assert (signed.revision, report(month), changes(month)) == (2, signed, [])
    (row,) = [row for row in month.audit() if row.action == "report.signed_off"]
    assert (row.actor, row.detail["fingerprint"], row.detail["still_open"]["payouts"]) == ("ann", signed.fingerprint, 1)


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_sign_off_names_only_the_cases_about_its_period(month, clock):
    clock.advance(days=20)
    month.place("APRIL")
    month.from_gateway(
        ["APRIL", "ch_8", "12.00", "CNY", "2026-04-10T10:00:00Z", "payment", "", "po_9"],
        ["NOBODY", "ch_9", "5.00", "CNY", "2026-04-10T10:00:00Z", "payment", "", "po_9"],
        ["", "po_9", "1.00", "CNY", "2026-04-11T10:00:00Z", "payout", "", "po_9"],
    )
    signed = sign(month)
    of_march = {"chargeback": 1, "payout_mismatch": 1, "missing_payment": 1}
    assert (signed.headline.signature.still_open.cases, signed.headline.rows["cases"]) == (of_march, 7)
    assert "APRIL" not in sign_in(month, "viewer").get(PAGE).words
    april = make_report(month.store, ANN, Period.month_of(date(2026, 4, 1)))
    assert april.headline.own_cases == dict.fromkeys(
        ("amount_mismatch", "unknown_order", "payout_mismatch", "statement_gap"), 1
    )


@pytest.mark.slow
def test_later_changes_by_any_route_are_taken_and_listed(month):
    sign(month)
    month.refund("API", 200, "R-LATE", at=march(20))
    month.refund("API", 100, "R-APRIL")
    month.from_gateway(line("payment", "7.00", "P-API", "API", "0.20", payout_id="", day=2))
    month.from_bank(credit("CARDS po_1, the rest", "10.00", day=5))
    assert changes(month) == [
        ("added", "statement", None, f"#4 {month.run(4).files[0]['name']}", None, None, None),
        ("added", "statement", None, f"#5 {month.run(5).files[0]['name']}", None, None, None),
        ("was", "payment", "API", "P-API", 700, None, None),
        ("is_now", "payment", "API", "P-API", 700, 20, None),
        ("was", "payout", None, "po_1", -23_047, None, "differs"),
        ("is_now", "payout", None, "po_1", -23_047, None, "arrived"),
        ("added", "refund", "API", "R-LATE", -200, None, None),
    ]


@pytest.mark.slow
def test_a_withdrawn_statement_is_listed_with_its_money_and_revises_the_report(month):
    sign(month)
    month.withdraw(month.run(2))
    signing.revise_signed(month.store)
    document = Document(month.store, newest(month), "en")
    assert [(row[0], row[4], row[7]) for row in document.stored(sections.CHANGES)] == [
        ("removed", "statement", None),
        ("removed", "payment", 5_000),
        ("removed", "chargeback", -2_000),
    ]
    assert signature_lines(document)[-1] == "Lines that have changed since the sign-off: 3."


@pytest.mark.slow
def test_the_daily_check_revises_a_signed_report_only_for_a_change_that_it_does_not_list(month):
    sign(month)
    month.pay("APRIL-STRAY")
    signing.check_signed(month.store)
    assert newest(month).revision == 2
    month.refund("API", 200, "R-LATE", at=march(20))
    signing.check_signed(month.store)
    month.pay("ANOTHER-STRAY")
    signing.check_signed(month.store)
    assert (newest(month).revision, newest(month).headline.rows["changes"]) == (3, 1)


@pytest.mark.slow
def test_figures_that_changed_since_they_were_read_are_not_signed_but_another_periods_case_is_no_bar(month):
    seen = report(month)
    month.refund("API", 200, "R-LATE", at=march(20))
    with pytest.raises(Conflict, match="Read revision 2"):
        signing.sign_off(month.store, ANN, seen, "Closed")
    assert standing(month) is None
    seen = newest(month)
    month.pay("APRIL-STRAY")
    signed = signing.sign_off(month.store, ANN, seen, "Closed").headline
    assert (signed.rows["cases"], signed.signature.still_open.cases) == (
        seen.headline.rows["cases"] + 1,
        seen.headline.own_cases,
    )
    with pytest.raises(Conflict, match="just signed"):
        signing.sign_off(month.store, ANN, seen, "Me too")


def test_a_period_that_may_lack_money_is_signed_only_on_purpose(desk):
    desk.sell_and_pay_out()
    with pytest.raises(Invalid, match="may lack"):
        sign(desk)
    left = sign(desk, incomplete_too=True).headline.signature.still_open
    assert (left.is_early, left.statements) == (True, ["bank", "cards"])


@pytest.mark.slow
def test_signing_again_starts_afresh_and_taking_that_back_brings_the_changes_back(month):
    first = sign(month)
    month.refund("API", 200, "R-LATE", at=march(20))
    sign(month)
    assert changes(month) == []
    month.act(signing.take_back, MARCH, standing(month).id, "Too soon")
    signing.revise_signed(month.store)
    assert (newest(month).headline.signature, newest(month).headline.rows["changes"]) == (first.headline.signature, 1)
    month.act(signing.take_back, MARCH, standing(month).id, "That one too")
    assert (standing(month), report(month).headline.signature) == (None, None)


def test_retention_keeps_a_signed_period_and_what_it_removes_is_no_change(make_world, clock):
    world = make_world(retention={"orders": "400d"})
    world.pay(world.place())
    world.do(actions.ship), world.do(actions.confirm)
    sign(world, incomplete_too=True)
    clock.advance(days=500)
    retention.prune(world.store)
    assert not world.api.get("/api/v1/orders").json["orders"]
    assert (prune(world.store, timedelta(days=1)), changes(world)) == (0, [])
    world.pay("STRAY", 5, "P-LATE", at=march(9))
    assert changes(world) == [("added", "payment", "STRAY", "P-LATE", 5, None, "unallocated")]


@pytest.mark.slow
def test_an_operator_makes_signs_and_takes_back_in_the_console_and_a_viewer_only_reads(month, monkeypatch):
    operator, viewer = sign_in(month, "operator"), sign_in(month, "viewer")
    assert "This period has no report yet" in operator.get(PAGE).words
    assert operator.post("/reports", **{"from": "2026-03-01", "to": "2026-03-31"}).path == PAGE
    run_tasks(month)
    assert "Cases: Payout differs (1)" in operator.get(PAGE).words
    assert viewer.post(f"{PAGE}/1/sign-off", note="Mine").status == 403
    for _click in range(2):
        assert "Signing off" in operator.post(f"{PAGE}/1/sign-off", note="<b>Closed</b>").words
        run_tasks(month)
    page = viewer.get(PAGE)
    assert (page.words.count("Sign-off by otto"), "<b>" in page.html) == (1, False)
    assert "Nothing has changed since the sign-off." in page.words
    assert "Signed off" in viewer.get("/reports?length=period&day=2026-03-15").rows[0]

    month.refund("API", 200, "R-LATE", at=march(20))
    assert viewer.get(PAGE).rows[:2] == [
        "New Refund API R-LATE default 2026-03-20 12:00:00 UTC -2.00 CNY –",
        "Chargeback #1 A3 cards 20.00 CNY",
    ]
    monkeypatch.setattr(signing, "MOST_COMPARED_AT_ONCE", 1)
    assert "As of revision 2" in viewer.get(PAGE).words
    assert "The sign-off was taken back." in operator.post(f"{PAGE}/sign-offs/1/take-back", note="Wrong month").words
    assert "Signed off" not in viewer.get("/reports").rows[0]

"""Every page, full and empty: axe-core finds nothing serious, and nothing is wider than the screen."""

import pytest

from closeout.operations.backups import mark_restored
from closeout.orders import actions
from closeout.orders.pauses import account_scope, pause
from closeout.store import Actor
from tests.support.books import Books, paid
from tests.support.browser import accessibility_findings, log_in
from tests.support.payouts import ACCOUNTS, PayoutDesk, credit
from tests.support.standins import AlipayStandIn
from webapp.pages.shell.access import GUARDED

PHONE = {"width": 375, "height": 740}
LONG = "W" * 64
NOT_PAGES = ("/audit/export", "/pauses/estimate")  # a download, and a sentence that goes into a dialog
RECORDS = [
    "/orders/UNTOLD",
    f"/orders/{LONG}",
    "/search?q=U",
    f"/search?q={LONG.lower()}",
    "/failed?what=others",
    "/cases/1",
    "/transactions/1",
    "/transactions/1/allocate?order_no=UNSEEN&amount=1",
    "/transactions/1/join?find=UNSEEN",
    "/audit/1",
    "/reconciliation/runs/1",
    "/reconciliation/statements/1",
    "/payouts/1",
    "/reports/2026-03-01_2026-03-31",
    "/nothing",
]


@pytest.fixture
def world(make_world, receiver):
    with AlipayStandIn() as alipay:
        yield make_world(accounts={**ACCOUNTS, "alipay": alipay.settings}, **receiver.settings)


def fill(world, receiver, clock, tmp_path):
    receiver.answer = lambda event: 503
    world.place("UNTOLD", seconds=1)
    world.place(LONG, 2**62, metadata={"basket": [LONG]})
    world.set_timer(LONG, 60, LONG, ["paid", "pending"])
    world.do(actions.hold, LONG, LONG * 3)
    world.pay("UNTOLD", 300, LONG)
    clock.advance(minutes=5)
    world.sweep()
    world.place("UNSEEN")
    Books(world, tmp_path).reconcile(paid("UNSEEN"), paid("STRAY"))
    desk = PayoutDesk(world, tmp_path)
    desk.sell_and_pay_out()
    desk.from_bank(credit(f"po_1 {LONG}", "220.47"), credit(LONG, "9.00"))
    with world.store.write(Actor.person("ada")) as tx:
        pause(tx, account_scope("bank"), "person", note="the bank is down")
        mark_restored(tx)


def plain_pages(app):
    rules = (rule for rule in app.url_map.iter_rules() if app.view_functions[rule.endpoint] in GUARDED)
    return sorted({rule.rule for rule in rules if "GET" in rule.methods and not rule.arguments} - set(NOT_PAGES))


@pytest.mark.parametrize(
    ("is_full", "options"),
    [
        (True, {}),
        (True, {"color_scheme": "dark", "locale": "zh-CN", "viewport": PHONE}),
        (False, {"color_scheme": "dark", "viewport": PHONE}),
    ],
    ids=["full", "full, dark, in Chinese, on a phone", "empty, dark, on a phone"],
)
@pytest.mark.slow
@pytest.mark.timeout(400)
def test_every_page_is_accessible_and_fits_the_screen(
    world, url, make_page, receiver, clock, tmp_path, is_full, options
):
    if is_full:
        fill(world, receiver, clock, tmp_path)
    page, problems = make_page(**options), {}
    log_in(page, url, world)
    for path in plain_pages(world.app) + (RECORDS if is_full else []):
        assert page.goto(url + path).status == (404 if path == "/nothing" else 200), path
        too_wide = page.evaluate("document.documentElement.scrollWidth > innerWidth")
        if found := accessibility_findings(page) + ["wider than the screen"] * too_wide:
            problems[path] = found
    assert problems == {}

"""A page is fresh or says that it is not, and a refresh takes nothing from the reader."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import assert_accessible, log_in

pytestmark = pytest.mark.slow

PHONE = {"viewport": {"width": 375, "height": 740}, "has_touch": True, "is_mobile": True}
FROM_THE_START = "This page is from 2026-03-02 08:00:00 UTC"


@pytest.fixture
def visit(world, url, make_page):
    """Opens a path in a browser whose clock the test can move."""

    def open_page(path, **options):
        page = make_page(**options)
        log_in(page, url, world)
        page.clock.install()
        page.goto(url + path)
        return page

    return open_page


def refresh(page):
    """Lets the page's next refresh fall due, and waits until it has replaced the region."""
    region = page.query_selector("[data-live]")
    page.clock.fast_forward(10_000)
    page.wait_for_function("(region) => !region.isConnected", arg=region)


def test_a_chart_under_the_pointer_gets_new_figures_and_keeps_its_cursor(world, visit):
    page = visit("/")
    page.locator(".u-series").nth(3).locator("th").click()
    page.locator(".u-over").first.hover()
    world.pay("UNKNOWN")
    refresh(page)
    expect(page.get_by_text("1 case is open")).to_be_visible()
    expect(page.get_by_role("navigation", name="Pages").get_by_role("link", name="Cases")).to_contain_text("1")
    expect(page.locator(".chart canvas")).to_have_count(2)
    expect(page.locator(".u-series.u-off")).to_have_count(1)
    expect(page.locator(".u-value").first).to_contain_text("Mar 2")
    expect(page.locator("#stale")).to_be_hidden()


def test_on_a_phone_a_tap_stops_no_refresh_and_sideways_scrolling_stays(world, url, visit):
    world.place("W" * 64)
    page = visit("/", **PHONE)
    page.locator(".u-over").first.tap()
    refresh(page)
    page.goto(f"{url}/orders")
    strips = page.locator("#navigation, .tabs, .scroll")
    strips.evaluate_all("(found) => found.forEach((one) => (one.scrollLeft = 30))")
    world.place("NEW")
    refresh(page)
    expect(page.locator("tbody tr")).to_have_count(2)
    assert strips.evaluate_all("(found) => found.map((one) => one.scrollLeft)") == [30, 30, 30]


def test_an_open_dialog_says_that_the_page_waits_and_esc_lets_it_go_on(world, visit):
    world.place()
    page = visit("/orders/A1")
    page.get_by_role("button", name="Hold").press("Enter")
    world.pay(amount_minor=300)
    page.clock.fast_forward(20_000)
    expect(page.get_by_role("dialog").get_by_role("status")).to_contain_text(FROM_THE_START)
    assert_accessible(page)
    page.keyboard.press("Escape")
    expect(page.locator(".timeline")).to_contain_text("3.00")
    expect(page.get_by_role("button", name="Hold")).to_be_focused()
    expect(page.locator("#stale")).to_be_hidden()


def test_the_focus_stays_with_its_row_and_a_selection_says_that_the_page_waits(world, visit):
    world.pay("FIRST")
    page = visit("/cases")
    page.get_by_role("checkbox", name="Case 1").focus()
    world.pay("LARGER", 9000)
    refresh(page)
    expect(page.locator("tbody tr")).to_have_count(2)
    page.keyboard.press("Space")
    page.clock.fast_forward(30_000)
    expect(page.locator("#stale")).to_contain_text("It refreshes when no row is selected.")
    expect(page.get_by_role("checkbox", name="Case 1")).to_be_checked()


def test_a_page_says_so_while_refreshes_fail_hang_or_get_another_page(url, visit):
    page = visit("/orders")
    held = []
    for answer, words in (
        (lambda route: route.abort(), "not answering"),
        (lambda route: route.fulfill(body="<p>Log in to the proxy</p>"), "not answering"),
        (lambda route: held.append(route), f"{FROM_THE_START}, and may be out of date."),
    ):
        page.route(f"{url}/orders", answer)
        page.clock.fast_forward(30_000)
        expect(page.locator("#stale")).to_contain_text(words)
        expect(page.get_by_text("No orders yet")).to_be_visible()
        while held:
            held.pop().abort()
        page.unroute(f"{url}/orders")
        page.clock.fast_forward(30_000)
        expect(page.locator("#stale")).to_be_hidden()


def test_a_page_that_does_not_refresh_says_when_it_is_from(visit):
    page = visit("/money", locale="zh-CN", **PHONE)
    expect(page.locator("#stale")).to_be_hidden()
    page.clock.fast_forward(61_000)
    expect(page.locator("#stale")).to_contain_text("本页数据截至 2026-03-02 08:00:00 UTC")
    assert not page.evaluate("document.documentElement.scrollWidth > 375")


def test_a_refresh_that_falls_inside_a_click_does_not_swallow_it(world, visit):
    world.pay("UNKNOWN")
    page = visit("/")
    page.locator("[data-live] a[href^='/cases']").first.hover()
    page.mouse.down()
    world.pay("UNKNOWN-TOO")
    page.clock.fast_forward(30_000)
    expect(page.locator("#stale")).to_be_visible()
    page.mouse.up()
    page.wait_for_url("**/cases*")


def test_a_save_that_gets_no_answer_says_so_in_its_dialog_and_can_be_sent_again(world, url, visit):
    world.place()
    page = visit("/orders/A1")
    page.get_by_role("button", name="Hold").click()
    dialog, held = page.get_by_role("dialog"), []
    page.route("**/*", lambda route: held.append(route), times=1)
    dialog.get_by_label("Reason").fill("buyer is abroad")
    page.keyboard.press("Enter")
    page.clock.fast_forward(15_000)
    expect(dialog).to_contain_text("Still waiting")
    held.pop().abort()
    expect(dialog.get_by_role("alert")).to_contain_text("this may not have been done")
    assert world.order().wait is None
    page.keyboard.press("Enter")
    expect(page.get_by_text("The order is on hold.")).to_be_visible()
    page.goto(f"{url}/orders")
    page.context.set_offline(True)
    page.get_by_label("Currency").fill("EUR")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("the list does not follow these filters")

"""What the scripts add to the pages, and that the pages work without them."""

from playwright.sync_api import expect

from tests.support.browser import log_in


def test_filters_live_in_the_address_so_reload_and_back_work(world, url, page):
    world.place("IN-YUAN")
    world.place("IN-EUROS", currency="EUR")
    log_in(page, url, world)
    page.goto(f"{url}/orders?state=pending")
    page.get_by_label("Currency").fill("EUR")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{url}/orders?state=pending&currency=EUR")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.reload()
    expect(page.locator("tbody tr")).to_contain_text("IN-EUROS")
    page.go_back()
    expect(page.locator("tbody tr")).to_have_count(2)


def test_a_refusal_appears_in_its_dialog_and_what_was_typed_stays(world, url, page):
    world.place()
    log_in(page, url, world)
    page.goto(f"{url}/orders/A1")
    page.get_by_role("button", name="Force close").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Reason").fill("no sign of the buyer")
    world.pay()
    page.keyboard.press("Enter")
    expect(dialog.get_by_role("alert")).to_contain_text("Paid in full, so the order was marked paid.")
    expect(dialog.get_by_label("Reason")).to_have_value("no sign of the buyer")
    assert world.state() == "paid"


def test_an_order_is_found_and_held_by_keyboard_alone(world, url, page):
    world.place("g/?")
    log_in(page, url, world)
    page.keyboard.press("?")
    expect(page.get_by_role("dialog", name="Keyboard shortcuts")).to_be_visible()
    page.keyboard.press("Escape")
    page.keyboard.type("go")
    page.wait_for_url(f"{url}/orders")
    page.keyboard.type("/g/?\n")  # shortcuts stay quiet while somebody types
    page.wait_for_url(f"{url}/orders/g%2F%3F")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")  # skips the side bar
    for _ in range(4):
        page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Hold")).to_be_focused()
    page.keyboard.press("Enter")
    page.keyboard.type("buyer is abroad\n")
    expect(page.get_by_text("The order is on hold.")).to_be_visible()


def test_actions_work_without_javascript(world, url, make_page):
    world.place()
    page = make_page(java_script_enabled=False)
    log_in(page, url, world)
    page.goto(f"{url}/orders/A1")
    page.get_by_role("button", name="Hold").click()
    page.get_by_role("dialog").get_by_label("Reason").fill("buyer is abroad")
    page.keyboard.press("Enter")
    expect(page.get_by_text("The order is on hold.")).to_be_visible()

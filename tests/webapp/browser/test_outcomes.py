"""Forms that answer as a person types or presses a key, on a phone."""

import pytest
from playwright.sync_api import expect

from closeout.orders import actions
from closeout.orders.pauses import EVERYTHING, pause
from closeout.store import Actor
from tests.support.browser import assert_accessible, click_when_loaded, log_in

pytestmark = pytest.mark.slow


@pytest.fixture
def phone(make_page, url, world):
    page = make_page(viewport={"width": 390, "height": 800})
    log_in(page, url, world, "operator")
    return page


def test_the_estimate_follows_the_rate_as_it_is_typed_and_that_rate_is_used(phone, url, world, clock):
    for n in range(30):
        world.place(f"A{n}")
    with world.store.write(Actor.person("ops")) as tx:
        pause(tx, EVERYTHING, "person")
    clock.advance(hours=1)
    phone.goto(f"{url}/pauses")
    click_when_loaded(phone.get_by_role("button", name="Preview and resume"))
    phone.fill("[name=rate]", "2")
    expect(phone.locator("output")).to_have_text("At 2 a second, catching up takes about 15 s.")
    assert_accessible(phone)
    phone.press("[name=rate]", "Enter")
    expect(phone.locator("#banners")).to_contain_text("catching up at 2 orders a second")


def test_the_result_of_a_pasted_list_can_be_reloaded(phone, url, world):
    world.place("A1"), world.place("A2")
    world.do(actions.hold, "A2")
    phone.goto(f"{url}/more-time")
    phone.fill("[name=orders]", "A1\nA2")
    phone.fill("[name=note]", "checked")
    phone.get_by_role("button", name="Release").press("Enter")
    phone.wait_for_url(f"{url}/more-time/1")
    phone.reload()
    expect(phone.locator("main")).to_contain_text("Done for 1 of 2 orders.")
    assert_accessible(phone)
    assert [row.action for row in world.audit("A2")].count("order.released") == 1

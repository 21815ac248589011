"""What only a browser shows: a filter that is typed but not entered, two tabs, and the API page's own requests."""

import json

import pytest
from playwright.sync_api import expect

from closeout.services.tokens import create_token
from tests.support.browser import assert_accessible, log_in
from tests.support.console import PASSWORD
from tests.support.world import SHOP

pytestmark = pytest.mark.slow


def downloaded(page, link):
    with page.expect_download() as download:
        page.get_by_role("link", name=link).click()
    return download.value.path().read_text()


def test_an_export_takes_a_filter_that_was_typed_and_not_entered(world, url, page):
    world.place("A1")
    world.place("B2")
    log_in(page, url, world)
    page.goto(f"{url}/audit?order=B2")
    page.route("**/audit?order=A1", lambda route: route.abort())  # the list never follows
    page.fill("[name=order]", "A1")
    lines = [json.loads(line) for line in downloaded(page, "Export with seals").splitlines()]
    assert [line["order_no"] for line in lines if line["type"] == "row"] == ["A1"]
    assert [row.split(",")[5] for row in downloaded(page, "Export CSV").splitlines()] == ["order_no", "A1"]
    page.goto(f"{url}/audit/1")
    assert_accessible(page)


def test_a_login_in_a_second_tab_leads_to_its_page(world, url, page):
    second = page.context.new_page()
    second.goto(f"{url}/cases")
    log_in(page, url, world)
    second.fill("[name=username]", "ada")
    second.fill("[name=password]", PASSWORD)
    second.press("[name=password]", "Enter")
    expect(second).to_have_url(f"{url}/cases")


def test_the_api_page_sends_its_first_examples_as_they_stand(world, url, page):
    with world.store.write(SHOP) as tx:
        page.set_extra_http_headers({"Authorization": f"Bearer {create_token(tx, 'shop')}"})
    page.goto(f"{url}/api/docs")
    for path, status in (("/api/v1/orders", 201), ("/api/v1/orders/{order_no}/payments", 200)):
        operation = page.locator(".opblock-post", has=page.locator(f'[data-path="{path}"]'))
        operation.locator(".opblock-summary-control").click()
        operation.get_by_role("button", name="Try it out").click()
        with page.expect_response("**/api/v1/**") as answer:
            operation.get_by_role("button", name="Execute").click()
        assert answer.value.status == status
    assert world.state("EXAMPLE-1") == "paid"

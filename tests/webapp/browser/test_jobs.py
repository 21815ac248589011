"""What ops staff come to the console for, done in Chromium against `closeout up`, by what the pages say."""

import json
import re
import subprocess
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from closeout.services.users import CODE_FILE
from tests.support.bills import Entry, write_plain
from tests.support.browser import assert_accessible, click_when_loaded, log_in
from tests.support.commands import CLOSEOUT
from tests.support.console import PASSWORD
from tests.support.installation import Installation
from tests.support.receiver import Receiver
from tests.support.servers import program
from tests.support.standins.shop import ShopStandIn

SETTINGS = """
[policies.careful]
late_payment = "review"

[accounts.pay]
gateway = "shop"
url = "{url}"
secret = "{secret}"
"""


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Receiver() as shop, ShopStandIn() as gateway:
        home = tmp_path_factory.mktemp("jobs") / "home"
        with Installation(home, toml=SETTINGS.format(**gateway.settings), **shop.settings) as installation:
            installation.shop, installation.gateway = shop, gateway
            installation.up()
            yield installation


@pytest.fixture
def system(running):
    """One installation serves all the jobs, each with orders of its own."""
    running.shop.answer, running.gateway.fails_with = lambda event: 200, None
    running.wait_for(lambda: failed_closes(running) == 0, "earlier failures to end")
    return running


def failed_closes(system):
    return system.api("/stats")["failed_closes"]


def press(within, words):
    click_when_loaded(within.get_by_role("button", name=words, exact=True))


def go(page, words):
    page.get_by_role("navigation", name="Pages").get_by_role("link", name=words).click()


def confirm(page, words, reason=None):
    dialog = page.get_by_role("dialog")
    if reason:
        dialog.get_by_label("Reason").fill(reason)
    press(dialog, words)


@pytest.mark.slow
def test_the_morning_check_says_what_needs_a_person_and_every_figure_leads_to_its_rows(system, page):
    def fail_until_retried(event):
        """So that no automatic retry can take the button away before it is pressed."""
        retried = any(row.action == "order.retried" for row in system.world.audit("UNTOLD"))
        return 500 if event["data"]["order_no"] == "UNTOLD" and not retried else 200

    system.shop.answer = fail_until_retried
    system.place("UNTOLD")
    system.place("PART-PAID", seconds=600)
    system.api("/orders/PART-PAID/payments", {"payment_id": "P1", "amount_minor": 250, "currency": "EUR"})
    log_in(page, system.url, system.world, "operator")

    expect(page.get_by_text("1 close is failing")).to_be_visible()
    expect(page.get_by_text("Money in question: 2.50 EUR")).to_be_visible()
    expect(page.get_by_role("row", name=re.compile("scan .* Healthy"))).to_be_visible()
    expect(page.locator(".chart canvas")).to_have_count(2)
    for figure, row in (("^Pending", "PART-PAID"), ("^Closed", "UNTOLD"), ("^1 case is open", "PART-PAID")):
        page.get_by_role("main").get_by_role("link", name=re.compile(figure)).click()
        expect(page.get_by_role("row", name=row)).to_be_visible()
        page.go_back()
    page.get_by_role("link", name="See why").click()
    expect(page.get_by_role("row", name="UNTOLD")).to_contain_text("HTTP status 500")
    press(page, "Retry")
    expect(page.get_by_text("No close is failing")).to_be_visible()


@pytest.mark.slow
def test_a_payment_id_leads_to_the_whole_story_of_a_cancelled_order_and_to_reopening_it(system, page, tmp_path):
    system.place(system.gateway.begin("LATE/1", 1000), account="pay", policy="careful")
    system.wait_until("LATE/1", "closed")
    system.wait_for(lambda: system.shop.types("LATE/1"), "the shop to be told")
    bill = tmp_path / "bank.csv"
    write_plain(
        bill,
        [
            Entry(
                order_no="LATE/1",
                payment_id="4200-77",
                amount_minor=1000,
                at=system.world.store.now() + timedelta(seconds=1),
            )
        ],
    )
    subprocess.run([CLOSEOUT, "reconcile", bill, "--account", "pay"], env=system.environ, check=True)
    log_in(page, system.url, system.world, "operator")

    page.keyboard.press("/")
    page.keyboard.type("4200-77\n")
    story = page.locator(".timeline")
    for told in (
        "The deadline passed.",
        re.compile(r"The backend (rq|scan) fired, .+ after the deadline"),
        "The gateway (pay) said that it is unpaid and shut",
        "Closed as unpaid",
        "The shop accepted the notice of the close.",
        "Payment of 10.00 CNY (4200-77), reported by a statement.",
        "Line 2 of the statement bank.csv lists 10.00 CNY (4200-77).",
    ):
        expect(story).to_contain_text(told)
    press(page, "Reopen")
    expect(page.get_by_role("dialog")).to_be_visible()
    assert_accessible(page)
    confirm(page, "Reopen", "the buyer did pay")
    expect(story).to_contain_text("The shop agreed, so the order was reopened.")
    assert system.order("LATE/1")["state"] == "paid"


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_after_an_outage_all_are_retried_in_the_background_and_the_hopeless_are_ended(system, page):
    count = 5000
    system.shop.answer = lambda event: 503
    numbers = [f"OUT-{n}" for n in range(count)]
    for start in range(0, count, 1000):
        like = {"amount_minor": 500, "currency": "USD", "timeout_seconds": 1}
        system.api("/orders/batch", {"orders": [like | {"order_no": no} for no in numbers[start : start + 1000]]})
    system.wait_for(lambda: failed_closes(system) == count, "the closes to fail", seconds=240)
    log_in(page, system.url, system.world)

    go(page, "Failed closes")
    page.get_by_role("link", name="The shop answered with HTTP status 503.").click()
    press(page, f"Retry all {count:,}")
    system.shop.answer = lambda event: 500 if event["data"]["order_no"] in numbers[:3] else 200
    confirm(page, "Start")
    expect(page.get_by_role("progressbar")).to_be_visible()
    expect(page.get_by_text("Finished")).to_be_visible(timeout=300_000)
    expect(page.get_by_role("row", name=re.compile("HTTP status 500.* 3$"))).to_be_visible()
    assert_accessible(page)
    system.wait_for(lambda: failed_closes(system) == 3, "the last answers to be recorded")

    page.get_by_role("link", name="The shop answered with HTTP status 500.").click()
    page.get_by_role("checkbox", name=numbers[0], exact=True).click()
    page.get_by_role("checkbox", name=numbers[2], exact=True).click(modifiers=["Shift"])
    expect(page.get_by_text("Selected: 3")).to_be_visible()
    press(page, "Retry or end")
    page.get_by_role("radio", name="Mark the delivery as handled by hand").check()
    confirm(page, "Go ahead", "stock released in the shop's own admin")
    expect(page.get_by_text("No close is failing")).to_be_visible()
    assert [row.actor for row in system.world.audit(numbers[1]) if row.action == "delivery.handled"] == ["ada"]


@pytest.mark.slow
def test_a_sick_gateways_account_is_paused_watched_previewed_and_resumed(system, page):
    log_in(page, system.url, system.world, "operator")
    go(page, "Pauses")
    press(page.get_by_role("row", name="Account pay"), "Pause")
    confirm(page, "Pause", "their status page is red")
    expect(page.get_by_role("banner")).to_contain_text("Closing is paused for account pay.")

    for order_no in ("SICK-1", "SICK-2"):
        system.place(system.gateway.begin(order_no, 1000), account="pay")
    system.place("ELSEWHERE")
    system.wait_until("ELSEWHERE", "closed")
    system.gateway.pay("SICK-2")
    expect(page.get_by_role("main")).to_contain_text("20.00 CNY")
    assert system.order("SICK-1")["state"] == "pending"

    press(page, "Preview and resume")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile(r"Orders to let go\s*2"))
    confirm(page, "Resume")
    system.wait_until("SICK-1", "closed")
    system.wait_until("SICK-2", "paid")
    expect(page.get_by_role("banner")).not_to_contain_text("Closing")


@pytest.mark.slow
def test_buyers_get_more_time_one_by_one_or_from_a_pasted_list(system, page):
    for order_no in ("SLOW-1", "SLOW-2", "SLOW-3"):
        system.place(order_no, seconds=600)
    system.place("TOO-SLOW")
    log_in(page, system.url, system.world, "operator")

    page.goto(f"{system.url}/orders/SLOW-1")
    press(page, "Extend")
    page.get_by_role("dialog").get_by_label("New deadline").select_option(label="1 day from now")
    confirm(page, "Extend", "waiting for payday")
    expect(page.locator(".timeline")).to_contain_text("waiting for payday")
    assert system.world.order("SLOW-1").deadline - system.world.store.now() > timedelta(hours=23)

    go(page, "Orders")
    page.get_by_role("link", name="Extend or hold a list").click()
    page.get_by_label("Order numbers").fill("SLOW-2\nSLOW-3\nSLOW-4")
    page.get_by_label("Reason").fill("a school's order")
    press(page, "Hold")
    expect(page.get_by_text("Done for 2 of 3 orders.")).to_be_visible()
    assert system.order("SLOW-2")["held"] and system.order("SLOW-3")["held"]

    system.wait_until("TOO-SLOW", "closed")
    page.goto(f"{system.url}/orders/TOO-SLOW")
    press(page, "Reopen")
    page.get_by_role("dialog").get_by_label("New deadline").select_option(label="6 hours from now")
    confirm(page, "Reopen", "the buyer asked")
    system.wait_until("TOO-SLOW", "pending")


@pytest.mark.slow
def test_a_shop_is_connected_to_an_empty_installation(home, receiver, page):
    program("curl")
    with Installation(home, **receiver.settings) as fresh:
        fresh.web()
        code = (home / CODE_FILE).read_text().strip()
        fresh.wait_for(lambda: code in fresh.log(), "the code to be logged")
        page.goto(fresh.url)
        page.get_by_role("link", name="Create the first admin").click()
        expect(page.get_by_label("Set-up code")).to_be_visible()
        assert_accessible(page)
        page.get_by_label("Set-up code").fill(code)
        page.get_by_label("User name").fill("founder")
        page.get_by_label("Password").fill(PASSWORD)
        press(page, "Create the admin")

        press(page, "Make a token")
        expect(page.get_by_text("Copy the token now.")).to_be_visible()
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        press(page.locator(".snippet", has_text="curl"), "Copy")
        expect(page.get_by_text("Copied")).to_be_attached()
        line = page.evaluate("navigator.clipboard.readText()")
        assert line.startswith(f"curl {fresh.url}/")
        answer = subprocess.run(
            line, shell=True, capture_output=True, check=True, env=fresh.environ | {"no_proxy": "*"}
        )
        assert json.loads(answer.stdout)["state"] == "pending"

        press(page, "Send a test event")
        expect(page.get_by_text("The shop accepted the test event, with HTTP status 200.")).to_be_visible()
        assert [event["type"] for event in receiver.received] == ["closeout.test"]
        assert re.search(r"co_\w+", line)[0] not in page.content()

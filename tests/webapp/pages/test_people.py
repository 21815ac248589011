"""Lockouts, names, tokens, and what a reader's zone and language change."""

import pytest
from click.testing import CliRunner

from closeout.services import lockouts
from closeout.services.tokens import create_token, list_tokens, token_holder
from closeout.store import Actor
from tests.support.console import PASSWORD, Console, add_staff, sign_in
from webapp.cli import token as token_commands
from webapp.cli import user as user_commands

LOGIN = Actor.system("login")


def guess(world, name, times, address="127.0.0.1"):
    with world.store.write(LOGIN) as tx:
        for _ in range(times):
            lockouts.count_try(tx, name, address)


def row_of(page, name):
    return next(row for row in page.rows if row.startswith(name))


@pytest.fixture
def command(world, monkeypatch):
    for module in (token_commands, user_commands):
        monkeypatch.setattr(module, "open_store", lambda: world.store)
    groups = {"token": token_commands.token, "user": user_commands.user}
    return lambda group, *words, typed=None: CliRunner().invoke(groups[group], words, input=typed)


def test_a_lockout_shows_where_and_until_when_and_an_admin_lifts_it(world, admin, clock, command):
    guess(world, add_staff(world, "operator"), 1)
    clock.advance(minutes=5)
    guess(world, "OTTO", 9)
    refused = Console(world).log_in("otto")
    assert (refused.status, "Try again in 10 min" in refused.words) == (429, True)
    shown = row_of(admin.get("/people"), "otto")
    assert "Locked out Unlock From 127.0.0.1, until 2026-03-02 08:15:00 UTC" in shown
    assert command("user", "list").output == "ada\tadmin\tenabled\notto\toperator\tenabled\tlocked out\n"

    page = admin.post("/people/unlock", name="otto")
    assert "The lockout of otto was lifted." in page.words and "Locked out" not in page.words
    assert Console(world).log_in("otto").path == "/"
    assert "otto was not locked out." in admin.post("/people/unlock", name="otto").words
    assert [row.actor for row in world.audit() if row.action == "person.unlocked"] == ["ada"]


def test_a_new_password_lifts_a_lockout_from_everywhere_and_nobody_elses(world, admin):
    for host in range(5):
        guess(world, add_staff(world, "operator"), 10, f"127.0.1.{host}")
    guess(world, add_staff(world, "viewer"), 10)
    assert "From everywhere, until" in row_of(admin.get("/people"), "otto")
    admin.post("/people/password", name="otto", password="a new and longer one")
    assert Console(world).log_in("otto", "a new and longer one").path == "/"
    assert Console(world).log_in("vera").status == 429


def test_an_address_that_is_locked_out_is_shown_until_its_time_is_up(world, admin, clock):
    for number in range(10):
        guess(world, f"name{number}", 10, "127.0.0.9")
    assert "Nobody can log in from 127.0.0.9 until 2026-03-02 08:15:00" in admin.get("/people").words
    clock.advance(minutes=15)
    assert "Nobody can log in" not in admin.get("/people").words


def test_an_address_is_unlocked_on_the_page_or_by_command_and_no_other_with_it(world, admin, command):
    for address in ("127.0.0.1", "127.0.0.9"):
        for number in range(10):
            guess(world, f"name{number}", 10, address)
    assert Console(world).log_in("ada").status == 429
    assert "closeout user unlock --address 127.0.0.1" in command("user", "list").stderr
    assert "Nobody can log in from 127.0.0.1" in command("user", "unlock", "ada").stderr
    assert command("user", "unlock").exit_code == 2

    assert command("user", "unlock", "--address", "127.0.0.1").stdout == "Unlocked 127.0.0.1.\n"
    assert Console(world).log_in("ada").path == "/"
    assert admin.get("/people").field("address") == "127.0.0.9"
    page = admin.post("/people/unlock-address", address="127.0.0.9")
    assert "127.0.0.9 was lifted." in page.words and "Nobody can log in" not in page.words
    assert "127.0.0.9 was not locked out." in admin.post("/people/unlock-address", address="127.0.0.9").words
    assert "The lockout of the address 127.0.0.1 was lifted." in admin.get("/audit").words


def test_a_disabled_persons_login_is_logged_by_name_and_does_not_count_once_they_are_enabled(world, admin):
    admin.post("/people/disable", name=add_staff(world, "operator"))
    assert Console(world).log_in("otto").status == 401
    assert (world.audit()[-1].reason, world.audit()[-1].detail["name"]) == ("disabled", "otto")
    guess(world, "otto", 9)
    admin.post("/people/enable", name="otto")
    assert Console(world).log_in("otto").path == "/"


def test_a_name_works_in_any_case_and_is_logged_as_it_is_spelt(world, command):
    add_staff(world, "operator")
    assert Console(world).log_in("Otto").path == "/"
    assert (world.audit()[-1].action, world.audit()[-1].actor) == ("login.succeeded", "otto")
    guess(world, "otto", 10)
    assert command("user", "unlock", "OTTO").output == "Unlocked OTTO.\n"


def test_a_second_login_tab_leads_on_and_leaves_the_first_tabs_forms_working(world):
    browser = Console(world)
    second_tab = browser.get("/login").field("csrf_token")
    browser.log_in(add_staff(world))
    first_tab = browser.token
    for token in (second_tab, first_tab):
        page = browser.post("/login", csrf_token=token, username="Ada", password=PASSWORD, next="/cases")
        assert (page.status, page.path) == (200, "/cases")
    assert "saved" in browser.post("/preferences", csrf_token=first_tab).words


def test_a_login_form_that_is_out_of_date_logs_nobody_in_and_is_offered_again(world):
    browser = Console(world)
    old_tab = browser.get("/login").field("csrf_token")
    browser.log_in(add_staff(world))
    again = browser.post("/login", csrf_token=old_tab, username=add_staff(world, "viewer"), password=PASSWORD)
    assert (again.status, again.field("username"), "out of date" in again.words) == (200, "vera", True)
    assert [row.actor for row in world.audit() if row.action == "login.succeeded"] == ["ada"]
    assert browser.post("/login", username="vera", password=PASSWORD).path == "/"
    assert browser.get("/people").status == 403


def test_tokens_of_one_name_are_told_apart_by_their_endings(world, admin, command, monkeypatch):
    endings = iter(["aaaa", "aaaa", "bbbb", "cccc"])
    with monkeypatch.context() as patch, world.store.write(Actor.person("ada")) as tx:
        patch.setattr("secrets.token_hex", lambda size: next(endings))
        made = [create_token(tx, "shop") for _ in range(3)]
        newest = list_tokens(tx)[0]
    assert "Revoke the token shop, ending in bbbb ada made it at 2026-03-02 08:00:00" in admin.get("/connect").words
    assert "shop, ending in cccc, was revoked." in admin.post(f"/connect/tokens/{newest.id}/revoke").words
    assert admin.post("/connect/tokens/99/revoke").status == 404
    assert "ends in 'dddd'" in str(command("token", "revoke", "shop", "--ending", "dddd").exception)
    assert command("token", "revoke", "shop", "--ending", "aaaa").output == "Revoked shop, ending in aaaa.\n"
    with world.store.read() as tx:
        assert [token_holder(tx, token) for token in made] == [None, "shop", None]


def test_revoking_several_tokens_asks_first_at_a_terminal_and_says_so_in_a_script(world, command, monkeypatch):
    with world.store.write(Actor.person("ada")) as tx:
        made = [create_token(tx, "rotated") for _ in range(2)]

    def holders():
        with world.store.read() as tx:
            return [token_holder(tx, token) for token in made]

    with monkeypatch.context() as patch:
        patch.setattr(token_commands, "_is_at_a_terminal", lambda: True)
        asked = command("token", "revoke", "rotated", typed="\n")
    assert (asked.exit_code, holders()) == (1, ["rotated", "rotated"])
    assert "2 tokens are named rotated" in asked.output
    assert "all 2 tokens named rotated" in command("token", "revoke", "rotated").stderr
    assert holders() == [None, None]


def test_the_next_nightly_run_is_given_in_the_readers_zone(make_world, clock):
    world = make_world(timezone="Asia/Shanghai", reconcile={"at": "03:00"})
    console = sign_in(world, timezone="America/New_York")
    assert "every day at 14:00 America/New_York" in console.get("/reconciliation").words
    clock.advance(days=6)  # New York's clocks have gone forward
    assert "every day at 15:00 America/New_York" in console.get("/reconciliation").words


def test_a_refusal_names_a_state_in_the_readers_language_and_to_a_program_by_its_code(world):
    world.post(world.place(), "cancel")
    console = sign_in(world, language="zh_CN")
    assert "订单 A1 的状态为 已关闭" in console.post("/order/hold", order_no="A1", note="wait").words
    assert "订单 A1 的状态为 已关闭" in console.post("/order/extend", order_no="A1", note="wait", minutes="15").words
    assert world.post("A1", "hold").json["error"]["message"].endswith("whose state is closed.")

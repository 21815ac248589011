import stat

import pytest
from sqlalchemy import select

from closeout.errors import Unavailable
from closeout.services.lockouts import TRIES_PER_NAME_AND_ADDRESS
from closeout.services.users import CODE_FILE, KEY_FILE
from closeout.settings import settings_from
from closeout.store import Store
from closeout.store.tables.services import people
from tests.support.commands import run
from tests.support.console import PASSWORD, Console, add_staff, on_both_databases, sign_in
from tests.support.world import World

NEW_PASSWORD = "a new and longer one"


def is_in(console):
    return console.get("/orders").path == "/orders"


def audited(world, action):
    return [row for row in world.audit() if row.action == action]


def test_the_first_admin_needs_the_code_in_the_data_folder_and_it_works_once(world, home):
    console = Console(world)
    console.get("/setup")
    code = (home / CODE_FILE).read_text()
    assert {stat.S_IMODE((home / name).stat().st_mode) for name in (CODE_FILE, KEY_FILE)} == {0o600}
    assert code.strip() not in console.get("/setup").html
    assert console.post("/setup", code="a guess", username="eve", password=PASSWORD).status == 422
    assert console.post("/setup", code=code, username="ada", password=PASSWORD).path == "/connect"
    assert not (home / CODE_FILE).exists()

    latecomer = Console(world)
    assert latecomer.get("/setup").path == "/login"
    assert latecomer.post("/setup", code=code, username="eve", password=PASSWORD).status == 409


def test_a_login_leads_back_to_the_page_that_was_asked_for_but_never_to_another_site(world):
    name = add_staff(world)
    console = Console(world)
    wanted = console.get("/orders?state=overdue").field("next")
    assert console.log_in(name, next=wanted).response.request.full_path == "/orders?state=overdue"
    for elsewhere in ("//example.com/", "https://example.com/", "/\\example.com", "/\t/example.com"):
        assert Console(world).log_in(name, next=elsewhere).response.request.url == "http://localhost/"


def test_logins_are_audited_without_what_was_typed(world):
    name = add_staff(world)
    wrong, unknown = Console(world).log_in(name, "not the password"), Console(world).log_in(PASSWORD, PASSWORD)
    assert (wrong.status, wrong.words) == (unknown.status, unknown.words)
    Console(world).log_in(name)
    assert [row.reason for row in audited(world, "login.refused")] == ["wrong_password", "unknown_name"]
    assert [row.actor for row in audited(world, "login.succeeded")] == [name]
    assert PASSWORD not in str(world.audit())


@on_both_databases
def test_guessing_is_stopped_across_processes_for_a_while_and_only_at_its_own_address(make_world, clock):
    one, other = make_world(), make_world()
    name = add_staff(one)
    for _ in range(TRIES_PER_NAME_AND_ADDRESS):
        assert Console(one).log_in(name, "a guess").status == 401
    assert Console(other).log_in(name).status == 429
    at_home = Console(other)
    at_home.client.environ_base["REMOTE_ADDR"] = "127.0.0.9"
    assert at_home.log_in(name).path == "/"
    clock.advance(minutes=16)
    assert Console(other).log_in(name).path == "/"


@pytest.mark.parametrize(("proxies", "address", "secure"), [(0, "127.0.0.1", False), (1, "192.0.2.7", True)])
def test_a_proxys_headers_count_only_where_the_settings_trust_one(make_world, proxies, address, secure):
    world = make_world(web={"trusted_proxies": proxies})
    console = Console(world)
    console.client.environ_base |= {"HTTP_X_FORWARDED_FOR": "192.0.2.1, 192.0.2.7", "HTTP_X_FORWARDED_PROTO": "https"}
    cookie = console.get("/login").headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Lax" in cookie and ("Secure" in cookie) == secure
    console.log_in(add_staff(world))
    assert audited(world, "login.succeeded")[0].detail == {"address": address}


@pytest.mark.parametrize("database", ["postgresql"])
def test_a_session_and_its_forms_work_on_every_host_of_an_installation(world, database_url, tmp_path, clock):
    console = sign_in(world)
    with Store.open(settings_from({"database_url": database_url}, tmp_path / "other host"), clock=clock) as store:
        console.client.application = World(store).app
        assert "Paused" in console.post("/pauses/pause", scope="all", note="from the other host").words


def test_a_copy_of_the_cookie_is_worth_nothing_after_logging_out(world, admin):
    name = world.app.config["SESSION_COOKIE_NAME"]
    thief = Console(world)
    thief.client.set_cookie(name, admin.client.get_cookie(name).value)
    assert is_in(thief)
    admin.post("/logout")
    assert not is_in(thief)


def test_a_session_ends_after_its_lifetime_and_an_open_page_is_then_sent_to_the_login(admin, clock):
    clock.advance(days=6)
    assert "saved" in admin.post("/preferences").words
    clock.advance(days=2)
    assert admin.get("/orders", **{"HX-Request": "true"}).headers["HX-Redirect"] == "/login?next=/orders"


def test_changing_a_password_needs_the_old_one_and_logs_out_every_other_session(world, admin):
    elsewhere = sign_in(world)
    assert admin.post("/preferences/password", current="wrong", password=NEW_PASSWORD).status == 422
    assert admin.post("/preferences/password", current=PASSWORD, password="short").status == 422
    assert is_in(elsewhere)
    admin.post("/preferences/password", current=PASSWORD, password=NEW_PASSWORD)
    assert is_in(admin) and not is_in(elsewhere)
    assert Console(world).log_in("ada").status == 401
    with world.store.read() as tx:
        assert tx.conn.scalar(select(people.c.password_hash)).startswith("scrypt:32768:")


def test_an_admin_adds_demotes_and_disables_a_person_with_effect_at_once(world, admin):
    admin.post("/people", name="小王", role="operator", password=PASSWORD)
    wang = Console(world)
    wang.log_in("小王")
    assert wang.get("/more-time").status == 200
    admin.post("/people/role", name="小王", role="viewer")
    assert wang.get("/more-time").status == 403
    admin.post("/people/disable", name="小王")
    assert not is_in(wang) and wang.log_in("小王").status == 401
    admin.post("/people/enable", name="小王")
    assert not is_in(wang) and wang.log_in("小王").path == "/"


def test_the_last_admin_stays_and_no_name_is_given_twice(admin):
    assert "only admin" in admin.post("/people/role", name="ada", role="viewer").words
    assert "only admin" in admin.post("/people/disable", name="ada").words
    assert admin.post("/people", name="ADA", role="viewer", password=PASSWORD).status == 409


def test_a_person_made_at_the_command_line_can_log_in(world, home):
    assert (
        run(home, "user", "add", "ann", "--role", "viewer", "--password-stdin", stdin=PASSWORD + "\n").returncode == 0
    )
    assert Console(world).log_in("ann").path == "/"
    made_up = run(home, "user", "password", "ann", stdin="").stdout.split()[-1]
    assert Console(world).log_in("ann", made_up).path == "/"


def test_the_browser_chooses_the_language_until_the_person_does(world, admin):
    world.place()
    chinese = {"Accept-Language": "fr;q=0.9, zh-TW;q=0.8, en;q=0.5"}
    assert "订单 'B2' 不存在。" in admin.get("/orders/B2", **chinese).words
    admin.post("/preferences", language="en", timezone="Asia/Kolkata", theme="dark")
    page = admin.get("/orders/A1", **chinese)
    assert "The order was created." in page.words and "2026-03-02 13:30:00 UTC+5:30" in page.words
    assert 'data-theme="dark"' in page.html


def test_a_database_that_is_away_gives_a_page_and_no_traceback(world, admin, monkeypatch):
    def away():
        raise Unavailable("database_unavailable", "The database cannot be used: %(cause)s", cause="it is off")

    monkeypatch.setattr(world.store, "read", away)
    page = admin.get("/orders")
    assert page.status == 503 and "The database cannot be used: it is off" in page.words
    monkeypatch.undo()
    assert is_in(admin)

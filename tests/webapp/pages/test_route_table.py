"""Walks every route of the application, so that a new page cannot be left open by mistake."""

import re

import pytest

from closeout.services.permissions import GRANTS, Permission
from tests.support.console import Console, sign_in
from webapp.pages.shell.access import GUARDED

# These have guards of their own, or need none.
NOT_PAGES = ("/api/", "/hooks/", "/xxl/", "/static/", "/healthz", "/readyz", "/metrics")
PUBLIC = {"/login", "/setup"}
# They change nothing but the viewer's own account.
VIEWERS_MAY_POST = {
    "/logout",
    "/preferences",
    "/preferences/password",
    "/preferences/logout",
    "/audit/verify",
    "/audit/verify-export",
}


@pytest.fixture
def routes(world):
    """(method, path, permission) of every page."""
    rules = [rule for rule in world.app.url_map.iter_rules() if not rule.rule.startswith(NOT_PAGES)]
    assert [rule.rule for rule in rules if world.app.view_functions[rule.endpoint] not in GUARDED] == []
    return [
        (method, example_of(rule.rule), GUARDED[world.app.view_functions[rule.endpoint]])
        for rule in rules
        for method in rule.methods - {"HEAD", "OPTIONS"}
    ]


def example_of(rule):
    return re.sub(r"<[^>]+>", "1", re.sub(r"<any\(['\"]?(\w+)[^>]+>", r"\1", rule))


def call(console, method, path, **fields):
    return console.get(path) if method == "GET" else console.post(path, **fields)


def test_only_the_login_and_the_set_up_are_public(routes):
    assert {path for _, path, permission in routes if permission is None} == PUBLIC


def test_a_viewer_may_post_only_about_themselves(routes):
    assert {path for method, path, needs in routes if method != "GET" and needs == Permission.VIEW} == VIEWERS_MAY_POST


def test_every_page_sends_a_stranger_to_the_login(world, routes):
    stranger = Console(world)
    stranger.get("/login")
    assert {call(stranger, method, path).path for method, path, permission in routes if permission} == {"/login"}


@pytest.mark.parametrize("role", ["viewer", "operator"])
def test_every_route_refuses_a_role_without_its_permission_and_says_so_in_the_audit_log(world, routes, role):
    console = sign_in(world, role)
    closed = [(method, path) for method, path, permission in routes if permission and permission not in GRANTS[role]]
    assert {call(console, method, path).status for method, path in closed} == {403}
    refusals = [(row.detail["method"], row.detail["path"]) for row in world.audit() if row.action == "access.refused"]
    assert refusals == closed


def test_every_post_needs_the_token_of_its_own_session(world, admin, routes):
    somebody_elses = sign_in(world, "operator").token
    for token in ("", somebody_elses):
        assert {admin.post(path, csrf_token=token).status for method, path, _ in routes if method == "POST"} == {403}


@pytest.mark.parametrize("junk", ["", "9" * 30, "\0<b>%s'\"", "9999-12-31T23:59"])
def test_no_page_fails_on_nonsense(world, admin, routes, junk):
    world.place("1")
    names = """cursor q state reason account currency from to window step cause order order_no version seen minutes
        deadline review_at note orders do remedy shown scope rate name role language timezone theme kind status
        figure until length entry amount find other record case what detail source pause words_cursor"""
    ends_the_session = ("/logout", "/preferences/logout", "/login")
    for method, path, _ in routes:
        if method == "GET":
            statuses = [admin.client.get(path, query_string=dict.fromkeys(names.split(), junk)).status_code]
            statuses.append(admin.client.get(path, query_string={"cursor": junk, "to": junk}).status_code)
        elif path not in ends_the_session:
            fields = dict.fromkeys(names.split(), junk) | {"csrf_token": admin.token}
            statuses = [admin.client.post(path, data=fields | more).status_code for more in ({}, {"order_no": "1"})]
        assert max(statuses) < 500, (method, path)


def test_every_page_has_a_strict_content_security_policy_and_nothing_inline(admin, routes):
    for path in [path for method, path, _ in routes if method == "GET"] + ["/no/such/page"]:
        page = admin.get(path)
        policy = page.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy, path
        assert not re.search(r"<script(?![^>]* src=)|<style| style=| on[a-z]+=\"", page.html), path


def test_the_api_neither_sets_nor_honours_the_consoles_cookie(world, admin):
    assert admin.get("/api/v1/orders").status == 401
    assert not {"Set-Cookie", "Vary"} & set(world.api.get("/api/v1/orders").headers.keys())

"""What people and monitors are told about orders that wait after an outage of the API."""

import pytest
from click.testing import CliRunner

from closeout.operations.incidents import active_alerts, watch
from tests.support.console import sign_in
from tests.support.web_role import WebRole
from webapp.cli import main
from webapp.cli import outage as outage_commands
from webapp.cli import sweep as sweep_commands


@pytest.fixture
def down(world, clock):
    """The web role died at 08:00, ten minutes ago, and A1 has fallen due since."""
    WebRole(world.store, clock)
    order = {"order_no": "A1", "amount_minor": 1999, "currency": "CNY", "timeout_seconds": 60}
    assert world.api.post("/api/v1/orders", json=order).status_code == 201
    clock.advance(minutes=10)
    world.sweep()


def test_the_console_says_what_waits_why_and_until_when_and_an_operator_ends_it(world, down, clock):
    WebRole(world.store, clock)
    viewer, operator = sign_in(world, "viewer"), sign_in(world, "operator")
    overview = viewer.get("/").words
    assert "The API was down for 10 min" in overview and "until 2026-03-02 08:20:00 UTC" in overview
    assert "Waiting after an outage 1" in overview
    assert "A1" in viewer.get("/orders?state=outage").rows[0]
    assert viewer.get("/orders?state=overdue").rows == []
    assert "It stays open until the shop has had time" in viewer.get("/orders/A1").words
    assert "End the wait" not in viewer.get("/pauses").words
    page = operator.get("/pauses").words
    assert "Orders waiting 1" in page and "19.99" in page and "End the wait" in page
    assert "The API was down" not in operator.post("/pauses/end-wait", note="the shop has caught up").words
    assert [row.actor for row in world.audit() if row.action == "outage.wait_ended"] == ["otto"]
    assert world.sweep().closed == 1


def test_waiting_orders_have_figures_of_their_own_and_are_not_overdue(world, down, clock):
    WebRole(world.store, clock)
    stats = world.api.get("/api/v1/stats").json
    assert (stats["orders"]["outage"], stats["orders"]["overdue"], stats["oldest_overdue_deadline"]) == (1, 0, None)
    assert [at[11:16] for at in map(stats["outage"].get, ("began_at", "ended_at", "wait_until"))] == [
        "08:00",
        "08:10",
        "08:20",
    ]
    assert world.api.get("/api/v1/orders/A1").json["waiting"] == "outage"
    metrics = world.api.get("/metrics").text
    assert 'closeout_orders{state="outage"} 1.0' in metrics and "closeout_outage_wait 1.0" in metrics


def test_a_dead_api_raises_its_own_alert_and_not_that_for_overdue_orders(world, down, clock):
    def alerts():
        watch(world.store)
        with world.store.read() as tx:
            return {one.kind: one.params for one in active_alerts(tx) if one.kind in ("api_down", "overdue")}

    assert alerts() == {}
    clock.advance(seconds=30)
    assert alerts() == {"api_down": {"down_ms": 630_000, "count": 1}}
    web = WebRole(world.store, clock)
    alerts()
    web.serve(minutes=1)
    assert alerts() == {}


def test_the_command_line_shows_the_wait_and_ends_it(world, down, monkeypatch):
    def closeout(*arguments):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    for module in (outage_commands, sweep_commands):
        monkeypatch.setattr(module, "open_store", lambda: world.store)
    shown = closeout("outage", "show")
    assert "since 2026-03-02T08:00:00" in shown and "Orders waiting: 1" in shown
    assert "closeout outage show" in closeout("sweep")
    assert "Ended the wait" in closeout("outage", "end-wait", "--reason", "the shop is closed")
    assert closeout("sweep") == "Closed 1, completed 0, failed 0.\n"
    assert "No outage" in closeout("outage", "end-wait")
    assert [row.actor_kind for row in world.audit() if row.action == "outage.wait_ended"] == ["shell"]

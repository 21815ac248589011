from datetime import timedelta
from urllib.parse import quote

import pytest

from closeout.errors import NotFound
from closeout.operations.retention import prune
from closeout.orders import actions
from closeout.orders.alarms import Alarms
from closeout.orders.pauses import account_scope, pause, resume
from closeout.store import Actor
from closeout.timeouts.backlog import drain

OPS = Actor.person("ops")
TIMERS = {
    "group_buy": {"on": "paid", "after": "1d", "while_states": ["paid"]},
    "review": {"on": "completed", "after": "7d"},
    "first_look": {"on": "pending", "after": "1m"},
}


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def world(make_world):
    world = make_world(policies={"timed": {"timers": TIMERS}}, accounts={"other": {}}, retention={"orders": "30d"})
    world.place()
    return world


@pytest.fixture
def after(world, clock):
    def move(order_no="A1", **span):
        clock.advance(**span)
        world.sweep()
        return world.fired_timers(order_no)

    return move


def statuses(world, order_no="A1"):
    return {timer["name"]: timer["status"] for timer in world.order(order_no).timers or ()}


def remove(world, name, order_no="A1", **query):
    return world.api.delete(f"/api/v1/orders/{quote(order_no)}/timers/{quote(name)}", query_string=query)


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_timer_fires_once_at_its_time_and_changes_no_state(world, after):
    answer = world.post("A1", "timers", name="拼团", timeout_seconds=60)
    listed = {"name": "拼团", "deadline": "2026-03-02T08:01:00.000Z", "while_states": None}
    assert (answer.status_code, answer.json["timers"]) == (200, [listed | {"status": "running"}])
    assert after(seconds=59.999) == []
    assert after(milliseconds=1) == after(seconds=1) == ["拼团"]
    fired = answer.json | {"timers": [listed | {"status": "fired"}]}
    assert world.api.get("/api/v1/orders/A1").json == fired
    assert world.api.get("/api/v1/events").json["events"][0]["data"] == fired | {"timer": "拼团"}
    assert [row.action for row in world.audit("A1")] == ["order.created", "timer.set", "timer.fired"]


@pytest.mark.parametrize("when", [{"timeout_seconds": 60}, {"deadline": "2026-03-02T16:01:00+08:00"}])
def test_a_repeat_changes_nothing_even_after_the_timer_has_fired(world, after, when):
    first = world.post("A1", "timers", name="t", while_states=["paid", "pending"], **when).json
    assert after(seconds=30) == []
    assert world.post("A1", "timers", name="t", while_states=["pending", "paid"], **when).json == first
    assert after(seconds=30) == ["t"]
    world.post("A1", "timers", name="t", while_states=["paid", "pending"], **when)
    assert after(seconds=120) == ["t"]
    assert len(world.audit("A1")) == 3


def test_posting_a_name_again_moves_it_or_starts_it_again(world, after):
    world.post("A1", "timers", name="t", timeout_seconds=60)
    assert world.post("A1", "timers", name="t", timeout_seconds=120, reason="more time").json["version"] == 3
    assert (world.audit()[-1].action, world.audit()[-1].detail["note"]) == ("timer.moved", "more time")
    assert after(seconds=119) == []
    assert after(seconds=1) == ["t"]
    world.post("A1", "timers", name="t", timeout_seconds=10)
    assert after(seconds=10) == ["t", "t"]


@pytest.mark.parametrize(("order_no", "name"), [("A1", "ship"), ("2026/timers/7", "售后 #1?")])
def test_a_removed_timer_does_not_fire_and_removing_it_again_changes_nothing(world, after, order_no, name):
    world.place(order_no)
    world.post(order_no, "timers", name=name, timeout_seconds=60)
    assert remove(world, name, order_no, version=1).json["error"]["code"] == "stale_version"
    removed = remove(world, name, order_no, version=2, reason="the group is full")
    assert (removed.status_code, removed.json["timers"]) == (200, [])
    assert remove(world, name, order_no).json == removed.json
    assert after(order_no, seconds=60) == []
    assert [row.action for row in world.audit(order_no)][1:] == ["timer.set", "timer.removed"]


def test_while_states_is_judged_when_the_time_comes(world, after):
    world.set_timer("if_paid", 60, while_states=["paid"])
    world.set_timer("if_unpaid", 60, while_states=["pending"])
    world.pay()
    assert after(seconds=60) == ["if_paid"]
    assert statuses(world) == {"if_paid": "fired", "if_unpaid": "lapsed"}
    assert (world.audit()[-1].action, world.audit()[-1].reason) == ("timer.lapsed", "paid")


def test_timers_run_through_a_hold_and_a_close_and_late_ones_fire_in_order(world, after):
    for name, seconds in (("c", 10), ("b", 20), ("a", 30), ("later", 3600)):
        world.set_timer(name, seconds)
    world.do(actions.hold)
    assert after(minutes=1) == ["c", "b", "a"]
    world.do(actions.cancel)
    assert after(hours=1)[3:] == ["later"]


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"timeout_seconds": 5}, "name"),
        ({"name": "a/b", "timeout_seconds": 5}, "name"),
        ({"name": "..", "timeout_seconds": 5}, "name"),
        ({"name": "t"}, "timeout_seconds"),
        ({"name": "t", "timeout_seconds": 0}, "timeout_seconds"),
        ({"name": "t", "timeout_seconds": 5, "deadline": "2027-01-01T00:00:00Z"}, "deadline"),
        ({"name": "t", "deadline": "2027-01-01T00:00:00"}, "deadline"),
        ({"name": "t", "timeout_seconds": 5, "while_states": []}, "while_states"),
        ({"name": "t", "timeout_seconds": 5, "while_states": ["paid", "overdue"]}, "while_states[1]"),
    ],
)
def test_a_wrong_timer_is_refused_with_its_field(world, body, field):
    answer = world.post("A1", "timers", **body)
    assert (answer.status_code, answer.json["error"]["field"], world.order().timers) == (422, field, None)


def test_a_timer_on_an_unknown_order_is_refused(world):
    for answer in (world.post("nobody", "timers", name="t", timeout_seconds=5), remove(world, "t", "nobody")):
        assert (answer.status_code, answer.json["error"]["field"]) == (404, "order_no")


def test_an_order_has_at_most_20_timers_and_those_that_have_ended_make_room(world, after):
    for n in range(1, 21):
        world.set_timer(f"t{n}", n)
    refused = world.post("A1", "timers", name="more", timeout_seconds=60)
    assert (refused.status_code, refused.json["error"]["field"], len(statuses(world))) == (409, "name", 20)
    assert world.post("A1", "timers", name="t20", timeout_seconds=60).status_code == 200
    after(seconds=2)
    assert world.post("A1", "timers", name="more", timeout_seconds=60).status_code == 200
    assert list(statuses(world))[:2] == ["t2", "t3"]


def test_room_is_kept_for_the_timers_of_the_policy(world):
    world.place("P", policy="timed")
    codes = [world.post("P", "timers", name=f"t{n}", timeout_seconds=60).status_code for n in range(18)]
    assert codes == [200] * 17 + [409]


def test_a_policy_starts_a_timer_when_an_order_enters_its_state(world, after):
    world.place("P", policy="timed")
    assert after("P", minutes=1) == ["first_look"]
    world.pay("P")
    assert world.event_documents("P")[-1]["data"]["timers"][1]["deadline"] == "2026-03-03T08:01:00.000Z"
    world.do(actions.ship, "P")
    world.do(actions.confirm, "P")
    assert after("P", days=7, milliseconds=-1) == ["first_look"]
    assert after("P", milliseconds=1) == ["first_look", "review"]
    assert statuses(world, "P")["group_buy"] == "lapsed"


def test_a_hold_or_an_extension_does_not_start_a_policys_timer_again(world, after, clock):
    world.place("P", policy="timed")
    assert after("P", minutes=1) == ["first_look"]
    world.do(actions.hold, "P")
    world.do(actions.release, "P")
    world.do(actions.extend, "P", clock.now + timedelta(hours=1))
    assert after("P", minutes=5) == ["first_look"]


def test_a_late_payment_starts_the_timer_of_the_state_that_the_order_reopens_in(world, after):
    world.place("P", policy="timed")
    after(hours=1)
    world.pay("P")
    assert after("P", days=1) == ["first_look", "group_buy"]


def test_the_policy_leaves_a_timer_that_the_shop_has_set_under_its_name(world, after):
    world.place("P", policy="timed")
    world.set_timer("group_buy", 30, "P")
    world.pay("P")
    assert after("P", seconds=30) == ["group_buy"]


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_pause_keeps_back_the_timers_in_its_scope_and_they_drain_at_its_rate(world, after, clock):
    numbers = [world.place(f"B{n}", account="other") for n in range(3)]
    for order_no in ("A1", *numbers):
        world.set_timer("t", 60, order_no)
    with world.store.write(OPS) as tx:
        pause(tx, account_scope("other"), "person")
    assert (after(seconds=60), after("B0")) == (["t"], [])
    with world.store.write(OPS) as tx:
        resume(tx, account_scope("other"), per_second=2)
    clock.advance(seconds=1)
    assert drain(world.store) == 2
    after(seconds=1)
    assert [world.fired_timers(order_no) for order_no in numbers] == [["t"]] * 3


def test_an_error_in_one_orders_timer_holds_up_no_other_and_is_retried(world, after, monkeypatch):
    world.set_timer("t", 60)
    world.set_timer("t", 60, world.place("B"))
    with monkeypatch.context() as broken:
        take = Alarms.take_due_timers
        broken.setattr(Alarms, "take_due_timers", lambda self: 1 / 0 if self.order.order_no == "A1" else take(self))
        assert (after(seconds=60), after("B")) == ([], ["t"])
    assert after(seconds=60) == ["t"]


def test_retention_keeps_an_order_until_its_timer_has_fired_and_grown_old(world, after, clock):
    world.set_timer("warranty", 90 * 86400)
    after(days=89)
    clock.advance(days=31)
    prune(world.store)
    assert after() == ["warranty"]
    prune(world.store)
    assert world.state() == "closed"
    clock.advance(days=31)
    prune(world.store)
    with pytest.raises(NotFound):
        world.order()

"""What is particular to one backend, and to the arming of all."""

import json
import zlib
from contextlib import closing, suppress
from dataclasses import replace
from datetime import timedelta

import pytest
from redis import Redis
from sqlalchemy import func, select

from closeout.clock import from_ms, host_ms
from closeout.errors import Invalid, Unavailable
from closeout.operations.alert_checks import CHECKS
from closeout.operations.alert_kinds import AlertKind
from closeout.orders.actions import cancel, extend
from closeout.orders.model import order_to_change
from closeout.settings import settings_from
from closeout.store import Store
from closeout.store.tables.timers import armings
from closeout.timers import arming
from closeout.timers.arming import Timer, forget_unseen_backends
from closeout.timers.heartbeats import TIMEOUTS
from jobs.backends import keyspace, rq
from jobs.queues import JsonJob, second_of
from jobs.redis_link import RedisLink
from tests.support.rig import Rig
from tests.support.servers import RedisServer
from tests.support.world import SHOP, World


@pytest.fixture
def redis(shared_redis):
    with Redis.from_url(shared_redis.url) as client:
        client.flushall()
        yield client


@pytest.fixture
def on_redis(make_rig, shared_redis, redis):
    return lambda name: make_rig(name, **shared_redis.settings()).start()


def queued(world):
    with world.store.read() as tx:
        return tx.conn.scalar(select(func.count()).select_from(armings))


def test_rq_has_one_job_for_a_second_rounded_up_and_stored_as_json(on_redis, redis):
    rig = on_redis("rq")
    second = host_ms() // 1000 + 3600
    rig.backend.arm([Timer(1, second * 1000 - 999), Timer(2, second * 1000)])
    rig.backend.arm([Timer(3, second * 1000 - 1), Timer(4, second * 1000 + 1)])
    with closing(RedisLink(rig.world.store)) as link:
        scheduler = link.queues.scheduler
    jobs = redis.zrangebyscore(scheduler.scheduled_jobs_key, second - 10, "+inf", withscores=True)
    assert [at for _, at in jobs] == [second, second + 1]
    stored = zlib.decompress(redis.hget(b"rq:job:" + jobs[0][0], "data"))
    assert json.loads(stored) == ["fire_second", None, [second], {}]


def test_rq_keeps_in_redis_only_what_the_pending_orders_need(on_redis, redis):
    rig, far_second = on_redis("rq"), host_ms() // 1000 + 3600
    with closing(RedisLink(rig.world.store)) as link:
        scheduled_jobs = link.queues.scheduler.scheduled_jobs_key

    def kept():
        """The far seconds that have a scheduled job, a job's data, timers and a check; and the orders' due times."""
        rig.arm()
        names = (
            redis.zrange(scheduled_jobs, 0, -1),
            redis.keys("rq:job:*fire_second*"),
            redis.keys(link.key("rq", "second", "*")),
            redis.zrange(link.key("rq", "seconds"), 0, -1),
        )
        seconds = [sorted(int(name[-10:]) - far_second for name in some if name[-11:-10] in b":-") for some in names]
        far = [[second for second in some if second >= 0] for some in seconds]
        return far, sum(int(key) > 0 for key in redis.hkeys(link.key("rq", "due")))

    for order_no, second in (("A1", 0), ("A2", 0), ("A3", 1), ("A4", 2)):
        rig.world.place(order_no, deadline=from_ms((far_second + second) * 1000 - 1))
    assert kept() == ([[0, 1, 2]] * 4, 4)
    rig.world.pay("A1")
    rig.world.pay("A3")
    rig.world.do(extend, "A4", from_ms((far_second + 9) * 1000))
    assert kept() == ([[0, 9]] * 4, 2)
    rig.world.pay("A2")
    rig.world.do(cancel, "A4")
    assert kept() == ([[]] * 4, 0)


def test_rq_still_finds_a_timer_that_moved_while_its_earlier_one_was_firing(on_redis, redis):
    rig, later_ms = on_redis("rq"), host_ms() + 3_600_000
    rig.before_firing = lambda timers: rig.backend.arm([Timer(1, later_ms)])
    rig.backend.arm([Timer(1, host_ms() + 50)])
    rig.run_until(lambda: rig.heard)
    assert redis.keys(f"*{second_of(later_ms)}")
    rig.backend.disarm([1])
    assert redis.keys(f"*{second_of(later_ms)}") == []


@pytest.mark.parametrize(("others_waiting", "expected"), [(0, 5000), (1, 3000)])
def test_an_rq_job_leaves_a_burst_only_for_another_job(on_redis, redis, monkeypatch, others_waiting, expected):
    monkeypatch.setattr(rq, "_STINT_SECONDS", 3600)
    rig, second, fired = on_redis("rq"), host_ms() // 1000 + 3600, []
    rig.backend.arm([Timer(key, second * 1000) for key in range(1, 5001)])
    with closing(RedisLink(rig.world.store)) as link:
        link.queues.queue(TIMEOUTS).empty()
        for _ in range(others_waiting):
            link.queues.enqueue(TIMEOUTS, rq.HANDLER, second + 1, 60)
        rig.backend.fire_second(fired.extend, second)
        assert link.queues.queue(TIMEOUTS).jobs[-1].args == [second]
    assert len(set(fired)) == expected


def test_rq_runs_an_order_that_is_added_to_a_second_that_has_run(on_redis):
    rig = on_redis("rq")
    for order_no in ("A1", "A2", "A3"):
        rig.world.place(order_no, deadline=rig.world.store.now() - timedelta(seconds=5))
        assert rig.run_until_closed(order_no).closed_by == "rq"


def test_a_job_in_redis_cannot_name_a_function_to_import(redis, tmp_path):
    job = JsonJob.create("os.mkdir", (str(tmp_path / "made"),), connection=redis)
    job.handlers = {}
    with pytest.raises(KeyError):
        job.perform()
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("name", ["rq", "zset", "stream", "keyspace"])
def test_a_flush_is_noticed_and_nothing_of_an_order_stays_in_redis(on_redis, redis, name):
    rig = on_redis(name)
    rig.world.place(seconds=0.3)
    rig.run_until(lambda: rig.status().armed and not queued(rig.world))
    redis.flushall()
    order = rig.run_until_closed()
    assert order.closed_by == name
    for key in redis.scan_iter("closeout-*"):
        kind = redis.type(key)
        assert kind != b"stream" or redis.xlen(key) == 0
        members = redis.zrange(key, 0, -1) if kind == b"zset" else redis.hkeys(key) if kind == b"hash" else []
        assert not [one for one in members if one == b"1" or one.startswith(b"1:")]


@pytest.mark.parametrize("name", ["rq", "zset", "stream", "keyspace", "heap", "wheel"])
def test_payment_disarms_where_the_mechanism_can(on_redis, redis, name, move_host_clock):
    rig = on_redis(name)
    rig.world.place("paid", seconds=60)
    rig.arm()
    rig.world.pay("paid")
    rig.world.place(seconds=60)
    rig.arm()
    move_host_clock(seconds=61)
    for key in sorted(redis.scan_iter("*:keyspace:timer:[0-9]*")):  # Redis goes by its own clock
        redis.pexpire(key, 1)
    unpaid = rig.run_until_closed()
    assert {timer.key for timer in rig.heard} == {unpaid.id}


@pytest.mark.parametrize("name", ["rq", "zset"])
def test_two_installations_share_a_redis(on_redis, shared_redis, tmp_path, name):
    ours = on_redis(name)
    with Store.open(settings_from({"backends": name, **shared_redis.settings()}, tmp_path / "other")) as store:
        theirs = Rig(World(store), name).start()
        theirs.world.place(seconds=0.1)
        ours.world.place(seconds=0.1)  # the same row id in both
        theirs.arm()
        ours.run_until_closed()
        assert theirs.run_until_closed().closed_by == name
        theirs.close()
    assert len(ours.heard) == len(theirs.heard) == 1


@pytest.mark.parametrize("name", ["rq", "zset"])
def test_a_redis_that_takes_probes_but_no_orders_is_down_until_it_has_room(
    make_rig, redis_server, name, move_host_clock, monkeypatch
):
    monkeypatch.setattr("jobs.backends.arming.CHECK_SECONDS", 0)
    rig = make_rig(name, redis_url=redis_server.url, alerts={"backend_down_after": "0"}).start()
    world = rig.world

    def seen_after(seconds):
        """At the edge of its memory, Redis takes a small write now and then, so probes still go round."""
        move_host_clock(seconds=seconds)
        with suppress(Unavailable):
            rig.arm()
        rig.loops.fire([Timer.probe(host_ms())])
        health = rig.status().health
        with world.store.read() as tx:
            alerts = [trouble.subject for trouble in CHECKS[AlertKind.BACKEND_DOWN](tx)]
        return health, name in world.app.test_client().get("/readyz").json["down"], name in alerts

    with Redis.from_url(redis_server.url) as redis:
        redis.config_set("maxmemory", 1)
        world.place(seconds=60)
        with pytest.raises(Unavailable, match="reached its maxmemory"):
            rig.arm()
        assert seen_after(9) == ("healthy", False, False)
        assert seen_after(12) == ("unarmable", True, True)
        redis.config_set("maxmemory", 0)
    assert seen_after(13) == ("unarmable", True, True)  # one success is no proof
    assert seen_after(18) == ("healthy", False, False)
    move_host_clock(seconds=61)
    assert rig.run_until_closed().closed_by == name


def test_keyspace_keeps_a_key_for_30_days(on_redis, redis):
    rig = on_redis("keyspace")
    rig.world.place(seconds=30 * 86400)
    rig.arm()
    (key,) = redis.scan_iter("*:keyspace:timer:1:*")
    assert redis.ttl(key) == pytest.approx(30 * 86400, abs=120)


def test_keyspace_says_what_to_do_where_config_is_forbidden(make_rig, monkeypatch):
    monkeypatch.setattr(keyspace, "_SILENCE_SECONDS", 0.1)
    with RedisServer("--rename-command", "CONFIG", "") as server, pytest.raises(Unavailable, match="events to Ex"):
        make_rig("keyspace", redis_url=server.url).start()


def test_keyspace_needs_no_config_where_the_events_are_on(make_rig):
    with RedisServer("--rename-command", "CONFIG", "", "--notify-keyspace-events", "Ex") as server:
        rig = make_rig("keyspace", redis_url=server.url).start()
        rig.world.place(seconds=0.1)
        assert rig.run_until_closed().closed_by == "keyspace"


@pytest.mark.parametrize("url", ["redis://:s3cret@127.0.0.1:port", "redis://:s3cret@127.0.0.1:1/0?colour=red"])
def test_a_wrong_redis_url_is_named_without_its_password(make_rig, url):
    with pytest.raises(Invalid, match="CLOSEOUT_REDIS_URL") as refusal:
        make_rig("zset", redis_url=url).step()
    assert "s3cret" not in str(refusal.value)


def test_the_wheel_holds_only_a_near_horizon(make_rig, move_host_clock):
    rig = make_rig("wheel").start()
    rig.world.place(seconds=600)
    rig.run_until(lambda: not queued(rig.world))
    assert rig.status().armed == 0
    move_host_clock(seconds=400)
    rig.run_until(lambda: rig.status().armed == 1)
    assert rig.world.state() == "pending"


def test_one_process_arms_a_backend_and_another_takes_over_when_it_stops(make_rig, monkeypatch):
    monkeypatch.setattr(arming, "LEASE", replace(arming.LEASE, duration=timedelta(minutes=1)))
    first, second = make_rig("heap").start(), make_rig("heap")
    first.world.place(seconds=0.1)
    first.arm()
    second.arm()
    assert not second.loops.armer.is_holding
    first.loops.armer.close()
    assert second.run_until_closed().closed_by == "heap"


def test_nothing_is_queued_for_a_backend_long_unseen_and_it_is_armed_in_full_on_its_return(on_redis, move_host_clock):
    rig = on_redis("zset")
    rig.world.place("before", seconds=5)
    move_host_clock(minutes=11)
    forget_unseen_backends(rig.world.store)
    rig.world.place("after", seconds=0.1)
    assert queued(rig.world) == 0
    assert rig.run_until_closed("before").closed_by == rig.run_until_closed("after").closed_by == "zset"


@pytest.mark.parametrize("database", ["postgresql"])
def test_an_order_that_is_locked_when_its_timer_fires_is_armed_again(make_rig):
    rig = make_rig("heap").start()
    rig.world.place(seconds=0.1)
    with rig.world.store.write(SHOP) as tx:
        order_to_change(tx, "A1")
        rig.run_until(lambda: rig.heard)
        assert rig.world.state() == "pending"
    assert rig.run_until_closed().closed_by == "heap"

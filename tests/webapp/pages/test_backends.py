import json
import re
from contextlib import closing

import pytest

from closeout.backoffice.wording.chores import CHORE_LABELS
from closeout.orders.model import BATCH
from closeout.services.chores import due_times, run_chore
from closeout.store import Actor
from closeout.timers import arming
from closeout.timers.backends import LagCounter
from closeout.timers.lag import Histogram, add_lags, bucket_at
from jobs.backends import arming as armer_module
from jobs.backends.arming import Armer
from jobs.backends.memory import Heap, InProcess
from jobs.backends.registry import KINDS
from jobs.schedule import CHORES
from tests.support.books import Books
from tests.support.console import sign_in


def fire(world, backend, lag_ms):
    lag = Histogram()
    lag.add(lag_ms)
    with world.store.write(Actor.system(backend)) as tx:
        add_lags(tx, {bucket_at(backend, tx.now_ms): lag})


def charted(page, backend):
    chart = json.loads(re.search(r"data-chart='([^']*)'", page.html)[1])
    (series,) = (one for one in chart["series"] if one["label"] == backend)
    return [value for value in series["values"] if value is not None]


def test_the_period_decides_which_firings_the_table_and_the_chart_show(world, admin, clock):
    fire(world, "scan", 4000)
    clock.advance(hours=3)
    fire(world, "scan", 20)
    assert charted(admin.get("/backends"), "scan") == pytest.approx([20], rel=0.1)
    week = admin.get("/backends?window=week")
    assert charted(week, "scan") == pytest.approx([4000, 20], rel=0.1)
    assert "4.0 s" in week.rows[1]


def test_a_weeks_lag_is_at_most_a_minute_old(world, admin, clock):
    assert charted(admin.get("/backends?window=week"), "scan") == []
    fire(world, "scan", 20)
    clock.advance(minutes=1)
    assert len(charted(admin.get("/backends?window=week"), "scan")) == 1


def test_without_redis_the_pages_say_how_to_get_it_and_silent_parts_are_named(admin, monkeypatch):
    monkeypatch.setattr(arming, "redis_program", lambda: None)
    overview = admin.get("/").words
    assert "apt install redis-server" in overview and "Not working: web, timers, scan" in overview
    assert [row.split()[:2] for row in admin.get("/backends").rows[:2]] == [["rq", "Off"], ["scan", "Not"]]


class Forgetful(InProcess):
    """Stands in for the Redis of `zset`."""

    def __init__(self):
        super().__init__(Heap())

    def flush(self):
        self._epoch += "'"


def armer_of(world, backend):
    return Armer(world.store, "zset", KINDS["zset"], backend, LagCounter())


def test_lost_timers_show_while_they_are_armed_again_and_for_a_while_after(world, admin, clock, monkeypatch):
    monkeypatch.setattr(armer_module, "CHECK_SECONDS", 0)
    armer = armer_of(world, redis := Forgetful())
    armer.step()
    assert "Lost timers" not in admin.get("/backends").words

    Books(world, None).place_many(BATCH + 1, seconds=86_400)
    redis.flush()
    armer.step()
    clock.advance(minutes=1)
    for path in ("/", "/backends"):
        assert "Lost timers: zset · 1m ago · They are being armed again" in admin.get(path).words
    assert "正在根据数据库重新设置" in sign_in(world, "viewer", language="zh_CN").get("/backends").words
    armer.step()
    assert "They have been armed again" in admin.get("/backends").words
    clock.advance(minutes=15)
    assert "Lost timers" not in admin.get("/backends").words
    assert "Backend lost its timers" in admin.get("/audit?action=backend.lost_timers").rows[0]


@pytest.mark.parametrize(("redis_url", "is_shown"), [(None, False), ("redis://127.0.0.1:1", True)])
def test_an_empty_redis_after_a_restart_is_a_loss_unless_it_is_the_private_one(make_world, redis_url, is_shown):
    world = make_world(redis_url=redis_url)
    for _ in range(2):
        with closing(armer_of(world, Forgetful())) as armer:
            armer.step()
    assert ("Lost timers: zset" in sign_in(world).get("/backends").words) == is_shown


def test_every_chore_is_shown_by_what_it_does(world, admin, clock):
    assert set(CHORE_LABELS) == {chore.name for chore in CHORES}
    (sealing,) = (chore for chore in CHORES if chore.name == "seal_audit")
    due_times(world.store, [sealing])
    clock.advance(minutes=1)
    run_chore(world.store, sealing, "test")
    assert "Seal new rows of the audit log Finished" in admin.get("/backends").words

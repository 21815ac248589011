"""Chores and tasks on their way from the database to RQ's queue."""

from contextlib import closing
from datetime import UTC, datetime

import pytest

from closeout.chores.runs import chore_records
from closeout.chores.tasks import start_task
from closeout.lag.roles import CHORES
from jobs.redis_link import RedisLink
from jobs.roles.scheduler import Dispatcher
from jobs.roles.stand_in import StandIn
from tests.support.world import SHOP


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def world(make_world, redis_server):
    return make_world(redis_url=redis_server.url, timezone="Asia/Shanghai", reconcile={"at": "02:00"})


@pytest.fixture
def queues(world):
    with closing(RedisLink(world.store)) as link:
        yield link.queues


def test_the_nightly_run_is_in_rq_scheduler_once_and_again_after_a_flush(world, queues):
    def nightly():
        jobs = queues.scheduler.get_jobs(with_times=True)
        return [at.replace(tzinfo=UTC) for job, at in jobs if list(job.args) == ["reconcile"]]

    dispatcher = Dispatcher(world.store, RedisLink(world.store))
    for _ in range(2):
        dispatcher.schedule_chores()
        dispatcher.schedule_chores()
        assert nightly() == [datetime(2026, 3, 2, 18, tzinfo=UTC)]
        queues.scheduler.connection.flushall()


def test_a_task_is_queued_once_however_long_it_waits(world, queues):
    with world.store.write(SHOP) as tx:
        task_id = start_task(tx, "verify_audit", head=None)
    dispatcher = Dispatcher(world.store, RedisLink(world.store))
    dispatcher.enqueue_tasks()
    dispatcher.enqueue_tasks()
    assert [list(job.args) for job in queues.queue(CHORES).jobs] == [[task_id]]


def test_the_timers_role_leaves_work_to_rq_for_a_while_but_not_when_redis_is_down(world, clock, redis_server):
    stand_in = StandIn(world.store, RedisLink(world.store))
    stand_in.run_a_chore()
    clock.advance(seconds=31)
    with world.store.write(SHOP) as tx:
        start_task(tx, "verify_audit", head=None)
    assert not stand_in.run_a_task()
    clock.advance(seconds=20)
    assert stand_in.run_a_task()
    while stand_in.run_a_chore():
        pass
    clock.advance(seconds=10)
    assert not stand_in.run_a_chore()
    redis_server.stop()
    while stand_in.run_a_chore():
        pass
    with world.store.read() as tx:
        assert chore_records(tx)["lag_journeys"].ended_at == clock.now

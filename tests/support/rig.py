"""One timer backend on its real server, stepped by the test instead of by the threads of the timers role."""

import threading
import time
from contextlib import suppress
from functools import partial

import pytest

from closeout.errors import Refusal
from closeout.timers.backends import backend_statuses
from closeout.timers.heartbeats import TIMEOUTS
from jobs.backends.arming import BackendLoops
from jobs.backends.rq import HANDLER
from jobs.loops import Process
from jobs.redis_link import RedisLink
from jobs.roles.scheduler import enqueue_due_jobs
from jobs.roles.worker import Worker
from tests.support.servers import RedisServer

# Each backend, with the fixture that gives its server and the marks of its tests. A server has `settings()` and
# `lose_everything()`.
SERVERS = {
    "rq": ("shared_redis", ()),
    "zset": ("shared_redis", ()),
    "stream": ("shared_redis", ()),
    "keyspace": ("shared_redis", ()),
    "heap": (None, ()),
    "wheel": (None, ()),
    "rabbitmq": ("rabbitmq_server", (pytest.mark.slow,)),
    "rocketmq": ("rocketmq_server", (pytest.mark.slow, pytest.mark.namespaced)),
    "rocketmq4": ("rocketmq_server", (pytest.mark.slow, pytest.mark.namespaced)),
}


def every_backend(*, but=()):
    listed = [pytest.param(name, marks=marks) for name, (_, marks) in SERVERS.items() if name not in but]
    return pytest.mark.parametrize("name", listed)


class SharedRedis(RedisServer):
    def settings(self):
        return {"redis_url": self.url}

    def lose_everything(self):
        self.stop()
        self.start()


class Killed(BaseException):
    """Ends a consumer between its claim and its commit."""


class Rig:
    def __init__(self, world, name):
        self.world = world
        self.name = name
        self.heard = []  # every timer of an order that the backend has fired
        self.before_firing = lambda timers: None
        self._link = RedisLink(world.store)
        self.loops = None
        self.restart()

    def restart(self):
        """As after a kill -9: nothing is handed over, and what was in memory is gone."""
        if self.loops:
            self.loops.backend.close()
        self.process = Process(self.world.store, "timers")
        self.loops = BackendLoops(self.process, self.name)
        self.backend = self.loops.backend

    def arm(self):
        while self.loops.armer.step():
            pass

    def step(self):
        self.arm()
        self.backend.poll(self._fire, 0.02)
        if self.name == "rq":
            self._run_rq()

    def run_until(self, condition, seconds=60, through_errors=False):
        give_up_at = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < give_up_at, f"{self.name}: waited {seconds} s; heard {self.heard}"
            with suppress(*([Refusal] if through_errors else [])):
                self.step()

    def start(self):
        """Until a probe has been all the way round."""
        self.backend.poll(self._fire, 0.01)
        self.run_until(lambda: self.status().healthy)
        return self

    def run_until_closed(self, order_no="A1", **options):
        self.run_until(lambda: self.world.state(order_no) == "closed", **options)
        return self.world.order(order_no)

    def status(self, name=None):
        self.process.lag_counter.flush(self.world.store)
        with self.world.store.read() as tx:
            return next(status for status in backend_statuses(tx) if status.name == (name or self.name))

    def close(self):
        self.backend.close()
        self._link.close()

    def _fire(self, timers):
        if of_orders := [timer for timer in timers if not timer.is_probe]:
            self.before_firing(of_orders)
        self.loops.fire(timers)
        self.heard += of_orders

    def _run_rq(self):
        enqueue_due_jobs(self._link)
        with self._link.use():
            queue = self._link.queues.queue(TIMEOUTS)
            if not queue.is_empty():
                handlers = {HANDLER: partial(self.backend.fire_second, self._fire)}
                _TestWorker(queue, handlers, threading.Event()).work(burst=True, logging_level="CRITICAL")


class _TestWorker(Worker):
    def _install_signal_handlers(self):
        """They stay pytest's."""

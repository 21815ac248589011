from contextlib import ExitStack, closing, suppress

import pytest

from closeout.clock import host_ms
from closeout.errors import Unavailable
from closeout.settings import settings_from
from jobs.backends.rabbitmq import RabbitMq
from jobs.backends.rocketmq import RocketMq
from jobs.backends.rocketmq4 import RocketMq4
from tests.support.servers import wait_for


class Broker:
    """A real server, and backends that share one set of queues on it."""

    def __init__(self, server, kind, home, to_close):
        self.server, self.kind, self.home, self.to_close = server, kind, home, to_close
        self.values = server.settings()

    def backend(self, **options):
        values = {**self.values, "brokers": {"timeout": "30s", **self.values["brokers"], **options}}
        return self.to_close.enter_context(closing(self.kind(settings_from(values, self.home))))

    @staticmethod
    def firings(backend, count):
        """Polls until that many different timers have fired, and gives the lag of each one's first firing."""
        lags_ms = {}

        def fire(timers):
            for timer in timers:
                lags_ms.setdefault(timer, host_ms() - timer.due_ms)

        wait_for(lambda: backend.poll(fire, 0.2) or len(lags_ms) >= count, 90, f"{count} firings")
        return lags_ms

    @staticmethod
    def epoch_once_back(backend):
        def epoch():
            with suppress(Unavailable):
                return backend.epoch()

        return wait_for(epoch, 90, "the broker to be back")


@pytest.fixture
def rabbitmq(rabbitmq_server, tmp_path):
    with ExitStack() as to_close:
        yield Broker(rabbitmq_server, RabbitMq, tmp_path, to_close)


@pytest.fixture
def rocketmq(rocketmq_server, tmp_path):
    with ExitStack() as to_close:
        yield Broker(rocketmq_server, RocketMq, tmp_path, to_close)


@pytest.fixture
def rocketmq4(rocketmq_server, tmp_path):
    with ExitStack() as to_close:
        yield Broker(rocketmq_server, RocketMq4, tmp_path, to_close)


@pytest.fixture(params=["rabbitmq", pytest.param("rocketmq", marks=pytest.mark.namespaced)])
def broker(request):
    return request.getfixturevalue(request.param)

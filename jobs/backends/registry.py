"""The backends that are armed, by name. `scan` and `lazy` read the database instead, and are in `closeout.timeouts`."""

from collections.abc import Callable
from typing import NamedTuple

from closeout.store import Store
from jobs.backends.keyspace import Keyspace
from jobs.backends.memory import Heap, InProcess, Wheel
from jobs.backends.protocol import Backend
from jobs.backends.rabbitmq import RabbitMq
from jobs.backends.rocketmq import RocketMq
from jobs.backends.rocketmq4 import RocketMq4
from jobs.backends.rq import Rq
from jobs.backends.sorted_sets import Stream, Zset
from jobs.redis_link import RedisLink


class BackendKind(NamedTuple):
    make: Callable[[Store], Backend]
    disarms: bool = False
    near_only: bool = False  # it is given only the timers within `timers.horizon`
    broadcasts: bool = False  # every process receives each firing, so only the one that arms it acts
    one_consumer: bool = False  # the server would give every process each message, so only the one that arms it polls


KINDS = {
    "rq": BackendKind(lambda store: Rq(RedisLink(store)), disarms=True),
    "zset": BackendKind(lambda store: Zset(RedisLink(store)), disarms=True),
    "stream": BackendKind(lambda store: Stream(RedisLink(store)), disarms=True),
    "keyspace": BackendKind(lambda store: Keyspace(RedisLink(store)), disarms=True, broadcasts=True),
    "heap": BackendKind(lambda store: InProcess(Heap()), disarms=True, near_only=True),
    "wheel": BackendKind(lambda store: InProcess(Wheel()), disarms=True, near_only=True),
    "rabbitmq": BackendKind(lambda store: RabbitMq(store.settings)),
    "rocketmq": BackendKind(lambda store: RocketMq(store.settings)),
    "rocketmq4": BackendKind(lambda store: RocketMq4(store.settings), one_consumer=True),
}

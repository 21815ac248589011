"""`rocketmq4`: RocketMQ 4's fixed delay levels. Any other delay is reached in hops."""

import random
import time
from collections.abc import Sequence
from functools import partial

from closeout.clock import host_ms
from closeout.settings import Settings
from closeout.timers.arming import Timer
from jobs.backends import brokers
from jobs.backends.brokers import Reconnecting
from jobs.backends.protocol import Fire
from jobs.backends.rocketmq4_client import Broker, Cluster
from jobs.backends.rocketmq_epoch import OffsetEpoch

# A broker looks for delayed messages ten times a second, so asking much more often would gain little.
_POLL_SECONDS = 0.2
# A hop may end up to this much after the timer. So a timeout of 30 minutes, armed a moment after it began, is one hop.
_OVERSHOOT_MS = 999


def next_level(delay_ms: int, levels_ms: Sequence[int]) -> int:
    """Return the level of a timer's next hop: the longest that fits, else the shortest, or 0 if it is due."""
    if delay_ms <= 0:
        return 0
    fitting = [level_ms for level_ms in levels_ms if level_ms <= delay_ms + _OVERSHOOT_MS]
    return levels_ms.index(max(fitting, default=min(levels_ms))) + 1


class RocketMq4:
    """Only one process may poll it: version 4 leaves it to consumers to share out the queues."""

    def __init__(self, settings: Settings) -> None:
        self._epoch = OffsetEpoch(settings, "rocketmq4")
        self._writer = Reconnecting(partial(Cluster, settings), lambda cluster: None)
        self._reader = Reconnecting(partial(Cluster, settings), lambda cluster: None)

    def epoch(self) -> str:
        with self._writer.use() as cluster:
            masters = cluster.brokers()
            token = self._epoch.current(lambda: {name: broker.send(0, b" ") for name, broker in masters.items()})
            # The timers of a broker that has left the route are out of reach, so they are armed again on the others.
            return f"{token}/{','.join(masters)}"

    def arm(self, timers: Sequence[Timer]) -> None:
        with self._writer.use() as cluster:
            _send(random.choice(list(cluster.brokers().values())), timers)

    def disarm(self, keys: Sequence[int]) -> None:
        """Do nothing, as a message cannot be recalled. The stale firing is harmless."""

    def poll(self, fire: Fire, wait_seconds: float) -> None:
        idle = True
        with self._reader.use() as cluster:
            for broker in cluster.brokers().values():
                if pulled := broker.pull():
                    brokers.deliver(pulled.bodies, fire, partial(_send, broker))
                    broker.commit(pulled.next_offset)
                    idle = False
        if idle:
            time.sleep(min(wait_seconds, _POLL_SECONDS))

    def close(self) -> None:
        self._writer.close()
        self._reader.close()
        self._epoch.close()


def _send(broker: Broker, timers: Sequence[Timer]) -> None:
    levels_ms, now_ms = broker.levels_ms(), host_ms()
    for level, body in brokers.pack(timers, lambda timer: next_level(timer.due_ms - now_ms, levels_ms)):
        broker.send(level, body)

"""`rocketmq`: RocketMQ 5's timed messages. A delay beyond the broker's maximum is sent in several hops."""

import time
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from closeout.clock import MILLISECOND, host_ms
from closeout.settings import Settings
from closeout.timers.arming import Timer
from jobs.backends import brokers
from jobs.backends.brokers import Reconnecting, require_extra
from jobs.backends.protocol import Fire
from jobs.backends.rocketmq_epoch import OffsetEpoch

if TYPE_CHECKING:
    from jobs.backends.rocketmq_client import Consumer, Producer

PRECISION_MS = 1000
# Long enough that a broker whose clock is ahead still counts the message among its timed ones.
_MARKER_DELAY_MS = 300_000
_BOUNCE_SECONDS = 0.1


def next_stop_ms(due_ms: int, now_ms: int, max_delay: timedelta) -> int:
    """Return when the broker should deliver a timer: its due second, rounded up, or the end of the longest hop."""
    if due_ms <= now_ms:
        return now_ms
    return min(-(-due_ms // PRECISION_MS), (now_ms + max_delay // MILLISECOND) // PRECISION_MS) * PRECISION_MS


class RocketMq:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._epoch = OffsetEpoch(settings, "rocketmq")
        self._writer = Reconnecting(self._new_producer, lambda producer: None)
        self._reader = Reconnecting(self._new_consumer, lambda consumer: consumer.subscribe())

    def epoch(self) -> str:
        with self._writer.use() as producer:
            return self._epoch.current(partial(_next_offsets, producer))

    def arm(self, timers: Sequence[Timer]) -> None:
        with self._writer.use() as producer:
            self._send(producer, timers)

    def disarm(self, keys: Sequence[int]) -> None:
        """Do nothing, as one message holds the timers of many orders. The stale firing is harmless."""

    def poll(self, fire: Fire, wait_seconds: float) -> None:
        with self._reader.use() as consumer:
            if messages := consumer.receive(wait_seconds):
                brokers.deliver((message.body for message in messages), fire, partial(self._send_on, consumer))
                consumer.acknowledge(messages)

    def close(self) -> None:
        self._writer.close()
        self._reader.close()
        self._epoch.close()

    def _send(self, producer: "Producer", timers: Sequence[Timer]) -> None:
        now_ms, max_delay = host_ms(), self._settings.brokers.rocketmq_max_delay
        producer.send(brokers.pack(timers, lambda timer: next_stop_ms(timer.due_ms, now_ms, max_delay)))

    def _send_on(self, producer: "Producer", timers: Sequence[Timer]) -> None:
        time.sleep(_BOUNCE_SECONDS)  # a broker whose clock is ahead hands them straight back
        self._send(producer, timers)

    def _new_producer(self) -> "Producer":
        require_extra("rocketmq", module="rocketmq")
        from jobs.backends.rocketmq_client import Producer

        return Producer(self._settings)

    def _new_consumer(self) -> "Consumer":
        require_extra("rocketmq", module="rocketmq")
        from jobs.backends.rocketmq_client import Consumer

        return Consumer(self._settings)


def _next_offsets(producer: "Producer") -> dict[str, int]:
    [(broker, offset)] = producer.send([(host_ms() + _MARKER_DELAY_MS, b" ")])
    candidates = {broker} if broker else producer.brokers()
    return dict.fromkeys(candidates, offset) if len(candidates) == 1 else {}

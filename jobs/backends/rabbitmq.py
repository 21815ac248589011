"""`rabbitmq`: TTL and dead-lettering through a cascade of quorum queues, with confirms and manual acks.

RabbitMQ expires a message only at the head of its queue, so each queue has one fixed TTL: level n holds a message for
2**n ticks. The routing key is the delay in binary. A level's exchange puts a message in its queue if its bit is 1, and
otherwise passes it down a level, as the queue does when the TTL ends. Below level 0 is the queue of due messages.
"""

import threading
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from closeout.clock import host_ms
from closeout.settings import Settings
from closeout.timers.arming import Timer
from jobs.backends import brokers
from jobs.backends.brokers import Reconnecting, require_extra
from jobs.backends.protocol import Fire

TICK_MS = 32
LEVELS = 27
MAX_TICKS = 2**LEVELS - 1  # 49 days. A longer delay goes round again.
DUE = -1

Arguments = dict[str, str | int]


def ticks_for(delay_ms: int) -> int:
    """Convert a delay to ticks, rounding up so that no timer fires early."""
    return min(max(-(-delay_ms // TICK_MS), 0), MAX_TICKS)


@dataclass(frozen=True, slots=True)
class Cascade:
    prefix: str

    def name(self, level: int) -> str:
        """Return the name that a level's exchange and its queue share."""
        return f"{self.prefix}.due" if level == DUE else f"{self.prefix}.delay.{TICK_MS << level}ms"

    def names(self) -> list[str]:
        return [self.name(level) for level in range(DUE, LEVELS)]

    def route(self, ticks: int) -> tuple[str, str]:
        """Return the exchange to publish a delay to, and its routing key."""
        return self.name(ticks.bit_length() - 1), ".".join(f"{ticks:0{LEVELS}b}")

    def queues(self) -> Iterator[tuple[str, Arguments]]:
        yield self.name(DUE), {"x-queue-type": "quorum"}
        for level in range(LEVELS):
            arguments: Arguments = {
                "x-queue-type": "quorum",
                "x-message-ttl": TICK_MS << level,
                "x-dead-letter-exchange": self.name(level - 1),
                # Without both of these, a crash can lose a message that is between two levels.
                "x-dead-letter-strategy": "at-least-once",
                "x-overflow": "reject-publish",
            }
            yield self.name(level), arguments

    def queue_bindings(self) -> Iterator[tuple[str, str]]:
        """Yield (name, pattern) for binding each exchange to its own queue."""
        yield self.name(DUE), "#"
        for level in range(LEVELS):
            yield self.name(level), _pattern(level, bit=1)

    def exchange_bindings(self) -> Iterator[tuple[str, str, str]]:
        """Yield (lower exchange, exchange, pattern) for binding each exchange to the level below."""
        for level in range(LEVELS):
            yield self.name(level - 1), self.name(level), _pattern(level, bit=0)


def _pattern(level: int, *, bit: int) -> str:
    return "*." * (LEVELS - 1 - level) + f"{bit}.#"


if TYPE_CHECKING:
    from jobs.backends.rabbitmq_client import RabbitMqConnection

PREFETCH_MESSAGES = 32


class RabbitMq:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cascade = Cascade(settings.brokers.rabbitmq_prefix)
        # The first message of this stream is the epoch. Reading a stream takes nothing away from other processes.
        self._epoch_stream = f"{settings.brokers.rabbitmq_prefix}.epoch"
        self._inbox: dict[int, bytes] = {}
        self._declaring = threading.Lock()  # two threads that both find a queue missing would change the epoch twice
        self._writer = Reconnecting(self._connect, self._prepare)
        self._reader = Reconnecting(self._connect, self._prepare_reader)

    def epoch(self) -> str:
        with self._writer.use() as connection:
            if not connection.has_queues([self._epoch_stream, *self._cascade.names()]):
                with self._declaring:
                    self._declare(connection)
            first: dict[int, bytes] = {}
            connection.consume(self._epoch_stream, "mark", first, prefetch=1, arguments={"x-stream-offset": "first"})
            connection.expect(lambda: first)
            connection.call("basic_cancel", "mark")
            tag, mark = min(first.items())
            connection.acknowledge(tag)
            return mark.hex()

    def arm(self, timers: Sequence[Timer]) -> None:
        with self._writer.use() as connection:
            self._send(connection, timers)

    def disarm(self, keys: Sequence[int]) -> None:
        """Do nothing, as a message cannot be taken out of a queue. The stale firing is harmless."""

    def poll(self, fire: Fire, wait_seconds: float) -> None:
        with self._reader.use() as connection:
            if connection.wait(lambda: self._inbox, wait_seconds):
                taken = self._inbox.copy()
                self._inbox.clear()
                brokers.deliver(taken.values(), fire, partial(self._send, connection))
                connection.acknowledge(max(taken))

    def close(self) -> None:
        self._writer.close()
        self._reader.close()

    def _send(self, connection: "RabbitMqConnection", timers: Sequence[Timer]) -> None:
        now_ms = host_ms()
        packed = brokers.pack(timers, lambda timer: ticks_for(timer.due_ms - now_ms))
        # Whole ticks that pass while a long batch is sent are taken off, or its last messages would be late.
        connection.publish(
            (*self._cascade.route(max(ticks - max(host_ms() - now_ms, 0) // TICK_MS, 0)), body)
            for ticks, body in packed
        )

    def _connect(self) -> "RabbitMqConnection":
        require_extra("rabbitmq", module="pika")
        from jobs.backends.rabbitmq_client import RabbitMqConnection

        url = self._settings.rabbitmq_url
        return RabbitMqConnection(url.get_secret_value() if url else "", self._settings.brokers.timeout.total_seconds())

    def _prepare(self, connection: "RabbitMqConnection") -> None:
        connection.open()
        with self._declaring:
            self._declare(connection)

    def _prepare_reader(self, connection: "RabbitMqConnection") -> None:
        self._prepare(connection)
        self._inbox.clear()
        connection.consume(self._cascade.name(DUE), "due", self._inbox, PREFETCH_MESSAGES)

    def _declare(self, connection: "RabbitMqConnection") -> None:
        """Declare the exchanges, queues and bindings, and start a new epoch if a queue was missing.

        It is safe to repeat, so it also finishes the work of a process that died halfway.
        """
        if not connection.has_queues(self._cascade.names()):
            connection.call("queue_delete", self._epoch_stream)
        for name, arguments in self._cascade.queues():
            connection.call("exchange_declare", name, "topic", durable=True)
            connection.call("queue_declare", name, durable=True, arguments=arguments)
        for name, pattern in self._cascade.queue_bindings():
            connection.call("queue_bind", name, name, pattern)
        for lower, name, pattern in self._cascade.exchange_bindings():
            connection.call("exchange_bind", lower, name, pattern)
        connection.call("queue_declare", self._epoch_stream, durable=True, arguments={"x-queue-type": "stream"})
        connection.publish([("", self._epoch_stream, uuid.uuid4().bytes)])

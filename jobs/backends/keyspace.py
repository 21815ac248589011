"""`keyspace`: a Redis key for each timer, and the event that Redis publishes when it expires.

An event that is published while nobody is subscribed is lost. `scan` then closes its order.
"""

import time
from collections.abc import Sequence

from redis import Redis, RedisError, ResponseError
from redis.client import PubSub

from closeout.clock import host_ms
from closeout.errors import Unavailable
from closeout.orders.model import BATCH
from closeout.timers.arming import PROBE_EVERY_MS, Timer
from jobs.backends.brokers import unpack
from jobs.backends.protocol import Fire
from jobs.redis_link import RedisLink

_SETTING = "notify-keyspace-events"
# Probes expire all the time, so a silence this long means that the events are off or the connection is dead.
_SILENCE_SECONDS = 2.5 * PROBE_EVERY_MS / 1000


class Keyspace:
    """Encodes each timer in its key's name, which is all that an event carries. A second key points to it."""

    def __init__(self, link: RedisLink) -> None:
        self._link = link
        self._events: PubSub | None = None
        self._may_configure = True
        self._last_event_at = 0.0

    def epoch(self) -> str:
        return self._link.epoch()

    def arm(self, timers: Sequence[Timer]) -> None:
        self.disarm([timer.key for timer in timers])
        now_ms = host_ms()
        with self._link.use() as redis:
            pipe = redis.pipeline(transaction=False)
            for timer in timers:
                name, delay_ms = self._timer_key(timer.encode()), max(timer.due_ms - now_ms, 1)
                pipe.set(name, "", px=delay_ms)
                pipe.set(self._pointer_key(timer.key), name, px=delay_ms)
            pipe.execute()

    def disarm(self, keys: Sequence[int]) -> None:
        pointers = [self._pointer_key(key) for key in keys]
        with self._link.use() as redis:
            if names := [name for name in redis.mget(pointers) if name]:
                redis.delete(*names, *pointers)

    def poll(self, fire: Fire, wait_seconds: float) -> None:
        with self._link.use() as redis:
            try:
                timers = self._listen(self._events or self._subscribe(redis), wait_seconds)
            except RedisError:
                self._unsubscribe()
                raise
        if timers:
            fire(timers)
            self._last_event_at = time.monotonic()
        elif time.monotonic() - self._last_event_at > _SILENCE_SECONDS:
            self._unsubscribe()
            if not self._may_configure:
                raise Unavailable(
                    "keyspace_events_off",
                    "Redis sends no expiry events, and forbids CONFIG, so Closeout cannot turn them on. Set"
                    " notify-keyspace-events to Ex in the server's own settings, or use the backend zset.",
                )

    def close(self) -> None:
        self._unsubscribe()
        self._link.close()

    def _subscribe(self, redis: Redis) -> PubSub:
        try:
            flags = redis.config_get(_SETTING).get(_SETTING) or ""
            if "E" not in flags or not {"x", "A"} & set(flags):
                redis.config_set(_SETTING, f"{flags}Ex")
            self._may_configure = True
        except ResponseError:
            self._may_configure = False  # the events may be enabled anyway
        self._events, self._last_event_at = PubSub(redis.connection_pool), time.monotonic()
        self._events.subscribe(f"__keyevent@{redis.get_connection_kwargs().get('db', 0)}__:expired")
        return self._events

    def _listen(self, events: PubSub, wait_seconds: float) -> list[Timer]:
        prefix, timers = self._timer_key("").encode(), list[Timer]()
        for _ in range(BATCH):
            if (message := events.get_message(timeout=wait_seconds)) is None:
                break
            if message["type"] == "message" and message["data"].startswith(prefix):
                timers += unpack(message["data"].removeprefix(prefix))
            wait_seconds = 0
        return timers

    def _unsubscribe(self) -> None:
        events, self._events = self._events, None
        if events:
            events.close()

    def _timer_key(self, encoded: str) -> str:
        return self._link.key("keyspace", "timer", encoded)

    def _pointer_key(self, key: int) -> str:
        return self._link.key("keyspace", "order", key)

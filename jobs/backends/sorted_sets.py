"""The two backends that are built on a Redis sorted set of timers' keys, scored by due time.

In `zset`, one script claims the due timers under a lease, and the claim is deleted only after the commit. `stream` is a
Redis Stream with a consumer group. A stream cannot delay an entry, so the sorted set feeds it.
"""

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from redis import Redis, ResponseError

from closeout.clock import host_ms
from closeout.orders.model import BATCH
from closeout.timers.arming import Timer
from jobs.backends.brokers import unpack
from jobs.backends.protocol import LEASE_MS, Fire
from jobs.redis_link import RedisLink

# Timers that another host arms are noticed within this.
_POLL_SECONDS = 0.25

# Lua: takes up to ARGV[2] timers that are due by ARGV[1] out of KEYS[1] into `timers`, and sets `next_ms`.
_TAKE_DUE = """
local due = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', ARGV[1], 'WITHSCORES', 'LIMIT', 0, ARGV[2])
local timers = {}
for i = 1, #due, 2 do timers[#timers + 1] = due[i] .. ':' .. string.format('%.0f', due[i + 1]) end
if #timers > 0 then redis.call('ZREMRANGEBYRANK', KEYS[1], 0, #timers - 1) end
local next_ms = redis.call('ZRANGE', KEYS[1], 0, 0, 'WITHSCORES')[2] or false
"""


class _DueSet:
    def __init__(self, link: RedisLink, name: str) -> None:
        self._link = link
        self._name = name
        self._armed = threading.Event()

    def epoch(self) -> str:
        return self._link.epoch()

    def arm(self, timers: Sequence[Timer]) -> None:
        with self._link.use() as redis:
            redis.zadd(self._key("due"), {str(timer.key): timer.due_ms for timer in timers})
        self._armed.set()

    def disarm(self, keys: Sequence[int]) -> None:
        with self._link.use() as redis:
            redis.zrem(self._key("due"), *keys)

    def close(self) -> None:
        self._link.close()

    def _key(self, part: str) -> str:
        return self._link.key(self._name, part)

    def _sleep_until(self, next_ms: bytes | None, wait_seconds: float) -> None:
        until_due = (float(next_ms) - host_ms()) / 1000 if next_ms else wait_seconds
        self._armed.wait(min(until_due, wait_seconds, _POLL_SECONDS))
        self._armed.clear()


# A claim is one member of KEYS[2], listing its timers and scored by the end of its lease. A lapsed one is taken first.
_CLAIM = f"""
local lapsed = redis.call('ZRANGEBYSCORE', KEYS[2], '-inf', ARGV[1], 'LIMIT', 0, 1)[1]
if lapsed then
    redis.call('ZADD', KEYS[2], ARGV[3], lapsed)
    return {{lapsed, ARGV[1]}}
end
{_TAKE_DUE}
local claim = table.concat(timers, ' ')
if #timers > 0 then redis.call('ZADD', KEYS[2], ARGV[3], claim) end
return {{claim, next_ms}}
"""


class Zset(_DueSet):
    def __init__(self, link: RedisLink) -> None:
        super().__init__(link, "zset")

    def poll(self, fire: Fire, wait_seconds: float) -> None:
        claims, now_ms = self._key("claims"), host_ms()
        with self._link.use() as redis:
            claim, next_ms = redis.eval(_CLAIM, 2, self._key("due"), claims, now_ms, BATCH, now_ms + LEASE_MS)
            if claim:
                fire(unpack(claim))
                redis.zrem(claims, claim)
        self._sleep_until(next_ms, wait_seconds)


# All processes read under one name: entries are taken over by their idle time, and dead names would pile up.
_GROUP = _CONSUMER = "timers"

_FEED = f"""
{_TAKE_DUE}
if #timers > 0 then redis.call('XADD', KEYS[2], '*', 'timers', table.concat(timers, ' ')) end
return {{redis.call('XLEN', KEYS[2]), next_ms}}
"""


class Stream(_DueSet):
    def __init__(self, link: RedisLink) -> None:
        super().__init__(link, "stream")

    def poll(self, fire: Fire, wait_seconds: float) -> None:
        stream = self._key("fired")
        with self._link.use() as redis:
            length, next_ms = redis.eval(_FEED, 2, self._key("due"), stream, host_ms(), BATCH)
            entries = _next_entry(redis, stream) if length else []
            for entry_id, fields in entries:
                fire(unpack(fields.get(b"timers", b"")))
                # Deleting each entry with its acknowledgement keeps the stream trimmed to what is outstanding.
                pipe = redis.pipeline()
                pipe.xack(stream, _GROUP, entry_id)
                pipe.xdel(stream, entry_id)
                pipe.execute()
        if length <= 1 or not entries:
            self._sleep_until(next_ms, wait_seconds)


def _next_entry(redis: Redis, stream: str) -> list[Any]:
    """Read a new entry, or else claim one that a dead consumer left. Return a list of at most one."""
    try:
        new: Any = redis.xreadgroup(_GROUP, _CONSUMER, {stream: ">"}, count=1)
    except ResponseError as error:
        if "NOGROUP" not in str(error):
            raise
        with suppress(ResponseError):  # another process was quicker
            redis.xgroup_create(stream, _GROUP, id="0", mkstream=True)
        new = redis.xreadgroup(_GROUP, _CONSUMER, {stream: ">"}, count=1)
    return list(new[0][1] if new else redis.xautoclaim(stream, _GROUP, _CONSUMER, LEASE_MS, count=1)[1])

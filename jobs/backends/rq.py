"""`rq`: an rq-scheduler job for each second in which something is due. RQ workers fire it, not the timers role.

Each second's timers are kept in a sorted set. Workers claim them a batch at a time under a lease, so that several can
share a burst and no timer is lost when a worker dies. A hash has the due time under each key, by which a timer
is found when it moves or goes. A second that is left with no timer loses its job.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import Any

from redis import Redis

from closeout.clock import host_ms
from closeout.orders.model import BATCH
from closeout.timers.arming import Timer
from closeout.timers.heartbeats import TIMEOUTS
from jobs.backends.brokers import unpack
from jobs.backends.protocol import LEASE_MS, Fire
from jobs.queues import JsonJob, second_of
from jobs.redis_link import RedisLink

HANDLER = "fire_second"
_JOB_SECONDS = 120
# After this many, the rest of a burst goes to the back of the queue, behind the seconds that have come due meanwhile.
_BATCHES_PER_JOB = 3
# If none has, the job goes on for up to this long, since starting the next costs about as much as half a batch.
_STINT_SECONDS = 1
# The job of a second this near may run before the new timers are stored, so they get a job of their own.
_NEAR_MS = 50
_REPAIRS_AT_ONCE = 100

# A timer's score is its key until it is claimed, and then the end of the lease. So a free timer always scores
# below the current time, and orders with neighbouring ids are claimed together.
_CLAIM = """
local timers = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', ARGV[1], 'LIMIT', 0, ARGV[3])
local leased = {}
for _, timer in ipairs(timers) do leased[#leased + 1] = ARGV[2]; leased[#leased + 1] = timer end
if #timers > 0 then redis.call('ZADD', KEYS[1], unpack(leased)) end
return table.concat(timers, ' ')
"""
_FORGET = """
local timers, ids, unmoved = {}, {}, {}
for timer, id in string.gmatch(ARGV[2], '(([^: ]+):%S+)') do timers[#timers + 1] = timer; ids[#ids + 1] = id end
if #timers > 0 then
    redis.call('ZREM', KEYS[1], unpack(timers))
    for i, due_ms in ipairs(redis.call('HMGET', KEYS[3], unpack(ids))) do
        if due_ms and ids[i] .. ':' .. due_ms == timers[i] then unmoved[#unmoved + 1] = ids[i] end
    end
end
if #unmoved > 0 then redis.call('HDEL', KEYS[3], unpack(unmoved)) end
if redis.call('EXISTS', KEYS[1]) == 0 then redis.call('ZREM', KEYS[2], ARGV[1]) end
"""
_DISARM = """
local due_times, seconds, scheduled_jobs = unpack(KEYS)
local ids, timers_prefix, job_id_prefix, job_key_prefix = unpack(ARGV)
for id in string.gmatch(ids, '%S+') do
    local due_ms = redis.call('HGET', due_times, id)
    if due_ms then
        local second = string.format('%.0f', math.ceil(due_ms / 1000))
        redis.call('HDEL', due_times, id)
        redis.call('ZREM', timers_prefix .. second, id .. ':' .. due_ms)
        if redis.call('EXISTS', timers_prefix .. second) == 0 then
            redis.call('ZREM', seconds, second)
            -- A job that has left the scheduler is a worker's to delete.
            local job_id = job_id_prefix .. second
            if redis.call('ZREM', scheduled_jobs, job_id) == 1 then redis.call('DEL', job_key_prefix .. job_id) end
        end
    end
end
"""


class Rq:
    def __init__(self, link: RedisLink) -> None:
        self._link = link

    def epoch(self) -> str:
        return self._link.epoch()

    def arm(self, timers: Sequence[Timer]) -> None:
        now_ms = host_ms()
        by_second: dict[int, dict[str, int]] = defaultdict(dict)
        for timer in timers:
            second = second_of(timer.due_ms) if timer.due_ms > now_ms else now_ms // 1000
            by_second[second][timer.encode()] = timer.key
        with self._link.use() as redis:
            queues = self._link.queues
            pipe = redis.pipeline()
            self._disarm(pipe, [timer.key for timer in timers])
            if ahead := [timer for timer in timers if timer.due_ms > now_ms]:
                pipe.hset(self._due_times_key(), mapping={timer.key: timer.due_ms for timer in ahead})
            queued = len(pipe)
            for second, scored in by_second.items():
                pipe.zadd(self._timers_key(second), scored)
                pipe.zadd(self._seconds_key(), {str(second): second * 1000 + LEASE_MS})
                pipe.zscore(queues.scheduler.scheduled_jobs_key, queues.job_id(HANDLER, second))
            scheduled = pipe.execute()[queued + 2 :: 3]
            near_ms = host_ms() + _NEAR_MS
            for second, has_job in zip(by_second, scheduled, strict=True):
                if second * 1000 <= now_ms:
                    queues.enqueue(TIMEOUTS, HANDLER, second, _JOB_SECONDS)
                elif (near := second * 1000 <= near_ms) or not has_job:
                    job_id = queues.job_id(HANDLER, second, *([time.monotonic_ns()] if near else []))
                    queues.schedule(second, TIMEOUTS, HANDLER, second, _JOB_SECONDS, job_id)

    def disarm(self, keys: Sequence[int]) -> None:
        with self._link.use() as redis:
            self._disarm(redis, keys)

    def poll(self, fire: Fire, wait_seconds: float) -> None:
        """Queue a new job for each second that still has timers LEASE_MS later, since its worker must have died."""
        with self._link.use() as redis:
            now_ms, queues = host_ms(), self._link.queues
            left: Any = redis.zrangebyscore(self._seconds_key(), "-inf", now_ms, start=0, num=_REPAIRS_AT_ONCE)
            # While jobs are waiting for the scheduler or for a worker, more of them would not help.
            if left and queues.queue(TIMEOUTS).is_empty() and not queues.scheduler.count(now_ms // 1000 - 1):
                redis.zadd(self._seconds_key(), dict.fromkeys(left, now_ms + 1000), xx=True)
                for second in left:
                    queues.enqueue(TIMEOUTS, HANDLER, int(second), _JOB_SECONDS)
        time.sleep(wait_seconds)

    def close(self) -> None:
        self._link.close()

    def fire_second(self, fire: Fire, second: int) -> None:
        """Claim and fire one second's timers. This is the job that RQ workers run."""
        key, stop_at = self._timers_key(second), time.monotonic() + _STINT_SECONDS
        with self._link.use() as redis:
            if redis.zcount(key, "-inf", host_ms()) > _BATCHES_PER_JOB * BATCH:
                # Queued before the work, so that an idle worker joins in, and queues one more in its turn.
                self._link.queues.enqueue(TIMEOUTS, HANDLER, second, _JOB_SECONDS)
            for batches in count(1):
                now_ms = host_ms()
                claimed = redis.eval(_CLAIM, 1, key, now_ms, now_ms + LEASE_MS, BATCH)
                if timers := unpack(claimed):
                    fire(timers)
                redis.eval(_FORGET, 3, key, self._seconds_key(), self._due_times_key(), second, claimed)
                if len(timers) < BATCH:
                    return
                if batches >= _BATCHES_PER_JOB and (time.monotonic() > stop_at or self._another_job_waits()):
                    return

    def _another_job_waits(self) -> bool:
        return self._link.queues.queue(TIMEOUTS).count > 1  # one is the rest of this burst

    def _disarm(self, redis: Redis, keys: Sequence[int]) -> None:
        queues = self._link.queues
        names = self._due_times_key(), self._seconds_key(), queues.scheduler.scheduled_jobs_key
        prefixes = self._timers_key(""), queues.job_id(HANDLER, ""), JsonJob.redis_job_namespace_prefix
        redis.eval(_DISARM, len(names), *names, " ".join(map(str, keys)), *prefixes)

    def _due_times_key(self) -> str:
        """Return the key of the hash of due times by key. It leaves out timers that were due when they were armed."""
        return self._link.key("rq", "due")

    def _timers_key(self, second: int | str) -> str:
        return self._link.key("rq", "second", second)

    def _seconds_key(self) -> str:
        """Return the key of the set of seconds that have timers, each scored by when `poll` should check on it."""
        return self._link.key("rq", "seconds")

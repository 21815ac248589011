"""The Redis client, and the prefix of this installation's keys."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from redis import Redis, RedisError, ResponseError
from redis.backoff import NoBackoff
from redis.exceptions import OutOfMemoryError
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError

from closeout.errors import Invalid, Unavailable
from closeout.store import Actor, Store
from closeout.store.facts import read_fact, write_fact
from jobs.private_redis import socket_path
from jobs.queues import Queues
from jobs.redis_sentinel import client_from_sentinel_url, is_sentinel_url

TIMEOUT_SECONDS = 3
_ID_FACT = "installation_id"


class RedisLink:
    """A Redis client that connects on first use. Threads may share it."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @cached_property
    def prefix(self) -> str:
        """The prefix of every key, queue and job id, which lets installations share a Redis."""
        with self._store.read() as tx:
            found = read_fact(tx, _ID_FACT)
        if found is None:
            with self._store.write(Actor.system("settings")) as tx:
                tx.lock_names([_ID_FACT])
                found = read_fact(tx, _ID_FACT) or uuid.uuid4().hex[:12]
                write_fact(tx, _ID_FACT, found)
        return f"closeout-{found}"

    @cached_property
    def queues(self) -> Queues:
        """This installation's RQ queues. Call them inside `use`, which translates Redis errors."""
        return Queues(self._client, self.prefix)

    def key(self, *parts: object) -> str:
        return ":".join(map(str, (self.prefix, *parts)))

    @contextmanager
    def use(self) -> Iterator[Redis]:
        try:
            yield self._client
        except MasterNotFoundError:
            raise Unavailable(
                "redis_no_master",
                "No Sentinel names a master that is up. That is normal during a fail-over. If it lasts, check that the"
                " Sentinels run, and their addresses, the master's name and sentinel_password in CLOSEOUT_REDIS_URL.",
            ) from None
        except OutOfMemoryError as error:
            raise Unavailable(
                "redis_full",
                "Redis has reached its maxmemory, and takes no more timers. Raise that limit, or free some memory.",
            ) from error
        except RedisError as error:
            raise Unavailable(
                "redis_unavailable",
                "Redis cannot be used (%(cause)s). Check that it runs, and that CLOSEOUT_REDIS_URL names it.",
                cause=str(error)[:200],
            ) from error

    def answers(self) -> bool:
        try:
            with self.use() as redis:
                return bool(redis.ping())
        except (Unavailable, Invalid):
            return False

    def epoch(self) -> str:
        """Return a token that changes after a flush, and after a restart or fail-over, which may load older data."""
        with self.use() as redis:
            key = self.key("epoch")
            pipe = redis.pipeline()
            pipe.set(key, uuid.uuid4().hex, nx=True)
            pipe.get(key)
            mark: bytes = pipe.execute()[1]
            try:
                run_id = redis.info("server").get("run_id", "")
            except ResponseError:  # some hosted servers forbid INFO
                run_id = ""
        return f"{mark.decode()}:{run_id}"

    def close(self) -> None:
        if "_client" in vars(self):
            self._client.close()

    @cached_property
    def _client(self) -> Redis:
        settings = self._store.settings
        # One more try gets past a connection that the server has dropped. All our commands can be repeated.
        retry = Retry(NoBackoff(), 1)
        if settings.redis_url is None:
            path = str(socket_path(settings))
            return Redis(unix_socket_path=path, socket_timeout=TIMEOUT_SECONDS, retry=retry, protocol=2)
        url = settings.redis_url.get_secret_value()
        try:
            client = (client_from_sentinel_url if is_sentinel_url(url) else Redis.from_url)(
                url,
                socket_timeout=TIMEOUT_SECONDS,
                socket_connect_timeout=TIMEOUT_SECONDS,
                retry=retry,
                protocol=2,
            )
            client.connection_pool.connection_class(**client.get_connection_kwargs())  # tries the options; no I/O
        except (ValueError, TypeError):
            raise Invalid(
                "invalid_settings",
                "CLOSEOUT_REDIS_URL must be like redis://USER:PASSWORD@HOST:6379/0, or for Sentinel like"
                " redis+sentinel://USER:PASSWORD@HOST:26379,HOST:26379/MASTER/0.",
            ) from None
        return client

"""The private Redis server, which runs when no Redis URL is set. Only its user can reach it, and it saves nothing.

The first process of the data folder starts it, on a Unix socket. If that process ends, another starts an empty server,
which is armed again from the database.
"""

import hashlib
import logging
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import lock_descriptor

from closeout.errors import Unavailable
from closeout.settings import Settings
from closeout.timers.arming import redis_program
from jobs.loops import Loop, running
from jobs.processes import Child

log = logging.getLogger(__name__)

_MAX_SOCKET_PATH_BYTES = 100  # the system's limit is 104 to 108
_START_SECONDS = 2
# Redis ends waits and expires keys on its own tick. Without these backends a slow tick will do, and uses less CPU.
_TIMED_BY_REDIS = {"stream", "keyspace"}


def socket_path(settings: Settings) -> Path:
    home = settings.home.resolve()
    path = home / "redis" / "redis.sock"
    if len(bytes(path)) > _MAX_SOCKET_PATH_BYTES:
        # Not TMPDIR: that can be as long, and differ between two shells.
        path = Path("/tmp", f"closeout-{os.geteuid()}-{hashlib.sha256(bytes(home)).hexdigest()[:16]}", path.name)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = path.parent.lstat()
    if folder.st_uid != os.geteuid() or not stat.S_ISDIR(folder.st_mode):
        raise Unavailable(
            "redis_folder",
            "The private Redis needs %(path)s, which is not a folder of this user's. Remove it, or set"
            " CLOSEOUT_REDIS_URL.",
            path=str(path.parent),
        )
    path.parent.chmod(0o700)
    return path


@contextmanager
def private_redis(settings: Settings) -> Iterator[None]:
    """Keep the private Redis running during the block, unless a Redis URL is set or no server is installed."""
    with tending_private_redis(settings) as tend, running([Loop("redis", tend, 1)] if tend else []):
        yield


@contextmanager
def tending_private_redis(settings: Settings) -> Iterator[Callable[[], None] | None]:
    """As `private_redis`, with no thread. Yield a function to call now and then, or None if there is no server."""
    if settings.redis_url or not (program := redis_program()):
        yield None
        return
    fast_tick = bool(_TIMED_BY_REDIS & set(settings.backends))
    with closing(_RedisSupervisor(program, socket_path(settings), fast_tick=fast_tick)) as supervisor:
        supervisor.step()
        yield supervisor.step


class _RedisSupervisor:
    def __init__(self, program: str, socket: Path, *, fast_tick: bool) -> None:
        self._socket = socket
        self._lock = socket.with_name("lock").open("a")
        self._server: Child | None = None
        options = {
            "port": "0",
            "unixsocket": socket,
            "unixsocketperm": "600",
            "dir": socket.parent,
            "save": "",
            "hz": 10 if fast_tick else 2,  # it also stops only on a tick
            "logfile": socket.with_name("redis.log"),
            "loglevel": "warning",
        }
        self._command = [program, *(word for name, value in options.items() for word in (f"--{name}", str(value)))]

    def step(self) -> None:
        if self._server and self._server.exit_code() is None:
            return
        if lock_descriptor(self._lock.fileno(), blocking=False):
            self._start()

    def close(self) -> None:
        if self._server:
            self._server.ask_to_stop()
            self._server.end(1)
        self._lock.close()

    def _start(self) -> None:
        if ended := self._server:
            self._server = None
            ended.end()
            log.warning("The private Redis ended", extra={"log": str(self._socket.with_name("redis.log"))})
        self._socket.unlink(missing_ok=True)
        self._server = Child.run(self._command)
        give_up_at = time.monotonic() + _START_SECONDS
        while not self._socket.exists() and time.monotonic() < give_up_at:
            time.sleep(0.01)

"""`closeout up`: each role in a process of its own, started again whenever it ends.

The roles are forks of this process, so the code that it has loaded is in memory once. It must therefore have no thread
and no open connection while it supervises.
"""

import importlib
import logging
import socket
import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial

from closeout.collector import loading_for_good
from closeout.errors import Conflict
from closeout.retries import Backoff
from closeout.settings import Settings
from closeout.store import Store
from closeout.timers.arming import missing_redis
from closeout.timers.heartbeats import TIMEOUTS, worker_queues
from closeout.timers.outages import note_earlier_use
from jobs.private_redis import tending_private_redis
from jobs.processes import Child

log = logging.getLogger(__name__)

STOP_SECONDS = 7
_POLL_SECONDS = 0.25
_RESTARTS = Backoff(timedelta(seconds=0.25), timedelta(seconds=4), jitter=0)
_STEADY_SECONDS = 10
# What several roles use. The rest, such as Flask, would only be copied if it were loaded here.
_SHARED_MODULES = ("jobs.roles.timers", "jobs.roles.worker", "jobs.roles.scheduler")

Arguments = Sequence[str]
RunCommand = Callable[[Arguments], object]  # runs `closeout` with these arguments, in the calling process


def run_up(settings: Settings, host: str, port: int, run_command: RunCommand, stopping: threading.Event) -> None:
    """Run every role until `stopping` is set."""
    with Store.open(settings) as store:
        require_free_port(host, port)
        note_earlier_use(store)
    roles = [("web", "--host", host, "--port", str(port)), ("timers",), *worker_roles(settings)]
    if advice := missing_redis(settings):
        log.warning("%s", advice)
    else:
        roles.append(("scheduler",))
    log.info("Starting", extra={"url": url_of(host, port), "home": str(settings.home)})
    supervise(settings, roles, run_command, stopping)


def worker_roles(settings: Settings) -> list[Arguments]:
    """Return each worker's command arguments. Timeouts get their own workers, so they never wait behind a chore."""
    counts = {queue: settings.timers.workers if queue == TIMEOUTS else 1 for queue in worker_queues(settings)}
    return [("worker", "--queue", queue) for queue, count in counts.items() for _ in range(count)]


def supervise(
    settings: Settings, roles: Sequence[Arguments], run_command: RunCommand, stopping: threading.Event
) -> None:
    """Keep the roles and the private Redis running until `stopping` is set."""
    with loading_for_good():  # a collection in a role would write to every object, and so copy every page
        for module in _SHARED_MODULES:
            importlib.import_module(module)
    supervised = [_SupervisedRole(arguments, run_command) for arguments in roles]
    with tending_private_redis(settings) as tend_redis:
        try:
            while not stopping.is_set():
                for role in supervised:
                    role.keep_running()
                try:
                    if tend_redis:
                        tend_redis()
                except OSError as error:
                    log.error("The private Redis could not be started", extra={"cause": str(error)})
                    stopping.wait(_RESTARTS.longest.total_seconds())
                stopping.wait(_POLL_SECONDS)
        finally:
            _stop([role.child for role in supervised if role.child])


def _stop(children: Sequence[Child]) -> None:
    for child in children:
        child.ask_to_stop()
    give_up_at = time.monotonic() + STOP_SECONDS
    for child in children:
        child.end(give_up_at - time.monotonic())


def url_of(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def require_free_port(host: str, port: int) -> str:
    """Return the host's address, or raise `Conflict` if the port cannot be used.

    The web server would silently share a busy port, and get half of its requests.
    """
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda one: one[0] != socket.AF_INET)
        with socket.create_server((host, port), family=family):
            return str(address[0])
    except (OSError, UnicodeError) as error:
        raise Conflict(
            "port_unusable",
            "Cannot listen on %(url)s: %(cause)s. Stop what is using it, or choose another address.",
            url=url_of(host, port),
            cause=str(getattr(error, "strerror", None) or error).partition(" (while")[0],
        ) from None


class _SupervisedRole:
    """One role's process. If it keeps exiting, it is restarted at growing intervals."""

    def __init__(self, arguments: Arguments, run_command: RunCommand) -> None:
        self._arguments = arguments
        self._name = f"worker {arguments[-1]}" if arguments[0] == "worker" else arguments[0]
        self._work = partial(run_command, arguments)
        self._start_at = 0.0
        self._quick_exits = 0
        self.child: Child | None = None

    def keep_running(self) -> None:
        now = time.monotonic()
        if self.child and (code := self.child.exit_code()) is not None:
            self.child.end()
            self.child = None
            log.error("A role ended, and is started again", extra={"command": " ".join(self._arguments), "exit": code})
            steady = now - self._start_at > _STEADY_SECONDS
            self._quick_exits = 0 if steady else self._quick_exits + 1
            self._start_at = now if steady else now + _RESTARTS.delay(self._quick_exits).total_seconds()
        if not self.child and now >= self._start_at:
            self._start_at = now
            try:
                self.child = Child.fork(self._name, self._work)
            except OSError as error:  # out of memory or of processes, which is no reason to stop the other roles
                log.error("A role could not be started", extra={"command": self._arguments[0], "cause": str(error)})
                self._start_at = now + _RESTARTS.longest.total_seconds()

"""Child processes that die with their parent, even after `kill -9`, and the signal that stops a server."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol
from weakref import WeakSet

# The watcher reads a pipe that only the parent holds open. When the pipe closes, it kills its whole process group.
_WATCHER = ("/bin/sh", "-c", "read _; kill -KILL 0")
# macOS's own libraries do not survive a fork, so there each child loads the code again.
_FORKING = multiprocessing.get_context("fork") if sys.platform == "linux" else multiprocessing.get_context("spawn")
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_watchers: WeakSet[subprocess.Popen[bytes]] = WeakSet()


class _Process(Protocol):
    def poll(self) -> int | None: ...
    def wait(self, timeout: float | None = None) -> object: ...
    def terminate(self) -> None: ...
    def kill(self) -> None: ...


class Child:
    """A process, in a process group of its own together with a watcher."""

    def __init__(self, start_in_group: Callable[[int], _Process]) -> None:
        self._watcher = subprocess.Popen(_WATCHER, stdin=subprocess.PIPE, process_group=0)
        _watchers.add(self._watcher)
        try:
            self._process = start_in_group(self._watcher.pid)
        except OSError:
            self._watcher.communicate()
            raise

    @classmethod
    def run(cls, command: Sequence[str], environ: Mapping[str, str] | None = None) -> "Child":
        """Start a program."""
        return cls(lambda group: subprocess.Popen(command, env=environ, stdin=subprocess.DEVNULL, process_group=group))

    @classmethod
    def fork(cls, name: str, work: Callable[[], object]) -> "Child":
        """Call `work` in a copy of this process, which shares the memory of the modules that are loaded.

        The caller must have no other thread and no open connection. `ps` and `top` show the child as `name`.
        """
        return cls(lambda group: _Fork(name, work, group))

    def exit_code(self) -> int | None:
        return self._process.poll()

    def ask_to_stop(self) -> None:
        self._process.terminate()

    def end(self, wait_seconds: float = 0) -> None:
        """Wait up to `wait_seconds` for the child to exit, then kill its whole process group."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(wait_seconds, 0))
        self._process.kill()  # a new fork may not have joined its group yet
        # The watcher has not been reaped, so the group's number cannot have gone to anybody else.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._watcher.pid, signal.SIGKILL)
        self._watcher.communicate()
        self._process.wait()


class _Fork:
    """A process of `multiprocessing`, with the methods of a `Popen`."""

    def __init__(self, name: str, work: Callable[[], object], group: int) -> None:
        self._process = _FORKING.Process(target=_work_in_group, args=(name, work, group))
        self._process.start()
        self.wait, self.terminate, self.kill = self._process.join, self._process.terminate, self._process.kill

    def poll(self) -> int | None:
        return self._process.exitcode


def _work_in_group(name: str, work: Callable[[], object], group: int) -> None:
    """Undo what a fork inherits of its parent's signal handlers and watchers, and call `work`."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    os.setpgid(0, group)
    for watcher in _watchers:
        if watcher.stdin:
            watcher.stdin.close()
    with suppress(OSError):  # only Linux has this file
        Path("/proc/self/comm").write_text(name)
    work()


EXIT_SECONDS = 6


class _Stopping(threading.Event):
    """An event that ends the process some seconds after it is set. Until then it has no thread, so a fork is safe."""

    def __init__(self, exit_seconds: float) -> None:
        super().__init__()
        self._exit_seconds = exit_seconds

    def set(self) -> None:
        super().set()
        cut_off = threading.Timer(self._exit_seconds, os._exit, [0])
        cut_off.daemon = True
        cut_off.start()


def stop_signal(exit_seconds: float = EXIT_SECONDS) -> threading.Event:
    """Return an event that SIGTERM or Ctrl-C sets. The process is ended `exit_seconds` later, which loses no work."""
    stopping = _Stopping(exit_seconds)
    # A handler that set the event itself could interrupt the main thread inside the event's own lock.
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: threading.Thread(target=stopping.set).start())
    return stopping

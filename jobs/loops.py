"""A loop is one step, taken over and over in a thread of its own. No error ends it."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from closeout.errors import Refusal
from closeout.store.refusals import as_refusal

log = logging.getLogger(__name__)

RETRY_SECONDS = 1
STOP_SECONDS = 4
_REMIND_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Loop:
    name: str
    step: Callable[[], object]  # returns something true when there is more to do at once
    idle_seconds: float
    close: Callable[[], object] | None = None  # called in the loop's thread, after its last step
    on_error: Callable[[Refusal], None] | None = None
    doze: Callable[[], object] | None = None  # after the rest, blocks for as long as there is nothing to do

    def run(self, stopping: threading.Event) -> None:
        trouble = _Trouble(self.name)
        while not stopping.is_set():
            try:
                rest_seconds = 0 if self.step() else self.idle_seconds
                trouble.over()
            except Exception as error:
                trouble.report(error)
                if self.on_error:
                    self.on_error(as_refusal(error))
                rest_seconds = max(self.idle_seconds, RETRY_SECONDS)
            if not stopping.wait(rest_seconds) and rest_seconds and self.doze:
                self.doze()
        try:
            if self.close:
                self.close()
        except Exception as error:
            trouble.report(error)


@contextmanager
def running(loops: Iterable[Loop]) -> Iterator[None]:
    """A step that is still under way STOP_SECONDS after the block is left behind: its leases will lapse."""
    stopping = threading.Event()
    threads = [threading.Thread(target=loop.run, args=(stopping,), name=loop.name, daemon=True) for loop in loops]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        give_up_at = time.monotonic() + STOP_SECONDS
        for thread in threads:
            thread.join(max(give_up_at - time.monotonic(), 0))


class _Trouble:
    """Logs an outage when it begins, once a minute while it lasts, and when it ends."""

    def __init__(self, loop: str) -> None:
        self._loop = loop
        self._code: str | None = None
        self._remind_at = 0.0

    def report(self, error: Exception) -> None:
        refusal = as_refusal(error)
        if refusal.code != self._code or time.monotonic() > self._remind_at:
            self._code, self._remind_at = refusal.code, time.monotonic() + _REMIND_SECONDS
            fields = {"loop": self._loop, "code": refusal.code}
            log.error("%s", refusal, extra=fields, exc_info=None if refusal is error else error)

    def over(self) -> None:
        if self._code:
            self._code = None
            log.info("Working again", extra={"loop": self._loop})

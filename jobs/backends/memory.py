"""The backends that keep timers in this process's memory, with a thread that sleeps until the next is due.

`heap` is a delay queue. `wheel` is a hierarchical timing wheel with a tick of 1 ms, on which adding and cancelling take
constant time.
"""

import heapq
import threading
import uuid
from collections.abc import Sequence
from itertools import islice
from typing import Protocol

from closeout.clock import host_ms
from closeout.orders.model import BATCH
from closeout.timers.arming import Timer
from jobs.backends.protocol import Fire


class TimerSet(Protocol):
    """A collection of timers, with at most one for each key."""

    def add(self, timer: Timer) -> None: ...

    def cancel(self, key: int) -> None: ...

    def take_due(self, now_ms: int, limit: int) -> list[Timer]: ...

    def next_ms(self) -> int | None:
        """Return a time before which nothing is due, or None if there are no timers."""


class InProcess:
    def __init__(self, timers: TimerSet) -> None:
        self._timers = timers
        self._changed = threading.Condition()
        self._epoch = uuid.uuid4().hex

    def epoch(self) -> str:
        return self._epoch

    def arm(self, timers: Sequence[Timer]) -> None:
        with self._changed:
            for timer in timers:
                self._timers.add(timer)
            self._changed.notify()

    def disarm(self, keys: Sequence[int]) -> None:
        with self._changed:
            for key in keys:
                self._timers.cancel(key)

    def poll(self, fire: Fire, wait_seconds: float) -> None:
        with self._changed:
            if not (due := self._timers.take_due(host_ms(), BATCH)):
                next_ms = self._timers.next_ms()
                until_due = wait_seconds if next_ms is None else (next_ms - host_ms()) / 1000
                self._changed.wait(min(until_due, wait_seconds))
                return
        try:
            fire(due)
        except BaseException:
            self._epoch = uuid.uuid4().hex  # these timers are lost, so force a reload from the database
            raise

    def close(self) -> None:
        """Do nothing, as there is no connection."""


class Heap:
    """A min-heap of timers. A cancelled one stays until it reaches the top, or the cancelled outnumber the rest."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int]] = []
        self._due_ms: dict[int, int] = {}

    def add(self, timer: Timer) -> None:
        self._due_ms[timer.key] = timer.due_ms
        heapq.heappush(self._heap, (timer.due_ms, timer.key))
        if len(self._heap) > 2 * len(self._due_ms) + 64:
            self._heap = sorted((due_ms, key) for key, due_ms in self._due_ms.items())

    def cancel(self, key: int) -> None:
        self._due_ms.pop(key, None)

    def take_due(self, now_ms: int, limit: int) -> list[Timer]:
        due: list[Timer] = []
        while self._heap and self._heap[0][0] <= now_ms and len(due) < limit:
            due_ms, key = heapq.heappop(self._heap)
            if self._due_ms.get(key) == due_ms:
                due.append(Timer(key, self._due_ms.pop(key)))
        return due

    def next_ms(self) -> int | None:
        return self._heap[0][0] if self._heap else None


_SLOT_BITS = 6  # 64 slots to a level, each as wide as the whole level below
_LEVELS = 9  # enough for any time below 2**54 ms

Slot = dict[int, Timer]  # by key


class Wheel:
    """A hierarchical timing wheel, whose hand is the current time.

    A timer sits on the level of the highest base-64 digit in which its time differs from the hand's. When the hand
    reaches a slot, its timers move to lower levels, and from the lowest they are due. The hand jumps from one used slot
    to the next, so an idle wheel does not tick.
    """

    def __init__(self) -> None:
        self._hand_ms = 0
        self._levels: list[dict[int, Slot]] = [{} for _ in range(_LEVELS)]  # slots by the time that they start
        self._due: Slot = {}
        self._slot_of: dict[int, Slot] = {}

    def add(self, timer: Timer) -> None:
        self.cancel(timer.key)
        slot = self._due
        if timer.due_ms > self._hand_ms:
            level = ((timer.due_ms ^ self._hand_ms).bit_length() - 1) // _SLOT_BITS
            start_ms = timer.due_ms >> level * _SLOT_BITS << level * _SLOT_BITS
            slot = self._levels[level].setdefault(start_ms, {})
        slot[timer.key] = timer
        self._slot_of[timer.key] = slot

    def cancel(self, key: int) -> None:
        self._slot_of.pop(key, {}).pop(key, None)

    def take_due(self, now_ms: int, limit: int) -> list[Timer]:
        if now_ms < self._hand_ms:
            self._turn_back(now_ms)
        while (level := self._lowest_used()) and (start_ms := min(level)) <= now_ms:
            self._hand_ms = start_ms
            for timer in list(level.pop(start_ms).values()):
                self.add(timer)
        self._hand_ms = now_ms
        due = list(islice(self._due.values(), limit))
        for timer in due:
            self.cancel(timer.key)
        return due

    def next_ms(self) -> int | None:
        return 0 if self._due else min(self._lowest_used(), default=None)

    def _lowest_used(self) -> dict[int, Slot]:
        return next((level for level in self._levels if level), {})

    def _turn_back(self, now_ms: int) -> None:
        """Place every timer again, after the clock has been set back."""
        timers = [slot[key] for key, slot in self._slot_of.items()]
        self._hand_ms, self._levels = now_ms, [{} for _ in range(_LEVELS)]
        for timer in timers:
            self.add(timer)

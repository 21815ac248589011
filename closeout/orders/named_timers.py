"""A named timer: a deadline of the shop's own on an order, such as a group buy's expiry. It changes no state.

An order's timers are a list in its row, so they share its lock and appear in its events. One that has ended stays in
the list, so that a repeat of the call that set it does not start it again.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from closeout.clock import from_ms, rfc3339

_COLUMN = re.compile(r"timer_(.+)")


class TimerStatus(StrEnum):
    RUNNING = "running"
    FIRED = "fired"
    LAPSED = "lapsed"  # its time came, and no event was sent


class SetBy(StrEnum):
    SHOP = "shop"  # through the API, or in an imported file
    POLICY = "policy"
    SOURCE = "source"


class NamedTimer(NamedTuple):
    name: str
    deadline_ms: int
    while_states: Sequence[str] | None = None  # sorted; None is every state
    set_by: str = SetBy.SHOP.value
    timeout_ms: int | None = None  # if it was asked for as a timeout
    status: str = TimerStatus.RUNNING.value

    @property
    def deadline(self) -> datetime:
        return from_ms(self.deadline_ms)

    @property
    def is_running(self) -> bool:
        return self.status == TimerStatus.RUNNING

    def fires_in(self, state: str) -> bool:
        return self.while_states is None or state in self.while_states

    def repeats(self, earlier: "NamedTimer") -> bool:
        """Return whether this asks for what `earlier` did. A timeout is compared as it was sent, not by its end."""
        same_time = (
            self.timeout_ms == earlier.timeout_ms if self.timeout_ms else self.deadline_ms == earlier.deadline_ms
        )
        return same_time and self.while_states == earlier.while_states

    def document(self) -> dict[str, Any]:
        deadline = rfc3339(self.deadline)
        return {"name": self.name, "deadline": deadline, "while_states": self.while_states, "status": self.status}


def read_timers(stored: Iterable[Mapping[str, Any]] | None) -> list[NamedTimer]:
    """Return the timers in the `timers` column of an order or an event, soonest first."""
    return [NamedTimer(**one) for one in stored or ()]


def stored_timers(timers: Iterable[NamedTimer]) -> list[dict[str, Any]] | None:
    return [one._asdict() for one in sorted(timers, key=lambda one: (one.deadline_ms, one.name))] or None


def timer_in_column(header: str) -> str | None:
    """Return the name of the timer whose time a column such as `timer_review` holds, or None for any other column."""
    return found[1] if (found := _COLUMN.fullmatch(header.strip().lower())) else None

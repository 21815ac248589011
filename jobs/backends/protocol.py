"""The interface that every timer backend implements. One conformance suite tests them all against it."""

from collections.abc import Callable, Sequence
from typing import Protocol

from closeout.timers.arming import Timer

# Timers that a consumer has claimed go to another after this long.
LEASE_MS = 5000

# Runs the close path for up to a batch of timers, and returns once that is committed.
Fire = Callable[[Sequence[Timer]], None]


class Backend(Protocol):
    """A store of timers that fires each when it is due.

    The database decides what closes, so an early, late, repeated or lost firing changes no outcome.

    The constructor does no I/O. One thread calls `epoch`, `arm` and `disarm`, and another calls `poll`. Every call is
    bounded in time. If the server is unreachable it raises `Unavailable` with advice, and the next call reconnects.
    """

    def epoch(self) -> str:
        """Return a token that changes whenever the backend may have lost its timers. A change causes a full reload."""

    def arm(self, timers: Sequence[Timer]) -> None:
        """Set these timers. One in the past fires at once. An earlier timer with the same key may be replaced."""

    def disarm(self, keys: Sequence[int]) -> None:
        """Cancel the timers with these keys, if the backend can."""

    def poll(self, fire: Fire, wait_seconds: float) -> None:
        """Wait about `wait_seconds` at most for due timers, and call `fire`. Delete them only after it returns."""

    def close(self) -> None:
        """Close the connections."""

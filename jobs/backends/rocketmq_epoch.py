"""Noticing that a RocketMQ broker has lost its data.

A client cannot store a marker in a broker. But a broker numbers its messages in order, so an offset that it gives out
twice shows a loss. The highest so far is kept in the database, which all hosts share.
"""

import uuid
from collections.abc import Callable

from closeout.settings import Settings
from closeout.store import Actor, Store
from closeout.store.facts import read_fact, write_fact


class OffsetEpoch:
    def __init__(self, settings: Settings, backend: str) -> None:
        self._settings = settings
        self._place = f"{settings.brokers.rocketmq_topic}/{settings.brokers.rocketmq_group}"
        self._actor = Actor.system(backend)
        self._fact = f"{backend}.offsets"
        self._store: Store | None = None

    def current(self, next_offsets: Callable[[], dict[str, int]]) -> str:
        """Return the epoch, starting a new one if a broker has lost its data.

        `next_offsets` sends a message or several, and returns each offset under the name of the broker that gave it.
        """
        self._store = self._store or Store.open(self._settings)
        with self._store.read() as tx:
            before = read_fact(tx, self._fact)
        offsets = next_offsets()
        with self._store.write(self._actor) as tx:
            tx.lock_names([self._fact])
            known = read_fact(tx, self._fact) or {"epoch": uuid.uuid4().hex, "highest": {}}
            # If another process saw a loss meanwhile, our offsets may be from before it.
            if not before or before["epoch"] == known["epoch"]:
                # Compare only with offsets read before our message was sent: a later one may have been recorded first.
                earlier = before["highest"] if before else {}
                for broker, offset in offsets.items():
                    if offset <= earlier.get(broker, -1):
                        known["epoch"] = uuid.uuid4().hex
                        known["highest"][broker] = offset
                    else:
                        known["highest"][broker] = max(offset, known["highest"].get(broker, -1))
                write_fact(tx, self._fact, known)
        return f"{self._place}/{known['epoch']}"

    def close(self) -> None:
        if self._store:
            self._store.close()

"""One statement that looks for the work of many loops, so that they need not each ask while there is none."""

import threading
from typing import Any

from sqlalchemy import ColumnElement, select

from closeout.store.prepared import Prepared
from closeout.store.store import Store


class Lookout:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._signs: list[ColumnElement[Any]] = []
        self._flags: list[threading.Event] = []
        self._query: Prepared | None = None

    def flag_for(self, sign: ColumnElement[bool]) -> threading.Event:
        """A flag that is down only while `sign` is known to be false. Ask for all of them before the first look."""
        flag = threading.Event()
        flag.set()
        self._signs.append(sign.label(f"sign_{len(self._signs)}"))
        self._flags.append(flag)
        return flag

    def look(self) -> None:
        self._query = self._query or Prepared(select(*self._signs))
        try:
            with self._store.read() as tx:
                (found,) = self._query.run(tx.conn)
        except BaseException:
            self.raise_all()
            raise
        for flag, is_there in zip(self._flags, found, strict=True):
            if is_there:
                flag.set()
            else:
                flag.clear()

    def raise_all(self) -> None:
        for flag in self._flags:
            flag.set()

"""The audit log's hash chain: making seals, and checking a chain range by range. Nothing here touches the database.

Each row has a leaf: its id and a hash of every column. A seal holds the leaves of a range of rows, and its own hash
covers them and the previous seal. So the newest seal's hash, the head, covers the whole log, and the leaves show which
row was altered.
"""

import json
import re
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, NamedTuple

from closeout.errors import Invalid, Refusal

# Changing this list, or how it is hashed, would break every seal that exists.
COLUMNS = (
    *("id", "at", "actor", "actor_kind", "action", "order_no"),
    *("before", "after", "deadline", "reason", "detail", "routine"),
)
ID = 0

Stored = Sequence[Any]  # a row's COLUMNS as the database has them: milliseconds, JSON as text, 0 or 1

_LEAF = struct.Struct(">q16s")
# Only a damaged database holds a value that JSON cannot encode. `repr` turns it into a wrong hash, not a crash.
_encode = json.JSONEncoder(separators=(",", ":"), default=repr).encode


class Head(NamedTuple):
    """The end of a chain: its newest seal's number, last row id and hash."""

    number: int
    last_id: int
    hash: str


START = Head(0, 0, "0" * 64)


class Seal(NamedTuple):
    number: int
    after_id: int
    last_id: int
    sealed_ms: int
    digest: str  # of the leaves
    previous: str
    hash: str
    leaves: bytes | None  # an export leaves them out where it holds none of the rows

    @property
    def head(self) -> Head:
        return Head(self.number, self.last_id, self.hash)

    def is_whole(self) -> bool:
        leaves_fit = self.leaves is None or (
            isinstance(self.leaves, bytes)
            and len(self.leaves) % _LEAF.size == 0
            and sha256(self.leaves).hexdigest() == self.digest
        )
        return leaves_fit and _hash(self[:6]).hex() == self.hash

    def row_hashes(self) -> dict[int, bytes]:
        return dict(_LEAF.iter_unpack(self.leaves or b""))


class Range(NamedTuple):
    """A seal, and the rows found in its range of ids."""

    seal: Seal
    rows: Sequence[Stored]
    pruned: bool = False


def row_hash(row: Stored) -> bytes:
    return _hash(row)[:16]


def seal_after(head: Head, rows: Sequence[Stored], now_ms: int) -> Seal:
    leaves = b"".join([_LEAF.pack(row[ID], row_hash(row)) for row in rows])
    fields = (head.number + 1, head.last_id, rows[-1][ID], now_ms, sha256(leaves).hexdigest(), head.hash)
    return Seal(*fields, _hash(fields).hex(), leaves)


def _hash(values: Iterable[object]) -> bytes:
    return sha256(_encode(tuple(values)).encode()).digest()


PRUNING = "audit.pruned"
_ACTION, _DETAIL = COLUMNS.index("action"), COLUMNS.index("detail")


class Broken(Refusal):
    """The log differs from what was sealed. `params["row"]`, if present, is the id of the first bad row."""


@dataclass(frozen=True, slots=True)
class Verification:
    """The summary of a log or an export that passed verification."""

    head: Head
    rows: int
    pruned_to: int  # retention has removed the rows up to this id
    kept_head: Head | None  # the place in the chain of the head that the user had saved elsewhere
    filtered: bool  # the rows are as they were sealed, but others may have been left out
    unsealed: int = 0

    def document(self) -> dict[str, object]:
        counts = {name: getattr(self, name) for name in ("rows", "unsealed", "pruned_to", "filtered")}
        vouched = self.kept_head.last_id if self.kept_head else None
        return {"ok": True, **counts, "seals": self.head.number, "head": self.head.hash, "kept_head_to": vouched}


class Checker:
    """Checks a chain one range at a time, from the database or an export, and raises Broken at the first fault."""

    def __init__(self, *, kept_head: str | None = None, filtered: bool = False) -> None:
        self._wanted = kept_head.strip().lower() if kept_head is not None else None
        if self._wanted is not None and not re.fullmatch("[0-9a-f]{64}", self._wanted):
            raise Invalid("invalid_head", "A check code is 64 letters and digits, as verifying shows it.", field="head")
        self._filtered = filtered
        self._head = START
        self._kept = START if self._wanted == START.hash else None
        self._rows = 0
        self._pruned_to = self._pruning_recorded_to = 0

    def check(self, found: Range) -> None:
        self._follow(found.seal)
        sealed = {} if found.pruned else found.seal.row_hashes()
        if not (sealed or found.pruned or self._filtered):
            raise _damaged_seal(found.seal.number, found.seal.after_id)
        faults = {}
        for row in found.rows:
            if (expected := sealed.pop(row[ID], None)) is None:
                faults[row[ID]] = _inserted(row[ID])
            elif expected != row_hash(row):
                faults[row[ID]] = _changed(row[ID])
            elif row[_ACTION] == PRUNING:
                self._pruning_recorded_to = json.loads(row[_DETAIL])["to_id"]
        if sealed and not self._filtered:
            faults[min(sealed)] = _missing(min(sealed))
        if faults:
            raise faults[min(faults)]
        self._rows += len(found.rows)
        if found.pruned:
            self._pruned_to = found.seal.last_id

    def finish(self, head: Head) -> Verification:
        """Check that the chain ends at `head`, and return the summary."""
        if self._pruned_to > self._pruning_recorded_to:  # a removal counts as pruning only if a sealed row records it
            raise _missing(self._pruning_recorded_to + 1)
        if head.number > self._head.number:
            raise cut_off(self._head.last_id)
        if head.number == self._head.number and head != self._head:
            raise Broken("audit_head_differs", "The log does not end in the check code that was noted for it.")
        if self._wanted and self._kept is None:
            raise Broken(
                "audit_head_unknown",
                "The check code %(head)s does not fit this log: it was rewritten, cut off or restored from a backup,"
                " or the code is from another time or installation.",
                head=self._wanted,
            )
        return Verification(self._head, self._rows, self._pruned_to, self._kept, self._filtered)

    @property
    def checked_to(self) -> int:
        return self._head.last_id

    def _follow(self, seal: Seal) -> None:
        before = Head(seal.number - 1, seal.after_id, seal.previous)
        if self._filtered and self._head == START:  # a filtered export begins at its first row's seal
            self._head = before
            self._note_kept()
        if before != self._head or not seal.is_whole():
            raise _damaged_seal(self._head.number + 1, self._head.last_id)
        self._head = seal.head
        self._note_kept()

    def _note_kept(self) -> None:
        if self._head.hash == self._wanted:
            self._kept = self._head


def cut_off(after_id: int) -> Broken:
    return Broken("audit_cut_off", "The log is cut off: from row %(row)s on, its seals are missing.", row=after_id + 1)


def _changed(row: int) -> Broken:
    return Broken("audit_row_changed", "Audit row %(row)s was changed after it was sealed.", row=row)


def _missing(row: int) -> Broken:
    return Broken("audit_row_missing", "Audit row %(row)s was deleted after it was sealed.", row=row)


def _inserted(row: int) -> Broken:
    return Broken("audit_row_inserted", "Audit row %(row)s was inserted into a range that was sealed.", row=row)


def _damaged_seal(number: int, after_id: int) -> Broken:
    return Broken(
        "audit_seal_damaged",
        "From row %(row)s on the log cannot be trusted: seal %(seal)s is damaged or missing.",
        row=after_id + 1,
        seal=number,
    )

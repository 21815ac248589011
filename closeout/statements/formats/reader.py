"""The base class of the format readers, and the helpers that they share."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime, tzinfo
from typing import ClassVar, Generic, NamedTuple, TypeVar

from closeout.errors import Invalid, Refusal
from closeout.movements import DERIVED_PREFIX, BalanceKind, IdKind, Kind
from closeout.statements.lines import ControlTotal, Line, PaymentBatch, Settlements
from closeout.statements.tables.grid import Row
from closeout.statements.tables.headers import Layout, plain_spelling
from closeout.statements.tables.table import Batch, Table

_REMEMBERED_TYPES = 1000


Source = TypeVar("Source")


class Reader(ABC, Generic[Source]):
    """Turns one format into lines. Each reading of a file makes a new one, and gives it every table or document."""

    format: ClassVar[str]

    def __init__(self) -> None:
        self.zone: tzinfo = UTC  # the time zone that bounds the day of the line last read
        self.lists_every_payment = True  # of the days that it touches; a payout batch does not
        self.stated_interval: tuple[datetime, datetime] | None = None
        self.checks: list[ControlTotal] = []  # the control totals of the tables read so far

    @abstractmethod
    def lines(self, source: Source, /) -> Iterator[Line | PaymentBatch]:
        """Yield at least one line for every data row."""


class FormatReader(Reader[Table]):
    """The reader of a format that is a table."""

    layouts: ClassVar[tuple[Layout, ...]]
    id_kinds: ClassVar[tuple[IdKind, ...]] = ()  # where no gateway says what this provider's ids look like
    # Layouts that list the same money. Two lines of one statement are two movements, so it may have only one of them.
    overlapping: ClassVar[tuple[Layout, ...]] = ()


class Meaning(NamedTuple):
    """The fields of a line that follow from its row's type."""

    kind: Kind | None
    raw_type: str | None = None
    unknown: bool = False
    balance: BalanceKind | None = None  # of a row that moves no order's money, if its type says that it moves any

    @classmethod
    def as_said(cls, choice: str, cell: str) -> "Meaning":
        """Return the meaning that a person has chosen for a word, from `TYPE_MEANINGS`."""
        if choice in list(Kind):
            return cls(Kind(choice))
        return cls(None, printable(cell), balance=None if choice == "other" else BalanceKind(choice))


PAYMENT = Meaning(Kind.PAYMENT)

MeaningOf = Callable[[Row], Meaning]


class Vocabulary:
    """A provider's words for the types of row, with "|" between them."""

    def __init__(
        self,
        kinds: Mapping[Kind, str],
        *,
        reversals: Mapping[Kind, str] | None = None,
        balance: Mapping[BalanceKind, str] | None = None,
        other: str = "",
    ) -> None:
        """A word that is given twice means what it does in the earlier argument."""
        groups = [(other, Meaning(None, ""))] if other else []
        groups += [(words, Meaning(None, "", balance=kind)) for kind, words in (balance or {}).items()]
        groups += [(words, Meaning(kind, "")) for kind, words in (reversals or {}).items()]
        groups += [(words, Meaning(kind)) for kind, words in kinds.items()]
        self._words = {plain_spelling(word): meaning for words, meaning in groups for word in words.split("|")}

    def column(self, table: Table, field: str) -> MeaningOf:
        """Return a function that reads a row's meaning from `field`. `options.types` overrides the built-in words."""
        words = self._words | {
            plain_spelling(word): Meaning.as_said(choice, word) for word, choice in table.options.types.items()
        }
        position = table.position(field)
        remembered: dict[str, Meaning] = {}

        def read(row: Row) -> Meaning:
            cell = row[position]
            if meaning := remembered.get(cell):
                return meaning
            meaning = words.get(plain_spelling(cell)) or Meaning(None, "", True)
            if meaning.raw_type is not None:
                meaning = meaning._replace(raw_type=printable(cell))
            if len(remembered) < _REMEMBERED_TYPES:
                remembered[cell] = meaning
            return meaning

        return read


class Columns(NamedTuple):
    """The parsed values of a batch of rows, as one list per field."""

    batch: Batch
    meanings: list[Meaning]
    order_nos: list[str]
    ids: list[str]
    amounts: list[int]
    currencies: list[str]
    times: list[int]
    app_ids: list[str]
    dates: frozenset[int] = frozenset()  # those of `times` that stand for a whole day
    settlements: Settlements | None = None  # as if every row were a payment

    def parts(self, amended: Callable[[Line, int], Line]) -> Iterator[Line | PaymentBatch]:
        """Yield ordinary payments in batches, and every other line as `amended(line, index in the batch)`."""
        start = 0
        for place in self._odd_places():
            if start < place:
                yield self._payments(slice(start, place))
            yield amended(self._line(place), place)
            start = place + 1
        if start < len(self.ids):
            yield self._payments(slice(start, None))

    def _odd_places(self) -> list[int]:
        rows, currency = len(self.ids), self.currencies[0]
        alike = self.meanings.count(PAYMENT) == self.currencies.count(currency) == rows
        stray_dates = frozenset[int]() if self._all_are_dates() else self.dates
        if alike and not stray_dates and min(self.amounts) >= 0 and all(self.ids) and all(self.order_nos):
            return []
        facts = zip(self.meanings, self.order_nos, self.ids, self.amounts, self.currencies, self.times, strict=True)
        return [
            place
            for place, (meaning, order_no, one_id, amount, its_currency, at_ms) in enumerate(facts)
            if meaning != PAYMENT
            or not order_no
            or not one_id
            or amount < 0
            or its_currency != currency
            or at_ms in stray_dates
        ]

    def _all_are_dates(self) -> bool:
        return bool(self.dates) and self.dates.issuperset(self.times)

    def _payments(self, part: slice) -> PaymentBatch:
        named = self.batch.numbers[part], self.order_nos[part], self.ids[part]
        times, settlements = self.times[part], self.settlements and self.settlements.part(part)
        money = self.amounts[part], self.currencies[0], times
        return PaymentBatch(*named, *money, self.app_ids[part], times[0] in self.dates, settlements)

    def _line(self, place: int) -> Line:
        kind, raw_type, unknown, _ = self.meanings[place]
        named = self.batch.numbers[place], kind, self.order_nos[place] or None, (self.ids[place],), ()
        money = self.amounts[place], self.currencies[place], self.times[place], False
        rest = raw_type, unknown, self.app_ids[place] or None, self.times[place] in self.dates
        settlement = self.settlements.of_row(place, self.currencies[place]) if self.settlements and kind else None
        return Line(*named, *money, *rest, settlement=settlement)


def printable(cell: str) -> str:
    return "".join(character for character in cell.strip()[:64] if character.isprintable())


def distinct(*ids: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, ids)))


def derived_id(*values: object) -> str:
    """Derive an id for a movement that has none. It is the same in every file that lists the movement."""
    return DERIVED_PREFIX + hashlib.sha256(repr(tuple(map(str, values))).encode()).hexdigest()[:24]


def negative_payment(table: Table, field: str) -> Refusal:
    cause = Invalid("negative_payment", "A payment cannot be negative. If it is a refund, give it the type refund.")
    return table.refusal(table.position(field), cause)

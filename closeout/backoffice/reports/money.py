"""A period's money according to the ledger and to the statements, and their difference explained line by line.

Every statement line is a record of a transaction, with the time and amount that the line gave. So a movement that two
overlapping files list counts once, and each side counts it in the period that its own time falls in.
"""

import sqlite3  # noqa: TID251 (a scratch file, not the installation's database)
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Row, Select, case, exists, func, literal, select, tuple_, type_coerce

from closeout.backoffice.money.figures import OWN_ACCOUNT
from closeout.backoffice.reports.sections import DifferenceCause
from closeout.movements import OUTWARD, Kind
from closeout.orders.ledger.entries import IS_NO_PAYOUT
from closeout.reconcile.coverage import Span
from closeout.reconcile.statements import ImportedStatement
from closeout.settings import DEFAULT_ACCOUNT
from closeout.store import Store
from closeout.store.sql import join_sum, split_sum
from closeout.store.tables.ledger import NO_STATEMENT, ledger, records
from closeout.store.tables.reconcile import statements

ROWS_PER_READ = 5000

_BOOKED_AT = type_coerce(ledger.c.at, BigInteger)
_BOOKED_MINOR = func.coalesce(ledger.c.whole_minor, ledger.c.amount_minor)
_IS_LINE = (
    (records.c.transaction_id == ledger.c.id) & (records.c.statement_id > NO_STATEMENT) & ~records.c.running_total
)
_EARLIER = records.alias()
_IS_FIRST_LINE = _IS_LINE & ~exists().where(
    _EARLIER.c.transaction_id == records.c.transaction_id,
    (_EARLIER.c.statement_id > NO_STATEMENT) & ~_EARLIER.c.running_total,
    tuple_(_EARLIER.c.statement_id, _EARLIER.c.position) < tuple_(records.c.statement_id, records.c.position),
).correlate(records)
_LINE_AT = type_coerce(records.c.at, BigInteger)
# A running total of refunds has no time or amount of its own for each of them.
_LISTED_AT = func.coalesce(_LINE_AT, case((ledger.c.in_total_of.is_not(None), _BOOKED_AT)))
_LISTED_MINOR = func.coalesce(records.c.amount_minor, _BOOKED_MINOR)
_LISTED_CURRENCY = func.coalesce(records.c.currency, ledger.c.currency)
_MOVEMENTS = (
    select(
        ledger.c.id,
        func.coalesce(statements.c.account, OWN_ACCOUNT).label("account"),
        *(ledger.c[name] for name in ("order_no", "reference", "kind")),
        _BOOKED_AT.label("booked_at"),
        _BOOKED_MINOR.label("booked_minor"),
        ledger.c.currency.label("booked_currency"),
        _LISTED_AT.label("listed_at"),
        _LISTED_MINOR.label("listed_minor"),
        _LISTED_CURRENCY.label("listed_currency"),
    )
    .outerjoin_from(ledger, records, _IS_FIRST_LINE)
    .outerjoin(statements, statements.c.id == func.coalesce(records.c.statement_id, ledger.c.in_total_of))
    .where(ledger.c.part_of.is_(None), IS_NO_PAYOUT)
)


class MoneyTotal(NamedTuple):
    booked: int = 0
    booked_minor: int = 0
    listed: int = 0
    listed_minor: int = 0


class PeriodMoney:
    def __init__(self, store: Store, span: Span, drawn_on: Sequence[ImportedStatement]) -> None:
        self._store, self._span = store, span
        # Statement times have no index, but each statement knows between which ledger ids its lines lie.
        ids = [one for found in drawn_on for one in (found.first_ledger_id, found.last_ledger_id) if one]
        among_theirs = records.c.transaction_id.between(min(ids, default=1), max(ids, default=0))
        only_listed = among_theirs & self._within(_LINE_AT) & ~self._within(_BOOKED_AT)
        self._booked, self._only_listed = _MOVEMENTS.where(self._within(_BOOKED_AT)), _MOVEMENTS.where(only_listed)

    def totals(self) -> dict[tuple[str, str, str], MoneyTotal]:
        """Return both sides' totals by account, currency and kind. Outgoing money is negative."""
        sums: defaultdict[tuple[str, str, str], list[int]] = defaultdict(lambda: [0, 0, 0, 0])
        for found in (self._booked.subquery(), self._only_listed.subquery()):
            within = (self._within(found.c.booked_at).label("booked"), self._within(found.c.listed_at).label("listed"))
            key = (found.c.account, found.c.kind, found.c.booked_currency, found.c.listed_currency, *within)
            query = select(*key, func.count(), *split_sum(found.c.booked_minor), *split_sum(found.c.listed_minor))
            with self._store.read() as tx:
                rows = tx.conn.execute(query.group_by(*key)).all()
            for account, kind, booked_currency, listed_currency, booked, listed, count, *amounts in rows:
                for at, counts, currency in ((0, booked, booked_currency), (2, listed, listed_currency)):
                    if counts:
                        sums[account, currency, kind][at] += count
                        sums[account, currency, kind][at + 1] += signed(kind, join_sum(*amounts[at : at + 2]))
        return {
            key: MoneyTotal(*sums[key])
            for key in sorted(sums, key=lambda key: (*key[:2], list(Kind).index(Kind(key[2]))))
        }

    def differing(self) -> Iterator[Row[*tuple[Any, ...]]]:
        """Yield the movements that only one side has in this period, or for which the two have different amounts."""
        agree = (
            self._within(func.coalesce(_LISTED_AT, -1))
            & (_LISTED_MINOR == _BOOKED_MINOR)
            & (ledger.c.currency == _LISTED_CURRENCY)
        )
        start_ms, last_id = self._span[0], 0
        while rows := self._read(
            _MOVEMENTS.where(tuple_(_BOOKED_AT, ledger.c.id) > tuple_(literal(start_ms), literal(last_id)))
            .where(self._span[1] > _BOOKED_AT, ~agree)
            .order_by(ledger.c.at, ledger.c.id)
        ):
            yield from rows
            start_ms, last_id = rows[-1].booked_at, rows[-1].id
        last_id = 0
        while rows := self._read(self._only_listed.where(ledger.c.id > last_id).order_by(ledger.c.id)):
            yield from rows
            last_id = rows[-1].id

    def _read(self, query: Select[*tuple[Any, ...]]) -> Sequence[Row[*tuple[Any, ...]]]:
        with self._store.read() as tx:
            return tx.conn.execute(query.limit(ROWS_PER_READ)).all()

    def _within(self, at: ColumnElement[int]) -> ColumnElement[bool]:
        return (at >= self._span[0]) & (at < self._span[1])


def signed(kind: str, amount_minor: int) -> int:
    return -amount_minor if kind in OUTWARD else amount_minor


class DifferenceLine(NamedTuple):
    account: str
    currency: str
    cause: str
    at_ms: int
    order_no: str | None
    reference: str
    kind: str
    ledger_minor: int | None
    statement_minor: int | None

    @property
    def difference_minor(self) -> int:
        return (self.ledger_minor or 0) - (self.statement_minor or 0)


class Differences:
    """The lines that explain the difference between ledger and statements.

    They are sorted in a temporary file, because with no statement at all every payment of the period is such a line.
    """

    def __init__(self, span: Span, coverage: Mapping[str, list[Span]]) -> None:
        self._span, self._coverage = span, coverage
        self._counts, self._sums = Counter[tuple[str, str, str]](), Counter[tuple[str, str, str]]()
        self._sorter = sqlite3.connect("")
        self._sorter.execute("PRAGMA journal_mode = OFF")
        self._sorter.execute(f"CREATE TABLE lines ({', '.join(DifferenceLine._fields)})")

    def explain(self, movements: Iterable[Row[*tuple[Any, ...]]]) -> None:
        lines = (self._counted(line) for movement in movements for line in self._lines_of(movement))
        self._sorter.executemany(f"INSERT INTO lines VALUES ({', '.join('?' * len(DifferenceLine._fields))})", lines)

    def causes(self) -> list[tuple[str, str, str, int, int]]:
        return [(*key, count, self._sums[key]) for key, count in sorted(self._counts.items())]

    def explained(self) -> Counter[tuple[str, str]]:
        sums = Counter[tuple[str, str]]()
        for (account, currency, _), difference_minor in self._sums.items():
            sums[account, currency] += difference_minor
        return sums

    def rows(self, differences: Mapping[tuple[str, str], int]) -> Iterator[tuple[object, ...]]:
        """Yield each line with what remains of its account's difference after it."""
        left = Counter(differences)
        for line in map(DifferenceLine._make, self._sorter.execute("SELECT * FROM lines ORDER BY 1, 2, 3, 4, rowid")):
            left[line.account, line.currency] -= line.difference_minor
            yield (*line, line.difference_minor, left[line.account, line.currency])

    def close(self) -> None:
        self._sorter.close()

    def _counted(self, line: DifferenceLine) -> DifferenceLine:
        self._counts[line[:3]] += 1
        self._sums[line[:3]] += line.difference_minor
        return line

    def _lines_of(self, movement: Row[*tuple[Any, ...]]) -> list[DifferenceLine]:
        _, account, order_no, reference, kind, booked_at, booked, ours, listed_at, listed, theirs = movement
        booked, listed = signed(kind, booked), signed(kind, listed)

        def line(currency: str, cause: DifferenceCause, at_ms: int, *amounts: int | None) -> DifferenceLine:
            return DifferenceLine._make((account, currency, cause.value, at_ms, order_no, reference, kind, *amounts))

        if listed_at is None:
            cause = DifferenceCause.NOT_LISTED if self._is_covered(account, booked_at) else DifferenceCause.NO_STATEMENT
            return [line(ours, cause, booked_at, booked, None)]
        if not _within(self._span, listed_at):
            return [line(ours, DifferenceCause.LISTED_OTHER_DAY, booked_at, booked, None)]
        if not _within(self._span, booked_at):
            return [line(theirs, DifferenceCause.BOOKED_OTHER_DAY, listed_at, None, listed)]
        if ours == theirs:
            return [line(ours, DifferenceCause.AMOUNT_DIFFERS, booked_at, booked, listed)]
        return [
            line(ours, DifferenceCause.AMOUNT_DIFFERS, booked_at, booked, None),
            line(theirs, DifferenceCause.AMOUNT_DIFFERS, listed_at, None, listed),
        ]

    def _is_covered(self, account: str, at_ms: int) -> bool:
        """Return whether a statement covers this time. Money with no account needs every account's to cover it."""
        nameless = account == DEFAULT_ACCOUNT and account not in self._coverage
        candidates = list(self._coverage.values()) if nameless else [self._coverage.get(account, [])]
        return bool(candidates) and all(any(_within(span, at_ms) for span in spans) for spans in candidates)


def _within(span: Span, at_ms: int) -> bool:
    return span[0] <= at_ms < span[1]

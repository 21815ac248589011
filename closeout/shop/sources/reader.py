"""Querying a shop's database. The user's query is run unchanged as a subquery, and only known columns are selected."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple, Self

from closeout.orders.named_timers import timer_in_column
from closeout.settings.policies import MAX_TIMERS
from closeout.shop.sources.databases import connect, without_password
from closeout.shop.sources.databases.protocol import Cell, DriverError, QueryResult
from closeout.shop.sources.shards import FailureCause, Query, Shard, SourceFailure
from closeout.shop.sources.values import cell, text_of

RawRow = dict[str, Cell]

# The columns that a query needs, and those that it may have.
_Columns = tuple[tuple[str, ...], tuple[str, ...]]
_OF_MONEY: _Columns = ("order_no", "payment_id", "amount", "currency", "paid_at"), ("type", "updated_at", "account")
_OF_TERMS = ("deposit", "balance_deadline", "pay_on_delivery")
_COLUMNS: Mapping[Query, _Columns] = {
    Query.ORDERS: (
        ("order_no", "status", "amount", "currency", "created_at", "updated_at"),
        ("deadline", "timed_from", "closed_at", "account", "reference", *_OF_TERMS),
    ),
    Query.PAYMENTS: _OF_MONEY,
    Query.REFUNDS: _OF_MONEY,
    Query.ATTEMPTS: (("order_no", "reference"), ("account", "payable_until")),
}
_MOST_STATUSES = 100


class Place(NamedTuple):
    """Where the next page starts, in the order of time and then of order number."""

    relation: str  # of a row's time to `time`: ">=", ">", or "=" while a time is shared by more than a page of rows
    time: Cell = None  # None stands before every time, and is where the rows without one are
    after_order_no: Cell = None


START = Place("=")


class RowPage(NamedTuple):
    records: list[RawRow]
    following: Place | None  # None at the end


class _Subquery(NamedTuple):
    sql: str
    columns: dict[str, str]  # maps our name for a column to the database's spelling
    ignored: list[str]  # the query's other columns

    @property
    def time(self) -> str:
        return self.columns.get("updated_at") or self.columns["paid_at"]

    def where(self, condition: str, rest: str = "") -> str:
        return f"SELECT {', '.join(self.columns.values())} FROM {self.sql} WHERE {condition} {rest}"


class ShopReader:
    """One connection, for a shard and its partners. It raises `SourceFailure`."""

    def __init__(self, shard: Shard) -> None:
        self._database = connect(shard.url, shard.shop.source.timeout)
        self._subqueries: dict[Shard, _Subquery] = {}

    def has_column(self, shard: Shard, name: str) -> bool:
        return name in self._subquery(shard).columns

    def ignored_columns(self, shard: Shard) -> list[str]:
        return self._subquery(shard).ignored

    def some(self, shard: Shard, count: int) -> list[RawRow]:
        return self._records(shard, f"{self._subquery(shard).columns['order_no']} IS NOT NULL", f"LIMIT {count}")

    def latest(self, shard: Shard, count: int) -> list[RawRow]:
        query = self._subquery(shard)
        return self._records(shard, f"{query.time} IS NOT NULL", f"ORDER BY {query.time} DESC LIMIT {count}")

    def timeless(self, shard: Shard, count: int) -> list[RawRow]:
        return self._records(shard, f"{self._subquery(shard).time} IS NULL", f"LIMIT {count}")

    def of_orders(self, shard: Shard, order_nos: Collection[str]) -> list[RawRow]:
        if not order_nos:
            return []
        # The shop's collation may ignore case, and order numbers do not.
        found = self._records(shard, self._among(shard, order_nos))
        wanted = set(order_nos)
        return [record for record in found if text_of(record["order_no"]) in wanted]

    def page(self, shard: Shard, place: Place) -> RowPage:
        """Read the page at `place`. Sort by one column only, so that a plain index spares sorting the whole table."""
        query, size = self._subquery(shard), shard.shop.source.page_size
        if place.relation == "=":
            return self._tied_page(shard, place)
        records = self._records(shard, self._from(shard, place), f"ORDER BY {query.time} LIMIT {size}")
        if len(records) < size:
            return RowPage(records, None)
        # More rows may share the last time, so all of those are left to the next page.
        last = time_of(records[-1])
        earlier = [record for record in records if time_of(record) != last]
        return RowPage(earlier, Place(">=" if earlier else "=", last))

    def statuses(self, shard: Shard) -> list[Cell]:
        query = self._subquery(shard)
        found = self._select(
            shard, f"SELECT DISTINCT {query.columns['status']} FROM {query.sql} LIMIT {_MOST_STATUSES}"
        )
        return [cell(row[0]) for row in found.rows]

    def unindexed(self, shard: Shard, sample: RawRow) -> list[str]:
        """Return the columns by which a lookup scans a whole table."""
        query = self._subquery(shard)
        lookups = {}
        if shard.query != Query.ATTEMPTS:
            time = "updated_at" if "updated_at" in sample else "paid_at"
            lookups[time] = self._from(shard, Place(">=", time_of(sample)))
        lookups["order_no"] = self._among(shard, [text_of(sample["order_no"])])
        try:
            return [name for name, rows in lookups.items() if self._database.scans_whole_table(query.where(rows))]
        except DriverError as error:
            raise _failure(shard, error) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._database.close()

    def _tied_page(self, shard: Shard, place: Place) -> RowPage:
        query, size = self._subquery(shard), shard.shop.source.page_size
        number = query.columns["order_no"]
        tied = "IS NULL" if place.time is None else f"= {self._literal(place.time)}"
        after = "IS NOT NULL" if place.after_order_no is None else f"> {self._literal(place.after_order_no)}"
        records = self._records(shard, f"{query.time} {tied} AND {number} {after}", f"ORDER BY {number} LIMIT {size}")
        if len(records) < size:
            return RowPage(records, Place(">", place.time))
        # The last order may have more rows, and the shop's collation may take two numbers for one.
        last = records[-1]["order_no"]
        earlier = [record for record in records if text_of(record["order_no"]).lower() != text_of(last).lower()]
        whole = earlier or self._records(shard, f"{query.time} {tied} AND {number} = {self._literal(last)}")
        return RowPage(whole, Place("=", place.time, whole[-1]["order_no"] if whole else last))

    def _from(self, shard: Shard, place: Place) -> str:
        bound = "IS NOT NULL" if place.time is None else f"{place.relation} {self._literal(place.time)}"
        return f"{self._subquery(shard).time} {bound}"

    def _among(self, shard: Shard, order_nos: Collection[str]) -> str:
        listed = ", ".join(spelling for order_no in order_nos for spelling in self._database.spellings(order_no))
        return f"{self._subquery(shard).columns['order_no']} IN ({listed})"

    def _literal(self, value: Cell) -> str:
        return self._database.literal(value) if isinstance(value, str) else repr(value)

    def _records(self, shard: Shard, condition: str, rest: str = "") -> list[RawRow]:
        query = self._subquery(shard)
        rows = self._select(shard, query.where(condition, rest)).rows
        return [dict(zip(query.columns, map(cell, row), strict=True)) for row in rows]

    def _subquery(self, shard: Shard) -> _Subquery:
        if shard not in self._subqueries:
            # The line break ends a comment on the query's last line.
            sql = f"({self._without_semicolon(shard)}\n) AS shop"
            found = {name.lower(): name for name in self._select(shard, f"SELECT * FROM {sql} LIMIT 0").columns}
            needed, optional = _COLUMNS[shard.query]
            needed += tuple(shard.shop.source.extra_columns if shard.has_orders else ())
            optional += _timer_columns(shard, found) if shard.has_orders else ()
            supplied = ["currency"] if shard.shop.source.currency else []
            if missing := [name for name in needed if name not in (*found, *supplied)]:
                raise SourceFailure(FailureCause.COLUMN_MISSING, query=shard.query.value, detail=", ".join(missing))
            known, quote = (*needed, *optional), self._database.quote
            columns = {name: f"shop.{_quoted(found[name], quote)}" for name in known if name in found}
            self._subqueries[shard] = _Subquery(sql, columns, [found[name] for name in found if name not in known])
        return self._subqueries[shard]

    def _without_semicolon(self, shard: Shard) -> str:
        tokens = re.finditer(
            f"(?P<comment>{self._database.comment})|{self._database.skipped}|\\S", shard.sql, re.DOTALL
        )
        code = [token for token in tokens if not token["comment"]]
        end = next((token.start() for token in code if token[0] == ";"), len(shard.sql))
        if not code or any(token[0] != ";" for token in code if token.start() > end):
            raise SourceFailure(FailureCause.NOT_ONE_QUERY, query=shard.query.value)
        return shard.sql[:end]

    def _select(self, shard: Shard, sql: str) -> QueryResult:
        try:
            return self._database.select(sql)
        except DriverError as error:
            raise _failure(shard, error) from None


def time_of(record: RawRow) -> Cell:
    """Return the row's value of the column that a shard's cursor follows."""
    return record["updated_at"] if "updated_at" in record else record["paid_at"]


def _quoted(name: str, quote: str) -> str:
    return quote + name.replace(quote, quote * 2) + quote


def _failure(shard: Shard, error: DriverError) -> SourceFailure:
    cause = FailureCause.TIMED_OUT if error.timed_out else FailureCause.QUERY_FAILED
    return SourceFailure(cause, query=shard.query.value, detail=without_password(error, shard.url))


def _timer_columns(shard: Shard, columns: Collection[str]) -> tuple[str, ...]:
    """Return the `timer_NAME` columns, or refuse the query if they would give an order too many timers."""
    by_name = {name: column for column in columns if (name := timer_in_column(column))}
    if len({*by_name, *shard.shop.policy.timers}) > MAX_TIMERS:
        raise SourceFailure(FailureCause.TOO_MANY_TIMERS, detail=MAX_TIMERS)
    return tuple(by_name.values())

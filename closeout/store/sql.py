"""SQL expressions that differ between the two databases, or that steer the query planner."""

import json
from collections.abc import Iterable
from typing import Any

from sqlalchemy import (
    CTE,
    BigInteger,
    ColumnElement,
    Dialect,
    Select,
    Table,
    Text,
    TypeDecorator,
    bindparam,
    cast,
    false,
    func,
    literal_column,
    select,
    type_coerce,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

_BILLION = 10**9
_as_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode

NOW = bindparam("now", type_=BigInteger)  # in a statement that is built once; give `tx.now_ms` when it runs


class _List(TypeDecorator[Any]):
    impl = Text
    cache_ok = True
    render_bind_cast = False

    def process_bind_param(self, value: Any, dialect: Dialect) -> str:
        listed = _as_json(list(value))
        # For numbers and printable text, an array literal is JSON in other brackets.
        return "{" + listed[1:-1] + "}" if dialect.name == "postgresql" else listed


class _Among(FunctionElement[bool]):
    inherit_cache = True


@compiles(_Among, "postgresql")
def _among_postgresql(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(clause, **options) for clause in element.clauses)
    return f"({column} = ANY (CAST({values.removesuffix('::VARCHAR')} AS {_array_type(element)})))"


def _array_type(element: _Among) -> str:
    return "bigint[]" if isinstance(next(iter(element.clauses)).type, BigInteger) else "text[]"


@compiles(_Among, "sqlite")
def _among_sqlite(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(clause, **options) for clause in element.clauses)
    return f"({column} IN (SELECT value FROM json_each({values})))"


class _AmongIds(_Among):
    inherit_cache = True


@compiles(_AmongIds, "postgresql")
def _among_ids_postgresql(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    key, ids = (compiler.process(clause, **options) for clause in element.clauses)
    array = _array_type(element)
    return f"({key} = ANY (CAST((SELECT CAST({ids.removesuffix('::VARCHAR')} AS {array})) AS {array})))"


class _AmongUnlocked(_Among):
    inherit_cache = True


@compiles(_AmongUnlocked, "postgresql")
def _among_unlocked_postgresql(element: _AmongUnlocked, compiler: SQLCompiler, **options: Any) -> str:
    column: Any = next(iter(element.clauses))
    key, listed = compiler.process(column, **options), _among_ids_postgresql(element, compiler, **options)
    return f"({key} = ANY (ARRAY(SELECT {key} FROM {column.table.name} WHERE {listed} FOR UPDATE SKIP LOCKED)))"


def among(column: ColumnElement[Any], values: Iterable[int] | Iterable[str]) -> ColumnElement[bool]:
    """Return `column IN values` with one parameter, so that a statement is compiled once for lists of any length."""
    return _Among(column, bindparam(None, values, type_=_List()))


def among_param(column: ColumnElement[Any], name: str) -> ColumnElement[bool]:
    """Return `among` for a statement that is built once. The list is passed as `name` when it runs."""
    return _Among(column, bindparam(name, type_=_List()))


def among_ids(key: ColumnElement[Any], name: str) -> ColumnElement[bool]:
    """Return `among_param` for a write by a unique key. It hides the list's length, so PostgreSQL plans only once."""
    return _AmongIds(key, bindparam(name, type_=_List()))


def among_unlocked(key: ColumnElement[int], name: str) -> ColumnElement[bool]:
    """Return `among_ids` for an UPDATE that skips the rows which another transaction has locked."""
    return _AmongUnlocked(key, bindparam(name, type_=_List()))


def has_come(ms: ColumnElement[Any]) -> ColumnElement[bool]:
    """Return the condition `ms <= NOW`, for rows that are found by their key.

    A plain comparison would let the planner walk a partial index instead, which a burst may have filled since.
    """
    return func.coalesce(type_coerce(ms, BigInteger), literal_column(str(2**62))) <= NOW


def any_row(indexed: ColumnElement[Any], *conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    """Return an EXISTS that takes one index lookup. A plain one could scan a large table in hope of an early hit."""
    return select(func.min(indexed)).where(*conditions).scalar_subquery().is_not(None)


def has_id(table: Table, row_id: int) -> ColumnElement[bool]:
    """Return the condition `id = row_id` for an id from outside. One that does not fit the column matches nothing."""
    return table.c.id == row_id if 0 < row_id < 2**63 else false()


class RandomId(FunctionElement[str]):
    """32 random hexadecimal digits."""

    type = Text()
    inherit_cache = True


@compiles(RandomId, "postgresql")
def _random_id_postgresql(element: RandomId, compiler: SQLCompiler, **options: Any) -> str:
    return "encode(uuid_send(gen_random_uuid()), 'hex')"


@compiles(RandomId, "sqlite")
def _random_id_sqlite(element: RandomId, compiler: SQLCompiler, **options: Any) -> str:
    return "lower(hex(randomblob(16)))"


class StoredFlag(FunctionElement[int]):
    """A boolean column as 0 or 1. SQLite stores just that, so there the value is read unconverted."""

    inherit_cache = True


@compiles(StoredFlag, "postgresql")
def _stored_flag_postgresql(element: StoredFlag, compiler: SQLCompiler, **options: Any) -> str:
    return f"CAST({compiler.process(element.clauses, **options)} AS integer)"


@compiles(StoredFlag, "sqlite")
def _stored_flag_sqlite(element: StoredFlag, compiler: SQLCompiler, **options: Any) -> str:
    return compiler.process(element.clauses, **options)


def materialized(query: Select[*tuple[Any, ...]], name: str) -> CTE:
    """Return a CTE that is evaluated by itself first, and not merged into the query around it."""
    return query.cte(name).prefix_with("MATERIALIZED")


def split_sum(amount: ColumnElement[int]) -> tuple[ColumnElement[int], ColumnElement[int]]:
    """Return a sum in two parts, for `join_sum`. One plain sum could overflow, which SQLite treats as an error."""
    return (
        cast(func.coalesce(func.sum(amount // _BILLION), 0), BigInteger),
        cast(func.coalesce(func.sum(amount % _BILLION), 0), BigInteger),
    )


def join_sum(billions: int, rest: int) -> int:
    return billions * _BILLION + rest

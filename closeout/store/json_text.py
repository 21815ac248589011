"""JSON that the database writes, so that a row with a `Json` column need not pass through Python."""

from collections.abc import Iterator, Mapping
from functools import reduce
from itertools import groupby
from typing import Any

from sqlalchemy import BindParameter, ColumnElement, Integer, Text, cast, func, literal, literal_column
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from closeout.store.columns import as_json

_NULL, _QUOTE = literal_column("'null'", Text), literal_column("""'"'""", Text)


def json_text(document: object) -> ColumnElement[str]:
    """Return the JSON of a document in which any value may be an SQL expression: text, a whole number or an `Rfc3339`.

    The constant parts are written once, here. PostgreSQL's `json_build_object` would write them for each row.
    """
    parts: list[ColumnElement[str]] = []
    for is_constant, pieces in groupby(_pieces(document), lambda piece: isinstance(piece, str)):
        listed: list[Any] = list(pieces)
        parts += [literal("".join(listed), Text)] if is_constant else listed
    return reduce(lambda left, right: left.concat(right), parts)


def _pieces(value: object) -> Iterator[str | ColumnElement[str]]:
    if isinstance(value, Mapping):
        yield "{"
        for place, (name, member) in enumerate(value.items()):
            yield f"{',' if place else ''}{as_json(name)}:"
            yield from _pieces(member)
        yield "}"
    elif isinstance(value, list):
        yield "["
        for place, item in enumerate(value):
            yield "," if place else ""
            yield from _pieces(item)
        yield "]"
    elif isinstance(value, BindParameter) and not value.required:
        yield as_json(value.value)
    elif isinstance(value, Rfc3339):
        yield func.coalesce(_QUOTE.concat(value).concat(_QUOTE), _NULL)
    elif isinstance(value, ColumnElement):
        yield func.coalesce(cast(value, Text) if isinstance(value.type, Integer) else _Quoted(value), _NULL)
    else:
        yield as_json(value)


class _Quoted(FunctionElement[str]):
    type = Text()
    inherit_cache = True


@compiles(_Quoted, "postgresql")
def _quoted_postgresql(element: _Quoted, compiler: SQLCompiler, **options: Any) -> str:
    return f"CAST(to_json({compiler.process(element.clauses, **options)}) AS text)"


@compiles(_Quoted, "sqlite")
def _quoted_sqlite(element: _Quoted, compiler: SQLCompiler, **options: Any) -> str:
    return f"json_quote({compiler.process(element.clauses, **options)})"


class Rfc3339(FunctionElement[str]):
    """Milliseconds since 1970 as text, the same as `clock.rfc3339` writes."""

    type = Text()
    inherit_cache = True


@compiles(Rfc3339, "postgresql")
def _rfc3339_postgresql(element: Rfc3339, compiler: SQLCompiler, **options: Any) -> str:
    ms = compiler.process(element.clauses, **options)
    # An interval is multiplied as a float, which cannot hold the milliseconds of a far year in one piece.
    instant = f"TIMESTAMP 'epoch' + ({ms}) / 1000 * INTERVAL '1 second' + mod({ms}, 1000) * INTERVAL '1 millisecond'"
    return f"""to_char({instant}, 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')"""


@compiles(Rfc3339, "sqlite")
def _rfc3339_sqlite(element: Rfc3339, compiler: SQLCompiler, **options: Any) -> str:
    return f"strftime('%Y-%m-%dT%H:%M:%fZ', {compiler.process(element.clauses, **options)} / 1000.0, 'unixepoch')"

"""Column types and schema helpers that behave alike on both databases."""

import json
from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import (
    BigInteger,
    CheckConstraint,
    Column,
    Dialect,
    Index,
    Integer,
    MetaData,
    Text,
    TypeDecorator,
    text,
)

from closeout.clock import from_ms, to_ms
from closeout.errors import Refusal, Unavailable

as_json = json.JSONEncoder(separators=(",", ":")).encode

WHERE = "where"

metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_pk",
        "uq": "%(table_name)s_%(column_0_N_name)s_uq",
        "ck": "%(table_name)s_%(constraint_name)s_ck",
        "fk": "%(table_name)s_%(column_0_name)s_fk",
        "ix": "%(table_name)s_%(column_0_N_name)s_ix",
    }
)


class Instant(TypeDecorator[datetime]):
    """A UTC datetime, stored as milliseconds since 1970: no offset can be dropped, and SQL can add to it.

    A whole number of milliseconds is accepted in its place, which saves the conversion on hot paths.
    """

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | int | None, dialect: Dialect) -> int | None:
        return to_ms(value) if isinstance(value, datetime) else value

    def process_result_value(self, value: int | None, dialect: Dialect) -> datetime | None:
        return None if value is None else from_ms(value)


class Json(TypeDecorator[Any]):
    """A JSON value stored as text, since jsonb would reorder keys and refuse some strings."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: object, dialect: Dialect) -> str | None:
        return None if value is None else as_json(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else json.loads(value)


# Compared byte by byte, whatever the database's locale: quicker, and the same order on both databases.
Name = Text().with_variant(Text(collation="C"), "postgresql")

# SQLite assigns a primary key automatically, and uses it as the rowid, only if its type is spelt INTEGER.
RowNumber = BigInteger().with_variant(Integer(), "sqlite")


def id_column() -> Column[int]:
    return Column("id", RowNumber, primary_key=True)


def partial_index(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    """Declare a partial index, which `all_tables` completes.

    Naming PostgreSQL here would load its dialect for every command on SQLite.
    """
    return Index(name, *columns, unique=unique, info={WHERE: text(where)})


def one_of(column: str, values: Iterable[StrEnum]) -> CheckConstraint:
    # Not IN: SQLite builds a temporary table for a long IN list, row after row.
    return CheckConstraint(" OR ".join(f"{column} = '{value}'" for value in values), name=column)


class StoredRefusal(TypeDecorator[Refusal]):
    """A refusal stored with its template and parameters, so that a page can show it in its reader's language."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Refusal | None, dialect: Dialect) -> str | None:
        return None if value is None else dump_refusal(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Refusal | None:
        return None if value is None else load_refusal(value)


def dump_refusal(refusal: Refusal) -> str:
    return json.dumps(refusal, default=_document)


def load_refusal(stored: str) -> Refusal:
    refusal: Refusal = json.loads(stored, object_hook=_refusal)
    return refusal


def as_refusal(error: Exception) -> Refusal:
    """Convert any error to a refusal. An unexpected error's message is left out, since it may hold anything."""
    if isinstance(error, Refusal):
        return error
    return Unavailable(
        "internal_error", "An unexpected error (%(kind)s). The log has the details.", kind=type(error).__name__
    )


def _document(value: object) -> object:
    if isinstance(value, Refusal):
        return {"refusal": value.code, "template": value.template, "field": value.field, "params": value.params}
    return str(value)


def _refusal(document: dict[str, Any]) -> object:
    if document.keys() != {"refusal", "template", "field", "params"}:
        return document
    return Refusal(document["refusal"], document["template"], field=document["field"], **document["params"])

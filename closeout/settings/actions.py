"""`[sources.NAME.actions.*]`: the requests with which Closeout has the shop change an order, and their placeholders."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from string import Formatter
from typing import Annotated, Any, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo, model_validator

from closeout.settings.fields import Section, checked_web_url, resolved_secret


class ActionName(StrEnum):
    CLOSE = "close"
    MARK_PAID = "mark_paid"
    REOPEN = "reopen"
    COMPLETE = "complete"


TIME_FIELDS = ("created_at", "deadline", "paid_at", "now")
# Any other placeholder names a column of the `orders` query.
ORDER_FIELDS = (
    *("order_no", "amount", "amount_minor", "currency", "close_reason"),
    *("paid", "paid_minor", "payment_id", "account", "event_id"),
    *TIME_FIELDS,
)
TIME_FORMATS = ("date", "local", "unix")
NUMBER = "number"

_NAME = re.compile(r"[a-z_][a-z0-9_]*")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_INNER_SECRET = re.compile(r"^\w+ (env|file):\S+$")
_ORIGIN = re.compile(r"https?://[^/?#]*[/?]")


class Placeholder(NamedTuple):
    name: str
    format: str = ""


@dataclass(frozen=True, slots=True)
class Template:
    """Text with placeholders such as `{order_no}`. Text from "env:NAME" or "file:PATH" is a secret, and has none."""

    parts: tuple[str | Placeholder, ...] = field(repr=False)
    is_secret: bool = False

    @property
    def placeholders(self) -> list[Placeholder]:
        return [part for part in self.parts if isinstance(part, Placeholder)]

    @property
    def fixed_text(self) -> str:
        return "".join(part for part in self.parts if isinstance(part, str))


def _parsed(text: str) -> Template:
    try:
        pieces = list(Formatter().parse(text))
    except ValueError:
        raise ValueError("a brace has no partner; write {{ or }} for a brace that is no placeholder") from None
    parts: list[str | Placeholder] = []
    for fixed, name, format_name, conversion in pieces:
        parts += [fixed] if fixed else []
        if name is None:
            continue
        if conversion or not _NAME.fullmatch(name):
            raise ValueError("a placeholder is a name in lower case, like {order_no}; write {{ or }} for a brace")
        formats = TIME_FORMATS if name in TIME_FIELDS else (NUMBER,)
        if format_name and format_name not in formats:
            raise ValueError(f"{{{name}}} can be written as {' or '.join(f'{{{name}:{one}}}' for one in formats)}")
        parts.append(Placeholder(name, format_name or ""))
    return Template(tuple(parts))


def _template(value: object, info: ValidationInfo) -> Template:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError("it must be text")
    if str(value).startswith(("env:", "file:")):
        return Template((str(resolved_secret(value, info)),), is_secret=True)
    if _INNER_SECRET.search(str(value)):
        raise ValueError(
            '"env:NAME" or "file:PATH" must be the whole value: put the rest, such as "Bearer ", in there too'
        )
    return _parsed(str(value))


def _url(value: object) -> Template:
    template = _parsed(str(value))
    start = next(iter(template.parts), "")
    if template.placeholders and not (isinstance(start, str) and _ORIGIN.match(start)):
        raise ValueError("it must start with https:// or http:// and a host, and placeholders can only follow the host")
    if "@" in urlsplit(checked_web_url(str(start))).netloc:
        raise ValueError("give the user and password in an Authorization header")
    if re.search(r"[\s#]", template.fixed_text):
        raise ValueError("write a space as %20, and # as %23")
    return template


def _document(value: object, info: ValidationInfo) -> object:
    """Return a JSON body with each string in it made a Template."""
    if isinstance(value, dict):
        return {key: _document(inner, info) for key, inner in value.items()}
    if isinstance(value, list):
        return [_document(inner, info) for inner in value]
    if isinstance(value, str):
        return _template(value, info)
    if not isinstance(value, int | float):
        raise ValueError("JSON has no dates or times: put quotes around it")
    return value


def _body(value: object, info: ValidationInfo) -> object:
    if not isinstance(value, dict | list):
        raise ValueError('it must be a table or a list, like { status = "cancelled" }')
    return _document(value, info)


def _headers(headers: dict[str, Template]) -> dict[str, Template]:
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError(f"{name!r} cannot be the name of a header")
        if name.lower() == "host" and value.placeholders:
            raise ValueError("Host cannot have a placeholder")
        if not (value.fixed_text.isascii() and value.fixed_text.isprintable()):
            raise ValueError(f"{name} must be one line of ASCII")
    return headers


def _templates_in(name: str, value: object) -> Iterator[tuple[str, Template]]:
    if isinstance(value, Template):
        yield name, value
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else ((name, one) for one in value):
            yield from _templates_in(key, inner)


_Fields = dict[str, Annotated[Template, PlainValidator(_template)]]


class Action(Section):
    method: Literal["POST", "PUT", "PATCH", "DELETE", "GET"] = "POST"
    url: Annotated[Template, PlainValidator(_url)]
    query: _Fields = Field(default_factory=dict)  # added to the URL, for values that are secrets
    headers: Annotated[_Fields, AfterValidator(_headers)] = Field(default_factory=dict)
    json_body: Annotated[Any, PlainValidator(_body)] = Field(default=None, alias="json")
    form: _Fields | None = None

    @property
    def templates(self) -> list[tuple[str, Template]]:
        """Every piece of text in the request, with the key that it stands under."""
        return list(_templates_in("", [self.url, self.query, self.headers, self.json_body, self.form]))

    @property
    def columns(self) -> set[str]:
        """The columns of the `orders` query that the placeholders name."""
        return {one.name for _, template in self.templates for one in template.placeholders} - set(ORDER_FIELDS)

    @model_validator(mode="after")
    def _has_one_body(self) -> Self:
        if self.json_body is not None and self.form is not None:
            raise ValueError("give json or form, not both")
        return self


class CloseAction(Action):
    unpaid_only: bool = False  # the route cannot cancel an order that the shop has as paid, so a person must


class Actions(Section):
    close: CloseAction | None = None
    mark_paid: Action | None = None
    reopen: Action | None = None
    complete: Action | None = None

    @model_validator(mode="before")
    @classmethod
    def _has_known_names(cls, table: object) -> object:
        if isinstance(table, dict) and (name := min(table.keys() - set(ActionName), default=None)):
            raise ValueError(f"there is no action {name!r}; choose from {', '.join(ActionName)}")
        return table

    @property
    def given(self) -> dict[ActionName, Action]:
        return {name: action for name in ActionName if (action := getattr(self, name))}

    @property
    def columns(self) -> set[str]:
        return {column for action in self.given.values() for column in action.columns}

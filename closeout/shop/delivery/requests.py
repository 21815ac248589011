"""Filling in an action's placeholders. Each value is escaped for where it stands: the URL, a header, JSON or a form."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from string import punctuation
from typing import NamedTuple
from urllib.parse import quote, urlencode

from closeout.clock import rfc3339
from closeout.money import to_major
from closeout.orders.actions import renewed_deadline
from closeout.orders.ledger.entries import Balance, entries_of_orders
from closeout.orders.model import Order
from closeout.settings.actions import NUMBER, Action, ActionName, Placeholder, Template
from closeout.shop.sources.rows import OrderRow, shown
from closeout.shop.sources.shards import ConfiguredSource
from closeout.shop.sources.values import text_of
from closeout.store import Tx

HIDDEN = "***"
Values = Mapping[str, str | datetime | None]

_SECRET_NAME = re.compile(r"auth|token|key|secret|pass|pwd|cookie|session|sign|credential|nonce", re.IGNORECASE)
_HARMLESS_HEADERS = ("accept", "accept-language", "content-type", "host", "user-agent")
_URL_PARAMETER = re.compile(r"(?<=[?&])([^=&]+)=([^&]*)")
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?", re.ASCII)


class Request(NamedTuple):
    method: str
    url: str
    headers: dict[str, str]
    body: str | None


class UnfitValue(Exception):
    """A placeholder has no value, or one that cannot stand in its place. `cause` is a key of `webhooks.CAUSES`."""

    def __init__(self, cause: str, placeholder: Placeholder, value: str = "") -> None:
        super().__init__(cause)
        self.cause, self.params = cause, {"placeholder": placeholder.name, "value": shown(value)}


def values_for(tx: Tx, shop: ConfiguredSource, name: ActionName, order: Order, row: OrderRow, event_id: str) -> Values:
    """Return what each placeholder stands for."""
    payments = Balance.of(entries_of_orders(tx, [order.order_no])[order.order_no], order.currency).payments
    last = payments[-1] if payments else None
    given = order.reopen_deadline
    reopened_until = renewed_deadline(tx, order, given) if given else tx.now + shop.payment_timeout
    return {column: text_of(value) for column, value in row.columns.items()} | {
        "order_no": order.order_no,
        "amount": str(to_major(order.amount_minor, order.currency)),
        "amount_minor": str(order.amount_minor),
        "currency": order.currency,
        "close_reason": order.close_reason,
        "paid": str(to_major(order.paid_minor, order.currency)),
        "paid_minor": str(order.paid_minor),
        "payment_id": last.reference if last else None,
        "account": (last.account if last else None) or order.account,
        "event_id": event_id,
        "created_at": order.created_at,
        "deadline": reopened_until if name == ActionName.REOPEN else order.deadline or order.ended_deadline,
        "paid_at": last.at if last else order.paid_at,
        "now": tx.now,
    }


@dataclass(frozen=True, slots=True)
class RequestBuilder:
    shop: ConfiguredSource
    values: Values
    hide_secrets: bool = False

    def build(self, action: Action) -> Request:
        """Return the request that an action makes. Raise UnfitValue if it cannot be made."""
        headers = {name: self._header(name, template) for name, template in action.headers.items()}
        body, content_type = None, ""
        if action.json_body is not None:
            body, content_type = self._json("", action.json_body), "application/json"
        elif action.form is not None:
            body, content_type = self._form(action.form), "application/x-www-form-urlencoded"
        if content_type and "content-type" not in map(str.lower, headers):
            headers["Content-Type"] = content_type
        return Request(action.method, self._url(action), headers, body)

    def _url(self, action: Action) -> str:
        url = ""
        for part in action.url.parts:
            if isinstance(part, str):
                url += part
                continue
            value = self._value(part)
            # Some servers undo the escaping before they resolve a path's dots.
            if "?" not in url and {".", ".."} & set(re.split(r"[/\\;]", value)):
                raise UnfitValue("action_unsafe_value", part, value)
            url += quote(value, safe="")
        if self.hide_secrets:
            url = _URL_PARAMETER.sub(lambda one: f"{one[1]}={HIDDEN}" if _SECRET_NAME.search(one[1]) else one[0], url)
        return f"{url}{'&' if '?' in url else '?'}{self._form(action.query)}" if action.query else url

    def _header(self, name: str, template: Template) -> str:
        if self.hide_secrets and _is_secret_header(name, template):
            return HIDDEN
        return self._text(name, template, partial(quote, safe=punctuation.replace("%", "") + " "))

    def _form(self, fields: Mapping[str, Template]) -> str:
        return urlencode({name: self._text(name, one) for name, one in fields.items()}, safe="*", quote_via=quote)

    def _json(self, name: str, value: object) -> str:
        """Write JSON by hand, so that a number keeps its digits and never passes through a float."""
        if isinstance(value, dict):
            return "{" + ", ".join(f"{json.dumps(key)}: {self._json(key, one)}" for key, one in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ", ".join(self._json(name, one) for one in value) + "]"
        if not isinstance(value, Template):
            return json.dumps(value)
        match value.parts:
            case [Placeholder(format="number" | "unix") as placeholder]:
                return self._value(placeholder)
        return json.dumps(self._text(name, value))

    def _text(self, name: str, template: Template, escape: Callable[[str], str] = str) -> str:
        if self.hide_secrets and _is_secret(name, template):
            return HIDDEN
        return "".join(part if isinstance(part, str) else escape(self._value(part)) for part in template.parts)

    def _value(self, placeholder: Placeholder) -> str:
        value = self.values.get(placeholder.name)
        if not value:
            raise UnfitValue("action_no_value", placeholder)
        if isinstance(value, datetime):
            local = value.astimezone(self.shop.zone)
            written = {
                "date": f"{local:%Y-%m-%d}",
                "local": f"{local:%Y-%m-%d %H:%M:%S}",
                "unix": str(int(value.timestamp())),
            }
            return written.get(placeholder.format) or rfc3339(value)
        is_text = value == value.encode(errors="replace").decode()  # a column may hold bytes that are not UTF-8
        if not is_text or (placeholder.format == NUMBER and not _NUMBER.fullmatch(value)):
            raise UnfitValue("action_unsafe_value", placeholder, value)
        return value


def _is_secret(name: str, template: Template) -> bool:
    """Return whether a value came from "env:" or "file:", or is written out under a name such as `token`."""
    return template.is_secret or bool(_SECRET_NAME.search(name) and template.fixed_text)


def _is_secret_header(name: str, template: Template) -> bool:
    """Return whether to hide a header. Shops give their credentials any name, so a fixed one is hidden unless known."""
    return _is_secret(name, template) or not (template.placeholders or name.lower() in _HARMLESS_HEADERS)


def without_secrets(text: str, action: Action) -> str:
    """Mask an action's secrets in a shop's answer, which may repeat them."""
    secrets = [one.fixed_text for name, one in action.headers.items() if _is_secret_header(name, one)]
    secrets += [one.fixed_text for name, one in action.templates if _is_secret(name, one)]
    secrets += [value for name, value in _URL_PARAMETER.findall(action.url.fixed_text) if _SECRET_NAME.search(name)]
    for word in sorted({word for secret in secrets for word in secret.split()}, key=len, reverse=True):
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(word)}(?![A-Za-z0-9])", HIDDEN, text)
    return text

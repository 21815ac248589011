"""The kinds of value that settings hold."""

import ipaddress
import os
from datetime import timedelta
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, SecretStr, ValidationInfo

from closeout.clock import parse_duration


class Section(BaseModel):
    """A table of `closeout.toml`. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True)


def _duration(value: object) -> object:
    if isinstance(value, str):
        return parse_duration(value)
    if isinstance(value, timedelta) or value == 0:
        return value
    raise ValueError('give the unit too, like "30s", "5m", "2h" or "14d"')


def _duration_or_off(value: object) -> object:
    return None if value in (None, "off") or value is False else _duration(value)


def resolved_secret(value: object, info: ValidationInfo) -> object:
    if isinstance(value, str) and value.startswith("env:"):
        if (found := os.environ.get(value[4:])) is None:
            raise ValueError(f"the environment variable {value[4:]} is not set")
        return found
    if isinstance(value, str) and value.startswith("file:"):
        path = Path((info.context or {}).get("home", "")) / Path(value[5:]).expanduser()
        try:
            return path.read_text(encoding="utf-8").strip()
        except (OSError, UnicodeError):
            raise ValueError(f"the file {path} cannot be read as text") from None
    return value


def _zone(value: object) -> object:
    try:
        return ZoneInfo(value) if isinstance(value, str) else value
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f'{value!r} is not a time zone: give a name such as "Asia/Shanghai" or "UTC"') from None


def comma_separated(value: object) -> object:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def checked_web_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("it must be a URL that starts with https:// or http://")
    return url


Duration = Annotated[timedelta, BeforeValidator(_duration)]
DurationOrOff = Annotated[timedelta | None, BeforeValidator(_duration_or_off)]
# The value itself, "env:NAME" or "file:PATH" (from the data folder). It prints as asterisks.
Secret = Annotated[SecretStr, BeforeValidator(resolved_secret)]
Zone = Annotated[ZoneInfo, BeforeValidator(_zone)]
# Each is a TOML list, or text with commas.
Durations = Annotated[tuple[Duration, ...], BeforeValidator(comma_separated)]
TextList = Annotated[tuple[str, ...], BeforeValidator(comma_separated)]
WebUrl = Annotated[str, AfterValidator(checked_web_url)]

"""Loading the settings: read `closeout.toml`, apply the environment over it, and explain any errors."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from closeout.errors import Invalid
from closeout.settings.model import Settings

FILE_NAME = "closeout.toml"
PREFIX = "CLOSEOUT_"


class _Variables(BaseSettings, Settings):
    """How settings are spelled in the environment."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_nested_delimiter="__", enable_decoding=False, defer_build=True
    )


def load_settings(environ: Mapping[str, str] = os.environ) -> Settings:
    home = Path(environ.get(PREFIX + "HOME") or ".closeout").expanduser().absolute()
    return settings_from(_overlaid(_read_file(home / FILE_NAME), _read_environment(environ)), home)


def settings_from(values: Mapping[str, object], home: Path) -> Settings:
    try:
        return Settings.model_validate({**values, "home": home}, context={"home": home})
    except ValidationError as error:
        raise _wrong("; ".join(_describe(problem) for problem in error.errors())) from None


def _wrong(problems: str) -> Invalid:
    return Invalid("invalid_settings", "Wrong settings: %(problems)s", problems=problems)


def _read_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise _wrong(f"{path} cannot be read: {error}") from None


def _read_environment(environ: Mapping[str, str]) -> dict[str, Any]:
    variables = {name.lower(): value for name, value in environ.items() if name.startswith(PREFIX) and value}
    source = EnvSettingsSource(_Variables)
    source.env_vars = variables
    values = source()
    for variable in map(str.upper, variables):
        key = variable.removeprefix(PREFIX).partition("__")[0].lower()
        # Only a near miss is refused: Kubernetes and others add variables named after the service.
        if key not in values and (near := get_close_matches(key, Settings.model_fields, 1, cutoff=0.8)):
            raise _wrong(f"unknown variable {variable} (did you mean {PREFIX}{near[0].upper()}?)")
    return values


def _overlaid(table: object, variables: Any) -> Any:
    """Override the file's values with variables. In a variable's name, STRIPE_EU stands for the table `stripe-eu`."""
    if not (isinstance(table, dict) and isinstance(variables, dict)):
        return variables
    spelled = {key.lower().replace("-", "_"): key for key in table}
    named = {spelled.get(key, key): value for key, value in variables.items()}
    return table | {key: _overlaid(table.get(key), value) for key, value in named.items()}


def _describe(problem: ErrorDetails) -> str:
    path = [str(part) for part in problem["loc"]]
    name = ".".join(path)
    if problem["type"] == "extra_forbidden":
        hint = "".join(f" (did you mean {near!r}?)" for near in get_close_matches(path[-1], _keys_at(path[:-1]), 1))
        return f"unknown key {name!r}{hint}"
    message = problem["msg"].removeprefix("Value error, ")
    if len(path) == 1:
        name += f" ({PREFIX}{name.upper()})"
    return f"{name}: {message}" if name else message


def _keys_at(path: Sequence[str]) -> list[str]:
    """Return the keys allowed in the section at `path`. Skip the parts that the user names, such as an account."""
    sections: list[type[BaseModel]] = [Settings]
    for part in path:
        fields = [section.model_fields[part] for section in sections if part in section.model_fields]
        sections = [inner for field in fields for inner in _sections_in(field.annotation)] or sections
    return [field.alias or key for section in sections for key, field in section.model_fields.items()]


def _sections_in(annotation: object) -> list[type[BaseModel]]:
    if inner := get_args(annotation):
        return [section for part in inner for section in _sections_in(part)]
    return [annotation] if isinstance(annotation, type) and issubclass(annotation, BaseModel) else []

"""`[accounts.NAME]`: the keys that every account has. Each gateway's own are in its folder in `closeout/gateways/`."""

import re
from collections.abc import Mapping
from datetime import timedelta
from difflib import get_close_matches
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from closeout.settings.fields import Duration, Section, TextList, Zone, comma_separated
from closeout.settings.rates import Rates

if TYPE_CHECKING:
    from closeout.settings.model import Settings


def number_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


def _positive(value: timedelta) -> timedelta:
    if value <= timedelta():
        raise ValueError("it must be longer than 0")
    return value


def _ages(value: object) -> object:
    return () if value == "off" else comma_separated(value)


def _one_group(pattern: re.Pattern[str]) -> re.Pattern[str]:
    if pattern.groups != 1:
        raise ValueError("it needs exactly one group in brackets, around the order number, like 'WC-(\\d+)'")
    return pattern


_Span = Annotated[Duration, AfterValidator(_positive)]
_ASK_EARLY = tuple(timedelta(minutes=minutes) for minutes in (1, 3, 10, 30, 60, 240, 720))
_MetadataKey = Annotated[str, Field(pattern=r"^[^\[\]]{1,40}$")]  # Stripe's limits
_MetadataValue = Annotated[str, Field(min_length=1), BeforeValidator(number_as_text)]


class Account(Section):
    """The settings that every account has. One with no `gateway` only has statements."""

    gateway: str | None = None

    # Asking the gateway. The pool and the rate hold for each process that runs the timers role.
    pool_size: int = Field(default=8, ge=1, le=64)
    requests_per_second: float = Field(default=50, gt=0, le=10_000)
    timeout: _Span = timedelta(seconds=10)
    wait_limit: _Span = timedelta(days=14)
    shut_min_age: Duration = timedelta()
    ask_after_close: Duration = timedelta(hours=24)
    # The ages at which an attempt is queried while its order still has time.
    ask_early: Annotated[tuple[_Span, ...], Field(max_length=20), BeforeValidator(_ages)] = _ASK_EARLY
    breaker_errors: int = Field(default=10, ge=10)
    breaker_not_found: int = Field(default=50, ge=0)  # 0 turns it off
    notification_max_age: _Span | None = None  # None leaves it to the gateway's own rule

    # Statements
    fetch_statements: bool = True
    statement_timeout: _Span = timedelta(minutes=10)
    timezone: Zone | None = None  # of times in files that name no zone
    app_ids: TextList = ()  # one bill may hold other shops' orders: these two say which are ours
    order_prefix: str = ""
    order_pattern: Annotated[re.Pattern[str], AfterValidator(_one_group)] | None = None  # its group is the order number
    agreed_rate: Rates = ()  # a payment's fee is right if it fits any of them
    # Where a payment's metadata names its order and its store. Uploaded files need them too, with no gateway.
    metadata_keys: TextList = Field(default=("order_no", "order_id"), min_length=1, max_length=10)
    required_metadata: dict[_MetadataKey, _MetadataValue] = Field(default_factory=dict, max_length=10)

    # Payouts
    pays_out_to: str | None = None  # the bank's account
    payout_wait: _Span = timedelta(days=5)  # a weekend and a holiday may lie on a payout's way

    def check_against(self, settings: "Settings") -> None:
        """Raise `ValueError` if the account needs something that the other settings lack."""


def require_keys(model: type[Account], values: Mapping[str, object]) -> None:
    required = (key for key, field in model.model_fields.items() if field.is_required())
    if missing := [key for key in required if not values.get(key)]:
        raise ValueError(f'gateway = "{values["gateway"]}" needs {", ".join(missing)}')


def _read_by_its_gateway(table: object, info: ValidationInfo) -> object:
    """Validate an account's table with the model of the gateway that it names."""
    from closeout.gateways import GATEWAYS  # not at the top, since their models build on this module

    if not isinstance(table, dict):
        return table
    name = table.get("gateway")
    if name not in (None, *GATEWAYS):
        raise ValueError(f"there is no gateway {name!r}; choose from {', '.join(GATEWAYS)}")
    model = GATEWAYS[name] if name else Account
    if key := min(table.keys() - model.model_fields, default=None):
        owners = [other for other, theirs in GATEWAYS.items() if key in theirs.model_fields]
        if not owners:
            hint = "".join(f" (did you mean {near!r}?)" for near in get_close_matches(key, model.model_fields, 1))
            raise ValueError(f"unknown key {key!r}{hint}")
        if not name:
            raise ValueError(f'{key} is given but gateway is not: add gateway = "…" ({", ".join(owners)})')
        own = (one for one in model.model_fields if one not in Account.model_fields)
        raise ValueError(f'gateway = "{name}" has no use for {key}; its keys are {", ".join(own)}')
    require_keys(model, table)
    return model.model_validate(table, context=info.context)


AnyAccount = Annotated[Account, BeforeValidator(_read_by_its_gateway)]

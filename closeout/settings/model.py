"""All settings of an installation."""

from datetime import timedelta
from difflib import get_close_matches
from pathlib import Path
from typing import Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, SecretStr, field_validator, model_validator

from closeout.settings.accounts import AnyAccount
from closeout.settings.fields import Duration, Secret, Section, TextList, WebUrl, Zone
from closeout.settings.keys import SigningSecrets
from closeout.settings.policies import BUILT_IN, Policy
from closeout.settings.sections import Alerts, Brokers, Reconcile, Reports, Retention, Smtp, Timers, Web
from closeout.settings.sources import Source

BACKENDS = ("rq", "zset", "stream", "keyspace", "heap", "wheel", "rabbitmq", "rocketmq", "rocketmq4", "lazy", "scan")
DEFAULT_ACCOUNT = "default"
_REDIS_SCHEMES = ("redis://", "rediss://", "unix://", "redis+sentinel://", "rediss+sentinel://")


class Settings(Section):
    home: Path
    database_url: Secret | None = None
    database_connections: int = Field(default=4, ge=1, le=64)  # to PostgreSQL, for short work in each process
    redis_url: Secret | None = None
    backends: TextList = ("rq", "scan")
    timezone: Zone = ZoneInfo("UTC")
    shop_url: WebUrl | None = None
    # During a rotation, give both secrets with a space between them. Every event is then signed with each.
    shop_secret: SigningSecrets | None = None
    shop_timeout: Duration = timedelta(seconds=10)
    shop_connections: int = Field(default=8, ge=1, le=256)
    hold_review: Duration = timedelta(days=7)
    api_requests_per_second: int = Field(default=5000, ge=1)  # for each token, in each web process
    rabbitmq_url: Secret | None = None
    rocketmq_endpoint: str | None = None
    rocketmq4_name_servers: str | None = None
    xxl_token: Secret | None = None
    xxl_admin_url: WebUrl | None = None
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    policies: dict[str, Policy] = Field(default_factory=lambda: dict(BUILT_IN))
    accounts: dict[str, AnyAccount] = Field(default_factory=dict)
    sources: dict[str, Source] = Field(default_factory=dict)
    timers: Timers = Field(default_factory=Timers)
    brokers: Brokers = Field(default_factory=Brokers)
    reconcile: Reconcile = Field(default_factory=Reconcile)
    reports: Reports = Field(default_factory=Reports)
    alerts: Alerts = Field(default_factory=Alerts)
    smtp: Smtp = Field(default_factory=Smtp)
    retention: Retention = Field(default_factory=Retention)
    web: Web = Field(default_factory=Web)

    def has_gateway(self, account: str | None) -> bool:
        return account in self.accounts and self.accounts[account].gateway is not None

    @property
    def sources_with_actions(self) -> tuple[str, ...]:
        return tuple(name for name, source in self.sources.items() if source.actions.given)

    @field_validator("backends")
    @classmethod
    def _known_backends_and_scan(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name not in BACKENDS:
                hint = "".join(f" (did you mean {near!r}?)" for near in get_close_matches(name, BACKENDS, 1))
                raise ValueError(f"there is no backend {name!r}{hint}; choose from {', '.join(BACKENDS)}")
        return (*dict.fromkeys(name for name in names if name != "scan"), "scan")

    @field_validator("policies")
    @classmethod
    def _beside_the_built_in(cls, given: dict[str, Policy]) -> dict[str, Policy]:
        """Merge with the built-in policies. A section named after one changes only the keys that it sets."""
        return BUILT_IN | {
            name: BUILT_IN.get(name, policy).model_copy(update={k: getattr(policy, k) for k in policy.model_fields_set})
            for name, policy in given.items()
        }

    @field_validator("redis_url")
    @classmethod
    def _redis_scheme(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(_REDIS_SCHEMES):
            raise ValueError(f"it must start with one of {', '.join(_REDIS_SCHEMES)}")
        return url

    @model_validator(mode="after")
    def _events_are_signed(self) -> Self:
        if self.shop_url and not (self.shop_secret and self.shop_secret.get_secret_value().strip()):
            raise ValueError(
                "shop_url needs shop_secret (CLOSEOUT_SHOP_SECRET), which signs every event;"
                " `echo whsec_$(openssl rand -base64 32)` makes one"
            )
        return self

    @model_validator(mode="after")
    def _accounts_have_what_they_need(self) -> Self:
        for name, account in self.accounts.items():
            try:
                account.check_against(self)
            except ValueError as error:
                raise ValueError(f"accounts.{name}: {error}") from None
            if account.pays_out_to == name:
                raise ValueError(f"accounts.{name}.pays_out_to: name the bank's account, not this one")
            if account.pays_out_to not in (None, DEFAULT_ACCOUNT, *self.accounts):
                raise ValueError(f"accounts.{name}.pays_out_to: there is no [accounts.{account.pays_out_to}]")
        return self

    @model_validator(mode="after")
    def _sources_name_what_exists(self) -> Self:
        for name, source in self.sources.items():
            if source.policy not in self.policies:
                raise ValueError(f"sources.{name}.policy: there is no [policies.{source.policy}]")
            for account in source.accounts:
                if account not in (DEFAULT_ACCOUNT, *self.accounts):
                    raise ValueError(f"sources.{name}.account: there is no [accounts.{account}]")
        return self

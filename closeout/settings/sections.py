"""The sections `[smtp]`, `[alerts]`, `[brokers]`, `[reconcile]`, `[reports]`, `[retention]`, `[timers]` and `[web]`."""

import re
from datetime import time, timedelta
from email.utils import parseaddr
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from closeout.settings.fields import Duration, DurationOrOff, Secret, Section, TextList, WebUrl, is_loopback

Security = Literal["starttls", "tls", "none"]
Shape = Literal["json", "slack", "dingtalk", "feishu", "wecom"]

_ADDRESS = re.compile(r"[A-Za-z0-9.!#$%&'*+/=?^_`{|}~-]+@[A-Za-z0-9.-]+")
_TLS_PORT, _SUBMISSION_PORT, _RELAY_PORT = 465, 587, 25


def _addresses(addresses: tuple[str, ...]) -> tuple[str, ...]:
    for address in addresses:
        if not _ADDRESS.fullmatch(address):
            raise ValueError(f"{address!r} is not an e-mail address such as ops@example.com")
    return tuple(dict.fromkeys(addresses))


def _sender(sender: str) -> str:
    if not (sender.isprintable() and _ADDRESS.fullmatch(parseaddr(sender)[1])):
        raise ValueError('it must be an e-mail address, or a name and one: "Closeout <closeout@example.com>"')
    return sender


def _secret_url(url: SecretStr) -> SecretStr:
    try:
        TypeAdapter(WebUrl).validate_python(url.get_secret_value())
    except ValidationError:
        raise ValueError("it must be a URL that starts with https:// or http://") from None
    return url


class Smtp(Section):
    host: str | None = None
    port: int | None = Field(default=None, ge=1, le=65535)
    security: Security | None = None
    username: str | None = None
    password: Secret | None = None
    sender: Annotated[str, AfterValidator(_sender)] | None = None
    ca_file: str | None = None  # for a server whose certificate no public authority signed
    timeout: Duration = timedelta(seconds=20)

    @property
    def chosen_security(self) -> Security:
        """Return `security`, or a default by which only mail to this host itself goes unencrypted."""
        if self.security:
            return self.security
        return "tls" if self.port == _TLS_PORT else "none" if is_loopback(self.host or "") else "starttls"

    @property
    def chosen_port(self) -> int:
        return self.port or {"tls": _TLS_PORT, "starttls": _SUBMISSION_PORT, "none": _RELAY_PORT}[self.chosen_security]

    @property
    def chosen_sender(self) -> str:
        """Return `sender`, or else the login's address, which is the only one that most providers accept."""
        login = self.username if _ADDRESS.fullmatch(self.username or "") else None
        return self.sender or f"Closeout <{login or 'closeout@localhost'}>"

    @model_validator(mode="after")
    def _a_usable_login(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("give both username and password, or neither")
        if self.username and self.password and not (self.username + self.password.get_secret_value()).isascii():
            raise ValueError("username and password must be ASCII")
        if self.password and self.chosen_security == "none" and not is_loopback(self.host or ""):
            raise ValueError('a password is never sent unencrypted: set security to "starttls" or "tls"')
        return self


class Recipients(Section):
    """The keys by which `[reports]` and `[alerts]` say who is notified."""

    email: Annotated[TextList, AfterValidator(_addresses)] = ()
    notify_url: Annotated[Secret, AfterValidator(_secret_url)] | None = None  # a chat's URL is its password
    notify_format: Shape | None = None  # None infers it from the URL
    notify_secret: Secret | None = None
    language: Literal["en", "zh_CN"] = "en"


class Alerts(Recipients):
    """`[alerts]`: when a person is notified, and how."""

    # "off" turns an alert off. A duration is how long the trouble may last before anybody is told.
    overdue_after: DurationOrOff = timedelta(minutes=5)
    api_down_after: DurationOrOff = timedelta(minutes=1)
    backend_down_after: DurationOrOff = timedelta(minutes=1)
    source_down_after: DurationOrOff = timedelta(minutes=5)
    failed_closes: int = Field(default=10, ge=0)  # 0 turns off this and `failed_closes_after`
    failed_closes_after: DurationOrOff = timedelta(minutes=2)
    undelivered_after: DurationOrOff = timedelta(minutes=5)
    paused_after: DurationOrOff = timedelta()
    run_held: bool = True
    run_failed: bool = True
    run_late_after: DurationOrOff = timedelta(hours=2)
    statement_missing_after: DurationOrOff = timedelta(minutes=30)  # from when the calendar shows it missing
    refund_owed_after: DurationOrOff = timedelta(days=3)
    # How long all must stay well before recovery is announced, so that a figure near its limit does not flap.
    recovered_after: Duration = timedelta(minutes=1)


Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]


class Brokers(Section):
    """`[brokers]`: queue and topic names, and XXL-JOB's registration."""

    timeout: Duration = Field(default=timedelta(seconds=10), gt=timedelta())

    rabbitmq_prefix: Name = "closeout"

    rocketmq_topic: Name = "closeout-timers"
    rocketmq_group: Name = "closeout"
    rocketmq_namespace: Name | None = None
    # The proxy's own limit is one day, by its own clock.
    rocketmq_max_delay: Duration = Field(default=timedelta(hours=23), ge=timedelta(seconds=2))
    rocketmq_access_key: Secret | None = None
    rocketmq_secret_key: Secret | None = None

    xxl_app_name: Name = "closeout"
    # Where the scheduling centre reaches this host's executor routes, if not at the address that it listens on.
    xxl_address: WebUrl | None = None
    xxl_keep: Duration = Field(default=timedelta(days=7), ge=timedelta(hours=1))

    @model_validator(mode="after")
    def _keys_come_in_pairs(self) -> Self:
        if (self.rocketmq_access_key is None) != (self.rocketmq_secret_key is None):
            raise ValueError("give both rocketmq_access_key and rocketmq_secret_key, or neither")
        return self


Fixable = Literal["paid_but_pending", "paid_but_closed", "overdue_unpaid", "refunded_but_open"]


def _time_of_day(value: object) -> time:
    if isinstance(value, time) and value.tzinfo is None:
        return value
    if isinstance(value, str) and (match := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?", value.strip())):
        return time(int(match[1]), int(match[2]), int(match[3] or 0))
    raise ValueError('give a time of day, like "02:00"')


class Reconcile(Section):
    """`[reconcile]`: the nightly run, its brake, and how statements arrive."""

    at: Annotated[time, BeforeValidator(_time_of_day)] = time(2)
    # A run is held when its fixes pass both of the first two, or the third.
    brake_orders: int = Field(default=100, ge=0)
    brake_percent: float = Field(default=5, ge=0, le=100)
    brake_always: int = Field(default=10_000, ge=0)
    cases_instead: tuple[Fixable, ...] = ()  # findings that open a case in place of their automatic fix
    missing_payment_wait: Duration = timedelta(days=3)
    fetch_days: int = Field(default=14, ge=1, le=366)  # how far back a day that is not covered is fetched
    inbox: Path = Path("inbox")  # from the data folder
    inbox_every: Annotated[Duration, Field(ge=timedelta(seconds=1))] = timedelta(minutes=1)
    inbox_quiet: Duration = timedelta(seconds=5)  # a file changed more recently may be incomplete

    @property
    def cron(self) -> str:
        return f"{self.at.minute} {self.at.hour} * * *" + (f" {self.at.second}" if self.at.second else "")


Format = Literal["html", "xlsx", "csv"]


def _formats(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def cron_of(schedule: str) -> str | None:
    return None if schedule == "off" else schedule


class Reports(Recipients):
    """`[reports]`: which reports are made, and where they go."""

    # Cron, in the business time zone. Each time, the day before is reported. WeChat Pay's bill comes after 10:00.
    schedule: str = "0 11 * * *"
    weekly_schedule: str = "off"  # reports on the seven days before
    monthly_schedule: str = "off"  # reports on the calendar month before
    formats: Annotated[tuple[Format, ...], BeforeValidator(_formats), Field(min_length=1)] = ("html", "xlsx", "csv")

    @field_validator("schedule", "weekly_schedule", "monthly_schedule")
    @classmethod
    def _cron_or_off(cls, schedule: str) -> str:
        from croniter import CroniterError, croniter

        try:
            if schedule != "off":
                croniter(schedule).get_next()
        except (CroniterError, ValueError):
            raise ValueError(f'{schedule!r} is not a cron line such as "0 11 * * *", or "off"') from None
        return schedule


_OVER_A_YEAR = timedelta(days=400)


class Retention(Section):
    """`[retention]`: how long each growing table keeps its rows. "off" keeps them for ever."""

    events: DurationOrOff = timedelta(days=90)  # the feed, and the record of each delivery
    activity: DurationOrOff = _OVER_A_YEAR  # the charts' counts
    alerts: DurationOrOff = _OVER_A_YEAR
    runs: DurationOrOff = _OVER_A_YEAR  # reconciliation runs and their findings
    # Records of money are kept unless somebody decides otherwise.
    reports: DurationOrOff = None
    orders: DurationOrOff = None  # ended ones, with their money and resolved cases
    audit: DurationOrOff = None


class Timers(Section):
    """`[timers]`: the timer backends' own settings."""

    # How long `scan` leaves a due order to the other backends.
    scan_wait: Duration = Field(default=timedelta(seconds=3), le=timedelta(minutes=10))
    # How far ahead `heap` and `wheel` keep timers in memory.
    horizon: Duration = Field(default=timedelta(minutes=5), ge=timedelta(seconds=5))
    # RQ worker processes for timeouts. On SQLite too a second one helps: it prepares a batch while the first writes.
    workers: int = Field(default=2, ge=1, le=64)
    # A step of the database's clock that is larger than this pauses closing.
    clock_jump: DurationOrOff = timedelta(seconds=30)
    # The longest that orders wait for the shop's reports after an outage of the API. "off" never waits.
    catch_up: DurationOrOff = timedelta(minutes=15)
    keep_lag: Duration = Field(default=timedelta(days=30), ge=timedelta(hours=1))


class Web(Section):
    """`[web]`: the HTTP server and the console."""

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=1, le=65535)
    workers: int = Field(default=1, ge=1, le=64)  # processes
    threads: int = Field(default=16, ge=1, le=64)  # in each
    public_url: WebUrl | None = None  # where people open the console; reports and alerts link to it
    # How many reverse proxies stand in front. With 0, X-Forwarded-* headers are not believed.
    trusted_proxies: int = Field(default=0, ge=0, le=8)
    session_lifetime: Duration = timedelta(days=7)
    demo: bool = False  # every page then says that the shop is simulated

"""Parsing a shop's records into orders and payments. An unreadable one is set aside as a problem, never guessed at."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import NamedTuple, TypeVar, get_args

from closeout.errors import Invalid
from closeout.money import currency_code
from closeout.movements import Kind, Movement
from closeout.names import MAX_REFERENCE_LENGTH, checked_name
from closeout.orders.attempts import NewAttempt
from closeout.orders.instalments import NewInstalment, deposit_and_balance
from closeout.orders.model import Order
from closeout.orders.named_timers import timer_in_column
from closeout.settings import DEFAULT_ACCOUNT
from closeout.settings.sources import Status
from closeout.shop.sources.databases.protocol import Cell
from closeout.shop.sources.reader import RawRow
from closeout.shop.sources.shards import ConfiguredSource, FailureCause, Query, Shard, SourceFailure, digest_of
from closeout.shop.sources.values import flag_of, instant_of, minor_of, storable_text, text_of
from closeout.store.tables.orders import CloseReason, State

T = TypeVar("T")

_REASONS = {"closed": CloseReason.UNPAID, "cancelled": CloseReason.CANCELLED, "refunded": CloseReason.REFUNDED}
_OWN_WORDS = {word: word for word in get_args(Status)}
_KINDS = {"payment": Kind.PAYMENT, "refund": Kind.REFUND}


class OrderRow(NamedTuple):
    order_no: str
    state: State
    reason: CloseReason | None
    amount_minor: int
    currency: str
    created_at: datetime
    deadline: datetime | None  # None if the shop does not time it
    closed_at: datetime | None  # None if it is not closed, or the shop does not say when
    digest: int
    columns: RawRow  # all that were fetched, as the shop has them, with the source's `extra_columns`
    metadata: dict[str, str]
    account: str | None  # where it is paid, if the row or the settings leave no doubt
    attempts: tuple[NewAttempt, ...]  # only those that the shop names
    timers: dict[str, datetime]  # by name
    instalments: tuple[NewInstalment, ...]
    pay_on_delivery: bool | None  # None leaves it to the policy


class PaymentRow(NamedTuple):
    query: Query
    order_no: str
    key: str
    movement: Movement


class Problem(NamedTuple):
    query: str
    shard: str
    key: str  # of the row, within its query
    order_no: str
    cause: str
    field: str = ""
    value: str = ""

    @classmethod
    def of_order(cls, shard: Shard, order_no: str, cause: FailureCause, value: str = "") -> "Problem":
        return cls(Query.ORDERS.value, shard.label, order_no, order_no, cause.value, "", value)

    def failure(self) -> SourceFailure:
        return SourceFailure(self.cause, column=self.field, value=self.value)


@dataclass(slots=True)
class Rows:
    """The orders, payments and problems that were parsed from some records."""

    orders: dict[str, OrderRow] = field(default_factory=dict)
    payments: list[PaymentRow] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def read(self, shard: Shard, records: Iterable[RawRow], account: str | None = None) -> "Rows":
        """Add these records of orders or of payments. `account` is for the payments that name none."""
        repeated = set()
        for record in records:
            try:
                if not shard.has_orders:
                    self.payments.append(_payment(shard, record, account))
                elif self.orders.setdefault((row := _order(shard.shop, record)).order_no, row) != row:
                    repeated.add(row.order_no)
            except _BadColumn as bad:
                self.problems.append(_problem(shard, record, *bad.args))
        self.problems += [Problem.of_order(shard, order_no, FailureCause.REPEATED) for order_no in repeated]
        for problem in self.problems:
            if problem.query == Query.ORDERS:
                self.orders.pop(problem.order_no, None)
        return self

    def read_attempts(self, shard: Shard, records: Iterable[RawRow]) -> "Rows":
        """Add these attempts to their orders. Leave out an order with an unreadable one, which may have paid it."""
        by_order = defaultdict(list)
        for record in records:
            by_order[text_of(record["order_no"])].append(record)
        for order_no, listed in by_order.items():
            row, found = self.orders.pop(order_no), []
            try:
                for record in listed:
                    found += _attempts(shard.shop, order_no, record, row.account)
                self.orders[order_no] = _with_attempts(row, found)
            except _BadColumn as bad:
                self.problems.append(_problem(shard, record, *bad.args))
        return self

    def of_orders(self, order_nos: Container[str]) -> "Rows":
        return Rows(
            {number: row for number, row in self.orders.items() if number in order_nos},
            [payment for payment in self.payments if payment.order_no in order_nos],
            [problem for problem in self.problems if problem.order_no in order_nos],
        )

    def pays(self, order: Order) -> bool:
        """Return whether these payments, less these refunds, cover an order's amount."""
        own = (one.movement for one in self.payments if one.order_no == order.order_no)
        signed = [m.amount_minor * (1 if m.kind == Kind.PAYMENT else -1) for m in own if m.currency == order.currency]
        return bool(signed) and sum(signed) >= order.amount_minor

    def numbers(self) -> set[str]:
        """Return the numbers of the orders that were read, and of those that the payments name."""
        return {*self.orders, *(payment.order_no for payment in self.payments)}

    def keys(self, query: Query) -> list[str]:
        """Return the keys of this query's rows, as used in `Problem.key`."""
        return list(self.orders) if query == Query.ORDERS else [one.key for one in self.payments if one.query == query]


class _BadColumn(Exception):
    pass


def status_of(shop: ConfiguredSource, value: Cell) -> str | None:
    return (shop.source.statuses or _OWN_WORDS).get(text_of(value))


def shown(value: Cell) -> str:
    """Return a value as short text that is safe to store and print, whatever the column held."""
    text = "NULL" if value is None else text_of(value)[:64]
    return text if text.isprintable() else ascii(text)[1:-1]


def _order(shop: ConfiguredSource, record: RawRow) -> OrderRow:
    order_no = _column(record, "order_no", lambda value: checked_name(text_of(value)))
    if (status := status_of(shop, record["status"])) is None:
        raise _BadColumn(FailureCause.UNMAPPED, "status")
    amount_minor, currency = _money(shop, record)
    if amount_minor < 0:
        raise _BadColumn(FailureCause.UNREADABLE, "amount")
    created_at = _needed_time(shop, record, "created_at")
    timed_from = _time(shop, record, "timed_from") if "timed_from" in record else created_at
    deadline = _time(shop, record, "deadline") or (timed_from and timed_from + shop.payment_timeout)
    reason = _REASONS.get(status)
    closed_at = _time(shop, record, "closed_at" if "closed_at" in record else "updated_at") if reason else None
    metadata = {name: text for name in shop.source.metadata if (text := storable_text(record[name.lower()]))}
    times = (created_at.timestamp(), deadline and deadline.timestamp())
    digest = digest_of(status, amount_minor, currency, *times, shop.source.accounts, metadata, *record.values())
    account = _account(shop, record)
    row = OrderRow(
        order_no=order_no,
        state=State.CLOSED if reason else State(status),
        reason=reason,
        amount_minor=amount_minor,
        currency=currency,
        created_at=created_at,
        deadline=deadline,
        closed_at=closed_at,
        digest=digest,
        columns=record,
        metadata=metadata,
        account=account or shop.source.only_account,
        attempts=(),
        timers=_timers(shop, record),
        instalments=_instalments(shop, record, amount_minor, currency, deadline or created_at),
        pay_on_delivery=_column(record, "pay_on_delivery", flag_of),
    )
    return _with_attempts(row, _attempts(shop, order_no, record, account)) if text_of(record.get("reference")) else row


def _instalments(
    shop: ConfiguredSource, record: RawRow, amount_minor: int, currency: str, deadline: datetime
) -> tuple[NewInstalment, ...]:
    if not text_of(record.get("deposit")):
        return ()
    is_major = shop.source.amount_unit == "major"
    deposit_minor = _column(record, "deposit", lambda value: minor_of(value, currency, is_major=is_major))
    try:
        given = deposit_and_balance(amount_minor, deposit_minor, deadline, _time(shop, record, "balance_deadline"))
    except Invalid as wrong:
        raise _BadColumn(FailureCause.DEPOSIT_WRONG, wrong.field) from None
    if given and not shop.source.payments:
        raise _BadColumn(FailureCause.DEPOSIT_UNSEEN, "deposit")
    return given


def _timers(shop: ConfiguredSource, record: RawRow) -> dict[str, datetime]:
    return {name: time for name, column in _timer_columns(tuple(record)) if (time := _time(shop, record, column))}


@cache
def _timer_columns(columns: tuple[str, ...]) -> list[tuple[str, str]]:
    """Return each timer's name with its column."""
    return list({name: column for column in columns if (name := timer_in_column(column))}.items())


def _attempts(shop: ConfiguredSource, order_no: str, record: RawRow, orders_account: str | None) -> list[NewAttempt]:
    """Parse a reference as an attempt at its account. If it names none, it may be at any account of its order."""
    account = _account(shop, record)
    if not (account or text_of(record["reference"])):  # an outer join that found nothing
        return []
    reference = _column(record, "reference", lambda one: checked_name(text_of(one) or order_no, MAX_REFERENCE_LENGTH))
    accounts = [account] if account else shop.source.accounts_with(orders_account) or [DEFAULT_ACCOUNT]
    return [NewAttempt(one, reference, _time(shop, record, "payable_until")) for one in accounts]


def _with_attempts(row: OrderRow, more: Sequence[NewAttempt]) -> OrderRow:
    # Of two rows for one attempt, the one that can be paid for longer counts.
    in_order = sorted([*row.attempts, *more], key=lambda one: (*one[:2], one.payable_until or row.created_at))
    attempts = tuple({one[:2]: one for one in in_order}.values())
    is_sure = bool(text_of(row.columns.get("account"))) or all(one.account == row.account for one in attempts)
    digest = digest_of(row.digest, attempts)
    return row._replace(attempts=attempts, account=row.account if is_sure else None, digest=digest)


def _account(shop: ConfiguredSource, record: RawRow) -> str | None:
    if (name := text_of(record.get("account"))) and name not in shop.known_accounts:
        raise _BadColumn(FailureCause.UNKNOWN_ACCOUNT, "account")
    return name or None


def _payment(shard: Shard, record: RawRow, account: str | None) -> PaymentRow:
    shop, usual = shard.shop, Kind.REFUND if shard.query == Query.REFUNDS else Kind.PAYMENT
    order_no = _column(record, "order_no", lambda value: checked_name(text_of(value)))
    payment_id = _column(record, "payment_id", lambda value: checked_name(text_of(value), MAX_REFERENCE_LENGTH))
    kind = _column(record, "type", lambda value: _KINDS[text_of(value).lower() or usual])
    amount_minor, currency = _money(shop, record)
    if amount_minor < 0 and kind == Kind.PAYMENT:
        raise _BadColumn(FailureCause.UNREADABLE, "amount")
    at = _needed_time(shop, record, "paid_at")
    movement = Movement(
        kind, (payment_id,), abs(amount_minor), currency, order_no, at, _account(shop, record) or account
    )
    return PaymentRow(shard.query, order_no, _key(record), movement)


def _money(shop: ConfiguredSource, record: RawRow) -> tuple[int, str]:
    currency = _column(record, "currency", lambda value: currency_code(text_of(value) or shop.source.currency or ""))
    is_major = shop.source.amount_unit == "major"
    return _column(record, "amount", lambda value: minor_of(value, currency, is_major=is_major)), currency


def _time(shop: ConfiguredSource, record: RawRow, name: str) -> datetime | None:
    return _column(record, name, lambda value: instant_of(value, shop.zone)) if name in record else None


def _needed_time(shop: ConfiguredSource, record: RawRow, name: str) -> datetime:
    if (instant := _time(shop, record, name)) is None:
        raise _BadColumn(FailureCause.UNREADABLE, name)
    return instant


def _column(record: RawRow, name: str, read: Callable[[Cell], T]) -> T:
    try:
        return read(record.get(name))
    except (ValueError, KeyError, Invalid):
        raise _BadColumn(FailureCause.UNREADABLE, name) from None


def _key(record: RawRow) -> str:
    return "/".join([shown(record[name]) for name in ("order_no", "payment_id", "type") if name in record])


def _problem(shard: Shard, record: RawRow, cause: FailureCause, name: str) -> Problem:
    order_no, value = shown(record["order_no"]), shown(record.get(name))
    return Problem(shard.query.value, shard.label, _key(record), order_no, cause.value, name, value)

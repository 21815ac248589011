"""Reading the rows of a file as checked orders."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, TypeVar

from closeout.clock import MILLISECOND, from_ms
from closeout.errors import Invalid, Refusal
from closeout.names import checked_timer_name
from closeout.orders.alarms import too_many_timers
from closeout.orders.creation import NewOrder, policy_named
from closeout.orders.import_layouts import ORDERS, REASONS, SHOPIFY, STATUS_MEANINGS, WITHOUT_DEADLINE, WOOCOMMERCE
from closeout.orders.import_statuses import find_status_column, status_reader, with_no_unread_status
from closeout.orders.instalments import NewInstalment, deposit_and_balance
from closeout.orders.named_timers import NamedTimer, timer_in_column
from closeout.services.accounts import all_accounts, unknown_account
from closeout.settings import Settings
from closeout.settings.policies import MAX_TIMERS
from closeout.statements import Progress, ReadingOptions
from closeout.statements.formats import table_words
from closeout.statements.tables import columns
from closeout.statements.tables.finding import open_tables
from closeout.statements.tables.grid import Row
from closeout.statements.tables.headers import plain_spelling
from closeout.statements.tables.table import Table
from closeout.store import Store
from closeout.store.tables.orders import CloseReason, State

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class OrderOptions:
    """What a person can say about a file of orders, beyond its reading options."""

    states: Mapping[str, str] = field(default_factory=dict)  # a shop's status word, and one of STATUS_MEANINGS
    policy: str | None = None  # of rows that name none

    def __post_init__(self) -> None:
        for meaning in self.states.values():
            if meaning not in STATUS_MEANINGS:
                raise Invalid(
                    "invalid_state",
                    "%(value)r is not a state. Use one of: %(known)s.",
                    value=meaning[:40],
                    known=", ".join(STATUS_MEANINGS),
                )


class ImportRow(NamedTuple):
    """One checked order of the file. It has only plain values, so that it can be kept in the scratch database."""

    line: int
    order_no: str
    amount_minor: int
    currency: str
    deadline_ms: int
    status: str  # one of STATUS_MEANINGS
    created_ms: int | None
    closed_ms: int | None
    account: str | None
    policy: str | None
    timers: str | None  # JSON: each timer's time in milliseconds, by name
    deposit_minor: int
    balance_deadline_ms: int | None
    pay_on_delivery: bool | None

    @property
    def instalments(self) -> tuple[NewInstalment, ...]:
        deadlines = from_ms(self.deadline_ms), _instant(self.balance_deadline_ms)
        return deposit_and_balance(self.amount_minor, self.deposit_minor, *deadlines) if self.deposit_minor else ()

    @property
    def state(self) -> State:
        return State.CLOSED if self.status in REASONS else State(self.status)

    def new_order(self) -> NewOrder:
        return NewOrder(
            self.order_no,
            self.amount_minor,
            self.currency,
            deadline=from_ms(self.deadline_ms),
            policy=self.policy,
            account=self.account,
            state=self.state,
            created_at=_instant(self.created_ms),
            closed_at=_instant(self.closed_ms),
            close_reason=REASONS.get(self.status, CloseReason.UNPAID),
            imported=True,
            timers=[NamedTimer(*one) for one in json.loads(self.timers).items()] if self.timers else (),
            instalments=self.instalments,
            pay_on_delivery=None if self.pay_on_delivery is None else bool(self.pay_on_delivery),
        )


def read_orders(
    path: Path, options: ReadingOptions, about: OrderOptions, store: Store, progress: Progress
) -> Iterator[ImportRow]:
    with store.read() as tx:
        settings, accounts = tx.settings, all_accounts(tx)
    policy_named(settings, about.policy)
    layouts = [SHOPIFY, WOOCOMMERCE, ORDERS, *([WITHOUT_DEADLINE] if about.policy else [])]
    for table in open_tables(path, layouts, options.with_default_timezone(settings.timezone)):
        table.progress = progress
        yield from _orders(table, about, settings, accounts)


def _orders(table: Table, about: OrderOptions, settings: Settings, accounts: list[str]) -> Iterator[ImportRow]:
    def known_account(account: str) -> str:
        if account not in accounts:
            raise unknown_account(account, "account")
        return account

    def known_policy(policy: str) -> str:
        policy_named(settings, policy)
        return policy

    timers_of = _timers(table, settings)
    is_status_known = table.has("state") or "state" in table.options.without
    if not is_status_known:
        find_status_column(table)
    order_of = columns.name(table, "order_no", required=True)
    currency_of, amount_of = columns.currency(table), columns.amount(table, "amount")
    # A local time is ambiguous when the clocks go back. Take the later instant, so that no order closes early.
    timed_by = "deadline" if table.has("deadline") else "created_at"
    time_of = columns.Times(table, timed_by, table.options.zone, latest=True).read
    created_of, closed_of = _optional_time(table, "created_at"), _optional_time(table, "closed_at")
    status_of = status_reader(table, about.states)
    account_of, policy_of = _optional(table, "account", known_account), _optional(table, "policy", known_policy)
    deposit_of = columns.amount(table, "deposit", required=False)
    balance_deadline_of = _optional_time(table, "balance_deadline", latest=True)
    on_delivery_of = _optional(table, "pay_on_delivery", _flag)
    rows = table.rows(timed_by) if is_status_known else with_no_unread_status(table, timed_by)
    for row in rows if table.layout.hand_made else _without_items(table, rows):
        order_no, currency, policy = order_of(row), currency_of(row), policy_of(row) or about.policy
        if (amount_minor := amount_of(row, currency)) < 0:
            raise table.refusal(
                table.position("amount"), Invalid("negative_amount", "An order's amount cannot be negative.")
            )
        to_pay_ms = 0 if timed_by == "deadline" else policy_named(settings, policy).payment // MILLISECOND
        read = ImportRow(
            table.line,
            order_no,
            amount_minor,
            currency,
            time_of(row) + to_pay_ms,
            status_of(row),
            created_of(row),
            closed_of(row),
            account_of(row),
            policy,
            timers_of(row, policy),
            deposit_of(row, currency),
            balance_deadline_of(row),
            on_delivery_of(row),
        )
        try:
            has_deposit = bool(read.instalments)
        except Refusal as cause:
            raise table.refusal(table.position("deposit"), cause) from None
        yield read if has_deposit else read._replace(deposit_minor=0)


def _without_items(table: Table, rows: Iterator[Row]) -> Iterator[Row]:
    """Yield a shop's rows without those of an order's further items, which repeat or omit its total and status."""
    cells_of = [columns.text(table, one) for one in ("order_no", "amount", "state")]
    last = ["", "", ""]
    apart: dict[str, int] = {}  # the lines of items that do not follow their order, as in a sorted sheet
    for row in rows:
        number, *of_the_order = cells = [cell_of(row) for cell_of in cells_of]
        if any(of_the_order):
            if cells != last:
                yield row
            last = cells
        elif number not in ("", last[0]):
            apart.setdefault(number, table.line)
    for row in table.rows("created_at") if apart else ():
        if cells_of[1](row):
            apart.pop(cells_of[0](row), None)
    if apart:  # an order that has items only
        table.line = min(apart.values())
        raise table.refusal(table.position("amount"), columns.empty_cell())


def _timers(table: Table, settings: Settings) -> Callable[[Row, str | None], str | None]:
    """Return a reader of a row's `timer_NAME` columns, as `ImportRow.timers`. It takes the row's policy too."""
    fields: dict[str, list[int]] = {}
    for position, cell in enumerate(table.header.cells):
        if position not in table.header.taken and (name := timer_in_column(cell)):
            try:
                if (field := f"timer_{checked_timer_name(name)}") in fields or len(fields) == MAX_TIMERS:
                    raise Invalid(
                        "invalid_timers", "Give at most %(limit)s timers, each in one column.", limit=MAX_TIMERS
                    )
            except Refusal as cause:
                raise table.refusal(position, cause) from None
            fields[field] = [position]
    table.header = replace(table.header, positions=table.header.positions | fields)
    readers = {field.removeprefix("timer_"): _optional_time(table, field, latest=True) for field in fields}

    def read(row: Row, policy: str | None) -> str | None:
        times_ms = {name: ms for name, time_of in readers.items() if (ms := time_of(row)) is not None}
        if times_ms and len({*times_ms, *policy_named(settings, policy).timers}) > MAX_TIMERS:
            raise table.refusal(table.position(next(iter(fields))), too_many_timers("timer_NAME"))
        return json.dumps(times_ms) if times_ms else None

    return read


def _flag(cell: str) -> bool:
    if (word := plain_spelling(cell)) not in (*table_words.YES, *table_words.NO):
        raise Invalid("invalid_flag", "%(value)r is neither yes nor no.", value=cell[:40])
    return word in table_words.YES


def _optional(table: Table, field: str, checked: Callable[[str], T]) -> Callable[[Row], T | None]:
    cell_of = columns.text(table, field)

    def read(row: Row) -> T | None:
        try:
            return checked(cell[:200]) if (cell := cell_of(row)) else None
        except Refusal as cause:
            raise table.refusal(table.position(field), cause) from None

    return read


def _optional_time(table: Table, field: str, *, latest: bool = False) -> Callable[[Row], int | None]:
    cell_of, time_of = columns.text(table, field), columns.Times(table, field, table.options.zone, latest=latest).read
    return lambda row: time_of(row) if cell_of(row) else None


def _instant(ms: int | None) -> datetime | None:
    return None if ms is None else from_ms(ms)

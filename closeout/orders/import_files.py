"""Reading orders from a file: Closeout's own table, or the order export of Shopify or WooCommerce."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, TypeVar

from closeout.clock import MILLISECOND, from_ms
from closeout.errors import Invalid, Refusal
from closeout.names import checked_timer_name
from closeout.orders.creation import NewOrder, policy_named
from closeout.orders.instalments import NewInstalment, deposit_and_balance
from closeout.orders.named_timers import NamedTimer, timer_in_column
from closeout.services.accounts import all_accounts, unknown_account
from closeout.settings import Settings
from closeout.settings.policies import MAX_TIMERS
from closeout.statements import Progress, ReadingOptions
from closeout.statements.formats import table_words
from closeout.statements.formats.status_columns import STATUSES, StatusWatch, yes_or_no
from closeout.statements.tables import columns
from closeout.statements.tables.finding import open_tables
from closeout.statements.tables.grid import Row, rows_of
from closeout.statements.tables.headers import Header, Layout, plain_spelling
from closeout.statements.tables.table import Table
from closeout.store import Store
from closeout.store.tables.orders import CloseReason, State

T = TypeVar("T")

# What a status can mean: a state, or the reason for which an order is closed.
_REASONS = {"closed": CloseReason.UNPAID, "cancelled": CloseReason.CANCELLED, "refunded": CloseReason.REFUNDED}
STATUS_MEANINGS = tuple(dict.fromkeys([*map(str, State), *_REASONS]))

_COMMON = {name: name for name in ("currency", "deadline", "created_at", "closed_at", "account", "policy")}
_TERMS = {name: name for name in ("deposit", "balance_deadline", "pay_on_delivery")}
_TIMES = ("deadline", "created_at", "closed_at")
ORDERS = Layout(
    "orders",
    {"order_no": "order_no|order number", "amount": "amount", "state": "state"} | _COMMON | _TERMS,
    required=("order_no", "amount", "deadline"),
    amounts=("amount", "deposit"),
    times=(*_TIMES, "balance_deadline"),
    keywords={"state": STATUS_MEANINGS},
    hand_made=True,
)
# Only for someone who names a policy. Otherwise a deadline under another header would be overlooked.
_WITHOUT_DEADLINE = replace(ORDERS, required=("order_no", "amount", "created_at"))


def _has_headers(*wanted: str) -> Callable[[Header, Sequence[Row]], bool]:
    """Return a test for one of a shop's own headers, in a table that is not in Closeout's form as well."""

    def test(header: Header, _rows: Sequence[Row]) -> bool:
        spelled = set(map(plain_spelling, header.cells))
        return not spelled.isdisjoint(map(plain_spelling, wanted)) and not spelled >= {"amount", "deadline"}

    return test


SHOPIFY = Layout(
    "Shopify",
    _COMMON
    | {"order_no": "Name", "amount": "Total", "state": "Financial Status"}
    | {"closed_at": "Cancelled at", "fulfillment": "Fulfillment Status"},
    required=("order_no", "amount", "state", "created_at"),
    amounts=("amount",),
    times=_TIMES,
    confirmed_by=_has_headers("Financial Status"),
)
# WooCommerce has no export of its own. These are the headers of its usual export plugins.
WOOCOMMERCE = Layout(
    "WooCommerce",
    _COMMON
    | {"order_no": "Order Number|Order ID", "amount": "Order Total Amount|Order Total", "state": "Order Status|Status"}
    | {"currency": "Order Currency|Currency", "created_at": "Order Date"},
    required=("order_no", "amount", "state", "created_at"),
    amounts=("amount",),
    times=_TIMES,
    confirmed_by=_has_headers("Order Total Amount", "Order Total"),
)


def _words(**by_meaning: str) -> dict[str, str]:
    return {plain_spelling(word): meaning for meaning, words in by_meaning.items() for word in words.split("|")}


# WooCommerce's words mean something else in other shops ("processing" is paid), so elsewhere they need its prefix.
_WOOCOMMERCE_WORDS = _words(
    pending="pending|Pending payment|on-hold",
    paid="processing",
    completed="completed",
    closed="failed|checkout-draft|draft",
    cancelled="cancelled|trash",
    refunded="refunded",
)
_PLAIN_WORDS = {f"wc{word}": meaning for word, meaning in _WOOCOMMERCE_WORDS.items()} | _words(
    pending="pending|unpaid|Pending payment|Awaiting payment|待支付|待付款|未支付|未付款|offen|unbezahlt|ausstehend",
    paid="paid|已支付|已付款|待发货|bezahlt",
    shipped="shipped|已发货|待收货|versendet|versandt",
    completed="completed|complete|已完成|交易完成|abgeschlossen",
    closed="closed|已关闭|交易关闭",
    cancelled="cancelled|canceled|已取消|storniert",
    refunded="refunded|已退款|erstattet",
)
_SHOPIFY_WORDS = _words(
    pending="partially_paid|due|overdue|expired", paid="authorized|partially_refunded", cancelled="voided"
)
_WORDS = {SHOPIFY: _PLAIN_WORDS | _SHOPIFY_WORDS, WOOCOMMERCE: _PLAIN_WORDS | _WOOCOMMERCE_WORDS}
_HAS_LEFT = ("fulfilled", "partial", "partiallyfulfilled")

_STATUS_HEADERS = ("status", "orderstatus", "orderstate", "状态", "订单状态")
_LIKE_A_STATUS = re.compile(r"status|statut|estado|stato$|状态|^(is)?paid\??$")
_ANY_STATUS = STATUSES.union(_WORDS[WOOCOMMERCE])
_STILL_UNPAID = frozenset(["open", *(word for word, meaning in _PLAIN_WORDS.items() if meaning == "pending")])
_WORDS_SHOWN = 10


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
        return State.CLOSED if self.status in _REASONS else State(self.status)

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
            close_reason=_REASONS.get(self.status, CloseReason.UNPAID),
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
    layouts = [SHOPIFY, WOOCOMMERCE, ORDERS, *([_WITHOUT_DEADLINE] if about.policy else [])]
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

    timers_of = _timers(table)
    is_status_known = table.has("state") or "state" in table.options.without
    if not is_status_known:
        _find_status_column(table)
    order_of = columns.name(table, "order_no", required=True)
    currency_of, amount_of = columns.currency(table), columns.amount(table, "amount")
    # A local time is ambiguous when the clocks go back. Take the later instant, so that no order closes early.
    timed_by = "deadline" if table.has("deadline") else "created_at"
    time_of = columns.Times(table, timed_by, table.options.zone, latest=True).read
    created_of, closed_of = _optional_time(table, "created_at"), _optional_time(table, "closed_at")
    status_of = _statuses(table, about)
    account_of, policy_of = _optional(table, "account", known_account), _optional(table, "policy", known_policy)
    deposit_of = columns.amount(table, "deposit", required=False)
    balance_deadline_of = _optional_time(table, "balance_deadline", latest=True)
    on_delivery_of = _optional(table, "pay_on_delivery", _flag)
    rows = table.rows(timed_by) if is_status_known else _with_no_unread_status(table, timed_by)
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
            timers_of(row),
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


def _find_status_column(table: Table) -> None:
    """Take the one column that is headed as the order's status, or refuse the file if another may hold it.

    To ignore such a column would import paid orders as pending, and their timers would close them.
    """
    headers = {at: plain_spelling(cell) for at, cell in enumerate(table.header.cells) if at not in table.header.taken}
    named = [at for at, header in headers.items() if header in _STATUS_HEADERS]
    possible = [at for at, header in headers.items() if at in named or _LIKE_A_STATUS.search(header)]
    if len(possible) == len(named) == 1:
        table.header = replace(table.header, positions=table.header.positions | {"state": named})
    elif possible:
        raise _status_may_be_in(table, [table.header.cells[at].strip() for at in possible])


def _with_no_unread_status(table: Table, key: str) -> Iterator[Row]:
    """Yield the rows, but refuse the file once a column that is not read shows that some orders are not pending."""
    watch = StatusWatch(table.header.cells, table.header.taken, _ANY_STATUS, harmless=_STILL_UNPAID)
    for batch in table.batches(key):
        if found := watch.found_in(batch.rows):
            raise _status_may_be_in(table, found)
        yield from batch


def _status_may_be_in(table: Table, headers: list[str]) -> Refusal:
    refusal = Invalid(
        "unknown_table",
        "The orders' status may be in: %(columns)s. Say which column holds it, or that none does.",
        field="state",
        columns=", ".join(header[:40] for header in headers[:_WORDS_SHOWN]),
    )
    return table.placed(refusal)


def _statuses(table: Table, about: OrderOptions) -> Callable[[Row], str]:
    """Return a reader of what a row's status means, as one of STATUS_MEANINGS."""
    given = {plain_spelling(word): meaning for word, meaning in about.states.items()}
    words = {"": State.PENDING.value} | _WORDS.get(table.layout, _PLAIN_WORDS)
    if table.has("state") and yes_or_no(table.header.cells[table.position("state")])[0] == table_words.YES:
        words |= dict.fromkeys(table_words.YES, "paid") | dict.fromkeys(table_words.NO, "pending")
    words |= given
    cell_of, fulfillment_of = columns.text(table, "state"), columns.text(table, "fulfillment")
    cancelled_of = columns.text(table, "closed_at" if table.layout is SHOPIFY else "")

    def read(row: Row) -> str:
        if (meaning := words.get(plain_spelling(cell_of(row)))) is None:
            raise _unknown_statuses(table, cell_of(row), words)
        if meaning in _REASONS:
            return meaning
        if cancelled_of(row):
            return "cancelled"
        # Goods that have left, as with cash on delivery, must not be released as an unpaid order's stock.
        has_left = meaning != State.COMPLETED and plain_spelling(fulfillment_of(row)) in _HAS_LEFT
        return State.SHIPPED.value if has_left else meaning

    return read


def _unknown_statuses(table: Table, first: str, words: Mapping[str, str]) -> Refusal:
    """Return a refusal that lists the file's unknown status words, so that one answer is enough."""
    unknown = {first[:40]: None}
    for row in rows_of(table.grid, table.line):
        for cell in table.header.values("state", [row]):
            if plain_spelling(cell) not in words and len(unknown) < _WORDS_SHOWN:
                unknown[cell[:40]] = None
    cause = Invalid(
        "unknown_state",
        "Say which state each of these statuses means: %(values)s. The states are: %(known)s.",
        values=", ".join(map(repr, unknown)),
        known=", ".join(STATUS_MEANINGS),
    )
    return table.refusal(table.position("state"), cause)


def _timers(table: Table) -> Callable[[Row], str | None]:
    """Return a reader of a row's `timer_NAME` columns, as `ImportRow.timers`."""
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

    def read(row: Row) -> str | None:
        times_ms = {name: ms for name, time_of in readers.items() if (ms := time_of(row)) is not None}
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

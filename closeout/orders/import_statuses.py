"""Finding the column that holds the status of imported orders, and reading what its words mean."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from closeout.errors import Invalid, Refusal
from closeout.orders.import_layouts import REASONS, SHOPIFY, STATUS_MEANINGS, WOOCOMMERCE
from closeout.statements.formats import table_words
from closeout.statements.formats.status_columns import STATUSES, StatusWatch, yes_or_no
from closeout.statements.tables import columns
from closeout.statements.tables.grid import Row, rows_of
from closeout.statements.tables.headers import plain_spelling
from closeout.statements.tables.table import Table
from closeout.store.tables.orders import State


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


def find_status_column(table: Table) -> None:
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


def with_no_unread_status(table: Table, key: str) -> Iterator[Row]:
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


def status_reader(table: Table, states: Mapping[str, str]) -> Callable[[Row], str]:
    """Return a reader of what a row's status means, as one of STATUS_MEANINGS."""
    given = {plain_spelling(word): meaning for word, meaning in states.items()}
    words = {"": State.PENDING.value} | _WORDS.get(table.layout, _PLAIN_WORDS)
    if table.has("state") and yes_or_no(table.header.cells[table.position("state")])[0] == table_words.YES:
        words |= dict.fromkeys(table_words.YES, "paid") | dict.fromkeys(table_words.NO, "pending")
    words |= given
    cell_of, fulfillment_of = columns.text(table, "state"), columns.text(table, "fulfillment")
    cancelled_of = columns.text(table, "closed_at" if table.layout is SHOPIFY else "")

    def read(row: Row) -> str:
        if (meaning := words.get(plain_spelling(cell_of(row)))) is None:
            raise _unknown_statuses(table, cell_of(row), words)
        if meaning in REASONS:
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

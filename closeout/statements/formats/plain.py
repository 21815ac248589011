"""Closeout's own plain table, a bank's table, and any other table whose columns a person has mapped."""

from collections.abc import Callable, Iterator
from functools import partial

from closeout.errors import Invalid, Refusal
from closeout.names import MAX_TEXT_LENGTH
from closeout.statements.formats import table_words as words
from closeout.statements.formats.bank_entries import BankEntries
from closeout.statements.formats.reader import Columns, FormatReader, Meaning
from closeout.statements.formats.status_columns import STATUSES, StatusWatch
from closeout.statements.formats.table_rows import QUARTER_HOUR_MS, TableRows, is_midnight
from closeout.statements.lines import Line, PaymentBatch
from closeout.statements.tables import columns
from closeout.statements.tables.headers import Layout, VagueColumn, spellings
from closeout.statements.tables.table import Batch, Table

_STATUS = VagueColumn("State|Info|Result|Outcome|结果|交易结果", STATUSES)
_KINDS = ("payment", "refund", "chargeback")

PLAIN = Layout(
    "table",
    {
        "order_no": "order_no|order number",
        "payment_id": "payment_id",
        "amount": "amount",
        "currency": "currency",
        "paid_at": "paid_at",
        "type": "type",
        "fee": "fee|手续费",
        "payout_id": "payout_id",
        "remark": "text",  # as the field `text`, it would make the table a bank's
        "status": words.STATUS_HEADERS,
        "direction": words.DIRECTION_HEADERS,
        "refunded": words.REFUNDED_HEADERS,
        **dict.fromkeys(("time", "payer", "credit", "debit"), ""),
    },
    required=("order_no", "amount", "paid_at"),
    amounts=("amount", "credit", "debit", "refunded"),
    times=("paid_at",),
    on_request=("time", "payer", "credit", "debit"),
    keywords={"type": _KINDS},
    hand_made=True,
    vague={"status": _STATUS, "direction": VagueColumn("direction", words.CREDITS | words.DEBITS)},
    in_place_of={"amount": ("credit", "debit")},
)
BANK = Layout(
    "bank's table",
    {
        **{field: headers for field, headers in PLAIN.columns.items() if field != "remark"},
        "text": words.TEXT_HEADERS,
        "payer": words.PAYER_HEADERS,
        "payee": words.PAYEE_HEADERS,
        "amount": words.AMOUNT_HEADERS,
        "credit": words.CREDIT_HEADERS,
        "debit": words.DEBIT_HEADERS,
        "currency": words.CURRENCY_HEADERS,
        "paid_at": words.DATE_HEADERS,
        "time": words.TIME_HEADERS,
    },
    required=("text", "amount", "paid_at"),
    amounts=PLAIN.amounts,
    times=PLAIN.times,
    # A bank's types say how money moved, such as by card, and not what for. Its fees are not a gateway's.
    on_request=("type", "fee", "payout_id"),
    hand_made=True,
    vague={
        "status": _STATUS,
        "type": VagueColumn("type", spellings("|".join(_KINDS))),
        "direction": VagueColumn(
            "|direction|Type|Transaction type|Umsatztyp|Typ|Kennzeichen|交易类型|类型|方向",
            words.CREDITS | words.DEBITS,
        ),
    },
    in_place_of=PLAIN.in_place_of,
    evidence=words.BANK_HEADERS,
    repeatable=("text", "currency", "payer", "payee"),
)


class PlainReader(FormatReader):
    format = "plain"
    layouts = (PLAIN, BANK)

    def __init__(self) -> None:
        super().__init__()
        self._entries = BankEntries()

    def lines(self, table: Table) -> Iterator[Line | PaymentBatch]:
        self.zone = table.options.zone
        _check_ids(table)
        rows = TableRows(table, self._entries)
        columns_of = _column_reader(table, rows)
        for batch in _with_no_unread_status(table, table.batches("paid_at", aside=rows.is_note)):
            if read := columns_of(batch):
                yield from read.parts(partial(_completed, rows, batch))
            else:
                for row in batch:
                    yield from rows.lines(row)


def _check_ids(table: Table) -> None:
    """Refuse a plain table with no ids, unless a person has mapped its columns or has said that it has none."""
    options = table.options
    if table.layout is PLAIN and not (table.has("payment_id") or options.columns or "payment_id" in options.without):
        refusal = Invalid(
            "unknown_table",
            "The header in line %(line)s has no column for payment_id. Say which column holds the payments' ids, or"
            " choose no column: each payment is then known by its order, amount and time.",
            field="payment_id",
            line=table.header.line,
        )
        raise table.placed(refusal)


def _with_no_unread_status(table: Table, batches: Iterator[Batch]) -> Iterator[Batch]:
    """Yield the batches, but refuse the file once a column that is not read shows that some rows moved no money."""
    if table.has("status") or "status" in table.options.without:
        yield from batches
        return
    watch = StatusWatch(table.header.cells, table.header.taken, STATUSES, harmless=words.MOVED)
    for batch in batches:
        if found := watch.found_in(batch.rows):
            refusal = Invalid(
                "unknown_table",
                "The column %(column)s seems to hold a status, but is not read, so failed payments would count too."
                " Confirm it as the status, or choose no column.",
                field="status",
                column=found[0][:200],
            )
            raise table.placed(refusal)
        yield batch


def _column_reader(table: Table, rows: TableRows) -> Callable[[Batch], Columns | None]:
    """Return the fast reader of whole columns. It gives None for a batch that must be read row by row."""
    if rows.is_bank or table.has("payer"):
        return lambda _: None
    orders_of, ids_of = columns.names(table, "order_no", max_length=MAX_TEXT_LENGTH), columns.names(table, "payment_id")
    currencies_of = columns.repeating(table, "currency", rows.currency_of)
    amounts_of = columns.amounts(table, "amount")
    has_remarks = table.has("remark")
    rare = [table.position(field) for field in ("direction", "refunded") if table.has(field)]

    def read(batch: Batch) -> Columns | None:
        if any(set(batch.cells(position)) - {"", "0", "0.00", "0,00"} for position in rare):
            return None
        try:
            currencies, ids = currencies_of(batch), ids_of(batch)
            amounts, instants = amounts_of(batch, currencies), rows.times.read_all(batch)
            named = _meanings(batch, rows), orders_of(batch), ids
            settlements = rows.settlements.of_batch(batch, amounts, currencies)
        except Refusal:  # the row at fault may be a fee or a footer, which refuses nothing
            return None
        if has_remarks and not all(named[1]):
            return None
        possible = {at_ms for at_ms in instants if not at_ms % QUARTER_HOUR_MS}
        dates = frozenset(at_ms for at_ms in possible if is_midnight(at_ms, table.options.zone))
        return Columns(batch, *named, amounts, currencies, instants, [""] * len(ids), dates, settlements)

    return read


def _meanings(batch: Batch, rows: TableRows) -> list[Meaning]:
    table = batch.table
    if not (table.has("type") and table.has("status")):
        return columns.repeating(table, "type" if table.has("type") else "status", rows.meaning_of)(batch)
    pairs = list(zip(batch.cells(table.position("type")), batch.cells(table.position("status")), strict=True))
    meanings = {pair: rows.meaning_of(row) for pair, row in dict(zip(pairs, batch.rows, strict=True)).items()}
    return list(map(meanings.__getitem__, pairs))


def _completed(rows: TableRows, batch: Batch, line: Line, place: int) -> Line:
    row, completed = batch.row(place), rows.completed(line)
    if line.kind is None:
        return rows.settled_alone(row, completed, rows.meaning_of(row))
    if line.settlement and completed.kind:  # only by now is its direction known
        return completed.settled(line.settlement.fee_minor, line.settlement.payout_id)
    return completed._replace(settlement=None) if line.settlement else completed

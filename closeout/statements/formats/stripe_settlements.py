"""What the rows of Stripe's files did to the balance: their fees, their converted amounts and their payouts."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, tzinfo

from closeout.errors import Refusal
from closeout.movements import PAYOUT_KINDS, BalanceKind, Kind
from closeout.statements.formats.other_rows import read_row
from closeout.statements.formats.reader import Meaning, distinct
from closeout.statements.lines import Line, Settlement
from closeout.statements.tables import columns
from closeout.statements.tables.fees import Fees
from closeout.statements.tables.grid import Row
from closeout.statements.tables.headers import plain_spelling, spellings
from closeout.statements.tables.table import Table

_NOT_SENT = spellings("failed|canceled|cancelled")
# How long a payment may take to become available, if the file does not say. Bank debits take longest.
_USUAL_DELAY_MS = 7 * 86_400_000

Settler = Callable[[Row, Line, Meaning], Line]


def zone_of(table: Table, field: str) -> tzinfo:
    """Return the zone of a column's times. A header without "UTC" has those of whoever asked for the report."""
    return UTC if "utc" in plain_spelling(table.header.cells[table.position(field)]) else table.options.zone


def payout_lines(table: Table) -> Iterator[Line]:
    """Yield a line for each payout in a file of payouts, and another for the reversal of one that failed."""
    id_of, state_of = columns.name(table, "payment_id"), columns.text(table, "state")
    category_of, trace_of = columns.text(table, "category"), columns.name(table, "trace_id", free_text=True)
    currency_of, gross_of, fee_of = columns.currency(table), columns.amount(table, "gross"), Fees(table, "fee").read
    time_of = columns.Times(table, "created", zone_of(table, "created")).read
    due_of, reversed_of = _optional_time(table, "arrives_on"), _optional_time(table, "reversed_at")

    def line_of(row: Row, meaning: Meaning) -> Line:
        currency, kind = currency_of(row), meaning.balance or BalanceKind.PAYOUT
        amount, at_ms = abs(gross_of(row, currency)), time_of(row)
        fee = abs(fee_of(row, currency) or 0) * (1 if kind is BalanceKind.PAYOUT else -1)
        settlement = Settlement.alone(kind, currency, amount, fee, own_id=id_of(row), related_id=trace_of(row))
        line = Line(table.line, None, None, distinct(id_of(row)), (), amount, currency, at_ms, raw_type=kind.value)
        return line._replace(settlement=settlement._replace(due_ms=due_of(row)))

    for row in table.rows("created"):
        kind = BalanceKind.PAYOUT_REVERSAL if category_of(row) == "payout_reversal" else BalanceKind.PAYOUT
        line = read_row(table, row, Meaning(None, kind.value, balance=kind), line_of)
        yield line
        if line.settlement and kind is BalanceKind.PAYOUT and plain_spelling(state_of(row)) in _NOT_SENT:
            reversal = line_of(row, Meaning(None, balance=BalanceKind.PAYOUT_REVERSAL))
            yield reversal._replace(at_ms=reversed_of(row) or line.at_ms)


def settler_of_balance(table: Table, excerpts: set[str]) -> Settler:
    """Return a function that gives its settlement to a line of an itemized report or of the balance history."""
    currency_of, gross_of = columns.currency(table), columns.amount(table, "gross")
    fee_of, net_of = Fees(table, "fee").read, Fees(table, "net").read
    source_of, transaction_of = columns.name(table, "payment_id"), columns.name(table, "transaction_id")
    payout_of, due_of = columns.name(table, "payout_id"), _optional_time(table, "arrives_on")
    trace_of, gross_cell = columns.name(table, "trace_id", free_text=True), columns.text(table, "gross")
    charged_of = Fees(table, "gross").read  # for a fee that stands alone, which may have a fraction of a cent

    def settle(row: Row, line: Line, meaning: Meaning) -> Line:
        if not gross_cell(row):
            return line
        currency, payout_id, kind = currency_of(row), payout_of(row), meaning.balance or BalanceKind.OTHER
        is_fee = not line.kind and kind is BalanceKind.FEE
        gross = (charged_of(row, currency, payout_id) or 0) if is_fee else gross_of(row, currency)
        if (fee := fee_of(row, currency, payout_id)) is None and (net := net_of(row, currency, payout_id)) is not None:
            fee = gross - net
        if line.kind:
            settlement = Settlement(
                currency, -abs(gross) if line.signed_minor < 0 else abs(gross), fee, payout_id or None
            )
        elif kind in PAYOUT_KINDS:
            own_id = source_of(row) or (payout_id if kind is BalanceKind.PAYOUT else "") or transaction_of(row)
            ids = {"own_id": own_id, "payout_id": payout_id, "related_id": trace_of(row)}
            settlement = Settlement.alone(kind, currency, gross, fee, **ids)
        else:
            settlement = Settlement.alone(kind, currency, gross, fee, own_id=transaction_of(row), payout_id=payout_id)
        due_ms = due_of(row) if settlement.payout_id else None
        return line._replace(settlement=settlement._replace(due_ms=due_ms, is_excerpt=payout_id in excerpts))

    return settle


def excerpts_in_history(lines: Iterable[Line]) -> set[str]:
    """Return the payouts of which a balance history may list only some lines, since it is cut to a range of days.

    A payout is whole if the file has the payout itself, and either goes back far enough before the previous one, or
    has lines for all of its amount.
    """
    sent: dict[str, tuple[int, Settlement]] = {}
    sums, first_ms = Counter[str](), 2**62
    for line in lines:
        first_ms = min(first_ms, line.at_ms or first_ms)
        if line.at_ms and (settlement := line.settlement) and settlement.payout_id:
            if settlement.kind is BalanceKind.PAYOUT:
                sent[settlement.payout_id] = line.at_ms, settlement
            else:
                sums[settlement.payout_id] += settlement.net_minor
    excerpts, previous_ms = set(sums), dict[str, int]()
    for at_ms, payout in sorted(sent.values(), key=lambda one: one[0]):
        goes_back = previous_ms.get(payout.currency, 0) >= first_ms + _USUAL_DELAY_MS
        if goes_back or sums[payout.payout_id or ""] >= -payout.net_minor:
            excerpts.discard(payout.payout_id or "")
        previous_ms[payout.currency] = at_ms
    return excerpts


class ExportedPayments:
    """Gives their settlements to the lines of the payments export, whose fee is in the converted currency."""

    def __init__(self, table: Table) -> None:
        self._currency_of = columns.currency(table, "converted_currency") if table.has("converted_currency") else None
        self._converted_cell, self._converted_of = columns.text(table, "converted"), columns.amount(table, "converted")
        self._refunded_of = columns.amount(table, "converted_refunded", required=False)
        # Stripe's other files state the fee with its tax, which leaves the balance too.
        self._fee_of = Fees(table, "fee", "fee_tax").read
        self._payout_of = columns.name(table, "payout_id", free_text=True)

    def payment(self, row: Row, line: Line) -> Line:
        currency, gross = line.currency, line.amount_minor
        if self._currency_of and self._converted_cell(row):
            currency = self._currency_of(row)
            gross = self._converted_of(row, currency)
        # The export does not say which payout a refund or a dispute is in.
        money = currency, gross, self._fee_of(row, currency), self._payout_of(row) or None
        return line._replace(settlement=Settlement(*money, is_excerpt=bool(money[-1])))

    def taken_back(self, row: Row, payment: Line, line: Line) -> Line:
        """Settle the sum refunded, or a dispute. Where the row does not convert it, the payment's rate does."""
        if not (paid := payment.settlement) or paid.currency == payment.currency or not payment.amount_minor:
            return line._replace(settlement=None)
        stated = self._refunded_of(row, paid.currency) if line.kind is Kind.REFUND else 0
        gross = stated or line.amount_minor * paid.gross_minor // payment.amount_minor
        return line.settled(None, gross_minor=gross, currency=paid.currency)


def _optional_time(table: Table, field: str) -> Callable[[Row], int | None]:
    """Return a reader of a time that no money depends on. It gives None for a cell that it cannot read."""
    if not table.has(field):
        return lambda _: None
    cell_of, time_of = columns.text(table, field), columns.Times(table, field, zone_of(table, field)).read

    def read(row: Row) -> int | None:
        try:
            return time_of(row) if cell_of(row) else None
        except Refusal:
            return None

    return read

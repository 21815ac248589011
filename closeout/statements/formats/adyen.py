"""Adyen's settlement details report and payment accounting report."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from closeout.movements import PAYOUT_KINDS, BalanceKind, IdKind, Kind
from closeout.statements.formats.other_rows import read_row
from closeout.statements.formats.reader import FormatReader, Meaning, MeaningOf, Vocabulary, derived_id, distinct
from closeout.statements.lines import ControlTotal, Line, Settlement
from closeout.statements.tables import columns
from closeout.statements.tables.fees import Fees
from closeout.statements.tables.grid import Row, whole_rows
from closeout.statements.tables.headers import Layout
from closeout.statements.tables.table import Table

_BOTH = {"order_no": "Merchant Reference", "payment_id": "Psp Reference", "zone": "TimeZone"}
_FEES = {"commission": "Commission", "markup": "Markup", "scheme_fees": "Scheme Fees", "interchange": "Interchange"}
SETTLEMENT = Layout(
    "settlement details",
    {
        **_BOTH,
        "booked_at": "Creation Date",
        "record": "Type",
        "modification_id": "Modification Reference",
        "currency": "Gross Currency",
        "debit": "Gross Debit (GC)",
        "credit": "Gross Credit (GC)",
        "net_currency": "Net Currency",
        "net_debit": "Net Debit (NC)",
        "net_credit": "Net Credit (NC)",
        **{field: f"{header} (NC)" for field, header in _FEES.items()},
        "merchant": "Merchant Account",
        "batch": "Batch Number",
    },
    required=("order_no", "payment_id", "booked_at", "record", "currency", "debit", "credit"),
    amounts=("debit", "credit", "net_debit", "net_credit"),
    times=("booked_at",),
)
ACCOUNTING = Layout(
    "payment accounting",
    {
        **_BOTH,
        "booked_at": "Booking Date",
        "record": "Record Type",
        "modification_id": "Modification Psp Reference",
        "currency": "Payment Currency",
        "captured": "Captured (PC)",
        "original": "Original Amount",
        "main_currency": "Main Currency",
        "main": "Main Amount",
        "net_currency": "Settlement Currency",
        "payable": "Payable (SC)",
        **{field: f"{header} (SC)" for field, header in _FEES.items()},
    },
    required=("order_no", "payment_id", "booked_at", "record", "currency", "captured"),
    amounts=("captured", "original", "main"),
    times=("booked_at",),
)

_CHARGEBACKS = "Chargeback|SecondChargeback|ChargebackExternally"
_SETTLEMENT_TYPES = Vocabulary(
    {
        Kind.PAYMENT: "Settled|SettledExternally",
        Kind.REFUND: "Refunded|RefundedExternally",
        Kind.CHARGEBACK: _CHARGEBACKS,
    },
    reversals={Kind.REFUND_REVERSAL: "RefundedReversed", Kind.CHARGEBACK_REVERSAL: "ChargebackReversed"},
    balance={BalanceKind.FEE: "Fee|InvoiceDeduction|MiscCosts|PaymentCost", BalanceKind.PAYOUT: "MerchantPayout"},
    other="Balancetransfer|DepositCorrection|ReserveAdjustment|ManualCorrected",
)
_TRANSFER_ID = re.compile(r"\bTX\w{1,60}", re.ASCII)  # which the bank's statement repeats
# A payment has a row for each state that it passes, in any order and perhaps in several files. Only one is counted.
_ACCOUNTING_TYPES = Vocabulary(
    {Kind.PAYMENT: "SentForSettle", Kind.REFUND: "SentForRefund", Kind.CHARGEBACK: _CHARGEBACKS},
    reversals={
        Kind.REFUND: "CaptureFailed",
        Kind.REFUND_REVERSAL: "RefundFailed|RefundedReversed",
        Kind.CHARGEBACK_REVERSAL: "ChargebackReversed",
    },
    other="Received|Authorised|AuthorisedPending|Settled|SettledBulk|SettledExternally|Refunded|RefundedBulk"
    "|RefundedExternally|Refused|Retried|Cancelled|Expired|Error",
)


class AdyenReader(FormatReader):
    format = "adyen"
    layouts = overlapping = (SETTLEMENT, ACCOUNTING)
    # A PSP reference. Partial captures share one. A shop's own id of that length begins with a prefix or a year.
    id_kinds = (IdKind("adyen", re.compile(r"(?!(?:[A-Z]{1,8}|2)\d+$)[A-Z0-9]{16}", re.ASCII), ()),)

    def lines(self, table: Table) -> Iterator[Line]:
        return self._settlement(table) if table.layout is SETTLEMENT else self._accounting(table)

    def _settlement(self, table: Table) -> Iterator[Line]:
        self.lists_every_payment = False
        meaning_of, rows = _SETTLEMENT_TYPES.column(table, "record"), _Rows(table)
        gross, net = (
            _Money(table, "currency", "credit", "debit"),
            _Money(table, "net_currency", "net_credit", "net_debit"),
        )
        credits: Counter[str] = Counter()
        debits: Counter[str] = Counter()
        fee_of, type_of = Fees(table, *_FEES).read, columns.text(table, "record")
        batches = _Batches(table, meaning_of)

        def line_of(row: Row, meaning: Meaning) -> Line:
            net_currency, net_credit, net_debit = net.read(row)
            credits[net_currency] += net_credit
            debits[net_currency] += net_debit
            currency, credit, debit = gross.read(row, required=meaning.kind is not None)
            net_minor, payout_id = net_credit - net_debit, batches.payout_of(row)
            line = rows.line(row, meaning, currency or net_currency, credit - debit if currency else net_minor)
            if line.kind is None:
                return line._replace(settlement=batches.alone(row, meaning, net_currency, net_minor))
            is_external = type_of(row).lower().endswith("externally")  # another acquirer pays it out
            if not (net_currency or is_external):
                return line
            net_currency = net_currency or currency
            if net_currency == currency and not is_external:
                return line.settled(line.signed_minor - net_minor, payout_id)
            fee = fee_of(row, net_currency, payout_id)
            return line._replace(settlement=Settlement(net_currency, net_minor + (fee or 0), fee, payout_id or None))

        yield from (read_row(table, row, meaning_of(row), line_of) for row in table.rows("booked_at"))
        # In a complete batch, debits equal credits: all that came in is paid out or carried over.
        self.checks.extend(
            ControlTotal("Net Debit (NC)", credits[code], debits[code], code) for code in credits if code
        )

    def _accounting(self, table: Table) -> Iterator[Line]:
        meaning_of, rows = _ACCOUNTING_TYPES.column(table, "record"), _Rows(table)
        buyers, main = _Money(table, "currency", "captured", "original"), _Money(table, "main_currency", "main", "")
        payable, fee_of = _Money(table, "net_currency", "payable", ""), Fees(table, *_FEES).read

        def line_of(row: Row, meaning: Meaning) -> Line:
            # Main Amount is the last resort: once settled, it is net of fees.
            currency, captured, original = buyers.read(row, required=meaning.kind is not None and not table.has("main"))
            if not (amount := captured or original):
                currency, amount, _ = main.read(row, required=meaning.kind is not None and table.has("main"))
            line = rows.line(row, meaning, currency or buyers.read(row)[0], amount)
            self.zone = rows.times.zone
            net_currency, net_minor, _ = payable.read(row) if line.kind else ("", 0, 0)
            if not net_currency:
                return line
            fee = fee_of(row, net_currency)
            gross = None if net_currency == line.currency else net_minor + (fee or 0)
            return line.settled(fee, gross_minor=gross, currency=net_currency)

        return (read_row(table, row, meaning_of(row), line_of) for row in table.rows("booked_at"))


class _Money:
    """Reads two amount columns and their currency. Rows about the account, not an order, leave some of them empty."""

    def __init__(self, table: Table, currency_field: str, *fields: str) -> None:
        self._table, self._field = table, fields[0]
        self._currency_of = columns.currency(table, currency_field) if table.has(currency_field) else None
        self._cells = [columns.text(table, field) for field in fields]
        self._first, self._second = (columns.amount(table, field, required=False) for field in fields)

    def read(self, row: Row, *, required: bool = False) -> tuple[str, int, int]:
        if self._currency_of and any(cell_of(row) for cell_of in self._cells):
            currency = self._currency_of(row)
            return currency, self._first(row, currency), self._second(row, currency)
        if required:
            raise self._table.refusal(self._table.position(self._field), columns.empty_cell())
        return "", 0, 0


class _Batches:
    """The payout of each batch in a settlement report. Its row comes last, so finding it takes an extra pass."""

    def __init__(self, table: Table, meaning_of: MeaningOf) -> None:
        self._key_of = [columns.text(table, field) for field in ("merchant", "batch", "net_currency")]
        self._number_of, self._text_of = columns.text(table, "batch"), columns.text(table, "modification_id")
        self._time_of, debit_of = columns.text(table, "booked_at"), columns.text(table, "net_debit")
        found = defaultdict[tuple[str, ...], set[str]](set)
        for row in whole_rows(table.grid, table.header.line, len(table.header.cells)):
            if meaning_of(row).balance is BalanceKind.PAYOUT and debit_of(row).strip("0.,"):
                found[self._key(row)].add(self._id_of(row))
        # Where a batch is split among several transfers, the report does not say which line is in which.
        self._payouts = {key: min(ids) for key, ids in found.items() if len(ids) == 1}

    def payout_of(self, row: Row) -> str:
        return self._payouts.get(self._key(row), "")

    def alone(self, row: Row, meaning: Meaning, currency: str, net_minor: int) -> Settlement | None:
        """Return the settlement of a row that is no order's money."""
        kind = meaning.balance or BalanceKind.OTHER
        if kind is BalanceKind.PAYOUT and net_minor > 0:
            kind = BalanceKind.PAYOUT_REVERSAL
        own_id = self._id_of(row) if kind in PAYOUT_KINDS else ""
        settlement = Settlement.alone(kind, currency, net_minor, own_id=own_id, payout_id=self.payout_of(row))
        return settlement if net_minor else None

    def _key(self, row: Row) -> tuple[str, ...]:
        return tuple(cell_of(row) for cell_of in self._key_of)

    def _id_of(self, row: Row) -> str:
        if transfer_id := _TRANSFER_ID.search(self._text_of(row)):
            return transfer_id[0]
        if (number := self._number_of(row)).isdecimal():
            return f"batch {number[:20]}"
        return derived_id(self._key(row), self._text_of(row), self._time_of(row))


class _Rows:
    """Builds a line from the columns that the two reports have in common."""

    def __init__(self, table: Table) -> None:
        self.times = columns.Times(table, "booked_at", table.options.zone, zone_field="zone")
        self._table = table
        self._order_of = columns.name(table, "order_no", free_text=True)
        self._psp_of = columns.name(table, "payment_id")
        self._modification_of = columns.name(table, "modification_id")

    def line(self, row: Row, meaning: Meaning, currency: str, amount: int) -> Line:
        kind, raw_type, unknown, _ = meaning
        order_no, at_ms = self._order_of(row) or None, self.times.read(row)
        ids, related = distinct(self._psp_of(row)), distinct()
        if kind and kind is not Kind.PAYMENT:  # on other rows the modification is free text
            ids, related = distinct(self._modification_of(row)), ids
        if kind and not ids:
            ids = (derived_id(kind, order_no, related, amount, currency, at_ms),)
        number = self._table.line
        return Line(number, kind, order_no, ids, related, abs(amount), currency, at_ms, False, raw_type, unknown)

"""Reading one row of a plain, mapped or bank's table: what it means, which way its money went, and its id."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import time, tzinfo

from closeout.clock import from_ms
from closeout.errors import Invalid, Refusal
from closeout.movements import BalanceKind, Kind
from closeout.names import MAX_TEXT_LENGTH
from closeout.statements.formats import table_words as words
from closeout.statements.formats.bank_entries import BankEntries, readable
from closeout.statements.formats.other_rows import unreadable
from closeout.statements.formats.reader import PAYMENT, Meaning, Vocabulary, derived_id, negative_payment, printable
from closeout.statements.formats.reversals import as_reversal, says_reversal
from closeout.statements.formats.status_columns import yes_or_no
from closeout.statements.formats.table_settlements import TableSettlements
from closeout.statements.lines import DEBIT, MAX_LINE_TEXT, MAX_PAYER, Line
from closeout.statements.tables import columns
from closeout.statements.tables.grid import Row
from closeout.statements.tables.headers import plain_spelling, spellings
from closeout.statements.tables.table import Table
from closeout.statements.tables.times import looks_like_a_date

QUARTER_HOUR_MS = 900_000  # in every time zone, midnight falls on a multiple of this
_TYPES = Vocabulary(
    {
        Kind.PAYMENT: "|payment|pay|paid|sale|charge|capture|支付|付款|收款|交易|消费",
        Kind.REFUND: "refund|refunded|退款",
        Kind.CHARGEBACK: "chargeback|dispute|拒付",
    },
    reversals={Kind.REFUND_REVERSAL: "refund_reversal", Kind.CHARGEBACK_REVERSAL: "chargeback_reversal"},
    balance={
        BalanceKind.FEE: "fee|手续费",
        BalanceKind.PAYOUT: "payout|提现",
        BalanceKind.PAYOUT_REVERSAL: "payout_reversal",
        BalanceKind.OTHER: "other",
    },
)
_ON_ITS_WAY = words.NOT_BOOKED | spellings("in transit|sent")  # a payout has then left the gateway's balance
_SUM_LABEL = re.compile(r"\D{0,16}(?:total|balance|saldo|kontostand|summe|合计|总计|小计|汇总|余额|笔数|总额)", re.I)
_NO_AMOUNT = re.compile(r"[-+\s0.,€£$¥]*")
_AMOUNT_MISSING = "no amount"  # the type of a bank's row that has a date and a text, and may have lost its amount
_DIGIT = re.compile(r"\d")


def is_midnight(at_ms: int, zone: tzinfo) -> bool:
    """Return whether an instant starts a day, which is how a date with no time is read, and how a sheet stores one."""
    return not at_ms % QUARTER_HOUR_MS and from_ms(at_ms).astimezone(zone).time() == time()


class TableRows:
    """Reads a table's rows one at a time. Only a row that may be an order's money can refuse the file."""

    def __init__(self, table: Table, entries: BankEntries) -> None:
        self._table, self._entries = table, entries
        # A bank knows which way money went, but not what for.
        self.is_bank = table.has("text") or table.has("credit")
        self._money_at = [table.position(field) for field in ("amount", "credit", "debit") if table.has(field)]
        self.currency_of = columns.amount_currency(table)
        self.times = columns.Times(table, "paid_at", table.options.zone, clock="time")
        self._order_of = columns.name(table, "order_no", free_text=self.is_bank, max_length=MAX_TEXT_LENGTH)
        self._id_of = columns.name(table, "payment_id")
        self._amount_of = {field: columns.amount(table, field) for field in ("amount", "credit", "debit", "refunded")}
        self._type_of = _TYPES.column(table, "type") if table.has("type") else lambda _: PAYMENT
        self._status_of, self._direction_of = columns.text(table, "status"), columns.text(table, "direction")
        self._payer_of, self._payee_of = columns.text(table, "payer"), columns.text(table, "payee")
        self._remark_of = (lambda _: "") if "text" in table.options.without else columns.text(table, "remark")
        self._is_unsigned = False  # a row has shown that the file writes its debits without a minus sign
        self._said = {plain_spelling(word): meaning for word, meaning in table.options.types.items()}
        self._yes, self._no = yes_or_no(table.header.cells[table.position("status")] if table.has("status") else "")
        self.settlements = TableSettlements(table, self.meaning_of)

    def lines(self, row: Row) -> Iterator[Line]:
        if self._is_footer(row):
            self._table.row_count -= 1
            return
        meaning = self.meaning_of(row)
        if meaning.kind and self.is_bank:
            meaning = self._no_money(row) or meaning
        if meaning.kind is None:
            yield self.settled_alone(row, self._other(row, meaning), meaning)
            return
        try:
            line = self._money(row, meaning)
        except Refusal as refusal:
            # A debit may be a refund, so a question about its date or amount is still worth asking.
            if meaning != PAYMENT or not self._is_plainly_debit(row) or refusal.code.startswith("ambiguous"):
                raise
            line = self._other(row, Meaning(None, DEBIT))
        yield self.settlements.of_money(row, line)
        if line.kind is Kind.PAYMENT and (refunded := abs(self._optional("refunded", row, line.currency))):
            yield line._replace(kind=Kind.REFUND, amount_minor=refunded, running_total=True)

    def meaning_of(self, row: Row) -> Meaning:
        """Return what a row's type and status say. A person's word on a status outranks the built-in ones."""
        meaning, cell = self._type_of(row), self._status_of(row)
        status = plain_spelling(cell)
        if said := self._said.get(status) if status else None:
            if said == "payment":  # the money moved, and the type says which way
                return meaning
            return Meaning.as_said(said, cell)
        if status in words.MOVED or status in self._yes or (not status and "status" not in self._table.options.columns):
            return meaning
        if meaning.balance is BalanceKind.PAYOUT and status in _ON_ITS_WAY:
            return meaning
        # Alone, "refunded" does not say whether the row is the payment or its refund.
        if status in words.REFUNDED and (meaning.kind is Kind.REFUND or self._table.has("refunded")):
            return meaning
        return Meaning(None, printable(cell), status not in words.NOT_MOVED and status not in self._no)

    def is_note(self, row: Row) -> bool:
        """Return whether a row that is not as wide as the header, or has no date, is a balance or a remark."""
        at = self._table.position("paid_at")
        date = row[at].strip() if at < len(row) else ""
        is_remark = self.is_bank and bool(date) and not _DIGIT.search(date) and len(row) <= min(self._money_at)
        return not looks_like_a_date(date) and (is_remark or _is_a_sum(row))

    def completed(self, line: Line) -> Line:
        """Interpret or refuse the negative amount of a line that is no bank's, and derive an id if it has none."""
        table = self._table
        if line.amount_minor < 0:
            line = line._replace(amount_minor=-line.amount_minor)
            if line.kind is Kind.PAYMENT:
                # Only in a mapped table with no type column does a negative amount mean a refund.
                if table.has("type") or not table.options.columns:
                    raise negative_payment(table, "amount")
                if line.order_no and " " not in line.order_no:
                    line = line._replace(kind=Kind.REFUND)
                else:  # words, such as "Rent March", are no order number
                    line = line._replace(kind=None, order_no=None, raw_type=DEBIT, debit=True, text=line.order_no or "")
        if line.ids[0]:
            return line
        if line.kind and table.has("payment_id"):
            raise table.refusal(table.position("payment_id"), columns.empty_cell())
        return line._replace(ids=(derived_id(line.kind, line.order_no, line.amount_minor, line.currency, line.at_ms),))

    def settled_alone(self, row: Row, line: Line, meaning: Meaning) -> Line:
        """Return the line of a row that is no order's money, with its settlement if it is a fee or a payout."""
        if meaning.balance is None or not self._table.has("amount"):
            return line
        try:
            self.times.read(row)
            return line._replace(settlement=self.settlements.alone(row, meaning.balance, self.currency_of(row)))
        except Refusal as refusal:
            meaning = unreadable(self._table, row, meaning, refusal)
            return line._replace(raw_type=meaning.raw_type, unknown_type=meaning.unknown)

    def _is_footer(self, row: Row) -> bool:
        if looks_like_a_date(row[self._table.position("paid_at")]):
            return False
        return _is_a_sum(row) or (self.is_bank and not any(_DIGIT.search(row[at]) for at in self._money_at))

    def _no_money(self, row: Row) -> Meaning | None:
        """Return the meaning of a bank's row that is a balance, is not booked yet or has no amount, or else None."""
        date = row[self._table.position("paid_at")]
        if not date[:1].isdigit() and plain_spelling(date) in words.NOT_BOOKED:
            return Meaning(None, printable(date))
        for at in self._table.header.positions.get("text", ()):
            if plain_spelling(row[at]) in words.BALANCES:
                return Meaning(None, printable(row[at]))
        if not all(_NO_AMOUNT.fullmatch(row[at]) for at in self._money_at):
            return None
        return Meaning(None, "0") if any("0" in row[at] for at in self._money_at) else self._without_amount(row)

    def _without_amount(self, row: Row) -> Meaning:
        """Return the meaning of a bank's dated row whose amount is empty. Refuse one that is plainly a transfer."""
        table, text = self._table, self._text_of(row)
        debit_headers = spellings(words.DEBIT_HEADERS)
        debits = (cell for at, cell in enumerate(row) if plain_spelling(table.header.cells[at]) in debit_headers)
        if (table.has("credit") and not table.has("debit")) or any(map(_DIGIT.search, debits)):
            return Meaning(None, "0")  # only the money that came in is read
        said = self._said.get(plain_spelling(_AMOUNT_MISSING))
        is_transfer = self._payer_of(row) or columns.text(table, "order_no")(row)
        if said != "other" and (said or is_transfer):
            cause = Invalid("empty_cell", "The row has a date but no amount. Fill it in, or write 0 if no money moved.")
            raise table.refusal(self._money_at[0], cause)
        is_balance = _SUM_LABEL.match(text) and not _DIGIT.search(text)
        return Meaning(None, _AMOUNT_MISSING, bool(text) and not (said or is_balance))

    def _money(self, row: Row, meaning: Meaning) -> Line:
        table, currency = self._table, self.currency_of(row)
        amount, at_ms = self._signed(row, currency), self.times.read(row)
        date_only = is_midnight(at_ms, table.options.zone)
        order_no, its_id, direction = self._order_of(row) or None, self._id_of(row), self._direction_of(row)
        if not (self.is_bank or direction):
            line = Line(table.line, meaning.kind, order_no, (its_id,), (), amount, currency, at_ms)
            payer = readable(self._payer_of(row), MAX_PAYER)
            text = "" if order_no else readable(self._remark_of(row), MAX_LINE_TEXT)
            line = line._replace(raw_type=meaning.raw_type, date_only=date_only, payer=payer, text=text)
            return self.completed(line)
        way = plain_spelling(direction)
        said = self._said.get(way) if way else None
        if way in words.DEBITS or direction == "-":
            amount = -abs(amount)
        if said and said != "payment":
            meaning = Meaning.as_said(said, direction)
        elif amount > 0 and way and not said and way not in words.CREDITS and meaning == PAYMENT:
            meaning = Meaning(None, printable(direction), True)
        party = (self._payee_of(row) if amount < 0 else "") or self._payer_of(row)
        text = self._text_of(row) or order_no or self._remark_of(row)
        line = self._entries.line(table.line, amount, currency, at_ms, text, party, date_only=date_only)
        line = line._replace(order_no=order_no, ids=(its_id,) if its_id else line.ids)
        if meaning == PAYMENT:
            return self._reversed(row, line) if line.debit or self._table.has("credit") else line
        return line._replace(kind=meaning.kind, raw_type=meaning.raw_type, unknown_type=meaning.unknown, debit=False)

    def _reversed(self, row: Row, line: Line) -> Line:
        """Return a bank's line as a reversal if its wording or its sign makes it one, and otherwise as it is."""
        credit, debit = (self._optional(field, row, line.currency) for field in ("credit", "debit"))
        # Some banks write a reversal as a negative amount in the column of what it reverses.
        self._is_unsigned |= credit < 0 or debit > 0
        if not line.debit or not (credit < 0 or says_reversal(f"{line.text}\n{self._direction_of(row)}")):
            return line
        return as_reversal(line._replace(debit=not (debit < 0 and self._is_unsigned)))

    def _other(self, row: Row, meaning: Meaning) -> Line:
        """Return the line of a row that is no order's money, with those of its values that can be read."""
        order_no, its_id, currency, amount, at_ms = "", "", "", 0, None
        with suppress(Refusal):
            order_no = self._order_of(row)
        with suppress(Refusal):
            its_id = self._id_of(row)
        with suppress(Refusal):
            currency = self.currency_of(row)
            amount = abs(self._signed(row, currency))
        # A bank dates an entry that is not booked yet in the future, and the file does not cover that day.
        if not (self.is_bank and plain_spelling(meaning.raw_type or "") in words.NOT_BOOKED):
            try:
                at_ms = self.times.read(row)
            except Refusal as refusal:
                if meaning.unknown and refusal.code == "ambiguous_date":  # the row may yet turn out to be money
                    raise
        line = Line(self._table.line, None, order_no or None, (its_id,) if its_id else (), (), amount, currency, at_ms)
        text, payer = readable(self._text_of(row), MAX_LINE_TEXT), readable(self._payer_of(row), MAX_PAYER)
        return line._replace(raw_type=meaning.raw_type, unknown_type=meaning.unknown, text=text, payer=payer)

    def _signed(self, row: Row, currency: str) -> int:
        table = self._table
        if not table.has("credit"):
            return self._amount_of["amount"](row, currency)
        credit, debit = self._optional("credit", row, currency), self._optional("debit", row, currency)
        if credit and debit:
            cause = Invalid("credit_and_debit", "The row has both a credit and a debit. Check which column is which.")
            raise table.refusal(table.position("credit"), cause)
        return credit or -abs(debit)  # banks write a debit with a minus sign or without

    def _optional(self, field: str, row: Row, currency: str) -> int:
        if not self._table.has(field) or _NO_AMOUNT.fullmatch(row[self._table.position(field)]):
            return 0
        return self._amount_of[field](row, currency)

    def _is_plainly_debit(self, row: Row) -> bool:
        table = self._table
        if table.has("credit"):
            return bool(_NO_AMOUNT.fullmatch(row[table.position("credit")]))
        return self.is_bank and row[table.position("amount")].lstrip().startswith("-")

    def _text_of(self, row: Row) -> str:
        cells = (row[at] for at in self._table.header.positions.get("text", ()))
        return "\n".join(cell for cell in cells if cell.strip("- \t"))


def _is_a_sum(row: Row) -> bool:
    """Return whether a row begins with a label such as "Closing balance" or "人民币合计"."""
    first = next((cell.strip() for cell in row if cell.strip()), "")
    # Further right stands a buyer's text, which may read "Balance of order 1001".
    return bool(_SUM_LABEL.match(first)) and (bool(row[0].strip()) or not _DIGIT.search(first))

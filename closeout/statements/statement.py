"""Reading a statement file as a stream of lines, and previewing a table so that a person can map its columns."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Any

from closeout.clock import day_bounds, from_ms
from closeout.errors import Invalid
from closeout.language import N_
from closeout.movements import Kind
from closeout.statements.formats import DOCUMENT_READERS, READERS
from closeout.statements.formats.bank_documents import Document, DocumentReader
from closeout.statements.formats.reader import Reader
from closeout.statements.lines import Control, Line, PaymentBatch, SettledTotals, Totals
from closeout.statements.tables.archives import Member, Progress, members
from closeout.statements.tables.encoding import encoding_of
from closeout.statements.tables.finding import candidates, open_tables
from closeout.statements.tables.headers import Layout, plain_spelling
from closeout.statements.tables.options import ReadingOptions
from closeout.statements.tables.table import Table

_UNKNOWN_TYPES_KEPT = 100
_SIGNATURE_WITHIN_BYTES = 8192
_STATEMENT_SUFFIXES = (".csv", ".tsv", ".xls", ".xlsx", ".xml", ".sta", ".ofx")


class Statement:
    """A statement file, which yields its lines when iterated.

    Any line may raise a `Refusal`, so act on none until the last has been read. `format` and `layout` are known at
    once, and the other attributes after the last line. It holds no file open between readings, and can be read again.
    """

    def __init__(self, reader: type[Reader[Any]], tables: Sequence[Table | Document], layout: str) -> None:
        self.format = reader.format
        self.layout = layout
        self.options = tables[0].options
        self.headers = [table.header for table in tables if isinstance(table, Table)]
        self.rows = 0  # data rows
        self.control = Control()
        self.totals: dict[str, Totals] = {}
        self.settled: dict[str, SettledTotals] = {}  # by the currency of settlement
        # The period covered, with its end excluded. None if the file may not list every payment of that period.
        self.interval: tuple[datetime, datetime] | None = None
        self.unknown_types: Counter[str] = Counter()
        self._reader = reader
        self._tables = tables

    def __iter__(self) -> Iterator[Line]:
        for part in self.parts():
            yield from part.one_by_one() if isinstance(part, PaymentBatch) else (part,)

    def parts(self) -> Iterator[Line | PaymentBatch]:
        """Yield the statement's lines, with consecutive ordinary payments grouped into batches."""
        reader = self._reader()
        totals = defaultdict[str, Totals](Totals)
        unknown, settled = Counter[str](), defaultdict[str, SettledTotals](SettledTotals)
        first_ms, last_ms = 2**63, -(2**63)
        first_zone = last_zone = reader.zone
        for table in self._tables:
            for part in reader.lines(table):
                if isinstance(part, PaymentBatch):
                    totals[part.currency].payments += len(part.ids)
                    totals[part.currency].paid_minor += sum(part.amounts_minor)
                    if part.settlements:
                        settled[part.currency].fees_minor += sum(filter(None, part.settlements.fees_minor))
                    earliest_ms, latest_ms = min(part.times_ms), max(part.times_ms)
                else:
                    _count(part, totals, unknown)
                    if part.settlement:
                        settled[part.settlement.currency].add(part.settlement)
                    untimed = part.at_ms is None or part.running_total
                    earliest_ms, latest_ms = (first_ms, last_ms) if untimed else (part.at_ms or 0,) * 2
                if earliest_ms < first_ms:
                    first_ms, first_zone = earliest_ms, reader.zone
                if latest_ms > last_ms:
                    last_ms, last_zone = latest_ms, reader.zone
                yield part
        self.rows = sum(table.row_count for table in self._tables)
        self.control = Control(tuple(reader.checks))
        self.totals, self.unknown_types = dict(sorted(totals.items())), unknown
        self.settled = {currency: sums for currency, sums in sorted(settled.items()) if sums != SettledTotals()}
        touched = (_day_of(first_ms, first_zone)[0], _day_of(last_ms, last_zone)[1]) if first_ms <= last_ms else None
        self.interval = (reader.stated_interval or touched) if reader.lists_every_payment else None


def open_statement(path: Path, options: ReadingOptions | None = None, progress: Progress | None = None) -> Statement:
    """Detect a file's format and check it against the size limits. `progress` is called while its lines are read."""
    options = options or ReadingOptions()
    files = members(path)
    if found := _documents(files, options, progress):
        return Statement(*found, "bank statement")
    tables = open_tables(files, layouts_for(options), options)
    readers = {reader for reader in READERS for table in tables if table.layout in reader.layouts}
    overlapping = {table.layout.name for reader in readers for table in tables if table.layout in reader.overlapping}
    if len(readers) > 1 or len(overlapping) > 1:
        raise _mixed_formats()
    if progress:
        for table in tables:
            table.progress = progress
    reader = readers.pop()
    return Statement(reader, tables, min((table.layout for table in tables), key=reader.layouts.index).name)


def _documents(
    files: list[Member], options: ReadingOptions, progress: Progress | None
) -> tuple[type[DocumentReader], list[Document]] | None:
    """Return the reader and the documents of a file in one of the banks' formats, or None if it is a table."""
    readers = [reader for reader in DOCUMENT_READERS if options.format in (None, reader.format)]
    found: defaultdict[type[DocumentReader], list[Document]] = defaultdict(list)
    others = []
    for file in files:
        head = b"" if file.is_workbook else file.head(_SIGNATURE_WITHIN_BYTES)
        text = head.decode(encoding_of([head], options.encoding), "replace").removeprefix("\ufeff")
        if reader := next((reader for reader in readers if reader.signature.search(text)), None):
            found[reader].append(Document(file, encoding_of(file.chunks(), options.encoding), options, progress))
        else:
            others.append(file)
    if not found and options.format and readers:
        raise Invalid(
            "unknown_table", "The file is not in the format %(format)s. Choose another.", format=options.format
        )
    # A bank may add a PDF to its archive. To skip anything like a statement would lose its payments.
    if len(found) > 1 or (found and any(file.name.lower().endswith(_STATEMENT_SUFFIXES) for file in others)):
        raise _mixed_formats()
    return next(iter(found.items()), None)


def _mixed_formats() -> Invalid:
    return Invalid("mixed_formats", "The file holds statements of several formats. Give each as a file of its own.")


def layouts_for(options: ReadingOptions) -> list[Layout]:
    return [layout for reader in READERS if options.format in (None, reader.format) for layout in reader.layouts]


def _count(line: Line, totals: defaultdict[str, Totals], unknown: Counter[str]) -> None:
    if line.raw_type is None and line.kind is Kind.PAYMENT:
        totals[line.currency].payments += 1
        totals[line.currency].paid_minor += line.amount_minor
    elif line.raw_type is None and line.kind is Kind.REFUND:
        totals[line.currency].refunds += 1
        totals[line.currency].refunded_minor += line.amount_minor
    elif line.unknown_type and (line.raw_type in unknown or len(unknown) < _UNKNOWN_TYPES_KEPT):
        unknown[line.raw_type or ""] += 1


def _day_of(at_ms: int, zone: tzinfo) -> tuple[datetime, datetime]:
    return day_bounds(from_ms(at_ms).astimezone(zone).date(), zone)


FIELDS = {
    "order_no": N_("Order number"),
    "text": N_("Text that may name an order"),
    "payer": N_("Payer"),
    "payment_id": N_("Payment id"),
    "amount": N_("Amount"),
    "credit": N_("Money in"),
    "debit": N_("Money out"),
    "direction": N_("Credit or debit mark"),
    "refunded": N_("Refunded so far"),
    "currency": N_("Currency"),
    "paid_at": N_("Date and time"),
    "time": N_("Time, if apart from the date"),
    "type": N_("Type"),
    "status": N_("Status"),
    "fee": N_("Fee"),
    "payout_id": N_("Payout id"),
}
# Substrings that suggest a header's field, the strongest first.
# A suggestion is only ever shown to a person, never acted on.
_HINTS = {
    "order_no": "orderno ordernumber orderid outtradeno 商户订单号 订单号 订单编号 merchantref invoice bestell order",
    "text": "verwendungszweck 附言 用途 摘要 description reference memo narrative details purpose text 备注"
    " omschrijving libellé concepto causale",
    "payer": "payer payee counterparty auftraggeber 户名 付款人",
    "credit": "moneyin paidin inflow creditamount 贷方 收入金额",
    "debit": "moneyout paidout outflow debitamount 借方 支出金额",
    "payout_id": "payoutid payoutref settlementid settlementref",
    "payment_id": "paymentid transactionid txnid tradeno 流水号 交易号 支付单号 transaction txn",
    "currency": "currency ccy 币种 货币 währung devise divisa",
    "amount": "gross 订单金额 amount 金额 total betrag bedrag montant importe sum value",
    "fee": "fee 手续费 服务费 commission gebühr",
    "paid_at": "paidat 支付时间 交易时间 date 日期 时间 datum fecha created time when",
    "time": "uhrzeit heure hora time",
    "type": "type 类型 kind typ",
    "status": "status 状态 state",
}
# A field is not suggested beside one of these. A bank's types say how money moved, not what for.
_NOT_BESIDE = {"order_no": ("text",), "text": ("order_no",), "payer": ("order_no",), "type": ("text",)}
_NOT_BESIDE |= {"amount": ("credit",), "credit": ("amount",), "debit": ("amount",), "fee": ("text",)}
_ROWS_SHOWN, _COLUMNS_SHOWN, _CELL_CHARACTERS = 10, 100, 200


@dataclass(frozen=True, slots=True)
class Preview:
    format: str | None  # None if the table is not recognised with these options
    header_line: int
    headers: list[str]
    rows: list[list[str]]  # each as long as `headers`
    columns: dict[str, str]  # field to header: as recognised, or else as suggested
    texts: tuple[str, ...] = ()  # the headers of all the columns that hold `text`, of which `columns` has the first


def preview(path: Path, options: ReadingOptions | None = None) -> Preview:
    """Return a table's header, first rows and likely columns. Refuse only a damaged file, or one with no table."""
    options = options or ReadingOptions()
    options = replace(options, columns={name: header for name, header in options.columns.items() if header})
    files = members(path)
    if _documents(files, options, None):
        raise Invalid("not_a_table", "The file is a bank statement in a standard format, so it has no columns.")
    found = max(candidates(files, layouts_for(options), options), key=lambda candidate: candidate.header.fit)
    header, line = found.header, max(found.likely_header_line, 1)
    headers = _shown(found.rows[line - 1])
    rows = [row for row in map(_shown, found.rows[line:]) if any(row)][:_ROWS_SHOWN]
    rows = [(row + [""] * len(headers))[: len(headers)] for row in rows]
    if header.missing:
        suggested = _suggested(headers, options)
        texts = options.headers_of("text") or ((suggested["text"],) if "text" in suggested else ())
        return Preview(None, line, headers, rows, suggested, texts)
    known = {field: header.cells[at[0]].strip() for field, at in header.positions.items() if field in FIELDS}
    known = {field: name for field, name in known.items() if name}  # a column with no header cannot be named
    texts = tuple(dict.fromkeys(header.cells[at].strip() for at in header.positions.get("text", ())))
    return Preview(next(r.format for r in READERS if header.layout in r.layouts), line, headers, rows, known, texts)


def _shown(row: list[str]) -> list[str]:
    return [cell.strip().removeprefix("`")[:_CELL_CHARACTERS] for cell in row[:_COLUMNS_SHOWN]]


def _suggested(headers: list[str], options: ReadingOptions) -> dict[str, str]:
    columns = {field: header for field in FIELDS for header in options.headers_of(field)[:1] if header in headers}
    for field, hints in _HINTS.items():
        if field in options.without or any(other in columns for other in _NOT_BESIDE.get(field, ())):
            continue
        free = sorted((header for header in headers if header not in columns.values()), key=len)
        fitting = (header for hint in hints.split() for header in free if hint in plain_spelling(header))
        if field not in columns and (header := next(fitting, "")):
            columns[field] = header
    if "time" not in options.columns and plain_spelling(columns.get("time", "")) not in _HINTS["time"].split():
        columns.pop("time", None)  # "Settlement time" is another instant, not the date's time of day
    return columns

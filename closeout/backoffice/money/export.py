"""The ledger export: a period's postings as one table for the accountant, in CSV or as a workbook."""

from collections.abc import Iterator
from datetime import datetime
from itertools import count
from typing import BinaryIO, Literal

from closeout.backoffice.money.figures import Scope
from closeout.backoffice.money.postings import postings
from closeout.backoffice.periods import Period
from closeout.money import to_major
from closeout.services.audit import log as audit
from closeout.spreadsheet import Cell, csv_chunks
from closeout.store import Actor, Store

ExportFormat = Literal["csv", "xlsx"]

# The headings, which programs read and so are never translated, and their widths in a workbook.
COLUMNS = {
    "at": 20,
    "account": 14,
    "kind": 14,
    "order_no": 28,
    "payment_id": 32,
    "amount": 14,
    "fee": 10,
    "currency": 10,
    "payout_id": 28,
    "net": 14,
    "net_currency": 14,
    "status": 12,
    "statement": 11,
    "description": 28,
}


class LedgerExport:
    """An export of one account and currency, or of all. Making one writes its audit row."""

    def __init__(
        self, store: Store, actor: Actor, period: Period, account: str | None = None, currency: str | None = None
    ) -> None:
        self._store, self._scope = store, Scope(*period.bounds(store.settings.timezone), account, currency)
        self.name = f"closeout-ledger-{period.slug}"
        self.rows = 0  # written so far
        with store.write(actor) as tx:
            audit.record(tx, "ledger.exported", **period.as_fields(), account=account, currency=currency)

    def write(self, format: ExportFormat, file: BinaryIO) -> None:
        if format == "csv":
            file.writelines(self.as_csv())
        else:
            self._write_workbook(file)

    def as_csv(self) -> Iterator[bytes]:
        """Yield the CSV. A time is in the business time zone, with its offset, so its date is its business day."""
        return csv_chunks(list(COLUMNS), ((at.isoformat(), *cells) for at, cells in self._rows()))

    def _write_workbook(self, file: BinaryIO) -> None:
        """Write the workbook, going on to a further sheet whenever one is full."""
        from closeout import workbooks  # its library is slow to load

        rows = self._rows()
        first = next(rows, None)
        with workbooks.new_workbook(file) as book:
            for number in count(1):
                sheet = book.workbook.add_worksheet("ledger" if number == 1 else f"ledger {number}")
                book.write_headings(sheet, 0, list(COLUMNS.items()))
                line = 0
                while first and line < workbooks.ROWS_PER_SHEET:
                    line += 1
                    book.write_row(sheet, line, (first[0].replace(tzinfo=None), *first[1]))
                    first = next(rows, None)
                sheet.autofilter(0, 0, line, len(COLUMNS) - 1)
                if first is None:
                    return

    def _rows(self) -> Iterator[tuple[datetime, tuple[Cell, ...]]]:
        zone = self._store.settings.timezone
        for one in postings(self._store, self._scope):
            self.rows += 1
            amount = to_major(one.amount_minor, one.currency)
            fee = None if one.fee_minor is None else to_major(one.fee_minor, one.currency)
            net = None if one.net_minor is None else to_major(one.net_minor, one.net_currency or one.currency)
            named = (one.account, one.kind, one.order_no, one.payment_id)
            money = (amount, fee, one.currency, one.payout_id, net, one.net_currency)
            at = datetime.fromtimestamp(one.at_ms // 1000, zone)
            yield at, (*named, *money, one.status, one.statement_id, one.description)

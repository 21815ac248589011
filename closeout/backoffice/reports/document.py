"""A report ready to render in any format: titled tables of typed cells in one language, and a short summary.

The summary heads the report's page and the message that announces it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache
from itertools import groupby, islice
from typing import Any
from zoneinfo import ZoneInfo

from closeout.backoffice.money.labels import FEES_UNREAD
from closeout.backoffice.reports.archive import Headline, Report, StillOpen, stored_rows
from closeout.backoffice.reports.open_cases import MOST_NAMED
from closeout.backoffice.reports.sections import (
    CASE_TOTALS,
    CASES,
    CHANGES,
    FOR_A_PERIOD,
    OWN_CASES,
    PAYOUTS,
    SECTIONS,
    SETTLEMENT,
    WRITE_OFFS,
    WRONG_FEES,
    Column,
    ColumnType,
    ReportSection,
)
from closeout.backoffice.wording.labels import CASE_KINDS
from closeout.clock import from_ms
from closeout.language import N_, translator
from closeout.money import format_money, to_major
from closeout.movements import readable_id
from closeout.spreadsheet import Cell
from closeout.store import Store
from closeout.store.tables.payouts import PayoutStatus


@dataclass(frozen=True)
class Document:
    store: Store
    report: Report
    language: str

    def say(self, message: str, **params: object) -> str:
        return self.translate(message) % params

    def translate(self, message: str) -> str:
        """Translate a message, in its wording for several days unless the report is about one."""
        return translator(self.language)(message if self.report.period.is_day else FOR_A_PERIOD.get(message, message))

    @property
    def title(self) -> str:
        return self.say(N_("Reconciliation report for %(day)s"), day=self.report.period)

    @property
    def byline(self) -> str:
        return self.say(
            N_("Revision %(revision)s, made at %(at)s. Days and times are in %(zone)s."),
            revision=self.report.revision,
            at=f"{self.report.made_at.astimezone(self.zone):%Y-%m-%d %H:%M}",
            zone=self.report.timezone,
        )

    @property
    def bylines(self) -> list[str]:
        """The byline, and the sign-off if there is one, for the formats that have no summary."""
        return [self.byline, *signature_lines(self)]

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.report.timezone)

    @property
    def sections(self) -> list[ReportSection]:
        """The tables that the report had when it was made, since a revision never changes."""
        return [section for section in SECTIONS if section.name in self.report.headline.rows]

    def headings(self, section: ReportSection) -> list[str]:
        return [self.say(column.heading) for column in section.columns]

    def stored(self, section: ReportSection) -> Iterator[list[Any]]:
        return stored_rows(self.store, self.report.fingerprint, section)

    def rows(self, section: ReportSection) -> Iterator[list[Cell]]:
        return self.as_cells(section, self.stored(section))

    def first_of_groups(self, section: ReportSection, limit: int) -> Iterator[Iterator[list[Any]]]:
        """Yield up to `limit` rows of each group, so that one account's many rows cannot crowd out another's."""
        groups = groupby(self.stored(section), key=lambda row: row[: section.grouped_by])
        return (islice(rows, limit) for _, rows in groups)

    def note_on_cut(self, section: ReportSection, shown: int) -> str | None:
        """Return a note that the table is cut short, or None if all of its rows are shown."""
        if shown >= (total := self.report.headline.rows[section.name]):
            return None
        message = N_("This table shows %(shown)s of %(total)s rows. The CSV file has them all.")
        return self.say(message, shown=f"{shown:,}", total=f"{total:,}")

    def as_cells(self, section: ReportSection, stored: Iterable[list[Any]]) -> Iterator[list[Cell]]:
        zone, translate, currency_at = self.zone, cache(self.translate), section.currency_position

        def cell(column: Column, value: Any, row: list[Any]) -> Cell:
            if value is None:
                return None
            match column.type:
                case ColumnType.CODE:
                    return translate(column.labels.get(value, value))
                case ColumnType.ID:
                    return readable_id(value)
                case ColumnType.MONEY:
                    return to_major(value, row[currency_at])
                case ColumnType.TIME:
                    return from_ms(value).astimezone(zone).replace(tzinfo=None, microsecond=0)
                case ColumnType.DAY:
                    return date.fromisoformat(value)
                case ColumnType.AGE:
                    return round((self.report.made_at - from_ms(value)) / timedelta(days=1), 1)
            plain: str | int = value
            return plain

        for row in stored:
            yield [cell(column, value, row) for column, value in zip(section.columns, row, strict=True)]


MAX_BALANCES = 12


def verdict_of(headline: Headline) -> str:
    """Return the report's one-sentence conclusion, untranslated."""
    if any(one.unexplained_minor for one in headline.balances):
        return N_("Money moved while this report was made, and part of the difference is unexplained. Make it again.")
    if not headline.day_is_over:
        return N_("The day was not over when this report was made.")
    if headline.missing:
        return N_("Statements are missing, so the figures are not final.")
    if headline.not_due:
        return N_("A statement is still to come, so the figures are not final.")
    if headline.rows["differences"]:
        return N_("Ledger and statements differ. The difference is explained line by line.")
    if headline.wrong_payouts:
        return N_("Ledger and statements agree, but a payout differs or is missing.")
    return N_("Ledger and statements agree.") if headline.balances else N_("No money moved on this day.")


def summary_lines(document: Document) -> list[str]:
    return [*result_lines(document), *signature_lines(document)]


def result_lines(document: Document) -> list[str]:
    headline, say = document.report.headline, document.say
    counts = say(
        N_("Fixes made: %(fixes)s. Cases open: %(cases)s."),
        fixes=f"{headline.rows['fixes']:,}",
        cases=f"{headline.rows['cases']:,}",
    )
    missing = say(N_("Statements missing: %(accounts)s."), accounts=", ".join(headline.missing))
    lines = [say(verdict_of(headline)), *([missing] if headline.missing else []), counts]
    for message, sums in (
        (N_("Fees: %(amounts)s."), fees_minor(document)),
        (N_("Paid out: %(amounts)s."), paid_out_minor(document)),
        (N_("Written off: %(amounts)s."), written_off_minor(document)),
    ):
        if sums:
            lines.append(say(message, amounts=", ".join(format_money(minor, one) for one, minor in sums.items())))
    if headline.fees_unread:
        lines.append(say(FEES_UNREAD, accounts=", ".join(headline.fees_unread)))
    if wrong := headline.wrong_payouts:
        lines.append(say(N_("Payouts that differ or are missing: %(count)s."), count=f"{wrong:,}"))
    if wrong := sum(count for _, _, _, _, _, count, *_ in document.stored(WRONG_FEES)):
        lines.append(say(N_("Fees off the agreed rate: %(count)s."), count=f"{wrong:,}"))
    return lines


def signature_lines(document: Document) -> list[str]:
    """Say who signed the period off, what was still open then, and whether its money has changed since."""
    headline, say = document.report.headline, document.say
    if not (signature := headline.signature):
        return []
    at = f"{from_ms(signature.at_ms).astimezone(document.zone):%Y-%m-%d %H:%M}"
    lines = [say(N_("Signed off by %(who)s at %(at)s: %(note)s"), who=signature.by, at=at, note=signature.note)]
    if items := open_items(document, signature.still_open):
        lines.append(say(N_("Still open at the sign-off: %(items)s."), items="; ".join(items)))
    else:
        lines.append(say(N_("Nothing was open at the sign-off.")))
    if changes := headline.rows.get(CHANGES.name):
        lines.append(say(N_("Lines that have changed since the sign-off: %(count)s."), count=f"{changes:,}"))
    return lines


def still_open(document: Document) -> StillOpen:
    headline = document.report.headline
    cases = Counter(headline.own_cases)
    for _, _, kind, count, *_ in document.stored(CASE_TOTALS) if headline.own_cases is None else ():
        cases[kind] += count
    settled = (PayoutStatus.ARRIVED, PayoutStatus.RETURNED)
    payouts = sum(status not in settled for _, _, _, _, status, *_ in document.stored(PAYOUTS))
    statements = sorted({*headline.missing, *headline.not_due})
    return StillOpen(dict(cases), headline.rows["differences"], statements, payouts, not headline.day_is_over)


def first_open_cases(store: Store, report: Report) -> tuple[list[list[Any]], int]:
    """Return the oldest of the cases that `still_open` counts, as rows of CASES, and how many there are in all."""
    own = report.headline.own_cases
    rows = stored_rows(store, report.fingerprint, CASES if own is None else OWN_CASES)
    return list(islice(rows, MOST_NAMED)), report.headline.rows[CASES.name] if own is None else sum(own.values())


def open_items(document: Document, left: StillOpen) -> list[str]:
    """Name what is still open, a phrase for each kind of thing."""
    say, accounts = document.say, ", ".join(left.statements)
    phrases = [
        left.is_early and say(N_("Days that were not over")),
        accounts and say(N_("Statements to come (%(accounts)s)"), accounts=accounts),
        left.differences and say(N_("Lines of difference (%(count)s)"), count=f"{left.differences:,}"),
        left.payouts
        and say(N_("Payouts that are in transit, differ or are missing (%(count)s)"), count=f"{left.payouts:,}"),
        *(
            say(N_("Cases: %(kind)s (%(count)s)"), kind=say(CASE_KINDS.get(kind, kind)), count=f"{count:,}")
            for kind, count in left.cases.items()
        ),
    ]
    return [phrase for phrase in phrases if isinstance(phrase, str) and phrase]


def written_off_minor(document: Document) -> dict[str, int]:
    """Add up the period's write-offs by currency, less those that were undone."""
    return _by_currency((currency, change_minor) for _, currency, *_, change_minor in document.stored(WRITE_OFFS))


def fees_minor(document: Document) -> dict[str, int]:
    return _by_currency((currency, -fees) for _, currency, *_, fees, _, _, _ in document.stored(SETTLEMENT) if fees)


def paid_out_minor(document: Document) -> dict[str, int]:
    return _by_currency((currency, -sent) for _, currency, *_, sent, _ in document.stored(SETTLEMENT) if sent)


def _by_currency(amounts: Iterable[tuple[str, int]]) -> dict[str, int]:
    sums = Counter[str]()
    for currency, minor in amounts:
        sums[currency] += minor
    return dict(sorted(sums.items()))


def balance_lines(document: Document) -> list[str]:
    balances = document.report.headline.balances
    lines = [
        document.say(
            N_("%(account)s: ledger %(ledger)s, statement %(statement)s, difference %(difference)s."),
            account=one.account,
            ledger=format_money(one.ledger_minor, one.currency),
            statement=format_money(one.statement_minor, one.currency),
            difference=format_money(one.difference_minor, one.currency),
        )
        for one in balances[:MAX_BALANCES]
    ]
    return [*lines, "…"] if len(balances) > MAX_BALANCES else lines

"""Writing a report as one self-contained HTML file that runs no script and prints well."""

from collections import Counter
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from closeout.backoffice.reports import sections
from closeout.backoffice.reports.document import Document, summary_lines
from closeout.backoffice.reports.figures import chart_step
from closeout.clock import from_ms
from closeout.money import format_money
from closeout.spreadsheet import Cell

MAX_ROWS = 500  # of one table, or one group in it
MAX_BALANCES_CHARTED = 8


class Bar(NamedTuple):
    label: str
    value: str
    share: float  # of the longest bar beside it


class Hour(NamedTuple):
    label: str
    counts: list[int]


def write_html(document: Document, path: Path) -> None:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["shown"] = _shown
    label = chart_step(document.report.period).label
    hours = [
        Hour(f"{from_ms(start_ms).astimezone(document.zone):{label}}", counts)
        for start_ms, *counts in document.stored(sections.HOURS)
    ]
    page = templates.get_template("report.html").render(
        _=document.say,
        document=document,
        headline=document.report.headline,
        verdict=summary_lines(document),
        tables=[(one, _groups(document, one)) for one in document.sections],
        hours=hours,
        busiest=max((count for hour in hours for count in hour.counts), default=0),
        balances=_balance_bars(document),
        ages=_age_bars(document),
    )
    path.write_text(page, encoding="utf-8")


def _groups(document: Document, section: sections.ReportSection) -> list[list[list[Cell]]]:
    return [list(document.as_cells(section, rows)) for rows in document.first_of_groups(section, MAX_ROWS)]


def _shown(cell: Cell) -> str:
    if isinstance(cell, Decimal | int | float):
        return f"{cell:,}".replace("-", "−")
    return f"{cell:%Y-%m-%d %H:%M:%S}" if isinstance(cell, datetime) else str(cell or "")


def _balance_bars(document: Document) -> list[list[Bar]]:
    """Return a pair of bars for each account and currency, each on its own scale, as currencies do not compare."""
    return [
        [
            Bar(one.account, format_money(side, one.currency), abs(side) / longest)
            for side in (one.ledger_minor, one.statement_minor)
        ]
        for one in document.report.headline.balances[:MAX_BALANCES_CHARTED]
        if (longest := max(abs(one.ledger_minor), abs(one.statement_minor)))
    ]


def _age_bars(document: Document) -> list[Bar]:
    counts = Counter(document.report.headline.case_ages)
    most = max(counts.values(), default=0)
    return [
        Bar(document.say(age.label), f"{counts[age.name]:,}", counts[age.name] / most) for age in sections.AGES if most
    ]

"""The tables of a report, with their columns and labels. A stored row has one value for each column."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from enum import StrEnum
from typing import NamedTuple

from closeout.backoffice.casework import labels as case_labels
from closeout.backoffice.money.labels import FIGURES, STATUSES
from closeout.backoffice.wording import labels
from closeout.language import N_
from closeout.reconcile.labels import ACTIONS


class ColumnType(StrEnum):
    TEXT = "text"
    ID = "id"  # of a transfer of money; one that Closeout made up is left out
    CODE = "code"
    COUNT = "count"
    MONEY = "money"  # minor units of the row's currency
    TIME = "time"  # milliseconds
    DAY = "day"  # "2026-03-01"
    AGE = "age"  # stored as a time, and shown as the days from then until the report was made


@dataclass(frozen=True, slots=True)
class Column:
    heading: str
    type: ColumnType = ColumnType.TEXT
    width: int = 16  # in a workbook
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ReportSection:
    name: str
    title: str  # a sheet's name too: at most 31 characters
    columns: tuple[Column, ...]
    empty: str = N_("None.")
    note: str | None = None
    grouped_by: int = 0  # on a page, this many leading columns become headings, to leave room for the others

    @property
    def currency_position(self) -> int:
        return self.columns.index(_CURRENCY) if _CURRENCY in self.columns else -1


class DifferenceCause(StrEnum):
    AMOUNT_DIFFERS = "amount_differs"
    NOT_LISTED = "not_listed"
    NO_STATEMENT = "no_statement"
    LISTED_OTHER_DAY = "listed_other_day"
    BOOKED_OTHER_DAY = "booked_other_day"


class Change(StrEnum):
    ADDED = "added"
    REMOVED = "removed"
    WAS = "was"  # these two come as a pair
    IS_NOW = "is_now"


class Age(NamedTuple):
    name: str
    label: str
    under: timedelta


AGES = (
    Age("day", N_("Under 1 day"), timedelta(days=1)),
    Age("week", N_("1 to 7 days"), timedelta(days=7)),
    Age("month", N_("7 to 30 days"), timedelta(days=30)),
    Age("older", N_("Over 30 days"), timedelta.max),
)

_CAUSES: dict[str, str] = {
    DifferenceCause.AMOUNT_DIFFERS: N_("The statement has another amount or currency"),
    DifferenceCause.NOT_LISTED: N_("In the ledger, but not on the statement"),
    DifferenceCause.NO_STATEMENT: N_("No statement covers this time yet"),
    DifferenceCause.LISTED_OTHER_DAY: N_("On the statement of another day"),
    DifferenceCause.BOOKED_OTHER_DAY: N_("In the ledger on another day"),
}
_COVERAGE = {
    "covered": N_("The whole day"),
    "partial": N_("Part of the day"),
    "missing": N_("Statement missing"),
    "not_due": N_("Not due yet"),
    "accepted": N_("Gap, accepted"),
    "before_first": N_("Before the first statement"),
    "first_day": N_("From the first statement on"),
}
_CHANGES: dict[str, str] = {
    Change.ADDED: N_("New"),
    Change.REMOVED: N_("Removed"),
    Change.WAS: N_("Was"),
    Change.IS_NOW: N_("Is now"),
}
_ITEMS = case_labels.CHANGES | {"write_off": N_("Write-off"), "statement": N_("Statement")}
_WRITE_OFFS = {
    "person": N_("A person's decision"),
    "policy": N_("Within the policy's limit"),
    "not_needed": N_("No longer needed"),
    "taken_back": N_("Taken back"),
}


def _money(heading: str) -> Column:
    return Column(heading, ColumnType.MONEY, 18)


def _count(heading: str) -> Column:
    return Column(heading, ColumnType.COUNT, 14)


_ACCOUNT, _CURRENCY = Column(N_("Account")), Column(N_("Currency"), width=10)
_ORDER = Column(N_("Order"), width=28)
_AMOUNT, _LEDGER, _STATEMENT = _money(N_("Amount")), _money(N_("By the ledger")), _money(N_("By the statement"))
_DIFFERENCE = _money(N_("Difference"))
_MOVEMENT = Column(N_("Movement"), ColumnType.CODE, labels=labels.MOVEMENTS)
_CAUSE = Column(N_("Explanation"), ColumnType.CODE, 42, _CAUSES)
_CASE_KIND = Column(N_("Kind"), ColumnType.CODE, 24, labels.CASE_KINDS)
_TIME = Column(N_("Time"), ColumnType.TIME, 20)
_STATUS = Column(N_("Status"), ColumnType.CODE, labels=STATUSES)

BALANCE = ReportSection(
    "balance",
    N_("Ledger and statement"),
    (_ACCOUNT, _CURRENCY, _LEDGER, _STATEMENT, _DIFFERENCE, _money(N_("Explained")), _money(N_("Unexplained"))),
    empty=N_("No money moved on this day."),
    note=N_("Payments less refunds and chargebacks, before fees. The difference is the ledger less the statement."),
)
MONEY = ReportSection(
    "money",
    N_("Money by kind"),
    (_ACCOUNT, _CURRENCY, _MOVEMENT, _count(N_("Ledger entries")), _LEDGER, _count(N_("Statement lines")), _STATEMENT),
)
SETTLEMENT = ReportSection(
    "settlement",
    N_("Fees and payouts"),
    (
        *(_ACCOUNT, _CURRENCY),
        *(_money(FIGURES[name]) for name in ("sales", "refunds", "chargebacks", "fees", "other", "paid_out")),
        _money(N_("Left with the gateway")),
    ),
    empty=N_("The statements list no fee and no payout."),
    note=N_("By the statements, in the currency of settlement. Each row adds up, without what was held before."),
)
PAYOUTS = ReportSection(
    "payouts",
    N_("Payouts"),
    (
        *(_ACCOUNT, _CURRENCY, _TIME, Column(N_("Payout"), ColumnType.ID, 32), _STATUS),
        *map(_money, (N_("By its lines"), FIGURES["paid_out"], N_("Reached the bank"))),
        _DIFFERENCE,
    ),
    note=N_("The difference is what reached the bank less what was paid out."),
)
WRONG_FEES = ReportSection(
    "wrong_fees",
    N_("Fees off the agreed rate"),
    (
        *(
            _ACCOUNT,
            _CURRENCY,
            _count(N_("Case")),
            _ORDER,
            Column(N_("Id or file"), ColumnType.ID, 32),
            _count(N_("Lines")),
        ),
        *(Column(N_("Agreed rate")), _money(N_("Agreed fee")), _money(N_("Fee")), _DIFFERENCE),
        Column(N_("Status"), ColumnType.CODE, labels={"open": N_("Not decided"), **labels.RESOLUTIONS}),
    ),
    note=N_("Those that are open or accepted, in the statements that this report draws on."),
)
ORDERS = ReportSection(
    "orders",
    N_("Orders"),
    (
        *(_ACCOUNT, _CURRENCY),
        *map(_count, (N_("Orders created"), N_("Orders paid"), N_("Orders closed"), N_("Orders reopened"))),
    ),
    empty=N_("No order was created or changed on this day."),
)
CAUSES = ReportSection(
    "causes", N_("The difference by cause"), (_ACCOUNT, _CURRENCY, _CAUSE, _count(N_("Lines")), _DIFFERENCE)
)
DIFFERENCES = ReportSection(
    "differences",
    N_("The difference line by line"),
    (
        *(_ACCOUNT, _CURRENCY, _CAUSE, _TIME, _ORDER, Column(N_("Payment id"), ColumnType.ID, 32), _MOVEMENT),
        *(_LEDGER, _STATEMENT, _DIFFERENCE, _money(N_("Left to explain"))),
    ),
    grouped_by=3,
)
FIXES = ReportSection(
    "fixes",
    N_("Fixes made"),
    (
        *(_ACCOUNT, _CURRENCY, _count(N_("Run")), _TIME, _ORDER),
        *(
            Column(N_("Finding"), ColumnType.CODE, 24, labels.CASE_KINDS),
            Column(N_("What was done"), ColumnType.CODE, 24, ACTIONS),
        ),
        _AMOUNT,
    ),
)
WRITE_OFFS = ReportSection(
    "write_offs",
    N_("Write-offs"),
    (
        _ACCOUNT,
        _CURRENCY,
        _TIME,
        _ORDER,
        Column(N_("Why"), ColumnType.CODE, 28, _WRITE_OFFS),
        Column(N_("Who")),
        _AMOUNT,
    ),
    note=N_("Shortfalls that the shop does without. No money moved. A write-off that was undone is negative."),
)
STATEMENTS = ReportSection(
    "statements",
    N_("Statements"),
    (_ACCOUNT, Column(N_("Coverage"), ColumnType.CODE, 20, _COVERAGE), Column(N_("Files"), width=60)),
    empty=N_("No account expects a statement for this day."),
)
# In place of STATEMENTS, in a report on several days: a row for each run of days that are covered alike.
COVERAGE = replace(
    STATEMENTS,
    name="coverage",
    columns=(_ACCOUNT, Column(N_("From"), ColumnType.DAY), Column(N_("To"), ColumnType.DAY), *STATEMENTS.columns[1:]),
)
CHANGES = ReportSection(
    "changes",
    N_("Changes since the sign-off"),
    (
        *(Column(N_("Change"), ColumnType.CODE, 12, _CHANGES), _TIME, _ACCOUNT, _CURRENCY),
        *(Column(N_("Kind"), ColumnType.CODE, labels=_ITEMS), _ORDER, Column(N_("Id or file"), width=32)),
        *(_AMOUNT, _money(N_("Fee")), _STATUS),
    ),
    empty=N_("Nothing has changed since the sign-off."),
    note=N_("The figures of this revision include these changes."),
)
CASE_TOTALS = ReportSection(
    "case_totals",
    N_("Open cases by kind"),
    (_ACCOUNT, _CURRENCY, _CASE_KIND, _count(N_("Cases")), _AMOUNT, Column(N_("Oldest, in days"), ColumnType.AGE)),
    note=N_("All that were open when this report was made, whichever day they are from."),
)
CASES = ReportSection(
    "cases",
    N_("Open cases"),
    (
        *(_ACCOUNT, _CURRENCY, _CASE_KIND, _count(N_("Case")), _ORDER, _AMOUNT),
        *(Column(N_("Opened"), ColumnType.TIME, 20), Column(N_("Age in days"), ColumnType.AGE), Column(N_("Owner"))),
    ),
)
SECTIONS = (
    *(CHANGES, BALANCE, MONEY, SETTLEMENT, PAYOUTS, WRONG_FEES, ORDERS, STATEMENTS, COVERAGE),
    *(CAUSES, DIFFERENCES, FIXES, WRITE_OFFS, CASE_TOTALS, CASES),
)

# Only for a chart: the start of each hour, or of each day or month of a longer period, and the orders that were
# created, paid and closed in it.
HOURS = ReportSection("hours", "", ())
# Only for a period's page: the first rows of CASES that are about the period.
OWN_CASES = ReportSection("own_cases", "", ())
# Only for a sign-off: its `changes.Item`s.
BASELINE = ReportSection("baseline", "", ())

# What a report on several days says in place of a daily report's sentences.
FOR_A_PERIOD = {
    "No money moved on this day.": N_("No money moved in this period."),
    "No order was created or changed on this day.": N_("No order was created or changed in this period."),
    "No account expects a statement for this day.": N_("No account expects a statement for this period."),
    "The day was not over when this report was made.": N_("The period was not over when this report was made."),
    "On the statement of another day": N_("On a statement outside this period"),
    "In the ledger on another day": N_("In the ledger outside this period"),
    "The whole day": N_("Whole days"),
    "Orders by hour": N_("Orders over the period"),
}

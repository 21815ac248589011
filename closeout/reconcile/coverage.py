"""Which periods each account's statements cover, which are missing, and the cases about gaps."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, datetime, timedelta, tzinfo
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

from sqlalchemy import func, select

from closeout.clock import MILLISECOND, day_bounds, from_ms, rfc3339, to_ms
from closeout.gateways import gateway_accounts
from closeout.orders.cases import Case, CaseKind, NewCase, end_cases, find_cases, open_cases, revise_case
from closeout.services.accounts import named_accounts
from closeout.settings import DEFAULT_ACCOUNT
from closeout.store import Tx
from closeout.store.tables.cases import cases
from closeout.store.tables.ledger import ledger
from closeout.store.tables.reconcile import statements

Span = tuple[int, int]  # milliseconds: from the first up to, but without, the second

NO_ACCOUNT = ""
# A payment this close to the end of the last statement may well be in the next one, however long ago that was.
DAY_CUT_MS = 3_600_000

# By then every gateway has had the day's statement ready for a while.
LATE_AFTER = timedelta(hours=14)
MAX_DAYS = 400


def covered(tx: Tx, also: Iterable[tuple[str, Span]] = ()) -> dict[str, list[Span]]:
    """Return the spans that each account's statements cover, oldest first and joined where they touch."""
    query = select(statements.c.account, statements.c.covers_from, statements.c.covers_until)
    rows = tx.conn.execute(query.where(statements.c.covers_until.is_not(None), statements.c.imported_at.is_not(None)))
    joined: defaultdict[str, list[Span]] = defaultdict(list)
    for account, (start, end) in sorted([*((row[0], (to_ms(row[1]), to_ms(row[2]))) for row in rows), *also]):
        spans = joined[account]
        if spans and start <= spans[-1][1]:
            spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
        else:
            spans.append((start, end))
    return dict(joined)


def covered_or_accepted(tx: Tx, account: str) -> list[Span]:
    """Return the spans that an account's statements cover, joined across the gaps that a person has accepted."""
    accepted = _accepted_gaps(tx, account, gaps_in(covered(tx).get(account, [])))
    return covered(tx, [(account, gap) for gap in accepted]).get(account, [])


def gaps_in(spans: Sequence[Span]) -> list[Span]:
    """Return the uncovered spans between these. Time before the first or after the last is no gap."""
    return [(before[1], after[0]) for before, after in pairwise(spans)]


def accounts_with_statements(tx: Tx, having_some: Iterable[str]) -> list[str]:
    """List the accounts that should have statements. A `shop` gateway has none, nor has `default` until it gets one."""
    without = {name for name, account in gateway_accounts(tx.settings).items() if not account.has_statements}
    named = set(named_accounts(tx))
    return sorted((named - without) | (set(having_some) & {DEFAULT_ACCOUNT, *named}))


class Coverage:
    """Tells whether a payment should be in a statement: its time lies in a covered span, with no gap near it."""

    def __init__(self, tx: Tx, coverage: dict[str, list[Span]]) -> None:
        self.wait_ms = tx.settings.reconcile.missing_payment_wait // MILLISECOND
        self.spans = {account: self._clear_of_gaps(spans) for account, spans in coverage.items()}
        self._ends = {account: spans[-1][1] for account, spans in coverage.items()}
        if every := accounts_with_statements(tx, coverage):
            common = self.spans.get(every[0], [])
            for account in every[1:]:
                common = _overlap(common, self.spans.get(account, []))
            self.spans[NO_ACCOUNT] = common
            self._ends[NO_ACCOUNT] = min(self._ends.get(account, 0) for account in every)

    def should_list(self, account: str | None, at_ms: int) -> bool:
        return any(start <= at_ms < end for start, end in self.spans.get(account or NO_ACCOUNT, ()))

    def has_waited(self, account: str | None, at_ms: int, now_ms: int) -> bool:
        """Return whether an unlisted payment is old enough for a case, and too early to be in the next statement."""
        return now_ms - at_ms >= self.wait_ms and at_ms + DAY_CUT_MS <= self._ends[account or NO_ACCOUNT]

    def _clear_of_gaps(self, spans: Sequence[Span]) -> list[Span]:
        last = len(spans) - 1
        inner = [
            (start + (self.wait_ms if n else 0), end - (self.wait_ms if n < last else 0))
            for n, (start, end) in enumerate(spans)
        ]
        return [(start, end) for start, end in inner if start < end]


def _overlap(ours: Sequence[Span], theirs: Sequence[Span]) -> list[Span]:
    shared = ((max(one[0], other[0]), min(one[1], other[1])) for one in ours for other in theirs)
    return [(start, end) for start, end in shared if start < end]


class Cover(StrEnum):
    COVERED = "covered"
    GAP = "gap"  # all or part of the day lies between two statements
    ACCEPTED = "accepted"  # in a gap whose case a person has accepted
    MISSING = "missing"  # it comes after the last statement, and its own is late
    NOT_DUE = "not_due"
    BEFORE_FIRST = "before_first"


class MissingSpan(NamedTuple):
    account: str
    start: datetime
    end: datetime
    is_gap: bool  # between two statements, and so a case; otherwise the newest are late
    has_none: bool = False  # the account has no statement yet


class _Expected(NamedTuple):
    """What an account has and lacks. The calendar, the list of missing statements and the reports all go by this."""

    since_ms: int | None  # None if nothing is expected of it yet
    until_ms: int  # the end of its last statement
    due_ms: int
    gaps: list[Span]
    accepted: list[Span]

    def cover(self, day: date, zone: tzinfo) -> Cover:
        start, end = map(to_ms, day_bounds(day, zone))
        if self.since_ms is None or end <= self.since_ms:
            return Cover.BEFORE_FIRST
        if _overlap(self.gaps, [(start, end)]):
            return Cover.GAP
        if end > self.until_ms:
            return Cover.MISSING if max(start, self.until_ms) < self.due_ms else Cover.NOT_DUE
        return Cover.ACCEPTED if _overlap(self.accepted, [(start, end)]) else Cover.COVERED


def coverage_calendar(tx: Tx, first: date, last: date) -> dict[str, dict[date, Cover]]:
    """Return the status of each business day from `first` to `last`, for each account that should have statements."""
    days = [first + timedelta(days=n) for n in range(min((last - first).days + 1, MAX_DAYS))]
    return {
        account: {day: expected.cover(day, tx.settings.timezone) for day in days}
        for account, expected in _expected(tx).items()
    }


def missing_statements(tx: Tx) -> list[MissingSpan]:
    """List the gaps that nobody has accepted, and the time after each account's last statement that is due by now."""
    missing = []
    for account, (since_ms, until_ms, due_ms, gaps, _) in _expected(tx).items():
        missing += [MissingSpan(account, from_ms(start), from_ms(end), True) for start, end in gaps]
        if due_ms > until_ms:
            missing.append(MissingSpan(account, from_ms(until_ms), from_ms(due_ms), False, since_ms == until_ms))
    return missing


def _expected(tx: Tx) -> dict[str, _Expected]:
    coverage, found = covered(tx), {}
    for account in accounts_with_statements(tx, coverage):
        if not (spans := coverage.get(account)):
            found[account] = _expected_with_none(tx)
            continue
        gaps = gaps_in(spans)
        accepted = _accepted_gaps(tx, account, gaps)
        # Days count from the last statement's end, since its day may not be ours.
        end = from_ms(spans[-1][1])
        due = end + timedelta(days=max(0, (tx.now - LATE_AFTER - end).days))
        open_gaps = [gap for gap in gaps if gap not in accepted]
        found[account] = _Expected(spans[0][0], spans[-1][1], to_ms(due), open_gaps, accepted)
    return found


def _expected_with_none(tx: Tx) -> _Expected:
    """Expect an account with no statement to have one for each day that has ended, from the ledger's first money."""
    if (first := tx.conn.scalar(select(func.min(ledger.c.at)))) is None:
        return _Expected(None, 0, 0, [], [])
    zone = tx.settings.timezone
    since_ms, today_ms = (to_ms(day_bounds(at.astimezone(zone).date(), zone)[0]) for at in (first, tx.now))
    return _Expected(since_ms, since_ms, today_ms, [], [])


def _accepted_gaps(tx: Tx, account: str, gaps: Sequence[Span]) -> list[Span]:
    decided = [case for case in _gap_cases(tx, account) if case.covers is not None] if gaps else []
    return [gap for gap in gaps if any(_holds(case, gap) for case in decided)]


def _gap_cases(tx: Tx, account: str, *, lock: bool = False) -> list[Case]:
    prefix = NewCase(CaseKind.STATEMENT_GAP, f"{account}:").key
    with_prefix = (cases.c.key > prefix) & (cases.c.key < prefix + "~")
    return [case for case in find_cases(tx, with_prefix, lock=lock) if case.params["account"] == account]


def align_gap_cases(tx: Tx, account: str) -> None:
    """Keep one open case for each gap in an account's statements. A case shrinks, and ends, as statements arrive."""
    known = _gap_cases(tx, account, lock=True)
    still_open = [case for case in known if case.resolved_at is None]
    accepted = [case for case in known if case.covers is not None]
    to_open = []
    for gap in gaps_in(covered(tx).get(account, [])):
        params = {"account": account, "from": rfc3339(from_ms(gap[0])), "until": rfc3339(from_ms(gap[1]))}
        if case := next((case for case in still_open if _holds(case, gap)), None):
            still_open.remove(case)
            if case.params != params:
                revise_case(tx, case, None, params)
        elif not any(_holds(case, gap) for case in accepted):
            to_open.append(NewCase(CaseKind.STATEMENT_GAP, f"{account}:{gap[0]}:{gap[1]}", params=params))
    end_cases(tx, [case.id for case in still_open])
    open_cases(tx, to_open)


def _holds(case: Case, gap: Span) -> bool:
    """Return whether the gap lies within the period that the case is about."""
    start, end = (to_ms(datetime.fromisoformat(case.params[name])) for name in ("from", "until"))
    return start <= gap[0] and gap[1] <= end

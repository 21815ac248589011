"""Making a period's report. A new revision is stored only if the content differs from the last one."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing

from closeout.backoffice.money.figures import Scope
from closeout.backoffice.periods import Period
from closeout.backoffice.reports import sections
from closeout.backoffice.reports.archive import (
    ClosingBalance,
    Draft,
    Headline,
    Report,
    add_revision,
    lock_reports,
    newest_report,
)
from closeout.backoffice.reports.changes import changes_since
from closeout.backoffice.reports.figures import (
    coverage_rows,
    fixes_of,
    order_figures,
    statements_of,
    write_offs,
)
from closeout.backoffice.reports.money import Differences, PeriodMoney
from closeout.backoffice.reports.open_cases import OpenCases
from closeout.backoffice.reports.settlement import payout_rows, settlement_rows, wrong_fee_rows
from closeout.backoffice.reports.sign_offs import SignOff, standing_sign_off
from closeout.reconcile.coverage import Cover, Span, covered
from closeout.reconcile.payouts.model import payouts_of_period
from closeout.reconcile.statements import ImportedStatement
from closeout.store import Actor, Store


def _gather(store: Store, period: Period, sign_off: SignOff | None, draft: Draft) -> tuple[Headline, list[int]]:
    """Gather a period's tables into the draft. Return the headline, and the ids of the statements that were used."""
    (start, end), span = period.bounds(store.settings.timezone), period.span(store.settings.timezone)
    with store.read() as tx:
        day_is_over, files, coverage = tx.now >= end, statements_of(tx, period), covered(tx)
        by_account, by_hour = order_figures(tx, period)
    statement_ids = [one.id for one in files]
    draft.identify(span, day_is_over, statement_ids)
    if unread := sorted({one.account for one in files if one.lacks_fees}):
        draft.identify(unread)
    draft.add(sections.ORDERS, by_account)
    draft.add(sections.HOURS, by_hour)

    with closing(Differences(span, coverage)) as explanation:
        balances = _add_money(store, span, files, explanation, draft)
        awaiting = {
            account for account, _, cause, *_ in explanation.causes() if cause == sections.DifferenceCause.NO_STATEMENT
        }
    with store.read() as tx:
        accounts = coverage_rows(tx, period, coverage, files, awaiting)
        settled, sent = settlement_rows(tx, Scope(start, end)), payouts_of_period(tx, start, end)
    draft.add(sections.SETTLEMENT, settled)
    draft.add(sections.PAYOUTS, payout_rows(sent))
    if period.is_day:
        draft.add(sections.STATEMENTS, [(one.account, one.status, one.files) for one in accounts])
    else:
        draft.add(sections.COVERAGE, accounts)
    draft.add(sections.FIXES, fixes_of(store, period, files))
    draft.add(sections.WRITE_OFFS, write_offs(store, start, end))
    if sign_off:
        draft.add(sections.CHANGES, changes_since(store, sign_off))
    figures = draft.fingerprint

    with store.read() as tx:
        if wrong_fees := wrong_fee_rows(tx, statement_ids):
            draft.add(sections.WRONG_FEES, wrong_fees)
    cases = OpenCases(store, period, statement_ids)
    draft.add(sections.CASES, cases.rows())
    draft.add(sections.CASE_TOTALS, cases.totals())
    draft.add(sections.OWN_CASES, cases.first_own)
    draft.identify(cases.own_by_kind)
    missing = sorted({one.account for one in accounts if one.status in ("missing", "partial")})
    not_due = sorted({one.account for one in accounts if one.status == Cover.NOT_DUE})
    headline = Headline(
        *(balances, missing, dict(cases.ages), draft.rows, day_is_over, not_due, figures),
        signature=sign_off.signature if sign_off else None,
        fees_unread=unread,
        own_cases=dict(sorted(cases.own_by_kind.items())),
        wrong_payouts=sum(one.is_wrong for one in sent),
    )
    return headline, statement_ids


def _add_money(
    store: Store, span: Span, files: Sequence[ImportedStatement], explanation: Differences, draft: Draft
) -> list[ClosingBalance]:
    money = PeriodMoney(store, span, files)
    totals = money.totals()
    explanation.explain(money.differing())
    booked, listed, explained = Counter[tuple[str, str]](), Counter[tuple[str, str]](), explanation.explained()
    for (account, currency, _), tally in totals.items():
        booked[account, currency] += tally.booked_minor
        listed[account, currency] += tally.listed_minor
    balances = [ClosingBalance(*key, booked[key], listed[key], explained[key]) for key in sorted({*booked, *explained})]
    draft.add(
        sections.BALANCE,
        [(*one[:4], one.difference_minor, one.explained_minor, one.unexplained_minor) for one in balances],
    )
    draft.add(sections.MONEY, [(*key, *tally) for key, tally in totals.items()])
    draft.add(sections.CAUSES, explanation.causes())
    draft.add(sections.DIFFERENCES, explanation.rows({one[:2]: one.difference_minor for one in balances}))
    return balances


def make_report(store: Store, actor: Actor, period: Period, *, tries: int = 3) -> Report:
    with store.read() as tx:
        sign_off = standing_sign_off(tx, period)
    with closing(Draft()) as draft:
        headline, statement_ids = _gather(store, period, sign_off, draft)
        # Totals and lines are read one after the other, so money recorded in between makes them disagree. Try again.
        if tries > 1 and any(one.unexplained_minor for one in headline.balances):
            return make_report(store, actor, period, tries=tries - 1)
        with store.read() as tx:
            newest = newest_report(tx, period)
        if newest and (newest.fingerprint, newest.headline.signature) == (draft.fingerprint, headline.signature):
            return newest
        draft.store_parts(store, actor)
    with store.write(actor) as tx:
        lock_reports(tx)
        if standing_sign_off(tx, period) == sign_off:
            return add_revision(tx, period, draft.fingerprint, headline, statement_ids)
    return make_report(store, actor, period, tries=tries)  # somebody signed it off meanwhile, or took that back

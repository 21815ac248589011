"""Bringing payouts' matches, statuses and cases into line with the gateways' and the banks' statements."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import exists, select

from closeout.clock import rfc3339, to_ms
from closeout.money import MAX_MINOR
from closeout.movements import Kind
from closeout.orders.cases import (
    IS_OPEN,
    Case,
    CaseKind,
    NewCase,
    Resolution,
    end_cases,
    find_cases,
    open_cases,
    revise_case,
)
from closeout.orders.ledger.records import payout_match_of
from closeout.orders.ledger.transactions import Transaction
from closeout.reconcile.coverage import Span, covered_or_accepted
from closeout.reconcile.payouts.bank_credits import find_candidates, load_credits, matched_ids, store_matches
from closeout.reconcile.payouts.model import Payout, find_payouts
from closeout.reconcile.payouts.pairing import bank_of, fits_by_amount, pair, wait_ends
from closeout.reconcile.runs import RECONCILE, Status, list_runs
from closeout.services.audit import log as audit
from closeout.store import Actor, Store, Tx
from closeout.store.sql import among
from closeout.store.tables.cases import cases
from closeout.store.tables.payouts import PayoutStatus, payouts

PAYOUT_CASES = (CaseKind.PAYOUT_MISMATCH, CaseKind.PAYOUT_MISSING)
_IS_PAYOUT_CASE = among(cases.c.kind, [kind.value for kind in PAYOUT_CASES])


class _Received(NamedTuple):
    """A payout's share of one of the bank's transactions. A reversal's is negative."""

    amount_minor: int
    currency: str
    at: datetime
    transaction_id: int


def follow_payouts(store: Store, actor: Actor = RECONCILE) -> None:
    """Call `align_payouts`, after searching the ledger outside the write."""
    with store.read() as tx:
        has_cases = exists().where(IS_OPEN, _IS_PAYOUT_CASE)
        if not (tx.conn.scalar(select(exists().select_from(payouts) | has_cases)) or matched_ids(tx)):
            return
        candidates = find_candidates(tx)
    with store.write(actor) as tx:
        align_payouts(tx, candidates)


def follow_between_runs(store: Store) -> None:
    """Notice what changes a payout without a run: a new setting, an accepted gap, an order that claims a credit."""
    with store.read() as tx:
        is_running = list_runs(tx, Status.RUNNING, limit=1)
    if not is_running:  # a run has only a part of its file in the ledger
        follow_payouts(store)


def lock_payouts(tx: Tx) -> None:
    """Keep other writers away from all payouts. Call it before taking any other lock."""
    tx.lock_names([payouts.name])


def align_payouts(tx: Tx, candidates: Collection[int] | None = None) -> None:
    """Match payouts with the banks' credits, and give each payout its status and its cases."""
    lock_payouts(tx)
    known = find_payouts(tx)
    credits_ = load_credits(tx, matched_ids(tx).union(find_candidates(tx) if candidates is None else candidates))
    wanted = pair(tx.settings, known, credits_)
    if changed := {credit: new for credit, new in wanted.items() if new != payout_match_of(credit.records)}:
        store_matches(tx, changed)
        credits_ = load_credits(tx, matched_ids(tx))
    received = _received(known, credits_)
    unmatched = [credit for credit, new in wanted.items() if new is None and not credit.allocations]
    coverage = {
        bank: covered_or_accepted(tx, bank) for bank in {bank_of(tx.settings, one.account) for one in known} if bank
    }
    new_cases = []
    for payout in known:
        its_own = received[payout.id]
        in_currency = [one.amount_minor for one in its_own if one.currency == payout.currency]
        now = payout._replace(
            arrived_minor=min(max(sum(in_currency), 0), MAX_MINOR) if in_currency else None,
            arrived_at=min((one.at for one in its_own), default=None),
        )
        problems = list(_mismatches(now, its_own))
        if not its_own and _is_overdue(tx, payout, coverage.get(bank_of(tx.settings, payout.account) or "", [])):
            problems.append(_missing(tx, payout, unmatched))
        _save(tx, payout, now._replace(status=_status(now, problems)), its_own)
        new_cases += problems
    _align_cases(tx, new_cases)


def cases_of_payout(tx: Tx, payout: Payout) -> list[Case]:
    """Return a payout's open and resolved cases, oldest first."""
    keys = [NewCase(kind, f"{payout.id}:{about}").key for kind in PAYOUT_CASES for about in ("bank", "lines")]
    return find_cases(tx, among(cases.c.key, keys))


def open_payout_cases(tx: Tx, account: str | None) -> list[Case]:
    """Return the open cases of the payouts that an account sends or receives, or of all payouts."""
    found = ((case, case.params["account"]) for case in find_cases(tx, IS_OPEN, _IS_PAYOUT_CASE))
    return [case for case, sender in found if account in (None, sender, bank_of(tx.settings, sender))]


def _received(known: Sequence[Payout], credits_: Sequence[Transaction]) -> defaultdict[int, list[_Received]]:
    amounts, received = {payout.id: payout.amount_minor for payout in known}, defaultdict(list)
    for credit in credits_:
        head, match = credit.entries[0], payout_match_of(credit.records)
        row_ids = match.payouts if match and head.is_payout else ()
        for row_id in amounts.keys() & row_ids:
            share_minor = head.amount_minor if len(row_ids) == 1 else amounts[row_id]
            signed_minor = share_minor if head.kind == Kind.PAYMENT else -share_minor
            received[row_id].append(_Received(signed_minor, head.currency, head.at, head.id))
    return received


def _mismatches(payout: Payout, received: Sequence[_Received]) -> Iterator[NewCase]:
    """Yield a case if the payout is not what its lines add up to, and one if it is not what the bank received."""
    kind, sent = CaseKind.PAYOUT_MISMATCH, payout.amount_minor
    if payout.lines_minor not in (None, sent) and not payout.returned_at:
        lines_minor = payout.lines_minor or 0
        yield _case(kind, payout, "lines", abs(lines_minor - sent), "lines", lines_minor=lines_minor)
    sums = Counter[str]()
    for one in received:
        sums[one.currency] += one.amount_minor
    if foreign := sorted(currency for currency, minor in sums.items() if minor and currency != payout.currency):
        arrived = {"arrived_minor": sums[foreign[0]], "arrived_currency": foreign[0]}
        yield _case(kind, payout, "bank", sent, "other_currency", **arrived)
    elif received and (excess_minor := sums[payout.currency] - payout.due_minor):
        cause = "returned" if payout.returned_at else "too_much" if excess_minor > 0 else "too_little"
        yield _case(kind, payout, "bank", abs(excess_minor), cause, arrived_minor=sums[payout.currency])


def _is_overdue(tx: Tx, payout: Payout, covered: Sequence[Span]) -> bool:
    """Return whether the bank's statements cover all the time in which a payout should have arrived."""
    is_dated = payout.is_listed or payout.due_at is not None
    ends = wait_ends(tx.settings, payout)
    is_covered = any(start <= to_ms(payout.at) and to_ms(ends) <= end for start, end in covered)
    return is_dated and is_covered and not payout.returned_at


def _missing(tx: Tx, payout: Payout, unmatched: Sequence[Transaction]) -> NewCase:
    cause = "in_doubt" if any(fits_by_amount(tx.settings, payout, one) for one in unmatched) else "not_listed"
    where = {"bank": bank_of(tx.settings, payout.account), "until": rfc3339(wait_ends(tx.settings, payout))}
    return _case(CaseKind.PAYOUT_MISSING, payout, "bank", payout.amount_minor, cause, **where)


def _case(kind: CaseKind, payout: Payout, about: str, amount_minor: int, cause: str, **more: object) -> NewCase:
    params = {"cause": cause, "payout": payout.id, "payout_id": payout.payout_id, "account": payout.account}
    params |= {"sent_minor": payout.amount_minor, **more}
    return NewCase(kind, f"{payout.id}:{about}", None, min(amount_minor, MAX_MINOR), payout.currency, params)


def _status(payout: Payout, problems: Sequence[NewCase]) -> PayoutStatus:
    if any(case.kind == CaseKind.PAYOUT_MISSING for case in problems):
        return PayoutStatus.MISSING
    if problems:
        return PayoutStatus.DIFFERS
    if payout.returned_at:
        return PayoutStatus.RETURNED
    return PayoutStatus.ARRIVED if payout.arrived_at else PayoutStatus.IN_TRANSIT


def _save(tx: Tx, was: Payout, now: Payout, received: Sequence[_Received]) -> None:
    if now == was:
        return
    values = {"status": str(now.status), "arrived_minor": now.arrived_minor, "arrived_at": now.arrived_at}
    tx.conn.execute(payouts.update().where(payouts.c.id == now.id).values(values))
    detail = {**now.audit_detail, "arrived_minor": now.arrived_minor}
    detail["transactions"] = sorted(one.transaction_id for one in received)
    audit.record_all(tx, [audit.AuditEntry("payout.changed", reason=str(now.status), detail=detail)])


def _align_cases(tx: Tx, wanted: Sequence[NewCase]) -> None:
    """Keep exactly these cases open. One that a person has accepted stays so until its figures change."""
    still_open = {case.key: case for case in find_cases(tx, IS_OPEN, _IS_PAYOUT_CASE, lock=True)}
    same = among(cases.c.key, [new.key for new in wanted])
    accepted = {_figures(case) for case in find_cases(tx, same, cases.c.resolution == Resolution.ACCEPTED.value)}
    to_open = []
    for new in wanted:
        if case := still_open.pop(new.key, None):
            if (case.amount_minor, case.params) != (new.amount_minor, new.params):
                revise_case(tx, case, new.amount_minor, new.params)
        elif _figures(new) not in accepted:
            to_open.append(new)
    end_cases(tx, [case.id for case in still_open.values()])
    open_cases(tx, to_open)


def _figures(case: Case | NewCase) -> tuple[object, ...]:
    return case.key, *sorted((name, value) for name, value in case.params.items() if name.endswith("_minor"))

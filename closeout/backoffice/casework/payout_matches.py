"""A person's decisions about a payout's arrival: matching it with a bank's credit, and undoing a match."""

from sqlalchemy import select

from closeout.backoffice.casework.decisions import checked_note, record_act
from closeout.errors import Conflict
from closeout.movements import Kind
from closeout.orders.cases import Act, CaseKind, Resolution, decide_case
from closeout.orders.ledger.records import ArrivedBy, PayoutMatch, payout_match_of
from closeout.orders.ledger.transactions import Transaction
from closeout.reconcile.payouts.arrival import align_payouts, cases_of_payout, lock_payouts
from closeout.reconcile.payouts.bank_credits import load_credits, matched_ids, may_be_matched, store_matches
from closeout.reconcile.payouts.model import Payout, get_payout
from closeout.services.audit import log as audit
from closeout.store import Tx
from closeout.store.tables.ledger import ledger


def match_payout(tx: Tx, row_id: int, transaction_id: int, note: str, *, seen_minor: int | None) -> None:
    """Count a credit that belongs to nothing as a payout, beside any other credits that the payout has.

    `seen_minor` is the payout's `arrived_minor` as the person saw it.
    """
    note = checked_note(note)
    lock_payouts(tx)
    payout = get_payout(tx, row_id)
    if transaction_id in matched_ids(tx, payout):
        return  # a second click
    if payout.arrived_minor != seen_minor:
        raise Conflict("stale_version", "Nothing was done: the payout has changed since you saw it. Reload the page.")
    if not tx.conn.scalar(select(ledger.c.id).where(ledger.c.id == transaction_id, may_be_matched(tx, payout))):
        raise Conflict(
            "credit_not_free",
            "Nothing was done: that credit belongs to an order or to another payout, or is not on this payout's bank"
            " account.",
        )
    (credit,) = load_credits(tx, [transaction_id])
    _decide(tx, "payout.matched", payout, credit, (payout.id,), note)
    for case in (case for case in cases_of_payout(tx, payout) if case.resolved_at is None):
        if case.params["cause"] != "lines":
            record_act(tx, case, Act.MATCH, note)
        if case.kind == CaseKind.PAYOUT_MISSING:
            decide_case(tx, case, Resolution.MATCHED, note)
    align_payouts(tx)


def unmatch_payout(tx: Tx, row_id: int, transaction_id: int, note: str) -> None:
    """Say that a credit is not this payout. It goes back into a case, and only a person can match it again."""
    note = checked_note(note)
    lock_payouts(tx)
    payout = get_payout(tx, row_id)
    credit = next((one for one in load_credits(tx, [transaction_id]) if one.kind == Kind.PAYMENT), None)
    match = credit and payout_match_of(credit.records)
    if match and not match.payouts:
        return  # a second click
    if not (credit and match and payout.id in match.payouts):
        raise Conflict("stale_version", "Nothing was done: the payout has changed since you saw it. Reload the page.")
    _decide(tx, "payout.unmatched", payout, credit, (), note)
    align_payouts(tx)


def _decide(tx: Tx, action: str, payout: Payout, credit: Transaction, row_ids: tuple[int, ...], note: str) -> None:
    detail = {**payout.audit_detail, "transaction": credit.first.transaction_id, "note": note}
    audit.record_all(tx, [audit.AuditEntry(action, detail=detail)])
    store_matches(tx, {credit: PayoutMatch(row_ids, ArrivedBy.PERSON, tx.actor.name)})

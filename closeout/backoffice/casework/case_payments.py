"""Which of an order's payments a case is about: the one to refund, or the one that was disputed."""

from collections import Counter
from collections.abc import Iterator, Sequence

from closeout.movements import OUTWARD, Kind
from closeout.orders.cases import Case, CaseKind
from closeout.orders.ledger.entries import Balance, Entry


def payments_of(case: Case, entries: Sequence[Entry]) -> list[Entry]:
    """Return the payments that a case is about, oldest first. `entries` are its order's, with their records."""
    if named := case.params.get("payment_id"):
        return [entry for entry in entries if entry.kind == Kind.PAYMENT and named in entry.ids]
    balance = Balance.of(entries, case.currency or "")
    if case.kind == CaseKind.CHARGEBACK:
        disputed = {one for entry, paid in _taken_back(balance) if entry.kind == Kind.CHARGEBACK for one in paid}
        return [payment for payment in balance.payments if payment in disputed]
    if case.params.get("cause") == "refunded_too_much":
        return balance.payments
    return _refundable(balance, case.amount_minor or 0)


def _refundable(balance: Balance, amount_minor: int) -> list[Entry]:
    """Return the newest payments that still hold this amount, or all that may if an earlier refund names none."""
    held = Counter({payment: payment.amount_minor for payment in balance.payments})
    is_certain = True
    for entry, paid in _taken_back(balance):
        if len(left := [payment for payment in paid if held[payment] > 0]) == 1:
            held[left[0]] -= entry.amount_minor
        else:
            is_certain = False
    chosen: list[Entry] = []
    for payment in reversed(balance.payments):
        if held[payment] > 0 and (amount_minor > 0 or not is_certain):
            chosen.insert(0, payment)
            amount_minor -= held[payment]
    return chosen


def _taken_back(balance: Balance) -> Iterator[tuple[Entry, list[Entry]]]:
    """Yield each refund and chargeback that stands, with the payments that it may belong to."""
    reversals = (Kind.REFUND_REVERSAL, Kind.CHARGEBACK_REVERSAL)
    undone = {one for entry in balance.entries if entry.kind in reversals for one in entry.ids}
    for position, entry in enumerate(balance.entries):
        if entry.kind in OUTWARD and not entry.ids & undone:
            named = [one for one in balance.payments if one.ids & (entry.ids | entry.related_ids)]
            earlier = Balance(balance.entries[:position]).payments or balance.payments
            alike = [one for one in earlier if entry.account and one.account == entry.account]
            yield entry, named or alike or earlier

"""Deriving transactions and their allocations from records. Nothing here touches the database."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from closeout.movements import FINAL_SUFFIX, Kind, Timing
from closeout.orders.ledger.matching import SAME_TIME, match
from closeout.orders.ledger.mentions import Earlier, match_payments
from closeout.orders.ledger.records import AllocatedBy, MatchedBy, Record, Share, ids_differ, payout_match_of
from closeout.orders.ledger.reversals import follow_credits
from closeout.orders.ledger.transactions import Transaction, allocate

_REVERSES = {Kind.REFUND_REVERSAL: Kind.REFUND, Kind.CHARGEBACK_REVERSAL: Kind.CHARGEBACK}
_MOST_SUMS = 4096  # how many subset sums of one payment's refunds are tried


def derive(records: Iterable[Record], earlier: Earlier) -> list[Transaction]:
    """Return the transactions of these records, payments first. The caller must pass every related record."""
    by_kind, totals = defaultdict[Kind, list[Record]](list), list[Record]()
    for record in sorted(records, key=lambda record: record.arrival_key):
        (totals if record.running_total else by_kind[record.kind]).append(record)
    payments = match_payments(by_kind.pop(Kind.PAYMENT), earlier) if Kind.PAYMENT in by_kind else []
    if not by_kind and not totals:
        return payments
    by_id = defaultdict(list)
    for payment in payments:
        for one in payment.ids | payment.related_ids:
            by_id[one].append(payment)
    carts = defaultdict(list)  # combined payments, by the name under which a gateway or a statement lists them
    for payment in (payment for payment in payments if len(payment.allocations) > 1):
        for name in {record.order_no for record in payment.records if record.order_no and not record.is_share}:
            carts[name].append(payment)
    others = [*totals, *(record for listed in by_kind.values() for record in listed)]
    paid_by = {record: _follow_payment(record, by_id, carts) for record in others if not record.is_reversal}
    payment_ids = {one for payment in payments for one in payment.ids}
    if reversals := [record for record in others if record.is_reversal]:
        paid_by |= follow_credits(match(reversals, payment_ids), payments)
    found = {kind: match(by_kind[kind], payment_ids, paid_by) if by_kind[kind] else [] for kind in Kind}
    for of_one_payment in _by_payment(totals):
        found[Kind.REFUND] += _refunds_beyond(of_one_payment, found[Kind.REFUND])
    for reversal, reversed_kind in _REVERSES.items():
        _void_unmatched_reversals(found[reversal], found[reversed_kind])
    rest = [transaction for listed in found.values() for transaction in listed]
    for transaction in rest:
        transaction.payment = next(filter(None, map(paid_by.get, transaction.records)), None)
        _follow_payout(transaction)
        transaction.allocations = allocate(transaction, earlier(transaction))
    return payments + rest


def _follow_payout(transaction: Transaction) -> None:
    """Give a bank's reversal to the payout whose credit it takes back."""
    credit = transaction.payment
    for record in transaction.records:
        record.payout = payout_match_of(credit.records) if credit and credit.is_payout and record.is_reversal else None


def _follow_payment(
    record: Record, by_id: dict[str, list[Transaction]], carts: dict[str, list[Transaction]]
) -> Transaction | None:
    """Find the payment that a record takes money from. A record that names no order is given the payment's orders."""
    candidates = list(dict.fromkeys(payment for one in (*record.related_ids, *record.ids) for payment in by_id[one]))
    if not candidates and record.order_no and not record.is_share:
        # A cart may go by the number of one of its orders, and so may a refund for any other of them.
        candidates = carts[record.order_no]
    # A line may simply repeat its payment's order number. It then follows the payment's allocation.
    same_name = [one for one in candidates if any(paid.order_no == record.order_no for paid in one.records)]
    if len(same_name or candidates) != 1:
        return None
    (payment,) = same_name or candidates
    repeats_name = not record.is_share and any(
        paid.order_no == record.order_no for paid in payment.records if not paid.is_share
    )
    if repeats_name or not record.naming.orders:
        shares = [
            Share(one.order_no, one.amount_minor) for one in payment.allocations if one.is_allocated and one.order_no
        ]
        if not shares and record.naming.orders:
            return payment
        if {share.order_no for share in shares} != set(record.order_nos) or len(shares) > 1:
            record.naming = record.naming._replace(orders=tuple(shares), rule=AllocatedBy.PAYMENT)
    return payment


def _by_payment(totals: Sequence[Record]) -> list[list[Record]]:
    """Group running totals by the payment whose refunds they sum up."""
    groups: dict[tuple[object, ...], list[Record]] = {}
    for total in totals:
        keys = [(one, total.subject, total.currency) for one in (*total.ids, *total.related_ids)]
        group = next((groups[key] for key in keys if key in groups), [])
        group.append(total)
        groups |= dict.fromkeys(keys, group)
    return list({id(group): group for group in groups.values()}.values())


def _refunds_beyond(totals: list[Record], refunds: Sequence[Transaction]) -> list[Transaction]:
    """Return a refund for each rise in a payment's running total that no itemised refund explains."""
    totals.sort(key=lambda total: (total.amount_minor, total.arrival_key))
    ids = {one for total in totals for one in (*total.ids, *total.related_ids)}
    subject, currency = totals[0].subject, totals[0].currency
    own = [
        refund
        for refund in refunds
        if refund.currency == currency
        and (refund.first.subject == subject or (refund.first.subject and set(refund.first.subject) < set(subject)))
        and not any(record.running_total for record in refund.records)
        and (refund.related_ids & ids or (subject and not ids_differ(refund.related_ids, ids)))
    ]
    inside = {total: _most_within(total, own) for total in totals}
    unexplained = [total.amount_minor - sum(one.amount_minor for one in inside[total]) for total in totals]
    beyond: list[Transaction] = []
    for n, total in enumerate(totals):
        holders = [*inside[total], *beyond]
        if (rise_minor := min(unexplained[n:]) - sum(one.amount_minor for one in beyond)) > 0 or not holders:
            total.rule = None
            beyond.append(Transaction([total], counted_minor=rise_minor))
        else:
            total.rule = MatchedBy.TOTAL
            holders[-1].records.append(total)
        for refund in (*inside[total], *beyond) if total.origin else ():
            refund.in_total_of = refund.in_total_of or (total.origin and total.origin.statement_id)
    return beyond


def _most_within(total: Record, refunds: Sequence[Transaction]) -> tuple[Transaction, ...]:
    """Return the refunds that explain the most of a running total without passing it."""
    subsets: dict[int, tuple[Transaction, ...]] = {0: ()}
    for refund in sorted(refunds, key=lambda refund: (refund.best_timed.at, refund.reference)):
        timed = refund.best_timed
        if timed.timing == Timing.UNSTATED or timed.at <= max(total.recorded_at, total.latest) + SAME_TIME:
            for sum_minor, subset in sorted(subsets.items(), key=lambda item: -item[0])[:_MOST_SUMS]:
                if sum_minor + refund.amount_minor <= total.amount_minor:
                    subsets.setdefault(sum_minor + refund.amount_minor, (*subset, refund))
    return subsets[max(subsets)]


def _void_unmatched_reversals(reversals: Sequence[Transaction], reversible: Sequence[Transaction]) -> None:
    """Count a reversal as nothing unless what it reverses is known, and has not been confirmed as final."""
    left = defaultdict(list)
    for transaction in reversible if reversals else ():
        left[transaction.first.subject].append(transaction)
    for reversal in sorted(reversals, key=lambda one: not any(one.ids & t.ids for t in left[one.first.subject])):
        beside, money = left[reversal.first.subject], (reversal.amount_minor, reversal.currency)
        by_id = (one for one in beside if one.ids & reversal.ids)
        by_values = (
            one for one in beside if (one.amount_minor, one.currency) == money and not ids_differ(one.ids, reversal.ids)
        )
        if undone := next(by_id, None) or next(by_values, None):
            beside.remove(undone)
        if undone is None or any(one + FINAL_SUFFIX in undone.ids for one in reversal.ids):
            reversal.counted_minor = 0

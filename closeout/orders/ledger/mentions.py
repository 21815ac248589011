"""Deciding whether a transfer pays the orders that its text mentions. Nothing here touches the database.

It does so only if its amount is what they cost or still owe, or is one order's next instalment. Otherwise it stays
unallocated, and they are suggested.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from closeout.orders.ledger.matching import match, would_pair
from closeout.orders.ledger.records import AllocatedBy, Mention, Record, Share
from closeout.orders.ledger.transactions import Allocation, Transaction, allocate

Earlier = Callable[[Transaction], Sequence[Allocation]]


def paid_at_their_price(mentions: Sequence[Mention], amount_minor: int) -> tuple[Share, ...]:
    """Return the mentioned orders if the amount is exactly what they cost. One unclear mention is never enough."""
    mentions = [one for one in mentions if not one.is_labelled]
    clear = [one for one in mentions if one.is_clear]
    for chosen in (clear, mentions if len(mentions) > 1 else ()):
        if chosen and sum(one.price_minor for one in chosen) == amount_minor:
            return tuple(Share(one.order_no, one.price_minor) for one in chosen)
    return ()


def suggested_by(records: Iterable[Record]) -> list[str]:
    """Return the unpaid orders that these records mention. An unclear mention counts only if the amount fits.

    A reversal suggests paid orders too.
    """
    return list(
        dict.fromkeys(
            one.order_no
            for record in records
            for one in record.naming.mentions
            if one.owed_minor or record.is_reversal
            if (one.is_clear or one.is_labelled or record.amount_minor in (one.owed_minor, one.price_minor))
        )
    )


def match_payments(records: Sequence[Record], earlier: Earlier) -> list[Transaction]:
    """Return the allocated transactions of these payment records.

    What an order owes is known only once its other money is matched. So a text that needs it is read after that, and
    the records are then matched again.
    """

    def matched() -> list[Transaction]:
        payments = match(records)
        for payment in payments:
            payment.allocations = allocate(payment, earlier(payment))
        return payments

    payments = matched()
    if any(record.text and record.naming.mentions and not record.naming.orders for record in records):
        for name_some in (_name_as_before, _name_as_reported, _name_by_what_is_owed):
            if name_some(payments):
                payments = matched()
    return payments


def _name_as_before(payments: Sequence[Transaction]) -> bool:
    """Name the orders that a text was found to pay earlier, so that their later reports match it."""
    kept = [one for one in _unnamed(payments) if one.allocations[0].rule == AllocatedBy.TEXT]
    for payment in kept:
        _name(payment, [Share(one.order_no or "", one.amount_minor) for one in payment.allocations if one.is_allocated])
    return bool(kept)


def _name_as_reported(payments: Sequence[Transaction]) -> bool:
    """Name the one mentioned order for which another route has reported this very transfer."""
    reported = defaultdict(list)
    for payment in payments:
        if not any(record.origin for record in payment.records):
            reported[payment.first.order_nos, payment.amount_minor].append(payment)
    named = False
    for payment in _unnamed(payments):
        twins = {
            one.order_no: twin
            for one in _mentions(payment)
            for twin in reported[(one.order_no,), payment.amount_minor]
            if would_pair(payment, twin)
        }
        if len(twins) == 1:
            ((order_no, twin),) = twins.items()
            reported[(order_no,), payment.amount_minor].remove(twin)
            _name(payment, [Share(order_no, payment.amount_minor)])
            named = True
    return named


def _name_by_what_is_owed(payments: Sequence[Transaction]) -> bool:
    """Name the orders whose rest a transfer pays exactly, alone or together with others for the same one order."""
    paid = Counter[tuple[str | None, str]]()
    for payment in payments:
        for one in payment.allocations:
            paid[one.order_no, payment.currency] += one.amount_minor * one.is_allocated
    waiting, instalments = _unnamed(payments), defaultdict[Share, list[Transaction]](list)
    for payment in sorted(waiting, key=lambda one: (one.first.at, one.reference)):
        rests = _rests(payment, paid)
        if len(rests) == 1 and _completes_an_instalment(payment, rests[0].order_no, paid):
            rests = [Share(rests[0].order_no, payment.amount_minor)]
        if rests and sum(rest.amount_minor for rest in rests) == payment.amount_minor:
            _name(payment, rests)
            paid.update({(rest.order_no, payment.currency): rest.amount_minor for rest in rests})
        elif len(rests) == 1:
            instalments[rests[0]].append(payment)
    for rest, parts in instalments.items():
        if sum(part.amount_minor for part in parts) == rest.amount_minor and _rests(parts[0], paid) == [rest]:
            for part in parts:
                _name(part, [Share(rest.order_no, part.amount_minor)])
    return len(_unnamed(payments)) < len(waiting)


def _completes_an_instalment(payment: Transaction, order_no: str, paid: Counter[tuple[str | None, str]]) -> bool:
    total_minor = paid[order_no, payment.currency] + payment.amount_minor
    return any(total_minor in one.running_totals for one in _mentions(payment) if one.order_no == order_no)


def _rests(payment: Transaction, paid: Counter[tuple[str | None, str]]) -> list[Share]:
    """Return what each order that a transfer clearly mentions still owes.

    Orders that are not pending are passed over beside one that is, unless the transfer could as well be for them.
    """
    clear = [one for one in _mentions(payment) if one.is_clear]
    rests = {one: one.price_minor - paid[one.order_no, payment.currency] for one in clear}
    owing = [one for one in clear if rests[one] > 0]
    owing = [one for one in owing if one.is_pending] or owing
    if any(payment.amount_minor in (one.price_minor, rests[one]) for one in clear if one not in owing):
        return []
    return [Share(one.order_no, rests[one]) for one in owing]


def _unnamed(payments: Sequence[Transaction]) -> list[Transaction]:
    """Return the transactions whose text mentions orders, and that neither a record nor a person has placed."""
    return [
        payment
        for payment in payments
        if _mentions(payment) and not any(record.naming.orders or record.decision for record in payment.records)
    ]


def _mentions(payment: Transaction) -> tuple[Mention, ...]:
    return next((one.naming.mentions for one in payment.records if one.text and one.naming.mentions), ())


def _name(payment: Transaction, shares: Sequence[Share]) -> None:
    for record in payment.records:
        record.naming = record.naming._replace(orders=tuple(shares), rule=AllocatedBy.TEXT)

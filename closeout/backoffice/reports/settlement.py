"""A report's tables of fees and payouts."""

from closeout.backoffice.money.figures import Figure, Scope, totals
from closeout.clock import to_ms
from closeout.reconcile.payouts.model import payouts_of_period
from closeout.store import Tx

_BESIDES = (Figure.OTHER, Figure.SET_ASIDE, Figure.RECEIVED)


def settlement_rows(tx: Tx, scope: Scope) -> list[tuple[object, ...]]:
    """Return the way from sales to what is left, for each account and currency that has any fee or payout."""
    return [
        (
            *key,
            *(its[one].amount_minor for one in (Figure.SALES, Figure.REFUNDS, Figure.CHARGEBACKS, Figure.FEES)),
            sum(its[one].amount_minor for one in _BESIDES),
            its[Figure.PAID_OUT].amount_minor,
            its[Figure.NET].amount_minor,
        )
        for key, its in totals(tx, scope).items()
        if any(its[one].lines for one in (Figure.FEES, Figure.OTHER, Figure.PAID_OUT))
    ]


def payout_rows(tx: Tx, scope: Scope) -> list[tuple[object, ...]]:
    return [
        (
            *(one.account, one.currency, to_ms(one.at), one.payout_id, one.status),
            *(one.lines_minor, one.amount_minor, one.arrived_minor),
            None if one.arrived_minor is None else one.arrived_minor - one.due_minor,
        )
        for one in sorted(payouts_of_period(tx, scope.start, scope.end), key=lambda one: (one.account, one.currency))
    ]

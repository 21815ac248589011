"""A report's tables of fees and payouts."""

from collections.abc import Collection, Iterable

from closeout.backoffice.money.figures import Figure, Scope, totals
from closeout.clock import to_ms
from closeout.movements import providers_id
from closeout.orders.cases import IS_OPEN, CaseKind, find_cases
from closeout.reconcile.payouts.model import Payout
from closeout.store import Tx
from closeout.store.tables.cases import cases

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


def payout_rows(sent: Iterable[Payout]) -> list[tuple[object, ...]]:
    return [
        (
            *(one.account, one.currency, to_ms(one.at), providers_id(one.payout_id), one.status),
            *(one.lines_minor, one.amount_minor, one.arrived_minor),
            None if one.arrived_minor is None else one.arrived_minor - one.due_minor,
        )
        for one in sorted(sent, key=lambda one: (one.account, one.currency))
    ]


def wrong_fee_rows(tx: Tx, statement_ids: Collection[int]) -> list[tuple[object, ...]]:
    """Return a row for each wrong fee of these statements, or one for a whole file where a case stands for many."""
    is_of_a_fee = (cases.c.key > f"{CaseKind.FEE_MISMATCH}:") & (cases.c.key < f"{CaseKind.FEE_MISMATCH};")  # indexed
    rows: list[tuple[object, ...]] = []
    for case in find_cases(tx, is_of_a_fee, IS_OPEN | cases.c.covers.is_not(None)):
        if (said := case.params)["listed_in"] in statement_ids:
            named = (said.get("file") or providers_id(said["payment_id"]), said.get("count", 1), said["rate"])
            agreed_minor, fee_minor = said.get("agreed_minor"), said.get("fee_minor")
            fees = (agreed_minor, fee_minor, None if fee_minor is None else fee_minor - agreed_minor)
            rows.append(
                (said["account"], case.currency, case.id, case.order_no, *named, *fees, case.resolution or "open")
            )
    return rows

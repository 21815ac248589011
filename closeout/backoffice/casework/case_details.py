"""What a case's page shows: its order, its notes, its money and the actions on offer."""

from dataclasses import dataclass

from closeout.backoffice.casework.decisions import Note, can_reopen, notes_of, offered_acts, order_of
from closeout.orders.actions import needs_new_deadline
from closeout.orders.cases import Act, Case, CaseKind, cases_of_orders, get_case
from closeout.orders.evaluation import shortfall_minor
from closeout.orders.ledger.entries import Entry, find_entries, known_as
from closeout.orders.ledger.storage import with_records
from closeout.orders.model import Order
from closeout.store import Tx
from closeout.store.tables.ledger import ledger
from closeout.timeouts.closing import gateway_unanswered


@dataclass(frozen=True, slots=True)
class CaseDetails:
    case: Case
    order: Order | None
    acts: list[Act]
    shortfall_minor: int  # what a write-off would waive
    needs_deadline: bool  # reopening the order needs a new deadline
    gateway_unanswered: bool  # if so, only an admin can force the close
    notes: list[Note]
    others: list[Case]  # the order's other cases, newest first


def read_case_details(tx: Tx, case_id: int) -> CaseDetails:
    case = get_case(tx, case_id)
    order = order_of(tx, case)
    acts = [Act.REOPEN_CASE] if can_reopen(case) else offered_acts(case, order)
    others = cases_of_orders(tx, [case.order_no]) if case.order_no else []
    return CaseDetails(
        case=case,
        order=order,
        acts=acts,
        shortfall_minor=shortfall_minor(order) if order else 0,
        needs_deadline=order is not None and Act.REOPEN in acts and needs_new_deadline(tx, order),
        gateway_unanswered=order is not None and Act.FORCE_CLOSE in acts and gateway_unanswered(tx, order),
        notes=notes_of(tx, case.id),
        others=[one for one in reversed(others) if one.id != case.id],
    )


def money_of(tx: Tx, case: Case, *, after_id: int = 0, search: str | None = None, limit: int) -> list[Entry]:
    """Return the ledger rows of a case's order, or the case's unallocated rows. `search` is an id or order number."""
    if case.kind == CaseKind.UNKNOWN_ORDER:
        conditions = [ledger.c.unclaimed_case_id == case.id]
    elif case.order_no:
        conditions = [ledger.c.order_no == case.order_no]
    else:
        return []
    if search:
        conditions.append(known_as([search]) | (ledger.c.order_no == search))
    return with_records(tx, find_entries(tx, *conditions, ledger.c.id > after_id, limit=limit))

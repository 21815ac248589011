"""The kinds of case about an order's money: owed back, too much or too little, missing, or taken back by the buyer."""

from closeout.language import N_
from closeout.orders.case_kinds.definition import CaseDefinition, is_covered, never_lapses
from closeout.orders.cases import IN_SHOP, Act, Case, CaseKind
from closeout.orders.model import Order
from closeout.store.tables.orders import State


def _shortfall_is_gone(case: Case, order: Order) -> bool:
    if case.params.get("cause") == "instalment_short":
        return order.state != State.PENDING or not 0 < order.paid_minor < case.params["due_minor"]
    is_gone = order.state == State.CLOSED or is_covered(order) or not order.paid_minor
    return case.params.get("cause") == "too_little" and is_gone


_REFUND = N_(
    "Refund %(amount)s from %(payments)s, then record the refund here. If the sale should stand, reopen the order."
)
_REFUND_SURPLUS = N_("Refund %(amount)s from %(payments)s, then record the refund here, or accept the difference.")
_REVIEW = N_("Reopen the order if you can still supply it. If not, refund %(payments)s and record the refund here.")
_FIND_PAYMENT = N_(
    "Look for the payment at %(gateway)s. If a statement lists it under another order number, link it from that"
    " statement's unknown-order case. If it was never made, force the close."
)
_NOT_COLLECTED = N_("The order was shipped before it was paid, and %(amount)s has not come in time.")
_FIND_ORDER = N_(
    "The case ends by itself if the order arrives. Otherwise look it up at %(gateway)s, and link it to its order."
)
_CLOSED_BY_THE_SHOP = (
    N_("The shop has closed the order, but still holds %(amount)s of the buyer's money."),
    N_(
        "Reopen the order in the shop, or refund %(payments)s. The case ends once the shop or a statement shows either."
    ),
)

KINDS = {
    CaseKind.REFUND_DUE: CaseDefinition(
        title=N_("Refund due"),
        acts=(Act.REFUND, Act.REOPEN),
        has_lapsed=never_lapses,
        words={
            None: (N_("The order is closed, but the shop still holds %(amount)s of the buyer's money."), _REFUND),
            "unpaid": (
                N_("The order closed at its deadline, and %(amount)s is owed back."),
                _REFUND,
            ),
            "watched": _CLOSED_BY_THE_SHOP,
            "unshipped": (N_("The order was paid but not shipped in time, so %(amount)s is owed back."), _REFUND),
            "cancelled": (N_("The shop cancelled the order, and still holds %(amount)s for it."), _REFUND),
            "forced": (
                N_("A person forced the close, and by the records the shop still holds %(amount)s for the order."),
                N_(
                    "If that money really arrived, refund %(payments)s and record the refund here."
                    " If it never did, accept the case."
                ),
            ),
            "refunded": (N_("The order was closed as refunded, but the shop holds %(amount)s for it again."), _REFUND),
        },
    ),
    CaseKind.PAID_BUT_CLOSED: CaseDefinition(
        title=N_("Paid but closed"),
        acts=(Act.REOPEN, Act.REFUND),
        has_lapsed=never_lapses,
        words={
            None: (N_("The shop holds %(amount)s for an order that is closed. A person must decide."), _REVIEW),
            "watched": _CLOSED_BY_THE_SHOP,
            IN_SHOP: (
                N_("The shop holds %(amount)s for an order that is closed, and has not reopened it."),
                N_(
                    "If you can still supply the order, reopen it in the shop: the case then ends by itself."
                    " If not, refund %(payments)s and record the refund here."
                ),
            ),
            "asked": (
                N_(
                    "The shop holds %(amount)s for an order that is closed, and has been asked"
                    " whether it can reopen it."
                ),
                N_("Wait for the shop. If it agrees the case ends by itself, and if it refuses a refund becomes due."),
            ),
        },
    ),
    CaseKind.MISSING_PAYMENT: CaseDefinition(
        title=N_("Missing payment"),
        acts=(Act.FORCE_CLOSE,),
        has_lapsed=never_lapses,
        words={
            None: (N_("Payment %(payment_id)s of %(amount)s is recorded, but no statement lists it."), _FIND_PAYMENT),
            "none_recorded": (
                N_("The order is marked paid, but no payment of %(amount)s is recorded and no statement lists one."),
                _FIND_PAYMENT,
            ),
        },
    ),
    CaseKind.AMOUNT_MISMATCH: CaseDefinition(
        title=N_("Amount mismatch"),
        acts=(Act.WRITE_OFF, Act.REFUND, Act.FORCE_CLOSE),
        has_lapsed=_shortfall_is_gone,
        words={
            None: (
                N_("The money differs from the order by %(amount)s."),
                N_("Compare the order with its money below."),
            ),
            "too_much": (
                N_("The buyer paid too much, and the shop still holds %(amount)s more than the order's amount."),
                _REFUND_SURPLUS,
            ),
            "refunded_too_much": (
                N_("The order's refunds add up to %(amount)s more than was paid."),
                N_(
                    "Check them at %(gateway)s. If a file was misread, withdraw it."
                    " If a refund is another order's, give it to that order. Otherwise accept the case."
                ),
            ),
            "too_little": (
                N_("The buyer paid %(amount)s less than the order's amount."),
                N_(
                    "The case ends by itself if the rest is paid. To do without the rest, write it off."
                    " If neither happens, a pending order closes at its deadline and what was paid is owed back."
                ),
            ),
            "instalment_short": (
                N_("The buyer paid %(amount)s less than the instalment that is due."),
                N_(
                    "The case ends by itself if the rest is paid."
                    " If it is not, the order closes at the instalment's deadline."
                ),
            ),
            "other_currency": (
                N_("The shop holds %(amount)s, which is not in the order's currency and so does not count toward it."),
                _REFUND_SURPLUS,
            ),
            "not_judged": (
                N_("A statement's lines for this order could not be recorded."),
                N_("The service's log says why. Mend the cause, reconcile the file again, then accept the case."),
            ),
            "reports_differ": (
                N_(
                    "The transfer %(payment_id)s is recorded as %(recorded)s, but %(route)s reports it as %(reported)s."
                ),
                N_(
                    "Check the amount at %(gateway)s. The ledger keeps the first one; accept the"
                    " case once you know why."
                ),
            ),
        },
    ),
    CaseKind.DUPLICATE_PAYMENT: CaseDefinition(
        title=N_("Duplicate payment"),
        acts=(Act.REFUND,),
        has_lapsed=never_lapses,
        words={
            None: (
                N_("The order was paid again (%(payment_ids)s), and the shop still holds %(amount)s too much."),
                _REFUND_SURPLUS,
            ),
        },
    ),
    CaseKind.UNKNOWN_ORDER: CaseDefinition(
        title=N_("Unknown order"),
        acts=(Act.LINK, Act.REFUND),
        has_lapsed=never_lapses,
        words={
            None: (
                N_("%(payment_id)s names no order that Closeout knows. The case is about %(amount)s."),
                _FIND_ORDER,
            ),
            "paid": (N_("%(payment_id)s paid %(paid)s, but names no order that Closeout knows."), _FIND_ORDER),
            "rule": (
                N_("A rule of the account set these credits aside as no sale."),
                N_("Link those that are an order's payment, and accept the rest."),
            ),
            "statement": (
                N_("A statement has lines that name no order that Closeout knows."),
                N_(
                    "Lines leave the case as their orders arrive or are imported. Link those with a wrong number to"
                    " their orders, and accept the rest if they are not this shop's."
                ),
            ),
        },
    ),
    CaseKind.CHARGEBACK: CaseDefinition(
        title=N_("Chargeback"),
        acts=(Act.FORCE_CLOSE,),
        has_lapsed=never_lapses,
        words={
            "reversed": (
                N_("The bank took back %(amount)s that it had credited for the order."),
                N_(
                    "Ask the bank or the buyer what became of %(payments)s."
                    " Then accept the case, or force the close if the order is not yet delivered."
                ),
            ),
            "payment_failed": (
                N_("The order was marked paid, but its payment of %(amount)s has since failed."),
                N_(
                    "Ask the buyer to pay again: the case then ends by itself."
                    " Otherwise accept the loss, or force the close if the order is not yet delivered."
                ),
            ),
            None: (
                N_("The buyer disputed the payment, and %(amount)s was taken back."),
                N_(
                    "Answer the dispute over %(payments)s: if you win, the case ends by itself."
                    " Otherwise accept the loss, or force the close if the order is not yet delivered."
                ),
            ),
        },
    ),
    CaseKind.UNCOLLECTED: CaseDefinition(
        title=N_("Shipped but unpaid"),
        acts=(Act.WRITE_OFF, Act.FORCE_CLOSE),
        has_lapsed=lambda _, order: not (order.awaits_collection and order.collection_missed),
        words={
            None: (
                _NOT_COLLECTED,
                N_(
                    "Capture %(payments)s: the case then ends by itself."
                    " If the goods came back, force the close. Accept the case to bear the loss."
                ),
            ),
            "on_delivery": (
                _NOT_COLLECTED,
                N_(
                    "Ask the carrier for the money: the case ends by itself once it is recorded."
                    " If the goods came back, force the close. Accept the case to bear the loss."
                ),
            ),
        },
    ),
}

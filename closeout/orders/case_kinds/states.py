"""The kinds of case about an order that stays in its state until a person moves it on."""

from closeout.language import N_
from closeout.orders.case_kinds.definition import CaseDefinition, is_covered
from closeout.orders.cases import Act, CaseKind
from closeout.orders.model import LIVE
from closeout.store.tables.orders import State

_REVIEW = N_("Reopen the order if you can still supply it. If not, refund the buyer and record the refund here.")
_CLOSE_OR_KEEP = N_("Force the close, or accept the case to leave the order as it is.")

KINDS = {
    CaseKind.PAID_BUT_PENDING: CaseDefinition(
        title=N_("Paid but pending"),
        acts=(Act.RELEASE, Act.FORCE_CLOSE),
        has_lapsed=lambda _, order: order.state != State.PENDING or not is_covered(order),
        words={
            None: (
                N_("%(amount)s was paid, but the order is still pending. It is on hold until a person decides."),
                N_("Release the hold to mark the order paid, or force the close and refund %(payments)s."),
            ),
            "watched": (
                N_("%(amount)s was paid, but the shop still shows the order as unpaid, and its timer may cancel it."),
                N_("Mark the order paid in the shop. The case then ends by itself."),
            ),
        },
    ),
    CaseKind.OVERDUE_UNPAID: CaseDefinition(
        title=N_("Overdue and unpaid"),
        acts=(Act.FORCE_CLOSE,),
        has_lapsed=lambda _, order: order.state != State.PENDING,
        words={
            None: (
                N_("The order is unpaid and past its deadline. The settings leave its close to a person."),
                _CLOSE_OR_KEEP,
            ),
            "history": (
                N_("The order is unpaid and past its deadline. It is imported history, too old for an automatic fix."),
                _CLOSE_OR_KEEP,
            ),
        },
    ),
    CaseKind.REFUNDED_BUT_OPEN: CaseDefinition(
        title=N_("Refunded but open"),
        acts=(Act.FORCE_CLOSE,),
        has_lapsed=lambda _, order: order.state not in LIVE or not order.refunded_minor,
        words={
            "held": (N_("Statements show that the order was refunded in full, but it is on hold."), _CLOSE_OR_KEEP),
            None: (
                N_("Statements show that the order was refunded in full, but it is still waiting to be shipped."),
                _CLOSE_OR_KEEP,
            ),
        },
    ),
    CaseKind.HOLD_REVIEW: CaseDefinition(
        title=N_("Hold to review"),
        acts=(Act.RELEASE, Act.FORCE_CLOSE),
        has_lapsed=lambda _, order: order.state not in LIVE,
        words={
            None: (
                N_("The order is still on hold, and the day to look at it again has come."),
                N_("Release the hold or force the close. Accept the case to keep the hold until its next review."),
            ),
        },
    ),
    CaseKind.GATEWAY_WAIT: CaseDefinition(
        title=N_("Long wait on a gateway"),
        acts=(Act.FORCE_CLOSE,),
        has_lapsed=lambda _, order: order.state != State.PENDING,
        words={
            None: (
                N_("The gateway of account %(account)s has still not said whether payment %(reference)s was made."),
                N_("Look it up at %(gateway)s. If no money will come, an admin can force the close."),
            ),
        },
    ),
}

"""The kinds of case in which the shop and Closeout disagree about an order."""

from closeout.language import N_
from closeout.orders.case_kinds.definition import CaseDefinition, is_covered, never_lapses
from closeout.orders.cases import Act, Case, CaseKind
from closeout.orders.model import Order
from closeout.settings.actions import ActionName
from closeout.store.tables.orders import Late, State


def _shop_is_no_longer_misinformed(case: Case, order: Order) -> bool:
    """Return whether what the shop was told holds again, or has been overtaken by a later change."""
    is_closed = order.state == State.CLOSED
    match case.params["cause"]:
        case "paid":
            return is_covered(order) or is_closed or order.state == State.PENDING
        case "instalment_paid":
            return order.state != State.PENDING or order.paid_minor >= order.covered_minor
        case "closed":
            return not is_closed or order.refunded_minor >= order.paid_minor
        case "refund_due":
            return bool(order.paid_minor >= case.params["told_minor"])
    return is_covered(order) or not is_closed


def _shop_closed_it_itself(case: Case, order: Order) -> bool:
    """Return whether the shop refused a close only because its own timer was first, as its row has since shown."""
    return case.params.get("type") == "order.closed" and order.source is not None and order.closed_by == order.source


def _shop_has_nothing_to_do(case: Case, order: Order) -> bool:
    match case.params["action"]:
        case ActionName.CLOSE:
            return order.state != State.CLOSED or order.late == Late.ASKED
        case ActionName.REOPEN:
            return order.late != Late.ASKED
    return order.state in (State.PENDING, State.CLOSED)


KINDS = {
    CaseKind.SHOP_REFUSED: CaseDefinition(
        title=N_("Shop refused"),
        acts=(Act.RELEASE, Act.REOPEN, Act.FORCE_CLOSE),
        has_lapsed=_shop_closed_it_itself,
        words={
            None: (
                N_("The shop refused %(type)s, so it knows something about this order that Closeout does not."),
                N_(
                    "Look the order up in the shop. If it was paid, have the shop report the payment."
                    " Then release the hold, or force the close."
                ),
            ),
        },
    ),
    CaseKind.SHOP_ACTION: CaseDefinition(
        title=N_("To do in the shop"),
        acts=(Act.FORCE_CLOSE,),
        has_lapsed=_shop_has_nothing_to_do,
        words={
            None: (
                N_("The order is closed here, but Closeout has no way to close it in the shop."),
                N_("Cancel the order in the shop, so that its stock is released. The case then ends by itself."),
            ),
            ActionName.MARK_PAID: (
                N_("The order is paid, but Closeout has no way to mark it paid in the shop."),
                N_("Mark the order paid in the shop, before the shop cancels it. The case then ends by itself."),
            ),
            ActionName.REOPEN: (
                N_("The order is to be reopened, but it is still closed in the shop."),
                N_("Reopen the order in the shop, if you can still supply it. It then reopens here too."),
            ),
            "reopen_and_mark_paid": (
                N_("The order is paid, but the shop has closed it as unpaid."),
                N_(
                    "If you can still supply the order, reopen it in the shop and mark it paid there: the case then"
                    " ends by itself. If not, force the close and refund %(payments)s."
                ),
            ),
            ActionName.COMPLETE: (
                N_("The order is completed here, but Closeout has no way to complete it in the shop."),
                N_("Mark the order as received in the shop. The case then ends by itself."),
            ),
        },
    ),
    CaseKind.TAKEN_BACK: CaseDefinition(
        title=N_("Money taken back"),
        acts=(Act.MAKE_PENDING, Act.WRITE_OFF, Act.FORCE_CLOSE, Act.REOPEN),
        has_lapsed=_shop_is_no_longer_misinformed,
        words={
            None: (
                N_("The shop was told that the order is paid, but %(amount)s of its money has since been taken back."),
                N_(
                    "If a corrected file or link pays it again, the case ends by itself."
                    " Otherwise make the order pending again, force the close, or accept it as paid."
                ),
            ),
            "refund_due": (
                N_("The shop was asked to refund money, of which %(amount)s has since been taken back."),
                N_("Tell the shop not to refund that money, or find out whether it has. Then accept the case."),
            ),
            "instalment_paid": (
                N_("The shop was told that an instalment is paid, but %(amount)s has since been taken back."),
                N_(
                    "If a corrected file or link pays it again, the case ends by itself. Otherwise force the close,"
                    " or accept the case to let the buyer pay it with the next instalment."
                ),
            ),
            "reopen_requested": (
                N_("The shop was asked to reopen the order for a payment that has since been taken back."),
                N_(
                    "The order stays closed. If the shop agrees, it is told to release the stock"
                    " again. Accept the case."
                ),
            ),
            "closed": (
                N_(
                    "The shop was told that the order is closed as refunded, but a refund of %(amount)s was taken back."
                ),
                N_("If a corrected file lists the refund again, the case ends by itself. Otherwise reopen the order."),
            ),
        },
    ),
    CaseKind.SOURCE_CONFLICT: CaseDefinition(
        title=N_("Source disagrees"),
        acts=(Act.REOPEN, Act.FORCE_CLOSE),
        has_lapsed=never_lapses,
        words={
            None: (
                N_("Closeout has the order as “%(ours)s”, but the source %(source)s keeps saying “%(theirs)s”."),
                N_("Find out which is right, and change the other. The case ends by itself once they agree."),
            ),
            "two_sources": (
                N_("This order number is in two places: %(source)s and %(other)s."),
                N_("Change the sources' queries so that each order comes from one of them only, then accept the case."),
            ),
        },
    ),
}

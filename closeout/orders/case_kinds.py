"""The definition of each kind of case: its title, its explanation, its actions, and when it ends by itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from closeout.language import N_
from closeout.orders.cases import IN_SHOP, Act, Case, CaseKind
from closeout.orders.model import LIVE, Order
from closeout.settings.actions import ActionName
from closeout.store.tables.orders import Late, State


@dataclass(frozen=True, slots=True, kw_only=True)
class CaseDefinition:
    title: str
    acts: tuple[Act, ...]  # the actions offered besides accepting, the likeliest first
    # Returns whether a change to the order has removed the case's cause. Called whenever the order is evaluated,
    # except for the cases that `verdicts.wanted_cases` opens: those end when it no longer returns them.
    has_lapsed: Callable[[Case, Order], bool]
    # What happened and what to do next, by cause. The key None is required, and serves any other cause.
    words: Mapping[str | None, tuple[str, str]]


def _never_lapses(case: Case, order: Order) -> bool:
    """Return False: only the code that opens such a case can tell when its cause has gone."""
    return False


def _is_covered(order: Order) -> bool:
    return order.paid_minor + order.written_off_minor >= order.amount_minor


def _shortfall_is_gone(case: Case, order: Order) -> bool:
    if case.params.get("cause") == "instalment_short":
        return order.state != State.PENDING or not 0 < order.paid_minor < case.params["due_minor"]
    is_gone = order.state == State.CLOSED or _is_covered(order) or not order.paid_minor
    return case.params.get("cause") == "too_little" and is_gone


def _shop_is_no_longer_misinformed(case: Case, order: Order) -> bool:
    """Return whether what the shop was told holds again, or has been overtaken by a later change."""
    is_closed = order.state == State.CLOSED
    match case.params["cause"]:
        case "paid":
            return _is_covered(order) or is_closed or order.state == State.PENDING
        case "instalment_paid":
            return order.state != State.PENDING or order.paid_minor >= order.covered_minor
        case "closed":
            return not is_closed or order.refunded_minor >= order.paid_minor
        case "refund_due":
            return bool(order.paid_minor >= case.params["told_minor"])
    return _is_covered(order) or not is_closed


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


_REFUND = N_(
    "Refund the buyer at the gateway, then record the refund here. If the sale should stand, reopen the order."
)
_REFUND_SURPLUS = N_("Refund the extra money at the gateway, then record the refund here, or accept the difference.")
_REVIEW = N_("Reopen the order if you can still supply it. If not, refund the buyer and record the refund here.")
_FIND_PAYMENT = N_(
    "Look for the payment at the gateway. If a statement lists it under another order number, link it from that"
    " statement's unknown-order case. If it was never made, force the close."
)
_FIND_ORDER = N_("The case ends by itself if the order arrives. If the number is wrong, link the money to its order.")
_CHECK_CREDIT = N_("If the wrong credit is matched, undo the match. Otherwise accept the case once you know why.")
_CLOSE_OR_KEEP = N_("Force the close, or accept the case to leave the order as it is.")
_CLOSED_BY_THE_SHOP = (
    N_("The shop has closed the order, but still holds %(amount)s of the buyer's money."),
    N_("Reopen the order in the shop, or refund the buyer. The case ends once the shop or a statement shows either."),
)

KINDS: Mapping[CaseKind, CaseDefinition] = {
    CaseKind.REFUND_DUE: CaseDefinition(
        title=N_("Refund due"),
        acts=(Act.REFUND, Act.REOPEN),
        has_lapsed=_never_lapses,
        words={
            None: (N_("The order is closed, but the shop still holds %(amount)s of the buyer's money."), _REFUND),
            "unpaid": (
                N_("The money came too late, or was too little. The order is closed, and %(amount)s is owed back."),
                _REFUND,
            ),
            "watched": _CLOSED_BY_THE_SHOP,
            "unshipped": (N_("The order was paid but not shipped in time, so %(amount)s is owed back."), _REFUND),
            "cancelled": (N_("The shop cancelled the order, and still holds %(amount)s for it."), _REFUND),
            "forced": (
                N_("A person forced the close, and by the records the shop still holds %(amount)s for the order."),
                N_(
                    "If that money really arrived, refund it at the gateway and record the refund here."
                    " If it never did, accept the case."
                ),
            ),
            "refunded": (N_("The order was closed as refunded, but the shop holds %(amount)s for it again."), _REFUND),
        },
    ),
    CaseKind.PAID_BUT_CLOSED: CaseDefinition(
        title=N_("Paid but closed"),
        acts=(Act.REOPEN, Act.REFUND),
        has_lapsed=_never_lapses,
        words={
            None: (N_("The shop holds %(amount)s for an order that is closed. A person must decide."), _REVIEW),
            "watched": _CLOSED_BY_THE_SHOP,
            IN_SHOP: (
                N_("The shop holds %(amount)s for an order that is closed, and has not reopened it."),
                N_(
                    "If you can still supply the order, reopen it in the shop: the case then ends by itself."
                    " If not, refund the buyer and record the refund here."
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
    CaseKind.PAID_BUT_PENDING: CaseDefinition(
        title=N_("Paid but pending"),
        acts=(Act.RELEASE, Act.FORCE_CLOSE),
        has_lapsed=lambda _, order: order.state != State.PENDING or not _is_covered(order),
        words={
            None: (
                N_("%(amount)s was paid, but the order is still pending. It is on hold until a person decides."),
                N_("Release the hold to mark the order paid, or force the close and refund the buyer."),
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
    CaseKind.MISSING_PAYMENT: CaseDefinition(
        title=N_("Missing payment"),
        acts=(Act.FORCE_CLOSE,),
        has_lapsed=_never_lapses,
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
                    "Check them at the gateway. If a file was misread, withdraw it."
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
                N_("Refund it at the gateway and record the refund here, or accept the difference."),
            ),
            "not_judged": (
                N_("A statement's lines for this order could not be recorded."),
                N_("The service's log says why. Mend the cause, reconcile the file again, then accept the case."),
            ),
            "reports_differ": (
                N_("%(payment_id)s is recorded as %(recorded)s, but %(route)s reports it as %(reported)s."),
                N_(
                    "Check the amount at the gateway. The ledger keeps the first one; accept the"
                    " case once you know why."
                ),
            ),
        },
    ),
    CaseKind.DUPLICATE_PAYMENT: CaseDefinition(
        title=N_("Duplicate payment"),
        acts=(Act.REFUND,),
        has_lapsed=_never_lapses,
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
        has_lapsed=_never_lapses,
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
        has_lapsed=_never_lapses,
        words={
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
                    "Answer the dispute at the gateway: if you win, the case ends by itself."
                    " Otherwise accept the loss, or force the close if the order is not yet delivered."
                ),
            ),
        },
    ),
    CaseKind.SHOP_REFUSED: CaseDefinition(
        title=N_("Shop refused"),
        acts=(Act.RELEASE, Act.REOPEN, Act.FORCE_CLOSE),
        has_lapsed=_shop_closed_it_itself,
        words={
            None: (
                N_(
                    "The shop refused the event %(type)s, so it knows something about this order"
                    " that Closeout does not."
                ),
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
                    " ends by itself. If not, force the close and refund the buyer."
                ),
            ),
            ActionName.COMPLETE: (
                N_("The order is completed here, but Closeout has no way to complete it in the shop."),
                N_("Mark the order as received in the shop. The case then ends by itself."),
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
                N_("Look the payment up at the gateway. If no money will come, an admin can force the close."),
            ),
        },
    ),
    CaseKind.STATEMENT_GAP: CaseDefinition(
        title=N_("Gap in statements"),
        acts=(),
        has_lapsed=_never_lapses,
        words={
            None: (
                N_("No statement of account %(account)s covers the time from %(from)s to %(until)s."),
                N_(
                    "Upload the missing statements, and the case ends by itself. If nothing was traded then, accept it."
                ),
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
    CaseKind.UNCOLLECTED: CaseDefinition(
        title=N_("Shipped but unpaid"),
        acts=(Act.WRITE_OFF, Act.FORCE_CLOSE),
        has_lapsed=lambda _, order: not (order.awaits_collection and order.collection_missed),
        words={
            None: (
                N_("The order was shipped before it was paid, and %(amount)s has not come in time."),
                N_(
                    "Ask the carrier for the money, or capture the payment at the gateway: the case then ends by"
                    " itself. If the goods came back, force the close. Accept the case to bear the loss."
                ),
            ),
        },
    ),
    CaseKind.FEE_MISMATCH: CaseDefinition(
        title=N_("Fee differs"),
        acts=(),
        has_lapsed=_never_lapses,
        words={
            None: (
                N_(
                    "The fee on payment %(payment_id)s of %(gross)s was %(fee)s. The agreed rate, %(rate)s, gives"
                    " %(agreed)s, so %(amount)s too much was charged."
                ),
                N_(
                    "Ask the gateway to explain or return the difference, then accept the case. If it is a rate that"
                    " you agreed too, have it added to the account's settings: the next run then ends the case."
                ),
            ),
            "fee_too_low": (
                N_(
                    "The fee on payment %(payment_id)s of %(gross)s was %(fee)s. The agreed rate, %(rate)s, gives"
                    " %(agreed)s, so %(amount)s too little was charged."
                ),
                N_("The gateway may charge the rest later. Accept the case once you know why it differs."),
            ),
            "many": (
                N_("%(count)s payments in %(file)s have a fee that does not fit the agreed rate, %(rate)s."),
                N_(
                    "With so many, the rate in the account's settings may be wrong: the next run after it is corrected"
                    " ends the case. The statement's run lists the payments. If the rate is right, ask the gateway."
                ),
            ),
        },
    ),
    CaseKind.PAYOUT_MISMATCH: CaseDefinition(
        title=N_("Payout differs"),
        acts=(),
        has_lapsed=_never_lapses,
        words={
            None: (
                N_("Payout %(payout_id)s was %(sent)s, but %(arrived)s reached the bank: %(amount)s too little."),
                N_(
                    "Ask the bank whether it took a fee. If the rest came in another credit, match that one too."
                    " If the wrong credit is matched, undo the match. Otherwise accept the difference."
                ),
            ),
            "too_much": (
                N_("Payout %(payout_id)s was %(sent)s, but %(arrived)s reached the bank: %(amount)s too much."),
                _CHECK_CREDIT,
            ),
            "other_currency": (
                N_("Payout %(payout_id)s was %(sent)s, but reached the bank in another currency, as %(arrived)s."),
                _CHECK_CREDIT,
            ),
            "returned": (
                N_("The gateway says that payout %(payout_id)s failed or came back, but the bank lists %(arrived)s."),
                _CHECK_CREDIT,
            ),
            "lines": (
                N_("Payout %(payout_id)s was %(sent)s, but its lines add up to %(lines)s: they differ by %(amount)s."),
                N_(
                    "If some of its lines are in a statement that is not imported yet, upload it, and the case ends by"
                    " itself. Otherwise ask the gateway, and accept the difference once you know why."
                ),
            ),
        },
    ),
    CaseKind.PAYOUT_MISSING: CaseDefinition(
        title=N_("Payout missing"),
        acts=(),
        has_lapsed=_never_lapses,
        words={
            None: (
                N_("Payout %(payout_id)s of %(amount)s should have reached %(bank)s by %(until)s, but no credit fits."),
                N_(
                    "If it arrived as another amount, open the payout and match its credit."
                    " Otherwise ask the gateway where it is. The case ends by itself if a later statement names it."
                ),
            ),
            "in_doubt": (
                N_(
                    "Payout %(payout_id)s of %(amount)s may have reached %(bank)s,"
                    " but Closeout cannot tell which credit it is."
                ),
                N_("Several credits or payouts have this amount. Open the payout, and match the right credit."),
            ),
        },
    ),
    CaseKind.SOURCE_CONFLICT: CaseDefinition(
        title=N_("Source disagrees"),
        acts=(Act.REOPEN, Act.FORCE_CLOSE),
        has_lapsed=_never_lapses,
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

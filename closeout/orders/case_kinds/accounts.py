"""The kinds of case about an account: its statements, its fees and its payouts."""

from closeout.language import N_
from closeout.orders.case_kinds.definition import CaseDefinition, never_lapses
from closeout.orders.cases import CaseKind

_CHECK_CREDIT = N_("If the wrong credit is matched, undo the match. Otherwise accept the case once you know why.")

KINDS = {
    CaseKind.STATEMENT_GAP: CaseDefinition(
        title=N_("Gap in statements"),
        acts=(),
        has_lapsed=never_lapses,
        words={
            None: (
                N_("No statement of account %(account)s covers the time from %(from)s to %(until)s."),
                N_(
                    "Upload the missing statements, and the case ends by itself. If nothing was traded then, accept it."
                ),
            ),
        },
    ),
    CaseKind.FEE_MISMATCH: CaseDefinition(
        title=N_("Fee differs"),
        acts=(),
        has_lapsed=never_lapses,
        words={
            None: (
                N_(
                    "The fee on payment %(payment_id)s of %(gross)s was %(fee)s. The agreed rate, %(rate)s, gives"
                    " %(agreed)s, so %(amount)s too much was charged."
                ),
                N_(
                    "Ask %(gateway)s to explain or return the difference, then accept the case. If it is a rate that"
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
                    " ends the case. The statement's run lists the payments. If the rate is right, ask %(gateway)s."
                ),
            ),
        },
    ),
    CaseKind.PAYOUT_MISMATCH: CaseDefinition(
        title=N_("Payout differs"),
        acts=(),
        has_lapsed=never_lapses,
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
                    " itself. Otherwise ask %(gateway)s, and accept the difference once you know why."
                ),
            ),
        },
    ),
    CaseKind.PAYOUT_MISSING: CaseDefinition(
        title=N_("Payout missing"),
        acts=(),
        has_lapsed=never_lapses,
        words={
            None: (
                N_("Payout %(payout_id)s of %(amount)s should have reached %(bank)s by %(until)s, but no credit fits."),
                N_(
                    "If it arrived as another amount, open the payout and match its credit."
                    " Otherwise ask %(gateway)s where it is. The case ends by itself if a later statement names it."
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
}

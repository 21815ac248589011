"""The translatable labels of reconciliation's codes."""

from closeout.language import N_
from closeout.reconcile.runs import Action, Status, Step, Trigger
from closeout.store.tables.payouts import PayoutStatus

STATUSES: dict[str, str] = {
    Status.QUEUED: N_("Queued"),
    Status.RUNNING: N_("Running"),
    Status.HELD: N_("Held for review"),
    Status.DONE: N_("Done"),
    Status.DRY_RUN: N_("Dry run"),
    Status.FAILED: N_("Failed"),
    Status.DISMISSED: N_("Dismissed"),
}
TRIGGERS: dict[str, str] = {
    Trigger.NIGHTLY: N_("Nightly run"),
    Trigger.COMMAND: N_("Command line"),
    Trigger.PAGE: N_("Started from a page"),
    Trigger.FETCH: N_("Fetched from the gateway"),
    Trigger.INBOX: N_("Inbox folder"),
}
STEPS: dict[str, str] = {
    Step.WAITING: N_("Waiting for another run"),
    Step.READING: N_("Reading the files"),
    Step.MATCHING: N_("Matching lines"),
    Step.REHEARSING: N_("Working out the fixes"),
    Step.POSTING: N_("Recording matched lines"),
    Step.COMPARING: N_("Checking orders"),
    Step.ASKING: N_("Asking gateways"),
}
ACTIONS: dict[str, str] = {
    Action.MARKED_PAID: N_("Marked paid"),
    Action.REOPENED: N_("Reopened"),
    Action.REOPEN_REQUESTED: N_("Shop asked to reopen"),
    Action.CLOSED: N_("Closed"),
    Action.CASE: N_("Left to a person"),
    Action.WAITING: N_("Waiting"),
    Action.SET_ASIDE: N_("Set aside"),
}
STATEMENT_STATUSES = {
    "importing": N_("Partly imported"),
    "imported": N_("Imported"),
    "withdrawing": N_("Being withdrawn"),
    "withdrawn": N_("Withdrawn"),
}
PAYOUT_STATUSES: dict[str, str] = {
    PayoutStatus.IN_TRANSIT: N_("In transit"),
    PayoutStatus.ARRIVED: N_("Arrived"),
    PayoutStatus.DIFFERS: N_("Differs"),
    PayoutStatus.MISSING: N_("Not arrived"),
    PayoutStatus.RETURNED: N_("Failed or returned"),
}
# The parts of a file's money that add up to its `total_minor`.
MONEY_PARTS = {
    "matched_minor": N_("Matched"),
    "fixed_minor": N_("Fixed"),
    "in_cases_minor": N_("In cases"),
    "waiting_minor": N_("Waiting"),
    "set_aside_minor": N_("Set aside"),
    "left_out_minor": N_("Left out"),
}
# The code of a run's `hold_cause`, which has a sentence with the figures.
HOLD_CAUSES = {
    "too_many_changes": N_("Unusually many orders would change"),
    "amounts_too_large": N_("The amounts seem to be in minor units"),
    "amounts_too_small": N_("The amounts seem not to be in minor units"),
    "amounts_differ": N_("Most amounts differ from their order's"),
    "wrong_currency": N_("The currency seems to be wrong"),
    "paid_twice": N_("Most orders would be paid twice"),
    "recorded_elsewhere": N_("The payments are recorded for another account"),
    "imported_elsewhere": N_("The file was imported for another account"),
    "read_differently": N_("The file was imported with another reading"),
    "wrong_provider": N_("The file is of another provider than the account"),
    "account_forgotten": N_("The file was given with no account"),
}
# What the shop was told about an order, and no longer holds after a withdrawal.
TOLD = {
    "paid": N_("The shop was told that it is paid."),
    "closed": N_("The shop was told that it is closed as refunded."),
    "reopen_requested": N_("The shop was asked to reopen it."),
    "refund_due": N_("The shop was asked to refund it."),
}
# A finding's `params["cause"]`.
CAUSES = {
    "instalment_short": N_("Less than the instalment that is due was paid."),
    "too_little": N_("Less than the order's amount was paid."),
    "too_much": N_("More than the order's amount was paid."),
    "refunded_too_much": N_("More was refunded than was paid."),
    "other_currency": N_("It was paid in another currency."),
    "reports_differ": N_("Two reports of one payment give different amounts."),
    "fee_too_high": N_("The fee is more than the agreed rate gives."),
    "fee_too_low": N_("The fee is less than the agreed rate gives."),
    "not_judged": N_("Its lines could not be recorded; the log says why."),
    "not_listed": N_("The payment is recorded, but no statement lists it."),
    "none_recorded": N_("The order is marked paid, but no payment is recorded and no statement lists one."),
    "payment_failed": N_("Its payment failed after the order was marked paid."),
    "unconfirmed": N_("A statement lists a payment that the gateway does not confirm as succeeded."),
    "review": N_("The policy leaves late payments to a person."),
    "refund_due": N_("The order stays closed, and the money is owed back."),
    "setting": N_("The settings leave this kind of fix to a person."),
    "history": N_("The order is imported history, older than the age limit."),
    "suggested": N_("A payment with no order mentions it, so the run did not close it."),
    "held": N_("The order is on hold."),
    "paused": N_("Closing is paused."),
    "braked": N_("Another run that would change this order is held."),
    "outage": N_("The API was down, so the order waits for the shop's reports."),
    "asking": N_("Its gateway or source is asked before it is closed."),
    "found_paid": N_("Asked before the close, its gateway or source said that it was paid."),
    "gateway": N_("Its gateway says that money may still come."),
    "forcing": N_("Being forced closed"),
    "error": N_("Closing it failed, and is tried again."),
    "watched": N_("The order is only watched, so nothing was changed."),
}

"""The words for a period's figures, and for the statuses of its lines."""

from closeout.language import N_
from closeout.reconcile.labels import PAYOUT_STATUSES

FIGURES = {
    "sales": N_("Sales"),
    "refunds": N_("Refunds"),
    "chargebacks": N_("Chargebacks"),
    "fees": N_("Fees"),
    "other": N_("Other movements"),
    "set_aside": N_("Credits that are no sale"),
    "received": N_("Payouts received"),
    "paid_out": N_("Paid out"),
    "net": N_("Left from this period"),
    "unlisted": N_("Reported, but on no statement"),
    "taken": N_("Money taken"),
    "refunded": N_("Money refunded"),
    "unexplained": N_("Unexplained money"),
}
FEES_UNREAD = N_("The fees and payouts of some older statements have not been read, and are left out: %(accounts)s.")
STATUSES = PAYOUT_STATUSES | {"unallocated": N_("No order's money"), "set_aside": N_("Set aside")}

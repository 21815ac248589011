"""Translatable labels for the codes that the pages of cases, runs and statements show."""

from closeout.backoffice.casework.outcomes import REOPEN_LAPSED, REOPEN_REFUSED
from closeout.backoffice.casework.queue import Sort
from closeout.backoffice.casework.suggestions import Clue
from closeout.backoffice.wording.labels import MOVEMENTS
from closeout.language import N_
from closeout.movements import BalanceKind
from closeout.orders.cases import Act
from closeout.orders.ledger.records import AllocatedBy, ArrivedBy, MatchedBy
from closeout.reconcile.coverage import Cover
from closeout.reconcile.labels import ACTIONS
from closeout.reconcile.runs import Action

ACTS: dict[str, str] = {
    Act.FORCE_CLOSE: N_("Force the close"),
    Act.REOPEN: N_("Reopen the order"),
    Act.RELEASE: N_("Release the hold"),
    Act.LINK: N_("Link to an order"),
    Act.REFUND: N_("Record a refund"),
    Act.WRITE_OFF: N_("Write off the shortfall"),
    Act.MAKE_PENDING: N_("Make the order pending again"),
    Act.REOPEN_CASE: N_("Reopen the case"),
    Act.ACCEPT: N_("Accept as it is"),
}
CLUES: dict[str, str] = {
    Clue.TEXT: N_("Its number is in the text"),
    Clue.NUMBER: N_("Similar number"),
    Clue.AMOUNT: N_("Owes this amount"),
    Clue.TIME: N_("The time fits"),
}
MATCHED_BY: dict[str, str] = {
    MatchedBy.ID: N_("It shares an id with another record."),
    MatchedBy.FILE: N_("Another file of the account lists the same line."),
    MatchedBy.VALUES: N_("It has the same order and amount, at about the same time."),
    MatchedBy.SHARE: N_("It is one order's share of a combined payment."),
    MatchedBy.TOTAL: N_("It is a running total of refunds that includes this one."),
    MatchedBy.PERSON: N_("A person said so."),
}
ALLOCATED_BY: dict[str, str] = {
    AllocatedBy.ATTEMPT: N_("It names the order's attempt to pay."),
    AllocatedBy.PATTERN: N_("The account's pattern finds the order's number in it."),
    AllocatedBy.TEXT: N_("The order's number is in its text."),
    AllocatedBy.PAYMENT: N_("It follows the payment that it belongs to."),
    AllocatedBy.PERSON: N_("A person said so."),
    AllocatedBy.PAYOUT: N_("It is a gateway's payout, and so no sale."),
}
ARRIVED_BY: dict[str, str] = {
    ArrivedBy.ID: N_("It names the payout's id."),
    ArrivedBy.AMOUNT: N_("It is the only credit of this amount at about that time."),
}
# The kinds of line that change a gateway's balance.
CHANGES: dict[str, str] = MOVEMENTS | {
    BalanceKind.FEE: N_("Fee"),
    BalanceKind.PAYOUT: N_("Payout"),
    BalanceKind.PAYOUT_REVERSAL: N_("Returned payout"),
    BalanceKind.OTHER: N_("Other"),
}
SORTS: dict[str, str] = {
    Sort.OLDEST: N_("Oldest first"),
    Sort.NEWEST: N_("Newest first"),
    Sort.LARGEST: N_("Largest in each currency"),
}
OUTCOMES = ACTIONS | {REOPEN_REFUSED: N_("Shop refused to reopen"), REOPEN_LAPSED: N_("Reopening called off")}
# Shown in place of OUTCOMES for a run that has changed nothing.
PROPOSALS: dict[str, str] = {
    Action.MARKED_PAID: N_("Would be marked paid"),
    Action.REOPENED: N_("Would be reopened"),
    Action.REOPEN_REQUESTED: N_("Would ask the shop to reopen"),
    Action.CLOSED: N_("Would be closed"),
    Action.CASE: N_("Would be left to a person"),
    Action.WAITING: N_("Would wait"),
    Action.SET_ASIDE: N_("Would be set aside"),
}
COVERS: dict[str, str] = {
    Cover.COVERED: N_("Covered"),
    Cover.GAP: N_("Gap"),
    Cover.ACCEPTED: N_("Gap, accepted"),
    Cover.MISSING: N_("Statement missing"),
    Cover.NOT_DUE: N_("Not due yet"),
    Cover.BEFORE_FIRST: N_("Before the first statement"),
}
PROVIDERS = {
    "wechat": N_("WeChat Pay"),
    "alipay": N_("Alipay"),
    "stripe": N_("Stripe"),
    "paypal": N_("PayPal"),
    "adyen": N_("Adyen"),
}
FORMATS = PROVIDERS | {
    "camt": N_("Bank statement (camt)"),
    "mt940": N_("Bank statement (MT940)"),
    "ofx": N_("Bank statement (OFX)"),
    "plain": N_("Plain table"),
}
CONTROLS = {"ok": N_("Totals agree"), "failed": N_("Totals do not agree"), "none": N_("No control totals")}
LINE_KINDS = {
    "payment": N_("Payment"),
    "refund": N_("Refund"),
    "chargeback": N_("Chargeback"),
    "fee": N_("Fee"),
    "payout": N_("Payout"),
    "other": N_("Other"),
}

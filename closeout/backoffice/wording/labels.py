"""Translatable labels for stored codes: states, audit actions, and the causes of failed closes, waits and pauses."""

from collections.abc import Iterable, Mapping

from closeout.backoffice.wording.reader import Reader
from closeout.gateways.causes import REJECTED, UNSURE
from closeout.language import N_
from closeout.orders.case_kinds import KINDS
from closeout.orders.pauses import EVERYTHING
from closeout.reconcile.labels import HOLD_CAUSES, PAYOUT_STATUSES
from closeout.services.audit.search import AuditRow
from closeout.services.permissions import Permission
from closeout.shop.delivery import webhooks
from closeout.shop.delivery.held_events import STALE_BECAUSE
from closeout.shop.sources.shards import SENTENCES
from closeout.store import ActorKind
from closeout.timeouts.inquiries.breaker import PAUSE_REASONS
from closeout.timeouts.inquiries.inquiry import WAITING
from closeout.timeouts.inquiries.merchant import EVIDENCE

STATES = {
    "pending": N_("Pending"),
    "overdue": N_("Overdue"),
    "paid": N_("Paid"),
    "shipped": N_("Shipped"),
    "completed": N_("Completed"),
    "closed": N_("Closed"),
}

CLOSE_REASONS = {
    "unpaid": N_("Unpaid"),
    "unshipped": N_("Not shipped"),
    "cancelled": N_("Cancelled"),
    "forced": N_("Forced"),
    "refunded": N_("Refunded"),
}

WAITS = {
    "held": N_("On hold"),
    "paused": N_("Paused"),
    "braked": N_("Waiting for a held run"),
    "outage": N_("Waiting after an outage"),
    "reread": N_("Reading the shop's row"),
    "asking": N_("Asking the gateway"),
    "gateway": N_("Payment in progress"),
    "forcing": N_("Being forced closed"),
    "error": N_("Close failed"),
}

UNTRACKED = {"source_removed": N_("Source removed"), "row_gone": N_("Gone from the shop")}

MOVEMENTS = {
    "payment": N_("Payment"),
    "refund": N_("Refund"),
    "chargeback": N_("Chargeback"),
    "refund_reversal": N_("Failed refund"),
    "chargeback_reversal": N_("Dispute won"),
}

ROUTES = {
    "api": N_("the shop"),
    "notification": N_("the gateway's notification"),
    "query": N_("a query to the gateway"),
    "source": N_("the shop's database"),
    "statement": N_("a statement"),
    "person": N_("a person"),
}

CASE_KINDS = {kind.value: definition.title for kind, definition in KINDS.items()}

RESOLUTIONS = {
    "settled": N_("No longer applies"),
    "withdrawn": N_("Withdrawn"),
    "accepted": N_("Accepted"),
    "force_closed": N_("Force-closed"),
    "reopened": N_("Reopened"),
    "released": N_("Hold released"),
    "linked": N_("Linked to an order"),
    "matched": N_("Matched with a credit"),
    "refunded": N_("Refunded"),
    "written_off": N_("Written off"),
    "made_pending": N_("Made pending again"),
}

STEPS = {
    "query": N_("Asking the gateway"),
    "shut": N_("Shutting the payment"),
    "reread": N_("Reading the shop's row"),
    "deliver": N_("Telling the shop"),
    "close": N_("Closing the order"),
}

EVENTS = {
    "order.paid": N_("the notice of payment"),
    "order.instalment_paid": N_("the notice that an instalment is paid"),
    "order.closed": N_("the notice of the close"),
    "order.completed": N_("the notice of completion"),
    "order.reopen_requested": N_("the request to reopen"),
    "order.reopened": N_("the notice of reopening"),
    "order.refund_due": N_("the notice that a refund is due"),
    "order.reminder": N_("the reminder to pay"),
    "order.timer": N_("the notice that a timer ran out"),
}

TIMER_STATUSES = {"running": N_("Counting down"), "fired": N_("Fired"), "lapsed": N_("Did not fire")}

ATTEMPTS = {
    "open": N_("Payable"),
    "absent": N_("Unknown to the gateway"),
    "shut": N_("Shut"),
    "paid": N_("Paid"),
}

BACKENDS = {
    "rq": N_("Scheduled jobs in Redis"),
    "zset": N_("A list in Redis, sorted by deadline"),
    "stream": N_("A sorted list in Redis that feeds a queue"),
    "keyspace": N_("Keys in Redis that expire at the deadline"),
    "heap": N_("A queue in Closeout's own memory"),
    "wheel": N_("A timing wheel in Closeout's own memory"),
    "rabbitmq": N_("Delayed messages in RabbitMQ"),
    "rocketmq": N_("Timed messages in RocketMQ"),
    "rocketmq4": N_("Delayed messages in RocketMQ 4"),
    "scan": N_("A regular look through the database, which catches what the others miss"),
    "lazy": N_("A check whenever the shop reads an order"),
}

ROLES = {"viewer": N_("Viewer"), "operator": N_("Operator"), "admin": N_("Admin")}


_CAUSES = {
    **UNSURE,
    **WAITING,
    **EVIDENCE,
    **REJECTED,
    **SENTENCES,
    **webhooks.CAUSES,
    **STALE_BECAUSE,
    "internal_error": N_("Closeout failed while closing the order. Its log has the details."),
}

_PAUSE_REASONS = {
    **PAUSE_REASONS,
    "person": N_("Reason: %(note)s"),
    "restore": N_(
        "A backup was restored, so the shop is told nothing. Replay what happened since then before resuming."
    ),
    "clock_jump": N_("The clock jumped by %(seconds)s seconds. Check it before resuming."),
    "source_skew": N_("New rows' times are %(hours)s hours from now. Is %(timezone)s the source's time zone?"),
}


def cause_of(reader: Reader, code: str | None, params: Mapping[str, object] | None = None) -> str:
    return reader.label(_CAUSES, code, params)


def pause_reason(reader: Reader, code: str, params: Mapping[str, object]) -> str:
    if code == "person" and not params.get("note"):
        return ""
    return f"{reader.label(_PAUSE_REASONS, code, params)} {reader.label(_CAUSES, params.get('cause'), params)}".strip()


def scope_name(reader: Reader, scope: str) -> str:
    kind, _, name = scope.partition(":")
    if scope == EVERYTHING:
        return reader.say(N_("all orders"))
    return reader.say(N_("source %(name)s") if kind == "source" else N_("account %(name)s"), {"name": name})


def scope_names(reader: Reader, scopes: Iterable[str]) -> str:
    return reader.listed(scope_name(reader, scope) for scope in scopes)


ACTIONS = {
    "order.created": N_("Order created"),
    "order.paid": N_("Order paid"),
    "order.instalment_paid": N_("Instalment paid"),
    "order.deposit_kept": N_("Deposit kept"),
    "order.authorisation_ended": N_("Authorisation ended"),
    "order.uncollected": N_("Money not collected in time"),
    "order.shipped": N_("Order shipped"),
    "order.completed": N_("Order completed"),
    "order.closed": N_("Order closed at its deadline"),
    "order.force_closed": N_("Order force-closed"),
    "order.force_requested": N_("Forced close asked for"),
    "order.force_called_off": N_("Forced close called off"),
    "order.cancelled": N_("Order cancelled"),
    "order.reopened": N_("Order reopened"),
    "order.reopen_requested": N_("Shop asked to reopen"),
    "order.reopen_refused": N_("Shop refused to reopen"),
    "order.kept_closed": N_("Order kept closed by hand"),
    "order.close_refused": N_("Shop refused a close"),
    "order.close_withdrawn": N_("Close withdrawn"),
    "order.close_repeated": N_("Close announced again"),
    "order.held": N_("Order put on hold"),
    "order.released": N_("Hold released"),
    "order.extended": N_("Deadline moved"),
    "order.waited": N_("Timeout put off"),
    "order.amended": N_("Amount changed"),
    "order.attempt_added": N_("Payment attempt added"),
    "order.retried": N_("Close retried"),
    "order.mirrored": N_("Order followed its source"),
    "order.taken_over": N_("Timer taken over from the shop"),
    "order.handed_back": N_("Timer handed back to the shop"),
    "order.removed": N_("Order removed by retention"),
    "reminder.fired": N_("Reminder issued"),
    "reminder.dropped": N_("Outdated reminder dropped"),
    "timer.set": N_("Timer set"),
    "timer.moved": N_("Timer moved"),
    "timer.removed": N_("Timer removed"),
    "timer.fired": N_("Named timer fired"),
    "timer.lapsed": N_("Timer ran out without firing"),
    "orders.imported": N_("Orders imported"),
    "money.recorded": N_("Money recorded"),
    "money.claimed": N_("Money linked to an order"),
    "money.removed": N_("Money taken back"),
    "money.revised": N_("Amount of money revised"),
    "money.allocated": N_("Money allocated by a person"),
    "money.unlinked": N_("Link undone"),
    "money.split": N_("Match split"),
    "money.joined": N_("Records joined"),
    "money.entered": N_("Payment entered by a person"),
    "money.voided": N_("Entry removed by a person"),
    "order.written_off": N_("Write-off changed"),
    "case.reopened": N_("Case reopened"),
    "debit.marked": N_("Debit counted as a refund"),
    "debit.unmarked": N_("Debit counted as no refund"),
    "payout.changed": N_("Payout's arrival changed"),
    "payout.matched": N_("Payout matched by a person"),
    "payout.unmatched": N_("Payout's match undone"),
    "payout.removed": N_("Payout no longer listed"),
    "rule.added": N_("Rule for credits added"),
    "rule.removed": N_("Rule for credits removed"),
    "statement.withdrawn": N_("Statement withdrawn"),
    "gateway.answered": N_("Gateway answered"),
    "gateway.answered_early": N_("Gateway answered before the deadline"),
    "gateway.failed": N_("Gateway call failed"),
    "gateway.skipped": N_("Gateway skipped"),
    "merchant.proved": N_("Merchant proved"),
    "notification.refused": N_("Gateway notification refused"),
    "delivery.failed": N_("Delivery to the shop failed"),
    "delivery.refused": N_("Shop refused an event"),
    "delivery.handled": N_("Delivery handled by hand"),
    "event.dropped": N_("Held event dropped"),
    "closing.paused": N_("Closing was paused"),
    "closing.resumed": N_("Closing was resumed"),
    "outage.ended": N_("API came back after an outage"),
    "outage.wait_ended": N_("Wait after an outage was ended"),
    "backend.lost_timers": N_("Backend lost its timers"),
    "case.opened": N_("Case opened"),
    "case.revised": N_("Case revised"),
    "case.assigned": N_("Case assigned"),
    "case.noted": N_("Note added to a case"),
    "case.acted": N_("Case acted on"),
    "case.resolved": N_("Case resolved"),
    "account.added": N_("Account added"),
    "account.removed": N_("Account removed"),
    "statement.uploaded": N_("Statement uploaded"),
    "statement.imported": N_("Statement imported"),
    "run.finished": N_("Run made fixes"),
    "run.held": N_("Run held for review"),
    "run.approved": N_("Run approved"),
    "run.dismissed": N_("Run dismissed"),
    "run.failed": N_("Run failed"),
    "source.acting": N_("Source set to act"),
    "source.watching": N_("Source set to watch"),
    "source.backlog_approved": N_("Source's backlog approved"),
    "source.payment_echoed": N_("Shop's copy of a payment left out"),
    "source.reread_failed": N_("Source could not be read"),
    "report.made": N_("Report made"),
    "report.issued": N_("Report issued"),
    "ledger.exported": N_("Ledger exported"),
    "report.signed_off": N_("Period signed off"),
    "report.sign_off_taken_back": N_("Sign-off taken back"),
    "notice.retried": N_("Message retried"),
    "notice.tested": N_("Test message tried"),
    "login.succeeded": N_("Logged in"),
    "login.refused": N_("Login refused"),
    "login.ended": N_("Logged out"),
    "access.refused": N_("Access refused"),
    "person.added": N_("Person added"),
    "person.role_changed": N_("Role changed"),
    "person.password_changed": N_("Password changed"),
    "person.disabled": N_("Person disabled"),
    "address.unlocked": N_("Lockout of an address lifted"),
    "person.unlocked": N_("Lockout lifted"),
    "person.enabled": N_("Person enabled"),
    "token.created": N_("Token created"),
    "token.revoked": N_("Token revoked"),
    "audit.exported": N_("Audit log exported"),
    "audit.pruned": N_("Old audit rows removed"),
    "backup.made": N_("Backup made"),
    "backup.restored": N_("Backup restored"),
    "database.moved": N_("Database moved"),
}

ACTOR_KINDS = {
    "system": N_("automatic"),
    "token": N_("API token"),
    "person": N_("console"),
    "shell": N_("command line"),
}

# The parts of Closeout that act by themselves. A backend and a source go by their own names.
_SYSTEM_ACTORS = {
    **dict.fromkeys(("login", "setup", "demo", "web", "arming", "catch_up", "clock", "drain", "holds"), "Closeout"),
    "gateway": N_("the gateway"),
    "shop": N_("the shop"),
    "reconcile": N_("reconciliation"),
    "reports": N_("reporting"),
    "retention": N_("retention"),
    "settings": N_("the settings"),
}

_PERMISSIONS: dict[str, str] = {
    Permission.CHANGE_ORDERS: N_("Their role may not change orders"),
    Permission.PAUSE_CLOSING: N_("Their role may not pause or resume closing"),
    Permission.RECONCILE: N_("Their role may not reconcile"),
    Permission.WORK_CASES: N_("Their role may not work cases"),
    Permission.SKIP_GATEWAY: N_("Only an admin may skip a gateway"),
    Permission.ADMINISTER: N_("Only an admin may do that"),
}

_OTHER_REASONS = {
    "gateway_discount": N_("The gateway gave a discount"),
    "gateway_extras": N_("The gateway added shipping or tax"),
    "terms": N_("The shop changed the order"),
    "late_payment": N_("Late payment"),
    "receipt_timeout": N_("Receipt not confirmed in time"),
    "pay_on_delivery": N_("Pay on delivery"),
    "authorised": N_("Payment authorised"),
    "collected": N_("Paid after shipping"),
    "collection": N_("Limit for the money"),
    "revised": N_("Revised"),
    "confirmed": N_("Receipt confirmed"),
    "shop_agreed": N_("The shop agreed"),
    "stock_taken": N_("A person said that the stock is reserved again"),
    "stock_not_taken": N_("A person said that the stock is not reserved"),
    "by_policy": N_("Started by the policy"),
    "before_closeout": N_("Ran out before Closeout took the order over"),
    "late_answer": N_("The shop answered after the new deadline"),
    "case_ended": N_("Its case ended"),
    "policy": N_("Within the policy's limit"),
    "not_needed": N_("No longer needed"),
    "import": N_("Imported from a file"),
    "processing": N_("Payment in progress"),
    "not_found": N_("Unknown to the gateway"),
    "wrong_password": N_("Wrong password"),
    "disabled": N_("Disabled"),
    "unknown_name": N_("Unknown name"),
    "too_many_tries": N_("Too many tries"),
}
_REASONS = WAITS | STATES | ATTEMPTS | ROUTES | CASE_KINDS | RESOLUTIONS | CLOSE_REASONS | HOLD_CAUSES | _OTHER_REASONS
_REASONS |= PAYOUT_STATUSES


def reason_of(reader: Reader, row: AuditRow) -> str:
    """Return an audit row's reason in words, or its code if it has no label. It is empty if it would add nothing."""
    match row.action:
        case "access.refused":
            return reader.label(_PERMISSIONS, row.reason)
        case "closing.paused":
            return "" if row.reason == "person" else pause_reason(reader, row.reason or "", row.detail or {})
        case "case.acted" | "login.ended" | "run.failed":  # its sentence says it, or the run's page
            return ""
    return reader.label(_REASONS, row.reason) if row.reason in _REASONS else cause_of(reader, row.reason, row.detail)


def closer_of(reader: Reader, closed_by: str) -> str:
    """Return who closed an order, in words. A person, a token and a source go by their own names."""
    if closed_by in BACKENDS:
        return reader.say(N_("the timer backend %(name)s"), {"name": closed_by})
    return reader.label(_SYSTEM_ACTORS, closed_by) if closed_by == "reconcile" else closed_by


def actor_of(reader: Reader, row: AuditRow) -> str:
    return reader.label(_SYSTEM_ACTORS, row.actor) if row.actor_kind == ActorKind.SYSTEM else row.actor

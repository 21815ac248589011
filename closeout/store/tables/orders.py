"""Orders, their search terms, payment attempts, events and deliveries, pauses of closing, and activity counts."""

from enum import StrEnum

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Index,
    Integer,
    Table,
    Text,
    UniqueConstraint,
    false,
    text,
)

from closeout.store.columns import Instant, Json, Name, id_column, metadata, one_of, partial_index


class State(StrEnum):
    PENDING = "pending"
    PAID = "paid"
    SHIPPED = "shipped"
    COMPLETED = "completed"
    CLOSED = "closed"


class CloseReason(StrEnum):
    UNPAID = "unpaid"
    UNSHIPPED = "unshipped"
    CANCELLED = "cancelled"
    FORCED = "forced"
    REFUNDED = "refunded"


class Wait(StrEnum):
    """Why an order is off its timer."""

    HELD = "held"  # by a person, or after the shop's refusal
    PAUSED = "paused"  # it fell due while closing was paused
    BRAKED = "braked"  # it fell due while a reconciliation run that would change it was held
    OUTAGE = "outage"  # it fell due while the API was down, or before the shop had time to report again
    REREAD = "reread"  # its row in the shop's database is to be read once more
    ASKING = "asking"  # its gateways are being queried, or the query has failed
    GATEWAY = "gateway"  # a gateway says that money may still come
    FORCING = "forcing"  # a person has forced its close, which waits only for its gateways' answers
    ERROR = "error"  # closing it raised an error; this one alone keeps a timer, to try again


class Late(StrEnum):
    """What was decided about reopening a closed order."""

    ASKED = "asked"  # the shop has been asked whether it still has the stock
    REVIEW = "review"  # left to a person
    REFUND = "refund"  # it stays closed, and the money is owed


orders = Table(
    "orders",
    metadata,
    id_column(),
    Column("order_no", Name, nullable=False, unique=True),
    Column("state", Name, nullable=False),
    Column("version", Integer, nullable=False, server_default=text("1")),
    Column("amount_minor", BigInteger, nullable=False),
    Column("currency", Text, nullable=False),
    # Sums of the ledger's rows in the order's own currency.
    Column("paid_minor", BigInteger, nullable=False, server_default=text("0")),
    Column("refunded_minor", BigInteger, nullable=False, server_default=text("0")),
    Column("created_at", Instant, nullable=False),
    Column("updated_at", Instant, nullable=False),
    Column("paid_at", Instant),
    Column("deadline", Instant),
    Column("due_at", Instant),  # when to time it out; backends read only this and `alarm_at`
    Column("wait", Name),
    Column("review_at", Instant),  # when a hold opens a case
    Column("braked_by", BigInteger),  # the held reconciliation run that would change it
    Column("fired_by", Text),  # the backend or person that began a close which then waited for a source or gateway
    Column("fired_at", Instant),
    Column("closed_at", Instant),
    Column("close_reason", Text),
    Column("closed_by", Text),
    # The stage that a close or a completion ended, to go back to if the shop refuses.
    Column("ended_state", Text),
    Column("ended_deadline", Instant),
    Column("late", Text),
    Column("late_payments", Integer, nullable=False, server_default=text("0")),  # how many payments `late` covers
    Column("reopen_by", Text),  # the person who asked for the reopening
    Column("reopen_deadline", Instant),
    # The policy's values when the order was created.
    Column("policy", Text, nullable=False),
    Column("shipment_ms", BigInteger),
    Column("receipt_ms", BigInteger),
    Column("grace_ms", BigInteger, nullable=False),
    Column("late_payment", Text, nullable=False),
    Column("reopen_limit_ms", BigInteger, nullable=False),
    Column("account", Name),
    Column("has_attempts", Boolean, nullable=False, server_default=false()),
    Column("imported", Boolean, nullable=False, server_default=false()),
    Column("source", Name),
    Column("watched", Boolean, nullable=False, server_default=false()),  # mirrored only: no timers and no events
    Column("fingerprint", BigInteger),  # of the request as it was sent, to tell a repeat from a conflict
    Column("metadata", Json),
    Column("written_off_minor", BigInteger, nullable=False, server_default=text("0")),  # it counts as paid
    Column("folded_no", Name),  # `names.fold` of the number, to find it in a text; null where that is the number
    Column("alarm_terms", Json),  # the policy's reminders and timers; null if it had none
    Column("timers", Json),  # its named timers
    Column("remind_at", Instant),  # its next reminder
    Column("alarm_at", Instant),  # when to act on the soonest of those
    Column("alarm_parked_at", Instant),  # in place of `alarm_at`, if that came during a pause
    Column("instalments", Json),  # as `orders/instalments.py` stores them
    Column("covered_minor", BigInteger, nullable=False, server_default=text("0")),  # those announced as paid
    Column("kept_minor", BigInteger, nullable=False, server_default=text("0")),  # of its deposit, after the close
    Column("collect_by", Instant),  # from being shipped unpaid until it is paid: when the money becomes a case
    Column("forfeit_minor", BigInteger, nullable=False, server_default=text("0")),  # the deposit, if the shop keeps it
    Column("pay_on_delivery", Boolean, nullable=False, server_default=false()),
    Column("collection_ms", BigInteger, nullable=False, server_default="1209600000"),  # from its policy
    Column("collection_missed", Boolean, nullable=False, server_default=false()),  # the alarm for `collect_by` has rung
    Column("saved_at", Instant),  # when it became paid, if that was after its deadline or its close as unpaid
    one_of("state", State),
    CheckConstraint("amount_minor >= 0 AND paid_minor >= 0", name="amounts"),
    CheckConstraint("(state = 'closed') = (closed_at IS NOT NULL AND close_reason IS NOT NULL)", name="closed"),
    CheckConstraint("due_at IS NULL OR (deadline IS NOT NULL AND due_at >= deadline + grace_ms)", name="never_early"),
    CheckConstraint("deadline IS NULL OR (state <> 'closed' AND state <> 'completed')", name="ended"),
    Index("orders_by_state", "state", "id"),
    partial_index("orders_due", "due_at", "id", where="due_at IS NOT NULL"),
    partial_index("orders_by_deadline", "deadline", where="deadline IS NOT NULL"),
    partial_index("orders_waiting", "wait", "id", where="wait IS NOT NULL"),
    partial_index("orders_braked", "braked_by", where="braked_by IS NOT NULL"),
    partial_index("orders_folded", "folded_no", where="folded_no IS NOT NULL"),
    partial_index("orders_by_alarm", "alarm_at", "id", where="alarm_at IS NOT NULL"),
    partial_index("orders_parked_alarms", "alarm_parked_at", "id", where="alarm_parked_at IS NOT NULL"),
    partial_index("orders_saved", "id", where="saved_at IS NOT NULL"),
)

# Each order's amount and the words of its metadata. `orders/search_index.py` keeps it.
search_terms = Table(
    "search_terms",
    metadata,
    Column("term", Name, primary_key=True),
    Column("order_id", BigInteger, primary_key=True),
    sqlite_with_rowid=False,
)


class AttemptStatus(StrEnum):
    OPEN = "open"  # it may still be paid, for all we know
    ABSENT = "absent"  # the gateway does not know it, and we have stopped waiting
    SHUT = "shut"
    PAID = "paid"


# Payment attempts. Those with a `next_at` form their account's inquiry queue.
attempts = Table(
    "attempts",
    metadata,
    id_column(),
    Column("order_id", BigInteger, nullable=False),
    Column("account", Name, nullable=False),
    Column("reference", Name, nullable=False),
    Column("payable_until", Instant),
    Column("created_at", Instant, nullable=False),
    Column("status", Text, nullable=False, server_default=AttemptStatus.OPEN.value),
    Column("next_at", Instant),
    Column("lease", Text),  # held by the worker that is querying it; clearing it discards that worker's plan
    Column("tries", Integer, nullable=False, server_default=text("0")),
    Column("waiting_since", Instant),
    Column("failed_since", Instant),
    Column("failures", Integer, nullable=False, server_default=text("0")),
    Column("step", Text),  # "query" or "shut"
    Column("cause", Text),  # a code for why it failed or waits
    Column("cause_params", Json),
    Column("trade", Name, nullable=False, server_default=""),  # an account's attempts with one trade are shut together
    Column("early_at", Instant),  # its next query before its order's deadline
    Column("early_since", Instant),  # what the account's `ask_early` counts from
    one_of("status", AttemptStatus),
    UniqueConstraint("reference", "account", "order_id"),
    Index("attempts_by_trade", "trade", "account"),
    Index("attempts_by_order", "order_id"),
    partial_index("attempts_queue", "account", "next_at", where="next_at IS NOT NULL"),
    partial_index("attempts_early", "account", "early_at", where="early_at IS NOT NULL"),
    partial_index("attempts_failing", "order_id", where="failed_since IS NOT NULL"),
)


# The fields of an order that can change, copied as they were when the event happened.
_STATE_AND_SUMS = (
    "state",
    "version",
    "amount_minor",
    "paid_minor",
    "refunded_minor",
    "deadline",
    "wait",
    "closed_at",
    "close_reason",
    "closed_by",
)
SNAPSHOT = (*_STATE_AND_SUMS, "written_off_minor", "timers", "instalments", "covered_minor", "kept_minor", "collect_by")

# An event never changes once it is written.
events = Table(
    "events",
    metadata,
    id_column(),
    Column("public_id", Text, nullable=False),  # random, so that none is used again after a restore
    Column("type", Text, nullable=False),
    Column("at", Instant, nullable=False),
    Column("order_id", BigInteger, nullable=False),
    *(Column(name, orders.c[name].type, nullable=orders.c[name].nullable) for name in _STATE_AND_SUMS),
    Column("refund_due_minor", BigInteger),
    Column("written_off_minor", BigInteger, nullable=False, server_default=text("0")),
    Column("timers", Json),
    Column("details", Json),  # what this type of event adds to the order's document
    Column("instalments", Json),
    *(Column(name, BigInteger, nullable=False, server_default=text("0")) for name in ("covered_minor", "kept_minor")),
    Column("collect_by", Instant),
    Index("events_by_order", "order_id"),
    sqlite_autoincrement=True,
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("event_id", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True, autoincrement=False),
    Column("order_id", BigInteger, nullable=False),
    Column("next_at", Instant, nullable=False),
    Column("leased_until", Instant),
    Column("failures", Integer, nullable=False, server_default=text("0")),
    Column("failed_since", Instant),
    Column("cause", Text),
    Column("cause_params", Json),
    Column("urgent", Boolean, nullable=False, server_default=false()),  # it overtakes other orders' closes
    Index("deliveries_queue", "urgent", "next_at"),
    Index("deliveries_by_order", "order_id", "event_id"),
    partial_index("deliveries_failing", "order_id", where="failed_since IS NOT NULL"),
)

# One row for each try, for the order's timeline.
delivery_log = Table(
    "delivery_log",
    metadata,
    id_column(),
    Column("event_id", BigInteger, nullable=False),
    Column("order_id", BigInteger, nullable=False),
    Column("at", Instant, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("status", Integer),  # the shop's HTTP status, if it answered
    Column("cause", Text),
    Column("cause_params", Json),
    Index("delivery_log_by_order", "order_id"),
)


pauses = Table(
    "pauses",
    metadata,
    Column("scope", Name, primary_key=True),
    Column("paused_at", Instant, nullable=False),
    Column("paused_by", Text, nullable=False),
    Column("reason", Text, nullable=False),  # a code
    Column("params", Json, nullable=False),
    # After resuming, the row stays until the backlog has drained.
    Column("drained_to", Instant),
    Column("drain_per_second", Integer),
)


# How many orders were created, paid and closed in each minute.
activity = Table(
    "activity",
    metadata,
    Column("minute", BigInteger, primary_key=True, autoincrement=False),  # since 1970
    *(Column(name, BigInteger, nullable=False) for name in ("created", "paid", "closed")),
)

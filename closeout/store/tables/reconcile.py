"""Reconciliation runs and their findings, imported statements, and reports with their sign-offs."""

from enum import StrEnum

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Date,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    UniqueConstraint,
    false,
    text,
)

from closeout.store.columns import Instant, Json, Name, StoredRefusal, id_column, metadata, partial_index


def _count(name: str) -> Column[int]:
    return Column(name, BigInteger, nullable=False, server_default=text("0"))


runs = Table(
    "runs",
    metadata,
    id_column(),
    Column("status", Name, nullable=False),
    Column("trigger", Text, nullable=False),
    Column("dry_run", Boolean, nullable=False),
    Column("account", Name),  # of its files; null for a run with none
    Column("day", Date, nullable=False),  # the business day that it is filed under
    Column("files", Json, nullable=False),
    Column("fingerprint", Text, nullable=False),  # equal for two identical requests
    Column("requested_by", Text, nullable=False),
    Column("requested_at", Instant, nullable=False),
    Column("started_at", Instant),
    Column("finished_at", Instant),
    Column("decided_by", Text),  # who approved or dismissed it
    Column("past_brake", Boolean, nullable=False, server_default=false()),  # it has begun to change things
    Column("ledger_mark", BigInteger),  # the ledger's highest id when it started
    _count("starts"),
    Column("step", Text),
    _count("step_done"),
    _count("step_total"),
    _count("lines"),
    _count("matched"),
    _count("fixes"),
    Column("compared", BigInteger),  # known only where the brake needed it
    Column("counts", Json),  # of findings, as [kind, action, count]
    Column("refusal", StoredRefusal),
    Column("hold_cause", StoredRefusal),  # why the brake holds it, or would
    Index("runs_by_status", "status", "id"),
    Index("runs_by_day", "day"),
    sqlite_autoincrement=True,
)

STILL_STANDING = 2**62  # in `listed_until`

findings = Table(
    "findings",
    metadata,
    id_column(),
    Column("run_id", BigInteger, nullable=False),
    Column("kind", Name, nullable=False),
    Column("action", Name, nullable=False),
    Column("subject", Name, nullable=False),  # the order number, or a stand-in for money that names none
    Column("order_no", Name),
    Column("order_id", BigInteger),
    Column("fix", Text),  # what was done to the order; it differs from `action` where a case was needed as well
    Column("brakes", Boolean, nullable=False),  # it counts toward the brake, which keeps its order from timing out
    Column("amount_minor", BigInteger),  # the money at stake
    Column("currency", Text),
    Column("params", Json, nullable=False),
    Column("order_side", Json),
    Column("money_side", Json, nullable=False),
    Column("lines", BigInteger, nullable=False),  # how many of the run's lines are about it
    Column("case_id", BigInteger),
    Column("audit_id", BigInteger),
    # What those lines add up to, as [file, currency, amount]. Empty if its line is counted under another order.
    Column("line_money", Json),
    # The last run that also lists this finding, having found the same. Null where only its own run lists it.
    Column("listed_until", BigInteger),
    Column("case_kind", Name),  # where its case is of another kind, whose name it then goes by on pages
    partial_index("findings_renamed", "run_id", where="case_kind IS NOT NULL"),
    Index("findings_by_run", "run_id", "id"),
    partial_index("findings_carried", "id", where="listed_until IS NOT NULL"),
    Index("findings_by_subject", "subject", "run_id", unique=True),
)


class FeesRead(StrEnum):
    DONE = "done"
    FAILED = "failed"  # its kept copy could not be read again


# Imported statements. Their lines are kept as records in the ledger.
statements = Table(
    "statements",
    metadata,
    id_column(),
    Column("account", Name, nullable=False),
    Column("sha256", Name, nullable=False),  # also the name of the kept copy; empty for a gateway's "no trades"
    # Set only for a file with no rows: days without trades give equal files, yet each is a statement.
    Column("said_day", Name, nullable=False),
    Column("name", Text, nullable=False),
    Column("format", Text),
    Column("control", Text, nullable=False),
    Column("covers_from", Instant),
    Column("covers_until", Instant),
    Column("rows", BigInteger, nullable=False),
    Column("other_lines", BigInteger, nullable=False),  # fees, payouts and unknown types: no order's money
    Column("foreign_lines", BigInteger, nullable=False),  # outside the account's app ids or order prefix
    Column("unknown_types", Json, nullable=False),
    Column("run_id", BigInteger),  # the run that first brought it
    Column("imported_at", Instant),  # null until its last line is in, and once it is withdrawn: it then covers nothing
    # Its records belong to transactions within this range of ids, which spares them an index of their own.
    Column("first_ledger_id", BigInteger),
    Column("last_ledger_id", BigInteger),
    # A digest of how it was read, since the same bytes read in another way are another statement.
    Column("reading", Name, nullable=False, server_default=""),
    Column("mapping", Json),  # its reading options
    Column("money", Json),  # by currency: its lines' sum, and what the run that brought it made of them
    Column("withdrawn_by", Text),
    Column("withdrawn_for", Text),  # their reason
    Column("withdrawn_at", Instant),  # null until its last line is out
    Column("fees_read", Text),  # a `FeesRead`; null until its `balance_lines` are in
    UniqueConstraint("account", "sha256", "said_day", "reading"),
    Index("statements_by_end", "covers_until"),
)

# What the file itself adds up to, whether or not another file lists the same movements. Running totals are left out.
statement_totals = Table(
    "statement_totals",
    metadata,
    Column("statement_id", BigInteger, primary_key=True),
    Column("day", Date, primary_key=True),  # the business day of the lines' own times
    Column("currency", Name, primary_key=True),
    Column("kind", Name, primary_key=True),
    Column("lines", BigInteger, nullable=False),
    Column("amount_minor", BigInteger, nullable=False),
    Index("statement_totals_by_day", "day"),
)

# A bank statement's debits, as they were staged. One that is an order's refund has a record in the ledger too.
statement_debits = Table(
    "statement_debits",
    metadata,
    Column("statement_id", BigInteger, primary_key=True),
    Column("position", BigInteger, primary_key=True),  # among the statement's lines of money
    Column("line_no", BigInteger, nullable=False),
    Column("at_ms", BigInteger, nullable=False),
    Column("amount_minor", BigInteger, nullable=False),
    Column("order_no", Name),
    Column("reference", Name, nullable=False),
    Column("currency", Text, nullable=False),
    Column("timing", Text),
    Column("more", Text),  # a record's `more_ids`, with the text and the payee
    Column("is_no_refund", Boolean, nullable=False),  # a person said so, and no run pairs it again
)

# Each day's statement that a gateway has been asked for.
statement_fetches = Table(
    "statement_fetches",
    metadata,
    Column("account", Name, primary_key=True),
    Column("day", Date, primary_key=True),  # in the gateway's own zone
    Column("outcome", Text, nullable=False),  # "saved", "no_trades", "not_ready" or "failed"
    Column("tries", Integer, nullable=False),
    Column("tried_at", Instant, nullable=False),
    Column("next_at", Instant),  # null once there is nothing more to ask
    Column("refusal", StoredRefusal),
)


# Reports on a day or a longer period. A revision never changes, and any host can render its files from these tables.
reports = Table(
    "reports",
    metadata,
    id_column(),
    Column("first_day", Date, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("timezone", Text, nullable=False),
    Column("made_at", Instant, nullable=False),
    Column("made_by", Text, nullable=False),
    Column("fingerprint", Name, nullable=False),  # of its content
    Column("headline", Json, nullable=False),
    Column("statements", Json, nullable=False),  # ids of those that it used; a further one needs a new revision
    Column("issued", Boolean, nullable=False),  # queued for its recipients
    Column("last_day", Date, nullable=False),
    UniqueConstraint("first_day", "last_day", "revision"),
)

# A period's sign-offs. The newest that has not been taken back is the one that stands.
sign_offs = Table(
    "sign_offs",
    metadata,
    id_column(),
    Column("first_day", Date, nullable=False),
    Column("last_day", Date, nullable=False),
    Column("revision", Integer, nullable=False),  # of the report that bears it
    Column("signed_by", Text, nullable=False),
    Column("signed_at", Instant, nullable=False),
    Column("note", Text, nullable=False),
    Column("still_open", Json, nullable=False),
    Column("baseline", Name, nullable=False),  # the fingerprint of the `report_parts` that list the money as signed
    Column("baseline_rows", BigInteger, nullable=False),
    Column("taken_back_by", Text),
    Column("taken_back_at", Instant),
    Column("taken_back_for", Text),
)

report_parts = Table(
    "report_parts",
    metadata,
    Column("fingerprint", Name, primary_key=True),
    Column("section", Name, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("stored_at", Instant, nullable=False),
    Column("rows", LargeBinary, nullable=False),  # a JSON array, deflated
)

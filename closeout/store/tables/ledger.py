"""The ledger's three layers: records (what each route reported), their transactions, and allocations to orders.

Nearly every transaction belongs whole to one order, so a transaction and its first allocation share a row of `ledger`.
"""

from sqlalchemy import BigInteger, Boolean, CheckConstraint, Column, Index, Integer, Table, Text, false

from closeout.movements import Kind
from closeout.store.columns import Instant, Json, Name, id_column, metadata, one_of, partial_index

# One row for each allocation. The rows of a transaction add up to it, and all are worked out from its records.
ledger = Table(
    "ledger",
    metadata,
    id_column(),
    Column("order_no", Name),  # unallocated money has the number that was reported, unless a known order has that
    Column("kind", Text, nullable=False),
    Column("reference", Name, nullable=False),  # the first id that was reported; it is among the aliases too
    Column("amount_minor", BigInteger, nullable=False),
    Column("currency", Text, nullable=False),
    Column("account", Name),
    Column("at", Instant, nullable=False),
    Column("recorded_at", Instant, nullable=False),
    Column("unclaimed_case_id", BigInteger),  # set for as long as this money is unallocated
    Column("part_of", BigInteger),  # the transaction's first row; null in that row, whose id is the transaction's
    Column("whole_minor", BigInteger),  # the transaction's amount, where it has several rows
    Column("timing", Text),  # a `Timing`; null is an exact time
    Column("rule", Text),  # the `AllocatedBy` that chose the order or the payout; null where the reporter named it
    Column("has_provider_id", Boolean, nullable=False, server_default=false()),  # from a route other than a statement
    Column("in_total_of", BigInteger),  # the statement whose running total of refunds includes this one
    one_of("kind", Kind),
    CheckConstraint("amount_minor >= 0", name="amount"),
    Index("ledger_by_order", "order_no"),
    Index("ledger_by_time", "at"),
    partial_index("ledger_unclaimed", "unclaimed_case_id", where="unclaimed_case_id IS NOT NULL"),
    partial_index("ledger_parts", "part_of", where="part_of IS NOT NULL"),
)

NO_STATEMENT = 0

# What one route reported. The table has a single index and omits values that equal the transaction's, so that a
# million matching statement lines are cheap to store.
records = Table(
    "ledger_records",
    metadata,
    Column("transaction_id", BigInteger, primary_key=True),
    Column("statement_id", BigInteger, primary_key=True),  # NO_STATEMENT for every other route
    Column("position", BigInteger, primary_key=True),  # among the statement's lines of money
    Column("at", Instant, nullable=False),
    Column("recorded_at", Instant, nullable=False),
    Column("arrival", Integer, nullable=False),  # orders the records of one millisecond
    Column("line_no", BigInteger),
    Column("route", Text, nullable=False),
    Column("timing", Text),
    Column("rule", Text),  # the `MatchedBy` that joined it to its transaction; null for the first record
    Column("running_total", Boolean, nullable=False, server_default=false()),
    Column("account", Name),  # null in a line, whose statement has the account
    # Each of these four is null where the transaction's row says the same.
    Column("order_no", Name),  # empty where the record names none
    Column("reference", Name),
    Column("amount_minor", BigInteger),
    Column("currency", Text),
    # [its further ids, the ids that only lead to it], and after them a bank's text and payer. Null if it has none.
    Column("more_ids", Json),
    Column("pin", Json),  # a person's match: a `Pin`
    Column("decision", Json),  # a person's allocation: a `Decision`
    Column("payout", Json),  # the payouts that a bank's credit is: a `PayoutMatch`
    sqlite_with_rowid=False,
)

# Every id and name by which a transaction can be found, apart from the order numbers in its rows.
aliases = Table(
    "ledger_aliases",
    metadata,
    Column("alias", Name, primary_key=True),
    Column("transaction_id", BigInteger, primary_key=True),
    sqlite_with_rowid=False,
)

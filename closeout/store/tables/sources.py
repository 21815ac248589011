"""The state of sources: their modes, each shard's progress, the rows last read, and problems in reading them."""

from sqlalchemy import BigInteger, Boolean, Column, Integer, Table, Text, text

from closeout.store.columns import Instant, Json, Name, metadata, partial_index

# A source has a row from when it is first seen acting until the last of its orders is only watched again.
source_modes = Table(
    "source_modes",
    metadata,
    Column("source", Name, primary_key=True),
    Column("acting_since", Instant, nullable=False),
    Column("ending", Boolean, nullable=False),
    Column("skewed_rows", Integer, nullable=False, server_default=text("0")),  # in a row, among the newest
)

# The columns are explained at `shop.sources.progress.SourceProgress`.
source_shards = Table(
    "source_shards",
    metadata,
    Column("source", Name, primary_key=True),
    Column("query", Name, primary_key=True),
    Column("shard", Name, primary_key=True),
    Column("terms", BigInteger, nullable=False),
    Column("next_at", Instant, nullable=False),
    Column("newest", Json),
    Column("newest_at", Instant),
    Column("newest_seen_at", Instant),
    Column("cursor", Instant),
    Column("polled_at", Instant),
    Column("poll_at", Instant, nullable=False),
    Column("recheck_after", Text),
    Column("recheck_rows", BigInteger, nullable=False),
    Column("recheck_at", Instant, nullable=False),
    Column("whole_place", Json),
    Column("whole_rows", BigInteger, nullable=False),
    Column("whole_began_at", Instant),
    Column("whole_ended_at", Instant),
    Column("whole_at", Instant, nullable=False),
    Column("answered_at", Instant),
    Column("failures", Integer, nullable=False),
    Column("failed_since", Instant),
    Column("cause", Text),
    Column("cause_params", Json),
)

# An order's row in the shop, as it was last read.
source_rows = Table(
    "source_rows",
    metadata,
    Column("order_no", Name, primary_key=True),
    Column("source", Name, nullable=False),
    Column("shard", Name, nullable=False),
    Column("digest", BigInteger, nullable=False),
    Column("state", Text, nullable=False),
    Column("deadline", Instant, nullable=False),
    Column("late_ms", BigInteger),  # how long after the deadline the shop's own timer closed it
    Column("differs_since", Instant),
    Column("recheck_until", Instant),
    partial_index("source_rows_to_recheck", "source", "shard", "order_no", where="recheck_until IS NOT NULL"),
    partial_index("source_rows_late", "source", "late_ms", where="late_ms IS NOT NULL"),
    sqlite_with_rowid=False,
)

# Rows that were left out, until they can be read.
source_problems = Table(
    "source_problems",
    metadata,
    Column("source", Name, primary_key=True),
    Column("query", Name, primary_key=True),
    Column("key", Name, primary_key=True),
    Column("shard", Name, primary_key=True),
    Column("order_no", Name, nullable=False),
    Column("cause", Text, nullable=False),
    Column("field", Text, nullable=False),
    Column("value", Text, nullable=False),
    Column("seen_at", Instant, nullable=False),
    sqlite_with_rowid=False,
)

# Orders of whose money Closeout has told the shop. `shop.sources.echoes` explains them.
source_echoes = Table(
    "source_echoes",
    metadata,
    Column("order_no", Name, primary_key=True),
    Column("earlier_ids", Json, nullable=False),  # of the payments that the shop had before the call
    Column("payment_id", Name),  # of the one that the call made; null while it is expected
)

# Due orders whose reread in the shop's database has failed.
rereads = Table(
    "rereads",
    metadata,
    Column("order_id", BigInteger, primary_key=True, autoincrement=False),
    Column("cause", Text, nullable=False),
    Column("cause_params", Json),
    Column("failures", Integer, nullable=False),
    Column("failed_since", Instant, nullable=False),
    Column("next_at", Instant, nullable=False),
)

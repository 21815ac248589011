"""The running backends and their arming queue, lag and health figures, heartbeats, and XXL-JOB's runs."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, Table, Text, text

from closeout.store.columns import Instant, Json, Name, StoredRefusal, id_column, metadata, partial_index

# Writers queue for the backends listed here, not for those in their own settings: an import that is run with another
# environment must arm the same timers.
armed_backends = Table(
    "armed_backends",
    metadata,
    Column("name", Name, primary_key=True),
    Column("disarms", Boolean, nullable=False),
    Column("epoch", Text),  # the backend's own, when it was last armed in full
    Column("holder", Text),  # the one process that arms it
    Column("seen_at", Instant, nullable=False),
)

# A row says only that an order's `due_at` or `alarm_at` has changed. The armer reads the time, so it is never stale.
armings = Table(
    "armings",
    metadata,
    id_column(),
    Column("backend", Name, nullable=False),
    Column("order_id", BigInteger, nullable=False),  # the timer's key, which for an alarm is not the id itself
    Column("not_before", Instant),  # the back-off of a timer that fired early, or found its order locked
    Index("armings_queue", "backend", "id"),
)


COUNTERS = ("armed", "fired", "won", "rescued", "early")

lag_buckets = Table(
    "lag_buckets",
    metadata,
    Column("series", Name, primary_key=True),
    Column("start_at", Instant, primary_key=True),  # a minute; once rolled up, a quarter of an hour
    Column("histogram", Json, nullable=False),
)

backend_signs = Table(
    "backend_signs",
    metadata,
    Column("name", Name, primary_key=True),
    *(Column(name, BigInteger, nullable=False, server_default=text("0")) for name in COUNTERS),
    Column("alive_at", Instant),  # its last firing, of a probe or of an order
    Column("probe_due_at", Instant),  # of the last probe that was answered
    Column("probe_lag_ms", BigInteger),
    Column("early_at", Instant),
    Column("early_run", Integer, nullable=False, server_default=text("0")),  # early firings with no long gap between
    Column("error", StoredRefusal),
    Column("error_at", Instant),
    Column("unarmable", Boolean),  # true while arming it keeps failing
)

heartbeats = Table(
    "heartbeats",
    metadata,
    Column("process", Name, primary_key=True),
    Column("role", Name, nullable=False),
    Column("queue", Name),  # a worker's
    Column("host", Text, nullable=False),
    Column("pid", Integer, nullable=False),
    Column("started_at", Instant, nullable=False),
    Column("seen_at", Instant, nullable=False),
)


# Sweeps that XXL-JOB has triggered. They are stored so that all processes of one web role answer alike.
xxl_runs = Table(
    "xxl_runs",
    metadata,
    id_column(),
    Column("executor", Name, nullable=False),
    Column("job_id", BigInteger, nullable=False),
    # The scheduling centre knows a trigger by these two. Both are 0 for one that came from elsewhere.
    Column("log_id", BigInteger, nullable=False),
    Column("log_time", BigInteger, nullable=False),
    Column("shard_number", Integer, nullable=False),
    Column("shard_total", Integer, nullable=False),
    Column("timeout_seconds", Integer, nullable=False),  # 0 is none
    Column("accepted_at", Instant, nullable=False),
    Column("started_at", Instant),
    Column("lease_until", Instant),
    Column("ended_at", Instant),
    Column("ending", Text),  # a code
    Column("counts", Json),
    Column("report_at", Instant),  # null when no callback is owed
    Index("xxl_runs_log", "log_id"),
    Index("xxl_runs_accepted", "accepted_at"),
    partial_index("xxl_runs_live", "executor", where="ended_at IS NULL"),
    partial_index("xxl_runs_to_report", "report_at", where="report_at IS NOT NULL"),
)

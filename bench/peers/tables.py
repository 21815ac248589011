"""The tables and the unit of work that every peer shares. A job closes one order, by its id, or a list of them."""

import json
import os
import sqlite3
import threading
from datetime import UTC, datetime

import psycopg

BALLAST = 100_000  # closed rows; live orders have larger ids
TABLES = """
CREATE TABLE orders (id {pk}, order_no text NOT NULL UNIQUE, amount bigint NOT NULL DEFAULT 1999,
                     state text NOT NULL, deadline {ts} NOT NULL, closed_at {ts});
CREATE INDEX orders_due ON orders (deadline) WHERE state = 'pending';
CREATE TABLE audit (id {pk}, order_id bigint NOT NULL, action text NOT NULL, at {ts} NOT NULL);
CREATE TABLE outbox (id {pk}, order_id bigint NOT NULL, topic text NOT NULL, payload {json} NOT NULL);
"""
CLOSE = (
    "UPDATE orders SET state = 'closed', closed_at = clock_timestamp() "
    "WHERE id = %s AND state = 'pending' RETURNING order_no, closed_at"
)
AUDIT = "INSERT INTO audit (order_id, action, at) VALUES (%s, 'close', %s)"
OUTBOX = "INSERT INTO outbox (order_id, topic, payload) VALUES (%s, 'order.closed', %s)"
CLOSE_BATCH = """
WITH closed AS (
  UPDATE orders SET state = 'closed', closed_at = clock_timestamp()
  WHERE id = ANY ({ids}) AND state = 'pending' RETURNING id, order_no, closed_at),
audited AS (INSERT INTO audit (order_id, action, at) SELECT id, 'close', closed_at FROM closed)
INSERT INTO outbox (order_id, topic, payload)
SELECT id, 'order.closed', jsonb_build_object('order_no', order_no) FROM closed"""
CLOSE_LISTED = CLOSE_BATCH.format(ids="%s::bigint[]")
_local = threading.local()


def utc(epoch):
    return datetime.fromtimestamp(epoch, UTC)


def pg_url():
    return os.environ["BENCH_PG"]


def connection():
    """One kept connection per thread."""
    if not hasattr(_local, "conn"):
        _local.conn = psycopg.connect(pg_url(), autocommit=True)
    return _local.conn


def as_array(ids):
    """An array's literal, which the driver sends several times as fast as a list."""
    return "{" + ",".join(map(str, ids)) + "}"


def run_job(job):
    conn = connection()
    if isinstance(job, list):
        conn.execute(CLOSE_LISTED, [as_array(job)])
        return
    with conn.transaction():
        if row := conn.execute(CLOSE, [job]).fetchone():
            conn.execute(AUDIT, [job, row[1]])
            conn.execute(OUTBOX, [job, json.dumps({"order_no": row[0]})])


async def run_job_async(pool, job):
    async with pool.connection() as conn:  # commits on exit
        if isinstance(job, list):
            await conn.execute(CLOSE_LISTED, [as_array(job)])
        elif row := await (await conn.execute(CLOSE, [job])).fetchone():
            await conn.execute(AUDIT, [job, row[1]])
            await conn.execute(OUTBOX, [job, json.dumps({"order_no": row[0]})])


class Postgres:
    LAG = "extract(epoch FROM closed_at - deadline)::float8"
    LAST_LAG = "date_part('epoch', max(pg_xact_commit_timestamp(xmin) - deadline))"  # needs track_commit_timestamp

    def __init__(self):
        self.conn = psycopg.connect(pg_url(), autocommit=True)
        self.conn.execute(TABLES.format(pk="bigserial PRIMARY KEY", ts="timestamptz", json="jsonb"))
        self.conn.execute(
            "INSERT INTO orders SELECT i, 'N' || i, 1999, 'closed', now(), now() FROM generate_series(1, %s::int) i",
            [BALLAST],
        )
        self.conn.execute("VACUUM ANALYZE")
        self.conn.execute("CHECKPOINT")

    def add(self, ids, deadline):
        self.conn.execute(
            "INSERT INTO orders (id, order_no, state, deadline) SELECT i, 'N' || i, 'pending', %s "
            "FROM generate_series(%s::int, %s::int) i",
            [utc(deadline), ids[0], ids[-1]],
        )


class SQLite:
    LAG = "closed_at - deadline"
    LAST_LAG = f"max({LAG})"

    def __init__(self):
        self.conn = self.connect()
        self.conn.executescript(TABLES.format(pk="INTEGER PRIMARY KEY", ts="real", json="text"))
        self.add(range(1, BALLAST + 1), 0, "closed")
        self.conn.execute("ANALYZE")

    @staticmethod
    def connect():
        conn = sqlite3.connect(os.environ["BENCH_SQLITE"], isolation_level=None, timeout=30)
        conn.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -65536")
        return conn

    def add(self, ids, deadline, state="pending"):
        self.conn.execute("BEGIN IMMEDIATE")
        self.conn.executemany(
            "INSERT INTO orders (id, order_no, state, deadline) VALUES (?, ?, ?, ?)",
            ((i, f"N{i}", state, deadline) for i in ids),
        )
        self.conn.execute("COMMIT")

"""No queue: the order row is the timer. These give the physical limit."""

import json
import time

import tables
from queues import Peer

NEXT = "SELECT extract(epoch FROM min(deadline) - clock_timestamp())::float8 FROM orders WHERE state = 'pending'"


class Sweeper(Peer):
    lead_ms = 0.01
    batch = 2000

    def work(self, role):
        sweep, seconds_to_next = self.open(role)
        stop = time.monotonic() + 600
        while time.monotonic() < stop:
            if sweep() < self.batch:
                wait = seconds_to_next()
                time.sleep(0.25 if wait is None else min(0.25, wait) if wait > 0 else 0.002)


class SetBased(Sweeper):
    DUE = """ARRAY(SELECT id FROM orders WHERE state = 'pending' AND deadline <= now()
                   ORDER BY deadline LIMIT {} FOR UPDATE SKIP LOCKED)"""

    def open(self, role):
        conn, sql = tables.connection(), tables.CLOSE_BATCH.format(ids=self.DUE.format(self.batch))
        return lambda: conn.execute(sql).rowcount, lambda: conn.execute(NEXT).fetchone()[0]


class SetBasedSQLite(Sweeper):
    """SQLite has no writing CTEs and one writer: three statements per transaction, one process."""

    roles = (0,)
    database = tables.SQLite

    def open(self, role):
        conn = tables.SQLite.connect()
        batch = "FROM orders WHERE id IN (SELECT value FROM json_each(?))"

        def sweep():
            conn.execute("BEGIN IMMEDIATE")
            ids = [
                i
                for (i,) in conn.execute(
                    "UPDATE orders SET state = 'closed', closed_at = ?1 WHERE id IN (SELECT id FROM orders WHERE "
                    "state = 'pending' AND deadline <= ?1 ORDER BY deadline LIMIT ?2) RETURNING id",
                    [time.time(), self.batch],
                )
            ]
            args = [json.dumps(ids)]
            conn.execute(f"INSERT INTO audit (order_id, action, at) SELECT id, 'close', closed_at {batch}", args)
            conn.execute(
                "INSERT INTO outbox (order_id, topic, payload) "
                f"SELECT id, 'order.closed', json_object('order_no', order_no) {batch}",
                args,
            )
            conn.execute("COMMIT")
            return len(ids)

        def seconds_to_next():
            (due,) = conn.execute("SELECT min(deadline) FROM orders WHERE state = 'pending'").fetchone()
            return None if due is None else due - time.time()

        return sweep, seconds_to_next

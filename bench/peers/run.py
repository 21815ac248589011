"""One peer closes orders at their deadline: `run.py PEER WORKLOAD ORDERS` prints one line of JSON.

The workload is `burst` (a job for each order), `batches` (a burst with a job for each 1,000) or `steady`.
BENCH_PG, BENCH_REDIS and BENCH_SQLITE name empty databases. PostgreSQL must have track_commit_timestamp on.
"""

import contextlib
import json
import math
import os
import signal
import subprocess
import sys
import time

import by_hand
import queues
import tables

PEERS = {
    "rq-scheduler": queues.RQScheduler(),
    "procrastinate": queues.Procrastinate(),
    "dramatiq": queues.Dramatiq(),
    "celery": queues.Celery(),
    "pgqueuer": queues.PgQueuer(),
    "sql": by_hand.SetBased(),
    "sqlite": by_hand.SetBasedSQLite(),
}
WARM_UP = 100
BATCH = 1000
FIRST = tables.BALLAST + WARM_UP + 1  # id of the first measured order


def sleep_until(moment):
    time.sleep(max(0, moment - time.time()))


def drain(db, timeout):
    stop = time.time() + timeout
    while db.conn.execute("SELECT min(deadline) FROM orders WHERE state = 'pending'").fetchone()[0] is not None:
        if time.time() > stop:
            return False
        time.sleep(0.2)
    return True


def warm_up(db, schedule):
    """Prove that the workers are up, then warm their connections."""
    for ids in (range(FIRST - WARM_UP, FIRST - WARM_UP + 2), range(FIRST - WARM_UP + 2, FIRST)):
        deadline = time.time() + 0.3
        db.add(ids, deadline)
        schedule(ids, deadline)
        assert drain(db, 15), "warm-up orders were not closed"


def burst(db, schedule, n, lead_ms, *, batched):
    ids = range(FIRST, FIRST + n)
    jobs = [list(ids[start : start + BATCH]) for start in range(0, n, BATCH)] if batched else ids
    deadline = math.ceil(time.time() + 3 + (n * 0.02 + len(jobs) * lead_ms) / 1000)  # a whole second, as RQ rounds
    db.add(ids, deadline)
    start = time.time()
    schedule(jobs, deadline)
    took = time.time() - start
    db.conn.execute("ANALYZE")  # as autovacuum would have, within a real payment window
    slack = deadline - time.time()
    sleep_until(deadline)
    return {"schedule_s": round(took, 2), "slack_s": round(slack, 2)}  # slack < 0 voids the run


def steady(db, schedule, n):
    start = time.time()
    for k in range(n):  # orders arrive live, 100 a second, each due 3 s later
        sleep_until(start + k / 100)
        db.add([FIRST + k], start + k / 100 + 3)
        schedule([FIRST + k], start + k / 100 + 3)
    return {"slack_s": round(start + n / 100 + 3 - time.time(), 2)}


def measure(db, n):
    lags = sorted(
        lag for (lag,) in db.conn.execute(f"SELECT {db.LAG} FROM orders WHERE id >= {FIRST} AND state = 'closed'")
    )
    for table in ("audit", "outbox"):
        counts = db.conn.execute(f"SELECT count(*), count(DISTINCT order_id) FROM {table} WHERE order_id >= {FIRST}")
        assert counts.fetchone() == (len(lags), len(lags)), f"{table} does not have one row per close"
    ms = {
        name: round(1000 * lags[math.ceil(q * len(lags)) - 1], 1)
        for name, q in (("p50_ms", 0.5), ("p99_ms", 0.99), ("max_ms", 1))
    }
    return {
        "n": n,
        "unclosed": n - len(lags),
        "early": sum(lag < 0 for lag in lags),
        "min_ms": round(1000 * lags[0], 1),
        **ms,
    }


@contextlib.contextmanager
def workers(name):
    running = [
        subprocess.Popen([sys.executable, __file__, "work", name, str(k)], stdout=sys.stderr, start_new_session=True)
        for k in range(len(PEERS[name].roles))
    ]
    try:
        yield
        assert all(p.poll() is None for p in running), "a worker died"
    finally:
        for p in running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(p.pid, signal.SIGKILL)  # the group that we created for it
            p.wait()


def run(name, workload, n):
    peer = PEERS[name]
    db = peer.database()
    peer.install()
    schedule = peer.scheduler()
    with workers(name):
        warm_up(db, schedule)
        if workload == "steady":
            result = steady(db, schedule, n)
        else:
            result = burst(db, schedule, n, peer.lead_ms, batched=workload == "batches")
        drain(db, 150 + n / 100)
    result |= measure(db, n)
    if workload != "steady":
        (seconds,) = db.conn.execute(f"SELECT {db.LAST_LAG} FROM orders WHERE id >= {FIRST}").fetchone()
        result["per_s"] = round((n - result["unclosed"]) / seconds)
    print(json.dumps({"peer": name, "workload": workload, **result, "load": round(os.getloadavg()[0], 1)}))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["work", name, k]:
            PEERS[name].work(PEERS[name].roles[int(k)])
        case [name, workload, n]:
            run(name, workload, int(n))

"""Closing orders, beside the task queues and beside hand-written SQL."""

import argparse
import json
import math
import os
import re
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from bench import harness
from tests.support.servers import PostgresServer, RedisServer

ROOT = Path(__file__).parents[1]
QUEUES = ("rq-scheduler", "procrastinate", "dramatiq", "celery", "pgqueuer")
ON_POSTGRES, ON_SQLITE = "burst, Closeout on PostgreSQL", "burst, Closeout on SQLite"
# As for the peers, a burst ends with its last commit, whose time the server records.
LAST_COMMIT = "SELECT date_part('epoch', max(pg_xact_commit_timestamp(xmin))) FROM orders WHERE order_no LIKE 'B0%'"
# Closeout's row, a part of the titles of the rows that it is compared with, the figure, and how to pick their best.
RATIOS = {
    "Burst to the fastest queue with batches of 1,000": (ON_POSTGRES, "batches", "closes/s", max),
    "Burst to the fastest queue with a job per order": (ON_POSTGRES, "per order", "closes/s", max),
    "Burst to hand-written SQL": (ON_POSTGRES, "hand-written SQL", "closes/s", max),
    "Burst on SQLite to the hand-written loop": (ON_SQLITE, "hand-written loop", "closes/s", max),
    **{
        f"{name} p99 to Celery's": (f"steady, Closeout {name}", "steady, celery", "p99 ms", min)
        for name in ("wheel", "zset")
    },
}


def peer(postgres, name, workload, orders):
    with harness.scratch_database(postgres) as url, RedisServer() as redis, tempfile.TemporaryDirectory() as folder:
        environ = os.environ | {"BENCH_PG": url, "BENCH_REDIS": redis.url, "BENCH_SQLITE": f"{folder}/orders.db"}
        command = [ROOT / ".venv-peers/bin/python", ROOT / "bench/peers/run.py", name, workload, str(orders)]
        result = json.loads(subprocess.run(command, env=environ, check=True, stdout=subprocess.PIPE).stdout)
    assert result["slack_s"] >= 0, f"{name} was still scheduling at the deadline: raise its lead_ms"
    assert not result["unclosed"]
    if workload == "steady":
        return {"p99 ms": result["p99_ms"]}
    return {"closes/s": result["per_s"], "first close ms": result["min_ms"]}


def burst(postgres, size, *, in_company=False, **settings):
    """Through the API and the default backends. On SQLite the last commit is seen up to 20 ms late."""
    with harness.installation(postgres, **settings) as shop:
        shop.up()
        for seconds in (1, 2):  # warm the workers with 100 orders, as the peers' are
            harness.place_many(shop, f"W{seconds}", 50, timeout_seconds=seconds)
        deadline = math.ceil(time.time() + 5 + size / 4500)
        harness.place_many(shop, "B", size, deadline=harness.at(deadline))
        page = harness.page_reader(shop) if in_company else None
        harness.wait_until_armed(shop, deadline)
        time.sleep(max(0, deadline - 0.2 - time.time()))
        with harness.bystanders(shop, page) if in_company else nullcontext({}) as others:
            ended = harness.wait_until_closed(shop, deadline, every_seconds=0.2 if postgres else 0.02)
        if postgres:
            ((ended,),) = harness.query(shop, LAST_COMMIT)
        lags = harness.lags_ms(shop, "B0")
        for table, closes in (("audit", "action"), ("events", "type")):
            assert harness.query(shop, f"SELECT count(*) FROM {table} WHERE {closes} = 'order.closed'")[0][0] >= size
    assert len(lags) == size
    assert min(lags) >= 0, "an order was closed early"
    return {
        "closes/s": size / (ended - deadline - (0 if postgres else min(lags) / 1000)),
        "first close ms": min(lags),
        **others,
    }


def steady(postgres, backend):
    """100 orders a second for 20 s, each due 3 s later. They come ten to a call, as light a load as the peer's."""
    with harness.installation(postgres, backends=backend) as shop:
        shop.up()
        began = time.time()
        for first in range(0, 2100, 10):
            time.sleep(max(0, began + first / 100 - time.time()))
            due = {f"{'S' if n >= 100 else 'W'}{n}": began + n / 100 + 3 for n in range(first, first + 10)}
            shop.api(
                "/orders/batch", {"orders": [harness.order(no, deadline=harness.at(at)) for no, at in due.items()]}
            )
            assert time.time() < min(due.values()), "orders were placed after their deadline"
        harness.wait_until_closed(shop, began + 24)
        lags = harness.lags_ms(shop, "S")
    assert min(lags) >= 0, "an order was closed early"
    return {"p50 ms": harness.percentile(lags, 0.5), "p99 ms": harness.percentile(lags, 0.99)}


def with_a_shop(postgres, size):
    with harness.quick_shop() as settings:
        return burst(postgres, size, in_company=True, **settings)


def rows(size, per_order):
    """Each row's title, and the function that measures it on a PostgreSQL server."""

    def of_peer(name, workload, orders=size):
        return partial(peer, name=name, workload=workload, orders=orders)

    return {
        ON_POSTGRES: partial(burst, size=size),
        **{f"burst, batches of 1,000, {name}": of_peer(name, "batches") for name in QUEUES},
        **{f"burst, a job per order, {name}": of_peer(name, "burst") for name in per_order},
        "burst, hand-written SQL": of_peer("sql", "burst"),
        ON_SQLITE: lambda postgres: burst(None, size),
        "burst, hand-written loop on SQLite": of_peer("sqlite", "burst"),
        "burst, Closeout with a shop and other users": partial(with_a_shop, size=size),
        "steady, celery": of_peer("celery", "steady", 2000),
        **{f"steady, Closeout {name}": partial(steady, backend=name) for name in ("wheel", "zset", "rq")},
    }


def ratios(results):
    """The ratios of which both sides were measured."""
    found = {}
    for title, (ours, theirs, figure, best) in RATIOS.items():
        others = [figures[figure] for row, figures in results.items() if theirs in row]
        if ours in results and others:
            found[title] = results[ours][figure] / best(others)
    return found


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100_000, help="the orders of a burst, for Closeout and peers alike")
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--only", default="", help="run only the rows whose title matches this pattern")
    parser.add_argument(
        "--per-order",
        nargs="+",
        choices=QUEUES,
        default=["pgqueuer"],
        help="the queues to run with a job per order; by default the fastest, as the others take many minutes",
    )
    options = parser.parse_args(argv)
    work, runs = rows(options.size, options.per_order), defaultdict(list)
    with PostgresServer(durable=True, options=["track_commit_timestamp=on"]) as postgres:
        for _ in range(options.repeat):  # interleaved, so that noise falls on all alike
            for title in (title for title in work if re.search(options.only, title)):
                runs[title].append(work[title](postgres))
                harness.show(f"  ({title})", runs[title][-1])
    results = {title: harness.medians(figures) for title, figures in runs.items()}
    for title, figures in results.items():
        harness.show(title, figures)
    for title, ratio in ratios(results).items():
        harness.show(title, {"ratio": ratio})


if __name__ == "__main__":
    main()

"""Closes, the API and every page on PostgreSQL, with more and more orders stored. A tenth of them are pending.

The stored orders, their audit rows and search terms, and payments for a tenth are written by SQL, as the API would take
hours. Each order has a buyer with two common names and an address of their own.
"""

import argparse
import math
import statistics
import time

from bench import harness
from closeout.backoffice.counts import fold_counts
from closeout.backoffice.money.takings import store_takings
from tests.support.servers import PostgresServer

BURST = 20_000
PAGES = (
    "/",
    "/orders",
    "/orders?state=pending",
    "/orders?state=overdue",
    "/orders?state=closed",
    "/orders/OLD000050001",
    "/search?q=buyer50001@example.org",
    "/search?q=first7",
    "/search?q=first7+last3",
    "/search?q=first7+first8",  # two common words that no order has together
    "/search?q=19.99",
    "/failed",
    "/backends",
    "/reconciliation",
    "/reports",
    "/cases",
    "/audit",
)
_ORDERS = """
INSERT INTO orders (order_no, state, amount_minor, currency, paid_minor, created_at, updated_at, deadline, due_at,
                    closed_at, close_reason, policy, grace_ms, late_payment, reopen_limit_ms, metadata)
SELECT 'OLD' || lpad(n::text, 9, '0'), state, 1999, 'CNY', CASE state WHEN 'paid' THEN 1999 ELSE 0 END,
       at, at, due, due,
       CASE state WHEN 'closed' THEN at END, CASE state WHEN 'closed' THEN 'unpaid' END, 'default', 0, 'reopen', 0,
       json_build_object('name', 'First' || mod(n, 101) || ' Last' || mod(n, 997),
                         'email', 'buyer' || n || '@example.org')::text
FROM generate_series(1, {count}) n,
     LATERAL (SELECT CASE WHEN n > {count} * 0.9 THEN 'pending'
                          WHEN mod(n, 9) = 6 THEN 'paid' ELSE 'closed' END AS state,
                     {now} - 86400000 + n::bigint * 86000000 / {count} AS at) stage,
     LATERAL (SELECT CASE state WHEN 'pending' THEN at + 86400000 END AS due) timer"""
_REST = (
    "INSERT INTO audit (at, actor, actor_kind, action, order_no, after, routine)"
    " SELECT created_at, 'shop', 'token', 'order.created', order_no, state, true FROM orders",
    "INSERT INTO ledger (order_no, kind, reference, amount_minor, currency, at, recorded_at)"
    " SELECT order_no, 'payment', 'P' || order_no, 1999, 'CNY', created_at, created_at FROM orders"
    " WHERE state = 'paid'",
    "INSERT INTO ledger_aliases SELECT reference, id FROM ledger",
    "INSERT INTO ledger_records (transaction_id, statement_id, position, at, recorded_at, arrival, route)"
    " SELECT id, 0, 1, at, recorded_at, 1, 'api' FROM ledger",
    "INSERT INTO search_terms SELECT term, id FROM orders, unnest(ARRAY['=19.99', 'FIRST' || mod(id, 101),"
    " 'LAST' || mod(id, 997), 'BUYER' || id, 'buyer' || id || '@example.org']) term ORDER BY term COLLATE \"C\", id",
    "INSERT INTO facts (name, value) SELECT 'orders_indexed_to', max(id)::text FROM orders",
    # A stand-in for the seals that a running installation would have made along the way.
    "INSERT INTO audit_seals SELECT 1, 0, max(id), 0, '', '', repeat('0', 64), '' FROM audit",
)


def fill(shop, count):
    indexes = harness.query(
        shop,
        "SELECT indexname, indexdef FROM pg_indexes WHERE tablename IN ('orders', 'audit')"
        " AND indexname NOT IN (SELECT conname FROM pg_constraint)",
    )
    for statement in (
        *(f"DROP INDEX {name}" for name, _ in indexes),  # it is quicker to build them afterwards
        _ORDERS.format(count=count, now=int(time.time() * 1000)),
        *_REST,
        *(definition for _, definition in indexes),
        "VACUUM ANALYZE",
        "CHECKPOINT",
    ):
        harness.query(shop, statement)
    fold_counts(shop.world.store)
    store_takings(shop.world.store)


def p95_ms(call, first):
    def once(n):
        began = time.perf_counter()
        call(n)
        return 1000 * (time.perf_counter() - began)

    return harness.percentile([once(first + n) for n in range(43)][3:], 0.95)


def close_ms(shop, prefix):
    deadline = math.ceil(time.time() + 5)
    harness.place_many(shop, prefix, BURST, deadline=harness.at(deadline))
    assert time.time() < deadline, "the orders were still being placed at their deadline"
    return 1000 * (harness.wait_until_closed(shop, deadline) - deadline)


def measure(postgres, count):
    with harness.installation(postgres) as shop:
        fill(shop, count)
        shop.up()
        armed = "SELECT 1 FROM armed_backends WHERE epoch IS NOT NULL"
        shop.wait_for(lambda: harness.query(shop, armed), seconds=600)
        payment = {"amount_minor": 1000, "currency": "CNY"}
        calls = {
            "create": lambda n: shop.place(f"NEW{n}", 3600),
            "pay": lambda n: shop.api(f"/orders/NEW{n}/payments", payment | {"payment_id": f"P{n}"}),
            "read": lambda n: shop.order(f"OLD{1 + n * 7919 * 7919 % count:09}"),
            "list": lambda n: shop.api("/orders?state=pending"),
            "stats": lambda n: shop.api("/stats"),
        }
        read = harness.page_reader(shop)
        calls |= {path: lambda n, path=path: read(path) for path in PAGES}
        rounds = [{name: p95_ms(call, 50 * turn) for name, call in calls.items()} for turn in range(3)]
        figures = harness.medians(rounds)
        return figures | {f"{BURST} closes": statistics.median(close_ms(shop, prefix) for prefix in "ABC")}


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=int, nargs="+", default=[100_000, 1_000_000, 10_000_000])
    sizes = parser.parse_args(argv).orders
    with PostgresServer(durable=True, options=["max_wal_size=8GB", "maintenance_work_mem=512MB"]) as postgres:
        results = []
        for count in sizes:
            results.append(measure(postgres, count))
            harness.show(f"{count:,} orders, ms (p95 for calls and pages)", results[-1])
            harness.show(f"  to {sizes[0]:,}", {name: ms / results[0][name] for name, ms in results[-1].items()})


if __name__ == "__main__":
    main()

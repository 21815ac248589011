"""A source's first read by `closeout source sync`, beside the batch API for as many orders, and a later poll."""

import argparse
import os
import sqlite3
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

from bench import harness
from bench.intake import numbers, post_batches
from closeout.shop.sources.polling import take_turn
from closeout.shop.sources.shards import ConfiguredSource
from tests.support.commands import CLOSEOUT
from tests.support.installation import Installation
from tests.support.mysql import MariaDbServer
from tests.support.servers import PostgresServer
from tests.support.shop_tables import CLOSED, COMPLETED, SHIPPED, ZONE, ShopTables, as_toml

CHANGED = 100


def fill(shop, orders):
    """An order a second up to two days ago. One in ten ran out; the others are shipped and have a payment."""
    shop.create()
    shop.create_payments()
    marks = "?" if shop.url.startswith("sqlite") else "%s"
    began = (shop.clock() - timedelta(days=2, seconds=orders)).astimezone(ZONE)
    for start in range(0, orders, 10_000):
        rows = [
            (f"N{n:09}", SHIPPED if n % 10 else CLOSED, f"{began + timedelta(seconds=n):%Y-%m-%d %H:%M:%S}")
            for n in range(start, min(start + 10_000, orders))
        ]
        shop.run("BEGIN")
        insert = f"INSERT INTO orders VALUES ({', '.join([marks] * 6)})"
        shop.conn.cursor().executemany(insert, [(sn, status, "19.99", at, at, "") for sn, status, at in rows])
        insert = f"INSERT INTO payments VALUES ({', '.join([marks] * 5)})"
        paid = [(sn, f"P{sn}", "19.99", at, "payment") for sn, status, at in rows if status == SHIPPED]
        shop.conn.cursor().executemany(insert, paid)
        shop.run("COMMIT")


def first_read(closeout):
    began = time.perf_counter()
    command = subprocess.Popen([CLOSEOUT, "source", "sync", "shop"], env=closeout.environ, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(command.pid, 0)
    assert status == 0
    return {"first read s": time.perf_counter() - began, "peak MiB": usage.ru_maxrss / 1024}


def batch_api_seconds(postgres, orders, start):
    """The time that a new installation takes for as many orders, with no payments. `start` starts its roles."""
    with harness.installation(postgres) as closeout:
        start(closeout)
        return post_batches(closeout, "orders", numbers("N", orders), harness.order)


def poll_ms(store):
    began = time.perf_counter()
    for shard in ConfiguredSource(store.settings, "shop").shards:
        assert not take_turn(store, shard, now=True).failures
    return 1000 * (time.perf_counter() - began)


def rows_examined(shop):
    """By the whole server so far. Only MariaDB counts them."""
    counters = shop.run("SHOW GLOBAL STATUS LIKE 'Handler_read%'") if shop.url.startswith("mysql") else []
    return sum(int(value) for _, value in counters)


def measure(shop, postgres, orders):
    fill(shop, orders)
    with harness.installation(postgres, toml=as_toml(shop.section(overlap="1s", recheck="1d"))) as closeout:
        figures = first_read(closeout)
        assert harness.query(closeout, "SELECT count(*) FROM orders WHERE paid_minor > 0") == [(orders * 9 // 10,)]
        store = closeout.world.store
        time.sleep(2)  # past the overlap
        poll_ms(store)
        figures["idle poll ms"] = min(poll_ms(store) for _ in range(5))
        for n in range(CHANGED):
            shop.set_status(COMPLETED, f"N{n * (orders // CHANGED) // 10 * 10 + 1:09}")
        before = rows_examined(shop)
        figures[f"poll of {CHANGED} changes ms"] = poll_ms(store)
        if before:
            figures["rows the shop examined for it"] = rows_examined(shop) - before
    for name, start in (("batch API", Installation.up), ("batch API with no other role", Installation.web)):
        seconds = batch_api_seconds(postgres, orders, start)
        figures |= {f"{name} s": seconds, f"first read to {name}": figures["first read s"] / seconds}
    return figures


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--shop", choices=["mariadb", "sqlite"], default="mariadb")
    parser.add_argument("--database", choices=["postgresql", "sqlite"], default="sqlite", help="Closeout's own")
    options = parser.parse_args(argv)
    with ExitStack() as held:
        server = held.enter_context(MariaDbServer()) if options.shop == "mariadb" else None
        postgres = held.enter_context(PostgresServer(durable=True)) if options.database == "postgresql" else None
        for orders in options.orders:
            with tempfile.TemporaryDirectory() as folder:
                if server:
                    name = server.new_database()
                    url, conn = server.url(name), server.connect(name)
                else:
                    url, conn = (
                        f"sqlite:///{folder}/shop.db",
                        sqlite3.connect(f"{folder}/shop.db", isolation_level=None),
                    )
                with closing(conn):
                    figures = measure(ShopTables(url, conn, lambda: datetime.now(UTC)), postgres, orders)
            title = f"{orders:,} orders and {orders * 9 // 10:,} payments from {options.shop} into {options.database}"
            harness.show(title, figures)


if __name__ == "__main__":
    main()

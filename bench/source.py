"""A source's first read, and a later poll, for a small and a large table. Each read is a command of its own."""

import argparse
import os
import sqlite3
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from bench.harness import show
from closeout.settings import load_settings
from closeout.shop.sources.polling import take_turn
from closeout.shop.sources.shards import ConfiguredSource
from closeout.store import Store
from tests.support.commands import CLOSEOUT, environment
from tests.support.mysql import MariaDbServer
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


def first_read(home):
    began = time.perf_counter()
    command = subprocess.Popen([CLOSEOUT, "source", "sync", "shop"], env=environment(home), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(command.pid, 0)
    assert status == 0
    return {"first read s": time.perf_counter() - began, "peak MiB": usage.ru_maxrss / 1024}


def poll_ms(store):
    began = time.perf_counter()
    for shard in ConfiguredSource(store.settings, "shop").shards:
        assert not take_turn(store, shard, now=True).failures
    return 1000 * (time.perf_counter() - began)


def rows_examined(shop):
    """By the whole server so far. Only MariaDB counts them."""
    counters = shop.run("SHOW GLOBAL STATUS LIKE 'Handler_read%'") if shop.url.startswith("mysql") else []
    return sum(int(value) for _, value in counters)


def measure(shop, home, orders):
    fill(shop, orders)
    home.mkdir()
    (home / "closeout.toml").write_text(as_toml(shop.section(overlap="1s", recheck="1d")))
    figures = first_read(home)
    with Store.open(load_settings({"CLOSEOUT_HOME": str(home)})) as store:
        time.sleep(2)  # past the overlap
        poll_ms(store)
        figures["idle poll ms"] = min(poll_ms(store) for _ in range(5))
        for n in range(CHANGED):
            shop.set_status(COMPLETED, f"N{n * (orders // CHANGED) // 10 * 10 + 1:09}")
        before = rows_examined(shop)
        figures[f"poll of {CHANGED} changes ms"] = poll_ms(store)
        if before:
            figures["rows the shop examined for it"] = rows_examined(shop) - before
    return figures


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--shop", choices=["mariadb", "sqlite"], default="mariadb")
    options = parser.parse_args(argv)
    with ExitStack() as held:
        server = held.enter_context(MariaDbServer()) if options.shop == "mariadb" else None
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
                    figures = measure(ShopTables(url, conn, lambda: datetime.now(UTC)), Path(folder, "home"), orders)
            show(f"{orders:,} orders and {orders * 9 // 10:,} payments in {options.shop}", figures)


if __name__ == "__main__":
    main()

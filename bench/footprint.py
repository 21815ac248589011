"""What an installation holds when idle and under steady work, what an order costs on disk, and how commands start."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from bench import harness
from tests.support.commands import CLOSEOUT
from tests.support.installation import descendants
from tests.support.servers import PostgresServer

IDLE_SECONDS = 20
ORDERS_PER_SECOND = 20
WARM_UP_SECONDS = 65  # until each frequent chore has run once, and so has imported what it needs
PAYMENT = {"amount_minor": 1999, "currency": "CNY"}
COMMANDS = ("--help", "token list", "user list", "pause", "resume", "sweep", "audit verify", "reconcile")
LIBRARIES = "import click, sqlalchemy; from pydantic import BaseModel"
POSTGRES_LIBRARIES = f"{LIBRARIES}; import psycopg, sqlalchemy.dialects.postgresql"
_FILE_MAPPING = re.compile(
    r"^\w+-\w+ \S+ (\w+ \S+ [1-9]\d*) .*?^Rss: +(\d+).*?^Anonymous: +(\d+)", re.MULTILINE | re.DOTALL
)


def cpu_seconds(pids):
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(one[11]) + int(one[12]) for one in fields) / os.sysconf("SC_CLK_TCK")


def memory_mib(process, measure="Pss"):
    """By the name of the process, for `process` and all under it. PSS counts a shared page once, and RSS in each."""
    found = Counter()
    for pid in family(process):
        kib = re.search(rf"^{measure}: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)[1]
        found[Path(f"/proc/{pid}/comm").read_text().strip()] += int(kib) / 1024
    return found


def libraries_mib(process):
    """The mapped files in memory, each in full. PSS charges part of them to any other Python on the host."""
    largest = Counter()
    for pid in family(process):
        for place, rss, copied in _FILE_MAPPING.findall(Path(f"/proc/{pid}/smaps").read_text()):
            largest[place] = max(largest[place], int(rss) - int(copied))
    return largest.total() / 1024


def family(process):
    return [process.pid, *(pid for pid in descendants(process.pid) if Path(f"/proc/{pid}").exists())]


def connections(shop):
    """How many the installation holds, without the one that asks."""
    others = "datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
    return harness.query(shop, f"SELECT count(*) FROM pg_stat_activity WHERE {others}")[0][0]


def idle(shop, postgres, seconds):
    began = time.time()
    process = shop.up()
    figures = {"ready after s": time.time() - began}
    time.sleep(WARM_UP_SECONDS)
    pids, held = family(process), []
    began, before = time.time(), cpu_seconds(pids)
    for _ in range(seconds):
        time.sleep(1)
        held += [connections(shop)] if postgres else []
    figures["% of one core"] = 100 * (cpu_seconds(pids) - before) / (time.time() - began)
    if postgres:
        figures |= {"connections": statistics.median(held), "most connections": max(held)}
    shares, unshared = memory_mib(process), memory_mib(process, "Rss").total()
    figures |= {"memory MiB": shares.total(), "ratio to the sum of RSS": shares.total() / unshared}
    figures["with libraries in full MiB"] = memory_mib(process, "Pss_Anon").total() + libraries_mib(process)
    return figures | {f"{name} MiB": mib for name, mib in shares.items()}


def growth(shop, postgres, title, minutes):
    """Print the memory after each minute of steady orders. Three in five are paid, and the shop hears of each."""
    process, timers = shop.up(), []
    began = time.time()
    for second in range(1, 60 * minutes + 1):
        numbers = [f"S{second:07}{n:02}" for n in range(ORDERS_PER_SECOND)]
        harness.post_all(shop, [("/orders", harness.order(number, timeout_seconds=10)) for number in numbers], 4)
        paid = numbers[: ORDERS_PER_SECOND * 3 // 5]
        harness.post_all(shop, [(f"/orders/{one}/payments", PAYMENT | {"payment_id": f"P{one}"}) for one in paid], 4)
        if second % 60 == 0:
            timers.append(memory_mib(process, "Rss")["timers"])
            figures = {"timers RSS MiB": timers[-1], "all PSS MiB": memory_mib(process).total()}
            figures |= {"connections": connections(shop)} if postgres else {}
            harness.show(f"{title}, minute {second // 60}", figures)
        time.sleep(max(began + second - time.time(), 0))
    return {
        "orders/s": 60 * minutes * ORDERS_PER_SECOND / (time.time() - began),
        "timers RSS, ratio of the end to half way": timers[-1] / timers[(minutes - 1) // 2],
    }


def disk(shop, postgres, orders):
    """Half the orders are paid and half time out, and the shop hears of each."""

    def size():
        if postgres:
            return harness.query(shop, "SELECT pg_database_size(current_database())")[0][0]
        return harness.query(shop, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")[0][0]

    shop.up()
    before = size()
    harness.place_many(shop, "20260301A", orders // 2, timeout_seconds=1)
    harness.place_many(shop, "20260301B", orders // 2)
    payments = [
        (f"/orders/20260301B{n:09}/payments", PAYMENT | {"payment_id": f"42{n:026}"}) for n in range(orders // 2)
    ]
    harness.post_all(shop, payments, 16)
    shop.wait_for(lambda: not harness.query(shop, "SELECT 1 FROM deliveries LIMIT 1"))
    return {"bytes per order": (size() - before) / orders}


def commands_ms(shop, libraries):
    """From start to end on an empty database, beside a Python that only imports the libraries."""
    commands = {"libraries alone": [sys.executable, "-c", libraries]}
    commands |= {command: [CLOSEOUT, *command.split()] for command in COMMANDS}

    def once(command):
        began = time.perf_counter()
        subprocess.run(command, env=shop.environ, check=True, capture_output=True)
        return 1000 * (time.perf_counter() - began)

    return harness.medians([{name: once(command) for name, command in commands.items()} for _ in range(5)])


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeat", type=int, default=1)
    parser.add_argument("--only", default="", help="run only the rows whose title matches this pattern")
    parser.add_argument("--idle-seconds", type=int, default=30, help="how long to watch, after the warm-up")
    parser.add_argument("--orders", type=int, default=20_000, help="for the disk")
    parser.add_argument("--minutes", type=int, help="also watch the memory grow under this long a run of orders")
    options = parser.parse_args(argv)
    rows = {
        "commands in ms": lambda shop, server, _: commands_ms(shop, POSTGRES_LIBRARIES if server else LIBRARIES),
        "idle": lambda shop, server, _: idle(shop, server, options.idle_seconds),
        "disk": lambda shop, server, _: disk(shop, server, options.orders),
    }
    if options.minutes:
        rows["growth"] = lambda shop, server, title: growth(shop, server, title, options.minutes)
    with PostgresServer(durable=True) as postgres, harness.quick_shop() as settings:

        def once(measure, server, title):
            with harness.installation(server, **settings) as shop:
                return measure(shop, server, title)

        for database, server in (("PostgreSQL", postgres), ("SQLite", None)):
            for row, measure in rows.items():
                if re.search(options.only, title := f"{row}, {database}"):
                    harness.show(title, harness.medians([once(measure, server, title) for _ in range(options.repeat)]))


if __name__ == "__main__":
    main()

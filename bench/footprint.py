"""What an installation costs when nothing happens, what an order costs on disk, and how quickly a command starts."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from bench import harness
from tests.support.commands import CLOSEOUT
from tests.support.installation import descendants
from tests.support.servers import PostgresServer

IDLE_SECONDS = 20
ORDERS = 20_000
WARM_UP_SECONDS = 65  # until each frequent chore has run once, and so has imported what it needs
COMMANDS = ("--help", "token list", "user list", "pause", "resume", "sweep", "audit verify", "reconcile")
LIBRARIES = "import click, sqlalchemy; from pydantic import BaseModel"
POSTGRES_LIBRARIES = f"{LIBRARIES}; import psycopg, sqlalchemy.dialects.postgresql"


def cpu_seconds(pids):
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(one[11]) + int(one[12]) for one in fields) / os.sysconf("SC_CLK_TCK")


def memory_mib(pids):
    """Proportional set size, which counts a shared page once."""
    lines = (line for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def idle(shop):
    began = time.time()
    process = shop.up()
    ready_seconds = time.time() - began
    time.sleep(WARM_UP_SECONDS)
    pids = [process.pid, *(pid for pid in descendants(process.pid) if Path(f"/proc/{pid}").exists())]

    def one_share():
        before = cpu_seconds(pids)
        time.sleep(IDLE_SECONDS)
        return (cpu_seconds(pids) - before) / IDLE_SECONDS

    share = statistics.median(one_share() for _ in range(3))
    return {"ready after s": ready_seconds, "idle % of one core": 100 * share, "memory MiB": memory_mib(pids)}


def disk(shop, postgres):
    """Half the orders are paid and half time out, and the shop hears of each."""

    def size():
        if postgres:
            return harness.query(shop, "SELECT pg_database_size(current_database())")[0][0]
        return harness.query(shop, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")[0][0]

    before, payment = size(), {"amount_minor": 1999, "currency": "CNY"}
    harness.place_many(shop, "20260301A", ORDERS // 2, timeout_seconds=1)
    harness.place_many(shop, "20260301B", ORDERS // 2)
    payments = [
        (f"/orders/20260301B{n:09}/payments", payment | {"payment_id": f"42{n:026}"}) for n in range(ORDERS // 2)
    ]
    harness.post_all(shop, payments, 16)
    shop.wait_for(lambda: not harness.query(shop, "SELECT 1 FROM deliveries LIMIT 1"))
    return {"bytes per order": (size() - before) / ORDERS}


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
    with PostgresServer(durable=True) as postgres, harness.quick_shop() as settings:
        for title, server in (("PostgreSQL", postgres), ("SQLite", None)):
            with harness.installation(server, **settings) as shop:
                harness.show(f"{title}, ms to run", commands_ms(shop, POSTGRES_LIBRARIES if server else LIBRARIES))
                harness.show(title, idle(shop) | disk(shop, server))


if __name__ == "__main__":
    main()

"""Each backend's lag at 100 orders a second, as it records it itself: from due to fired."""

import argparse
import subprocess
import sys
import time
from contextlib import ExitStack, nullcontext
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import pytest

from bench import harness
from closeout.timers.backends import backend_statuses
from tests.support import namespace
from tests.support.servers import PostgresServer

BACKENDS = ("wheel", "heap", "zset", "stream", "keyspace", "scan", "rq", "rabbitmq", "rocketmq", "rocketmq4")
BROKERS = {
    "rabbitmq": "tests.support.rabbitmq:RabbitMqServer",
    "rocketmq": "tests.support.rocketmq:RocketMqServer",
    "rocketmq4": "tests.support.rocketmq:RocketMqServer",
}
PER_SECOND = 100
DELAY_SECONDS = 3
HEADING = "| Backend | Fired | Early | p50 ms | p99 ms | Worst ms |\n| --- | ---: | ---: | ---: | ---: | ---: |"


def measure(postgres, name, seconds):
    """One backend under a real `closeout up`, with orders coming through the API meanwhile."""
    with ExitStack() as servers:
        settings = {}
        if name in BROKERS:
            broker = servers.enter_context(resolve_name(BROKERS[name])())
            settings = broker.settings()
            settings |= {f"brokers__{key}": value for key, value in settings.pop("brokers").items()}
        shop = servers.enter_context(harness.installation(postgres, backends=name, **settings))
        shop.up()
        began, count = time.time(), seconds * PER_SECOND
        for n in range(count):
            time.sleep(max(0, began + n / PER_SECOND - time.time()))
            shop.api("/orders", harness.order(f"L{n}", timeout_seconds=DELAY_SECONDS))
        took = time.time() - began
        harness.wait_until_closed(shop, time.time() + DELAY_SECONDS)
        time.sleep(3)  # for the last flush of its tally
        assert min(harness.lags_ms(shop, "L")) >= 0, "an order was closed early"
        with shop.world.store.read() as tx:
            status = next(one for one in backend_statuses(tx) if one.name == name)
    slow = f" (only {count / took:.0f} orders/s were placed)" if took > 1.05 * seconds else ""
    lag = status.lag
    cells = (f"`{name}`{slow}", f"{status.fired} of {count}", status.early, lag.p50_ms, lag.p99_ms, lag.worst_ms)
    return f"| {' | '.join(map(str, cells))} |"


def measure_in_namespace(name, seconds):
    """RocketMQ listens on every interface, so it gets a network of its own, and SQLite."""
    import_module("tests.support.rocketmq").libraries()
    command = namespace.isolated(sys.executable, "-m", "bench.lag", "--backends", name, "--seconds", seconds)
    done = subprocess.run(command, cwd=Path(__file__).parents[1], check=True, stdout=subprocess.PIPE, text=True)
    return done.stdout.splitlines()[-1]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--postgres", action="store_true", help="instead of SQLite")
    options = parser.parse_args(argv)
    print(HEADING, flush=True)
    with PostgresServer(durable=True) if options.postgres else nullcontext() as postgres:
        for name in options.backends:
            try:
                if name.startswith("rocketmq") and not namespace.only_loopback():
                    row = measure_in_namespace(name, options.seconds)
                else:
                    row = measure(postgres, name, options.seconds)
            except pytest.skip.Exception as reason:
                row = f"| `{name}` | not run: {reason} | | | | |"
            print(row, flush=True)


if __name__ == "__main__":
    main()

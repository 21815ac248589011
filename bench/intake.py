"""Orders and payments in, through the API and from a file, and webhooks out, with every role running."""

import argparse
import subprocess
import time

from bench import harness
from closeout.orders.search_index import indexed_to, last_order_id
from tests.support.commands import CLOSEOUT
from tests.support.servers import PostgresServer

EVENTS = 20_000
CONNECTIONS = 16
ROUNDS = 4  # creates and payments take turns, so that a slow moment of the machine falls on both


def payment(order_no):
    return {"payment_id": f"P{order_no}", "amount_minor": 1999, "currency": "CNY"}


def numbers(prefix, count):
    return [f"{prefix}{n:09}" for n in range(count)]


def wait_until_idle(shop):
    """Wait for the arming and indexing that earlier calls have left, which would slow the next ones."""

    def is_idle():
        with shop.world.store.read() as tx:
            is_indexed = indexed_to(tx) >= last_order_id(tx)
        return is_indexed and not harness.query(shop, "SELECT 1 FROM armings LIMIT 1")

    shop.wait_for(is_idle, "the roles to catch up", seconds=600)


def post_batches(shop, what, order_nos, item):
    """Post `item(order_no)` for each number, 1,000 to a call and on two connections. Return the seconds taken."""
    starts = range(0, len(order_nos), 1000)
    calls = ((f"/{what}/batch", {what: list(map(item, order_nos[start : start + 1000]))}) for start in starts)
    return harness.post_all(shop, calls, 2)


def singles(postgres, options):
    with harness.installation(postgres) as shop:
        shop.up()

        def seconds(calls, connections=CONNECTIONS):
            wait_until_idle(shop)
            return harness.post_all(shop, calls, connections)

        def create_and_pay(order_nos):
            creating = seconds([("/orders", harness.order(number)) for number in order_nos])
            return creating, seconds([(f"/orders/{number}/payments", payment(number)) for number in order_nos])

        create_and_pay(numbers("W", 200))  # opens the connections and prepares the statements
        each = options.singles // ROUNDS
        rounds = [create_and_pay(numbers(f"S{n}", each)) for n in range(ROUNDS)]
        creating, paying = map(sum, zip(*rounds, strict=True))
        alone = seconds([("/orders", harness.order(number)) for number in numbers("O", each)], 1)
    return {
        "creates/s on one connection": each / alone,
        "creates/s": each * ROUNDS / creating,
        "payments/s": each * ROUNDS / paying,
        "payments to creates": creating / paying,
    }


def batches(postgres, options):
    """Orders in batches, then their payments, and the same orders imported into another new installation."""
    order_nos, deadline = numbers("B", options.orders), harness.at(int(time.time()) + 1800)
    with harness.installation(postgres) as shop:
        shop.up()
        with harness.bystanders(shop) as beside_batches:
            creating = post_batches(shop, "orders", order_nos, lambda number: harness.order(number, deadline=deadline))
        wait_until_idle(shop)
        paying = post_batches(shop, "payments", order_nos, lambda number: {"order_no": number, **payment(number)})
        assert harness.query(shop, "SELECT count(*) FROM orders WHERE state = 'paid'") == [(options.orders,)]
    with harness.installation(postgres) as shop:
        shop.up()
        file = shop.home / "orders.csv"
        rows = (f"{number},19.99,CNY,{deadline}\n" for number in order_nos)
        file.write_text("order_no,amount,currency,deadline\n" + "".join(rows))
        with harness.bystanders(shop) as beside_import:
            importing = _seconds_of_command(shop, "orders", "import", file)
        assert harness.query(shop, "SELECT count(*) FROM orders WHERE imported") == [(options.orders,)]
    return {
        "orders/s in batches": options.orders / creating,
        "payments/s in batches": options.orders / paying,
        "payments to orders": creating / paying,
        "first import s": importing,
        "its time to the batches'": importing / creating,
        "live creates p99 ms beside the import": beside_import["api p99 ms"],
        "beside the batches": beside_batches["api p99 ms"],
    }


def _seconds_of_command(shop, *arguments):
    began = time.perf_counter()
    subprocess.run([CLOSEOUT, *arguments], env=shop.environ, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def webhooks(postgres, options):
    """From the deadline of a burst to the record of the shop's last answer, so closing them counts too."""
    with harness.quick_shop() as settings, harness.installation(postgres, **settings) as shop:
        shop.up()
        deadline = int(time.time()) + 7
        harness.place_many(shop, "E", EVENTS, deadline=harness.at(deadline))
        harness.wait_until_closed(shop, deadline)
        shop.wait_for(lambda: not harness.query(shop, "SELECT 1 FROM deliveries LIMIT 1"), seconds=300)
        ((accepted, last_ms),) = harness.query(shop, "SELECT count(*), max(at) FROM delivery_log WHERE status = 200")
    assert accepted == EVENTS
    return {"webhooks/s": EVENTS / (last_ms / 1000 - deadline)}


PARTS = {part.__name__: part for part in (singles, batches, webhooks)}


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--database", nargs="+", choices=["postgresql", "sqlite"], default=["postgresql", "sqlite"])
    parser.add_argument("--singles", type=int, default=4000, help="single creates, and as many payments")
    parser.add_argument("--orders", type=int, default=60_000, help="orders and payments in batches, and imported")
    parser.add_argument("--repeat", type=int, default=3)
    options = parser.parse_args(argv)
    with PostgresServer(durable=True) as postgres:
        for database in options.database:
            server = postgres if database == "postgresql" else None
            for name in options.only:
                runs = [PARTS[name](server, options) for _ in range(options.repeat)]
                harness.show(f"{name} on {database}", harness.medians(runs))


if __name__ == "__main__":
    main()

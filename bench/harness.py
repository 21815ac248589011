"""What the benchmarks share: real installations, a light HTTP client and shop, and the way results are printed."""

import asyncio
import json
import math
import multiprocessing
import statistics
import tempfile
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import urllib3
from sqlalchemy import text

from tests.support.console import sign_in
from tests.support.installation import Installation
from tests.support.receiver import SECRET
from tests.support.servers import accepts, free_port, wait_for


@contextmanager
def scratch_database(postgres, template="template0"):
    """The URL of a new database; with no server, None, which is SQLite."""
    name = postgres and postgres.new_database(template)
    try:
        yield name and postgres.url(name)
    finally:
        if name:
            postgres.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def installation(postgres=None, template="template0", **settings):
    with (
        tempfile.TemporaryDirectory() as folder,
        scratch_database(postgres, template) as url,
        Installation(Path(folder, "home"), database_url=url, **settings) as shop,
    ):
        yield shop


def query(shop, sql):
    with shop.world.store.read() as tx:
        result = tx.conn.execute(text(sql))
        return result.all() if result.returns_rows else None


def order(order_no, **fields):
    return {"order_no": order_no, "amount_minor": 1999, "currency": "CNY", **fields}


def at(epoch):
    return datetime.fromtimestamp(epoch, UTC).isoformat()


def place_many(shop, prefix, count, **fields):
    for start in range(0, count, 1000):
        batch = [order(f"{prefix}{n:09}", **fields) for n in range(start, min(start + 1000, count))]
        shop.api("/orders/batch", {"orders": batch})


def wait_until_armed(shop, deadline):
    query(shop, "ANALYZE")  # as autovacuum would have, within a real payment window
    shop.wait_for(lambda: not query(shop, "SELECT 1 FROM armings LIMIT 1"))
    assert time.time() < deadline, "the orders were still being armed at their deadline"


def wait_until_closed(shop, by_epoch, every_seconds=0.02):
    time.sleep(max(0, by_epoch - time.time()))
    while query(shop, f"SELECT 1 FROM orders WHERE deadline <= {int(by_epoch * 1000) + 1} LIMIT 1"):
        assert time.time() < by_epoch + 300, "orders were left open"
        time.sleep(every_seconds)
    return time.time()


def lags_ms(shop, prefix):
    named = f"order_no >= '{prefix}' AND order_no < '{prefix}~'"
    return [lag for (lag,) in query(shop, f"SELECT closed_at - ended_deadline FROM orders WHERE {named}")]


def percentile(values, share):
    return sorted(values)[math.ceil(share * len(values)) - 1]


def medians(runs):
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def show(title, figures):
    listed = ", ".join(f"{name} {value:,.{0 if abs(value) >= 100 else 2}f}" for name, value in figures.items())
    print(f"{title}: {listed}", flush=True)


def post_all(shop, calls, connections):
    """POST (path, body) pairs over kept connections, at little cost to the cores. Returns the seconds taken."""
    head = f"HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {shop.token}\r\nContent-Type: application/json"
    bodies = ((path, json.dumps(body)) for path, body in calls)
    pending = iter([f"POST /api/v1{p} {head}\r\nContent-Length: {len(b)}\r\n\r\n{b}".encode() for p, b in bodies])

    async def connection():
        reader, writer = await asyncio.open_connection("127.0.0.1", shop.port)
        for request in pending:
            writer.write(request)
            answer = await _read_message(reader)
            assert answer.startswith(b"HTTP/1.1 20"), answer
        writer.close()

    async def run():
        await asyncio.wait_for(asyncio.gather(*(connection() for _ in range(connections))), 600)

    began = time.perf_counter()
    asyncio.run(run())
    return time.perf_counter() - began


@contextmanager
def quick_shop():
    """Settings for a shop, in a process of its own, that answers 200 to everything."""
    port = free_port()
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(port,), daemon=True)
    process.start()
    try:
        wait_for(lambda: accepts(port))
        yield {"shop_url": f"http://127.0.0.1:{port}/", "shop_secret": SECRET}
    finally:
        process.terminate()
        process.join()


def page_reader(shop):
    """A function that reads a page over HTTP, signed in."""
    cookie = "; ".join(f"{one.key}={one.value}" for one in sign_in(shop.world).client._cookies.values())
    http = urllib3.PoolManager(retries=False, timeout=60, headers={"Cookie": cookie})

    def read(path="/"):
        answer = http.request("GET", shop.url + path)
        assert answer.status == 200, (path, answer.status)

    read()  # the first reading compiles the templates
    return read


@contextmanager
def bystanders(shop, page=None):
    """Meanwhile somebody creates ten orders a second, each due 2 s later, and reads `page()`. Gives their p99s."""
    stop, took, figures = threading.Event(), {"api": [], "page": []}, {}

    def timed(name, call):
        began = time.perf_counter()
        call()
        took[name].append(1000 * (time.perf_counter() - began))

    def browse():
        while not stop.wait(0.1):
            timed("api", lambda: shop.place(f"BY{len(took['api']):09}", 2))
            if page and len(took["api"]) % 5 == 1:
                timed("page", page)

    thread = threading.Thread(target=browse)
    thread.start()
    try:
        yield figures
    finally:
        stop.set()
        thread.join()
    wait_until_closed(shop, time.time() + 2)
    figures |= {f"{name} p99 ms": percentile(ms, 0.99) for name, ms in took.items() if ms}
    figures["ordinary timeouts p99 ms"] = percentile(lags_ms(shop, "BY"), 0.99)


async def _read_message(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    return head + await reader.readexactly(int(head.lower().partition(b"content-length:")[2].split()[0]))


def _serve(port):
    async def answer(reader, writer):
        try:
            while await _read_message(reader):
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    async def serve():
        await (await asyncio.start_server(answer, "127.0.0.1", port)).serve_forever()

    asyncio.run(serve())

"""A burst through a gateway that answers in 50 ms, beside a bare client that makes the same signed calls.

The gateway is the WeChat Pay stand-in. Every order is unpaid, so each takes a query and a shut. The account's rate
limit is lifted, and both sides make the same number of calls at once.
"""

import argparse
import base64
import json
import math
import multiprocessing
import secrets
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_pem_public_key

from bench import harness
from tests.support.servers import PostgresServer
from tests.support.standins.wechat import WeChatStandIn

ANSWER_SECONDS = 0.05
TRADES = "/v3/pay/transactions/out-trade-no/"
SPAWN = multiprocessing.get_context("spawn")


class DistantWeChat(WeChatStandIn):
    def answer(self, request):
        answer_at = time.monotonic() + ANSWER_SECONDS
        answer = super().answer(request)
        time.sleep(max(0, answer_at - time.monotonic()))
        return answer


def numbers(size):
    return [f"G{n:09}" for n in range(size)]


def play_gateway(pipe, size):
    with DistantWeChat() as remote:
        for order_no in numbers(size):
            remote.begin(order_no)
        pipe.send(remote.settings)
        pipe.recv()
        pipe.send((len(remote.calls), sum(trade.state == "shut" for trade in remote.trades.values())))


@contextmanager
def gateway(size):
    """An account's settings for a stand-in in a process of its own. Each trade must be shut, with two calls."""
    ours, theirs = SPAWN.Pipe()
    process = SPAWN.Process(target=play_gateway, args=(theirs, size), daemon=True)
    process.start()
    theirs.close()
    try:
        yield ours.recv()
        ours.send("report")
        calls, shut = ours.recv()
        assert (calls, shut) == (2 * size, size), f"{calls} calls shut {shut} of {size} trades"
    finally:
        process.terminate()
        process.join()


def shut_all(account, size, pool_size):
    """The bare client: it signs each call, checks each answer's signature, and stores nothing. Returns the seconds."""
    private_key = load_pem_private_key(account["private_key"].encode(), None)
    public_key = load_pem_public_key(account["public_key"].encode())
    mchid, pending = account["mchid"], iter(numbers(size))

    def call(connection, method, path, body=""):
        timestamp, nonce = int(time.time()), secrets.token_hex(16)
        signed = private_key.sign(f"{method}\n{path}\n{timestamp}\n{nonce}\n{body}\n".encode(), PKCS1v15(), SHA256())
        authorization = (
            f'WECHATPAY2-SHA256-RSA2048 mchid="{mchid}",nonce_str="{nonce}",timestamp="{timestamp}",'
            f'signature="{base64.b64encode(signed).decode()}",serial_no="{account["serial_no"]}"'
        )
        connection.request(method, path, body.encode() or None, {"Authorization": authorization})
        answer = connection.getresponse()
        content, headers = answer.read(), answer.headers
        head = f"{headers['Wechatpay-Timestamp']}\n{headers['Wechatpay-Nonce']}\n".encode()
        public_key.verify(
            base64.b64decode(headers["Wechatpay-Signature"]), head + content + b"\n", PKCS1v15(), SHA256()
        )
        return json.loads(content) if content else answer.status

    def work(_):
        with closing(HTTPConnection(urlsplit(account["base_url"]).netloc, timeout=10)) as connection:
            for order_no in pending:
                assert call(connection, "GET", f"{TRADES}{order_no}?mchid={mchid}")["trade_state"] == "NOTPAY"
                assert call(connection, "POST", f"{TRADES}{order_no}/close", json.dumps({"mchid": mchid})) == 204

    began = time.perf_counter()
    with ThreadPoolExecutor(pool_size) as threads:
        list(threads.map(work, range(pool_size)))
    return time.perf_counter() - began


def bare_client(size, pool_size):
    with gateway(size) as account, ProcessPoolExecutor(1, SPAWN) as process:
        return size / process.submit(shut_all, account, size, pool_size).result()


def closeout(postgres, size, pool_size):
    """Through the API and the default backends, from the deadline to the last close."""
    with gateway(size) as account:
        account |= {"pool_size": pool_size, "requests_per_second": 10_000}
        toml = "[accounts.wechat]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in account.items())
        with harness.installation(postgres, toml=toml) as shop:
            shop.up()
            deadline = math.ceil(time.time() + 4 + size / 2000)
            harness.place_many(shop, "G", size, deadline=harness.at(deadline), account="wechat")
            harness.wait_until_armed(shop, deadline)
            ended = harness.wait_until_closed(shop, deadline, every_seconds=0.1)
            lags = harness.lags_ms(shop, "G")
    assert len(lags) == size
    assert min(lags) >= 0, "an order was closed early"
    return size / (ended - deadline)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, help="the orders of the burst; by default 200 for each call made at once")
    parser.add_argument("--pool-size", type=int, nargs="+", default=[8, 32], help="the calls made at once")
    parser.add_argument("--repeat", type=int, default=3)
    options = parser.parse_args(argv)
    with PostgresServer(durable=True) as postgres:
        for pool_size in options.pool_size:
            size, runs = options.size or 200 * pool_size, []
            title = f"{size:,} orders, {pool_size} calls at once"
            for _ in range(options.repeat):
                ours, bare = closeout(postgres, size, pool_size), bare_client(size, pool_size)
                runs.append({"Closeout closes/s": ours, "bare client shuts/s": bare, "ratio": ours / bare})
                harness.show(f"  ({title})", runs[-1])
            harness.show(title, harness.medians(runs))


if __name__ == "__main__":
    main()

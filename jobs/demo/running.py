"""Setting the demo up in a folder of its own, and running it until it is stopped."""

import base64
import os
import secrets
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

from closeout.errors import Unavailable
from closeout.orders.events import publish_shop_setting
from closeout.outbound import Http, NoAnswer
from closeout.services.audit.search import AuditFilter, search
from closeout.services.chores import due_times
from closeout.services.tokens import create_token
from closeout.services.users import add_person, hash_password, random_password
from closeout.settings import load_settings
from closeout.settings.loading import FILE_NAME, PREFIX
from closeout.store import Actor, Store
from closeout.store.tables.services import Role
from jobs.demo.payouts import CARDS_ACCOUNT, send_past_weeks
from jobs.demo.simulation import (
    BANK_ACCOUNT,
    GATEWAY_ACCOUNT,
    Buyers,
    SimulatedShop,
    seed_discrepancies,
    send_statement_in_fen,
    serving,
)
from jobs.loops import Loop, running
from jobs.processes import Child
from jobs.roles.supervisor import STOP_SECONDS, require_free_port, url_of
from jobs.schedule import CHORES

HOST = "127.0.0.1"
NIGHTLY_RUN_AFTER = timedelta(seconds=20)
_SHOP = Actor.token("demo-shop")
_SETTINGS = """\
backends = ["rq", "zset", "stream", "keyspace", "heap", "wheel", "lazy"]
log_level = "warning"
shop_url = "{shop}/events"
shop_secret = "{secret}"

[web]
demo = true

[policies.default]
remind_before = ["10s"]
deposit = "keep"
collection = "10s"

[reconcile]
at = "{night:%H:%M:%S}"
inbox_every = "1d"
inbox_quiet = "0"

[accounts.{gateway}]
gateway = "shop"
url = "{shop}/gateway"
ask_early = ["5s", "15s"]

[accounts.{cards}]
pays_out_to = "{bank}"
agreed_rate = "0.6%"

[accounts.{bank}]
"""


class Welcome(NamedTuple):
    url: str
    username: str
    password: str
    token: str
    home: Path


def run_demo(port: int, stopping: threading.Event, when_ready: Callable[[Welcome], None]) -> None:
    """Run the demo until `stopping` is set, ignoring the user's settings so that no real shop or data is touched."""
    require_free_port(HOST, port)
    os.environ["no_proxy"] = "*"  # all of the demo is on this host, and its roles inherit this
    secret, shop = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode(), SimulatedShop()
    with tempfile.TemporaryDirectory(prefix="closeout-demo-") as home, serving(shop, secret) as shop_url:
        night = datetime.now(UTC) + NIGHTLY_RUN_AFTER
        settings = _SETTINGS.format(
            shop=shop_url, secret=secret, night=night, gateway=GATEWAY_ACCOUNT, cards=CARDS_ACCOUNT, bank=BANK_ACCOUNT
        )
        Path(home, FILE_NAME).write_text(settings, encoding="utf-8")
        environ = {name: value for name, value in os.environ.items() if not name.startswith(PREFIX)}
        environ[PREFIX + "HOME"] = home
        with Store.open(load_settings(environ)) as store:
            welcome = _prepare(store, url_of(HOST, port))
            bank = partial(send_statement_in_fen, store, seed_discrepancies(store, _SHOP))
            shop.is_repaired = partial(_was_retried, store)
            traffic = _Traffic(Buyers(welcome.url, welcome.token, shop), welcome, when_ready)
            cards = Loop("simulated card gateway", partial(send_past_weeks, store, _SHOP), 1)
            with running([Loop("simulated buyers", traffic.step, 0.1), Loop("simulated bank", bank, 1), cards]):
                _run_up(environ, port, stopping)


def _run_up(environ: Mapping[str, str], port: int, stopping: threading.Event) -> None:
    """Run `closeout up` until `stopping` is set. It forks, which this process, with its threads, must not do."""
    # -P: a folder named `jobs` in the current directory must not shadow ours.
    up = Child.run([sys.executable, "-P", "-m", "webapp.cli", "up", "--host", HOST, "--port", str(port)], environ)
    try:
        while not stopping.wait(0.25):
            if up.exit_code() is not None:
                raise Unavailable("demo_ended", "The demo has ended, because `closeout up` did.")
    finally:
        up.ask_to_stop()
        up.end(STOP_SECONDS + 1)


def _prepare(store: Store, url: str) -> Welcome:
    due_times(store, CHORES)  # schedule the nightly run now, however long the roles take to start
    publish_shop_setting(store)
    password = random_password()
    hashed = hash_password(password)
    with store.write(Actor.system("demo")) as tx:
        admin = add_person(tx, "admin", Role.ADMIN, hashed)
        token = create_token(tx, _SHOP.name)
    return Welcome(url, admin.name, password, token, store.settings.home)


def _was_retried(store: Store, order_no: str) -> bool:
    """Return whether someone has pressed Retry on the order, from which point the simulated shop accepts its events."""
    with store.read() as tx:
        return bool(search(tx, AuditFilter(order_no=order_no, action="order.retried"), limit=1).rows)


class _Traffic:
    """Starts the simulated buyers once the web role answers, and keeps them going."""

    def __init__(self, buyers: Buyers, welcome: Welcome, when_ready: Callable[[Welcome], None]) -> None:
        self._buyers = buyers
        self._welcome = welcome
        self._when_ready = when_ready
        self._http = Http(timeout_seconds=5)
        self._begun = False

    def step(self) -> None:
        with suppress(NoAnswer):  # it is starting or stopping
            if not self._begun and self._http.request("GET", f"{self._welcome.url}/healthz").status == 200:
                self._begun = True
                self._when_ready(self._welcome)
            if self._begun:
                self._buyers.step()

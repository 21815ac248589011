"""The checks of `closeout doctor`. Each returns what it found, or raises a refusal that says how to fix it."""

import shutil
import time
from contextlib import closing

from closeout.clock import host_ms
from closeout.errors import Conflict, Unavailable
from closeout.gateways import open_gateway
from closeout.gateways.shop.account import ShopAccount
from closeout.orders.pauses import pauses_in_force
from closeout.proxies import Proxies
from closeout.services.notify.channels import CHATS, shape_of
from closeout.settings import Settings
from closeout.settings.keys import signing_key_lengths
from closeout.settings.loading import FILE_NAME
from closeout.shop.delivery.webhooks import CAUSES, DeliveryOutcome, send_test_event
from closeout.shop.sources.checking import check_source
from closeout.shop.sources.shards import ConfiguredSource
from closeout.store import Actor, Store
from closeout.store.facts import write_fact
from closeout.timeouts.inquiries.merchant import EVIDENCE, prove_by_check_orders
from closeout.timers.heartbeats import not_ready, role_statuses

LEAST_FREE_BYTES = 1 << 30
MOST_SKEW_MS = 1000
LEAST_SECRET_BYTES = 24  # as the Standard Webhooks specification asks


class Advice(Conflict):
    """A warning: something worth fixing that does not make the check fail."""


def check_secrets(settings: Settings) -> str:
    file = settings.home / FILE_NAME
    if file.exists() and file.stat().st_mode & 0o044 and settings.home.stat().st_mode & 0o011:
        raise Advice("open_settings", "Other users can read %(path)s. Run: chmod 600 %(path)s", path=file)
    return f"data folder {settings.home}"


def check_signing_secrets(settings: Settings) -> str:
    secrets = {"shop_secret": settings.shop_secret}
    for name, account in settings.accounts.items():
        if isinstance(account, ShopAccount):
            secrets[f"accounts.{name}.secret"] = account.secret
    for name, to in (("alerts", settings.alerts), ("reports", settings.reports)):
        # A chat service chooses its own secret.
        if to.notify_url and (to.notify_format or shape_of(to.notify_url.get_secret_value())) not in CHATS:
            secrets[f"{name}.notify_secret"] = to.notify_secret
    shortest = {name: min(signing_key_lengths(secret), default=0) for name, secret in secrets.items() if secret}
    if short := [name for name, length in shortest.items() if length < LEAST_SECRET_BYTES]:
        raise Advice(
            "short_secret",
            "Too short to sign webhooks safely: %(names)s. A secret needs at least %(least)s random bytes;"
            " `echo whsec_$(openssl rand -base64 32)` makes one.",
            names=", ".join(short),
            least=LEAST_SECRET_BYTES,
        )
    return f"each has at least {LEAST_SECRET_BYTES} bytes" if shortest else "none is set"


def check_proxies() -> str:
    proxies = Proxies()
    used = [f"{scheme} through {proxy.url}" for scheme in ("https", "http") if (proxy := proxies.for_scheme(scheme))]
    return ", ".join(used) or "none is set"


def check_database(store: Store) -> str:
    began = time.monotonic()
    with store.write(Actor.system("doctor"), rehearsal=True) as tx:
        write_fact(tx, "doctor", True)
        took_ms = (time.monotonic() - began) * 1000
        if unsafe := tx.database.unsafe_settings(tx.conn):
            raise Advice(
                "not_durable",
                "PostgreSQL has %(name)s off, so a crash can lose payments. Turn it on in postgresql.conf.",
                name=unsafe[0],
            )
    return f"{store.database_version()}, a write took {took_ms:.0f} ms"


def check_clock(store: Store) -> str:
    with store.read() as tx:
        before_ms, now_ms, after_ms = host_ms(), tx.now_ms, host_ms()
    if (skew_ms := max(before_ms - now_ms, now_ms - after_ms, 0)) > MOST_SKEW_MS:
        raise Conflict(
            "clock_skew",
            "This host's clock and the database's differ by %(ms)s ms. Run NTP on both: timedatectl set-ntp true",
            ms=skew_ms,
        )
    return f"{store.now().astimezone(store.settings.timezone):%Y-%m-%d %H:%M:%S} {store.settings.timezone}"


def check_disk(settings: Settings) -> str:
    free = shutil.disk_usage(settings.home).free
    if free < LEAST_FREE_BYTES:
        raise Conflict(
            "disk_full",
            "Only %(free)s MiB are free in %(path)s. Make room, or set shorter times under [retention].",
            free=free >> 20,
            path=settings.home,
        )
    return f"{free >> 30} GiB free"


def check_roles(store: Store) -> str:
    with store.read() as tx:
        if not any(status.processes for status in role_statuses(tx)):
            raise Advice("not_running", "No role is running. Start them with `closeout up`.")
        if down := not_ready(tx):
            raise Unavailable(
                "not_ready", "Not answering: %(names)s. Start them, or read their log.", names=", ".join(down)
            )
        if paused := [pause.scope for pause in pauses_in_force(tx)]:
            raise Advice(
                "paused", "Closing is paused (%(scopes)s). `closeout resume` ends that.", scopes=", ".join(paused)
            )
    return "every role and backend is alive"


def check_gateway(settings: Settings, account: str) -> str:
    with closing(open_gateway(settings, account)) as gateway:
        gateway.check()
    return f"{settings.accounts[account].gateway} accepts the keys"


def check_account(store: Store, account: str) -> str:
    """Check an account's keys, and whether they are known to belong to the right merchant."""
    accepted = check_gateway(store.settings, account)
    if (merchant := prove_by_check_orders(store, account)) is None:
        return accepted
    if merchant.proof is None:
        raise Advice(
            "merchant_unproved",
            "The keys are accepted, but the merchant (%(ids)s) is not proved, so orders that the gateway does not know"
            " stay open. The first trade that it knows proves it. If you are sure, run: closeout account confirm"
            " %(account)s",
            ids=merchant.ids,
            account=account,
        )
    return f"{accepted}, and the merchant ({merchant.ids}) is proved. {EVIDENCE[merchant.proof.evidence]}"


def check_shop_database(store: Store, name: str) -> str:
    found = check_source(store.settings, ConfiguredSource(store.settings, name), store.now())
    for kind, remarks in ((Conflict, found.errors), (Advice, found.warnings)):
        if remarks:
            raise kind("source", "%(remark)s `closeout source check` says more.", remark=remarks[0][1])
    return "its queries can be read"


def check_shop(store: Store) -> str:
    if store.settings.shop_url is None:
        acting = ", ".join(store.settings.sources_with_actions)
        return "no endpoint is set, so events are only kept in the feed" + (acting and f"; {acting} has its actions")
    answer = send_test_event(store)
    if answer.outcome == DeliveryOutcome.FAILED:
        raise Unavailable(
            "shop_failed",
            "%(cause)s Check CLOSEOUT_SHOP_URL, that both sides have the same secret, and that the shop answers 2xx to"
            " types of event that it does not know.",
            cause=CAUSES[answer.cause or ""] % {"status": answer.status},
        )
    return f"answered {answer.status} to a test event"

"""The webhook client: one signed POST to the shop, and what its answer means."""

import secrets
from collections.abc import Mapping
from contextlib import closing
from datetime import timedelta
from enum import StrEnum
from typing import NamedTuple

from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from closeout.clock import rfc3339
from closeout.errors import Conflict
from closeout.language import N_
from closeout.orders.events import Document
from closeout.outbound import Http, NoAnswer, Reply
from closeout.settings import Settings
from closeout.signing import Signer
from closeout.store import Store
from closeout.store.columns import as_json

_LONGEST_RETRY_AFTER_SECONDS = 6 * 3600

CAUSES = {
    "shop_status": N_("The shop answered with HTTP status %(status)s."),
    "shop_timeout": N_("The shop did not answer in time."),
    "shop_unreachable": N_("The shop could not be reached."),
    "shop_proxy": N_("The shop could not be reached through the proxy. Check HTTPS_PROXY, HTTP_PROXY and NO_PROXY."),
    "shop_tls": N_("A secure connection to the shop could not be made."),
    "shop_too_large": N_("The shop's answer was too large."),
    "action_unproven": N_("The shop answered with HTTP status %(status)s, but its database does not show the change."),
    "action_declined": N_(
        "The shop answered “%(message)s” (HTTP status %(status)s), and its database does not show the change."
    ),
    "action_no_value": N_("The request to the shop needs %(placeholder)s, and this order has none."),
    "action_unsafe_value": N_("The request to the shop cannot carry “%(value)s” as its %(placeholder)s."),
}


class DeliveryOutcome(StrEnum):
    ACCEPTED = "accepted"
    REFUSED = "refused"
    FAILED = "failed"
    BY_HAND = "by_hand"  # a person dealt with it instead
    # Only for an order from a source:
    ALREADY_DONE = "already_done"  # its row showed the change, whoever made it
    IN_PART = "in_part"  # the first of two calls is done, so the delivery goes on
    UNPROVEN = "unproven"  # the shop accepted a request to reopen, but its row stayed closed
    LEFT_TO_PERSON = "left_to_person"
    NOT_SENT = "not_sent"  # the event asks nothing of the row, or does not any more


class ShopAnswer(NamedTuple):
    outcome: DeliveryOutcome
    status: int | None = None
    cause: str | None = None  # a key of CAUSES, or a source's `FailureCause`
    retry_after: timedelta | None = None  # how long a shop that failed asks us to wait
    params: Mapping[str, object] | None = None  # for the cause's sentence, besides the status


class WebhookClient:
    def __init__(self, settings: Settings) -> None:
        if settings.shop_url is None or settings.shop_secret is None:
            raise Conflict("no_shop", "No shop endpoint is set. Set CLOSEOUT_SHOP_URL and CLOSEOUT_SHOP_SECRET.")
        self._signer = Signer(settings.shop_secret.get_secret_value())
        self._url = settings.shop_url
        self._http = Http(timeout_seconds=settings.shop_timeout.total_seconds(), connections=settings.shop_connections)

    def send(self, event: Document) -> ShopAnswer:
        body = as_json(event)
        headers = self._signer.headers(event["id"], body)
        try:
            reply = self._http.request("POST", self._url, headers=headers, body=body.encode())
        except NoAnswer as silence:
            return failure_of(silence)
        if 200 <= reply.status < 300:
            return ShopAnswer(DeliveryOutcome.ACCEPTED, reply.status)
        if reply.status == 409:
            return ShopAnswer(DeliveryOutcome.REFUSED, reply.status)
        return failure_of(reply)

    def close(self) -> None:
        self._http.close()


def failure_of(reply: Reply | NoAnswer) -> ShopAnswer:
    if isinstance(reply, NoAnswer):
        return ShopAnswer(DeliveryOutcome.FAILED, cause=f"shop_{reply.cause}")
    return ShopAnswer(
        DeliveryOutcome.FAILED, reply.status, "shop_status", _retry_after(reply.headers.get("Retry-After"))
    )


def _retry_after(header: str | None) -> timedelta | None:
    """Read a number of seconds or an HTTP date. A header that is neither is ignored."""
    try:
        seconds = Retry().parse_retry_after(header) if header else 0
    except (InvalidHeader, ValueError, OverflowError):
        return None
    return timedelta(seconds=min(seconds, _LONGEST_RETRY_AFTER_SECONDS)) or None


def send_test_event(store: Store) -> ShopAnswer:
    """Send the shop a signed event of the type "closeout.test", which holds no order."""
    event = {"id": f"evt_{secrets.token_hex(16)}", "type": "closeout.test", "timestamp": rfc3339(store.now())}
    with closing(WebhookClient(store.settings)) as shop:
        return shop.send(event | {"data": {}})

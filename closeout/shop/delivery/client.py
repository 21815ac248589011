"""Delivering one event: by a call to the shop's own route, by webhook, or by a case for a person.

For an order from a source, the shop's answer proves nothing. Its row does.
"""

import json
import logging
import time

from closeout.errors import Unavailable
from closeout.outbound import Http, NoAnswer, Reply
from closeout.settings.actions import Action, ActionName, CloseAction
from closeout.shop.delivery.looks import Look, action_of, look
from closeout.shop.delivery.queue import Delivery
from closeout.shop.delivery.requests import Request, RequestBuilder, UnfitValue, values_for, without_secrets
from closeout.shop.delivery.webhooks import DeliveryOutcome, ShopAnswer, WebhookClient, failure_of
from closeout.shop.sources.awaited import is_ahead, leave_to_person, shows
from closeout.shop.sources.echoes import expect_echo, stop_expecting
from closeout.shop.sources.shards import ConfiguredSource, FailureCause, Query, SourceFailure, configured_sources
from closeout.store import Store
from closeout.store.tables.orders import CloseReason, State

logger = logging.getLogger(__name__)

_MESSAGE_KEYS = ("detail", "message", "msg", "errmsg", "error")
_LONGEST_MESSAGE = 200
_MAY_PAY = (ActionName.MARK_PAID, ActionName.REOPEN)
_DECIDED = (CloseReason.CANCELLED, CloseReason.REFUNDED)  # by somebody in the shop, and not by its timer
_NOT_SENT = ShopAnswer(DeliveryOutcome.NOT_SENT)


class ShopClient:
    """Safe to share between threads."""

    def __init__(self, store: Store) -> None:
        settings = store.settings
        self._store = store
        self._shops = {shop.name: shop for shop in configured_sources(settings)}
        self._webhooks = WebhookClient(settings) if settings.shop_url else None
        self._http = Http(timeout_seconds=settings.shop_timeout.total_seconds(), connections=settings.shop_connections)

    def deliver(self, delivery: Delivery) -> ShopAnswer:
        shop, name = self._shops.get(delivery.source or ""), action_of(delivery)
        if shop is None or name is None:
            return self._webhooks.send(delivery.document) if self._webhooks else _NOT_SENT
        try:
            if self._webhooks and name not in shop.source.actions.given:
                return self._checked(shop, delivery, name, self._webhooks.send(delivery.document))
            return self._act(shop, delivery, name)
        except SourceFailure as failure:
            return ShopAnswer(DeliveryOutcome.FAILED, cause=failure.code, params=failure.params)
        except UnfitValue as unfit:
            return ShopAnswer(DeliveryOutcome.FAILED, cause=unfit.cause, params=unfit.params)
        except Unavailable:
            raise
        except Exception:
            logger.exception("Delivering an event failed", extra={"order_ids": [delivery.order_id]})
            return ShopAnswer(DeliveryOutcome.FAILED, cause=FailureCause.INTERNAL.value)

    def close(self) -> None:
        self._http.close()
        if self._webhooks:
            self._webhooks.close()

    def _checked(self, shop: ConfiguredSource, delivery: Delivery, name: ActionName, answer: ShopAnswer) -> ShopAnswer:
        """Compare the answer to a webhook with the row, where that answer would change the order or open a case.

        Any other change is checked by the mirror, which opens a case if the row does not follow.
        """
        is_refused, asks = answer.outcome == DeliveryOutcome.REFUSED, name == ActionName.REOPEN
        if not (is_refused or (asks and answer.outcome == DeliveryOutcome.ACCEPTED)):
            return answer
        with look(self._store, shop, delivery) as seen:
            if is_refused:
                # A pending row does not outweigh a refusal to reopen: it may only be slow to show the close.
                is_done = shows(seen.row, ActionName.MARK_PAID if asks else name)
                return answer._replace(outcome=DeliveryOutcome.ALREADY_DONE) if is_done else answer
            if shows(seen.row, name) or not seen.calls_for(name):
                return answer
            _leave_to_person(seen, name)
            return answer._replace(outcome=DeliveryOutcome.UNPROVEN)

    def _act(self, shop: ConfiguredSource, delivery: Delivery, name: ActionName) -> ShopAnswer:
        """Take the last look, make the call if it is still needed, and look again."""
        call_by = time.monotonic() + shop.source.timeout.total_seconds()
        with look(self._store, shop, delivery) as seen:
            if shows(seen.row, name):
                return ShopAnswer(DeliveryOutcome.ALREADY_DONE)
            if not seen.calls_for(name) or _has_gone_another_way(seen, name):
                return _NOT_SENT
            # The shop's own timer may have closed the row while Closeout learned of the payment.
            step = ActionName.REOPEN if name == ActionName.MARK_PAID and seen.row.state == State.CLOSED else name
            if (action := _action_for(shop, seen, step, name)) is None:
                _leave_to_person(seen, name)
                return ShopAnswer(DeliveryOutcome.LEFT_TO_PERSON)
            if name in _MAY_PAY:
                expect_echo(seen.tx, seen.order, seen.rows)
            values = values_for(seen.tx, shop, step, seen.order, seen.row, delivery.document["id"])
            request = RequestBuilder(shop, values).build(action)
        if time.monotonic() > call_by:  # the look is stale, and the lease might end during the call
            raise SourceFailure(FailureCause.TIMED_OUT, query=Query.ORDERS.value)
        failure = self._call(action, request)
        with look(self._store, shop, delivery) as seen:
            if (is_done := shows(seen.row, step)) or not _may_yet_show(failure):
                stop_expecting(seen.tx, [seen.order.order_no])
            outcome = DeliveryOutcome.ACCEPTED if shows(seen.row, name) else DeliveryOutcome.IN_PART
            return ShopAnswer(outcome, failure.status) if is_done else failure

    def _call(self, action: Action, request: Request) -> ShopAnswer:
        """Make a request, and return the failure that it is unless the row shows the change."""
        body = None if request.body is None else request.body.encode()
        try:
            reply = self._http.request(request.method, request.url, headers=request.headers, body=body)
        except NoAnswer as silence:
            return failure_of(silence)
        failure = failure_of(reply)
        if message := without_secrets(_message_in(reply), action)[:_LONGEST_MESSAGE]:
            return failure._replace(cause="action_declined", params={"message": message})
        return failure._replace(cause="action_unproven") if 200 <= reply.status < 300 else failure


def _leave_to_person(seen: Look, name: ActionName) -> None:
    # A person can see that the shop lists the money already, so a further payment there is the buyer's.
    if name in _MAY_PAY and not seen.rows.pays(seen.order):
        expect_echo(seen.tx, seen.order, seen.rows)
    leave_to_person(seen.tx, seen.order, seen.row, name)


def _has_gone_another_way(seen: Look, name: ActionName) -> bool:
    """Return whether the row contradicts the change, rather than lags behind it. The mirror then opens a case."""
    if name == ActionName.CLOSE:
        return is_ahead(seen.row, seen.order.ended_state)
    if name == ActionName.COMPLETE:
        return seen.row.state in (State.PENDING, State.CLOSED)
    return name == ActionName.MARK_PAID and seen.row.reason in _DECIDED


def _action_for(shop: ConfiguredSource, seen: Look, step: ActionName, name: ActionName) -> Action | None:
    """Return the action to call next, or None if a person must make the change."""
    actions = shop.source.actions.given
    if shop.source.mode != "act" or seen.order.watched or name not in actions:
        return None
    if step == ActionName.REOPEN and seen.row.reason in _DECIDED and not seen.order.reopen_by:
        return None  # money alone does not overrule whoever cancelled the order in the shop
    action = actions.get(step)
    is_unfit = isinstance(action, CloseAction) and action.unpaid_only and seen.row.state != State.PENDING
    return None if is_unfit else action


def _may_yet_show(failure: ShopAnswer) -> bool:
    """Return whether a call may have been carried out, although the row does not show it yet."""
    was_turned_down = failure.status is not None and 300 <= failure.status < 500
    return not (was_turned_down or failure.cause == "shop_unreachable")


def _message_in(reply: Reply) -> str:
    """Return the explanation in a JSON answer, on one line. Many shops answer 200 and put their refusal there."""
    try:
        document = json.loads(reply.body)
    except (ValueError, RecursionError):
        return ""
    found = (document.get(key) for key in _MESSAGE_KEYS if isinstance(document, dict))
    message = next((one for one in found if one and isinstance(one, str)), "")
    return " ".join("".join(char if char.isprintable() else " " for char in message).split())

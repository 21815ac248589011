"""Receiving a gateway's notifications. They record money, and never move an order back to an earlier state."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from sqlalchemy import exists, select

from closeout.errors import NotFound
from closeout.gateways import gateway_accounts, open_gateway
from closeout.gateways.causes import REFUND_UNREPORTED, Rejected, Unsure
from closeout.gateways.protocol import Acknowledgement, Gateway, Notification, OrderTerms
from closeout.movements import Kind, Route
from closeout.orders.attempts import Sharer, note_paid, orders_by_reference
from closeout.orders.instalments import payable_amounts
from closeout.orders.model import orders_by_number
from closeout.services.audit import log as audit
from closeout.store import Store, Tx
from closeout.store.facts import read_fact, write_fact
from closeout.store.tables.orders import attempts
from closeout.timeouts.inquiries import early
from closeout.timeouts.inquiries.merchant import prove_by_notification
from closeout.timeouts.inquiries.money import GATEWAY, record_gateway_money

# Anybody can post to a hook, and must not be able to fill the audit log by it.
_REFUSAL_ROW_EVERY_MS = 60_000


class Inbox:
    """Receives the notifications of every account. It is safe to share between threads."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._gateway = lru_cache(maxsize=None)(self._open)  # only accounts in the settings are ever kept

    def receive(self, account: str, headers: Mapping[str, str], body: bytes) -> Acknowledgement:
        """Verify and apply a notification. Accept it only after the commit, so that the gateway resends on failure."""
        gateway = self._gateway(account)
        try:
            news = gateway.read_notification({name.lower(): value for name, value in headers.items()}, body)
        except Rejected as rejection:
            self._note_refusal(account, rejection.code)
            return gateway.acknowledge(accepted=False)
        if gateway.issues_references:
            news = self._with_price_changes(gateway, account, news)
        if news.references or news.movements:
            with self._store.write(GATEWAY) as tx:
                _apply(tx, account, news)
                prove_by_notification(tx, account)
        return gateway.acknowledge(accepted=True)

    def _open(self, account: str) -> Gateway:
        if not self._store.settings.has_gateway(account):
            raise NotFound("account_not_found", "There is no gateway account %(account)r.", account=account[:80])
        return open_gateway(self._store.settings, account)

    def _with_price_changes(self, gateway: Gateway, account: str, news: Notification) -> Notification:
        """Query the gateway for the discount, shipping and tax of a payment that differs from its order's amount.

        The event that names them may come after the payment's own. If the query fails, that event still corrects the
        order.
        """
        payment = next((one for one in news.movements if one.kind == Kind.PAYMENT), None)
        if payment is None or news.discount_minor or news.extras_minor:
            return news
        with self._store.read() as tx:
            _, sharers = _find_attempt(tx, account, news)
            order_no, *others = [one.order_no for one in sharers] or [payment.order_no or ""]
            order = None if others else orders_by_number(tx, [order_no]).get(order_no)
        if order and payment.amount_minor not in payable_amounts(order.instalments, order.amount_minor):
            terms = OrderTerms(order.amount_minor, order.currency, order.created_at)
            with suppress(Unsure):
                answer = gateway.query(order.order_no, payment.ids[0], terms)
                return replace(news, discount_minor=answer.discount_minor, extras_minor=answer.extras_minor)
        return news

    def _note_refusal(self, account: str, cause: str) -> None:
        fact = f"refused:{account}:{cause}"

        def is_time(tx: Tx) -> bool:
            return abs(tx.now_ms - int(read_fact(tx, fact) or 0)) >= _REFUSAL_ROW_EVERY_MS

        with self._store.read() as tx:
            if not is_time(tx):
                return
        with self._store.write(GATEWAY) as tx:
            tx.lock_names([fact])
            if is_time(tx):
                write_fact(tx, fact, tx.now_ms)
                audit.record(tx, "notification.refused", reason=cause, account=account)


def _find_attempt(tx: Tx, account: str, news: Notification) -> tuple[str | None, Sequence[Sharer]]:
    """Return the likeliest reference that is known, and the orders that have it."""
    known = orders_by_reference(tx, account, news.references)
    return next(((one, known[one]) for one in news.references if one in known), (None, ()))


def _apply(tx: Tx, account: str, news: Notification) -> None:
    reference, sharers = _find_attempt(tx, account, news)
    same = (attempts.c.account == account) & (attempts.c.reference == reference)
    if reference and tx.conn.scalar(select(exists().where(same, attempts.c.cause == REFUND_UNREPORTED))):
        # A query has seen this payment and a later refund. It records the payment once the refund's amount is known.
        news = replace(news, movements=tuple(one for one in news.movements if one.kind != Kind.PAYMENT))
    if news.movements or news.discount_minor:
        about = (account, reference, sharers)
        record_gateway_money(tx, *about, news.movements, news.discount_minor, Route.NOTIFICATION, news.extras_minor)
    if reference is None:
        return
    if reference == news.references[0] and any(one.kind == Kind.PAYMENT for one in news.movements):
        note_paid(tx, account, reference)
    # "Expired" or "failed" may be stale, so it decides nothing. It only brings the next query forward.
    resting = attempts.update().where(same, attempts.c.lease.is_(None), attempts.c.next_at > tx.now)
    tx.conn.execute(resting.values(next_at=tx.now))
    # An authorisation may have begun or ended.
    if not news.movements and gateway_accounts(tx.settings)[account].authorises:
        early.bring_forward(tx, account, reference)

"""The Stripe client: queries, shuts, notifications and statement downloads."""

import hmac
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from closeout.gateways.causes import Rejected, Unsure
from closeout.gateways.messages import distinct, is_recent, reading_answer, reading_notification
from closeout.gateways.protocol import (
    Acknowledgement,
    Answer,
    Download,
    Notification,
    OrderTerms,
    Timetable,
    TradeState,
)
from closeout.gateways.stripe.account import StripeAccount
from closeout.gateways.stripe.api import INTENTS, SESSIONS, Api, PaymentReader, path_of, read
from closeout.gateways.stripe.messages import (
    Charge,
    Intent,
    MetadataRules,
    Object,
    OnCharge,
    Session,
    StripeEvent,
    StripePage,
    StripeRefund,
)
from closeout.gateways.stripe.reports import download_activity, download_payouts

_INTENT_ID, _SESSION_ID = re.compile(r"pi_[\w-]+", re.ASCII), re.compile(r"cs_[\w-]+", re.ASCII)
# How far behind Stripe says that its search can be.
_SEARCH_LAG = timedelta(hours=1)
# An intent up to this much older than an order is its own: clocks differ, and a shop makes both in one request.
_SAME_MOMENT = timedelta(minutes=1)
# An intent up to this much older may have been made for the cart that became the order.
_CART_LIFE = timedelta(days=1)
# When an order has several intents, the answer takes whichever of their states comes first here.
_URGENCY = (TradeState.UNPAID, TradeState.PROCESSING, TradeState.PAID, TradeState.SHUT)
_REFUSED = (400, 402, 404, 409)


class Stripe:
    issues_references = True
    timetable = Timetable(UTC, ready_after=timedelta(hours=12), kept_days=10 * 365, suffix=".csv")

    def __init__(self, account: StripeAccount) -> None:
        self._account = account
        self._rules = MetadataRules(account.metadata_keys, account.required_metadata)
        self._api = Api(account)
        self._payments = PaymentReader(self._api)
        # Finished sessions that the last query found payable through their invoice, each with that invoice's intent.
        self._to_void: dict[str, str] = {}
        mode = re.match(r"[sr]k_(live|test)_", account.api_key.get_secret_value())
        self._is_live = mode[1] == "live" if mode else None

    def query(self, order_no: str, reference: str, terms: OrderTerms | None = None) -> Answer:
        with reading_answer():
            if _SESSION_ID.fullmatch(reference):
                return self._query_session(reference)
            if _INTENT_ID.fullmatch(reference):
                return self._answer_for(self._payments.intent(reference), terms)
            answers = [self._answer_for(intent, terms) for intent in self._search(reference, terms)]
        if not answers:
            return Answer(TradeState.NOT_FOUND, "no_search_result", may_lag=_SEARCH_LAG)
        movements = tuple(movement for answer in answers for movement in answer.movements)
        return replace(
            min(answers, key=lambda answer: _URGENCY.index(answer.state)),
            movements=movements,
            discount_minor=max(answer.discount_minor for answer in answers),
            extras_minor=max(answer.extras_minor for answer in answers),
            authorised=next(filter(None, (answer.authorised for answer in answers)), None),
        )

    def shut(self, order_no: str, reference: str, terms: OrderTerms | None = None) -> Answer | None:
        with reading_answer():
            if _SESSION_ID.fullmatch(reference):
                if intent_id := self._to_void.pop(reference, None):
                    self._void_invoice_of(intent_id)
                    return None
                return self._expire(reference)
            if _INTENT_ID.fullmatch(reference):
                return self._cancel(reference)
            answers = [
                self._cancel(intent.id) if intent.state == TradeState.UNPAID else intent.answer(self._rules)
                for intent in self._search(reference, terms)
            ]
        if answers and all(answer and answer.state == TradeState.SHUT for answer in answers):
            return answers[0]
        return None  # the next query reports the state of them all

    def read_notification(self, headers: Mapping[str, str], body: bytes) -> Notification:
        """Parse an event. Raise `Unsure` if that needs an API call which fails, so that Stripe sends it again."""
        with reading_notification():
            self._verify(headers.get("stripe-signature", ""), body)
            event = StripeEvent.model_validate_json(body)
            if None not in (event.livemode, self._is_live) and event.livemode != self._is_live:
                raise Rejected("wrong_mode")
            if event.account != self._account.stripe_account:
                raise Rejected("wrong_merchant")
            subject = event.subject()
            if subject is None or subject.is_foreign(self._rules) or (subject := self._completed(subject)) is None:
                return Notification()
            news = Notification(
                distinct(*subject.references(), subject.order_no(self._rules)),
                tuple(replace(moved, at=moved.at or event.created) for moved in subject.movements(self._rules)),
            )
            if isinstance(subject, Session):
                return replace(news, discount_minor=subject.discount_minor, extras_minor=subject.extras_minor)
            return news

    def acknowledge(self, *, accepted: bool) -> Acknowledgement:
        return Acknowledgement(200, '{"received": true}') if accepted else Acknowledgement(400, '{"received": false}')

    def check(self) -> None:
        self._api.get(StripePage[Object], INTENTS, {"limit": 1})

    def download_statement(self, day: date, into: Path, *, now: datetime) -> Download:
        keys = distinct(*self._rules.order_keys, *self._rules.required)
        return download_activity(self._api, *self.timetable.covers(day), keys, into)

    def download_payouts(self, day: date, into: Path) -> Download:
        return download_payouts(self._api, *self.timetable.covers(day), into)

    def close(self) -> None:
        self._api.client.close()

    def _query_session(self, session_id: str) -> Answer:
        """Query a Checkout Session, and note its intent if `shut` will have to void an invoice.

        A subscription's first invoice can still be paid after the session's debit has failed.
        """
        session = self._payments.session(session_id)
        answer, intent = session.answer(self._rules), session.payment_intent
        self._to_void.pop(session_id, None)
        if session.status == "complete" and answer.state == TradeState.UNPAID and isinstance(intent, Intent):
            self._to_void[session_id] = intent.id
        return answer

    def _answer_for(self, intent: Intent, terms: OrderTerms | None) -> Answer:
        """Return an intent's answer, or its session's if the amount differs: that shows discount, shipping and tax."""
        has_money = intent.state == TradeState.PAID or intent.authorisation()
        differs = has_money and terms and not _is_for(intent, terms)
        if differs and (session := self._payments.session_of(intent.id)):
            return session.model_copy(update={"payment_intent": intent}).answer(self._rules)
        return intent.answer(self._rules)

    def _search(self, order_no: str, terms: OrderTerms | None) -> list[Intent]:
        """Return the order's intents, by number, price and age: other stores and earlier years reuse the numbers."""
        found = self._payments.search(order_no, self._rules)
        if terms is None:
            return [self._payments.intent(one.id) for one in found]
        recent = (one for one in found if one.created and one.created >= terms.created_at - _CART_LIFE)
        intents = [intent for one in recent if self._has_price(intent := self._payments.intent(one.id), terms)]
        own = [one for one in intents if one.created and one.created >= terms.created_at - _SAME_MOMENT]
        if not any(one.state == TradeState.PAID for one in own) and any(
            _may_have_paid(one, terms) for one in intents if one not in own
        ):
            raise Unsure("gateway_payment_unclear")
        return own

    def _has_price(self, intent: Intent, terms: OrderTerms) -> bool:
        if _is_for(intent, terms):
            return True
        session = self._payments.session_of(intent.id)
        return session is not None and _is_for(session, terms)

    def _completed(self, subject: Object) -> Object | None:
        """Fetch the details that an event leaves out. Return None for another store's money or a released hold."""
        if isinstance(subject, Session):
            return self._payments.with_invoice_intent(subject)
        if isinstance(subject, Charge):
            return self._payments.without_released_money(subject)
        needs_charge = isinstance(subject, StripeRefund) or self._rules.required
        if isinstance(subject, OnCharge) and needs_charge and (charge := self._payments.charge_of(subject)):
            if charge.is_foreign(self._rules):
                return None
            if isinstance(subject, StripeRefund) and not self._payments.returns_captured_money(subject, charge):
                return None
        return subject

    def _cancel(self, intent_id: str) -> Answer | None:
        reply = self._api.post(f"{path_of(INTENTS, intent_id)}/cancel", {"cancellation_reason": "abandoned"})
        if reply.status not in _REFUSED:
            return read(Intent, reply).answer(self._rules)
        # An intent that a Checkout Session or an invoice made cannot be cancelled: expire or void that instead.
        # After None the caller queries again.
        with suppress(Unsure):
            session = self._payments.session_of(intent_id)
            if session is None:
                self._void_invoice_of(intent_id)
            elif session.status == "open":
                self._expire(session.id)
            else:  # its voucher or debit has failed, and a finished session takes no other payment
                return self._payments.session(session.id).answer(self._rules)
        return None

    def _expire(self, session_id: str) -> Answer | None:
        reply = self._api.post(f"{path_of(SESSIONS, session_id)}/expire", {})
        return None if reply.status in _REFUSED else read(Session, reply).answer(self._rules)

    def _void_invoice_of(self, intent_id: str) -> None:
        if invoice_id := self._payments.open_invoice_of(intent_id):
            self._api.post(f"{path_of('/v1/invoices', invoice_id)}/void", {})

    def _verify(self, header: str, body: bytes) -> None:
        if not self._account.webhook_secret:
            raise Rejected("no_webhook_secret")
        parts = [part.strip().partition("=") for part in header.split(",")]
        timestamp = next((value for name, _, value in parts if name == "t"), "")
        given = [value.encode() for name, _, value in parts if name == "v1"]
        for secret in self._account.webhook_secret.get_secret_value().split():
            expected = hmac.new(secret.encode(), f"{timestamp}.".encode() + body, "sha256").hexdigest().encode()
            if any(hmac.compare_digest(expected, signature) for signature in given):
                break
        else:
            raise Rejected("bad_signature")
        if not is_recent(timestamp, self._account.notification_max_age):
            raise Rejected("too_old")


def _is_for(payment: Intent | Session, terms: OrderTerms) -> bool:
    return any(payment.is_for(minor, terms.currency) for minor in (terms.amount_minor, *terms.instalments_minor))


def _may_have_paid(earlier: Intent, terms: OrderTerms) -> bool:
    """Return whether an intent that is older than the order may have been paid after the order was created."""
    if earlier.state != TradeState.PAID:
        return earlier.state == TradeState.PROCESSING
    paid_at = earlier.latest_charge.created if isinstance(earlier.latest_charge, Charge) else None
    return terms.may_be_older or paid_at is None or paid_at >= terms.created_at

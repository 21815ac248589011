"""Stripe's objects, and the money in them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Generic, TypeVar

from pydantic import Field, JsonValue

from closeout.gateways.causes import Unsure
from closeout.gateways.messages import Amount, Currency, GatewayMessage, Id, Instant, distinct
from closeout.gateways.protocol import Answer, Authorisation, TradeState
from closeout.money import DIGITS
from closeout.movements import FAILED_SUFFIX, Kind, Movement
from closeout.names import MAX_LENGTH

_STATES = {
    "requires_payment_method": TradeState.UNPAID,
    "requires_confirmation": TradeState.UNPAID,
    "requires_action": TradeState.UNPAID,
    "processing": TradeState.PROCESSING,
    "requires_capture": TradeState.PROCESSING,  # the buyer has done their part, and cancelling would free the money
    "succeeded": TradeState.PAID,
    "canceled": TradeState.SHUT,
}
# The buyer holds a voucher or bank details, or awaits microdeposits. Stripe learns of their payment days later.
_OFFLINE_ACTIONS = (
    "boleto_display_details",
    "oxxo_display_details",
    "konbini_display_details",
    "multibanco_display_details",
    "display_bank_transfer_instructions",
    "verify_with_microdeposits",
)
# The currencies whose decimal places in Stripe's API differ from ISO 4217.
_DIGITS = {"ISK": 2, "UGX": 2, "MGA": 0}


@dataclass(frozen=True, slots=True)
class MetadataRules:
    """The metadata keys that hold the order number, and the metadata that marks a payment as this store's."""

    order_keys: Sequence[str]
    required: Mapping[str, str]


class Object(GatewayMessage):
    id: Id
    currency: Currency | None = None
    created: Instant | None = None
    metadata: dict[str, JsonValue] = Field(default_factory=dict)

    def order_no(self, rules: MetadataRules) -> str | None:
        """Return the order number, or None if the required metadata is missing, since it could be another store's."""
        if any(self.metadata.get(key) != value for key, value in rules.required.items()):
            return None
        return _first_name(*(self.metadata.get(key) for key in rules.order_keys), self._other_order_no())

    def is_foreign(self, rules: MetadataRules) -> bool:
        """Return whether the metadata explicitly names another store."""
        return any(self.metadata.get(key, value) != value for key, value in rules.required.items())

    def references(self) -> tuple[str, ...]:
        """Return the ids that a shop may have used as its attempt's reference."""
        return (self.id,)

    def movements(self, rules: MetadataRules) -> tuple[Movement, ...]:
        return ()

    def _other_order_no(self) -> str | None:
        return None

    def _movement(self, kind: Kind, ids: tuple[str, ...], amount: int | None, rules: MetadataRules) -> Movement:
        if amount is None or self.currency is None:
            raise ValueError("money has an amount and a currency")
        amount_minor = _minor(amount, self.currency)
        related = tuple(other for other in self.references() if other not in ids)
        return Movement(kind, ids, amount_minor, self.currency, self.order_no(rules), related_ids=related)

    def _failure(self, charge_id: str, amount: int | None, rules: MetadataRules) -> Movement:
        failure = self._movement(Kind.CHARGEBACK, (charge_id + FAILED_SUFFIX,), amount, rules)
        return replace(failure, related_ids=distinct(charge_id, *self.references()))


class Charge(Object):
    payment_intent: Id | None = None
    status: str = "succeeded"
    captured: bool = True
    amount: Amount | None = None
    amount_captured: Amount | None = None
    amount_refunded: Amount = 0  # may include uncaptured money, until `PaymentReader` has taken that out

    @property
    def uncaptured(self) -> int:
        """The part of the hold that was released at a partial capture."""
        return self.amount - self.amount_captured if self.amount and self.amount_captured else 0

    def references(self) -> tuple[str, ...]:
        return distinct(self.payment_intent, self.id)

    def movements(self, rules: MetadataRules) -> tuple[Movement, ...]:
        if self.status == "failed":
            return (self._failure(self.id, self.amount, rules),)
        if self.status != "succeeded" or not self.captured:  # a released hold may show as refunded
            return ()
        payment = self._movement(Kind.PAYMENT, self.references(), self.amount_captured or self.amount, rules)
        return replace(payment, at=self.created), *self.refunded(payment)

    def refunded(self, payment: Movement) -> tuple[Movement, ...]:
        if not self.amount_refunded:
            return ()
        total_minor = _minor(self.amount_refunded, payment.currency)
        return (replace(payment, kind=Kind.REFUND, amount_minor=total_minor, at=None, running_total=True),)


class _NextAction(GatewayMessage):
    type: str


class Intent(Object):
    status: str
    amount: Amount | None = None
    amount_received: Amount | None = None
    amount_capturable: Amount | None = None
    latest_charge: Charge | Id | None = None
    next_action: _NextAction | None = None

    @property
    def state(self) -> TradeState:
        if self.status not in _STATES:
            raise Unsure("gateway_unknown_state", self.status)
        return TradeState.PROCESSING if self._offline_action else _STATES[self.status]

    def is_for(self, amount_minor: int, currency: str) -> bool:
        return self.currency == currency and self.amount is not None and _minor(self.amount, currency) == amount_minor

    def answer(self, rules: MetadataRules) -> Answer:
        said = "/".join(distinct(self.status, self._offline_action))
        return Answer(self.state, said, self.movements(rules), authorised=self.authorisation())

    def authorisation(self, discount: int = 0) -> Authorisation | None:
        """Return what can be captured, with any discount that its session took off the price."""
        if self.status != "requires_capture" or not (self.amount_capturable and self.currency):
            return None
        return Authorisation(_minor(self.amount_capturable + discount, self.currency), self.currency)

    def movements(self, rules: MetadataRules) -> tuple[Movement, ...]:
        charge = self.latest_charge
        if self.status != "succeeded":
            failed = (
                charge.status == "failed" if isinstance(charge, Charge) else self.status == "requires_payment_method"
            )
            return (self._failure(charge_id, self.amount, rules),) if failed and (charge_id := id_of(charge)) else ()
        ids = distinct(self.id, id_of(charge))
        payment = self._movement(Kind.PAYMENT, ids, self.amount_received or self.amount, rules)
        if not isinstance(charge, Charge):
            return (payment,)  # with no time: the intent's own is when the buyer began, not when they paid
        return replace(payment, at=charge.created), *charge.refunded(payment)

    @property
    def _offline_action(self) -> str | None:
        action = self.next_action.type if self.next_action and self.status == "requires_action" else None
        return action if action in _OFFLINE_ACTIONS else None


class _Totals(GatewayMessage):
    amount_discount: Amount = 0
    amount_shipping: Amount = 0
    amount_tax: Amount = 0


class Session(Object):
    status: str = "complete"
    payment_status: str = "unpaid"
    mode: str = "payment"
    payment_intent: Intent | Id | None = None  # a subscription's is on its invoice, and `PaymentReader` fills it in
    invoice: Id | None = None
    client_reference_id: str | None = None
    amount_subtotal: Amount | None = None
    amount_total: Amount | None = None
    total_details: _Totals = _Totals()

    @property
    def discount_minor(self) -> int:
        return self._if_paid(self.total_details.amount_discount)

    @property
    def extras_minor(self) -> int:
        return self._if_paid(self._extras)

    def is_for(self, amount_minor: int, currency: str) -> bool:
        """Return whether the amount is the session's price, with or without its discount, shipping and tax."""
        if self.currency != currency or self.amount_total is None:
            return False
        discounts = (0, self.total_details.amount_discount)
        extras = (0, self._extras, self._extras - self.total_details.amount_shipping)
        prices = (self.amount_total + discount - extra for discount in discounts for extra in extras)
        return amount_minor in (_minor(price, currency) for price in prices)

    def references(self) -> tuple[str, ...]:
        return distinct(self.id, id_of(self.payment_intent))

    def answer(self, rules: MetadataRules) -> Answer:
        said, intent = f"{self.status}/{self.payment_status}", self.payment_intent
        of_intent = intent.state if isinstance(intent, Intent) else None
        if self._is_paid():
            return Answer(
                TradeState.PAID, said, self.movements(rules), self.discount_minor, extras_minor=self.extras_minor
            )
        if isinstance(intent, Intent) and of_intent == TradeState.PROCESSING:
            authorised = intent.authorisation(self.total_details.amount_discount)
            return Answer(TradeState.PROCESSING, said, authorised=authorised)
        if self.status == "complete":  # by a slow method: a debit or a voucher, which has failed or is still pending
            failed = isinstance(intent, Intent) and intent.status in ("requires_payment_method", "canceled")
            if not failed:
                return Answer(TradeState.PROCESSING, said)
            invoice_is_open = self.mode == "subscription" and of_intent == TradeState.UNPAID
            return Answer(TradeState.UNPAID if invoice_is_open else TradeState.SHUT, said, self.movements(rules))
        if self.status not in ("open", "expired"):
            raise Unsure("gateway_unknown_state", self.status)
        return Answer(TradeState.UNPAID if self.status == "open" else TradeState.SHUT, self.status)

    def movements(self, rules: MetadataRules) -> tuple[Movement, ...]:
        """Return the session's money. A payment's ids include the session's, since shops report it under that id."""
        intent = self.payment_intent
        if isinstance(intent, Intent) and (moved := intent.movements(rules)):
            return tuple(self._as_own(movement, rules) for movement in moved)
        if self.payment_status != "paid" or self.amount_total == 0:
            return ()
        return (self._movement(Kind.PAYMENT, distinct(id_of(intent), self.id), self.amount_total, rules),)

    def _as_own(self, movement: Movement, rules: MetadataRules) -> Movement:
        movement = replace(movement, order_no=self.order_no(rules) or movement.order_no)
        if movement.kind == Kind.PAYMENT:
            return replace(movement, ids=(*movement.ids, self.id))
        return replace(movement, related_ids=(*movement.related_ids, self.id))

    def _other_order_no(self) -> str | None:
        # It comes after the metadata: shops put a customer's or a cart's number here as often as an order's.
        return self.client_reference_id

    @property
    def _extras(self) -> int:
        """Shipping and tax on top of the price. `amount_tax` alone will not do, as it counts tax within prices too."""
        totals = self.total_details
        if self.amount_subtotal is None or self.amount_total is None:
            return totals.amount_shipping + totals.amount_tax
        return max(0, self.amount_total + totals.amount_discount - self.amount_subtotal)

    def _if_paid(self, amount: int) -> int:
        return _minor(amount, self.currency) if self._is_paid() and self.currency else 0

    def _is_paid(self) -> bool:
        intent = self.payment_intent
        free = self.status == "complete" and self.payment_status == "no_payment_required"
        return free or self.payment_status == "paid" or (isinstance(intent, Intent) and intent.status == "succeeded")


class _PaidWith(GatewayMessage):
    payment_intent: Id | None = None


class InvoicePayment(GatewayMessage):
    """The link between an invoice and a PaymentIntent."""

    invoice: Id
    status: str
    is_default: bool = True  # Stripe made the intent, and only voiding the invoice cancels it
    payment: _PaidWith


class OnCharge(Object):
    """A refund or a dispute. It does not inherit the charge's metadata, so it names no store and seldom an order."""

    payment_intent: Id | None = None
    charge: Id | None = None
    status: str
    amount: Amount

    def references(self) -> tuple[str, ...]:
        return distinct(self.payment_intent, self.charge)

    def _moved(self, kind: Kind, reversal: Kind | None, rules: MetadataRules) -> tuple[Movement, ...]:
        """Return the movement, with its reversal if there is one, so that events may arrive in any order."""
        movement = replace(self._movement(kind, (self.id,), self.amount, rules), at=self.created)
        return (movement, replace(movement, kind=reversal, at=None)) if reversal else (movement,)


class _BalanceTransaction(GatewayMessage):
    reporting_category: str


class StripeRefund(OnCharge):
    balance_transaction: _BalanceTransaction | Id | None = None

    def releases(self, charge: Charge) -> bool:
        """Return whether it only releases the rest of a partial capture. Expand its balance transaction first."""
        if isinstance(self.balance_transaction, _BalanceTransaction):
            return self.balance_transaction.reporting_category == "partial_capture_reversal"
        return self.amount == charge.uncaptured

    def movements(self, rules: MetadataRules) -> tuple[Movement, ...]:
        if self.status in ("failed", "canceled"):
            return self._moved(Kind.REFUND, Kind.REFUND_REVERSAL, rules)
        return self._moved(Kind.REFUND, None, rules) if self.status in ("pending", "succeeded") else ()


class Dispute(OnCharge):
    def movements(self, rules: MetadataRules) -> tuple[Movement, ...]:
        if self.status not in ("needs_response", "under_review", "lost", "won"):
            return ()  # only the card issuer's inquiry, which takes no money
        return self._moved(Kind.CHARGEBACK, Kind.CHARGEBACK_REVERSAL if self.status == "won" else None, rules)


class _Data(GatewayMessage):
    object: dict[str, JsonValue]


class StripeEvent(GatewayMessage):
    type: str
    livemode: bool | None = None
    account: str | None = None
    created: Instant | None = None
    data: _Data

    def subject(self) -> Object | None:
        family = self.type.rpartition(".")[0]
        return _SUBJECTS[family].model_validate(self.data.object) if family in _SUBJECTS else None


_SUBJECTS: dict[str, type[Object]] = {
    "payment_intent": Intent,
    "checkout.session": Session,
    "charge": Charge,
    "refund": StripeRefund,
    "charge.refund": StripeRefund,
    "charge.dispute": Dispute,
}

_Item = TypeVar("_Item", bound=GatewayMessage)


class StripePage(GatewayMessage, Generic[_Item]):
    data: list[_Item]
    has_more: bool = False
    next_page: str | None = None  # of a search


def id_of(expandable: Object | str | None) -> str | None:
    return expandable.id if isinstance(expandable, Object) else expandable


def _minor(amount: int, currency: str) -> int:
    digits = DIGITS[currency]
    return int(Decimal(amount).scaleb(digits - _DIGITS.get(currency, digits)))


def _first_name(*values: object) -> str | None:
    texts = (str(value) for value in values if value)
    return next((text for text in texts if len(text) <= MAX_LENGTH and text.isprintable()), None)

"""Stripe. A trade is a PaymentIntent, or with `CheckoutStandIn` a Checkout Session and its intent.

`tests/gateways/test_stripe_sdk.py` holds its objects to Stripe's own SDK.
"""

import hashlib
import hmac
import re
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from tests.support.standins.server import BUYER, Refund, StandIn, Trade, as_json, new_id

WEBHOOK_SECRET = "whsec_standin4f9c2b7e1d8a"
STATES = {
    "unpaid": "requires_payment_method",
    "debit_failed": "requires_payment_method",
    "paid": "succeeded",
    "shut": "canceled",
}
INTENT_EVENTS = {"unpaid": "payment_failed", "processing": "processing", "paid": "succeeded", "shut": "canceled"}


@dataclass
class StripeTrade(Trade):
    created: datetime = field(default_factory=lambda: datetime.now(UTC))
    metadata: dict = field(default_factory=dict)  # beside the order number
    shipping_minor: int = 0
    tax_minor: int = 0  # on top of the price
    invoiced: bool = False  # an invoice made its intent; for a session, that of a subscription
    next_action: str | None = None
    debited_at: datetime | None = None
    held_at: datetime | None = None
    uncaptured_minor: int = 0
    release: Refund | None = None  # what a call with an API version before 2025-03-31 makes of uncaptured money

    @property
    def is_session(self):
        return self.reference.startswith("cs_")

    @property
    def total_minor(self):
        if not self.is_session:
            return self.amount_minor
        return self.amount_minor - self.coupon_minor + self.shipping_minor + self.tax_minor


class StripeStandIn(StandIn):
    api_key = "sk_live_standin7c1e9b3a"
    test_key = "sk_test_standin2d8f4a6c"  # valid, and sees none of the live objects
    report_status = "succeeded"
    tags_intents = True  # with the order number, as metadata
    page_size = 100  # of a search

    def __init__(self):
        super().__init__()
        self.runs = {}
        self.payout_reports = {}  # day: the file's bytes

    @property
    def settings(self):
        return {"gateway": "stripe", "base_url": self.url, "api_key": self.api_key, "webhook_secret": WEBHOOK_SECRET}

    @property
    def wrong_keys(self):
        return {"api_key": "sk_live_revoked5e5e5e"}

    @property
    def secrets(self):
        return [self.api_key, WEBHOOK_SECRET, self.wrong_keys["api_key"]]

    def new_reference(self, order_no):
        return f"pi_{new_id()}"

    def begin(self, order_no, amount_minor=1999, currency="CNY", **particulars):
        reference = self.new_reference(order_no)
        self.trades[reference] = StripeTrade(order_no, reference, amount_minor, currency, **particulars)
        return reference

    def debit(self, reference, *, at):
        """The buyer submits a bank debit, which is pending until `pay` or `fail_debit`."""
        trade = self.trades[reference]
        trade.state, trade.debited_at = "processing", at

    def authorise(self, reference):
        """The buyer's card is authorised, and the shop has yet to capture the money."""
        self.trades[reference].state = "requires_capture"

    def fail_debit(self, reference):
        trade = self.trades[reference]
        trade.state = "debit_failed" if trade.is_session else "unpaid"

    def await_action(self, reference, next_action):
        trade = self.trades[reference]
        trade.state, trade.next_action = "requires_action", next_action

    def capture(self, reference, amount_minor, *, old_version):
        """The shop captures part of a hold, or with 0 lets it go. Returns the Refund that an old version makes."""
        trade = self.trades[reference]
        trade.held_at, trade.uncaptured_minor = datetime.now(UTC), trade.total_minor - amount_minor
        if amount_minor:
            self.pay(reference)
        else:
            trade.state = "shut"
        trade.release = Refund(trade.uncaptured_minor) if old_version else None
        return trade.release

    def ids(self, reference):
        """Those of the trade's charge and of its intent."""
        trade = self.trades[reference]
        return f"{'py' if trade.debited_at else 'ch'}_{trade.id}", _intent_id(trade)

    def notification(self, reference, *, refund=None, **how):
        trade = self.trades[reference]
        if refund:
            return self.event(
                "refund.failed" if refund.failed else "refund.created", self._refund(trade, refund), **how
            )
        if trade.is_session:
            kind = "expired" if trade.state == "shut" else "completed"
            return self.event(f"checkout.session.{kind}", self.session(trade), **how)
        return self.event(f"payment_intent.{INTENT_EVENTS[trade.state]}", self.intent(trade), **how)

    def event(self, kind, subject, *, age_seconds=0, forged=False, merchant=None, livemode=True):
        sent_at = int(time.time() - age_seconds)
        event = {"id": f"evt_{new_id()}", "object": "event", "type": kind, "livemode": livemode, "created": sent_at}
        body = as_json(event | {"data": {"object": subject}} | ({"account": f"acct_{merchant}"} if merchant else {}))
        secret = "whsec_other" if forged else WEBHOOK_SECRET
        signature = hmac.new(secret.encode(), b"%d.%s" % (sent_at, body), hashlib.sha256).hexdigest()
        return {"Stripe-Signature": f"t={sent_at},v1={'0' * 64},v1={signature},v0=old"}, body

    def intent(self, trade, *, expand=False):
        charge = self.charge(trade) if _charged_at(trade) else None
        return self._money(trade) | {
            "id": _intent_id(trade),
            "object": "payment_intent",
            "status": STATES.get(trade.state, trade.state),
            "next_action": {"type": trade.next_action} if trade.state == "requires_action" else None,
            "amount_received": trade.total_minor - trade.uncaptured_minor if trade.paid_at else 0,
            "amount_capturable": trade.total_minor if trade.state == "requires_capture" else 0,
            "created": int(trade.created.timestamp()),
            "receipt_email": BUYER,
            "latest_charge": charge and (charge if expand else charge["id"]),
        }

    def charge(self, trade):
        status = {"paid": "succeeded", "processing": "pending"}.get(trade.state, "failed")
        return self._money(trade) | {
            "id": self.ids(trade.reference)[0],
            "object": "charge",
            "payment_intent": _intent_id(trade),
            "status": "succeeded" if trade.held_at else status,
            "captured": trade.uncaptured_minor < trade.total_minor,
            "amount_captured": trade.total_minor - trade.uncaptured_minor,
            "amount_refunded": trade.refunded_minor + (trade.release.amount_minor if trade.release else 0),
            "created": int(_charged_at(trade).timestamp()),
            "billing_details": {"email": BUYER},
        }

    def session(self, trade, *, expand=False):
        finished = ("processing", "requires_action", "requires_capture", "paid", "debit_failed")
        submitted = trade.state in finished or trade.debited_at
        intent = self.intent(trade, expand=True) if expand else _intent_id(trade)
        return {
            "id": trade.reference,
            "object": "checkout.session",
            "mode": "subscription" if trade.invoiced else "payment",
            "status": "complete" if submitted else {"unpaid": "open", "shut": "expired"}.get(trade.state, trade.state),
            "payment_status": "paid" if trade.paid_at else "unpaid",
            "payment_intent": intent if submitted and not trade.invoiced else None,
            "invoice": f"in_{trade.id}" if submitted and trade.invoiced else None,
            "client_reference_id": trade.order_no,
            "amount_subtotal": trade.amount_minor,
            "amount_total": trade.total_minor,
            "total_details": {
                "amount_discount": trade.coupon_minor,
                "amount_shipping": trade.shipping_minor,
                "amount_tax": trade.tax_minor,
            },
            "currency": trade.currency.lower(),
            "customer_details": {"email": BUYER},
            "metadata": trade.metadata,
        }

    def on_charge(self, reference, prefix, own_id, amount_minor, status):
        """A refund ("re") or a dispute ("dp"). Neither carries the order number."""
        charge, intent = self.ids(reference)
        return {
            "id": f"{prefix}_{own_id}",
            "object": "refund" if prefix == "re" else "dispute",
            "charge": charge,
            "payment_intent": intent,
            "amount": amount_minor,
            "currency": self.trades[reference].currency.lower(),
            "status": status,
            "metadata": {},
        }

    def answer(self, request):
        key = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if key not in (self.api_key, self.test_key):
            return 401, {}, as_json({"error": {"type": "invalid_request_error", "message": f"Invalid API Key: {key}"}})
        if request.path.startswith(("/v1/reporting/", "/v1/files/")):
            return self._reporting(request)
        route = re.fullmatch(r"/v1/(checkout/sessions|\w+)(?:/(\w+))?(?:/(cancel|expire|void))?", request.path)
        kind, wanted, action = route.groups()
        trades = list(self.trades.values()) if key == self.api_key else []
        fields = {re.sub(r"^expand\[\d*]$", "expand", name): values[0] for name, values in request.fields.items()}
        if wanted == "search":
            return _ok(self._search(trades, fields))
        if wanted is None:
            return _ok({"object": "list", "data": self._listed(kind, trades, fields), "has_more": False})
        trade = next((t for t in trades if wanted in (t.reference, f"in_{t.id}", *self.ids(t.reference))), None)
        if trade is None:
            return _error(404, "resource_missing")
        if action:
            return self._stop(trade, action)
        if kind == "charges":
            return _ok(self.charge(trade))
        describe = self.intent if kind == "payment_intents" else self.session
        return _ok(describe(self.look_up(trade.reference), expand="expand" in fields))

    def _stop(self, trade, action):
        """An intent that a session or an invoice made cannot be cancelled."""
        if action == "void" and trade.invoiced and trade.state in ("unpaid", "debit_failed"):
            trade.state = "shut"
            return _ok({"id": f"in_{trade.id}", "object": "invoice", "status": "void"})
        if action == "expire" and self.try_to_shut(trade.reference)[1]:
            return _ok(self.session(trade))
        if action == "cancel" and not (trade.is_session or trade.invoiced):
            if trade.state == "requires_action":
                trade.state = "unpaid"
            if self.try_to_shut(trade.reference)[1]:
                return _ok(self.intent(trade))
        return _error(400, "payment_intent_unexpected_state" if action == "cancel" else None)

    def _money(self, trade):
        metadata = {"order_no": trade.order_no} | trade.metadata if self.tags_intents else {}
        return {"amount": trade.total_minor, "currency": trade.currency.lower(), "metadata": metadata}

    def _refund(self, trade, refund, *, expand=False):
        status = "failed" if refund.failed else "succeeded"
        category = "partial_capture_reversal" if refund is trade.release else "refund"
        moved = {"id": f"txn_{refund.id}", "object": "balance_transaction", "reporting_category": category}
        subject = self.on_charge(trade.reference, "re", refund.id, refund.amount_minor, status)
        return subject | {"balance_transaction": (moved if expand else moved["id"]) if trade.paid_at else None}

    def _search(self, trades, fields):
        query, start = fields["query"].lower(), int(fields.get("page", 0))
        found = [t for t in trades if self.tags_intents and f'metadata["order_no"]:"{t.order_no.lower()}"' in query]
        end = start + self.page_size
        more = {"has_more": end < len(found), "next_page": str(end) if end < len(found) else None}
        return {"object": "search_result", "data": [self.intent(trade) for trade in found[start:end]], **more}

    def _listed(self, kind, trades, fields):
        if kind == "checkout/sessions":
            owners = (
                t for t in trades if t.is_session and not t.invoiced and _intent_id(t) == fields["payment_intent"]
            )
            return [self.session(trade) | {"payment_intent": _intent_id(trade)} for trade in owners]
        if kind == "refunds":
            charged = (trade for trade in trades if self.ids(trade.reference)[0] == fields["charge"])
            refunds = ((trade, one) for trade in charged for one in (trade.release, *trade.refunds) if one)
            return [self._refund(trade, one, expand="expand" in fields) for trade, one in refunds]
        if kind == "invoice_payments":
            wanted = fields.get("invoice") or fields["payment[payment_intent]"]
            return [_invoice_payment(t) for t in trades if t.invoiced and wanted in (f"in_{t.id}", _intent_id(t))]
        return []

    def _reporting(self, request):
        name = request.path.removesuffix("/contents").rpartition("/")[2]
        if "/report_types/" in request.path:
            end = max(self.bills, default=datetime(2020, 1, 1, tzinfo=UTC).date()) + timedelta(days=1)
            available_end = int(datetime(*end.timetuple()[:3], tzinfo=UTC).timestamp())
            return _ok({"id": name, "object": "reporting.report_type", "data_available_end": available_end})
        if request.path.startswith("/v1/files/"):
            return self.served(self._report(self.runs[name.replace("file_", "frr_")]))
        if request.method == "POST":
            fields, name = request.fields, f"frr_{new_id()}"
            parameters = {edge: int(fields[f"parameters[{edge}]"][0]) for edge in ("interval_start", "interval_end")}
            parameters["columns"] = fields["parameters[columns][]"]
            self.runs[name] = {
                "id": name,
                "object": "reporting.report_run",
                "report_type": fields["report_type"][0],
                "parameters": parameters,
            }
            return _ok(self.runs[name] | {"status": "pending", "result": None})
        if name == "report_runs":
            return _ok({"object": "list", "data": [self._run(run) for run in self.runs.values()], "has_more": False})
        return _ok(self._run(self.runs[name]))

    def _run(self, run):
        file = {"id": run["id"].replace("frr_", "file_"), "object": "file", "size": len(self._report(run))}
        return run | {"status": self.report_status, "result": file if self.report_status == "succeeded" else None}

    def _report(self, run):
        day = datetime.fromtimestamp(run["parameters"]["interval_start"], UTC).date()
        files = self.payout_reports if run["report_type"].startswith("payouts.") else self.bills
        return files.get(day) or ",".join(run["parameters"]["columns"]).encode() + b"\n"


class CheckoutStandIn(StripeStandIn):
    tags_intents = False

    def new_reference(self, order_no):
        return f"cs_live_{new_id():a>58}"


def _invoice_payment(trade):
    return {
        "id": f"inpay_{trade.id}",
        "object": "invoice_payment",
        "invoice": f"in_{trade.id}",
        "is_default": True,
        "status": {"paid": "paid", "shut": "canceled"}.get(trade.state, "open"),
        "payment": {"type": "payment_intent", "payment_intent": _intent_id(trade)},
    }


def _charged_at(trade):
    return trade.debited_at or trade.paid_at or trade.held_at


def _intent_id(trade):
    return trade.reference if trade.reference.startswith("pi_") else f"pi_{trade.id}"


def _ok(value):
    return 200, {"Content-Type": "application/json"}, as_json(value)


def _error(status, code):
    return status, {}, as_json({"error": {"type": "invalid_request_error", "code": code, "message": f"For {BUYER}"}})

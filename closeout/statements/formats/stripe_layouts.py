"""The columns of Stripe's files, and their words for the types of row."""

import re
from collections.abc import Sequence

from closeout.movements import BalanceKind, Kind
from closeout.statements.formats.reader import Vocabulary
from closeout.statements.tables.grid import Row
from closeout.statements.tables.headers import Header, Layout

# Stripe has no field for an order number. These are the metadata keys in which shops usually put it.
_ORDER_KEYS = ("order_no", "order_number", "order_id", "out_trade_no", "order_ref", "order_reference", "order")
_EXPORTED_KEYS = "|".join(f"{key} (metadata)" for key in _ORDER_KEYS)
_CREATED_UTC = "Created date (UTC)|Created (UTC)"
OBJECT_ID = re.compile(r"([a-z]+)_\w+", re.ASCII)


def _prefixes(header: Header, field: str, rows: Sequence[Row]) -> set[str]:
    """Return the prefixes of a column's ids, such as "ch". The Dashboard's exports share their other headers."""
    return {found[1] for cell in header.values(field, rows) if (found := OBJECT_ID.fullmatch(cell))}


def _lists_payments(header: Header, rows: Sequence[Row]) -> bool:
    if prefixes := _prefixes(header, "payment_id", rows):
        return not prefixes.isdisjoint(("ch", "py", "pi"))
    return any(field in header.positions for field in ("intent_id", "session_id", "refunded", "captured", "own"))


def _lists_the_balance(header: Header, rows: Sequence[Row]) -> bool:
    has_its_ids = "payment_id" in header.positions and "txn" in _prefixes(header, "transaction_id", rows)
    return has_its_ids or "available_on" in header.positions


def _lists_payouts(header: Header, rows: Sequence[Row]) -> bool:
    return "arrives_on" in header.positions or _prefixes(header, "payment_id", rows) == {"po"}


PAYMENTS = Layout(
    "payments export",
    {
        "order_no": f"{_EXPORTED_KEYS}|Client Reference ID",
        "payment_id": "id",
        "currency": "Currency",
        "intent_id": "PaymentIntent ID",
        "session_id": "Checkout Session ID",
        "created": _CREATED_UTC,
        "refunded_at": "Refunded date (UTC)",
        "gross": "Amount",
        "refunded": "Amount Refunded",
        "disputed": "Disputed Amount",
        "dispute_state": "Dispute Status",
        "captured": "Captured",
        "state": "Status",
        "fee": "Fee",
        "fee_tax": "Taxes On Fee",
        "converted": "Converted Amount",
        "converted_refunded": "Converted Amount Refunded",
        "converted_currency": "Converted Currency",
        "payout_id": "Transfer",
        "own": "Seller Message|Card ID|Converted Amount Refunded|Client Reference ID",
    },
    required=("created", "gross"),
    amounts=("gross", "refunded", "fee"),
    times=("created", "refunded_at"),
    confirmed_by=_lists_payments,
)
BALANCE = Layout(
    "balance history",
    {
        "order_no": _EXPORTED_KEYS,
        "payment_id": "Source",
        "currency": "Currency",
        "transaction_id": "id",
        "created": f"{_CREATED_UTC}|Created",
        "available_on": "Available On (UTC)|Available On",
        "gross": "Amount",
        "buyer_amount": "Customer Facing Amount",
        "buyer_currency": "Customer Facing Currency",
        "category": "Type",
        "description": "Description",
        "fee": "Fee",
        "net": "Net",
        "payout_id": "Transfer",
        "arrives_on": "Transfer Date (UTC)|Transfer Date",
    },
    required=("created", "gross", "category"),
    amounts=("gross", "buyer_amount", "fee", "net"),
    times=("created",),
    confirmed_by=_lists_the_balance,
)
PAYOUTS = Layout(
    "payouts export",
    {
        "order_no": _EXPORTED_KEYS,
        "payment_id": "id",
        "currency": "Currency",
        "created": _CREATED_UTC,
        "arrives_on": "Arrival Date (UTC)",
        "gross": "Amount",
        "state": "Status",
        "trace_id": "Trace ID",
    },
    required=("created", "gross"),
    amounts=("gross",),
    times=("created", "arrives_on"),
    confirmed_by=_lists_payouts,
)
ITEMIZED_PAYOUTS = Layout(
    "itemized payouts",
    {
        "payment_id": "payout_id",
        "currency": "currency",
        "created": "effective_at_utc|effective_at",
        "arrives_on": "payout_expected_arrival_date",
        "reversed_at": "payout_reversed_at_utc|payout_reversed_at",
        "gross": "gross",
        "fee": "fee",
        "category": "reporting_category",
        "state": "payout_status",
        "trace_id": "trace_id",
    },
    required=("payment_id", "created", "gross", "category"),
    amounts=("gross", "fee"),
    times=("created", "arrives_on"),
)
ITEMIZED = Layout(
    "itemized report",
    {
        "order_no": "|".join(f"{of}_metadata[{key}]" for of in ("payment", "refund") for key in _ORDER_KEYS),
        "payment_id": "source_id",
        "currency": "currency",
        "transaction_id": "balance_transaction_id",
        "charge_id": "charge_id",
        "intent_id": "payment_intent_id",
        "payout_id": "automatic_payout_id",
        "created": "created_utc|created",
        "gross": "gross",
        "buyer_amount": "customer_facing_amount",
        "buyer_currency": "customer_facing_currency",
        "category": "reporting_category",
        "fee": "fee",
        "net": "net",
        "arrives_on": "automatic_payout_effective_at_utc|automatic_payout_effective_at",
        "trace_id": "trace_id",
    },
    required=("created", "gross", "category"),
    amounts=("gross", "buyer_amount", "fee", "net"),
    times=("created",),
)

STATES = Vocabulary(
    {Kind.PAYMENT: "Paid|Succeeded|Refunded|Partially refunded|Refund pending|Disputed|Dispute lost|Dispute won"},
    other="Failed|Pending|Canceled|Cancelled|Uncaptured|Incomplete|Blocked|Expired|processing|requires_action"
    "|requires_capture|requires_confirmation|requires_payment_method",
)
CATEGORIES = Vocabulary(
    {Kind.PAYMENT: "charge", Kind.REFUND: "refund", Kind.CHARGEBACK: "dispute"},
    reversals={
        Kind.CHARGEBACK: "charge_failure",
        Kind.REFUND_REVERSAL: "refund_failure",
        Kind.CHARGEBACK_REVERSAL: "dispute_reversal",
    },
    balance={
        BalanceKind.FEE: "fee|tax|network_cost",
        BalanceKind.PAYOUT: "payout",
        BalanceKind.PAYOUT_REVERSAL: "payout_reversal",
    },
    other="topup|topup_reversal|transfer|transfer_reversal"
    "|platform_earning|platform_earning_refund|risk_reserved_funds|connect_reserved_funds|other_adjustment"
    "|partial_capture_reversal",
)
BALANCE_TYPES = Vocabulary(
    {Kind.PAYMENT: "charge|payment", Kind.REFUND: "refund|payment_refund"},
    reversals={Kind.CHARGEBACK: "payment_failure_refund|payment_reversal", Kind.REFUND_REVERSAL: "refund_failure"},
    balance={
        BalanceKind.FEE: "stripe_fee|stripe_fx_fee|tax_fee|network_cost",
        BalanceKind.PAYOUT: "payout",
        BalanceKind.PAYOUT_REVERSAL: "payout_cancel|payout_failure",
    },
    other="adjustment"
    "|payout_minimum_balance_hold|payout_minimum_balance_release|topup|topup_reversal|transfer|transfer_cancel"
    "|transfer_failure|transfer_refund|application_fee|application_fee_refund|connect_collection_transfer"
    "|reserve_transaction|reserved_funds|reserve_hold|reserve_release|payment_network_reserve_hold"
    "|payment_network_reserve_release|advance|advance_funding|anticipation_repayment|contribution|validation"
    "|climate_order_purchase|climate_order_refund|issuing_authorization_hold|issuing_authorization_release"
    "|issuing_dispute|issuing_transaction|obligation_outbound|obligation_reversal_inbound|currency_conversion",
)

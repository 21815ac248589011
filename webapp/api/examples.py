"""The examples in the OpenAPI document. Sent in the order given here, each succeeds on a new installation.

None names a time, which would soon be past, or an account or policy that an installation may not have.
"""

from typing import Any, NamedTuple


class Example(NamedTuple):
    body: dict[str, Any] | None = None
    order_no: str = "EXAMPLE-1"  # in the path


def _order(number: int, **more: object) -> dict[str, Any]:
    return {"order_no": f"EXAMPLE-{number}", "amount_minor": 1999, "currency": "CNY", "timeout_seconds": 1800, **more}


def _payment(number: int, amount_minor: int = 1999, **more: object) -> dict[str, Any]:
    return {**more, "payment_id": f"EXAMPLE-PAYMENT-{number}", "amount_minor": amount_minor, "currency": "CNY"}


_ORDER = "/orders/{order_no}"
TIMER_NAME = "group_buy"

# By path below /api/v1.
EXAMPLES = {
    "/orders": Example(_order(1, metadata={"email": "buyer@example.com"})),
    "/orders/batch": Example({"orders": [_order(2, pay_on_delivery=True), _order(3), _order(4)]}),
    _ORDER: Example(),
    f"{_ORDER}/ship": Example({"reason": "Handed to the carrier"}, "EXAMPLE-2"),
    f"{_ORDER}/confirm": Example({"reason": "The buyer signed for it"}, "EXAMPLE-2"),
    f"{_ORDER}/hold": Example({"reason": "The buyer is paying by bank transfer"}),
    f"{_ORDER}/release": Example({"reason": "The buyer will pay by card after all"}),
    f"{_ORDER}/extend": Example({"timeout_seconds": 3600, "reason": "The buyer asked for more time"}),
    f"{_ORDER}/attempts": Example({"account": "default", "reference": "EXAMPLE-1-try-2"}),
    f"{_ORDER}/retry": Example({"reason": "The shop is reachable again"}),
    f"{_ORDER}/amend": Example({"amount_minor": 1499, "reason": "A coupon was applied"}, "EXAMPLE-3"),
    f"{_ORDER}/cancel": Example({"reason": "The buyer changed their mind"}, "EXAMPLE-3"),
    f"{_ORDER}/timers": Example({"name": TIMER_NAME, "timeout_seconds": 86400, "while_states": ["paid"]}),
    f"{_ORDER}/timers/{{name}}": Example(),
    f"{_ORDER}/payments": Example(_payment(1)),
    "/payments/batch": Example(
        {"payments": [_payment(2, 500, order_no="EXAMPLE-4"), _payment(3, 1499, order_no="EXAMPLE-4")]}
    ),
    f"{_ORDER}/refunds": Example(
        {"refund_id": "EXAMPLE-REFUND-1", "payment_id": "EXAMPLE-PAYMENT-1", "amount_minor": 500, "currency": "CNY"}
    ),
}

# What the shop receives when the first order is left unpaid.
EVENT = {
    "id": "evt_5f0c2a7be1d94c38a6b07d12c4e98f31",
    "type": "order.closed",
    "timestamp": "2026-03-02T08:30:00.000Z",
    "data": {
        "order_no": "EXAMPLE-1",
        "state": "closed",
        "overdue": False,
        "amount_minor": 1999,
        "paid_minor": 0,
        "refunded_minor": 0,
        "written_off_minor": 0,
        "kept_minor": 0,
        "currency": "CNY",
        "instalments": [],
        "pay_on_delivery": False,
        "collect_by": None,
        "deadline": None,
        "created_at": "2026-03-02T08:00:00.000Z",
        "closed_at": "2026-03-02T08:30:00.000Z",
        "close_reason": "unpaid",
        "closed_by": "scan",
        "version": 2,
        "held": False,
        "waiting": None,
        "policy": "default",
        "account": None,
        "metadata": {"email": "buyer@example.com"},
        "timers": [],
    },
}

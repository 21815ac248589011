"""The tables that orders can be imported from: Closeout's own, and the exports of Shopify and WooCommerce."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from closeout.statements.tables.grid import Row
from closeout.statements.tables.headers import Header, Layout, plain_spelling
from closeout.store.tables.orders import CloseReason, State

# What a status can mean: a state, or the reason for which an order is closed.
REASONS = {"closed": CloseReason.UNPAID, "cancelled": CloseReason.CANCELLED, "refunded": CloseReason.REFUNDED}
STATUS_MEANINGS = tuple(dict.fromkeys([*map(str, State), *REASONS]))

_COMMON = {name: name for name in ("currency", "deadline", "created_at", "closed_at", "account", "policy")}
_TERMS = {name: name for name in ("deposit", "balance_deadline", "pay_on_delivery")}
_TIMES = ("deadline", "created_at", "closed_at")
ORDERS = Layout(
    "orders",
    {"order_no": "order_no|order number", "amount": "amount", "state": "state"} | _COMMON | _TERMS,
    required=("order_no", "amount", "deadline"),
    amounts=("amount", "deposit"),
    times=(*_TIMES, "balance_deadline"),
    keywords={"state": STATUS_MEANINGS},
    hand_made=True,
)
# Only for someone who names a policy. Otherwise a deadline under another header would be overlooked.
WITHOUT_DEADLINE = replace(ORDERS, required=("order_no", "amount", "created_at"))


def _has_headers(*wanted: str) -> Callable[[Header, Sequence[Row]], bool]:
    """Return a test for one of a shop's own headers, in a table that is not in Closeout's form as well."""

    def test(header: Header, _rows: Sequence[Row]) -> bool:
        spelled = set(map(plain_spelling, header.cells))
        return not spelled.isdisjoint(map(plain_spelling, wanted)) and not spelled >= {"amount", "deadline"}

    return test


SHOPIFY = Layout(
    "Shopify",
    _COMMON
    | {"order_no": "Name", "amount": "Total", "state": "Financial Status"}
    | {"closed_at": "Cancelled at", "fulfillment": "Fulfillment Status"},
    required=("order_no", "amount", "state", "created_at"),
    amounts=("amount",),
    times=_TIMES,
    confirmed_by=_has_headers("Financial Status"),
)
# WooCommerce has no export of its own. These are the headers of its usual export plugins.
WOOCOMMERCE = Layout(
    "WooCommerce",
    _COMMON
    | {"order_no": "Order Number|Order ID", "amount": "Order Total Amount|Order Total", "state": "Order Status|Status"}
    | {"currency": "Order Currency|Currency", "created_at": "Order Date"},
    required=("order_no", "amount", "state", "created_at"),
    amounts=("amount",),
    times=_TIMES,
    confirmed_by=_has_headers("Order Total Amount", "Order Total"),
)

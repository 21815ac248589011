"""What defines a kind of case, and the tests for its end that several kinds share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from closeout.orders.cases import Act, Case
from closeout.orders.model import Order


@dataclass(frozen=True, slots=True, kw_only=True)
class CaseDefinition:
    title: str
    acts: tuple[Act, ...]  # the actions offered besides accepting, the likeliest first
    # Returns whether a change to the order has removed the case's cause. Called whenever the order is evaluated,
    # except for the cases that `verdicts.wanted_cases` opens: those end when it no longer returns them.
    has_lapsed: Callable[[Case, Order], bool]
    # What happened and what to do next, by cause. The key None is required, and serves any other cause. The
    # placeholders are the case's params, `amount`, `gateway` and `payments`; `casework/explanations.py` fills them.
    words: Mapping[str | None, tuple[str, str]]


def never_lapses(case: Case, order: Order) -> bool:
    """Return False: only the code that opens such a case can tell when its cause has gone."""
    return False


def is_covered(order: Order) -> bool:
    return order.paid_minor + order.written_off_minor >= order.amount_minor

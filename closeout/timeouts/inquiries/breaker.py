"""The circuit breaker: pause an account whose gateway keeps failing or knows none of its payments, and probe it."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from sqlalchemy import select

from closeout.gateways import open_gateway
from closeout.gateways.causes import REFUND_UNREPORTED, Unsure
from closeout.gateways.protocol import TradeState
from closeout.language import N_
from closeout.orders.pauses import ENDS_BY_ITSELF, GATEWAY_ERRORS, account_scope, pause, resume
from closeout.settings.accounts import Account
from closeout.store import Store, Tx
from closeout.store.facts import read_fact, write_fact
from closeout.store.tables.orders import State, attempts, orders, pauses
from closeout.timeouts.inquiries.inquiry import Inquiry
from closeout.timeouts.inquiries.merchant import (
    UNPROVED,
    CheckOrder,
    any_unanswered,
    find_check_orders,
    merchant_of,
    queue_check_orders,
)
from closeout.timeouts.inquiries.money import GATEWAY
from closeout.timeouts.inquiries.queue import bring_forward

PAUSE_REASONS = {
    GATEWAY_ERRORS: N_(
        "Asking the gateway failed for %(orders)s orders in a row. Closing resumes by itself once it answers."
    ),
    "gateway_not_found": N_(
        "The gateway knew none of %(orders)s payments in a row. The account's keys may be for another merchant,"
        " or for the wrong mode."
    ),
}

# With these causes the gateway did answer. They concern one payment, not the account.
_NOT_AN_OUTAGE = (
    "gateway_unknown_state",
    "gateway_would_not_shut",
    "gateway_paid_without_payment",
    "gateway_amount_differs",
    "gateway_payment_unclear",
    "gateway_shares_unclear",
    REFUND_UNREPORTED,
    "gateway_unknown_sub_order",
)
PROBE_EVERY_SECONDS = 5


def watch(tx: Tx, name: str, account: Account, inquiries: Sequence[Inquiry]) -> None:
    """Count consecutive failures and "not found" answers, and pause the account at either limit.

    The counts are kept in the database, so that they add up across workers and sweeps. Early queries do not count:
    they close nothing, and most attempts are not found before the buyer has scanned the code.
    """
    inquiries = [inquiry for inquiry in inquiries if not (inquiry.is_repeat or inquiry.question.is_early)]
    _count_failures(tx, name, account.breaker_errors, inquiries)
    if account.breaker_not_found:
        _count_not_found(tx, name, account.breaker_not_found, inquiries)


def _count_failures(tx: Tx, name: str, limit: int, inquiries: Sequence[Inquiry]) -> None:
    fact = f"breaker:{name}:failing"
    before = set(read_fact(tx, fact) or ())
    failing = set(before)
    for inquiry in inquiries:
        question, doubt = inquiry.question, inquiry.doubt
        if inquiry.answer or (doubt and doubt.code == UNPROVED):
            failing.clear()
        elif doubt and doubt.code not in _NOT_AN_OUTAGE and not question.failures:
            failing.add(question.order_id)
            if len(failing) >= limit:
                reason = "gateway_not_found" if doubt.code == "gateway_unknown_id" else GATEWAY_ERRORS
                pause(tx, account_scope(name), reason, orders=len(failing), cause=doubt.code, **doubt.params)
                failing.clear()
    if failing != before:
        write_fact(tx, fact, sorted(failing))


def _count_not_found(tx: Tx, name: str, limit: int, inquiries: Sequence[Inquiry]) -> None:
    """Count consecutive "not found" answers, and pause the account at `limit` if no check order is found either.

    Buyers who never scan the code also cause such a series, so a check order that the gateway knows resets the count.
    """
    fact = f"breaker:{name}:unknown"
    before = read_fact(tx, fact) or [0, None]
    count, check_ids = before
    answers = [(inquiry.question, inquiry.answer.state) for inquiry in inquiries if inquiry.answer]
    # An order that has ended may well have been paid elsewhere, so only those that are about to close count.
    count += sum(not question.tries and question.order_state == State.PENDING for question, _ in answers)
    if any(state != TradeState.NOT_FOUND for _, state in answers):
        count, check_ids = 0, None
    elif any(one.doubt and one.question.id in (check_ids or ()) for one in inquiries):
        check_ids = None  # a failed query shows nothing, so they are queried again after the next answer
    elif answers and check_ids is None and count >= max(1, limit // 3):
        checks = find_check_orders(tx, name)
        if _would_show_a_fault(tx, name, checks):
            queue_check_orders(tx, checks)
            check_ids = [one.attempt_id for one in checks]
        else:
            count = 0
    if count >= limit and check_ids is not None and not any_unanswered(tx, check_ids):
        pause(tx, account_scope(name), "gateway_not_found", orders=count)
        count, check_ids = 0, None
    if [count, check_ids] != before:
        write_fact(tx, fact, [count, check_ids])


def _would_show_a_fault(tx: Tx, name: str, checks: Sequence[CheckOrder]) -> bool:
    """Return whether the account should be paused if its gateway knows none of these check orders."""
    merchant = merchant_of(tx, name)
    if merchant is None:  # it has no merchant proof, so only the breaker can detect wrong keys
        return True
    should_be_known = (one.was_known or not (one.tried_elsewhere or merchant.proved_by_gateway) for one in checks)
    return any(should_be_known)


def probe(store: Store, name: str) -> bool:
    """End an account's pause for gateway errors if its gateway answers again. Return True if it was ended."""
    the_pause = select(pauses.c.scope).where(pauses.c.scope == account_scope(name), ENDS_BY_ITSELF)
    failing = select(orders.c.order_no, attempts.c.reference).where(orders.c.id == attempts.c.order_id)
    failing = failing.where(attempts.c.account == name, attempts.c.failed_since.is_not(None))
    with store.read() as tx:
        if tx.conn.scalar(the_pause) is None:
            return False
        attempt = tx.conn.execute(failing.limit(1)).first()
    with closing(open_gateway(store.settings, name)) as gateway:
        # Either call is enough: the failed orders may have a fault of their own, and a shop may not answer a check.
        if not (_succeeds(gateway.check) or (attempt and _succeeds(partial(gateway.query, *attempt)))):
            return False
    with store.write(GATEWAY) as tx:
        if tx.conn.scalar(the_pause.with_for_update()) is None:  # a person has taken over the pause meanwhile
            return False
        bring_forward(tx, name, attempts.c.failures > 0)
        return resume(tx, account_scope(name))


def _succeeds(call: Callable[[], object]) -> bool:
    try:
        call()
    except Unsure:
        return False
    return True

"""The gateway calls of an inquiry, and what their answers mean for the attempt. Nothing here touches the database.

`inquire` queries a trade, shuts it, and queries again if the shut is refused: the trade's state decides, not an error.
`plan_for` then gives the attempt a final status, or a time and a reason to query again.
"""

import logging
import traceback
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from closeout.gateways.causes import Unsure
from closeout.gateways.protocol import Answer, Gateway, TradeState
from closeout.language import N_
from closeout.orders.attempts import AUTHORISED
from closeout.orders.instalments import due_total_minor
from closeout.orders.model import Order
from closeout.retries import DEFAULT_BACKOFF
from closeout.settings.accounts import Account
from closeout.store.tables.orders import AttemptStatus, CloseReason, State
from closeout.timeouts.inquiries.queue import CLOSING, ClaimedAttempt

logger = logging.getLogger(__name__)

CALLS_PER_CLOSE = 2  # a query and a shut


@dataclass(slots=True)
class Inquiry:
    """The result of querying one attempt. If it has neither an answer nor a doubt, the gateway was not called."""

    question: ClaimedAttempt  # the attempt that was queried
    step: str = "query"
    answers: list[Answer] = field(default_factory=list)  # all are kept, since any may report money
    doubt: Unsure | None = None  # why the inquiry failed
    needless: bool = False  # not queried, since the shop has named the gateway's own id in another attempt
    is_repeat: bool = False  # the calls were made for another order with the same reference

    @property
    def answer(self) -> Answer | None:
        """Return the last answer, or None if there is none or it cannot be relied on."""
        return self.answers[-1] if self.answers and not self.doubt else None

    def failed_with(self, error: Exception) -> None:
        # Where it happened is logged, but not its text, which may quote a key or what the gateway sent.
        place = "".join(traceback.format_tb(error.__traceback__))
        logger.error("Asking about attempt %s raised %s\n%s", self.question.id, type(error).__name__, place)
        self.doubt = Unsure("gateway_bug", type(error).__name__)


def inquire(
    gateway: Gateway | None,
    questions: Sequence[ClaimedAttempt],
    min_age: timedelta,
    may_shut: Callable[[ClaimedAttempt], bool],
) -> list[Inquiry]:
    """Query the attempts of one trade, once per reference and in sequence, so that the trade is shut only once."""
    by_reference = defaultdict(list)
    for question in questions:
        by_reference[question.reference].append(question)
    inquiries = []
    for alike in by_reference.values():
        first = _inquire_once(gateway, alike, min_age, may_shut)
        inquiries += [first, *(replace(first, question=other, is_repeat=True) for other in alike[1:])]
    return inquiries


def _inquire_once(
    gateway: Gateway | None,
    alike: Sequence[ClaimedAttempt],
    min_age: timedelta,
    may_shut: Callable[[ClaimedAttempt], bool],
) -> Inquiry:
    inquiry = Inquiry(alike[0])
    if not any(map(_needs_an_answer, alike)):
        return inquiry
    try:
        if gateway is None:
            raise Unsure("gateway_not_set_up")
        if gateway.issues_references and all(question.superseded for question in alike):
            inquiry.needless = True
        else:
            old_enough = not min_age or any(one.asked_at - one.created_at >= min_age for one in alike)
            _query_and_shut(
                gateway, inquiry, lambda: old_enough and any(may_shut(one) for one in alike if not one.is_early)
            )
    except Unsure as doubt:
        inquiry.doubt = doubt
    except Exception as error:
        inquiry.failed_with(error)
    return inquiry


def _needs_an_answer(question: ClaimedAttempt) -> bool:
    if question.kept_open and not question.is_early:
        return question.forced
    # A pause stops new inquiries. Attempts that are already failing or waiting are still queried, to stay up to date.
    return not question.blocked or bool(question.tries)


def _query_and_shut(gateway: Gateway, inquiry: Inquiry, may_shut: Callable[[], bool]) -> None:
    about = inquiry.question.order_no, inquiry.question.reference, inquiry.question.terms
    inquiry.answers.append(answer := gateway.query(*about))
    if answer.state == TradeState.UNPAID and may_shut():
        inquiry.step = "shut"
        if after := gateway.shut(*about):
            inquiry.answers.append(answer := after)
        if answer.state != TradeState.SHUT:
            inquiry.answers.append(answer := gateway.query(*about))
        if answer.state in (TradeState.UNPAID, TradeState.NOT_FOUND):  # "not found" contradicts the first query
            raise Unsure("gateway_would_not_shut", answer.said)
    names_money = any(given.movements or given.discount_minor for given in inquiry.answers)
    if answer.state == TradeState.PAID and not names_money:
        raise Unsure("gateway_paid_without_payment")


WAITING = {
    "processing": N_("The gateway says that money is on its way (%(said)s)."),
    AUTHORISED: N_("The payment is authorised, and has yet to be captured."),
    "not_found_yet": N_("The gateway does not know the payment yet, and the buyer may still make it."),
    "not_found": N_("The gateway does not know the payment. It is asked again while the link may work."),
    "shared": N_("The payment is shared with an order that still has time to pay, so it stays open."),
    "too_young": N_("The payment is too new for the gateway to shut it."),
}

FINAL_STATUSES = {TradeState.PAID: AttemptStatus.PAID, TradeState.SHUT: AttemptStatus.SHUT}
_FIRST_PAUSE = {"processing": timedelta(seconds=2), "not_found": timedelta(minutes=1)}
_LONGEST_PAUSE = timedelta(hours=6)


@dataclass(frozen=True, slots=True)
class Plan:
    """An attempt's new column values after an inquiry. It leaves the queue unless `next_at` is set."""

    status: str
    next_at: datetime | None = None
    waiting_since: datetime | None = None
    failed_since: datetime | None = None
    failures: int = 0
    step: str | None = None
    cause: str | None = None
    cause_params: dict[str, object] | None = None


def plan_for(inquiry: Inquiry, order: Order, account: Account, now: datetime) -> Plan:
    """Return the attempt's status after this inquiry, and when and why to query it again, if at all."""
    question, answer = inquiry.question, inquiry.answer
    if answer and answer.state in FINAL_STATUSES:
        return Plan(FINAL_STATUSES[answer.state].value)
    if inquiry.needless:
        return Plan(AttemptStatus.ABSENT.value)
    # An attempt whose status was already final is queried only to prove the merchant (see `merchant.py`).
    if question.status in FINAL_STATUSES.values():
        return Plan(question.status)
    if (order.state == State.PENDING or order.awaits_collection) and order.wait not in CLOSING:
        return _while_there_is_time(inquiry, order)
    if inquiry.doubt:
        plan = _after_failure(inquiry, inquiry.doubt, order, now)
    elif answer is None and question.kept_open and not question.blocked:
        plan = replace(_waiting(inquiry, "shared", now), status=question.status)
    elif answer is None:
        plan = Plan(question.status, now)
    elif answer.state == TradeState.NOT_FOUND:
        plan = _after_not_found(inquiry, answer, order, account, now)
    elif answer.state == TradeState.PROCESSING:
        plan = _waiting(inquiry, "processing", now)
    elif account.shut_min_age and (ripe_at := question.created_at + account.shut_min_age) > question.asked_at:
        plan = replace(_waiting(inquiry, "too_young", now), next_at=ripe_at)
    elif question.kept_open or (question.trade_is_shared and not question.blocked):
        plan = _waiting(inquiry, "shared", now)
    else:  # payable, and a pause kept us from shutting it
        plan = Plan(AttemptStatus.OPEN.value, now)
    patience = account.wait_limit if plan.status == AttemptStatus.OPEN else account.ask_after_close
    ended_at = _payment_ended_at(order)
    if ended_at and now >= max(ended_at + patience, question.payable_until or ended_at):
        return Plan(plan.status)  # from here on, notifications and statements find any money
    return plan


def _while_there_is_time(inquiry: Inquiry, order: Order) -> Plan:
    """Plan nothing, since the close asks again. Keep the outcome, so that the same one gets no second audit row."""
    status, doubt, answer = inquiry.question.status, inquiry.doubt, inquiry.answer
    if doubt:
        return Plan(status, cause=doubt.code, cause_params=doubt.params)
    if answer is None:
        return Plan(status)
    held, cause = answer.authorised, "processing" if answer.state == TradeState.PROCESSING else None
    if held and held.currency == order.currency and order.paid_minor + held.amount_minor >= due_total_minor(order):
        cause = AUTHORISED
    return Plan(status, cause=cause, cause_params={"said": answer.said})


def _payment_ended_at(order: Order) -> datetime | None:
    """Return when the order stopped taking payments, or None while it is pending."""
    return None if order.state == State.PENDING else order.closed_at or order.paid_at or order.updated_at


def _after_failure(inquiry: Inquiry, doubt: Unsure, order: Order, now: datetime) -> Plan:
    question = inquiry.question
    # Forcing the close is how a person ends a failed one, and a query after the close delays nothing.
    listed = question.status == AttemptStatus.OPEN and order.close_reason != CloseReason.FORCED
    if order.state not in (State.PENDING, State.CLOSED):
        # Most attempts of a paid order are the one that paid. Only one that is known to be payable needs a person.
        listed = inquiry.step == "shut" or question.failed_since is not None
    return Plan(
        question.status,
        next_at=now + DEFAULT_BACKOFF.delay(question.failures + 1),
        waiting_since=question.waiting_since,
        failed_since=(question.failed_since or now) if listed else None,
        failures=question.failures + 1,
        step=inquiry.step,
        cause=doubt.code,
        cause_params=doubt.params,
    )


def _after_not_found(inquiry: Inquiry, answer: Answer, order: Order, account: Account, now: datetime) -> Plan:
    question = inquiry.question
    deadline = order.deadline if order.state == State.PENDING else None
    if deadline:
        others = (one.deadline for one in question.sharers if one.state == State.PENDING and one.deadline)
        deadline = deadline if question.forced else max([deadline, *others])
    ends = [end + answer.may_lag for end in (question.payable_until, deadline) if end]
    if deadline and question.asked_at < max(ends):
        return _waiting(inquiry, "not_found_yet", now, until=max(ends))
    if not question.payable_until:
        ends = [(_payment_ended_at(order) or now) + account.ask_after_close]
    if question.asked_at >= max(ends):
        return Plan(AttemptStatus.ABSENT.value)
    return replace(_waiting(inquiry, "not_found", now, until=max(ends)), status=AttemptStatus.ABSENT.value)


def _waiting(inquiry: Inquiry, cause: str, now: datetime, until: datetime | None = None) -> Plan:
    """Plan another query. Each delay is as long as the wait so far, so pressing Retry does not inflate the back-off."""
    since = inquiry.question.waiting_since or now
    next_at = now + min(now - since + _FIRST_PAUSE.get(cause, _FIRST_PAUSE["not_found"]), _LONGEST_PAUSE)
    return Plan(
        AttemptStatus.OPEN.value,
        next_at=min(next_at, until or next_at),
        waiting_since=since,
        step=inquiry.step,
        cause=cause,
        cause_params={"said": inquiry.answers[-1].said} if inquiry.answers else None,
    )

"""Creating orders. A batch is stored whole or not at all, and is safe to repeat."""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import select, union

from closeout.clock import MILLISECOND, to_ms
from closeout.errors import Conflict, Invalid
from closeout.names import fold
from closeout.orders.alarms import alarm_terms, begin_alarms
from closeout.orders.attempts import NewAttempt, by_order_number, store_attempts
from closeout.orders.evaluation import evaluate_orders
from closeout.orders.instalments import NewInstalment, as_stored, forfeit_of
from closeout.orders.ledger.records import text_alias
from closeout.orders.model import LIVE
from closeout.orders.named_timers import NamedTimer
from closeout.orders.payments import recompute_money
from closeout.services.accounts import check_account
from closeout.services.audit import log as audit
from closeout.settings import Settings
from closeout.settings.policies import Policy
from closeout.store import Tx
from closeout.store.bulk import insert_keyed
from closeout.store.columns import as_json
from closeout.store.prepared import Prepared
from closeout.store.sql import among_param
from closeout.store.tables.ledger import aliases, ledger
from closeout.store.tables.orders import CloseReason, State, orders
from closeout.timers.arming import queue_arming


@dataclass(slots=True)
class NewOrder:
    """An order that is not stored yet. The caller has already validated its names, amount and currency."""

    order_no: str
    amount_minor: int
    currency: str
    timeout: timedelta | None = None  # counted from now; the policy's applies if there is no deadline either
    deadline: datetime | None = None
    policy: str | None = None
    account: str | None = None
    attempts: Sequence[NewAttempt] = ()
    metadata: Mapping[str, Any] | None = None
    instalments: Sequence[NewInstalment] = ()  # in place of a timeout or a deadline
    pay_on_delivery: bool | None = None  # None leaves it to the policy
    # The rest is for orders that began elsewhere: imports and sources.
    state: State = State.PENDING
    created_at: datetime | None = None
    closed_at: datetime | None = None
    close_reason: CloseReason = CloseReason.UNPAID
    imported: bool = False
    source: str | None = None
    watched: bool = False
    timers: Sequence[NamedTimer] = ()
    untimed: bool = False  # it has no deadline for payment

    def fingerprint(self) -> int:
        """Hash the order as it was sent, so that a repeat is recognised even after an amendment or an extension."""
        attempts = [(new.account, new.reference, _ms(new.payable_until)) for new in self.attempts]
        terms = (self.timeout and self.timeout // MILLISECOND, _ms(self.deadline), self.policy or "default")
        metadata = json.dumps(self.metadata, sort_keys=True) if self.metadata else None
        sent = ascii((self.amount_minor, self.currency, terms, self.account, attempts, metadata, str(self.state)))
        sent += ascii(sorted((one.name, one.deadline_ms) for one in self.timers)) if self.timers else ""
        if self.instalments or self.pay_on_delivery is not None:
            sent += ascii((as_stored(self.instalments), self.pay_on_delivery))
        return int.from_bytes(hashlib.blake2b(sent.encode(), digest_size=8).digest(), signed=True)


class _Terms(NamedTuple):
    """The values that an order copies from its policy when it is created."""

    policy: str
    shipment_ms: int | None
    receipt_ms: int | None
    grace_ms: int
    late_payment: str
    reopen_limit_ms: int
    alarm_terms: str | None
    collection_ms: int


# In the order of `_row`.
_COLUMNS = (
    *("order_no", "amount_minor", "currency", "account", "has_attempts", "fingerprint", "metadata"),
    *("imported", "source", "watched", "created_at", "updated_at", "deadline", "due_at"),
    *_Terms._fields,
    *("state", "folded_no", "instalments", "forfeit_minor", "pay_on_delivery"),
)
_OF_LATER_STATES = (
    *("paid_at", "closed_at", "close_reason", "closed_by", "ended_state", "ended_deadline"),
    "collect_by",
)
_IDS = Prepared(select(orders.c.order_no, orders.c.id).where(among_param(orders.c.order_no, "keys")))


def insert_orders(tx: Tx, batch: Sequence[NewOrder], *, with_attempts: Collection[str]) -> dict[str, int]:
    """Insert the rows of new orders, and return their ids by order number."""
    policies = {name: policy_named(tx.settings, name) for name in dict.fromkeys(new.policy for new in batch)}
    terms = {name: _terms_of(name, policy) for name, policy in policies.items()}
    usual_ms = {name: tx.now_ms + policy.payment // MILLISECOND for name, policy in policies.items()}
    all_pending = {new.state for new in batch} == {State.PENDING}
    rows = []
    for new in batch:
        timeout_ms = tx.now_ms + new.timeout // MILLISECOND if new.timeout else usual_ms[new.policy]
        given = new.instalments[0].deadline if new.instalments else new.deadline
        given_ms, policy = None if new.untimed else to_ms(given) if given else timeout_ms, policies[new.policy]
        row = _row(new, terms[new.policy], given_ms, tx.now_ms, new.order_no in with_attempts, policy)
        rows.append(row if all_pending else row + _later_state(new, given_ms, tx.now_ms, policy))
    return insert_keyed(tx.conn, orders, _COLUMNS if all_pending else _COLUMNS + _OF_LATER_STATES, rows, _IDS)


def policy_named(settings: Settings, name: str | None) -> Policy:
    if (policy := settings.policies.get(name or "default")) is None:
        raise Invalid(
            "unknown_policy",
            "%(field)s: there is no policy %(policy)r. There are: %(known)s.",
            field="policy",
            policy=name,
            known=", ".join(settings.policies),
        )
    return policy


def _terms_of(name: str | None, policy: Policy) -> _Terms:
    shipment_ms, receipt_ms = (span // MILLISECOND if span else None for span in (policy.shipment, policy.receipt))
    grace_ms, reopen_limit_ms = policy.grace // MILLISECOND, policy.reopen_limit // MILLISECOND
    alarms = as_json(terms) if (terms := alarm_terms(policy)) else None
    later = (policy.late_payment.value, reopen_limit_ms, alarms, policy.collection // MILLISECOND)
    return _Terms(name or "default", shipment_ms, receipt_ms, grace_ms, *later)


def _pays_on_delivery(new: NewOrder, policy: Policy) -> bool:
    if new.pay_on_delivery is not None:
        return new.pay_on_delivery
    # A file's shipped order counts as paid unless its row says otherwise.
    return policy.pay_on_delivery and not (new.imported and new.state == State.SHIPPED)


def _is_shipped_unpaid(new: NewOrder, policy: Policy) -> bool:
    return new.state == State.SHIPPED and _pays_on_delivery(new, policy)


def _row(
    new: NewOrder, terms: _Terms, given_ms: int | None, now_ms: int, has_attempts: bool, policy: Policy
) -> tuple[object, ...]:
    deadline_ms = given_ms
    if new.state != State.PENDING:  # the given deadline was for payment, so the present stage is timed from now
        stage_ms = {State.PAID: terms.shipment_ms, State.SHIPPED: terms.receipt_ms}.get(new.state)
        deadline_ms = now_ms + stage_ms if stage_ms and not _is_shipped_unpaid(new, policy) else None
    due_ms = None if deadline_ms is None or new.watched else max(deadline_ms + terms.grace_ms, now_ms)
    metadata = as_json(new.metadata) if new.metadata else None
    return (
        *(new.order_no, new.amount_minor, new.currency, new.account, has_attempts, new.fingerprint(), metadata),
        *(new.imported, new.source, new.watched, _created_ms(new, given_ms, now_ms), now_ms, deadline_ms, due_ms),
        *terms,
        str(new.state),
        None if (folded_no := fold(new.order_no)) == new.order_no else folded_no,
        as_json(as_stored(new.instalments)) if new.instalments else None,
        forfeit_of(new.instalments, policy),
        _pays_on_delivery(new, policy),
    )


def _later_state(new: NewOrder, given_ms: int | None, now_ms: int, policy: Policy) -> tuple[object, ...]:
    if new.state == State.CLOSED:
        closed = (_ms(new.closed_at) or given_ms, new.close_reason.value, new.source or "import")
        return None, *closed, State.PENDING.value, given_ms, None
    if _is_shipped_unpaid(new, policy):
        return None, None, None, None, None, None, now_ms + policy.collection // MILLISECOND
    paid_ms = None if new.state == State.PENDING else _created_ms(new, given_ms, now_ms)
    return paid_ms, None, None, None, None, None if new.state in LIVE else given_ms, None


def _created_ms(new: NewOrder, given_ms: int | None, now_ms: int) -> int:
    return to_ms(new.created_at) if new.created_at else min(now_ms, given_ms) if new.imported and given_ms else now_ms


def _ms(instant: datetime | None) -> int | None:
    return None if instant is None else to_ms(instant)


_FINGERPRINTS = Prepared(
    select(orders.c.order_no, orders.c.fingerprint).where(among_param(orders.c.order_no, "numbers"))
)
_NAMED_BY_MONEY = Prepared(
    union(
        select(ledger.c.order_no).where(among_param(ledger.c.order_no, "names")),
        select(aliases.c.alias).where(among_param(aliases.c.alias, "names")),
    )
)


def create_orders(tx: Tx, batch: Sequence[NewOrder]) -> list[str]:
    """Store the orders that are new, and return their numbers. Money that arrived before an order is applied to it."""
    tx.lock_names({name for new in batch for name in (new.order_no, *(one.reference for one in new.attempts))})
    fresh = new_among(tx, batch)
    if not fresh:
        return []
    attempts = {new.order_no: _attempts_of(tx, new) for new in fresh}
    ids = insert_orders(tx, fresh, with_attempts={order_no for order_no, listed in attempts.items() if listed})
    store_attempts(tx, {ids[order_no]: listed for order_no, listed in attempts.items() if listed})
    reason = "source" if fresh[0].source else "import" if fresh[0].imported else None
    audit.record_changes(tx, ids.values(), audit.AuditEntry("order.created", reason=reason), before=None)
    if timed := [ids[new.order_no] for new in fresh if not new.watched]:
        queue_arming(tx, timed)
    if with_alarms := {ids[new.order_no]: new.timers for new in fresh if _has_alarms(tx.settings, new)}:
        begin_alarms(tx, with_alarms)
    claim_early_money(tx, {*ids, *(one.reference for listed in attempts.values() for one in listed)})
    evaluate_orders(tx, [ids[new.order_no] for new in fresh if new.amount_minor == 0])  # a free order is paid at once
    return list(attempts)


def _has_alarms(settings: Settings, new: NewOrder) -> bool:
    policy = policy_named(settings, new.policy)
    of_policy = policy.remind_before or policy.timers or _is_shipped_unpaid(new, policy)
    return bool(new.timers or (of_policy and not new.watched))


def new_among(tx: Tx, batch: Sequence[NewOrder]) -> list[NewOrder]:
    """Return the orders that are not stored yet, each once. Refuse a number that is in use with other content."""
    seen = dict(_FINGERPRINTS.run(tx.conn, numbers=[new.order_no for new in batch]))
    fresh: dict[str, NewOrder] = {}
    for new in batch:
        if new.order_no not in seen and new.order_no not in fresh:
            fresh[new.order_no] = new
        elif new.fingerprint() != (seen[new.order_no] if new.order_no in seen else fresh[new.order_no].fingerprint()):
            raise Conflict(
                "order_exists",
                "Order %(order_no)s exists already, with other content.",
                field="order_no",
                order_no=new.order_no,
            )
    return list(fresh.values())


def claim_early_money(tx: Tx, names: Collection[str]) -> None:
    """Allocate afresh the money that names one of these new order numbers or attempt references."""
    if named := _NAMED_BY_MONEY.column(tx.conn, names={*names, *map(str.strip, names), *map(text_alias, names)}):
        recompute_money(tx, names=named)


def _attempts_of(tx: Tx, new: NewOrder) -> list[NewAttempt]:
    for attempt in new.attempts:
        check_account(tx, attempt.account, "attempts.account")
    if new.account is None:
        return list(new.attempts)
    check_account(tx, new.account, "account")
    unnamed = () if new.watched else by_order_number(tx.settings, new.order_no, [new.account], new.attempts)
    return [*new.attempts, *unnamed]

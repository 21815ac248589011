"""Proving that an account's keys belong to the merchant that takes the shop's payments.

WeChat Pay and Alipay answer "not found" for another merchant's trades, so that answer closes nothing without a proof. A
proof is stored under a fingerprint of the merchant's ids and private key, so it lapses when they change.

Check orders are past attempts that the gateway ought to know. Querying them shows whether "not found" can be trusted.
"""

import hashlib
import json
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from pydantic import SecretStr
from sqlalchemy import ColumnElement, exists, func, select

from closeout.clock import EPOCH, from_ms
from closeout.errors import Conflict, NotFound
from closeout.gateways import gateway_accounts, open_gateway
from closeout.gateways.causes import Unsure
from closeout.gateways.protocol import TradeState
from closeout.language import N_
from closeout.orders.attempts import TAKES_PAYMENT
from closeout.services.audit import log as audit
from closeout.settings import Settings
from closeout.store import Store, Tx
from closeout.store.facts import read_fact, write_fact
from closeout.store.sql import among
from closeout.store.tables.orders import AttemptStatus, State, attempts, orders
from closeout.timeouts.inquiries.inquiry import Inquiry
from closeout.timeouts.inquiries.money import GATEWAY
from closeout.timeouts.inquiries.queue import KEPT_OPEN, bring_forward

_RECENT_ATTEMPTS = 10_000
_OF_EACH_KIND = 3
_SETTLED = among(attempts.c.status, [AttemptStatus.PAID.value, AttemptStatus.SHUT.value])
_other = attempts.alias("other")
_TRIED_ELSEWHERE = exists().where(_other.c.order_id == attempts.c.order_id, _other.c.account != attempts.c.account)


class CheckOrder(NamedTuple):
    attempt_id: int
    order_no: str
    reference: str
    was_known: bool  # the gateway itself once said that it was paid or shut
    tried_elsewhere: bool  # its order may have been paid at another account


def find_check_orders(tx: Tx, account: str) -> list[CheckOrder]:
    """Return the latest attempts that the gateway has known, and the latest of orders that were reported as paid."""
    recent = attempts.c.id > (tx.conn.scalar(select(func.max(attempts.c.id))) or 0) - _RECENT_ATTEMPTS
    query = select(attempts.c.id, orders.c.order_no, attempts.c.reference, _SETTLED, _TRIED_ELSEWHERE)
    query = query.join_from(attempts, orders, orders.c.id == attempts.c.order_id)
    query = query.where(recent, attempts.c.account == account, ~TAKES_PAYMENT, ~orders.c.watched)
    query = query.where(~KEPT_OPEN).order_by(attempts.c.id.desc()).limit(_OF_EACH_KIND)
    reported = ~_SETTLED & orders.c.paid_at.is_not(None)
    kinds = (_SETTLED, reported & ~_TRIED_ELSEWHERE, reported & _TRIED_ELSEWHERE)
    return [CheckOrder(*row) for kind in kinds for row in tx.conn.execute(query.where(kind))]


def queue_check_orders(tx: Tx, checks: list[CheckOrder]) -> None:
    """Put check orders first in their account's queue. Skip any that is locked or leased: it is being handled."""
    free = select(attempts.c.id).where(among(attempts.c.id, [one.attempt_id for one in checks]))
    ids = tx.conn.scalars(free.where(attempts.c.lease.is_(None)).with_for_update(skip_locked=True)).all()
    tx.conn.execute(attempts.update().where(among(attempts.c.id, ids)).values(next_at=EPOCH))


def any_unanswered(tx: Tx, attempt_ids: list[int]) -> bool:
    waiting = (attempts.c.next_at == EPOCH) | attempts.c.lease.is_not(None)
    return tx.conn.scalar(select(attempts.c.id).where(among(attempts.c.id, attempt_ids), waiting).limit(1)) is not None


UNPROVED = "merchant_unproved"
_SEEK_EVERY_MS = 60_000


class Evidence(StrEnum):
    TRADE = "known_trade"
    NOTIFICATION = "signed_notification"
    BILL = "fetched_bill"
    ADMIN = "admins_word"


EVIDENCE: dict[str, str] = {
    Evidence.TRADE: N_("The gateway knew one of this shop's trades."),
    Evidence.NOTIFICATION: N_("The gateway sent a signed notification for this merchant."),
    Evidence.BILL: N_("A bill that was fetched with these keys names this shop's orders."),
    Evidence.ADMIN: N_("An admin confirmed it."),
}


@dataclass(frozen=True, slots=True)
class MerchantProof:
    evidence: str
    at: datetime
    by: str


@dataclass(frozen=True, slots=True)
class Merchant:
    account: str
    ids: str  # for people: "mchid 1900000109". It holds no secret
    fingerprint: str
    proof: MerchantProof | None

    @property
    def proved_by_gateway(self) -> bool:
        return self.proof is not None and self.proof.evidence != Evidence.ADMIN


def merchant_of(tx: Tx, account: str) -> Merchant | None:
    """Return the account's merchant with its proof, or None for an account that needs no proof."""
    if not (identity := _identity(tx.settings, account)):
        return None
    whole = {key: one.get_secret_value() if isinstance(one, SecretStr) else one for key, one in identity.items()}
    fingerprint = hashlib.sha256(json.dumps(whole).encode()).hexdigest()[:16]
    ids = ", ".join(f"{key} {one}" for key, one in identity.items() if not isinstance(one, SecretStr))
    kept = read_fact(tx, _fact(account, fingerprint))
    proof = MerchantProof(kept["evidence"], from_ms(kept["at_ms"]), kept["by"]) if kept else None
    return Merchant(account, ids, fingerprint, proof)


def screen_answers(tx: Tx, account: str, inquiries: Sequence[Inquiry]) -> Sequence[Inquiry]:
    """Take any known trade as proof. Without a proof, turn each "not found" that could close an order into a doubt."""
    merchant = merchant_of(tx, account)
    if merchant is None or merchant.proved_by_gateway:
        return inquiries
    if known := [one for one in inquiries if any(said.state != TradeState.NOT_FOUND for said in one.answers)]:
        _record(tx, merchant, Evidence.TRADE, reference=known[0].question.reference)
    answered = (one.question for one in inquiries if one.answer and not one.question.is_early)
    unknown = {question.id for question in answered if question.order_state == State.PENDING}
    if known or merchant.proof or not unknown:
        return inquiries
    _seek_proof(tx, merchant)
    return [replace(one, doubt=Unsure(UNPROVED)) if one.question.id in unknown else one for one in inquiries]


def prove_by_notification(tx: Tx, account: str) -> None:
    """Record a notification as proof of the merchant. Its signature and merchant must have been checked."""
    merchant = merchant_of(tx, account)
    if (
        merchant
        and not merchant.proved_by_gateway
        and gateway_accounts(tx.settings)[account].notifications_prove_merchant
    ):
        _record(tx, merchant, Evidence.NOTIFICATION)


def prove_by_bill(store: Store, reading: Tx, account: str, order_nos: ColumnElement[str]) -> None:
    """Prove the merchant if a bill names an attempt of the account. `order_nos` is a column that `reading` can see.

    Call it only for a bill that was fetched with the account's keys: an uploaded one says nothing about them.
    """
    merchant = merchant_of(reading, account)
    if merchant is None or merchant.proved_by_gateway:
        return
    ours = select(attempts.c.reference).where(attempts.c.account == account, attempts.c.reference == order_nos)
    if reference := reading.conn.scalar(ours.limit(1)):
        with store.write(GATEWAY) as tx:
            _record(tx, merchant, Evidence.BILL, reference=reference)


def prove_by_check_orders(store: Store, account: str) -> Merchant | None:
    """Query the check orders of an account that has no proof, in this process. It changes no order."""
    with store.read() as tx:
        merchant = merchant_of(tx, account)
        if merchant is None or merchant.proved_by_gateway:
            return merchant
        checks = find_check_orders(tx, account)
    with closing(open_gateway(store.settings, account)) as gateway:
        for check in checks:
            state = TradeState.NOT_FOUND
            with suppress(Unsure):
                state = gateway.query(check.order_no, check.reference).state
            if state != TradeState.NOT_FOUND:
                with store.write(GATEWAY) as tx:
                    _record(tx, merchant, Evidence.TRADE, reference=check.reference)
                    return merchant_of(tx, account)
    return merchant


def confirm_merchant(tx: Tx, account: str, note: str, *, seen: str | None = None) -> bool:
    """Record an admin's confirmation. Return False if there was a proof already. `seen` is the fingerprint shown."""
    if (merchant := merchant_of(tx, account)) is None:
        raise NotFound(
            "account_not_found",
            "The settings have no WeChat Pay or Alipay account %(account)r. Only those need their merchant confirmed.",
            account=account[:80],
        )
    if seen not in (None, merchant.fingerprint):
        raise Conflict("stale_merchant", "The account's merchant has changed since this page was shown. Look again.")
    if merchant.proof is None:
        _record(tx, merchant, Evidence.ADMIN, note=note)
    return merchant.proof is None


def _identity(settings: Settings, name: str) -> dict[str, str | SecretStr]:
    account = gateway_accounts(settings).get(name)
    keys = account.merchant_keys if account else ()
    return {key: value for key in keys if (value := getattr(account, key))}


def _fact(account: str, fingerprint: str) -> str:
    return f"merchant:{account}:{fingerprint}"


def _record(tx: Tx, merchant: Merchant, evidence: Evidence, **detail: object) -> None:
    """Store the proof, and put the attempts that were waiting for it first in their queue."""
    kept = {"evidence": evidence.value, "at_ms": tx.now_ms, "by": tx.actor.name}
    write_fact(tx, _fact(merchant.account, merchant.fingerprint), kept)
    about = {"account": merchant.account, "merchant": merchant.ids, **detail}
    audit.record_all(tx, [audit.AuditEntry("merchant.proved", None, evidence.value, about)])
    bring_forward(tx, merchant.account, attempts.c.cause == UNPROVED)


def _seek_proof(tx: Tx, merchant: Merchant) -> None:
    """Queue the check orders, at most once a minute, so that an account with past trades is proved automatically."""
    fact = f"{_fact(merchant.account, merchant.fingerprint)}:sought"
    if abs(tx.now_ms - int(read_fact(tx, fact) or 0)) >= _SEEK_EVERY_MS:
        write_fact(tx, fact, tx.now_ms)
        queue_check_orders(tx, find_check_orders(tx, merchant.account))

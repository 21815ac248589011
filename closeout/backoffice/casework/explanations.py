"""A case in plain words: what happened and what to do next, with the payment and the gateway that it concerns.

A case's kind gives the sentences. The facts in them are read from its order and the ledger when it is shown.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from sqlalchemy import func, select

from closeout.backoffice.casework.case_payments import payments_of
from closeout.backoffice.casework.labels import PROVIDERS
from closeout.backoffice.casework.lateness import why_closed
from closeout.backoffice.casework.providers import Place, Providers
from closeout.backoffice.wording import labels
from closeout.backoffice.wording.reader import Reader
from closeout.language import N_
from closeout.money import format_money
from closeout.movements import Kind, Route, readable_id
from closeout.orders.case_kinds import KINDS
from closeout.orders.cases import Case, CaseKind
from closeout.orders.ledger.entries import Entry, entries_of_orders
from closeout.orders.ledger.storage import with_records
from closeout.orders.model import Order, orders_by_number
from closeout.store import Store, Tx
from closeout.store.sql import among
from closeout.store.tables.audit import audit
from closeout.store.tables.orders import AttemptStatus, attempts

_MOST_NAMED = 5
_BATCH = 500


class Link(NamedTuple):
    words: str
    url: str


class Explanation(NamedTuple):
    what: str  # begins with `why`
    next_step: str
    why: str  # why an order that timed out holds money, or else empty
    payments: str  # those that the case is about, each with its gateway
    links: list[Link]  # to them, at their providers


class Payment(NamedTuple):
    reference: str
    place: Place
    entry: Entry | None = None  # None for an attempt, and for one that a case knows by its id alone


class CaseFacts(NamedTuple):
    order: Order | None = None
    entries: Sequence[Entry] = ()
    payments: Sequence[Payment] = ()
    place: Place = Place()  # of the case's account, or else of its order's
    was_refused: bool = False  # a request to reopen the order


def explain_cases(tx: Tx, found: Collection[Case], reader: Reader) -> dict[int, Explanation]:
    """Return the explanation of each case, by its id."""
    orders = orders_by_number(tx, {case.order_no for case in found if case.order_no})
    entries = entries_of_orders(tx, orders)
    providers = Providers.read(tx, with_records(tx, [entry for own in entries.values() for entry in own]))
    refused = _with_reopening_refused(tx, orders)
    authorised = _open_attempts(tx, [order for order in orders.values() if order.awaits_collection], providers)
    explained = {}
    for case in found:
        order, own = orders.get(case.order_no or ""), entries[case.order_no or ""]
        account = case.params.get("account") or (order.account if order else None)
        payments = [Payment(one.reference, providers.of_entry(one, account), one) for one in payments_of(case, own)]
        if case.kind == CaseKind.UNCOLLECTED:
            payments = authorised[order.id] if order and not order.pay_on_delivery else []
        elif reference := case.params.get("reference") or (not payments and case.params.get("payment_id")):
            payments = [Payment(reference, providers.place(account, [reference]))]
        facts = CaseFacts(order, own, payments, providers.place(account), case.order_no in refused)
        explained[case.id] = explain(case, facts, reader)
    return explained


def with_explanations(store: Store, found: Iterable[Case], reader: Reader) -> Iterator[tuple[Case, Explanation]]:
    """Explain any number of cases, each batch in a transaction of its own."""
    rest = iter(found)
    while batch := list(islice(rest, _BATCH)):
        with store.read() as tx:
            explained = explain_cases(tx, batch, reader)
        yield from ((case, explained[case.id]) for case in batch)


def _with_reopening_refused(tx: Tx, orders: Mapping[str, Order]) -> set[str]:
    """Return the numbers of the closed orders whose reopening was turned down since they closed."""
    closed = {order_no: order.closed_at for order_no, order in orders.items() if order.closed_at}
    refusals = among(audit.c.order_no, closed) & among(audit.c.action, ["order.reopen_refused", "order.kept_closed"])
    rows = tx.conn.execute(select(audit.c.order_no, func.max(audit.c.at)).where(refusals).group_by(audit.c.order_no))
    return {order_no for order_no, at in rows if at >= closed[order_no]}


def _open_attempts(tx: Tx, orders: Sequence[Order], providers: Providers) -> defaultdict[int, list[Payment]]:
    theirs = among(attempts.c.order_id, [order.id for order in orders])
    query = select(attempts.c.order_id, attempts.c.account, attempts.c.reference).order_by(attempts.c.id)
    found = defaultdict(list)
    for order_id, account, reference in tx.conn.execute(
        query.where(theirs, attempts.c.status == AttemptStatus.OPEN.value)
    ):
        found[order_id].append(Payment(reference, providers.place(account, [reference])))
    return found


def explain(case: Case, facts: CaseFacts, reader: Reader) -> Explanation:
    by_cause, params = KINDS[CaseKind(case.kind)].words, _worded(case, facts, reader)
    what, next_step = (reader.say(sentence, params) for sentence in by_cause.get(_cause(case, facts), by_cause[None]))
    why = why_closed(case, facts.order, facts.entries, reader, was_refused=facts.was_refused) if facts.order else []
    links = [_link(payment, reader) for payment in facts.payments[-_MOST_NAMED:] if payment.place.url]
    return Explanation(reader.sentences([*why, what]), next_step, reader.sentences(why), str(params["payments"]), links)


def _cause(case: Case, facts: CaseFacts) -> str | None:
    """Return the case's stored cause, or else the one that its money or its order shows."""
    if case.params.get("cause"):
        return str(case.params["cause"])
    match case.kind:
        case CaseKind.UNKNOWN_ORDER:
            return next((name for name in ("statement", "paid") if case.params.get(name)), None)
        case CaseKind.CHARGEBACK:
            taken = [entry for entry in facts.entries if entry.kind == Kind.CHARGEBACK]
            return "reversed" if taken and all(entry.is_reversal for entry in taken) else None
        case CaseKind.UNCOLLECTED:
            return "on_delivery" if facts.order and facts.order.pay_on_delivery else None
    return None


def _worded(case: Case, facts: CaseFacts, reader: Reader) -> dict[str, object]:
    params, currency = dict(case.params), case.currency
    if currency:
        for name in [name.removesuffix("_minor") for name in params if name.endswith("_minor")]:
            params[name] = format_money(params[f"{name}_minor"], params.get(f"{name}_currency") or currency)
        params["amount"] = format_money(case.amount_minor or 0, currency)
        params["paid"] = format_money(params.get("paid", {}).get(currency, 0), currency)
    codes = {"route": labels.ROUTES, "ours": labels.STATES, "theirs": labels.STATES, "type": labels.EVENTS}
    for name, words in codes.items():
        params[name] = reader.label(words, params.get(name))
    for name in params.keys() & {"from", "until"}:
        params[name] = reader.time(datetime.fromisoformat(params[name]))
    for name in params.keys() & {"payment_id", "payout_id"}:
        params[name] = readable_id(params[name]) or f"({reader.id(params[name])})"
    places = [payment.place for payment in facts.payments] or [facts.place]
    gateways = dict.fromkeys(filter(None, (place.name(reader) for place in places)))
    return params | {
        "gateway": reader.listed(gateways) or reader.translate(N_("the gateway")),
        "payment_ids": reader.listed(map(reader.id, params.get("payment_ids", ()))),
        "payments": _named(facts, reader),
    }


def _named(facts: CaseFacts, reader: Reader) -> str:
    """Name a case's payments, each with where it was made."""
    if not facts.payments:  # as for an order that was imported as paid
        return _at(reader.translate(N_("the order's payment")), facts.place, reader)
    names = [_name(payment, reader) for payment in facts.payments[-_MOST_NAMED:]]
    if more := len(facts.payments) - len(names):
        names.append(reader.say(N_("earlier payments (%(count)s)"), {"count": more}))
    return reader.listed(names)


def _name(payment: Payment, reader: Reader) -> str:
    entry, own_id = payment.entry, readable_id(payment.reference)
    params = {"id": own_id, "account": payment.place.account}
    if entry:
        amount, day = format_money(entry.amount_minor, entry.currency), f"{reader.local(entry.at):%Y-%m-%d}"
        params |= {"amount": amount, "day": day, "payer": entry.payer}
        if entry.routes == [Route.PERSON] and entry.account is None:
            return reader.say(N_("the payment of %(amount)s on %(day)s that was entered by hand"), params)
        if entry.payer and not payment.place.provider:
            return reader.say(N_("the transfer of %(amount)s from %(payer)s on %(day)s (account %(account)s)"), params)
    if own_id or not entry:
        return _at(reader.say(N_("payment %(id)s"), {"id": reader.id(payment.reference)}), payment.place, reader)
    return _at(reader.say(N_("the payment of %(amount)s on %(day)s"), params), payment.place, reader)


def _at(payment: str, place: Place, reader: Reader) -> str:
    gateway = place.name(reader)
    return (
        reader.say(N_("%(payment)s at %(gateway)s"), {"payment": payment, "gateway": gateway}) if gateway else payment
    )


def _link(payment: Payment, reader: Reader) -> Link:
    names = {"id": reader.id(payment.reference), "provider": reader.label(PROVIDERS, payment.place.provider)}
    return Link(reader.say(N_("Open %(id)s at %(provider)s"), names), payment.place.url or "")

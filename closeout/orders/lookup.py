"""Finding the orders that a record of money names: by number, by attempt, by the account's pattern, or in its text."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from itertools import zip_longest

from sqlalchemy import select, union_all

from closeout.clock import to_ms
from closeout.movements import Kind, Movement, Route, Timing
from closeout.names import fold
from closeout.orders.attempts import TAKES_PAYMENT
from closeout.orders.instalments import instalment_amounts, running_totals
from closeout.orders.ledger.entries import find_entries, of_transactions
from closeout.orders.ledger.mentions import paid_at_their_price, suggested_by
from closeout.orders.ledger.records import AllocatedBy, Mention, NamedOrders, Origin, Record, Share, id_kind, text_alias
from closeout.orders.ledger.storage import by_alias
from closeout.orders.texts import Stretch, extracted_by, stretches
from closeout.settings import DEFAULT_ACCOUNT
from closeout.settings.accounts import Account
from closeout.store import Tx
from closeout.store.prepared import Prepared
from closeout.store.sql import among_param
from closeout.store.tables.orders import State, attempts, orders

_MOST_WORDS = 50
_SHORTEST_WITHOUT_DIGITS = 6  # a shorter word is not kept for an order that may be created later
# An order number may hold a slash or a dot, or stand next to one, so a text is cut up in both ways.
_WORDS = (re.compile(r"[^\s,;|+&，、；]+"), re.compile(r"[\w-]+", re.ASCII))

_PRICE = select(orders.c.order_no, orders.c.amount_minor, orders.c.currency)
_BY_NUMBER = Prepared(_PRICE.where(among_param(orders.c.order_no, "numbers")))
_BY_FOLDED_NUMBER = Prepared(_PRICE.where(among_param(orders.c.folded_no, "numbers")))
_OWED = _PRICE.add_columns(
    orders.c.amount_minor - orders.c.paid_minor - orders.c.written_off_minor,
    TAKES_PAYMENT.label("takes_payment"),
    orders.c.state,
    orders.c.instalments,
)
_IN_TEXTS = Prepared(
    union_all(*(_OWED.where(among_param(key, "numbers")) for key in (orders.c.order_no, orders.c.folded_no)))
)
_BY_ATTEMPT = Prepared(
    _PRICE.add_columns(attempts.c.reference, attempts.c.account, orders.c.instalments)
    .join_from(attempts, orders, orders.c.id == attempts.c.order_id)
    .where(among_param(attempts.c.reference, "references"))
    .order_by(orders.c.id + 0)
)


def as_record(movement: Movement, route: Route, now: datetime, origin: Origin | None = None) -> Record:
    timing = Timing.UNSTATED if movement.at is None else Timing.DAY if movement.date_only else None
    return Record(
        kind=movement.kind,
        ids=movement.ids,
        related_ids=tuple(one for one in movement.related_ids if one not in movement.ids),
        amount_minor=movement.amount_minor,
        currency=movement.currency,
        order_no=movement.order_no,
        account=movement.account,
        at=(at := movement.at or now).replace(microsecond=at.microsecond // 1000 * 1000),
        timing=timing,
        running_total=movement.running_total,
        route=route,
        recorded_at=now,
        text=movement.text,
        payer=movement.payer,
        origin=origin,
    )


def name_orders(tx: Tx, records: Sequence[Record]) -> None:
    """Fill in each record's `naming`."""
    cache = _OrderCache(tx)
    cache.look_up({record.order_no for record in records if record.order_no})
    unclear = []
    for record in records:
        price = cache.price_of(record.order_no)
        record.naming = NamedOrders((price,) if price else ())
        if not price or not (record.is_share or price.amount_minor == record.amount_minor):
            unclear.append(record)
    if unclear:
        cache.look_up_attempts({reference for record in unclear for reference in _possible_references(record)})
        for record in unclear:
            record.naming = cache.by_attempt(record) or record.naming
    if unnamed := [record for record in unclear if not record.naming.orders]:
        words = {record: _numbers_within(tx, record) for record in unnamed}
        cache.look_up({word for extracted, others in words.values() for word in (*extracted, *others)})
        for record in unnamed:
            record.naming = cache.within(record, *words[record])
        _read_texts(tx, [one for one in unnamed if one.route == Route.STATEMENT and not one.naming.orders])


def _read_texts(tx: Tx, lines: Sequence[Record]) -> None:
    """Find the orders that each line's text mentions, and name them if a payment is exactly their price.

    An order column that names no order is read as a text too, but only for suggestions.
    """
    accounts = {line: tx.settings.accounts.get(line.account or DEFAULT_ACCOUNT) for line in lines}
    found = {line: _stretches_of(line, account) for line, account in accounts.items()}
    wanted = {one.folded for pair in found.values() for listed in pair for one in listed}
    known = defaultdict[tuple[str, str], list[Mention]](list)
    rows = _IN_TEXTS.run(tx.conn, numbers=wanted) if wanted else []
    for order_no, price_minor, currency, owed_minor, takes_payment, state, instalments in rows:
        owed_minor = max(owed_minor, 0) if takes_payment or state == State.CLOSED else 0
        totals = tuple(running_totals(instalments, price_minor))
        mention = Mention(order_no, price_minor, owed_minor, bool(takes_payment), True, running_totals=totals)
        known[fold(order_no), currency].append(mention)
    for line, (extracted, others) in found.items():
        mentions = _mentions(extracted, known, line.currency) or _mentions(others, known, line.currency)
        line.naming = line.naming._replace(mentions=mentions)
        if line.text:
            numbers = {one.folded for one in (*extracted, *others)}
            worth_keeping = (one for one in numbers if not one.isalpha() or len(one) >= _SHORTEST_WITHOUT_DIGITS)
            line.naming = line.naming._replace(text_aliases=tuple(map(text_alias, worth_keeping)))
            if line.kind == Kind.PAYMENT and (prices := paid_at_their_price(mentions, line.amount_minor)):
                line.naming = line.naming._replace(orders=prices, rule=AllocatedBy.TEXT)


def _stretches_of(line: Record, account: Account | None) -> tuple[list[Stretch], list[Stretch]]:
    """Return what the account's pattern extracts from a line's text, and all else in it that may be a number."""
    if not line.text:
        return [], [one._replace(is_clear=False) for one in stretches(line.order_no or "", line.at.year)]
    found = stretches(line.text, line.at.year)
    if account and (prefix := fold(account.order_prefix)):  # any other number may be another shop's
        found = [one if one.folded.startswith(prefix) else one._replace(is_clear=False) for one in found]
    return extracted_by(account.order_pattern, line.text) if account and account.order_pattern else [], found


def _mentions(
    found: Sequence[Stretch], known: Mapping[tuple[str, str], list[Mention]], currency: str
) -> tuple[Mention, ...]:
    """Return the orders that these stretches mean, in the order of the text. Where two overlap, the first one wins."""
    taken: list[tuple[Stretch, Mention]] = []
    for stretch in found:
        alike = known.get((stretch.folded, currency))
        if alike and not any(stretch.start < other.end and other.start < stretch.end for other, _ in taken):
            exact = [one for one in alike if one.order_no.strip(" #") == stretch.written]
            meant = exact or [one for one in alike if one.order_no.upper() == stretch.written.upper()] or alike
            mention = max(meant, key=lambda one: (one.is_pending, one.order_no))
            taken.append((stretch, mention._replace(is_clear=stretch.is_clear and len(meant) == 1)))
    clear = {mention.order_no for _, mention in taken if mention.is_clear}
    labelled = {mention.order_no for stretch, mention in taken if stretch.is_labelled} - clear
    return tuple(
        dict.fromkeys(
            one._replace(is_clear=one.order_no in clear, is_labelled=one.order_no in labelled)
            for _, one in sorted(taken)
        )
    )


def orders_concerned(tx: Tx, movements: Sequence[Movement]) -> list[list[str]]:
    """Return, for each movement from a gateway or a statement, the known orders that it is likely to belong to.

    Those are the orders that it names, the orders of the recorded money that has one of its ids, and the orders that
    its text may be about.
    """
    records = [as_record(movement, Route.STATEMENT, tx.now) for movement in movements]
    name_orders(tx, records)
    holders, owners = defaultdict(list), defaultdict(list)
    for alias, transaction_id in by_alias(
        tx, {one for record in records for one in (*record.ids, *record.related_ids)}
    ):
        holders[alias].append(transaction_id)
    ids = {one for listed in holders.values() for one in listed}
    for entry in find_entries(tx, of_transactions(ids)) if ids else ():
        if entry.order_no and entry.unclaimed_case_id is None:
            owners[entry.transaction_id].append(entry.order_no)
    concerned = []
    for record in records:
        by_id = (no for one in (*record.ids, *record.related_ids) for holder in holders[one] for no in owners[holder])
        concerned.append(list(dict.fromkeys([*record.order_nos, *by_id, *_likely_meant(record)])))
    return concerned


def _likely_meant(record: Record) -> list[str]:
    """Return the orders whose money or closing may depend on a record that names none, the likeliest first."""
    if record.naming.orders:
        return []
    mentions = record.naming.mentions if record.text else ()
    fitting = [one.order_no for one in mentions if record.amount_minor in (one.owed_minor, one.price_minor)]
    return [*fitting, *suggested_by([record])]


class _OrderCache:
    """The orders that have been looked up, with their prices."""

    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        self._prices: dict[str, Share] = {}  # by every spelling that means the order
        self._currencies: dict[str, str] = {}
        self._instalments: dict[str, list[int]] = {}  # of the orders that were found by an attempt
        self._attempts: defaultdict[str, dict[str, list[Share]]] = defaultdict(dict)  # by reference, then account

    def price_of(self, order_no: str | None) -> Share | None:
        return self._prices.get(order_no) or self._prices.get(order_no.strip()) if order_no else None

    def look_up(self, numbers: Collection[str]) -> None:
        """Load the orders with these numbers, with or without surrounding spaces, since files drop them."""
        wanted = {*numbers, *(number.strip() for number in numbers)}.difference(self._prices)
        for order_no, amount_minor, currency in _BY_NUMBER.run(self._tx.conn, numbers=wanted) if wanted else ():
            self._prices[order_no], self._currencies[order_no] = Share(order_no, amount_minor), currency
        if missing := wanted.difference(self._prices):
            padded = defaultdict(list)
            for order_no, amount_minor, currency in _BY_FOLDED_NUMBER.run(self._tx.conn, numbers={*map(fold, missing)}):
                if order_no.strip() in missing:
                    padded[order_no.strip()].append(Share(order_no, amount_minor))
                    self._currencies[order_no] = currency
            self._prices |= {trimmed: found[0] for trimmed, found in padded.items() if len(found) == 1}

    def look_up_attempts(self, references: Collection[str]) -> None:
        for order_no, amount_minor, currency, reference, account, instalments in _BY_ATTEMPT.run(
            self._tx.conn, references=references
        ):
            self._attempts[reference].setdefault(account, []).append(Share(order_no, amount_minor))
            self._instalments[order_no] = instalment_amounts(instalments, amount_minor)
            self._currencies[order_no] = currency

    def by_attempt(self, record: Record) -> NamedOrders | None:
        """Return the orders that have an attempt whose reference is one of the record's ids."""
        references = _possible_references(record)
        found = [
            (reference, sharers) for reference in references if (sharers := self._sharers(reference, record.account))
        ]
        if record.naming.orders:
            # A cart may go by the number of one of its orders. A refund that names another of them means that one.
            found = [
                (reference, sharers)
                for reference, sharers in found
                if record.naming.orders[0] in sharers and len(sharers) > 1
                if record.kind == Kind.PAYMENT or reference == record.order_no
            ]
        if not found:
            return None
        _, sharers = min(found, key=lambda pair: len(pair[1]) > 1)
        if not record.naming.orders:
            sharers = [
                one for one in sharers if one.order_no in references and one.amount_minor == record.amount_minor
            ] or sharers
        if len(sharers) > 1 and any(self._currencies[one.order_no] != record.currency for one in sharers):
            return None
        if len(sharers) > 1 and record.kind == Kind.PAYMENT:
            sharers = self._instalments_for(sharers, record.amount_minor) or sharers
        return NamedOrders(tuple(sharers), AllocatedBy.ATTEMPT)

    def _instalments_for(self, sharers: Sequence[Share], amount_minor: int) -> list[Share]:
        """Return the orders' deposits, or their second instalments and so on, if only those add up to the amount."""
        rounds = zip_longest(*(self._instalments[one.order_no] for one in sharers), fillvalue=0)
        fitting = {amounts for amounts in rounds if sum(amounts) == amount_minor}
        if len(fitting) != 1:
            return []
        return [Share(one.order_no, minor) for one, minor in zip(sharers, fitting.pop(), strict=True) if minor]

    def within(self, record: Record, extracted: list[str], words: list[str]) -> NamedOrders:
        """Return the order that the pattern extracts, or else those in the text if their prices sum to the amount."""
        if len(extracted) == 1 and (price := self.price_of(extracted[0])):
            return NamedOrders((price,), AllocatedBy.PATTERN)
        for numbers, rule in ((extracted, AllocatedBy.PATTERN), (words, AllocatedBy.TEXT)):
            prices = tuple(dict.fromkeys(filter(None, map(self.price_of, numbers))))
            in_currency = all(self._currencies[price.order_no] == record.currency for price in prices)
            if prices and in_currency and sum(price.amount_minor for price in prices) == record.amount_minor:
                return NamedOrders(prices, rule)
        if record.order_no is None:  # index it by amount and time, so that another file's line for it finds it
            return NamedOrders(
                candidates=(f"{record.amount_minor} {record.currency} {to_ms(record.at)}",) * bool(record.origin)
            )
        numbered = (word for word in words if any(map(str.isdigit, word)))
        return NamedOrders(candidates=(record.order_no.strip(), *extracted, *numbered))

    def _sharers(self, reference: str, account: str | None) -> list[Share]:
        by_account = self._attempts.get(reference, {})
        if account in by_account:
            return by_account[account]
        alike = {tuple(sharers) for sharers in by_account.values()}
        return list(alike.pop()) if len(alike) == 1 else []


def _possible_references(record: Record) -> list[str]:
    """Return what may be an attempt's reference in a record."""
    ids = [*record.ids, *record.related_ids]
    # A shop may use one id of its own on two orders, so beside an order number only a provider's id is evidence.
    evidence = record.related_ids if record.route in (Route.QUERY, Route.NOTIFICATION) else ()
    return [record.order_no, *filter(id_kind, ids), *evidence] if record.order_no else ids


def _numbers_within(tx: Tx, record: Record) -> tuple[list[str], list[str]]:
    """Return what the account's pattern extracts from the name that a record gives, and the words of that name."""
    if not record.order_no or record.is_share:  # the shop reports its own numbers exactly
        return [], []
    account = tx.settings.accounts.get(record.account or DEFAULT_ACCOUNT)
    matches = account.order_pattern.finditer(record.order_no) if account and account.order_pattern else ()
    extracted = list(dict.fromkeys(match[1] for match in matches if match[1]))
    words = dict.fromkeys(word for pattern in _WORDS for word in pattern.findall(record.order_no))
    return extracted, [word for word in words if word != record.order_no][:_MOST_WORDS]

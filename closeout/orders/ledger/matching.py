"""Matching: deciding which records of one kind are the same transfer. Nothing here touches the database.

docs/ledger.md states the rules. Each step of `match` joins records that the earlier steps left apart.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from datetime import datetime, timedelta
from itertools import starmap

from closeout.movements import DERIVED_PREFIX, Kind, Route
from closeout.orders.ledger.records import MatchedBy, Record, id_kind, ids_differ, time_between
from closeout.orders.ledger.transactions import Transaction, share_out
from closeout.orders.ledger.transfers import (
    are_different_money,
    are_listed_twice,
    are_worded_alike,
    at_the_same_moment,
    have_one_payer,
    orders_meant,
    overlap,
)

SAME_TIME = timedelta(days=3)  # how far apart two routes' times for one transfer may be
_NEIGHBOURS = 24  # each record is compared with at most this many similar ones that follow it in time

Fits = Callable[[Transaction, Transaction], bool]
PaidBy = Mapping[Record, Transaction | None]  # the payment that a record takes money from, where that is known


def match(
    records: Sequence[Record], payment_ids: Collection[str] = (), paid_by: PaidBy | None = None
) -> list[Transaction]:
    """Group itemised records of one kind into transactions.

    Many refund lines carry their payment's id in place of their own, so lines are never joined by one of `payment_ids`.
    """
    if len(records) == 1:
        records[0].rule = None
        return [Transaction([records[0]])]
    matcher = _Matcher(records, payment_ids)
    matcher.join_pinned()
    matcher.join_by_id()
    matcher.join_files(paid_by or {})
    matcher.join_across_orders()
    matcher.join_by_values()
    matcher.join_shares_by_values()
    return matcher.transactions(records)


def would_pair(one: Transaction, other: Transaction) -> bool:
    """Return whether two transactions of one amount would be matched by their values if they named the same order."""
    is_pinned = all(any(record.pin for record in side.records) for side in (one, other))
    is_apart = is_pinned or ids_differ(one.ids, other.ids, _formats([*one.records, *other.records]))
    return one.currency == other.currency and not is_apart and _are_two_routes_reports(one, other)


class _Matcher:
    def __init__(self, records: Sequence[Record], payment_ids: Collection[str]) -> None:
        # Sort by content, so that the order of arrival cannot decide between equally good matches.
        self._records = sorted(records, key=lambda one: (one.at, one.ids, one.route, one.subject, one.origin or ()))
        self._of = {record: Transaction([record]) for record in records}
        borrowed = _borrowed_ids(records, payment_ids)
        self._by_id: defaultdict[str, list[Record]] = defaultdict(list)
        for record in self._records:
            record.rule = None
            for one in record.ids:
                if not (record.origin and one in borrowed):
                    self._by_id[one].append(record)
        self._borrowed = borrowed

    def transactions(self, records: Iterable[Record]) -> list[Transaction]:
        return list(dict.fromkeys(self._of[record] for record in records))

    def join_pinned(self) -> None:
        for first, *others in _grouped(self._records, lambda record: record.pin and record.pin.token):
            for other in others:
                self._join(self._of[first], self._of[other], MatchedBy.PERSON)

    def join_by_id(self) -> None:
        """Join records that share an id and are about the same order."""
        for one, holders in self._by_id.items():
            fits = _are_one_banks_lines if one.startswith(DERIVED_PREFIX) else lambda *_: True
            for alike in _grouped(holders, lambda record: (record.subject,)):
                self._join_repeated_lines(one, alike)
                self._pair_up(alike, MatchedBy.ID, fits)

    def join_files(self, paid_by: PaidBy) -> None:
        """Join the lines that two files of one account give for the same money."""

        def are_listed_alike(one: Transaction, other: Transaction) -> bool:
            payments = [{paid_by.get(line) for line in side.records} - {None} for side in (one, other)]
            are_strangers = _differ(*payments) or _differ(*map(self._orders_told, (one, other)))
            return not are_strangers and _listed_at_the_same_moment(one, other)

        lines = [record for record in self._records if record.origin]
        for alike in _grouped(lines, _place_in_file):
            self._pair_up(alike, MatchedBy.FILE, lambda *_: True)
        # The best evidence goes first, so that a loose pair takes no line from a close one.
        transfers = self._alike_transfers(lines)
        for alike in transfers:
            self._pair_up(alike, MatchedBy.FILE, _by_their_lines(_say_the_same))
        for about in (lambda line: line.subject, lambda line: line.order_no):  # a person may have linked one of them
            for alike in _grouped(lines, lambda one, about=about: (about(one), *_money(one), one.account)):  # type: ignore[misc]
                self._pair_up(alike, MatchedBy.FILE, are_listed_alike)
        for alike in transfers:
            self._pair_up(alike, MatchedBy.FILE, _listed_at_the_same_moment)
            self._pair_up(alike, MatchedBy.FILE, _by_their_lines(are_listed_twice))

    def _orders_told(self, found: Transaction) -> set[str]:
        """Return the orders that a transaction's lines name or, if they name none, that their ids lead to."""
        named = {share.order_no for record in found.records for share in record.naming.orders}
        if named or any(record.order_no for record in found.records):
            return named
        holders = (
            other for one in found.ids if not one.startswith(DERIVED_PREFIX) for other in self._by_id.get(one, ())
        )
        return {share.order_no for other in holders for share in other.naming.orders}

    @staticmethod
    def _alike_transfers(lines: Sequence[Record]) -> list[list[Record]]:
        """Return the groups of a bank's lines, from several files, with one amount and one order or one payer."""
        groups = defaultdict(list)
        for line in lines if any(line.text for line in lines) else ():
            for about in (*sorted(orders_meant(line)), *filter(None, [line.payer_alias])):
                groups[about == line.payer_alias, about, line.account, *_money(line)].append(line)
        return [
            group
            for _, group in sorted(groups.items(), key=lambda item: item[0][:2])
            if any(line.text for line in group) and len({line.origin and line.origin[0] for line in group}) > 1
        ]

    def join_across_orders(self) -> None:
        """Join records that share an id but name different orders, or none: combined payments and wrong numbers."""
        for one, holders in self._by_id.items():
            if one.startswith(DERIVED_PREFIX) or len(self.transactions(holders)) < 2:
                continue
            is_providers = id_kind(one, _formats(holders)) is not None
            for whole in (found for found in self.transactions(holders) if found.whole):
                others = [other for other in self.transactions(holders) if other.whole and other is not whole]
                others = [other for other in others if self._may_join(whole, other)]
                others = [other for other in others if is_providers or _is_the_same_unnamed(whole, other)]
                if self._of[whole.first] is whole and (len(others) == 1 or (others and is_providers)):
                    self._join(whole, min(others, key=lambda other: _distance(whole, other)), MatchedBy.ID)
            wholes = [found for found in self.transactions(holders) if found.whole]
            if len(wholes) == 1:
                parts = [found for found in self.transactions(holders) if not found.whole]
                self._join_shares(wholes[0], parts, is_providers=is_providers)

    def join_by_values(self) -> None:
        for alike in _grouped(self._records, lambda record: record.subject and (record.subject, *_money(record))):
            self._pair_up(alike, MatchedBy.VALUES, _are_two_routes_reports)

    def join_shares_by_values(self) -> None:
        """Join a combined payment with the shares that the shop reported under ids of its own."""
        by_order = defaultdict(list)
        for record in self._records:
            if record.is_share and not self._of[record].whole:
                by_order[record.subject].append(record)
        for transaction in self.transactions(self._records) if by_order else ():
            if (whole := transaction.whole) is None:
                continue
            taken = {share.subject for share in transaction.shares}
            named = (record for no in whole.order_nos if (no,) not in taken for record in by_order[no,])
            parts = [part for part in self.transactions(named) if self._may_be_a_part(transaction, part)]
            for part in self._parts_of(transaction, whole, sorted(parts, key=lambda one: _distance(transaction, one))):
                self._join(self._of[whole], part, MatchedBy.SHARE)

    def _parts_of(self, transaction: Transaction, whole: Record, parts: list[Transaction]) -> list[Transaction]:
        for part in parts if not transaction.shares else ():
            bundle = self.transactions(self._by_id[part.first.ids[0]])
            adds_up = sum(one.amount_minor for one in bundle) == whole.amount_minor
            if len(bundle) > 1 and adds_up and all(self._may_be_a_part(transaction, one) for one in bundle):
                return bundle
        if len(whole.order_nos) < 2:
            return []
        if shares := whole.decision.shares if whole.decision else share_out(whole, whole.amount_minor):
            nearest = {(*part.first.subject, part.amount_minor): part for part in reversed(parts)}
            return [nearest[share] for share in shares if share in nearest]
        equal = [part for part in parts if part.amount_minor == whole.amount_minor]  # one order's refund, say
        return equal if len(equal) == 1 and not transaction.shares else []

    def _may_be_a_part(self, transaction: Transaction, part: Transaction) -> bool:
        alike = not part.whole and part.currency == transaction.currency
        return alike and self._may_join(transaction, part) and _are_about_the_same_time(transaction, part)

    def _join_shares(self, transaction: Transaction, parts: list[Transaction], *, is_providers: bool) -> None:
        whole = transaction.whole or transaction.first
        parts = [part for part in parts if self._may_join(transaction, part)]
        shares = [*transaction.shares, *(part.first for part in parts)]
        shared_minor = sum(share.amount_minor for share in shares)
        reported = {no for share in shares for no in share.subject}
        others_minor = sum(price for no, price in whole.naming.orders if no not in reported)
        # A shop's own id may equal another order's id at the bank by chance, so something else must agree too.
        is_plausible = (
            is_providers
            or not whole.order_no
            or bool(reported.intersection(whole.subject))
            or (
                (not whole.order_nos or shared_minor + others_minor == whole.amount_minor)
                and all(_are_about_the_same_time(transaction, part) for part in parts)
            )
        )
        fit = shared_minor <= whole.amount_minor and all(share.currency == whole.currency for share in shares)
        if not fit and not (len(shares) == 1 and (is_providers or not whole.order_no)):
            return
        for part in parts if is_plausible else ():
            is_all = len(shares) == 1 and shared_minor >= whole.amount_minor
            self._join(self._of[whole], part, MatchedBy.ID if is_all else MatchedBy.SHARE)

    def _join_repeated_lines(self, one: str, alike: Sequence[Record]) -> None:
        """Join identical lines of one file, but only if their provider gives that id to a single movement."""
        lines = (record for record in alike if record.origin)
        for first, *others in _grouped(lines, lambda line: (line.origin and line.origin[0], line.at, *_money(line))):
            if (kind := id_kind(one, _formats([first]))) and first.kind in kind.identifies:
                for other in others:
                    if not (first.pin or other.pin or ids_differ(first.ids, other.ids)):
                        self._join(self._of[first], self._of[other], MatchedBy.ID)

    def _pair_up(self, alike: Sequence[Record], rule: MatchedBy, fits: Fits) -> None:
        """Join the nearest pairs first. Identical records are paired in the order in which their files list them."""
        ranks = Counter[Hashable]()
        ranked: list[tuple[datetime, int, int, Transaction]] = []
        for found in self.transactions(alike):
            source = (found.first.at, found.first.origin[0] if found.first.origin else found.first.route)
            ranked.append((found.first.at, ranks[source], len(ranked), found))
            ranks[source] += 1
        ranked.sort()
        pairs = [
            ((*_distance(one, other), abs(rank - other_rank), place, other_place), one.first, other.first)
            for n, (_, rank, place, one) in enumerate(ranked)
            for _, other_rank, other_place, other in ranked[n + 1 : n + 1 + _NEIGHBOURS]
        ]
        for _, first, second in sorted(pairs, key=lambda pair: pair[0]):
            one, other = self._of[first], self._of[second]
            if one is not other and self._may_join(one, other) and fits(one, other):
                self._join(one, other, rule)

    def _may_join(self, one: Transaction, other: Transaction) -> bool:
        """Return False if something shows that these are two different transfers."""
        both = (one.records, other.records)
        our_files, their_files = ({record.origin[0] for record in side if record.origin} for side in both)
        if our_files & their_files or all(any(record.pin for record in side) for side in both):
            return False
        formats = _formats([*one.records, *other.records])
        return not ids_differ(one.ids - self._borrowed, other.ids - self._borrowed, formats)

    def _join(self, one: Transaction, other: Transaction, rule: MatchedBy) -> None:
        if one is not other:
            max(one.first, other.first, key=lambda record: record.arrival_key).rule = rule
            one.records = sorted([*one.records, *other.records], key=lambda record: record.arrival_key)
            self._of |= dict.fromkeys(other.records, one)


def _borrowed_ids(records: Sequence[Record], payment_ids: Collection[str]) -> set[str]:
    """Return the payment ids that other lines, such as refunds, carry in place of ids of their own."""
    lines = [record for record in records if record.origin and record.kind != Kind.PAYMENT]
    return {
        one
        for line in lines
        for one in line.ids
        if one in payment_ids or ((kind := id_kind(one)) and kind.identifies == (Kind.PAYMENT,))
    }


def _grouped(records: Iterable[Record], key: Callable[[Record], Hashable]) -> Iterator[list[Record]]:
    """Yield the groups of two or more records that have the same key. A key that is empty or None groups nothing."""
    groups = defaultdict(list)
    for record in records:
        if found := key(record):
            groups[found].append(record)
    return (group for group in groups.values() if len(group) > 1)


def _differ(ours: Set[object], theirs: Set[object]) -> bool:
    """Return whether both sets say something, and have nothing in common."""
    return bool(ours and theirs) and ours.isdisjoint(theirs)


def _money(record: Record) -> tuple[int, str]:
    return record.amount_minor, record.currency


def _place_in_file(line: Record) -> Hashable:
    """Return a line's file hash and line number, which identify its money however the file was read."""
    return line.origin and line.origin.sha256 and line.origin.line_no and (line.origin.sha256, line.origin.line_no)


def _formats(records: Iterable[Record]) -> frozenset[str | None]:
    return frozenset(record.origin.format for record in records if record.origin)


def _distance(one: Transaction, other: Transaction) -> tuple[bool, timedelta]:
    return _money(one.first) != _money(other.first), abs(one.best_timed.at - other.best_timed.at)


def _same_account(one: Transaction, other: Transaction) -> bool:
    ours, theirs = ({record.account for record in side.records if record.account} for side in (one, other))
    return not ours or not theirs or bool(ours & theirs)


def _by_their_lines(agree: Callable[[Record, Record], bool]) -> Fits:
    """Return a test that passes if some lines of two transactions agree, and none are plainly different money."""

    def fits(one: Transaction, other: Transaction) -> bool:
        pairs = [(line, twin) for line in one.records if line.origin for twin in other.records if twin.origin]
        return any(starmap(agree, pairs)) and not any(starmap(are_different_money, pairs))

    return fits


def _listed_at_the_same_moment(one: Transaction, other: Transaction) -> bool:
    return _by_their_lines(lambda line, twin: at_the_same_moment(line, twin) and _texts_agree(line, twin))(one, other)


def _texts_agree(line: Record, twin: Record) -> bool:
    """Return whether two lines may be one, going by their texts and payers. Each export words them in its own way."""
    if not (line.text or twin.text or line.payer) or (line.naming.orders and line.naming.orders == twin.naming.orders):
        return True
    ours, theirs = orders_meant(line, clearly=True), orders_meant(twin, clearly=True)
    if ours or theirs:
        return ours == theirs
    payers_agree = have_one_payer(line, twin) or overlap(line.payer, twin.payer)
    return payers_agree and (overlap(line.text, twin.text) or bool(line.payer and twin.payer))


def _say_the_same(line: Record, twin: Record) -> bool:
    return are_worded_alike(line, twin) and _texts_agree(line, twin)


def _are_one_banks_lines(one: Transaction, other: Transaction) -> bool:
    """Return whether lines with one derived id are one transfer. Two transfers may have the same values."""
    pairs = ((line, twin) for line in one.records for twin in other.records)
    return _same_account(one, other) and not any(starmap(are_different_money, pairs))


def _are_about_the_same_time(one: Transaction, other: Transaction) -> bool:
    # A person sees the known transactions when recording money, so what they record is a different transaction.
    later = max(one.first, other.first, key=lambda record: record.arrival_key)
    is_near = time_between(one.best_timed, other.best_timed) <= SAME_TIME
    return is_near and later.route != Route.PERSON and _same_account(one, other)


def _are_two_routes_reports(one: Transaction, other: Transaction) -> bool:
    ours, theirs = ({record.route for record in side.records} for side in (one, other))
    is_whole = not (one.is_combined or other.is_combined)
    return ours.isdisjoint(theirs) and is_whole and _are_about_the_same_time(one, other)


def _is_the_same_unnamed(one: Transaction, other: Transaction) -> bool:
    """Return whether two transactions are the same, when the id that they share may be a mere row number.

    They must not name different orders. If both give an order number or both come from files, the amounts must agree
    too.
    """
    ours, theirs = ({no for record in side.records for no in record.order_nos} for side in (one, other))
    if ours and theirs:  # a cart may go by one of its orders' numbers
        return (ours < theirs or theirs < ours) and _money(one.first) == _money(other.first)
    if all(any(record.origin for record in side.records) for side in (one, other)):
        return _money(one.first) == _money(other.first) and _listed_at_the_same_moment(one, other)
    if not (one.first.order_no and other.first.order_no):
        return True
    return _money(one.first) == _money(other.first) and _are_about_the_same_time(one, other)

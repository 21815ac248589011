"""Matching staged lines with the ledger in SQL. Lines that are left over go to the table `work`, under their order.

SQL matches only the lines for which the ledger's own rules could come to no other result. An order with any other line
is compared in Python, together with all of its lines.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Select,
    Table,
    and_,
    bindparam,
    case,
    exists,
    false,
    func,
    null,
    select,
    true,
    type_coerce,
)

from closeout.clock import MILLISECOND
from closeout.movements import Kind, Timing
from closeout.orders.ledger.matching import SAME_TIME
from closeout.orders.ledger.records import MatchedBy, payer_alias
from closeout.orders.lookup import orders_concerned
from closeout.reconcile.debits import has_failed_lines
from closeout.reconcile.runs import FindingKind
from closeout.reconcile.shards import Shard, Shards
from closeout.reconcile.staging import NO_ORDER, WorkRow, as_staged
from closeout.reconcile.workspace import Workspace, carts, fresh, handed, leads, lines, owners, pairs, work
from closeout.store.sql import among
from closeout.store.tables.cases import cases
from closeout.store.tables.ledger import NO_STATEMENT, aliases, ledger, records
from closeout.store.tables.orders import State, Wait, orders
from closeout.store.tables.reconcile import statements

_PAGE = 2000
_AFTER_EVERY_ID = 2**60
_SET_SUBJECT = work.update().where(work.c.seq == bindparam("line"))

# While lines are being matched, `pairs` and `fresh` also hold those that do not belong there.
_HAS_NO_TRANSACTION = pairs.c.ledger_id <= 0
_HAS_NO_ORDER = fresh.c.order_id.is_(None)
# A condition on `orders`: it counts as paid, and none of its money is recorded.
AWAITS_ITS_PAYMENT = and_(
    (orders.c.paid_minor == 0) & (orders.c.refunded_minor == 0) & orders.c.collect_by.is_(None),
    *(orders.c.state != state.value for state in (State.PENDING, State.CLOSED)),
)
# A condition on `orders`: it is pending, and its whole payment would make it paid with no question to anybody.
IS_PLAINLY_PENDING = and_(
    (orders.c.state == State.PENDING.value) & (orders.c.amount_minor > 0),
    (orders.c.paid_minor == 0) & (orders.c.refunded_minor == 0) & (orders.c.written_off_minor == 0),
    ~orders.c.watched & ~orders.c.imported & ~orders.c.has_attempts,
    orders.c.wait.is_(None) | (orders.c.wait == Wait.BRAKED.value),
)
_IS_PAYMENT = lines.c.kind == Kind.PAYMENT.value


def match_lines(shards: Shards, account: str | None, sample: ColumnElement[bool]) -> int:
    """Sort the lines into `pairs`, `fresh` and `work`, and return how many rows the first two have."""
    plain = shards.map(partial(_match_shard, account=account, are_mostly_new=_are_mostly_new(shards.space, sample)))
    gather_work(shards)
    shards.space.analyze(work, "seq")
    _place_strays(shards.space, account)
    return sum(plain)


def list_ids(space: Workspace) -> None:
    """Fill `leads` with a row for each id of the lines that have several."""
    query = select(lines.c.seq, lines.c.reference, lines.c.more).where(lines.c.more.is_not(None))
    after = -1
    while rows := space.conn.execute(query.where(lines.c.seq > after).order_by(lines.c.seq).limit(_PAGE)).all():
        listed = []
        for seq, reference, more in rows:
            further, related, *_ = json.loads(more)
            listed += [(seq, one, one not in related) for one in (reference, *further, *related)]
        space.load(leads, listed)
        after = rows[-1].seq


def gather_work(shards: Shards) -> None:
    """Add the lines that the shards have left to Python to `work`."""
    shards.gather(handed)
    shards.space.analyze(handed)
    send_to_work(shards.space, select(handed.c.seq))


def send_to_work(space: Workspace, seqs: Select[Any] | Sequence[int]) -> None:
    """Add these lines to `work`, to be compared in Python, unless they are there already."""
    listed = lines.c.seq.in_(seqs) if isinstance(seqs, Select) else among(lines.c.seq, seqs)
    theirs = select(lines, lines.c.order_no).where(listed, ~exists().where(work.c.seq == lines.c.seq))
    space.conn.execute(work.insert().from_select(work.c.keys(), theirs))


def _are_mostly_new(space: Workspace, sample: ColumnElement[bool]) -> bool:
    """Return whether most of these lines name an order with no recorded money."""
    money = select(ledger.c.id).where(ledger.c.order_no == lines.c.order_no).limit(1).scalar_subquery()
    sampled, known = space.conn.execute(select(func.count(), func.count(money)).where(sample)).one()
    return 2 * known < sampled


def _match_shard(shard: Shard, account: str | None, *, are_mostly_new: bool) -> int:
    """Fill `pairs` and `fresh`. No line fits both, so the likelier one goes first and the other sees the rest."""
    space, passes = shard.space, [partial(_pair_with_transactions, shard, account), partial(_pair_with_orders, shard)]
    is_left = shard.has(lines.c.order_no)
    for pair in reversed(passes) if are_mostly_new else passes:
        is_left = lines.c.seq.in_(left := pair(is_left))
    space.conn.execute(handed.insert().from_select(["seq"], left))
    space.conn.execute(pairs.delete().where(_HAS_NO_TRANSACTION))
    space.conn.execute(fresh.delete().where(_HAS_NO_ORDER))
    return space.count(pairs) + space.count(fresh)


def _has_an_id(condition: Callable[[Table], ColumnElement[bool]]) -> ColumnElement[bool]:
    """Return a condition on `lines`: one of the line's own ids is a ledger alias that passes `condition`."""
    outer = (lines, ledger)
    single = exists().where(aliases.c.alias == lines.c.reference, condition(aliases)).correlate(*outer)
    of_several = (leads.c.seq == lines.c.seq) & leads.c.own & (aliases.c.alias == leads.c.alias)
    return single | (lines.c.more.is_not(None) & exists().where(of_several, condition(aliases)).correlate(*outer))


def _pair_with_transactions(shard: Shard, account: str | None, which: ColumnElement[bool]) -> Select[int]:
    """Fill `pairs` with these lines and their known transactions, and select the `seq` of those that have none."""
    space = shard.space
    # No line can have been recorded under a later id, which spares most days any look at the records.
    last_listed = space.conn.scalar(select(func.max(statements.c.last_ledger_id))) or 0
    if space.conn.scalar(
        select(exists().where(statements.c.imported_at.is_(None), statements.c.withdrawn_by.is_(None)))
    ):
        last_listed = 2**62

    def is_listed(*how: ColumnElement[bool]) -> ColumnElement[bool]:
        its_lines = (records.c.transaction_id == ledger.c.id) & (records.c.statement_id > NO_STATEMENT)
        return (ledger.c.id <= last_listed) & exists().where(its_lines, *how).correlate(lines, ledger)

    at_ms, near_ms = type_coerce(ledger.c.at, BigInteger), SAME_TIME // MILLISECOND
    is_near = (lines.c.at_ms <= at_ms + near_ms) & (
        (ledger.c.timing == Timing.UNSTATED.value) | (lines.c.at_ms >= at_ms - near_ms)
    )
    shares_an_id = (ledger.c.reference == lines.c.reference) | _has_an_id(
        lambda found: found.c.transaction_id == ledger.c.id
    )
    # A line may say that a refund which had failed went through after all, which changes its order's money.
    other = ledger.alias("other")
    after_a_failure = exists().where(other.c.order_no == lines.c.order_no, other.c.kind == Kind.REFUND_REVERSAL.value)
    # Refunds may carry their payment's id, so for them an id alone is not enough.
    is_plain = case(
        (_IS_PAYMENT, ~is_listed(func.coalesce(records.c.reference, ledger.c.reference) != lines.c.reference)),
        else_=is_near & ~is_listed() & ~after_a_failure.correlate(lines),
    )
    is_the_shops = (
        _IS_PAYMENT & ~ledger.c.has_provider_id & (ledger.c.account.is_(None) | (ledger.c.account == account))
    )
    rule = case(
        (ledger.c.id.is_(None), null()),
        (shares_an_id, case((is_plain, MatchedBy.ID.value))),
        (is_the_shops & is_near & ~is_listed() & ~_has_an_id(lambda _: true()), MatchedBy.VALUES.value),
    )
    alike = (ledger.c[name] == lines.c[name] for name in ("kind", "amount_minor", "currency"))
    is_whole = ledger.c.unclaimed_case_id.is_(None) & ledger.c.whole_minor.is_(None)
    # IS TRUE keeps these out of the join's key: hashing the order number alone is twice as quick.
    agree = (ledger.c.order_no == lines.c.order_no) & and_(*alike).self_group().is_(true()) & is_whole
    found = select(
        ledger.c.id,
        *(column for column in lines.c if column.name in pairs.c and column is not lines.c.reference),
        func.nullif(lines.c.reference, ledger.c.reference).label("reference"),
        rule.label("rule"),
    )
    compared = space.evaluated_once(
        found.outerjoin_from(lines, ledger, agree & shard.has(ledger.c.order_no)).where(which)
    )
    # A line gets a row for each transaction that it is like, and their keys must differ.
    ledger_id = case((compared.c.rule.is_(None), -func.coalesce(compared.c.id, 0)), else_=compared.c.id).label("key")
    paired = select(ledger_id, *(compared.c[name] for name in pairs.c.keys()[1:])).order_by(ledger_id)
    space.conn.execute(pairs.insert().from_select(pairs.c.keys(), paired))
    space.analyze(pairs, "ledger_id")
    return select(pairs.c.seq).where(_HAS_NO_TRANSACTION)


def _pair_with_orders(shard: Shard, which: ColumnElement[bool]) -> Select[int]:
    """Fill `fresh` with those of these lines that pay all of an order with no money yet, and select the others."""
    space, pays, awaits_it = shard.space, orders.c.state == State.PENDING.value, AWAITS_ITS_PAYMENT
    if FindingKind.PAID_BUT_PENDING not in space.store.settings.reconcile.cases_instead:
        awaits_it |= IS_PLAINLY_PENDING
    has_history = exists().where(cases.c.order_no == orders.c.order_no) | has_failed_lines(orders.c.order_no)
    fits = and_(_IS_PAYMENT, *(orders.c[name] == lines.c[name] for name in ("amount_minor", "currency")))
    is_its_order = and_(
        orders.c.order_no == lines.c.order_no,
        # Hide this from the planner. If it expected few such orders, it would hold each line against all of them.
        func.coalesce(shard.has(orders.c.order_no) & awaits_it, false()),
        (fits & ~(pays & has_history)).self_group().is_(true()),
    )
    row: dict[str, ColumnElement[Any]] = {column.name: column for column in lines.c if column.name in fresh.c}
    row |= {"order_id": orders.c.id, "version": orders.c.version, "pays": pays}
    row["order_deadline"] = case((pays, func.coalesce(orders.c.deadline, orders.c.ended_deadline)))
    row["order_account"] = case((pays, orders.c.account))
    found = select(*row.values()).outerjoin_from(lines, orders, is_its_order).where(which)
    in_order = found.order_by(case((pays, orders.c.id + _AFTER_EVERY_ID), else_=space.order_of_updating(orders.c.id)))
    space.conn.execute(fresh.insert().from_select(list(row), in_order))
    space.analyze(fresh, "place", "order_id")
    # As conditions of the join, these would be looked up line by line.
    for is_known in (
        exists().where(ledger.c.order_no == fresh.c.order_no, shard.has(ledger.c.order_no)),
        exists().where(aliases.c.alias == fresh.c.reference),
        fresh.c.seq.in_(select(leads.c.seq).where(exists().where(aliases.c.alias == leads.c.alias))),
    ):
        space.conn.execute(fresh.update().where(~_HAS_NO_ORDER, is_known).values(order_id=None))
    return select(fresh.c.seq).where(_HAS_NO_ORDER)


def _place_strays(space: Workspace, account: str | None) -> None:
    """Find the order of each left-over line, and note in `carts` the orders that share a payment."""
    is_plain = (orders.c.order_no == work.c.order_no) & (orders.c.amount_minor == work.c.amount_minor)
    for rows in _pages(space, ~exists().where(is_plain)):
        concerned = orders_concerned(space.tx, [as_staged(row, account).movement for row in rows])
        found = [(row, numbers) for row, numbers in zip(rows, concerned, strict=True) if numbers]
        _place(space, {row.seq: numbers[0] for row, numbers in found if numbers[0] != row.subject})
        if together := [(order_no, min(numbers)) for _, numbers in found if len(numbers) > 1 for order_no in numbers]:
            space.load(carts, together)
    space.analyze(carts, "member")
    if space.conn.scalar(select(exists().where(work.c.subject.is_(None)))):
        _place_by_other_lines(space)
    _place_reversals(space, account)


def _place_reversals(space: Workspace, account: str | None) -> None:
    """Put a bank's reversal that names no order beside its payer's credit, or the credit alone would pay its order."""
    is_stray = (work.c.kind == Kind.CHARGEBACK.value) & work.c.subject.startswith(NO_ORDER)
    for rows in _pages(space, is_stray) if space.conn.scalar(select(exists().where(is_stray))) else ():
        alike = select(work).where(
            work.c.kind == Kind.PAYMENT.value, among(work.c.amount_minor, {row.amount_minor for row in rows})
        )
        subjects = {_payer_of(row, account): row.subject for row in space.conn.execute(alike.order_by(work.c.seq))}
        payers = {row.seq: _payer_of(row, account) for row in rows}
        _place(space, {seq: subjects[payer] for seq, payer in payers.items() if payer and payer in subjects})


def _payer_of(row: WorkRow, account: str | None) -> str | None:
    return payer_alias(as_staged(row, account).movement.payer, row.amount_minor, row.currency)


def _place_by_other_lines(space: Workspace) -> None:
    """Find orders through other lines of the run: a refund may name only its payment, whose line names the order."""
    placed = func.coalesce(work.c.subject, lines.c.order_no)
    named = select(lines.c.seq, lines.c.reference, placed.label("subject")).where(placed.is_not(None))
    found = named.outerjoin_from(lines, work, work.c.seq == lines.c.seq).subquery()
    by_further_ids = select(leads.c.alias, found.c.subject).join_from(leads, found, found.c.seq == leads.c.seq)
    every_id = select(found.c.reference, found.c.subject).union_all(by_further_ids)
    space.conn.execute(owners.insert().from_select(owners.c.keys(), every_id))
    space.analyze(owners, "alias")
    for rows in _pages(space, work.c.subject.is_(None)):
        subjects = defaultdict(set)
        wanted = {one for row in rows for one in _ids(row)}
        for alias, subject in space.conn.execute(select(owners).where(among(owners.c.alias, wanted))):
            subjects[alias].add(subject)
        sole = {row.seq: [min(subjects[one]) for one in _ids(row) if len(subjects[one]) == 1] for row in rows}
        _place(space, {row.seq: next(iter(sole[row.seq]), NO_ORDER + row.reference) for row in rows})


def _pages(space: Workspace, condition: ColumnElement[bool]) -> Iterator[Sequence[WorkRow]]:
    """Yield the rows of `work` that pass `condition`. Each query reads a bounded range, however few rows pass."""
    after = -1
    while True:
        stretch = select(work.c.seq).where(work.c.seq > after).order_by(work.c.seq).limit(_PAGE).subquery()
        if (last := space.conn.scalar(select(func.max(stretch.c.seq)))) is None:
            return
        if rows := space.conn.execute(select(work).where(work.c.seq.between(after + 1, last), condition)).all():
            yield rows
        after = last


def _ids(row: WorkRow) -> list[str]:
    further, related, *_ = json.loads(row.more) if row.more else ((), ())
    return [row.reference, *further, *related]


def _place(space: Workspace, subjects: dict[int, str]) -> None:
    if subjects:
        with space.loading():
            space.conn.execute(_SET_SUBJECT, [{"line": seq, "subject": subject} for seq, subject in subjects.items()])

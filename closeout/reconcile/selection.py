"""Selecting in SQL a run's subjects: the orders that may have a finding. It may select too many, but must miss none."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Exists,
    Select,
    and_,
    exists,
    false,
    func,
    or_,
    select,
    true,
    type_coerce,
    union,
)

from closeout.clock import to_ms
from closeout.errors import Invalid
from closeout.movements import Kind
from closeout.orders.cases import IS_OPEN, CaseKind
from closeout.orders.transition import DEADLINE
from closeout.reconcile.coverage import NO_ACCOUNT, Coverage, Span
from closeout.reconcile.debits import orders_with_pending_lines
from closeout.reconcile.matching import gather_work
from closeout.reconcile.runs import Action, FindingKind, Run
from closeout.reconcile.shares import Share, Shares
from closeout.reconcile.staging import NO_ORDER, StagedLine, as_staged
from closeout.reconcile.workspace import (
    Workspace,
    carts,
    fresh,
    handed,
    leads,
    lines,
    pairs,
    spans,
    subjects,
    work,
)
from closeout.store import Store
from closeout.store.bulk import copy_rows
from closeout.store.sql import among, materialized
from closeout.store.tables.cases import cases
from closeout.store.tables.ledger import NO_STATEMENT, ledger, records
from closeout.store.tables.orders import State, orders
from closeout.store.tables.reconcile import STILL_STANDING, findings

CHUNK_ORDERS = 250
CHUNK_LINES = 500
MOST_LINES_OF_AN_ORDER = 2000
_MOST_LISTED = 20_000

_PAID_MINOR, _REFUNDED_MINOR, _AMOUNT_MINOR = orders.c.paid_minor, orders.c.refunded_minor, orders.c.amount_minor
_PENDING, _CLOSED = orders.c.state == State.PENDING.value, orders.c.state == State.CLOSED.value
_AWAITS_SHIPMENT = (orders.c.state == State.PAID.value) & orders.c.shipment_ms.is_not(None)
_UNCLAIMED_SUBJECT = func.coalesce(ledger.c.order_no, NO_ORDER + ledger.c.reference)
_UNCLAIMED_SUBJECTS = (
    select(_UNCLAIMED_SUBJECT).join_from(ledger, cases, cases.c.id == ledger.c.unclaimed_case_id).where(IS_OPEN)
)


class Suspects(NamedTuple):
    """What may have a finding, besides the lines that are left over and what earlier runs left open."""

    now_ms: int
    orders: ColumnElement[bool]  # from `inconsistent_orders`
    payments: ColumnElement[bool]  # from `unlisted_payments`
    has_repeats: bool  # some line is like several transactions


def inconsistent_orders(store: Store, now_ms: int) -> ColumnElement[bool]:
    """Return a condition on `orders` that every order passes whose state may disagree with its sums.

    This is the run's one pass over all orders. It needs no file, so it is made while the files are read.
    """
    return _narrowed(store, orders.c.id, _is_inconsistent(now_ms, true()))


def unlisted_payments(
    store: Store, previous: Run | None, coverage: Coverage, covers: Sequence[Span]
) -> ColumnElement[bool]:
    """Return a condition on `ledger`: it is a payment that no statement has listed. Call it while lines are matched.

    Only payments that the previous run cannot have reported count: those near the period of this run's files, recently
    made, or recently recorded.
    """
    if not (starts := [start for listed in coverage.spans.values() for start, _ in listed]):
        return false()
    at_ms, wait_ms = type_coerce(ledger.c.at, BigInteger), coverage.wait_ms
    news: ColumnElement[bool] = true()
    if previous and previous.started_at and previous.ledger_mark is not None:
        near = [at_ms.between(start - wait_ms, end + wait_ms) for start, end in covers]
        news = or_(at_ms >= to_ms(previous.started_at) - wait_ms, ledger.c.id > previous.ledger_mark, *near)
    # Plus 0: if its statistics knew of no statement, the planner would read all records for each payment.
    is_a_line = records.c.statement_id + 0 > NO_STATEMENT
    is_listed = exists().where(records.c.transaction_id == func.coalesce(ledger.c.part_of, ledger.c.id), is_a_line)
    is_unlisted = and_(at_ms >= min(starts), news, ledger.c.kind == Kind.PAYMENT.value, ~is_listed)
    return _narrowed(store, ledger.c.id, is_unlisted)


def _narrowed(store: Store, key: Column[int], condition: ColumnElement[bool]) -> ColumnElement[bool]:
    """Return the condition as a list of the ids that pass it, or as it is if they are too many to list."""
    with store.read() as tx:
        ids = tx.conn.scalars(select(key).where(condition).limit(_MOST_LISTED + 1)).all()
    return among(key, ids) if len(ids) <= _MOST_LISTED else condition


def choose_subjects(shares: Shares, run: Run, previous: Run | None, coverage: Coverage, suspects: Suspects) -> int:
    """Fill `subjects`, add their matched lines to `work`, and return how many subjects there are."""
    space = shares.space
    covered_spans = [(account, *span) for account, listed in coverage.spans.items() for span in listed]
    shares.map(lambda share: _choose_in_share(share, covered_spans, suspects))
    shares.gather(subjects)
    queries = [select(work.c.subject), select(carts.c.member), *_unresolved(run, previous)]
    if len(run.files) > 1:
        queries.append(_sharing_an_id_across_files())
    (others,) = union(*queries).subquery().c
    space.conn.execute(subjects.insert().from_select(["subject"], select(others).except_(select(subjects))))
    shares.spread(subjects)
    shares.map(_hand_over_subjects)
    gather_work(shares)
    space.analyze(work, "subject")
    _refuse_crowded_orders(space)
    _gather_carts(space)
    return space.count(subjects)


def _choose_in_share(share: Share, covered_spans: Sequence[tuple[str, int, int]], suspects: Suspects) -> None:
    space = share.space
    with space.loading():
        copy_rows(space.conn, spans, spans.c.keys(), covered_spans)
    space.analyze(spans)
    queries = (
        _still_inconsistent(suspects.now_ms, suspects.orders & share.has(orders.c.order_no)),
        _still_unlisted(suspects.payments & share.has(ledger.c.order_no)),
        *_ambiguous(space, has_repeats=suspects.has_repeats),
    )
    space.conn.execute(subjects.insert().from_select(["subject"], union(*queries)))


def _hand_over_subjects(share: Share) -> None:
    """Leave all lines of a subject to Python, so that a rehearsal sees exactly what the real pass will."""
    space = share.space
    space.analyze(subjects, "subject")
    for table, key, owner in ((pairs, pairs.c.ledger_id, ledger), (fresh, fresh.c.order_id, orders)):
        of_a_subject = key.in_(select(owner.c.id).where(owner.c.order_no.in_(select(subjects))))
        theirs = (of_a_subject, table.c.order_no.in_(select(subjects)))
        if space.conn.scalar(select(func.max(key))) is not None:
            space.conn.execute(handed.insert().from_select(["seq"], select(table.c.seq).where(*theirs)))
            space.analyze(handed)
            space.conn.execute(table.delete().where(of_a_subject, table.c.seq.in_(select(handed))))


def most_at_stake(shares: Shares) -> int:
    """Return how many orders a run could change or open a case for."""
    space = shares.space
    known = space.count(subjects, orders.c.order_no == subjects.c.subject)
    return known + space.count(carts, carts.c.member != carts.c.lead) + shares.count(fresh, fresh.c.pays)


def chunks(space: Workspace, account: str | None) -> Iterator[dict[str, list[StagedLine]]]:
    """Yield the subjects with their lines, in chunks that fit a short transaction. An order's lines stay together."""
    size = select(func.count()).where(work.c.subject == subjects.c.subject).scalar_subquery()
    in_order = select(subjects.c.subject, size).order_by(subjects.c.subject).limit(CHUNK_ORDERS)
    after = ""
    while page := space.conn.execute(in_order.where(subjects.c.subject > after)).all():
        fitting = sum(total <= CHUNK_LINES for total in accumulate(count for _, count in page))
        chunk: dict[str, list[StagedLine]] = {subject: [] for subject, _ in page[: max(fitting, 1)]}
        for row in space.conn.execute(select(work).where(among(work.c.subject, chunk)).order_by(work.c.seq)).all():
            chunk[row.subject].append(as_staged(row, account))
        after = next(reversed(chunk))
        for member in space.conn.scalars(select(carts.c.member).where(among(carts.c.lead, chunk))).all():
            chunk.setdefault(member, [])
        yield chunk


def _ambiguous(space: Workspace, *, has_repeats: bool) -> Iterator[Select[Any]]:
    """Yield the orders whose lines and transactions SQL has not paired one to one."""
    for table, key in ((pairs, pairs.c.ledger_id), (fresh, fresh.c.order_id)):
        if space.conn.scalar(select(func.count() - func.count(key.distinct()))):
            yield select(table.c.order_no).where(key.in_(select(key).group_by(key).having(func.count() > 1)))
    if has_repeats:
        repeated = select(pairs.c.seq).group_by(pairs.c.seq).having(func.count() > 1)
        yield select(pairs.c.order_no).where(pairs.c.seq.in_(repeated))
        yield select(pairs.c.order_no).where(pairs.c.seq.in_(select(handed)))


def _sharing_an_id_across_files() -> Select[Any]:
    """Select the orders of lines that may be one payment, although two of the run's files name different orders."""
    named = (lines.c.file, lines.c.order_no)
    further = select(leads.c.alias, *named).join_from(leads, lines, lines.c.seq == leads.c.seq).where(leads.c.own)
    ids = select(lines.c.reference.label("alias"), *named).union_all(further).cte("ids")
    differ = (func.min(column) != func.max(column) for column in (ids.c.file, ids.c.order_no))
    shared = select(ids.c.alias).group_by(ids.c.alias).having(*differ)
    return select(ids.c.order_no).where(ids.c.alias.in_(shared), ids.c.order_no.is_not(None))


def _gather_carts(space: Workspace) -> None:
    """Put the lines of orders that share a payment under one subject, so that one chunk has them all."""
    if not space.conn.scalar(select(exists().select_from(carts))):
        return
    other = carts.alias()
    space.conn.execute(
        carts.delete().where(exists().where(other.c.member == carts.c.member, other.c.lead < carts.c.lead))
    )
    its_lead = select(func.min(carts.c.lead)).where(carts.c.member == work.c.subject).scalar_subquery()
    space.conn.execute(work.update().where(work.c.subject.in_(select(carts.c.member))).values(subject=its_lead))
    space.analyze(carts, "lead")
    is_member = exists().where(carts.c.member == subjects.c.subject)
    space.conn.execute(subjects.delete().where(is_member, ~exists().where(carts.c.lead == subjects.c.subject)))


def _refuse_crowded_orders(space: Workspace) -> None:
    crowded = (
        select(work.c.subject, func.count()).group_by(work.c.subject).having(func.count() > MOST_LINES_OF_AN_ORDER)
    )
    for subject, count in space.conn.execute(crowded.limit(1)).all():
        raise Invalid(
            "crowded_order",
            "%(count)s lines name the order %(order_no)r, and the limit is %(limit)s. Nothing was changed."
            " Check which column holds the order number.",
            count=count,
            order_no=subject.strip(),
            limit=MOST_LINES_OF_AN_ORDER,
        )


def _still_inconsistent(now_ms: int, which: ColumnElement[bool]) -> Select[Any]:
    """Select those of these orders whose state and sums disagree, unless a line in `fresh` brings their payment."""
    in_any_period = _is_inconsistent(now_ms, false()).label("in_any_period")
    query = select(orders.c.order_no, orders.c.account, orders.c.paid_at, in_any_period)
    query = query.where(which, ~exists().where(fresh.c.order_id == orders.c.id))
    few = materialized(query, "inconsistent")
    return select(few.c.order_no).where(few.c.in_any_period | _is_covered(few.c.account, few.c.paid_at))


def _is_inconsistent(now_ms: int, must_be_listed: ColumnElement[bool]) -> ColumnElement[bool]:
    """Return a condition on `orders`: the order's state and its sums disagree."""
    overdue = DEADLINE + orders.c.grace_ms <= now_ms
    kept_minor = _PAID_MINOR - _REFUNDED_MINOR
    paid_elsewhere = (_PAID_MINOR == 0) & must_be_listed
    return or_(
        _PENDING & ((orders.c.covered_minor < _PAID_MINOR) | overdue),
        _CLOSED
        & (kept_minor > orders.c.kept_minor)
        & (orders.c.watched | (orders.c.late.is_(None) & (_PAID_MINOR >= _AMOUNT_MINOR))),
        ~_PENDING
        & ~_CLOSED
        & (_PAID_MINOR + orders.c.written_off_minor < _AMOUNT_MINOR)
        & ((_PAID_MINOR > 0) | paid_elsewhere),
        _AWAITS_SHIPMENT & (_REFUNDED_MINOR > 0) & (kept_minor <= 0),
        orders.c.watched & (kept_minor > _AMOUNT_MINOR),
    )


def _unresolved(run: Run, previous: Run | None) -> Iterator[Select[Any]]:
    """Yield queries for the subjects that earlier runs left open: with a case, a waiting finding or a waiting line."""
    kinds = [kind.value for kind in (*FindingKind, CaseKind.TAKEN_BACK) if kind != FindingKind.UNKNOWN_ORDER]
    ours = among(cases.c.kind, kinds)
    yield select(cases.c.order_no).where(IS_OPEN, ours, cases.c.order_no.is_not(None))
    yield orders_with_pending_lines()
    stands, is_unknown = findings.c.listed_until == STILL_STANDING, findings.c.kind == FindingKind.UNKNOWN_ORDER.value
    yield select(findings.c.subject).where(stands, ~is_unknown)
    if previous:
        yield select(findings.c.subject).where(
            findings.c.run_id == previous.id, findings.c.action == Action.WAITING.value
        )
    if run.is_overall:
        # Money that already has an `unknown_order` finding is not compared again, however much of it there is.
        yield _UNCLAIMED_SUBJECTS.where(~exists().where(findings.c.subject == _UNCLAIMED_SUBJECT, stands, is_unknown))


def _still_unlisted(which: ColumnElement[bool]) -> Select[Any]:
    """Select the orders of those of these payments that no line in `pairs` lists, though a statement should."""
    payments = select(ledger.c.order_no, ledger.c.account, ledger.c.at)
    payments = payments.where(~exists().where(pairs.c.ledger_id == ledger.c.id), which)
    # Few are left by now. Left to itself, the planner may join all payments to their orders first, or read all orders.
    few = materialized(payments, "unlisted")
    is_covered = _is_covered(func.coalesce(few.c.account, orders.c.account), few.c.at).correlate(few, orders)
    its_order = select(orders.c.id).where(orders.c.order_no == few.c.order_no, is_covered).correlate(few)
    return select(few.c.order_no).where(its_order.scalar_subquery().is_not(None))


def _is_covered(account: ColumnElement[Any], at: ColumnElement[Any]) -> Exists:
    its_own = spans.c.account == func.coalesce(account, NO_ACCOUNT)
    return exists().where(and_(its_own, spans.c.from_ms <= at, at < spans.c.until_ms))

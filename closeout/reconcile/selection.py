"""Selecting in SQL a run's subjects: the orders that may have a finding. It may select too many, but must miss none."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

from sqlalchemy import (
    Select,
    exists,
    func,
    select,
    union,
)

from closeout.errors import Invalid
from closeout.orders.cases import IS_OPEN, CaseKind
from closeout.reconcile.coverage import Coverage
from closeout.reconcile.debits import orders_with_pending_lines
from closeout.reconcile.matching import gather_work
from closeout.reconcile.runs import Action, FindingKind, Run
from closeout.reconcile.shards import Shard, Shards
from closeout.reconcile.staging import NO_ORDER, StagedLine, as_staged
from closeout.reconcile.suspects import Suspects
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
from closeout.store.sql import among
from closeout.store.tables.cases import cases
from closeout.store.tables.ledger import ledger
from closeout.store.tables.orders import orders
from closeout.store.tables.reconcile import STILL_STANDING, findings

CHUNK_ORDERS = 250
CHUNK_LINES = 500
MOST_LINES_OF_AN_ORDER = 2000

_UNCLAIMED_SUBJECT = func.coalesce(ledger.c.order_no, NO_ORDER + ledger.c.reference)
_UNCLAIMED_SUBJECTS = (
    select(_UNCLAIMED_SUBJECT).join_from(ledger, cases, cases.c.id == ledger.c.unclaimed_case_id).where(IS_OPEN)
)


def choose_subjects(shards: Shards, run: Run, previous: Run | None, coverage: Coverage, suspects: Suspects) -> int:
    """Fill `subjects`, add their matched lines to `work`, and return how many subjects there are."""
    space = shards.space
    covered_spans = [(account, *span) for account, listed in coverage.spans.items() for span in listed]
    shards.map(lambda shard: _choose_in_shard(shard, covered_spans, suspects))
    shards.gather(subjects)
    queries = [select(work.c.subject), select(carts.c.member), *_unresolved(run, previous)]
    if len(run.files) > 1:
        queries.append(_sharing_an_id_across_files())
    (others,) = union(*queries).subquery().c
    space.conn.execute(subjects.insert().from_select(["subject"], select(others).except_(select(subjects))))
    shards.spread(subjects)
    shards.map(_hand_over_subjects)
    gather_work(shards)
    space.analyze(work, "subject")
    _refuse_crowded_orders(space)
    _gather_carts(space)
    return space.count(subjects)


def _choose_in_shard(shard: Shard, covered_spans: Sequence[tuple[str, int, int]], suspects: Suspects) -> None:
    space = shard.space
    space.load(spans, covered_spans)
    space.analyze(spans)
    queries = (
        *suspects.left_in(shard),
        *_ambiguous(space, has_repeats=suspects.has_repeats),
    )
    space.conn.execute(subjects.insert().from_select(["subject"], union(*queries)))


def _hand_over_subjects(shard: Shard) -> None:
    """Leave all lines of a subject to Python, so that a rehearsal sees exactly what the real pass will."""
    space = shard.space
    space.analyze(subjects, "subject")
    for table, key, owner in ((pairs, pairs.c.ledger_id, ledger), (fresh, fresh.c.order_id, orders)):
        of_a_subject = key.in_(select(owner.c.id).where(owner.c.order_no.in_(select(subjects))))
        theirs = (of_a_subject, table.c.order_no.in_(select(subjects)))
        if space.conn.scalar(select(func.max(key))) is not None:
            space.conn.execute(handed.insert().from_select(["seq"], select(table.c.seq).where(*theirs)))
            space.analyze(handed)
            space.conn.execute(table.delete().where(of_a_subject, table.c.seq.in_(select(handed))))


def most_at_stake(shards: Shards) -> int:
    """Return how many orders a run could change or open a case for."""
    space = shards.space
    known = space.count(subjects, orders.c.order_no == subjects.c.subject)
    return known + space.count(carts, carts.c.member != carts.c.lead) + shards.count(fresh, fresh.c.pays)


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

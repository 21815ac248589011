"""Comparing one chunk of a run's orders in one transaction: record their lines, fix what is safe, and list findings."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import ColumnElement, func, select

from closeout.money import MAX_MINOR
from closeout.movements import OUTWARD, Kind, Route
from closeout.orders.actions import audit_entry, close_now
from closeout.orders.cases import (
    IS_OPEN,
    Case,
    CaseKind,
    cases_by_order,
    cases_of_orders,
    end_cases,
    open_cases,
    revise_case,
)
from closeout.orders.evaluation import evaluate_orders
from closeout.orders.events import shop_listens
from closeout.orders.ledger.entries import Balance, Entry
from closeout.orders.ledger.mentions import suggested_by
from closeout.orders.ledger.records import Origin, PayoutMatch
from closeout.orders.ledger.transactions import Transaction
from closeout.orders.lookup import as_record
from closeout.orders.model import Order, orders_by_id, orders_by_number
from closeout.orders.payments import recompute_money
from closeout.orders.transition import annotate, on_timer
from closeout.orders.verdicts import verdict_for
from closeout.reconcile.coverage import Coverage
from closeout.reconcile.debits import ids_set_aside, set_aside
from closeout.reconcile.diagnosis import Discrepancy, OrderFacts, Rules, diagnose, lacks_a_line
from closeout.reconcile.findings import Row, money_side, order_side
from closeout.reconcile.runs import FIXES, Action, FindingKind, Run, Trigger
from closeout.reconcile.staging import NO_ORDER, StagedLine
from closeout.shop.sources.untracked import untracked_among
from closeout.store import Tx
from closeout.store.sql import among
from closeout.store.tables.audit import audit
from closeout.store.tables.cases import cases
from closeout.store.tables.orders import CloseReason, State, Wait
from closeout.timeouts.backlog import paused_among
from closeout.timeouts.closing import time_out_in

# A run that starts by itself during a burst of timeouts must not stop them all, so these do not count for its brake.
_JUST_DUE = timedelta(minutes=1)
_ATTENDED = (Trigger.COMMAND, Trigger.PAGE)

Diagnosed = list[tuple[OrderFacts, list[Discrepancy]]]

Chunk = Mapping[str, Sequence[StagedLine]]


@dataclass(frozen=True, slots=True)
class PassContext:
    """What all chunks of one pass over a run's subjects have in common."""

    run: Run
    coverage: Coverage
    rehearsal: bool
    files: Sequence[Origin]  # for each of the run's files, what its lines have in common
    file_names: Mapping[int | None, str]
    own_brakes: Collection[int]  # the runs whose brake does not stop this one
    payouts: Mapping[Origin, PayoutMatch]  # the lines that are gateways' payouts reaching this account
    unconfirmed: Collection[str] = ()  # main ids of this chunk's payment lines that the gateway does not confirm


def compare_chunk(tx: Tx, chunk: Chunk, context: PassContext) -> tuple[list[Row], set[str]]:
    """Record a chunk's lines and act on what is wrong. Return the findings, and every subject that was compared."""
    rules = Rules(tx.settings.reconcile, context.coverage, tx.now)
    recorded = record_chunk(tx, chunk, context, rules)
    compared = [(facts, discrepancies) for facts in recorded.order_facts if (discrepancies := diagnose(facts, rules))]
    acted_on = [(facts, discrepancies) for facts, discrepancies in compared if not facts.order.watched]
    _end_found_payments(tx, recorded.order_facts)
    _align_cases(tx, compared)
    _close_refunded(tx, acted_on, context)
    _close_overdue(tx, acted_on, context)
    rows = [_of_order(tx, facts, discrepancies, context) for facts, discrepancies in compared]
    rows += [_of_unclaimed(subject, entries, context) for subject, entries in recorded.unclaimed.items()]
    rows += [
        _of_unclaimed(subject, entries, context, Action.SET_ASIDE)
        for subject, entries in recorded.set_aside.items()
        if subject not in recorded.unclaimed
    ]
    rows.sort(key=lambda row: row["subject"])
    count_lines(rows, recorded.lines)
    if not context.rehearsal:
        link_audit_rows(tx, [row for row in rows if row["order_id"] and row["action"] != Action.WAITING])
    return rows, {*chunk, *(facts.order.order_no for facts in recorded.order_facts), *recorded.unclaimed}


def finding_row(context: PassContext, subject: str, discrepancy: Discrepancy, **more: object) -> Row:
    return {
        "run_id": context.run.id,
        "kind": discrepancy.kind.value,
        "action": discrepancy.action.value,
        "subject": subject,
        "order_no": None if subject.startswith(NO_ORDER) else subject,
        "order_id": None,
        "fix": None,
        "brakes": False,
        "amount_minor": discrepancy.amount_minor and min(abs(discrepancy.amount_minor), MAX_MINOR),
        "currency": discrepancy.currency,
        "params": dict(discrepancy.params),
        "order_side": None,
        "money_side": [],
        "lines": 0,
        "case_id": None if context.rehearsal else discrepancy.case_id,
        "case_kind": None if discrepancy.case_kind == discrepancy.kind else discrepancy.case_kind,
        "audit_id": None,
        "line_money": None,
        "listed_until": None,
    } | more


def link_audit_rows(tx: Tx, rows: Sequence[Row]) -> None:
    """Set each finding's `audit_id`: to the audit row of its fix, or else to that of its case being opened."""
    for prefix, linked in (("order.", [r for r in rows if r["fix"]]), ("case.", [r for r in rows if not r["fix"]])):
        if linked:
            theirs = among(audit.c.order_no, [row["order_no"] for row in linked]) & audit.c.action.startswith(prefix)
            query = select(audit.c.order_no, func.max(audit.c.id)).where(theirs).group_by(audit.c.order_no)
            newest = {order_no: audit_id for order_no, audit_id in tx.conn.execute(query)}  # noqa: C416
            for row in linked:
                row["audit_id"] = newest.get(row["order_no"])


def count_lines(rows: Sequence[Row], lines: Sequence[tuple[StagedLine, list[str]]]) -> None:
    """Count each line toward the first of its subjects that has a finding."""
    by_subject = {row["subject"]: row for row in rows}
    sums = defaultdict[str, Counter[tuple[int, str]]](Counter)
    for line, subjects in lines:
        movement = line.movement
        for sharer in by_subject.keys() & subjects[1:]:
            by_subject[sharer]["line_money"] = []
        if (subject := next((one for one in subjects if one in by_subject), None)) and not movement.running_total:
            by_subject[subject]["lines"] += 1
            sums[subject][line.file, movement.currency] += movement.amount_minor * (
                -1 if movement.kind in OUTWARD else 1
            )
    for subject, its_sums in sums.items():
        by_subject[subject]["line_money"] = [[*key, amount_minor] for key, amount_minor in its_sums.items()]


def _end_found_payments(tx: Tx, order_facts: Sequence[OrderFacts]) -> None:
    with_case = ((facts, facts.open_case(CaseKind.MISSING_PAYMENT)) for facts in order_facts)
    end_cases(tx, [case.id for one, case in with_case if case and not lacks_a_line(one.order, one.entries)])


def _align_cases(tx: Tx, compared: Diagnosed) -> None:
    to_open = {}
    for facts, discrepancies in compared:
        still_open = {case.key: case for case in facts.cases if case.resolved_at is None}
        for discrepancy in (discrepancy for discrepancy in discrepancies if discrepancy.needs_case):
            new = discrepancy.new_case(facts.order.order_no)
            if (case := still_open.get(new.key)) is None:
                to_open[new.key] = (new, discrepancy)
                facts.troubled = True
                continue
            discrepancy.case_id = case.id
            if (case.amount_minor, case.params) != (new.amount_minor, new.params):
                revise_case(tx, case, new.amount_minor, new.params)
    for case in open_cases(tx, [new for new, _ in to_open.values()]):
        to_open[case.key][1].case_id = case.id


def _to_close(compared: Diagnosed, kind: FindingKind) -> list[tuple[OrderFacts, Discrepancy]]:
    return [
        (one, discrepancy)
        for one, discrepancies in compared
        for discrepancy in discrepancies
        if (discrepancy.kind, discrepancy.action) == (kind, "closed")
    ]


def _close_refunded(tx: Tx, compared: Diagnosed, context: PassContext) -> None:
    if refunded := [facts.order for facts, _ in _to_close(compared, FindingKind.REFUNDED_BUT_OPEN)]:
        entry = audit_entry("order.force_closed", CloseReason.REFUNDED, run=context.run.id)
        close_now(tx, refunded, CloseReason.REFUNDED, entry)


def _close_overdue(tx: Tx, compared: Diagnosed, context: PassContext) -> None:
    if not (overdue := _to_close(compared, FindingKind.OVERDUE_UNPAID)):
        return
    freed = [facts.order for facts, _ in overdue if facts.order.braked_by in context.own_brakes]
    annotate(tx, [order.id for order in freed], {"braked_by": None})
    annotate(tx, [order.id for order in freed if order.wait == Wait.BRAKED], on_timer())
    outcome = time_out_in(tx, [facts.order.id for facts, _ in overdue])
    closed, asking = set(outcome.closed), set(outcome.asking)
    for facts, discrepancy in overdue:
        order = facts.order
        if order.id in asking:
            discrepancy.params = {"cause": "asking"}
            discrepancy.action = Action.CLOSED if context.rehearsal else Action.WAITING
        elif order.id in outcome.outage:
            discrepancy.action, discrepancy.params = Action.WAITING, {"cause": Wait.OUTAGE.value}
        elif order.id not in closed:
            cause = Wait.ASKING if order.wait == Wait.REREAD else order.wait or Wait.BRAKED
            discrepancy.action, discrepancy.params = Action.WAITING, {"cause": str(cause)}


def _of_order(tx: Tx, facts: OrderFacts, discrepancies: Sequence[Discrepancy], context: PassContext) -> Row:
    order, first = facts.order, discrepancies[0]
    fix = (
        None
        if order.watched
        else next((discrepancy.action.value for discrepancy in discrepancies if discrepancy.action in FIXES), None)
    )
    if order.watched and not context.run.dry_run and first.action in FIXES:
        first.params = {**first.params, "cause": "watched", "would": first.action.value}
        first.action = Action.CASE if first.case_id or first.needs_case else Action.WAITING
    just_due = first.kind == FindingKind.OVERDUE_UNPAID and order.due_at and tx.now - order.due_at < _JUST_DUE
    return finding_row(
        context,
        order.order_no,
        first,
        order_id=order.id,
        fix=fix,
        brakes=facts.troubled or (fix is not None and (context.run.trigger in _ATTENDED or not just_due)),
        order_side=order_side(facts.before, State.CLOSED.value if fix == Action.CLOSED else order.state),
        money_side=money_side(facts.entries, context.file_names),
    )


def _of_unclaimed(subject: str, entries: Sequence[Entry], context: PassContext, action: Action = Action.CASE) -> Row:
    currency, case_id = entries[0].currency, entries[-1].unclaimed_case_id
    discrepancy = Discrepancy(
        FindingKind.UNKNOWN_ORDER, action, Balance.of(entries, currency).net_minor, currency, {}, case_id
    )
    return finding_row(context, subject, discrepancy, money_side=money_side(entries, context.file_names))


@dataclass(frozen=True, slots=True)
class RecordedChunk:
    order_facts: list[OrderFacts]
    unclaimed: dict[str, list[Entry]]  # by subject; only money whose case is still open
    set_aside: dict[str, list[Entry]]  # by subject; credits that a rule has accepted
    lines: list[tuple[StagedLine, list[str]]]  # each with the subjects that its money went to


def record_chunk(tx: Tx, chunk: Chunk, context: PassContext, rules: Rules) -> RecordedChunk:
    """Record all of a chunk's lines in the ledger, then evaluate each order once and gather the facts about it."""
    staged = {line.origin(context.files): line for listed in chunk.values() for line in listed}
    names = {subject.removeprefix(NO_ORDER) for subject in chunk}
    ids = {one for line in staged.values() for one in (*line.movement.ids, *line.movement.related_ids)}
    tx.lock_names({*names, *ids, *ids_set_aside(tx, names)})
    known = orders_by_number(tx, [subject for subject in chunk if not subject.startswith(NO_ORDER)], lock=True)
    earlier_cases = {case.id: case for case in cases_of_orders(tx, list(known))}
    owners = {origin: line.subject for origin, line in staged.items()}
    to_record, waiting = set_aside(
        tx, [(line.movement, origin) for origin, line in staged.items()], known, context.unconfirmed, owners
    )
    new = [as_record(movement, Route.STATEMENT, tx.now, origin) for movement, origin in to_record]
    for record, (_, origin) in zip(new, to_record, strict=True):
        record.payout = context.payouts.get(origin)
    recorded = recompute_money(tx, new, names=names, evaluate=False)
    known = {order_no: recorded.orders[order_no] for order_no in recorded.changed} | known
    entries = defaultdict[str, list[Entry]](list)
    for entry in (entry for transaction in recorded.transactions for entry in transaction.entries):
        entries[_subject_of(entry)].append(entry)
    history = cases_by_order(tx, list(known))
    odd = [order for no, order in known.items() if history[no] or not _is_plainly_right(order, entries[no])]
    order_facts = _evaluated(tx, odd, entries, history, recorded.changed, rules) if odd else []
    suggested = _suggested_orders(tx, recorded.transactions)
    for facts in order_facts:
        facts.suggested_in = suggested.get(facts.order.order_no)
        facts.unconfirmed = waiting.get(facts.order.order_no, ())
        facts.troubled = any(_is_new_trouble(case, earlier_cases.get(case.id)) for case in facts.cases)
    subjects = {
        record.origin[:2]: [_subject_of(entry) for entry in transaction.entries]
        for transaction in recorded.transactions
        for record in transaction.records
        if record.origin
    }
    lines = [(line, subjects.get(origin[:2], [line.subject])) for origin, line in staged.items()]
    concerned = {*chunk, *(subject for _, listed in lines for subject in listed)}
    strays = {one: entries[one] for one in sorted(concerned)}
    by_rule = ~IS_OPEN & cases.c.key.contains(":rule:")
    return RecordedChunk(order_facts, _in_cases(tx, strays, IS_OPEN), _in_cases(tx, strays, by_rule), lines)


def _suggested_orders(tx: Tx, transactions: Sequence[Transaction]) -> dict[str, int]:
    """Return the orders that an unallocated payment mentions, each with that payment's case if it is open."""
    mentioned = [
        (order_no, case_id)
        for transaction in transactions
        if transaction.kind == Kind.PAYMENT and (case_id := transaction.entries[-1].unclaimed_case_id)
        for order_no in suggested_by(transaction.records)
    ]
    theirs = select(cases.c.id).where(among(cases.c.id, [case_id for _, case_id in mentioned]), IS_OPEN)
    still_open = set(tx.conn.scalars(theirs)) if mentioned else set()
    return {order_no: case_id for order_no, case_id in mentioned if case_id in still_open}


def _subject_of(entry: Entry) -> str:
    return entry.order_no or NO_ORDER + entry.reference


def _is_plainly_right(order: Order, entries: Sequence[Entry]) -> bool:
    """Return whether the order is paid, by one payment of its amount that a statement line confirms."""
    if order.state in (State.PENDING, State.CLOSED) or order.awaits_collection or len(entries) != 1:
        return False
    (entry,) = entries
    agreed = entry.line is not None and (entry.line.amount_minor, entry.line.currency) == (
        entry.transaction_minor,
        entry.currency,
    )
    return agreed and (entry.kind, entry.amount_minor, entry.currency) == (
        Kind.PAYMENT,
        order.amount_minor,
        order.currency,
    )


def _is_new_trouble(case: Case, before: Case | None) -> bool:
    is_more_owed = before and case.kind == CaseKind.REFUND_DUE and (case.amount_minor or 0) > (before.amount_minor or 0)
    return case.resolved_at is None and (before is None or bool(is_more_owed))


def _evaluated(
    tx: Tx,
    before: Sequence[Order],
    entries: Mapping[str, list[Entry]],
    history: Mapping[str | None, list[Case]],
    gained: set[str],
    rules: Rules,
) -> list[OrderFacts]:
    """Let the orders' money have its usual effect, unless the rules leave that to a person, and return the facts."""
    # An order that was once left to a person is not fixed automatically until new money arrives.
    theirs = {no for no, listed in history.items() if any(case.kind == CaseKind.PAID_BUT_PENDING for case in listed)}
    ours = [order.id for order in before if order.order_no in gained or order.order_no not in theirs]
    verdicts = evaluate_orders(tx, ours, withhold=rules.withholds)
    changed = [order.id for order in before if order.order_no in verdicts or order.order_no in gained]
    after = {order.id: order for order in orders_by_id(tx, changed)}
    if watched := [order for order in before if order.watched]:
        listens = shop_listens(tx)
        for order in watched:
            balance = Balance.of(entries[order.order_no], order.currency)
            if verdict := verdict_for(order, balance, tx.now, shop_listens=listens):
                verdicts[order.order_no] = verdict
    history = cases_by_order(tx, [order.order_no for order in before])
    paused = paused_among(tx, [order.id for order in before])
    untracked = untracked_among(tx, before)
    return [
        OrderFacts(
            before=order,
            order=after.get(order.id, order),
            entries=entries[order.order_no],
            cases=history[order.order_no],
            verdict=verdicts.get(order.order_no),
            gained=order.order_no in gained,
            paused=order.id in paused,
            untracked=order.id in untracked,
            troubled=False,
        )
        for order in before
    ]


def _in_cases(tx: Tx, strays: Mapping[str, list[Entry]], which: ColumnElement[bool]) -> dict[str, list[Entry]]:
    """Return, by subject, the unallocated rows whose case passes a condition."""
    case_ids = {entry.unclaimed_case_id for listed in strays.values() for entry in listed if entry.unclaimed_case_id}
    if not case_ids:
        return {}
    passing = set(tx.conn.scalars(select(cases.c.id).where(among(cases.c.id, case_ids), which)))
    waiting = {subject: [e for e in listed if e.unclaimed_case_id in passing] for subject, listed in strays.items()}
    return {subject: listed for subject, listed in waiting.items() if listed}

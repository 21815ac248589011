"""Recording the lines in `fresh`: new transactions, each the whole payment of its order.

A line that pays a pending order also makes it paid, with the same audit rows, event and finding that `comparison` would
have written.
"""

import threading
from collections.abc import Sequence
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Select, bindparam, exists, false, func, literal, null, select

from closeout.movements import Kind, Route
from closeout.orders.plain_payments import COUNT_AS_PAID, count_and_pay
from closeout.reconcile.comparison import PassContext
from closeout.reconcile.line_records import by_file, insert_records, statement_id, widen_ranges
from closeout.reconcile.matching import AWAITS_ITS_PAYMENT, IS_PLAINLY_PENDING
from closeout.reconcile.runs import RECONCILE, Action, FindingKind
from closeout.reconcile.workspace import LINES_OF_A_FILE, Workspace, fresh, leads
from closeout.services.audit import log as audit_log
from closeout.settings import DEFAULT_ACCOUNT
from closeout.store import Tx
from closeout.store.bulk import next_id_ranges
from closeout.store.json_text import Rfc3339, json_text
from closeout.store.prepared import Prepared
from closeout.store.sql import NOW, among
from closeout.store.tables.audit import audit
from closeout.store.tables.ledger import aliases, ledger
from closeout.store.tables.orders import State, orders
from closeout.store.tables.reconcile import findings
from closeout.store.writes import delete_and_read, inserting_new

_IN_STEP = fresh.c.place.between(bindparam("first"), bindparam("last"))
_ITS_ID = fresh.c.place + bindparam("offset", type_=BigInteger)
# Two connections that drew at the same moment would get thousands of ranges of one id.
_drawing_ids = threading.Lock()
_BY_ORDER = select(fresh.c.order_id, fresh.c.version).where(_IN_STEP).order_by(fresh.c.order_id).subquery()


def _is_unchanged(condition: ColumnElement[bool]) -> ColumnElement[bool]:
    # IS TRUE keeps the planner from walking the index of all pending orders.
    unchanged = ((orders.c.version == _BY_ORDER.c.version) & condition).self_group().is_(True)
    return (orders.c.id == _BY_ORDER.c.order_id) & unchanged


_COUNT = Prepared(orders.update().where(_is_unchanged(AWAITS_ITS_PAYMENT)).values(COUNT_AS_PAID), read=[orders.c.id])
_LOCK = Prepared(
    select(orders.c.id).where(_is_unchanged(IS_PLAINLY_PENDING)).order_by(orders.c.id + 0).with_for_update(of=orders)
)


class NewPayments:
    """Records one step of `fresh` at a time, given by its first and last `place` and its number of lines.

    Each method returns the `seq` of the lines that it skipped, since their order or their id has been used meanwhile.
    """

    def __init__(self, space: Workspace, context: PassContext, *, has_leads: bool) -> None:
        self._space, self._context = space, context
        self._skip_taken = Prepared(fresh.delete().where(_IN_STEP, _has_a_taken_id(has_leads)), read=[fresh.c.seq])
        self._inserts = _ledger_inserts(context, has_leads)
        self._audit = audit_log.PreparedRows("money.recorded", _audit_rows(context))
        self._add_findings = _findings_insert(space, context)

    def record(self, first: int, last: int, count: int) -> list[int]:
        """Record payments of orders that count as paid already."""
        with self._space.writing(RECONCILE, may_be_redone=True) as tx:
            counted, skipped = self._claim(tx, _COUNT, first, last, count)
            if counted:
                widen_ranges(tx, self._context, *self._add_transactions(tx, first, last))
        return skipped

    def record_and_pay(self, first: int, last: int, count: int) -> list[int]:
        """Record payments of pending orders, and make those paid."""
        with self._space.writing(RECONCILE) as tx:
            locked, skipped = self._claim(tx, _LOCK, first, last, count)
            if locked:
                ids = self._add_transactions(tx, first, last)
                count_and_pay(tx, locked)
                self._add_findings.run(tx.conn, first=first, last=last)
                widen_ranges(tx, self._context, *ids)
        return skipped

    def rehearse_paying(self, first: int, last: int) -> None:
        """Store the findings of `record_and_pay`, and change nothing else."""
        with self._space.writing(RECONCILE) as tx:
            self._add_findings.run(tx.conn, first=first, last=last)

    def _claim(self, tx: Tx, locking: Prepared, first: int, last: int, count: int) -> tuple[list[int], list[int]]:
        """Lock a step's unchanged orders and drop its other lines. Return the orders' ids and those lines' `seq`."""
        skipped = self._skip_taken.column(tx.conn, first=first, last=last)
        order_ids = locking.column(tx.conn, first=first, last=last, now=tx.now_ms)
        if len(order_ids) + len(skipped) < count:
            changed = fresh.delete().where(fresh.c.place.between(first, last), ~among(fresh.c.order_id, order_ids))
            skipped += [row.seq for row in delete_and_read(tx.conn, changed)]
        return order_ids, skipped

    def _add_transactions(self, tx: Tx, first: int, last: int) -> tuple[int, int]:
        """Write the ledger's rows and the audit rows, and return the first and the last id of the transactions."""
        with _drawing_ids:
            ranges = next_id_ranges(tx.conn, ledger, last - first + 1)
        place = first
        for ids in ranges:
            for insert in self._inserts:
                insert.run(tx.conn, first=place, last=place + len(ids) - 1, offset=ids[0] - place, now=tx.now_ms)
            place += len(ids)
        self._audit.record(tx, first=first, last=last)
        return ranges[0][0], ranges[-1][-1]


def _has_a_taken_id(has_leads: bool) -> ColumnElement[bool]:
    """Return a condition on `fresh`: since matching, money has been recorded under one of the line's ids."""

    def is_taken(one: ColumnElement[str]) -> ColumnElement[bool]:
        # A scalar subquery is looked up row by row. For EXISTS, the planner may read every alias in each step.
        holder = select(aliases.c.transaction_id).where(aliases.c.alias == one).correlate(fresh, leads)
        return holder.limit(1).scalar_subquery().is_not(None)

    further = exists().where(leads.c.seq == fresh.c.seq, is_taken(leads.c.alias)).correlate(fresh)
    return is_taken(fresh.c.reference) | (further if has_leads else false())


def _ledger_inserts(context: PassContext, has_leads: bool) -> Sequence[Prepared]:
    row: dict[str, ColumnElement[Any]] = {
        **{name: fresh.c[name] for name in ("order_no", "reference", "amount_minor", "currency", "timing")},
        "kind": literal(Kind.PAYMENT.value),
        "account": literal(context.run.account, ledger.c.account.type),
        "at": fresh.c.at_ms,
        "recorded_at": NOW,
    }
    theirs = select(_ITS_ID).where(_IN_STEP)
    single = theirs.add_columns(fresh.c.reference).where(fresh.c.more.is_(None))
    several = theirs.add_columns(leads.c.alias).where(leads.c.seq == fresh.c.seq, fresh.c.more.is_not(None))
    inserts = [
        ledger.insert().from_select(["id", *row], theirs.add_columns(*row.values())),
        insert_records(context, theirs, fresh, arrival=0, rule=null(), reference=null()),
        *(aliases.insert().from_select(["transaction_id", "alias"], ids) for ids in (single, several)[: 1 + has_leads]),
    ]
    return [Prepared(insert) for insert in inserts]


def _audit_rows(context: PassContext) -> Select[Any, str, str]:
    detail = {
        "kind": Kind.PAYMENT.value,
        **{name: fresh.c[name] for name in ("reference", "amount_minor", "currency")},
        "at": Rfc3339(fresh.c.at_ms),
        "account": context.run.account,
        "statement": statement_id(context, fresh),
        "line": fresh.c.line_no,
    }
    reason = literal(Route.STATEMENT.value).label("reason")
    return select(fresh.c.order_no, reason, json_text(detail).label("detail")).where(_IN_STEP)


def _findings_insert(space: Workspace, context: PassContext) -> Prepared:
    """Build the insert of a step's `paid_but_pending` findings. A resumed run keeps those that it has."""
    money, at = {"amount_minor": fresh.c.amount_minor, "currency": fresh.c.currency}, Rfc3339(fresh.c.at_ms)
    order_side: dict[str, object] = {"state": State.PENDING.value, "state_after": State.PAID.value, **money}
    order_side |= {"deadline": Rfc3339(fresh.c.order_deadline), "closed_at": None, "close_reason": None}
    order_side |= {"watched": False, "account": fresh.c.order_account}
    # A file that is only rehearsed has a stand-in id, below zero.
    ids = [file.statement_id if file.statement_id > 0 else None for file in context.files]
    names = [context.file_names[file.statement_id] for file in context.files]
    listed = {"statement": by_file(fresh, ids), "file": by_file(fresh, names), "line": fresh.c.line_no, "at": at}
    payment = {"kind": Kind.PAYMENT.value, "payment_id": fresh.c.reference, **money, "at": at}
    payment |= {"account": context.run.account or DEFAULT_ACCOUNT, "routes": [Route.STATEMENT.value]}
    of_its_fix = (audit.c.order_no == fresh.c.order_no) & (audit.c.action == "order.paid")
    alike = {"run_id": context.run.id, "kind": FindingKind.PAID_BUT_PENDING.value, "brakes": True, "lines": 1}
    alike |= {"action": Action.MARKED_PAID.value, "fix": Action.MARKED_PAID.value, "params": {}}
    row: dict[str, ColumnElement[Any]] = {name: literal(value, findings.c[name].type) for name, value in alike.items()}
    row |= money | {
        "subject": fresh.c.order_no,
        "order_no": fresh.c.order_no,
        "order_id": fresh.c.order_id,
        "order_side": json_text(order_side),
        "money_side": json_text([payment | {"listed": listed | money}]),
        "line_money": json_text([[fresh.c.seq // LINES_OF_A_FILE, fresh.c.currency, fresh.c.amount_minor]]),
        # Plus 0, or the planner may walk the log backwards by id.
        "audit_id": null()
        if context.rehearsal
        else select(func.max(audit.c.id + 0)).where(of_its_fix).scalar_subquery(),
    }
    return Prepared(inserting_new(space.conn, findings).from_select(list(row), select(*row.values()).where(_IN_STEP)))

"""Cases, which are questions for a person: opening, revising and resolving them, each with its audit row."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, select

from closeout.errors import NotFound
from closeout.services.audit import log as audit
from closeout.store import Tx
from closeout.store.prepared import Prepared
from closeout.store.sql import among, among_param, has_id
from closeout.store.tables.cases import cases
from closeout.store.tables.ledger import ledger
from closeout.store.writes import insert_new, update_and_read


class CaseKind(StrEnum):
    """The kinds of case, by their stored names. `orders/case_kinds/` defines each."""

    REFUND_DUE = "refund_due"
    PAID_BUT_CLOSED = "paid_but_closed"
    PAID_BUT_PENDING = "paid_but_pending"
    OVERDUE_UNPAID = "overdue_unpaid"
    REFUNDED_BUT_OPEN = "refunded_but_open"
    MISSING_PAYMENT = "missing_payment"
    AMOUNT_MISMATCH = "amount_mismatch"
    DUPLICATE_PAYMENT = "duplicate_payment"
    UNKNOWN_ORDER = "unknown_order"
    CHARGEBACK = "chargeback"
    SHOP_REFUSED = "shop_refused"
    HOLD_REVIEW = "hold_review"
    GATEWAY_WAIT = "gateway_wait"
    STATEMENT_GAP = "statement_gap"
    SOURCE_CONFLICT = "source_conflict"
    UNCOLLECTED = "uncollected"  # the order was shipped unpaid, and its money has not come
    SHOP_ACTION = "shop_action"  # a change that a person must make in the shop, which has no route for it
    TAKEN_BACK = "taken_back"  # an event sent to the shop relied on money that has since been taken back
    FEE_MISMATCH = "fee_mismatch"
    PAYOUT_MISMATCH = "payout_mismatch"
    PAYOUT_MISSING = "payout_missing"


class Act(StrEnum):
    """What a person can do about a case."""

    NOTE = "note"
    ASSIGN = "assign"
    FORCE_CLOSE = "force_close"
    REOPEN = "reopen"
    RELEASE = "release"
    LINK = "link"
    REFUND = "refund"
    WRITE_OFF = "write_off"
    MAKE_PENDING = "make_pending"
    MATCH = "match"  # a payout with a bank's credit
    ACCEPT = "accept"
    REOPEN_CASE = "reopen_case"


class Resolution(StrEnum):
    SETTLED = "settled"  # its cause went away
    WITHDRAWN = "withdrawn"  # the close that opened it was undone
    ACCEPTED = "accepted"
    FORCE_CLOSED = "force_closed"
    REOPENED = "reopened"
    RELEASED = "released"  # the order's hold
    LINKED = "linked"
    MATCHED = "matched"
    REFUNDED = "refunded"
    WRITTEN_OFF = "written_off"
    MADE_PENDING = "made_pending"


@dataclass(frozen=True, slots=True)
class NewCase:
    kind: CaseKind
    subject: str  # what the case is about; only one case of a kind is open for a subject
    order_no: str | None = None
    amount_minor: int | None = None
    currency: str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)  # has a `cause` code if the kind has several causes

    @property
    def key(self) -> str:
        return f"{self.kind}:{self.subject}"


class Case(NamedTuple):
    """A row of `cases`."""

    id: int
    key: str
    kind: str
    order_no: str | None
    amount_minor: int | None
    currency: str | None
    params: dict[str, Any]
    version: int
    opened_at: datetime
    owner: str | None
    resolved_at: datetime | None
    resolved_by: str | None
    resolution: str | None
    resolution_note: str | None
    covers: list[int] | None


IN_SHOP = "in_shop"  # the cause of a `paid_but_closed` case whose order a person must reopen in the shop
IS_OPEN = cases.c.resolved_at.is_(None)

_OF_ORDERS = Prepared(select(cases).where(among_param(cases.c.order_no, "numbers")).order_by(cases.c.id))


def find_cases(tx: Tx, *conditions: ColumnElement[bool], limit: int | None = None, lock: bool = False) -> list[Case]:
    query = select(cases).where(*conditions).order_by(cases.c.id).limit(limit)
    return [Case(*row) for row in tx.conn.execute(query.with_for_update() if lock else query)]


def get_case(tx: Tx, case_id: int, *, lock: bool = False) -> Case:
    for case in find_cases(tx, has_id(cases, case_id), lock=lock):
        return case
    raise NotFound("case_not_found", "There is no case %(case)s.", case=case_id)


def cases_of_orders(tx: Tx, order_nos: Collection[str]) -> list[Case]:
    """Return the open and resolved cases of these orders, oldest first."""
    return [Case(*row) for row in _OF_ORDERS.run(tx.conn, numbers=order_nos)]


def cases_by_order(tx: Tx, order_nos: Collection[str]) -> defaultdict[str | None, list[Case]]:
    found = defaultdict(list)
    for case in cases_of_orders(tx, order_nos):
        found[case.order_no].append(case)
    return found


def open_cases(tx: Tx, wanted: Sequence[NewCase]) -> list[Case]:
    """Open the wanted cases that are not open already, and return the new ones."""
    if not wanted:
        return []
    rows = [
        {
            "key": new.key,
            "kind": new.kind.value,
            "order_no": new.order_no,
            "amount_minor": new.amount_minor,
            "currency": new.currency,
            "params": dict(new.params),
            "opened_at": tx.now_ms,
        }
        for new in wanted
    ]
    opened = [Case._make(row) for row in insert_new(tx.conn, cases, rows)]
    audit.record_all(tx, [_entry("case.opened", case, case.kind) for case in opened])
    return opened


def open_cases_once(tx: Tx, wanted: Sequence[NewCase]) -> list[Case]:
    """Open cases as `open_cases` does, but skip any subject that a person has resolved before."""
    same = among(cases.c.key, [new.key for new in wanted])
    decided = set(tx.conn.scalars(select(cases.c.key).where(same, cases.c.covers.is_not(None))))
    return open_cases(tx, [new for new in wanted if new.key not in decided])


def revise_case(tx: Tx, case: Case, amount_minor: int | None, params: Mapping[str, object]) -> None:
    values = {"amount_minor": amount_minor, "params": dict(params), "version": cases.c.version + 1}
    tx.conn.execute(cases.update().where(cases.c.id == case.id).values(values))
    audit.record_all(tx, [_entry("case.revised", case._replace(amount_minor=amount_minor), case.kind)])


def end_cases(tx: Tx, case_ids: Collection[int], resolution: Resolution = Resolution.SETTLED) -> None:
    """Resolve cases whose cause has gone. If the cause comes back, a case is opened again."""
    if case_ids:
        _resolve(tx, among(cases.c.id, case_ids), resolution)


def end_cases_of_orders(tx: Tx, order_nos: Collection[str], *kinds: CaseKind) -> None:
    of_kind = among(cases.c.kind, [kind.value for kind in kinds])
    _resolve(tx, among(cases.c.order_no, order_nos) & of_kind, Resolution.SETTLED)


def decide_case(tx: Tx, case: Case, resolution: Resolution, note: str) -> None:
    """Record a person's resolution of a case. It covers the money known at this point, so lock the order first."""
    known = select(ledger.c.id).where(ledger.c.order_no == case.order_no)
    covers = list(tx.conn.scalars(known)) if case.order_no else []
    _resolve(tx, cases.c.id == case.id, resolution, note, covers)


def reopen_case(tx: Tx, case: Case, note: str | None = None) -> bool:
    """Open a resolved case again, and void its resolution. Returns False if another is open about the same thing."""
    if find_cases(tx, cases.c.key == case.key, IS_OPEN, limit=1):
        return False
    undecided = dict.fromkeys(("resolved_at", "resolved_by", "resolution", "resolution_note", "covers"))
    tx.conn.execute(cases.update().where(cases.c.id == case.id).values(version=cases.c.version + 1, **undecided))
    audit.record_all(tx, [_entry("case.reopened", case._replace(resolution_note=note), case.kind)])
    return True


def _resolve(
    tx: Tx, which: ColumnElement[bool], resolution: Resolution, note: str | None = None, covers: list[int] | None = None
) -> None:
    update = (
        cases.update()
        .where(which, IS_OPEN)
        .values(
            resolved_at=tx.now_ms,
            resolved_by=tx.actor.name,
            resolution=resolution.value,
            resolution_note=note,
            covers=covers,
            version=cases.c.version + 1,
        )
    )
    audit.record_all(
        tx, [_entry("case.resolved", Case._make(row), resolution.value) for row in update_and_read(tx.conn, update)]
    )


def _entry(action: str, case: Case, reason: str) -> audit.AuditEntry:
    detail = {"case": case.id, "kind": case.kind, "amount_minor": case.amount_minor, "currency": case.currency}
    return audit.AuditEntry(
        action, case.order_no, reason, detail | ({"note": n} if (n := case.resolution_note) else {})
    )

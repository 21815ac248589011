"""What every decision on a case shares: the actions on offer, the locks, the check for staleness and the record.

A case's owner and its notes are kept here too.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import select

from closeout.backoffice.wording.labels import RESOLUTIONS, STATES
from closeout.errors import Conflict, Invalid, label_of
from closeout.money import format_money
from closeout.movements import Kind
from closeout.orders.case_kinds import KINDS
from closeout.orders.cases import Act, Case, CaseKind, Resolution, cases_of_orders, get_case
from closeout.orders.evaluation import shortfall_minor
from closeout.orders.model import LIVE, Order, orders_by_number
from closeout.services.audit import log as audit
from closeout.services.permissions import Permission
from closeout.services.users import list_people
from closeout.store import Tx
from closeout.store.tables.cases import case_notes, cases
from closeout.store.tables.orders import Late, State, Wait


def offered_acts(case: Case, order: Order | None) -> list[Act]:
    """Return the actions that can resolve a case. `order` is None if the case names no known order."""
    if case.resolved_at:
        return []
    acts = [act for act in KINDS[CaseKind(case.kind)].acts if _fits(act, case, order)]
    return acts if would_close_unpaid(case, order) else [*acts, Act.ACCEPT]


def would_close_unpaid(case: Case, order: Order | None) -> bool:
    """Return whether accepting a shortfall would leave its order to time out, with all that was paid owed back."""
    is_pending = order is not None and order.state == State.PENDING
    return is_pending and case.kind == CaseKind.AMOUNT_MISMATCH and _fits(Act.WRITE_OFF, case, order)


def can_reopen(case: Case) -> bool:
    """Return whether reopening is offered. A link, a match or a refund is undone elsewhere, and the case follows."""
    elsewhere = (Resolution.SETTLED, Resolution.WITHDRAWN, Resolution.LINKED, Resolution.REFUNDED, Resolution.MATCHED)
    return case.resolution is not None and case.resolution not in elsewhere


def _fits(act: Act, case: Case, order: Order | None) -> bool:
    if case.kind == CaseKind.UNKNOWN_ORDER:
        return act == Act.LINK or case.params.get("movement") == Kind.PAYMENT
    if order is None or order.watched:
        return False
    match act:
        case Act.FORCE_CLOSE:
            return order.state in LIVE
        case Act.REOPEN:
            is_wrong = case.kind != CaseKind.TAKEN_BACK or case.params["cause"] == "closed"
            return order.state == State.CLOSED and order.late != Late.ASKED and is_wrong
        case Act.WRITE_OFF:
            is_short = case.params.get("cause") in ("too_little", "paid") or case.kind == CaseKind.UNCOLLECTED
            return is_short and order.state != State.CLOSED and shortfall_minor(order) > 0
        case Act.MAKE_PENDING:
            return order.state == State.PAID
        case Act.RELEASE:
            return order.wait == Wait.HELD
    # A refund needs money to give back, which a shortfall or a disagreement between reports does not have.
    no_surplus = ("too_little", "instalment_short", "refunded_too_much", "reports_differ", "not_judged")
    return case.params.get("cause") not in no_surplus


MAX_NOTE_LENGTH = 2000
MOST_SHOWN = 200

_AUDITED_AS = {Act.NOTE: "case.noted", Act.ASSIGN: "case.assigned"}


class Note(NamedTuple):
    """A row of `case_notes`."""

    id: int
    case_id: int
    case_version: int
    at: datetime
    author: str
    act: str
    text: str | None
    detail: dict[str, Any]


def notes_of(tx: Tx, case_id: int, *, limit: int = MOST_SHOWN) -> list[Note]:
    """Return a case's latest notes, oldest first."""
    query = select(case_notes).where(case_notes.c.case_id == case_id).order_by(case_notes.c.id.desc()).limit(limit)
    return [Note(*row) for row in tx.conn.execute(query)][::-1]


def add_note(tx: Tx, case_id: int, text: str) -> None:
    """Add a note to a case, open or resolved, unless it repeats the author's last one."""
    text = checked_note(text)
    case = get_case(tx, case_id, lock=True)
    last = [(note.author, note.act, note.text) for note in notes_of(tx, case.id, limit=1)]
    if last != [(tx.actor.name, Act.NOTE, text)]:
        record_act(tx, case, Act.NOTE, text)


def possible_owners(tx: Tx) -> list[str]:
    return [one.name for one in list_people(tx) if one.disabled_at is None and one.can(Permission.WORK_CASES)]


def assign(tx: Tx, case_id: int, owner: str | None, *, seen_owner: str | None) -> None:
    """Change a case's owner. Its version is kept, so that a form which somebody has open does not go stale."""
    case = get_case(tx, case_id, lock=True)
    if case.owner == owner:
        return
    if case.owner != seen_owner:
        raise Conflict(
            "stale_version",
            "Nothing was done: the owner of case %(case)s has changed since you saw it, and is now %(owner)s.",
            case=case.id,
            owner=case.owner or "–",
        )
    check_owner(tx, owner)
    set_owner(tx, case, owner)


def check_owner(tx: Tx, owner: str | None) -> None:
    if owner is not None and owner not in possible_owners(tx):
        raise Invalid("invalid_owner", "%(name)r is not an operator or an admin.", field="owner", name=owner[:80])


def set_owner(tx: Tx, case: Case, owner: str | None) -> None:
    tx.conn.execute(cases.update().where(cases.c.id == case.id).values(owner=owner))
    record_act(tx, case, Act.ASSIGN, None, {"owner": owner})


def record_act(tx: Tx, case: Case, act: Act, text: str | None, detail: Mapping[str, Any] | None = None) -> None:
    """Record an action in the case's notes and in the audit log."""
    detail = dict(detail or {})
    row = {"case_id": case.id, "case_version": case.version, "at": tx.now, "author": tx.actor.name}
    tx.conn.execute(case_notes.insert().values(**row, act=act.value, text=text, detail=detail))
    evidence = {"case": case.id, "kind": case.kind, **detail, **({"note": text} if text else {})}
    reason = None if act in _AUDITED_AS else act.value
    order_no = detail.get("order_no", case.order_no)
    audit.record_all(tx, [audit.AuditEntry(_AUDITED_AS.get(act, "case.acted"), order_no, reason, evidence)])


def checked_note(text: str) -> str:
    text = text.replace("\r\n", "\n").strip()
    if not 0 < len(text) <= MAX_NOTE_LENGTH or "\0" in text:
        raise Invalid(
            "note_needed", "Write something, in at most %(limit)s characters.", field="note", limit=MAX_NOTE_LENGTH
        )
    return text


@dataclass(frozen=True, slots=True)
class Decision:
    """A person's reason, with the versions of the case and of its order that they were looking at."""

    case_id: int
    case_version: int
    order_version: int | None
    reason: str


def order_of(tx: Tx, case: Case, *, lock: bool = False) -> Order | None:
    return orders_by_number(tx, [case.order_no], lock=lock).get(case.order_no) if case.order_no else None


def begin_decision(
    tx: Tx, decision: Decision, act: Act, detail: Mapping[str, object] | None = None
) -> tuple[Case, Order | None] | None:
    """Lock the order and then the case, check that the action still applies, and record it.

    Returns None if this same request was carried out already. The caller must lock any names and other orders first.
    """
    reason, detail = checked_note(decision.reason), dict(detail or {})
    order = order_of(tx, get_case(tx, decision.case_id), lock=True)
    case = get_case(tx, decision.case_id, lock=True)
    if staleness := _staleness(decision, case, order):
        step = (decision.case_version, tx.actor.name, act, reason, detail)
        if any((one.case_version, one.author, one.act, one.text, one.detail) == step for one in notes_of(tx, case.id)):
            return None
        raise staleness
    if act == Act.ACCEPT and would_close_unpaid(case, order):
        raise Conflict(
            "would_close_unpaid",
            "Accepting would leave order %(order_no)s to close unpaid. To count it as paid, write off the shortfall.",
            order_no=case.order_no,
        )
    if act not in offered_acts(case, order):
        raise Conflict("not_offered", "That cannot be done about case %(case)s as it stands.", case=case.id)
    record_act(tx, case, act, reason, detail)
    return case, order


def current_case(tx: Tx, case_id: int) -> Case:
    """Return the case, or the one that replaced it. One that did so in this transaction inherits its owner.

    A case about money owed can be replaced by one of another kind, as when a refund due becomes a request to reopen.
    """
    case = get_case(tx, case_id)
    if case.resolved_at is None or case.order_no is None:
        return case
    later = [one for one in cases_of_orders(tx, [case.order_no]) if one.id > case.id and one.resolved_at is None]
    successor = next((one for one in later if one.opened_at == case.resolved_at), None)
    if successor and case.owner and successor.owner is None and successor.opened_at == tx.now:
        set_owner(tx, successor, case.owner)
    return successor or case


def _staleness(decision: Decision, case: Case, order: Order | None) -> Conflict | None:
    if case.resolution:
        return Conflict(
            "stale_version",
            "Nothing was done: case %(case)s has been resolved since you saw it, by %(who)s: %(resolution)s.",
            case=case.id,
            resolution=label_of(RESOLUTIONS, case.resolution),
            who=case.resolved_by,
        )
    if case.version != decision.case_version:
        if case.currency is None:
            return Conflict(
                "stale_version", "Nothing was done: case %(case)s has changed since you saw it.", case=case.id
            )
        return Conflict(
            "stale_version",
            "Nothing was done: case %(case)s has changed since you saw it, and is now about %(amount)s.",
            case=case.id,
            amount=format_money(case.amount_minor or 0, case.currency),
        )
    if order and order.version != decision.order_version:
        return Conflict(
            "stale_version",
            "Nothing was done: order %(order_no)s has changed since you saw it."
            " Its state is now “%(state)s”, with %(paid)s paid and %(refunded)s refunded.",
            order_no=order.order_no,
            state=label_of(STATES, order.state),
            paid=format_money(order.paid_minor, order.currency),
            refunded=format_money(order.refunded_minor, order.currency),
        )
    return None

"""The last step of a run: asking about the overdue orders that wait for a gateway or a source."""

import time
from collections.abc import Sequence

from closeout.orders.model import Order, orders_by_id
from closeout.reconcile.comparison import link_audit_rows
from closeout.reconcile.findings import (
    Row,
)
from closeout.reconcile.runs import (
    RECONCILE,
    Action,
    Finding,
    FindingKind,
    Run,
    list_findings,
)
from closeout.store import Store, Tx
from closeout.store.tables.orders import State, Wait
from closeout.store.tables.reconcile import findings
from closeout.timeouts.inquiries.worker import inquire_now
from closeout.timeouts.source_check import reread_now

PASS_SECONDS = 30  # what is not done by then stays queued for the timers role, or for `closeout sweep`
_BATCH = 200


def follow_up(store: Store, run: Run) -> None:
    """Query the gateways and sources of the overdue orders that wait for them, and update those orders' findings."""
    give_up_at, after_id = time.monotonic() + PASS_SECONDS, 0
    while time.monotonic() < give_up_at:
        with store.read() as tx:
            kind, action = FindingKind.OVERDUE_UNPAID.value, Action.WAITING.value
            page = list_findings(tx, run.id, kind=kind, action=action, after_id=after_id, limit=_BATCH)
        if not page:
            return
        after_id = page[-1].id
        if asked := {one.order_id or 0: one for one in page if one.params.get("cause") == Wait.ASKING}:
            for ask in (reread_now, inquire_now):
                ask(store, list(asked), seconds=max(give_up_at - time.monotonic(), 0))
            with store.write(RECONCILE) as tx:
                _revise(tx, [(asked[order.id], order) for order in orders_by_id(tx, asked)])


def _revise(tx: Tx, answered: Sequence[tuple[Finding, Order]]) -> None:
    rows = {finding.id: row for finding, order in answered if (row := _revised_row(finding, order))}
    link_audit_rows(tx, [row for row in rows.values() if row["fix"]])
    for finding_id, row in rows.items():
        tx.conn.execute(findings.update().where(findings.c.id == finding_id).values(row))


def _revised_row(finding: Finding, order: Order) -> Row | None:
    """Return the finding's new values now that the order's gateway has answered, or None if it has not."""
    row: Row = {"order_no": order.order_no, "order_side": {**(finding.order_side or {}), "state_after": order.state}}
    if order.state == State.PENDING:
        return (
            row | {"fix": None, "params": {"cause": order.wait}} if order.wait in (Wait.GATEWAY, Wait.PAUSED) else None
        )
    if order.state == State.CLOSED:
        return row | {"action": Action.CLOSED.value, "fix": Action.CLOSED.value, "params": {}}
    paid = {"action": Action.MARKED_PAID.value, "fix": Action.MARKED_PAID.value, "params": {"cause": "found_paid"}}
    return row | paid | {"kind": FindingKind.PAID_BUT_PENDING.value}

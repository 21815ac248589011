"""Keeping the table of payouts to what the gateways' imported statements say."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from sqlalchemy import func, select

from closeout.money import MAX_MINOR
from closeout.reconcile.balances import ListedPayout, listed_payouts, payout_ids_in
from closeout.reconcile.payouts.arrival import follow_payouts, lock_payouts, open_payout_cases
from closeout.reconcile.payouts.model import find_payouts
from closeout.reconcile.payouts.pairing import bank_of, is_a_bank
from closeout.reconcile.runs import RECONCILE
from closeout.services.audit import log as audit
from closeout.store import Actor, Store, Tx
from closeout.store.sql import among
from closeout.store.tables.balances import balance_lines
from closeout.store.tables.ledger import aliases, ledger, records
from closeout.store.tables.payouts import PayoutStatus, payouts
from closeout.store.tables.reconcile import statements

_BATCH = 200
_MANY_ROWS = 5000


def update_payouts(store: Store, account: str, statement_ids: Collection[int], actor: Actor = RECONCILE) -> None:
    """Work out again the payouts of an account's statements, which have been imported or withdrawn, and follow all.

    The caller holds the run lock.
    """
    wanted = defaultdict[str, set[str]](set)
    with store.read() as tx:
        wanted[account].update(one for statement_id in statement_ids for one in _concerned(tx, statement_id))
        # Lines may change in the ledger alone, as when a person joins two that were counted twice.
        for case in (case for case in open_payout_cases(tx, None) if case.params["cause"] == "lines"):
            wanted[case.params["account"]].add(case.params["payout_id"])
        rows = tx.conn.scalar(select(func.sum(statements.c.rows)).where(among(statements.c.id, statement_ids))) or 0
    if wanted[account] and rows >= _MANY_ROWS:
        # While PostgreSQL takes these tables for small, it reads a whole table for each of a payout's lines.
        for table in (ledger, records, aliases, balance_lines, statements):
            with store.write(actor) as tx:
                tx.database.update_statistics(tx.conn, table)
    for sender, payout_ids in wanted.items():
        in_order = sorted(payout_ids)
        for ids in (in_order[start : start + _BATCH] for start in range(0, len(in_order), _BATCH)):
            with store.read() as tx:  # adding up their lines may take long
                listed = listed_payouts(tx, sender, ids)
            with store.write(actor) as tx:
                _replace(tx, sender, ids, listed)
    follow_payouts(store, actor)


def _concerned(tx: Tx, statement_id: int) -> list[str]:
    stored = select(payouts.c.payout_id).where(payouts.c.statement_id == statement_id)
    return [*payout_ids_in(tx, statement_id), *tx.conn.scalars(stored)]


def _replace(tx: Tx, account: str, payout_ids: Collection[str], listed: Iterable[ListedPayout]) -> None:
    """Store what is listed of these payouts, and delete those that no statement lists. The others keep their rows."""
    lock_payouts(tx)
    found = find_payouts(tx, payouts.c.account == account, among(payouts.c.payout_id, payout_ids))
    left = {(payout.payout_id, payout.currency): payout for payout in found}
    # A bank's file may name the payouts that it receives, or call a debit one.
    only_receives = is_a_bank(tx.settings, account) and not bank_of(tx.settings, account)
    for one in sorted(filter(_is_a_payout, () if only_receives else listed), key=lambda one: one.at):
        row = _row(one)
        if (was := left.pop((one.payout_id, one.currency), None)) is None:
            tx.conn.execute(payouts.insert().values(**row, status=PayoutStatus.IN_TRANSIT.value))
        elif any(getattr(was, name) != value for name, value in row.items()):
            tx.conn.execute(payouts.update().where(payouts.c.id == was.id).values(row))
    tx.conn.execute(payouts.delete().where(among(payouts.c.id, [payout.id for payout in left.values()])))
    audit.record_all(tx, [audit.AuditEntry("payout.removed", detail=payout.audit_detail) for payout in left.values()])


def _is_a_payout(listed: ListedPayout) -> bool:
    """Return whether money is known to have been sent. Some of a payout's lines alone do not say how much."""
    if listed.amount_minor is None:
        return listed.lines_are_whole and listed.lines_net_minor > 0
    return listed.amount_minor > 0


def _row(listed: ListedPayout) -> dict[str, object]:
    lines_minor = min(listed.lines_net_minor - listed.fee_minor, MAX_MINOR)
    same = ("account", "payout_id", "currency", "fee_minor", "due_at", "bank_reference", "statement_id", "lines")
    is_listed = listed.amount_minor is not None
    return {name: getattr(listed, name) for name in same} | {
        "at": listed.at if is_listed else listed.due_at or listed.at,
        "amount_minor": listed.amount_minor if is_listed else lines_minor,
        "returned_at": listed.reversed_at,
        "is_listed": is_listed,
        "lines_minor": lines_minor if listed.lines_are_whole else None,
    }

"""Deciding about the money in an `unknown_order` case: giving it to an order, or accepting it, line by line."""

from collections.abc import Collection

from closeout.backoffice.casework.corrections import decide_allocations
from closeout.backoffice.casework.decisions import Decision, begin_decision, record_act
from closeout.errors import Conflict, Invalid
from closeout.orders.cases import Act, Case, Resolution, decide_case, get_case
from closeout.orders.credit_rules import add_rule
from closeout.orders.ledger.entries import Entry, find_entries, names_of, of_transactions
from closeout.orders.ledger.records import Share
from closeout.orders.ledger.storage import with_records
from closeout.orders.model import check_version, get_order
from closeout.orders.unallocated import move_to_own_case
from closeout.settings import DEFAULT_ACCOUNT
from closeout.store import Tx
from closeout.store.sql import among
from closeout.store.tables.ledger import ledger

MAX_LINES = 100


def link_money(
    tx: Tx, decision: Decision, order_no: str, entry_ids: Collection[int] = (), *, order_version: int | None = None
) -> None:
    """Link money to an order: all of a single payment's case, or the chosen lines of a statement's case.

    `order_version` is the version of the order that the person was shown beside the money.
    """
    seen = get_case(tx, decision.case_id)
    tx.lock_names({order_no, *names_of(with_records(tx, _chosen(tx, seen, entry_ids)))})
    order = get_order(tx, order_no, lock=True)
    if not (taken := begin_decision(tx, decision, Act.LINK, {"order_no": order_no, "entries": sorted(set(entry_ids))})):
        return
    check_version(order, order_version)
    case, entries = taken[0], chosen_lines(tx, taken[0], entry_ids)
    if len(entries) >= case.params["count"]:
        decide_case(tx, case, Resolution.LINKED, decision.reason)
    # Keep the shares that other orders have of each transaction, and add the chosen remainder to them.
    amounts = {entry.transaction_id: {order.order_no: 0} for entry in entries}
    chosen = {entry.id for entry in entries}
    for row in find_entries(tx, of_transactions(amounts)):
        if row.id in chosen or (row.order_no and not row.unclaimed_case_id):
            owner, its_amounts = order.order_no if row.id in chosen else str(row.order_no), amounts[row.transaction_id]
            its_amounts[owner] = its_amounts.get(owner, 0) + row.amount_minor
    shares = {key: [Share(*share) for share in listed.items()] for key, listed in amounts.items()}
    decide_allocations(tx, shares, decision.reason)


def accept_lines(tx: Tx, decision: Decision, entry_ids: Collection[int]) -> None:
    """Accept some lines of a statement's case as no order's money, in a resolved case that can be reopened."""
    _chosen(tx, get_case(tx, decision.case_id), entry_ids)
    if not (taken := begin_decision(tx, decision, Act.ACCEPT, {"entries": sorted(set(entry_ids))})):
        return
    case, entries = taken[0], chosen_lines(tx, taken[0], entry_ids)
    if len(entries) < case.params["count"]:
        case = move_to_own_case(tx, case, entries)
        record_act(tx, case, Act.ACCEPT, decision.reason)
    decide_case(tx, case, Resolution.ACCEPTED, decision.reason)


def accept_with_rule(tx: Tx, decision: Decision, entry_ids: Collection[int], payer: str, words: str) -> None:
    """Accept some credits of a statement's case, and have its account set aside such credits in later files."""
    chosen = with_records(tx, _chosen(tx, get_case(tx, decision.case_id), entry_ids))
    accept_lines(tx, decision, entry_ids)
    for account in {entry.account or DEFAULT_ACCOUNT for entry in chosen}:
        rule = add_rule(tx, account, payer, words, decision.reason)
        if not all(any(rule.fits(line.payer, line.text) for line in entry.records) for entry in chosen):
            raise Invalid(
                "rule_does_not_fit",
                "The rule does not fit every chosen line. Give the payer's whole name, and words that each text has.",
                field="words",
            )


def _chosen(tx: Tx, case: Case, entry_ids: Collection[int]) -> list[Entry]:
    in_case = ledger.c.unclaimed_case_id == case.id
    if "statement" not in case.params:
        return find_entries(tx, in_case)
    if not 0 < len(entry_ids) <= MAX_LINES:
        raise Invalid("lines_needed", "Choose 1 to %(limit)s lines.", field="entry", limit=MAX_LINES)
    return find_entries(tx, in_case, among(ledger.c.id, entry_ids))


def chosen_lines(tx: Tx, case: Case, entry_ids: Collection[int]) -> list[Entry]:
    """Return the chosen lines of a statement's case, or all the money of any other. Refuse if some have left it."""
    entries = _chosen(tx, case, entry_ids)
    if not entries or ("statement" in case.params and len(entries) != len(set(entry_ids))):
        raise Conflict("lines_gone", "Nothing was done: some of those lines are not in case %(case)s.", case=case.id)
    return entries

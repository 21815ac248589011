"""The list of payouts, and one payout with its lines and its arrival at the bank."""

from collections.abc import Iterator
from dataclasses import replace

from flask import render_template, url_for
from flask.typing import ResponseReturnValue

from closeout.backoffice.casework.explanations import explain_cases
from closeout.backoffice.casework.payout_details import (
    count_by_status,
    lines_of_payout,
    page_of_payouts,
    read_payout_details,
)
from closeout.backoffice.casework.payout_matches import match_payout, unmatch_payout
from closeout.clock import day_bounds
from closeout.money import to_major
from closeout.movements import BalanceKind, Kind, providers_id
from closeout.reconcile.payouts.arrival import open_payout_cases
from closeout.reconcile.payouts.model import Payout, PayoutFilter, get_payout
from closeout.services.permissions import Permission
from closeout.store import Tx
from closeout.store.tables.payouts import PayoutStatus
from webapp.pages.reconciliation.blueprint import account_names
from webapp.pages.shell import _, actor, csv_response, done, inputs, page_blueprint, reader, requires, wants_csv
from webapp.pages.shell.replies import every_row, page_of
from webapp.services import store

bp = page_blueprint("payouts")

_HEADERS = ("at", "account", "payout_id", "status", "amount", "arrived", "currency", "arrived_at")
_LINE_HEADERS = ("at", "kind", "order_no", "payment_id", "amount", "fee", "net", "currency", "statement", "line")
_EXPORT_BATCH = 5000


@bp.get("/payouts")
@requires(Permission.VIEW)
def index() -> ResponseReturnValue:
    which = _filter()

    def listed(tx: Tx, after_id: int | None, limit: int) -> list[Payout]:
        return page_of_payouts(tx, which, after_id, limit)

    if wants_csv():
        return csv_response("payouts", _HEADERS, map(_cells, every_row(listed)))
    with store().read() as tx:
        found, next_cursor = page_of(tx, listed)
        counts = count_by_status(tx, replace(which, status=None))
        disputed = {case.params["payout"] for case in open_payout_cases(tx, which.account)}
    return render_template(
        "payouts/list.html",
        payouts=found,
        next_cursor=next_cursor,
        counts=counts,
        disputed=disputed,
        filtered=which != PayoutFilter(),
        accounts=account_names(),
    )


@bp.get("/payouts/<id:row_id>")
@requires(Permission.VIEW)
def show(row_id: int) -> ResponseReturnValue:
    kind = inputs.choice("kind", [*Kind, *BalanceKind])
    with store().read() as tx:
        payout = get_payout(tx, row_id)
        if wants_csv():
            return csv_response(f"payout-{row_id}", _LINE_HEADERS, _line_cells(payout, kind))
        sought_minor = inputs.amount("amount", payout.currency) if inputs.text("amount") else None
        details = read_payout_details(tx, row_id, sought_minor)
        explanations = explain_cases(tx, details.cases, reader())
        lines = lines_of_payout(tx, payout, kind=kind, cursor=inputs.text("cursor"), limit=inputs.PAGE_SIZE + 1)
    shown = lines[: inputs.PAGE_SIZE]
    return render_template(
        "payouts/show.html",
        file=details,
        lines=shown,
        next_cursor=shown[-1].cursor if len(lines) > len(shown) else None,
        explanations=explanations,
    )


@bp.post("/payouts/<id:row_id>/credits/<id:transaction_id>/match")
@requires(Permission.WORK_CASES)
def match(row_id: int, transaction_id: int) -> ResponseReturnValue:
    with store().write(actor()) as tx:
        match_payout(tx, row_id, transaction_id, inputs.note(), seen_minor=inputs.number("seen_minor"))
    return done(_("The credit now counts as this payout."), url_for(".show", row_id=row_id))


@bp.post("/payouts/<id:row_id>/credits/<id:transaction_id>/unmatch")
@requires(Permission.WORK_CASES)
def unmatch(row_id: int, transaction_id: int) -> ResponseReturnValue:
    with store().write(actor()) as tx:
        unmatch_payout(tx, row_id, transaction_id, inputs.note())
    return done(_("The credit no longer counts as this payout, and waits in a case."), url_for(".show", row_id=row_id))


def _filter() -> PayoutFilter:
    """Read the filters. The days are business days, as in reports."""
    first, last, zone = inputs.day("from"), inputs.day("to"), store().settings.timezone
    return PayoutFilter(
        account=inputs.text("account"),
        currency=(inputs.text("currency") or "").upper() or None,
        status=inputs.choice("status", list(PayoutStatus)),
        payout_id=inputs.text("payout_id"),
        since=day_bounds(first, zone)[0] if first else None,
        until=day_bounds(last, zone)[1] if last else None,
    )


def _cells(payout: Payout) -> list[object]:
    arrived = None if payout.arrived_minor is None else to_major(payout.arrived_minor, payout.currency)
    amounts = [to_major(payout.amount_minor, payout.currency), arrived, payout.currency]
    return [payout.at, payout.account, providers_id(payout.payout_id), payout.status, *amounts, payout.arrived_at]


def _line_cells(payout: Payout, kind: str | None) -> Iterator[list[object]]:
    cursor = None
    while True:
        with store().read() as tx:
            lines = lines_of_payout(tx, payout, kind=kind, cursor=cursor, limit=_EXPORT_BATCH)
        if not lines:
            return
        for row, order_nos in lines:
            own_id = providers_id(row.reference)
            amounts = [to_major(minor, row.currency) for minor in (row.gross_minor, row.fee_minor, row.net_minor)]
            orders = " ".join(order_nos) or row.order_no
            yield [row.at, row.kind, orders, own_id, *amounts, row.currency, row.statement_id, row.line_no]
        cursor = lines[-1].cursor

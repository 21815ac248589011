"""The queue of cases, and one case."""

from collections.abc import Iterable, Iterator
from datetime import timedelta

from flask import render_template, request
from flask.typing import ResponseReturnValue

from closeout.backoffice.casework.bulk import matching
from closeout.backoffice.casework.case_details import money_of, read_case_details
from closeout.backoffice.casework.decisions import possible_owners
from closeout.backoffice.casework.explanations import explain_cases, with_explanations
from closeout.backoffice.casework.linking import chosen_lines
from closeout.backoffice.casework.queue import (
    NOBODY,
    CaseFilter,
    Sort,
    amounts_of,
    every_case,
    next_open,
    page_of_cases,
    totals_by_kind,
)
from closeout.backoffice.casework.suggestions import likely_orders, mentioned_orders
from closeout.backoffice.casework.transaction_details import matching_payments
from closeout.errors import Conflict, Invalid
from closeout.money import DIGITS, to_major
from closeout.movements import Kind, readable_id
from closeout.orders.cases import Case, CaseKind, get_case
from closeout.orders.ledger.entries import Entry
from closeout.orders.ledger.storage import with_records
from closeout.orders.model import find_typed_order
from closeout.reconcile.statements import get_statement
from closeout.services.permissions import Permission
from closeout.store import Tx
from webapp.pages.shell import csv_response, inputs, page_blueprint, reader, requires, wants_csv
from webapp.pages.shell.replies import every_row, page_of
from webapp.services import store

bp = page_blueprint("cases")

_UNOWNED = "-"
_AGES_DAYS = ("1", "3", "7", "30")
_CASE_HEADERS = ["case", "kind", "order_no", "amount", "currency", "what", "opened_at", "owner"]
_CASE_HEADERS += ["resolution", "resolved_at", "resolved_by", "reason"]
_MONEY_HEADERS = ("type", "order_no", "payment_id", "amount", "currency", "paid_at", "account", "payer", "text")


@bp.context_processor
def _words() -> dict[str, object]:
    return {"amounts_of": amounts_of}


@bp.get("/cases")
@requires(Permission.VIEW)
def index() -> ResponseReturnValue:
    which = case_filter()
    sort = Sort(inputs.choice("sort", list(Sort)) or (Sort.OLDEST if which.status == "open" else Sort.NEWEST))
    if wants_csv():
        return csv_response("cases", _CASE_HEADERS, _case_rows(every_case(store(), which, sort)))
    with store().read() as tx:
        page = page_of_cases(tx, which, sort, cursor=inputs.text("cursor"), limit=inputs.PAGE_SIZE)
        by_kind, owners = totals_by_kind(tx, which), possible_owners(tx)
        matched, explanations = matching(tx, which), explain_cases(tx, page.cases, reader())
    return render_template(
        "cases/list.html",
        explanations=explanations,
        matched=matched,
        page=page,
        by_kind=by_kind,
        owners=owners,
        status=which.status,
        sort=sort,
        filtered=which != CaseFilter(which.status),
        unowned=_UNOWNED,
    )


@bp.get("/cases/<id:case_id>")
@requires(Permission.VIEW)
def show(case_id: int) -> ResponseReturnValue:
    search = inputs.text("line")

    def movements(tx: Tx, after_id: int | None, limit: int) -> list[Entry]:
        return money_of(tx, file.case, after_id=after_id or 0, search=search, limit=limit)

    with store().read() as tx:
        file = read_case_details(tx, case_id)
        if wants_csv():
            return csv_response(f"case-{case_id}", _MONEY_HEADERS, map(_money_cells, every_row(movements)))
        money, next_cursor = page_of(tx, movements)
        mentioned = mentioned_orders(tx, money)
        statement = get_statement(tx, file.case.params["statement"]) if "statement" in file.case.params else None
        owners, following = possible_owners(tx), next_open(tx, case_id)
        explanation = explain_cases(tx, [file.case], reader())[case_id]
    return render_template(
        "cases/case.html",
        explanation=explanation,
        following=following,
        file=file,
        money=money,
        mentioned=mentioned,
        next_cursor=next_cursor,
        statement=statement,
        owners=owners,
    )


@bp.get("/cases/<id:case_id>/link")
@requires(Permission.WORK_CASES)
def link_form(case_id: int) -> ResponseReturnValue:
    typed = inputs.one_line(request.args.get("order_no", ""), "order_no")
    with store().read() as tx:
        case, lines = _chosen_lines(tx, case_id)
        order = find_typed_order(tx, typed)
        twins = matching_payments(tx, order, lines) if order else []
        suggestions = likely_orders(tx, next((line for line in lines if line.kind == Kind.PAYMENT), lines[0]))
    return render_template("cases/link.html", case=case, lines=lines, order=order, twins=twins, suggestions=suggestions)


@bp.get("/cases/<id:case_id>/accept")
@requires(Permission.WORK_CASES)
def accept_form(case_id: int) -> ResponseReturnValue:
    with store().read() as tx:
        case, lines = _chosen_lines(tx, case_id)
    return render_template("cases/accept_lines.html", case=case, lines=lines)


def _chosen_lines(tx: Tx, case_id: int) -> tuple[Case, list[Entry]]:
    case = get_case(tx, case_id)
    if case.resolved_at or case.kind != CaseKind.UNKNOWN_ORDER:
        raise Conflict("not_offered", "That cannot be done about case %(case)s as it stands.", case=case_id)
    return case, with_records(tx, chosen_lines(tx, case, inputs.numbers("entry")))


def case_filter() -> CaseFilter:
    owner, age_days = inputs.text("owner"), inputs.choice("age", _AGES_DAYS)
    currency = (inputs.text("currency") or "").upper() or None
    least_minor = None
    if request.args.get("least"):
        if currency not in DIGITS:
            raise Invalid("currency_needed", "Amounts compare only within a currency. Give one, such as CNY or USD.")
        least_minor = inputs.amount("least", currency)
    return CaseFilter(
        status=inputs.choice("status", ("open", "resolved", "all")) or "open",
        kind=inputs.choice("kind", list(CaseKind)),
        owner=NOBODY if owner == _UNOWNED else owner,
        order_no=inputs.text("order"),
        older_than=timedelta(days=int(age_days)) if age_days else None,
        currency=currency,
        least_minor=least_minor,
    )


def _case_rows(found: Iterable[Case]) -> Iterator[list[object]]:
    """Yield the CSV rows of cases, one for each currency that a case has money in."""
    for case, explanation in with_explanations(store(), found, reader()):
        story = [explanation.what, case.opened_at, case.owner]
        end = [case.resolution, case.resolved_at, case.resolved_by, case.resolution_note]
        for currency, amount_minor in (amounts_of(case) or {"": 0}).items():
            amount = to_major(amount_minor, currency) if currency else None
            yield [case.id, case.kind, case.order_no, amount, currency, *story, *end]


def _money_cells(entry: Entry) -> list[object]:
    amount = to_major(entry.amount_minor, entry.currency)
    said = [entry.at, entry.account, entry.payer, entry.text]
    return [entry.kind.value, entry.order_no, readable_id(entry.reference), amount, entry.currency, *said]

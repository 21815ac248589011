"""The API route that lists cases."""

from typing import Literal

from apiflask import APIBlueprint
from flask import Response, jsonify

from closeout.backoffice.order_search import cases_after
from closeout.orders.cases import CaseKind
from webapp.api import answers
from webapp.api.requests import Name, PageQuery
from webapp.services import store

bp = APIBlueprint("cases", __name__, tag="Cases")


class CaseQuery(PageQuery):
    status: Literal["open", "resolved", "all"] = "open"
    kind: CaseKind | None = None
    order_no: Name | None = None


@bp.get("/cases")
@bp.input(CaseQuery, location="query", arg_name="query")
@bp.output(answers.CasePage)
def list_cases(query: CaseQuery) -> Response:
    """List cases, oldest first"""
    with store().read() as tx:
        found = cases_after(
            tx, query.after_id, query.limit + 1, status=query.status, kind=query.kind, order_no=query.order_no
        )
    listed = [answers.document(answers.Case, case) for case in found[: query.limit]]
    return jsonify(cases=listed, next_cursor=query.next_cursor([case.id for case in found]))

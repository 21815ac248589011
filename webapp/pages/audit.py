"""The audit log: search it, export it, verify it."""

import json
from typing import Any

from flask import Response, render_template, request, stream_with_context, url_for
from flask.typing import ResponseReturnValue

from closeout.backoffice.wording.evidence import facts_of
from closeout.backoffice.wording.labels import ACTIONS, ACTOR_KINDS, reason_of
from closeout.backoffice.wording.story import sentence
from closeout.errors import Invalid, NotFound
from closeout.services.audit import exports
from closeout.services.audit.chain import COLUMNS, Broken
from closeout.services.audit.exports import verify_export
from closeout.services.audit.seals import VERIFY_AUDIT, differs_from_seal, seal_number_of
from closeout.services.audit.search import AuditFilter, AuditRow, every_row, get_row, search
from closeout.services.permissions import Permission
from closeout.services.tasks import get_task, start_task
from closeout.services.users import spelling_of
from webapp.pages.shell import actor, csv_response, inputs, page_blueprint, reader, requires, wants_csv
from webapp.pages.shell.replies import go_to
from webapp.pages.shell.visitor import now
from webapp.services import store

bp = page_blueprint("audit")

_CSV_COLUMNS = [name for name in COLUMNS if name != "routine"]


@bp.context_processor
def _words() -> dict[str, object]:
    return {"ACTIONS": ACTIONS, "ACTOR_KINDS": ACTOR_KINDS, "reason_of": reason_of, "sentence": sentence}


@bp.get("/audit")
@requires(Permission.VIEW)
def index() -> ResponseReturnValue:
    which = _filter()
    if wants_csv():
        return csv_response("audit", _CSV_COLUMNS, map(_cells, every_row(store(), which)))
    with store().read() as tx:
        page = search(tx, which, cursor=inputs.number("cursor"), limit=inputs.PAGE_SIZE)
    actions = {code: reader().translate(words) for code, words in ACTIONS.items()}
    if which.action:
        actions.setdefault(which.action, which.action)
    given: dict[str, Any] = {
        name: request.args.get(name) or None for name in ("order", "person", "action", "from", "to")
    }
    return render_template(
        "audit/list.html",
        page=page,
        filtered=bool(which.described()),
        actions=list(actions.items()),
        export_url=url_for("audit.export", **given),
    )


@bp.get("/audit/<id:row_id>")
@requires(Permission.VIEW)
def show(row_id: int) -> ResponseReturnValue:
    with store().read() as tx:
        if (row := get_row(tx, row_id)) is None:
            raise NotFound("audit_row_not_found", "There is no audit row %(row)s.", row=row_id)
        seal = seal_number_of(tx, row.id)
        is_altered = seal is not None and differs_from_seal(tx, row.id, seal)
    codes = {"action": row.action, "reason": row.reason, "detail": row.detail}
    stored = json.dumps({**codes, **row.unreadable}, ensure_ascii=False, indent=2)
    facts = facts_of(reader(), row)
    return render_template("audit/row.html", row=row, seal=seal, is_altered=is_altered, facts=facts, stored=stored)


@bp.get("/audit/export")
@requires(Permission.VIEW)
def export() -> ResponseReturnValue:
    content = exports.export(store(), actor(), _filter())
    disposition = f'attachment; filename="audit-{reader().local(now()):%Y%m%d-%H%M%S}.jsonl"'
    return Response(
        stream_with_context(content), mimetype="application/x-ndjson", headers={"Content-Disposition": disposition}
    )


@bp.get("/audit/verify")
@requires(Permission.VIEW)
def verification() -> ResponseReturnValue:
    task = None
    if task_id := inputs.number("task"):
        with store().read() as tx:
            task = get_task(tx, task_id)
    task = task if task and task.kind == VERIFY_AUDIT else None
    return render_template("audit/verify.html", task=task, verdict=task and task.result, fault=task and task.refusal)


@bp.post("/audit/verify")
@requires(Permission.VIEW)
def verify() -> ResponseReturnValue:
    with store().write(actor()) as tx:
        task_id = start_task(tx, VERIFY_AUDIT, head=inputs.text("head"))
    return go_to(url_for("audit.verification", task=task_id))


@bp.post("/audit/verify-export")
@requires(Permission.VIEW)
def verify_file() -> ResponseReturnValue:
    file = request.files["export"]
    try:
        found: dict[str, object] = {"verdict": verify_export(file.stream, kept_head=inputs.text("head")).document()}
    except (Broken, Invalid) as fault:
        found = {"fault": fault}
    return render_template("audit/verify.html", filename=file.filename, **found)


def _filter() -> AuditFilter:
    with store().read() as tx:
        person = spelling_of(tx, inputs.text("person"))
    return AuditFilter(inputs.text("order"), person, inputs.text("action"), *inputs.days())


def _cells(row: AuditRow) -> list[object]:
    values = {**row._asdict(), "detail": row.detail and json.dumps(row.detail, ensure_ascii=False), **row.unreadable}
    return [values[name] for name in _CSV_COLUMNS]

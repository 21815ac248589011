"""Alerts: those that are active, those that are over, and whether people were told."""

from flask import render_template
from flask.typing import ResponseReturnValue

from closeout.operations.alert_kinds import WORDS, AlertKind
from closeout.operations.incidents import Incident, active_alerts, past_alerts
from closeout.services.notify import outbox
from closeout.services.notify.sending import try_channels
from closeout.services.permissions import Permission
from closeout.store import Tx
from webapp.pages.shell import _, actor, csv_response, done, inputs, page_blueprint, reader, requires, wants_csv
from webapp.pages.shell.replies import every_row, page_of
from webapp.services import store

bp = page_blueprint("alerts")

_COLUMNS = ("id", "kind", "subject", "began_at", "ended_at", "description")


@bp.get("/alerts")
@requires(Permission.VIEW)
def index() -> ResponseReturnValue:
    kind = inputs.choice("kind", list(AlertKind))

    def ended(tx: Tx, before_id: int | None, limit: int) -> list[Incident]:
        return past_alerts(tx, kind=kind, before_id=before_id, limit=limit)

    if wants_csv():
        return csv_response("alerts", _COLUMNS, map(_cells, every_row(ended)))
    with store().read() as tx:
        active = active_alerts(tx)
        past, next_cursor = page_of(tx, ended)
        notices = outbox.notices_about(tx, outbox.Topic.ALERTS, [one.id for one in (*active, *past)])
    return render_template(
        "alerts/list.html",
        active=active,
        past=past,
        next_cursor=next_cursor,
        notices=notices,
        kinds={kind: words.title for kind, words in WORDS.items()},
        settings=store().settings.alerts,
    )


@bp.post("/alerts/<id:incident_id>/retry")
@requires(Permission.RECONCILE)
def retry(incident_id: int) -> ResponseReturnValue:
    with store().write(actor()) as tx:
        if not outbox.retry(tx, outbox.Topic.ALERTS, incident_id):
            return done(_("No failed message was left to send again."), tone="info")
    return done(_("It will be sent again in a moment."))


@bp.post("/alerts/test")
@requires(Permission.ADMINISTER)
def test() -> ResponseReturnValue:
    if failures := try_channels(store(), actor(), outbox.Topic.ALERTS):
        return done(" ".join(failure.worded(reader().translate) for failure in failures), tone="bad")
    return done(_("The test message was sent."))


def _cells(incident: Incident) -> list[object]:
    times = [incident.began_at, incident.ended_at]
    return [incident.id, incident.kind, incident.subject, *times, incident.sentence(reader())]

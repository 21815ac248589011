"""Each backend's health and lag side by side, with the roles and chores that they depend on."""

from dataclasses import replace

from flask import render_template
from flask.typing import ResponseReturnValue

from closeout.backoffice.charts import lag_history
from closeout.backoffice.wording.chores import CHORE_LABELS
from closeout.services.chores import chore_records
from closeout.services.permissions import Permission
from closeout.timers.arming import missing_redis
from closeout.timers.backends import HEALTH_LABELS, BackendStatus, backend_statuses, recent_losses
from closeout.timers.end_to_end import STAGES
from closeout.timers.heartbeats import role_statuses
from closeout.timers.lag import WINDOWS, early_query_lags, shop_timers
from webapp.pages.shell import csv_response, inputs, page_blueprint, requires, wants_csv
from webapp.services import store

bp = page_blueprint("backends")

_COUNTS = ("armed", "fired", "won", "rescued")
_LAGS = ("p50_ms", "p99_ms", "worst_ms")


@bp.get("/backends")
@requires(Permission.VIEW)
def index() -> ResponseReturnValue:
    window = inputs.choice("window", WINDOWS) or "hour"
    with store().read() as tx:
        statuses = backend_statuses(tx, window=None)
        history = lag_history(tx, [status.name for status in statuses], window)
        backends = [replace(status, lag=history.totals[status.name]) for status in statuses]
        if wants_csv():
            return csv_response("backends", ("backend", "health", *_COUNTS, *_LAGS), map(_csv_row, backends))
        shown = {"end_to_end_lags": history.end_to_end_lags, "roles": role_statuses(tx), "chores": chore_records(tx)}
        shown |= {"shop_timers": shop_timers(tx, window), "losses": recent_losses(tx)}
        shown |= {"early_query_lags": early_query_lags(tx, window)}
    return render_template(
        "backends.html",
        backends=backends,
        median=history.median,
        slowest=history.slowest,
        no_redis=missing_redis(store().settings),
        health_labels=HEALTH_LABELS,
        chore_labels=CHORE_LABELS,
        stages=STAGES,
        **shown,
    )


def _csv_row(backend: BackendStatus) -> list[object]:
    figures = [getattr(backend, name) for name in _COUNTS] + [getattr(backend.lag, name) for name in _LAGS]
    return [backend.name, backend.health, *figures]

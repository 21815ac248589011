"""/metrics, for Prometheus. It is read from the database, so any web process reports on the whole installation."""

from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime

from apiflask import APIBlueprint
from flask import Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Metric, generate_latest

from closeout.backoffice.counts import longest_past_grace, order_counts
from closeout.operations.alert_kinds import AlertKind
from closeout.operations.incidents import active_alerts
from closeout.orders.pauses import pauses_in_force
from closeout.services.chores import chore_records
from closeout.services.notify.outbox import count_failing
from closeout.shop.delivery.queue import undelivered
from closeout.store import Tx
from closeout.store.tables.timers import COUNTERS
from closeout.timeouts.failures import CLOSES, OTHERS, count_failed, longest_failure
from closeout.timers.backends import backend_statuses
from closeout.timers.end_to_end import end_to_end_lags
from closeout.timers.heartbeats import role_statuses
from closeout.timers.lag import Histogram, early_query_lags
from closeout.timers.outages import current_outage
from webapp.api.auth import require_token
from webapp.api.errors import as_json
from webapp.services import store

bp = APIBlueprint("metrics", __name__, enable_openapi=False)
bp.before_request(require_token)
bp.register_error_handler(Exception, as_json)
bp.register_error_handler(401, as_json)

# name: (type, help)
_METRICS = {
    "orders": ("gauge", "Orders by state. Overdue ones, and those set apart, also count under their state."),
    "oldest_overdue_seconds": ("gauge", "How late the oldest overdue order is."),
    "longest_past_grace_seconds": ("gauge", "How long an overdue order has been past its deadline and its grace."),
    "failed_closes": ("gauge", "Orders whose close, or its delivery to the shop, is failing now."),
    "other_failures": ("gauge", "Orders with a failing delivery or gateway step that holds up no close."),
    "oldest_failed_close_seconds": ("gauge", "How long the oldest failed close has been failing."),
    "undelivered_events": ("gauge", "Webhooks to the shop that are queued, on their way, failing or held."),
    "oldest_undelivered_seconds": ("gauge", "Age of the oldest undelivered event."),
    "pauses": ("gauge", "Pauses of closing that are in force."),
    "outage_wait": ("gauge", "1 while orders wait for the shop's reports, during an outage of the API or after one."),
    "role_processes": ("gauge", "Processes with a recent heartbeat."),
    "role_healthy": ("gauge", "1 while the role is alive."),
    "backend_healthy": ("gauge", "1 while the backend takes timers and answers its probes, on time."),
    "backend_down": (
        "gauge",
        "1 while the backend is silent, takes no timers or fires early. 0 while it is off.",
    ),
    "backend_armed": ("counter", "Timers given to the backend."),
    "backend_fired": ("counter", "Orders that the backend fired for, first or not."),
    "backend_won": ("counter", "Orders that the backend got to first."),
    "backend_rescued": ("counter", "Orders that the backend missed and the sweep caught."),
    "backend_early": ("counter", "Timers that the backend fired too early."),
    "backend_lag_seconds": ("gauge", "From due to fired, over the last hour. Quantile 1 is the worst."),
    "backend_unanswered_probe_seconds": ("gauge", "Age of the oldest unanswered probe."),
    "backend_last_error_timestamp_seconds": ("gauge", "When the backend last failed, and with which code."),
    "close_lag_seconds": ("gauge", "From due to each stage of a close, by gateway account, over the last hour."),
    "early_query_lag_seconds": ("gauge", "From due to begun, by gateway account, over the last hour."),
    "chore_failures": ("gauge", "Failed runs of the chore in a row."),
    "chore_last_run_timestamp_seconds": ("gauge", "When the chore last ended."),
    "alerts_active": ("gauge", "Incidents that have been announced and are not over."),
    "messages_failing": ("gauge", "Reports and alerts that could not be sent, and are being tried again."),
}

Samples = Iterator[tuple[str, dict[str, str], float]]


@bp.get("/metrics")
def metrics() -> Response:
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_Collector())
    return Response(generate_latest(registry), content_type=CONTENT_TYPE_LATEST)


class _Collector:
    def collect(self) -> list[Metric]:
        found = {name: Metric(f"closeout_{name}", help_text, kind) for name, (kind, help_text) in _METRICS.items()}
        with store().read() as tx:
            for name, labels, value in (*_orders(tx), *_backends(tx), *_roles_and_chores(tx), *_alerts(tx)):
                metric = found[name]
                metric.add_sample(metric.name + ("_total" if metric.type == "counter" else ""), labels, value)
        return list(found.values())


def _orders(tx: Tx) -> Samples:
    counts = asdict(order_counts(tx))
    yield "oldest_overdue_seconds", {}, _age_seconds(tx, counts.pop("oldest_overdue"))
    for state, count in counts.items():
        yield "orders", {"state": state}, count
    yield "longest_past_grace_seconds", {}, longest_past_grace(tx).total_seconds()
    yield "failed_closes", {}, count_failed(tx, CLOSES)
    yield "other_failures", {}, count_failed(tx, OTHERS)
    yield "oldest_failed_close_seconds", {}, longest_failure(tx, CLOSES).total_seconds()
    unsent = undelivered(tx)
    yield "undelivered_events", {}, unsent.events
    yield "oldest_undelivered_seconds", {}, unsent.oldest.total_seconds()
    yield "pauses", {}, len(pauses_in_force(tx))
    yield "outage_wait", {}, current_outage(tx) is not None
    for account, stages in end_to_end_lags(tx).items():
        for stage, lag in stages.items():
            yield from _quantiles("close_lag_seconds", {"account": account, "stage": stage}, lag)
    for account, lag in early_query_lags(tx).items():
        yield from _quantiles("early_query_lag_seconds", {"account": account}, lag)


def _backends(tx: Tx) -> Samples:
    for status in backend_statuses(tx):
        labels = {"backend": status.name}
        yield "backend_healthy", labels, status.healthy
        yield "backend_down", labels, status.is_red
        for counter in COUNTERS:
            yield f"backend_{counter}", labels, getattr(status, counter)
        yield from _quantiles("backend_lag_seconds", labels, status.lag)
        yield "backend_unanswered_probe_seconds", labels, _age_seconds(tx, status.unanswered_since)
        if status.error and status.error_at:
            when = status.error_at.timestamp()
            yield "backend_last_error_timestamp_seconds", labels | {"code": status.error.code}, when


def _roles_and_chores(tx: Tx) -> Samples:
    for role in role_statuses(tx):
        yield "role_healthy", {"role": role.name}, role.healthy
        yield "role_processes", {"role": role.name}, len(role.processes)
    for name, record in chore_records(tx).items():
        yield "chore_failures", {"chore": name}, record.failures
        if record.ended_at:
            yield "chore_last_run_timestamp_seconds", {"chore": name}, record.ended_at.timestamp()


def _alerts(tx: Tx) -> Samples:
    active = [incident.kind for incident in active_alerts(tx)]
    for kind in AlertKind:
        yield "alerts_active", {"kind": kind.value}, active.count(kind)
    for topic, count in count_failing(tx).items():
        yield "messages_failing", {"topic": topic}, count


def _quantiles(name: str, labels: dict[str, str], lag: Histogram) -> Samples:
    for quantile, lag_ms in (("0.5", lag.p50_ms), ("0.99", lag.p99_ms), ("1", lag.worst_ms)):
        if lag_ms is not None:
            yield name, labels | {"quantile": quantile}, lag_ms / 1000


def _age_seconds(tx: Tx, since: datetime | None) -> float:
    return (tx.now - since).total_seconds() if since else 0

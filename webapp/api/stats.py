"""The API route that reports order counts and each backend's lag."""

from dataclasses import asdict
from datetime import datetime

from apiflask import APIBlueprint
from flask import Response, jsonify
from pydantic import BaseModel, Field

from closeout.backoffice.counts import order_counts
from closeout.clock import rfc3339
from closeout.orders.pauses import pauses_in_force
from closeout.shop.delivery.queue import undelivered
from closeout.timeouts.failures import CLOSES, OTHERS, count_failed
from closeout.timers.backends import BackendStatus, Health, backend_statuses
from closeout.timers.outages import current_outage
from webapp.services import store

bp = APIBlueprint("stats", __name__, tag="Stats")


class OrderStats(BaseModel):
    pending: int
    overdue: int = Field(description="Past their deadline, and counted under none of the last five.")
    paid: int
    shipped: int
    completed: int
    closed: int
    held: int
    paused: int
    waiting: int
    outage: int = Field(description="Waiting for the shop's reports, during an outage of the API or after one.")
    untracked: int = Field(description="Past their deadline, but their source or their row in the shop has gone.")


class OutageStats(BaseModel):
    began_at: datetime
    ended_at: datetime | None
    wait_until: datetime | None = Field(description="Orders that rely on the shop's reports time out from then on.")


class BackendStats(BaseModel):
    """Lag is over the last hour. The counts are of orders, since the installation began."""

    healthy: bool
    health: Health
    armed: int
    fired: int
    won: int
    rescued: int
    lag_p50_ms: float | None
    lag_p99_ms: float | None
    lag_worst_ms: float | None
    oldest_unanswered_probe: datetime | None
    last_error: str | None
    last_error_at: datetime | None


class Stats(BaseModel):
    orders: OrderStats
    oldest_overdue_deadline: datetime | None
    failed_closes: int
    other_failures: int = Field(description="Orders with a failing step that holds up no close, such as `order.paid`.")
    undelivered_events: int = Field(description="Webhooks that are queued, on their way, failing or held.")
    oldest_undelivered_seconds: float = Field(description="The age of the oldest of them; 0 if there is none.")
    paused: list[str] = Field(description="What closing is paused for: `all`, `account:NAME` or `source:NAME`.")
    outage: OutageStats | None = Field(description="The outage of the API that orders are waiting for.")
    backends: dict[str, BackendStats]


@bp.get("/stats")
@bp.output(Stats)
def read_stats() -> Response:
    """Read the counts and each backend's lag"""
    with store().read() as tx:
        counts = asdict(order_counts(tx))
        oldest = counts.pop("oldest_overdue")
        outage = current_outage(tx)
        unsent = undelivered(tx)
        return jsonify(
            orders=counts,
            oldest_overdue_deadline=oldest and rfc3339(oldest),
            failed_closes=count_failed(tx, CLOSES),
            other_failures=count_failed(tx, OTHERS),
            undelivered_events=unsent.events,
            oldest_undelivered_seconds=unsent.oldest.total_seconds(),
            paused=[pause.scope for pause in pauses_in_force(tx)],
            outage=outage and {name: at and rfc3339(at) for name, at in outage._asdict().items()},
            backends={status.name: _document(status) for status in backend_statuses(tx)},
        )


def _document(status: BackendStatus) -> dict[str, object]:
    return {
        **{name: getattr(status, name) for name in ("healthy", "health", "armed", "fired", "won", "rescued")},
        "lag_p50_ms": status.lag.p50_ms,
        "lag_p99_ms": status.lag.p99_ms,
        "lag_worst_ms": status.lag.worst_ms,
        "oldest_unanswered_probe": status.unanswered_since and rfc3339(status.unanswered_since),
        "last_error": status.error and str(status.error),
        "last_error_at": status.error_at and rfc3339(status.error_at),
    }

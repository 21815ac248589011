"""The overview page, which shows what needs a person, the orders, today's money, and then how the timers are doing."""

from flask import render_template
from flask.typing import ResponseReturnValue

from closeout.backoffice.charts import activity_chart, lag_history
from closeout.backoffice.dashboard import read_dashboard
from closeout.backoffice.money.takings import read_takings
from closeout.backoffice.order_search import WAIT_VIEWS
from closeout.operations.incidents import active_alerts
from closeout.reconcile.labels import ACTIONS, STATUSES
from closeout.services.permissions import Permission
from closeout.timers.backends import HEALTH_LABELS, recent_losses
from closeout.timers.lag import WINDOWS, shop_timers
from webapp.pages.shell import inputs, page_blueprint, reader, requires
from webapp.services import store

bp = page_blueprint("overview")


@bp.get("/")
@requires(Permission.VIEW)
def index() -> ResponseReturnValue:
    window = inputs.choice("window", WINDOWS) or "hour"
    with store().read() as tx:
        dashboard = read_dashboard(tx)
        shown = {
            "dashboard": dashboard,
            "takings": read_takings(tx),
            "alerts": active_alerts(tx),
            "activity": activity_chart(tx, reader(), window),
            "lag": lag_history(tx, [backend.name for backend in dashboard.backends], window).median,
            "shop_timers": shop_timers(tx),
            "losses": recent_losses(tx),
        }
    words = {"health_labels": HEALTH_LABELS, "run_actions": ACTIONS, "run_statuses": STATUSES}
    return render_template("overview.html", window=window, wait_views=WAIT_VIEWS, **shown, **words)

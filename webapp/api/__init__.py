"""The shop's API under /api/v1, with its OpenAPI document and page."""

from collections.abc import Callable
from functools import cache, partial

from apiflask import APIBlueprint, APIFlask
from flask import request

from closeout.orders.intake import Intake
from closeout.store import Store
from closeout.timers.outages import note_api_in_use
from webapp import services
from webapp.api import auth, cases, docs, errors, events, money, order_actions, orders, payouts, runs, stats, timers
from webapp.api.requests import JsonRequest, OrderNoConverter

AREAS = (orders, order_actions, timers, money, events, cases, runs, payouts, stats)


def install(app: APIFlask) -> None:
    app.extensions[services.INTAKE] = Intake(app.extensions[services.EXTENSION])
    app.extensions[auth.EXTENSION] = auth.Callers(app.extensions[services.EXTENSION])
    app.request_class = JsonRequest
    app.url_map.converters["order_no"] = OrderNoConverter
    app.url_map.merge_slashes = False
    v1 = APIBlueprint("api", __name__, url_prefix="/api/v1")
    v1.before_request(auth.require_token)
    v1.before_request(_noting_use(app.extensions[services.EXTENSION]))
    errors.install(app, v1)
    for area in AREAS:
        v1.register_blueprint(area.bp)
    app.register_blueprint(v1)
    docs.install(app)


def _noting_use(store: Store) -> Callable[[], None]:
    """Return a hook that marks the API as in use at the first order or money sent. Outages count only after that."""
    note_once = cache(partial(note_api_in_use, store))

    def note_use() -> None:
        if request.method == "POST" and request.blueprint in ("api.orders", "api.money"):
            note_once()

    return note_use

"""The shops' own databases: their shards, what Closeout would have done differently, and taking over."""

from flask import render_template
from flask.typing import ResponseReturnValue

from closeout.backoffice.usual_currency import usual_currency
from closeout.services.permissions import Permission
from closeout.shop.sources import acting
from closeout.shop.sources.shards import ConfiguredSource, configured_sources
from closeout.shop.sources.status import HEALTH_LABELS, QUERY_LABELS, shards_of, source_status
from webapp.pages.shell import _, actor, done, inputs, page_blueprint, requires
from webapp.services import store

bp = page_blueprint("sources")


@bp.get("/sources")
@requires(Permission.VIEW)
def index() -> ResponseReturnValue:
    settings = store().settings
    if not settings.sources:
        with store().read() as tx:
            return render_template("sources/none.html", zone=settings.timezone.key, currency=usual_currency(tx))
    shop = ConfiguredSource(settings, inputs.text("source") or next(iter(settings.sources)))
    with store().read() as tx:
        shards = {one.name: shards_of(tx, one) for one in configured_sources(settings)}
        status = source_status(tx, shop)
    words = {"health_labels": HEALTH_LABELS, "query_labels": QUERY_LABELS}
    return render_template("sources/index.html", shop=shop, shards=shards, status=status, **words)


@bp.post("/sources/take-over")
@requires(Permission.ADMINISTER)
def take_over() -> ResponseReturnValue:
    shop = ConfiguredSource(store().settings, inputs.text("source") or "")
    taken = acting.take_over(store(), shop, inputs.number("orders") or 0, actor(), inputs.note())
    return done(_("Orders taken over: %(count)s.", count=taken))

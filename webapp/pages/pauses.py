"""Pausing closes, watching the backlog, resuming after a preview, and ending the wait after an outage."""

from flask import render_template
from flask.typing import ResponseReturnValue
from markupsafe import escape

from closeout.backoffice.wording.labels import cause_of, scope_name, scope_names
from closeout.errors import Invalid
from closeout.money import to_major
from closeout.orders import pauses
from closeout.orders.events import events_are_held
from closeout.orders.pauses import checked_scope, known_scopes
from closeout.services.permissions import Permission
from closeout.shop.delivery import held_events
from closeout.timeouts.backlog import Resumption, resumption_of, stop_waiting, waiting_backlog
from closeout.timers.outages import current_outage
from webapp.pages.shell import _, actor, csv_response, done, inputs, page_blueprint, reader, requires, wants_csv
from webapp.services import store

bp = page_blueprint("pauses")

_HELD_COLUMNS = ("order_no", "type", "amount", "currency", "on_resuming", "explanation")
_MOST_ESTIMATED = 10**9


@bp.get("/pauses")
@requires(Permission.VIEW)
def index() -> ResponseReturnValue:
    if wants_csv():
        return csv_response("held-events", _HELD_COLUMNS, map(_held_row, held_events.every_held_event(store())))
    with store().read() as tx:
        paused = {pause.scope: pause for pause in pauses.all_pauses(tx)}
        resumptions = {scope: resumption_of(tx, scope) for scope in paused}
        outage = {"outage": current_outage(tx), "outage_backlog": waiting_backlog(tx)}
        cursor = inputs.number("cursor") or 0
        held = held_events.held_page(tx, cursor, inputs.PAGE_SIZE) if events_are_held(tx) else None
        scopes = known_scopes(tx)
    rates = {"default_rate": pauses.DEFAULT_DRAIN_PER_SECOND, "max_rate": pauses.MAX_DRAIN_PER_SECOND}
    shown = {"pauses": paused, "resumptions": resumptions, "scopes": scopes, "held": held}
    return render_template("pauses.html", catching_up=_catching_up, **shown, **rates, **outage)


@bp.get("/pauses/estimate")
@requires(Permission.VIEW)
def estimate() -> ResponseReturnValue:
    """Answer a rate that is being typed with the time that catching up would take."""
    try:
        pauses.check_rate(rate := inputs.number("rate") or 0)
        return escape(_catching_up(min(inputs.number("orders") or 0, _MOST_ESTIMATED), rate))
    except Invalid as refusal:
        return escape(refusal.worded(reader().translate))


@bp.post("/pauses/end-wait")
@requires(Permission.PAUSE_CLOSING)
def end_wait() -> ResponseReturnValue:
    if not stop_waiting(store(), actor(), inputs.note()):
        return done(_("The wait was over already."), tone="info")
    return done(_("Ended the wait. Those orders are back on their timers."))


@bp.post("/pauses/pause")
@requires(Permission.PAUSE_CLOSING)
def pause() -> ResponseReturnValue:
    with store().write(actor()) as tx:
        scope, note = checked_scope(tx, inputs.text("scope") or ""), inputs.note()
        paused = pauses.pause(tx, scope, "person", note=note)
    if not paused:
        return done(_("That was paused already."), tone="info")
    return done(_("Paused. Payments are still recorded, and orders that fall due wait here."))


@bp.post("/pauses/resume")
@requires(Permission.PAUSE_CLOSING)
def resume() -> ResponseReturnValue:
    scope, rate = inputs.text("scope") or "", inputs.number("rate")
    per_second = pauses.DEFAULT_DRAIN_PER_SECOND if rate is None else rate
    with store().read() as tx:
        resumption = resumption_of(tx, scope)
    resumed, dropped = held_events.resume(store(), actor(), scope, per_second)
    if not resumed:
        return done(_("That was resumed already."), tone="info")
    said = [_resumed(scope, resumption)]
    if dropped:
        said.append(_("Events that were out of date, and were dropped: %(count)s.", count=dropped))
    return done(" ".join(said), tone="warn" if resumption.kept or pauses.EVERYTHING in resumption.others else "good")


def _resumed(scope: str, resumption: Resumption) -> str:
    name = scope_name(reader(), scope)
    if not resumption.others:
        return _("Resumed closing for %(scope)s.", scope=name)
    if pauses.EVERYTHING in resumption.others:
        return _(
            "Ended the pause for %(scope)s. Nothing closes yet, since closing is paused for all orders.", scope=name
        )
    return _(
        "Ended the pause for %(scope)s. Closing stays paused for %(others)s. Orders let go: %(released)s."
        " Still waiting: %(kept)s.",
        scope=name,
        others=scope_names(reader(), resumption.others),
        released=f"{resumption.released.orders:,}",
        kept=f"{resumption.kept:,}",
    )


def _catching_up(orders: int, rate: int) -> str:
    span = reader().span(max(1000, orders * 1000 / rate))
    return _("At %(rate)s a second, catching up takes about %(span)s.", rate=f"{rate:,}", span=span)


def _held_row(event: held_events.HeldEvent) -> list[object]:
    order, action = event.order, "drop" if event.stale else "send"
    amount = to_major(event.amount_minor, order.currency)
    return [order.order_no, event.type, amount, order.currency, action, cause_of(reader(), event.stale)]

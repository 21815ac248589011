"""Gateway accounts: whether each one's merchant is proved, and letting an admin confirm one that is not."""

from dataclasses import replace

from flask import render_template
from flask.typing import ResponseReturnValue

from closeout.services.permissions import Permission
from closeout.timeouts.failures import CLOSES, count_failed
from closeout.timeouts.inquiries.merchant import UNPROVED, confirm_merchant, merchant_of
from webapp.pages.shell import _, actor, done, inputs, page_blueprint, requires
from webapp.services import store

bp = page_blueprint("accounts")


@bp.get("/accounts")
@requires(Permission.VIEW)
def index() -> ResponseReturnValue:
    settings = store().settings
    gateways = {name: account.gateway for name, account in settings.accounts.items() if account.gateway}
    with store().read() as tx:
        merchants = {name: merchant_of(tx, name) for name in gateways}
        waiting = {name: count_failed(tx, replace(CLOSES, account=name, cause=UNPROVED)) for name in gateways}
    return render_template("accounts.html", gateways=gateways, merchants=merchants, waiting=waiting, unproved=UNPROVED)


@bp.post("/accounts/confirm")
@requires(Permission.ADMINISTER)
def confirm() -> ResponseReturnValue:
    name, seen, note = inputs.text("account") or "", inputs.text("merchant") or "", inputs.note()
    with store().write(actor()) as tx:
        confirmed = confirm_merchant(tx, name, note, seen=seen)
    if not confirmed:
        return done(_("That merchant was proved already."), tone="info")
    return done(_("The merchant is confirmed. The orders that were waiting for that are asked about again."))

"""Connecting a shop: a token, a first order to paste into a terminal, and a test event."""

import json
import secrets
import shlex
from urllib.parse import urlsplit

from flask import render_template, request, url_for
from flask.typing import ResponseReturnValue

from closeout.backoffice.usual_currency import usual_currency
from closeout.backoffice.wording.labels import cause_of
from closeout.services.permissions import Permission
from closeout.services.tokens import create_token, list_tokens, revoke_token
from closeout.shop.delivery.webhooks import DeliveryOutcome, send_test_event
from webapp.pages.shell import _, actor, csv_response, done, page_blueprint, reader, requires, wants_csv
from webapp.services import store

bp = page_blueprint("connect")

_COLUMNS = ("name", "hint", "created_at", "created_by", "revoked_at")


@bp.get("/connect")
@requires(Permission.ADMINISTER)
def index() -> ResponseReturnValue:
    return _page()


@bp.post("/connect")
@requires(Permission.ADMINISTER)
def make_token() -> ResponseReturnValue:
    """Create a token and render the page with it. A redirect would have to carry the token in a cookie."""
    with store().write(actor()) as tx:
        token = create_token(tx, request.form.get("name", "").strip())
    return _page(token)


@bp.post("/connect/tokens/<id:token_id>/revoke")
@requires(Permission.ADMINISTER)
def revoke(token_id: int) -> ResponseReturnValue:
    with store().write(actor()) as tx:
        token = revoke_token(tx, token_id)
    words = _("The token %(name)s, ending in %(hint)s, was revoked.", name=token.name, hint=token.hint)
    return done(words, url_for(".index"))


@bp.post("/connect/test")
@requires(Permission.ADMINISTER)
def send_test() -> ResponseReturnValue:
    answer = send_test_event(store())
    if answer.outcome == DeliveryOutcome.ACCEPTED:
        return done(
            _("The shop accepted the test event, with HTTP status %(status)s.", status=answer.status), url_for(".index")
        )
    cause = cause_of(reader(), answer.cause or "shop_status", {"status": answer.status})
    return done(_("The test event was not accepted. %(cause)s", cause=cause), url_for(".index"), tone="bad")


def _page(new_token: str | None = None) -> ResponseReturnValue:
    with store().read() as tx:
        tokens, currency = list_tokens(tx), usual_currency(tx)
    if wants_csv():
        return csv_response("tokens", _COLUMNS, ([getattr(token, name) for name in _COLUMNS] for token in tokens))
    shop_url = store().settings.shop_url
    return render_template(
        "connect.html",
        tokens=tokens,
        new_token=new_token,
        curl=_curl_line(new_token or "$TOKEN", currency),
        # The rest of the address may hold a secret.
        shop_host=shop_url and urlsplit(shop_url).netloc.rpartition("@")[2],
    )


def _curl_line(token: str, currency: str) -> str:
    root = (store().settings.web.public_url or request.url_root).rstrip("/")
    order_no = f"TEST-{secrets.token_hex(3)}"
    order = {"order_no": order_no, "amount_minor": 1999, "currency": currency, "timeout_seconds": 60}
    compact = json.dumps(order, separators=(",", ":"))
    return (
        f"curl {shlex.quote(f'{root}/api/v1/orders')} \\\n"
        f'  -H "Authorization: Bearer {token}" \\\n'
        "  -H 'Content-Type: application/json' \\\n"
        f"  -d '{compact}'"
    )

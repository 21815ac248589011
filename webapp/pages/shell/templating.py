"""The side bar, the banners, and the globals and filters that templates use, including the macros in ui.html."""

import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from flask import Flask, Response, current_app, request, send_from_directory, url_for
from flask_wtf.csrf import generate_csrf
from werkzeug.routing import IntegerConverter

from closeout.backoffice.counts import MOST_COUNTED
from closeout.backoffice.dashboard import Frame, read_frame
from closeout.backoffice.wording import labels
from closeout.backoffice.wording.labels import cause_of, pause_reason, scope_name
from closeout.clock import rfc3339
from closeout.language import N_
from closeout.money import to_major
from closeout.movements import readable_id
from closeout.orders.model import Order
from closeout.services.permissions import Permission
from closeout.settings import Settings
from closeout.shop.sources.untracked import Untracked, untracked_among
from webapp.pages.shell import replies, visitor
from webapp.pages.shell.visitor import can
from webapp.services import store


class Link(NamedTuple):
    blueprint: str  # whose view `index` it opens
    label: str
    icon: str
    key: str | None = None  # pressed after "g"
    tally: str | None = None  # a field of Frame
    permission: Permission = Permission.VIEW


_SECTIONS = {
    "": [
        Link("overview", N_("Overview"), "home", "h"),
        Link("orders", N_("Orders"), "list", "o"),
        Link("failed", N_("Failed closes"), "alert", "f", "failed_closes"),
        Link("cases", N_("Cases"), "inbox", "c", "open_cases"),
    ],
    N_("Books"): [
        Link("reconciliation", N_("Reconciliation"), "scales", "r"),
        Link("money", N_("Money"), "money", "m"),
        Link("payouts", N_("Payouts"), "send"),
        Link("reports", N_("Reports"), "file"),
        Link("audit", N_("Audit log"), "shield", "a"),
    ],
    N_("System"): [
        Link("backends", N_("Backends"), "pulse", "b"),
        Link("pauses", N_("Pauses"), "pause", "p", "paused"),
        Link("alerts", N_("Alerts"), "bell"),
        Link("accounts", N_("Gateway accounts"), "key"),
        Link("sources", N_("Sources"), "database"),
    ],
    N_("Set-up"): [
        Link("connect", N_("Connect a shop"), "plug", permission=Permission.ADMINISTER),
        Link("people", N_("People"), "people", permission=Permission.ADMINISTER),
    ],
}


def _sections() -> dict[str, list[Link]]:
    """Return the side bar's sections, with only the links that the visitor may open."""
    offered = {title: [link for link in links if can(link.permission)] for title, links in _SECTIONS.items()}
    return {title: links for title, links in offered.items() if links}


def _read_frame() -> Frame:
    with store().read() as tx:
        return read_frame(tx)


def _untracked_among(listed: Sequence[Order]) -> dict[int, Untracked]:
    with store().read() as tx:
        return untracked_among(tx, listed)


# A browser resolves these as steps in a path, however they are escaped. Orders so named open from the search.
PATH_STEPS = (".", "..")
_YEAR_SECONDS = 365 * 86_400


class _RowId(IntegerConverter):
    regex = "[0-9]{1,18}"  # a longer one would not fit the database's integers


def install_templating(app: Flask, settings: Settings) -> None:
    app.url_map.converters["id"] = _RowId
    app.view_functions["static"] = _static_file
    jinja = app.jinja_env
    jinja.trim_blocks = jinja.lstrip_blocks = True
    jinja.add_extension("jinja2.ext.i18n")
    jinja.install_gettext_callables(_gettext, _ngettext, newstyle=True)  # type: ignore[attr-defined]
    jinja.globals.update(
        Permission=Permission,
        asset=_asset,
        can=visitor.can,
        csrf_token=generate_csrf,
        demo=settings.web.demo,
        disk_is_full=lambda: store().disk_is_full,
        labels=labels,
        now=visitor.now,
        order_url=order_url,
        pause_reason=pause_reason,
        read_frame=_read_frame,
        reader=visitor.reader,
        scope_name=scope_name,
        sections=_sections,
        untracked_among=_untracked_among,
        url_with=replies.url_with,
        visitor=visitor.visitor,
        wanted=replies.wanted,
        watched_sources=[name for name, source in settings.sources.items() if source.mode == "watch"],
    )
    jinja.filters.update(
        cause=lambda code, params=None: cause_of(visitor.reader(), code, params),
        capped=lambda count: f"{count:,}+" if count == MOST_COUNTED else f"{count:,}",
        number=lambda count: f"{count:,}",
        label=lambda code, words, params=None: visitor.reader().label(words, code, params),
        major=lambda amount_minor, currency: f"{to_major(amount_minor, currency):,f}",
        plain=lambda amount_minor, currency: f"{to_major(amount_minor, currency):f}",
        readable_id=readable_id,
        rfc3339=rfc3339,
        span=lambda length: "–" if length is None else visitor.reader().span(length),
        worded=lambda refusal: refusal.worded(visitor.reader().translate),
    )


def order_url(order_no: str) -> str:
    if order_no in PATH_STEPS:
        return url_for("orders.search", q=order_no)
    return f"{url_for('orders.index')}/{quote(order_no, safe='')}"


def _gettext(message: str) -> str:
    return visitor.reader().translate(message)


def _ngettext(singular: str, plural: str, count: int) -> str:
    return _gettext(singular if count == 1 else plural)


def _asset(name: str) -> str:
    """Return a static file's URL with a hash of its content, so that no browser keeps an old copy after an upgrade."""
    return f"{request.script_root}/static/{name}?v={_fingerprint(name)}"  # url_for is slow for a page's many icons


def _static_file(filename: str) -> Response:
    max_age = _YEAR_SECONDS if "v" in request.args else None
    return send_from_directory(current_app.static_folder or "", filename, max_age=max_age)


@cache
def _fingerprint(name: str) -> str:
    return hashlib.sha256(Path(current_app.static_folder or "", name).read_bytes()).hexdigest()[:8]

"""Logging in and out, and making the first admin."""

from flask import render_template, request, session, url_for
from flask.typing import ResponseReturnValue

from closeout.errors import Invalid, Refusal
from closeout.services.lockouts import TooManyTries
from closeout.services.logins import check_password, log_in, log_out
from closeout.services.permissions import Permission
from closeout.services.users import CODE_FILE, add_first_admin, anybody
from webapp.pages.shell import _, actor, done, page_blueprint, public, reader, requires
from webapp.pages.shell.failures import show_failure
from webapp.pages.shell.replies import go_to, local_url
from webapp.pages.shell.visitor import SESSION_SECRET, address, visitor
from webapp.services import Forbidden, status_of, store

bp = page_blueprint("login")


@bp.get("/login")
@public
def form() -> ResponseReturnValue:
    return _form()


@bp.post("/login")
@public
def enter() -> ResponseReturnValue:
    name, password = _typed_name(), request.form.get("password", "")
    try:
        if _is_logged_in_as(name):  # a new session would make the forms in their other tabs stale
            check_password(store(), name, password, address())
        else:
            start_session(name, password)
    except (Invalid, TooManyTries) as refusal:
        return _form(_worded(refusal)), 429 if isinstance(refusal, TooManyTries) else 401
    return go_to(local_url(request.values.get("next")))


@bp.errorhandler(Forbidden)
def stale_form(refusal: Forbidden) -> ResponseReturnValue:
    """Answer a login form that was open while another tab logged in or out. Its password is not looked at."""
    if request.endpoint != "login.enter" or not (request.form.get("csrf_token") and _typed_name()):
        return show_failure(refusal)
    if _is_logged_in_as(_typed_name()):
        return go_to(local_url(request.values.get("next")))
    return _form(_("This page was out of date, so you were not logged in. Enter your password once more."))


@bp.post("/logout")
@requires(Permission.VIEW)
def leave() -> ResponseReturnValue:
    with store().write(actor()) as tx:
        log_out(tx, session[SESSION_SECRET])
    session.clear()
    return go_to(url_for("login.form"))


@bp.get("/setup")
@public
def setup_form() -> ResponseReturnValue:
    return go_to(url_for("login.form")) if _is_set_up() else render_template("people/setup.html", code_file=CODE_FILE)


@bp.post("/setup")
@public
def set_up() -> ResponseReturnValue:
    code, name, password = (request.form.get(field, "") for field in ("code", "username", "password"))
    try:
        add_first_admin(store(), code, name, password)
    except Invalid as refusal:
        return render_template("people/setup.html", code_file=CODE_FILE, error=_worded(refusal)), status_of(refusal)
    start_session(name, password)
    return done(_("Welcome. You are this installation's first admin."), url_for("connect.index"))


def start_session(name: str, password: str) -> None:
    secret = log_in(store(), name.strip(), password, address())
    session.clear()  # this also drops the CSRF token, which somebody else may have seen
    session[SESSION_SECRET] = secret
    session.permanent = True


def _form(error: str | None = None) -> str:
    return render_template("people/login.html", is_set_up=_is_set_up(), error=error)


def _typed_name() -> str:
    return request.form.get("username", "").strip()


def _is_logged_in_as(name: str) -> bool:
    return (person := visitor()) is not None and person.is_named(name)


def _is_set_up() -> bool:
    with store().read() as tx:
        return anybody(tx)


def _worded(refusal: Refusal) -> str:
    return refusal.worded(reader().translate)

"""Admins add people, and change what they may do."""

from flask import render_template, request, url_for
from flask.typing import ResponseReturnValue

from closeout.services import users
from closeout.services.lockouts import address_lockouts, list_lockouts, lockouts_of, unlock_address
from closeout.services.permissions import Permission
from closeout.services.users import hash_password
from closeout.store import Tx
from closeout.store.tables.services import Role
from webapp.pages.shell import _, actor, csv_response, done, inputs, me, page_blueprint, requires, wants_csv
from webapp.services import store

bp = page_blueprint("people")

_COLUMNS = ("name", "role", "created_at", "last_login_at", "disabled_at")


@bp.get("/people")
@requires(Permission.ADMINISTER)
def index() -> ResponseReturnValue:
    with store().read() as tx:
        people, lockouts = users.list_people(tx), list_lockouts(tx)
    if wants_csv():
        return csv_response("people", _COLUMNS, ([getattr(person, name) for name in _COLUMNS] for person in people))
    return render_template(
        "people/list.html",
        people=people,
        lockouts=lockouts,
        lockouts_of=lockouts_of,
        locked_addresses=address_lockouts(lockouts),
    )


@bp.post("/people")
@requires(Permission.ADMINISTER)
def add() -> ResponseReturnValue:
    role, hashed = inputs.member("role", Role), hash_password(request.form.get("password", ""))
    with store().write(actor()) as tx:
        person = users.add_person(tx, request.form.get("name", ""), role, hashed)
    return done(_("%(name)s can log in now.", name=person.name), url_for(".index"))


@bp.post("/people/role")
@requires(Permission.ADMINISTER)
def change_role() -> ResponseReturnValue:
    with store().write(actor()) as tx:
        users.set_role(tx, person := _named(tx), inputs.member("role", Role))
    to = url_for("overview.index" if person.id == me().id else ".index")
    return done(_("The role of %(name)s is changed.", name=person.name), to)


@bp.post("/people/password")
@requires(Permission.ADMINISTER)
def reset_password() -> ResponseReturnValue:
    hashed = hash_password(request.form.get("password", ""))
    with store().write(actor()) as tx:
        users.set_password(tx, person := _named(tx), hashed)
    return done(_("%(name)s has a new password, and is logged out everywhere.", name=person.name), url_for(".index"))


@bp.post("/people/unlock")
@requires(Permission.ADMINISTER)
def unlock() -> ResponseReturnValue:
    with store().write(actor()) as tx:
        was_locked = users.unlock(tx, person := _named(tx))
    if not was_locked:
        return done(_("%(name)s was not locked out.", name=person.name), url_for(".index"), tone="info")
    return done(_("The lockout of %(name)s was lifted.", name=person.name), url_for(".index"))


@bp.post("/people/unlock-address")
@requires(Permission.ADMINISTER)
def unlock_an_address() -> ResponseReturnValue:
    with store().write(actor()) as tx:
        was_locked = unlock_address(tx, address := request.form.get("address", ""))
    if not was_locked:
        return done(_("%(name)s was not locked out.", name=address), url_for(".index"), tone="info")
    return done(_("The lockout of the address %(address)s was lifted.", address=address), url_for(".index"))


@bp.post("/people/disable")
@requires(Permission.ADMINISTER)
def disable() -> ResponseReturnValue:
    with store().write(actor()) as tx:
        users.disable(tx, person := _named(tx))
    return done(_("%(name)s is disabled, and logged out everywhere.", name=person.name), url_for(".index"))


@bp.post("/people/enable")
@requires(Permission.ADMINISTER)
def enable() -> ResponseReturnValue:
    with store().write(actor()) as tx:
        users.enable(tx, person := _named(tx))
    return done(_("%(name)s can log in now.", name=person.name), url_for(".index"))


def _named(tx: Tx) -> users.Person:
    return users.get_person(tx, request.form.get("name", ""))

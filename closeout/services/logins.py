"""Logging in and out. Sessions are in the database, so every process and host agrees."""

import secrets

from sqlalchemy import bindparam, select

from closeout.errors import Invalid
from closeout.services.audit import log as audit
from closeout.services.lockouts import count_try, forget_tries
from closeout.services.tokens import digest_of
from closeout.services.users import SELECT_PEOPLE, Person, find_person, matches
from closeout.store import Actor, Store, Tx
from closeout.store.tables.services import people, sessions

_ACTOR = Actor.system("login")
_ENABLED = people.c.disabled_at.is_(None)
_HOLDER = SELECT_PEOPLE.join_from(sessions, people, people.c.id == sessions.c.person_id).where(
    sessions.c.digest == bindparam("digest"), sessions.c.expires_at > bindparam("now"), _ENABLED
)


def log_in(store: Store, name: str, password: str, address: str) -> str:
    """Check the password, start a session, and return its secret."""
    person, stored = check_password(store, name, password, address)
    secret = secrets.token_urlsafe(32)
    with store.write(Actor.person(person.name)) as tx:
        unchanged = people.update().where(people.c.id == person.id, people.c.password_hash == stored, _ENABLED)
        if not tx.conn.execute(unchanged.values(last_login_at=tx.now)).rowcount:
            raise _wrong_password()
        tx.conn.execute(sessions.delete().where(sessions.c.person_id == person.id, sessions.c.expires_at <= tx.now))
        expires_at = tx.now + tx.settings.web.session_lifetime
        tx.conn.execute(sessions.insert().values(digest=digest_of(secret), person_id=person.id, expires_at=expires_at))
        audit.record(tx, "login.succeeded", address=address)
    return secret


def check_password(store: Store, name: str, password: str, address: str) -> tuple[Person, str]:
    """Check a password, and return the person and their stored hash.

    The try is counted before the check, so that parallel tries cannot get past the limits.
    """
    with store.write(_ACTOR) as tx:
        is_last_try = count_try(tx, name, address)
        person = find_person(tx, name)
        stored = tx.conn.scalar(select(people.c.password_hash).where(people.c.id == person.id)) if person else None
    right = matches(password, stored)
    with store.write(_ACTOR) as tx:
        if right and stored and person and not person.disabled_at:
            forget_tries(tx, name, address)
            return person, stored
        fault = "unknown_name" if person is None else "disabled" if person.disabled_at else "wrong_password"
        reason = "too_many_tries" if is_last_try else fault
        # An unknown name is left out: it may be a password typed in the wrong field.
        audit.record(tx, "login.refused", reason=reason, name=person.name if person else "?", address=address)
    raise _wrong_password()


def session_holder(tx: Tx, secret: str) -> Person | None:
    row = tx.conn.execute(_HOLDER, {"digest": digest_of(secret), "now": tx.now_ms}).first()
    return Person(*row) if row else None


def log_out(tx: Tx, secret: str) -> None:
    tx.conn.execute(sessions.delete().where(sessions.c.digest == digest_of(secret)))
    audit.record(tx, "login.ended")


def _wrong_password() -> Invalid:
    return Invalid("wrong_password", "The name or the password is wrong.", field="password")

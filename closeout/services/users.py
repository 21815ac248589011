"""The console's users: their roles, passwords and preferences, the first admin, and the key that signs cookies.

Passwords are stored as salted scrypt hashes. Hashing is slow on purpose, so it is done outside transactions.
"""

import hmac
import os
import secrets
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import NamedTuple, NewType
from zoneinfo import available_timezones

from sqlalchemy import select
from werkzeug.security import check_password_hash, generate_password_hash

from closeout.errors import Conflict, Invalid, NotFound
from closeout.language import LANGUAGES
from closeout.names import checked_name
from closeout.services.audit import log as audit
from closeout.services.lockouts import forget_tries, list_lockouts, lockouts_of
from closeout.services.permissions import GRANTS, Permission
from closeout.store import Actor, Store, Tx
from closeout.store.facts import read_fact, write_fact
from closeout.store.tables.services import Role, people, sessions

MIN_LENGTH = 8
MAX_LENGTH = 1024

PasswordHash = NewType("PasswordHash", str)


def hash_password(password: str) -> PasswordHash:
    if not MIN_LENGTH <= len(password) <= MAX_LENGTH or not password.isprintable():
        raise Invalid(
            "invalid_password",
            "A password must be %(least)s to %(most)s printable characters.",
            field="password",
            least=MIN_LENGTH,
            most=MAX_LENGTH,
        )
    return PasswordHash(generate_password_hash(password, "scrypt"))


def matches(password: str, stored: str | None) -> bool:
    """Check a password. With no stored hash it checks a decoy, so that timing does not reveal which names exist."""
    return check_password_hash(stored or _decoy(), password[: MAX_LENGTH + 1])


def random_password() -> str:
    return secrets.token_urlsafe(15)


@cache
def _decoy() -> str:
    return hash_password(random_password())


THEMES = ("light", "dark")


class Person(NamedTuple):
    id: int
    name: str
    role: str
    language: str | None
    timezone: str | None
    theme: str | None
    created_at: datetime
    last_login_at: datetime | None
    disabled_at: datetime | None

    def is_named(self, name: str) -> bool:
        """Compare names without case: two that differ only in case could be taken for each other in the audit log."""
        return self.name.casefold() == name.casefold()

    def can(self, permission: Permission) -> bool:
        return permission in GRANTS[Role(self.role)]


SELECT_PEOPLE = select(*(people.c[name] for name in Person._fields))


def list_people(tx: Tx) -> list[Person]:
    return [Person(*row) for row in tx.conn.execute(SELECT_PEOPLE.order_by(people.c.name))]


def find_person(tx: Tx, name: str) -> Person | None:
    return next((person for person in list_people(tx) if person.is_named(name)), None)


def spelling_of(tx: Tx, name: str | None) -> str | None:
    """Return a name as its person spells it, which is how the audit log has it, or as given if it is nobody's."""
    return person.name if name and (person := find_person(tx, name)) else name


def get_person(tx: Tx, name: str) -> Person:
    if person := find_person(tx, checked_name(name)):
        return person
    raise NotFound("person_not_found", "There is nobody named %(name)r.", name=name)


def anybody(tx: Tx) -> bool:
    return tx.conn.scalar(select(people.c.id).limit(1)) is not None


def add_person(tx: Tx, name: str, role: Role, password: PasswordHash) -> Person:
    name = checked_name(name.strip())
    tx.lock_names([people.name])
    if find_person(tx, name):
        raise Conflict("name_taken", "There is already somebody named %(name)r.", field="name", name=name)
    tx.conn.execute(people.insert().values(name=name, role=role.value, password_hash=password, created_at=tx.now))
    audit.record(tx, "person.added", name=name, role=role.value)
    return get_person(tx, name)


def set_role(tx: Tx, person: Person, role: Role) -> None:
    if role != person.role:
        _keep_an_admin(tx, person)
        _update(tx, person, role=role.value)
        audit.record(tx, "person.role_changed", name=person.name, was=person.role, role=role.value)


def set_password(tx: Tx, person: Person, password: PasswordHash) -> None:
    _update(tx, person, password_hash=password)
    log_out_everywhere(tx, person)
    forget_tries(tx, person.name)
    audit.record(tx, "person.password_changed", name=person.name)


def unlock(tx: Tx, person: Person) -> bool:
    """End a person's lockouts, and return whether they had any."""
    if was_locked := bool(lockouts_of(person.name, list_lockouts(tx))):
        forget_tries(tx, person.name)
        audit.record(tx, "person.unlocked", name=person.name)
    return was_locked


def disable(tx: Tx, person: Person) -> None:
    if person.disabled_at is None:
        _keep_an_admin(tx, person)
        _update(tx, person, disabled_at=tx.now)
        log_out_everywhere(tx, person)
        audit.record(tx, "person.disabled", name=person.name)


def enable(tx: Tx, person: Person) -> None:
    if person.disabled_at is not None:
        _update(tx, person, disabled_at=None)
        forget_tries(tx, person.name)
        audit.record(tx, "person.enabled", name=person.name)


def log_out_everywhere(tx: Tx, person: Person) -> None:
    tx.conn.execute(sessions.delete().where(sessions.c.person_id == person.id))


def set_preferences(tx: Tx, person: Person, *, language: str | None, timezone: str | None, theme: str | None) -> None:
    """Save a person's preferences. With None, the browser, the installation and the device decide, respectively."""
    choices = [("language", language, LANGUAGES), ("timezone", timezone, zone_names()), ("theme", theme, THEMES)]
    for field, value, allowed in choices:
        if value is not None and value not in allowed:
            raise Invalid("unknown_choice", "%(value)r is not one of the choices.", field=field, value=value[:80])
    _update(tx, person, language=language, timezone=timezone, theme=theme)


@cache
def zone_names() -> list[str]:
    return ["UTC", *sorted(name for name in available_timezones() if "/" in name and not name.startswith("Etc/"))]


def _update(tx: Tx, person: Person, **values: object) -> None:
    tx.conn.execute(people.update().where(people.c.id == person.id).values(values))


def _keep_an_admin(tx: Tx, leaving: Person) -> None:
    tx.lock_names([people.name])
    if [one.id for one in list_people(tx) if one.role == Role.ADMIN and one.disabled_at is None] == [leaving.id]:
        raise Conflict(
            "last_admin", "%(name)s is the only admin. Make somebody else an admin first.", name=leaving.name
        )


KEY_FILE = "session.key"
CODE_FILE = "setup-code"
_KEY_FACT = "session_key"


def session_key(store: Store) -> str:
    """Return the key that signs cookies, creating it on the first start.

    The database's copy wins, so that all hosts sign alike. A copy in a file carries the key into a new database. The
    key alone lets nobody in: a cookie must also hold a session's secret, of which only a hash is stored.
    """
    path = store.settings.home / KEY_FILE
    kept = path.read_text().strip() if path.exists() else None
    with store.read() as tx:
        key: str | None = read_fact(tx, _KEY_FACT)
    if key is None:
        with store.write(Actor.system("setup")) as tx:
            tx.lock_names([_KEY_FACT])
            key = read_fact(tx, _KEY_FACT) or kept or secrets.token_hex(32)
            write_fact(tx, _KEY_FACT, key)
    if key != kept:
        _write_private(path, key)
    return key


def offer_setup(store: Store) -> str | None:
    """Return the code that creates the first admin, and write it to the data folder. None once a user exists."""
    path = store.settings.home / CODE_FILE
    with store.read() as tx:
        if anybody(tx):
            path.unlink(missing_ok=True)
            return None
    code = _setup_code(store)
    _write_private(path, code)
    return code


def add_first_admin(store: Store, code: str, name: str, password: str) -> None:
    if not hmac.compare_digest(code.strip().lower().encode(), _setup_code(store).encode()):
        raise Invalid("wrong_setup_code", "That is not this installation's set-up code.", field="code")
    hashed = hash_password(password)
    with store.write(Actor.system("setup")) as tx:
        tx.lock_names([people.name])
        if anybody(tx):
            raise Conflict("already_set_up", "This installation is set up already. Log in instead.")
        add_person(tx, name, Role.ADMIN, hashed)
    (store.settings.home / CODE_FILE).unlink(missing_ok=True)


def _setup_code(store: Store) -> str:
    """Derive the 80-bit set-up code from the session key, so that every process on every host gives the same one."""
    digits = hmac.digest(session_key(store).encode(), b"setup", "sha256").hex()
    return "-".join(digits[start : start + 5] for start in range(0, 20, 5))


def _write_private(path: Path, text: str) -> None:
    draft = path.with_name(f"{path.name}.{secrets.token_hex(4)}")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(text + "\n")
    draft.replace(path)

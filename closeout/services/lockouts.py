"""Limits on wrong passwords. The tries are counted in the database, so every process and host agrees."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from math import ceil
from typing import NamedTuple

from sqlalchemy import ColumnElement, or_, select

from closeout.errors import Refusal
from closeout.services.audit import log as audit
from closeout.services.tokens import digest_of
from closeout.store import Tx
from closeout.store.tables.services import login_tries

WINDOW = timedelta(minutes=15)
# The tightest limit is on the pair, so that a stranger cannot lock somebody out from one address.
TRIES_PER_NAME_AND_ADDRESS = 10
TRIES_PER_NAME = 50
TRIES_PER_ADDRESS = 100


class TooManyTries(Refusal):
    """Too many logins have failed, so the password was not checked."""


class Lockout(NamedTuple):
    name_digest: str | None  # None if it stops every name
    address: str | None  # None if it stops every address
    until: datetime

    def stops(self, name: str, address: str) -> bool:
        return self.name_digest in (None, _digest(name)) and self.address in (None, address)


def list_lockouts(tx: Tx, *among_tries: ColumnElement[bool]) -> list[Lockout]:
    """Return the lockouts in force. Each ends when so many of its tries have aged out that one more is allowed."""
    recent = select(login_tries).where(login_tries.c.at > tx.now - WINDOW, *among_tries).order_by(login_tries.c.at)
    times: defaultdict[tuple[str | None, str | None, int], list[datetime]] = defaultdict(list)
    for one in tx.conn.execute(recent):
        times[one.name_digest, one.address, TRIES_PER_NAME_AND_ADDRESS].append(one.at)
        times[one.name_digest, None, TRIES_PER_NAME].append(one.at)
        times[None, one.address, TRIES_PER_ADDRESS].append(one.at)
    return [
        Lockout(name_digest, address, tries[-limit] + WINDOW)
        for (name_digest, address, limit), tries in times.items()
        if len(tries) >= limit
    ]


def lockouts_of(name: str, lockouts: Iterable[Lockout]) -> list[Lockout]:
    return [lockout for lockout in lockouts if lockout.name_digest == _digest(name)]


def address_lockouts(lockouts: Iterable[Lockout]) -> list[Lockout]:
    """Return the lockouts that stop every name at an address."""
    return [lockout for lockout in lockouts if lockout.name_digest is None]


def unlock_address(tx: Tx, address: str) -> bool:
    """Stop counting the tries from an address that is locked out, and return whether it was."""
    from_there = login_tries.c.address == address
    if was_locked := bool(address_lockouts(list_lockouts(tx, from_there))):
        tx.conn.execute(login_tries.delete().where(from_there))
        audit.record(tx, "address.unlocked", address=address)
    return was_locked


def count_try(tx: Tx, name: str, address: str) -> bool:
    """Count a try, or refuse it during a lockout. Return whether it is the last that the limits allow."""
    tx.lock_names([login_tries.name])
    tx.conn.execute(login_tries.delete().where(login_tries.c.at <= tx.now - WINDOW))
    if until := _locked_until(tx, name, address):
        raise TooManyTries(
            "too_many_tries",
            "There were too many tries with a wrong password. Try again in %(minutes)s min, or ask an admin.",
            minutes=ceil((until - tx.now) / timedelta(minutes=1)),
        )
    tx.conn.execute(login_tries.insert().values(name_digest=_digest(name), address=address, at=tx.now))
    return _locked_until(tx, name, address) is not None


def forget_tries(tx: Tx, name: str, address: str | None = None) -> None:
    """Stop counting a name's tries from one address, or from all."""
    from_there = [] if address is None else [login_tries.c.address == address]
    tx.conn.execute(login_tries.delete().where(login_tries.c.name_digest == _digest(name), *from_there))


def _locked_until(tx: Tx, name: str, address: str) -> datetime | None:
    related = or_(login_tries.c.name_digest == _digest(name), login_tries.c.address == address)
    return max((one.until for one in list_lockouts(tx, related) if one.stops(name, address)), default=None)


def _digest(name: str) -> str:
    return digest_of(name.casefold())

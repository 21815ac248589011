"""API tokens. They are long and random, so a plain hash is enough to store."""

import hashlib
import secrets
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import bindparam, select

from closeout.errors import NotFound
from closeout.names import checked_name
from closeout.services.audit import log as audit
from closeout.store import Tx
from closeout.store.prepared import Prepared
from closeout.store.tables.services import tokens

_HINT_LENGTH = 4
_LIVE = tokens.c.revoked_at.is_(None)
_HOLDER = Prepared(select(tokens.c.name).where(tokens.c.digest == bindparam("digest"), _LIVE))


class Token(NamedTuple):
    id: int
    name: str
    hint: str
    created_at: datetime
    created_by: str
    revoked_at: datetime | None


def create_token(tx: Tx, name: str) -> str:
    """Create a token and return it. Several tokens may share a name, which is how one is rotated."""
    taken = {one.hint for one in _live_tokens_named(tx, name)}
    while (token := f"co_{secrets.token_hex(24)}")[-_HINT_LENGTH:] in taken:
        pass  # its last characters must tell it from the others of its name
    row = {"name": name, "digest": digest_of(token), "hint": token[-_HINT_LENGTH:]}
    tx.conn.execute(tokens.insert().values(**row, created_at=tx.now, created_by=tx.actor.name))
    audit.record(tx, "token.created", name=name, hint=row["hint"])
    return token


def token_holder(tx: Tx, token: str) -> str | None:
    """Return a token's name, or None if it is unknown or revoked."""
    name: str | None = _HOLDER.scalar(tx.conn, digest=digest_of(token))
    return name


def list_tokens(tx: Tx) -> list[Token]:
    query = select(*(tokens.c[name] for name in Token._fields)).order_by(tokens.c.id.desc())
    return [Token(*row) for row in tx.conn.execute(query)]


def revoke_token(tx: Tx, token_id: int) -> Token:
    """Revoke a token, unless it is revoked already, and return it."""
    token = next((one for one in list_tokens(tx) if one.id == token_id), None)
    if token is None:
        raise NotFound("token_not_found", "There is no such token.")
    _revoke(tx, token)
    return token


def revoke_tokens_named(tx: Tx, name: str, ending: str | None = None) -> list[Token]:
    """Revoke and return the live tokens of this name, or only the one that has this ending."""
    chosen = [one for one in _live_tokens_named(tx, name) if ending in (None, one.hint)]
    if not chosen and ending is not None:
        raise NotFound("token_not_found", "No live token named %(name)r ends in %(hint)r.", name=name, hint=ending)
    if not chosen:
        raise NotFound("token_not_found", "There is no live token named %(name)r.", name=name)
    for token in chosen:
        _revoke(tx, token)
    return chosen


def _live_tokens_named(tx: Tx, name: str) -> list[Token]:
    checked_name(name)
    return [one for one in list_tokens(tx) if one.name == name and one.revoked_at is None]


def _revoke(tx: Tx, token: Token) -> None:
    if tx.conn.execute(tokens.update().where(tokens.c.id == token.id, _LIVE).values(revoked_at=tx.now)).rowcount:
        audit.record(tx, "token.revoked", name=token.name, hint=token.hint)


def digest_of(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()

"""Incidents: turning the results of the alert checks into incidents and messages, and listing them.

Any number of hosts may run the checks at once.
"""

import logging
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from urllib.parse import quote

from sqlalchemy import ColumnElement, Row, select

from closeout.backoffice.wording.labels import scope_name
from closeout.backoffice.wording.reader import Reader
from closeout.clock import rfc3339, to_ms
from closeout.errors import Unavailable
from closeout.language import N_
from closeout.operations.alert_checks import CHECKS, WATCHED_SINCE
from closeout.operations.alert_kinds import WORDS, AlertKind, Trouble
from closeout.services.notify.outbox import Message, Topic, forget, queue
from closeout.services.notify.sending import send_due
from closeout.store import Actor, Store, Tx
from closeout.store.facts import read_fact, write_fact
from closeout.store.sql import among
from closeout.store.tables.services import incidents
from closeout.store.writes import insert_and_read, update_and_read

MAX_LIVE = 1000
LIVE = incidents.c.ended_at.is_(None)
_RAISED = incidents.c.raised_at.is_not(None)


class Incident(NamedTuple):
    """A row of `incidents`."""

    id: int
    kind: AlertKind
    subject: str
    params: dict[str, Any]
    began_at: datetime
    raised_at: datetime | None
    well_since: datetime | None
    ended_at: datetime | None

    @property
    def path(self) -> str:
        """The console's page that shows the trouble."""
        given = {**self.params, "subject": self.subject}
        return WORDS[self.kind].path.format_map({name: quote(str(value), safe="") for name, value in given.items()})

    def title(self, reader: Reader) -> str:
        return reader.say(WORDS[self.kind].title)

    def sentence(self, reader: Reader) -> str:
        spans = {name[:-3]: reader.span(value) for name, value in self.params.items() if name.endswith("_ms")}
        subject = (
            {"scope": scope_name(reader, self.subject)} if self.kind == AlertKind.PAUSED else {"subject": self.subject}
        )
        cause = self.params.get("cause")
        worded = {"cause": reader.say(cause["template"], cause["params"]) if cause else ""}
        return reader.say(WORDS[self.kind].sentence, {**subject, **self.params, **spans, **worded}).rstrip()


def find_incidents(tx: Tx, *conditions: ColumnElement[bool], limit: int = MAX_LIVE) -> list[Incident]:
    """Return incidents, the newest first."""
    rows = tx.conn.execute(select(incidents).where(*conditions).order_by(incidents.c.id.desc()).limit(limit))
    return [as_incident(row) for row in rows]


def as_incident(row: Row[*tuple[Any, ...]]) -> Incident:
    return Incident(*row)._replace(kind=AlertKind(row.kind))


def active_alerts(tx: Tx) -> list[Incident]:
    return find_incidents(tx, LIVE, _RAISED)


def past_alerts(tx: Tx, *, kind: str | None = None, before_id: int | None = None, limit: int) -> list[Incident]:
    conditions = [*([incidents.c.kind == kind] if kind else []), *([incidents.c.id < before_id] if before_id else [])]
    return find_incidents(tx, ~LIVE, *conditions, limit=limit)


def prune(store: Store, keep: timedelta | None) -> int:
    """Delete a batch of incidents that ended more than `keep` ago, with their messages. None keeps all."""
    if keep is None:
        return 0
    with store.write(Actor.system("retention")) as tx:
        ids = [one.id for one in find_incidents(tx, incidents.c.ended_at < tx.now - keep)]
        tx.conn.execute(incidents.delete().where(among(incidents.c.id, ids)))
        forget(tx, Topic.ALERTS, ids)
    return len(ids)


_LOOKED_AT = "alerts_looked_at"

logger = logging.getLogger(__name__)


def watch(store: Store) -> None:
    looked_at = store.now()
    seen = {kind: troubles for kind in CHECKS if (troubles := _check(store, kind)) is not None}
    with store.write(Actor.system("alerts")) as tx:
        tx.lock_names([incidents.name])
        if read_fact(tx, WATCHED_SINCE) is None:
            write_fact(tx, WATCHED_SINCE, tx.now_ms)
        live = {(one.kind, one.subject): one for one in find_incidents(tx, LIVE)}
        if not (live or any(seen.values())) or _is_stale(tx, looked_at):
            return
        write_fact(tx, _LOOKED_AT, to_ms(looked_at))
        for kind, troubles in seen.items():
            for trouble in troubles:
                key = (kind, trouble.subject)
                _note_failing(tx, live.pop(key) if key in live else _begin(tx, kind, trouble), trouble)
        for incident in live.values():
            if incident.kind in seen:
                _note_recovered(tx, incident)


def watch_and_send(store: Store) -> None:
    """Run the checks and send what is due. This is a chore, so a worker still alerts if the timers role has died."""
    watch(store)
    send_due(store)


def _check(store: Store, kind: AlertKind) -> list[Trouble] | None:
    """Run one check. Return None if it fails, which counts as neither trouble nor recovery."""
    try:
        with store.read() as tx:
            return list(CHECKS[kind](tx))
    except Unavailable:
        raise
    except Exception:
        logger.exception("An alert's check failed", extra={"alert": kind.value})
        return None


def _is_stale(tx: Tx, looked_at: datetime) -> bool:
    """Return whether another host has acted on newer results. A time in the future is from a wrong clock."""
    return to_ms(looked_at) < int(read_fact(tx, _LOOKED_AT) or 0) <= tx.now_ms


def _begin(tx: Tx, kind: AlertKind, trouble: Trouble) -> Incident:
    insert = incidents.insert().values(kind=kind.value, subject=trouble.subject, params={}, began_at=tx.now_ms)
    return as_incident(insert_and_read(tx.conn, insert))


def _note_failing(tx: Tx, incident: Incident, trouble: Trouble) -> None:
    due = incident.raised_at is None and tx.now - incident.began_at >= trouble.patience
    changes = {"params": dict(trouble.params), "well_since": None} | ({"raised_at": tx.now} if due else {})
    incident = _change(tx, incident, changes)
    if due:
        _announce(tx, incident)


def _note_recovered(tx: Tx, incident: Incident) -> None:
    well_since = incident.well_since or tx.now
    if incident.raised_at is None:  # no alert was sent, so no recovery message is needed
        tx.conn.execute(incidents.delete().where(incidents.c.id == incident.id))
    elif tx.now - well_since >= tx.settings.alerts.recovered_after:
        _announce(tx, _change(tx, incident, {"well_since": well_since, "ended_at": well_since}))
    else:
        _change(tx, incident, {"well_since": well_since})


def _change(tx: Tx, incident: Incident, values: Mapping[str, object]) -> Incident:
    update = incidents.update().where(incidents.c.id == incident.id).values(dict(values))
    return as_incident(update_and_read(tx.conn, update)[0])


def _announce(tx: Tx, incident: Incident) -> None:
    reader = Reader(tx.settings.alerts.language, tx.settings.timezone)
    words = {
        "title": incident.title(reader),
        "sentence": incident.sentence(reader),
        "at": reader.time(incident.began_at),
    }
    if incident.ended_at:
        words["span"] = reader.span(incident.ended_at - incident.began_at)
        kind_of_message = "alert.resolved"
        templates = [
            N_("Recovered: %(title)s"),
            N_("It began at %(at)s and lasted %(span)s."),
            N_("It was: %(sentence)s"),
        ]
    else:
        kind_of_message = "alert.firing"
        templates = [N_("Alert: %(title)s"), "%(sentence)s", N_("First seen at %(at)s.")]
    title, *lines = (reader.say(template, words) for template in templates)
    data = {
        "incident": incident.id,
        "kind": incident.kind.value,
        "subject": incident.subject,
        "params": incident.params,
        "began_at": rfc3339(incident.began_at),
        "ended_at": incident.ended_at and rfc3339(incident.ended_at),
    }
    queue(tx, Topic.ALERTS, incident.id, Message(kind_of_message, title, lines, incident.path, data))
    logger.warning("An alert changed", extra={"event": kind_of_message, "alert": incident.kind.value})

"""Runs that start by themselves: for statements fetched from gateways, for files in the inbox, and every night."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from sqlalchemy import func, select

from closeout.clock import from_ms, to_ms
from closeout.errors import Invalid, Refusal
from closeout.gateways import open_gateway
from closeout.gateways.protocol import Download, Gateway, ListsPayouts, Timetable
from closeout.reconcile.coverage import covered
from closeout.reconcile.queue import Request, reconcile, record_refusal
from closeout.reconcile.runs import RECONCILE, Run, Trigger
from closeout.reconcile.statements import RunFile, begin_import, end_import, shown_name
from closeout.retries import Backoff
from closeout.services.accounts import REFUSED, TAKEN
from closeout.settings import DEFAULT_ACCOUNT, Settings
from closeout.statements import ReadingOptions
from closeout.store import Store, Tx
from closeout.store.columns import as_refusal
from closeout.store.tables.reconcile import statement_fetches as fetches
from closeout.store.writes import upsert

logger = logging.getLogger(__name__)


FAILED = "failed"
_BACKOFF = Backoff(timedelta(minutes=5), timedelta(hours=2), jitter=0)

MOST_FILES = 100  # of one account in one run
_UNFINISHED_SUFFIXES = (".part", ".partial", ".tmp", ".crdownload", ".filepart")


class Fetch(NamedTuple):
    """A row of `statement_fetches`."""

    account: str
    day: date
    outcome: str
    tries: int
    tried_at: datetime
    next_at: datetime | None
    refusal: Refusal | None


def fetch_statements(store: Store) -> None:
    """Fetch and reconcile each gateway's statements that are due. A day that fails is tried again later."""
    for name, account in store.settings.accounts.items():
        if account.gateway and account.fetch_statements:
            with closing(open_gateway(store.settings, name)) as gateway:
                if timetable := gateway.timetable:
                    _fetch_account(store, name, gateway, timetable)


def outstanding_fetches(tx: Tx) -> list[Fetch]:
    """List the recent days whose statement could not be fetched yet, with the reason."""
    recent = fetches.c.day >= tx.now.date() - timedelta(days=tx.settings.reconcile.fetch_days + 1)
    query = select(fetches).where(fetches.c.next_at.is_not(None), recent).order_by(fetches.c.account, fetches.c.day)
    return [Fetch(*row) for row in tx.conn.execute(query)]


def _fetch_account(store: Store, account: str, gateway: Gateway, timetable: Timetable) -> None:
    with store.write(RECONCILE) as tx:
        due = _days_due(tx, account, timetable)
    for day, tries in due.items():
        outcome, refusal = FAILED, None
        try:
            outcome = _fetch_day(store, account, gateway, timetable, day).value
        except Exception as error:
            refusal = as_refusal(error)
            extra = {"account": account, "cause": str(refusal)}
            logger.warning("Fetching a statement failed", extra=extra, exc_info=refusal is not error)
        with store.write(RECONCILE) as tx:
            again = outcome in (FAILED, Download.NOT_READY)
            next_at = tx.now + _BACKOFF.delay(tries + 1) if again else None
            values = {
                "outcome": outcome,
                "tries": tries + 1,
                "tried_at": tx.now,
                "next_at": next_at,
                "refusal": refusal,
            }
            upsert(tx.conn, fetches, [{"account": account, "day": day, **values}], replace=values.keys())
        if refusal and refusal.code != "file_refused":
            return  # the other days would wait out the same time-out


def _days_due(tx: Tx, account: str, timetable: Timetable) -> dict[date, int]:
    """Return the days to fetch, oldest first, each with its tries so far. A new account starts with its latest day."""
    latest, spans = timetable.latest_day(tx.now), covered(tx).get(account, [])
    first_asked = tx.conn.scalar(select(func.min(fetches.c.day)).where(fetches.c.account == account))
    first_covered = from_ms(spans[0][0]).astimezone(timetable.zone).date() if spans else None
    reach_days = min(tx.settings.reconcile.fetch_days, timetable.kept_days)
    first = max(min(filter(None, (latest, first_asked, first_covered))), latest - timedelta(days=reach_days - 1))
    theirs = (fetches.c.account == account) & (fetches.c.day >= first)
    asked = {row.day: Fetch(*row) for row in tx.conn.execute(select(fetches).where(theirs))}
    due = {}
    for day in (first + timedelta(days=n) for n in range((latest - first).days + 1)):
        start, end = map(to_ms, timetable.covers(day))
        fetch = asked.get(day)
        if any(span[0] <= start and end <= span[1] for span in spans):
            if fetch and fetch.next_at:  # it has come by another way
                tx.conn.execute(fetches.update().where(theirs, fetches.c.day == day).values(next_at=None))
        elif fetch is None or (fetch.next_at and fetch.next_at <= tx.now):
            due[day] = fetch.tries if fetch else 0
    return due


def _fetch_day(store: Store, account: str, gateway: Gateway, timetable: Timetable, day: date) -> Download:
    with TemporaryDirectory(prefix=".fetch-", dir=store.settings.home) as folder:
        path, name = Path(folder) / "statement", f"{account}-{day}"
        outcome = gateway.download_statement(day, path, now=store.now())
        saved = {path: name} if outcome == Download.SAVED else {}
        is_followed = store.settings.accounts[account].pays_out_to is not None
        if is_followed and outcome != Download.NOT_READY and isinstance(gateway, ListsPayouts):
            of_payouts = gateway.download_payouts(day, path := Path(folder) / "payouts")
            if of_payouts == Download.NOT_READY:  # once the day is covered, it is never fetched again
                return of_payouts
            if of_payouts == Download.SAVED:
                saved[path] = f"{name}-payouts"
        if saved:
            options = ReadingOptions(timezone=UTC if timetable.zone is UTC else None)
            names = [one + timetable.suffix for one in saved.values()]
            reconcile(store, Request(Trigger.FETCH, list(saved), names, account, day, options), RECONCILE)
    if outcome == Download.NO_TRADES:
        start, end = map(to_ms, timetable.covers(day))
        nothing = RunFile(name, sha256="", mapping={}, said_day=day.isoformat(), covers_ms=(start, end))
        with store.write(RECONCILE) as tx:
            begin_import(tx, account, nothing, None)
            end_import(tx, account, [nothing], [{}], by=tx.actor.name)
    return outcome


def inbox_folder(settings: Settings) -> Path:
    return settings.home / settings.reconcile.inbox.expanduser()


def import_inbox(store: Store, *, nightly_for: date | None = None) -> list[Run]:
    """Start a run for each account that has files in `inbox/ACCOUNT/`, or in `inbox/` for the account `default`.

    With `nightly_for`, the last of them counts as that day's nightly run.
    """
    waiting = list(_waiting(store.settings))
    done = []
    for number, (account, paths) in enumerate(waiting, 1):
        request = Request(Trigger.INBOX, paths, account=account)
        if nightly_for and number == len(waiting):
            request = replace(request, trigger=Trigger.NIGHTLY, filed_under=nightly_for)
        if run := _take(store, request):
            done.append(run)
    return done


def _take(store: Store, request: Request) -> Run | None:
    """Reconcile one account's files. If one is refused, move it to `refused/` and try the others without it."""
    paths = list(request.paths)
    while paths := [path for path in paths if path.exists()]:
        try:
            run = reconcile(store, replace(request, paths=paths), RECONCILE)
        except Invalid as refusal:
            at_fault = [path for path in paths if shown_name(path.name) == refusal.params.get("file")] or paths
            if any(path.exists() for path in at_fault):  # else another process has just taken it
                record_refusal(store, Request(Trigger.INBOX, account=request.account), refusal)
            _move(at_fault, REFUSED)
        else:
            _move(paths, TAKEN)
            return run
    return None


def _waiting(settings: Settings) -> Iterator[tuple[str, list[Path]]]:
    inbox = inbox_folder(settings)
    inbox.mkdir(parents=True, exist_ok=True)
    folders = [one for one in sorted(inbox.iterdir()) if one.is_dir() and not one.name.startswith(".")]
    named = [(shown_name(one.name), one) for one in folders if one.name not in (TAKEN, REFUSED)]
    quiet_since = time.time() - settings.reconcile.inbox_quiet.total_seconds()
    for account, folder in [(DEFAULT_ACCOUNT, inbox), *named]:
        if paths := [path for path in sorted(folder.iterdir()) if _is_whole(path, quiet_since)]:
            yield account, paths[:MOST_FILES]


def _is_whole(path: Path, quiet_since: float) -> bool:
    if path.name.startswith((".", "~$")) or path.suffix.lower() in _UNFINISHED_SUFFIXES:
        return False
    with suppress(FileNotFoundError):
        return path.is_file() and not path.is_symlink() and path.stat().st_mtime <= quiet_since
    return False


def _move(paths: list[Path], folder_name: str) -> None:
    for path in paths:
        folder = path.parent / folder_name
        folder.mkdir(exist_ok=True)
        places = (folder / (f"{n}-{path.name}" if n else path.name) for n in count())
        with suppress(FileNotFoundError):
            path.rename(next(place for place in places if not place.exists()))


def run_nightly(store: Store, today: date) -> Run:
    """Do the nightly run. Files in the inbox are imported first, since they may hold an overdue order's payment."""
    yesterday = today - timedelta(days=1)
    try:
        taken = import_inbox(store, nightly_for=yesterday)
    except OSError:
        logger.exception("The inbox could not be read")
        taken = []
    if taken and taken[-1].trigger == Trigger.NIGHTLY:
        return taken[-1]
    return reconcile(store, Request(Trigger.NIGHTLY, filed_under=yesterday), RECONCILE)

"""The queue of runs: adding one, approving or dismissing a held one, and running them one at a time across hosts."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import date, timedelta
from pathlib import Path

from closeout.errors import Conflict, Invalid, Refusal, Unavailable
from closeout.reconcile.backfill import backfill, unread_statements
from closeout.reconcile.brake import release_brake
from closeout.reconcile.mappings import remembered_by
from closeout.reconcile.pipeline import Pipeline, Watcher
from closeout.reconcile.pruning import discard_run
from closeout.reconcile.runs import RECONCILE, UNFINISHED, Run, Status, Step, Trigger, get_run, list_runs, update_run
from closeout.reconcile.statements import RunFile, keep_copy, kept_folder, kept_path, mapping_for, shown_name
from closeout.reconcile.withdrawals import finish_withdrawals, unfinished_withdrawals
from closeout.reconcile.workspace import Workspace, try_run_lock, wait_for_run_lock
from closeout.services.accounts import check_account
from closeout.services.audit import log as audit
from closeout.services.tasks import Task, start_task
from closeout.settings import DEFAULT_ACCOUNT
from closeout.statements import ReadingOptions
from closeout.store import Actor, Store, Tx
from closeout.store.columns import as_refusal
from closeout.store.tables.reconcile import runs
from closeout.store.tables.services import tasks
from closeout.store.writes import insert_and_read

logger = logging.getLogger(__name__)

TASK = "reconcile"
MAX_FILES = 1000
_DAYS = (date(1971, 1, 1), date(9000, 1, 1))


MAX_STARTS = 5  # a run that kills its process must not do so for ever


@dataclass(frozen=True, slots=True)
class Request:
    trigger: Trigger
    paths: Sequence[Path] = ()  # with none, it is the nightly run
    names: Sequence[str] = ()  # to show in place of the paths' own, as for an upload
    account: str = DEFAULT_ACCOUNT
    day: date | None = None  # that the files are for
    options: ReadingOptions = field(default_factory=ReadingOptions)
    dry_run: bool = False
    approve: bool = False
    filed_under: date | None = None  # the run's business day; else `day`, or yesterday
    options_are_whole: bool = False  # a person has previewed them, so nothing that the account remembers is added


def request_run(store: Store, request: Request, actor: Actor) -> Run:
    """Queue a run for a worker. The files are copied, so the caller may delete them."""
    files = keep_files(store, request)
    with store.write(actor) as tx:
        return _hand_to_worker(tx, queue_run(tx, request, files))


def keep_files(store: Store, request: Request) -> list[RunFile]:
    """Check a request, recognise its files and copy them into the data folder."""
    if len(request.paths) > MAX_FILES:
        raise Invalid("too_many_files", "One run takes at most %(limit)s files.", limit=MAX_FILES)
    if request.day and not _DAYS[0] <= request.day < _DAYS[1]:
        raise Invalid("invalid_day", "%(day)s is not a day that a statement can be for.", field="day", day=request.day)
    with store.read() as tx:
        check_account(tx, request.account, "account")
        remembered = None if request.options_are_whole else remembered_by(tx, request.account)
    names = [shown_name(name) for name in request.names or (path.name for path in request.paths)]
    named = list(zip(request.paths, names, strict=True))
    mappings = [
        mapping_for(path, name, request.options, remembered, kept_folder(store.settings)) for path, name in named
    ]
    said_day = request.day.isoformat() if request.day else ""
    files = [
        RunFile(name, keep_copy(store.settings, path), mapping, said_day)
        for (path, name), mapping in zip(named, mappings, strict=True)
    ]
    return list({file.sha256: file for file in files}.values())


def queue_run(tx: Tx, request: Request, files: Sequence[RunFile]) -> Run:
    """Queue a run. If the same files are already queued, interrupted or held, return that run, to be decided again."""
    tx.lock_names([runs.name, tasks.name])
    account, dry_run = request.account if files else None, request.dry_run
    asked = [account, sorted(json.dumps([one.sha256, one.mapping, one.said_day], sort_keys=True) for one in files)]
    fingerprint = hashlib.sha256(json.dumps(asked).encode()).hexdigest()
    waiting = list_runs(tx, Status.HELD, *UNFINISHED)
    if run := next((one for one in waiting if (one.fingerprint, one.dry_run) == (fingerprint, dry_run)), None):
        if run.status == Status.HELD:
            run = update_run(tx, run.id, status=Status.QUEUED.value, starts=0)
    else:
        listed = [asdict(file) for file in files]
        run = insert_run(tx, request, account=account, files=listed, fingerprint=fingerprint)
    return _approved(tx, run) if request.approve and not dry_run and run.decided_by is None else run


def approve_run(tx: Tx, run_id: int, note: str | None = None, *, task: bool = True) -> Run:
    """Queue a held run again, so that the brake does not stop it. It reads its files and checks every order afresh."""
    tx.lock_names([runs.name, tasks.name])
    run = get_run(tx, run_id)
    if run.status == Status.HELD:
        run = _approved(tx, update_run(tx, run_id, status=Status.QUEUED.value, starts=0), note)
        return _hand_to_worker(tx, run) if task else run
    if run.decided_by is None or run.status == Status.DISMISSED:
        raise _not_held(run)
    return run  # a second click


def dismiss_run(store: Store, run_id: int, actor: Actor, note: str | None = None) -> Run:
    """Drop a held run. None of its lines is recorded, and its orders time out as usual again."""
    with store.write(actor) as tx:
        tx.lock_names([runs.name])
        run = get_run(tx, run_id)
        if run.status in (Status.HELD, Status.FAILED):
            run = update_run(tx, run_id, status=Status.DISMISSED.value, decided_by=actor.name)
            audit.record(tx, "run.dismissed", run=run_id, **({"note": note} if note else {}))
        elif run.status != Status.DISMISSED:
            raise _not_held(run)
    release_brake(store, run_id)
    return run


def repeat_for_real(tx: Tx, run_id: int) -> Run:
    """Queue a run of the same files, read the same way, as a dry or failed run had."""
    run = get_run(tx, run_id)
    files = [RunFile(file["name"], file["sha256"], file["mapping"], file["said_day"]) for file in run.files]
    request = Request(Trigger.PAGE, account=run.account or DEFAULT_ACCOUNT, filed_under=run.day)
    check_account(tx, request.account, "account")
    return _hand_to_worker(tx, queue_run(tx, request, files))


def insert_run(tx: Tx, request: Request, **values: object) -> Run:
    usual: dict[str, object] = {
        "status": Status.QUEUED.value,
        "trigger": request.trigger.value,
        "dry_run": request.dry_run,
        "day": request.filed_under or request.day or tx.now.astimezone(tx.settings.timezone).date() - timedelta(days=1),
        "files": [],
        "fingerprint": "",
        "requested_by": tx.actor.name,
        "requested_at": tx.now,
    }
    return get_run(tx, insert_and_read(tx.conn, runs.insert().values(usual | values)).id)


def _hand_to_worker(tx: Tx, run: Run) -> Run:
    start_task(tx, TASK, run=run.id)
    return run


def _approved(tx: Tx, run: Run, note: str | None = None) -> Run:
    audit.record(tx, "run.approved", run=run.id, fixes=run.fixes, **({"note": note} if note else {}))
    return update_run(tx, run.id, decided_by=tx.actor.name)


def _not_held(run: Run) -> Conflict:
    return Conflict("run_not_held", "Run %(run)s is not held, so there is nothing to decide.", run=run.id)


def reconcile(store: Store, request: Request, actor: Actor, watcher: Watcher | None = None) -> Run:
    """Do a run in this process, after any that were queued before it.

    A refused file raises an error and leaves no run behind. Nor does Ctrl-C before the first change.
    """
    files = keep_files(store, request)
    if watcher:
        watcher(Step.WAITING, 0, 0)
    with wait_for_run_lock(store) as space:
        with store.write(actor) as tx:
            run = queue_run(tx, request, files)
        try:
            # An unfinished run may hold the payment of an order that this one would close.
            if not run.dry_run:
                _run_all(space, watcher, but_id=run.id)
            return _carry_out(space, run, watcher)
        except (Invalid, KeyboardInterrupt):
            if not run.starts and not run.fixes:
                discard_run(store, run.id)
            raise


def approve_held(store: Store, actor: Actor, account: str | None = None, watcher: Watcher | None = None) -> list[Run]:
    """Approve every held run, or those of one account, and do them in this process."""
    with wait_for_run_lock(store) as space:
        with store.write(actor) as tx:
            held = [approve_run(tx, run.id, task=False) for run in list_runs(tx, Status.HELD, account=account)]
        _run_all(space, watcher)
    with store.read() as tx:
        return [get_run(tx, run.id) for run in reversed(held)]


def do_task(store: Store, task: Task, progress: object) -> int:
    """Do the run that a page started or approved. Its progress is stored in the run's row, not in the task's."""
    with store.read() as tx:
        run = get_run(tx, task.params["run"])
    if run.id in {one.id for one in _runnable(store)}:
        with wait_for_run_lock(store) as space:
            _run_all(space)
    return run.id


def record_refusal(store: Store, request: Request, refusal: Refusal) -> None:
    """Store a failed run for a refused file that arrived by itself, since there is nobody to show the error to."""
    with store.write(RECONCILE) as tx:
        values = {"status": Status.FAILED.value, "finished_at": tx.now, "account": request.account, "refusal": refusal}
        run = insert_run(tx, request, **values)
        audit.record(tx, "run.failed", reason=refusal.code, run=run.id)


def run_queued(store: Store) -> int:
    """Do the runs that are queued or were interrupted, and return how many. Do nothing if another has the run lock.

    Unfinished withdrawals come before them, and the fees of earlier statements after them.
    """
    if not (_runnable(store) or unfinished_withdrawals(store) or unread_statements(store)):
        return 0
    with try_run_lock(store) as space:
        return _run_all(space) if space else 0


def _run_all(space: Workspace, watcher: Watcher | None = None, *, but_id: int = 0) -> int:
    finish_withdrawals(space.store)
    waiting = [run for run in _runnable(space.store) if run.id != but_id]
    for run in waiting:
        _attempt(space, run, watcher)
    backfill(space)
    return len(waiting)


def _runnable(store: Store) -> list[Run]:
    """List the unfinished runs whose files are on this host: those with files first, and then oldest first."""
    with store.read() as tx:
        waiting = sorted(list_runs(tx, *UNFINISHED), key=lambda run: (not run.files, run.id))
    return [run for run in waiting if all(kept_path(store.settings, file["sha256"]).exists() for file in run.files)]


def _attempt(space: Workspace, run: Run, watcher: Watcher | None) -> None:
    """Do a run that nobody is watching. A failure is stored in the run's row instead of being raised."""
    if run.starts >= MAX_STARTS:
        cause = Unavailable(
            "run_interrupted", "The run was interrupted %(count)s times. Start it again.", count=run.starts
        )
        _fail(space.store, run, cause)
        return
    try:
        _carry_out(space, run, watcher)
    except Unavailable:
        raise
    except Refusal as refusal:
        with space.store.write(RECONCILE) as tx:
            audit.record(tx, "run.failed", reason=refusal.code, run=run.id)
    except Exception:
        logger.exception("A reconciliation run failed", extra={"run": run.id})


def _carry_out(space: Workspace, run: Run, watcher: Watcher | None) -> Run:
    with space.store.write(RECONCILE) as tx:
        run = update_run(tx, run.id, status=Status.RUNNING.value, started_at=tx.now, starts=run.starts + 1)
    try:
        return Pipeline(space, run, watcher).carry_out()
    except Unavailable:
        raise  # it stays "running", and is resumed when the database is back
    except Exception as error:
        _fail(space.store, run, as_refusal(error))
        raise


def _fail(store: Store, run: Run, cause: Refusal) -> None:
    with store.write(RECONCILE) as tx:
        update_run(tx, run.id, status=Status.FAILED.value, finished_at=tx.now, step=None, refusal=cause)

"""Tasks: long work that a person asked for. A page starts one and polls it; a worker or the timers role runs it."""

import json
import logging
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import select

from closeout.errors import Conflict, NotFound, Refusal, Unavailable
from closeout.store import Actor, ActorKind, Store, Tx
from closeout.store.columns import as_refusal
from closeout.store.leases import Lease, new_holder
from closeout.store.prepared import Prepared
from closeout.store.sql import any_row, has_id
from closeout.store.tables.services import tasks
from closeout.store.writes import insert_and_read

log = logging.getLogger(__name__)

MAX_OPEN = 100
MAX_TRIES = 3
KEEP = timedelta(days=30)
_OPEN = tasks.c.ended_at.is_(None)
ANY_TASK = any_row(tasks.c.id, _OPEN)
_OPEN_TASKS = Prepared(select(tasks.c.id, tasks.c.tries, tasks.c.not_before).where(_OPEN).order_by(tasks.c.id))
_LEASE = Lease(tasks.c.not_before, timedelta(seconds=8), tasks.c.holder)
_ACTOR = Actor.system("tasks")

# Called as progress(done, total). It only keeps the figures in memory, so frequent calls are cheap.
Progress = Callable[[int, int | None], None]


class Task(NamedTuple):
    id: int
    kind: str
    params: dict[str, Any]
    actor_kind: str
    actor_name: str
    created_at: datetime
    holder: str | None
    not_before: datetime
    tries: int
    started_at: datetime | None
    ended_at: datetime | None
    done: int
    total: int | None
    result: Any
    refusal: Refusal | None

    @property
    def actor(self) -> Actor:
        return Actor(ActorKind(self.actor_kind), self.actor_name)

    @property
    def state(self) -> str:
        if self.ended_at:
            return "failed" if self.refusal else "done"
        return "running" if self.started_at else "waiting"


# Returns a JSON value or raises a refusal. If its process dies it is called again, so it must be safe to repeat.
TaskFunction = Callable[[Store, Task, Progress], object]


def start_task(tx: Tx, kind: str, /, **params: object) -> int:
    """Queue a task for `tx.actor` and return its id. A repeat while the task is unfinished returns the same id."""
    tx.lock_names([tasks.name])
    open_tasks = [Task(*row) for row in tx.conn.execute(select(tasks).where(_OPEN))]
    for task in open_tasks:
        if (task.kind, task.params, task.actor) == (kind, json.loads(json.dumps(params)), tx.actor):
            return task.id
    if len(open_tasks) >= MAX_OPEN:
        raise Conflict(
            "too_many_tasks", "%(count)s tasks are waiting already. Check that `closeout up` runs.", count=MAX_OPEN
        )
    return _insert(tx, kind=kind, params=params)


def keep_result(tx: Tx, kind: str, result: object, /, **params: object) -> int:
    """Store work that a request did itself as a finished task, so that its result has a page that is safe to reload."""
    return _insert(tx, kind=kind, params=params, result=result, started_at=tx.now, ended_at=tx.now)


def _insert(tx: Tx, **row: object) -> int:
    by = {"actor_kind": tx.actor.kind.value, "actor_name": tx.actor.name}
    insert = tasks.insert().values(**row, **by, created_at=tx.now, not_before=tx.now)
    return int(insert_and_read(tx.conn, insert).id)


def get_task(tx: Tx, task_id: int, kind: str | None = None) -> Task:
    """Return a task. With `kind`, one of another kind counts as not found."""
    row = tx.conn.execute(select(tasks).where(has_id(tasks, task_id))).first()
    if row is None or kind not in (None, row.kind):
        raise NotFound("task_not_found", "There is no task %(id)s.", id=task_id)
    return Task(*row)


def free_tasks(tx: Tx) -> list[tuple[int, int, datetime]]:
    """Return (id, tries, free since) of the open tasks that nobody is working on, oldest first."""
    return [(task_id, tries, free_at) for task_id, tries, free_at in _OPEN_TASKS.run(tx.conn) if free_at <= tx.now]


def run_task(store: Store, task_id: int, functions: Mapping[str, TaskFunction]) -> bool:
    """Run a task with the function for its kind. Return False if it has ended or another process is running it."""
    this, holder = tasks.c.id == task_id, new_holder()
    with store.write(_ACTOR) as tx:
        if not _LEASE.take(tx, this & _OPEN, holder, tries=tasks.c.tries + 1, started_at=tx.now):
            return False
        task = get_task(tx, task_id)
    held = this & _LEASE.held_by(holder)
    noted: dict[str, object] = {}
    try:
        if task.tries > MAX_TRIES:
            raise Unavailable(
                "task_interrupted", "The process that ran this task stopped %(count)s times.", count=MAX_TRIES
            )
        with _LEASE.renewing(store, held, noted.copy):
            function = functions[task.kind]
            result = function(store, task, lambda done, total: noted.update(done=done, total=total))
        noted["result"] = json.loads(json.dumps(result))
    except Exception as error:
        noted["refusal"] = as_refusal(error)
        if not isinstance(error, Refusal):
            log.exception("A task failed", extra={"task": task_id, "kind": task.kind})
    with store.write(_ACTOR) as tx:
        _LEASE.release(tx, held, ended_at=tx.now, **noted)
    return True


def prune_tasks(store: Store) -> None:
    """Delete the tasks that ended more than KEEP ago."""
    with store.write(_ACTOR) as tx:
        tx.conn.execute(tasks.delete().where(tasks.c.ended_at < tx.now - KEEP))

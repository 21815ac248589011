"""The role `scheduler`: a loop of our own round rq-scheduler, whose program would end when Redis restarts."""

import threading
import time

from closeout.chores.runs import chore_records, due_times
from closeout.chores.tasks import free_tasks
from closeout.clock import host_ms, to_ms
from closeout.lag.roles import CHORES as CHORES_QUEUE
from closeout.store import Store
from jobs.loops import Loop, running
from jobs.private_redis import private_redis
from jobs.process import Process
from jobs.queues import second_of
from jobs.redis_link import RedisLink
from jobs.schedule import CHORES

RUN_CHORE, RUN_TASK = "run_chore", "run_task"
_JOB_SECONDS = 6 * 3600
_LOOK_MS = 500
_LOCK_MS = 2000


class Dispatcher:
    """What Redis has forgotten is simply missing at the next step, and is put back from the database."""

    def __init__(self, store: Store, link: RedisLink) -> None:
        self._store = store
        self._link = link

    def enqueue_due_jobs(self) -> None:
        with self._link.use() as redis:
            scheduler = self._link.queues.scheduler
            # rq-scheduler's own lock would outlive a dead holder by 10 s. A job that is queued twice does no harm.
            lock = scheduler.scheduler_lock_key
            if scheduler.count(host_ms() // 1000) and redis.set(lock, "", nx=True, px=_LOCK_MS):
                scheduler.enqueue_jobs()
                redis.delete(lock)

    def schedule_chores(self) -> None:
        due = due_times(self._store, CHORES)
        with self._store.read() as tx:
            running_now = {name for name, record in chore_records(tx).items() if record.is_running(tx.now)}
        with self._link.use():
            queues = self._link.queues
            seconds = {name: second_of(to_ms(due[name])) for name in due.keys() - running_now}
            names = {queues.job_id(RUN_CHORE, name, second): name for name, second in seconds.items()}
            for job_id in queues.missing(names):
                name = names[job_id]
                queues.schedule(seconds[name], CHORES_QUEUE, RUN_CHORE, name, _JOB_SECONDS, job_id)

    def enqueue_tasks(self) -> None:
        with self._store.read() as tx:
            free = free_tasks(tx)
        if not free:
            return
        with self._link.use():
            queues = self._link.queues
            task_ids = {queues.job_id(RUN_TASK, task_id, tries): task_id for task_id, tries in free}
            for job_id in queues.missing(task_ids):
                queues.enqueue(CHORES_QUEUE, RUN_TASK, task_ids[job_id], _JOB_SECONDS, job_id)


def run_scheduler(store: Store, stopping: threading.Event) -> None:
    dispatcher = Dispatcher(store, RedisLink(store))

    def on_the_beat() -> bool:
        """Jobs fall due on whole seconds, so that is when it wakes."""
        time.sleep((_LOOK_MS - host_ms() % _LOOK_MS) / 1000)
        dispatcher.enqueue_due_jobs()
        return True

    loops = [
        Loop("rq-scheduler", on_the_beat, 0),
        Loop("chores", dispatcher.schedule_chores, 2),
        Loop("tasks", dispatcher.enqueue_tasks, 0.5),
    ]
    with private_redis(store.settings), Process(store, "scheduler").alive(), running(loops):
        stopping.wait()

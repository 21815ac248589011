"""The role `timers`: every loop that works from the database. To add one, add a line to `LOOPS`."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from closeout.backoffice.counts import fold_counts
from closeout.operations.incidents import watch
from closeout.orders.events import publish_shop_setting
from closeout.orders.model import BATCH
from closeout.orders.search_index import index_new_orders
from closeout.services.notify.sending import send_due
from closeout.services.tasks import ANY_TASK
from closeout.shop.delivery.queue import ANY_DELIVERY, shares_of
from closeout.shop.delivery.worker import DeliveryWorker
from closeout.shop.sources.polling import Poller
from closeout.store import Store
from closeout.timeouts.backlog import ANY_DRAINING, ANY_WAITING, drain, release_waiting
from closeout.timeouts.inquiries.breaker import PROBE_EVERY_SECONDS, probe
from closeout.timeouts.inquiries.early import ANY_EARLY_QUERY
from closeout.timeouts.inquiries.queue import ANY_QUEUED_ATTEMPT
from closeout.timeouts.inquiries.worker import InquiryWorker
from closeout.timeouts.source_check import ANY_TO_REREAD, SourceChecker
from closeout.timeouts.sweep import Scan
from closeout.timers.arming import SCAN, missing_redis, timer_backends
from jobs.backends.arming import BackendLoops
from jobs.dispatcher import Dispatcher, pending_chores, pending_tasks
from jobs.loops import Loop, Process, running
from jobs.private_redis import private_redis
from jobs.redis_link import RedisLink


def _backends(process: Process) -> Iterator[Loop]:
    for name in timer_backends(process.settings):
        yield from BackendLoops(process, name).loops()


def _scan(process: Process) -> Iterator[Loop]:
    scan = Scan(process.store, process.lag_counter, process.clock_watch)
    yield Loop(SCAN, scan.step, scan.every_seconds, on_error=partial(process.lag_counter.failed, SCAN))


def _deliveries(process: Process) -> Iterator[Loop]:
    publish_shop_setting(process.store)
    for share in shares_of(process.settings):
        worker = DeliveryWorker(process.store, share)
        close, wait = partial(worker.close, wait_seconds=2), process.work_poller.watch(ANY_DELIVERY).wait
        yield Loop(
            f"actions of {share.source}" if share.source else "deliveries",
            worker.step,
            0.2,
            close,
            wait_while_idle=wait,
        )


def _gateways(process: Process) -> Iterator[Loop]:
    worker = InquiryWorker(process.store)
    close = partial(worker.close, wait_seconds=2)
    wait = process.work_poller.watch(ANY_QUEUED_ATTEMPT | ANY_EARLY_QUERY).wait
    yield Loop("gateways", worker.step, 0.2, close, wait_while_idle=wait)
    for account in filter(process.settings.has_gateway, process.settings.accounts):
        yield Loop(f"probe {account}", partial(probe, process.store, account), PROBE_EVERY_SECONDS)


def _sources(process: Process) -> Iterator[Loop]:
    poller = Poller(process.store)  # made even with no source, to disarm any that was removed from the settings
    if process.settings.sources:
        checker = SourceChecker(process.store)
        yield Loop("sources", poller.step, 0.5, close=poller.close)
        wait = process.work_poller.watch(ANY_TO_REREAD).wait
        yield Loop("rereading", checker.step, 0.2, checker.close, wait_while_idle=wait)


def _drain(process: Process) -> Iterator[Loop]:
    wait = process.work_poller.watch(ANY_DRAINING).wait
    yield Loop("drain", lambda: drain(process.store) >= BATCH, 0.5, wait_while_idle=wait)


def _catch_up(process: Process) -> Iterator[Loop]:
    wait = process.work_poller.watch(ANY_WAITING).wait
    yield Loop("catch_up", partial(release_waiting, process.store), 0.25, wait_while_idle=wait)


def _counts(process: Process) -> Iterator[Loop]:
    yield Loop("counts", partial(fold_counts, process.store), 5)


def _search(process: Process) -> Iterator[Loop]:
    yield Loop("search", partial(index_new_orders, process.store), 1)


def _alerts(process: Process) -> Iterator[Loop]:
    # Alerts run here as well as in a chore, because a chore can be delayed by Redis or by other chores.
    yield Loop("alerts", partial(watch, process.store), 10)
    yield Loop("notices", partial(send_due, process.store), 10)


def _chores_and_tasks(process: Process) -> Iterator[Loop]:
    dispatcher = Dispatcher(process, None if missing_redis(process.settings) else RedisLink(process.store))
    yield Loop("chores", partial(dispatcher.run_overdue, pending_chores), 2)
    wait = process.work_poller.watch(ANY_TASK).wait
    yield Loop("tasks", partial(dispatcher.run_overdue, pending_tasks), 1, wait_while_idle=wait)


def _work_poller(process: Process) -> Iterator[Loop]:
    yield Loop("work_poller", process.work_poller.poll, 0.2, close=process.work_poller.wake_all)


LOOPS: tuple[Callable[[Process], Iterable[Loop]], ...] = (
    _backends,
    _scan,
    _deliveries,
    _gateways,
    _sources,
    _drain,
    _catch_up,
    _counts,
    _search,
    _alerts,
    _chores_and_tasks,
    _work_poller,
)


def run_timers(store: Store, stopping: threading.Event) -> None:
    # A firing waits for the interpreter after every call to a server. At the default, the p99 lag is 8 ms, not 3.
    sys.setswitchinterval(0.0005)
    process = Process(store, "timers")
    with private_redis(store.settings), process.alive(), running(loop for make in LOOPS for loop in make(process)):
        stopping.wait()

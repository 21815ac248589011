"""The inquiry worker, with a thread pool per account. The threads call gateways; only `step` writes the results."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from concurrent import futures
from typing import Self

from closeout.gateways import open_gateway
from closeout.settings.accounts import Account
from closeout.store import Store, Tx
from closeout.timeouts.closing import Outcome
from closeout.timeouts.inquiries import early, queue
from closeout.timeouts.inquiries.answers import record_inquiries
from closeout.timeouts.inquiries.inquiry import CALLS_PER_CLOSE, Inquiry, inquire
from closeout.timeouts.inquiries.money import GATEWAY
from closeout.timeouts.inquiries.queue import ClaimedAttempt, Scope

MAX_IN_FLIGHT = 200
_GATHER_SECONDS = 0.05
_GATHER_IN_A_BURST_SECONDS = 0.5
_TRADES_PER_THREAD = 3  # with fewer in hand, a thread may run dry while a batch is recorded and the next is claimed
_RENEW_SECONDS = queue.LEASE.duration.total_seconds() / 4
_LOOK_FOR_STRAYS_SECONDS = 30
_UNLIMITED = Scope()


class _ShutCheck:
    """The last check before a shut. Threads that ask at the same time share one query and one connection."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: deque[tuple[ClaimedAttempt, futures.Future[bool]]] = deque()
        self._reading = threading.Lock()

    def may_shut(self, question: ClaimedAttempt) -> bool:
        """Return whether to shut the attempt, by a query that starts after this call does."""
        verdict = futures.Future[bool]()
        self._waiting.append((question, verdict))
        with self._reading:
            if not verdict.done():
                self._check([self._waiting.popleft() for _ in range(len(self._waiting))])
        return verdict.result()

    def _check(self, group: Sequence[tuple[ClaimedAttempt, futures.Future[bool]]]) -> None:
        try:
            with self._store.read() as tx:
                allowed = queue.to_be_shut(tx, [question.id for question, _ in group])
        except Exception as error:
            for _, verdict in group:
                verdict.set_exception(error)
        else:
            for question, verdict in group:
                verdict.set_result((question.id, question.lease) in allowed)


class _Lane:
    """One account's gateway client, threads and claimed attempts. A slow account delays no other."""

    def __init__(self, store: Store, name: str) -> None:
        self.name = name
        self.account = store.settings.accounts.get(name) or Account()
        self.in_flight: dict[futures.Future[list[Inquiry]], list[ClaimedAttempt]] = {}  # one trade per future
        self._store = store
        self._gateway = open_gateway(store.settings, name) if store.settings.has_gateway(name) else None
        self._threads = futures.ThreadPoolExecutor(self.account.pool_size, f"gateway-{name}")
        self._may_shut = _ShutCheck(store).may_shut
        self._recorded_at = 0.0

    @property
    def room(self) -> int:
        """Return how many more trades to claim: enough to keep the pool busy, leaving the rest to other workers."""
        in_one_batch = int(self.account.requests_per_second / CALLS_PER_CLOSE * _GATHER_IN_A_BURST_SECONDS)
        enough = _TRADES_PER_THREAD * self.account.pool_size + in_one_batch
        return min(enough, MAX_IN_FLIGHT) - len(self.in_flight)

    @property
    def is_gathering(self) -> bool:
        """Whether to let more answers arrive first. While the threads have work in hand, larger batches cost less."""
        unanswered = sum(not future.done() for future in self.in_flight)
        is_recent = time.monotonic() - self._recorded_at < _GATHER_IN_A_BURST_SECONDS
        return is_recent and unanswered > _TRADES_PER_THREAD * self.account.pool_size

    def start(self, questions: Sequence[ClaimedAttempt]) -> None:
        by_trade = defaultdict(list)
        for question in questions:
            by_trade[question.trade].append(question)
        for alike in by_trade.values():
            future = self._threads.submit(inquire, self._gateway, alike, self.account.shut_min_age, self._may_shut)
            self.in_flight[future] = alike

    def record_finished(self) -> Outcome:
        # Remove them first: if the write fails, their leases expire and they are queried again.
        done = [future for future in self.in_flight if future.done() and not future.cancelled()]
        for future in done:
            del self.in_flight[future]
        if not done:
            return Outcome()
        self._recorded_at = time.monotonic()
        return record_inquiries(
            self._store, self.name, self.account, [one for future in done for one in future.result()]
        )

    def stop(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def close(self) -> None:
        if self._gateway:
            self._gateway.close()


class InquiryWorker:
    """Queries the attempts that are due. Any number of workers, on any hosts, can share the queue."""

    def __init__(self, store: Store, scope: Scope = _UNLIMITED) -> None:
        self._store = store
        self._scope = scope
        self._lanes: dict[str, _Lane] = {}
        self._accounts = {name for name in store.settings.accounts if store.settings.has_gateway(name)}
        self._renew_at = self._look_for_strays_at = 0.0

    def step(self) -> bool:
        """Record finished inquiries, renew leases and claim more. Return False if there is nothing to do for now."""
        self._step()
        return bool(self._in_flight())

    def run(self, seconds: float) -> Outcome:
        """Work until nothing is left or `seconds` have passed."""
        give_up_at, outcome = time.monotonic() + seconds, Outcome()
        while time.monotonic() < give_up_at:
            outcome.add(self._step())
            if not self._in_flight():
                if not self._another_worker_has_them():
                    break
                time.sleep(_GATHER_SECONDS)
        return outcome

    def close(self, wait_seconds: float = 0) -> None:
        """Record the answers that arrive within `wait_seconds`, and release the other attempts' leases."""
        for lane in self._lanes.values():
            lane.stop()
        futures.wait([future for future in self._in_flight() if not future.cancelled()], wait_seconds)
        try:
            for lane in self._lanes.values():
                lane.record_finished()
            if unanswered := self._claimed_attempts():
                with self._store.write(GATEWAY) as tx:
                    queue.give_back(tx, unanswered)
        finally:
            while self._lanes:
                self._lanes.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _step(self) -> Outcome:
        futures.wait(self._in_flight(), _GATHER_SECONDS)
        outcome = Outcome()
        for lane in self._lanes.values():
            if not lane.is_gathering:
                outcome.add(lane.record_finished())
        self._renew()
        for lane, early_queries in self._lanes_to_fill():
            with self._store.write(GATEWAY) as tx:
                if early_queries:
                    early.queue_due(tx, lane.name, lane.account, early_queries, self._scope.due_by or tx.now)
                claimed = queue.claim(tx, lane.name, lane.room, self._scope)
            lane.start(claimed)
        return outcome

    def _in_flight(self) -> list[futures.Future[list[Inquiry]]]:
        return [future for lane in self._lanes.values() for future in lane.in_flight]

    def _claimed_attempts(self) -> list[ClaimedAttempt]:
        return [one for lane in self._lanes.values() for questions in lane.in_flight.values() for one in questions]

    def _renew(self) -> None:
        if (in_flight := self._claimed_attempts()) and time.monotonic() < self._renew_at:
            return
        if in_flight:
            with self._store.write(GATEWAY) as tx:
                queue.renew(tx, in_flight)
        self._renew_at = time.monotonic() + _RENEW_SECONDS

    def _lanes_to_fill(self) -> list[tuple[_Lane, int]]:
        """Return the lanes that have room and work, each with how many early queries it should take."""
        look_for_strays = time.monotonic() >= self._look_for_strays_at
        if not (self._accounts or look_for_strays):
            return []
        with self._store.read() as tx:
            if look_for_strays:  # attempts of an account that has left the settings must fail where people see it
                self._accounts.update(queue.queued_accounts(tx))
                self._look_for_strays_at = time.monotonic() + _LOOK_FOR_STRAYS_SECONDS
            with_room = (name for name in self._accounts if name not in self._lanes or self._lanes[name].room > 0)
            work = {name: (queue.anything_ready(tx, name, self._scope)) for name in with_room}
            ready = {name: 0 for name, is_ready in work.items() if is_ready}
            ready |= {name: room for name in work.keys() - ready if (room := self._room_for_early_queries(tx, name))}
        self._lanes |= {name: _Lane(self._store, name) for name in ready if name not in self._lanes}
        return [(self._lanes[name], early_queries) for name, early_queries in ready.items()]

    def _room_for_early_queries(self, tx: Tx, name: str) -> int:
        if not (self._scope.asks_early and self._store.settings.has_gateway(name)):
            return 0
        busy = len(self._lanes[name].in_flight) if name in self._lanes else 0
        room = early.most_at_once(self._store.settings.accounts[name]) - busy
        return room if room > 0 and early.any_due(tx, name, self._scope.due_by or tx.now) else 0

    def _another_worker_has_them(self) -> bool:
        """Return whether another worker is querying the named orders, whose result the caller wants to wait for."""
        if self._scope.order_ids is None:
            return False
        with self._store.read() as tx:
            return queue.anything_leased(tx, self._scope.order_ids)


def inquire_now(
    store: Store, order_ids: Collection[int] | None = None, *, seconds: float, asks_early: bool = False
) -> Outcome:
    """Query the attempts that are due at this moment, in one bounded pass in this process."""
    with InquiryWorker(store, Scope(order_ids, store.now(), asks_early)) as worker:
        return worker.run(seconds)

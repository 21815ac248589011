"""The delivery worker, which keeps a bounded number of deliveries in flight. One that hangs delays only its order."""

import threading
import time
from collections import Counter, deque
from collections.abc import Collection
from concurrent import futures
from datetime import timedelta
from http import HTTPStatus
from typing import NamedTuple, Self

from closeout.shop.delivery.answers import record_answers
from closeout.shop.delivery.client import ShopClient
from closeout.shop.delivery.queue import (
    EVERY_DELIVERY,
    Delivery,
    DeliveryLane,
    Share,
    anything_ready,
    claim,
    give_back,
    shares_of,
    throttle,
)
from closeout.shop.delivery.webhooks import DeliveryOutcome, ShopAnswer
from closeout.store import Actor, Store

MAX_IN_FLIGHT = 400  # in each lane
# A delivery that has not started by then is released, so that a short lease covers a slow shop too.
_START_WITHIN_SECONDS = 3
_GATHER_SECONDS = 0.05
# Every fourth request is a routine one if any is waiting, so that a steady stream of payments cannot starve closes.
_ROUTINE_EVERY = 4
_BUSY = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
_SHOP = Actor.system("shop")

Sending = futures.Future[ShopAnswer | None]  # None where the delivery was not sent


class _Claimed(NamedTuple):
    delivery: Delivery
    lane: DeliveryLane
    start_by: float


class DeliveryWorker:
    """Delivers one share of the queued events to the shop."""

    def __init__(self, store: Store, share: Share = EVERY_DELIVERY) -> None:
        self._store = store
        self._share = share
        self._shop = ShopClient(store)
        self._lease = store.settings.shop_timeout + timedelta(seconds=_START_WITHIN_SECONDS + 2)
        if share.source:  # its row is read before and after each call
            self._lease += 2 * store.settings.sources[share.source].timeout
        self._threads = futures.ThreadPoolExecutor(store.settings.shop_connections, "delivery")
        self._in_flight: dict[Sending, _Claimed] = {}
        self.failed_orders: set[int] = set()  # those that failed in the last step

        self._lock = threading.Lock()  # guards the attributes below, which the sending threads share
        self._waiting = {lane: deque[tuple[Sending, _Claimed]]() for lane in DeliveryLane}
        self._requests = 0
        self._turned_away: int | None = None  # the order of the last answer, if that asked us to come back later
        self._throttle: timedelta | None = None  # kept here until it is written to the database

    def step(self) -> bool:
        """Record the answers that have arrived, and claim more. Return False if there is nothing to do for now."""
        done = futures.wait(self._in_flight, _GATHER_SECONDS).done
        held = Counter(claimed.lane for sending, claimed in self._in_flight.items() if sending not in done)
        room = {lane: MAX_IN_FLIGHT - held[lane] for lane in DeliveryLane if held[lane] <= MAX_IN_FLIGHT // 2}
        with self._store.read() as tx:
            has_work = bool(done) or anything_ready(tx, self._share, room)
        self.failed_orders = set()
        if has_work:
            self._exchange(done, room)
        return bool(self._in_flight)

    def run(self, seconds: float) -> set[int]:
        """Work until nothing is left or `seconds` have passed. Return the orders whose delivery failed."""
        give_up_at, failed = time.monotonic() + seconds, set()
        while True:
            busy = self.step()
            failed |= self.failed_orders
            if not busy or time.monotonic() > give_up_at:
                return failed

    def close(self, wait_seconds: float | None = None) -> None:
        """Record the answers that arrive within `wait_seconds`, and release the other deliveries' leases."""
        self._cancel_unsent()
        self._threads.shutdown(wait=False, cancel_futures=True)
        futures.wait([sending for sending in self._in_flight if not sending.cancelled()], wait_seconds)
        if self._in_flight:
            self._exchange(set(self._in_flight), room={})
        self._shop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _exchange(self, ended: Collection[Sending], room: dict[DeliveryLane, int]) -> None:
        # Remove them first: if the write fails, their leases expire and they are sent again.
        results = [
            (self._in_flight.pop(one).delivery, one.result() if one.done() and not one.cancelled() else None)
            for one in ended
        ]
        answered = [(delivery, answer) for delivery, answer in results if answer]
        wait = self._take_throttle()
        with self._store.write(_SHOP) as tx:
            if answered:
                record_answers(tx, answered)
            give_back(tx, [delivery.event_id for delivery, answer in results if answer is None])
            if wait:
                throttle(tx, self._share, wait)
            claimed = {lane: claim(tx, limit, self._lease, self._share, [lane]) for lane, limit in room.items()}
        self.failed_orders = {
            delivery.order_id for delivery, answer in answered if answer.outcome == DeliveryOutcome.FAILED
        }
        start_by = time.monotonic() + _START_WITHIN_SECONDS
        for lane, of_lane in claimed.items():
            for delivery in of_lane:
                self._line_up(_Claimed(delivery, lane, start_by))

    def _line_up(self, claimed: _Claimed) -> None:
        sending = Sending()
        self._in_flight[sending] = claimed
        with self._lock:
            self._waiting[claimed.lane].append((sending, claimed))
        self._threads.submit(self._send_next)

    def _send_next(self) -> None:
        """Send the next delivery. It is chosen only once a connection is free, so that an urgent one can go first."""
        with self._lock:
            urgent, routine = self._waiting[DeliveryLane.URGENT], self._waiting[DeliveryLane.ROUTINE]
            routine_turn = self._requests % _ROUTINE_EVERY == _ROUTINE_EVERY - 1
            sending, claimed = ((routine or urgent) if routine_turn else (urgent or routine)).popleft()
            if not sending.set_running_or_notify_cancel():
                return
            if self._throttle or time.monotonic() >= claimed.start_by:
                sending.set_result(None)
                return
            self._requests += 1
        try:
            answer = self._shop.deliver(claimed.delivery)
        except Exception as error:
            sending.set_exception(error)
        else:
            self._note_busy(claimed.delivery, answer)
            sending.set_result(answer)

    def _note_busy(self, delivery: Delivery, answer: ShopAnswer) -> None:
        """Stop sending once two orders in a row are told to come back later. One alone may be a bad order."""
        if self._share.order_ids is not None:
            return  # somebody asked for each of these to be tried
        busy = answer.status in _BUSY and bool(answer.retry_after)
        with self._lock:
            if busy and self._turned_away not in (None, delivery.order_id):
                self._throttle = answer.retry_after
            self._turned_away = delivery.order_id if busy else None

    def _take_throttle(self) -> timedelta | None:
        with self._lock:
            wait, self._throttle = self._throttle, None
            if wait:
                self._cancel_unsent()
        return wait

    def _cancel_unsent(self) -> None:
        for sending in self._in_flight:
            sending.cancel()


def deliver_now(store: Store, order_ids: Collection[int] | None = None, *, seconds: float) -> set[int]:
    """Send what is due, in one bounded pass in this process. Return the orders whose delivery failed."""

    def run(share: Share) -> set[int]:
        with DeliveryWorker(store, share) as worker:
            return worker.run(seconds)

    shares = shares_of(store.settings, order_ids)
    with futures.ThreadPoolExecutor(len(shares) or 1, "deliveries") as threads:
        return set[int]().union(*threads.map(run, shares))

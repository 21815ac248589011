"""Keeps a bounded number of deliveries on their way. One that hangs holds up only its own order."""

import time
from collections.abc import Collection
from concurrent import futures
from datetime import timedelta
from typing import Self

from closeout.delivery.answers import record_answers
from closeout.delivery.queue import Parcel, anything_ready, claim, give_back
from closeout.delivery.shop import Answer, Reception, Shop
from closeout.store import Actor, Store

IN_HAND = 400
# A parcel that has not left by then is given back, so that a short lease covers a slow shop too.
_START_WITHIN_SECONDS = 3
_GATHER_SECONDS = 0.05
_SHOP = Actor.system("shop")


class Courier:
    """Needs a shop endpoint. With `order_ids`, it carries only those orders' events."""

    def __init__(self, store: Store, order_ids: Collection[int] | None = None) -> None:
        self._store = store
        self._order_ids = order_ids
        self._shop = Shop(store.settings)
        self._lease = store.settings.shop_timeout + timedelta(seconds=_START_WITHIN_SECONDS + 2)
        self._threads = futures.ThreadPoolExecutor(store.settings.shop_connections, "delivery")
        self._in_hand: dict[futures.Future[Answer | None], Parcel] = {}
        self.failed_orders: set[int] = set()  # by the last step

    def step(self) -> bool:
        """Record the answers that are in, and claim more. False when there is nothing to do just now."""
        done = futures.wait(self._in_hand, _GATHER_SECONDS).done
        with self._store.read() as tx:
            wants_more = len(self._in_hand) - len(done) <= IN_HAND // 2 and bool(done or anything_ready(tx))
        self.failed_orders = set()
        if done or wants_more:
            self._exchange(done, wants_more)
        return bool(self._in_hand)

    def run(self, seconds: float) -> set[int]:
        """One bounded pass. Returns the orders whose delivery failed."""
        give_up_at, failed = time.monotonic() + seconds, set()
        while True:
            busy = self.step()
            failed |= self.failed_orders
            if not busy or time.monotonic() > give_up_at:
                return failed

    def close(self, wait_seconds: float | None = None) -> None:
        """Record what has been answered by then, and give back the rest."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        futures.wait([future for future in self._in_hand if not future.cancelled()], wait_seconds)
        if self._in_hand:
            self._exchange(set(self._in_hand), wants_more=False)
        self._shop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _exchange(self, ended: Collection[futures.Future[Answer | None]], wants_more: bool) -> None:
        # Taken out of hand first: if the write fails, their leases run out and they are sent again.
        results = [
            (self._in_hand.pop(one), one.result() if one.done() and not one.cancelled() else None) for one in ended
        ]
        answered = [(parcel, answer) for parcel, answer in results if answer]
        with self._store.write(_SHOP) as tx:
            if answered:
                record_answers(tx, answered)
            give_back(tx, [parcel.event_id for parcel, answer in results if answer is None])
            claimed = claim(tx, IN_HAND - len(self._in_hand), self._lease, self._order_ids) if wants_more else []
        self.failed_orders = {parcel.order_id for parcel, answer in answered if answer.outcome == Reception.FAILED}
        start_by = time.monotonic() + _START_WITHIN_SECONDS
        self._in_hand |= {self._threads.submit(self._send, parcel, start_by): parcel for parcel in claimed}

    def _send(self, parcel: Parcel, start_by: float) -> Answer | None:
        return self._shop.send(parcel.document) if time.monotonic() < start_by else None


def deliver_now(store: Store, order_ids: Collection[int] | None = None, *, seconds: float) -> set[int]:
    """One bounded pass from any process. Returns the orders whose delivery failed."""
    if store.settings.shop_url is None:
        return set()
    with Courier(store, order_ids) as courier:
        return courier.run(seconds)

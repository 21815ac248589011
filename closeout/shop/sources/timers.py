"""Keeping an order's named timers in step with the `timer_NAME` columns of its row."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from closeout.clock import to_ms
from closeout.orders.alarms import changing_alarms
from closeout.orders.model import Order
from closeout.orders.named_timers import NamedTimer, SetBy
from closeout.store import Tx
from closeout.store.tables.orders import State


def follow_timers(tx: Tx, pairs: Iterable[tuple[Order, Mapping[str, datetime]]]) -> None:
    """Set, move and remove the timers of locked orders, each given with the times in its row by name.

    A watched order gets timers only while it is pending, since no other can be taken over.
    """
    concerned = [
        (order, times)
        for order, times in pairs
        if order.timers or (times and (order.state == State.PENDING or not order.watched))
    ]
    with changing_alarms(tx, (order for order, _ in concerned), new_version=True) as of_orders:
        for alarms, (_, times) in zip(of_orders, concerned, strict=True):
            for name in [name for name, timer in alarms.timers.items() if timer.set_by == SetBy.SOURCE]:
                if name not in times:
                    alarms.remove_timer(name)
            for name, deadline in times.items():
                alarms.set_timer(NamedTimer(name, to_ms(deadline), set_by=SetBy.SOURCE.value))

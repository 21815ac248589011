"""Keeping an order's alarm set. An alarm is a deadline that ends no stage: a reminder, a named timer, or the limit for
the money of an order that was shipped unpaid.

`orders.alarm_at` holds the soonest, and backends are given it as they are given `due_at`. Whatever changes an order's
reminders or timers does so through `changing_alarms`, which sets it again. `timeouts.ringing` acts when it is due.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from sqlalchemy import Text, bindparam, cast, exists, func

from closeout.clock import MILLISECOND, from_ms, rfc3339, to_ms
from closeout.errors import Conflict
from closeout.orders.events import EventType
from closeout.orders.instalments import due_total_minor
from closeout.orders.model import Order, orders_by_id
from closeout.orders.named_timers import NamedTimer, SetBy, TimerStatus, read_timers, stored_timers
from closeout.services.audit import log as audit
from closeout.settings.policies import MAX_TIMERS, Policy
from closeout.store import Tx
from closeout.store.sql import among
from closeout.store.tables.orders import State, deliveries, events, orders
from closeout.timers.arming import queue_alarms

_OF_ALARMS = ("alarm_terms", "timers", "collect_by", "alarm_at")
# In a RETURNING clause, SQLite 3.40 takes `column IS NOT NULL` for true whatever the column holds.
HAS_ALARMS = func.coalesce(*(cast(orders.c[name], Text) for name in _OF_ALARMS)).is_not(None).label("has_alarms")
_FORWARD = (State.PENDING, State.PAID, State.SHIPPED, State.COMPLETED)
_SAVE = (
    orders.update()
    .where(orders.c.id == bindparam("order_id"))
    .values(version=orders.c.version + bindparam("new_versions"), alarm_parked_at=None)
)


def alarm_terms(policy: Policy) -> dict[str, Any] | None:
    """Return a policy's reminders and timers as an order keeps them, or None if it has neither."""
    before_ms = [before // MILLISECOND for before in policy.remind_before]
    timers = {
        name: {"on": timer.on, "after_ms": timer.after // MILLISECOND, "while_states": timer.while_states}
        for name, timer in policy.timers.items()
    }
    return {"remind_before_ms": before_ms, "timers": timers} if before_ms or timers else None


def can_be_reminded(order: Order, now: datetime) -> bool:
    """Return whether an order is unpaid and on its timer, with time left to pay.

    Of one that is paid on delivery, only a deposit is due beforehand.
    """
    is_due = not order.pay_on_delivery or due_total_minor(order) < order.amount_minor
    is_unpaid = order.state == State.PENDING and order.paid_minor < order.amount_minor and is_due
    return is_unpaid and order.due_at is not None and order.deadline is not None and now < order.deadline


def too_many_timers(field: str) -> Conflict:
    return Conflict(
        "too_many_timers",
        "%(field)s: an order can have at most %(limit)s timers running, counting those of its policy.",
        field=field,
        limit=MAX_TIMERS,
    )


class Alarms:
    """The reminders and named timers of one locked order, and the audit rows for what has been done to them."""

    def __init__(self, tx: Tx, order: Order) -> None:
        self._tx = tx
        self.order = order
        self.timers = {timer.name: timer for timer in read_timers(order.timers)}
        self.entries: list[audit.AuditEntry] = []
        self._remind_ms = to_ms(order.remind_at) if order.remind_at else None
        self._collection_missed = order.collection_missed
        terms = order.alarm_terms or {}
        self._before_ms: list[int] = terms.get("remind_before_ms", [])
        self._of_policy: dict[str, dict[str, Any]] = terms.get("timers", {})

    def set_timer(self, timer: NamedTimer, note: str | None = None) -> None:
        """Start a timer, or move the one of that name. A repeat changes nothing, even once the timer has ended."""
        if (earlier := self.timers.get(timer.name)) is None or not timer.repeats(earlier):
            self._start(timer, note)

    def check_room_for(self, name: str) -> None:
        """Refuse a timer that would be one too many. Room is kept for those that the policy may start."""
        running = (timer.name for timer in self.timers.values() if timer.is_running)
        if len({name, *running, *self._of_policy}) > MAX_TIMERS:
            raise too_many_timers("name")

    def remove_timer(self, name: str, note: str | None = None) -> None:
        if timer := self.timers.pop(name, None):
            self._record("timer.removed", timer, note=note)

    def begin(self, timers: Iterable[NamedTimer] = ()) -> None:
        """Start the alarms of an order that is new to Closeout, with the `timers` that it brings."""
        for timer in timers:
            self.set_timer(timer)
        if self.order.state == State.PENDING or not self.order.imported:  # a file does not say when a state began
            since_ms = {State.PENDING.value: to_ms(self.order.created_at)}
            self._enter(self._states_since(None), since_ms, except_names=set(self.timers))
        self.plan_reminder()

    def lapse_overdue(self) -> None:
        """End, with no event, the timers that ran out before Closeout was in charge of the order."""
        for timer in self._due_timers():
            self._end(timer, TimerStatus.LAPSED, "before_closeout")

    def follow(self, before: str) -> None:
        """Start the policy's timers for the states that the order has entered since it was in `before`."""
        self._enter(self._states_since(before), {}, except_names=())

    def undo(self, state: str) -> None:
        """Remove the timers that the policy started when the order entered this state."""
        for name, rule in self._of_policy.items():
            if rule["on"] == state and name in self.timers and self.timers[name].set_by == SetBy.POLICY:
                self.remove_timer(name)

    def plan_reminder(self) -> None:
        """Choose the next reminder. One that is due stays so; any other whose time has passed is skipped."""
        times_ms = self._reminders()
        if not (self._remind_ms is not None and self._remind_ms in times_ms and self._remind_ms <= self._tx.now_ms):
            self._remind_ms = min((ms for ms in times_ms if ms > self._tx.now_ms), default=None)

    def take_due_reminder(self, *, skip: bool = False) -> int | None:
        """Move past the reminders that are due. Unless they are skipped, return the latest one's `remind_before`.

        That is in seconds.
        """
        if self._remind_ms is None or self._remind_ms > self._tx.now_ms:
            return None
        due = {ms: before_ms for ms, before_ms in self._reminders().items() if self._remind_ms <= ms <= self._tx.now_ms}
        self._remind_ms = None
        self.plan_reminder()
        if skip or not due:
            return None
        seconds = due[max(due)] // 1000
        detail = {"remind_before_seconds": seconds, "due": rfc3339(from_ms(max(due))), "skipped": len(due) - 1}
        self.entries.append(audit.AuditEntry("reminder.fired", self.order.order_no, detail=detail))
        return seconds

    def take_due_timers(self) -> list[str]:
        """End the timers that are due, and return the names of those that fire, soonest first."""
        due = [] if self.order.watched else self._due_timers()
        for timer in due:
            if timer.fires_in(self.order.state):
                self._end(timer, TimerStatus.FIRED)
            else:
                self._end(timer, TimerStatus.LAPSED, self.order.state)
        return [timer.name for timer in due if timer.fires_in(self.order.state)]

    def take_missed_collection(self) -> bool:
        """Return whether the money of an order that was shipped unpaid has now missed its limit. It does so once."""
        if (limit := self._collect_by()) is None or limit > self._tx.now:
            return False
        self._collection_missed = True
        detail = {"amount_minor": self.order.owed_minor, "currency": self.order.currency, "due": rfc3339(limit)}
        self.entries.append(audit.AuditEntry("order.uncollected", self.order.order_no, detail=detail))
        return True

    def values(self) -> dict[str, object]:
        """Return the order's alarm columns as they should be."""
        remind_at = None if self._remind_ms is None else from_ms(self._remind_ms)
        return {
            "timers": stored_timers(self.timers.values()),
            "remind_at": remind_at,
            "collection_missed": self._collection_missed,
            "alarm_at": self._alarm_at(),
        }

    def _collect_by(self) -> datetime | None:
        is_running = self.order.awaits_collection and not (self._collection_missed or self.order.watched)
        return self.order.collect_by if is_running else None

    def _alarm_at(self) -> datetime | None:
        """Return when to ring next. A new time is never in the past, which would be measured as a backend's lag."""
        times_ms = [timer.deadline_ms for timer in self.timers.values() if timer.is_running]
        times_ms += [] if self._remind_ms is None else [self._remind_ms]
        times_ms += [to_ms(limit)] if (limit := self._collect_by()) else []
        if self.order.watched or not times_ms:
            return None
        return max(from_ms(min(times_ms)), min(self.order.alarm_at or self._tx.now, self._tx.now))

    def _reminders(self) -> dict[int, int]:
        """Map the time of each reminder to how long before the deadline that is."""
        if self.order.deadline is None or not can_be_reminded(self.order, self._tx.now):
            return {}
        return {to_ms(self.order.deadline) - before_ms: before_ms for before_ms in self._before_ms}

    def _due_timers(self) -> list[NamedTimer]:
        due = (timer for timer in self.timers.values() if timer.is_running and timer.deadline_ms <= self._tx.now_ms)
        return sorted(due, key=lambda timer: timer.deadline_ms)

    def _states_since(self, before: str | None) -> list[str]:
        """Return the states that the order has entered. A source may show several steps at once."""
        state = State(self.order.state)
        if state == before:
            return []
        if State.CLOSED in (before, state):
            return [state]
        passed = _FORWARD[_FORWARD.index(State(before)) + 1 if before else 0 : _FORWARD.index(state)]
        return [*(one for one in passed if one != State.PAID or self.order.paid_at), state]

    def _enter(self, states: Collection[str], since_ms: Mapping[str, int], except_names: Collection[str]) -> None:
        for name, rule in self._of_policy.items():
            earlier = self.timers.get(name)
            is_the_shops = earlier is not None and earlier.is_running and earlier.set_by != SetBy.POLICY
            if rule["on"] in states and not (self.order.watched or is_the_shops or name in except_names):
                deadline_ms = since_ms.get(rule["on"], self._tx.now_ms) + rule["after_ms"]
                self._start(NamedTimer(name, deadline_ms, rule["while_states"], SetBy.POLICY.value))

    def _start(self, timer: NamedTimer, note: str | None = None) -> None:
        earlier = self.timers.get(timer.name)
        self.timers[timer.name] = timer
        action = "timer.moved" if earlier and earlier.is_running else "timer.set"
        self._record(action, timer, "by_policy" if timer.set_by == SetBy.POLICY else None, note)
        if len(self.timers) > MAX_TIMERS and (ended := [one for one in self.timers.values() if not one.is_running]):
            del self.timers[min(ended, key=lambda one: one.deadline_ms).name]

    def _end(self, timer: NamedTimer, status: TimerStatus, reason: str | None = None) -> None:
        self.timers[timer.name] = timer._replace(status=status.value)
        self._record(f"timer.{status}", timer, reason)

    def _record(self, action: str, timer: NamedTimer, reason: str | None = None, note: str | None = None) -> None:
        detail = {"timer": timer.name, "due": rfc3339(timer.deadline)}
        optional = {name: value for name, value in (("while_states", timer.while_states), ("note", note)) if value}
        self.entries.append(audit.AuditEntry(action, self.order.order_no, reason, detail | optional))


@contextmanager
def changing_alarms(tx: Tx, locked: Iterable[Order], *, new_version: bool = False) -> Iterator[list[Alarms]]:
    """Yield these orders' alarms, then store those that have changed, with their audit rows, and have them armed.

    With `new_version`, an order whose timers have changed gets one.
    """
    of_orders = [Alarms(tx, order) for order in locked]
    yield of_orders
    _save(tx, of_orders, new_version=new_version)


def reset_alarms(tx: Tx, locked: Iterable[Order]) -> None:
    """Set the alarms of these orders again, after they were parked or their orders were handed back."""
    _save(tx, [Alarms(tx, order) for order in locked], new_version=False)


def _save(tx: Tx, of_orders: Collection[Alarms], *, new_version: bool) -> None:
    rows, to_arm = [], []
    for alarms in of_orders:
        order, values = alarms.order, alarms.values()
        if order.alarm_parked_at or any(value != getattr(order, name) for name, value in values.items()):
            versions = int(new_version and values["timers"] != order.timers)
            rows.append(values | {"order_id": order.id, "new_versions": versions, "updated_at": tx.now})
        if values["alarm_at"] != order.alarm_at:
            to_arm.append(order.id)
    if rows:
        tx.conn.execute(_SAVE, rows)
    audit.record_all(tx, [entry for alarms in of_orders for entry in alarms.entries])
    if to_arm:
        queue_alarms(tx, to_arm)


def begin_alarms(tx: Tx, timers: Mapping[int, Iterable[NamedTimer]], *, taken_over: bool = False) -> None:
    """Start the alarms of orders that were just created or taken over. `timers` has those that each id brings."""
    with changing_alarms(tx, orders_by_id(tx, list(timers))) as of_orders:
        for alarms in of_orders:
            alarms.begin(timers[alarms.order.id])
            if taken_over or alarms.order.imported:
                alarms.lapse_overdue()


def follow_change(tx: Tx, order_ids: Collection[int], before: str, *, undoes: bool) -> None:
    """Bring orders' alarms into line with a change of their state or deadline. They were in the state `before`.

    A change that `undoes` an earlier one starts no timer, and removes those that the earlier one started.
    """
    with changing_alarms(tx, orders_by_id(tx, order_ids)) as of_orders:
        for alarms in of_orders:
            (alarms.undo if undoes else alarms.follow)(before)
            alarms.plan_reminder()
    if before == State.PENDING:
        _end_reminders_back_off(tx, order_ids)


def _end_reminders_back_off(tx: Tx, order_ids: Collection[int]) -> None:
    """Have failing reminders looked at again at once, so that one which is out of date holds up no later event."""
    is_reminder = exists().where(events.c.id == deliveries.c.event_id, events.c.type == EventType.REMINDER.value)
    failing = deliveries.c.failed_since.is_not(None) & deliveries.c.leased_until.is_(None) & is_reminder
    tx.conn.execute(deliveries.update().where(among(deliveries.c.order_id, order_ids), failing).values(next_at=tx.now))


def set_timer(tx: Tx, order: Order, timer: NamedTimer, note: str | None = None) -> None:
    """Start or move a timer of a locked order, whatever its state."""
    with changing_alarms(tx, [order], new_version=True) as (alarms,):
        alarms.set_timer(timer, note)
        if alarms.entries:
            alarms.check_room_for(timer.name)


def remove_timer(tx: Tx, order: Order, name: str, note: str | None = None) -> None:
    """Remove a timer from a locked order, if it has one of that name."""
    with changing_alarms(tx, [order], new_version=True) as (alarms,):
        alarms.remove_timer(name, note)

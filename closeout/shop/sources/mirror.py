"""Mirroring a batch of one shard's rows and their payments, in one transaction that can be repeated. See `mirror`.

A new row becomes an order, which gets a timer only if it is safe to act on. A known order follows its row, forward only
and with no event, since the shop made the change itself. A case is opened for a lasting disagreement, and for an order
number that comes from two places.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import bindparam, func, select

from closeout.clock import MILLISECOND, rfc3339, to_ms
from closeout.movements import Route
from closeout.orders import transition
from closeout.orders.attempts import by_order_number, queue_attempts, shut_other_attempts, unqueue_attempts
from closeout.orders.cases import IS_OPEN, CaseKind, NewCase, end_cases, find_cases, open_cases_once
from closeout.orders.collection import start_collection
from closeout.orders.creation import NewOrder, create_orders
from closeout.orders.deposits import note_kept_deposits
from closeout.orders.evaluation import evaluate_orders
from closeout.orders.model import LIVE, Order, orders_by_number
from closeout.orders.pauses import pause, source_scope
from closeout.orders.payments import record_money
from closeout.orders.plain_payments import lock_plain_payments, record_plain_payments
from closeout.services.audit.log import AuditEntry
from closeout.shop.sources.attempts import follow_attempts
from closeout.shop.sources.awaited import (
    FORWARD,
    follow_persons_work,
    grant_reopenings,
    with_deliveries,
    withdraw_overtaken_closes,
)
from closeout.shop.sources.copies import ALWAYS, RECHECK_CLOSED, Copy, copies_of, save_copies
from closeout.shop.sources.echoes import with_echoes, without_echoes
from closeout.shop.sources.payment_terms import as_unpaid, follow_payment_terms, leaves_unpaid
from closeout.shop.sources.progress import clear_problems, keys_with_problems, note_problems
from closeout.shop.sources.rows import OrderRow, Problem, Rows
from closeout.shop.sources.shards import ConfiguredSource, FailureCause, Query, Shard
from closeout.shop.sources.timers import follow_timers
from closeout.shop.sources.values import WIDEST_ZONE_GAP, repeated_span
from closeout.store import Tx
from closeout.store.prepared import Prepared
from closeout.store.sql import among, among_param
from closeout.store.tables.cases import cases
from closeout.store.tables.orders import CloseReason, State, orders
from closeout.store.tables.sources import source_modes
from closeout.timers.lag import record_shop_timer

SKEW_REASON = "source_skew"
# One row can be odd for a reason of its own, such as a draft that was completed later. A wrong zone shifts them all.
SKEWED_ROWS_TO_PAUSE = 3


def admit(tx: Tx, shop: ConfiguredSource, rows: Sequence[OrderRow], absent_at: datetime | None) -> None:
    """Create orders for new rows. `absent_at` is a time when the shop did not have them yet, if one is known."""
    if not rows:
        return
    acted_on = _to_act_on(tx, shop, rows, absent_at) if shop.source.mode == "act" else set()
    create_orders(tx, [_new_order(tx, shop, row, watched=row.order_no not in acted_on) for row in rows])


def pause_for_skew(tx: Tx, shop: ConfiguredSource, skew: timedelta) -> None:
    pause(tx, source_scope(shop.name), SKEW_REASON, hours=round(skew / timedelta(hours=1), 1), timezone=shop.zone.key)


def _to_act_on(tx: Tx, shop: ConfiguredSource, rows: Sequence[OrderRow], absent_at: datetime | None) -> set[str]:
    own = source_modes.c.source == shop.name
    # Locked, so that no timer is armed after the step that turns acting off has looked for them.
    mode = tx.conn.execute(select(source_modes).where(own, ~source_modes.c.ending).with_for_update()).first()
    if mode is None:
        return set()
    # A row that could not be read before did not appear just now.
    set_aside = keys_with_problems(tx, shop.name, Query.ORDERS, [row.order_no for row in rows])
    # Many shops keep whole seconds.
    acting_since, in_a_row = mode.acting_since.replace(microsecond=0), mode.skewed_rows
    chosen, last_skew = set(), None
    for row in rows:
        skew = _skew(tx, shop, row, None if row.order_no in set_aside else absent_at)
        if not skew:
            chosen |= {row.order_no} if row.created_at >= acting_since else set()
            in_a_row = 0
        elif abs(skew) <= WIDEST_ZONE_GAP:  # anything further off is history that the shop has imported
            in_a_row, last_skew = in_a_row + 1, skew
    if last_skew and in_a_row >= SKEWED_ROWS_TO_PAUSE:
        pause_for_skew(tx, shop, last_skew)
        in_a_row = 0
    tx.conn.execute(source_modes.update().where(own).values(skewed_rows=in_a_row))
    return chosen


def _skew(tx: Tx, shop: ConfiguredSource, row: OrderRow, absent_at: datetime | None) -> timedelta | None:
    """Return how far the row's creation time is from now, or None if it could be when the row appeared."""
    limit = shop.source.max_skew
    ahead = row.created_at > tx.now + limit + repeated_span(tx.now, shop.zone)
    behind = absent_at is not None and row.created_at < absent_at - limit
    return row.created_at - tx.now if ahead or behind else None


def _new_order(tx: Tx, shop: ConfiguredSource, row: OrderRow, *, watched: bool) -> NewOrder:
    accounts = () if watched else shop.source.accounts_with(row.account)
    unnamed = by_order_number(tx.settings, row.order_no, accounts, row.attempts) if accounts else ()
    return NewOrder(
        row.order_no,
        row.amount_minor,
        row.currency,
        deadline=row.deadline,
        policy=shop.source.policy,
        account=row.account,
        attempts=[*row.attempts, *unnamed],
        metadata=row.metadata,
        state=row.state,
        created_at=row.created_at,
        closed_at=row.closed_at or min(row.deadline or row.created_at, tx.now),
        close_reason=row.reason or CloseReason.UNPAID,
        source=shop.name,
        watched=watched,
        untimed=row.deadline is None,
        instalments=row.instalments,
        pay_on_delivery=row.pay_on_delivery,
    )


_KIND = CaseKind.SOURCE_CONFLICT


def agrees(order: Order, row: OrderRow) -> bool:
    return (order.state, order.currency) == (row.state, row.currency)


def track_disagreements(
    tx: Tx, shard: Shard, pairs: Sequence[tuple[Order, OrderRow, Copy | None]]
) -> dict[str, datetime]:
    """Open or end the cases of orders that disagree with their rows. Return when each disagreement began."""
    differing = [(order, row, copy) for order, row, copy in pairs if not agrees(order, row)]
    # A pending delivery explains a disagreement, and is listed as a failed close if it fails.
    waiting = with_deliveries(tx, [order for order, _, _ in differing])
    # So does a case that tells a person what to do in the shop.
    waiting |= follow_persons_work(tx, [(order, row) for order, row, copy in pairs if copy])
    since, lasting = {}, []
    for order, row, copy in differing:
        since[order.order_no] = (order.id not in waiting and copy and copy.differs_since) or tx.now
        if tx.now - since[order.order_no] >= shard.shop.source.disagree_after:
            theirs = row.state.value if row.currency == order.currency else row.currency
            ours = order.state if row.currency == order.currency else order.currency
            lasting.append(_case(order, "disagreement", source=shard.name, ours=ours, theirs=theirs))
    if lasting:
        open_cases_once(tx, lasting)
    if ended := [order for order, row, copy in pairs if copy and copy.differs_since and agrees(order, row)]:
        keys = among(cases.c.key, [_case(order, "disagreement").key for order in ended])
        end_cases(tx, [case.id for case in find_cases(tx, keys, IS_OPEN)])
    return since


def open_clashes(tx: Tx, shard: Shard, taken: Sequence[tuple[Order, str]]) -> None:
    """Open a case for each order whose number this shard gives too. `taken` pairs each with its original shard."""
    if taken:
        open_cases_once(tx, [_case(order, "two_sources", source=owner, other=shard.name) for order, owner in taken])


def clashes(tx: Tx, of: Collection[Order]) -> dict[str | None, str]:
    """Map the number of each order that has an open two-source case to the other source."""
    keys = among(cases.c.key, [_case(order, "two_sources").key for order in of])
    return {case.order_no: case.params["other"] for case in find_cases(tx, keys, IS_OPEN)}


def _case(order: Order, cause: str, **params: str) -> NewCase:
    subject = f"{cause}:{order.order_no}"
    return NewCase(_KIND, subject, order.order_no, order.amount_minor, order.currency, {"cause": cause, **params})


MIRRORED = "order.mirrored"

_BY_ID = orders.update().where(orders.c.id == bindparam("order_id"))


def follow(tx: Tx, shop: ConfiguredSource, pairs: Sequence[tuple[Order, OrderRow]], copies: Mapping[str, Copy]) -> None:
    """Update locked orders to match their rows, within the state changes that a row is allowed to make."""
    alike: defaultdict[tuple[str, State, CloseReason | None, bool], list[Order]] = defaultdict(list)
    closing_times = []
    for order, row in pairs:
        if order.deadline and not order.watched and order.created_at - row.created_at > shop.source.max_skew:
            pause_for_skew(tx, shop, row.created_at - order.created_at)  # `timezone` was changed after it was armed
        _follow_terms(tx, order, row, copies[order.order_no])
        follow_payment_terms(tx, order, row, AuditEntry(MIRRORED, reason="terms"))
        if (row.account, row.metadata) != (order.account, order.metadata or {}):
            transition.annotate(tx, [order.id], {"account": row.account, "metadata": row.metadata or None})
        if moves := _may_move(order, row.state, copies[order.order_no].state):
            alike[order.state, row.state, _reason(order, row), leaves_unpaid(order, row)].append(order)
        if row.closed_at and (moves or (order.watched and order.closed_at)):
            closing_times.append({"order_id": order.id, "closed_at": row.closed_at})
    for (before, after, reason, is_unpaid), group in alike.items():
        onward = as_unpaid(before, after) if is_unpaid else _as_paid_or_later(tx, after)
        values = transition.as_closed(reason, shop.name) if reason else onward
        transition.change(tx, [order.id for order in group], before, values, AuditEntry(MIRRORED, reason=reason))
        if reason and (with_a_deposit := [order.id for order in group if order.forfeit_minor]):
            note_kept_deposits(tx, with_a_deposit)
        asked = [order.id for order in group if order.has_attempts and not order.watched]
        # As after a cancel or a payment, an attempt that is still open at the gateway is shut.
        if reason:
            queue_attempts(tx, asked)
        elif is_unpaid:
            start_collection(tx, group)
        elif asked and before == State.PENDING:
            shut_other_attempts(tx, asked)
    if closing_times:
        tx.conn.execute(_BY_ID, closing_times)


def _may_move(order: Order, state: State, row_was: str) -> bool:
    if state == State.CLOSED and order.watched:
        return order.state != State.CLOSED
    if state == State.CLOSED:
        # The row is out of date if it was closed before the order was reopened, or never showed its payment.
        unaware = row_was == State.PENDING and order.state != State.PENDING and order.paid_minor > order.refunded_minor
        return order.state in LIVE and row_was != State.CLOSED and not unaware
    if order.state == State.CLOSED:
        # Once Closeout acts, only money or a person reopens an order: its stock has been released.
        return order.watched and state != State.PENDING
    return FORWARD.index(state) > FORWARD.index(State(order.state))


def _reason(order: Order, row: OrderRow) -> CloseReason | None:
    was_paid = row.reason == CloseReason.UNPAID and order.state != State.PENDING
    return CloseReason.CANCELLED if was_paid else row.reason


def _as_paid_or_later(tx: Tx, state: State) -> transition.Values:
    later = {State.SHIPPED: transition.as_shipped(), State.COMPLETED: transition.as_completed()}.get(state, {})
    return {**transition.as_paid(), **later, "paid_at": func.coalesce(orders.c.paid_at, tx.now_ms)}


def _follow_terms(tx: Tx, order: Order, row: OrderRow, copy: Copy) -> None:
    """Update an order's price, deadline or creation time, after the shop changed it or a setting was corrected."""
    values: dict[str, object] = {}
    detail: dict[str, object] = {}
    is_pending = order.state == State.PENDING
    if row.created_at != order.created_at:
        values["created_at"], detail["created_at"] = row.created_at, rfc3339(row.created_at)
    if row.amount_minor != order.amount_minor and row.currency == order.currency and (is_pending or order.watched):
        values["amount_minor"] = row.amount_minor
        detail |= {"was": order.amount_minor, "amount_minor": row.amount_minor, "currency": order.currency}
    # Compared with the row's last deadline and not the order's, which a person may have extended.
    has_moved = _deadline_of(row, copy) != copy.deadline and not order.covered_minor  # a paid deposit's is past
    if has_moved and is_pending:
        values |= transition.on_timer_unless_held(transition.ms(row.deadline))
        unqueue_attempts(tx, [order.id] if order.has_attempts else [])
    elif has_moved and order.watched and order.ended_state == State.PENDING:
        values["ended_deadline"] = row.deadline
    was_refunded = order.close_reason == CloseReason.REFUNDED
    if order.watched and order.closed_at and row.reason and (row.reason == CloseReason.REFUNDED) != was_refunded:
        values["close_reason"] = row.reason.value
    if values:
        transition.change(
            tx, [order.id], order.state, values, AuditEntry(MIRRORED, reason="terms", detail=detail or None)
        )


def _deadline_of(row: OrderRow, old: Copy | None) -> datetime:
    """Return the deadline to keep in a row's copy. A row that gives none once it is paid or closed keeps its last."""
    return row.deadline or (old.deadline if old and row.state != State.PENDING else ALWAYS)


def lock_orders(tx: Tx, rows: Rows, *others: str) -> dict[str, Order]:
    """Take every lock that `mirror` needs, in the usual lock order, and return the orders that exist."""
    numbers = {*rows.numbers(), *others}
    references = {attempt.reference for row in rows.orders.values() for attempt in row.attempts}
    tx.lock_names(numbers | references | {payment.movement.ids[0] for payment in rows.payments})
    return orders_by_number(tx, numbers, lock=True)


def mirror_plain_payments(tx: Tx, shard: Shard, rows: Rows) -> Rows:
    """Record the plain payments of a page that has no orders, and return the rows that are left for `mirror`."""
    plain = lock_plain_payments(tx, [payment.movement for payment in rows.payments])
    doubtful = with_echoes(tx, [one.order_no for one in plain])
    plain = [one for one in plain if one.source == shard.shop.name and one.order_no not in doubtful]
    record_plain_payments(tx, plain, Route.SOURCE)
    done = Rows(payments=[rows.payments[one.position] for one in plain])
    _clear_money_problems(tx, shard, done)
    positions = {one.position for one in plain}
    return replace(rows, payments=[one for position, one in enumerate(rows.payments) if position not in positions])


def _clear_money_problems(tx: Tx, shard: Shard, rows: Rows) -> None:
    for query in (Query.PAYMENTS, Query.REFUNDS):
        clear_problems(tx, shard.shop.name, query, rows.keys(query))


def mirror(tx: Tx, shard: Shard, rows: Rows, absent_at: datetime | None = None) -> list[Problem]:
    """Mirror the rows. Return their problems: unreadable rows, numbers taken by another order, and disagreements."""
    name = shard.shop.name
    known = lock_orders(tx, rows)
    copies = copies_of(tx, known)
    foreign = _foreign(tx, shard, [known[number] for number in rows.orders if number in known], copies)
    own = {number: row for number, row in rows.orders.items() if number not in foreign}
    admit(tx, shard.shop, [row for number, row in own.items() if number not in known], absent_at)

    # An order that came another way may share no more than its number with this shop's, so it gets none of its money.
    elsewhere = {number for number, order in known.items() if order.source != name and number not in own}
    real = without_echoes(tx, shard.shop, rows, known, copies)
    movements = [payment.movement for payment in real if payment.order_no not in elsewhere]
    paid = record_money(tx, movements, Route.SOURCE, evaluate=False).orders if movements else {}
    clear_problems(tx, name, Query.ORDERS, own, shard.label)
    new = {number: row for number, row in own.items() if number not in known and number not in paid}
    past = [(order, own.pop(order.order_no), None) for order in _history_among(tx, new)]
    known |= withdraw_overtaken_closes(tx, [known[number] for number in own if number in known], rows, copies)
    follow(tx, shard.shop, [(known[number], row) for number, row in own.items() if number in known], copies)
    current = orders_by_number(tx, own)
    follow_timers(tx, [(current[number], row.timers) for number, row in own.items()])
    follow_attempts(tx, shard.shop, [(current[number], row.attempts) for number, row in own.items() if number in known])
    # A watched order that has only just come in has no case to open until it has money.
    touched = [order for order in current.values() if order.order_no in known or not order.watched]
    evaluate_orders(tx, {order.id for order in (*touched, *paid.values())})
    current |= orders_by_number(tx, [order.order_no for order in current.values() if not order.watched])
    current |= grant_reopenings(tx, [(current[number], row) for number, row in own.items()])

    pairs = [(current[number], row, copies.get(number)) for number, row in own.items()]
    _save_copies(tx, shard, [*past, *pairs], track_disagreements(tx, shard, pairs))
    taken = [Problem.of_order(shard, number, FailureCause.TAKEN, owner) for number, owner in foreign.items()]
    _clear_money_problems(tx, shard, rows)
    note_problems(tx, name, [*rows.problems, *taken])
    differing = [row for number, row in own.items() if not agrees(current[number], row)]
    disagreements = [
        Problem.of_order(shard, r.order_no, FailureCause.DISAGREES, f"{r.state} {r.currency}") for r in differing
    ]
    return [*rows.problems, *taken, *disagreements]


def _foreign(tx: Tx, shard: Shard, known: Sequence[Order], copies: Mapping[str, Copy]) -> dict[str, str]:
    """Map the number of each order that came from somewhere else to the name of that place."""
    foreign, clashing, orphans = {}, [], []
    for order in known:
        if (copy := copies.get(order.order_no)) is None:
            foreign[order.order_no] = "import" if order.imported else "API"
        elif _is_orphan(tx, shard, copy):
            orphans.append(order.id)
        elif not copy.is_from(shard):
            foreign[order.order_no] = "/".join(filter(None, (copy.source, copy.shard)))
            clashing.append((order, foreign[order.order_no]))
    open_clashes(tx, shard, clashing)
    if orphans:
        tx.conn.execute(orders.update().where(among(orders.c.id, orphans)).values(source=shard.shop.name))
    return foreign


def _is_orphan(tx: Tx, shard: Shard, copy: Copy) -> bool:
    """Return whether the copy's shard has left the settings, as when a source is renamed or its tables renumbered."""
    if copy.source == shard.shop.name:
        return copy.shard not in shard.shop.order_shards
    return copy.source not in tx.settings.sources


class _PastOrder(NamedTuple):
    """The fields of an order that its row's copy depends on."""

    order_no: str
    state: str
    deadline: datetime | None
    closed_at: datetime | None
    close_reason: str | None
    watched: bool


_PAST = Prepared(
    select(*(orders.c[name] for name in _PastOrder._fields)).where(
        among_param(orders.c.order_no, "numbers"), orders.c.watched, orders.c.timers.is_(None)
    )
)


def _history_among(tx: Tx, new: Mapping[str, OrderRow]) -> list[_PastOrder]:
    """Return those of these new orders that are only watched and are past pending, so need nothing but a copy.

    They are nearly all of a first read, which is quicker for not loading them whole.
    """
    numbers = [number for number, row in new.items() if row.state != State.PENDING]
    found = map(_PastOrder._make, _PAST.run(tx.conn, numbers=numbers) if numbers else ())
    return [order for order in found if order.state == new[order.order_no].state]


def _save_copies(
    tx: Tx,
    shard: Shard,
    pairs: Sequence[tuple[Order | _PastOrder, OrderRow, Copy | None]],
    differs_since: Mapping[str, datetime],
) -> None:
    if not pairs:
        return
    fresh, closes = [], []
    for order, row, old in pairs:
        since = differs_since.get(order.order_no)
        is_open = order.deadline or order.state == State.PENDING
        until = ALWAYS if is_open or since else order.closed_at and order.closed_at + RECHECK_CLOSED
        deadline = _deadline_of(row, old)
        where = (order.order_no, shard.shop.name, shard.label)
        late_ms = old.late_ms if old and not order.watched else _late_ms(order, row, deadline)
        fresh.append(Copy(*where, row.digest, row.state.value, deadline, late_ms, since, _if_ahead(tx, until)))
        if late_ms is not None and row.closed_at and not (old and old.state == row.state):
            closes.append((to_ms(row.closed_at), late_ms))
    save_copies(tx, fresh)
    record_shop_timer(tx, shard.shop.name, closes)


def _late_ms(order: Order | _PastOrder, row: OrderRow, deadline: datetime) -> int | None:
    """Return how late the shop's timer closed the order, or None. A close before the deadline was a cancellation."""
    ran_out = order.watched and order.close_reason == CloseReason.UNPAID
    if ran_out and row.closed_at and row.closed_at >= deadline:
        return (row.closed_at - deadline) // MILLISECOND
    return None


def _if_ahead(tx: Tx, instant: datetime | None) -> datetime | None:
    return instant if instant and instant > tx.now else None

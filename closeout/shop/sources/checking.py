"""Trying a source's queries, and naming what is wrong with them. Nothing is stored."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

from closeout.errors import Invalid, Refusal
from closeout.settings import Settings
from closeout.settings.actions import ActionName
from closeout.shop.sources.databases.protocol import Cell
from closeout.shop.sources.intake import parse
from closeout.shop.sources.reader import RawRow, ShopReader, time_of
from closeout.shop.sources.rows import OrderRow, PaymentRow, shown, status_of
from closeout.shop.sources.shards import ConfiguredSource, FailureCause, Query, Shard, SourceFailure
from closeout.shop.sources.values import WIDEST_ZONE_GAP, instant_of, repeated_span

SHOWN_ROWS = 5
_SAMPLE = 200
_HOUR = timedelta(hours=1)
# A shop that has been silent for this many times its longest pause is more likely in another time zone.
_SUSPECT_SILENCE = 3
_ERRORS = (FailureCause.UNMAPPED, FailureCause.UNKNOWN_ACCOUNT)


@dataclass(slots=True)
class SourceCheck:
    """The result of trying a source. Each error and warning is paired with its shard."""

    errors: list[tuple[Shard, Refusal]] = field(default_factory=list)
    warnings: list[tuple[Shard, Refusal]] = field(default_factory=list)
    orders: list[OrderRow] = field(default_factory=list)  # the latest few
    payments: list[PaymentRow] = field(default_factory=list)


def check_source(settings: Settings, shop: ConfiguredSource, now: datetime) -> SourceCheck:
    check = SourceCheck(warnings=[(shop.shards[0], remark) for remark in _remarks_on_settings(settings, shop)])
    unreachable: dict[str, SourceFailure] = {}
    for shard in (*shop.shards, *shop.attempt_shards):
        try:
            if shard.url in unreachable:  # each further try would wait as long
                raise unreachable[shard.url]
            with ShopReader(shard) as reader:
                check.warnings += [(shard, remark) for remark in _remarks_on_columns(settings, reader, shard)]
                if shard.query == Query.ATTEMPTS:
                    _check_attempts(check, reader, shard)
                else:
                    _check_shard(check, reader, shard, now)
        except SourceFailure as failure:
            check.errors.append((shard, failure))
            if failure.code == FailureCause.UNREACHABLE:
                unreachable[shard.url] = failure
    return check


def _check_shard(check: SourceCheck, reader: ShopReader, shard: Shard, now: datetime) -> None:
    latest, timeless = reader.latest(shard, _SAMPLE), reader.timeless(shard, 1)
    rows = parse(reader, shard, [*latest, *timeless])
    check.orders = [*check.orders, *rows.orders.values()][:SHOWN_ROWS]
    check.payments = [*check.payments, *rows.payments][:SHOWN_ROWS]
    check.errors += [(shard, one.failure()) for one in rows.problems if one.cause == FailureCause.UNKNOWN_ACCOUNT]
    unreadable = {(one.cause, one.field): one for one in rows.problems if one.cause not in _ERRORS}
    remarks: list[Refusal] = [
        Invalid("source_row", "Order %(order_no)s: %(problem)s", order_no=one.order_no, problem=one.failure())
        for one in unreadable.values()
    ]
    if timeless and "updated_at" in timeless[0]:
        remarks.append(
            Invalid(
                "source_timeless",
                "Some rows have no updated_at, so a poll does not see them: only a whole read does.",
            )
        )
    if latest:
        remarks += _remarks_on_zone(shard, latest, now)
        remarks += [_full_scan(shard, column) for column in reader.unindexed(shard, latest[0])]
    elif not timeless:
        remarks.append(_no_rows(shard))
    check.warnings += [(shard, remark) for remark in remarks]
    if shard.has_orders:
        for value in _statuses(reader, shard, latest):
            if status_of(shard.shop, value) is None:
                check.errors.append((shard, SourceFailure(FailureCause.UNMAPPED, value=shown(value))))


def _check_attempts(check: SourceCheck, reader: ShopReader, shard: Shard) -> None:
    """Check that attempts can be looked up. Their values are checked with their orders."""
    sample = reader.some(shard, 1)
    scans = reader.unindexed(shard, sample[0]) if sample else []
    check.warnings += [(shard, _full_scan(shard, column)) for column in scans] if sample else [(shard, _no_rows(shard))]


def _remarks_on_columns(settings: Settings, reader: ShopReader, shard: Shard) -> Iterator[Refusal]:
    source = shard.shop.source
    if ignored := reader.ignored_columns(shard):
        yield Invalid(
            "source_ignored_columns",
            "These columns of the %(query)s query are ignored: %(columns)s. Check their spelling. To show a column of"
            " the orders query on its order, list it in `metadata`.",
            query=shard.query.value,
            columns=", ".join(map(shown, ignored)),
        )
    gateways = [name for name in settings.accounts if settings.has_gateway(name)]
    if shard.has_orders and not reader.has_column(shard, "account"):
        names_its_own = any(reader.has_column(one, "account") for one in shard.related(shard.shop.attempt_shards))
        if not names_its_own and (unasked := [name for name in gateways if name not in source.accounts]):
            yield Invalid(
                "source_unasked_accounts",
                "These accounts are not asked before an order is closed: %(accounts)s. If this shop's buyers can pay"
                " there, list them in `account`.",
                accounts=", ".join(unasked),
            )


def _statuses(reader: ShopReader, shard: Shard, sample: Sequence[RawRow]) -> list[Cell]:
    """Return the distinct statuses of the whole table, or of the sample if that query times out."""
    try:
        return reader.statuses(shard)
    except SourceFailure as failure:
        if failure.code != FailureCause.TIMED_OUT:
            raise
        return list({record["status"] for record in sample})


def _remarks_on_zone(shard: Shard, latest: Sequence[RawRow], now: datetime) -> Iterator[Refusal]:
    zone, limit = shard.shop.zone, shard.shop.source.max_skew
    times = []
    for record in latest:
        with suppress(ValueError):
            times.append(instant_of(time_of(record), zone))
    if not (known := sorted(filter(None, times))):
        return
    age = now - known[-1]
    where: dict[str, Any] = {"query": shard.query.value, "hours": round(abs(age) / _HOUR, 1), "zone": zone.key}
    longest_pause = max((later - earlier for earlier, later in pairwise(known[-10:])), default=timedelta())
    if -age > limit + repeated_span(now, zone):
        yield Invalid(
            "source_ahead",
            "The newest row of the %(query)s query lies %(hours)s hours in the future, so the time zone %(zone)s looks"
            " wrong. Set `timezone` to the one that the shop writes its times in.",
            **where,
        )
    elif shard.has_orders and max(_HOUR - limit, longest_pause * _SUSPECT_SILENCE) < age < WIDEST_ZONE_GAP:
        yield Invalid(
            "source_behind",
            "The newest row of the %(query)s query is %(hours)s hours old. Unless the shop has been quiet since, the"
            " time zone %(zone)s is wrong: set `timezone`, or orders would look overdue too early.",
            **where,
        )


def _no_rows(shard: Shard) -> Refusal:
    return Invalid("source_empty", "The %(query)s query gives no rows.", query=shard.query.value)


def _full_scan(shard: Shard, column: str) -> Refusal:
    return Invalid(
        "source_full_scan",
        "Looking up %(query)s by %(column)s would scan the whole table. Add an index on that column, and select it"
        " with no function around it.",
        query=shard.query.value,
        column=column,
    )


def _remarks_on_settings(settings: Settings, shop: ConfiguredSource) -> Iterator[Refusal]:
    if not shop.source.payments:
        yield Invalid("source_no_payments", "There is no payments query, so only the status says what is paid.")
    actions = shop.source.actions.given
    if actions and ActionName.CLOSE not in actions and not settings.shop_url:
        yield Invalid("source_no_close", "There is no `close` action, so each close would be a case for a person.")
    if shop.source.mode == "act" and not (settings.shop_url or actions):
        yield Invalid(
            "source_no_endpoint",
            "The source has no actions and CLOSEOUT_SHOP_URL is not set, so the shop hears of a close only if it reads"
            " /api/v1/events.",
        )

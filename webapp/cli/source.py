"""`closeout source`: check, report on, sync, preview and take over a shop's own database."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import click

from closeout.errors import Refusal
from closeout.money import format_money
from closeout.settings.actions import ActionName
from closeout.shop.sources import acting
from closeout.shop.sources.checking import SourceCheck, check_source
from closeout.shop.sources.polling import Failures, catch_up
from closeout.shop.sources.shards import ConfiguredSource, Shard
from closeout.shop.sources.status import SourceStatus, source_status
from closeout.store import Actor, Store
from webapp.cli.context import json_option, open_store, progress_bar

_NAMED_SHARDS = 3


def _remark_lines(remarks: Iterable[tuple[Shard, Refusal]]) -> Iterator[str]:
    """Yield each distinct message once, with the shards that it is about."""
    shards: dict[str, dict[str, None]] = {}
    for shard, remark in remarks:
        shards.setdefault(str(remark), {})[shard.label] = None
    for sentence, found in shards.items():
        labels = [label for label in found if label]
        more = f" and {len(labels) - _NAMED_SHARDS} more" if len(labels) > _NAMED_SHARDS else ""
        yield f"{sentence} (shard {', '.join(labels[:_NAMED_SHARDS])}{more})" if labels else sentence


def _sample_lines(found: SourceCheck, zone: ZoneInfo) -> Iterator[str]:
    def local(instant: datetime | None) -> str:
        return _time(instant, zone) if instant else "none"

    if found.orders:
        yield f"{'order_no':<24} {'state':<10} {'amount':>16}  {'created_at':<25}  deadline"
        for row in found.orders:
            money = format_money(row.amount_minor, row.currency)
            yield f"{row.order_no:<24} {row.state:<10} {money:>16}  {local(row.created_at)}  {local(row.deadline)}"
            if row.instalments:
                due = (f"{format_money(minor, row.currency)} by {local(at)}" for minor, at in row.instalments)
                yield "  instalments: " + ", ".join(due)
            if row.pay_on_delivery:
                yield "  paid on delivery"
            if row.timers:
                yield "  timers: " + ", ".join(f"{name} at {local(at)}" for name, at in row.timers.items())
            if row.attempts:
                yield "  attempts: " + ", ".join(f"{one.reference} at {one.account}" for one in row.attempts)
            if row.metadata:
                yield "  metadata: " + ", ".join(f"{name}={text!r}" for name, text in row.metadata.items())
        yield ""
    if found.payments:
        yield f"{'order_no':<24} {'type':<10} {'amount':>16}  {'paid_at':<25}  payment_id"
        for one in (payment.movement for payment in found.payments):
            money = format_money(one.amount_minor, one.currency)
            yield f"{one.order_no:<24} {one.kind:<10} {money:>16}  {local(one.at)}  {one.ids[0]}"
        yield ""


def _summary_lines(status: SourceStatus) -> Iterator[str]:
    yield "Read " + ", ".join(f"{_counted(rows, 'row')} of {query}" for query, rows in status.rows.items()) + "."
    if (lag := status.shop_timer).count:
        p50, p99, worst = (timedelta(seconds=round((ms or 0) / 1000)) for ms in (lag.p50_ms, lag.p99_ms, lag.worst_ms))
        yield (
            f"The shop's own timer closed {_counted(lag.count, 'order')}, late by {p50} at the median,"
            f" {p99} at the 99th percentile and {worst} at worst (h:mm:ss)."
        )
    else:
        yield "How late the shop's own timer runs is not known: no order was seen closed after its deadline."
    if oldest := status.preview.oldest_deadline:
        overdue = _counted(status.overdue.orders, "order")
        yield f"Overdue now: {overdue}, the oldest since {_time(oldest, status.shop.zone)}."


def _left_out_lines(status: SourceStatus) -> Iterator[str]:
    for example, rows in status.problems:
        yield f"Left out {_counted(rows, 'row')} of {example.query}, such as {example.order_no}: {example.failure()}"


def _status_document(status: SourceStatus) -> dict[str, object]:
    lag = status.shop_timer
    return {
        "name": status.shop.name,
        "rows": status.rows,
        "unmapped": status.unmapped_rows,
        "unreadable": status.unreadable_rows,
        "timer": {"closed": lag.count, "lag_p50_ms": lag.p50_ms, "lag_p99_ms": lag.p99_ms, "lag_max_ms": lag.worst_ms},
    }


def _preview_lines(status: SourceStatus) -> Iterator[str]:
    name, zone, found = status.shop.name, status.shop.zone, status.preview
    if found.acting_since:
        yield f"{name} is acting: orders created since {_time(found.acting_since, zone)} are closed when due."
    else:
        yield f'{name} is only watched. With mode = "act", orders created from then on would be closed when due.'
    if found.pause:
        yield f"Its closing has been paused since {_time(found.pause.paused_at, zone)} ({found.pause.reason})."
    if not found.orders:
        yield "There is no backlog." if status.is_complete else "There is no backlog in the rows that could be read."
        return
    worth = ", ".join(format_money(minor, currency) for currency, minor in found.overdue_minor.items())
    yield f"The backlog of {_counted(found.orders, 'pending order')} stays with the shop unless you take it over. Then:"
    yield f"  {found.overdue:>9,}  overdue: closed at once, each after a last look at its row{worth and f' ({worth})'}"
    yield f"  {found.paid:>9,}  paid in full: marked paid"
    yield f"  {found.not_yet_due:>9,}  not due yet: closed at their deadlines unless they are paid"
    once = "" if found.acting_since else " once it is acting"
    yield f"To do that{once}: closeout source take-over {name} --approve {found.orders}"


def _action_lines(store: Store, shop: ConfiguredSource, order_no: str | None) -> Iterator[str]:
    from closeout.shop.delivery.preview import preview_actions

    for name, example, request, problem in preview_actions(store, shop, order_no):
        yield (
            f"\n{name}, as it would be sent for order {example}:" if example else f"\n{name}: no order to show it for."
        )
        if problem:
            yield f"  {problem}"
        if request:
            yield f"  {request.method} {request.url}"
            yield from (f"  {header}: {value}" for header, value in request.headers.items())
            yield from ("", f"  {request.body}") if request.body else ()
    if missing := [name for name in ActionName if name not in shop.source.actions.given]:
        instead = "the shop gets the event as a webhook" if store.settings.shop_url else "a person gets a case"
        yield f"\nThere is no action for {', '.join(missing)}: {instead} instead."


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _time(instant: datetime, zone: ZoneInfo) -> str:
    return instant.astimezone(zone).isoformat(" ", "seconds")


@click.group()
def source() -> None:
    """A shop's own database, named by [sources.NAME] in closeout.toml. Closeout never writes to it."""


@source.command()
@click.argument("name")
def check(name: str) -> None:
    """Try the queries, show a few rows as Closeout reads them, and name what is wrong. Stores nothing."""
    store = open_store()
    shop = ConfiguredSource(store.settings, name)
    found = check_source(store.settings, shop, store.now())
    _echo(_sample_lines(found, shop.zone))
    _echo(f"Warning: {remark}" for remark in _remark_lines(found.warnings))
    _refuse(found.errors)
    click.echo(f"{name} can be read. `closeout source report {name}` gives its findings.")
    if shop.source.mode == "act":
        click.echo(f'mode = "act" closes new orders only. `closeout source preview {name}` shows the backlog.')


@source.command()
@click.argument("name")
@json_option
def report(name: str, as_json: bool) -> None:
    """Read the whole source, and say what reconciliation would find. Stores nothing, and needs no server."""
    from closeout.reconcile.source_trial import source_report
    from webapp.cli.reconcile import echo_document, findings_text

    context = click.get_current_context()
    with progress_bar("Reading") as advance:
        found = context.with_resource(source_report(open_store(), name, lambda rows: advance(rows, None)))
    if as_json:
        echo_document(found.store, found.run, run=0, source=_status_document(found.status))
    else:
        _echo([*_summary_lines(found.status), _counted(found.run.findings, "finding") + "."])
        _echo(findings_text(found.store, found.run))
    _echo(_left_out_lines(found.status), err=True)
    _refuse(found.failures.items())


@source.command()
@click.argument("name")
def sync(name: str) -> None:
    """Read the whole source into this installation now, as the timers role does by itself."""
    status, failures = _read(name, whole=True)
    _echo(_summary_lines(status))
    _echo(_left_out_lines(status), err=True)
    _refuse(failures.items())


@source.command()
@click.argument("name")
@click.option("--order", "order_no", metavar="ORDER_NO", help="Show the actions' requests for this order.")
def preview(name: str, order_no: str | None) -> None:
    """Read the source, and say what acting and taking over the backlog would do, and with which requests."""
    status, failures = _read(name)
    if not status.has_been_read:
        _refuse(failures.items())
    _echo(_preview_lines(status))
    if status.shop.source.actions.given:
        _echo(_action_lines(open_store(), status.shop, order_no))
    _refuse(failures.items())


@source.command("take-over")
@click.argument("name")
@click.option("--approve", type=click.IntRange(1), required=True, metavar="N", help="The count in the preview.")
def take_over(name: str, approve: int) -> None:
    """Arm the timers of the pending orders from before mode = "act". Overdue ones are closed at once."""
    store = open_store()
    acting.align_modes(store)
    taken = acting.take_over(store, ConfiguredSource(store.settings, name), approve, Actor.shell())
    click.echo(f"Took over {_counted(taken, 'order')}.")


def _read(name: str, *, whole: bool = False) -> tuple[SourceStatus, Failures]:
    store = open_store()
    shop = ConfiguredSource(store.settings, name)
    with progress_bar("Reading") as advance:
        failures = catch_up(store, [shop], whole=whole, on_rows=lambda rows: advance(rows, None))
    with store.read() as tx:
        return source_status(tx, shop), failures


def _echo(lines: Iterable[str], *, err: bool = False) -> None:
    for line in lines:
        click.echo(line, err=err)


def _refuse(errors: Iterable[tuple[Shard, Refusal]]) -> None:
    if merged := list(_remark_lines(errors)):
        raise click.ClickException("\n       ".join(merged))

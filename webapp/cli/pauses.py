"""`closeout pause` and `closeout resume`."""

from collections import Counter

import click

from closeout.clock import rfc3339
from closeout.money import format_money
from closeout.orders import pauses
from closeout.orders.events import events_are_held
from closeout.orders.pauses import checked_scope
from closeout.shop.delivery import held_events
from closeout.store import Actor, Store
from closeout.timeouts.backlog import resumption_of
from webapp.cli.context import open_store

_account_option = click.option("--account", help="Only this gateway account's orders.")
_source_option = click.option("--source", help="Only this source's orders.")


@click.command()
@_account_option
@_source_option
@click.option("--reason", help="Shown in the console's banner, and kept in the audit log.")
def pause(account: str | None, source: str | None, reason: str | None) -> None:
    """Stop closing orders. Payments are still recorded."""
    scope = _scope(account, source)
    with open_store().write(Actor.shell()) as tx:
        paused = pauses.pause(tx, checked_scope(tx, scope), "person", **({"note": reason} if reason else {}))
    click.echo(f"Paused {scope}." if paused else f"Already paused: {scope}.")


@click.command()
@_account_option
@_source_option
@click.option("--rate", default=pauses.DEFAULT_DRAIN_PER_SECOND, show_default=True, help="Orders to let go a second.")
@click.option("--dry-run", is_flag=True, help="Show what is waiting, and stay paused.")
def resume(account: str | None, source: str | None, rate: int, dry_run: bool) -> None:
    """Close orders again, catching up at a set rate."""
    scope, store = _scope(account, source), open_store()
    with store.read() as tx:
        resumption = resumption_of(tx, scope)
        holds_events = scope == pauses.EVERYTHING and events_are_held(tx)
    waiting, others = resumption.released, ", ".join(resumption.others)
    amounts = ", ".join(format_money(minor, currency) for currency, minor in sorted(waiting.amounts_minor.items()))
    oldest = f" ({amounts}; oldest deadline {rfc3339(waiting.oldest_deadline)})" if waiting.oldest_deadline else ""
    click.echo(f"Orders waiting: {waiting.orders}{oldest}.")
    if resumption.kept:
        click.echo(f"Further orders, which another pause keeps waiting: {resumption.kept}.")
    if dry_run and holds_events:
        _preview_held_events(store)
    if not dry_run:
        resumed, dropped = held_events.resume(store, Actor.shell(), scope, rate)
        if holds_events:
            click.echo(f"Dropped {dropped} held events that were out of date. The others go to the shop.")
        click.echo(f"Resumed {scope}, at {rate} orders a second." if resumed else f"Not paused: {scope}.")
    if others:
        click.echo(f"Still paused: {others}.")


def _preview_held_events(store: Store) -> None:
    counts = Counter[str]()
    for event in held_events.every_held_event(store):
        counts[action := "drop" if event.stale else "send"] += 1
        amount = format_money(event.amount_minor, event.order.currency)
        because = f"  {held_events.STALE_BECAUSE[event.stale]}" if event.stale else ""
        click.echo(f"{action}  {event.type}  {event.order.order_no}  {amount}{because}")
    click.echo(f"Held events: {counts['send']} to send, {counts['drop']} to drop.")


def _scope(account: str | None, source: str | None) -> str:
    if account and source:
        raise click.UsageError("Give --account or --source, not both.")
    return pauses.account_scope(account) if account else pauses.source_scope(source) if source else pauses.EVERYTHING

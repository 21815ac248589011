"""`closeout sweep`."""

from dataclasses import asdict

import click

from closeout.backoffice.counts import fold_counts
from closeout.orders.search_index import index_all_orders
from closeout.store import Actor
from closeout.timeouts import sweep as sweeping
from closeout.timers.outages import current_outage
from webapp.cli.context import echo_json, json_option, open_store


@click.command()
@json_option
def sweep(as_json: bool) -> None:
    """Act once on every order that is due. Needs no server and no Redis, so cron can run it."""
    store = open_store()
    swept = sweeping.sweep(store, Actor.system("scan"))
    # The timers role does these, but an installation that cron drives has none.
    fold_counts(store)
    index_all_orders(store)
    with store.read() as tx:
        if current_outage(tx):
            click.echo("Orders that rely on the API wait, because of an outage. See `closeout outage show`.", err=True)
    if as_json:
        echo_json(asdict(swept))
    else:
        click.echo(f"Closed {swept.closed}, completed {swept.completed}, failed {swept.failed}.")

"""`closeout orders`."""

from dataclasses import asdict
from pathlib import Path

import click

from closeout.orders.import_files import OrderOptions
from closeout.orders.import_layouts import STATUS_MEANINGS
from closeout.orders.imports import DUE_AT_ONCE_WITHOUT_APPROVAL, ImportResult, import_orders
from closeout.statements import ReadingOptions
from closeout.store import Actor
from webapp.cli.context import echo_json, json_option, open_store, progress_bar
from webapp.cli.reading import split_pairs, table_options


@click.group()
def orders() -> None:
    """Bring orders in from a file."""


@orders.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--dry-run", is_flag=True, help="Check the file and say what would happen. Store nothing.")
@click.option(
    "--approve", is_flag=True, help=f"Go ahead although over {DUE_AT_ONCE_WITHOUT_APPROVAL} orders are due at once."
)
@click.option(
    "--state",
    "states",
    metavar="WORD=STATE",
    multiple=True,
    callback=split_pairs,
    help=f"What one of the shop's statuses means: {', '.join(STATUS_MEANINGS)}. May be repeated.",
)
@click.option("--policy", metavar="NAME", help="Policy of rows that name none. It times a file that has no deadlines.")
@json_option
@table_options
def import_(
    file: Path,
    *,
    dry_run: bool,
    approve: bool,
    states: list[tuple[str, str]],
    policy: str | None,
    as_json: bool,
    reading: ReadingOptions,
) -> None:
    """Import orders from FILE: CSV, xlsx or JSON Lines.

    The columns are order_no, amount (as in 19.99), currency and deadline, and optionally state, created_at,
    closed_at, account and policy. The order exports of Shopify and WooCommerce are read as they are. One bad row
    refuses the whole file. A file may be imported again.
    """
    about = OrderOptions(dict(states), policy)
    store = open_store()
    with progress_bar("Checking") as advance:
        result = import_orders(
            store, Actor.shell(), file, reading, about=about, dry_run=dry_run, approve=approve, progress=advance
        )
    if as_json:
        echo_json(asdict(result))
    else:
        click.echo(_in_words(result))


def _in_words(result: ImportResult) -> str:
    states = ", ".join(f"{count:,} {state}" for state, count in result.states.items())
    verb = "Would import" if result.dry_run else "Imported"
    sentences = [f"{verb} {result.created:,} of {result.rows:,} rows{f' ({states})' if states else ''}."]
    if result.existing:
        sentences.append(f"Stored already: {result.existing:,}.")
    if result.repeated:
        sentences.append(f"Repeated in the file: {result.repeated:,}.")
    if result.due_at_once:
        sentences.append(f"Past their deadline, and due at once: {result.due_at_once:,}.")
    if result.dry_run:
        sentences.append(
            "That needs --approve. Nothing was stored." if result.needs_approval else "Nothing was stored."
        )
    return " ".join(sentences)

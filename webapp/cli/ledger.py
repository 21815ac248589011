"""`closeout ledger`."""

import sys
from datetime import date
from pathlib import Path
from typing import get_args

import click

from closeout.backoffice.money.export import ExportFormat, LedgerExport
from closeout.backoffice.periods import Period
from closeout.files import replacing
from closeout.money import currency_code
from closeout.services.accounts import check_account
from closeout.store import Actor
from webapp.cli.context import day_option, destination, open_store


@click.group()
def ledger() -> None:
    """Export the ledger for the accountant."""


@ledger.command()
@day_option("--from", "first", required=True, help="The first business day.")
@day_option("--to", "last", required=True, help="The last business day.")
@click.option(
    "--out", type=click.Path(allow_dash=True), callback=destination, required=True, help='A file, folder or "-".'
)
@click.option(
    "--format", "chosen", type=click.Choice(get_args(ExportFormat)), help="[default: by --out's ending, else csv]"
)
@click.option("--account", help="Only this account's rows.")
@click.option("--currency", help="Only the rows in this currency, or settled in it.")
def export(
    first: date, last: date, out: Path, chosen: ExportFormat | None, account: str | None, currency: str | None
) -> None:
    """Write a row for each allocation, fee and payout of a period, with amounts in major units."""
    period, currency, store = Period(first, last), currency and currency_code(currency), open_store()
    if account is not None:
        with store.read() as tx:
            check_account(tx, account, "account")
    format = chosen or ("xlsx" if out.suffix.lower() == ".xlsx" else "csv")
    table = LedgerExport(store, Actor.shell(), period, account, currency or None)
    if str(out) == "-":
        table.write(format, sys.stdout.buffer)
        return
    path = out / f"{table.name}.{format}" if out.is_dir() else out
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as unfinished, unfinished.open("wb") as file:
        table.write(format, file)
    click.echo(f"Wrote {path}. Rows: {table.rows:,}.")

"""`closeout report`."""

import shutil
import sys
from datetime import date
from pathlib import Path

import click

from closeout.backoffice.periods import Period, today
from closeout.backoffice.reports.archive import get_report
from closeout.backoffice.reports.document import Document, balance_lines, summary_lines
from closeout.backoffice.reports.files import MEDIA_TYPES, report_file
from closeout.backoffice.reports.generation import make_report
from closeout.language import LANGUAGES
from closeout.settings.sections import Format
from closeout.store import Actor
from webapp.cli.context import day_option, destination, open_store


@click.command()
@day_option("--day", help="[default: yesterday]")
@day_option("--from", "first", help="The first day of a longer period.")
@day_option("--to", "last", help="Its last day.")
@click.option(
    "--format", "chosen", type=click.Choice(list(MEDIA_TYPES)), help="[default: by --out's ending, else html]"
)
@click.option(
    "--out", type=click.Path(allow_dash=True), callback=destination, required=True, help='A file, folder or "-".'
)
@click.option("--language", type=click.Choice(list(LANGUAGES)), help="[default: language under [reports]]")
@click.option("--revision", type=click.IntRange(1), help="An earlier revision, as it was made.")
def report(
    day: date | None,
    first: date | None,
    last: date | None,
    chosen: Format | None,
    out: Path,
    language: str | None,
    revision: int | None,
) -> None:
    """Write the reconciliation report of a business day or a period. If it has changed, that makes a new revision."""
    if (first is None) != (last is None) or (day and first):
        raise click.UsageError("Give either --day, or both --from and --to.")
    period = Period(first, last) if first and last else day and Period.of_day(day)
    store = open_store()
    period = period or Period.days_before(today(store))
    if revision is None:
        made = make_report(store, Actor.shell(), period)
    else:
        with store.read() as tx:
            made = get_report(tx, period, revision)
    ending = out.suffix.removeprefix(".").lower()
    document = Document(store, made, language or store.settings.reports.language)
    kept = report_file(store, made, chosen or (ending if ending in MEDIA_TYPES else "html"), document.language)
    if str(out) == "-":
        with kept.open("rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)
        return
    out.parent.mkdir(parents=True, exist_ok=True)
    written = shutil.copyfile(kept, out / kept.name if out.is_dir() else out)
    click.echo(
        "\n".join([f"Wrote {written} (revision {made.revision}).", *summary_lines(document), *balance_lines(document)])
    )

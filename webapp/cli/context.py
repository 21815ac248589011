"""What the commands share: opening the store, JSON output, output paths and a progress bar."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

from closeout.collector import loading_for_good
from closeout.settings import load_settings
from closeout.store import Store

Command = TypeVar("Command", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document and nothing else.")


def day_option(*names: str, **attributes: Any) -> Callable[[Command], Command]:
    """Declare an option whose value is a date."""
    return click.option(
        *names,
        type=click.DateTime(["%Y-%m-%d"]),
        metavar="YYYY-MM-DD",
        callback=lambda _context, _parameter, given: given and given.date(),
        **attributes,
    )


def open_store() -> Store:
    """Open the installation that the environment names. It is closed when the command ends."""
    with loading_for_good():  # opening the store imports the database's driver
        return click.get_current_context().with_resource(Store.open(load_settings()))


def echo_json(document: object) -> None:
    click.echo(json.dumps(document, ensure_ascii=False))


def destination(_context: click.Context, _parameter: click.Parameter, given: str) -> Path:
    """Convert a path argument, creating the folder if it ends in a slash. `Path` alone would drop the slash."""
    if given.endswith("/"):
        Path(given).mkdir(parents=True, exist_ok=True)
    return Path(given)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[..., None]]:
    """Yield `advance(done, total, label=None)`, which draws a bar on standard error if that is a terminal.

    The bar is erased when the block ends.
    """
    if not sys.stderr.isatty():
        yield lambda *_, **__: None
        return

    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=4) as bar:
        task = bar.add_task(escape(label), total=None)

        def advance(done: int, total: int, label: str | None = None) -> None:
            bar.update(task, completed=done, total=total, description=label and escape(label))

        yield advance

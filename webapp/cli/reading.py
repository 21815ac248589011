"""The options of every command that reads a table from a file."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from closeout.errors import Refusal
from closeout.statements.tables.options import CHOICES, ReadingOptions, zone_named
from webapp.cli.hints import with_flag_hint

_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ","}

Command = Callable[..., None]


def split_pairs(_context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[tuple[str, str]]:
    pairs = [value.partition("=") for value in values]
    may_be_empty = option.name == "columns"
    if not all(left.strip() and equals and (right.strip() or may_be_empty) for left, equals, right in pairs):
        raise click.BadParameter(f"write it as {option.metavar}")
    return [(left.strip(), right.strip()) for left, _, right in pairs]


_TABLE_OPTIONS = (
    click.option("--timezone", metavar="ZONE", help="Zone of times that name none. Default: CLOSEOUT_TIMEZONE."),
    click.option("--date-order", type=click.Choice(CHOICES["date_order"]), help="How to read 03/04/2026."),
    click.option("--decimal-mark", type=click.Choice(list(_MARKS)), metavar="[point|comma]", help="How to read 1,234."),
    click.option("--amount-unit", type=click.Choice(CHOICES["amount_unit"]), help="minor, if 1999 means 19.99."),
    click.option("--currency", metavar="CODE", help="Currency of rows that name none."),
    click.option("--encoding", metavar="NAME", help="Such as gb18030 or cp1252. Default: found from the file."),
    click.option(
        "--column",
        "columns",
        metavar="FIELD=HEADER",
        multiple=True,
        callback=split_pairs,
        help="Which column holds a field, as in order_no=Reference; status= means none. May be repeated.",
    ),
)
_STATEMENT_OPTIONS = (
    click.option("--format", type=click.Choice(CHOICES["format"]), help="Default: found from the file."),
    click.option(
        "--type",
        "types",
        metavar="WORD=KIND",
        multiple=True,
        callback=split_pairs,
        help="What a type or a status means: payment, refund, chargeback, fee, payout or other. May be repeated.",
    ),
)


def table_options(command: Command) -> Command:
    """Add the options, and pass them as one argument, `reading`. The command adds the installation's zone."""

    @wraps(command)
    def with_reading(**arguments: Any) -> None:
        columns: dict[str, list[str]] = {}
        without = []
        for field, header in arguments.pop("columns"):
            if header:
                columns.setdefault(field, []).append(header)
            else:
                without.append(field)
        zone = arguments.pop("timezone")
        try:
            reading = ReadingOptions(
                format=arguments.pop("format", None),
                timezone=zone_named(zone) if zone else None,
                date_order=arguments.pop("date_order"),
                decimal_mark=_MARKS.get(arguments.pop("decimal_mark")),
                amount_unit=arguments.pop("amount_unit"),
                currency=arguments.pop("currency"),
                encoding=arguments.pop("encoding"),
                columns=columns,
                without=without,
                types=dict(arguments.pop("types", ())),
            )
        except Refusal as refusal:
            raise click.UsageError(with_flag_hint(refusal)) from None
        command(reading=reading, **arguments)

    return _with(_TABLE_OPTIONS, with_reading)


def reading_options(command: Command) -> Command:
    """Add `table_options`, and the options that only statements have."""
    return _with(_STATEMENT_OPTIONS, table_options(command))


def _with(options: tuple[Callable[[Command], Command], ...], command: Command) -> Command:
    for option in reversed(options):
        command = option(command)
    return command

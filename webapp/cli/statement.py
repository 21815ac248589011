"""`closeout statement`: read a file without storing it, list those that were imported, and withdraw one."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from datetime import datetime
from itertools import islice
from pathlib import Path
from tempfile import SpooledTemporaryFile

import click

from closeout.backoffice.periods import check_day
from closeout.clock import day_bounds, from_ms, rfc3339
from closeout.money import format_money, to_major
from closeout.reconcile import labels, withdrawals
from closeout.reconcile.documents import statement_document
from closeout.reconcile.statements import ImportedStatement, list_statements
from closeout.settings import load_settings
from closeout.statements import Line, ReadingOptions, Statement, open_statement
from closeout.store import Actor
from webapp.cli.context import echo_json, json_option, open_store, progress_bar
from webapp.cli.reading import reading_options

_SPOOL_BYTES = 4 * 2**20
_BATCH_LINES = 1000
_COLUMNS = "{:>7}  {:<10}  {:<24}  {:<32}  {:>18}  {:<24}  {}"


@click.group()
def statement() -> None:
    """Read, list and withdraw payment statements."""


@statement.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
@reading_options
def show(file: Path, as_json: bool, reading: ReadingOptions) -> None:
    """List the lines and totals of FILE, and check its control totals. Nothing is stored."""
    options = reading.with_default_timezone(load_settings().timezone)
    # Spool the output, so that nothing is printed for a file that is refused at its last line.
    with SpooledTemporaryFile(_SPOOL_BYTES, "w+", encoding="utf-8") as spool:
        with progress_bar(f"Reading {file.name}") as advance:
            opened = open_statement(file, options, advance)
            lines, separator = iter(opened), ""
            while batch := list(islice(lines, _BATCH_LINES)):
                if as_json:
                    spool.write(separator + json.dumps([_line_document(line) for line in batch])[1:-1])
                    separator = ", "
                else:
                    spool.write("".join(map(_line_text, batch)))
        if as_json:
            opening, closing = json.dumps(_summary_document(opened))[:-1] + ', "lines": [', "]}"
        else:
            heading = _COLUMNS.format("Line", "Kind", "Order", "Id", "Amount", "Time", "").rstrip()
            opening, closing = heading + "\n", "\n" + "\n".join(_summary_text(opened))
        spool.seek(0)
        click.echo(opening, nl=False)
        while text := spool.read(_SPOOL_BYTES // 16):
            click.echo(text, nl=False)
        click.echo(closing)
    if as_json and (failure := opened.control.refusal()):
        click.echo(f"Warning: {failure}", err=True)


@statement.command("list")
@click.option("--account", metavar="NAME", help="Only this account's.")
@click.option("--day", type=click.DateTime(["%Y-%m-%d"]), metavar="YYYY-MM-DD", help="Only those that cover this day.")
@json_option
def list_imported(account: str | None, day: datetime | None, as_json: bool) -> None:
    """List the imported and the withdrawn statements, newest first, with what became of their money."""
    store = open_store()
    if day:
        check_day(day.date())
    touching = day_bounds(day.date(), store.settings.timezone) if day else None
    with store.read() as tx:
        found = list_statements(tx, account=account, touching=touching, limit=None)
    if as_json:
        echo_json({"statements": [statement_document(one) for one in found]})
    else:
        click.echo("\n\n".join("\n".join(_statement_text(one)) for one in found) or "No statement was found.")


@statement.command()
@click.argument("statement_id", metavar="ID", type=int)
@click.option("--reason", metavar="TEXT", default="", help="Why, for the audit log. Only a dry run needs none.")
@click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")
@json_option
def withdraw(statement_id: int, reason: str, dry_run: bool, as_json: bool) -> None:
    """Take an imported statement back out of the ledger. `closeout statement list` shows its ID."""
    if not dry_run and not reason.strip():
        raise click.UsageError("Say why with --reason. It is kept in the audit log.")
    with progress_bar("Working it out" if dry_run else "Withdrawing") as advance:
        done = withdrawals.withdraw(
            open_store(), statement_id, reason, Actor.shell(), dry_run=dry_run, progress=advance
        )
    if as_json:
        echo_json(asdict(done))
    else:
        click.echo("\n".join(_withdrawal_text(done)))


def money_text(money: Mapping[str, Mapping[str, int]]) -> Iterator[str]:
    """Yield a file's total in each currency as the sum of its parts. Those that are zero are left out."""
    for currency, sums in money.items():
        parts = [
            f"{to_major(sums[part], currency):,f} {label.lower()}"
            for part, label in labels.MONEY_PARTS.items()
            if sums.get(part)
        ]
        yield f"{format_money(sums['total_minor'], currency)} = {' + '.join(parts)}".replace("+ -", "- ").removesuffix(
            " = "
        )


def _statement_text(one: ImportedStatement) -> Iterator[str]:
    yield f"Statement {one.id}: {one.name if one.sha256 else 'the gateway reported no trades'}"
    notes = [f"account {one.account}", f"{one.rows:,} rows"]
    notes += [f"run {one.run_id}"] if one.run_id else []
    notes += [f"imported {rfc3339(one.imported_at)}"] if one.imported_at else []
    yield f"  {', '.join(notes)}"
    if one.withdrawn_by:
        yield f"  {labels.STATEMENT_STATUSES[one.status]} by {one.withdrawn_by}: {one.withdrawn_for}"
        return
    if one.covers_from and one.covers_until:
        yield f"  covers {rfc3339(one.covers_from)} until {rfc3339(one.covers_until)}"
    yield from (f"  {line}" for line in money_text(one.money or {}))


def _withdrawal_text(done: withdrawals.Withdrawal) -> Iterator[str]:
    if done.dry_run:
        yield f"Nothing was changed. Withdrawing statement {done.statement} would do this:"
    else:
        yield f"Statement {done.statement} is withdrawn."
    removed = ", ".join(format_money(minor, currency) for currency, minor in done.removed_minor.items())
    yield f"  Lines removed:                        {done.lines:,}"
    yield f"  Transactions that leave the ledger:   {done.transactions:,}" + (f" ({removed})" if removed else "")
    yield f"  Orders whose money changes:           {done.orders:,}"
    if done.payouts:
        yield f"  Payouts that are worked out again:    {done.payouts:,}"
    yield f"  Cases that end:                       {done.cases_ended:,}"
    yield f"  Cases that open:                      {done.cases_opened:,}"
    yield f"  Orders that the shop was told about:  {done.orders_told:,}"
    if done.told:
        yield "\nThese orders do not move back by themselves. Each gets a `taken_back` case:"
        yield from (f"  {one['order_no']:<24} {labels.TOLD[one['told']]}" for one in done.told)
    if done.orders_told > len(done.told):
        yield f"  ... and {done.orders_told - len(done.told):,} more."


def _line_document(line: Line) -> dict[str, object]:
    document: dict[str, object] = {
        "kind": line.shown_kind,
        "order_no": line.order_no,
        "payment_id": line.ids[0] if line.ids else None,
        "amount_minor": line.amount_minor,
        "currency": line.currency or None,
        "at": None if line.at_ms is None else rfc3339(from_ms(line.at_ms)),
    }
    if line.raw_type is not None:
        document |= {"type": line.raw_type, "unknown_type": line.unknown_type}
    if line.running_total:
        document["running_total"] = True
    if settled := line.telling_settlement:
        document |= {
            "fee_minor": settled.fee_minor,
            "net_minor": settled.net_minor,
            "settlement_currency": settled.currency,
            "payout_id": settled.payout_id,
        }
        document |= {"balance_kind": settled.kind} if settled.kind else {}
    document |= {name: value for name in ("text", "payer", "debit") if (value := getattr(line, name))}
    return document


def _summary_document(opened: Statement) -> dict[str, object]:
    start, end = map(rfc3339, opened.interval) if opened.interval else (None, None)
    return {
        "format": opened.format,
        "layout": opened.layout,
        "control": opened.control.status,
        "checks": [asdict(check) for check in opened.control.checks],
        "covers": {"from": start, "until": end} if start else None,
        "rows": opened.rows,
        "unknown_types": opened.unknown_types,
        "totals": {currency: asdict(totals) for currency, totals in opened.totals.items()},
        "settled": {currency: asdict(totals) for currency, totals in opened.settled.items()},
    }


def _line_text(line: Line) -> str:
    amount = format_money(line.amount_minor, line.currency) if line.currency else ""
    at = "" if line.at_ms is None else rfc3339(from_ms(line.at_ms))
    note = "refunded so far" if line.running_total else line.raw_type or ""
    note += " (unknown type)" if line.unknown_type else ""
    note = " | ".join(filter(None, [note, _settlement_text(line), line.payer, line.text.replace("\n", " ")]))
    cells = (line.line, line.shown_kind, line.order_no or "-", line.ids[0] if line.ids else "-", amount, at, note)
    return _COLUMNS.format(*cells).rstrip() + "\n"


def _settlement_text(line: Line) -> str:
    if not (settled := line.telling_settlement):
        return ""
    parts = [f"fee {format_money(settled.fee_minor, settled.currency)}"] if settled.fee_minor else []
    parts += [f"net {format_money(settled.net_minor, settled.currency)}"]
    return ", ".join(parts + ([f"payout {settled.payout_id}"] if settled.payout_id else []))


def _summary_text(opened: Statement) -> Iterator[str]:
    yield f"Format:   {opened.format} ({opened.layout})"
    yield f"Rows:     {opened.rows:,}"
    yield f"Covers:   {' until '.join(map(rfc3339, opened.interval)) if opened.interval else 'no period'}"
    for currency, totals in opened.totals.items():
        yield f"Payments: {totals.payments:,} for {format_money(totals.paid_minor, currency)}"
        yield f"Refunds:  {totals.refunds:,} for {format_money(totals.refunded_minor, currency)}"
    for currency, settled in opened.settled.items():
        yield f"Fees:     {format_money(settled.fees_minor, currency)}"
        yield f"Payouts:  {settled.payouts:,} for {format_money(settled.paid_out_minor, currency)}"
    for word, count in opened.unknown_types.items():
        yield f"Unknown:  {count:,} of the type {word!r}, not counted. Say what it means with --type WORD=KIND."
    if failure := opened.control.refusal():
        yield f"Control:  failed. {failure}"
    else:
        yield f"Control:  {'ok' if opened.control.checks else 'none (the file states no totals)'}"

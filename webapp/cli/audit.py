"""`closeout audit`."""

from datetime import date, datetime, tzinfo
from pathlib import Path
from typing import IO

import click

from closeout.clock import day_bounds
from closeout.names import checked_name
from closeout.services.audit import exports, seals
from closeout.services.audit.chain import Broken, Verification
from closeout.services.audit.exports import verify_export
from closeout.services.audit.search import AuditFilter
from closeout.services.users import spelling_of
from closeout.store import Actor
from webapp.cli.context import echo_json, json_option, open_store, progress_bar


@click.group()
def audit() -> None:
    """The audit log: who did what, when and why."""


@audit.command()
@click.argument("file", type=click.File("rb"), required=False)
@click.option("--head", metavar="HASH", help="A head that was printed earlier and kept elsewhere.")
@json_option
def verify(file: IO[bytes] | None, head: str | None, as_json: bool) -> None:
    """Seal what is unsealed and check the chain. Exit 1 names the first bad row.

    With FILE ("-" is standard input), check that export instead; no database is needed.
    """
    try:
        if file:
            verdict = verify_export(file, kept_head=head)
        else:
            with progress_bar("Verifying") as advance:
                verdict = seals.verify(open_store(), kept_head=head, progress=advance)
    except Broken as fault:
        if as_json:
            echo_json({"ok": False, "code": fault.code, "row": fault.params.get("row"), "message": str(fault)})
        raise
    if as_json:
        echo_json(verdict.document())
    else:
        click.echo(_in_words(verdict))


@audit.command()
@click.option(
    "--out",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    default="-",
    help="A file, instead of standard output.",
)
@click.option("--order", "order_no", metavar="ORDER_NO", help="Only this order's rows.")
@click.option("--person", metavar="NAME", help="Only what this person did.")
@click.option("--action", metavar="ACTION", help="Only this action, such as order.force_closed.")
@click.option("--since", metavar="WHEN", help="From this business day (YYYY-MM-DD) or instant (RFC 3339).")
@click.option("--until", metavar="WHEN", help="To the end of this business day, or up to this instant.")
def export(out: Path, since: str | None, until: str | None, **names: str | None) -> None:
    """Write the log with its seals as JSON Lines, which `closeout audit verify FILE` can check anywhere."""
    store = open_store()
    zone = store.settings.timezone
    with store.read() as tx:
        names["person"] = spelling_of(tx, names["person"])
    which = AuditFilter(
        **{field: checked_name(name) for field, name in names.items() if name is not None},
        since=_span("--since", since, zone)[0] if since else None,
        until=_span("--until", until, zone)[1] if until else None,
    )
    if str(out) == "-" or (out.exists() and not out.is_file()):  # a pipe or a device cannot be replaced, or read back
        with click.open_file(str(out), "wb") as stream:
            stream.writelines(exports.export(store, Actor.shell(), which))
    else:
        out.parent.mkdir(parents=True, exist_ok=True)
        click.echo(f"Wrote {out}.\n{_in_words(exports.export_to(store, Actor.shell(), which, out.resolve()))}")


def _span(option: str, text: str, zone: tzinfo) -> tuple[datetime, datetime]:
    try:
        if len(text) == len("YYYY-MM-DD"):
            return day_bounds(date.fromisoformat(text), zone)
        instant = datetime.fromisoformat(text)
    except (ValueError, OverflowError):
        raise click.BadParameter(
            "give a day (2026-03-01) or a time (2026-03-01T08:00:00Z).", param_hint=option
        ) from None
    instant = instant if instant.tzinfo else instant.replace(tzinfo=zone)
    return instant, instant


def _in_words(verdict: Verification) -> str:
    lines = [f"OK: {verdict.rows:,} rows match their seals.", f"Head: {verdict.head.hash}"]
    if verdict.kept_head:
        lines.append(f"The head that you kept is in the chain. It vouches for ids up to {verdict.kept_head.last_id}.")
    if verdict.filtered:
        lines.append("This export is filtered: its rows are genuine, but it cannot prove that none was left out.")
    if verdict.pruned_to:
        lines.append(f"Retention has removed the rows up to id {verdict.pruned_to}, after they were exported.")
    if verdict.unsealed:
        lines.append(f"{verdict.unsealed:,} newer rows are not sealed yet, and were not checked.")
    return "\n".join(lines)

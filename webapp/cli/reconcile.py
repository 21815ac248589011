"""`closeout reconcile`."""

import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import click

from closeout.money import format_money
from closeout.movements import readable_id
from closeout.reconcile import labels
from closeout.reconcile.documents import finding_document, run_document
from closeout.reconcile.payouts.arrival import open_payout_cases
from closeout.reconcile.queue import Request, approve_held, dismiss_run
from closeout.reconcile.queue import reconcile as reconcile_now
from closeout.reconcile.runs import (
    Counts,
    Finding,
    Run,
    Status,
    Step,
    Trigger,
    list_findings,
    pages_of_findings,
    split_counts,
)
from closeout.settings import DEFAULT_ACCOUNT
from closeout.shop.sources.polling import catch_up
from closeout.shop.sources.shards import configured_sources
from closeout.statements import ReadingOptions
from closeout.store import Actor, Store
from webapp.cli.context import json_option, open_store, progress_bar
from webapp.cli.reading import reading_options
from webapp.cli.statement import money_text

_NO_ID = "(no id)"
_SHOWN_FINDINGS = 50


@click.command()
@click.argument("files", metavar="[FILE]...", nargs=-1, type=click.Path(path_type=Path))
@click.option("--account", metavar="NAME", help="Whose statements these are. Default: default.")
@click.option("--day", type=click.DateTime(["%Y-%m-%d"]), metavar="YYYY-MM-DD", help="The day that they cover.")
@click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")
@click.option("--approve", is_flag=True, help="Lift the brake: for these files, or with none for the runs it holds.")
@click.option("--dismiss", type=int, metavar="RUN", help="Drop a held run, and do nothing else.")
@json_option
@reading_options
def reconcile(
    files: tuple[Path, ...],
    account: str | None,
    day: datetime | None,
    dry_run: bool,
    approve: bool,
    dismiss: int | None,
    as_json: bool,
    reading: ReadingOptions,
) -> None:
    """Import statements and compare money with orders. With no FILE, do the nightly run."""
    if dismiss is not None and (files or dry_run or approve):
        raise click.UsageError("--dismiss goes with no file, --dry-run or --approve.")
    store, actor = open_store(), Actor.shell()
    if dismiss is not None:
        echo_run(store, dismiss_run(store, dismiss, actor), as_json=as_json)
        return
    request = Request(
        Trigger.COMMAND,
        files,
        account=account or DEFAULT_ACCOUNT,
        day=day.date() if day else None,
        options=reading,
        dry_run=dry_run,
        approve=approve,
    )
    _read_sources(store, dry_run=dry_run)
    with progress_bar("Reconciling") as advance:

        def watcher(step: Step, done: int, total: int) -> None:
            advance(done, total or None, labels.STEPS[step])

        approved = approve_held(store, actor, account, watcher) if approve and not files and not dry_run else []
        *earlier, run = approved or [reconcile_now(store, request, actor, watcher)]
    for one in earlier:
        click.echo(_headline(one), err=True)
    echo_run(store, run, as_json=as_json)
    for one in (*earlier, run):
        if one.refusal:
            raise one.refusal
        if one.status == Status.QUEUED:
            click.echo(f"Run {one.id} is approved, and waits for the host that has its files.", err=True)
    if run.status == Status.HELD:
        raise click.ClickException(_held_text(run))


def echo_run(store: Store, run: Run, *, as_json: bool) -> None:
    if as_json:
        echo_document(store, run)
    else:
        click.echo("\n".join(_text(store, run)))
    for file in run.files:
        for word, count in file["unknown_types"].items():
            click.echo(
                f"Warning: {file['name']} has {count:,} rows of the unknown type {word!r}, which were not counted."
                " Say what it means with --type WORD=KIND, and give the file again.",
                err=True,
            )


def echo_document(store: Store, run: Run, /, **more: object) -> None:
    """Print a run as JSON, streaming its findings so that only one page of them is in memory."""
    click.echo(json.dumps(run_document(run) | more, ensure_ascii=False)[:-1] + ', "findings": [', nl=False)
    for number, page in enumerate(pages_of_findings(store, run.id)):
        listed = json.dumps([finding_document(finding, run.id) for finding in page], ensure_ascii=False)
        click.echo((", " if number else "") + listed[1:-1], nl=False)
    click.echo("]}")


def _read_sources(store: Store, *, dry_run: bool) -> None:
    """Read the sources, so that a statement's orders are known even if no server is running.

    A dry run skips the sources that are in mode "act".
    """
    shops = [shop for shop in configured_sources(store.settings) if not dry_run or shop.source.mode == "watch"]
    for shard, failure in catch_up(store, shops).items() if shops else ():
        click.echo(f"Warning: source {shard.name}: {failure}", err=True)


def _held_text(run: Run) -> str:
    held = f"Run {run.id} is held. {run.hold_cause} Nothing was changed, and its orders do not time out meanwhile."
    dismiss = f"drop it with `closeout reconcile --dismiss {run.id}`"
    if run.suspects_a_slip:
        return (
            f"{held} If that is the cause, {dismiss} and give the file again, corrected."
            " Only if the file is right as it is, repeat the command with --approve."
        )
    return f"{held} Check its findings. If they are right, repeat the command with --approve. If not, {dismiss}."


def _headline(run: Run) -> str:
    figures = f"{run.lines:,} lines, {run.matched:,} matched, {run.findings:,} findings"
    return f"Run {run.id}: {labels.STATUSES[run.status].lower()}. {figures}."


def _text(store: Store, run: Run) -> Iterator[str]:
    yield _headline(run)
    if run.hold_cause and run.status == Status.DRY_RUN:
        yield f"A real run would be held. {run.hold_cause}"
    for file in run.files:
        notes = [f"statement {file['statement_id']}"] if file["statement_id"] else []
        notes += [file["format"], f"{file['rows']:,} rows", f"control totals: {file['control']}"]
        notes += [f"lines of other shops: {file['foreign_lines']:,}"] if file["foreign_lines"] else []
        notes += ["imported before"] if file["repeated"] else []
        yield f"  {file['name']}: {', '.join(map(str, notes))}"
        yield from (f"    {line}" for line in money_text(file.get("money", {})))
    yield from findings_text(store, run)
    if run.status == Status.DONE:
        yield from _payouts_text(store, run)


def _payouts_text(store: Store, run: Run) -> Iterator[str]:
    with store.read() as tx:
        found = open_payout_cases(tx, run.account)
    if found:
        yield f"\nOpen cases about payouts: {len(found):,}"
    for case in found[-_SHOWN_FINDINGS:]:
        money = format_money(case.amount_minor or 0, case.currency or "")
        name = readable_id(case.params["payout_id"]) or _NO_ID
        yield f"{name:<24} {case.kind:<18} {f'case {case.id}':<16} {money:>16}"


def findings_text(store: Store, run: Run) -> Iterator[str]:
    """Yield the findings about the run's files, and then the others under a heading of their own."""
    if not run.counts:
        return
    with store.read() as tx:
        about_files, others = split_counts(tx, run)
    if run.status != Status.DONE:
        yield "\nNothing was changed. This is what it would do:"
    elif about_files or not run.files:
        yield "\nDone:"
    if about_files:
        yield from _group_text(store, run, about_files, in_files=True)
    if others:
        if run.files:
            yield "\nNot about lines of these files (every run checks all open orders, of any account):"
        yield from _group_text(store, run, others, in_files=False)


def _group_text(store: Store, run: Run, counts: Counts, *, in_files: bool) -> Iterator[str]:
    for kind, action, count in counts:
        yield f"  {count:>9,}  {kind:<18} {action}"
    yield ""
    with store.read() as tx:
        shown = list_findings(tx, run.id, in_files=in_files, limit=_SHOWN_FINDINGS)
    yield from (_finding_text(finding, run) for finding in shown)
    if (more := sum(count for _, _, count in counts) - len(shown)) > 0:
        yield f"... and {more:,} more: --json lists them all."


def _finding_text(finding: Finding, run: Run) -> str:
    money = format_money(finding.amount_minor or 0, finding.currency) if finding.currency else ""
    notes = [labels.CAUSES.get(finding.params.get("cause", ""), "")]
    for fee in (side["fee"] for side in finding.money_side if "fee" in side):
        charged, agreed = (format_money(fee[name], finding.currency or "") for name in ("fee_minor", "agreed_minor"))
        notes.append(f"Charged: {charged}. At {fee['rate']}: {agreed}.")
    if finding.order_side is None:
        notes += [f"{side['payer']} {side['text'][:80]!r}".strip() for side in finding.money_side[:1] if "text" in side]
    if not finding.is_about_files_of(run.id) and finding.money_account:
        notes.append(f"Account: {finding.money_account}.")
    if finding.run_id != run.id:
        notes.append(f"Found by run {finding.run_id}.")
    note = " ".join(filter(None, notes))
    name = finding.order_no or readable_id(finding.params.get("payment_id") or finding.subject.strip()) or _NO_ID
    return f"{name:<24} {finding.kind:<18} {finding.action:<16} {money:>16}  {note}".rstrip()

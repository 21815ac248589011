"""`closeout doctor`, `backup`, `restore` and `db`."""

from pathlib import Path

import click

from closeout.operations.backups import back_up, mark_restored
from closeout.operations.backups import restore as restore_backup
from closeout.operations.copying import move_to_postgres, require_stopped
from closeout.reconcile.backfill import backfill_now
from closeout.settings import load_settings
from closeout.store import Actor, Store
from closeout.store.schema import upgrade as upgrade_schema
from closeout.store.store import database_errors_as_refusals
from webapp.cli.context import destination, echo_json, json_option, open_store

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}
_BACKFILL_SECONDS = 30  # the shop is waiting for Closeout to start again
_AFTER_A_RESTORE = """Closing is paused, and no event reaches the shop, until you resume. Start Closeout, and then:
1. Have the shop repeat, in their first order, all its calls since the backup: new orders, attempts, payments, refunds,
   amend, extend, hold, release, ship, confirm and cancel.
2. Repeat what people did in Closeout since then, and reconcile the statements that cover the gap.
3. Read `closeout resume --dry-run`, then run `closeout resume`.
docs/upkeep.md has these steps in full."""


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Check the settings and everything they name, and say how to mend what is wrong."""
    from jobs.doctor import examine

    results = []
    for result in examine():
        results.append(result)
        if not as_json:
            click.echo(f"{click.style(result.status.ljust(8), _COLOURS[result.status])}{result.check}: {result.detail}")
    failed = [result for result in results if result.status == "failed"]
    if as_json:
        echo_json({"ok": not failed, "checks": [result._asdict() for result in results]})
    if failed:
        raise click.ClickException("\n".join(f"{result.check}: {result.detail}" for result in failed))


@click.command()
@click.argument("path", type=click.Path(), callback=destination)
def backup(path: Path) -> None:
    """Write the database and the data folder's files to one file, while Closeout runs or not."""
    click.echo(f"Backed up to {back_up(open_store(), path, Actor.shell())}. It holds this installation's secrets.")


@click.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.option("--replace", is_flag=True, help="Replace the orders that are here, after backing them up.")
def restore(path: Path, replace: bool) -> None:
    """Put a backup into this installation, which must be stopped. Closing and events wait until you resume."""
    restored = restore_backup(load_settings(), path, Actor.shell(), replace=replace)
    if restored.replaced_data:
        click.echo(f"What was here is saved in {restored.replaced_data}.")
    click.echo(f"Restored {restored.rows:,} rows. {_AFTER_A_RESTORE}")


@click.group()
def db() -> None:
    """The database."""


@db.command()
def upgrade() -> None:
    """Bring the tables up to this release. Stop Closeout and make a backup first."""
    with Store(load_settings()) as store, database_errors_as_refusals():
        before, after = upgrade_schema(store.database)
        click.echo(f"The schema is {'already' if before == after else 'now'} at {after}.")
        if left := backfill_now(store, seconds=_BACKFILL_SECONDS):
            click.echo(f"Statements whose fees and payouts Closeout will read once it runs: {left:,}.")


@db.command("restored")
def restored_by_other_means() -> None:
    """Say that the database was restored by other means, such as pg_restore. Run it before starting Closeout."""
    with open_store().write(Actor.shell()) as tx:
        require_stopped(tx)
        mark_restored(tx)
    click.echo(_AFTER_A_RESTORE)


@db.command()
@click.argument("url")
def move(url: str) -> None:
    """Move a stopped installation from SQLite to the empty PostgreSQL database at URL."""
    rows = move_to_postgres(open_store(), url, Actor.shell())
    click.echo(f"Moved {rows:,} rows, and closeout.toml now names PostgreSQL. The SQLite file is kept as *.moved.")

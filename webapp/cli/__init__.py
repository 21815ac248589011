"""The `closeout` command. A command's module is imported only when it is called, so that each starts quickly."""

import pkgutil
from typing import Any

import click

from closeout.collector import loading_for_good
from closeout.errors import Refusal
from webapp.cli.hints import with_flag_hint

# Each command's module, and its line in `closeout --help`, which would otherwise have to import them all.
COMMANDS = {
    "account": ("account", "Gateway accounts, and the proof of their merchants."),
    "audit": ("audit", "Check and export the audit log."),
    "backup": ("upkeep", "Write the database and the data folder to one file."),
    "db": ("upkeep", "Upgrade the database, or move it."),
    "demo": ("demo", "Try everything out, with simulated buyers."),
    "doctor": ("upkeep", "Check the settings, and everything they name."),
    "ledger": ("ledger", "Export the ledger for the accountant."),
    "orders": ("orders", "Bring orders in from a file."),
    "outage": ("outage", "See or end the wait for the shop's reports after an outage."),
    "pause": ("pauses", "Stop closing orders."),
    "reconcile": ("reconcile", "Import statements and compare money with orders."),
    "report": ("report", "Write the reconciliation report of a day or a period."),
    "restore": ("upkeep", "Put a backup into a stopped installation."),
    "resume": ("pauses", "Close orders again, catching up at a set rate."),
    "scheduler": ("roles", "Queue RQ's jobs when they are due."),
    "source": ("source", "Read a shop's own database."),
    "statement": ("statement", "Read, list and withdraw payment statements."),
    "sweep": ("sweep", "Act once on every order that is due."),
    "timers": ("roles", "Run the backends, ask the gateways and tell the shop."),
    "token": ("token", "API tokens for the shop."),
    "up": ("roles", "Run every role, and start again any that ends."),
    "user": ("user", "People who use the console."),
    "web": ("roles", "Serve the pages, the API and the hooks."),
    "worker": ("roles", "Run RQ's jobs: timeouts, chores and tasks."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        with loading_for_good():
            command: click.Command = pkgutil.resolve_name(f"{__name__}.{COMMANDS[cmd_name][0]}:{cmd_name}")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on this, as `closeout … | head` expects
        except Refusal as refusal:
            raise click.ClickException(with_flag_hint(refusal)) from None
        except OSError as error:
            raise click.ClickException(
                f"{error.filename}: {error.strerror}" if error.filename else str(error)
            ) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="closeout")
def main() -> None:
    """Close unpaid orders on time, and prove every day that money and orders agree.

    Settings come from closeout.toml in the data folder (CLOSEOUT_HOME, ./.closeout by default) and from the
    environment.
    """

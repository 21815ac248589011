"""`closeout token`."""

import sys

import click

from closeout.clock import rfc3339
from closeout.services.tokens import create_token, list_tokens, revoke_tokens_named
from closeout.store import Actor
from webapp.cli.context import open_store


@click.group()
def token() -> None:
    """API tokens for the shop."""


@token.command()
@click.argument("name")
def create(name: str) -> None:
    """Make a token and print it. It cannot be shown again."""
    with open_store().write(Actor.shell()) as tx:
        secret = create_token(tx, name)
    click.echo(secret)


@token.command("list")
def list_() -> None:
    """List the tokens."""
    with open_store().read() as tx:
        for one in list_tokens(tx):
            click.echo(f"{one.name}\t…{one.hint}\t{rfc3339(one.created_at)}\t{'revoked' if one.revoked_at else 'live'}")


@token.command()
@click.argument("name")
@click.option("--ending", metavar="XXXX", help="Only the token with these last four characters, which `list` shows.")
def revoke(name: str, ending: str | None) -> None:
    """Revoke every token of this name at once, or one of them. At a terminal, ask before revoking several."""
    store = open_store()
    if ending is None and _is_at_a_terminal():
        with store.read() as tx:
            endings = [one.hint for one in list_tokens(tx) if one.name == name and not one.revoked_at]
        if len(endings) > 1:
            click.echo(f"{len(endings)} tokens are named {name}, ending in {', '.join(endings)}. --ending picks one.")
            click.confirm("Revoke them all?", abort=True)
    with store.write(Actor.shell()) as tx:
        revoked = revoke_tokens_named(tx, name, ending and ending.removeprefix("…"))
    for one in revoked:
        click.echo(f"Revoked {name}, ending in {one.hint}.")
    if len(revoked) > 1:
        click.echo(f"That was all {len(revoked)} tokens named {name}. Calls with any of them are refused.", err=True)


def _is_at_a_terminal() -> bool:
    return sys.stdin.isatty()

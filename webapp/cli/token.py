"""`closeout token`."""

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
    """Revoke every token of this name at once, or one of them."""
    with open_store().write(Actor.shell()) as tx:
        revoked = revoke_tokens_named(tx, name, ending and ending.removeprefix("…"))
    for one in revoked:
        click.echo(f"Revoked {name}, ending in {one.hint}.")

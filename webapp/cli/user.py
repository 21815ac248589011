"""`closeout user`."""

import sys

import click

from closeout.services import users
from closeout.services.lockouts import Lockout, address_lockouts, list_lockouts, lockouts_of, unlock_address
from closeout.services.users import hash_password, random_password
from closeout.store import Actor
from closeout.store.tables.services import Role
from webapp.cli.context import open_store

_ROLES = click.Choice([role.value for role in Role])
_password_option = click.option("--password-stdin", is_flag=True, help="Read the password from standard input.")


@click.group()
def user() -> None:
    """People who use the console."""


@user.command()
@click.argument("name")
@click.option("--role", type=_ROLES, required=True)
@_password_option
def add(name: str, role: str, password_stdin: bool) -> None:
    """Add a person. With no terminal to ask at, a password is made up and printed."""
    password, shown = _password(password_stdin)
    hashed = hash_password(password)
    with open_store().write(Actor.shell()) as tx:
        users.add_person(tx, name, Role(role), hashed)
    click.echo(f"Added {name} as {role}.{shown}")


@user.command("list")
def list_() -> None:
    """List everybody."""
    with open_store().read() as tx:
        lockouts = list_lockouts(tx)
        for person in users.list_people(tx):
            locked = "\tlocked out" if lockouts_of(person.name, lockouts) and not person.disabled_at else ""
            click.echo(f"{person.name}\t{person.role}\t{'disabled' if person.disabled_at else 'enabled'}{locked}")
    _warn_of_locked_addresses(lockouts)


@user.command("password")
@click.argument("name")
@_password_option
def password_(name: str, password_stdin: bool) -> None:
    """Set a person's password, which logs them out everywhere and lifts any lockout."""
    password, shown = _password(password_stdin)
    hashed = hash_password(password)
    with open_store().write(Actor.shell()) as tx:
        users.set_password(tx, users.get_person(tx, name), hashed)
    click.echo(f"Changed the password of {name}.{shown}")


@user.command("role")
@click.argument("name")
@click.argument("role", type=_ROLES)
def role_(name: str, role: str) -> None:
    """Change a person's role."""
    with open_store().write(Actor.shell()) as tx:
        users.set_role(tx, users.get_person(tx, name), Role(role))
    click.echo(f"{name} is now {role}.")


@user.command()
@click.argument("name")
def disable(name: str) -> None:
    """Log a person out everywhere, and keep them out."""
    with open_store().write(Actor.shell()) as tx:
        users.disable(tx, users.get_person(tx, name))
    click.echo(f"Disabled {name}.")


@user.command()
@click.argument("name")
def enable(name: str) -> None:
    """Let a disabled person in again."""
    with open_store().write(Actor.shell()) as tx:
        users.enable(tx, users.get_person(tx, name))
    click.echo(f"Enabled {name}.")


@user.command()
@click.argument("name", required=False)
@click.option("--address", help="Unlock this address, from which nobody can log in. `list` names such addresses.")
def unlock(name: str | None, address: str | None) -> None:
    """Lift the lockout of a person or an address, which follows too many wrong passwords."""
    if (name is None) == (address is None):
        raise click.UsageError("Give either a NAME or --address.")
    with open_store().write(Actor.shell()) as tx:
        was_locked = unlock_address(tx, address) if address else users.unlock(tx, users.get_person(tx, name or ""))
        lockouts = list_lockouts(tx)
    click.echo(f"Unlocked {name or address}." if was_locked else f"{name or address} was not locked out.")
    _warn_of_locked_addresses(lockouts)


def _warn_of_locked_addresses(lockouts: list[Lockout]) -> None:
    for lockout in address_lockouts(lockouts):
        lift = f"closeout user unlock --address {lockout.address}"
        click.echo(f"Nobody can log in from {lockout.address}. To lift that: {lift}", err=True)


def _password(from_stdin: bool) -> tuple[str, str]:
    """Read or generate a password. Return it with the text to print, which is empty unless it was generated."""
    if from_stdin:
        return sys.stdin.readline().rstrip("\r\n"), ""
    if sys.stdin.isatty():
        return click.prompt("Password", hide_input=True, confirmation_prompt=True), ""
    made_up = random_password()
    return made_up, f"\nPassword: {made_up}"

"""The servers: `closeout up`, and a command for each role. Each imports only its own code."""

import click

from closeout.logs import configure_logs
from closeout.settings import Settings, load_settings
from closeout.timers.arming import missing_redis
from closeout.timers.heartbeats import CHORES, TIMEOUTS
from closeout.timers.outages import note_earlier_use
from jobs.processes import stop_signal
from jobs.roles import supervisor
from webapp.cli import main
from webapp.cli.context import open_store

host_option = click.option("--host", help="The address to listen on. Default: 127.0.0.1, or host under [web].")
port_option = click.option("--port", type=click.IntRange(1, 65535), help="Default: 8000, or port under [web].")


@click.command()
@host_option
@port_option
def up(host: str | None, port: int | None) -> None:
    """Run every role, and start again any that ends."""
    settings = _begin("up")
    host, port = host or settings.web.host, port or settings.web.port
    supervisor.run_up(settings, host, port, _run_command, stop_signal(supervisor.STOP_SECONDS + 2))


@click.command()
@host_option
@port_option
def web(host: str | None, port: int | None) -> None:
    """Serve the pages, the API and the hooks. Runs no timer."""
    from webapp.server import serve

    settings = _begin("web")
    with open_store() as store:  # a database that cannot be used is refused here, in plain words
        note_earlier_use(store)
    serve(settings, host or settings.web.host, port or settings.web.port)


@click.command()
def timers() -> None:
    """Arm and poll the backends, scan, ask the gateways and tell the shop."""
    from jobs.roles.timers import run_timers

    _begin("timers")
    run_timers(open_store(), stop_signal())


@click.command()
def scheduler() -> None:
    """Queue RQ's jobs when they are due. Needs Redis."""
    from jobs.roles.scheduler import run_scheduler

    _begin("scheduler", needs_redis=True)
    run_scheduler(open_store(), stop_signal())


@click.command()
@click.option("--queue", type=click.Choice([TIMEOUTS, CHORES]), help="Only this one. Default: a process for each.")
def worker(queue: str | None) -> None:
    """Run RQ's jobs: timeouts, chores and tasks. Needs Redis."""
    settings = _begin("worker", needs_redis=True)
    if queue:
        from jobs.roles.worker import run_worker

        run_worker(open_store(), queue, stop_signal())
        return
    open_store().close()  # a database that cannot be used is refused here, in plain words
    roles = supervisor.worker_roles(settings)
    supervisor.supervise(settings, roles, _run_command, stop_signal(supervisor.STOP_SECONDS + 2))


def _run_command(arguments: supervisor.Arguments) -> None:
    main(arguments, prog_name="closeout")


def _begin(role: str, *, needs_redis: bool = False) -> Settings:
    settings = load_settings()
    if needs_redis and (advice := missing_redis(settings)):
        raise advice
    configure_logs(role, settings.log_format, settings.log_level)
    return settings

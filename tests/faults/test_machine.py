"""The machine misbehaves: its disk fills up, its clock jumps, and daylight saving begins and ends."""

import os
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from standardwebhooks import webhooks

from closeout.reconcile.runs import Status, Trigger, list_runs
from closeout.services.chores import chore_records
from tests.support.false_clock import FalseClock
from tests.support.installation import nothing_restarted
from tests.support.servers import PostgresServer, RedisServer
from tests.support.site import Site

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
MOMENT = timedelta(seconds=4)


@contextmanager
def running(database, home, environ=None, **settings):
    """`environ` is for Closeout and its database. No process may have been started again by the end."""
    with ExitStack() as stack:
        if database == "postgresql":
            postgres = PostgresServer(durable=True)
            postgres.popen_arguments["env"] = os.environ | (environ or {})
            settings["database_url"] = stack.enter_context(postgres).url()
        site = stack.enter_context(Site(home, redis_url=stack.enter_context(RedisServer()).url, **settings))
        site.host.environ |= environ or {}
        with nothing_restarted(site.host.up()):
            yield site


@pytest.mark.own_namespaces
def test_the_disk_fills_up(database, tmp_path, monkeypatch):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "disk", "/mnt"], check=True)
    disk = Path("/mnt")
    monkeypatch.setattr(tempfile, "tempdir", str(disk))  # where PostgreSQL gets its folder
    home = tmp_path / "home"
    home.symlink_to(tempfile.mkdtemp())
    with running(database, home) as site, site.through_an_outage():
        with suppress(OSError), (disk / "ballast").open("wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(4096))
        site.host.wait_for(lambda: site.traffic.refusals, "a write to be refused")
        site.shows("/backends", "The database's disk is full")
        site.host.wait_until_down("disk")
        site.wait_until_all_are_due()
        (disk / "ballast").unlink()
        site.recovers(f"disk full ({database})")


def test_the_clock_jumps_either_way_and_is_set_right(database, home):
    """The shop's clock stays true, so it also refuses every signature meanwhile."""
    with FalseClock() as clock, running(database, home, clock.environ) as site:
        for offset in (HOUR, -HOUR):
            with site.under_traffic(pauses=True):
                clock.set_off_by(offset)
                site.sign_in()  # a cookie that was signed in the future is refused
                site.shows("/pauses", "Closing is paused for all orders", "The clock jumped by")
                site.let_orders_come(10)
                site.shows("/failed?what=others", "The shop answered with HTTP status 401")
                clock.set_off_by(timedelta())
                site.let_orders_come(15)  # each process notices this jump too within a second, and pauses
                site.sign_in()
                site.recovers(f"clock off by {offset / HOUR:+} h")


def nights_run(site):
    """The business day of each nightly run, oldest first."""
    with site.host.world.store.read() as tx:
        runs = list_runs(tx, trigger=Trigger.NIGHTLY)
    return [run.day for run in reversed(runs) if run.status == Status.DONE]


def wait_for_chores_to_pass(site, instant):
    """By then, a nightly run that was due at that instant would have been queued too."""

    def passed():
        with site.host.world.store.read() as tx:
            inbox = chore_records(tx).get("inbox")
        return inbox and inbox.done_to > instant + timedelta(seconds=2)

    site.host.wait_for(passed, f"the chores of {instant}")


@pytest.mark.parametrize(
    "change", [datetime.fromisoformat(f"2027-{day}T01:00Z") for day in ("03-28", "10-31")], ids=["spring", "autumn"]
)
def test_daylight_saving_moves_no_timeout_and_each_night_has_one_run(database, home, monkeypatch, change):
    """The run is at 02:00, which Berlin skips in spring and has twice in autumn. The test skips the idle hours."""
    settings = {"timezone": "Europe/Berlin", "timers__clock_jump": "off", "reconcile__inbox_every": "1s"}
    days = [change.date() - DAY, change.date()]
    with FalseClock() as clock:
        shops_datetime = type("datetime", (datetime,), {"now": staticmethod(lambda tz: clock.now())})
        monkeypatch.setattr(webhooks, "datetime", shops_datetime)
        clock.set_to(change - 2 * HOUR)
        with running(database, home, clock.environ, now=clock.now, **settings) as site:
            site.host.place("overnight", seconds=86_400)
            clock.set_to(change - HOUR)
            wait_for_chores_to_pass(site, change - HOUR)
            clock.set_to(change - MOMENT)
            with site.under_traffic():
                wait_for_chores_to_pass(site, change)
                site.host.wait_for(lambda: nights_run(site), "the nightly run")
            assert nights_run(site) == days[:1]
            overnight = site.host.order("overnight")
            created_at, deadline = (datetime.fromisoformat(overnight[key]) for key in ("created_at", "deadline"))
            assert (overnight["state"], deadline - created_at) == ("pending", DAY)
            clock.set_to(deadline - MOMENT)
            assert datetime.fromisoformat(site.host.wait_until("overnight", "closed")["closed_at"]) >= deadline
            clock.set_to(change + DAY + HOUR)
            site.host.wait_for(lambda: len(nights_run(site)) > 1, "the next night's run")
            assert nights_run(site) == days

"""`closeout up` and single roles, as real processes."""

import json
import re
import signal
import socket
import stat
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from closeout.services.chores import chore_records
from closeout.services.tasks import get_task, start_task
from closeout.store.tables.services import chores
from jobs.private_redis import socket_path
from tests.support.commands import run
from tests.support.installation import Installation, descendants, is_running
from tests.support.servers import program, wait_for
from tests.support.world import SHOP


@pytest.fixture(autouse=True)
def _redis_is_installed():
    program("redis-server", "valkey-server")


def make_chore_due(shop, name):
    """Returns the role that then runs it."""

    def record():
        with shop.world.store.read() as tx:
            return chore_records(tx).get(name)

    shop.wait_for(record)
    with shop.world.store.write(SHOP) as tx:
        due = chores.update().where(chores.c.name == name)
        tx.conn.execute(due.values(done_to=tx.now - timedelta(days=1), not_before=tx.now, ended_at=None))
    return shop.wait_for(lambda: record().ended_at and record().run_by, f"{name} to run")


def run_task(shop):
    def task():
        with shop.world.store.read() as tx:
            return get_task(tx, task_id)

    with shop.world.store.write(SHOP) as tx:
        task_id = start_task(tx, "verify_audit", head=None)
    return shop.wait_for(lambda: task().ended_at and task().state, "the task")


def test_up_closes_orders_by_rq_tells_the_shop_runs_chores_and_leaves_nothing_behind(home, receiver):
    with Installation(home, log_format="json", timers__scan_wait="1m", **receiver.settings) as shop:
        up = shop.up()
        shop.place("订单-1")
        assert shop.wait_until("订单-1", "closed")["closed_by"] == "rq"
        shop.wait_for(lambda: receiver.types("订单-1") == ["order.closed"])
        assert make_chore_due(shop, "reconcile") == "worker"
        assert run_task(shop) == "done"
        assert stat.S_IMODE(socket_path(shop.world.store.settings).parent.stat().st_mode) == 0o700
        children = descendants(up.pid)
        assert shop.stop(up) == 0
        wait_for(lambda: not any(map(is_running, children)), what="the children to end")
        lines = [json.loads(line) for line in shop.log().splitlines()]
        assert ["订单-1"] in [line.get("order_no") for line in lines]
        assert not [line for line in lines if line["level"] == "error"]


@pytest.mark.slow
def test_with_no_redis_up_is_ready_and_scan_and_the_timers_role_do_the_work(home):
    with Installation(home, with_redis=False) as shop:
        shop.up()
        shop.place()
        assert shop.wait_until("A1", "closed")["closed_by"] == "scan"
        assert make_chore_due(shop, "reconcile") == "timers"
        assert run_task(shop) == "done"
        assert "apt install redis-server" in shop.log()
        assert shop.start("worker").wait(60) == 1


@pytest.mark.parametrize("command", ["up", "web"])
def test_a_busy_port_is_a_clear_error(home, command):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        ended = run(home, command, "--port", taken.getsockname()[1])
    assert ended.returncode == 1
    assert "Address already in use" in ended.stderr
    assert "--port" in ended.stderr
    assert "Traceback" not in ended.stderr


@pytest.mark.slow
def test_whatever_is_killed_is_started_again_and_all_die_with_up(home):
    with Installation(home, timers__scan_wait="1m", timers__catch_up="2s") as shop:
        up = shop.up()
        shop.place("before", seconds=8)
        killed = {pid for pid, command in descendants(up.pid).items() if not command.startswith("/bin/sh")}
        shop.kill(killed)
        shop.wait_for(lambda: not killed & descendants(up.pid).keys(), "the killed to be gone")
        shop.wait_for(lambda: shop.down("/healthz") == [], "the new web role")
        assert shop.wait_until("before", "closed")["closed_by"] == "rq"
        shop.wait_ready()
        children = descendants(up.pid)
        shop.stop(up, signal.SIGKILL)
        wait_for(lambda: not any(map(is_running, children)), what="the children to end")


@pytest.mark.slow
@pytest.mark.parametrize(("database", "command"), [("sqlite", "up"), ("postgresql", "up"), ("postgresql", "worker")])
def test_a_supervisor_has_no_thread_or_connection_for_its_forks_to_inherit(home, database_url, command):
    with Installation(home, database_url=database_url) as shop:
        supervisor = shop.start(command)

        def names():
            return {Path(f"/proc/{pid}/comm").read_text().strip() for pid in descendants(supervisor.pid)}

        shop.wait_for(lambda: {"worker timeouts", "worker chores"} <= names(), "the workers")
        shop.wait_for(lambda: shop.log().count("message=Started") >= 3, "the roles to start")
        open_files = [str(link.readlink()) for link in Path(f"/proc/{supervisor.pid}/fd").iterdir()]
        assert [name for name in open_files if re.search(r"^socket:|\.db(-wal|-shm)?$", name)] == []
        assert len(list(Path(f"/proc/{supervisor.pid}/task").iterdir())) == 1
        assert shop.stop(supervisor) == 0


@pytest.mark.slow
def test_roles_started_by_hand_share_a_private_redis_even_in_a_deep_folder(tmp_path):
    with Installation(tmp_path / ("deep" * 30), timers__scan_wait="1m") as shop:
        scheduler = shop.start("scheduler")
        shop.wait_for(lambda: any("-server" in command for command in descendants(scheduler.pid).values()))
        web = shop.web()
        shop.wait_for(lambda: shop.down() == ["timers", "worker", "rq", "scan"], "the first heartbeats")
        shop.start("timers")
        shop.start("worker")
        shop.wait_ready()
        shop.stop(scheduler, signal.SIGKILL)  # and with it the Redis that it ran
        shop.wait_for(lambda: shop.down() in (["scheduler", "rq"], ["scheduler"]))
        shop.place()
        shop.start("scheduler")
        assert shop.wait_until("A1", "closed")["closed_by"] == "rq"
        workers = descendants(web.pid)
        shop.stop(web, signal.SIGKILL)
        wait_for(lambda: not any(map(is_running, workers)), what="the web role's workers to end")


@pytest.mark.slow
def test_web_alone_runs_no_timer_but_reads_lazily(home):
    with Installation(home, backends="lazy") as shop:
        shop.web()
        for order_no in ("read", "unread"):
            shop.place(order_no, timeout_seconds=None, deadline=datetime(2020, 1, 1, tzinfo=UTC).isoformat())
        assert shop.order("read")["closed_by"] == "lazy"
        assert shop.world.state("unread") == "pending"
        assert {"timers", "scan"} <= set(shop.down())

"""Connections to PostgreSQL: few are held, and callers queue for them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest
from sqlalchemy import text

from closeout.errors import Unavailable
from closeout.store import pool
from tests.support import commands
from tests.support.installation import Installation
from tests.support.servers import PostgresServer, wait_for

_HELD = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND usename IS NOT NULL"


@pytest.fixture
def database():
    return "postgresql"


@pytest.fixture
def store(make_world):
    return make_world(database_connections=2).store


@pytest.fixture
def limited_store(make_world, postgres, database_url):
    """A store whose user may have only one connection. A limit does not bind the tests' own user."""
    user = database_url.rpartition("/")[2]
    postgres.execute(f"CREATE USER {user} CONNECTION LIMIT 1 IN ROLE pg_read_all_data")
    return make_world(database_url=database_url.replace("closeout@", f"{user}@")).store


def ask(store, sql="SELECT pg_backend_pid()"):
    with store.read() as tx:
        return tx.conn.scalar(text(sql))


def in_threads(count, work):
    with ThreadPoolExecutor(count) as threads:
        return [call.result() for call in [threads.submit(work) for _ in range(count)]]


def test_many_callers_with_short_work_share_a_few_connections(store, monkeypatch):
    monkeypatch.setattr(pool, "LONG_SECONDS", 60)
    monkeypatch.setattr(pool, "STALL_SECONDS", 60)

    used = in_threads(16, lambda: ask(store, "SELECT pg_backend_pid(), pg_sleep(0.005)"))

    assert len(set(used)) <= 2


def test_long_work_keeps_nobody_waiting_and_its_connections_are_closed_afterwards(store):
    all_hold_one = threading.Barrier(5, timeout=30)

    def hold():
        with store.read():
            return all_hold_one.wait()

    assert sorted(in_threads(5, hold)) == [0, 1, 2, 3, 4]
    wait_for(lambda: ask(store, _HELD) == 2)


def test_callers_that_hold_every_connection_can_each_take_a_second(store, monkeypatch):
    monkeypatch.setattr(pool, "MOST_EXTRA", 0)
    both_hold_one = threading.Barrier(2, timeout=30)

    def take_two():
        with store.read():
            both_hold_one.wait()
            return ask(store, "SELECT 1")

    assert in_threads(6, take_two) == [1] * 6


def test_connections_that_lie_idle_are_closed(store, monkeypatch):
    with store.read(), store.read():
        pass
    assert ask(store, _HELD) == 2

    monkeypatch.setattr(pool, "IDLE_SECONDS", 0)

    wait_for(lambda: ask(store, _HELD) == 1)


def test_a_caller_that_waits_too_long_is_told_that_the_database_is_busy(store, monkeypatch):
    monkeypatch.setattr(pool, "MOST_EXTRA", 0)
    monkeypatch.setattr(pool, "WAIT_SECONDS", 0.05)

    with store.read(), store.read(), pytest.raises(Unavailable, match="no connection to it is free"):
        in_threads(1, lambda: ask(store))


def test_callers_share_the_one_connection_that_a_full_server_leaves_them(limited_store):
    used = in_threads(8, lambda: ask(limited_store, "SELECT pg_backend_pid(), pg_sleep(0.005)"))

    assert len(set(used)) == 1


def test_a_server_that_stays_full_is_named_as_the_cause(limited_store, monkeypatch):
    monkeypatch.setattr(pool, "WAIT_SECONDS", 0.2)

    with limited_store.read(), pytest.raises(Unavailable, match="Raise its max_connections"):
        ask(limited_store)

    assert ask(limited_store, "SELECT 1") == 1


@pytest.mark.slow
def test_on_a_server_with_20_connections_no_call_fails_and_a_reconciliation_runs(home):
    # On a busy machine the run may find hundreds of these orders just overdue, which would hold it.
    no_brake = "[reconcile]\nbrake_orders = 10000"
    with (
        PostgresServer(options=["max_connections=20"]) as server,
        Installation(home, toml=no_brake, database_url=server.url()) as shop,
        ExitStack() as other_clients,
        ThreadPoolExecutor(16) as clients,
    ):
        for _ in range(6):
            other_clients.enter_context(psycopg.connect(server.url()))
        shop.up()
        shop.place("first")
        reconciled = threading.Event()

        def place_orders(client):
            placed = 0
            while placed < 20 or not reconciled.wait(0.2):
                shop.place(f"C{client}-{placed}")
                placed += 1
            return f"C{client}-{placed - 1}"

        last_orders = clients.map(place_orders, range(16))
        try:
            run = commands.run(home, "reconcile", database_url=server.url())
        finally:
            reconciled.set()

        assert run.returncode == 0, run.stderr
        for order_no in list(last_orders):
            shop.wait_until(order_no, "closed")
        assert "level=error" not in shop.log()

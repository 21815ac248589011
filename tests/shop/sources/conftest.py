import sqlite3
from contextlib import closing

import psycopg
import pytest

from closeout.shop.sources.polling import catch_up
from closeout.shop.sources.shards import ConfiguredSource, configured_sources
from closeout.shop.sources.status import source_status
from closeout.store import Actor
from closeout.timeouts.failures import retry
from tests.support.mysql import MariaDbServer, MySqlServer
from tests.support.shop_tables import ShopTables


@pytest.fixture(scope="session")
def mariadb():
    with MariaDbServer() as server:
        yield server


@pytest.fixture(scope="session")
def mysql():
    with MySqlServer() as server:
        yield server


@pytest.fixture
def kind():
    """Of the shop's database. A test that must hold on several is parametrised over it."""
    return "sqlite"


@pytest.fixture
def empty_shop(kind, request, tmp_path, clock):
    if kind == "sqlite":
        url = f"sqlite:///{tmp_path}/shop.db"
        conn = sqlite3.connect(tmp_path / "shop.db", isolation_level=None, check_same_thread=False)
        conn.execute("PRAGMA synchronous = OFF")
    elif kind == "postgresql":
        server = request.getfixturevalue("postgres")
        url = server.url(server.new_database())
        conn = psycopg.connect(url, autocommit=True)
    else:
        server = request.getfixturevalue(kind)
        name = server.new_database()
        url, conn = server.url(name), server.connect(name)
    with closing(conn):
        yield ShopTables(url, conn, clock)


@pytest.fixture
def shop(empty_shop):
    empty_shop.create()
    empty_shop.create_payments()
    return empty_shop


@pytest.fixture
def connect(make_world):
    """A world with these sources, which can also `read()` them and give their `source_status()`."""

    def make(section, *, others=None, **settings):
        world = make_world(sources={"shop": section, **(others or {})}, **settings)

        def status_of(name="shop"):
            with world.store.read() as tx:
                return source_status(tx, ConfiguredSource(tx.settings, name))

        world.read = lambda **options: catch_up(world.store, configured_sources(world.store.settings), **options)
        world.source_status = status_of
        world.close_without_a_poll = lambda: retry(world.store, [world.order().id], Actor.person("anna"))
        return world

    return make

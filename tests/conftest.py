import gc
import os
import shutil
from contextlib import ExitStack
from functools import cache, partial

import pytest
from hypothesis import HealthCheck, settings
from werkzeug.routing import Rule

from closeout.settings import settings_from
from closeout.store import Store
from closeout.store.store import SQLITE_FILE
from tests.support.desk import Desk
from tests.support.receiver import Receiver
from tests.support.servers import PostgresServer, RedisServer
from tests.support.world import MovableClock, World

pytest_plugins = ["tests.support.browser", "tests.support.brokers"]

# The tests' servers are on loopback, where a developer's own proxy cannot reach.
os.environ["no_proxy"] = f"127.0.0.1,localhost,{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')}"

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


def _compile_on_first_use(rule, append_unknown=True, compile_builder=Rule._compile_builder):
    """Most tests make a new app, and compiling the URL builders of all its routes would take longer than the test."""
    builder = cache(partial(compile_builder, rule, append_unknown))
    return lambda rule, /, **values: builder()(rule, **values)


Rule._compile_builder = _compile_on_first_use
gc.set_threshold(50_000)  # each test compiles its SQL anew, and that makes many short-lived objects


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The store and the rules run on both databases in the quick suite. For the rest, PostgreSQL is in the slow one."""
    for item in items:
        on_postgres = hasattr(item, "callspec") and item.callspec.params.get("database") == "postgresql"
        if on_postgres and item.path.parent.name not in ("store", "orders", "delivery"):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every server, so there a skip means that something went untested."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"A skip fails in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    """A server whose database `postgres.template` has Closeout's tables."""
    with PostgresServer() as server:
        server.template = server.new_database()
        Store.open(settings_from({"database_url": server.url(server.template)}, tmp_path_factory.mktemp("pg"))).close()
        yield server


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    home = tmp_path_factory.mktemp("sqlite")
    Store.open(settings_from({}, home)).close()
    return home / SQLITE_FILE


@pytest.fixture
def two_shards(monkeypatch):
    """A run divides its lines between two connections, however small its files are."""
    monkeypatch.setattr("closeout.reconcile.shards.SHARD_FROM_BYTES", 1)


@pytest.fixture
def redis_server():
    with RedisServer() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    """Runs a test on both databases. A module that needs only one overrides this fixture."""
    return request.param


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def database_url(database, home, request):
    """An empty database with Closeout's tables. None means the SQLite file in `home`."""
    if database == "sqlite":
        home.mkdir(exist_ok=True)
        shutil.copy(request.getfixturevalue("sqlite_template"), home)
        yield None
        return
    server = request.getfixturevalue("postgres")
    name = server.new_database(server.template)
    yield server.url(name)
    server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def clock():
    return MovableClock()


@pytest.fixture
def make_world(database_url, home, clock):
    """Takes settings as closeout.toml has them. Worlds of one test share a database; `clock=None` is real time."""
    with ExitStack() as stores:

        def make(clock=clock, **values):
            chosen = settings_from({"database_url": database_url, **values}, home)
            return World(stores.enter_context(Store.open(chosen, clock=clock)))

        yield make


@pytest.fixture
def world(make_world):
    return make_world()


@pytest.fixture
def desk(world, tmp_path):
    return Desk(world, tmp_path)


@pytest.fixture
def receiver():
    with Receiver() as endpoint:
        yield endpoint

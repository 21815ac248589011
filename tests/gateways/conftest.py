from contextlib import ExitStack, closing

import pytest

from closeout.gateways import open_gateway
from closeout.settings import settings_from
from tests.support.standins import STAND_INS
from tests.support.till import Till


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def database(request):
    return request.param


@pytest.fixture
def start():
    """Starts a stand-in of some kind, which runs until the test ends."""
    with ExitStack() as running:
        yield lambda kind: running.enter_context(STAND_INS[kind]())


@pytest.fixture(params=STAND_INS)
def remote(request, start):
    """Each gateway's stand-in in turn. `parametrize("remote", […], indirect=True)` picks some."""
    return start(request.param)


@pytest.fixture
def connect(remote, tmp_path):
    """Opens Closeout's client for the stand-in, with changes to its settings."""
    with ExitStack() as opened:

        def connect(**changes):
            account = remote.settings | {"requests_per_second": 10_000} | changes
            settings = settings_from({"accounts": {"main": account}}, tmp_path)
            return opened.enter_context(closing(open_gateway(settings, "main")))

        yield connect


@pytest.fixture
def gateway(connect):
    return connect()


@pytest.fixture
def early_queries():
    """An account's settings for them. Unless a module overrides this, its tests see only a close's calls."""
    return {"ask_early": "off"}


@pytest.fixture
def open_till(make_world, clock, early_queries):
    """An installation with an account for each stand-in that is named. Other keywords are settings."""

    def open_till(remotes, account=None, **settings):
        quick = {"requests_per_second": 10_000} | early_queries | (account or {})
        accounts = {name: remote.settings | quick for name, remote in remotes.items()}
        return Till(make_world(accounts=accounts, **settings), remotes, clock)

    return open_till


@pytest.fixture
def till(open_till, remote):
    return open_till({"main": remote})

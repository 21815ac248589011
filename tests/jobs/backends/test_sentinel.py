"""Redis behind Sentinel."""

import signal
from contextlib import ExitStack, closing
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from redis import Redis
from redis.sentinel import SentinelManagedSSLConnection

from closeout.errors import Invalid, Unavailable
from closeout.timers.backends import recent_losses
from jobs.redis_link import RedisLink
from jobs.redis_sentinel import client_from_sentinel_url
from tests.support.installation import Installation, nothing_restarted
from tests.support.servers import RedisServer, free_port, order_until, wait_for

PASSWORD, SENTINEL_PASSWORD = "s3cret/of@redis", "s3cret&of%41sentinel"
ON_REDIS = ("rq", "zset", "stream", "keyspace")


class SentinelServer(RedisServer):
    def __init__(self, master):
        super().__init__("--sentinel")
        (self.folder / "sentinel.conf").write_text(
            f"port {self.port}\nbind 127.0.0.1\nrequirepass {SENTINEL_PASSWORD}\n"
            f"sentinel monitor shop 127.0.0.1 {master.port} 1\nsentinel auth-pass shop {PASSWORD}\n"
            "sentinel down-after-milliseconds shop 2000\nsentinel failover-timeout shop 10000\n"
        )

    def command(self):
        return [self.program, "sentinel.conf", *self.options]

    def ask(self, *words):
        with Redis("127.0.0.1", self.port, password=SENTINEL_PASSWORD, protocol=2, decode_responses=True) as client:
            return client.execute_command("SENTINEL", *words)

    def url_for(self, master="shop", sentinel_password=SENTINEL_PASSWORD):
        """The first Sentinel in it is down."""
        addresses = f"127.0.0.1:{free_port()},127.0.0.1:{self.port}"
        login, query = f":{quote(PASSWORD, safe='')}", f"sentinel_password={quote(sentinel_password, safe='')}"
        return f"redis+sentinel://{login}@{addresses}/{master}/2?{query}"


def client_of(server):
    return Redis("127.0.0.1", server.port, db=2, password=PASSWORD)


@pytest.fixture
def servers():
    options = "--requirepass", PASSWORD, "--masterauth", PASSWORD, "--repl-diskless-sync-delay", "0"
    with ExitStack() as running:
        master = running.enter_context(RedisServer(*options))
        replica = running.enter_context(RedisServer(*options, "--replicaof", "127.0.0.1", str(master.port)))
        with client_of(replica) as client:
            wait_for(lambda: client.info("replication")["master_link_status"] == "up")
        yield SimpleNamespace(master=master, replica=replica, sentinel=running.enter_context(SentinelServer(master)))


@pytest.mark.slow
@pytest.mark.parametrize("how", ["killed", "planned"])
def test_each_order_closes_once_while_the_master_fails_over_and_every_backend_goes_on(how, servers, home):
    with Installation(home, backends=",".join(ON_REDIS), redis_url=servers.sentinel.url_for()) as shop:

        def fired():
            return [shop.api("/stats")["backends"][name]["fired"] for name in ON_REDIS]

        def armed_again():
            with shop.world.store.read() as tx:
                return {loss.backend for loss in recent_losses(tx) if loss.is_rearmed}

        up = shop.up()
        with nothing_restarted(up):
            unpaid = {f"A{n}": shop.place(f"A{n}", seconds=1 + n // 4)["deadline"] for n in range(32)}
            shop.place("far", seconds=3600)
            shop.world.pay("paid")
            shop.place("paid", seconds=3)
            shop.wait_until("A0", "closed")
            if how == "killed":
                servers.master.stop(signal.SIGKILL)
            else:
                servers.sentinel.ask("FAILOVER", "shop")
            for order_no, deadline in unpaid.items():
                assert shop.wait_until(order_no, "closed")["closed_at"] >= deadline
            shop.wait_for(lambda: armed_again() == set(ON_REDIS), "every backend to be armed again")
            before = fired()
            more = order_until(lambda: all(map(int.__gt__, fired(), before)), shop.place_and_see_closed, "more")
            shop.wait_ready()

        with client_of(servers.replica) as promoted:
            assert promoted.info("replication")["role"] == "master"
            (timers,) = promoted.keys("*:zset:due")
            assert promoted.zscore(timers, shop.world.order("far").id)
        assert all(shop.world.events(order_no) == ["order.closed"] for order_no in (*unpaid, *more))
        assert (shop.world.events("paid"), shop.world.state("far")) == (["order.paid"], "pending")
        assert shop.stop(up) == 0
        assert "Traceback" not in shop.log()
        assert "s3cret" not in shop.log()


@pytest.mark.slow
def test_a_wrong_master_or_password_is_answered_without_the_passwords(servers, make_world):
    for wrong in ({"master": "another"}, {"sentinel_password": "not-the-s3cret"}):
        with closing(RedisLink(make_world(redis_url=servers.sentinel.url_for(**wrong)).store)) as link:
            with pytest.raises(Unavailable, match=r"No Sentinel names a master.*sentinel_password") as refusal:
                link.epoch()
            assert "s3cret" not in str(refusal.value)


def test_the_url_gives_the_master_and_the_sentinels_each_their_own_login_and_both_the_tls_options():
    url = "rediss+sentinel://shop:p%40ss@one.internal,[::1]:5000/my%20master/3"
    pool = client_from_sentinel_url(f"{url}?sentinel_username=watch&sentinel_password=a%2541&ssl_ca_certs=/ca.pem")
    master = pool.connection_pool
    sentinels = [one.get_connection_kwargs() for one in master.sentinel_manager.sentinels]

    def picked(options):
        return [options[name] for name in ("username", "password", "db", "ssl_ca_certs")]

    assert (master.service_name, master.connection_class) == ("my master", SentinelManagedSSLConnection)
    assert picked(master.connection_kwargs) == ["shop", "p@ss", 3, "/ca.pem"]
    assert [(one["host"], one["port"]) for one in sentinels] == [("one.internal", 26379), ("::1", 5000)]
    assert picked(sentinels[0]) == ["watch", "a%41", 0, "/ca.pem"]


@pytest.mark.parametrize(
    "rest",
    ["127.0.0.1:1", "127.0.0.1:port/shop", "127.0.0.1:1,/shop", "127.0.0.1:1/shop/x", "127.0.0.1:1/shop?colour=red"],
)
def test_a_wrong_url_is_answered_with_the_right_form_and_without_its_password(make_rig, rest):
    with pytest.raises(Invalid, match=r"redis\+sentinel://.*/MASTER") as refusal:
        make_rig("zset", redis_url=f"redis+sentinel://:s3cret@{rest}").step()
    assert "s3cret" not in str(refusal.value)

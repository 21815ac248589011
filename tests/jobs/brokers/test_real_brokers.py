"""What holds for brokers alone, on real ones. tests/jobs/backends/ has what holds for every backend."""

from contextlib import closing

import pytest

from closeout.clock import host_ms
from closeout.errors import Unavailable
from closeout.settings import settings_from
from closeout.timers.arming import Timer
from jobs.backends import brokers
from jobs.backends import rabbitmq as rabbitmq_backend
from jobs.backends.rocketmq4_client import Cluster
from tests.support.rabbitmq import PASSWORD
from tests.support.servers import free_port, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:BlockingConnection is deprecated")]

DAY_MS = 86_400_000
also_on_rocketmq4 = pytest.mark.parametrize(
    "broker",
    ["rabbitmq", *(pytest.param(name, marks=pytest.mark.namespaced) for name in ("rocketmq", "rocketmq4"))],
    indirect=True,
)


@pytest.fixture
def arrivals(monkeypatch):
    """Every timer that comes out of a broker, whether or not it is due."""
    seen, unpack = [], brokers.unpack
    monkeypatch.setattr(brokers, "unpack", lambda body: seen.extend(unpack(body)) or unpack(body))
    return seen


@also_on_rocketmq4
def test_a_burst_of_100_000_fires_whole_in_batches_and_none_early(broker):
    backend = broker.backend()
    backend.epoch()
    due_ms = host_ms() + 1500
    backend.arm([Timer(key, due_ms) for key in range(100_000)])
    lags_ms = broker.firings(backend, 100_000)
    assert {timer.key for timer in lags_ms} == set(range(100_000))
    assert min(lags_ms.values()) >= 0


def test_the_broker_itself_holds_each_timer_until_it_is_due(broker, arrivals):
    backend = broker.backend()
    backend.epoch()
    timers = [Timer(step, host_ms() + step * 37) for step in range(60)]
    backend.arm([Timer(-1, host_ms() + 30 * DAY_MS), *timers])
    assert set(broker.firings(backend, 60)) == set(timers)
    assert sorted(arrivals) == timers  # each came out once, so none had to be sent round again


@also_on_rocketmq4
def test_a_frozen_broker_is_given_up_on_and_used_again_when_it_thaws(broker):
    backend = broker.backend(timeout="3s")
    epoch = broker.epoch_once_back(backend)
    broker.server.freeze()
    try:
        with pytest.raises(Unavailable, match="does not answer"):
            backend.arm([Timer(1, host_ms() + DAY_MS)])
    finally:
        broker.server.thaw()
    assert broker.epoch_once_back(backend) == epoch


def test_a_restart_keeps_timers_and_epoch_and_a_lost_disk_changes_the_epoch_for_every_process(broker):
    backend, elsewhere = broker.backend(), broker.backend()
    epoch = backend.epoch()
    timer = Timer(1, host_ms() + 17_000)
    backend.arm([timer])
    broker.server.stop()
    broker.server.start()
    assert broker.epoch_once_back(backend) == broker.epoch_once_back(elsewhere) == epoch
    assert timer in broker.firings(backend, 1)

    broker.server.lose_everything()
    assert broker.epoch_once_back(broker.backend()) == broker.epoch_once_back(elsewhere) != epoch


def test_rabbitmq_sends_a_delay_longer_than_its_cascade_round_again(rabbitmq, arrivals, monkeypatch):
    monkeypatch.setattr(rabbitmq_backend, "MAX_TICKS", 15)
    backend = rabbitmq.backend()
    backend.epoch()
    backend.poll(print, 0)
    timer = Timer(1, host_ms() + 4000)
    backend.arm([timer])
    assert rabbitmq.firings(backend, 1)[timer] >= 0
    assert len(arrivals) > 1


def test_rabbitmq_keeps_30_days_in_the_level_of_24_days(rabbitmq):
    rabbitmq.backend().arm([Timer(1, host_ms() + 30 * DAY_MS)])
    level = f"{rabbitmq.values['brokers']['rabbitmq_prefix']}.delay.{2**31}ms"
    with rabbitmq.server.channel() as channel:
        assert wait_for(lambda: channel.queue_declare(level, passive=True).method.message_count) == 1


def test_rabbitmq_makes_a_deleted_level_again_and_changes_the_epoch(rabbitmq):
    backend, elsewhere = rabbitmq.backend(), rabbitmq.backend()
    epoch = backend.epoch()
    assert elsewhere.epoch() == epoch
    with rabbitmq.server.channel() as channel:
        channel.queue_delete(f"{rabbitmq.values['brokers']['rabbitmq_prefix']}.delay.512ms")
    assert backend.epoch() == elsewhere.epoch() != epoch
    timer = Timer(1, host_ms() + 900)
    backend.arm([timer])
    assert timer in rabbitmq.firings(backend, 1)


def test_rabbitmq_drops_a_message_that_holds_no_timer(rabbitmq):
    backend = rabbitmq.backend()
    backend.epoch()
    with rabbitmq.server.channel() as channel:
        channel.basic_publish("", f"{rabbitmq.values['brokers']['rabbitmq_prefix']}.due", b"\xffhello")
    backend.arm([Timer(1, 0)])
    assert list(rabbitmq.firings(backend, 1)) == [Timer(1, 0)]


@pytest.mark.parametrize(("right", "wrong"), [(PASSWORD, "not-the-password"), ("%2F", "no-such-host")])
def test_rabbitmq_refusing_the_login_is_said_without_the_password(rabbitmq, right, wrong):
    rabbitmq.values["rabbitmq_url"] = rabbitmq.server.url.replace(right, wrong)
    with pytest.raises(Unavailable, match="refused the login") as refusal:
        rabbitmq.backend().epoch()
    assert PASSWORD not in str(refusal.value)
    assert wrong not in str(refusal.value)


def test_rabbitmq_names_a_queue_of_ours_that_someone_made_otherwise(rabbitmq):
    name = f"{rabbitmq.values['brokers']['rabbitmq_prefix']}.due"
    with rabbitmq.server.channel() as channel:
        channel.queue_declare(name, durable=True)
    with pytest.raises(Unavailable, match=f"406 .*{name}"):
        rabbitmq.backend().epoch()


@pytest.mark.namespaced
def test_rocketmq_reaches_a_far_timer_in_hops(rocketmq, arrivals):
    backend = rocketmq.backend(rocketmq_max_delay="2s")
    backend.poll(print, 0)
    timer = Timer(1, host_ms() + 8000)
    backend.arm([timer])
    assert rocketmq.firings(backend, 1)[timer] >= 0
    assert len(arrivals) > 1


@pytest.mark.namespaced
def test_rocketmq_refusing_a_hop_of_two_days_points_at_the_setting(rocketmq):
    with pytest.raises(Unavailable, match="the longest delay"):
        rocketmq.backend(rocketmq_max_delay="2d").arm([Timer(1, host_ms() + 30 * DAY_MS)])


@pytest.mark.namespaced
def test_rocketmq_without_the_topic_is_answered_with_the_command_that_makes_it(rocketmq):
    backend = rocketmq.backend(rocketmq_topic="never-made")
    for call in (backend.epoch, lambda: backend.poll(print, 0.1)):
        with pytest.raises(Unavailable, match=r"mqadmin updateTopic .* -t never-made -a \+message.type=DELAY"):
            call()


@pytest.mark.namespaced
def test_rocketmq4_reaches_a_delay_between_levels_in_hops_and_commits_what_has_fired(rocketmq4, arrivals):
    backend = rocketmq4.backend()
    backend.epoch()
    timer = Timer(1, host_ms() + 7000)
    backend.arm([timer, Timer(2, host_ms() + 30 * DAY_MS)])
    assert rocketmq4.firings(backend, 1)[timer] >= 0
    assert arrivals in ([timer] * 2, [timer] * 3)  # after 5 s, and then 1 s at a time
    again = []
    rocketmq4.backend().poll(again.extend, 0)
    assert again == []


@pytest.mark.namespaced
def test_rocketmq4_reads_the_brokers_own_levels_through_whichever_name_server_answers(rocketmq4):
    name_servers = [rocketmq4.values["rocketmq4_name_servers"], *(f"127.0.0.1:{free_port()}" for _ in range(9))]
    settings = settings_from(rocketmq4.values | {"rocketmq4_name_servers": ";".join(name_servers)}, rocketmq4.home)
    with closing(Cluster(settings)) as cluster:
        levels_ms = cluster.brokers()["broker-a"].levels_ms()
    assert (len(levels_ms), levels_ms[:2], levels_ms[-2:]) == (19, [1000, 5000], [7_200_000, DAY_MS])


@pytest.mark.namespaced
def test_rocketmq4_without_the_topic_is_answered_with_the_command_that_makes_it(rocketmq4):
    with pytest.raises(Unavailable, match=r"mqadmin updateTopic .* -t never-made$"):
        rocketmq4.backend(rocketmq_topic="never-made").epoch()

"""What a person is told when a broker cannot be used. None of this needs one."""

import os
import socket
import subprocess
import sys

import pytest

from closeout.errors import Invalid, Unavailable
from closeout.settings import settings_from
from closeout.timers.arming import Timer
from jobs.backends.rabbitmq import RabbitMq
from jobs.backends.rocketmq import RocketMq
from jobs.backends.rocketmq4 import RocketMq4
from tests.support.servers import free_port

PASSWORD = "hunter2"
every_broker = pytest.mark.parametrize("kind", [RabbitMq, RocketMq, RocketMq4])


def at_port(port, home):
    values = {"rabbitmq_url": f"amqp://shop:{PASSWORD}@127.0.0.1:{port}", "rocketmq_endpoint": f"127.0.0.1:{port}"}
    values["rocketmq4_name_servers"] = f"127.0.0.1:{port}"
    return settings_from({**values, "brokers": {"timeout": "300ms"}}, home)


def refusals(backend):
    """What each call that needs the server raises."""
    raised = []
    for call in (backend.epoch, lambda: backend.arm([Timer(1, 0)]), lambda: backend.poll(print, 0.1)):
        with pytest.raises(Unavailable) as refusal:
            call()
        assert PASSWORD not in str(refusal.value)
        raised.append(refusal.value)
    backend.close()
    return raised


@pytest.mark.parametrize(
    "url",
    [
        None,
        "127.0.0.1:1",
        f"http://shop:{PASSWORD}@127.0.0.1:1",
        f"amqp://shop:{PASSWORD}@",
        f"amqp://127.0.0.1:{PASSWORD}/x@127.0.0.1:1",
        f"amqp://127.0.0.1:1/{PASSWORD}@127.0.0.1:1",
        "amqp://127.0.0.1:1/?no_such_option=1",
    ],
)
def test_a_wrong_rabbitmq_url_is_answered_with_the_right_form(url, tmp_path):
    for refusal in refusals(RabbitMq(settings_from({"rabbitmq_url": url}, tmp_path))):
        assert "CLOSEOUT_RABBITMQ_URL, written as amqp://" in str(refusal)


@pytest.mark.parametrize("endpoint", [None, "127.0.0.1", f"shop:{PASSWORD}@127.0.0.1:1", "amqp://127.0.0.1:1"])
def test_a_wrong_rocketmq_endpoint_is_answered_with_the_right_form(endpoint, tmp_path):
    for refusal in refusals(RocketMq(settings_from({"rocketmq_endpoint": endpoint}, tmp_path))):
        assert "HOST:8081" in str(refusal)


@pytest.mark.parametrize("addresses", [None, ";", "127.0.0.1", f"127.0.0.1:1;shop:{PASSWORD}@127.0.0.1:1"])
def test_wrong_name_servers_are_answered_with_the_right_form(addresses, tmp_path):
    for refusal in refusals(RocketMq4(settings_from({"rocketmq4_name_servers": addresses}, tmp_path))):
        assert "HOST:9876" in str(refusal)


@every_broker
def test_a_port_where_nothing_listens_is_named(kind, tmp_path):
    port = free_port()
    for refusal in refusals(kind(at_port(port, tmp_path))):
        assert f"127.0.0.1:{port} does not answer" in str(refusal)


@every_broker
def test_a_server_that_accepts_and_stays_silent_is_given_up_on(kind, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for refusal in refusals(kind(at_port(silent.getsockname()[1], tmp_path))):
            assert "does not answer" in str(refusal)


@pytest.mark.parametrize(
    ("kind", "module", "extra"), [(RabbitMq, "pika", "rabbitmq"), (RocketMq, "rocketmq", "rocketmq")]
)
def test_a_missing_client_is_answered_with_the_line_that_installs_it(kind, module, extra, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    for refusal in refusals(kind(at_port(free_port(), tmp_path))):
        assert f'pip install "closeout[{extra}]"' in str(refusal)


def test_one_rocketmq_key_without_the_other_is_refused(tmp_path):
    with pytest.raises(Invalid, match="both rocketmq_access_key and rocketmq_secret_key"):
        settings_from({"brokers": {"rocketmq_access_key": "shop"}}, tmp_path)


def test_clients_load_late_and_rocketmqs_leaves_the_home_folder_alone(tmp_path):
    script = """
import sys, jobs.backends.rabbitmq, jobs.backends.rocketmq
assert not {"pika", "grpc", "rocketmq"} & set(sys.modules)
import jobs.backends.rocketmq_client
assert "rocketmq.v5" not in sys.modules  # the part that logs to a file and looks for its own address
"""
    subprocess.run([sys.executable, "-c", script], env={**os.environ, "HOME": str(tmp_path)}, check=True)
    assert list(tmp_path.iterdir()) == []

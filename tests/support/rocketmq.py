"""A real RocketMQ 5 name server, broker and proxy, run from Apache's Maven artefacts. It also serves `rocketmq4`.

Some of its ports listen on every interface whatever the settings say, so it starts only where loopback is the only
one. Call `libraries()` outside, where Maven can fetch, and then run the work under `namespace.isolated`.
"""

import json
import shutil
import signal
import socket
from contextlib import closing, suppress

from closeout.errors import Unavailable
from closeout.settings import settings_from
from jobs.backends.rocketmq4_client import DEFAULT_LEVELS
from jobs.backends.rocketmq_client import ProxyConnection
from tests.support.companion import WithCompanion
from tests.support.maven import class_path
from tests.support.namespace import only_loopback
from tests.support.servers import Server, free_port, program

VERSION = "5.3.3"
TOPICS = [f"closeout-{number}" for number in range(100)]


def libraries():
    program("java")
    return class_path(*(f"org.apache.rocketmq:rocketmq-{part}:{VERSION}" for part in ("namesrv", "proxy")))


class JavaServer(Server):
    def __init__(self):
        assert only_loopback(), "RocketMQ may run only in a network namespace that has nothing but loopback"
        self.class_path = libraries()
        super().__init__()
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")

    def java(self, heap_mib, main, *arguments):
        quick_start = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", f"-Xmx{heap_mib}m"]
        folders = [f"-D{name}={self.folder}" for name in ("user.home", "rocketmq.home.dir", "java.io.tmpdir")]
        no_dns = f"-Djdk.net.hosts.file={self.folder / 'hosts'}"
        return [
            "java",
            *quick_start,
            *folders,
            no_dns,
            "-cp",
            self.class_path,
            f"org.apache.rocketmq.{main}",
            *arguments,
        ]

    def write_properties(self, name, **values):
        (self.folder / name).write_text("".join(f"{key}={value}\n" for key, value in values.items()))


class NameServer(JavaServer):
    stop_signal = signal.SIGKILL  # it keeps nothing

    def command(self):
        self.write_properties("namesrv.conf", bindAddress="127.0.0.1", listenPort=self.port)
        return self.java(128, "namesrv.NamesrvStartup", "-c", "namesrv.conf")


class RocketMqServer(WithCompanion, JavaServer):
    """The broker and the proxy, in one process."""

    def __init__(self):
        super().__init__()
        self.companion = NameServer()
        self.endpoint = f"127.0.0.1:{self.port}"
        self.unused_topics = iter(TOPICS)
        self.store = self.folder / "store"
        proxy = {"rocketMQClusterName": "DefaultCluster", "localServeAddr": "127.0.0.1"}
        proxy["topicRouteServiceCacheRefreshSeconds"] = 1  # or a route that was missing stays so for 20 s
        ports = {"grpcServerPort": self.port, "remotingListenPort": free_port()}
        (self.folder / "rmq-proxy.json").write_text(json.dumps(proxy | ports))
        self.write_properties(
            "broker.conf",
            brokerClusterName="DefaultCluster",
            brokerName="broker-a",
            brokerIP1="127.0.0.1",
            bindAddress="127.0.0.1",
            listenPort=10911,  # the namespace is ours, and the broker also takes the port two below
            haListenPort=10912,
            storePathRootDir=self.store,
            mappedFileSizeCommitLog=16 << 20,
            mappedFileSizeTimerLog=16 << 20,
            messageIndexEnable="false",
            messageDelayLevel=f"{DEFAULT_LEVELS} 1d",  # the 18, and one more as an owner may add
            registerNameServerPeriod=10_000,
        )
        self.create_topics()

    def create_topics(self):
        """What `mqadmin updateTopic -a +message.type=DELAY` stores, without a JVM's start for each."""
        shape = {"readQueueNums": 2, "writeQueueNums": 2, "perm": 6, "attributes": {"message.type": "DELAY"}}
        (self.store / "config").mkdir(parents=True)
        topics = {"topicConfigTable": {name: {"topicName": name, **shape} for name in TOPICS}}
        (self.store / "config" / "topics.json").write_text(json.dumps(topics))

    def command(self):
        files = ["-pc", "rmq-proxy.json", "-bc", "broker.conf"]
        return self.java(512, "proxy.ProxyStartup", "-pm", "local", "-n", f"127.0.0.1:{self.companion.port}", *files)

    def is_ready(self):
        """The port opens before the name server knows the broker's topics."""
        values = {"rocketmq_endpoint": self.endpoint, "brokers": {"rocketmq_topic": TOPICS[0]}}
        with suppress(Unavailable), closing(ProxyConnection(settings_from(values, self.folder))) as proxy:
            return super().is_ready() and proxy.brokers()

    def settings(self):
        """Settings for a topic and a group that no other test uses."""
        name = next(self.unused_topics)
        addresses = {"rocketmq_endpoint": self.endpoint, "rocketmq4_name_servers": f"127.0.0.1:{self.companion.port}"}
        return {**addresses, "brokers": {"rocketmq_topic": name, "rocketmq_group": name}}

    def lose_everything(self):
        """Crash, and come back with an empty disk on which the topics were made again."""
        self.stop(signal.SIGKILL)
        shutil.rmtree(self.store)
        self.create_topics()
        self.start()

"""RocketMQ 4's hops, and the parts of its protocol that the tests' one broker does not show."""

import struct
import subprocess
from collections import Counter

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from closeout.settings.sections import Brokers
from jobs.backends import arming
from jobs.backends.rocketmq4 import RocketMq4, next_level
from jobs.backends.rocketmq4_client import DEFAULT_LEVELS, Request, bodies_in, encode, masters_in, parse_levels
from jobs.loops import Process
from tests.support.rocketmq import libraries

MINUTE_MS, DAY_MS = 60_000, 86_400_000
LEVELS_MS = parse_levels(DEFAULT_LEVELS)


def hops_ms(delay_ms, levels_ms=LEVELS_MS):
    hops = []
    while level := next_level(delay_ms - sum(hops), levels_ms):
        hops.append(levels_ms[level - 1])
    return hops


@given(st.integers(0, 30 * DAY_MS))
@example(30 * DAY_MS)
def test_hops_end_in_the_second_after_the_timer_and_never_before_it(delay_ms):
    assert 0 <= sum(hops_ms(delay_ms)) - delay_ms < 1000


def test_the_usual_timeouts_take_few_hops():
    assert len(LEVELS_MS) == 18
    assert hops_ms(30 * MINUTE_MS - 200) == [30 * MINUTE_MS]
    assert hops_ms(15 * MINUTE_MS - 200) == [10 * MINUTE_MS, 5 * MINUTE_MS]
    assert hops_ms(DAY_MS) == [120 * MINUTE_MS] * 12
    assert hops_ms(-5) == []


def test_an_owners_levels_may_be_in_any_order_and_lack_short_ones():
    assert hops_ms(DAY_MS + 7000, parse_levels("1m 1d 5s")) == [DAY_MS, 5000, 5000]


def test_only_masters_that_read_and_write_are_used():
    route = (
        b'{"brokerDatas":[{"brokerAddrs":{0:"10.0.0.1:10911",1:"10.0.0.2:10911"},"brokerName":"a"},'
        b'{"brokerAddrs":{1:"10.0.0.4:10911"},"brokerName":"no master"},'
        b'{"brokerAddrs":{"0":"10.0.0.5:10911"},"brokerName":"draining"}],"queueDatas":'
        b'[{"brokerName":"a","perm":6},{"brokerName":"no master","perm":6},{"brokerName":"draining","perm":4}]}'
    )
    assert masters_in(route) == {"a": "10.0.0.1:10911"}


def test_a_body_is_found_whether_its_hosts_addresses_are_ipv4_or_ipv6():
    def stored(flags, address_bytes, body):
        rest = bytes(32) + struct.pack(">I", flags) + bytes(36 + address_bytes) + struct.pack(">I", len(body)) + body
        return struct.pack(">I", 4 + len(rest) + 4) + rest + b"\x01t\0\0"

    assert list(bodies_in(stored(0, 8, b"1:2") + stored(16, 20, b"3:4") + stored(48, 32, b"5:6"))) == [
        b"1:2",
        b"3:4",
        b"5:6",
    ]


@pytest.mark.parametrize("database", ["sqlite"])
def test_only_the_process_that_arms_it_pulls_its_messages(make_world, monkeypatch):
    polls = Counter()
    monkeypatch.setattr(arming, "POLL_SECONDS", 0)
    monkeypatch.setattr(RocketMq4, "epoch", lambda backend: "same")
    monkeypatch.setattr(RocketMq4, "arm", lambda backend, timers: None)
    monkeypatch.setattr(RocketMq4, "poll", lambda backend, fire, wait_seconds: polls.update([backend]))
    world = make_world(backends="rocketmq4")
    first, second = (arming.BackendLoops(Process(world.store, "timers"), "rocketmq4") for _ in range(2))
    for loop in (*first.loops(), *second.loops()):
        loop.step()
    assert polls == {first.backend: 1}


SIGN_AGAIN = """
import java.nio.ByteBuffer;
import org.apache.rocketmq.acl.common.*;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

public class SignAgain {
    public static void main(String[] keys) throws Exception {
        System.in.readNBytes(4);
        RemotingCommand request = RemotingCommand.decode(ByteBuffer.wrap(System.in.readAllBytes()));
        System.out.println(request.getExtFields().remove("Signature"));
        new AclClientRPCHook(new SessionCredentials(keys[0], keys[1])).doBeforeRequest("", request);
        System.out.println(request.getExtFields().get("Signature"));
    }
}
"""


@pytest.mark.slow
def test_a_request_is_signed_as_apaches_java_client_signs_it(tmp_path):
    (tmp_path / "SignAgain.java").write_text(SIGN_AGAIN)
    keys = Brokers(rocketmq_access_key="the-shop", rocketmq_secret_key="12345678")
    frame = encode(Request.SEND, {"topic": "t", "queueId": 0, "properties": "DELAY\x013\x02"}, b"1:2", keys)
    java = ["java", f"-Duser.home={tmp_path}", "-XX:TieredStopAtLevel=1", "-cp", libraries(), "SignAgain.java"]
    done = subprocess.run([*java, "the-shop", "12345678"], cwd=tmp_path, input=frame, capture_output=True, check=True)
    ours, theirs = done.stdout.splitlines()[-2:]
    assert ours == theirs
    assert theirs in frame

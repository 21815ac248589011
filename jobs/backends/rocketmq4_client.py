"""Sending and pulling messages over RocketMQ's remoting protocol, which is the only one that version 4 speaks.

Apache's Python client for it wraps a C++ library that pip cannot install, so the few requests needed are written here.
A frame is its length, the length of a JSON header, that header, and a body.
"""

import base64
import hmac
import json
import random
import re
import socket
import struct
import time
import uuid
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from closeout.clock import host_ms
from closeout.errors import Unavailable
from closeout.settings import Settings
from closeout.settings.sections import Brokers

DEFAULT_LEVELS = "1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h"
ROUTE_SECONDS = 10
PULL_MESSAGES = 32  # the most that a broker hands over at once

_CLIENT_VERSION = 293  # 4.4.0, in RocketMQ's numbering
_QUEUE = 0  # one queue on each broker is enough, since one process reads them all
_MASTER = "0"
_HAS_SUBSCRIPTION = 4  # a pull's flag: it names its own tags, so the consumer need not register
_IPV6_FLAGS = (16, 32)  # a message's flags: its sender's address, or its broker's, is 12 bytes longer
_MAX_FRAME_BYTES = 16 << 20
_UNIT_MS = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_ADDRESS = re.compile(r"(?P<host>[\w.-]+|\[[0-9a-fA-F:]+\]):(?P<port>\d{1,5})", re.ASCII)


class Request(IntEnum):
    SEND = 10
    PULL = 11
    READ_OFFSET = 14
    COMMIT_OFFSET = 15
    READ_CONFIG = 26
    READ_ROUTE = 105


class Status(IntEnum):
    OK = 0
    NOT_FLUSHED = 10
    NO_SLAVE = 11
    SLAVE_IS_LATE = 12
    NO_TOPIC = 17
    NOTHING_NEW = 19
    PULL_AGAIN = 20
    OFFSET_MOVED = 21
    NO_OFFSET = 22


# With any of these, the master has the message.
_STORED = (Status.OK, Status.NOT_FLUSHED, Status.NO_SLAVE, Status.SLAVE_IS_LATE)


class Reply(NamedTuple):
    status: int
    remark: str
    fields: dict[str, str]
    body: bytes


def encode(request: Request, fields: Mapping[str, object], body: bytes, options: Brokers) -> bytes:
    """Return a request's frame, signed if there are keys."""
    texts = {name: str(value) for name, value in fields.items()}
    if (key := options.rocketmq_access_key) and (secret := options.rocketmq_secret_key):
        texts["AccessKey"] = key.get_secret_value()
        signed = "".join(texts[name] for name in sorted(texts)).encode() + body
        texts["Signature"] = base64.b64encode(hmac.digest(secret.get_secret_value().encode(), signed, "sha1")).decode()
    common = {"language": "PYTHON", "version": _CLIENT_VERSION, "opaque": 0, "flag": 0}
    header = json.dumps({"code": request, **common, "extFields": texts}).encode()
    return struct.pack(">II", 4 + len(header) + len(body), len(header)) + header + body


class _Connection:
    """A connection to a name server or a broker, with one request under way at a time."""

    def __init__(self, address: str, options: Brokers) -> None:
        self.address = address
        self._options = options
        self._socket: socket.socket | None = None

    def call(self, request: Request, fields: Mapping[str, object], body: bytes = b"") -> Reply:
        timeout_seconds = self._options.timeout.total_seconds()
        give_up_at = time.monotonic() + timeout_seconds
        try:
            if self._socket is None:
                host, _, port = self.address.rpartition(":")
                self._socket = socket.create_connection((host.strip("[]"), int(port)), timeout_seconds)
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._socket.settimeout(timeout_seconds)
            self._socket.sendall(encode(request, fields, body, self._options))
            length, header_length = struct.unpack(">II", _receive(self._socket, 8, give_up_at))
            if not header_length + 4 <= length <= _MAX_FRAME_BYTES:
                raise ValueError("not a RocketMQ frame")
            frame = _receive(self._socket, length - 4, give_up_at)
            header = json.loads(frame[:header_length])
        except (OSError, ValueError):
            self.close()
            raise _unreachable(self.address) from None
        return Reply(header["code"], header.get("remark", ""), header.get("extFields", {}), frame[header_length:])

    def check(self, reply: Reply, *expected: Status) -> Reply:
        if reply.status in expected:
            return reply
        if reply.status == Status.NO_TOPIC:
            raise Unavailable(
                "rocketmq4_topic",
                "RocketMQ at %(address)s has no topic %(topic)s. Make it with: mqadmin updateTopic -n NAME_SERVER"
                " -c CLUSTER -t %(topic)s",
                address=self.address,
                topic=self._options.rocketmq_topic,
            )
        remark = reply.remark
        if key := self._options.rocketmq_access_key:
            remark = remark.replace(key.get_secret_value(), "***")
        raise Unavailable(
            "rocketmq4_refused",
            "RocketMQ at %(address)s refused a request (%(reply)s). Check the group and the keys under [brokers], and"
            " the broker's own log.",
            address=self.address,
            reply=f"{reply.status} {remark}"[:200],
        )

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None


def _receive(connection: socket.socket, count: int, give_up_at: float) -> bytes:
    received = bytearray()
    while len(received) < count:
        connection.settimeout(max(give_up_at - time.monotonic(), 0.001))
        if not (chunk := connection.recv(count - len(received))):
            raise ConnectionResetError
        received += chunk
    return bytes(received)


def _unreachable(address: str) -> Unavailable:
    return Unavailable(
        "rocketmq4_unreachable",
        "RocketMQ at %(address)s does not answer. Check that it runs, that CLOSEOUT_ROCKETMQ4_NAME_SERVERS names the"
        " name servers, and that this host can reach each broker's brokerIP1.",
        address=address,
    )


def parse_levels(levels: str) -> list[int]:
    """Return the delays in ms of a broker's `messageDelayLevel`. The first is that of level 1."""
    return [int(count) * _UNIT_MS[unit] for count, unit in re.findall(r"(\d+)([smhd])", levels)]


class Pulled(NamedTuple):
    bodies: list[bytes]
    next_offset: int


class Broker(_Connection):
    """The master of one broker that holds the topic."""

    def __init__(self, address: str, options: Brokers) -> None:
        super().__init__(address, options)
        self._group = _in_namespace(options, options.rocketmq_group)
        self._queue = {"topic": _in_namespace(options, options.rocketmq_topic), "queueId": _QUEUE}
        self._consumer = {"consumerGroup": self._group, **self._queue}
        self._levels_ms: list[int] = []

    def levels_ms(self) -> list[int]:
        """Return the broker's delay levels, which its owner may have changed. If it will not say, the default ones."""
        if not self._levels_ms:
            own = re.search(rb"^messageDelayLevel=(.*)", self.call(Request.READ_CONFIG, {}).body, re.MULTILINE)
            self._levels_ms = (own and parse_levels(own[1].decode())) or parse_levels(DEFAULT_LEVELS)
        return self._levels_ms

    def send(self, level: int, body: bytes) -> int:
        """Send a message with a delay level, or 0 for none. Return its offset, which is in the topic only for 0."""
        properties = {"UNIQ_KEY": uuid.uuid4().hex.upper(), "WAIT": "true"} | ({"DELAY": str(level)} if level else {})
        fields = {
            "producerGroup": self._group,
            **self._queue,
            "defaultTopic": self._queue["topic"],  # so that the broker makes no topic of its own accord
            "defaultTopicQueueNums": 1,
            "sysFlag": 0,
            "flag": 0,
            "bornTimestamp": host_ms(),
            "reconsumeTimes": 0,
            "properties": "".join(f"{name}\x01{value}\x02" for name, value in properties.items()),
        }
        return int(self.check(self.call(Request.SEND, fields, body), *_STORED).fields["queueOffset"])

    def pull(self) -> Pulled | None:
        """Return the messages after the group's offset, or None if there are none. They come again until committed."""
        committed = self.check(self.call(Request.READ_OFFSET, self._consumer), Status.OK, Status.NO_OFFSET)
        fields = {
            **self._consumer,
            "queueOffset": committed.fields["offset"] if committed.status == Status.OK else 0,
            "maxMsgNums": PULL_MESSAGES,
            "sysFlag": _HAS_SUBSCRIPTION,
            "subscription": "*",
            "expressionType": "TAG",
            "subVersion": 0,
            "commitOffset": 0,
            "suspendTimeoutMillis": 0,
        }
        reply = self.call(Request.PULL, fields)
        if reply.status in (Status.NOTHING_NEW, Status.PULL_AGAIN):
            return None
        self.check(reply, Status.OK, Status.OFFSET_MOVED)  # it moves when the broker has deleted old messages
        return Pulled(list(bodies_in(reply.body)), int(reply.fields["nextBeginOffset"]))

    def commit(self, offset: int) -> None:
        self.check(self.call(Request.COMMIT_OFFSET, {**self._consumer, "commitOffset": offset}), Status.OK)


def bodies_in(messages: bytes) -> Iterator[bytes]:
    """Yield the body of each message in a pull's answer, where they stand as in the broker's commit log."""
    start = 0
    while start < len(messages):
        size, flags = struct.unpack_from(">I32xI", messages, start)
        length_at = start + 84 + sum(12 for flag in _IPV6_FLAGS if flags & flag)
        (length,) = struct.unpack_from(">I", messages, length_at)
        yield messages[length_at + 4 : length_at + 4 + length]
        start += size


def _in_namespace(options: Brokers, name: str) -> str:
    return f"{options.rocketmq_namespace}%{name}" if options.rocketmq_namespace else name


class Cluster:
    """One thread's connections to the brokers that hold the topic. After any error, close it and make another."""

    def __init__(self, settings: Settings) -> None:
        self._options = settings.brokers
        addresses = re.findall(r"[^;,\s]+", settings.rocketmq4_name_servers or "")
        if not addresses or not all(map(_ADDRESS.fullmatch, addresses)):
            raise Unavailable(
                "rocketmq4_name_servers",
                "The backend rocketmq4 needs CLOSEOUT_ROCKETMQ4_NAME_SERVERS: the name servers' addresses, written as"
                " HOST:9876, with a semicolon between two.",
            )
        # Shuffled, so that a name server which hangs is not the first to be asked after every error.
        self._name_servers = [_Connection(one, self._options) for one in random.sample(addresses, len(addresses))]
        self._brokers: dict[str, Broker] = {}
        self._route_expires_at = 0.0

    def brokers(self) -> dict[str, Broker]:
        """Return the masters that hold the topic, by name. There is at least one."""
        if time.monotonic() > self._route_expires_at:
            addresses = self._read_route()
            known = {broker.address: broker for broker in self._brokers.values()}
            self._brokers = {name: known.get(at) or Broker(at, self._options) for name, at in addresses.items()}
            for gone in known.keys() - addresses.values():
                known[gone].close()
            self._route_expires_at = time.monotonic() + ROUTE_SECONDS
        return self._brokers

    def close(self) -> None:
        for connection in (*self._name_servers, *self._brokers.values()):
            connection.close()

    def _read_route(self) -> dict[str, str]:
        """Return the masters' addresses from the first name server that knows any, and ask that one first next time."""
        for _ in self._name_servers[1:]:
            try:
                return self._ask(self._name_servers[0])
            except Unavailable:
                self._name_servers.append(self._name_servers.pop(0))
        return self._ask(self._name_servers[0])

    def _ask(self, name_server: _Connection) -> dict[str, str]:
        topic = _in_namespace(self._options, self._options.rocketmq_topic)
        reply = name_server.call(Request.READ_ROUTE, {"topic": topic})
        if not (masters := masters_in(name_server.check(reply, Status.OK).body)):
            raise Unavailable(
                "rocketmq4_no_master",
                "RocketMQ at %(address)s knows no master that can read and write the topic %(topic)s. Check that the"
                " brokers run, and that the topic's perm is 6.",
                address=name_server.address,
                topic=topic,
            )
        return masters


def masters_in(route: bytes) -> dict[str, str]:
    """Return the address of each master that can read and write the topic, by its broker's name."""
    described = json.loads(re.sub(rb"([{,])(\d+):", rb'\1"\2":', route))  # version 4 leaves numeric keys unquoted
    usable = {one["brokerName"] for one in described["queueDatas"] if one["perm"] & 6 == 6}
    brokers = {one["brokerName"]: one["brokerAddrs"].get(_MASTER) for one in described["brokerDatas"]}
    return {name: address for name, address in sorted(brokers.items()) if address and name in usable}

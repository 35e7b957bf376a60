"""A small Remoting client, for tests and benchmarks that want no client library in between."""

import json
import socket
import struct
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

# Request codes.
PULL = 11
QUERY_OFFSET = 14
COMMIT_OFFSET = 15
UPDATE_TOPIC = 17
MAX_OFFSET = 30
HEARTBEAT = 34
SEND_BACK = 36
GET_ROUTE = 105
GET_CLUSTER = 106
UPDATE_GROUP = 200
SEND = 310

# Reply codes.
BUSY = 2
PULL_AGAIN = 20

_TIMEOUT_SECONDS = 60
_PIPELINED = 200
_IS_RESPONSE = 1
# Older clients may not read static topics.
_JAVA_5 = {"language": "JAVA", "version": 479}


@dataclass
class Request:
    code: int
    fields: Mapping[str, object] = field(default_factory=dict)
    body: bytes = b""

    def encode(self) -> bytes:
        texts = {name: str(value) for name, value in self.fields.items()}
        head = {"code": self.code, **_JAVA_5, "opaque": 0, "flag": 0, "extFields": texts}
        header = json.dumps(head).encode()
        sizes = struct.pack(">II", 4 + len(header) + len(self.body), len(header))
        return sizes + header + self.body


class Reply(NamedTuple):
    code: int
    remark: str | None
    fields: dict[str, str]
    body: bytes


def dial(address: str, timeout: float = _TIMEOUT_SECONDS) -> socket.socket:
    host, port = address.rsplit(":", 1)
    return socket.create_connection((host, int(port)), timeout)


def _read_exactly(connection: socket.socket, count: int) -> bytes:
    parts = bytearray()
    while len(parts) < count:
        if not (part := connection.recv(count - len(parts))):
            raise ConnectionResetError("the broker closed the connection")
        parts += part
    return bytes(parts)


def read_reply(connection: socket.socket) -> Reply:
    """Reads the next reply, and skips any request that the broker sends before it.

    Nothing is buffered, so a selector on the socket still tells whether more has come.
    """
    while True:
        length, header_length = struct.unpack(">II", _read_exactly(connection, 8))
        frame = _read_exactly(connection, length - 4)
        header = json.loads(frame[:header_length])
        if header["flag"] & _IS_RESPONSE:
            fields = header.get("extFields") or {}
            return Reply(header["code"], header.get("remark"), fields, frame[header_length:])


def call(connection: socket.socket, encoded_request: bytes) -> Reply:
    connection.sendall(encoded_request)
    return read_reply(connection)


def ask(address: str, code: int, fields: Mapping[str, object], body: bytes = b"") -> Reply:
    """Makes one request on a connection of its own."""
    with dial(address) as connection:
        return call(connection, Request(code, fields, body).encode())


class Client:
    """A connection on which every request must succeed."""

    def __init__(self, address: str) -> None:
        self._socket = dial(address)

    def close(self) -> None:
        self._socket.close()

    def call(self, request: Request) -> dict[str, str]:
        """Returns the fields of the reply."""
        return self.call_each([request])[0]

    def call_each(self, requests: Iterable[Request]) -> list[dict[str, str]]:
        rest = iter(requests)
        replies: list[dict[str, str]] = []
        while some := list(islice(rest, _PIPELINED)):
            self._socket.sendall(b"".join(request.encode() for request in some))
            replies.extend(self._read_success() for _ in some)
        return replies

    def _read_success(self) -> dict[str, str]:
        reply = read_reply(self._socket)
        if reply.code != 0:
            raise RuntimeError(f"the broker refused a request: {reply}")
        return reply.fields


def create_topic(topic: str) -> Request:
    queues = {"readQueueNums": 4, "writeQueueNums": 4}
    return Request(UPDATE_TOPIC, {"topic": topic, **queues, "perm": 6})


def send(topic: str, body: str, **properties: str) -> Request:
    text = "".join(f"{name}\x01{value}\x02" for name, value in properties.items())
    now = time.time_ns() // 1_000_000
    return Request(SEND, {"b": topic, "e": 0, "g": now, "i": text}, body.encode())


def join(client_id: str, group: str, topic: str, tags: str = "*") -> Request:
    consumer = {
        "groupName": group,
        "consumeType": "CONSUME_PASSIVELY",
        "messageModel": "CLUSTERING",
        "subscriptionDataSet": [{"topic": topic, "subString": tags, "expressionType": "TAG"}],
    }
    body = {"clientID": client_id, "consumerDataSet": [consumer]}
    return Request(HEARTBEAT, body=json.dumps(body).encode())


def pull(group: str, topic: str, offset: int, tags: str) -> Request:
    place = {"consumerGroup": group, "topic": topic, "queueId": 0, "queueOffset": offset}
    return Request(PULL, {**place, "maxMsgNums": 32, "sysFlag": 4, "subscription": tags})


def commit(group: str, topic: str, offset: int) -> Request:
    fields = {"consumerGroup": group, "topic": topic, "queueId": 0, "commitOffset": offset}
    return Request(COMMIT_OFFSET, fields)


def send_back(group: str, offset_id: str, delay_level: int) -> Request:
    position = int(offset_id[-16:], 16)
    return Request(SEND_BACK, {"group": group, "offset": position, "delayLevel": delay_level})

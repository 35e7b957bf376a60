"""Enough of a Remoting client to give the console something to show."""

import json
import socket
import struct
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice

_PIPELINED = 200
_IS_RESPONSE = 1


@dataclass
class Request:
    code: int
    fields: Mapping[str, object] = field(default_factory=dict)
    body: bytes = b""


class Client:
    def __init__(self, address: str) -> None:
        host, port = address.rsplit(":", 1)
        self._socket = socket.create_connection((host, int(port)), timeout=60)
        self._input = self._socket.makefile("rb")

    def close(self) -> None:
        self._input.close()
        self._socket.close()

    def call(self, request: Request) -> dict[str, str]:
        """Returns the fields of the response, which must be a success."""
        return self.call_each([request])[0]

    def call_each(self, requests: Iterable[Request]) -> list[dict[str, str]]:
        rest = iter(requests)
        responses: list[dict[str, str]] = []
        while some := list(islice(rest, _PIPELINED)):
            self._socket.sendall(b"".join(map(_encode, some)))
            responses.extend(self._receive() for _ in some)
        return responses

    def _receive(self) -> dict[str, str]:
        while True:
            length, header_length = struct.unpack(">II", self._input.read(8))
            header = json.loads(self._input.read(length - 4)[:header_length])
            if header["flag"] & _IS_RESPONSE:
                if header["code"] != 0:
                    raise RuntimeError(f"the broker refused a request: {header}")
                return dict(header.get("extFields") or {})


def _encode(request: Request) -> bytes:
    fields = {name: str(value) for name, value in request.fields.items()}
    head = {"code": request.code, "flag": 0, "opaque": 0, "language": "JAVA", "extFields": fields}
    header = json.dumps(head).encode()
    sizes = struct.pack(">II", 4 + len(header) + len(request.body), len(header))
    return sizes + header + request.body


def create_topic(topic: str) -> Request:
    return Request(17, {"topic": topic, "readQueueNums": 4, "writeQueueNums": 4, "perm": 6})


def send(topic: str, body: str, **properties: str) -> Request:
    text = "".join(f"{name}\x01{value}\x02" for name, value in properties.items())
    now = time.time_ns() // 1_000_000
    return Request(310, {"b": topic, "e": 0, "g": now, "i": text}, body.encode())


def join(client_id: str, group: str, topic: str, tags: str = "*") -> Request:
    consumer = {
        "groupName": group,
        "consumeType": "CONSUME_PASSIVELY",
        "messageModel": "CLUSTERING",
        "subscriptionDataSet": [{"topic": topic, "subString": tags, "expressionType": "TAG"}],
    }
    body = {"clientID": client_id, "consumerDataSet": [consumer]}
    return Request(34, body=json.dumps(body).encode())


def pull(group: str, topic: str, offset: int, tags: str) -> Request:
    place = {"consumerGroup": group, "topic": topic, "queueId": 0, "queueOffset": offset}
    return Request(11, {**place, "maxMsgNums": 32, "sysFlag": 4, "subscription": tags})


def commit(group: str, topic: str, offset: int) -> Request:
    fields = {"consumerGroup": group, "topic": topic, "queueId": 0, "commitOffset": offset}
    return Request(15, fields)


def send_back(group: str, offset_id: str, delay_level: int) -> Request:
    position = int(offset_id[-16:], 16)
    return Request(36, {"group": group, "offset": position, "delayLevel": delay_level})

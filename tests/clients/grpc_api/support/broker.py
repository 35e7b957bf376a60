"""The broker that the runner has started, and its administration, which gRPC does not offer."""

import itertools
import json
import os
import socket
import struct
from collections.abc import Mapping

from .waiting import PATIENCE_SECONDS, wait_until

_UPDATE_TOPIC, _GET_ROUTE, _UPDATE_GROUP = 17, 105, 200
_READ_AND_WRITE = 6
_counter = itertools.count(1)


def grpc_address() -> str:
    return os.environ["GRPC_ADDR"]


def namesrv_address() -> str:
    return os.environ["NAMESRV_ADDR"]


def unique(prefix: str) -> str:
    return f"{prefix}-{next(_counter)}"


def new_topic(message_type: str = "NORMAL", queues: int = 1, name: str | None = None) -> str:
    topic = name or unique("topic")
    fields = {
        "topic": topic,
        "defaultTopic": "TBW102",
        "readQueueNums": queues,
        "writeQueueNums": queues,
        "perm": _READ_AND_WRITE,
        "topicFilterType": "SINGLE_TAG",
        "order": "false",
        "attributes": f"+message.type={message_type}",
    }
    _administer(_UPDATE_TOPIC, fields)
    wait_until("a route", lambda: not _ask(namesrv_address(), _GET_ROUTE, {"topic": topic})["code"])
    return topic


def new_group(ordered: bool = False, retries: int = 16) -> str:
    """A consumer group whose retries come a second apart."""
    group = unique("group")
    policy = {"type": "CUSTOMIZED", "customizedRetryPolicy": {"next": [1_000]}}
    settings = {
        "groupName": group,
        "consumeMessageOrderly": ordered,
        "retryMaxTimes": retries,
        "groupRetryPolicy": policy,
    }
    _administer(_UPDATE_GROUP, {}, json.dumps(settings).encode())
    return group


def kill() -> None:
    _control("kill")


def start() -> None:
    _control("start")


def _control(command: str) -> None:
    with socket.create_connection(("127.0.0.1", int(os.environ["CONTROL_PORT"]))) as runner:
        runner.sendall(f"{command}\n".encode())
        assert runner.makefile().read() == "done\n", f"the runner could not {command} the broker"


def _administer(code: int, fields: Mapping[str, object], body: bytes = b"") -> None:
    reply = _ask(os.environ["BROKER_ADDR"], code, fields, body)
    assert reply["code"] == 0, reply


def _ask(
    address: str, code: int, fields: Mapping[str, object], body: bytes = b""
) -> dict[str, object]:
    """Makes one Remoting request, and returns the reply's header."""
    texts = {name: str(value) for name, value in fields.items()}
    request = {"code": code, "language": "JAVA", "opaque": 1, "flag": 0, "extFields": texts}
    header = json.dumps(request).encode()
    host, port = address.split(":")
    with socket.create_connection((host, int(port)), PATIENCE_SECONDS) as server:
        server.sendall(struct.pack(">II", 4 + len(header) + len(body), len(header)) + header + body)
        with server.makefile("rb") as stream:
            length, header_length = struct.unpack(">II", stream.read(8))
            return dict(json.loads(stream.read(length - 4)[:header_length]))

"""The broker that the runner has started, and its administration, which gRPC does not offer."""

import itertools
import json
import os
import socket
from collections.abc import Mapping

from harness.remoting import GET_ROUTE, UPDATE_GROUP, UPDATE_TOPIC, ask

from .waiting import wait_until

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
    _administer(UPDATE_TOPIC, fields)
    wait_until("a route", lambda: not ask(namesrv_address(), GET_ROUTE, {"topic": topic}).code)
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
    _administer(UPDATE_GROUP, {}, json.dumps(settings).encode())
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
    reply = ask(os.environ["BROKER_ADDR"], code, fields, body)
    assert reply.code == 0, reply

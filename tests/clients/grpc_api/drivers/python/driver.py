"""Drives rocketmq-python-client, as ../README.md describes."""
# The client has no type annotations, and is installed only where the driver runs.
# mypy: disable-error-code="import-not-found, misc"

import base64
import json
import os
import socket
import sys
import threading
from typing import Any

import rocketmq
from rocketmq.grpc_protocol import FilterType

Fields = dict[str, Any]

tests = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
writing = threading.Lock()
clients: Fields = {}
transactions: Fields = {}
received: Fields = {}


class Callbacks(rocketmq.MessageListener, rocketmq.TransactionChecker):
    def __init__(self, name: str) -> None:
        self._name = name

    def consume(self, message: Any) -> Any:
        result = rocketmq.ConsumeResult
        return result.FAILURE if self._report_fails(message) else result.SUCCESS

    def check(self, message: Any) -> Any:
        result = rocketmq.TransactionResolution
        return result.ROLLBACK if self._report_fails(message) else result.COMMIT

    def _report_fails(self, message: Any) -> bool:
        write({"callback": self._name, "message": describe(message)})
        return bool(message.body == b"fail")


def write(fields: Fields) -> None:
    with writing:
        tests.sendall(json.dumps(fields).encode() + b"\n")


def build(fields: Fields) -> Any:
    message = rocketmq.Message()
    message.topic, message.body = fields["topic"], base64.b64decode(fields["body"])
    message.keys.update(fields["keys"])
    message.properties.update(fields["properties"])
    renamed = {"group": "message_group", "deliver_at": "delivery_timestamp"}
    for name in ("tag", "group", "deliver_at", "priority", "lite_topic"):
        if fields[name] is not None:
            setattr(message, renamed.get(name, name), fields[name])
    return message


def describe(message: Any) -> Fields:
    assert not message.corrupted, "the body does not match its digest"
    return {
        "topic": message.topic,
        "body": base64.b64encode(message.body).decode(),
        "tag": message.tag,
        "keys": list(message.keys),
        "properties": message.properties,
        "group": message.message_group,
        "deliver_at": (message.delivery_timestamp or 0) // 1_000,
        "id": message.message_id,
        "attempt": message.delivery_attempt,
    }


def create(command: Fields) -> Any:
    credentials = rocketmq.Credentials(command.get("user"), command.get("secret"))
    namespace = command.get("namespace", "")
    configuration = rocketmq.ClientConfiguration(command["address"], credentials, namespace)
    callbacks = Callbacks(command["client"])
    if command["command"] == "producer":
        return rocketmq.Producer(configuration, command["topics"], callbacks)
    kind = FilterType.SQL if command["sql"] else FilterType.TAG
    topics = dict.fromkeys(command["topics"], rocketmq.FilterExpression(command["filter"], kind))
    if command["command"] == "simple_consumer":
        return rocketmq.SimpleConsumer(configuration, command["group"], topics)
    return rocketmq.PushConsumer(configuration, command["group"], callbacks, topics)


def run(command: Fields) -> object:
    name = command["client"]
    client: Any = clients.get(name)
    match command["command"]:
        case "producer" | "simple_consumer" | "push_consumer":
            clients[name] = create(command)
            clients[name].startup()
        case "send":
            receipt = client.send(build(command["message"]))
            return {"id": receipt.message_id, "recall_handle": receipt.recall_handle}
        case "begin":
            transaction = client.begin_transaction()
            receipt = client.send(build(command["message"]), transaction)
            transactions[receipt.message_id] = transaction
            return {"id": receipt.message_id}
        case "commit":
            transactions[command["id"]].commit()
        case "roll_back":
            transactions[command["id"]].rollback()
        case "recall":
            return client.recall_message(command["topics"][0], command["handle"])
        case "receive":
            messages = client.receive(32, command["seconds"])
            received.update({name + message.message_id: message for message in messages})
            return list(map(describe, messages))
        case "ack":
            client.ack(received[name + command["id"]])
        case "change_invisibility":
            client.change_invisible_duration(received[name + command["id"]], command["seconds"])
        case "close":
            client.shutdown()
        case unknown:
            raise ValueError(f"unknown command {unknown}")
    return None


def answer(command: Fields) -> None:
    try:
        write({"number": command["number"], "result": run(command)})
    except Exception as error:
        write({"number": command["number"], "error": f"{type(error).__name__}: {error}"})


try:
    for line in tests.makefile("rb"):
        threading.Thread(target=answer, args=[json.loads(line)]).start()
finally:
    # The clients' threads would keep the process alive.
    os._exit(0)

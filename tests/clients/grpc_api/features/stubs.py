"""ringmq declares the API's message types itself. These tests hold them to the official stubs."""

import base64
import gzip
import hashlib
from datetime import UTC, datetime, timedelta

from ..support.broker import grpc_address, new_group, new_topic, unique
from ..support.case import Case
from ..support.message import bodies
from ..support.stubs import Fields, Stubs
from .both_protocols import remoting_consumer

_BORN = "2020-01-02T03:04:05.678Z"


def _message(topic: str, body: bytes = b"body", **system: object) -> Fields:
    properties = {"message_id": unique("ID"), "body_encoding": "IDENTITY", **system}
    encoded = base64.b64encode(body).decode()
    return {"topic": {"name": topic}, "system_properties": properties, "body": encoded}


def _endpoints() -> Fields:
    host, port = grpc_address().split(":")
    return {"scheme": "IPv4", "addresses": [{"host": host, "port": int(port)}]}


def _code(reply: Fields) -> str:
    return str(reply["status"]["code"])


class MessageTypes(Case):
    def setUp(self) -> None:
        self.ringmq_only("RocketMQ fills in other optional fields")
        self.stubs, self.topic, self.group = Stubs(), new_topic("MIXED"), new_group()
        self.names = {"topic": {"name": self.topic}, "group": {"name": self.group}}

    def send(self, message: Fields) -> Fields:
        reply = self.stubs.call("SendMessage", messages=[message])
        self.assertEqual("OK", _code(reply), reply)
        return dict(reply["entries"][0])

    def poll(self, topic: str | None = None, **changes: object) -> list[Fields]:
        request = {
            "group": {"name": self.group},
            "message_queue": {"topic": {"name": topic or self.topic}, "id": -1},
            "filter_expression": {"type": "TAG", "expression": "*"},
            "batch_size": 1,
            "invisible_duration": "300s",
            "long_polling_timeout": "20s",
        }
        return self.stubs.stream("ReceiveMessage", **{**request, **changes})

    def receive(self, topic: str | None = None, **changes: object) -> Fields:
        status, message, end = self.poll(topic, **changes)
        self.assertEqual(("OK", ["delivery_timestamp"]), (_code(status), list(end)))
        return dict(message["message"])

    def test_routes_and_assignments(self) -> None:
        topic = {"resource_namespace": "space", "name": self.topic}
        new_topic("MIXED", name=f"space%{self.topic}")
        queue = {
            "topic": topic,
            "permission": "READ_WRITE",
            "broker": {"name": "broker-a", "endpoints": _endpoints()},
        }

        route = self.stubs.call("QueryRoute", topic=topic, endpoints=_endpoints())
        assignment = self.stubs.call(
            "QueryAssignment", topic=topic, group={"name": self.group}, endpoints=_endpoints()
        )

        types = route["message_queues"][0].pop("accept_message_types")
        self.assertCountEqual(["NORMAL", "FIFO", "DELAY", "TRANSACTION"], types)
        self.assertEqual([queue], route["message_queues"])
        [assigned] = assignment["assignments"]
        self.assertEqual(-1, assigned["message_queue"]["id"])
        self.assertEqual(queue["broker"], assigned["message_queue"]["broker"])

    def test_a_consumers_settings_heartbeat_and_termination(self) -> None:
        subscription = {
            "group": {"name": self.group},
            "subscriptions": [
                {
                    "topic": {"name": self.topic},
                    "expression": {"type": "SQL", "expression": "a > 1"},
                }
            ],
        }
        settings = {"client_type": "PUSH_CONSUMER", "subscription": subscription}

        with self.stubs.telemetry(settings) as commands:
            answer = next(commands)

        decided = {"fifo": False, "receive_batch_size": 32, "long_polling_timeout": "20s"}
        self.assertEqual("OK", _code(answer))
        self.assertEqual({**subscription, **decided}, answer["settings"]["subscription"])
        policy = answer["settings"]["backoff_policy"]
        self.assertEqual(17, policy["max_attempts"])
        self.assertEqual({"1s"}, set(policy["customized_backoff"]["next"]))
        self.assertEqual({}, answer["settings"]["metric"])
        group = {"name": self.group}
        heartbeat = self.stubs.call("Heartbeat", group=group, client_type="PUSH_CONSUMER")
        self.assertEqual("OK", _code(heartbeat))
        self.assertEqual("OK", _code(self.stubs.call("NotifyClientTermination", group=group)))

    def test_a_producers_settings_and_a_check_back(self) -> None:
        settings = {"client_type": "PRODUCER", "publishing": {"topics": [{"name": self.topic}]}}
        half = _message(
            self.topic, message_type="TRANSACTION", orphaned_transaction_recovery_duration="1s"
        )
        recover = "recover_orphaned_transaction_command"

        with self.stubs.telemetry(settings) as commands:
            answer = next(commands)["settings"]
            entry = self.send(half)
            check = next(command for command in commands if recover in command)[recover]

        backoff = {"initial": "0.010s", "max": "1s", "multiplier": 2.0}
        policy = {"max_attempts": 3, "exponential_backoff": backoff}
        self.assertEqual(policy, answer["backoff_policy"])
        self.assertEqual(4 << 20, answer["publishing"]["max_body_size"])
        self.assertEqual(entry["transaction_id"], check["transaction_id"])
        self.assertEqual(half["body"], check["message"]["body"])
        ended = self.stubs.call(
            "EndTransaction",
            topic={"name": self.topic},
            message_id=entry["message_id"],
            transaction_id=check["transaction_id"],
            resolution="COMMIT",
            source="SOURCE_SERVER_CHECK",
        )
        self.assertEqual("OK", _code(ended))
        self.assertEqual("TRANSACTION", self.receive()["system_properties"]["message_type"])

    def test_every_field_of_a_message(self) -> None:
        system = {
            "tag": "paid",
            "keys": ["key-1", "key-2"],
            "message_type": "FIFO",
            "born_timestamp": _BORN,
            "born_host": "till-7",
            "message_group": "order-1",
            "trace_context": "00-trace-span-01",
        }
        sent = {**_message(self.topic, b"body", **system), "user_properties": {"colour": "red"}}
        self.send(_message(self.topic, tag="filtered out"))

        entry = self.send(sent)
        received = self.receive(filter_expression={"type": "SQL", "expression": "colour = 'red'"})

        given = sent["system_properties"]
        self.assertEqual((given["message_id"], "1"), (entry["message_id"], entry["offset"]))
        added = received["system_properties"]
        stored = datetime.fromisoformat(added.pop("store_timestamp"))
        self.assertAlmostEqual(datetime.now(UTC), stored, delta=timedelta(minutes=5))
        self.assertRegex(added.pop("store_host"), r"^127\.0\.0\.1:\d+$")
        self.assertTrue(added.pop("receipt_handle"))
        given["body_digest"] = {"type": "MD5", "checksum": hashlib.md5(b"body").hexdigest().upper()}
        given.update(queue_offset="1", delivery_attempt=1, invisible_duration="300s")
        self.maxDiff = None
        self.assertEqual(sent, received)

    def test_a_change_of_invisibility_and_an_ack(self) -> None:
        message_id = self.send(_message(self.topic))["message_id"]
        handle = self.receive()["system_properties"]["receipt_handle"]

        changed = self.stubs.call(
            "ChangeInvisibleDuration",
            **self.names,
            receipt_handle=handle,
            invisible_duration="0.100s",
            message_id=message_id,
        )
        again = self.receive()["system_properties"]
        good = {"message_id": message_id, "receipt_handle": again["receipt_handle"]}
        bad = {"message_id": "other", "receipt_handle": "nonsense"}
        acked = self.stubs.call("AckMessage", **self.names, entries=[good, bad])

        self.assertTrue(changed["receipt_handle"])
        self.assertEqual(2, again["delivery_attempt"])
        self.assertEqual("MULTIPLE_RESULTS", _code(acked))
        codes = [entry.pop("status")["code"] for entry in acked["entries"]]
        self.assertEqual(["OK", "INVALID_RECEIPT_HANDLE"], codes)
        self.assertEqual([good, bad], acked["entries"])

    def test_a_dead_letter_names_its_origin(self) -> None:
        message_id = self.send(_message(self.topic))["message_id"]
        handle = self.receive()["system_properties"]["receipt_handle"]

        forwarded = self.stubs.call(
            "ForwardMessageToDeadLetterQueue",
            **self.names,
            receipt_handle=handle,
            message_id=message_id,
            delivery_attempt=3,
            max_delivery_attempts=3,
        )

        self.assertEqual("OK", _code(forwarded))
        dead = self.receive(f"%DLQ%{self.group}")["system_properties"]
        self.assertEqual({"topic": self.topic, "message_id": message_id}, dead["dead_letter_queue"])

    def test_a_recall(self) -> None:
        due = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
        entry = self.send(_message(self.topic, message_type="DELAY", delivery_timestamp=due))

        reply = self.stubs.call(
            "RecallMessage", topic={"name": self.topic}, recall_handle=entry["recall_handle"]
        )

        self.assertEqual(("OK", entry["message_id"]), (_code(reply), reply["message_id"]))

    def test_a_gzip_body_reaches_consumers_of_both_protocols(self) -> None:
        body = b"compressed " * 1_000

        self.send(_message(self.topic, gzip.compress(body), body_encoding="GZIP"))

        self.assertEqual([body], bodies(self.simple_consumer(self.topic).take(1)))
        self.assertEqual([body], bodies(remoting_consumer(self, self.topic).heard(1)))

    def test_the_codes_of_refused_sends(self) -> None:
        topic = self.topic
        refused = {
            "ILLEGAL_TOPIC": _message("a topic"),
            "ILLEGAL_MESSAGE_TAG": _message(topic, tag="a|b"),
            "ILLEGAL_MESSAGE_KEY": _message(topic, keys=["\x01"]),
            "ILLEGAL_MESSAGE_GROUP": _message(topic, message_group="g" * 100),
            "ILLEGAL_MESSAGE_ID": _message(topic, message_id=""),
            "ILLEGAL_MESSAGE_PROPERTY_KEY": {**_message(topic), "user_properties": {"TAGS": "x"}},
            "ILLEGAL_DELIVERY_TIME": _message(topic, delivery_timestamp="2999-01-01T00:00:00Z"),
            "MESSAGE_PROPERTY_CONFLICT_WITH_TYPE": _message(new_topic("FIFO")),
            "MESSAGE_BODY_EMPTY": _message(topic, b""),
            "MESSAGE_BODY_TOO_LARGE": _message(topic, bytes((4 << 20) + 1)),
            "MESSAGE_PROPERTIES_TOO_LARGE": _message(topic, tag="t" * 20_000),
            "MESSAGE_CORRUPTED": _message(topic, b"not gzip", body_encoding="GZIP"),
            "NOT_IMPLEMENTED": _message(topic, priority=1),
        }

        replies = [self.stubs.call("SendMessage", messages=[each]) for each in refused.values()]

        self.assertEqual(list(refused), list(map(_code, replies)))

    def test_the_codes_of_polls_without_messages(self) -> None:
        polls: dict[str, Fields] = {
            "ILLEGAL_CONSUMER_GROUP": {"group": {"name": "a group"}},
            "ILLEGAL_FILTER_EXPRESSION": {"filter_expression": {"type": "SQL", "expression": "("}},
            "ILLEGAL_INVISIBLE_TIME": {"invisible_duration": "1000000s"},
            "MESSAGE_NOT_FOUND": {"long_polling_timeout": "1s"},
        }

        self.assertEqual(list(polls), [_code(self.poll(**poll)[0]) for poll in polls.values()])

    def test_lite_subscriptions_are_not_implemented(self) -> None:
        reply = self.stubs.call("SyncLiteSubscription", **self.names, lite_topic_set=["session-1"])

        self.assertEqual("NOT_IMPLEMENTED", _code(reply))
        self.assertRegex(reply["status"]["message"], "lite.*not implemented")

import time
from dataclasses import replace

from ..support.broker import namesrv_address, new_group, new_topic
from ..support.case import Case
from ..support.clients import Producer, PushConsumer
from ..support.message import Message

# The Remoting client compresses bodies from 4 KiB up.
_LONG_BODY = bytes(range(256)) * 400


def _remoting_producer(test: Case) -> Producer:
    return Producer(test.drivers.remoting, "producer", address=namesrv_address())


def remoting_consumer(test: Case, topic: str) -> PushConsumer:
    settings = {"address": namesrv_address(), "topics": [topic], "group": new_group()}
    return PushConsumer(test.drivers.remoting, "push_consumer", **settings)


def _one_of_each_type(topic: str) -> list[Message]:
    plain = Message(topic, bytes(range(256)), "paid", ["key-1", "key-2"], {"城市": "Zürich"})
    return [
        plain,
        replace(plain, body=_LONG_BODY),
        replace(plain, group="order-1"),
        replace(plain, deliver_at=int(time.time()) + 3),
    ]


def _assert_all_intact(test: Case, sent: dict[str, Message], received: list[Message]) -> None:
    test.assertCountEqual(sent, [message.id for message in received])
    for message in received:
        test.assert_intact(sent[message.id], message.id, message)


class FromRemoting(Case):
    """Receives from a Remoting client, also zlib, LZ4 and zstd bodies"""

    slow = True

    def test_each_type_arrives_with_all_its_fields(self) -> None:
        topic = new_topic("MIXED")
        producer = _remoting_producer(self)

        sent = {producer.send(message).id: message for message in _one_of_each_type(topic)}

        _assert_all_intact(self, sent, self.simple_consumer(topic).take(len(sent)))

    def test_a_body_arrives_whatever_compressed_it(self) -> None:
        topic = new_topic()
        producer, message = _remoting_producer(self), Message(topic, _LONG_BODY)

        sent = {producer.send(message, codec=c).id: message for c in ("ZLIB", "LZ4", "ZSTD")}

        _assert_all_intact(self, sent, self.simple_consumer(topic).take(len(sent)))


class ToRemoting(Case):
    """Sends to a Remoting client"""

    slow = True

    def test_each_type_arrives_with_all_its_fields(self) -> None:
        topic = new_topic("MIXED")
        producer, half = self.producer(topic), Message(topic, b"half", "paid", ["key-1"])

        sent = {producer.send(message).id: message for message in _one_of_each_type(topic)}
        half_id = producer.begin(half)
        producer.commit(half_id)
        sent[half_id] = half

        _assert_all_intact(self, sent, remoting_consumer(self, topic).heard(len(sent)))

import random

from ..support.broker import new_topic, unique
from ..support.case import Case
from ..support.driver import ClientError
from ..support.message import Message, bodies, numbered


class Normal(Case):
    """Normal messages, simple consumer"""

    def test_a_message_arrives_with_all_its_fields(self) -> None:
        topic = new_topic()
        properties = {"colour": "red", "城市": "Zürich = 苏黎世"}
        sent = Message(topic, bytes(range(256)), "paid", ["key-1", "key-2"], properties)

        receipt = self.producer(topic).send(sent)

        [received] = self.simple_consumer(topic).take(1)
        self.assert_intact(sent, receipt.id, received)

    def test_each_group_gets_every_message_of_every_queue_once(self) -> None:
        topic = new_topic(queues=4)
        producer = self.producer(topic)
        for body in numbered(40):
            producer.send(Message(topic, body))

        for _ in range(2):
            self.assertEqual(numbered(40), sorted(bodies(self.simple_consumer(topic).take(40))))

    def test_a_body_of_two_mebibytes_arrives(self) -> None:
        topic = new_topic()
        sent = Message(topic, random.Random(1).randbytes(2 << 20))

        receipt = self.producer(topic).send(sent)

        [received] = self.simple_consumer(topic).take(1)
        self.assert_intact(sent, receipt.id, received)

    def test_a_topic_and_a_group_are_made_on_first_use(self) -> None:
        self.ringmq_only("RocketMQ's proxy creates neither")
        topic = unique("topic")

        self.producer(topic).send(Message(topic, b"first"))

        consumer = self.simple_consumer(topic, group=unique("group"))
        self.assertEqual([b"first"], bodies(consumer.take(1)))

    def test_a_message_of_another_type_than_its_topic_is_refused(self) -> None:
        topic = new_topic("FIFO")

        with self.assertRaisesRegex(ClientError, "takes FIFO messages|accept message types"):
            self.producer(topic).send(Message(topic, b"no group"))

    def test_a_reserved_property_is_refused_by_name(self) -> None:
        topic = new_topic()

        with self.assertRaisesRegex(ClientError, "REAL_TOPIC"):
            self.producer(topic).send(Message(topic, b"x", properties={"REAL_TOPIC": "other"}))

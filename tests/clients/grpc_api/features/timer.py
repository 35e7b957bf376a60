import time

from ..libraries import Offers
from ..support.broker import new_topic
from ..support.case import Case
from ..support.driver import ClientError
from ..support.message import Message, bodies


def _in_seconds(seconds: int) -> int:
    return int(time.time()) + seconds


class Delay(Case):
    """Delayed messages"""

    def test_a_message_waits_for_its_time(self) -> None:
        topic = new_topic("DELAY")
        producer, consumer = self.producer(topic), self.simple_consumer(topic)
        due = _in_seconds(4)
        sent = Message(topic, b"later", "reminder", deliver_at=due)

        receipt = producer.send(sent)

        [received] = consumer.take(1)
        # RocketMQ's timers may be a second early.
        self.assertGreaterEqual(time.time(), due - 1)
        self.assert_intact(sent, receipt.id, received)


class Recall(Case):
    """Recall"""

    needs = Offers.RECALL
    slow = True

    def test_a_recalled_message_never_arrives(self) -> None:
        topic = new_topic("DELAY")
        producer, consumer = self.producer(topic), self.simple_consumer(topic)
        due = _in_seconds(10)
        receipt = producer.send(Message(topic, b"recalled", deliver_at=due))

        self.assertEqual(receipt.id, producer.recall(topic, receipt))

        producer.send(Message(topic, b"kept", deliver_at=due + 2))
        self.assertEqual([b"kept"], bodies(consumer.take(1)))

    def test_a_delivered_message_cannot_be_recalled(self) -> None:
        topic = new_topic("DELAY")
        producer = self.producer(topic)
        due = _in_seconds(12)
        receipt = producer.send(Message(topic, b"gone", deliver_at=due))
        self.assertTrue(receipt.recall_handle)
        self.simple_consumer(topic).take(1)
        time.sleep(max(0, due - time.time()))

        with self.assertRaises(ClientError):
            producer.recall(topic, receipt)

import threading
import time

from ..libraries import Offers
from ..support.broker import new_group, new_topic
from ..support.case import Case
from ..support.clients import SHORT_INVISIBILITY_SECONDS
from ..support.message import Message, bodies


def _dead_letter_topic(group: str) -> str:
    """Made ahead, so that a consumer can wait on it."""
    return new_topic("MIXED", name=f"%DLQ%{group}")


def _assert_dead_letter(test: Case, topic: str, sent: Message, message_id: str) -> None:
    [dead] = test.simple_consumer(topic).take(1)
    test.assertEqual(
        (message_id, sent.body, sent.tag, sent.keys), (dead.id, dead.body, dead.tag, dead.keys)
    )


class SimpleDeadLetters(Case):
    """Dead letters, simple consumer"""

    slow = True

    def test_a_message_out_of_attempts_goes_to_the_dead_letters(self) -> None:
        topic, group = new_topic(), new_group(retries=0)
        dead_letters = _dead_letter_topic(group)
        sent = Message(topic, b"fail", "paid", ["key-1"])
        producer, consumer = self.producer(topic), self.simple_consumer(topic, group=group)
        receipt = producer.send(sent)
        consumer.gather(1, SHORT_INVISIBILITY_SECONDS)

        # It takes a poll for the broker to find that the attempts have run out.
        taken: list[Message] = []
        polling = threading.Thread(target=lambda: taken.extend(consumer.take(1)))
        polling.start()

        _assert_dead_letter(self, dead_letters, sent, receipt.id)
        producer.send(Message(topic, b"next"))
        polling.join()
        self.assertEqual([b"next"], bodies(taken))


class PushRetries(Case):
    """Retries and dead letters, push consumer"""

    needs = Offers.PUSH
    slow = True

    def test_a_failing_message_is_retried_and_then_goes_to_the_dead_letters(self) -> None:
        topic, group = new_topic(), new_group(retries=2)
        dead_letters = _dead_letter_topic(group)
        sent = Message(topic, b"fail", "paid", ["key-1"])
        consumer = self.push_consumer(topic, group=group)

        receipt = self.producer(topic).send(sent)

        consumer.heard(3)
        _assert_dead_letter(self, dead_letters, sent, receipt.id)
        heard = [(message.topic, message.id, message.attempt) for message in consumer.heard(3)]
        self.assertEqual([(topic, receipt.id, attempt) for attempt in (1, 2, 3)], heard)

    def test_a_failing_fifo_message_holds_back_the_next_until_it_is_a_dead_letter(self) -> None:
        topic, group = new_topic("FIFO"), new_group(ordered=True, retries=2)
        dead_letters = _dead_letter_topic(group)
        sent = Message(topic, b"fail", "paid", ["key-1"], group="order-1")
        producer, consumer = self.producer(topic), self.push_consumer(topic, group=group)

        receipt = producer.send(sent)
        consumer.heard(1)
        producer.send(Message(topic, b"next", group="order-1"))

        _assert_dead_letter(self, dead_letters, sent, receipt.id)
        self.assertEqual([b"fail", b"fail", b"fail", b"next"], bodies(consumer.heard(4)))


class RetryDelays(Case):
    """The group's retry delays, push consumer"""

    needs = Offers.PUSH
    slow = True

    def test_retries_are_no_sooner_than_the_group_says(self) -> None:
        if self.drivers.library.name == "node":
            self.ringmq_only("it sends seconds, which this client takes for milliseconds")
        topic = new_topic()
        producer = self.producer(topic)
        consumer = self.push_consumer(topic, group=new_group(retries=3))
        producer.send(Message(topic, b"ready"))
        consumer.heard(1)
        before = time.monotonic()

        producer.send(Message(topic, b"fail"))

        consumer.heard(5)
        # Three delays of a second, less what RocketMQ's timers may be early.
        self.assertGreater(time.monotonic() - before, 2)

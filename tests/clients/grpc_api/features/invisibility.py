import time

from ..libraries import Offers
from ..support.broker import new_topic
from ..support.case import Case
from ..support.clients import SHORT_INVISIBILITY_SECONDS
from ..support.message import Message


class Redelivery(Case):
    """Redelivery without an ack"""

    slow = True

    def test_only_the_message_without_an_ack_comes_again(self) -> None:
        topic = new_topic()
        producer, consumer = self.producer(topic), self.simple_consumer(topic)
        producer.send(Message(topic, b"done"))
        [done] = consumer.gather(1, SHORT_INVISIBILITY_SECONDS)
        consumer.ack(done)
        receipt = producer.send(Message(topic, b"forgotten"))
        before = time.monotonic()
        consumer.gather(1, SHORT_INVISIBILITY_SECONDS)

        [again] = consumer.take(1)

        self.assertEqual((topic, receipt.id, 2), (again.topic, again.id, again.attempt))
        self.assertGreaterEqual(time.monotonic() - before, SHORT_INVISIBILITY_SECONDS - 1)


class ChangeOfInvisibility(Case):
    """Change of invisibility"""

    needs = Offers.CHANGE_OF_INVISIBILITY
    slow = True

    def test_a_shorter_time_brings_a_message_back(self) -> None:
        topic = new_topic()
        self.producer(topic).send(Message(topic, b"soon"))
        consumer = self.simple_consumer(topic)
        [first] = consumer.gather(1, invisible_seconds=3_600)

        consumer.change_invisibility(first, 1)

        self.assertEqual([(first.id, 2)], [(m.id, m.attempt) for m in consumer.take(1)])

    def test_a_longer_time_keeps_a_message_away_and_it_can_still_be_acknowledged(self) -> None:
        topic = new_topic()
        producer, consumer = self.producer(topic), self.simple_consumer(topic)
        producer.send(Message(topic, b"held"))
        [held] = consumer.gather(1, SHORT_INVISIBILITY_SECONDS)

        consumer.change_invisibility(held, 3_600)

        producer.send(Message(topic, b"lapses later"))
        [later] = consumer.gather(1, SHORT_INVISIBILITY_SECONDS)
        self.assertEqual([later.id], [message.id for message in consumer.take(1)])
        consumer.ack(held)

import time

from ..libraries import Offers
from ..support.broker import new_group, new_topic
from ..support.case import Case
from ..support.message import Message, bodies, numbered
from ..support.waiting import wait_until


class Push(Case):
    """Normal, delayed and transactional messages, push consumer"""

    needs = Offers.PUSH

    def test_one_consumer_hears_topics_of_each_type(self) -> None:
        topics = normal, delay, transaction = tuple(
            map(new_topic, ("NORMAL", "DELAY", "TRANSACTION"))
        )
        producer, consumer = self.producer(*topics), self.push_consumer(*topics)
        plain = Message(normal, b"plain", "paid", ["key-1"], {"colour": "red"})
        timed = Message(delay, b"timed", deliver_at=int(time.time()) + 3)
        half = Message(transaction, b"half")

        sent = {producer.send(message).id: message for message in (plain, timed)}
        half_id = producer.begin(half)
        producer.commit(half_id)
        sent[half_id] = half

        heard = consumer.heard(3)
        self.assertCountEqual(sent, [message.id for message in heard])
        for message in heard:
            self.assert_intact(sent[message.id], message.id, message)

    def test_members_of_a_group_hear_each_message_once_between_them(self) -> None:
        topic, group = new_topic(queues=4), new_group()
        members = [self.push_consumer(topic, group=group) for _ in range(2)]
        producer = self.producer(topic)

        for body in numbered(50):
            producer.send(Message(topic, body))

        def heard() -> list[bytes]:
            return sorted(body for member in members for body in bodies(member.callbacks()))

        wait_until("50 messages", lambda: len(heard()) >= 50)
        self.assertEqual(numbered(50), heard())

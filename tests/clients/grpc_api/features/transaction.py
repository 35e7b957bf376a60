from ..support.broker import new_topic
from ..support.case import Case
from ..support.message import Message, bodies
from ..support.waiting import wait_until


class Transactions(Case):
    """Transactions"""

    def test_only_a_committed_message_arrives(self) -> None:
        topic = new_topic("TRANSACTION")
        producer = self.producer(topic)
        sent = Message(topic, b"committed", "paid", ["order-1"], {"colour": "red"})

        producer.roll_back(producer.begin(Message(topic, b"fail")))
        message_id = producer.begin(sent)
        producer.commit(message_id)

        [received] = self.simple_consumer(topic).take(1)
        self.assert_intact(sent, message_id, received)


class Orphans(Case):
    """Check-back of an open transaction"""

    slow = True

    def test_the_checker_decides(self) -> None:
        topic = new_topic("TRANSACTION")
        producer = self.producer(topic)
        sent = Message(topic, b"orphan", "paid", ["order-1"], {"colour": "red"})

        ids = {producer.begin(Message(topic, b"fail")), producer.begin(sent)}

        wait_until("both checks", lambda: {m.id for m in producer.callbacks()} == ids)
        checked = next(m for m in producer.callbacks() if m.body == sent.body)
        self.assertEqual((topic, sent.tag, sent.keys), (checked.topic, checked.tag, checked.keys))
        self.assertEqual("red", checked.properties["colour"])
        consumer = self.simple_consumer(topic)
        seen = set(bodies(consumer.take(1)))
        producer.commit(producer.begin(Message(topic, b"last")))
        while b"last" not in seen:
            seen.update(bodies(consumer.take(1)))
        # A set, since RocketMQ stores a message again for each check that is answered.
        self.assertEqual({b"orphan", b"last"}, seen)

    def test_another_producer_of_the_topic_is_asked_when_the_sender_is_gone(self) -> None:
        topic = new_topic("TRANSACTION")
        sender = self.producer(topic)
        message_id = sender.begin(Message(topic, b"orphan"))
        sender.close()

        heir = self.producer(topic)

        self.assertEqual([message_id], [m.id for m in self.simple_consumer(topic).take(1)])
        self.assertEqual({message_id}, {m.id for m in heir.callbacks()})

    def test_another_application_of_the_topic_is_not_asked(self) -> None:
        self.ringmq_only("RocketMQ asks any producer of the topic")
        topic = new_topic("TRANSACTION")
        other = self.producer(topic, new_topic())
        sender = self.producer(topic)
        ids = {sender.begin(Message(topic, b"orphan")) for _ in range(8)}

        self.assertEqual(ids, {m.id for m in self.simple_consumer(topic).take(len(ids))})
        self.assertEqual([], other.callbacks())

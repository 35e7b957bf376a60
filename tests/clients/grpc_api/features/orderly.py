from ..libraries import Offers
from ..support.broker import new_group, new_topic, unique
from ..support.case import Case
from ..support.clients import Producer, PushConsumer
from ..support.message import Message, bodies, numbered
from ..support.waiting import wait_until

_GROUPS = ["order-1", "order-2", "order-3"]
_IN_ORDER = {group: numbered(15) for group in _GROUPS}


def _send_interleaved(producer: Producer, topic: str) -> int:
    for body in numbered(15):
        for group in _GROUPS:
            producer.send(Message(topic, body, group=group))
    return 15 * len(_GROUPS)


def _by_group(messages: list[Message]) -> dict[str, list[bytes]]:
    return {group: bodies(m for m in messages if m.group == group) for group in _GROUPS}


def _await_all_in_order(consumer: PushConsumer) -> None:
    wait_until("every message, in order", lambda: _by_group(consumer.callbacks()) == _IN_ORDER)


class Fifo(Case):
    """FIFO messages, simple consumer"""

    def test_each_message_group_keeps_its_order(self) -> None:
        topic = new_topic("FIFO", queues=4)
        count = _send_interleaved(self.producer(topic), topic)

        received = self.simple_consumer(topic, group=new_group(ordered=True)).take(count)

        self.assertEqual(_IN_ORDER, _by_group(received))


class FifoPush(Case):
    """FIFO messages, push consumer"""

    needs = Offers.PUSH

    def test_each_message_group_keeps_its_order(self) -> None:
        topic = new_topic("FIFO", queues=4)
        consumer = self.push_consumer(topic, group=new_group(ordered=True))

        count = _send_interleaved(self.producer(topic), topic)

        self.assertEqual(_IN_ORDER, _by_group(consumer.heard(count)))

    def test_order_holds_whatever_the_consumer_groups_settings(self) -> None:
        self.ringmq_only("only an ordered group keeps order")
        topic = new_topic("FIFO", queues=4)
        count = _send_interleaved(self.producer(topic), topic)

        consumer = self.push_consumer(topic, group=unique("made-on-first-use"))

        self.assertEqual(_IN_ORDER, _by_group(consumer.heard(count)))

    def test_a_failing_message_group_holds_back_only_its_own_later_messages(self) -> None:
        self.ringmq_only("a failing message holds back its whole queue")
        topic = new_topic("FIFO")
        producer = self.producer(topic)
        for body in (b"fail", b"next"):
            producer.send(Message(topic, body, group="stuck"))
        _send_interleaved(producer, topic)

        for ordered in (True, False):
            consumer = self.push_consumer(topic, group=new_group(ordered, retries=60))

            _await_all_in_order(consumer)
            stuck = (message for message in consumer.callbacks() if message.group == "stuck")
            self.assertEqual({b"fail"}, set(bodies(stuck)))

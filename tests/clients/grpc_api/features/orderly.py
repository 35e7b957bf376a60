from ..libraries import Offers
from ..support.broker import new_group, new_topic
from ..support.case import Case
from ..support.clients import Producer
from ..support.message import Message, bodies, numbered

_GROUPS = ["order-1", "order-2", "order-3"]
_IN_ORDER = {group: numbered(15) for group in _GROUPS}


def _send_interleaved(producer: Producer, topic: str) -> int:
    for body in numbered(15):
        for group in _GROUPS:
            producer.send(Message(topic, body, group=group))
    return 15 * len(_GROUPS)


def _by_group(messages: list[Message]) -> dict[str, list[bytes]]:
    return {group: bodies(m for m in messages if m.group == group) for group in _GROUPS}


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

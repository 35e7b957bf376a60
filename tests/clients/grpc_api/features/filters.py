from ..libraries import Offers
from ..support.broker import new_topic
from ..support.case import Case
from ..support.message import Message, bodies

# What each filter passes comes last, so whatever it lets through wrongly would be seen.
_GOODS = [("leek", "vegetable", "7"), ("melon", "fruit", "12"), ("pear", "fruit", "7.5")]


def _check(test: Case, expected: list[bytes], **subscription: object) -> None:
    topic = new_topic()
    producer = test.producer(topic)
    producer.send(Message(topic, b"bare"))
    for name, tag, price in _GOODS:
        producer.send(Message(topic, name.encode(), tag, properties={"price": price}))

    taken = test.simple_consumer(topic, **subscription).take(len(expected))
    test.assertCountEqual(expected, bodies(taken))
    if Offers.PUSH in test.drivers.library.offers:
        heard = test.push_consumer(topic, **subscription).heard(len(expected))
        test.assertCountEqual(expected, bodies(heard))


class TagFilter(Case):
    """Tag filters"""

    def test_only_the_named_tags_arrive(self) -> None:
        _check(self, [b"melon", b"pear"], filter="fruit || nut")


class SqlFilter(Case):
    """SQL filters"""

    def test_only_matching_messages_arrive(self) -> None:
        _check(self, [b"pear"], filter="TAGS = 'fruit' AND price BETWEEN 5.0 AND 10.0", sql=True)

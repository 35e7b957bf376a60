from ..libraries import Offers
from ..support.broker import namesrv_address, new_topic, unique
from ..support.case import Case
from ..support.clients import PushConsumer
from ..support.message import Message, bodies
from ..support.waiting import wait_until

_NAMESPACES = ("north", "south")


class Namespaces(Case):
    """Namespaces, shared with Remoting clients"""

    needs = Offers.PUSH
    slow = True

    def setUp(self) -> None:
        self.ringmq_only("RocketMQ's proxy ignores namespaces")

    def test_equal_names_are_apart(self) -> None:
        topic, group = unique("topic"), unique("group")
        for namespace in _NAMESPACES:
            new_topic(name=f"{namespace}%{topic}")
            self.producer(topic, namespace=namespace).send(Message(topic, namespace.encode()))

        north = self.simple_consumer(topic, group=group, namespace="north").take(1)
        south = self.push_consumer(topic, group=group, namespace="south").heard(1)
        remoting = PushConsumer(
            self.drivers.remoting,
            "push_consumer",
            address=namesrv_address(),
            topics=[topic],
            group=unique("group"),
            namespace="south",
        ).heard(1)

        self.assertEqual(
            [(topic, b"north"), (topic, b"south"), (topic, b"south")],
            [(message.topic, message.body) for message in north + south + remoting],
        )

    def test_a_transaction_is_ended_and_checked_in_its_namespace(self) -> None:
        topic = unique("topic")
        new_topic("TRANSACTION", name=f"north%{topic}")
        producer = self.producer(topic, namespace="north")

        producer.commit(producer.begin(Message(topic, b"committed")))
        producer.begin(Message(topic, b"orphan"))

        wait_until("the check", lambda: bool(producer.callbacks()))
        self.assertEqual(topic, producer.callbacks()[0].topic)
        received = self.simple_consumer(topic, namespace="north").take(2)
        self.assertCountEqual([b"committed", b"orphan"], bodies(received))

from ..libraries import Offers
from ..support.broker import unique
from ..support.case import Case
from ..support.driver import ClientError
from ..support.message import Message
from ..support.waiting import wait_until


class NotImplementedTypes(Case):
    """Lite topics and priority: refused as not implemented"""

    needs = Offers.LITE_AND_PRIORITY

    def refusal(self, message: Message) -> str:
        self.ringmq_only("RocketMQ has both")
        producer, text = self.producer(message.topic), ""

        def reaches_the_broker() -> bool:
            nonlocal text
            with self.assertRaises(ClientError) as refused:
                producer.send(message)
            text = str(refused.exception)
            return "accept message types" not in text

        # Python's producer starts before it has its settings, and until then checks types itself.
        wait_until("the broker's refusal", reaches_the_broker)
        return text

    def test_a_message_for_a_lite_topic_is_refused(self) -> None:
        message = Message(unique("topic"), b"x", lite_topic="session-1")

        self.assertRegex(self.refusal(message), "lite.*not implemented")

    def test_a_message_with_a_priority_is_refused(self) -> None:
        message = Message(unique("topic"), b"x", priority=3)

        self.assertRegex(self.refusal(message), "priority.*not implemented")

from ..libraries import Offers
from ..support.broker import new_topic
from ..support.case import Case
from ..support.message import Message


class StartUp(Case):
    """Start with 30 topics, and shut down"""

    def test_clients_with_many_topics_start_every_time(self) -> None:
        topics = [new_topic() for _ in range(30)]

        # Repeated, since Node's client hangs if its settings come before its last route.
        for _ in range(3):
            producer, consumer = self.producer(*topics), self.simple_consumer(*topics)
            self.assertTrue(producer.send(Message(topics[-1], b"started")).id)
            if Offers.PUSH in self.drivers.library.offers:
                self.push_consumer(*topics[:-1])
            producer.close()
            consumer.close()

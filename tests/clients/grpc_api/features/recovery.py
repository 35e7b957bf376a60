import time
from collections.abc import Callable

from ..libraries import Offers
from ..support import broker
from ..support.broker import new_topic
from ..support.case import Case
from ..support.driver import ClientError
from ..support.message import Message, bodies
from ..support.waiting import wait_until

_RESUME_SECONDS = 30


def _once_reconnected(action: Callable[[], object]) -> Callable[[], object]:
    def attempt() -> object:
        try:
            return action()
        except ClientError:
            return False

    return attempt


class Restart(Case):
    """Sends and receives again within 30 s of a broker's crash"""

    alone = True

    def test_the_same_clients_go_on_where_they_were(self) -> None:
        topic = new_topic()
        producer, consumer = self.producer(topic), self.simple_consumer(topic)
        has_push = Offers.PUSH in self.drivers.library.offers
        listeners = [self.push_consumer(topic)] if has_push else []
        producer.send(Message(topic, b"acknowledged"))
        consumer.take(1)
        for listener in listeners:
            listener.heard(1)
        producer.send(Message(topic, b"waiting"))

        broker.kill()
        try:
            self.assertRaises(ClientError, producer.send, Message(topic, b"lost"))
        finally:
            broker.start()
        restarted = time.monotonic()

        received: set[bytes] = set()

        def receive() -> bool:
            for message in consumer.receive():
                received.add(message.body)
                consumer.ack(message)
            return b"after" in received

        wait_until("a send", _once_reconnected(lambda: producer.send(Message(topic, b"after"))))
        wait_until("a receive", _once_reconnected(receive))
        wait_until("a push", lambda: all(b"after" in bodies(it.callbacks()) for it in listeners))
        self.assertLess(time.monotonic() - restarted, _RESUME_SECONDS)
        self.assertEqual({b"waiting", b"after"}, received)


class OrphanAfterRestart(Case):
    """Check-back within 30 s of a broker's crash"""

    needs = Offers.PROMPT_TELEMETRY
    alone = True

    def test_the_sender_is_asked_about_its_open_transaction(self) -> None:
        topic = new_topic("TRANSACTION")
        producer = self.producer(topic)
        message_id = producer.begin(Message(topic, b"orphan"))

        broker.kill()
        broker.start()

        wait_until("a check-back", producer.callbacks, _RESUME_SECONDS)
        self.assertEqual([message_id], [m.id for m in self.simple_consumer(topic).take(1)])

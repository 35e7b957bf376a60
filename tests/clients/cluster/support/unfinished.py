"""Work that stays on a broker after its writes stop: backlog, a timer, a transaction, a retry."""

import time

from grpc_api.support.message import Message
from grpc_api.support.waiting import wait_until

from .audit import Record
from .clients import Producer, Stored
from .scenario import Scenario
from .traffic import Traffic, await_all

_TIMER_SECONDS = 8


class UnfinishedWork:
    """Leaves one of each kind on a broker, and adds it to the audit of `traffic`."""

    def __init__(
        self, scenario: Scenario, traffic: Traffic, broker: str, address: str, absent_group: str
    ) -> None:
        self._scenario = scenario
        self._traffic = traffic
        self.producer: Producer = traffic.senders[0].producer
        topic = self.producer.topic

        # A group that has read from the broker, and then goes away.
        self._absent = scenario.consumer(topic, absent_group)
        await_all(traffic.acks(), self._absent)
        self._absent.close()
        self._send(Message(topic, b"backlog"), broker)

        self._send(Message(topic, b"retry"), broker)
        failures = traffic.consumers[0].failures()
        wait_until("a retry", lambda: any(each.attempt > 1 for each in failures))

        self.half = self._open_transaction(address)
        self.timer_due_at = int(time.time()) + _TIMER_SECONDS
        self._send(Message(topic, b"timer", deliver_at=self.timer_due_at), broker)

    def read_backlog(self) -> None:
        """Brings the absent group back, and waits until it has had all that is not held up."""
        returned = self._scenario.consumer(self.producer.topic, self._absent.group)
        returned.stop_failing()
        acks = [ack for ack in self._traffic.acks() if not ack.body.startswith(b"transaction")]
        await_all(acks, returned, self._absent)

    def let_the_retry_succeed(self) -> None:
        self._traffic.consumers[0].stop_failing()

    def _send(self, message: Message, broker: str) -> None:
        self._traffic.extras.append(Record(message.body, self.producer.send(message, broker).place))

    def _open_transaction(self, address: str) -> Stored:
        # The API cannot aim a transaction, so those that land elsewhere are committed.
        for number in range(100):
            body = f"transaction {number}".encode()
            half = self.producer.begin(Message(self.producer.topic, body))
            self._traffic.extras.append(Record(body, half.place))
            if half.place and half.place.address == address:
                return half
            self.producer.commit(half)
        raise AssertionError(f"no half message went to {address}")

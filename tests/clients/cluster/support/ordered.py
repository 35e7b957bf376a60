"""Ordered traffic on a static topic, and what must hold when its queues move."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from grpc_api.support.broker import unique
from grpc_api.support.waiting import wait_until
from harness.remoting import QUERY_OFFSET, ask

from . import audit
from .audit import Place
from .scenario import Scenario
from .traffic import Sender, Traffic, await_all


class OrderedTraffic(Traffic):
    """A key for each queue, and an orderly consumer."""

    def __init__(self, scenario: Scenario, topic: str, queues: int) -> None:
        self._scenario = scenario
        self.topic = topic
        producer = scenario.producer(topic)
        # The hashes of consecutive letters are consecutive.
        keys = [chr(ord("a") + number) for number in range(queues)]
        consumer = scenario.consumer(topic, self._new_group("orderly"), orderly=True)
        super().__init__([consumer], [Sender(producer, topic, key) for key in keys])

    def await_each_queue(self) -> dict[int, str]:
        """Waits for new messages through every queue, and returns who stored them."""
        # One send may have been in flight.
        goals = {sender: len(sender.acks) + 2 for sender in self.senders}
        wait_until(
            lambda: f"sends to each queue: {[each.failures[-1:] for each in self.senders]}",
            lambda: all(len(sender.acks) >= goal for sender, goal in goals.items()),
        )
        self.await_delivery()
        owners = {place.queue: place.address for place in self._last_places()}
        assert len(owners) == len(self.senders), owners
        return owners

    @contextmanager
    def moving(self) -> Iterator[None]:
        """Around a move. One group reads through it, and one is away for it."""
        self.await_each_queue()
        repeats = audit.repeated(self.consumers[0].deliveries())
        resume = self._go_away()
        yield
        self.await_each_queue()
        assert audit.repeated(self.consumers[0].deliveries()) == repeats, "the consumer went back"
        resume()

    def read_from_the_start(self) -> None:
        """A new group gets everything, in order, along each queue's chain of brokers."""
        newcomer = self._scenario.consumer(self.topic, self._new_group("new"), orderly=True)
        self.await_delivery([newcomer])
        self.consumers.append(newcomer)

    def _go_away(self) -> Callable[[], None]:
        group = self._new_group("returning")
        before = self._scenario.consumer(self.topic, group)
        await_all(self.acks(), before)
        wait_until("committed offsets", lambda: min(self._committed(group).values()) > 0)
        before.close()
        committed = self._committed(group)

        def resume() -> None:
            after = self._scenario.consumer(self.topic, group)
            await_all(self.acks(), before, after)
            places = (delivery.place for delivery in after.deliveries() if delivery.place)
            again = [place for place in places if place.offset < committed[place.queue]]
            assert not again, f"{group} had committed {committed}, and got {again[:5]}"
            after.close()
            self._scenario.ringmq(f"group delete {group} --yes")

        return resume

    def _committed(self, group: str) -> dict[int, int]:
        offsets = {}
        for place in self._last_places():
            fields = {"consumerGroup": group, "topic": self.topic, "queueId": place.queue}
            offsets[place.queue] = int(ask(place.address, QUERY_OFFSET, fields).fields["offset"])
        return offsets

    def _last_places(self) -> list[Place]:
        return [place for sender in self.senders if (place := sender.acks[-1].place)]

    def _new_group(self, kind: str) -> str:
        group = unique(kind)
        self._scenario.ringmq(f"group create {group}")
        return group

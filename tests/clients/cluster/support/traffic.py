"""Steady traffic on one topic, with a record of all that was sent, acknowledged and delivered."""

import threading
from collections import Counter
from collections.abc import Collection, Sequence

from grpc_api.support.broker import unique
from grpc_api.support.message import Message
from grpc_api.support.waiting import wait_until

from . import audit
from .audit import Record
from .clients import Consumer, Producer

_PAUSE_SECONDS = 0.1
# How many messages show that a path works.
_PROOF = 3


class Sender:
    """Sends one message at a time, and each again until it is acknowledged."""

    def __init__(self, producer: Producer, name: str, key: str | None = None) -> None:
        self.producer = producer
        self.name = unique(name)
        self.key = key
        self.sent: set[bytes] = set()
        self.acks: list[Record] = []
        self.failures: list[str] = []
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stopping.wait(_PAUSE_SECONDS):
            body = f"{self.name} {len(self.acks)}".encode()
            self.sent.add(body)
            try:
                stored = self.producer.send(Message(self.producer.topic, body, group=self.key))
                self.acks.append(Record(body, stored.place))
            except Exception as failure:
                self.failures.append(str(failure))


class Traffic:
    def __init__(self, consumers: Sequence[Consumer], senders: Sequence[Sender]) -> None:
        """The first consumer is a Remoting one, which tells where each message was stored."""
        self.consumers = list(consumers)
        self.senders = list(senders)
        # Messages that a step has sent by itself.
        self.extras: list[Record] = []

    def acks(self) -> list[Record]:
        return [*self.extras, *(ack for sender in self.senders for ack in sender.acks)]

    def await_flow(self, addresses: Collection[str], senders: Sequence[Sender]) -> None:
        """Waits until each sender's new messages reach every consumer by each of these brokers."""
        marks = {sender: len(sender.acks) for sender in senders}

        def missing() -> list[str]:
            places = dict(self.consumers[0].deliveries())
            paths = []
            for consumer in self.consumers:
                delivered = dict(consumer.deliveries())
                for sender, mark in marks.items():
                    found = (places.get(a.body) for a in sender.acks[mark:] if a.body in delivered)
                    counts = Counter(place.address for place in found if place)
                    lacking = (address for address in addresses if counts[address] < _PROOF)
                    paths += [f"{sender.name} > {each} > {consumer.group}" for each in lacking]
            return paths

        def describe() -> str:
            failures = {sender.name: sender.failures[-1:] for sender in senders}
            return f"a flow on {missing()}; the last failures: {failures}"

        wait_until(describe, lambda: not missing())

    def await_delivery(self, consumers: Sequence[Consumer] = ()) -> None:
        """Waits until all that is acknowledged by now has come, and checks the order of keys."""
        ordered = [list(sender.acks) for sender in self.senders if sender.key]
        acks = self.acks()
        assert acks, "nothing was acknowledged"
        for consumer in consumers or self.consumers:
            await_all(acks, consumer)
            deliveries = consumer.deliveries()
            sent = {ack.body for ack in self.extras}.union(*(each.sent for each in self.senders))
            invented = audit.invented(sent, deliveries)
            assert not invented, f"{consumer.group} got what nobody sent: {invented[:5]}"
            faults = [fault for each in ordered for fault in audit.disorder(each, deliveries)]
            assert not faults, f"{consumer.group}: {faults[:5]}"

    def finish(self) -> str:
        """Stops the senders, audits everything, and returns a summary."""
        for sender in self.senders:
            sender.stop()
        self.await_delivery()
        failed = sum(len(sender.failures) for sender in self.senders)
        again = sum(len(audit.repeated(each.deliveries())) for each in self.consumers)
        topic, acked = self.senders[0].producer.topic, len(self.acks())
        return f"{topic}: {acked} acknowledged, {failed} tried again, {again} delivered again"


def await_all(acks: Sequence[Record], *members: Consumer) -> None:
    """Waits until the members of a group, past or present, have had all of `acks`."""

    def lost() -> list[Record]:
        return audit.lost(acks, (each for member in members for each in member.deliveries()))

    group = members[0].group
    wait_until(lambda: f"{len(lost())} messages in {group}, first {lost()[:5]}", lambda: not lost())

"""The clients in ClusterDriver.java, and the gRPC ones in the same terms."""

from typing import NamedTuple

from grpc_api.support.clients import Client
from grpc_api.support.driver import Driver
from grpc_api.support.message import Message

from .audit import Place, Record


class Stored(NamedTuple):
    id: str
    place: Place | None
    recall_handle: str | None


class Producer(Client):
    """It sends a message that has a `group` to the queue that the group's hash picks."""

    def __init__(self, driver: Driver, address: str, topic: str) -> None:
        super().__init__(driver, "producer", address=address, topics=[topic])
        self.topic = topic

    def send(self, message: Message, broker: str | None = None) -> Stored:
        return self._store("send", message, broker)

    def begin(self, message: Message) -> Stored:
        """Opens a transaction. Check-backs get no answer until `decide` or `commit`."""
        return self._store("begin", message, None)

    def decide(self, half: Stored) -> None:
        """Commits at the next check-back."""
        self._call("decide", id=half.id)

    def commit(self, half: Stored) -> None:
        self._call("commit", id=half.id)

    def recall(self, timer: Stored) -> None:
        self._call("recall", topics=[self.topic], handle=timer.recall_handle)

    def _store(self, command: str, message: Message, broker: str | None) -> Stored:
        reply = self._call(command, message=message.to_json(), broker=broker)
        return Stored(reply["id"], _place(reply), reply.get("recall_handle"))


class Consumer(Client):
    """A Remoting one fails the body `retry`, and gets it each second, until `stop_failing`."""

    def __init__(
        self, driver: Driver, address: str, topic: str, group: str, orderly: bool = False
    ) -> None:
        kind = "orderly_consumer" if orderly else "push_consumer"
        super().__init__(driver, kind, address=address, topics=[topic], group=group, filter="*")
        self.group = group
        self._deliveries: list[Record] = []

    def deliveries(self) -> list[Record]:
        """Those that it has consumed, in order."""
        news = self._driver.callbacks[self._name][len(self._deliveries) :]
        self._deliveries += (Record(message.body, _place(message.properties)) for message in news)
        return self._deliveries

    def failures(self) -> list[Message]:
        return self._driver.callbacks[f"{self._name}-failures"]

    def stop_failing(self) -> None:
        self._call("stop_failing")


def _place(fields: dict[str, str]) -> Place | None:
    if "address" not in fields:
        return None
    return Place(fields["address"], int(fields["queue"]), int(fields["offset"]))

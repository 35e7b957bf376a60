"""Producers and consumers that live in a driver."""

from typing import Any, NamedTuple

from .broker import unique
from .driver import Driver
from .message import Message
from .waiting import wait_until

# The least that RocketMQ allows.
SHORT_INVISIBILITY_SECONDS = 10


class Receipt(NamedTuple):
    id: str
    recall_handle: str | None = None


class Client:
    def __init__(self, driver: Driver, kind: str, **settings: object) -> None:
        self._driver = driver
        self._name = unique("client")
        self._call(kind, **settings)

    def callbacks(self) -> list[Message]:
        return list(self._driver.callbacks[self._name])

    def close(self) -> None:
        self._call("close")

    def _call(self, command: str, **arguments: object) -> Any:
        return self._driver.call(command, client=self._name, **arguments)


class Producer(Client):
    """Asked about a transaction, it rolls back if the body is `fail`, and otherwise commits."""

    def send(self, message: Message, **options: object) -> Receipt:
        return Receipt(**self._call("send", message=message.to_json(), **options))

    def begin(self, message: Message) -> str:
        """Sends a half message, and returns its id."""
        return str(self._call("begin", message=message.to_json())["id"])

    def commit(self, message_id: str) -> None:
        self._call("commit", id=message_id)

    def roll_back(self, message_id: str) -> None:
        self._call("roll_back", id=message_id)

    def recall(self, topic: str, receipt: Receipt) -> str:
        return str(self._call("recall", topics=[topic], handle=receipt.recall_handle))


class SimpleConsumer(Client):
    def receive(self, invisible_seconds: int = 300) -> list[Message]:
        """One poll."""
        return list(map(Message.from_json, self._call("receive", seconds=invisible_seconds) or ()))

    def gather(self, count: int, invisible_seconds: int = 300) -> list[Message]:
        """Polls until at least `count` messages have come, and acknowledges none."""
        messages: list[Message] = []

        def poll() -> bool:
            messages.extend(self.receive(invisible_seconds))
            return len(messages) >= count

        wait_until(f"{count} messages", poll)
        return messages

    def take(self, count: int) -> list[Message]:
        """Polls and acknowledges until at least `count` messages have come."""
        messages: list[Message] = []
        while len(messages) < count:
            for message in self.gather(1):
                self.ack(message)
                messages.append(message)
        return messages

    def ack(self, message: Message) -> None:
        self._call("ack", id=message.id)

    def change_invisibility(self, message: Message, seconds: int) -> None:
        self._call("change_invisibility", id=message.id, seconds=seconds)


class PushConsumer(Client):
    """Its listener fails for a message whose body is `fail`."""

    def heard(self, count: int) -> list[Message]:
        """Waits until the listener has had at least `count` calls, and returns them all."""
        wait_until(f"{count} calls of the listener", lambda: len(self.callbacks()) >= count)
        return self.callbacks()

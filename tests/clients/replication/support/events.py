"""What producers and consumers report. Times are Unix seconds."""

from dataclasses import dataclass, field
from typing import NamedTuple

QUEUES = 4
# Of an ordered producer.
KEYS = 12


def body(number: int) -> bytes:
    return b"%500d" % number


class Place(NamedTuple):
    queue: int
    offset: int


class Ack(NamedTuple):
    number: int
    began: float
    ended: float
    # The gRPC client tells none, and a half message has none.
    place: Place | None


class Failure(NamedTuple):
    number: int
    began: float
    ended: float
    cause: str


class Delivery(NamedTuple):
    number: int
    time: float
    place: Place | None


@dataclass(eq=False)
class Client:
    """The roles are those of ../drivers/README.md. Another thread appends to the lists."""

    role: str
    topic: str
    name: str
    acks: list[Ack] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)
    has_stopped: bool = False

    @property
    def produces(self) -> bool:
        return not self.role.startswith("consume")

    def has_ack_since(self, time: float) -> bool:
        """Of a send that began then or later."""
        return bool(self.acks) and self.acks[-1].began >= time

    def __repr__(self) -> str:
        if not self.produces:
            return f"{self.name} ({len(self.deliveries)} deliveries)"
        last = f", the last with {self.failures[-1].cause}" if self.failures else ""
        return f"{self.name} ({len(self.acks)} acks, {len(self.failures)} failures{last})"


def producer(topic: str, role: str = "produce") -> Client:
    return Client(role, topic, topic)


def consumer(topic: str, group: str) -> Client:
    return Client("consume", topic, group)

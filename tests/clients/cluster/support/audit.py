"""Compares what producers were promised with what a consumer group got."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple


class Place(NamedTuple):
    # Of the broker that stores the message.
    address: str
    queue: int
    offset: int


class Record(NamedTuple):
    """An acknowledgement or a delivery. A body is unique. The gRPC client tells no place."""

    body: bytes
    place: Place | None


def lost(acks: Iterable[Record], deliveries: Iterable[Record]) -> list[Record]:
    delivered = {delivery.body for delivery in deliveries}
    return [ack for ack in acks if ack.body not in delivered]


def invented(sent: set[bytes], deliveries: Iterable[Record]) -> list[Record]:
    return [delivery for delivery in deliveries if delivery.body not in sent]


def repeated(deliveries: Iterable[Record]) -> list[Record]:
    """Stored messages that came twice. A send that was tried again is stored in two places."""
    return [delivery for delivery, count in Counter(deliveries).items() if count > 1]


def disorder(acks: Sequence[Record], deliveries: Sequence[Record]) -> Iterator[str]:
    """What breaks the order of one key, whose sends each waited for the one before."""
    for earlier, later in pairwise(acks):
        assert earlier.place and later.place
        if earlier.place.queue != later.place.queue:
            yield f"the key changed its queue: {earlier}, then {later}"
        if earlier.place.offset >= later.place.offset:
            yield f"the offset did not rise: {earlier}, then {later}"

    # At-least-once delivery may go back, but may not run ahead.
    bodies = {ack.body for ack in acks}
    firsts = dict.fromkeys(delivery.body for delivery in deliveries if delivery.body in bodies)
    for ack, body in zip(acks, firsts, strict=False):
        if ack.body != body:
            yield f"{body!r} was delivered before {ack}"
            break

    for ack in set(acks).difference(deliveries):
        yield f"not delivered at the place that was acknowledged: {ack}"

"""Compares what a producer was promised with what the set holds, and what a consumer got."""

import struct
from collections import Counter
from collections.abc import Iterator

from grpc_api.support.waiting import wait_until
from harness import remoting

from .events import KEYS, QUEUES, Ack, Client, Delivery, Place, body

_NOTHING_NEW, _UNAVAILABLE = 19, 14
# Of a record whose two hosts are IPv4: its size, its queue offset, and its body's size.
_RECORD = struct.Struct(">I16xQ56xI")

# The number at each place of a topic.
Stored = dict[Place, int]


def read_topic(address: str, topic: str) -> Stored:
    stored: Stored = {}
    for queue in range(QUEUES):
        offset, end = 0, None
        while end is None or offset < end:
            reply = _pull(address, topic, Place(queue, offset))
            # The producer may still be sending.
            end = int(reply.fields["maxOffset"]) if end is None else end
            for found, text in _records(reply.body):
                assert found == offset, f"{topic} lacks offset {offset} of queue {queue}"
                assert text == body(int(text)), f"{topic} holds a changed message: {text!r}"
                stored[Place(queue, offset)] = int(text)
                offset += 1
            assert reply.body or offset >= end, f"{topic} ends before its end: {reply}"
    return stored


def _pull(address: str, topic: str, place: Place) -> remoting.Reply:
    fields = {**remoting.pull("auditors", topic, place.offset, "*").fields}
    fields |= {"queueId": place.queue, "maxMsgNums": 1024}
    replies: list[remoting.Reply] = []

    def is_answered() -> bool:
        try:
            replies.append(remoting.ask(address, remoting.PULL, fields))
        except ConnectionError:
            return False
        return replies[-1].code != _UNAVAILABLE

    wait_until(f"{address} to answer a pull", is_answered)
    assert replies[-1].code in (0, _NOTHING_NEW), f"{topic} at {place}: {replies[-1]}"
    return replies[-1]


def _records(records: bytes) -> Iterator[tuple[int, bytes]]:
    start = 0
    while start < len(records):
        size, offset, body_size = _RECORD.unpack_from(records, start)
        yield offset, records[start + _RECORD.size : start + _RECORD.size + body_size]
        start += size


def promised(producer: Client, acks: list[Ack]) -> set[int]:
    """The numbers that consumers must get. Each third transaction is rolled back."""
    return {ack.number for ack in acks if producer.role != "transact" or ack.number % 3}


def doubled(stored: Stored) -> list[int]:
    return [number for number, copies in Counter(stored.values()).items() if copies > 1]


def check_store(producer: Client, acks: list[Ack], stored: Stored) -> None:
    """`acks` were known before `stored` was read. An open transaction is not lost yet."""
    topic, numbers = producer.topic, set(stored.values())
    if producer.role == "transact":
        rolled_back = {ack.number for ack in acks} - promised(producer, acks)
        rolled_back |= {failure.number for failure in producer.failures}
        _expect_none(f"rolled back in {topic}, but stored", sorted(rolled_back & numbers))
    else:
        _expect_none(f"lost from {topic}", [ack for ack in acks if ack.number not in numbers])
    moved = [ack for ack in acks if ack.place and stored.get(ack.place) != ack.number]
    _expect_none(f"not where {topic} acknowledged them", moved)
    # Only a library's own retry may store a message twice.
    if producer.role != "produce" or topic.startswith("probe"):
        _expect_none(f"stored twice in {topic}", doubled(stored))
    if producer.has_stopped:
        sent = {each.number for each in producer.acks} | {it.number for it in producer.failures}
        _expect_none(f"in {topic}, but never sent", sorted(numbers - sent))


def check_deliveries(consumer: Client, stored: Stored) -> None:
    """A consumer must never have seen a message that a later leader took back."""
    numbers = set(stored.values())
    wrong = [
        each
        for each in consumer.deliveries
        if each.number not in numbers or (each.place and stored.get(each.place) != each.number)
    ]
    _expect_none(f"delivered to {consumer.name}, but not stored there", wrong)


def wait_for_deliveries(producer: Client, consumer: Client, seconds: float) -> None:
    missing = promised(producer, producer.acks)

    def has_all() -> bool:
        missing.difference_update(delivery.number for delivery in consumer.deliveries.copy())
        return not missing

    wait_until(
        lambda: f"{consumer} to get {len(missing)} more messages, such as {min(missing)}",
        has_all,
        seconds,
    )


def check_order(consumer: Client) -> None:
    """A message may come again, but never before the last one with its key has come."""
    seen: set[int] = set()
    early = []
    for delivery in consumer.deliveries:
        if delivery.number >= KEYS and delivery.number - KEYS not in seen:
            early.append(delivery)
        seen.add(delivery.number)
    _expect_none(f"delivered to {consumer.name} ahead of their turn", early)


def _expect_none(what: str, found: list[int] | list[Ack] | list[Delivery]) -> None:
    assert not found, f"{len(found)} messages are {what}: {found[:10]}"

"""The base of every test class."""

import importlib
import os
import unittest
from collections.abc import Iterable
from dataclasses import replace
from typing import ClassVar

from ..libraries import Offers
from . import broker
from .clients import Producer, PushConsumer, SimpleConsumer
from .driver import Drivers
from .message import Message

# RocketMQ shows a message's group and its transaction among the user's properties, and ringmq
# what set its timer.
_BROKERS_OWN = {"__SHARDINGKEY", "__transactionId__", "TIMER_SET_BY"}


class Case(unittest.TestCase):
    """The docstring of a subclass is its row in the compatibility table."""

    needs: ClassVar[Offers] = Offers.BASICS
    # Kills the broker, and so runs after the others.
    alone: ClassVar[bool] = False
    # Waits for many seconds, and so starts before the others.
    slow: ClassVar[bool] = False

    def __init__(self, method: str, drivers: Drivers) -> None:
        super().__init__(method)
        self.name = f"{type(self).__name__}.{method.removeprefix('test_')}"
        self.drivers = drivers

    def ringmq_only(self, what_rocketmq_does: str) -> None:
        """Marks a deliberate difference from Apache RocketMQ, where the test is skipped."""
        if os.environ["RUN_RINGMQ_ONLY"] != "true":
            self.skipTest(what_rocketmq_does)

    def producer(self, *topics: str, **settings: object) -> Producer:
        address = broker.grpc_address()
        return Producer(self.drivers.grpc, "producer", address=address, topics=topics, **settings)

    def simple_consumer(self, *topics: str, **settings: object) -> SimpleConsumer:
        return SimpleConsumer(self.drivers.grpc, "simple_consumer", **_consuming(topics, settings))

    def push_consumer(self, *topics: str, **settings: object) -> PushConsumer:
        return PushConsumer(self.drivers.grpc, "push_consumer", **_consuming(topics, settings))

    def assert_intact(self, sent: Message, message_id: str, received: Message) -> None:
        # Apart, since a failure prints what it compares.
        self.assertTrue(sent.body == received.body, "the body has changed")
        properties = {k: v for k, v in received.properties.items() if k not in _BROKERS_OWN}
        self.assertEqual(
            replace(sent, body=b"", id=message_id, attempt=1),
            replace(received, body=b"", properties=properties),
        )


def _consuming(topics: Iterable[str], settings: dict[str, object]) -> dict[str, object]:
    group = settings.get("group") or broker.new_group()
    defaults = {"address": broker.grpc_address(), "group": group, "filter": "*", "sql": False}
    return {**defaults, "topics": topics, **settings}


def cases_of(features: Iterable[str]) -> list[type[Case]]:
    names = (f"grpc_api.features.{feature.replace('-', '_')}" for feature in features)
    return [
        item
        for module in map(importlib.import_module, names)
        for item in vars(module).values()
        if isinstance(item, type) and issubclass(item, Case) and item is not Case
    ]

"""A scenario in cluster/, which starts its own servers."""

import sys
from collections.abc import Sequence
from pathlib import Path

from harness import fetch_rocketmq

from .drivers import DRIVERS, environment

_DRIVERS = ("cluster", "java")


class ClusterSuite:
    def __init__(self, name: str) -> None:
        self.name = name

    def features(self) -> set[str]:
        return {self.name}

    def build(self) -> None:
        fetch_rocketmq()
        for name in _DRIVERS:
            DRIVERS[name].build()

    def command(self, features: Sequence[str], name_filter: str, home: Path) -> list[str]:
        scenario = [sys.executable, "-m", "cluster", self.name, name_filter, str(home.parent)]
        # In a network of its own, so that no other suite's clients see the hosts that it makes.
        return ["env", *environment(_DRIVERS, home), "unshare", "--net", *scenario]

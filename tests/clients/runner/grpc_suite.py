"""The tests in grpc_api/, with one of RocketMQ 5's gRPC clients."""

import sys
from collections.abc import Sequence
from pathlib import Path

from grpc_api.libraries import Library

from .drivers import DRIVERS, PYTHON, environment


class GrpcSuite:
    def __init__(self, library: Library) -> None:
        self.name = f"grpc-{library.name}"
        self._library = library
        self._drivers = {name: DRIVERS[name] for name in (library.name, "remoting")}

    def features(self) -> set[str]:
        return self._library.features()

    def build(self) -> None:
        for driver in self._drivers.values():
            driver.build()

    def command(self, features: Sequence[str], name_filter: str, home: Path) -> list[str]:
        # Some tests of the Python client import its stubs.
        python = str(PYTHON) if self._library.name == "python" else sys.executable
        tests = [python, "-m", "grpc_api", self._library.name, name_filter, *features]
        return ["env", *environment(self._drivers, home), *tests]

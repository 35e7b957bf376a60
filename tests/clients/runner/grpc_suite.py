"""The tests in grpc_api/, with one of RocketMQ 5's gRPC clients."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from grpc_api.libraries import Library

from .drivers import DRIVERS, PYTHON
from .suite import SOURCES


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
        home.mkdir(parents=True, exist_ok=True)
        commands = {name: driver.command(home) for name, driver in self._drivers.items()}
        # The clients would send their traffic to a proxy that the environment names.
        direct = [f"{name}=127.0.0.1" for name in ("no_proxy", "NO_PROXY", "no_grpc_proxy")]
        variables = [f"HOME={home}", f"PYTHONPATH={SOURCES}", f"DRIVERS={json.dumps(commands)}"]
        # Some tests of the Python client import its stubs.
        python = str(PYTHON) if self._library.name == "python" else sys.executable
        tests = [python, "-m", "grpc_api", self._library.name, name_filter, *features]
        return ["env", *direct, *variables, *tests]

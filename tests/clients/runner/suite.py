"""What the runner needs from the tests of one client."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from harness import TARGET

SOURCES = Path(__file__).resolve().parents[1]
OUTPUT = TARGET / "client-tests"


class Suite(Protocol):
    name: str

    def features(self) -> set[str]:
        """The features that this client has tests for."""

    def build(self) -> None:
        """Fetches and compiles, so that `command` needs no network."""

    def command(self, features: Sequence[str], name_filter: str, home: Path) -> list[str]:
        """Runs the tests, printing `--- PASS`, `--- FAIL` or `--- SKIP` for each, as Go does."""


def camel_case(feature: str) -> str:
    return feature.title().replace("-", "")

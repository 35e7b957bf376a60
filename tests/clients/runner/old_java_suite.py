"""A few tests with Java client 4.4, which dials the VIP port by default."""

from collections.abc import Sequence
from pathlib import Path

from .java_suite import JavaSuite
from .suite import OUTPUT, SOURCES

# The rest of the shared support needs a newer client.
_SUPPORT = ("Checks", "Main", "Report")
# Its Netty reads a private field of the JDK's buffers.
_OPEN_BUFFERS = "--add-opens=java.base/java.nio=ALL-UNNAMED"


class OldJavaSuite(JavaSuite):
    def __init__(self) -> None:
        self.name = "java4.4"
        self._version = "4.4.0"
        self._folders = [SOURCES / "java" / "v4.4"]
        self._classes = OUTPUT / self.name

    def command(self, features: Sequence[str], name_filter: str, home: Path) -> list[str]:
        java, *arguments = super().command(features, name_filter, home)
        return [java, _OPEN_BUFFERS, *arguments]

    def _sources(self) -> list[Path]:
        support = SOURCES / "java" / "shared" / "support"
        return [*super()._sources(), *(support / f"{name}.java" for name in _SUPPORT)]

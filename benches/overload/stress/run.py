"""One broker, for one case."""

import json
import socket
import subprocess
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import Ringmq, remoting

_LOAD_SECONDS = 90


@dataclass
class Load:
    process: subprocess.Popen[bytes]
    output: Path

    def result(self) -> dict[str, Any]:
        self.process.wait(_LOAD_SECONDS)
        if not self.output.exists():
            raise RuntimeError(self.output.with_suffix(".log").read_text())
        result: dict[str, Any] = json.loads(self.output.read_text())
        return result | {"is_audit_clean": self.process.returncode == 0}


@dataclass
class Run:
    server: Ringmq
    loadgen: Path
    folder: Path
    disk: Path
    cleanup: ExitStack
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def expect(self, holds: bool, note: str) -> None:
        (self.notes if holds else self.failures).append(note)

    def load(self, name: str, *flags: str) -> Load:
        """Starts the load generator, on a topic of its own."""
        output = self.folder / f"{name}.json"
        command = [str(self.loadgen), "--server", self.server.namesrv_address, "--warmup", "0s"]
        command += ["--topic-prefix", name, "--json", str(output), *flags]
        with output.with_suffix(".log").open("wb") as log:
            process = self.cleanup.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        self.cleanup.callback(process.kill)
        return Load(process, output)

    def connect(self, count: int, address: str | None = None) -> list[socket.socket]:
        """They stay open until the case ends."""
        address = address or self.server.broker_address
        return [
            self.cleanup.enter_context(remoting.dial(address, timeout=10)) for _ in range(count)
        ]


def offer(connections: Iterable[socket.socket], data: bytes) -> None:
    """Writes as much to each as its socket takes at once."""
    for connection in connections:
        connection.setblocking(False)
        with suppress(OSError):
            connection.send(data)
        connection.settimeout(10)

"""One running peer, seen from outside: its CPU time, its memory, and whether it may run."""

import os
import re
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness import Server

from .peers import Peer

_QUIET_SHARE = 0.15
_GLANCE_SECONDS = 0.05
_SETTLE_SECONDS = 2


@dataclass
class Broker:
    peer: Peer
    server: Server
    directory: Path
    ready_seconds: float
    warm: bool = False
    # Of bodies, so far.
    written_bytes: float = 0
    # The prefix of its backlog's topic, and how much had been written before that.
    backlog: str = ""
    backlog_start: float = 0
    _reported_bytes: float = 0

    @property
    def data(self) -> Path:
        return self.directory / "data"

    def take_recent_bytes(self) -> float:
        """What was written since the last call."""
        earlier, self._reported_bytes = self._reported_bytes, self.written_bytes
        return self.written_bytes - earlier

    def cpu_seconds(self) -> float:
        # The id that clock_getcpuclockid gives: nanoseconds, where /proc counts in 10 ms ticks.
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self.server.pids)

    def compiler_seconds(self) -> float:
        """The CPU time of a JVM's JIT compiler threads; 0 for any other broker."""
        nanoseconds = 0
        for thread in Path(f"/proc/{self.server.broker.pid}/task").iterdir():
            with suppress(OSError):
                if "Compiler" in (thread / "comm").read_text():
                    nanoseconds += int((thread / "schedstat").read_text().split()[0])
        return nanoseconds / 1e9

    def memory_mib(self, name: str = "VmRSS") -> float:
        """A line of /proc's status, for the broker alone: a separate name server is not counted."""
        status = Path(f"/proc/{self.server.broker.pid}/status").read_text()
        line = re.search(rf"^{name}:\s*(\d+)", status, re.MULTILINE)
        if line is None:
            raise ProcessLookupError("the broker has exited")
        return int(line[1]) / 1024

    def reset_peak_memory(self) -> None:
        Path(f"/proc/{self.server.broker.pid}/clear_refs").write_text("5")

    def settle(self) -> None:
        """Waits for work left from the last round, or put off by a pause, to end."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        while time.monotonic() < deadline:
            before = self.cpu_seconds()
            time.sleep(_GLANCE_SECONDS)
            if self.cpu_seconds() - before < _QUIET_SHARE * _GLANCE_SECONDS:
                return

    def pause(self) -> None:
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def _signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            for pid in self.server.pids:
                os.kill(pid, number)

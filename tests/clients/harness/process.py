"""A server process that announces its readiness in its output."""

import re
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

_START_SECONDS = 180
_STOP_SECONDS = 30


class StartError(RuntimeError):
    """A server exited or stayed silent instead of getting ready."""


def exit_on_sigterm() -> None:
    """Makes SIGTERM unwind `with` blocks as Ctrl-C does, so that no server is left behind."""
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))


class Process:
    """Can be started many times. All runs append their output to `log`."""

    def __init__(self, command: Sequence[str], ready_pattern: str, log: Path) -> None:
        self.log = log
        self._command = list(command)
        self._ready = re.compile(ready_pattern, re.MULTILINE)
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        if self._child is None:
            raise ProcessLookupError(f"{self._command[0]} is not started")
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def start(self) -> None:
        """Returns once the process is ready."""
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            position = log.tell()
            self._child = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        deadline = time.monotonic() + _START_SECONDS
        while not self._ready.search(self._output_since(position)):
            if not self.running or time.monotonic() > deadline:
                self.kill()
                output = self._output_since(position)[-4_000:]
                raise StartError(f"{self._command[0]} did not get ready:\n{output}")
            time.sleep(0.02)

    def kill(self) -> None:
        """Sends SIGKILL, and waits for the end."""
        if self._child is not None:
            self._child.kill()
            self._child.wait()
            self._child = None

    def stop(self) -> int | None:
        """Sends SIGTERM, and returns the exit status. Sends SIGKILL if none comes in time."""
        if self._child is None:
            return None
        self._child.terminate()
        try:
            return self._child.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            print(f"{self._command[0]} ignored SIGTERM for {_STOP_SECONDS} s", file=sys.stderr)
            return None
        finally:
            self.kill()

    def _output_since(self, position: int) -> str:
        with self.log.open("rb") as log:
            log.seek(position)
            return log.read().decode(errors="replace")

"""A command that runs while a scenario goes on."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from grpc_api.support.waiting import PATIENCE_SECONDS


class Command:
    def __init__(self, words: Sequence[str], log: Path) -> None:
        """Its output goes to `log`, with the suffixes .out and .err."""
        self._words = words
        self._output, self._errors = log.with_suffix(".out"), log.with_suffix(".err")
        log.parent.mkdir(exist_ok=True)
        with self._output.open("wb") as output, self._errors.open("wb") as errors:
            self._child = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=output, stderr=errors
            )

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def last_json(self) -> Any:
        """The last whole line that it has printed, if any."""
        lines = self._output.read_text().split("\n")[:-1]
        return json.loads(lines[-1]) if lines else None

    def wait(self, status: int = 0) -> None:
        try:
            self._child.wait(2 * PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"it did not end: {self}") from None
        assert self._child.returncode == status, f"exit status {self._child.returncode}: {self}"

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    def __str__(self) -> str:
        printed = (path.read_text()[-2_000:] for path in (self._output, self._errors))
        return "\n".join([" ".join(self._words), *printed])

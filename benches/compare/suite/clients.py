"""Runs a client program for a bounded time, and reads the JSON that it leaves."""

import json
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from .results import Sample

Report = Mapping[str, Any]

_LATENCIES = {"send_latency_us": "send", "end_to_end_latency_us": "e2e", "lateness_us": "lateness"}


def flags(**values: object) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


class Client:
    """A program that runs for at most the length of a `with` block."""

    def __init__(self, command: Sequence[object]) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._result, self._log = (Path(self._folder.name, name) for name in ("result", "log"))
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*map(str, command), f"--json={self._result}"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
            )

    def finish(self, limit: float) -> tuple[Sample, Report]:
        """The figures, and the whole JSON."""
        try:
            status = self.process.wait(limit)
        except subprocess.TimeoutExpired:
            return Sample(error=f"not done within {limit:.0f} s"), {}
        report = json.loads(self._result.read_bytes()) if self._result.exists() else {}
        return Sample(dict(figures(report)), error=self._complaint() if status else ""), report

    def interrupt(self, limit: float) -> tuple[Sample, Report]:
        """Ends a run of ringmq-loadgen early, and takes its figures so far."""
        self.process.send_signal(signal.SIGINT)
        sample, report = self.finish(limit)
        sample.error = "" if report.get("interrupted") else sample.error
        return sample, report

    def _complaint(self) -> str:
        text = self._log.read_text(errors="replace")
        lines = [line for line in text.splitlines() if line[:1].strip()]
        errors = [line for line in lines if line.lower().startswith("error")]
        return (errors or lines or [f"exit status {self.process.returncode}"])[-1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()


def run_client(command: Sequence[object], limit: float) -> tuple[Sample, Report]:
    with Client(command) as client:
        return client.finish(limit)


def figures(report: Report) -> Iterator[tuple[str, float]]:
    for name, value in report.items():
        if type(value) in (int, float):
            yield name, value
        elif name == "warmup":
            yield "warmup_acked", value["acked"]
        elif name in _LATENCIES and value and value["max"]:
            for percentile in "p50", "p99", "p999", "max":
                yield f"{_LATENCIES[name]}_{percentile}_ms", value[percentile] / 1000

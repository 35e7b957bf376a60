"""Runs a client program for a bounded time, and reads the JSON that it leaves."""

import json
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .results import Sample

_LATENCIES = {"send_latency_us": "send", "end_to_end_latency_us": "e2e", "lateness_us": "lateness"}


def flags(**values: object) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


def run_client(command: Sequence[object], limit: float) -> tuple[Sample, Mapping[str, Any]]:
    """The figures, and the whole JSON. The program is killed after `limit` seconds."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "result.json")
        try:
            finished = subprocess.run(
                [*map(str, command), f"--json={path}"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=limit,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return Sample(error=f"not done within {limit:.0f} s"), {}
        report = json.loads(path.read_bytes()) if path.exists() and path.stat().st_size else {}
    error = "" if finished.returncode == 0 else _complaint(finished)
    return Sample(dict(_figures(report)), error=error), report


def _complaint(finished: subprocess.CompletedProcess[str]) -> str:
    lines = [line for line in finished.stderr.splitlines() if line[:1].strip()]
    errors = [line for line in lines if line.lower().startswith("error")]
    return (errors or lines or [f"exit status {finished.returncode}"])[-1]


def _figures(report: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    for name, value in report.items():
        if type(value) in (int, float):
            yield name, value
        elif name in _LATENCIES and value and value["max"]:
            for percentile in "p50", "p99", "p999", "max":
                yield f"{_LATENCIES[name]}_{percentile}_ms", value[percentile] / 1000

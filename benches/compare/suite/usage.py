"""What a broker uses while it is measured, without the client's connecting and clearing up."""

import bisect
import threading
import time
from contextlib import suppress
from typing import Self

from .broker import Broker
from .machine import stolen_seconds_per_cpu
from .results import Sample

_PERIOD_SECONDS = 0.1


class Usage:
    """Reads the broker's CPU time for the length of a `with` block."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._readings: list[tuple[float, float]] = []
        self._ended = threading.Event()
        self._reader = threading.Thread(target=self._keep_reading)

    def __enter__(self) -> Self:
        self._broker.reset_peak_memory()
        self._stolen_before = stolen_seconds_per_cpu()
        self._read()
        self._reader.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self._ended.set()
        self._reader.join()
        self._read()

    def add_to(self, sample: Sample, seconds: float) -> None:
        stolen = stolen_seconds_per_cpu() - self._stolen_before
        sample.figures["stolen_percent"] = 100 * stolen / (time.time() - self._readings[0][0])
        if not self._broker.server.broker.running:
            sample.error = "the broker exited"
        elif rate := sample.figures.get("acked_per_second"):
            start = sample.figures["measured_from_unix_seconds"]
            used = self._cpu_at(start + seconds) - self._cpu_at(start)
            sample.figures["broker_cpu_us"] = used * 1e6 / (rate * seconds)
            sample.figures["peak_mib"] = self._broker.memory_mib("VmHWM")

    def _keep_reading(self) -> None:
        while not self._ended.wait(_PERIOD_SECONDS):
            self._read()

    def _read(self) -> None:
        # A broker that has exited is reported by `add_to`.
        with suppress(OSError):
            self._readings.append((time.time(), self._broker.cpu_seconds()))

    def _cpu_at(self, moment: float) -> float:
        after = bisect.bisect(self._readings, (moment,), 1, len(self._readings) - 1)
        (start, low), (end, high) = self._readings[after - 1 : after + 1]
        return low + (high - low) * min(1, (moment - start) / (end - start))

"""Runs bare synced appends beside a load, to tell the machine's stalls from the broker's own."""

import time
from collections import defaultdict
from dataclasses import dataclass

from .broker import Broker
from .clients import Client, Report, flags
from .loads import SLACK_SECONDS, Workload, drive
from .results import Sample
from .stage import Stage
from .tools import DRIVER

# Often enough to meet any stall of 10 ms, and too seldom to load the disk.
_APPENDS_PER_SECOND = 100
_START_SECONDS = 0.3
WINDOW_SECONDS = 10


@dataclass(frozen=True)
class _Appends:
    """Their delays in milliseconds, by the load's second in which they were due."""

    by_second: dict[int, list[float]]

    def during(self, start: float, length: float) -> list[float]:
        seconds = range(int(start), int(start + length))
        return sorted(delay for second in seconds for delay in self.by_second.get(second, ()))


def drive_beside_appends(stage: Stage, broker: Broker, workload: Workload) -> Sample:
    options = flags(
        dir=stage.directory,
        size=4096,
        rate=_APPENDS_PER_SECOND,
        warmup="0s",
        duration=f"{workload.seconds + 2 * SLACK_SECONDS}s",
    )
    with Client([DRIVER, "append", *options]) as appender:
        time.sleep(_START_SECONDS)
        sample, load = drive(broker, workload, stage.tools)
        appender.process.terminate()
        outcome, appends = appender.finish(SLACK_SECONDS)
    if outcome.error:
        sample.error = sample.error or f"the bare appends: {outcome.error}"
    elif load:
        _compare(sample, load, _align(appends, load["measured_from_unix_seconds"]))
    return sample


def _align(appends: Report, origin: float) -> _Appends:
    by_second = defaultdict(list)
    for index, delay in enumerate(appends["delays_us"]):
        due = appends["start_unix_seconds"] + index / _APPENDS_PER_SECOND
        by_second[int((due - origin) // 1)].append(delay / 1000)
    return _Appends(by_second)


def _compare(sample: Sample, load: Report, appends: _Appends) -> None:
    # A send is counted in the second in which it ends, so its stall may have begun the one before.
    sample.figures["own_stall_ms"] = max(
        max(0, second["send_max_us"] / 1000 - max(nearby, default=0))
        for second in load["seconds"]
        for nearby in [appends.during(second["start_seconds"] - 1, 2)]
    )
    sample.figures["append_max_ms"] = max(appends.during(0, len(load["seconds"])), default=0)
    # A last, short window would have too few messages for a p99.
    whole = [each for each in load["windows"] if each["length_seconds"] > WINDOW_SECONDS / 2]
    windows = whole or load["windows"][:1]
    delays = [appends.during(each["start_seconds"], WINDOW_SECONDS) or [0] for each in windows]
    sample.series["send_p99_ms"] = [each["send_p99_us"] / 1000 for each in windows]
    sample.series["e2e_p99_ms"] = [each["end_to_end_p99_us"] / 1000 for each in windows]
    sample.series["append_p99_ms"] = [each[int(0.99 * len(each))] for each in delays]
    for name, values in sample.series.items():
        sample.figures[f"worst_{name}"] = max(values)
        sample.figures[f"median_{name}"] = sorted(values)[len(values) // 2]

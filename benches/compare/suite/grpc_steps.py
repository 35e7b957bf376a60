"""The measurements that only gRPC has."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from .loads import GRPC, drive
from .results import Results, Sample
from .settings import Settings
from .stage import Stage
from .steps import Load

PROXY = "rocketmq-proxy"
# How long ringmq-loadgen lets a poll wait.
_HOLD_SECONDS = 20
_START_SECONDS = 4


def half_of_proxy(results: Results) -> int | None:
    highest = results.spread("acked_per_second", "grpc-max", PROXY)
    return max(1, round(highest.median / 2)) if highest else None


class HalfOfProxy:
    def measure(self, stage: Stage, peer: str) -> Sample:
        rate = half_of_proxy(stage.results)
        if rate is None:
            return Sample(error=f"needs the case grpc-max on {PROXY} first")
        return Load(replace(GRPC, rate=rate)).measure(stage, peer)

    def estimate(self, settings: Settings, peer: str) -> float:
        return Load(GRPC).estimate(settings, peer)


class WaitingPolls:
    """Spans one whole wait, so that the end and the renewal of every poll are counted."""

    def measure(self, stage: Stage, peer: str) -> Sample:
        broker = stage.warm(peer)
        workload = replace(
            GRPC,
            rate=1,
            topics=10,
            tuning=("--polls=500", "--consumers=50"),
            lead_in=0,
            seconds=_START_SECONDS + _HOLD_SECONDS + 1,
        )
        with ThreadPoolExecutor() as pool:
            load = pool.submit(drive, broker, workload, stage.tools)
            time.sleep(_START_SECONDS)
            cpu_before = broker.cpu_seconds()
            time.sleep(_HOLD_SECONDS)
            share = (broker.cpu_seconds() - cpu_before) / _HOLD_SECONDS
        sample = load.result()
        if "acked" in sample.figures:
            sample.figures["idle_cpu_percent"] = share * 100
        # Of so few messages, these say nothing.
        for figure in "broker_cpu_us", "offered_per_second":
            sample.figures.pop(figure, None)
        return sample

    def estimate(self, settings: Settings, peer: str) -> float:
        return _START_SECONDS + _HOLD_SECONDS + 3

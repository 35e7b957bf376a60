"""The kinds of measurement. Each makes one round on one peer, and knows about how long it takes."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Protocol

from . import page_cache
from .broker import Broker
from .calm import wait_for_calm_disk
from .clients import flags, run_client
from .loads import SLACK_SECONDS, Workload, drive, loadgen
from .peers import PEERS
from .results import Sample
from .settings import Settings
from .stage import Stage
from .tools import DRIVER

# Starting a client, making its topics, draining, syncing and settling.
_OVERHEAD_SECONDS = 1.3
_JVM_START_SECONDS = 8
_REPLAY_BYTES_PER_SECOND = 100_000_000
# Enough to push a backlog out of any cache of recent messages in the broker itself.
_PADDING_BYTES = 128 * 2**20
_MOST_CACHED_SHARE = 0.1
_FILL_LIMIT_SECONDS = 300
_MEMORY_PERIOD_SECONDS = 10


class Step(Protocol):
    def measure(self, stage: Stage, peer: str) -> Sample: ...

    def estimate(self, settings: Settings, peer: str) -> float: ...


@dataclass(frozen=True)
class Load:
    workload: Workload

    def measure(self, stage: Stage, peer: str) -> Sample:
        broker = stage.warm(peer)
        workload = replace(self.workload, seconds=stage.settings.seconds)
        is_new = workload.shape not in {Workload().shape, *broker.shapes}
        if workload.java or (broker.peer.jvm and is_new):
            workload = replace(workload, lead_in=self._long_lead_in(stage.settings))
        broker.shapes.add(workload.shape)
        return drive(broker, workload, stage.tools)

    def estimate(self, settings: Settings, peer: str) -> float:
        seconds = self.workload.lead_in + settings.seconds + _OVERHEAD_SECONDS
        if self.workload.java:
            return seconds + self._long_lead_in(settings) + 4
        if PEERS[peer].jvm and self.workload.topics * self.workload.queues >= 10_000:
            return seconds + SLACK_SECONDS / 2
        if PEERS[peer].jvm and self.workload.shape != Workload().shape:
            return seconds + self._long_lead_in(settings) / 2
        return seconds + (2 if PEERS[peer].syncs else 0)

    def _long_lead_in(self, settings: Settings) -> int:
        """Time for a JIT compiler to reach code that the warm-up did not run."""
        return max(1, settings.warmup // (3 if self.workload.java else 6))


class Footprint:
    def measure(self, stage: Stage, peer: str) -> Sample:
        broker = stage.fresh(peer)
        # Every broker goes on preparing for a moment after it reports ready.
        time.sleep(1)
        broker.settle()
        cpu_before = broker.cpu_seconds()
        time.sleep(stage.settings.seconds)
        idle_share = (broker.cpu_seconds() - cpu_before) / stage.settings.seconds
        figures = {
            "ready_ms": broker.ready_seconds * 1000,
            "idle_mib": broker.memory_mib(),
            "idle_cpu_percent": idle_share * 100,
        }
        return Sample(figures)

    def estimate(self, settings: Settings, peer: str) -> float:
        return settings.seconds + (_JVM_START_SECONDS if PEERS[peer].jvm else 0.5)


class IdleQueues:
    """Gives two new brokers the same messages, so that only their queue counts differ."""

    def measure(self, stage: Stage, peer: str) -> Sample:
        few = Workload(rate=50_000, consume=False, lead_in=0, seconds=3)
        many = replace(few, topics=100, queues=1_000)
        memory = []
        for workload in few, many:
            broker = stage.fresh(peer)
            sample = drive(broker, workload, stage.tools)
            if sample.error or sample.figures["failed"]:
                return Sample(error=sample.error or "sends failed")
            broker.settle()
            memory.append(broker.memory_mib())
        per_queue = (memory[1] - memory[0]) * 2**20 / (many.topics * many.queues - few.queues)
        return Sample({"few_mib": memory[0], "many_mib": memory[1], "bytes_per_queue": per_queue})

    def estimate(self, settings: Settings, peer: str) -> float:
        return 9


@dataclass(frozen=True)
class Limit:
    command: str
    size: int
    rate: int | None = None

    def measure(self, stage: Stage, peer: str) -> Sample:
        stage.pause()
        seconds = stage.settings.seconds / 2
        options = flags(
            dir=stage.directory,
            size=self.size,
            rate=self.rate or "max",
            warmup="100ms",
            duration=f"{seconds}s",
        )
        return run_client([DRIVER, self.command, *options], seconds + SLACK_SECONDS)[0]

    def estimate(self, settings: Settings, peer: str) -> float:
        return settings.seconds / 2 + 0.4


class CatchUp:
    def measure(self, stage: Stage, peer: str) -> Sample:
        broker = _with_cold_backlog(stage, peer)
        return _replay(stage, broker, stage.settings.seconds)

    def estimate(self, settings: Settings, peer: str) -> float:
        return settings.seconds + (6 if PEERS[peer].jvm else 1)


@dataclass(frozen=True)
class BesideReplay:
    replaying: bool

    def measure(self, stage: Stage, peer: str) -> Sample:
        broker = _with_cold_backlog(stage, peer)
        workload = Workload(rate=10_000, seconds=stage.settings.seconds)
        if not self.replaying:
            return drive(broker, workload, stage.tools)
        with ThreadPoolExecutor() as pool:
            seconds = workload.lead_in + workload.seconds + 1
            reader = pool.submit(_replay, stage, broker, seconds, _REPLAY_BYTES_PER_SECOND)
            sample = drive(broker, workload, stage.tools)
        replay = reader.result()
        sample.error = sample.error or replay.error
        sample.figures["replay_megabytes"] = replay.figures.get("replay_megabytes", 0)
        return sample

    def estimate(self, settings: Settings, peer: str) -> float:
        return settings.seconds + 2 + _OVERHEAD_SECONDS


class Soak:
    def measure(self, stage: Stage, peer: str) -> Sample:
        broker = stage.fresh(peer)
        workload = Workload(rate=20_000, seconds=stage.settings.soak_seconds)
        memory = []
        with ThreadPoolExecutor() as pool:
            load = pool.submit(drive, broker, workload, stage.tools)
            try:
                while not wait([load], _MEMORY_PERIOD_SECONDS).done:
                    memory.append(broker.memory_mib())
            except BaseException:
                # Without its broker the load ends soon, and not ten minutes later.
                stage.discard(peer)
                raise
        sample = load.result()
        sample.series["memory_mib"] = memory
        return sample

    def estimate(self, settings: Settings, peer: str) -> float:
        return settings.soak_seconds + 3


def _with_cold_backlog(stage: Stage, peer: str) -> Broker:
    broker = stage.warm(peer)
    backlog_bytes = _REPLAY_BYTES_PER_SECOND * (2 * stage.settings.seconds + 2)
    if not broker.has_backlog:
        _fill(stage, broker, "backlog", backlog_bytes)
        _fill(stage, broker, "padding", _PADDING_BYTES)
        broker.has_backlog = True
        broker.settle()
    cached = page_cache.evict(broker.server.broker.pid, broker.data)
    if cached > _MOST_CACHED_SHARE * backlog_bytes:
        raise OSError(f"{cached >> 20} MiB stayed cached; evicting mapped pages needs root")
    wait_for_calm_disk(stage.directory, broker.peer.syncs)
    return broker


def _fill(stage: Stage, broker: Broker, prefix: str, size: int) -> None:
    options = ["--fill-only", *flags(backlog=size, batch=32, in_flight=64)]
    sample, _ = run_client([*loadgen(broker, stage.tools, prefix), *options], _FILL_LIMIT_SECONDS)
    if sample.error:
        raise OSError(f"writing the backlog: {sample.error}")


def _replay(stage: Stage, broker: Broker, seconds: int, rate: int | None = None) -> Sample:
    options = ["--replay", *flags(duration=seconds), *(flags(replay_rate=rate) if rate else [])]
    command = [*loadgen(broker, stage.tools, "backlog"), *options]
    sample, report = run_client(command, seconds + SLACK_SECONDS)
    # Its latencies are only the backlog's age.
    sample.figures = {name: value for name, value in sample.figures.items() if name[-3:] != "_ms"}
    if report:
        sample.figures["replay_megabytes"] = report["received_bytes_per_second"] / 1e6
    return sample

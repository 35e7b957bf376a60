"""The kinds of measurement. Each makes one round on one peer, and knows about how long it takes."""

import time
from dataclasses import dataclass, replace
from typing import Protocol

from . import page_cache
from .broker import Broker
from .clients import Client, figures, flags, run_client
from .loads import BODY_BYTES, LEAD_IN_SECONDS, SLACK_SECONDS, Workload, drive, lead_in_for, loadgen
from .peers import PEERS, RETENTION_BYTES
from .results import Sample
from .settings import Settings
from .stage import Stage
from .stalls import drive_beside_appends
from .tools import DRIVER
from .usage import Usage

# Starting a client, draining, and a share of changing peers and waiting for the disk.
_OVERHEAD_SECONDS = 0.7
# A JVM takes longer to come to rest, and to greet and drain hundreds of clients.
_JVM_OVERHEAD_SECONDS = 1.2
_JVM_SECONDS_A_CONNECTION = 0.003
REPLAY_BYTES_PER_SECOND = 100_000_000
# Enough to push a backlog out of any cache of recent messages in the broker itself.
_PADDING_BYTES = 128 * 2**20
_MOST_CACHED_SHARE = 0.1
# Retention must not reach the backlog while it is read.
_LONGEST_REPLAY_SECONDS = 5
_FILL_LIMIT_SECONDS = 300


class Step(Protocol):
    def measure(self, stage: Stage, peer: str, connections: int) -> Sample: ...

    def estimate(self, settings: Settings, peer: str, connections: int) -> float: ...


@dataclass(frozen=True)
class Load:
    workload: Workload

    def measure(self, stage: Stage, peer: str, connections: int) -> Sample:
        rate = self.workload.rate
        highest = stage.results.spread("acked_per_second", "max", peer, connections)
        if rate and highest and highest.high < rate and peer != "ringmq":
            return Sample(skipped="its highest rate is lower")
        is_flat_out = not (rate or self.workload.senders)
        broker = stage.warm(peer, needs_calm=not is_flat_out)
        return drive(broker, _one_step(self.workload, stage, connections), stage.tools)[0]

    def estimate(self, settings: Settings, peer: str, connections: int) -> float:
        return _step_seconds(settings, peer, connections)


class NewFolder:
    """The highest rate of a broker that has just started, and so writes to new blocks."""

    def measure(self, stage: Stage, peer: str, connections: int) -> Sample:
        workload = _one_step(Workload(), stage, connections)
        return drive(stage.fresh(peer), workload, stage.tools)[0]

    def estimate(self, settings: Settings, peer: str, connections: int) -> float:
        return _step_seconds(settings, peer, connections) + 1


@dataclass(frozen=True)
class JavaSenders:
    threads: int

    def measure(self, stage: Stage, peer: str, connections: int) -> Sample:
        client = stage.java_client(stage.warm(peer))
        broker, seconds = stage.warm(peer), stage.settings.seconds
        with Usage(broker) as usage:
            report = client.send(broker.server, connections, self.threads, LEAD_IN_SECONDS, seconds)
        broker.written_bytes += report["acked"] * BODY_BYTES
        sample = Sample(dict(figures(report)))
        usage.add_to(sample, seconds)
        return sample

    def estimate(self, settings: Settings, peer: str, connections: int) -> float:
        return _step_seconds(settings, peer, connections) + 0.5


class Idle:
    def measure(self, stage: Stage, peer: str, connections: int) -> Sample:
        broker = stage.fresh(peer)
        # Every broker goes on preparing for a moment after it reports ready.
        time.sleep(1)
        broker.settle()
        return Sample({"ready_ms": broker.ready_seconds * 1000, "idle_mib": broker.memory_mib()})

    def estimate(self, settings: Settings, peer: str, connections: int) -> float:
        return 2


@dataclass(frozen=True)
class Limit:
    command: str
    size: int
    rate: int | None = None

    def measure(self, stage: Stage, peer: str, connections: int) -> Sample:
        stage.pause()
        stage.wait_for_disk(needs_calm=self.rate is not None)
        seconds = stage.settings.seconds / 2
        options = flags(
            dir=stage.directory,
            size=self.size,
            rate=self.rate or "max",
            warmup="100ms",
            duration=f"{seconds}s",
        )
        sample, report = run_client([DRIVER, self.command, *options], seconds + SLACK_SECONDS)
        stage.note_writes(report.get("bytes_per_second", 0) * seconds)
        return sample

    def estimate(self, settings: Settings, peer: str, connections: int) -> float:
        return settings.seconds / 2 + 0.5


class BesideReplay:
    def measure(self, stage: Stage, peer: str, connections: int) -> Sample:
        seconds = min(2 * stage.settings.seconds, _LONGEST_REPLAY_SECONDS)
        # The replay starts before the sends, and outlasts them.
        replay_seconds = seconds + LEAD_IN_SECONDS + 1
        broker = _with_cold_backlog(stage, peer, int(replay_seconds * REPLAY_BYTES_PER_SECOND))
        options = flags(duration=replay_seconds, replay_rate=REPLAY_BYTES_PER_SECOND, producers=1)
        with Client(
            [*loadgen(broker, stage.tools, broker.backlog), "--replay", *options]
        ) as reader:
            workload = Workload(10_000, connections=connections, seconds=seconds)
            sample = drive_beside_appends(stage, broker, workload)
            replay, report = reader.finish(SLACK_SECONDS)
        sample.error = sample.error or replay.error or "; ".join(report.get("errors", ()))
        sample.figures["replay_megabytes"] = report.get("received_bytes_per_second", 0) / 1e6
        return sample

    def estimate(self, settings: Settings, peer: str, connections: int) -> float:
        return min(2 * settings.seconds, _LONGEST_REPLAY_SECONDS) + 7


class Soak:
    def measure(self, stage: Stage, peer: str, connections: int) -> Sample:
        broker = stage.fresh(peer)
        stage.wait_for_disk(needs_calm=True)
        workload = Workload(20_000, connections=connections, seconds=stage.settings.soak_seconds)
        return drive_beside_appends(stage, broker, workload)

    def estimate(self, settings: Settings, peer: str, connections: int) -> float:
        return settings.soak_seconds + 7


def _one_step(workload: Workload, stage: Stage, connections: int) -> Workload:
    lead_in, seconds = lead_in_for(connections), stage.settings.seconds
    return replace(workload, connections=connections, lead_in=lead_in, seconds=seconds)


def _step_seconds(settings: Settings, peer: str, connections: int) -> float:
    of_jvm = _JVM_OVERHEAD_SECONDS + connections * _JVM_SECONDS_A_CONNECTION
    overhead = of_jvm if PEERS[peer].jvm else _OVERHEAD_SECONDS
    return lead_in_for(connections) + settings.seconds + overhead


def _with_cold_backlog(stage: Stage, peer: str, size: int) -> Broker:
    broker = stage.warm(peer, needs_calm=False)
    # With its indexes, a stored message is nearly a third larger than its body. The limit also
    # covers the open segment and the reserve, which take a fifth of it.
    if not broker.backlog or broker.written_bytes - broker.backlog_start > 0.55 * RETENTION_BYTES:
        broker.backlog_start = broker.written_bytes
        broker.backlog = f"backlog{broker.written_bytes:.0f}"
        _fill(stage, broker, broker.backlog, size)
        _fill(stage, broker, "padding", _PADDING_BYTES)
        broker.settle()
    cached = page_cache.evict(broker.server.broker.pid, broker.data)
    if cached > _MOST_CACHED_SHARE * size:
        raise OSError(f"{cached >> 20} MiB stayed cached; evicting mapped pages needs root")
    return stage.warm(peer)


def _fill(stage: Stage, broker: Broker, prefix: str, size: int) -> None:
    options = ["--fill-only", *flags(backlog=size, batch=32, in_flight=64, producers=1)]
    sample, _ = run_client([*loadgen(broker, stage.tools, prefix), *options], _FILL_LIMIT_SECONDS)
    broker.written_bytes += size
    if sample.error:
        raise OSError(f"writing the backlog: {sample.error}")

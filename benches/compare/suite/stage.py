"""Keeps the peers alive between rounds, and lets only one of them run at a time."""

import os
import shutil
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from harness import StartError

from .broker import Broker
from .calm import wait_for_calm_disk
from .java import JavaClient
from .loads import BODY_BYTES, Workload, drive
from .peers import PEERS, RETENTION_BYTES, Peer
from .results import Results
from .settings import Settings
from .tools import Tools

_LEAST_FREE_BYTES = 10 * 2**30
# A disk may go on stalling after this much has been written.
_HEAVY_BYTES = 400 * 2**20
_NATIVE_WARMUP_SHARE = 0.1
_JAVA_CLIENT_WARMUP_SHARE = 0.4
_MOST_FAILED_STARTS = 2
_COMPILER_GLANCE_SECONDS = 4
_QUIET_COMPILER_SHARE = 0.15


def warmup_seconds(peer: Peer, settings: Settings) -> float:
    if not peer.jvm:
        return settings.warmup * _NATIVE_WARMUP_SHARE
    # The proxy's JIT compiler has gRPC's code to compile, beside the broker's.
    return settings.warmup * (1 if peer.proxy is None else 1.5)


def java_warmup_seconds(settings: Settings) -> float:
    return settings.warmup * _JAVA_CLIENT_WARMUP_SHARE


class Stage:
    def __init__(self, directory: Path, tools: Tools, settings: Settings, results: Results) -> None:
        self.directory, self.tools, self.settings = directory, tools, settings
        self.results = results
        self._brokers: dict[str, Broker] = {}
        self._running: Broker | None = None
        self._java: JavaClient | None = None
        # What the disk has been given since it was last seen to be calm.
        self._recent_bytes = float(_HEAVY_BYTES)
        self._failed_starts: Counter[str] = Counter()

    @property
    def warm_peers(self) -> set[str]:
        return {name for name, broker in self._brokers.items() if broker.warm}

    def warm(self, name: str, needs_calm: bool = True) -> Broker:
        """The peer, alone on the machine, and started and warmed up if it was not."""
        if shutil.disk_usage(self.directory).free < _LEAST_FREE_BYTES:
            self._free_disk()
        broker = self._brokers.get(name)
        if broker is None or not broker.server.broker.running:
            broker = self.fresh(name)
        if broker is not self._running:
            self.pause()
            broker.resume()
            self._running = broker
        if not broker.warm:
            broker.warm = True
            self._warm_up(broker)
        broker.settle()
        self.wait_for_disk(needs_calm and broker.peer.syncs)
        return broker

    def fresh(self, name: str) -> Broker:
        """The peer, alone on the machine, just started on an empty store."""
        if self._failed_starts[name] >= _MOST_FAILED_STARTS:
            raise StartError("the broker does not start")
        self.discard(name)
        self.pause()
        os.sync()
        directory = self.directory / name
        directory.mkdir()
        server = PEERS[name].server(directory, self.tools, self.settings)
        began = time.monotonic()
        try:
            server.__enter__()
        except StartError:
            self._failed_starts[name] += 1
            raise
        broker = Broker(PEERS[name], server, directory, time.monotonic() - began)
        self._brokers[name] = self._running = broker
        return broker

    def java_client(self, broker: Broker) -> JavaClient:
        """If it is new, it is warmed up against this broker, which must be running."""
        if self._java is None or not self._java.running:
            self._java = JavaClient(self.directory / "java", broker.server)
            seconds = java_warmup_seconds(self.settings)
            print(f"  warming up the Java client for {seconds:.0f} s", flush=True)
            for connections, threads in (1, 64), (2, 16):
                report = self._java.send(broker.server, connections, threads, 0, seconds / 2)
                broker.written_bytes += report["acked"] * BODY_BYTES
        return self._java

    def save_log(self, name: str, path: Path) -> None:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self.directory / name / "broker.log", path)

    def note_writes(self, size: float) -> None:
        self._recent_bytes += size

    def wait_for_disk(self, needs_calm: bool) -> None:
        # Pages left dirty would be written back during the round, at the next peer's cost.
        os.sync()
        for broker in self._brokers.values():
            self.note_writes(broker.take_recent_bytes())
        if needs_calm and self._recent_bytes >= _HEAVY_BYTES:
            wait_for_calm_disk(self.directory)
            self._recent_bytes = 0

    def pause(self) -> None:
        """Leaves the machine idle."""
        if self._running is not None:
            self._running.pause()
            self._running = None

    def discard(self, name: str) -> None:
        if (broker := self._brokers.pop(name, None)) is not None:
            broker.server.__exit__()
            self.note_writes(broker.written_bytes)
            if broker is self._running:
                self._running = None
        shutil.rmtree(self.directory / name, ignore_errors=True)

    def discard_java_client(self) -> None:
        if self._java is not None:
            self._java.close()

    def close(self) -> None:
        self.discard_java_client()
        for name in list(self._brokers):
            self.discard(name)

    def _free_disk(self) -> None:
        # RocketMQ keeps every round's messages: deleting a topic frees none of its CommitLog.
        self.close()
        os.sync()
        if shutil.disk_usage(self.directory).free < _LEAST_FREE_BYTES:
            raise OSError(f"less than {_LEAST_FREE_BYTES >> 30} GiB of disk is free")

    def _warm_up(self, broker: Broker) -> None:
        seconds = warmup_seconds(broker.peer, self.settings)
        print(f"  warming up {broker.peer.name} for {seconds:.0f} s", flush=True)
        is_proxy = broker.peer.proxy is not None
        flat_out = Workload(connections=8, grpc=is_proxy, lead_in=0, seconds=seconds / 2)
        # A paced load runs other code, and leaves the JIT compiler some CPU.
        paced = replace(flat_out, rate=2_000 if is_proxy else 10_000, connections=64)
        for workload in flat_out, paced:
            self._load(broker, workload)
        # On a slow machine the JIT compiler is still busy, and would take CPU from the rounds.
        deadline = time.monotonic() + seconds
        while broker.peer.jvm and time.monotonic() < deadline:
            before = broker.compiler_seconds()
            self._load(broker, replace(paced, seconds=_COMPILER_GLANCE_SECONDS))
            if (
                broker.compiler_seconds() - before
                < _QUIET_COMPILER_SHARE * _COMPILER_GLANCE_SECONDS
            ):
                break
        # ringmq is measured as it runs for most of its life: with retention at work.
        deadline = time.monotonic() + self.settings.warmup
        while broker.peer.kind == "ringmq" and time.monotonic() < deadline:
            if broker.written_bytes > RETENTION_BYTES or not self._load(broker, flat_out):
                break

    def _load(self, broker: Broker, workload: Workload) -> bool:
        if error := drive(broker, workload, self.tools)[0].error:
            print(f"  warming up {broker.peer.name}: {error}", flush=True)
        return not error

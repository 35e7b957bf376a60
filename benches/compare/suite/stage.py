"""Keeps the peers alive between rounds, and lets only one of them run at a time."""

import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

from .broker import Broker
from .calm import wait_for_calm_disk
from .loads import GRPC, Workload, drive
from .peers import PEERS, Peer
from .results import Results
from .settings import Settings
from .tools import Tools

_NATIVE_WARMUP_SECONDS = 2
_LEAST_FREE_BYTES = 10 * 2**30


def warmup_seconds(peer: Peer, settings: Settings) -> int:
    if not peer.jvm:
        return _NATIVE_WARMUP_SECONDS
    # The proxy's JIT compiler has gRPC's code to compile, beside the broker's.
    return settings.warmup * (1 if peer.proxy is None else 2)


class Stage:
    def __init__(self, directory: Path, tools: Tools, settings: Settings, results: Results) -> None:
        self.directory, self.tools, self.settings = directory, tools, settings
        self.results = results
        self._brokers: dict[str, Broker] = {}
        self._running: Broker | None = None

    def warm(self, name: str) -> Broker:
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
        self._quieten(broker)
        return broker

    def fresh(self, name: str) -> Broker:
        """The peer, alone on the machine, just started on an empty store."""
        self.discard(name)
        self.pause()
        wait_for_calm_disk(self.directory, PEERS[name].syncs)
        directory = self.directory / name
        directory.mkdir()
        server = PEERS[name].server(directory, self.tools, self.settings.heap)
        began = time.monotonic()
        server.__enter__()
        broker = Broker(PEERS[name], server, directory, time.monotonic() - began)
        self._brokers[name] = self._running = broker
        return broker

    def pause(self) -> None:
        """Leaves the machine idle."""
        if self._running is not None:
            if self._running.server.broker.running:
                self._running.settle()
            self._running.pause()
            self._running = None
        os.sync()

    def discard(self, name: str) -> None:
        if (broker := self._brokers.pop(name, None)) is not None:
            broker.server.__exit__()
            if broker is self._running:
                self._running = None
        shutil.rmtree(self.directory / name, ignore_errors=True)

    def close(self) -> None:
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
        print(f"  warming up {broker.peer.name} for {seconds} s", flush=True)
        # Flat out, and then paced, which runs other code and leaves the JIT compiler some CPU.
        load, pace = (Workload(), 10_000) if broker.peer.proxy is None else (GRPC, 2_000)
        flat_out = replace(load, lead_in=0, seconds=max(1, seconds // 3))
        for workload in flat_out, replace(flat_out, rate=pace, seconds=max(1, seconds * 2 // 3)):
            if error := drive(broker, workload, self.tools).error:
                print(f"  warming up {broker.peer.name}: {error}", flush=True)

    def _quieten(self, broker: Broker) -> None:
        broker.settle()
        # Pages left dirty would be written back during the round, at the next peer's cost.
        wait_for_calm_disk(self.directory, broker.peer.syncs)

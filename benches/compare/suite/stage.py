"""Keeps the peers alive between rounds, and lets only one of them run at a time."""

import os
import shutil
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from harness import StartError

from .broker import Broker
from .calm import wait_for_calm_disk
from .java import JavaClient
from .loads import BODY_BYTES
from .peers import PEERS
from .results import Results
from .settings import Settings
from .tools import Tools
from .warmup import warm_up

_LEAST_FREE_BYTES = 10 * 2**30
# A disk may go on stalling after this much has been written.
_HEAVY_BYTES = 400 * 2**20
_JAVA_CLIENT_WARMUP_SHARE = 0.4
_MOST_FAILED_STARTS = 2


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
            warm_up(broker, self.tools, self.settings)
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

#!/usr/bin/env python3
"""Times a restart after `kill -9` under load: from the start of the process to `ringmq ready`.

Each case fills one store, which retention then holds at its size. Every kill falls at a random
point of a segment, and the store's files leave the page cache before each start. Exits with 1
if a median is over its bound.
"""

import argparse
import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
GIB = 2**30
SEGMENT_BYTES = 64 * 2**20
PATIENCE_SECONDS = 600
# From 2 GiB to 20 GiB.
MOST_GROWTH = 1.5


@dataclass(frozen=True)
class Case:
    gib: int
    topics: int
    queues_per_topic: int
    most_seconds: float


CASES = {
    "2GiB": Case(2, 1, 16, 2),
    "20GiB": Case(20, 1, 16, 2 * MOST_GROWTH),
    "100k-queues": Case(2, 10_000, 10, 5),
}


def evict(folder: Path) -> None:
    """Takes a stopped broker's files out of the page cache."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fdatasync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class Broker:
    def __init__(self, binaries: Path, folder: Path, case: Case) -> None:
        self.binaries, self.case = binaries, case
        self.data, self.log, self.load_log = folder / "data", folder / "log", folder / "load-log"
        self.processes: list[subprocess.Popen[str]] = []
        self.namesrv = ""

    def start(self) -> float:
        """Returns the seconds until it is ready."""
        ports = [f"--{name}-port=0" for name in ("namesrv", "broker", "grpc", "http")]
        flags = [f"--data-dir={self.data}", f"--retention-size={self.case.gib}GiB", *ports]
        began = time.monotonic()
        with self.log.open("w") as log:
            process = subprocess.Popen(
                [self.binaries / "ringmq", "serve", *flags],
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.processes.append(process)
        assert process.stdout is not None
        line = process.stdout.readline()
        took = time.monotonic() - began
        if not line.startswith("ringmq ready"):
            raise SystemExit(f"the broker did not start:\n{self.log.read_text()}")
        self.namesrv = line.split("namesrv=")[1].split()[0]
        return took

    def load_until(self, condition: Callable[[], bool], size: str) -> None:
        """Leaves the load running."""
        flags = [
            f"--server={self.namesrv}",
            f"--size={size}",
            f"--topics={self.case.topics}",
            f"--queues={self.case.queues_per_topic}",
            f"--duration={PATIENCE_SECONDS}s",
            "--rate=max",
        ]
        with self.load_log.open("w") as log:
            load = subprocess.Popen(
                [self.binaries / "ringmq-loadgen", *flags], stdout=log, stderr=log, text=True
            )
        self.processes.append(load)
        while not condition():
            if load.poll() is not None:
                raise SystemExit(f"the load ended early:\n{self.load_log.read_text()}")
            time.sleep(0.005)

    def kill(self) -> None:
        for process in self.processes:
            process.kill()
        while self.processes:
            self.processes.pop().communicate()

    def newest_segment(self) -> int:
        return max(int(path.stem) for path in (self.data / "log").glob("*.log"))

    def stored_gib(self) -> float:
        """What `--retention-size` limits: the whole folder, with its indexes and spare segments."""
        blocks = 0
        for path in self.data.rglob("*"):
            with suppress(FileNotFoundError):
                blocks += path.stat().st_blocks
        return blocks * 512 / GIB

    def kill_under_load_and_start(self, size: str) -> float:
        before = self.newest_segment()
        self.load_until(lambda: self.newest_segment() > before + SEGMENT_BYTES, size)
        time.sleep(random.uniform(0, 0.5))
        self.kill()
        evict(self.data)
        return self.start()


def measure(name: str, broker: Broker, options: argparse.Namespace) -> float:
    broker.start()
    broker.load_until(lambda: broker.newest_segment() >= broker.case.gib * GIB, options.size)
    broker.kill()
    broker.start()
    times = [broker.kill_under_load_and_start(options.size) for _ in range(options.rounds)]
    print(
        f"{name}: {broker.stored_gib():.1f} GiB stored; ready after {len(times)} kills in "
        f"{min(times):.3f} / {statistics.median(times):.3f} / {max(times):.3f} s (min/median/max)",
        flush=True,
    )
    if options.rebuild:
        broker.kill()
        shutil.rmtree(broker.data / "index")
        evict(broker.data)
        took = broker.start()
        lines = broker.log.read_text().count("rebuilding index/")
        print(f"{name}: without index/, ready in {took:.1f} s, after {lines} lines of progress")
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="default: all")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--size", default="1KiB", help="of a message")
    parser.add_argument("--rebuild", action="store_true", help="also time a start without index/")
    parser.add_argument("--binaries", type=Path, help="a folder; default: a new release build")
    options = parser.parse_args()
    if options.binaries is None:
        subprocess.run(["cargo", "build", "--release"], cwd=REPOSITORY, check=True)
    binaries = options.binaries or REPOSITORY / "target" / "release"
    (REPOSITORY / "target").mkdir(exist_ok=True)
    medians = {}
    for name in options.case or CASES:
        with tempfile.TemporaryDirectory(prefix="restart-", dir=REPOSITORY / "target") as folder:
            if shutil.disk_usage(folder).free < (CASES[name].gib + 4) * GIB:
                raise SystemExit(f"{name} needs {CASES[name].gib + 4} GiB free under target/")
            broker = Broker(binaries, Path(folder), CASES[name])
            try:
                medians[name] = measure(name, broker, options)
            finally:
                broker.kill()
    bounds = {name: case.most_seconds for name, case in CASES.items()}
    if "2GiB" in medians:
        bounds["20GiB"] = MOST_GROWTH * medians["2GiB"]
    if slow := [name for name, median in medians.items() if median > bounds[name]]:
        raise SystemExit(f"over the bound: {', '.join(slow)}")


if __name__ == "__main__":
    main()

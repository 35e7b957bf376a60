#!/usr/bin/env python3
"""Measures ringmq's name server beside RocketMQ's, under simulated brokers. Prints a table, and
exits with 1 if ringmq misses a target.

Needs Go, Maven and a JDK, and a machine that is otherwise quiet.
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from suite.tools import DRIVER, build_driver

# isort: split
# Importing the suite has made this importable.
from harness import (
    TARGET,
    NameServer,
    Ringmq,
    build_ringmq,
    enter_loopback_namespace,
    exit_on_sigterm,
    fetch_rocketmq,
    scratch_directory,
)
from harness.netns import in_loopback_namespace

BROKERS, TOPICS, RATE = 200, 100_000, 10_000
# The JVM needs this long to compile its hot code.
WARM_UP = {"ringmq": "2s", "RocketMQ": "20s"}
# Its heap is not touched in advance, so only what it uses counts as its memory.
JVM_FLAGS = ("-Xmx2g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=10")
MOST_GROWTH = 1.5

Figures = dict[str, float]


@contextmanager
def serve(system: str, binary: Path) -> Iterator[tuple[str, int]]:
    """Yields its address and its process."""
    with scratch_directory("name-server") as folder:
        if system == "ringmq":
            with Ringmq(binary, folder, ["--accept-brokers=127.0.0.0/8"]) as server:
                yield server.namesrv_address, server.broker.pid
            return
        # By default it looks for silent brokers only every 5 s.
        java = NameServer(folder, {"scanNotActiveBrokerInterval": "500"}, JVM_FLAGS)
        try:
            java.start()
            yield java.address, java.pid
        finally:
            java.kill()


def memory_mib(pid: int, kind: str) -> float:
    found = re.search(rf"{kind}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) / 1024


def measure(system: str, binary: Path, topics: int, seconds: int) -> Figures:
    with serve(system, binary) as (address, pid):
        idle = memory_mib(pid, "VmRSS")
        load = [f"-server={address}", f"-brokers={BROKERS}", f"-topics={topics}", f"-rate={RATE}"]
        times = [f"-warmup={WARM_UP[system]}", f"-duration={seconds}s"]
        ran = subprocess.run([DRIVER, "routes", *load, *times], stdout=subprocess.PIPE, check=True)
        result = json.loads(ran.stdout)
        return {
            "Route p50, ms": result["latency_us"]["p50"] / 1000,
            "Route p99, ms": result["latency_us"]["p99"] / 1000,
            "Route p99.9, ms": result["latency_us"]["p999"] / 1000,
            "All register, s": result["register_seconds"],
            "All register again, s": result["reregister_seconds"],
            "A killed broker leaves, s": result["killed_seconds"],
            "A silent broker leaves, s": result["silent_seconds"],
            "Memory when idle, MiB": idle,
            "Peak memory above that, MiB": memory_mib(pid, "VmHWM") - idle,
        }


def misses(small: Figures, large: Figures) -> list[str]:
    bounds = {"Route p99, ms": 1.0, "A killed broker leaves, s": 5, "A silent broker leaves, s": 5}
    for growing in ("All register, s", "Peak memory above that, MiB"):
        bounds[growing] = 10 * MOST_GROWTH * small[growing]
    return [f"{name} is over {most:.2f}" for name, most in bounds.items() if large[name] > most]


def main() -> int:
    exit_on_sigterm()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, help="the ringmq to measure (default: build one)")
    parser.add_argument("--seconds", type=int, default=15, help="of queries (default: 15)")
    arguments = parser.parse_args()
    if not in_loopback_namespace():
        fetch_rocketmq()
        build_driver()
        if arguments.binary is None:
            build_ringmq()
    enter_loopback_namespace()
    binary = arguments.binary or TARGET / "release" / "ringmq"

    cases = [(system, topics) for system in WARM_UP for topics in (TOPICS // 10, TOPICS)]
    columns = [measure(system, binary, topics, arguments.seconds) for system, topics in cases]
    print("| |", " | ".join(f"{system}, {topics:,} topics" for system, topics in cases), "|")
    print("|---" * (len(cases) + 1) + "|")
    for name in columns[0]:
        print(f"| {name} |", " | ".join(f"{column[name]:.2f}" for column in columns), "|")
    missed = misses(*columns[:2])
    print("", *(f"Missed: {each}" for each in missed), sep="\n")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Measures the send p99 during `ringmq backup` against that without one.

The broker is its own, on loopback. At full scale the run takes about 2 minutes, and needs 2 GiB
free under target/. Exits with 1 if a target is missed.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "clients"))

from retention import MIB, Bench, Broker, Row, set_up, size, wait_until

PAIRS = 5
# The default of `--rate`.
BYTES_PER_SECOND = 32 * MIB
# Well over the time that a round of sends takes.
SECONDS_OF_COPYING = 8
VERDICTS = {True: "met", False: "MISSED", None: "too little was copied"}


def p99(bench: Bench, broker: Broker) -> float:
    """In milliseconds."""
    pace = (f"--rate={max(500, bench.scaled(10_000))}", f"--duration={bench.seconds(3)}")
    return float(broker.load("probe", *pace, "--warmup=300ms")["send_latency_us"]["p99"]) / 1000


def copied_bytes(process: int) -> int:
    """What the command has written so far."""
    return int(Path(f"/proc/{process}/io").read_text().split("wchar:")[1].split()[0])


def evict_segments(broker: Broker) -> None:
    for path in (broker.data / "log").glob("*.log"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def pair(bench: Bench, broker: Broker, parent: Path) -> tuple[float, float, float]:
    """The p99 without a backup and beside one, and the bytes that it copied in a second."""
    # A store that is worth a backup is larger than the page cache.
    evict_segments(broker)
    without = p99(bench, broker)
    with tempfile.TemporaryDirectory(prefix="ringmq-backup-", dir=parent) as folder:
        server = f"--server={broker.server.namesrv_address}"
        command = [str(broker.binaries / "ringmq"), "backup", folder, server]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as backup:
            try:
                wait_until(
                    "the backup copies",
                    lambda: backup.poll() is not None or copied_bytes(backup.pid) > MIB,
                )
                began, before = time.monotonic(), copied_bytes(backup.pid)
                beside = p99(bench, broker)
                if backup.poll() is not None:
                    raise RuntimeError("the backup ended before the sends did")
                rate = (copied_bytes(backup.pid) - before) / (time.monotonic() - began)
            finally:
                backup.kill()
    return without, beside, rate


def latency(bench: Bench, broker: Broker, case: str, parent: Path) -> Row:
    pairs = [pair(bench, broker, parent) for _ in range(PAIRS)]
    without, beside, rate = (statistics.median(column) for column in zip(*pairs, strict=True))
    measured = (
        f"{beside:.2f} ms against {without:.2f} ms: {beside / without:.2f} times, "
        f"with {size(rate)} copied in a second"
    )
    # A backup that crawls shows nothing.
    is_met = beside <= 2 * without if rate >= BYTES_PER_SECOND / 2 else None
    return Row(f"Send p99 beside a backup to {case}", measured, "2 times", is_met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--other-disk", type=Path, default="/dev/shm", help="default: /dev/shm")
    bench, options = set_up(parser)
    with bench.broker(segment_bytes=64 * MIB) as broker:
        seconds = max(3, bench.scaled(SECONDS_OF_COPYING))
        broker.fill("stored", seconds * BYTES_PER_SECOND // 1024)
        broker.settle([])
        places = ("another disk", options.other_disk), ("the broker's disk", broker.folder)
        rows = [latency(bench, broker, case, parent) for case, parent in places]
    print("| Case | Measured | Target, at most | Verdict |\n|---|---|---|---|")
    for case, measured, target, is_met in rows:
        print(f"| {case} | {measured} | {target} | {VERDICTS[is_met]} |")
    sys.exit(any(not row.is_met for row in rows))


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Measures what one tenant costs the broker and the other tenants. Prints tables, and exits with 1
if a target is missed.

Needs Go, root for a cgroup, 30 GB of disk, and a machine that is otherwise quiet.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from suite.tools import DRIVER, build_driver

# isort: split
# Importing the suite has made this importable.
from harness import (
    TARGET,
    Ringmq,
    build_ringmq,
    enter_loopback_namespace,
    exit_on_sigterm,
    scratch_directory,
)
from harness.cgroup import Limit, watch_peak
from harness.netns import in_loopback_namespace

MIB = 1 << 20
TIMES = "\N{MULTIPLICATION SIGN}"
MOST_GROWTH, MOST_SLOWDOWN, LATEST_TIMER_MS = 1.5, 2.0, 50
FLOOD_QUOTA, TIMERS_A_SECOND, MAX_TIMERS = 5_000, 10_000, 300_000

Figures = dict[str, float]


@dataclass
class Broker:
    server: Ringmq
    binary: Path

    def start_driver(self, case: str, *flags: str, nice: int = 0) -> subprocess.Popen[bytes]:
        target = [f"-server={self.server.broker_address}", f"-pid={self.server.broker.pid}"]
        command = ["nice", f"-n{nice}", str(DRIVER), case, *target, *flags]
        return subprocess.Popen(command, stdout=subprocess.PIPE)

    def drive(self, case: str, *flags: str) -> Figures:
        return figures_of(self.start_driver(case, *flags))

    def command(self, *words: str) -> None:
        server = f"--server={self.server.namesrv_address}"
        subprocess.run([self.binary, *words, server], stdout=subprocess.DEVNULL, check=True)

    def micros(self, work: Callable[[], object], repeats: int) -> float:
        """The broker's CPU time for one run of `work`."""
        # The clock of another process, as clock_getcpuclockid(3) makes it.
        clock = ~self.server.broker.pid << 3 | 2
        before = time.clock_gettime(clock)
        for _ in range(repeats):
            work()
        return (time.clock_gettime(clock) - before) * 1e6 / repeats


def figures_of(driver: subprocess.Popen[bytes]) -> Figures:
    output, _ = driver.communicate()
    if driver.returncode:
        raise RuntimeError(f"{driver.args!r} failed")
    figures: Figures = json.loads(output)
    return figures


@contextmanager
def serve(binary: Path, memory: int, flags: Sequence[str] = ()) -> Iterator[tuple[Broker, Limit]]:
    with (
        scratch_directory("tenants") as folder,
        Limit(memory) as limit,
        Ringmq(binary, folder, flags, limit.launcher) as server,
    ):
        yield Broker(server, binary), limit


@dataclass
class Case:
    name: str
    size: int
    # By the name of each of the driver's figures of cost, its unit.
    units: dict[str, str]
    memory: int = 2048 * MIB
    # It goes on until it is refused, and another tenant must then be served, also after a restart.
    fills_a_limit: bool = False
    flags: list[str] = field(default_factory=list)
    # Zeroing large spare segments would take more CPU time than the small case itself.
    stores_little: bool = False


CASES = [
    Case("fill-timers", 5_000_000, {"micros": "A timer that waits"}, fills_a_limit=True),
    Case("fill-unacknowledged", 500_000, {"micros": "A pop with no ack"}, fills_a_limit=True),
    Case("fill-transactions", 200_000, {"micros": "An open transaction"}, fills_a_limit=True),
    Case("fill-keys", 2_000_000, {"micros": "A de-duplication key"}, fills_a_limit=True),
    Case("hot-key", 100_000, {"micros": "A query, beside so many of its key in another topic"}),
    Case(
        "members",
        500,
        {"micros": "A member that joins a group", "heartbeat_micros": "Its next heartbeat"},
        memory=512 * MIB,
        stores_little=True,
    ),
    Case(
        "waiting-pops",
        1_000,
        {"micros": "A message, beside so many waiting pops"},
        stores_little=True,
    ),
    Case(
        "shuffled-timers",
        500_000,
        {"micros": "A timer that falls due out of order"},
        flags=["-rate=60000"],
    ),
    Case(
        "groups",
        1_000,
        {"lag": "A group in `group lag`", "scrape": "A group in a scrape"},
        stores_little=True,
    ),
]


def measure_groups(broker: Broker, count: int) -> Figures:
    def scrape() -> None:
        with urllib.request.urlopen(f"http://{broker.server.http_address}/metrics") as answer:
            answer.read()

    lag = broker.micros(lambda: broker.command("group", "lag"), 3)
    return {"lag": lag / count, "scrape": broker.micros(scrape, 10) / count}


def measure(case: Case, binary: Path, count: int, to_limit: bool) -> Figures:
    segments = ["--segment-size=4MiB"] if case.stores_little else []
    with serve(binary, case.memory, segments) as (broker, limit):
        with watch_peak(limit, broker.server.broker.pid) as peak:
            flags = [f"-count={count}", f"-to-limit={to_limit}", *case.flags]
            figures = broker.drive(case.name, *flags)
            if case.name == "groups":
                figures = measure_groups(broker, count)
            if to_limit:
                broker.drive("others")
                started = time.monotonic()
                broker.server.restart()
                figures["restart"] = time.monotonic() - started
                broker.drive("others")
        return {**figures, "peak": peak.total}


def growth(case: Case, binary: Path, scale: float) -> list[str]:
    """Prints the case's rows, and returns its misses."""
    count = round(case.size * scale)
    small = measure(case, binary, count, to_limit=False)
    large = measure(case, binary, 10 * count, to_limit=case.fills_a_limit and scale >= 1)
    notes = [f"{large['peak'] / MIB:,.0f} of {case.memory // MIB:,} MiB"]
    misses = [f"{case.name}: the memory"] if large["peak"] >= case.memory else []
    if "held" in large:
        notes.append(f"refused at {large['held']:,.0f}; restart in {large['restart']:.1f} s")
    if "latest_ms" in large:
        latest = max(small["latest_ms"], large["latest_ms"])
        notes.append(f"all out in {large['seconds']:.0f} s; others' {latest:.0f} ms late at most")
        if latest > LATEST_TIMER_MS or small["missing"] + large["missing"]:
            misses.append(f"{case.name}: another topic's timers were late")
    for key, unit in case.units.items():
        ratio = large[key] / small[key]
        costs = f"{small[key]:.1f} | {large[key]:.1f} | {ratio:.2f}{TIMES}"
        print(f"| {unit} | {count:,} | {costs} | {'; '.join(notes)} |", flush=True)
        if ratio > MOST_GROWTH:
            misses.append(f"{unit}: {ratio:.2f}{TIMES}")
    return misses


def neighbours(binary: Path, scale: float, rounds: int, seconds: int) -> list[str]:
    """Lets the quiet tenant run alone and beside the others in turn, and compares the medians."""
    alone, beside, noise = [], [], []
    with serve(binary, 2048 * MIB, [f"--max-timers={MAX_TIMERS}"]) as (broker, _):
        broker.drive("backlog", f"-count={round(2_500_000 * scale)}")
        broker.command("quota", "set", "Topic:flood", f"--send-rate={FLOOD_QUOTA}")
        for number in range(rounds):
            quiet = ["-warmup=2s", f"-duration={seconds}s"]
            time.sleep(3)
            alone.append(broker.drive("quiet", f"-topic-prefix=alone-{number}", *quiet))
            flags = [f"-rate={TIMERS_A_SECOND}", f"-duration={seconds + 4}s"]
            # They stand for other machines, so their own work must not hold up the quiet client.
            noisy = broker.start_driver("noisy", f"-topic-prefix=noisy-{number}", *flags, nice=19)
            try:
                beside.append(broker.drive("quiet", f"-topic-prefix=beside-{number}", *quiet))
            finally:
                noise.append(figures_of(noisy))

    def median(runs: list[Figures], key: str) -> float:
        return statistics.median(run[key] for run in runs)

    print("\n| The quiet tenant | Alone | Beside the others | |\n|---|---|---|---|")
    misses = []
    for key, name in ("send_p99_ms", "Send p99"), ("end_to_end_p99_ms", "End-to-end p99"):
        own, shared = median(alone, key), median(beside, key)
        print(f"| {name} | {own:.2f} ms | {shared:.2f} ms | {shared / own:.1f}{TIMES} |")
        if shared > MOST_SLOWDOWN * own:
            misses.append(f"{name} beside the others: {shared / own:.1f}{TIMES}")
    for key, name, most in (
        ("latest_ms", "Latest timer, ms", LATEST_TIMER_MS),
        ("failed", "Failed", 0),
    ):
        own, shared = (max(run[key] for run in runs) for runs in (alone, beside))
        print(f"| {name} | {own:.0f} | {shared:.0f} | |")
        if shared > most:
            misses.append(f"{name} beside the others: {shared:.0f}")
    rates = (f"{key} {statistics.mean(run[key] for run in noise):,.0f}" for key in sorted(noise[0]))
    print("\nThe others, a second:", ", ".join(rates))
    return misses


def main() -> int:
    exit_on_sigterm()
    names = [*(case.name for case in CASES), "neighbours"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(names)} (default: all)")
    parser.add_argument("--binary", type=Path, help="the ringmq to measure (default: build one)")
    parser.add_argument("--scale", type=float, default=1, help="of the sizes, for a quick look")
    parser.add_argument("--rounds", type=int, default=5, help="of neighbours (default: 5)")
    parser.add_argument("--seconds", type=int, default=10, help="in such a round (default: 10)")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(names):
        parser.error(f"no such case: {', '.join(unknown)}")
    if not in_loopback_namespace():
        build_driver()
        if arguments.binary is None:
            build_ringmq()
    enter_loopback_namespace()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    binary = (arguments.binary or TARGET / "release" / "ringmq").resolve()
    chosen, misses = arguments.cases or names, []

    with Limit(2048 * MIB) as limit:
        if not limit.launcher:
            parser.error("no cgroup could be made; run this as root")
        print(f"The broker runs in {limit}, unless a row says less.\n")
    print("| Unit | Size | µs of CPU | At ten times the size | Growth | Peak memory, and notes |")
    print("|---" * 6 + "|")
    for case in CASES:
        if case.name in chosen:
            misses += growth(case, binary, arguments.scale)
    if "neighbours" in chosen:
        misses += neighbours(binary, arguments.scale, arguments.rounds, arguments.seconds)
    print("", *(f"Missed: {each}" for each in misses), sep="\n")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())

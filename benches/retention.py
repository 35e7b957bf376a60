#!/usr/bin/env python3
"""Measures what retention and compaction cost, and prints each figure beside its target.

Each case has brokers of its own, on loopback. At full scale the run takes about 7 minutes, and
needs 8 GiB free under target/. Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "clients"))

from restart import evict

from harness import Ringmq, build_ringmq, exit_on_sigterm, remoting, scratch_directory

KIB, MIB, GIB = 2**10, 2**20, 2**30
# Beside its record, a message has an envelope in the log, a slot, and a row for its unique key.
STORED_EXTRA_BYTES = 32 + 24 + 8
SHORT_RETENTION = "--retention=4s"
# Well over the time for which a file waits to be rewritten under that retention.
QUIET_SECONDS = 2.5
PATIENCE_SECONDS = 240
LATENCY_PAIRS = 4
RESTARTS = 5
# The harness looks for `ringmq ready` every 20 ms.
START_SLACK_SECONDS = 0.04
VERDICTS = {True: "met", False: "MISSED", None: "too little was sent"}

Report = dict[str, Any]


class Row(NamedTuple):
    case: str
    measured: str
    target: str
    is_met: bool | None


def size(count: float) -> str:
    unit, name = next((it for it in ((GIB, "GiB"), (MIB, "MiB")) if count >= it[0]), (KIB, "KiB"))
    return f"{count / unit:.4g} {name}"


def wait_until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise RuntimeError(f"after {PATIENCE_SECONDS} s, still waiting until {what}")
        time.sleep(0.1)


def disk_bytes(paths: Iterable[Path]) -> int:
    """Counts blocks, so a segment's freed end is left out, and counts a renamed file once."""
    blocks = {}
    for path in paths:
        with suppress(FileNotFoundError):
            status = path.stat()
            blocks[status.st_ino] = status.st_blocks
    return 512 * sum(blocks.values())


class Broker:
    """A running broker, with the means to load it and to look at its files."""

    def __init__(self, server: Ringmq, binaries: Path, folder: Path) -> None:
        self.server, self.binaries, self.folder = server, binaries, folder
        self.data = folder / "data"

    def _run(self, binary: str, *arguments: str) -> str:
        command = [str(self.binaries / binary), *arguments]
        done = subprocess.run(
            [*command, f"--server={self.server.namesrv_address}"],
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        if done.returncode != 0:
            raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
        return done.stdout

    def command(self, *arguments: str) -> str:
        return self._run("ringmq", *arguments)

    def load(self, prefix: str, *flags: str) -> Report:
        """Only sends, to the topics `prefix-0` and so on. Every send must be acknowledged."""
        result = self.folder / "result.json"
        common = (f"--topic-prefix={prefix}", f"--json={result}", "--quiet", "--timeout=60s")
        consumers = () if "--fill-only" in flags else ("--consumers=0",)
        self._run("ringmq-loadgen", *common, *consumers, *flags)
        report: Report = json.loads(result.read_bytes())
        if report["errors"]:
            raise RuntimeError(f"sends failed: {report['errors']}")
        return report

    def fill(
        self, prefix: str, messages: int, topics: int = 1, queues: int = 4, body: int = KIB
    ) -> None:
        """Sends batches to all queues in turn."""
        shape = (f"--topics={topics}", f"--queues={queues}", f"--size={body}", "--producers=1")
        pace = ("--batch=16", "--in-flight=128")
        self.load(prefix, "--fill-only", f"--backlog={messages * body}", *shape, *pace)

    def set_retention(self, verb: str, topics: Iterable[str], age: str) -> None:
        for topic in topics:
            self.command("topic", verb, topic, f"--attribute=retention.time={age}")

    def hold(self, topic: str) -> None:
        """Makes the topic, with a group that never finishes a message of it."""
        self.command("topic", "create", topic, "--queues=4")
        self.command("group", "create", "absent")
        with closing(remoting.Client(self.server.broker_address)) as client:
            client.call(remoting.commit("absent", topic, 0))

    def metric(self, name: str, topics: Iterable[str] | None = None) -> int:
        """The sum of its samples, or of those of some topics."""
        with urllib.request.urlopen(f"http://{self.server.http_address}/metrics") as reply:
            samples = re.findall(rf"^{name}\{{(.*)\}} (\S+)$", reply.read().decode(), re.MULTILINE)
        wanted = [""] if topics is None else [f'topic="{topic}"' for topic in topics]
        chosen = (value for labels, value in samples if any(it in labels for it in wanted))
        return round(sum(map(float, chosen)))

    def sent_bytes(self, topics: Iterable[str] | None = None) -> int:
        """What the messages that were sent take in the log and its indexes."""
        messages = self.metric("rocketmq_messages_in_total", topics)
        return self.metric("rocketmq_throughput_in_total", topics) + messages * STORED_EXTRA_BYTES

    def copied_bytes(self) -> int:
        """What the kernel has seen the cleaner's thread write."""
        for task in Path(f"/proc/{self.server.broker.pid}/task").iterdir():
            if (task / "comm").read_text().strip() == "cleaner":
                return int((task / "io").read_text().split("\nwrite_bytes:")[1].split()[0])
        raise RuntimeError("the broker has no cleaner thread")

    def peak_memory(self) -> int:
        status = Path(f"/proc/{self.server.broker.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * KIB

    def files(self) -> list[Path]:
        return [Path(folder, name) for folder, _, names in os.walk(self.data) for name in names]

    def kept_bytes(self) -> int:
        """The data folder without the open and spare segments, which are those with no index."""
        indexed = {path.stem for path in (self.data / "index").iterdir()}
        return disk_bytes(
            path for path in self.files() if path.parent.name != "log" or path.stem in indexed
        )

    def settle(self, dead: Iterable[str]) -> None:
        """Waits until these topics are empty, and the store has stopped changing."""
        dead = list(dead)
        wait_until("topics age out", lambda: self.metric("ringmq_stored_messages", dead) == 0)
        seen, since = (0, 0), time.monotonic()

        def is_quiet() -> bool:
            nonlocal seen, since
            if (now := (self.kept_bytes(), self.copied_bytes())) != seen:
                seen, since = now, time.monotonic()
            return time.monotonic() - since >= QUIET_SECONDS

        wait_until("the store is at rest", is_quiet)


@dataclass(frozen=True)
class Bench:
    binaries: Path
    scale: float

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def messages_in(self, body_bytes: int) -> int:
        return self.scaled(body_bytes // KIB)

    def seconds(self, full: float) -> str:
        return f"{max(0.5, full * self.scale) * 1000:.0f}ms"

    @contextmanager
    def broker(self, *flags: str, segment_bytes: int | None = None) -> Iterator[Broker]:
        """Segments shrink with the scale, so that a small run still fills many."""
        segment_bytes = segment_bytes or min(64, self.scaled(64)) * MIB
        with scratch_directory("retention") as folder:
            flags = (f"--segment-size={segment_bytes}", *flags)
            with Ringmq(self.binaries / "ringmq", folder, flags) as server:
                yield Broker(server, self.binaries, folder)


def topics_of(prefix: str, count: int) -> list[str]:
    return [f"{prefix}-{number}" for number in range(count)]


def keep_a_share(bench: Bench, broker: Broker, percent: int, body_bytes: int) -> list[str]:
    """Mixes messages that stay with messages that age out. Returns the topics that stay."""
    topics = topics_of("mixed", 100)
    broker.set_retention("create", topics[:percent], "30d")
    broker.fill("mixed", bench.messages_in(body_bytes), topics=len(topics), queues=1)
    broker.settle(topics[percent:])
    kept = topics[:percent]
    sent = broker.metric("rocketmq_messages_in_total", kept)
    if not 0 < sent == broker.metric("ringmq_stored_messages", kept):
        raise RuntimeError("messages that should have been kept are gone")
    return kept


def disk_use(bench: Bench) -> Iterator[Row]:
    # Just over half is the worst case, since such a file is not rewritten.
    for percent in 10, 52:
        with bench.broker(SHORT_RETENTION) as broker:
            live = broker.sent_bytes(keep_a_share(bench, broker, percent, GIB))
            used = broker.kept_bytes()
        measured = f"{size(used)} for {size(live)} live: {used / live:.2f} times"
        yield Row(f"Disk use with {percent}% kept", measured, "2 times", used <= 2 * live)


def sparse(bench: Bench) -> Iterator[Row]:
    with bench.broker(SHORT_RETENTION) as broker:
        broker.hold("rare")
        for number in range(10):
            broker.command("send", "rare", f"live-{number}", f"--key=live-{number}")
            broker.fill("dead", bench.messages_in(GIB))
        broker.settle(["dead-0"])
        used, dead = broker.kept_bytes(), broker.sent_bytes(["dead-0"])
        # This fails if the message is gone.
        for number in range(10):
            broker.command("message", f"live-{number}")
    yield Row(f"Ten live messages among {size(dead)}", size(used), "1 MiB", used < MIB)


def copying(bench: Bench) -> Iterator[Row]:
    limit = f"--retention-size={max(16 * MIB, bench.scaled(512 * MIB))}"
    # Under the limit, the newest messages stay, so no topic empties.
    for cause, flag, dead in ("age", SHORT_RETENTION, topics_of("dead", 8)), ("size", limit, []):
        with bench.broker(flag) as broker:
            broker.fill("dead", max(48 * KIB, bench.messages_in(3 * GIB // 2)), topics=8)
            broker.settle(dead)
            copied, sent = broker.copied_bytes(), broker.sent_bytes()
        case = f"Copied with nothing to keep, by {cause}"
        yield Row(case, f"{size(copied)} of {size(sent)}", "nothing", copied == 0)
    with bench.broker(SHORT_RETENTION) as broker:
        keep_a_share(bench, broker, 1, 3 * GIB // 2)
        copied, sent = broker.copied_bytes(), broker.sent_bytes()
    measured = f"{size(copied)} of {size(sent)}: {copied / sent:.1%}"
    yield Row("Copied with 1% kept", measured, "5%", copied < 0.05 * sent)


def latency_pair(bench: Bench, broker: Broker, prefix: str) -> tuple[float, float, float]:
    """The p99 without compaction and beside it, in ms, and the bytes copied meanwhile."""

    def p99() -> float:
        pace = (f"--rate={max(500, bench.scaled(10_000))}", f"--duration={bench.seconds(3)}")
        return float(broker.load("probe", *pace, "--warmup=300ms")["send_latency_us"]["p99"]) / 1000

    # Three topics in five will go, and copying the other two takes longer than a round.
    doomed = topics_of(prefix, 5)[:3]
    broker.fill(prefix, bench.messages_in(700 * MIB), topics=5)
    broker.settle([])
    without, idle = p99(), broker.copied_bytes()
    broker.set_retention("update", doomed, "1s")
    wait_until("compaction starts", lambda: broker.copied_bytes() > idle)
    before = broker.copied_bytes()
    beside, copied = p99(), broker.copied_bytes() - before
    broker.settle(doomed)
    return without, beside, copied


def latency(bench: Bench) -> Iterator[Row]:
    with bench.broker() as broker:
        pairs = [latency_pair(bench, broker, f"pair{number}") for number in range(LATENCY_PAIRS)]
    without, beside, copied = (statistics.median(column) for column in zip(*pairs, strict=True))
    measured = (
        f"{beside:.2f} ms against {without:.2f} ms: {beside / without:.2f} times, "
        f"with {size(copied)} copied in a round"
    )
    yield Row("Send p99 beside compaction", measured, "2 times", beside <= 2 * without)


def restart_once(broker: Broker) -> tuple[float, int]:
    broker.server.kill()
    evict(broker.data)
    began = time.monotonic()
    broker.server.start()
    took = time.monotonic() - began
    # The cleaner counts the files after the start, and that memory counts too.
    time.sleep(1)
    return took, broker.peak_memory()


def restart(bench: Bench) -> Iterator[Row]:
    few, many = bench.scaled(1_000_000), bench.scaled(10_000_000)
    seconds, memory = [], []
    with bench.broker(SHORT_RETENTION) as broker:
        broker.hold("kept-0")
        for added, total in (few, few), (many - few, many):
            broker.fill("kept", added, body=16)
            broker.settle([])
            times, peaks = zip(*(restart_once(broker) for _ in range(RESTARTS)), strict=True)
            seconds.append(statistics.median(times))
            memory.append(statistics.median(peaks))
            if broker.metric("ringmq_stored_messages", ["kept-0"]) < total:
                raise RuntimeError("messages that should have been kept are gone")
    kept = f"with {few:,} and {many:,} kept"
    is_met = seconds[1] <= 1.5 * seconds[0] + START_SLACK_SECONDS
    yield Row(f"Restart {kept}", f"{seconds[0]:.2f} s and {seconds[1]:.2f} s", "1.5 times", is_met)
    measured = " and ".join(map(size, memory))
    yield Row(f"Memory {kept}", measured, "1.5 times", memory[1] <= 1.5 * memory[0])


def index_bytes(bench: Bench, idle_queues: int) -> int:
    """By how much a fill of one topic grows index/."""
    with bench.broker() as broker:
        if idle_queues:
            # Each gets one message, since a queue that was never used would prove less.
            shape = ("--topics=20", f"--queues={idle_queues // 20}", "--producers=1")
            broker.load("idle", "--fill-only", f"--backlog={16 * idle_queues}", "--size=16", *shape)
        # This seals the segment that holds the last of those.
        broker.fill("busy", max(2 * KIB, bench.messages_in(128 * MIB)))
        broker.settle([])
        before = disk_bytes((broker.data / "index").iterdir())
        broker.fill("busy", bench.messages_in(GIB))
        broker.settle([])
        return disk_bytes((broker.data / "index").iterdir()) - before


def idle_queues(bench: Bench) -> Iterator[Row]:
    # A broker takes 2,000,000 in all.
    queues = 20 * bench.scaled(99_990)
    alone, beside = index_bytes(bench, 0), index_bytes(bench, queues)
    case = f"Index of {size(bench.scaled(GIB))} beside {queues:,} idle queues"
    measured = f"{size(beside)}, and {size(alone)} without them"
    yield Row(case, measured, "1.25 times", beside <= 1.25 * alone)


def peak_under_load(bench: Bench, broker: Broker, case: str, limit: int) -> Row:
    flags = ("--rate=max", "--warmup=0s", f"--duration={bench.seconds(20)}")
    peak = 0
    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(broker.load, "flood", *flags)
        while not load.done():
            # One walk can count both a file that goes and the one that takes its room.
            peak = max(peak, min(disk_bytes(broker.files()) for _ in range(2)))
            time.sleep(0.01)
    rate, sent = load.result()["acked_per_second"], broker.sent_bytes(["flood-0"])
    measured = f"{size(peak)}, with {size(sent)} sent at {rate:,.0f} a second"
    # A run that never reaches the limit shows nothing.
    return Row(case, measured, size(limit), peak <= limit if sent > limit else None)


def limit(bench: Bench) -> Iterator[Row]:
    with bench.broker("--retention-size=64MiB", segment_bytes=8 * MIB) as broker:
        yield peak_under_load(bench, broker, "Peak of the data folder at full speed", 64 * MIB)


def limit_with_timers(bench: Bench) -> Iterator[Row]:
    most, rate = max(32 * MIB, bench.scaled(2 * GIB)), bench.scaled(100_000)
    with bench.broker(f"--retention-size={most}") as broker:
        pace = (f"--rate={rate}", "--duration=20s", "--warmup=0s")
        timers = broker.load("timers", "--mode=timer", "--delay=1h", "--size=16", *pace)["acked"]
        row = peak_under_load(bench, broker, f"Peak with {timers:,} timers waiting", most)
        if broker.metric("rocketmq_timing_messages") < timers:
            raise RuntimeError("timers that should be waiting are gone")
    yield row


# Latency comes first, since heavy writes leave some disks stalling.
CASES: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "latency": latency,
    "disk": disk_use,
    "sparse": sparse,
    "copying": copying,
    "restart": restart,
    "idle-queues": idle_queues,
    "limit": limit,
    "limit-timers": limit_with_timers,
}


def rows_of(name: str, bench: Bench) -> Iterator[Row]:
    began = time.monotonic()
    try:
        yield from CASES[name](bench)
    except (OSError, RuntimeError, subprocess.TimeoutExpired) as error:
        print(f"{name}: {error}", file=sys.stderr)
        yield Row(name, "the case failed", "", False)
    print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)


def set_up(parser: argparse.ArgumentParser) -> tuple[Bench, argparse.Namespace]:
    """Adds the flags of every benchmark that uses `Bench`, and builds the binaries if needed."""
    parser.add_argument("--binaries", type=Path, help="a folder; default: a new release build")
    parser.add_argument("--scale", type=float, default=1, help="of the amounts, such as 0.01")
    options = parser.parse_args()
    if not 0.01 <= options.scale <= 1:
        parser.error("--scale must be from 0.01 to 1")
    exit_on_sigterm()
    if options.binaries is None:
        build_ringmq()
    bench = Bench(options.binaries or build_ringmq("ringmq-loadgen").parent, options.scale)
    return bench, options


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES, help="default: all")
    bench, options = set_up(parser)
    rows = [row for name in options.cases for row in rows_of(name, bench)]
    print("| Case | Measured | Target, at most | Verdict |\n|---|---|---|---|")
    for case, measured, target, is_met in rows:
        print(f"| {case} | {measured} | {target} | {VERDICTS[is_met]} |")
    sys.exit(any(row.is_met is False for row in rows))


if __name__ == "__main__":
    main()

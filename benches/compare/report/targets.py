"""ringmq's targets, each as a number beside a bound."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from suite.cases import CASES
from suite.grpc_steps import PROXY, half_of_proxy
from suite.peers import PEERS
from suite.results import Results

from .wording import TIMES, caveats

_RATE = "acked_per_second"
_TAILS = {"send": "Send", "e2e": "End-to-end"}
_PERCENTILES = {"p99": "p99", "p999": "p99.9"}
_FULL_SOAK_SECONDS = 600
_LEAST_REPLAY_MEGABYTES = 90


@dataclass(frozen=True)
class Reading:
    """A median, or None if it was not measured. Faults are ringmq's, and void a target."""

    value: float | None
    faults: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()

    def __truediv__(self, other: "Reading") -> "Reading":
        ratio = self.value / other.value if self.value is not None and other.value else None
        return Reading(ratio, self.faults + other.faults, self.remarks + other.remarks)

    def faulted(self, fault: str) -> "Reading":
        return Reading(self.value, (*self.faults, fault), self.remarks)


@dataclass(frozen=True)
class Target:
    label: str
    reading: Reading
    relation: str
    bound: float
    unit: str = TIMES

    @property
    def verdict(self) -> str:
        value = self.reading.value
        if value is None:
            return "failed" if self.reading.faults else "not measured"
        holds = {"≥": value >= self.bound, "≤": value <= self.bound, "<": value < self.bound}
        return "met" if holds[self.relation] and not self.reading.faults else "missed"


def evaluate(results: Results) -> list[Target]:
    groups = (
        _floor,
        _rates,
        _tails,
        _quiet_sends,
        _bulk,
        _queues,
        _backlog,
        _soak,
        _footprint,
        _modes,
        _grpc,
    )
    return [target for group in groups for target in group(results)]


def _read(
    results: Results, figure: str, case: str, peer: str = "ringmq", variant: str = ""
) -> Reading:
    spread = results.spread(figure, case, peer, variant)
    value = spread.median if spread else None
    notes = tuple(
        f"{PEERS[peer].title}: {note}" for note in caveats(results.samples(case, peer, variant))
    )
    return Reading(value, faults=notes) if peer == "ringmq" else Reading(value, remarks=notes)


def _against(results: Results, figure: str, case: str, peer: str) -> Reading:
    return _read(results, figure, case) / _read(results, figure, case, peer)


def _limit(results: Results, figure: str, variant: str) -> float | None:
    return _read(results, figure, "limits", variant=variant).value


def _floor(results: Results) -> Iterator[Target]:
    """The least that makes ringmq worth a move from RocketMQ."""
    ratio = _against(results, _RATE, "max", "rocketmq")
    yield Target("Floor: highest rate, against RocketMQ", ratio, "≥", 4)
    for tail, name in _TAILS.items():
        ratio = _against(results, f"{tail}_p99_ms", "10k", "rocketmq")
        yield Target(f"Floor: {name.lower()} p99 at 10,000/s, against RocketMQ", ratio, "≤", 0.5)


def _rates(results: Results) -> Iterator[Target]:
    for peer, bound in ("rocketmq", 10), ("kafka", 2), ("nats", 3):
        label = f"Highest rate, against {PEERS[peer].title}"
        yield Target(label, _against(results, _RATE, "max", peer), "≥", bound)


def _tails(results: Results) -> Iterator[Target]:
    bounds = (
        ("rocketmq", 0.2),
        ("kafka", 0.2),
        ("rocketmq-sync", 0.1),
        ("nats", 1),
    )
    for tail, name in _TAILS.items():
        for peer, bound in bounds:
            label = f"{name} p99 at 10,000/s, against {PEERS[peer].title}"
            yield Target(label, _against(results, f"{tail}_p99_ms", "10k", peer), "≤", bound)
    for tail, name in _TAILS.items():
        for percentile, shown in _PERCENTILES.items():
            figure = f"{tail}_{percentile}_ms"
            values = {peer: _read(results, figure, "50k", peer).value for peer in PEERS}
            others = [(value, peer) for peer, value in values.items() if value and peer != "ringmq"]
            best = min(others)[1] if others else "rocketmq"
            which = f" ({PEERS[best].title})" if others else ""
            label = f"{name} {shown} at 50,000/s, against the best peer{which}"
            yield Target(label, _against(results, figure, "50k", best), "≤", 0.2)


def _quiet_sends(results: Results) -> Iterator[Target]:
    echo = _limit(results, "send_p50_ms", "echo at 1,000/s")
    append = _limit(results, "send_p50_ms", "synced append at 1,000/s")
    ratio = _read(results, "send_p50_ms", "1k") / Reading(
        echo + append if echo and append else None
    )
    yield Target("Send p50 at 1,000/s, against an echo plus a synced append", ratio, "≤", 2)
    ratio = _against(results, "send_p99_ms", "1k", "rocketmq")
    yield Target("Send p99 at 1,000/s, against RocketMQ", ratio, "≤", 1)


def _bulk(results: Results) -> Iterator[Target]:
    disk = _limit(results, "bytes_per_second", "sequential writes")
    loopback = _limit(results, "bytes_per_second", "loopback stream")
    limit = Reading(min(disk, loopback) / 1e6 if disk and loopback else None)
    for case in "64k", "batch":
        label = f"{CASES[case].title}: bytes a second, against the lower of disk and loopback"
        yield Target(label, _read(results, "megabytes_per_second", case) / limit, "≥", 0.5)


def _variants(results: Results, figure: str, case: str, above: str, below: str) -> Reading:
    return _read(results, figure, case, variant=above) / _read(results, figure, case, variant=below)


def _queues(results: Results) -> Iterator[Target]:
    ratio = _variants(results, _RATE, "queues", "100,000 queues", "16 queues")
    yield Target("Send rate with 100,000 queues, against 16", ratio, "≥", 0.8)
    memory = _read(results, "bytes_per_queue", "idle-queues")
    yield Target("Memory for each idle queue", memory, "≤", 1024, " B")
    ratio = _variants(results, _RATE, "hot-topic", "1 topic", "16 topics")
    yield Target("Rate of one hot topic, against 16 topics", ratio, "≥", 0.8)


def _backlog(results: Results) -> Iterator[Target]:
    ratio = _against(results, "replay_megabytes", "catch-up", "rocketmq")
    yield Target("Catching up from disk, against RocketMQ", ratio, "≥", 2)
    ratio = _variants(results, "send_p99_ms", "replay", "beside a replay", "alone")
    replayed = _read(results, "replay_megabytes", "replay", variant="beside a replay").value
    if replayed is not None and replayed < _LEAST_REPLAY_MEGABYTES:
        ratio = ratio.faulted(f"the replay reached only {replayed:.0f} MB/s")
    yield Target("Send p99 beside a replay at 100 MB/s, against none", ratio, "≤", 2)


def _soak(results: Results) -> Iterator[Target]:
    samples = results.samples("soak", "ringmq")
    series = samples[0].series if samples else {}
    run = _read(results, "seconds", "soak")
    if run.value and run.value < _FULL_SOAK_SECONDS:
        run = run.faulted(f"ran for only {run.value:.0f} s")
    for tail, name in _TAILS.items():
        windows = series.get(f"{tail}_p99_ms", [])
        worst = max(windows) / statistics.median(windows) if windows and all(windows) else None
        label = f"Soak: {name.lower()} p99 of the worst 10 s, against the median"
        yield Target(label, Reading(worst, run.faults), "≤", 3)
    growth = Reading(_growth(series.get("memory_mib", [])), run.faults)
    yield Target("Soak: peak memory in the last third, against the middle third", growth, "≤", 1.1)


def _growth(memory: Sequence[float]) -> float | None:
    # Caches fill and retention starts in the first third.
    third = len(memory) // 3
    return max(memory[-third:]) / max(memory[third:-third]) if third else None


def _footprint(results: Results) -> Iterator[Target]:
    yield Target("Memory when idle", _read(results, "idle_mib", "footprint"), "≤", 32, " MiB")
    idle = _read(results, "idle_cpu_percent", "footprint")
    yield Target("Share of a core when idle", idle, "<", 1, "%")
    yield Target("Time to ready", _read(results, "ready_ms", "footprint"), "≤", 200, " ms")
    peaks = [
        (sample.figures["peak_mib"], case)
        for case, peers in results.cases.items()
        for samples in peers.get("ringmq", {}).values()
        for sample in samples
        if "peak_mib" in sample.figures
    ]
    peak = Reading(max(peaks)[0], remarks=(f"in `{max(peaks)[1]}`",)) if peaks else Reading(None)
    yield Target("Peak memory in any case", peak, "≤", 256, " MiB")


def _modes(results: Results) -> Iterator[Target]:
    for case in "fifo", "transaction", "pop":
        label = f"{CASES[case].title}: delivery p99, against RocketMQ"
        yield Target(label, _against(results, "e2e_p99_ms", case, "rocketmq"), "≤", 0.5)
    lateness = _read(results, "e2e_p99_ms", "timer")
    yield Target("Timers at 5,000/s: p99 of lateness", lateness, "≤", 10, " ms")


def _grpc(results: Results) -> Iterator[Target]:
    ratio = _against(results, _RATE, "grpc-max", PROXY)
    yield Target("gRPC: highest rate, against RocketMQ's proxy", ratio, "≥", 5)
    peers = CASES["grpc-half"].peers
    rates = {_read(results, "offered_per_second", "grpc-half", peer).value for peer in peers}
    for tail, name in _TAILS.items():
        ratio = _against(results, f"{tail}_p99_ms", "grpc-half", PROXY)
        if ratio.value is not None and rates != {half_of_proxy(results)}:
            ratio = ratio.faulted("the proxy's highest rate has been measured again since")
        label = f"gRPC: {name.lower()} p99 at half of the proxy's highest rate, against the proxy"
        yield Target(label, ratio, "≤", 1 / 3)
    share = _read(results, "idle_cpu_percent", "grpc-polls")
    yield Target("gRPC: share of a core for 5,000 waiting polls", share, "<", 1, "%")

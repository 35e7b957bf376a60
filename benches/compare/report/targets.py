"""ringmq's targets, each as a number beside a bound, for each count of connections."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from suite.cases import CASES, SENDER_COUNTS
from suite.loads import BODY_BYTES
from suite.peers import PEERS, PROXY, UNBATCHED
from suite.results import Results
from suite.settings import HEADLINE_CONNECTIONS
from suite.steps import REPLAY_BYTES_PER_SECOND

from .wording import TIMES, caveats, number, table

_RATE = "acked_per_second"
_TAILS = {"send": "Send", "e2e": "End-to-end"}
_FULL_SOAK_SECONDS = 600
_LEAST_REPLAY_MEGABYTES = 0.9 * REPLAY_BYTES_PER_SECOND / 1e6


@dataclass(frozen=True)
class Reading:
    """A median, or None if it was not measured. Faults are ringmq's, and miss a target."""

    value: float | None
    faults: tuple[str, ...] = ()

    def join(self, other: "Reading", how: Callable[[float, float], float]) -> "Reading":
        first, second = self.value, other.value
        value = None if first is None or not second else how(first, second)
        return Reading(value, self.faults + other.faults)

    def __truediv__(self, other: "Reading") -> "Reading":
        return self.join(other, lambda first, second: first / second)

    def __add__(self, other: "Reading") -> "Reading":
        return self.join(other, lambda first, second: first + second)

    def __mul__(self, factor: float) -> "Reading":
        return self.join(Reading(factor), lambda first, second: first * second)

    def unless(self, is_faulty: bool, fault: str) -> "Reading":
        is_voided = is_faulty and self.value is not None
        return replace(self, faults=(*self.faults, fault)) if is_voided else self


@dataclass(frozen=True)
class Target:
    label: str
    reading: Reading
    relation: str
    bound: float
    unit: str = TIMES

    @property
    def verdict(self) -> str:
        value, bound = self.reading.value, self.bound
        if value is None:
            return "missed" if self.reading.faults else "not measured"
        holds = {"≥": value >= bound, "≤": value <= bound, "<": value < bound, ">": value > bound}
        return "met" if holds[self.relation] and not self.reading.faults else "missed"

    @property
    def cell(self) -> str:
        value = "" if self.reading.value is None else f"{number(self.reading.value)}{self.unit} "
        faults = "; ".join(dict.fromkeys(self.reading.faults))
        verdict = "**missed**" if self.verdict == "missed" else self.verdict
        return value + verdict + (f" ({faults})" if faults else "")


@dataclass(frozen=True)
class _Column:
    """The results at one count of connections."""

    results: Results
    connections: int

    def read(self, figure: str, case: str, peer: str = "ringmq") -> Reading:
        # A case may have fewer connections than its column: one for each sender, say.
        count = CASES[case].connections([self.connections])[0]
        spread = self.results.spread(figure, case, peer, count)
        faults = caveats(self.results.samples(case, peer, count)) if peer == "ringmq" else []
        return Reading(spread.median if spread else None, tuple(faults))

    def against(self, figure: str, case: str, peer: str) -> Reading:
        return self.read(figure, case) / self.read(figure, case, peer)


def document(results: Results) -> str:
    counts = results.connections("10k", "1k", "50k", "max") or [1]
    columns = [list(_of_each_count(_Column(results, count))) for count in counts]
    rows = list(zip(*columns, strict=True))
    others = list(_of_the_whole_run(results))
    verdicts = [target.verdict for targets in (*columns, others) for target in targets]
    totals = (f"{verdicts.count(it)} {it}" for it in ("met", "missed", "not measured"))
    parts = [
        table(["Target", "Bound", *(f"{it} conn." for it in counts)], map(_row, rows)),
        table(["Target", "Bound", "Measured"], (_row((target,)) for target in others)),
        ", ".join(totals) + ". Senders have at most a connection each, and Java clients 8 in all.",
    ]
    return "\n\n".join(parts) + "\n"


def _row(targets: tuple[Target, ...]) -> list[str]:
    first = targets[0]
    bound = f"{first.relation} {first.bound:g}{first.unit}"
    return [first.label, bound, *(target.cell for target in targets)]


def _of_each_count(at: _Column) -> Iterator[Target]:
    for group in _tails, _senders, _rates, _cpu, _grpc:
        yield from group(at)


def _tails(at: _Column) -> Iterator[Target]:
    for tail, name in _TAILS.items():
        for peer, bound in ("rocketmq", 0.2), ("kafka", 0.2), ("rocketmq-sync", 0.1), ("nats", 1):
            label = f"{name} p99 at 10,000/s ÷ {PEERS[peer].title}"
            yield Target(label, at.against(f"{tail}_p99_ms", "10k", peer), "≤", bound)
        ratio = at.against(f"{tail}_p50_ms", "10k", "rocketmq")
        yield Target(f"{name} median at 10,000/s ÷ RocketMQ", ratio, "≤", 1)
        for key, percentile in ("p99", "p99"), ("p999", "p99.9"):
            figure = f"{tail}_{key}_ms"
            peers = (at.read(figure, "50k", peer).value for peer in CASES["50k"].peers[1:])
            ratio = at.read(figure, "50k") / Reading(min(filter(None, peers), default=None))
            yield Target(f"{name} {percentile} at 50,000/s ÷ the best peer", ratio, "≤", 0.2)
        ratio = at.against(f"{tail}_p99_ms", "1k", "rocketmq")
        yield Target(f"{name} p99 at 1,000/s ÷ RocketMQ", ratio, "≤", 1)
    floor = at.read("send_p99_ms", "echo") + at.read("send_p99_ms", "append")
    ratio = at.read("send_p99_ms", "1k") / floor
    yield Target("Send p99 at 1,000/s ÷ an echo plus a synced append", ratio, "≤", 2)


def _senders(at: _Column) -> Iterator[Target]:
    for count in SENDER_COUNTS:
        for case in f"senders-{count}", f"java-{count}":
            title = CASES[case].title
            yield Target(f"{title}: rate ÷ RocketMQ", at.against(_RATE, case, "rocketmq"), ">", 1)
            ratio = at.against("send_p99_ms", case, "rocketmq")
            yield Target(f"{title}: p99 ÷ RocketMQ", ratio, "<", 1)
        ratio = at.against(_RATE, f"senders-{count}", UNBATCHED)
        yield Target(f"{count} synchronous senders: rate ÷ with batching off", ratio, "≥", 0.9)


def _rates(at: _Column) -> Iterator[Target]:
    disk = at.read("bytes_per_second", "disk") * (0.85 / BODY_BYTES)
    for case in "max", "new-folder":
        for peer, factor in ("rocketmq", 10), ("kafka", 2), ("nats", 3):
            goal = (at.read(_RATE, "max", peer) * factor).join(disk, min)
            label = f"{factor}{TIMES} {PEERS[peer].title}, or bodies at 85% of the disk"
            yield Target(f"{CASES[case].title} ÷ ({label})", at.read(_RATE, case) / goal, "≥", 1)


def _cpu(at: _Column) -> Iterator[Target]:
    for case, peer in ("max", "kafka"), ("1k", "nats"), ("10k", "nats"):
        label = f"{CASES[case].title}: CPU a message ÷ {PEERS[peer].title}"
        yield Target(label, at.against("broker_cpu_us", case, peer), "≤", 0.5)


def _grpc(at: _Column) -> Iterator[Target]:
    yield Target("gRPC: highest rate ÷ the proxy", at.against(_RATE, "grpc-max", PROXY), "≥", 5)
    for tail, name in _TAILS.items():
        ratio = at.read(f"{tail}_p99_ms", "grpc-10k") / at.read(f"{tail}_p99_ms", "10k")
        yield Target(f"gRPC: {name.lower()} p99 at 10,000/s ÷ Remoting", ratio, "≤", 2)


def _steadiness(at: _Column, case: str, title: str, calm_case: str | None) -> Iterator[Target]:
    """A replay's step is one window, so its usual p99 is that of the same load with no replay."""
    for tail, name in _TAILS.items():
        figure = f"{tail}_p99_ms"
        usual = at.read(figure, calm_case) if calm_case else at.read(f"median_{figure}", case)
        allowed = usual.join(at.read("worst_append_p99_ms", case), max)
        label = f"{title}: worst {name.lower()} p99 ÷ the usual, or a bare append's worst"
        yield Target(label, at.read(f"worst_{figure}", case) / allowed, "≤", 3)
    stalls = [
        it.figures.get("own_stall_ms") for it in at.results.samples(case, "ringmq", at.connections)
    ]
    worst = Reading(max((stall for stall in stalls if stall is not None), default=None))
    yield Target(f"{title}: longest send beyond a bare append's stall", worst, "≤", 20, " ms")


def _of_the_whole_run(results: Results) -> Iterator[Target]:
    for count in results.connections("soak") or [HEADLINE_CONNECTIONS]:
        at = _Column(results, count)
        is_short = (at.read("seconds", "soak").value or 0) < _FULL_SOAK_SECONDS
        for target in _steadiness(at, "soak", f"Soak, {count} connections", None):
            yield replace(target, reading=target.reading.unless(is_short, "under ten minutes"))
    for count in results.connections("replay") or [HEADLINE_CONNECTIONS]:
        at = _Column(results, count)
        is_slow = (at.read("replay_megabytes", "replay").value or 0) < _LEAST_REPLAY_MEGABYTES
        for target in _steadiness(at, "replay", f"Beside a replay, {count} connections", "10k"):
            yield replace(target, reading=target.reading.unless(is_slow, "the replay was slow"))
    yield Target("Memory when idle", _Column(results, 0).read("idle_mib", "idle"), "≤", 32, " MiB")
    peaks = (
        (sample.figures.get("peak_mib", 0), f" ({case}, {count} connections)")
        for case, peers in results.cases.items()
        for count, samples in peers.get("ringmq", {}).items()
        for sample in samples
    )
    peak, where = max(peaks, default=(0, ""))
    yield Target(f"Peak memory in any step{where}", Reading(peak or None), "≤", 256, " MiB")

"""The targets of a replica set, each with its verdict, and the figures behind them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sets.options import COPIES, CPU_RATES, LATENCY_RATE, LONE_RATE
from sets.schedule import CASES, FAILURE
from sets.systems import SYSTEMS
from suite.results import Results

from .wording import DASH, TIMES, caveats, number, table

_PEERS = [name for name in SYSTEMS if name != "ringmq"]
_RATE, _P99, _CPU = "acked_per_second", "send_p99_ms", "broker_cpu_us"
_BANDWIDTH = "megabytes_per_second"
_UNITS = {_RATE: "/s", _P99: " ms", _CPU: " µs", _BANDWIDTH: " MB/s"}
# Writes of varying size, among reads and index files, reach no more of the bare disk's rate.
_DISK_BOUND_SHARE = 0.8
# "No slower" must allow for the scatter between rounds, which is widest in the tail.
_SCATTER, _TAIL_SCATTER = 0.05, 0.2
_LONGEST_PAUSE_SECONDS = 2.5
_BROKEN_PROMISES = ("lost", "reordered", "corrupt", "stored_twice", "stored_though_refused")
_COLUMNS = {
    _RATE: "Messages/s",
    "send_p50_ms": "Send p50, ms",
    _P99: "Send p99, ms",
    _CPU: "CPU a message, µs",
    _BANDWIDTH: "MB/s",
    "copied_gib": "GiB",
}


@dataclass(frozen=True)
class _Ratio:
    """A target on one subject's figure, as a multiple of another's."""

    title: str
    figure: str
    # A case and a subject.
    ours: tuple[str, str]
    base: tuple[str, str]
    bound: float


def render(results: Results) -> str:
    systems = [[SYSTEMS[name].title, *it.values()] for name, it in sorted(results.peers.items())]
    notes = "\n".join(_notes(results)) or "No round had a fault."
    sections = [
        "## Targets",
        table(["Case", "Target", "Measured", "Verdict"], _targets(results)),
        _disk_use(results),
        "## Figures\n\nMedians, with the range of the rounds. CPU time is the leader's for a set"
        " of ringmq, and that of all processes for a peer.",
        table(["Case", "", *_COLUMNS.values()], _figures(results)),
        notes,
        "## Systems",
        table(["System", "Version", "An ack follows", "Settings"], systems),
        table(["Part", "Value"], map(list, results.machine.items())),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _median(results: Results, figure: str, case: str, subject: str) -> float | None:
    spread = results.spread(figure, case, subject)
    return spread.median if spread else None


def _targets(results: Results) -> Iterator[Sequence[str]]:
    share = _share_of_disk(results)
    for peer in _PEERS:
        title, bound = f"Highest rate, to {SYSTEMS[peer].title}'s", 5 if peer == "rocketmq" else 1
        row = _judge(results, _Ratio(title, _RATE, ("rate", "ringmq"), ("rate", peer), bound))
        is_disk_bound = row[-1] == "MISSED" and share is not None and share >= _DISK_BOUND_SHARE
        yield [*row[:-1], "below, but the shared disk is the limit"] if is_disk_bound else row
    yield from (_judge(results, ratio) for ratio in _ratios(_best_of_disk(results)))
    yield _kills(results)


def _best_of_disk(results: Results) -> tuple[str, str]:
    """The faster kind of write, so that a slow probe does not flatter ringmq."""
    return "disk", max("used", "new", key=lambda it: _median(results, _BANDWIDTH, "disk", it) or 0)


def _ratios(disk: tuple[str, str]) -> Iterator[_Ratio]:
    for peer in _PEERS:
        title = f"Send p99 at {LATENCY_RATE:,}/s, to {SYSTEMS[peer].title}'s"
        yield _Ratio(title, _P99, ("latency", "ringmq"), ("latency", peer), 0.5)
    for rate in CPU_RATES:
        title = f"The leader's CPU time at {rate:,}/s, to a lone broker's"
        yield _Ratio(title, _CPU, ("cpu", f"leader-{rate}"), ("cpu", f"lone-{rate}"), 1.5)
    for fault in "stopped", "killed", "slow":
        title = f"Send p99 with one follower {fault}, to a healthy set's"
        yield _Ratio(title, _P99, ("follower", fault), ("follower", "healthy"), 1.2)
    for subject, who in ("away", "a follower that was away"), ("wiped", "a wiped follower"):
        ours = "catch-up", subject
        yield _Ratio(f"Catching up {who}, to the disk's rate", _BANDWIDTH, ours, disk, 0.5)
        yield _Ratio(
            "Send p99 meanwhile, to a healthy set's", _P99, ours, ("catch-up", "healthy"), 2
        )
    for what, figure, load, bound in (
        ("highest rate", _RATE, "max", 1 - _SCATTER),
        (f"CPU time at {LONE_RATE:,}/s", _CPU, "paced", 1 + _SCATTER),
        (f"send p99 at {LONE_RATE:,}/s", _P99, "paced", 1 + _TAIL_SCATTER),
    ):
        title = f"A lone broker's {what}, to the earlier build's"
        yield _Ratio(title, figure, ("lone", f"now-{load}"), ("lone", f"earlier-{load}"), bound)


def _judge(results: Results, ratio: _Ratio) -> list[str]:
    is_floor = ratio.figure in (_RATE, _BANDWIDTH)
    target = f"{'At least' if is_floor else 'At most'} {ratio.bound:g}{TIMES}"
    ours, base = (_median(results, ratio.figure, *it) for it in (ratio.ours, ratio.base))
    if not (ours and base):
        return [ratio.title, target, "", "not measured"]
    unit, times = _UNITS[ratio.figure], ours / base
    measured = f"{number(times)}{TIMES}: {number(ours)}{unit} against {number(base)}{unit}"
    is_met = times >= ratio.bound if is_floor else times <= ratio.bound
    verdict = "met" if is_met else "MISSED"
    if faults := caveats(results.samples(*ratio.ours)):
        verdict = f"MISSED: {'; '.join(faults)}"
    elif is_met and caveats(results.samples(*ratio.base)):
        verdict = "met, but see the note on the second figure"
    return [ratio.title, target, measured, verdict]


def _kills(results: Results) -> list[str]:
    row = ["Leader killed, to the next ack", f"{_LONGEST_PAUSE_SECONDS} s, 99 times in 100"]
    samples = results.samples("kills", "ringmq")
    if not (samples and (pauses := samples[0].series.get("pauses_seconds"))):
        return [*row, "", "not measured"]
    figures, error = samples[0].figures, samples[0].error
    times = (f"{it} {number(figures[f'pause_{it}_seconds'])} s" for it in ("p50", "p99", "max"))
    in_time = sum(pause <= _LONGEST_PAUSE_SECONDS for pause in pauses)
    measured = f"{in_time} of {len(pauses)}; {', '.join(times)}"
    measured += f"; {figures['read_back']:,.0f} messages read back"
    # Sends that a kill cuts off must fail, so those do not count against it.
    found = [f"{figures[it]:,.0f} {it}" for it in (*_BROKEN_PROMISES, "expired") if figures.get(it)]
    if found or error:
        return [*row, measured, f"MISSED: {'; '.join(found) or error}"]
    return [*row, measured, "met" if in_time >= 0.99 * len(pauses) else "MISSED"]


def _written_megabytes(results: Results) -> float | None:
    rate, size = (_median(results, it, "rate", "ringmq") for it in (_RATE, "log_bytes_a_message"))
    return COPIES * rate * size / 1e6 if rate and size else None


def _share_of_disk(results: Results) -> float | None:
    written = _written_megabytes(results)
    disk = _median(results, _BANDWIDTH, *_best_of_disk(results))
    return written / disk if written and disk else None


def _disk_use(results: Results) -> str:
    used, new, copy = (_median(results, _BANDWIDTH, "disk", it) for it in ("used", "new", "copy"))
    if not (used and new and copy):
        return ""
    text = (
        f"The bare disk takes {number(used)} MB/s of synced writes, {number(new)} MB/s to a file "
        f"that grows, and {number(copy)} MB/s when it must also read them."
    )
    if written := _written_megabytes(results):
        text += (
            f" At its highest rate, ringmq's {COPIES} logs together grew by {number(written)} MB/s,"
            f" which is {100 * written / max(used, new):.0f}% of the best of these."
        )
    return text


def _subjects(results: Results) -> Iterator[tuple[str, str]]:
    return ((case, subject) for case in CASES for subject in results.cases.get(case, ()))


def _figures(results: Results) -> Iterator[Sequence[str]]:
    def cell(figure: str, case: str, subject: str) -> str:
        if not (it := results.spread(figure, case, subject)):
            return ""
        spread = f" ({number(it.low)}{DASH}{number(it.high)})" if it.low < it.high else ""
        return number(it.median) + spread

    for case, subject in _subjects(results):
        if not subject.endswith(FAILURE):
            yield [case, subject, *(cell(figure, case, subject) for figure in _COLUMNS)]


def _notes(results: Results) -> Iterator[str]:
    for case, subject in _subjects(results):
        if notes := caveats(results.samples(case, subject)):
            yield f"- {case}, {subject.removesuffix(FAILURE)}: {'; '.join(notes)}."

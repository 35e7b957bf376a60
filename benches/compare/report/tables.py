"""The results as Markdown."""

from collections.abc import Iterable, Mapping, Sequence

from suite.cases import CASES, Case
from suite.peers import PEERS
from suite.results import Results, Spread

from .targets import Target, evaluate
from .wording import DASH, caveats, number

_RATE = {"acked_per_second": "Messages/s"}
_COST = {"broker_cpu_us": "CPU, µs a message", "peak_mib": "Peak memory, MiB"}
_SEND = {"send_p50_ms": "Send p50, ms", "send_p99_ms": "Send p99, ms"}
_DELIVERY = {"e2e_p50_ms": "End-to-end p50, ms", "e2e_p99_ms": "End-to-end p99, ms"}
_LATENCY = {
    **_SEND,
    "send_p999_ms": "Send p99.9, ms",
    **_DELIVERY,
    "e2e_p999_ms": "End-to-end p99.9, ms",
    **_COST,
}
_THROUGHPUT = {**_RATE, "megabytes_per_second": "MB/s", **_COST}
_COLUMNS: Mapping[str, Mapping[str, str]] = {
    "limits": {
        "acked_per_second": "Operations/s",
        "bytes_per_second": "MB/s",
        "send_p50_ms": "p50, ms",
        "send_p99_ms": "p99, ms",
    },
    "footprint": {
        "ready_ms": "Ready in, ms",
        "idle_mib": "Memory, MiB",
        "idle_cpu_percent": "CPU, % of a core",
    },
    "timer": {**_SEND, "e2e_p50_ms": "Lateness p50, ms", "e2e_p99_ms": "Lateness p99, ms", **_COST},
    "catch-up": {"received_per_second": "Messages/s", "replay_megabytes": "MB/s"},
    "replay": {**_SEND, **_DELIVERY, "replay_megabytes": "Replay, MB/s"},
    "idle-queues": {
        "few_mib": "With 16 queues, MiB",
        "many_mib": "With 100,000, MiB",
        "bytes_per_queue": "Bytes a queue",
    },
    **dict.fromkeys(("max", "batch", "64k", "hot-topic", "queues", "grpc-max"), _THROUGHPUT),
    "grpc-half": {**_RATE, **_LATENCY},
    "grpc-polls": {"idle_cpu_percent": "CPU, % of a core", "peak_mib": "Peak memory, MiB"},
}
_DIVISORS = {"bytes_per_second": 1e6}
_KEY = (
    "A cell is the median of the rounds, with their range in brackets. CPU time is that of the "
    "broker's own processes, without the kernel's write-back. Memory is the broker's resident set, "
    "which includes mapped files and, for a JVM, as much of its fixed heap as it has touched. "
    "Stolen CPU is time that the hypervisor gave to other machines during the round."
)


def document(results: Results) -> str:
    sections = [
        "## Targets",
        targets(results),
        "## Machine",
        _table(["Part", "Value"], results.machine.items()),
        "## Brokers",
        _brokers(results),
        "## Figures",
        _KEY,
    ]
    for case in CASES.values():
        if case.name in results.cases:
            sections += [f"### {case.title}", _figures(results, case)]
    return "\n\n".join(sections) + "\n"


def targets(results: Results) -> str:
    every = evaluate(results)
    shown = [target for target in every if target.verdict != "not measured"]
    table = _table(["ringmq", "Measured", "Target", "Verdict", "Notes"], map(_target_row, shown))
    met = sum(target.verdict == "met" for target in shown)
    return (
        f"{table}\n\n{met} met, {len(shown) - met} missed, {len(every) - len(shown)} not measured."
    )


def _target_row(target: Target) -> list[str]:
    reading = target.reading
    return [
        target.label,
        "" if reading.value is None else number(reading.value) + target.unit,
        f"{target.relation} {round(target.bound, 3):,g}{target.unit}",
        "met" if target.verdict == "met" else f"**{target.verdict}**",
        "; ".join(dict.fromkeys(reading.faults + reading.remarks)),
    ]


def _brokers(results: Results) -> str:
    rows = (
        [peer.title, facts["version"], facts["ack"], facts["settings"] and f"`{facts['settings']}`"]
        for peer in PEERS.values()
        if (facts := results.peers.get(peer.name))
    )
    return _table(["Broker", "Version", "An ack follows", "Settings beyond its defaults"], rows)


def _figures(results: Results, case: Case) -> str:
    columns = {**_COLUMNS.get(case.name, _LATENCY), "stolen_percent": "CPU stolen, %"}
    rows = []
    for peer in case.peers:
        for variant, samples in results.cases[case.name].get(peer, {}).items():
            title = "" if case.name == "limits" else PEERS[peer].title
            cells = (
                _cell(results.spread(figure, case.name, peer, variant), _DIVISORS.get(figure, 1))
                for figure in columns
            )
            label = ", ".join(filter(None, (title, variant)))
            rows.append([label, *cells, str(len(samples)), "; ".join(caveats(samples))])
    return _table(["", *columns.values(), "Rounds", "Notes"], rows)


def _cell(spread: Spread | None, divisor: float) -> str:
    if spread is None:
        return ""
    median, low, high = (
        number(each / divisor) for each in (spread.median, spread.low, spread.high)
    )
    return median if low == high else f"{median} ({low}{DASH}{high})"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])

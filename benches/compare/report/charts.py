"""Chooses what each chart shows."""

from collections.abc import Sequence

from suite.cases import CASES, QUEUE_COUNTS
from suite.peers import PEERS
from suite.results import Results

from .svg import Bar, Chart, Line
from .wording import caveats

_COLOURS = {
    "ringmq": "#e8590c",
    "rocketmq": "#4c8bd9",
    "rocketmq-sync": "#8fb4e3",
    "rocketmq-proxy": "#4c8bd9",
    "kafka": "#8b949e",
    "nats": "#3aa58b",
}
_WORKLOAD = "1 KiB messages, 16 queues, consumers reading along."
_BAR_KEY = "Bars are medians, and thin lines the range of the rounds."

# A panel is a case, a figure and a title.
_Panel = tuple[str, str, str]
_BAR_CHARTS: dict[str, tuple[str, Sequence[_Panel]]] = {
    "headline.svg": (
        _WORKLOAD,
        [
            ("max", "acked_per_second", "Highest rate"),
            ("10k", "send_p99_ms", "Send latency at 10,000 messages a second, p99"),
        ],
    ),
    "latency.svg": (
        _WORKLOAD,
        [
            (case, f"{tail}_p99_ms", f"{name} p99 at {CASES[case].title}")
            for case in ("1k", "10k", "50k")
            for tail, name in (("send", "Send"), ("e2e", "End-to-end"))
        ],
    ),
    "bulk.svg": (
        "16 queues.",
        [
            ("64k", "megabytes_per_second", CASES["64k"].title),
            ("batch", "megabytes_per_second", CASES["batch"].title),
            ("catch-up", "replay_megabytes", CASES["catch-up"].title),
        ],
    ),
    "grpc.svg": (
        _WORKLOAD,
        [
            ("grpc-max", "acked_per_second", CASES["grpc-max"].title),
            ("grpc-half", "send_p99_ms", f"{CASES['grpc-half'].title}: send p99"),
            ("grpc-half", "e2e_p99_ms", f"{CASES['grpc-half'].title}: end-to-end p99"),
        ],
    ),
    "message-types.svg": (
        _WORKLOAD,
        [
            (case, "e2e_p99_ms", f"{CASES[case].title}: p99 of the delay to a consumer")
            for case in ("fifo", "transaction", "pop", "timer")
        ],
    ),
}


def draw(results: Results) -> dict[str, str]:
    """The charts for which there are results, by file name."""
    charts = {name: _bars(results, *content) for name, content in _BAR_CHARTS.items()}
    charts |= {"queues.svg": _queues(results), "soak.svg": _soak(results)}
    return {name: drawing for name, drawing in charts.items() if drawing}


def _cores(results: Results) -> str:
    return f"Broker and load share {results.machine['Cores, shared with the load']} cores."


def _bars(results: Results, workload: str, panels: Sequence[_Panel]) -> str:
    panels = [panel for panel in panels if panel[0] in results.cases]
    chart = Chart("; ".join(title for _, _, title in panels))
    for case, figure, title in panels:
        bars = [
            Bar(
                peer.title,
                peer.ack,
                _COLOURS[name],
                results.spread(figure, case, name),
                "; ".join(caveats(samples)),
            )
            for name, peer in PEERS.items()
            if (samples := results.samples(case, name))
        ]
        if figure.endswith("_ms"):
            chart.bars(title, "lower is better", " ms", bars)
        else:
            chart.bars(title, "higher is better", " MB/s" if "mega" in figure else "/s", bars)
    key = f"Beside each broker: what its acknowledgement waits for. {_BAR_KEY}"
    return chart.finish(f"{workload} {_cores(results)}", key) if panels else ""


def _queues(results: Results) -> str:
    lines = []
    for name, peer in PEERS.items():
        points, note = [], ""
        for variant, count in QUEUE_COUNTS.items():
            if spread := results.spread("acked_per_second", "queues", name, variant):
                points.append((count, spread.median))
            if not note and caveats(results.samples("queues", name, variant)):
                note = f"{'faults' if spread else 'no result'} at {count:,}"
        if points or note:
            lines.append(Line(peer.title, _COLOURS[name], points, note))
    if not any(line.points for line in lines):
        return ""
    title = "Messages a second, by number of queues"
    chart = Chart(title)
    chart.lines(title, "higher is better", lines, list(QUEUE_COUNTS.values()))
    return chart.finish(
        f"1 KiB messages, no consumer. {_cores(results)}",
        "A queue is a partition in Kafka, and a subject in NATS. A topic has up to 1,000.",
    )


def _soak(results: Results) -> str:
    samples = results.samples("soak", "ringmq")
    series = samples[0].series if samples else {}
    if not (series.get("send_p99_ms") and series.get("memory_mib")):
        return ""

    def line(label: str, colour: str, name: str) -> Line:
        return Line(label, colour, [(10 * at, value) for at, value in enumerate(series[name], 1)])

    chart = Chart("ringmq's latency and memory over a long run")
    tails = [
        line("Send", _COLOURS["ringmq"], "send_p99_ms"),
        line("End-to-end", _COLOURS["rocketmq"], "e2e_p99_ms"),
    ]
    chart.lines("p99 of each ten seconds, in ms", "over seconds", tails)
    memory = line("ringmq", _COLOURS["ringmq"], "memory_mib")
    chart.lines("Resident memory, in MiB", "over seconds", [memory])
    return chart.finish(
        f"20,000 messages a second with retention on. {_WORKLOAD} {_cores(results)}"
    )

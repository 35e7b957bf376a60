"""The results as Markdown: short tables for the page, and every figure for the record."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from suite.cases import CASES, SENDER_COUNTS, headline_of
from suite.peers import PEERS, PROXY
from suite.results import Results, Spread
from suite.settings import HEADLINE_CONNECTIONS, Settings

from .wording import DASH, caveats, number, table

_RATE = "acked_per_second"
_FIGURES = {
    _RATE: "Messages/s",
    "send_p50_ms": "Send p50, ms",
    "send_p99_ms": "Send p99, ms",
    "send_p999_ms": "Send p99.9, ms",
    "send_max_ms": "Longest send, ms",
    "e2e_p50_ms": "End-to-end p50, ms",
    "e2e_p99_ms": "End-to-end p99, ms",
    "e2e_p999_ms": "End-to-end p99.9, ms",
    "lateness_p99_ms": "Client's lateness p99, ms",
    "broker_cpu_us": "CPU a message, µs",
    "peak_mib": "Peak memory, MiB",
    "idle_mib": "Memory, MiB",
    "ready_ms": "Ready in, ms",
    "replay_megabytes": "Replay, MB/s",
    "median_send_p99_ms": "Send p99 of the median 10 s, ms",
    "worst_send_p99_ms": "Of the worst 10 s, ms",
    "worst_append_p99_ms": "A bare append's worst p99, ms",
    "append_max_ms": "Longest bare append, ms",
    "own_stall_ms": "Longest send beyond it, ms",
    "stolen_percent": "CPU stolen, %",
}
_MAIN_PEERS = ("ringmq", "rocketmq", "rocketmq-sync", "kafka", "nats")
_REMOTING = ("ringmq", "rocketmq")
_LATENCY = ("send_p50_ms", "send_p99_ms", "e2e_p99_ms")


def headline_connections(results: Results) -> int:
    return headline_of(results.connections("10k", "max") or [HEADLINE_CONNECTIONS])


@dataclass
class _Sheet:
    """Makes one table, and gathers what a reader must know about the cells in it."""

    results: Results

    def __post_init__(self) -> None:
        self._notes: dict[str, dict[str, list[int]]] = {}
        self._fewer_rounds: set[int] = set()

    def cell(self, figure: str, case: str, peer: str, connections: int = 0) -> str:
        samples = self.results.samples(case, peer, connections)
        rounds = sum(not it.is_blank for it in samples)
        if 0 < rounds < Settings().rounds and not CASES[case].is_one_round:
            self._fewer_rounds.add(connections)
        for note in caveats(samples):
            subject = f"{PEERS[peer].title}, {CASES[case].title[0].lower()}{CASES[case].title[1:]}"
            self._notes.setdefault(subject, {}).setdefault(note, []).append(connections)
        spread = self.results.spread(figure, case, peer, connections)
        return number(spread.median) if spread else ""

    def finish(self, header: Sequence[str], rows: Sequence[Sequence[str]], labels: int = 1) -> str:
        notes = [
            f"- {subject}: {note}{_where(counts)}."
            for subject, notes in self._notes.items()
            for note, counts in notes.items()
        ]
        if counts := self._fewer_rounds:
            notes.append(f"- Some figures have fewer rounds than usual{_where(counts)}.")
        figures = table(header, (row for row in rows if any(row[labels:])))
        return "\n\n".join(filter(None, [figures, "\n".join(notes)]))


def _where(connections: Collection[int]) -> str:
    counts = ", ".join(str(count) for count in sorted(set(connections)) if count)
    return counts and f" (connections: {counts})"


def for_the_page(results: Results) -> dict[str, str]:
    """By the name of the marker that each goes in."""
    senders = [f"{kind}-{count}" for kind in ("senders", "java") for count in SENDER_COUNTS]
    by_count = [
        ("max", _RATE),
        ("new-folder", _RATE),
        ("10k", "send_p99_ms"),
        ("50k", "send_p99_ms"),
    ]
    steadiness = ("median_send_p99_ms", "worst_send_p99_ms", "worst_append_p99_ms", "send_max_ms")
    return {
        "headline": _headline(results),
        "connections": _by_connections(results, by_count),
        "senders": _at_headline(results, senders, _REMOTING, (_RATE, *_LATENCY[:2])),
        "grpc": _at_headline(
            results, ["grpc-max", "grpc-10k"], ("ringmq", PROXY), (_RATE, *_LATENCY)
        ),
        "replay": _at_headline(results, ["10k", "replay"], ["ringmq"], (*_LATENCY, "send_max_ms")),
        "soak": _at_headline(results, ["soak"], ["ringmq"], (*steadiness, "append_max_ms")),
        "cross-check": _at_headline(
            results, ["max", "cross-max", "10k", "cross-10k"], _REMOTING, (_RATE, *_LATENCY)
        ),
        "machine": _machine(results),
        "brokers": _brokers(results),
    }


def _headline(results: Results) -> str:
    sheet, count = _Sheet(results), headline_connections(results)
    lines = [
        *(("max", figure) for figure in (_RATE, "broker_cpu_us", "peak_mib")),
        *(("1k", figure) for figure in (*_LATENCY, "broker_cpu_us")),
        *(("10k", figure) for figure in (*_LATENCY, "broker_cpu_us")),
        *(("50k", figure) for figure in (*_LATENCY, "send_p999_ms")),
    ]
    rows = [
        [
            CASES[case].title,
            _FIGURES[it],
            *(sheet.cell(it, case, peer, count) for peer in _MAIN_PEERS),
        ]
        for case, it in lines
    ]
    return sheet.finish(
        [f"{count} producers", "", *(PEERS[it].title for it in _MAIN_PEERS)], rows, 2
    )


def _by_connections(results: Results, lines: Sequence[tuple[str, str]]) -> str:
    sheet, counts = _Sheet(results), results.connections(*(case for case, _ in lines))
    rows = [
        [
            f"{CASES[case].title}: {_FIGURES[figure].lower()}",
            PEERS[peer].title,
            *(sheet.cell(figure, case, peer, count) for count in counts),
        ]
        for case, figure in lines
        for peer in _MAIN_PEERS
    ]
    return sheet.finish(["Producer connections", "", *map(str, counts)], rows, 2)


def _at_headline(
    results: Results, cases: Sequence[str], peers: Sequence[str], figures: Sequence[str]
) -> str:
    sheet, rows = _Sheet(results), []
    for case in cases:
        count = headline_of(results.connections(case) or [0])
        # At the highest rate, latency only shows the size of the client's window.
        shown = {_RATE} if case.endswith("max") else set(figures)
        for peer in peers:
            cells = (sheet.cell(it, case, peer, count) if it in shown else "" for it in figures)
            rows.append([CASES[case].title, str(count), PEERS[peer].title, *cells])
    return sheet.finish(["", "Connections", "", *(_FIGURES[it] for it in figures)], rows, 3)


def _machine(results: Results) -> str:
    sheet, rows = _Sheet(results), [list(row) for row in results.machine.items()]
    for case in "append", "echo":
        p50, p99 = (sheet.cell(figure, case, "ringmq") for figure in _LATENCY[:2])
        rows.append([CASES[case].title, p50 and f"{p50} ms, and {p99} ms at p99"])
    if disk := results.spread("bytes_per_second", "disk", "ringmq"):
        rows.append([CASES["disk"].title, f"{number(disk.median / 1e6)} MB/s"])
    idle = sheet.cell("idle_mib", "idle", "ringmq")
    rows.append(["ringmq's memory, empty and idle", idle and f"{idle} MiB"])
    return sheet.finish(["Part", "Value"], rows)


def _brokers(results: Results) -> str:
    rows = []
    for peer in (peer for peer in PEERS.values() if peer.name in results.peers):
        counts = (peers.get(peer.name, {}) for peers in results.cases.values())
        versions = {it.version for each in counts for samples in each.values() for it in samples}
        rows.append([peer.title, ", ".join(sorted(versions)), results.peers[peer.name]["ack"]])
    return table(["Broker", "Version", "An ack follows"], rows)


def every_figure(results: Results) -> str:
    settings = ([PEERS[name].title, facts["settings"]] for name, facts in results.peers.items())
    sections = [
        "A cell is the median of the rounds, with their range in brackets.",
        table(["Broker", "Settings beyond its defaults"], settings),
    ]
    for case in (case for case in CASES.values() if case.name in results.cases):
        steps = [
            (peer, count, samples)
            for count in results.connections(case.name)
            for peer in case.peers
            if (samples := results.samples(case.name, peer, count))
        ]
        measured = {name for _, _, samples in steps for it in samples for name in it.figures}
        figures = [figure for figure in _FIGURES if figure in measured]
        rows = (
            [
                PEERS[peer].title,
                str(count or ""),
                *(_with_range(results.spread(it, case.name, peer, count)) for it in figures),
                str(len(samples)),
                "; ".join(caveats(samples)),
            ]
            for peer, count, samples in steps
        )
        header = ["", "Connections", *(_FIGURES[it] for it in figures), "Rounds", "Notes"]
        sections += [f"## {case.title}", table(header, rows)]
    return "\n\n".join(sections) + "\n"


def _with_range(spread: Spread | None) -> str:
    if spread is None:
        return ""
    median, low, high = map(number, (spread.median, spread.low, spread.high))
    return median if low == high else f"{median} ({low}{DASH}{high})"

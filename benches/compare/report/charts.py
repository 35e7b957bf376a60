"""Draws the page's charts. It runs in a Python that has matplotlib: `-m report.charts FOLDER`."""

import importlib
import sys
from pathlib import Path
from typing import Any

from suite.peers import PEERS
from suite.results import Results
from suite.stalls import WINDOW_SECONDS

from .tables import headline_connections
from .wording import number

# By name, so that the type checks need no matplotlib.
pyplot = importlib.import_module("matplotlib.pyplot")

# These can be told apart with any colour vision.
_COLOURS = {
    "ringmq": "#0072b2",
    "rocketmq": "#e69f00",
    "rocketmq-sync": "#d55e00",
    "kafka": "#009e73",
    "nats": "#cc79a7",
}
_PANELS = (
    ("max", "acked_per_second", "Highest rate, messages a second (higher is better)"),
    ("10k", "send_p99_ms", "Send p99 at 10,000/s, ms (lower is better)"),
)
_STYLE = {
    "backend": "svg",
    "svg.fonttype": "none",
    # The same results then give the same file.
    "svg.hashsalt": "ringmq",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
}


def headline(results: Results) -> Any:
    figure, panels = pyplot.subplots(1, 2, figsize=(9.5, 2.6))
    count = headline_connections(results)
    figure.suptitle(f"{count} producers, 1 KiB messages")
    for axes, (case, name, title) in zip(panels, _PANELS, strict=True):
        for peer, colour in _COLOURS.items():
            if spread := results.spread(name, case, peer, count):
                label = f"{PEERS[peer].title}\nack after {PEERS[peer].ack}"
                bar = axes.barh(label, spread.median, color=colour)
                axes.bar_label(bar, [number(spread.median)], padding=3)
        axes.set(title=title, xticks=[], xmargin=0.2)
        axes.spines["bottom"].set_visible(False)
        axes.invert_yaxis()
    return figure


def connections(results: Results) -> Any:
    figure, panels = pyplot.subplots(1, 2, figsize=(9.5, 3.2))
    lines = {}
    for axes, (case, name, title) in zip(panels, _PANELS, strict=True):
        counts = results.connections(case)
        for peer, colour in _COLOURS.items():
            spreads = {
                it: found for it in counts if (found := results.spread(name, case, peer, it))
            }
            if spreads:
                places, values = [counts.index(it) for it in spreads], spreads.values()
                medians = [it.median for it in values]
                (lines[PEERS[peer].title],) = axes.plot(places, medians, "o-", color=colour)
                lows, highs = [it.low for it in values], [it.high for it in values]
                axes.fill_between(places, lows, highs, color=colour, alpha=0.12, linewidth=0)
        axes.set(title=title, xlabel="Producer connections")
        axes.set_xticks(range(len(counts)), map(str, counts))
        _scale(axes, is_logarithmic=case != "max")
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=len(_COLOURS))
    return figure


def soak(results: Results) -> Any:
    figure, axes = pyplot.subplots(figsize=(9.5, 2.6))
    count = results.connections("soak")[-1]
    series = results.samples("soak", "ringmq", count)[0].series
    for name, label, colour in (
        ("send_p99_ms", "A send to ringmq", _COLOURS["ringmq"]),
        ("append_p99_ms", "A bare synced append, at the same time", "#888888"),
    ):
        values = series.get(name, [])
        minutes = [(index + 1) * WINDOW_SECONDS / 60 for index in range(len(values))]
        axes.plot(minutes, values, ".-", label=label, color=colour)
    axes.set(title="The p99 of each 10 s at 20,000 messages a second, ms", xlabel="Minutes")
    _scale(axes, is_logarithmic=True)
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def _scale(axes: Any, is_logarithmic: bool) -> None:
    if is_logarithmic and axes.has_data():
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(pyplot.LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_minor_formatter(pyplot.NullFormatter())
    else:
        axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(lambda value, _: number(value))
    axes.grid(axis="y", alpha=0.3)


def main(folder: Path) -> None:
    results = Results.load(folder / "results.json")
    pyplot.rcParams.update(_STYLE)
    for draw, cases in (headline, ("max", "10k")), (connections, ("max", "10k")), (soak, ("soak",)):
        if results.connections(*cases):
            draw(results).savefig(folder / f"{draw.__name__}.svg", metadata={"Date": None})


if __name__ == "__main__":
    main(Path(sys.argv[1]))

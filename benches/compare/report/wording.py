"""Numbers and caveats as people read them."""

from collections.abc import Iterable, Sequence

from suite.results import Sample

TIMES = "\N{MULTIPLICATION SIGN}"
DASH = "\N{EN DASH}"

_KEPT_UP_SHARE = 0.95
_BEHIND_MS = 500
_BROKEN_PROMISES = ("lost", "reordered", "corrupt")


def number(value: float) -> str:
    """Three significant digits; the rounds agree on no more."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{round(rounded, 3):g}"


def caveats(samples: Sequence[Sample]) -> list[str]:
    """All that makes these rounds' figures look better than the broker did."""

    def total(figure: str) -> float:
        return sum(sample.figures.get(figure, 0) for sample in samples)

    notes = list(dict.fromkeys(filter(None, (it.error or it.skipped for it in samples))))
    if failed := total("failed"):
        share = 100 * failed / total("sent")
        notes.append(f"{number(share) + '%' if share >= 0.1 else number(failed)} of sends failed")
    elif total("acked_per_second") < _KEPT_UP_SHARE * total("offered_per_second"):
        notes.append("did not reach the rate")
    if any(map(_consumer_fell_behind, samples)):
        notes.append("the consumer fell behind")
    notes += [f"{total(name):,.0f} {_finding(name)}" for name in _BROKEN_PROMISES if total(name)]
    return notes


def _consumer_fell_behind(sample: Sample) -> bool:
    return sample.figures.get("e2e_p99_ms", 0) > sample.figures.get("send_p99_ms", 0) + _BEHIND_MS


def _finding(name: str) -> str:
    # A slow consumer and a lost message look the same once the client stops waiting.
    return "not delivered in time" if name == "lost" else name


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])

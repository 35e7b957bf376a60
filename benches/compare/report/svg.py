"""Bar and line charts as SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape

from suite.results import Spread

from .wording import number

_WIDTH, _MARGIN = 820, 24
_BAR_LEFT, _BAR_SPAN, _BAR_PITCH = 270, 330, 24
_PLOT_LEFT, _PLOT_RIGHT, _PLOT_HEIGHT = 92, 620, 190
# A chart paints its own background, so it is legible even on a page whose theme differs.
_STYLE = """
text { font: 13px system-ui, 'Segoe UI', Helvetica, 'DejaVu Sans', sans-serif; fill: #1f2328 }
.title { font-size: 15px; font-weight: 600 }
.faint { font-size: 11px; fill: #59636e }
.card { fill: #ffffff; stroke: #d1d9e0 }
.grid { stroke: #d1d9e0 }
.range { stroke: #1f2328 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc }
  .faint { fill: #9198a1 }
  .card { fill: #0d1117; stroke: #3d444d }
  .grid { stroke: #3d444d }
  .range { stroke: #f0f6fc }
}
"""


@dataclass(frozen=True)
class Bar:
    label: str
    detail: str
    colour: str
    spread: Spread | None
    note: str


@dataclass(frozen=True)
class Line:
    label: str
    colour: str
    points: Sequence[tuple[float, float]]
    note: str = ""


class Chart:
    """Panels, one below the other."""

    def __init__(self, description: str) -> None:
        self._description = description
        self._parts: list[str] = []
        self._y: float = 8

    def bars(self, title: str, hint: str, unit: str, bars: Sequence[Bar]) -> None:
        self._heading(title, hint)
        longest = max((bar.spread.median for bar in bars if bar.spread), default=0) or 1

        def place(value: float) -> float:
            # One wild round must not shrink every bar, so a range is cut off at the edge.
            return _BAR_LEFT + min(value / longest, 1.1) * _BAR_SPAN / 1.1

        for bar in bars:
            y, end, value = self._y + _BAR_PITCH / 2, float(_BAR_LEFT), ""
            self._text(_MARGIN, y + 4, bar.label)
            self._text(_BAR_LEFT - 8, y + 4, bar.detail, "faint", "end")
            if spread := bar.spread:
                width = max(1.5, place(spread.median) - _BAR_LEFT)
                self._parts.append(
                    f'<rect x="{_BAR_LEFT}" y="{y - 8:.1f}" width="{width:.1f}" height="16" '
                    f'rx="2" fill="{bar.colour}"/>'
                )
                end, value = place(spread.high), number(spread.median) + unit
                self._rule(place(spread.low), y, end, y, "range")
            self._parts.append(
                f'<text x="{end + 8:.1f}" y="{y + 4:.1f}">{value}'
                f'<tspan class="faint" dx="6">{escape(_shorten(bar.note, 26))}</tspan></text>'
            )
            self._y += _BAR_PITCH

    def lines(
        self, title: str, hint: str, lines: Sequence[Line], ticks: Sequence[float] = ()
    ) -> None:
        """Given `ticks`, the horizontal axis is logarithmic and marked at those values."""
        self._heading(title, hint)
        xs, ys = zip(*(point for line in lines for point in line.points), strict=True)
        scale: Callable[[float], float] = math.log if ticks else float
        across, up = ticks or _ticks(max(xs)), _ticks(max(ys))
        top, bottom = self._y + 8, self._y + 8 + _PLOT_HEIGHT

        def place(x: float, y: float) -> tuple[float, float]:
            share = (scale(x) - scale(across[0])) / (scale(across[-1]) - scale(across[0]))
            return _PLOT_LEFT + share * (_PLOT_RIGHT - _PLOT_LEFT), bottom - y / up[
                -1
            ] * _PLOT_HEIGHT

        for tick in up:
            _, y = place(across[0], tick)
            self._rule(_PLOT_LEFT, y, _PLOT_RIGHT, y, "grid")
            self._text(_PLOT_LEFT - 8, y + 4, number(tick), "faint", "end")
        for tick in across:
            self._text(place(tick, 0)[0], bottom + 18, number(tick), "faint", "middle")
        for index, line in enumerate(lines):
            self._trace([place(x, y) for x, y in line.points], line.colour, 3.5 if ticks else 1.5)
            y = top + 6 + index * 36
            self._trace([(_PLOT_RIGHT + 20, y), (_PLOT_RIGHT + 36, y)], line.colour, 0)
            self._text(_PLOT_RIGHT + 44, y + 4, line.label)
            self._text(_PLOT_RIGHT + 44, y + 18, line.note, "faint")
        self._y = bottom + 24

    def finish(self, *footnotes: str) -> str:
        self._y += 8
        for footnote in footnotes:
            self._y += 16
            self._text(_MARGIN, self._y, footnote, "faint")
        height = round(self._y + 18)
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
            f'viewBox="0 0 {_WIDTH} {height}" role="img">\n'
            f"<title>{escape(self._description)}</title>\n<style>{_STYLE}</style>\n"
            f'<rect class="card" x="0.5" y="0.5" width="{_WIDTH - 1}" height="{height - 1}" '
            'rx="8"/>\n' + "\n".join(self._parts) + "\n</svg>\n"
        )

    def _heading(self, title: str, hint: str) -> None:
        self._text(_MARGIN, self._y + 28, title, "title")
        self._text(_WIDTH - _MARGIN, self._y + 28, hint, "faint", "end")
        self._y += 38

    def _text(self, x: float, y: float, text: str, style: str = "", anchor: str = "start") -> None:
        if text:
            self._parts.append(
                f'<text x="{x:.1f}" y="{y:.1f}" class="{style}" text-anchor="{anchor}">'
                f"{escape(text)}</text>"
            )

    def _rule(self, x1: float, y1: float, x2: float, y2: float, style: str) -> None:
        self._parts.append(f'<path class="{style}" d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}"/>')

    def _trace(self, points: Sequence[tuple[float, float]], colour: str, dot: float) -> None:
        joined = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        self._parts.append(
            f'<polyline points="{joined}" fill="none" stroke="{colour}" stroke-width="2"/>'
        )
        self._parts += [
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{dot}" fill="{colour}"/>'
            for x, y in points
            if dot
        ]


def _ticks(highest: float) -> list[float]:
    """Round values from zero to `highest` or just beyond."""
    highest = highest or 1
    power = 10.0 ** math.floor(math.log10(highest / 6))
    step = next(power * factor for factor in (1, 2, 5, 10) if highest <= 6 * power * factor)
    return [step * index for index in range(math.ceil(highest / step) + 1)]


def _shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"

"""Writes the reports into the output folder, and from there into the docs."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from suite.results import Results
from suite.settings import DOCS
from suite.tools import fetch_matplotlib

from . import tables, targets

_PAGE = DOCS / "benchmarks.md"
_CHARTS = DOCS / "charts"


def write(results: Results, folder: Path) -> None:
    sections = (f"## {name}\n\n{text}\n" for name, text in tables.for_the_page(results).items())
    (folder / "tables.md").write_text("\n".join(sections))
    (folder / "figures.md").write_text(tables.every_figure(results))
    verdicts = targets.document(results)
    (folder / "targets.md").write_text(verdicts)
    draw = [str(fetch_matplotlib()), "-m", "report.charts", str(folder.resolve())]
    print(f"\n{verdicts}", flush=True)
    subprocess.run(draw, cwd=Path(__file__).parents[1], check=True)
    print(f"The JSON, tables, targets and charts are in {folder}")


def publish(results: Results, folder: Path) -> None:
    """Changes nothing unless every table has its place, and every chart of the page is drawn."""
    page = _PAGE.read_text()
    for name, text in tables.for_the_page(results).items():
        start, end = f"<!-- table: {name} -->", "<!-- end -->"
        before, _, rest = page.partition(start)
        _, is_marked, after = rest.partition(end)
        if not is_marked:
            sys.exit(f"{_PAGE} has no place for a table; add the lines {start} and {end}")
        page = f"{before}{start}\n{text}\n{end}{after}"
    shown = set(re.findall(r"\(charts/([\w-]+\.svg)\)", page))
    if missing := [name for name in sorted(shown) if not (folder / name).exists()]:
        sys.exit(f"The page shows {', '.join(missing)}, for which these results have no figures")
    _PAGE.write_text(page)
    for chart in _CHARTS.glob("*.svg"):
        chart.unlink()
    for name in shown:
        shutil.copy(folder / name, _CHARTS)
    print(f"Wrote {_PAGE} and {_CHARTS}")

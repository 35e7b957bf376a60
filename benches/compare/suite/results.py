"""The record of a run: every round of every case, kept in one JSON file."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self


@dataclass
class Sample:
    """One round. It may have both figures and an error: a failed audit, for example."""

    figures: dict[str, float] = field(default_factory=dict)
    series: dict[str, list[float]] = field(default_factory=dict)
    error: str = ""
    taken: str = ""


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float


@dataclass
class Results:
    path: Path
    machine: dict[str, str] = field(default_factory=dict)
    peers: dict[str, dict[str, str]] = field(default_factory=dict)
    # By case, then by peer, then by variant.
    cases: dict[str, dict[str, dict[str, list[Sample]]]] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.exists():
            return cls(path)
        stored = json.loads(path.read_text())
        for peers in stored["cases"].values():
            for variants in peers.values():
                for samples in variants.values():
                    samples[:] = [Sample(**sample) for sample in samples]
        return cls(path, **stored)

    def save(self) -> None:
        stored = asdict(self)
        del stored["path"]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_suffix(".draft")
        draft.write_text(json.dumps(stored, indent=1) + "\n")
        draft.replace(self.path)

    def samples(self, case: str, peer: str, variant: str = "") -> list[Sample]:
        return self.cases.get(case, {}).get(peer, {}).get(variant, [])

    def spread(self, figure: str, case: str, peer: str, variant: str = "") -> Spread | None:
        samples = self.samples(case, peer, variant)
        values = [sample.figures[figure] for sample in samples if figure in sample.figures]
        return Spread(statistics.median(values), min(values), max(values)) if values else None

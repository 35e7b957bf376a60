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
    # Why it was not measured.
    skipped: str = ""
    taken: str = ""
    version: str = ""
    # Of the whole step, with any start and warm-up.
    wall_seconds: float = 0

    @property
    def is_blank(self) -> bool:
        """Whether it failed before there was anything to measure."""
        return bool(self.error) and not self.figures.get("acked_per_second")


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
    # By case, then by peer, then by the number of connections.
    cases: dict[str, dict[str, dict[str, list[Sample]]]] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.exists():
            return cls(path)
        stored = json.loads(path.read_text())
        for peers in stored["cases"].values():
            for counts in peers.values():
                for samples in counts.values():
                    samples[:] = [Sample(**sample) for sample in samples]
        return cls(path, **stored)

    def save(self) -> None:
        stored = asdict(self)
        del stored["path"]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_suffix(".draft")
        draft.write_text(json.dumps(stored, indent=1) + "\n")
        draft.replace(self.path)

    def record(self, case: str, peer: str, connections: int, number: int, sample: Sample) -> None:
        counts = self.cases.setdefault(case, {}).setdefault(peer, {})
        counts.setdefault(str(connections), [])[number : number + 1] = [sample]
        self.save()

    def forget(self, case: str, peer: str, connections: int) -> None:
        self.samples(case, peer, connections).clear()

    def has(self, case: str, peer: str, connections: int, number: int) -> bool:
        samples = self.samples(case, peer, connections)
        return number < len(samples) and not samples[number].is_blank

    def connections(self, *cases: str) -> list[int]:
        """The counts that any peer was measured with."""
        peers = (counts for case in cases for counts in self.cases.get(case, {}).values())
        return sorted({int(count) for counts in peers for count in counts})

    def samples(self, case: str, peer: str, connections: int = 0) -> list[Sample]:
        return self.cases.get(case, {}).get(peer, {}).get(str(connections), [])

    def spread(self, figure: str, case: str, peer: str, connections: int = 0) -> Spread | None:
        samples = self.samples(case, peer, connections)
        values = [it.figures[figure] for it in samples if figure in it.figures and not it.is_blank]
        return Spread(statistics.median(values), min(values), max(values)) if values else None

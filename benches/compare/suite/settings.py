"""How long and how often a run measures."""

from dataclasses import dataclass

from harness import TARGET

OUTPUT = TARGET / "compare" / "results"


@dataclass(frozen=True)
class Settings:
    rounds: int = 3
    seconds: int = 4
    warmup: int = 45
    soak_seconds: int = 600
    heap: str = "4g"

"""How long and how often a run measures."""

import math
from dataclasses import dataclass

from harness import REPOSITORY, TARGET

OUTPUT = TARGET / "compare" / "results"
DOCS = REPOSITORY / "docs"
HEADLINE_CONNECTIONS = 64


@dataclass(frozen=True)
class Settings:
    rounds: int = 3
    seconds: int = 2
    warmup: float = 40
    soak_seconds: int = 600
    heap: str = "4g"
    connections: tuple[int, ...] = (1, 8, HEADLINE_CONNECTIONS, 512)
    ringmq_flags: tuple[str, ...] = ()
    # What makes ringmq write each send at once, to show what its batching costs.
    unbatched_flag: str = "--max-batch-delay=0s"
    minutes: float = math.inf
    resumes: bool = False

"""How much a run measures."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

COPIES = 3
LATENCY_RATE = 5_000
# A set reaches the second on a small machine, with one disk for all its members.
CPU_RATES = (LATENCY_RATE, 30_000)
LONE_RATE = 10_000


@dataclass(frozen=True)
class Options:
    rounds: int = 3
    seconds: int = 3
    warmup: float = 40
    heap: str = "2g"
    kills: int = 100
    catch_up_bytes: int = 5 * 2**30
    ringmq_flags: tuple[str, ...] = ()
    # A `ringmq` to compare the lone broker with.
    earlier: Path | None = None
    # A trial proves the set-up: every load is slow, and nothing is warmed up.
    is_trial: bool = False

    def as_trial(self) -> Self:
        return replace(
            self,
            rounds=1,
            seconds=1,
            heap="512m",
            kills=2,
            catch_up_bytes=32 * 2**20,
            is_trial=True,
        )

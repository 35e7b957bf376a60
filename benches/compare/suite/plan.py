"""Which steps run in which order, how long they take, and which give way when time is short."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from .cases import CASES, Case, headline_of
from .peers import PEERS
from .results import Results
from .settings import Settings
from .stage import java_warmup_seconds
from .steps import JavaSenders
from .warmup import warmup_seconds

# Starting a JVM, or filling ringmq up to its retention.
_START_SECONDS = 12


@dataclass(frozen=True)
class Task:
    case: Case
    peer: str
    connections: int
    round: int
    # When time is short the highest rank gives way first, and rank 0 never does.
    rank: int


def tasks_of(
    cases: set[str], peers: set[str], settings: Settings, done: Results | None
) -> list[Task]:
    """Leaves out the rounds that `done` has figures for."""
    tasks = []
    for case in (case for case in CASES.values() if case.name in cases):
        names = [peer for peer in case.peers if peer in peers]
        counts = case.connections(settings.connections)
        for number in range(1 if case.is_one_round else settings.rounds):
            # Each peer goes first in turn, so that a drift in the machine favours none.
            shift = number % max(1, len(names))
            tasks += [
                Task(case, peer, count, number, 0 if count == headline_of(counts) else number)
                for peer in names[shift:] + names[:shift]
                for count in counts
                if done is None or not done.has(case.name, peer, count, number)
            ]
    return tasks


def estimate(
    tasks: Sequence[Task], settings: Settings, warm: Collection[str] = ()
) -> dict[str, float]:
    """Seconds, by case."""
    seconds: dict[str, float] = defaultdict(float)
    for peer in {task.peer for task in tasks if task.case.needs_warm_peers} - set(warm):
        seconds["warm-up"] += warmup_seconds(PEERS[peer], settings) + _START_SECONDS
    if any(isinstance(task.case.step, JavaSenders) for task in tasks):
        seconds["warm-up"] += java_warmup_seconds(settings)
    for task in tasks:
        seconds[task.case.name] += task.case.step.estimate(settings, task.peer, task.connections)
    return seconds


def print_estimate(tasks: Sequence[Task], settings: Settings) -> None:
    seconds = estimate(tasks, settings)
    parts = ", ".join(f"{name} {value:.0f} s" for name, value in seconds.items())
    print(f"{len(tasks)} steps, about {sum(seconds.values()) / 60:.0f} min: {parts}", flush=True)


def ranks_that_fit(
    tasks: Sequence[Task], settings: Settings, warm: Collection[str], seconds: float
) -> int:
    """The highest rank that the next round may have, so that all of a lower one still fit."""
    first = tasks[0]
    for rank in range(settings.rounds - 1, 0, -1):
        kept = [
            task
            for task in tasks
            if task.rank < rank or (task.case is first.case and task.round == first.round)
        ]
        if sum(estimate(kept, settings, warm).values()) <= seconds:
            return rank
    return 0

"""Splits a run into parts, and keeps one that fails or hangs from costing the others."""

import shutil
import signal
import time
import traceback
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from suite.results import Sample

from . import disk, faults, speed
from .bench import Bench
from .options import CPU_RATES, Options
from .systems import SYSTEMS

CASES = {
    "disk": "the bare disk; `rate` and `catch-up` bring it with them",
    "latency": "send p99 at 5,000 a second with 64 producers, on each system",
    "rate": "the highest rate, on each system",
    "cpu": "the leader's CPU time a message, beside a lone broker's",
    "lone": "a lone broker beside the one of --earlier",
    "follower": "send p99 with one follower stopped, slow or killed",
    "catch-up": "a follower that was away, and a wiped one, catch up under load",
    "kills": "the pause from a kill of the leader to the next ack",
}
# The subject under which the failure of a whole part is saved, after its system's name.
FAILURE = "-failure"

_CALM_SECONDS = 4
_USUAL_BYTES_PER_SECOND = 200e6
# A late part may take this much of its estimate even if the later ones then lack time.
_ALLOWED_OVERRUN = 1.5


class OutOfTime(BaseException):
    """Not an `Exception`, so that nothing within a part takes it for a failure to retry."""


@dataclass(frozen=True)
class Part:
    system: str
    cases: tuple[str, ...]
    seconds: float
    run: Callable[[Bench], None]

    def __str__(self) -> str:
        return f"{' and '.join(self.cases)}, {self.system}"


def parts_of(cases: Collection[str], systems: Collection[str], options: Options) -> list[Part]:
    # One load in each round, with its lead-in and the wait for the last ack.
    load = options.rounds * (options.seconds + 1.2)
    parts = []
    if {"disk", "rate", "catch-up"} & set(cases):
        parts.append(Part("ringmq", ("disk",), _CALM_SECONDS + 5 * options.rounds, disk.measure))
    shared = tuple(case for case in ("latency", "rate") if case in cases)
    for name, system in SYSTEMS.items():
        # A JVM's warm-up doubles while its compiler is busy, and its clients take longer to greet.
        before = 25 + 2 * options.warmup + load / 2 if system.jvm else 8 + options.warmup / 3
        run = partial(speed.of_peer, name=name) if name != "ringmq" else partial(speed.of_ringmq)
        if shared and name in systems:
            parts.append(
                Part(name, shared, before + len(shared) * load, partial(run, cases=shared))
            )
    copying = 4.5 * options.catch_up_bytes / _USUAL_BYTES_PER_SECOND
    own: list[tuple[str, float, Callable[[Bench], None]]] = [
        ("cpu", 2 * len(CPU_RATES) * load, speed.leader_cpu),
        ("follower", 4.5 * load, faults.follower),
        ("catch-up", load + 3 * _CALM_SECONDS + copying, faults.catch_up),
        # It comes last because it can be cut short and still give figures.
        ("kills", 10 + 2.2 * options.kills, faults.kills),
    ]
    if options.earlier:
        lone = partial(speed.lone_beside_earlier, earlier=options.earlier)
        own.insert(1, ("lone", options.warmup / 2 + 4 * load, lone))
    for case, seconds, measure in own:
        if case in cases and "ringmq" in systems:
            parts.append(Part("ringmq", (case,), _CALM_SECONDS + seconds, measure))
    return parts


def run_each(parts: list[Part], bench: Bench, minutes: float) -> Iterator[Part]:
    """Yields each part when it has ended."""
    signal.signal(signal.SIGALRM, _raise_out_of_time)
    for index, part in enumerate(parts):
        left = bench.began + minutes * 60 - time.monotonic()
        spare = left - sum(later.seconds for later in parts[index + 1 :])
        _run(part, bench, min(left, max(spare, _ALLOWED_OVERRUN * part.seconds)))
        yield part


def _raise_out_of_time(*_signal: object) -> None:
    raise OutOfTime("cut off for lack of time")


def _run(part: Part, bench: Bench, limit: float) -> None:
    print(f"\n{part}", flush=True)
    for case in part.cases:
        earlier = bench.results.cases.get(case, {})
        is_shared = case in ("latency", "rate")
        for subject in [it for it in earlier if not is_shared or it.startswith(part.system)]:
            del earlier[subject]
    bench.directory.mkdir()
    bench.deadline = time.monotonic() + limit
    try:
        try:
            if limit <= 0:
                _raise_out_of_time()
            signal.setitimer(signal.ITIMER_REAL, limit)
            part.run(bench)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except (Exception, OutOfTime) as failure:
        traceback.print_exc()
        cause = str(failure).partition("\n")[0].rstrip(":") or repr(failure)
        for case in part.cases:
            bench.record(case, part.system + FAILURE, Sample(error=cause))
    _keep_logs(bench.directory, bench.results.path.with_name("logs"), part)
    shutil.rmtree(bench.directory, ignore_errors=True)


def _keep_logs(directory: Path, target: Path, part: Part) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for log in directory.glob("*/broker.log"):
        shutil.copy(log, target / f"{part.cases[0]}-{part.system}-{log.parent.name}.log")

#!/usr/bin/env python3
"""Measures a replica set of ringmq beside RocketMQ, Kafka and NATS with three copies each, and
through faults. Prints a verdict for each target.

Needs what run.py needs, and a machine that is otherwise quiet. Each round is saved as it ends, and
a run replaces only the parts that it measures.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from report import replication
from run import names_among
from sets import schedule
from sets.bench import Bench
from sets.options import Options
from sets.schedule import CASES, Part
from sets.systems import SYSTEMS
from suite import machine
from suite.results import Results
from suite.settings import OUTPUT, Settings
from suite.tools import Tools, build_driver

# isort: split
# Importing the suite has made this importable.
from harness import (
    TARGET,
    build_ringmq,
    enter_loopback_namespace,
    exit_on_sigterm,
    scratch_directory,
)
from harness.netns import in_loopback_namespace


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="cases:\n" + "\n".join(f"  {name:<10} {title}" for name, title in CASES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, usual, systems = parser.add_argument, Options(), ", ".join(SYSTEMS)
    add("--cases", type=names_among(CASES), default=set(CASES), metavar="A,B", help="(all)")
    add("--systems", type=names_among(SYSTEMS), default=set(SYSTEMS), metavar="A,B", help=systems)
    add("--binaries", type=Path, help="folder with ringmq and ringmq-loadgen; default: build them")
    add("--earlier", type=Path, help="folder with an earlier ringmq, for the case `lone`")
    add("--minutes", type=float, default=19, help="the run is cut off then (%(default)s)")
    add("--rounds", type=int, default=usual.rounds, help="for each figure (%(default)s)")
    add("--seconds", type=int, default=usual.seconds, help="measured in a round (%(default)s)")
    add("--warmup", type=float, default=usual.warmup, help="seconds for JVMs (%(default)s)")
    add("--heap", default=usual.heap, help="of each JVM broker (%(default)s)")
    add("--kills", type=int, default=usual.kills, help="of the leader (%(default)s)")
    add("--catch-up-gib", type=float, default=usual.catch_up_bytes / 2**30, help="(%(default)s)")
    add("--ringmq-flag", action="append", default=[], metavar="=FLAG", help="for `ringmq serve`")
    add("--trial", action="store_true", help="tiny, slow loads that only prove the set-up")
    add("--output", type=Path, help="folder; default: target/compare/replicated")
    only = parser.add_mutually_exclusive_group().add_argument
    only("--plan-only", action="store_true", help="print the estimated run time, and stop")
    only("--install-only", action="store_true", help="fetch and build, and stop")
    only("--report-only", action="store_true", help="print the tables from the saved rounds")
    it = parser.parse_args()
    if min(it.minutes, it.rounds, it.seconds, it.warmup, it.kills, it.catch_up_gib) <= 0:
        parser.error("counts, times and sizes must be more than zero")
    if it.earlier and not (it.earlier / "ringmq").exists():
        parser.error(f"{it.earlier} must hold ringmq")
    return it


def options_of(given: argparse.Namespace) -> Options:
    options = Options(
        given.rounds,
        given.seconds,
        given.warmup,
        given.heap,
        given.kills,
        int(given.catch_up_gib * 2**30),
        tuple(given.ringmq_flag),
        given.earlier and given.earlier / "ringmq",
    )
    return options.as_trial() if given.trial else options


def install(parts: list[Part], binaries: Path | None) -> Tools:
    folder = (binaries or TARGET / "release").resolve()
    tools = Tools(folder / "ringmq", folder / "ringmq-loadgen")
    # The script starts again inside its network namespace, where nothing can be fetched.
    if in_loopback_namespace():
        return tools
    try:
        if binaries is None:
            build_ringmq(tools.ringmq.name)
            build_ringmq(tools.loadgen.name)
        build_driver()
    except (FileNotFoundError, subprocess.CalledProcessError) as failure:
        sys.exit(f"Installing failed; it needs cargo and go: {failure}")
    if not (tools.ringmq.exists() and tools.loadgen.exists()):
        sys.exit(f"{folder} must hold ringmq and ringmq-loadgen")
    for name in {part.system for part in parts}:
        try:
            SYSTEMS[name].fetch()
        except (FileNotFoundError, subprocess.CalledProcessError) as failure:
            print(f"Fetching {name} failed, so its part will fail too: {failure}")
    return tools


def write_report(results: Results) -> str:
    text = replication.render(results)
    results.path.with_name("report.md").write_text(text)
    return text


def measure(given: argparse.Namespace, results: Results) -> None:
    options = options_of(given)
    parts = schedule.parts_of(given.cases, given.systems, options)
    if not parts:
        sys.exit("There is nothing to measure: check --systems, and give --earlier for `lone`")
    if given.plan_only:
        for part in parts:
            print(f"{part!s:<30}{part.seconds:4.0f} s")
        print(f"About {sum(part.seconds for part in parts) / 60:.0f} min")
        sys.exit()
    tools = install(parts, given.binaries)
    if given.install_only:
        sys.exit()
    enter_loopback_namespace()
    exit_on_sigterm()
    settings = Settings(heap=options.heap, ringmq_flags=options.ringmq_flags)
    results.peers |= {it.system: SYSTEMS[it.system].describe(settings, tools) for it in parts}
    with scratch_directory("replicated") as folder:
        results.machine = machine.describe(folder)
        bench = Bench(folder / "part", tools, options, results, time.monotonic(), deadline=0)
        for _ in schedule.run_each(parts, bench, given.minutes):
            write_report(results)


def main() -> None:
    given = parse_arguments()
    # A trial's figures mean nothing, so they must not mix with real ones.
    usual = OUTPUT.with_name("replicated-trial" if given.trial else "replicated")
    results = Results.load((given.output or usual) / "results.json")
    try:
        if not given.report_only:
            measure(given, results)
    except KeyboardInterrupt:
        print("\nThe finished rounds are saved, and --report-only shows them")
        sys.exit(130)
    if not results.cases:
        sys.exit(f"There are no results in {results.path.parent}")
    print(f"\n{write_report(results)}\nThis is in {results.path.with_name('report.md')}")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Measures ringmq beside Apache RocketMQ, Apache Kafka and NATS JetStream.

Needs Linux, Rust, Go, a JDK and Maven, and a machine that is otherwise quiet. Each step is saved as
it ends, and merges into the results in the output folder, so any part can be run again alone.
"""

import argparse
import sys
from collections.abc import Callable, Collection
from pathlib import Path

from report import output
from suite import plan, session
from suite.cases import CASES
from suite.peers import PEERS
from suite.results import Results
from suite.settings import OUTPUT, Settings


def names_among(known: Collection[str]) -> Callable[[str], set[str]]:
    def names(text: str) -> set[str]:
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"{min(unknown)} is not one of {', '.join(known)}")
        return set(text.split(","))

    return names


def counts(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(",")))


def parse_arguments() -> argparse.Namespace:
    cases = "\n".join(
        f"  {it.name:<12} {it.title} ({', '.join(it.peers)})" for it in CASES.values()
    )
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"cases:\n{cases}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, usual = parser.add_argument, Settings()
    add("--cases", type=names_among(CASES), default=set(CASES), metavar="A,B", help="(all)")
    add("--skip", type=names_among(CASES), default=set(), metavar="A,B", help="cases to leave out")
    add("--systems", type=names_among(PEERS), default=set(PEERS), metavar="A,B", help="(all)")
    add("--connections", type=counts, default=usual.connections, metavar="N,M", help="%(default)s")
    add("--rounds", type=int, default=usual.rounds, help="for each figure (%(default)s)")
    add("--seconds", type=int, default=usual.seconds, help="measured in a step (%(default)s)")
    add("--warmup", type=float, default=usual.warmup, help="seconds for each JVM (%(default)s)")
    add("--soak-seconds", type=int, default=usual.soak_seconds, help="(%(default)s)")
    add("--heap", default=usual.heap, help="of each JVM broker (%(default)s)")
    add(
        "--minutes", type=float, default=usual.minutes, help="leave out later rounds to end by then"
    )
    add("--ringmq-flag", action="append", default=[], metavar="=FLAG", help="for `ringmq serve`")
    add("--unbatched-flag", default=usual.unbatched_flag, metavar="=FLAG", help="(%(default)s)")
    add("--resume", action="store_true", help="measure only the rounds that have no figures yet")
    add("--publish", action="store_true", help="also write docs/benchmarks.md's tables and charts")
    add("--binaries", type=Path, help="folder with ringmq and ringmq-loadgen; default: build them")
    add("--output", type=Path, default=OUTPUT, help="folder; default: target/compare/results")
    only = parser.add_mutually_exclusive_group().add_argument
    only("--plan-only", action="store_true", help="print the estimated run time, and stop")
    only("--install-only", action="store_true", help="fetch and build, and stop")
    only("--report-only", action="store_true", help="redraw tables and charts from the JSON")
    given = parser.parse_args()
    if min(given.rounds, given.seconds, given.warmup, given.soak_seconds, *given.connections) < 1:
        parser.error("rounds, times and connections must be at least 1")
    return given


def measure(arguments: argparse.Namespace, results: Results) -> None:
    settings = Settings(
        arguments.rounds,
        arguments.seconds,
        arguments.warmup,
        arguments.soak_seconds,
        arguments.heap,
        arguments.connections,
        tuple(arguments.ringmq_flag),
        arguments.unbatched_flag,
        arguments.minutes,
        arguments.resume,
    )
    done = results if arguments.resume else None
    tasks = plan.tasks_of(arguments.cases - arguments.skip, arguments.systems, settings, done)
    if not tasks:
        sys.exit("There is nothing to measure: no such case runs on these systems, or all are done")
    if arguments.plan_only:
        plan.print_estimate(tasks, settings)
        sys.exit()
    tools = session.install(tasks, arguments.binaries)
    if arguments.install_only:
        sys.exit()
    session.run(tasks, settings, tools, results)


def main() -> None:
    arguments = parse_arguments()
    results = Results.load(arguments.output / "results.json")
    if not arguments.report_only:
        try:
            measure(arguments, results)
        except KeyboardInterrupt:
            print("\nThe finished steps are saved; --resume goes on, and --report-only shows them")
            sys.exit(130)
    if not results.cases:
        sys.exit(f"There are no results in {arguments.output}")
    output.write(results, arguments.output)
    if arguments.publish:
        output.publish(results, arguments.output)


if __name__ == "__main__":
    main()

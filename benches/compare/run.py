#!/usr/bin/env python3
"""Measures ringmq beside Apache RocketMQ, Apache Kafka and NATS JetStream.

Needs Linux, Rust, Go, a JDK and Maven, and a machine that is otherwise quiet. Results merge into
those already in the output folder, so one case or one peer can be run again alone.
"""

import argparse
import sys
from pathlib import Path

from report import charts, tables
from suite import session
from suite.cases import CASES
from suite.peers import PEERS
from suite.results import Results
from suite.settings import OUTPUT, Settings


def parse_arguments() -> argparse.Namespace:
    cases = "\n".join(f"  {case.name:<12} {case.title}" for case in CASES.values())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"cases:\n{cases}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, usual = parser.add_argument, Settings()
    add("--case", action="append", choices=CASES, metavar="CASE", help="repeatable; default: all")
    add("--skip", action="append", choices=CASES, metavar="CASE", default=[], help="repeatable")
    add("--peer", action="append", choices=PEERS, help="repeatable; default: all")
    add("--rounds", type=int, default=usual.rounds, help="for each figure (%(default)s)")
    add("--seconds", type=int, default=usual.seconds, help="measured in a round (%(default)s)")
    add("--warmup", type=int, default=usual.warmup, help="seconds for each JVM (%(default)s)")
    add("--soak-seconds", type=int, default=usual.soak_seconds, help="(%(default)s)")
    add("--heap", default=usual.heap, help="of each JVM broker (%(default)s)")
    add("--binaries", type=Path, help="folder with ringmq and ringmq-loadgen; default: build them")
    add("--output", type=Path, default=OUTPUT, help="folder; default: target/compare/results")
    only = parser.add_mutually_exclusive_group().add_argument
    only("--plan-only", action="store_true", help="print the estimated run time, and stop")
    only("--install-only", action="store_true", help="fetch and build, and stop")
    only("--report-only", action="store_true", help="redraw tables and charts from the JSON")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.seconds, arguments.warmup, arguments.soak_seconds) < 1:
        parser.error("rounds and times must be at least 1")
    return arguments


def write_report(results: Results, folder: Path) -> None:
    for name, drawing in charts.draw(results).items():
        (folder / name).write_text(drawing)
    (folder / "tables.md").write_text(tables.document(results))
    print(f"\n{tables.targets(results)}\n\nThe JSON, tables and charts are in {folder}")


def main() -> None:
    arguments = parse_arguments()
    settings = Settings(
        arguments.rounds,
        arguments.seconds,
        arguments.warmup,
        arguments.soak_seconds,
        arguments.heap,
    )
    results = Results.load(arguments.output / "results.json")
    if arguments.report_only:
        if not results.cases:
            sys.exit(f"There are no results in {arguments.output}")
        write_report(results, arguments.output)
        return

    names = set(arguments.case or CASES) - set(arguments.skip)
    plan = session.plan(names, set(arguments.peer or PEERS))
    if not plan:
        sys.exit("None of these cases runs on these peers")
    if arguments.plan_only:
        session.print_estimate(plan, settings)
        return
    tools = session.install(plan, arguments.binaries)
    if arguments.install_only:
        return
    try:
        session.run(plan, settings, tools, results)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        if results.cases:
            write_report(results, arguments.output)


if __name__ == "__main__":
    main()

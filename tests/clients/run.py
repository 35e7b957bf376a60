#!/usr/bin/env python3
"""Runs real RocketMQ clients against ringmq, or against Apache RocketMQ to check the tests.

A feature is one test file in each suite that has it: `retry` is java/*/RetryTest.java,
go/retry_test.go and grpc_api/features/retry.py. The suites `cluster` and `migration` start
several brokers and RocketMQ's name server; --filter picks among their steps.
The suite `guides` runs the programs in docs/guides/; --filter picks among the pages.
The suite `replication` breaks replica sets under load; --filter picks among its tests.
The suite `sets` operates a cluster of three replica sets that is its own name server.
The logs of the last run are in target/client-tests/logs/.
"""

import argparse
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from grpc_api.libraries import LIBRARIES
from harness import TARGET, build_ringmq, enter_loopback_namespace, exit_on_sigterm, fetch_rocketmq
from runner.batch import LOGS, Options, plan
from runner.cluster_suite import ClusterSuite
from runner.go_suite import GoSuite
from runner.grpc_suite import GrpcSuite
from runner.guide_suite import GuideSuite
from runner.java_suite import JavaSuite
from runner.old_java_suite import OldJavaSuite
from runner.replication_suite import ReplicationSuite
from runner.spring_suite import SpringSuite
from runner.suite import Suite

CLUSTERS = ("cluster", "migration")
REPLICATION = ReplicationSuite("replication")
SETS = ReplicationSuite("sets", "--several-sets")
SUITES: list[Suite] = [JavaSuite("5.5.0"), JavaSuite("4.9.8"), OldJavaSuite()]
SUITES += [SpringSuite(), GoSuite()]
SUITES += map(GrpcSuite, LIBRARIES.values())
SUITES += [GuideSuite()]
SUITES += [*map(ClusterSuite, CLUSTERS), REPLICATION, SETS]
# These run only when named. The Rust client takes minutes to build. RocketMQ's proxy refuses
# Go's default poll, can hang Node's start, and does not serve Python again after a restart.
OPT_IN = {
    "ringmq": {"grpc-rust"},
    "rocketmq": {"grpc-rust", "grpc-go", "grpc-python", "grpc-node", "guides", *CLUSTERS},
}
OPT_IN["rocketmq"] |= {REPLICATION.name, SETS.name}


def parse_arguments() -> argparse.Namespace:
    suites = [suite.name for suite in SUITES]
    features = sorted({feature for suite in SUITES for feature in suite.features()})
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--broker", choices=["ringmq", "rocketmq"], default="ringmq")
    add("--binary", type=Path, help="the ringmq to test (default: build one, with its assertions)")
    add("--suite", action="extend", nargs="+", choices=suites)
    add(
        "--feature",
        action="extend",
        nargs="+",
        choices=features,
        metavar="NAME",
        help="%(choices)s",
    )
    add("--filter", default="", metavar="REGEX", help="only tests whose name has a match")
    add("--jobs", type=int, default=1, help="brokers and suites that run at once (default: 1)")
    add("--differences", action="store_true", help="on RocketMQ, run the ringmq-only tests too")
    add("--no-build", action="store_true", help="use what the last run fetched and built")
    add = parser.add_argument_group("the suite `replication`").add_argument
    add("--long", action="store_true", help="also run the tests that take minutes each")
    add("--rounds", type=int, default=5, help="how often the leader is lost (default: 5)")
    add("--upgrade-from", type=Path, metavar="BINARY", help="also upgrade a set from this ringmq")
    arguments = parser.parse_args()
    arguments.suite = arguments.suite or set(suites) - OPT_IN[arguments.broker]
    arguments.feature = arguments.feature or features
    return arguments


def main() -> int:
    exit_on_sigterm()
    arguments = parse_arguments()
    REPLICATION.options = [f"--rounds={arguments.rounds}", *(["--long"] if arguments.long else [])]
    if arguments.upgrade_from:
        REPLICATION.options.append(f"--upgrade-from={arguments.upgrade_from.resolve()}")
    suites = [suite for suite in SUITES if suite.name in arguments.suite]
    if not arguments.no_build:
        if arguments.broker == "rocketmq":
            fetch_rocketmq(proxy=any(isinstance(suite, GrpcSuite) for suite in suites))
        elif arguments.binary is None:
            build_ringmq(release=False)
            if "cluster" in arguments.suite:
                build_ringmq("ringmq-loadgen", release=False)
        for suite in suites:
            suite.build()
        # The run inside the namespace has no network to build with.
        sys.orig_argv.append("--no-build")
    enter_loopback_namespace()

    shutil.rmtree(LOGS, ignore_errors=True)
    binary = arguments.binary or TARGET / "debug" / "ringmq"
    options = Options(arguments.broker, binary, arguments.filter, arguments.differences)
    batches = plan(suites, arguments.feature, options)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        try:
            outcomes = list(pool.map(lambda batch: batch.run(), batches))
        finally:
            for batch in batches:
                batch.cancel()

    print()
    for outcome in outcomes:
        print(outcome)
    if not any(outcome.passed or outcome.failed or outcome.skipped for outcome in outcomes):
        print("No test ran.")
        return 1
    return 0 if all(outcome.succeeded for outcome in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
